"""A pull keeps the index keys that still hold, and changes index/ only once the head has moved."""

import os

import pytest
from clones import add, assert_sound, clone, erase, head, url_of

import cas
from cas.store.index.database import IndexWriter
from cas.store.index.key_file import KeyFile
from cas.sync import ahead
from cas.sync.join import Join


def shout(document):
    return document.text.upper()


@pytest.fixture
def other(store, tmp_path):
    """Its shared documents far outweigh what the tests add, so no merge takes in their key file."""
    add(store, "base", 1200)
    cas.push(store, tmp_path / "remote")
    return clone(tmp_path / "remote", tmp_path / "other")


def first_keys(store):
    return store.view().index.files[0].path.name


def hits(store, prefix, number):
    return sum(each.kind != "derived" for each in cas.find(store, "url", url_of(prefix, number)).records)


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("how", ["pull", "push"])
def test_a_join_sorts_no_shared_keys_again_on_either_side(store, other, how):
    before = first_keys(store), first_keys(other)
    add(store, "ours")
    add(other, "theirs")
    cas.push(store)
    assert cas.push(other, jobs=1).joined
    cas.pull(store, jobs=1) if how == "pull" else cas.push(other, store.path, jobs=1)
    assert head(store) == head(other) and (first_keys(store), first_keys(other)) == before
    assert all(hits(side, prefix, 1) == 1 for side in (store, other) for prefix in ("base", "ours", "theirs"))
    assert_sound(store, other)


@pytest.mark.parametrize("joins", [False, True])
@pytest.mark.parametrize("stop", [(ahead, "mark_erasing"), (KeyFile, "forget"), (IndexWriter, "save")])
def test_an_interrupted_pull_leaves_an_index_that_agrees_with_the_head(store, other, monkeypatch, joins, stop):
    monkeypatch.setattr("cas.store.index.database.REWRITTEN", 1)  # so that the erased keys are written over
    add(store, "ours")
    erase(store, "base", 1)
    cas.push(store)
    if joins:
        add(other, "theirs")
    before = head(other)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*stop, interrupt)
        cas.pull(other, jobs=1)
    moved = head(other) != before
    assert moved == (stop[0] is not ahead)
    assert (hits(other, "base", 1), hits(other, "ours", 1), hits(other, "theirs", 1)) == (not moved, moved, joins)
    cas.pull(other, jobs=1)
    assert_sound(other)


def test_a_join_begins_again_if_a_finishing_erasure_swept_away_its_note(store, other, monkeypatch):
    add(store, "ours")
    add(other, "theirs")
    cas.push(store)
    settle, swept = Join.settle, []

    def sweeping(join, joined, jobs):
        notices = settle(join, joined, jobs)
        if not swept:
            swept.extend(os.unlink(other.path / "blobs" / each.hex()) for each in joined.blobs[-1:])
        return notices

    monkeypatch.setattr(Join, "settle", sweeping)
    assert cas.pull(other, jobs=1).joined and swept
    assert_sound(other)


def test_a_pull_refuses_a_record_whose_parent_it_also_erases(store, other):
    cas.run(store, shout, where=f"url = '{url_of('base', 1)}'", jobs=1)
    with store.transaction() as transaction:
        found = transaction.lookup([transaction.index_keys.url(url_of("base", 1))])
        transaction.erase(found - transaction.members("store", "derived"), {})
        transaction.commit("remove", "Erase a parent alone")
    before = head(other)
    with pytest.raises(cas.DamagedError, match="names a parent that is not in the store"):
        cas.pull(other, store.path, jobs=1)
    assert head(other) == before and hits(other, "base", 1) == 1
    assert_sound(other)
