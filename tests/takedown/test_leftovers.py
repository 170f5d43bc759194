"""An erasure is not finished while a pack or a staging folder may hold its text."""

import shutil

import pytest
from samples import prose, texts
from takedowns import add_rows, assert_verifies, traces

import cas

URL, WORD = "https://canary.test/page", "zanzibarcanary"


def erase(store, url=URL):
    return cas.remove(store, "url", url, reason="asked", erase=True).rule


def has_leftovers(store, rule):
    return "leftovers" in [task.kind for task in cas.case(store, rule).tasks]


@pytest.fixture(autouse=True)
def _rows(store):
    add_rows(store, [{"url": URL, "text": f"{prose(1)} {WORD}"}, *texts(2)])


@pytest.mark.parametrize("remedy", [lambda store, _: cas.gc(store), cas.finish_erasure, lambda store, _: erase(store)])
def test_a_pack_from_a_backup_is_erased_again(store, remedy):
    pack = store.view().segment(0).path
    backup, rule = pack.read_bytes(), erase(store)
    pack.unlink()
    pack.write_bytes(backup)
    cas.gc(store, dry_run=True)
    assert traces(store, WORD) and has_leftovers(store, rule) and not cas.verify(store, jobs=1).ok
    remedy(store, rule)
    assert not traces(store, WORD, "canary.test") and not has_leftovers(store, rule)
    assert assert_verifies(store).records == 2


@pytest.mark.parametrize("killed", [False, True])
def test_the_files_of_a_command_that_an_erasure_passed(store, prov, monkeypatch, killed):
    earlier = erase(store, "https://elsewhere.test/")
    with monkeypatch.context() as patch, store.staging() as folder:
        (folder / "draft").write_text(WORD)
        rule = erase(store)
        assert has_leftovers(store, rule) and not has_leftovers(store, earlier)
        assert_verifies(store)
        if killed:
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)
    assert has_leftovers(store, rule) == killed
    if killed:
        assert "prov gc" in prov("verify", status=1)["problems"][0]["message"]
        cas.gc(store)
    assert not traces(store, WORD) and not has_leftovers(store, rule)
    assert [each.name for each in (store.path / "staging").iterdir()] == ["lock"]
    assert_verifies(store)
