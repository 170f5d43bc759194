import json
from pathlib import Path

import pytest
from clones import assert_sound, clone
from recipes.kitchen import add, brittle, delivered, head, longer, named, numbers, row, run, score, shout, steps_of, tag
from samples import write_jsonl

import cas


def test_nothing_that_a_branch_chooses_reaches_its_parent(ten, prov):
    run(ten, "pii")
    cas.snapshot(ten, "v1")

    def seen():
        rows = (
            prov("query", "SELECT * FROM documents")["rows"],
            prov("query", "SELECT * FROM documents", "--snapshot", "v1"),
        )
        return rows, delivered(ten), cas.review_queue(ten).items, cas.status(ten).withheld

    before = seen()
    assert prov("dataset", "create", "scratch", "--from", "main")["documents"] == 10
    run(ten, tag, score, "quality", (brittle, {"below": 3}), shout, dataset="scratch")
    cas.run(ten, lambda _: cas.Keep(findings=[("review", "medical")]), dataset="scratch", jobs=1)
    assert seen() == before and cas.review_queue(ten, dataset="scratch").pending["medical"] == 10
    assert [each["name"] for each in prov("dataset", "list")["datasets"]] == ["main", "scratch"]


def test_a_second_dataset_must_run_pii_itself_but_reuses_the_results(ten):
    run(ten, "pii")
    add(ten, range(10), dataset="other")
    assert numbers(ten, "other") == []
    assert run(ten, "pii", dataset="other").steps[0].reused == 10 and delivered(ten, "other") == delivered(ten)


def test_a_branch_of_a_snapshot_has_its_recipe_and_selection(ten):
    run(ten, (longer, {"words": 45}), "pii")
    cas.snapshot(ten, "v1", where="host <> 'site2.example'")
    add(ten, [12])
    run(ten, shout, "pii")
    cas.create_dataset(ten, "old", "v1")
    assert steps_of(ten, "old") == ["longer", "pii"] and numbers(ten, "old") == [3, 4, 6, 7, 9]
    run(ten, (longer, {"words": 0}), dataset="old")
    assert numbers(ten, "old") == [0, 1, 3, 4, 6, 7, 9]


def test_names_are_checked_and_a_deleted_one_can_be_used_again(ten, prov):
    for start, problem in (("nothing", "no dataset or snapshot"),):
        assert problem in prov("dataset", "create", "x", "--from", start, status=2)["error"]
    assert "exists" in prov("dataset", "create", "main", status=1)["error"]
    assert "default" in prov("dataset", "delete", "main", status=1)["error"]
    run(ten, "pii")
    cas.create_dataset(ten, "x", "main")
    cas.snapshot(ten, "of-x", dataset="x")
    prov("dataset", "delete", "x")
    assert "no dataset 'x'" in prov("status", "--dataset", "x", status=2)["error"] and cas.check(ten, "of-x").ok
    add(ten, [11], dataset="x")
    assert (cas.status(ten, dataset="x").documents, steps_of(ten, "x")) == (1, []) and cas.verify(ten).ok


def test_a_snapshot_keeps_its_licence_and_check_says_that_it_was_replaced(store):
    add(store, range(3), license="MPL-2.0")
    run(store, "pii")
    cas.snapshot(store, "v1")
    cas.declare_source(store, "s", license="MIT", replace_license=True)
    (file,) = cas.export(store, "v1", "out").files
    assert {json.loads(line)["license"] for line in Path(file).read_text().splitlines()} == {"MPL-2.0"}
    assert {each.license for each in cas.ls(store, "v1")} == {"MPL-2.0"} and "MIT" not in Path(
        "out/README.md"
    ).read_text()
    assert "the licence MPL-2.0, and they now have MIT" in cas.check(store, "v1").problems[0]


@pytest.fixture
def pair(ten, tmp_path):
    run(ten, (longer, {"words": 45}), "pii")
    cas.push(ten, str(tmp_path / "remote"))
    return ten, clone(tmp_path / "remote", tmp_path / "second")


def meet(first, second):
    cas.push(first)
    notices = cas.pull(second).notices
    cas.push(second)
    cas.pull(first)
    assert_sound(first, second)
    return notices


def test_a_join_has_one_sides_redo_and_the_others_documents_and_branch(pair):
    run(pair[0], (longer, {"words": 0}))
    add(pair[1], [0, 11], source="more")
    run(pair[1])
    cas.create_dataset(pair[1], "loud", "main")
    run(pair[1], shout, "pii", dataset="loud")
    loud = delivered(pair[1], "loud")
    assert "run `prov run`" in meet(*pair)[-1]
    assert numbers(pair[0]) == list(range(10)) and delivered(pair[0], "loud") == loud
    run(pair[0])
    assert numbers(pair[0]) == [0, *range(10), 11]


def test_where_both_sides_change_one_step_the_newer_wins(pair, clock):
    run(pair[0], (longer, {"words": 105}), tag)
    clock.advance(10**7)
    run(pair[1], (longer, {"words": 75}))
    assert f"both sides changed the step {named(longer)}" in meet(*pair)[0]
    run(pair[0])
    assert steps_of(pair[0]) == ["longer", "pii", "tag"] and numbers(pair[0]) == [5, 6, 7, 8, 9]


@pytest.mark.parametrize("side", [0, 1])
def test_a_revert_and_a_deletion_survive_a_join(pair, side):
    added = add(pair[0], [11]).commit
    ran = run(pair[0], shout, "pii").commit
    cas.create_dataset(pair[0], "scratch", "main")
    meet(*pair)
    for commit in (ran, added):
        cas.revert(pair[side], commit)
    cas.delete_dataset(pair[side], "scratch")
    add(pair[1 - side], [12])
    meet(*pair)
    run(pair[0])
    assert steps_of(pair[0]) == ["longer", "pii"] and numbers(pair[0]) == [*range(2, 10), 12]
    assert [each.name for each in cas.list_datasets(pair[0])] == ["main"]


def test_a_run_that_a_join_overtakes_starts_again(pair):
    add(pair[0], [11])
    cas.push(pair[0])
    add(pair[1], [12])
    once = [head(pair[1])]

    def pulling(function, tasks):
        results = list(map(function, tasks))
        if once and once.pop():
            cas.pull(pair[1])
        return iter(results)

    run(pair[1], shout, "pii", jobs=pulling)
    assert dict(delivered(pair[1]))[row(11)["url"]] == row(11)["text"].upper() and len(numbers(pair[1])) == 10


def test_each_sides_run_can_be_reverted_after_a_join(pair):
    first, second = (run(side, step).commit for side, step in zip(pair, (tag, score), strict=True))
    meet(*pair)
    with pytest.raises(cas.RefusedError, match=second[:12]):
        cas.revert(pair[0], first)
    for commit in (second, first):
        cas.revert(pair[0], commit)
    assert steps_of(pair[0]) == ["longer", "pii"]


def test_a_row_that_both_sides_corrected_is_there_once(pair):
    def write(side, text):
        cas.add(side, write_jsonl("fixed.jsonl", [{"id": "x", "text": text}]), license="MIT", dataset="rows")

    write(pair[0], "As it was.")
    meet(*pair)
    for side, text in zip(pair, ("One side's.", "The other's."), strict=True):
        write(side, text)
    assert "both sides corrected 1" in meet(*pair)[0]
    assert delivered(pair[1], "rows", policy="raw") == [(None, "One side's.")]
