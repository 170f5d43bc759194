import shutil
import sys
from itertools import count

import pytest
from samples import page, prose, robots, texts, write_warc
from takedowns import add_pages, add_rows, assert_verifies, crashing, eligible_urls, traces

import cas
from cas.snapshots.snapshot import find_snapshot

HOST, PATH, WORD, SUBJECT = "canary-host.test", "canary-path", "zanzibarcanary", "Ada.Canary@mail.test"
URL, TEXT = f"https://{HOST}/{PATH}", f"{prose('canary')} The {WORD} sings."
ROW = {"url": URL, "text": TEXT, "user": SUBJECT}


def erase(store, kind, value, reason="asked", **options):
    return cas.remove(store, kind, value, reason=reason, erase=True, **options)


def hosts_of(store):
    view = store.view()
    return view.note(find_snapshot(view, "v1").tallies(view)["hosts"])["hosts"]


def test_a_domain_leaves_no_trace(store):
    redirect = page("https://short.test/1", "Moved", status=301, headers=[("Location", URL)])
    others = [page(f"https://other.test/{n}") for n in range(5)]
    captures = [robots(f"https://{HOST}"), page(URL, TEXT), page(f"{URL}/short", "Too short."), redirect, *others]
    add_pages(store, captures, name=f"{HOST}-2026.warc.gz", source=f"crawl of {HOST}", message=f"See ({URL}).")
    cas.run(store, ["extract", "quality", "pii"], jobs=1)
    cas.snapshot(store, "v1", jobs=1)
    cas.remove(store, "url", URL, reason=f"first letter about www.{HOST}/{PATH}/?utm_source=x")
    before = {shown.id: cas.cat(store, shown.id) for shown in cas.ls(store) if "other.test" in shown.url}
    (tally,) = hosts_of(store).values()
    assert traces(store, HOST, PATH, WORD) == {HOST, PATH, WORD}

    removed = erase(store, "domain", HOST, f"letter from legal@{HOST}")

    assert traces(store, HOST, PATH, WORD) == set()
    assert assert_verifies(store).erased == removed.erased == removed.records
    assert len(before) == 5 and all(cas.cat(store, identity) == body for identity, body in before.items())
    assert list(hosts_of(store).values()) == [{"[erased]": tally[HOST], "other.test": tally["other.test"]}]
    assert "See ([erased])." in [commit.message for commit in cas.log(store)]
    (source,) = {shown.source for shown in cas.ls(store)}
    assert cas.find(store, "source", source).total


def test_a_host_stays_while_a_live_record_has_it(store):
    add_rows(store, [ROW, {"url": f"https://{HOST}/stays", "text": prose(1)}], message=f"https://{HOST}/stays")
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    erase(store, "url", URL)
    assert traces(store, HOST, PATH, WORD) == {HOST}
    assert [list(hosts) for hosts in hosts_of(store).values()] == [[HOST]]
    assert cas.log(store)[2].message == f"https://{HOST}/stays"


@pytest.mark.parametrize("subject", [SUBJECT, "张三", "Ada Canary"])
def test_a_subject_leaves_no_trace_nor_do_copies(store, subject):
    add_rows(
        store, [{**ROW, "user": subject}, *texts(3)], name=f"from_{subject}.jsonl", message=f"来自{subject.upper()}的"
    )
    add_pages(store, [page("https://mirror.test/", TEXT)])
    cas.run(store, ["extract"], jobs=1)
    erase(store, "subject", subject, f"{subject} asked, about {URL}")
    assert traces(store, subject, HOST, WORD) == set()
    assert len(eligible_urls(store)) == 3
    assert_verifies(store)


@pytest.mark.parametrize("subject", ["a", "1", "2026", "cord"])
def test_a_short_subject_mangles_no_note(store, subject):
    add_rows(store, [{**ROW, "user": subject}], message="Add 1 record from a file of 2026")
    before = cas.log(store)
    assert erase(store, "subject", subject).erased == 1
    assert cas.log(store)[1:] == before


def test_the_path_of_a_file_goes_with_it(store, tmp_path):
    (tmp_path / "papers").mkdir()
    for name, text in ((PATH, TEXT), ("stays", prose(1))):
        (tmp_path / "papers" / f"{name}.txt").write_text(text)
    cas.add(store, tmp_path / "papers", jobs=1)
    erase(store, "record", cas.find(store, "text", TEXT).records[0].id)
    assert traces(store, PATH, WORD, "stays.txt") == {"stays.txt"}


def test_a_body_that_a_live_record_names_is_spared_until_copies_are_erased(store):
    add_rows(store, [ROW, {"url": "https://mirror.test/", "text": TEXT}])
    removed = erase(store, "url", URL)
    assert (removed.records, removed.erased, removed.spared) == (2, 1, 1)
    assert traces(store, PATH, WORD) == {WORD} and not eligible_urls(store)
    assert erase(store, "url", URL, erase_copies=True).erased == 1
    add_rows(store, [{"url": "https://later.test/", "text": TEXT}])
    assert traces(store, WORD) == set()
    assert_verifies(store)


@pytest.mark.parametrize(("kind", "value"), [("url", URL), ("prefix", URL[:-3]), ("subject", SUBJECT), ("source", "s")])
def test_what_is_erased_is_never_stored_again(store, kind, value):
    add_rows(store, [ROW], source="s")
    erase(store, kind, value)
    add_rows(store, [{**ROW, "text": f"{TEXT} Again."}, *texts(2)], source="s")
    assert traces(store, PATH, WORD) == set()
    assert_verifies(store)


def test_what_an_aborted_add_left_is_destroyed(store):
    left = 0
    for at in count():
        with crashing(at):
            add_rows(store, [ROW], source="aborted", message=URL)
        if cas.status(store).records:
            break
        copy = cas.Store(shutil.copytree(store.path, store.path.with_name(f"copy{at}")))
        left += bool(traces(copy, WORD))
        erase(copy, "url", URL)
        assert traces(copy, PATH, WORD) == set()
    assert left > 3


def test_an_erasure_resumes_after_a_crash_at_any_point(store):
    add_rows(store, [ROW, *texts(3)], message=URL)
    unfinished = 0
    for at in count():
        copy = cas.Store(shutil.copytree(store.path, store.path.with_name(f"copy{at}")))
        with crashing(at) as crashed:
            erase(copy, "url", URL)
        unfinished += not cas.verify(copy, jobs=1).ok
        cas.gc(copy)
        assert traces(copy, PATH, WORD) == (set() if cas.list_rules(copy) else {PATH, WORD})
        assert assert_verifies(copy).records == (3 if cas.list_rules(copy) else 4)
        if not crashed:
            break
    assert unfinished


def test_erasure_asks_first(store, prov, monkeypatch):
    add_rows(store, [ROW])
    command = ["remove", "--url", URL, "--reason", "asked", "--erase"]
    assert "--yes" in prov(*command, status=1)["error"]
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("click.confirm", lambda *_, **__: False)
    assert "Would erase: 1 record" in prov(*command, status=1, json=False)
    assert traces(store, WORD) and not cas.list_rules(store)
    monkeypatch.setattr("click.confirm", lambda *_, **__: True)
    assert prov(*command)["erased"] == 1


@pytest.mark.parametrize(
    ("written", "left"),
    [
        (f"{URL},https://other.test/", "[erased],https://other.test/"),
        (f"关于{URL}的投诉", "关于[erased]的投诉"),
        (f"[a link]({URL}).", "[a link]([erased])."),
        (f"https://{HOST}/ of {HOST}", f"[erased] of {HOST}"),
        (f"{URL}-2 and not{HOST}/{PATH}", f"{URL}-2 and not{HOST}/{PATH}"),
    ],
)
def test_a_url_is_cut_out_of_prose(store, written, left):
    add_rows(store, [ROW, {"url": f"{URL}-2", "text": prose(1)}], message=written)
    erase(store, "url", [URL, f"https://{HOST}/"], exact=True)
    assert cas.log(store)[1].message == left


@pytest.mark.parametrize(("role", "status"), [("writer", 1), ("eraser", 0)])
def test_erasing_takes_the_role_even_when_nothing_matches(store, prov, monkeypatch, role, status):
    key = prov("key", "add", prov("key", "new")["public"], "--name", "officer", "--role", role)["key"]
    monkeypatch.setenv("PROV_KEY", key["key"])
    prov("remove", "--url", URL, "--reason", "asked", "--erase", "--yes", status=status)
    assert [rule["author"] for rule in cas.list_rules(store)] == ([] if status else ["officer"])
    assert_verifies(store)


def test_a_step_does_not_store_an_erased_text_again(store):
    text = prose("mirrored")
    cas.add(store, write_warc("first.warc.gz", [page("https://a.example/", text)]), assume_allowed=True)
    cas.run(store, "extract")
    cas.remove(store, "hash", next(cas.ls(store)).body, reason="asked", erase=True)
    mirror = page("https://b.example/", text, head="<title>A mirror</title>")
    cas.add(store, write_warc("mirror.warc.gz", [mirror]), assume_allowed=True)
    assert cas.run(store, "extract").steps[0].dropped == {"erased_text": 1}
    assert [shown.kind for shown in cas.ls(store, all=True)] == ["fetch", "drop"]


def test_a_restored_row_is_added_again_among_repeats(store):
    kept, other = ({"id": name, "url": f"https://{name}.example/", "text": prose(name)} for name in ("kept", "other"))
    add_rows(store, [kept], source="rows")
    add_rows(store, [other], source="rows")
    cas.restore(store, erase(store, "domain", "other.example").rule)
    assert add_rows(store, [kept, other], source="rows").added == 1


@pytest.mark.parametrize(
    ("kind", "value"), [("url", URL), ("domain", HOST), ("prefix", f"https://{HOST}/canary"), ("source", "site")]
)
def test_a_redirect_on_another_domain_goes_however_many_responses_there_are(store, kind, value):
    add_pages(store, [page(URL, TEXT)], source="site")
    moved = [("https://short.test/1", f"http://www.{HOST}/{PATH}/?utm_source=x"), ("https://short.test/2", URL)]
    moved += [(f"https://other.test/{n}", f"https://other.test/new/{n}") for n in range(2001)]
    add_pages(store, [page(url, "Moved", status=301, headers=[("Location", target)]) for url, target in moved])

    removed = erase(store, kind, value)

    assert removed.destroyed == {"hit": 1, "points_to_it": 2}
    assert traces(store, PATH, WORD) == set()


def test_a_host_keeps_its_name_until_its_last_page_goes(store):
    rows = [{"url": f"https://{HOST}/{n}", "text": prose(n, 12)} for n in range(300)]
    add_rows(store, rows, message=f"All of {HOST}")
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    erase(store, "url", [row["url"] for row in rows[:-1]])
    assert [list(hosts) for hosts in hosts_of(store).values()] == [[HOST]]
    erase(store, "url", rows[-1]["url"])
    assert [list(hosts) for hosts in hosts_of(store).values()] == [["[erased]"]]
