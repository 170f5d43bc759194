import os
import random
import shutil
import subprocess
import sys
from array import array
from unittest.mock import Mock

import pytest
from samples import texts, write_jsonl

import cas
from cas.core.sets import Members
from cas.ingest import repeats
from cas.ingest.readers.splits import Sizes
from cas.store import index_refresh
from cas.store.index import database, sorted_arrays, sorting
from cas.store.index.database import IndexWriter


@pytest.fixture
def filled(store):
    for prefix in "ab":
        cas.add(store, write_jsonl("rows.jsonl", texts(20, prefix)), license="MIT")
    cas.remove(store, "domain", "site1.example", reason="asked")
    return store


def everything(store):
    return cas.status(store), list(cas.ls(store, all=True)), cas.lineage(store, "site2.example/b/2")


def test_deleting_the_index_loses_nothing(filled):
    before = everything(filled)
    shutil.rmtree(filled.path / "index")
    assert everything(filled) == before
    assert cas.verify(filled).ok


def test_an_index_that_is_behind_catches_up(filled, tmp_path):
    shutil.copytree(filled.path / "index", tmp_path / "old")
    cas.add(filled, write_jsonl("more.jsonl", texts(5, "c")), license="MIT")
    before = everything(filled)
    shutil.rmtree(filled.path / "index")
    shutil.copytree(tmp_path / "old", filled.path / "index")
    assert everything(filled) == before
    assert cas.verify(filled).ok


def test_another_stores_index_is_replaced(filled, tmp_path):
    before, other = everything(filled), cas.init(tmp_path / "other")
    shutil.rmtree(filled.path / "index")
    shutil.copytree(other.path / "index", filled.path / "index")
    assert everything(filled) == before


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 100)])
def test_a_key_file_that_is_missing_or_short_is_built_again(filled, harm):
    before = everything(filled)
    harm(filled.view().index.files[0].path)
    assert everything(filled) == before and cas.verify(filled).ok


def test_many_adds_leave_few_files_and_older_views_their_answers(store):
    views = []
    for number in range(18):
        cas.add(store, write_jsonl(f"{number}.jsonl", texts(3, f"p{number}")), license="MIT")
        views.append(store.view())
    host = views[0].index_keys.key("domain", "site1.example")
    assert [len(view.lookup([host])) for view in views] == list(range(1, 19))
    assert max(len(view.index.files) for view in views) <= 6
    assert {each.path for each in views[-1].index.files} == set((store.path / "index").glob("keys-*"))
    assert cas.verify(store).ok


def test_a_merge_does_not_bring_back_what_was_erased_meanwhile(store, monkeypatch):
    def overtaken(files, scratch, jobs, gone=None):
        merged = merge(files, scratch, jobs, gone)
        if not gone:
            erased.append(cas.remove(store, "url", "https://site1.example/p0/1", reason="asked", erase=True).erased)
        return merged

    merge, erased = sorting.merge, []
    monkeypatch.setattr(sorting, "merge", overtaken)
    monkeypatch.setattr(index_refresh, "_FEW_ERASED", 0)
    monkeypatch.setattr(database, "REWRITTEN", 0)
    for number in range(4):
        cas.add(store, write_jsonl(f"{number}.jsonl", texts(3, f"p{number}")), license="MIT")
    assert erased == [1] and cas.verify(store).ok


@pytest.mark.parametrize("target", ["a/2", "b/2", "c/2"])
def test_an_add_obeys_an_erasure_that_passes_its_search_for_repeats(filled, monkeypatch, target):
    def passed(*arguments):
        if not done:
            done.append(cas.remove(filled, "url", f"https://site2.example/{target}", reason="asked", erase=True))
        return among(*arguments)

    among, done = repeats.among, []
    monkeypatch.setattr(repeats, "among", passed)
    result = cas.add(filled, write_jsonl("rows.jsonl", texts(20, "c") + texts(20, "a")), license="MIT")
    view = filled.view()
    assert not view.lookup([view.index_keys.url(f"site2.example/{target}")])
    assert result.added == (19 if target == "c/2" else 20) and cas.verify(filled).ok


def test_verify_reports_an_index_that_hides_a_removal(filled):
    view = filled.view()
    view.named_sets.groups["store"]["removed"] = Members()
    view.named_sets.changed.add(("store", "removed"))
    IndexWriter(view.index.environment).save(view)
    assert [problem.message[:16] for problem in cas.verify(filled).problems] == ["index/ disagrees"]


def test_verify_reports_an_index_with_a_false_entry(filled):
    view = filled.view()
    with view.index.files[0].path.open("r+b") as file:  # its first key shrinks by one, which keeps the order
        (key,) = array("Q", file.read(8))
        file.seek(0)
        file.write(array("Q", [key - 1]).tobytes())
    assert [problem.message[:16] for problem in cas.verify(filled).problems] == ["index/ disagrees"]


def test_a_forked_child_reads_while_its_parent_does(filled):
    view = filled.view()
    if (child := os.fork()) == 0:
        try:
            os._exit(cas.status(filled).documents)
        finally:
            os._exit(255)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 40
    assert len(view.lookup([view.index_keys.url("site2.example/b/2")])) == 1


def test_an_add_larger_than_one_file_finds_its_repeats(store, monkeypatch):
    for name, value in {"FEW": 20, "DRAFT": 40, "_DRAFTS": 3}.items():
        monkeypatch.setattr(sorting, name, value)
    rows = texts(50)
    added = cas.add(store, write_jsonl("rows.jsonl", rows + rows[::3]), license="MIT", jobs=1, sizes=Sizes(batch=7))
    assert (added.added, added.skipped, added.eligible) == (50, 17, 50)
    assert cas.verify(store).ok


def test_readers_that_end_abruptly_do_not_use_up_the_slots(store):
    environment = store.view().index.environment.handle  # as a server keeps it open
    for _ in range(3):
        subprocess.run([sys.executable, "-c", "import cas, os; view = cas.Store().view(); os._exit(0)"], check=True)
    readers = {line.split()[0] for line in environment.readers().splitlines()[1:]}
    assert readers <= {str(os.getpid())}


@pytest.mark.parametrize("size", [100, 60_000])
def test_distinct_keys_are_those_of_a_sorted_set(size):
    chooser = random.Random(3)
    keys = chooser.choices([chooser.randbytes(8) for _ in range(40)], k=size)
    assert sorted_arrays.distinct_keys([b"".join(keys[:50]), *keys[50:]]) == b"".join(sorted(set(keys)))
    assert sorted_arrays.distinct_keys([]) == b""


@pytest.mark.parametrize("way", ["written over", "rewritten", "rewritten by workers", "after a failed write"])
def test_an_erasure_leaves_none_of_its_keys_in_the_index(store, monkeypatch, way):
    rows = {name: write_jsonl(f"{name}.jsonl", texts(30, name)) for name in ("gone", "kept")}
    cas.add(store, rows["gone"], license="CC0-1.0", source="gone")
    own = {key for keys, _ in store.view().index.entries() for key in keys}
    cas.add(store, rows["kept"], license="CC0-1.0", source="kept")
    before = store.view()
    own -= {
        key for keys, addresses in before.index.entries() for key, at in zip(keys, addresses, strict=True) if at >> 32
    }
    with store.staging() as scratch:
        IndexWriter(before.index.environment).replace(before.index.files, sorting.merge(before.index.files, scratch, 1))
    with monkeypatch.context() as patch:
        if way == "written over":
            patch.setattr(index_refresh, "_FEW_ERASED", 0)
            patch.setattr(database, "REWRITTEN", 0)
        elif way == "rewritten by workers":
            patch.setattr(sorting, "FEW", 0)
        elif way == "after a failed write":
            patch.setattr("cas.store.transaction.IndexWriter", Mock(side_effect=OSError))
        assert cas.remove(store, "source", "gone", reason="asked", erase=True).erased == 30
    view = store.view()
    stored = b"".join(path.read_bytes() for path in (store.path / "index").glob("keys-*"))
    assert len(own) == 120 and not any(key.to_bytes(8, "little") in stored for key in own)
    assert cas.verify(store).ok and len(before.lookup([view.index_keys.url("site2.example/kept/2")])) == 1
    held = {at for _, addresses in view.index.entries() for at in addresses}
    assert held == set(view.everything()) and len(held) == 30


@pytest.mark.parametrize("silent", [True, False])
def test_verify_reports_a_disks_silent_damage_and_mends_what_was_written_over(filled, silent):
    environment, path = filled.view().index.environment.handle, filled.path / "index" / "data.mdb"
    size, data = environment.stat()["psize"], path.read_bytes()
    meta = environment.info()["last_txnid"] % 2 * size
    root = int.from_bytes(data[meta + 80 : meta + 88], "little")  # of the free list's tree
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(root * size + 16)  # the place of its first entry
        file.write(bytes([data[root * size + 16] ^ 24]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if silent else 10**9)))
    assert [problem.message[:16] for problem in cas.verify(filled).problems] == ["index/ disagrees"] * silent


def test_verify_rebuilds_an_index_of_an_older_layout(filled, monkeypatch):
    monkeypatch.setattr("cas.store.index.database._LAYOUT", b"a later one")
    assert cas.verify(filled).problems == []
