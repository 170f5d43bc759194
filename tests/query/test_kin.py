"""Weights are not clean if they saw any version or copy of a document, whoever asks."""

import json
from pathlib import Path

import pytest
from runs import PACKED, first_steps, ranks, save, url, words, write_corpus
from samples import write_jsonl

import cas

ADD = {"source": "web", "license": "MIT", "assume_allowed": True, "jobs": 1}


def text(number, end=""):
    return " ".join([f"word-number-{number}", *(f"w{number}x{each}" for each in range(40))]) + end


def add(store, *rows, name="rows.jsonl", **options):
    return cas.add(store, write_jsonl(name, rows), **ADD | options)


def train(store, snapshot="v1", run="r", **options):
    """Pins every step, and gives the step at which each document first came."""
    cas.plan(store, snapshot, run=run, **PACKED | options)
    record = dict(ranks(store, run, 1))
    for step in (min(record) - 1, *record):
        save(store, step, run, snapshot)
    return first_steps(record)


def steps(found, run="r"):
    return [(each["state"], each["first_step"], each["last_clean_step"]) for each in found if each["run"] == run]


def assert_all_say(store, page, first, run="r"):
    """By URL and by its newest record. Then it is removed by that record."""
    record = cas.find(store, "url", page).records[-1].id
    answers = [cas.find(store, "url", page), cas.find(store, "record", record)]
    answers += [cas.lineage(store, page), cas.lineage(store, record)]
    answers += [cas.remove(store, "url", page, reason="asked", dry_run=True)]
    answers += [removed := cas.remove(store, "record", record, reason="asked")]
    stated = [each.exposure for each in answers] + [removed.receipt.content["exposure"]]
    stated += [[cas.run_data(store, run).exposure], cas.report(store, "summary", runs=[run]).to_dict()["exposure"]]
    assert [steps(each, run) for each in stated] == [[("seen", first, first - 1)]] * len(stated)


def exported(store, snapshot="v1"):
    files = cas.export(store, snapshot, f"out-{store.folder.head().hex()}", jobs=1).files
    return {json.loads(line)["url"] for file in files for line in Path(file).read_text().splitlines()}


@pytest.fixture
def small(store):
    write_corpus(store, range(1, 21), name=None)


@pytest.mark.parametrize("named", [200, 201, 202])
def test_a_dedup_cluster_counts_whole_and_is_withheld_from_older_snapshots(store, small, named):
    add(store, {"url": url(200), "text": text(200)}, dataset="other")
    add(store, {"url": url(201), "text": text(200, "\n")}, name="mirror.jsonl")
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    first = train(store)[200]
    rows = ({"url": url(200 + n), "text": text(200, "\n" * n)} for n in range(3))
    add(store, *rows, name="all.jsonl", dataset="other")
    cas.run(store, ["dedup"], dataset="other", jobs=1)
    assert_all_say(store, url(named), first)
    assert exported(store) == set(map(url, range(1, 21)))


@pytest.mark.parametrize("subject", ["ann-1234", "bob-1234", None])
def test_only_another_subjects_duplicate_stays_in_an_older_snapshot(store, small, subject):
    rows = {"url": url(200), "text": text(200), "who": "ann-1234"}, {"url": url(201), "text": text(200, "\n")}
    add(store, rows[0], rows[1] | ({"who": subject} if subject else {}), fields={"subject": "who"})
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    cas.run(store, ["dedup"], jobs=1)
    assert cas.remove(store, "url", url(200), reason="asked", erase=True).erased_documents == 1
    assert (url(201) in exported(store)) == (subject == "bob-1234")


def test_a_version_that_a_redone_step_made(store, small):
    add(store, {"url": url(200), "text": text(200)})
    Path("ends.py").write_text("def one(d): return d.text + ' one'\ndef two(d): return d.text + ' two'\n")
    cas.create_dataset(store, "side", "main")
    cas.run(store, ["ends:one"], jobs=1)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    first = train(store)[200]
    cas.run(store, ["ends:two"], dataset="side", jobs=1)
    assert_all_say(store, url(200), first)


@pytest.mark.parametrize("page", [url(200), url(201)])
def test_a_corrected_row_counts_and_removes_its_earlier_versions(store, small, page):
    add(store, {"id": "a", "url": url(200), "text": text(200)})
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    first = train(store)[200]
    for end in (" once", " twice"):
        assert add(store, {"id": "a", "url": page, "text": text(200, end)}, replace_rows=True).replaced == 1
    assert cas.remove(store, "url", page, reason="asked", dry_run=True).documents == 3
    assert_all_say(store, page, first)
    assert url(200) not in exported(store) and cas.verify(store, jobs=1).ok


def test_erasing_a_row_spares_the_one_that_replaced_it_and_another_subjects(store):
    def put(end, who):
        add(store, {"id": "a", "url": url(1), "text": text(1, end), "who": who}, fields={"subject": "who"})
        return cas.find(store, "url", url(1)).records[-1].id

    put("", "bob-1234"), put(" good", "ann-1234")
    bad = put(" bad", "ann-1234")
    assert cas.remove(store, "record", bad, reason="wrong", erase=True, dry_run=True).erased == 2
    put(" good", "ann-1234")
    assert cas.remove(store, "record", bad, reason="wrong", erase=True).erased == 1


def test_another_crawl_of_the_page(store, small):
    add(store, {"url": url(200), "text": text(200)})
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    first = train(store)[200]
    add(store, {"url": url(200), "text": text(300)}, name="later.jsonl")
    assert_all_say(store, url(200), first)


def test_a_resumed_run_inherits_what_another_snapshot_gave(store, small):
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    page, first = next((url(n), step) for n, step in train(store).items() if step == 2 and words(n) > 4)
    rule = cas.remove(store, "url", page, reason="asked").rule
    cas.snapshot(store, "v2", policy="raw", jobs=1)
    train(store, "v2", "next", resume=("r", 2))
    assert steps([cas.run_data(store, "next").exposure], "next") == [("seen", 2, 1)]
    cas.restore(store, rule)
    assert_all_say(store, page, first, "next")
