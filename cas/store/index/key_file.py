"""A key file: the index keys of some consecutive segments, in order, each with the place of its record.

The top bits of a key choose a part, which one worker wrote, and further bits a bucket of about a hundred entries. A
part is its keys (64 bits each), their places (32 bits), and where each bucket starts (32 bits). So a look-up reads two
or three pages of a file of any size.

A place is the segment's number within the file (15 bits), the position (16) and a mark (1). A marked entry is dead: it
fills the slot of one that was erased, and repeats its neighbour so that the order holds.
"""

import mmap
import os
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cas.core.sets import POSITION_BITS, POSITION_MASK, address
from cas.store.index.environment import damaged
from cas.store.storage.disk import open_plain, sync

KEY_BITS, SEGMENT_SHIFT, MARK = 64, 17, 1
LAST_KEY = (1 << KEY_BITS) - 1
MOST_SEGMENTS = 1 << 15
MANY = 10_000  # from this many keys or places on, numpy repays its import
_CHECKED_AT_ONCE = 1 << 17
DENSE = 3000  # entries; with a wanted key in so many, reading ahead is quicker than reading single pages


class Extent(NamedTuple):
    """Where a part lies."""

    offset: int
    room: int  # for this many entries
    length: int


class Shape(NamedTuple):
    segments: int
    bucket_bits: int  # within a part
    parts: Sequence[Extent]  # a power of two

    @property
    def size(self) -> int:
        return self.parts[-1].offset + 12 * self.parts[-1].room + 4 * (1 << self.bucket_bits) + 4


class Entries(NamedTuple):
    keys: memoryview
    places: memoryview


def addresses_of(places: Any, first: int) -> "array[int]":
    """For a numpy array of places in a file that starts at segment `first`."""
    wide = places.astype("u8")
    return array("Q", ((wide >> SEGMENT_SHIFT) + first << POSITION_BITS | wide >> 1 & 0xFFFF).tobytes())


class KeyFile:
    """`first` is the number of its first segment. It is mapped at the first use, and outlives its name after that."""

    def __init__(self, path: Path, first: int, shape: Shape, edits: int = 0) -> None:
        self.path, self.first, self.shape = path, first, shape
        self.edits = edits  # how often `forget` has changed it
        self.end, self._inode = first + shape.segments, 0
        self._part_shift = KEY_BITS + 1 - len(shape.parts).bit_length()
        self._bucket_shift = self._part_shift - shape.bucket_bits
        self._parts: dict[int, tuple[memoryview, memoryview, memoryview]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyFile, (self.path, self.first, self.shape, self.edits)

    def __len__(self) -> int:
        return sum(part.length for part in self.shape.parts)

    @cached_property
    def _map(self) -> mmap.mmap:
        try:
            file = open_plain(self.path, f"index/{self.path.name}")
        except FileNotFoundError:
            raise damaged("a file of keys is missing") from None
        with file:
            if (status := os.fstat(file.fileno())).st_size != self.shape.size:
                raise damaged("a file of keys has the wrong size")
            mapped, self._inode = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), status.st_ino
        mapped.madvise(mmap.MADV_RANDOM)
        return mapped

    def is_still_named(self) -> bool:
        try:
            return self._inode == os.stat(self.path).st_ino
        except FileNotFoundError:
            return False

    def require_whole(self) -> None:
        """Reading past the end of a mapped file would kill the process."""
        if self._map.size() != self.shape.size:
            raise damaged("it was cut short")

    @contextmanager
    def in_bulk(self, *, ahead: bool = True) -> Iterator[None]:
        """Let the system read ahead meanwhile, and give the pages back afterwards."""
        self.require_whole()
        self._map.madvise(mmap.MADV_NORMAL if ahead else mmap.MADV_RANDOM)
        try:
            yield
        finally:
            self._map.madvise(mmap.MADV_DONTNEED)
            self._map.madvise(mmap.MADV_RANDOM)

    def _part(self, number: int) -> tuple[memoryview, memoryview, memoryview]:
        if number not in self._parts:
            offset, room, length = self.shape.parts[number]
            data = memoryview(self._map)[offset:]
            buckets = data[12 * room :][: 4 * (1 << self.shape.bucket_bits) + 4]
            self._parts[number] = (
                data[: 8 * length].cast("Q"),
                data[8 * room :][: 4 * length].cast("I"),
                buckets.cast("I"),
            )
        return self._parts[number]

    def _range_of(self, key: int) -> tuple[int, int, int]:
        """A key's part, and where its entries start and end there."""
        keys, _, buckets = self._part(number := key >> self._part_shift)
        bucket = key >> self._bucket_shift & len(buckets) - 2
        end = min(buckets[bucket + 1], len(keys))
        start = bisect_left(keys, key, min(buckets[bucket], end), end)
        return number, start, bisect_right(keys, key, start, end) if start < end and keys[start] == key else start

    def count_below(self, key: int) -> int:
        number, start, _ = self._range_of(key)
        return sum(part.length for part in self.shape.parts[:number]) + start

    def between(self, low: int, high: int) -> Iterator[Entries]:
        """The entries whose keys lie from `low` to `high`, both included."""
        (first, start, _), (last, _, end) = self._range_of(low), self._range_of(high)
        for number in range(first, last + 1):
            keys, places, _ = self._part(number)
            within = slice(start if number == first else 0, end if number == last else None)
            yield Entries(keys[within], places[within])

    def addresses(self, places: memoryview) -> Sequence[int]:
        """Of those that are not dead."""
        if len(places) < MANY:
            base = address(self.first)
            return [base + (at >> SEGMENT_SHIFT << POSITION_BITS | at >> 1 & 0xFFFF) for at in places if not at & MARK]
        import numpy as np

        held = np.frombuffer(places, np.uint32)
        return addresses_of(held[held & MARK == 0], self.first)

    def _by_part(self, wanted: Any) -> Iterator[tuple[int, slice]]:
        """For a numpy array of sorted keys, each part that has entries, and which of the keys belong there."""
        import numpy as np

        start, share = 0, (int(wanted[-1]) - int(wanted[0])) / LAST_KEY if len(wanted) else 0
        with self.in_bulk(ahead=len(wanted) * DENSE > share * len(self)):
            while start < len(wanted):
                number = int(wanted[start]) >> self._part_shift
                end = int(wanted.searchsorted(np.uint64((number + 1 << self._part_shift) - 1), "right"))
                if self.shape.parts[number].length:
                    yield number, slice(start, end)
                start = end

    def holds(self, wanted: Any, *, live: bool = False) -> Any:
        """For a numpy array of sorted keys, which of them are here. With `live`, dead entries do not count."""
        import numpy as np

        found = np.zeros(len(wanted), bool)
        for number, some in self._by_part(wanted):
            keys, places = map(np.asarray, self._part(number)[:2])
            slots = keys.searchsorted(wanted[some])
            found[some] = keys.take(slots, mode="clip") == wanted[some]
            if live:
                for at in some.start + np.flatnonzero(found[some] & (places.take(slots, mode="clip") & MARK != 0)):
                    found[at] = any(self.matches([int(wanted[at])]))
        return found

    def having(self, wanted: Sequence[int]) -> Iterator[Sequence[int]]:
        """The addresses that have any of the sorted keys, some at a time and in no order."""
        if len(wanted) < MANY:
            yield from (found for _, found in self.matches(wanted))
            return
        import numpy as np

        needles = np.unique(np.asarray(wanted, np.uint64))
        for number, some in self._by_part(needles):
            keys, places = map(np.asarray, self._part(number)[:2])
            starts, ends = keys.searchsorted(needles[some]), keys.searchsorted(needles[some], "right")
            sizes = ends - starts
            held = places[np.repeat(ends - sizes.cumsum(), sizes) + np.arange(sizes.sum())]
            yield addresses_of(np.sort(held[held & MARK == 0]), self.first)

    def matches(self, wanted: Sequence[int]) -> Iterator[tuple[int, Sequence[int]]]:
        """Each of the sorted keys that is here, with its addresses in order."""
        self.require_whole()
        if len(wanted) >= MANY:
            import numpy as np

            needles = np.asarray(wanted, np.uint64)
            wanted = needles[self.holds(needles)].tolist()
        for key in wanted:
            number, start, end = self._range_of(key)
            if start < end and (found := self.addresses(self._parts[number][1][start:end])):
                yield key, found

    def entries(self) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
        """All live keys and their addresses, some at a time, with a check that a search would find each."""
        import numpy as np

        for number in range(len(self.shape.parts)):
            with self.in_bulk():
                keys, places, buckets = map(np.asarray, self._part(number))
                if (keys[1:] < keys[:-1]).any():
                    raise damaged("a file of keys is out of order")
                lows = np.arange(len(buckets) - 1, dtype=np.uint64) << np.uint64(self._bucket_shift)
                starts = np.append(keys.searchsorted(lows + np.uint64(number << self._part_shift)), len(keys))
                if (
                    (buckets != starts).any()
                    or starts[0]
                    or (len(keys) and int(keys[-1]) >> self._part_shift != number)
                ):
                    raise damaged("a file of keys has a wrong table")
                for start in range(0, len(keys), _CHECKED_AT_ONCE):
                    some = slice(start, start + _CHECKED_AT_ONCE)
                    live = places[some] & MARK == 0
                    yield array("Q", keys[some][live].tobytes()), addresses_of(places[some][live], self.first)

    def forget(self, erased: Mapping[int, Iterable[int]]) -> None:
        """Write over the entries with these keys and addresses. After a kill, doing so again finishes the job."""
        self.require_whole()
        with open(os.open(self.path, os.O_WRONLY | os.O_NOFOLLOW), "wb", buffering=0) as file:

            def fill(offset: int, kind: str, value: int, start: int, end: int) -> None:
                data = (array(kind, [value]) * (end - start)).tobytes()
                if data and os.pwrite(file.fileno(), data, offset + start * array(kind).itemsize) < len(data):
                    raise OSError(f"{self.path} was written only in part")

            for key, addresses in erased.items():
                number, low, high = self._range_of(key)
                places, (offset, room, _) = self._part(number)[1], self.shape.parts[number]
                for at in sorted(addresses):
                    place = (at >> POSITION_BITS) - self.first << SEGMENT_SHIFT | (at & POSITION_MASK) << 1
                    start = bisect_left(places, place, low, high)
                    end = bisect_right(places, place | MARK, start, high)
                    fill(offset + 8 * room, "I", (places[start - 1] if start > low else 0) | MARK, start, end)
            sync(file.fileno())  # an entry must be dead before it gets another key
            for key in sorted(erased):
                number, low, high = self._range_of(key)
                (keys, places, _), (offset, room, _) = self._part(number), self.shape.parts[number]
                if all(at & MARK for at in places[low:high]):
                    least = key >> self._bucket_shift << self._bucket_shift
                    follows = low and keys[low - 1] >= least
                    fill(offset + 8 * room, "I", (places[low - 1] if follows else 0) | MARK, low, high)
                    fill(offset, "Q", keys[low - 1] if follows else least, low, high)
            sync(file.fileno())
