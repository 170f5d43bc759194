import os
import random
import shutil
import subprocess
import sys
from array import array

import pytest
from samples import texts, write_jsonl

import cas
from cas.core.sets import Members
from cas.ingest.readers.splits import Sizes
from cas.store import index_refresh
from cas.store.index import sorted_arrays
from cas.store.index.database import IndexReader, IndexWriter
from cas.store.index.environment import open_environment
from cas.store.index.sorted_arrays import SortedArray


@pytest.mark.parametrize("bulk", [10, 50_000])
def test_look_ups_match_a_plain_map_through_merges(tmp_path, bulk):
    chooser, model, environment = random.Random(5), {}, open_environment(tmp_path)
    pool = [chooser.getrandbits(58) for _ in range(900)] + [0, 2**64 - 1]
    for number in range(1, 80):
        keys = chooser.choices(pool, k=chooser.choice([1, 30, 200]))
        addresses = [number << 32 | position for position in range(len(keys))]
        for key, at in zip(keys, addresses, strict=True):
            model.setdefault(key, set()).add(at)
        IndexWriter(environment).append(
            SortedArray.sorting(array("Q", keys).tobytes(), array("Q", addresses).tobytes(), bulk=bulk), number, b""
        )
    absent = range(2**60, 2**60 + 100_000 // bulk)  # when they are many, numpy does the search
    reader, found = IndexReader(environment), {}
    for key, addresses in reader.matches(sorted_arrays.sort_keys(array("Q", [*pool, *absent]), bulk=bulk)):
        found.setdefault(key, set()).update(addresses)
    assert found == model
    assert len(list(reader.arrays(0))) < 30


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


def test_verify_reports_an_index_that_hides_a_removal(filled):
    view = filled.view()
    view.named_sets.groups["store"]["removed"] = Members()
    view.named_sets.changed.add(("store", "removed"))
    IndexWriter(view.index.environment).save(view)
    assert [problem.message[:16] for problem in cas.verify(filled).problems] == ["index/ disagrees"]


def test_verify_reports_an_index_with_a_false_entry(filled):
    view = filled.view()
    with view.index.environment.begin(write=True) as transaction:
        transaction.put(b"r\x00\x00\x00\x01\x00", array("Q", [7, 3]).tobytes())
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


def test_an_add_larger_than_one_batch_finds_its_repeats(store, monkeypatch):
    monkeypatch.setattr(index_refresh, "RECORDS_PER_BATCH", 10)
    rows = texts(50)
    added = cas.add(store, write_jsonl("rows.jsonl", rows + rows[::3]), license="MIT", jobs=1, sizes=Sizes(batch=7))
    assert (added.added, added.skipped, added.eligible) == (50, 17, 50)
    assert cas.verify(store).ok


def test_readers_that_end_abruptly_do_not_use_up_the_slots(store):
    environment = store.view().index.environment.handle  # as a server keeps it open
    for _ in range(3):
        subprocess.run([sys.executable, "-c", "import cas, os; view = cas.Store().view(); os._exit(0)"], check=True)
    readers = {line.split()[0] for line in environment.readers().splitlines()[1:]}
    assert len(readers - {str(os.getpid())}) == 1  # the last, which the next reader clears


@pytest.mark.parametrize("size", [100, 60_000])
def test_distinct_keys_are_those_of_a_sorted_set(size):
    chooser = random.Random(3)
    keys = chooser.choices([chooser.randbytes(8) for _ in range(40)], k=size)
    assert sorted_arrays.distinct_keys([b"".join(keys[:50]), *keys[50:]]) == b"".join(sorted(set(keys)))
    assert sorted_arrays.distinct_keys([]) == b""


def test_a_large_erasure_leaves_none_of_its_keys_in_the_index(store, monkeypatch):
    for name in ("gone", "kept"):
        cas.add(store, write_jsonl(f"{name}.jsonl", texts(30, name)), license="CC0-1.0", source=name)
    monkeypatch.setattr(index_refresh, "RECORDS_PER_BATCH", 10)
    assert cas.remove(store, "source", "gone", reason="asked", erase=True).erased == 30
    view = store.view()
    held = {at for shard in range(sorted_arrays.SHARDS) for each in view.index.arrays(shard) for at in each.addresses}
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
