import pytest
from samples import prose, texts, write_jsonl

import cas
from cas.core.times import DAY, now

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
    (later,) = cas.run(copies, "dedup").steps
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


def test_a_duplicate_stands_in_for_an_expired_survivor(copies, monkeypatch):
    with copies.transaction() as transaction:
        name = f"source/{transaction.keys.source('a')}"
        transaction.set_ref(name, {**transaction.ref(name), "retention_days": 5})
        transaction.commit("source", "Limit retention")
    cas.run(copies, ["dedup", "pii"])
    assert eligible(copies) == ["a"]
    monkeypatch.setattr("cas.store.state.now", lambda: now() + 6 * DAY)
    assert eligible(copies) == ["b"] and cas.run(copies, "pii").steps[0].changed == 1
    assert cas.snapshot(copies, "v1").documents == 1


def test_a_survivor_lost_during_the_run_gets_a_stand_in(copies):
    def mapper(function, tasks):
        if not copies.view().ref_names("rule"):
            cas.remove(copies, "source", "a", reason="contract ended")
        return map(function, tasks)

    assert cas.run(copies, "dedup", jobs=mapper).steps[0].dropped == {"duplicate": 2}
    assert eligible(copies) == ["b"]


def test_a_restored_survivor_does_not_break_the_next_run(copies):
    cas.run(copies, "dedup")
    rule = cas.remove(copies, "source", "a", reason="in dispute").rule
    cas.run(copies, "copyright")
    cas.restore(copies, rule)
    assert cas.run(copies, "dedup").steps[0].in_ == 0 and cas.verify(copies).ok
