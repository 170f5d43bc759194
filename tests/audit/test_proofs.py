from pathlib import Path

import pytest
from proof_samples import SITE, URL, add_pages, add_rows, forgeries, freeze, proof_of, two_snapshots
from samples import page, prose, texts

import cas
from cas.audit import proofs
from cas.core.encoding import blob_id
from cas.core.errors import DamagedError
from cas.core.proofs import check_proof
from cas.snapshots import roster

OTHER = f"{SITE}/canary"


def kinds(proven):
    return [record["kind"] for record in proven.records]


def test_an_outsider_checks_a_proof_with_only_the_fingerprint(store, prov, tmp_path, monkeypatch):
    root = two_snapshots(store)
    there, missing = tmp_path / "there.proof", tmp_path / "missing.proof"
    assert prov("prove", "v1", "--url", "http://WWW.news.example/story/?utm_source=x#top", "-o", there)["present"]
    assert not prov("prove", "v0", "--url", URL, "-o", missing)["present"]
    commits = {each.operation: each.id for each in cas.log(store)[:3]}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "outsider"))
    shown = prov("verify", "--proof", there, "--trust", root)
    assert (shown["ok"], shown["present"], shown["gaps"]) == (True, True, [])
    assert [(each["kind"], each["member"], each["commit"]) for each in shown["records"]] == [
        ("fetch", False, commits["add"]),
        ("derive", True, commits["run"]),
    ]
    assert f"fetched by bot/1 from {URL} at 2026-03-01" in prov("verify", "--proof", there, "--trust", root, json=False)
    words = prov("verify", "--proof", missing, "--trust", root, json=False)
    assert "is NOT in the snapshot v0" in words and "1 of its 71 members have no URL" in words
    for untrusted in ([], ["--trust", "ab" * 32]):
        refused = prov("verify", "--proof", there, *untrusted, status=1)
        assert (refused["ok"], refused["present"]) == (False, None)


def test_domains_and_bodies(store):
    two_snapshots(store)
    domains = {"news.example": True, "www.news.example": True, "ews.example": False, "a.news.example": False}
    assert {each: cas.prove(store, "v1", "p", domain=each).present for each in domains} == domains
    fetched = cas.prove(store, "v1", "p", hash=blob_id(page(URL)[1].encode()).hex())
    assert (fetched.present, kinds(fetched), fetched.gaps) == (True, ["fetch", "derive"], [])
    assert kinds(cas.prove(store, "v1", "p", hash=blob_id(b"A row that has no address.").hex())) == ["import"]
    assert cas.prove(store, "v1", "p", hash=blob_id(b"never seen").hex()).present is False


def test_every_forgery_fails(store):
    two_snapshots(store)
    accepted = []
    for name, data in forgeries(store):
        try:
            check_proof(data)
            accepted.append(name)
        except cas.ProvError:
            pass
    assert accepted == []


def test_proofs_outlive_an_erasure(store):
    root = two_snapshots(store)
    cas.prove(store, "v1", "before", url=URL)
    cas.remove(store, "url", URL, reason="asked", erase=True)
    assert kinds(cas.verify_proof("before", trust=root)) == ["fetch", "derive"]
    after = cas.prove(store, "v1", "after", url=URL)
    assert (after.present, after.records, after.gaps) == (True, [], ["erased"])
    assert "was erased" in cas.verify_proof("after", trust=root).statement[-1]
    assert kinds(cas.prove(store, "v1", "p", url=f"{SITE}/neighbour")) == ["fetch", "derive"]
    assert cas.prove(store, "v1", "p", url=OTHER).present is False


def test_a_proof_holds_no_text_no_other_url_and_no_secret(store):
    two_snapshots(store)
    data = proof_of(store, url=URL)
    for secret in (b"neighbour", b"site1", prose(URL)[:30].encode(), (store.path / "secret").read_bytes()):
        assert secret not in data


@pytest.mark.parametrize(
    "header",
    [("Location", "/canary"), ("Link", f"<{OTHER}>; rel=next"), ("Refresh", "5; url=canary"), ("X-Next", OTHER)],
)
def test_a_record_that_names_another_url_is_withheld_unless_asked_for(store, header):
    add_pages(store, page(URL, headers=[header]))
    cas.run(store, "extract", jobs=1)
    freeze(store)
    assert b"canary" not in proof_of(store, url=URL)
    proven = cas.verify_proof("p.proof")
    assert (kinds(proven), proven.gaps) == (["derive"], ["links"])
    assert kinds(cas.prove(store, "v1", "p", url=URL, disclose=True)) == ["fetch", "derive"]


def test_metadata_and_the_digest_of_unmasked_text_are_withheld(store):
    text = f"{prose(1)} Write to canary@mail.example.org today."
    add_rows(store, [{"url": URL, "text": text}, {"url": f"{SITE}/meta", "text": prose(2), "shelf": "canary"}])
    cas.run(store, "pii", jobs=1)
    freeze(store)
    assert blob_id(text.encode()) not in proof_of(store, url=URL)
    proven = cas.verify_proof("p.proof")
    assert (kinds(proven), proven.gaps) == (["derive"], ["masked"])
    assert b"canary" not in proof_of(store, url=f"{SITE}/meta")
    assert cas.verify_proof("p.proof").gaps == ["private"]


def test_a_duplicate_and_its_survivor_do_not_reveal_each_other(store):
    add_rows(store, [{"url": f"{SITE}/{name}", "text": prose(1)} for name in ("first", "second")])
    cas.run(store, "dedup", jobs=1)
    assert freeze(store).documents == 1
    lines = []
    for name, other in (("first", b"second"), ("second", b"first")):
        assert other not in proof_of(store, url=f"{SITE}/{name}")
        lines.append(kinds(cas.verify_proof("p.proof")))
    assert sorted(lines) == [["import"], ["import", "drop"]]


def test_merged_documents_do_not_reveal_each_other(store):
    add_rows(store, [{"url": f"{SITE}/{name}", "text": prose(name)} for name in ("first", "second")])
    cas.run(store, cas.Merge(lambda _: "all", lambda _: "Both texts."), jobs=1)
    freeze(store)
    assert b"second" not in proof_of(store, url=f"{SITE}/first", disclose=True)
    assert b"first" not in proof_of(store, url=f"{SITE}/second", disclose=True)
    assert cas.verify_proof("p.proof").gaps == ["merged"]
    assert b"news.example" not in proof_of(store, hash=blob_id(b"Both texts.").hex(), disclose=True)


def test_a_proof_stays_small_after_many_key_changes_and_with_a_huge_record(store):
    root = cas.status(store).key
    add_pages(store, page(URL, headers=[(f"X-Filler-{number}", "x" * 900) for number in range(20)]))
    cas.run(store, "extract", jobs=1)
    freeze(store)
    cas.add_key(store, cas.new_key().public, name="crawler")
    for _ in range(25):
        cas.rotate_key(store, "crawler")
    cas.rotate_key(store)
    assert len(proof_of(store, url=URL)) < proofs.LARGEST / 3
    proven = cas.verify_proof("p.proof", trust=root)
    assert (proven.ok, kinds(proven), proven.gaps) == (True, ["derive"], ["long"])


def test_a_record_deep_in_a_segment_is_placed(store):
    rows = texts(700)
    add_rows(store, rows)
    cas.remove(store, "url", rows[600]["url"], reason="asked")
    freeze(store)
    assert [kinds(cas.prove(store, "v1", "p", url=rows[at]["url"])) for at in (255, 256, 600, 699)] == [
        ["import"],
        ["import"],
        [],
        ["import"],
    ]


def test_verify_refuses_a_roster_that_misstates_a_commit(store, monkeypatch):
    add_rows(store, texts(3))
    with monkeypatch.context() as dishonest:
        dishonest.setattr("cas.store.state.State.commit_of", lambda state, _: state.commits[0])
        freeze(store)
    assert ["roster" in problem.message for problem in cas.verify(store, jobs=1).problems] == [True]


def test_a_roster_that_marks_other_members_is_refused(store):
    add_rows(store, texts(3))
    freeze(store)
    view = store.view()
    members = view.members("snapshot", "v1")
    with pytest.raises(DamagedError):
        rows = roster.Rows(1)
        rows.update(view, members[1:], members)
        roster.check_roster(view, view.ref("snapshot/v1"), rows)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--url", URL, "--domain", "a.example"],
        ["--hash", "abc"],
        ["--domain", "x/y"],
        ["--url", " "],
        ["--url", "\udcff"],
    ],
)
def test_bad_requests_write_nothing(store, prov, arguments):
    add_rows(store, texts(1))
    freeze(store)
    prov("prove", "v1", *arguments, "-o", "p", status=2)
    assert not Path("p").exists()


def test_bad_files_are_named(store, prov):
    add_rows(store, texts(1))
    freeze(store)
    assert "nowhere" in prov("verify", "--proof", "nowhere", status=2)["error"]
    assert "rows.jsonl" in prov("verify", "--proof", "rows.jsonl", status=1)["problems"][0]
    assert "outside the store" in prov("prove", "v1", "--url", URL, "-o", ".prov/HEAD", status=2)["error"]
