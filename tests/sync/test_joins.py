"""Two clones that have both moved on."""

import random

import pytest
from clones import add, assert_sound, clone, erase, head, holds, url_of, urls
from samples import page, prose, robots, texts, write_warc

import cas
from cas.audit.verify_history import check_signatures
from cas.core.encoding import blob_id
from cas.core.signing import sign
from cas.store import user_config
from cas.store.folder import ID_OF, format_head


def shout(document):
    return document.text.upper()


def withheld(store):
    return cas.status(store).withheld


def test_sets_and_snapshots_are_united(pair, meet, tmp_path):
    for side, name in zip(pair, "ab", strict=True):
        add(side, name)
        cas.snapshot(side, name, policy="raw", jobs=1)
    assert meet() == ""
    assert cas.status(pair[0]).eligible == 18
    for name in "ab":
        assert cas.prove(pair[0], name, tmp_path / name, url=url_of(name, 1)).present
        assert cas.verify_proof(tmp_path / name).ok


def test_two_snapshots_of_one_name_are_refused(pair):
    for side, name in zip(pair, "ab", strict=True):
        add(side, name)
        cas.snapshot(side, "v1", policy="raw", jobs=1)
    cas.push(pair[0])
    before = head(pair[1])
    with pytest.raises(cas.RefusedError, match="snapshot named v1"):
        cas.push(pair[1])
    assert head(pair[1]) == before
    assert_sound(pair[1])


@pytest.mark.parametrize("second_count", [4, 6])
@pytest.mark.parametrize("runners", [0, 1, 2])
def test_the_same_input_and_step_give_each_document_once(pair, meet, second_count, runners):
    add(pair[0], "same", 4)
    add(pair[1], "same", second_count)
    for side in pair[:runners]:
        cas.run(side, shout, jobs=1)
    cas.snapshot(pair[0], "v1", policy="raw", jobs=1)
    meet()
    assert urls(pair[0]) == sorted(row["url"] for row in texts(6, "base") + texts(second_count, "same"))
    view = pair[0].view()
    assert len(view.dataset("main") & view.members("store", "derived")) == (0, 10, 6 + second_count)[runners]


def test_a_removal_reaches_the_other_sides_records(pair, meet):
    cas.remove(pair[0], "domain", "site1.example", reason="asked")
    add(pair[1], "b")
    meet()
    assert withheld(pair[0]) == {"removed": 2}


def test_what_one_side_made_from_what_the_other_erased_is_erased(pair, meet, tmp_path):
    view = pair[0].view()
    record = next(entry for _, entry in view.records(view.dataset("main")) if entry.record["url"] == url_of("base", 1))
    cas.remove(pair[0], "record", record.id.hex(), reason="asked", erase=True)
    cas.run(pair[1], shout, jobs=1)
    assert holds(pair[1].path, prose("base1").upper())
    meet()
    for place in (tmp_path / "remote", *(side.path for side in pair)):
        assert not holds(place, prose("base1").upper()) and not holds(place, prose("base1"))
    assert len(urls(pair[0])) == 5


def test_both_sides_erase_from_one_pack_and_one_note(pair, meet, tmp_path):
    add(pair[0], "a", message=f"Like {url_of('base', 1)} and {url_of('base', 2)}")
    cas.push(pair[0])
    cas.pull(pair[1])
    erase(pair[0], "base", 1)
    erase(pair[1], "base", 2)
    meet()
    for place in (tmp_path / "remote", *(side.path for side in pair)):
        assert not any(holds(place, text) for n in (1, 2) for text in (prose(f"base{n}"), url_of("base", n)))
        assert holds(place, "Like [erased] and [erased]")


def test_robots_txt_on_one_side_governs_the_others_pages(pair, meet, tmp_path):
    site = "https://news.example"
    cas.add(pair[0], write_warc(tmp_path / "pages.warc", [page(f"{site}/open"), page(f"{site}/closed")]), jobs=1)
    cas.add(pair[1], write_warc(tmp_path / "robots.warc", [robots(site, "User-agent: *\nDisallow: /closed\n")]), jobs=1)
    assert withheld(pair[0]) == {"robots_unknown": 2}
    meet()
    assert withheld(pair[0]) == {"robots_denied": 1}


def test_a_claim_on_one_side_reaches_what_the_other_derived(pair, meet):
    add(pair[0], "base", license="CC-BY-NC-4.0", replace_license=True)
    cas.run(pair[1], shout, jobs=1)
    meet()
    assert withheld(pair[0]) == {"license": 6}


def test_of_rival_findings_the_stricter_decides(pair, meet):
    add(pair[0], "base", license="CC-BY-NC-4.0", replace_license=True)
    add(pair[1], "base", license="MIT", replace_license=True)
    assert "6 records differ on claim" in meet()
    assert withheld(pair[0]) == {"license": 6}


def test_of_rival_terms_the_stricter_stand(pair, meet):
    cas.register_source(pair[0], {"name": "base", "kind": "other", "purposes": ["research"], "retention_days": 90})
    cas.register_source(pair[1], {"name": "base", "kind": "other", "retention_days": 30})
    assert "the stricter purposes, retention_days" in meet()
    view = pair[0].view()
    source = view.ref(f"source/{view.index_keys.source('base')}")
    assert (source["purposes"], source["retention_days"]) == (["research"], 30)


@pytest.mark.parametrize("erasing", [False, True])
def test_a_rule_that_one_side_lifts_ends_though_it_met_documents_on_the_other(pair, meet, erasing):
    rule = cas.remove(pair[0], "domain", "site1.example", reason="asked", erase=erasing).rule
    cas.push(pair[0])
    cas.pull(pair[1])
    cas.restore(pair[0], rule)
    add(pair[0], "a")
    add(pair[1], "b")
    assert meet() == ""
    assert cas.case(pair[0], rule).lifted and cas.status(pair[0]).eligible == (16 if erasing else 18)


def test_a_rule_that_one_side_lifts_and_the_other_reinstates_stands(pair, meet):
    rule = cas.remove(pair[0], "domain", "site1.example", reason="asked").rule
    cas.push(pair[0])
    cas.pull(pair[1])
    for side in pair:
        cas.restore(side, rule)
    cas.reinstate(pair[1], rule)
    add(pair[1], "b")
    assert "the stricter lifted" in meet()
    assert withheld(pair[0]) == {"removed": 2}


def test_a_join_destroys_nothing_under_a_hold(pair, meet):
    cas.hold(pair[0], "url", url_of("base", 1), reason="a lawsuit")
    erase(pair[1], "base", 1)
    with pytest.raises(cas.RefusedError, match="hold"):
        meet()
    assert holds(pair[0].path, prose("base1"))


def test_a_third_clone_follows_our_head_into_the_join(pair, meet, tmp_path, recwarn):
    add(pair[0], "a")
    add(pair[1], "b")
    thirds = [clone(side.path, tmp_path / f"third{number}") for number, side in enumerate(pair)]
    meet()
    for third in thirds:
        assert not cas.pull(third).joined
        assert head(third) == head(pair[0]) and len(urls(third)) == 18
    assert_sound(*thirds)
    assert not recwarn.list


def test_a_join_carries_no_change_of_keys(pair):
    add(pair[0], "a")
    cas.push(pair[0])
    cas.add_key(pair[1], cas.new_key().public, name="late")
    with pytest.raises(cas.RefusedError, match="changes keys"):
        cas.push(pair[1])


def test_commits_of_a_key_that_the_other_side_revoked_are_refused(pair):
    key = cas.new_key()
    cas.add_key(pair[0], key.public, name="leaver")
    cas.push(pair[0])
    cas.pull(pair[1])
    add(pair[1], "b")
    cas.revoke_key(pair[0], "leaver")
    cas.push(pair[0])
    with pytest.raises(cas.RefusedError, match="revoked"):
        cas.push(pair[1])


def test_a_writer_cannot_push_what_an_erasing_rule_covers(pair, tmp_path, monkeypatch):
    key = cas.new_key()
    cas.add_key(pair[0], key.public, name="writer")
    cas.push(pair[0])
    cas.pull(pair[1])
    add(pair[1], "again", rows=texts(3, "base"))
    erase(pair[0], "base", 1)
    cas.push(pair[0])
    before = head(pair[1])
    monkeypatch.setenv("PROV_KEY", key.key)
    with pytest.raises(cas.RefusedError, match="the join must erase"):
        cas.push(pair[1])
    assert head(pair[1]) == before and not holds(tmp_path / "remote", prose("base1"))
    assert_sound(pair[1])
    monkeypatch.delenv("PROV_KEY")
    assert cas.push(pair[1]).joined


def test_the_whole_pipeline_and_an_export_on_both_sides(pair, meet, tmp_path):
    for side, name in zip(pair, "ab", strict=True):
        add(side, name, rows=[*texts(3, name), {"url": f"https://{name}.example/", "text": prose("base1")}])
        cas.run(side, ["quality", "pii", "dedup"], jobs=1)
        cas.snapshot(side, name, jobs=1)
        cas.export(side, name, tmp_path / f"shards-{name}", run=f"run-{name}", jobs=1)
    meet()
    assert len(set(urls(pair[0]))) == len(urls(pair[0])) == 14
    # One side's new documents were never compared with the other's.
    assert cas.snapshot(pair[0], "early", dry_run=True).withheld["unprocessed"] == 4
    assert [(each.name, each.in_) for each in cas.run(pair[0], jobs=1).steps] == [("dedup", 4)]
    assert cas.snapshot(pair[0], "both", jobs=1).documents == 12
    assert sorted(cas.remove(pair[0], "url", url_of("base", 2), reason="asked").runs) == ["run-a", "run-b"]


def bare_join(remote, store, parent, authority):
    """Has the remote join the store's head to `parent` and restate nothing."""
    content = {"operation": "join", "time": 1, "parent": parent, "joins": head(store), "authority": authority}
    data = sign("commit", content, user_config.load_key(store.view().authority.roots[-1]))
    (remote / "commits" / ID_OF["commits"](data).hex()).write_bytes(data)
    (remote / "HEAD").write_bytes(format_head(ID_OF["commits"](data)))


def test_a_join_that_drops_our_removal_or_revocation_is_refused(pair, tmp_path):
    store, before = pair[0], pair[0].view()
    cas.remove(store, "domain", "site1.example", reason="asked")
    cas.push(store)
    bare_join(tmp_path / "remote", store, before.head, before.authority.commit)
    with pytest.raises(cas.DamagedError, match="leaves out"):
        cas.pull(store)
    cas.add_key(store, cas.new_key().public, name="new")
    cas.push(store, tmp_path / "second")
    bare_join(tmp_path / "second", store, before.head, before.authority.commit)
    second = cas.Store(tmp_path / "second").folder
    with pytest.raises(cas.DamagedError, match="grants no authority"):
        check_signatures(second, second.head())


@pytest.mark.parametrize("seed", range(4))
def test_clones_that_pull_from_each_other_in_any_order_agree(pair, tmp_path, seed):
    chooser, clones = random.Random(seed), [*pair, clone(tmp_path / "remote", tmp_path / "third")]
    added, erased = {row["url"] for row in texts(6, "base")}, set()
    for _ in range(20):
        one, other = chooser.sample(clones, 2)
        prefix, number = chooser.choice("xy"), chooser.randrange(2, 5)
        match chooser.choice(["add", "add", "run", "erase", "pull", "pull", "pull"]):
            case "add":
                add(one, prefix, number)
                added.update(row["url"] for row in texts(number, prefix))
            case "run":
                cas.run(one, shout, jobs=1)
            case "erase":
                erase(one, prefix, number - 1)
                erased.add(url_of(prefix, number - 1))
            case "pull":
                cas.pull(one, other.path, jobs=1)
    for each in clones:
        cas.push(each, tmp_path / "remote", jobs=1)
    for each in clones:
        cas.pull(each, jobs=1)
        assert urls(each) == sorted(added - erased)
        assert not any(holds(each.path, url) for url in erased)
    assert_sound(*clones)


@pytest.mark.parametrize("kind", ["record", "hash", "source"])
def test_a_url_that_went_with_its_record_leaves_the_other_sides_notes(pair, meet, tmp_path, kind):
    url, kept = url_of("base", 1), url_of("more", 1)
    (shown,) = cas.lineage(pair[0], url).records
    cas.remove(pair[0], kind, {"record": shown.id, "hash": shown.body, "source": "base"}[kind], reason="x", erase=True)
    add(pair[1], "more", message=f"Replaces {url}, see {kept}")
    meet()
    assert holds(pair[0].path, f"Replaces [erased], see {kept}")
    assert not any(holds(path, url) for path in (pair[0].path, pair[1].path, tmp_path / "remote"))


def test_a_lifted_rule_leaves_later_notes_alone(store):
    add(store, "base")
    (shown,) = cas.lineage(store, url_of("base", 1)).records
    cas.restore(store, cas.remove(store, "record", shown.id, reason="x", erase=True).rule)
    erase(store, "base", 2)
    add(store, "more", message=f"{shown.url} was a mistake")
    assert cas.gc(store).notes == 0


def test_an_erased_files_path_leaves_the_other_sides_notes(pair, meet, tmp_path):
    (folder := tmp_path / "letters").mkdir()
    (folder / "ada-lovelace.txt").write_text(prose("letter"))
    cas.add(pair[1], folder / "ada-lovelace.txt", license="MIT", source="letters", jobs=1)
    cas.remove(pair[0], "hash", blob_id(prose("letter").encode()).hex(), reason="asked", erase=True)
    meet()
    assert not any(holds(path, "ada-lovelace") for path in (pair[0].path, pair[1].path, tmp_path / "remote"))


def add_contract(store, tmp_path):
    (tmp_path / "contract").write_text("Signed, Ada Lovelace")
    link = {"from": "Press", "to": "Us", "document": str(tmp_path / "contract"), "covers_training": True}
    cas.add_grant(store, {"id": "news", "rights_holder": "Press", "purposes": ["pretraining"], "link": [link]})
    return blob_id(b"Signed, Ada Lovelace").hex()


def test_an_erasure_reaches_the_other_sides_contract_until_it_is_lifted(pair, meet, tmp_path):
    rule = cas.remove(pair[0], "hash", add_contract(pair[1], tmp_path), reason="asked", erase=True).rule
    meet()
    assert not any(holds(path, "Lovelace") for path in (pair[0].path, pair[1].path, tmp_path / "remote"))
    cas.restore(pair[0], rule)
    add_contract(pair[0], tmp_path)
    cas.push(pair[0])
    cas.pull(pair[1], jobs=1)
    assert cas.grant_document(pair[1], "news") == b"Signed, Ada Lovelace"
    assert_sound(*pair)


@pytest.mark.parametrize("late", [0, 1])
def test_a_join_does_not_destroy_a_held_contract(pair, tmp_path, late):
    digest = add_contract(pair[0], tmp_path)
    cas.push(pair[0])
    cas.pull(pair[1], jobs=1)
    cas.remove(pair[0], "hash", digest, reason="asked", erase=True)
    cas.hold(pair[1], "grant", "news", reason="a dispute")
    cas.push(pair[1 - late])
    with pytest.raises(cas.RefusedError, match="hold"):
        cas.push(pair[late], jobs=1)
    assert holds(pair[1].path, "Lovelace")


def test_a_lifted_erasure_takes_the_other_sides_work_but_not_that_on_a_row_added_again(pair, meet):
    for number in (1, 2):
        cas.restore(pair[0], cas.remove(pair[0], "url", url_of("base", number), reason="asked", erase=True).rule)
    add(pair[0], "base", 2)
    cas.run(pair[0], shout, jobs=1)
    cas.run(pair[1], shout, jobs=1)
    meet()
    assert urls(pair[0]) == sorted(url_of("base", number) for number in (0, 1, 3, 4, 5))
    assert not holds(pair[1].path, prose("base2").upper())


def test_a_joined_removal_keeps_its_own_commit(pair, meet):
    made = [cas.remove(side, "url", url_of("base", number), reason="asked") for number, side in enumerate(pair)]
    meet()
    assert {each["rule"]: each["commit"] for each in cas.list_rules(pair[0])} == {
        each.rule: each.commit for each in made
    }
