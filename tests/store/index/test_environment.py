"""The index's file grows, shares and suffers damage without killing the process. A child takes each risk."""

import os
import random
import resource
import subprocess
import sys

import pytest
from samples import texts, write_jsonl

import cas
from cas.store.index.database import IndexReader, IndexWriter
from cas.store.index.environment import open_environment
from cas.store.state import Ref, State

COUNT = 40_000  # times 20 bytes, where the map has 64 kB to spare


def python(program, *arguments, **options):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def append(environment, segment):
    """Store a state that takes more room than the map has to spare."""
    state = State()
    IndexReader(environment).load(state)
    state.refs[str(segment)] = Ref(bytes(20 * COUNT), 0)
    IndexWriter(environment).save(state)


def found(reader):
    reader.load(state := State())
    return sorted(map(int, state.refs))


def test_the_map_grows_and_earlier_readers_keep_their_answers(tmp_path):
    environment, readers = open_environment(tmp_path / "index", room=1 << 16), []
    for segment in range(5):
        readers.append(IndexReader(environment))
        append(environment, segment)
    assert environment.remaps > 2
    for segments, reader in enumerate([*readers, IndexReader(environment)]):
        assert found(reader) == list(range(segments))


def test_the_map_follows_what_another_process_wrote(tmp_path):
    environment = open_environment(tmp_path / "index", room=1 << 16)
    append(environment, 0)
    earlier, remaps = IndexReader(environment), environment.remaps
    if (child := os.fork()) == 0:
        try:
            for segment in range(1, 5):
                append(open_environment(tmp_path / "index"), segment)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert len(found(IndexReader(environment))) == 5 and environment.remaps > remaps
    assert found(earlier) == [0]


def test_a_store_works_in_8_gb_of_address_space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = """import cas, sys
store = cas.init("limited")
cas.add(store, sys.argv[1], license="MIT")
cas.clone(store.path, "copy")
print(cas.status(cas.Store("copy")).documents, cas.verify(store).ok)"""
    rows = write_jsonl("rows.jsonl", texts(50))
    limited = python(program, rows, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30)))
    assert limited == ["50", "True"]


@pytest.fixture
def filled(store):
    cas.add(store, write_jsonl("rows.jsonl", texts(3000)), license="MIT")
    return store


@pytest.mark.parametrize("share", [0, 0.001, 0.02, 0.5, 0.97])
def test_a_truncated_key_file_is_rebuilt_and_an_open_view_raises(filled, share):
    program = """import cas, os, sys
store = cas.Store(sys.argv[1])
view, data = store.view(), next((store.path / "index").glob("keys-*"))
os.truncate(data, int(data.stat().st_size * float(sys.argv[2])))
try:
    view.lookup([view.index_keys.url("site2.example/2")])
except cas.DamagedError:
    print("raised", cas.status(store).documents, cas.verify(store).ok)"""
    assert python(program, filled.path, share) == ["raised", "3000", "True"]


def test_an_index_with_damaged_pages_is_rebuilt_for_the_next_process(filled):
    program = "import cas, sys; print(cas.find(cas.Store(sys.argv[1]), 'domain', 'site2.example').total)"
    before, chooser, data = python(program, filled.path), random.Random(1), filled.path / "index" / "data.mdb"
    for start in (0, 8192):  # with and without the two pages that LMDB checks itself
        with data.open("r+b") as file:
            for page in range(start, data.stat().st_size, 4096):
                file.seek(page + 12)
                file.write(chooser.randbytes(12))
        assert python(program, filled.path) == before != ["0"]
    os.truncate(data, data.stat().st_size // 2)
    assert python(program, filled.path) == before
