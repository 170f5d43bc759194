import json
import pickle
import shutil
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
from samples import texts, write_jsonl

import cas
from cas.core import refs
from cas.core.sets import Members
from cas.core.times import DAY, SECOND
from cas.delivery import reader as reading
from cas.delivery.rows import Cut
from cas.parallel.pool import fork_map

COUNT = 301


def urls(rows):
    return [row["url"] for row in rows]


@pytest.fixture
def given(store):
    rows = texts(COUNT)
    for name, some in (("a", rows[:150]), ("b", rows[150:])):
        cas.add(store, write_jsonl(f"{name}.jsonl", some), license="MIT", source=name)
    cas.snapshot(store, "v1", policy="raw")
    return urls(rows)


def as_worker(number, workers, reader):
    info = SimpleNamespace(id=number, num_workers=workers)
    sys.modules["torch.utils.data"] = SimpleNamespace(get_worker_info=lambda: info)
    return urls(reader)


def test_every_cut_covers_each_member_once_and_evenly():
    for total in range(1, 40):
        members = Members(number * 2**31 for number in range(total))
        for cut in (Cut(size, ranks) for size in (1, 3, 50) for ranks in (1, 2, 7)):
            pieces = [list(cut.members(members, number)) for number in range(cut.pieces(total))]
            assert [at for piece in pieces for at in piece] == list(members)
            shares = [sum(map(len, pieces[rank :: cut.ranks])) for rank in range(cut.ranks)]
            assert max(shares) - min(shares) <= 1


def test_it_yields_the_exported_rows_on_every_pass(store, given):
    reader = cas.Reader(store, "v1", purpose="pretraining", run="r1")
    assert (cas.log(store)[0].operation, cas.run_data(store, "r1").delivered) == ("read", COUNT)
    exported = Path(cas.export(store, "v1", "out").files[0]).read_text().splitlines()
    assert list(reader) == list(map(json.loads, exported)) == list(reader)


def test_refusals_sign_nothing(store, given):
    head = store.view().head
    with pytest.raises(cas.RefusedError, match="made for pretraining"):
        cas.Reader(store, "v1", purpose="finetuning")
    with pytest.raises(cas.InputError, match="rank"):
        cas.Reader(store, "v1", rank=2, world_size=2)
    assert store.view().head == head


def test_ranks_that_open_around_a_removal_share_without_overlap(store, given):
    first = cas.Reader(store, "v1", rank=0, world_size=2)
    cas.remove(store, "url", given[0], reason="asked")
    assert sorted(urls(first) + urls(cas.Reader(store, "v1", rank=1, world_size=2))) == sorted(given[1:])


def test_forked_workers_share_a_pickled_reader_without_a_key(store, given, tmp_path):
    reader = pickle.loads(pickle.dumps(cas.Reader(store, "v1")))
    shutil.rmtree(tmp_path / "home" / "keys")
    shares = list(fork_map(partial(as_worker, workers=3, reader=reader), range(3), 3))
    assert all(shares) and sorted(url for share in shares for url in share) == sorted(given)


@pytest.mark.parametrize("taken", [0, 1, 4, 150, COUNT])
def test_it_resumes_across_a_removal(store, given, taken):
    reader = cas.Reader(store, "v1")
    assert urls(islice(reader, taken)) == given[:taken]
    state, gone = json.loads(json.dumps(reader.state_dict())), [given[0], given[2], given[151]]
    cas.remove(store, "url", gone, reason="asked", erase=True)
    resumed = cas.Reader(store, "v1")
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state
    assert urls(resumed) == [url for url in given[taken:] if url not in gone]
    assert len(list(resumed)) == COUNT - 3


def test_a_state_of_another_share_is_refused(store, given):
    state = cas.Reader(store, "v1", world_size=2).state_dict()
    with pytest.raises(cas.InputError, match="rank"):
        cas.Reader(store, "v1", rank=1, world_size=2).load_state_dict(state)
    reader = cas.Reader(store, "v1", world_size=2)
    with pytest.raises(cas.InputError, match="not one"):
        reader.load_state_dict(state | {"place": [1, 1]})
    reader.load_state_dict(state | {"worker": [0, 4]})
    with pytest.raises(cas.InputError, match="worker 0 of 4"):
        iter(reader)


@pytest.mark.parametrize("erase", [False, True])
def test_an_open_reader_stops_yielding_what_is_removed(store, given, erase, clock):
    rows = iter(cas.Reader(store, "v1"))
    assert next(rows)["url"] == given[0]
    cas.remove(store, "url", [given[1], given[200]], reason="asked", erase=erase)
    clock.advance(SECOND)
    assert urls(rows) == given[2:200] + given[201:]


def test_an_open_reader_stops_when_a_term_ends(store, given, clock):
    cas.register_source(store, {"name": "b", "kind": "other", "retention_days": 2})
    rows = iter(cas.Reader(store, "v1"))
    next(rows)
    clock.advance(3 * DAY)
    assert urls(rows) == given[1:150]


def test_pieces_give_only_what_the_entry_names(store, given):
    rule = cas.remove(store, "url", given[0], reason="asked") and store.view().ref_names(refs.RULE)[0]
    delivery = reading.open_delivery(store, "v1", rank=0, world_size=2)
    cas.restore(store, rule)
    rows = [row for _, _, row in reading.read_pieces(store, delivery.id, range(delivery.pieces))]
    assert len(rows) == delivery.documents == 149 and given[0] not in urls(rows)
    with pytest.raises(cas.InputError, match="no piece"):
        list(reading.read_pieces(store, delivery.id, [delivery.pieces]))


def test_a_real_data_loader(store, given):
    data = pytest.importorskip("torch.utils.data")
    loader = data.DataLoader(cas.Reader(store, "v1"), batch_size=None, num_workers=2)
    assert sorted(urls(loader)) == sorted(given)


def test_a_run_is_signed_once_and_shows_how_far_it_read(store, given, prov):
    readers = [cas.Reader(store, "v1", run="r", rank=rank, world_size=3) for rank in range(3)]
    assert [each.operation for each in cas.log(store, 2)] == ["read", "snapshot"]
    assert len(urls(islice(readers[0], 1)) + urls(islice(readers[2], 7))) == 8
    assert "3 ranks, 8 rows read" in prov("log", "--run", "r", json=False)
    cas.pin(store, "v1", run="r")
    shutil.rmtree(store.path / "reads")
    assert [each["rows_read"] for each in cas.run_data(store, "r").exports] == [8]
    assert sorted(url for reader in readers for url in urls(reader)) == sorted(given)
    again = cas.Reader(store, "v1", run="long")
    assert sum(len(list(again)) for _ in range(11)) == cas.run_data(store, "long").exports[0]["rows_read"]
