import random
from array import array
from collections import defaultdict

import pytest

from cas.core.sets import Members, address
from cas.store.index import bulk, key_file, sorting
from cas.store.index.sorted_arrays import KeyTable, spool

SIZES = {  # each path through the sorter, on little data
    "driver": {},
    "workers": {"FEW": 0, "PART": 100},
    "drafts": {"FEW": 0, "PART": 300, "DRAFT": 150, "_DRAFTS": 4, "_BUCKET": 4},
}


@pytest.fixture(params=SIZES)
def sizes(request, monkeypatch):
    for name, value in SIZES[request.param].items():
        monkeypatch.setattr(sorting, name, value)
    if request.param != "driver":
        monkeypatch.setattr(bulk, "SORTED_AT_ONCE", 64)
        monkeypatch.setattr(key_file, "MANY", 20)


def held(files, pool):
    found, listed = defaultdict(list), defaultdict(list)
    for file in files:
        for key, addresses in file.matches(sorted(pool)):
            found[key] += addresses
        for keys, addresses in file.entries():
            for key, at in zip(keys, addresses, strict=True):
                listed[key].append(at)
    assert found == listed
    requests = [[], [0, 0, 2**64 - 1], *(sorted(pool)[start::7] for start in range(3))]
    answers = bulk.find_each(files, [b"".join(key.to_bytes(8) for key in keys) for keys in requests])
    assert answers == [Members(at for key in keys for at in found.get(key, ())) for keys in requests]
    return found


def test_files_match_a_plain_map_through_merges_and_erasures(tmp_path, sizes):
    chooser, records, files, segments = random.Random(5), {}, [], 0
    common = [0, 2**64 - 1, 2**63, *(2**62 + near for near in range(4))]  # at the edges, and alike in their top bits
    pool = {*common, *(chooser.getrandbits(64) for _ in range(3000))}
    rare = sorted(pool - set(common))
    for _ in range(25):
        tables, expected, older = [], Members(), {key for keys in records.values() for key in keys}
        firsts = set()
        for number in range(segments, segments + chooser.choice([1, 3, 8])):
            positions = sorted(chooser.sample(range(1 << 16), chooser.choice([0, 1, 40])))
            own = {at: [*chooser.choices(rare, k=2), *chooser.choices(common, k=2)] for at in positions}
            for position, keys in own.items():
                records[address(number, position)] = keys
                if keys[0] in older | firsts:
                    expected.add(address(number, position))
                firsts.add(keys[0])
            joined = b"".join(key.to_bytes(8) for keys in own.values() for key in keys)
            tables.append(spool(KeyTable(joined, array("I", sorted(positions * 4)).tobytes()), tmp_path))
        new = sorting.sort_tables(tables, segments, tmp_path, 1, files)
        assert expected <= new.suspects and len(new.suspects - expected) < 20
        files, segments = files + new.files, segments + len(tables)
        if some := sorting.to_merge(files):
            files[-len(some) :] = [sorting.merge(some, tmp_path, 1)]
        file = files[index := chooser.randrange(len(files))]
        within = [at for at in records if file.first <= at >> 32 < file.end]
        gone, keys = Members(chooser.sample(within, len(within) // 4)), defaultdict(list)
        for at in gone:
            for key in records.pop(at):
                keys[key].append(at)
        if chooser.random() < 0.7:
            file.forget(keys)
            file.forget(keys)  # as after a kill
        else:
            files[index] = sorting.merge([file], tmp_path, 1, gone)
        model = defaultdict(list)
        for at, own in sorted(records.items()):
            for key in own:
                model[key].append(at)
        assert held(files, pool) == model
        stored = b"".join(each.path.read_bytes() for each in files)
        assert not any(key.to_bytes(8, "little") in stored for key in set(keys) - set(model) - set(common))
    assert len(files) < 10


def test_an_entry_is_written_a_few_times_however_the_store_grows():
    def file(first, segments):
        return key_file.KeyFile(None, first, key_file.Shape(segments, 0, [key_file.Extent(0, 0, 1000 * segments)]))

    files, written, most = [], 0, 0
    for number in range(1000):
        files.append(file(number, 1))
        if some := sorting.to_merge(files):
            files[-len(some) :] = [file(some[0].first, number + 1 - some[0].first)]
            written += files[-1].shape.segments
        most = max(most, len(files))
    assert written < 4500 and most <= 15
