"""A store of version 0.1.0 gets its recipes from its history, and can be experimented in."""

import shutil
from pathlib import Path

import pytest
from clones import assert_sound, clone
from formats.make_history import sample_key
from recipes.kitchen import add, brittle, delivered, head, longer, named, numbers, row, run, steps_of, tag
from samples import write_jsonl

import cas
from cas.core import refs
from cas.store import user_config

KEPT = [5, 6, 7, 8, 9, 12]  # 3 and 4 made a step fail, and the second 9 is a duplicate


@pytest.fixture
def old(tmp_path):
    shutil.copytree(Path(__file__).with_name("v1-history"), tmp_path / "old")
    (tmp_path / "old" / "staging").mkdir()
    cas.trust(user_config.save_key(sample_key(), None))
    return cas.Store(tmp_path / "old")


def test_recipes_are_read_without_a_commit(old):
    before, recipe = head(old), cas.get_dataset(old, "main").recipe
    assert steps_of(old) == ["quality", "tag", "brittle", "pii", "dedup"] and recipe[0]["parameters"]["min_words"] == 55
    assert (recipe[0]["in"], recipe[0]["dropped"], cas.describe(old, "first").recipe[0]["in"]) == (
        12,
        {"too_short": 3},
        10,
    )
    assert [each["imported"] for each in cas.get_dataset(old, "imported").recipe] == [False, True, False]
    assert head(old) == before


@pytest.mark.parametrize("start", ["main", "second"])
def test_a_branch_delivers_the_same_and_leaves_the_rest_alone(old, start):
    before = delivered(old)
    cas.create_dataset(old, "branch", start)
    assert delivered(old, "branch") == before and numbers(old, "branch") == KEPT
    assert cas.status(old, dataset="branch").withheld == cas.status(old).withheld
    run(old, ("quality", {"min_words": 20}), (brittle, {"below": 0}), dataset="branch")
    assert numbers(old, "branch") == [*range(10), 12] and numbers(old, "branch", where="'edu' IN tags") == [*range(5)]
    run(old, without=named(tag), dataset="branch")
    assert not cas.sql(old, "FROM documents WHERE len(tags) > 0", dataset="branch")
    assert delivered(old) == before and cas.verify(old).ok


def test_an_import_stops_a_redo_and_outlives_newer_steps(old):
    before = head(old)
    with pytest.raises(cas.RefusedError, match="shorten cannot be replayed"):
        run(old, ("quality", {"min_words": 3}), dataset="imported")
    assert head(old) == before
    add(old, [4], source="outside", dataset="imported")
    run(old, "quality", "pii", dataset="imported")
    texts = dict(delivered(old, "imported"))
    assert texts[row(4)["url"]] == row(4)["text"] and "Shortened" not in texts.get(row(4)["url"])


def test_its_commits_are_reverted(old):
    commits = [each for each in cas.log(old) if each.operation in ("run", "add")]
    last_of_imported, second_add = commits[0], next(each for each in commits[4:] if each.operation == "add")
    with pytest.raises(cas.RefusedError, match=last_of_imported.id[:12]):
        cas.revert(old, commits[1].id)
    cas.revert(old, last_of_imported.id)
    assert steps_of(old, "imported") == ["quality", "shorten"]
    cas.revert(old, second_add.id)
    assert numbers(old) == KEPT[:-1] and cas.verify(old).ok


def test_its_snapshots_keep_their_labels_and_get_scores(old, tmp_path):
    cas.declare_source(old, "first", license="MIT", replace_license=True)
    rows = [{"url": row(6)["url"], "edu": 2}]
    cas.annotate(old, write_jsonl(tmp_path / "scores.jsonl", rows))
    (found,) = cas.sql(old, "SELECT url, license, edu FROM documents WHERE edu > 0", "first").to_pylist()
    assert found == rows[0] | {"license": "MPL-2.0"}


def test_a_clone_that_has_not_changed_its_recipe_joins_one_that_has(old, tmp_path):
    cas.push(old, str(tmp_path / "remote"))
    other = clone(tmp_path / "remote", tmp_path / "other")
    run(old, (longer, {"words": 95}), without=named(brittle))
    cas.push(old)
    add(other, [13], source="third")
    cas.pull(other)
    run(other)
    assert numbers(other) == [7, 8, 9, 12, 13] and "brittle" not in steps_of(other)
    assert_sound(other)


def test_snapshots_with_layers_follow_its_flat_ones(old):
    flat = old.view().ref_names(refs.SNAPSHOT)
    assert cas.verify(old, jobs=1).ok and flat
    cas.snapshot(old, "whole", policy="raw", jobs=1)
    add(old, [40])
    cas.snapshot(old, "grown", policy="raw", jobs=1)
    view = old.view()
    assert len(view.object(view[refs.SNAPSHOT / "grown"]["trie"]["layers"])["layers"]) == 2
    verified = cas.verify(old, new=True, jobs=1)
    assert (verified.problems, verified.unchecked.snapshots) == ([], flat)
    assert cas.verify(old, jobs=1).ok
