"""Puts items in the order of their slots, in bounded memory: a radix sort through files in the draft folder.

Workers read the documents once, in the store's order, and write each item among those of its *bucket*, a range of slots
that fits in memory. A file is never cut in more than `FAN_OUT` parts, so with more buckets they are reached in rounds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import cbor2

from cas.core.errors import DamagedError
from cas.delivery.formats import FORMATS, Layout
from cas.delivery.rows import Piece
from cas.delivery.shards import Shard, fill_shard, items_of
from cas.parallel.pool import Mapper
from cas.store.storage import Location, open_ranges
from cas.store.storage.disk import unique_name
from cas.store.view import members_of

FAN_OUT, HELD_BYTES = 512, 64 << 20


class Extent(NamedTuple):
    path: Location
    start: int
    size: int


class Placed(NamedTuple):
    """Some documents, and NumPy arrays with a row for each of their places, in order of address."""

    piece: Piece
    addresses: Any
    slots: Any
    firsts: Any  # whether it is the document's first copy


class _Items(NamedTuple):
    slots: Any
    packed: list[bytes]
    credits: list[bytes]


def _spill(folder: Location, bounds: Sequence[int], items: _Items) -> list[tuple[int, Extent]]:
    """Write items in groups that begin at these slots. Returns each group that has any, by its bound."""
    import numpy as np

    order, found, start = items.slots.argsort(), [], 0
    groups = np.split(order, items.slots[order].searchsorted(np.array(bounds[1:], np.uint64)))
    with (path := folder / unique_name()).open("xb", buffering=1 << 20) as file:
        for bound, group in zip(bounds, groups, strict=True):
            if rows := group.tolist():
                columns = (list(map(each.__getitem__, rows)) for each in (items.packed, items.credits))
                size = file.write(cbor2.dumps([items.slots[group].tobytes(), *columns]))
                found.append((bound, Extent(path, start, size)))
                start += size
    return found


def _read(extents: Iterable[Extent]) -> _Items:
    import numpy as np

    slots, packed, credits = [], [], []
    for path, start, size in extents:
        with closing(open_ranges(path, str(path))) as file:
            some = cbor2.loads(file.pread(size, start))
        slots.append(some[0])
        packed += some[1]
        credits += some[2]
    return _Items(np.frombuffer(b"".join(slots), np.uint64), packed, credits)


def _scatter(layout: Layout, bounds: Sequence[int], task: Placed) -> list[tuple[int, Extent]]:
    import numpy as np

    lines, members = dict[int, bytes](), np.frombuffer(members_of(task.piece.parts).to_array(), np.uint64)
    owners, packed = (
        members.searchsorted(task.addresses),
        map(FORMATS[layout.format].pack, items_of(layout, task.piece, lines.__setitem__)),
    )
    found, done = [], 0
    for held in _batches(packed, len):
        rows = slice(*owners.searchsorted([done, done + len(held)]))
        credits = [
            lines.get(at, b"") for at in np.where(task.firsts[rows], task.addresses[rows].astype(np.int64), -1).tolist()
        ]
        copies = list(map(held.__getitem__, (owners[rows] - done).tolist()))
        found += _spill(layout.folder, bounds, _Items(task.slots[rows], copies, credits))
        done += len(held)
    return found


def _batches(things: Iterable[Any], size_of: Callable[[Any], int]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for each in things:
        batch.append(each)
        size += size_of(each)
        if size >= HELD_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _cut_again(folder: Location, task: tuple[Sequence[int], list[Extent]]) -> list[tuple[int, Extent]]:
    return _spill(folder, task[0], _read(task[1]))


def _by_bound(results: Iterable[list[tuple[int, Extent]]]) -> dict[int, list[Extent]]:
    groups: dict[int, list[Extent]] = {}
    for found in results:
        for bound, extent in found:
            groups.setdefault(bound, []).append(extent)
    return groups


def distribute(layout: Layout, tasks: Iterable[Placed], buckets: list[int], mapper: Mapper) -> dict[int, list[Extent]]:
    """Where the items of each bucket lie. A bucket is named by its first slot."""
    width = 1  # of a group, in buckets
    while len(buckets) > width * FAN_OUT:
        width *= FAN_OUT
    groups = _by_bound(mapper(partial(_scatter, layout, buckets[::width]), tasks))
    while width > 1:
        finer = (
            (buckets[first : first + width : width // FAN_OUT], batch)
            for first in range(0, len(buckets), width)
            for batch in _batches(groups.get(buckets[first], ()), lambda extent: extent.size)
        )
        cut = _by_bound(mapper(partial(_cut_again, layout.folder), finer))
        delete(groups)
        groups, width = cut, width // FAN_OUT
    return groups


def delete(groups: dict[int, list[Extent]]) -> None:
    for path in {extent.path for extents in groups.values() for extent in extents}:
        path.unlink()


def write_shuffled(layout: Layout, task: tuple[list[list[Extent]], int]) -> Shard:
    """Fill a shard from its buckets, which must hold this many items."""

    def items(credit: Callable[[bytes], object]) -> Iterator[Any]:
        left = task[1]
        for extents in task[0]:
            held = _read(extents)
            order = held.slots.argsort().tolist()
            credit(b"".join(map(held.credits.__getitem__, order)))
            yield from map(FORMATS[layout.format].unpack, map(held.packed.__getitem__, order))
            left -= len(order)
            del held
        if left:
            raise DamagedError(f"the temporary files in {layout.folder} have changed: export again")

    return fill_shard(layout, items)
