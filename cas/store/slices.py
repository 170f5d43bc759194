"""The index's large sets, in slices of 64 segments, so that a question about a few records reads only their slices.

The slices lie in one file that is only appended to. A reader keeps that file open, so it goes on as it began.
"""

import os
import struct
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from cas.core.errors import DamagedError
from cas.core.sets import POSITION_BITS, Members, span, union
from cas.store.segment import REBUILD
from cas.store.storage.disk import open_plain, sync

SEGMENTS = 64  # in a slice
_MOST_RECORDS = 1 << 16  # in a segment
_ROW = struct.Struct("<IQI16s")  # of a set's table: a slice's number, and its `Extent`


class Extent(NamedTuple):
    offset: int
    length: int
    checksum: bytes


def checksum(data: bytes) -> bytes:
    return blake3(data).digest(16)


class SliceFile:
    def __init__(self, path: Path) -> None:
        try:
            self.name, self._file = path.name, open_plain(path, f"index/{path.name}")
        except FileNotFoundError:
            raise DamagedError(f"index/{path.name} is missing: {REBUILD}") from None
        weakref.finalize(self, self._file.close)
        with suppress(AttributeError):  # not on macOS
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)

    @property
    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read(self, extent: Extent) -> bytes:
        data = os.pread(self._file.fileno(), extent.length, extent.offset)
        if checksum(data) != extent.checksum:
            raise DamagedError(f"index/{self.name} does not match its checksums: {REBUILD}")
        return data


def slices_of(members: Members) -> Iterator[int]:
    """The numbers of the slices that have members."""
    start, last = 0, members.max() if members else -1
    while start <= last:
        yield (number := (members.next_set_bit(start) >> POSITION_BITS) // SEGMENTS)
        start = (number + 1) * SEGMENTS << POSITION_BITS


def split(members: Members) -> Iterator[tuple[int, Members]]:
    for number in slices_of(members):
        segments = range(number * SEGMENTS, (number + 1) * SEGMENTS)
        yield number, members & union(span(segment, _MOST_RECORDS) for segment in segments)


def _serialized(members: Members) -> bytes:
    members.run_optimize()
    return members.serialize()


class SlicedSet:
    """A stored set, with the edits made since. What it gives is for use at once: a later edit may change it."""

    def __init__(self, file: SliceFile, table: Extent) -> None:
        self.file, self._table = file, table
        self._parsed: dict[int, Members] = {}
        self.edited: dict[int, Members] = {}

    @cached_property
    def extents(self) -> dict[int, Extent]:
        return {number: Extent(*extent) for number, *extent in _ROW.iter_unpack(self.file.read(self._table))}

    def _slice(self, number: int) -> Members:
        if number not in self._parsed:
            extent = self.extents.get(number)
            self._parsed[number] = Members.deserialize(self.file.read(extent)) if extent else Members()
        return self._parsed[number]

    @property
    def filled(self) -> set[int]:
        """The numbers of the slices that have members."""
        return {number for number in (*self.extents, *self.edited) if self.edited.get(number, True)}

    def is_few(self, numbers: list[int]) -> bool:
        """Whether reading these slices one by one costs less than reading the whole."""
        return 4 * len(self.extents.keys() & numbers) <= len(self.extents) + 4

    def some(self, numbers: list[int]) -> Members:
        return self._slice(numbers[0]) if len(numbers) == 1 else union(map(self._slice, numbers))

    def whole(self) -> Members:
        """A portable 64-bit roaring bitmap is a count of segments, and then each in order."""
        parts = [
            self.edited[number].serialize() if number in self.edited else self.file.read(self.extents[number])
            for number in sorted({*self.extents, *self.edited})
        ]
        count = sum(int.from_bytes(part[:8], "little") for part in parts)
        return Members.deserialize(b"".join([count.to_bytes(8, "little"), *(part[8:] for part in parts)]))

    def edit(self, added: Members, removed: Members) -> None:
        for number, some in split(removed):
            self._parsed[number] = self.edited[number] = self._slice(number) - some
        for number, some in split(added):
            self._parsed[number] = self.edited[number] = self._slice(number) | some


class SliceWriter:
    """Appends sets to a file, which it makes at the first one. Nothing may name them before `flush`."""

    def __init__(self, path: Path) -> None:
        self.path, self._waiting = path, list[bytes]()
        self.size = path.stat().st_size if path.exists() else 0

    def _append(self, data: bytes) -> Extent:
        self._waiting.append(data)
        self.size += len(data)
        return Extent(self.size - len(data), len(data), checksum(data))

    def put(self, members: Members | SlicedSet) -> Extent:
        """Where the set's table lies. Slices that are in this file already stay where they are."""
        kept: dict[int, Extent] = {}
        if isinstance(members, SlicedSet):
            file, changed = members.file, members.edited
            for number, extent in members.extents.items():
                if number not in changed:
                    kept[number] = extent if file.name == self.path.name else self._append(file.read(extent))
        else:
            changed = dict(split(members))
        kept |= {number: self._append(_serialized(some)) for number, some in changed.items() if some}
        return self._append(b"".join(_ROW.pack(number, *extent) for number, extent in sorted(kept.items())))

    def flush(self) -> None:
        if self._waiting:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
            with open(os.open(self.path, flags, 0o666), "wb") as file:
                file.writelines(self._waiting)
                file.flush()
                sync(file.fileno())
            self._waiting.clear()
