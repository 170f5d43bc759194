"""Two clones add one growing file at different lengths, so that the join has two records of each shared row."""

import json
from pathlib import Path

import pytest
from clones import add, assert_sound, clone, holds, url_of
from samples import texts, write_jsonl

import cas
from cas.store.twins import all_twins

URL = url_of("same", 1)
SENSITIVE = "I am gay and I came out to my parents last year."


def shout(document):
    return document.text.upper()


@pytest.fixture(params=["the same ids", "other ids"])
def grow(request, pair):
    """Adds four rows to the first clone and five to the second. With one more column, those have other ids."""

    def run(side, count=None, *, edit=None, **options):
        rows = texts(count or 4 + side, "same")
        rows[1]["text"] = edit or rows[1]["text"]
        if side and request.param == "other ids":
            rows = [{**row, "seen": "later"} for row in rows]
        path = write_jsonl(pair[side].path.parent / "same.jsonl", rows)
        terms = {"source": "same", "license": "CC0-1.0", "assume_allowed": True, "jobs": 1}
        return cas.add(pair[side], path, **terms | options)

    return run


@pytest.fixture(params=["as added", "rewritten"])
def joined(request, pair, grow, meet):
    """With a snapshot of each side, a and b."""
    for side, name in enumerate("ab"):
        grow(side)
        if request.param == "rewritten":
            cas.run(pair[side], shout, jobs=1)
        cas.snapshot(pair[side], name, policy="raw", jobs=1)
    meet()
    cas.organisation(pair[0], "Us", "us@example.org")
    assert len(all_twins(pair[0].view())) == 8
    return pair[0]


def exported(store, snapshot, folder):
    files = cas.export(store, snapshot, folder, jobs=1).files
    return [json.loads(line) for file in files for line in Path(file).read_text().splitlines()]


def present(store, folder, **options):
    cas.snapshot(store, "now", policy="raw", jobs=1, **options)
    return exported(store, "now", folder / "now")


def original(store, url=URL):
    return next(hit.id for hit in cas.find(store, "url", url).records if not hit.parents)


def test_reports_and_differences_count_each_once(joined):
    assert cas.report(joined, "summary", ["a", "b"]).to_dict()["documents"] == 11
    difference = cas.diff(joined, "a", "b")
    assert (difference.added, difference.removed, difference.unchanged) == (1, 0, 10)
    assert [(each["kind"], each["documents"]) for each in difference.causes] == [("gained", 1)]


def test_a_record_is_listed_once_with_all_its_snapshots(joined, tmp_path):
    found, lineage = cas.find(joined, "url", URL), cas.lineage(joined, URL)
    for records in ([*found.records, *found.related], lineage.records):
        assert len({each.id for each in records}) == len(records)
    assert found.total == len(found.records) and found.values[0].documents == 1
    assert all(hit.id not in hit.copies for hit in found.records)
    for name in "ab":
        (row,) = (each for each in exported(joined, name, tmp_path / name) if each["url"] == URL)
        assert name in cas.show(joined, row["id"]).snapshots


def test_a_takedown_by_record_erases_both_and_counts_one(joined):
    text = texts(2, "same")[1]["text"]
    removed = cas.remove(joined, "record", original(joined), reason="asked", erase=True)
    assert (removed.documents, removed.erased_documents) == (1, 1)
    assert cas.reply(joined, removed.rule).content["documents"] == 1
    assert not holds(joined.path, text[:40]) and not holds(joined.path, text[:40].upper())


@pytest.mark.parametrize("snapshot", "ab")
def test_a_hold_on_one_sides_snapshot_keeps_both(joined, snapshot):
    hold = cas.hold(joined, "snapshot", snapshot, reason="A dispute").hold
    removed = cas.remove(joined, "url", URL, reason="asked", erase=True)
    said = cas.reply(joined, removed.rule).content
    assert (removed.erased, said["documents"], said["erased_documents"], said["preserved_documents"]) == (0, 1, 0, 1)
    cas.release(joined, hold)
    cas.gc(joined)
    assert cas.find(joined, "url", URL).total == 0


@pytest.mark.parametrize("declarer", [0, 1])
def test_a_licence_that_one_side_declared_holds_for_both(pair, grow, meet, declarer):
    for side in (0, 1):
        grow(side)
        cas.run(pair[side], shout, jobs=1)
    grow(declarer, license="CC-BY-NC-4.0", replace_license=True)
    assert "4 records differ on claim" in meet()
    assert cas.status(pair[0]).eligible == 7 - declarer
    cas.declare_source(pair[0], "same", license="CC0-1.0", replace_license=True)
    assert cas.status(pair[0]).eligible == 11


@pytest.mark.parametrize("declarer", [0, 1])
def test_a_declaration_that_reached_a_twin_is_reverted_there_too(pair, grow, meet, declarer):
    for side in (0, 1):
        grow(side, license=None, assume_allowed=False)
    declared = grow(declarer).commit
    meet()
    assert cas.status(pair[0]).eligible == 10 + declarer
    cas.revert(pair[0], declared, declarations=True)
    assert cas.status(pair[0]).eligible == 6


def test_a_third_clones_declaration_reaches_twins_of_an_earlier_join(pair, grow, meet, tmp_path):
    grow(0)
    third = clone(pair[0].path, tmp_path / "third")
    grow(1)
    meet()
    cas.declare_source(third, "same", license="CC-BY-NC-4.0", replace_license=True)
    cas.pull(third, str(tmp_path / "remote"), jobs=1)
    assert cas.status(third).eligible == 7
    assert_sound(third)


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("reviewer", [0, 1])
def test_a_rejection_holds_for_the_other_sides_snapshot(pair, grow, meet, tmp_path, reviewer, later):
    items = []
    for side in (0, 1):
        grow(side, edit=f"{SENSITIVE} Write to ann@mail.example")
        cas.run(pair[side], "pii", jobs=1)
        items += cas.review_queue(pair[side], "sensitive").items
        cas.review(pair[side], "approve", records=items[side].id)
    cas.snapshot(pair[1 - reviewer], "v", jobs=1)
    if later:
        meet()
    cas.review(pair[reviewer], "reject", records=items[reviewer].id)
    if not later:
        meet()
    assert URL not in [row["url"] for row in exported(pair[reviewer], "v", tmp_path / "first")]
    cas.review(pair[reviewer], "approve", records=items[reviewer].id)
    assert URL in [row["url"] for row in exported(pair[reviewer], "v", tmp_path / "second")]


@pytest.mark.parametrize("count", [None, 4])
@pytest.mark.parametrize("correctors", [[0], [1], [0, 1]])
def test_a_row_stays_corrected(pair, grow, meet, tmp_path, correctors, count):
    for side in (0, 1):
        grow(side, count)
    for side in correctors:
        assert grow(side, count, edit=f"Corrected by {side}.").replaced == 1
    meet()
    rows = present(pair[0], tmp_path)
    (text,) = (row["text"] for row in rows if row["url"] == URL)
    assert text in [f"Corrected by {side}." for side in correctors] and len(rows) == 6 + (count or 5)


def test_a_row_that_one_side_corrected_and_put_back_is_not_lost(pair, grow, meet, tmp_path):
    for side in (0, 1):
        grow(side)
        grow(side, edit="Corrected.")
    grow(1)
    meet()
    assert [row["url"] for row in present(pair[0], tmp_path)].count(URL) == 1


def test_the_correction_of_a_row_that_the_other_side_removed_is_withheld(pair, grow, meet, tmp_path):
    for side in (0, 1):
        grow(side)
    cas.remove(pair[0], "record", original(pair[0]), reason="asked")
    grow(1, edit="Corrected.")
    meet()
    assert URL not in [row["url"] for row in present(pair[0], tmp_path)]


@pytest.mark.parametrize("steps", [[], [shout]])
def test_a_mix_of_both_sides_datasets_takes_each_once(pair, grow, meet, tmp_path, steps):
    for side, name in enumerate("xy"):
        grow(side, dataset=name)
        if steps:
            cas.run(pair[side], steps, dataset=name, jobs=1)
    meet()
    rows = present(pair[0], tmp_path, mix={"part": [{"dataset": "x"}, {"dataset": "y"}]})
    assert sorted(row["url"] for row in rows) == sorted(row["url"] for row in texts(5, "same"))


def test_the_same_row_from_another_source_is_no_twin(pair, meet):
    for side, source in zip(pair, "xy", strict=True):
        add(side, "same", source=source)
    meet()
    assert cas.remove(pair[0], "url", URL, reason="asked").documents == 2
