"""A worker's share of a large key file: it sorts or merges one range of keys, or searches for many."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.core.sets import Members
from cas.store.index.job import Job
from cas.store.index.key_file import DENSE, KEY_BITS, MARK, SEGMENT_SHIFT, Extent, KeyFile, addresses_of
from cas.store.index.sorted_arrays import Spooled
from cas.store.storage.disk import sync

SORTED_AT_ONCE = 1 << 21  # entries; it bounds a worker's memory, however many records share a key

Keys = NDArray[np.uint64]
Places = NDArray[np.uint32]


class _Sorted(NamedTuple):
    keys: Keys
    places: Places
    shift: int = 0  # to add to the places, for the segments that precede theirs in the new file

    def cut(self, start: int, end: int | None) -> "_Sorted":
        return _Sorted(self.keys[start:end], self.places[start:end], self.shift)


def _sort(keys: Keys, places: Places) -> _Sorted:
    """A stable sort. Sorting the keys' top bits together with their numbers is several times quicker than `argsort`."""
    if len(keys) < 2:
        return _Sorted(keys, places)
    packed, mask = keys - keys.min(), np.uint64((1 << len(keys).bit_length()) - 1)
    packed <<= KEY_BITS - max(int(packed.max()).bit_length(), 1)
    packed &= ~mask
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= mask
    keys, places = keys.take(packed.view(np.int64)), places.take(packed.view(np.int64))
    if (keys[1:] < keys[:-1]).any():  # a few differ only in the bits that made way
        order = keys.argsort(kind="stable")
        keys, places = keys.take(order), places.take(order)
    return _Sorted(keys, places)


def _from_tables(tables: Sequence[Spooled], low: int, high: int) -> tuple[_Sorted, int]:
    """The entries in a range, with each record's first marked, and the number below it."""
    columns, below = [], 0
    for segment, spooled in enumerate(tables):
        table = spooled.read()
        keys, positions = np.frombuffer(table.keys, ">u8").astype(np.uint64), np.frombuffer(table.positions, np.uint32)
        places = positions << 1 | segment << SEGMENT_SHIFT
        places[:1] |= MARK
        places[1:] |= positions[1:] != positions[:-1]
        if high - low + 1 < 1 << KEY_BITS:
            below += int(np.count_nonzero(keys < low))
            within = np.flatnonzero((keys >= low) & (keys <= high))
            keys, places = keys.take(within), places.take(within)
        columns.append((keys, places))
    return _sort(*map(np.concatenate, zip(*columns, strict=True))), below


def _merged(sources: list[_Sorted]) -> Iterator[_Sorted]:
    """In order of key and then of source, in pieces of a bounded size."""
    sources = [each for each in sources if len(each.keys)]
    if len(sources) == 1 or len({int(each.keys[end]) for each in sources for end in (0, -1)}) < 2:
        for each in sources:
            for start in range(0, len(each.keys), SORTED_AT_ONCE):
                keys, places, shift = each.cut(start, start + SORTED_AT_ONCE)
                yield _Sorted(keys, places + np.uint32(shift))
    elif sum(len(each.keys) for each in sources) <= SORTED_AT_ONCE:
        places = np.concatenate([each.places + np.uint32(each.shift) for each in sources])
        yield _sort(np.concatenate([each.keys for each in sources]), places)
    else:
        longest = max((each.keys for each in sources), key=len)
        pivot = longest[len(longest) // 2]
        cuts = [(0, each.keys.searchsorted(pivot), each.keys.searchsorted(pivot, "right"), None) for each in sources]
        for third in range(3):
            yield from _merged([each.cut(*at[third : third + 2]) for each, at in zip(sources, cuts, strict=True)])  # type: ignore[arg-type]


def _without(piece: _Sorted, unwanted: NDArray[np.bool_]) -> _Sorted:
    return _Sorted(piece.keys[~unwanted], piece.places[~unwanted]) if unwanted.any() else piece


def _is_gone(job: Job, places: Places) -> NDArray[np.bool_]:
    assert job.gone
    rows, bits = np.frombuffer(job.gone.rows, np.uint32), np.frombuffer(job.gone.bits, np.uint8)
    at = rows.take(places >> SEGMENT_SHIFT, mode="clip") << 16 | places >> 1 & 0xFFFF
    gone: NDArray[np.bool_] = bits.take(at >> 3) >> (at & 7) & 1 == 1
    return gone


class _Suspects:
    """The records whose first key is also in an older file, or is an earlier record's first key."""

    def __init__(self, older: Sequence[KeyFile], first: int) -> None:
        self.found, self._older, self._first, self._last = Members(), older, first, -1

    def search(self, piece: _Sorted) -> None:
        if not len(marked := np.flatnonzero((piece.places & MARK).astype(bool))):
            return
        keys = piece.keys.take(marked)
        again = np.append(int(keys[0]) == self._last, keys[1:] == keys[:-1])
        for file in self._older:
            again |= file.holds(keys)
        self._last = int(keys[-1])
        self.found.update(addresses_of(np.sort(piece.places.take(marked[again])), self._first))


def _places_of(file: KeyFile, wanted: Keys) -> Iterator[Places]:
    """Of the entries that have one of these sorted keys."""
    for part in file.between(int(wanted[0]), int(wanted[-1])) if len(wanted) else ():
        if len(keys := np.asarray(part.keys)):
            some = wanted[wanted.searchsorted(keys[0]) : wanted.searchsorted(keys[-1], "right")]
            starts = keys.searchsorted(some)
            held = keys.take(starts) == some
            starts = starts[held]
            counts = keys.searchsorted(some[held], "right") - starts
            yield np.asarray(part.places).take(
                (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
            )


def find_each(files: Sequence[KeyFile], requests: Sequence[bytes]) -> list[Members]:
    """For each string of index keys, the records that have any of them."""
    wanted = [np.sort(np.frombuffer(keys, ">u8").astype(np.uint64)) for keys in requests]
    wanted = [keys[np.append(True, keys[1:] != keys[:-1])] if len(keys) else keys for keys in wanted]
    found = [Members() for _ in requests]
    for file in files:
        with file.in_bulk(ahead=sum(map(len, wanted)) * DENSE > len(file)):
            for members, keys in zip(found, wanted, strict=True):
                for places in _places_of(file, keys):
                    members.update(addresses_of(np.sort(places[places & MARK == 0]), file.first))
    for members in found:
        members.run_optimize()
    return found


def write_part(job: Job, number: int) -> tuple[Extent, Members]:
    """Write one part at a place that no other part can reach. Also gives the records that may be repeats."""
    shift = KEY_BITS - job.part_bits
    low, high = number << shift, (number + 1 << shift) - 1
    bounds = (
        np.arange(1 << job.bucket_bits, dtype=np.uint64) * (1 << shift - job.bucket_bits & (1 << KEY_BITS) - 1) + low
    )
    buckets, suspects, length = np.zeros(len(bounds) + 1, np.uint32), _Suspects(job.older or (), job.first), 0
    with ExitStack() as stack:
        sources, below = [], 0
        if job.tables:
            source, below = _from_tables(job.tables, low, high)
            sources.append(source)
        for file in job.files:
            stack.enter_context(file.in_bulk())
            below += file.count_below(low)
            sources += (
                _Sorted(np.asarray(keys), np.asarray(places), file.first - job.first << SEGMENT_SHIFT)
                for keys, places in file.between(low, high)
            )
        offset, room = job.offset_of(number, below), sum(len(each.keys) for each in sources)
        target = stack.enter_context(open(os.open(job.path, os.O_WRONLY), "wb"))
        for piece in _merged(sources):
            if job.older is not None:
                suspects.search(piece)
            if job.marks == "clear":
                piece = _Sorted(piece.keys, piece.places & ~np.uint32(MARK))
            elif job.marks == "drop":
                dead = (piece.places & MARK).astype(bool)
                piece = _without(piece, dead | _is_gone(job, piece.places) if job.gone else dead)
            for start, column in ((8 * length, piece.keys), (8 * room + 4 * length, piece.places)):
                target.seek(offset + start)
                target.write(column.data)
            buckets[:-1] += piece.keys.searchsorted(bounds).astype(np.uint32)
            length += len(piece.keys)
        buckets[-1] = length
        target.seek(offset + 12 * room)
        target.write(buckets.data)
        target.flush()
        if job.marks != "keep":
            sync(target.fileno())
    return Extent(offset, room, length), suspects.found
