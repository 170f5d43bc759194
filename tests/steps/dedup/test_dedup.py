import pytest
from samples import prose, texts, write_jsonl

import cas
from cas.core import refs
from cas.core.times import DAY

TEXT = prose("shared", 600)


def add(store, source, text):
    rows = [{"url": f"https://{source}.example/", "text": text}]
    cas.add(store, write_jsonl(f"{source}.jsonl", rows), license="MIT", source=source)


def eligible(store):
    return sorted(each.source for each in cas.ls(store) if each.eligible)


@pytest.fixture
def copies(store):
    for source in "abc":
        add(store, source, f"{TEXT} Posted on {source}, by ada@example.org.")
    return store


def test_copies_across_sources_and_runs_name_one_survivor(copies):
    assert cas.run(copies, ["dedup", "pii"]).steps[0].dropped == {"duplicate": 2}
    add(copies, "d", TEXT)
    add(copies, "e", prose("other"))
    later, replayed = cas.run(copies, "dedup").steps
    assert (replayed.name, replayed.in_) == ("pii", 1)
    assert (later.in_, later.dropped) == (2, {"duplicate": 1}) and eligible(copies) == ["a", "e"]
    survivor = next(each for each in cas.ls(copies) if each.source == "a")
    assert [copy["source"] for copy in cas.show(copies, survivor.id).details["stands_for"]] == ["b", "c", "d"]
    assert cas.run(copies, "dedup").steps[0].in_ == 0 and cas.verify(copies).ok


def test_the_result_is_the_same_for_any_number_of_jobs(tmp_path):
    rows = texts(200)
    rows += [
        {"url": f"https://copy.example/{n}", "text": rows[n]["text"] + " End." * (n % 2)} for n in range(0, 200, 3)
    ]
    path, results = write_jsonl(tmp_path / "a.jsonl", rows), []
    for jobs in (1, 3):
        store = cas.init(tmp_path / str(jobs))
        cas.add(store, path, license="MIT")
        cas.run(store, "dedup", jobs=jobs)
        urls = {each.id: each.url for each in cas.ls(store)}
        results.append({each.url: urls[each.survivor] for each in cas.ls(store) if each.survivor})
    assert results[0] == results[1] == {f"https://copy.example/{n}": rows[n]["url"] for n in range(0, 200, 3)}


@pytest.mark.parametrize("taken", "ab")
def test_a_takedown_of_any_copy_leaves_none(copies, taken):
    cas.run(copies, ["dedup", "pii"])
    cas.remove(copies, "url", f"https://{taken}.example/", reason="takedown")
    cas.run(copies, "pii")
    assert eligible(copies) == []


def test_duplicates_stand_in_for_survivors_lost_by_source(copies):
    cas.run(copies, ["pii", "dedup"])
    cas.remove(copies, "source", "a", reason="contract ended")
    assert eligible(copies) == ["b"] and cas.snapshot(copies, "v1").documents == 1
    cas.run(copies, [lambda document: document.text.upper(), "dedup"])
    assert eligible(copies) == ["b"]
    cas.remove(copies, "source", "b", reason="contract ended")
    assert eligible(copies) == ["c"] and cas.verify(copies).ok


def test_a_takedown_of_another_copy_reaches_the_stand_in(copies):
    cas.run(copies, ["pii", "dedup"])
    cas.remove(copies, "source", "a", reason="contract ended")
    cas.snapshot(copies, "v1")
    cas.remove(copies, "url", "https://c.example/", reason="takedown")
    assert eligible(copies) == []


def test_a_takedown_of_a_copy_holds_when_the_survivor_is_also_lost_by_source(copies):
    cas.run(copies, ["pii", "dedup"])
    cas.remove(copies, "source", "a", reason="contract ended")
    cas.remove(copies, "url", "https://c.example/", reason="takedown")
    assert eligible(copies) == []


def test_a_duplicate_stands_in_for_an_expired_survivor(copies, clock):
    with copies.transaction() as transaction:
        name = f"source/{transaction.index_keys.source('a')}"
        transaction.set_ref(name, {**transaction.ref(name), "retention_days": 5})
        transaction.commit("source", "Limit retention")
    cas.run(copies, ["dedup", "pii"])
    assert eligible(copies) == ["a"]
    clock.advance(6 * DAY)
    assert eligible(copies) == ["b"] and cas.run(copies, "pii").steps[0].changed == 1
    assert cas.snapshot(copies, "v1").documents == 1


def test_a_survivor_lost_during_the_run_gets_a_stand_in(copies):
    def mapper(function, tasks):
        if not copies.view().ref_names(refs.RULE):
            cas.remove(copies, "source", "a", reason="contract ended")
        return map(function, tasks)

    assert cas.run(copies, "dedup", jobs=mapper).steps[0].dropped == {"duplicate": 2}
    assert eligible(copies) == ["b"]


def shout(document):
    return document.text.upper()


@pytest.mark.parametrize("step", ["copyright", "pii", shout])
def test_a_stand_in_gives_way_when_its_survivor_is_restored(copies, step):
    cas.run(copies, "dedup")
    for turn in range(2):
        rule = cas.remove(copies, "source", "a", reason="in dispute").rule
        assert cas.run(copies, step).steps[0].in_ == 1 - turn and eligible(copies) == ["b"]
        cas.restore(copies, rule)
        assert eligible(copies) == ["a"] and cas.status(copies).withheld == {"duplicate": 2}
    assert [each.in_ for each in cas.run(copies, ["dedup", "pii"]).steps][:2] == [0, 1]
    cas.snapshot(copies, "v1")
    assert cas.export(copies, "v1", "out").documents == 1 and cas.verify(copies).ok


def test_only_one_of_two_stand_ins_stays(copies):
    cas.run(copies, "dedup")
    _, second = (cas.remove(copies, "source", source, reason="in dispute").rule for source in "ab")
    cas.run(copies, "pii")
    cas.restore(copies, second)
    cas.run(copies, "pii")
    assert eligible(copies) == ["b"]


def test_a_survivor_that_is_lost_for_one_purpose_is_alone_in_the_others(store):
    cas.add(store, write_jsonl("a.jsonl", [{"text": TEXT}]), license="CC-BY-NC-4.0", source="a")
    add(store, "b", TEXT)
    cas.run(store, ["dedup", "pii"], purpose="research")
    cas.run(store, "pii")
    for purpose, source in (("research", "a"), ("pretraining", "b")):
        cas.snapshot(store, purpose, purpose=purpose)
        assert [each.source for each in cas.ls(store, purpose)] == [source]


@pytest.fixture
def copy_of_a_stand_in(copies):
    cas.run(copies, "dedup")
    rule = cas.remove(copies, "source", "a", reason="in dispute").rule
    add(copies, "d", TEXT)
    cas.run(copies, ["dedup", "pii"])
    cas.restore(copies, rule)
    return copies


def test_the_copies_of_a_stand_in_are_copies_of_its_survivor(copy_of_a_stand_in):
    for source, left in zip("bac", "acd", strict=True):
        cas.remove(copy_of_a_stand_in, "source", source, reason="contract ended")
        assert eligible(copy_of_a_stand_in) == [left]


def test_a_takedown_of_a_stand_ins_copy_reaches_the_survivor(copy_of_a_stand_in):
    cas.remove(copy_of_a_stand_in, "url", "https://d.example/", reason="takedown")
    assert eligible(copy_of_a_stand_in) == []


def test_a_takedown_of_a_lost_survivor_reaches_its_stand_in(copies):
    cas.run(copies, ["pii", "dedup"])
    cas.remove(copies, "source", "a", reason="contract ended")
    cas.snapshot(copies, "v1")
    assert cas.remove(copies, "url", "https://a.example/", reason="takedown").snapshots == ["v1"]


def test_a_document_that_was_withheld_during_a_run_is_compared_in_the_next(store):
    add(store, "a", f"{TEXT} Write to ada@example.org.")
    cas.run(store, "dedup")
    rule = cas.remove(store, "source", "a", reason="in dispute").rule
    add(store, "b", TEXT)
    add(store, "c", prose("other"))
    cas.run(store, "dedup")
    cas.restore(store, rule)
    assert cas.run(store, ["dedup", "pii"]).steps[0].dropped == {"duplicate": 1}
    assert eligible(store) == ["a", "c"] and cas.run(store, "dedup").steps[0].in_ == 0


def test_a_document_that_returns_is_compared_once(store):
    add(store, "a", TEXT)
    cas.run(store, "dedup")
    rule = cas.remove(store, "source", "a", reason="in dispute").rule
    add(store, "b", prose("other"))
    cas.run(store, "dedup")
    cas.restore(store, rule)
    assert [each.in_ for each in cas.run(store, "dedup").steps + cas.run(store).steps] == [2] and eligible(store) == [
        "a",
        "b",
    ]
