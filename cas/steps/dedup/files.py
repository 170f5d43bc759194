"""Signatures on disk: a file for each segment, which the store keeps from one run to the next.

A file is a checksum, the length of a bitmap of positions, that bitmap, and a signature for each position. A run works
on links to the kept files, in a folder of its own, where each has its segment's number for a name.
"""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray
from pyroaring import BitMap

from cas.core.errors import DamagedError
from cas.core.sets import POSITION_BITS, POSITION_MASK
from cas.ingest.bodies import body_of
from cas.recipes.links import Addresses
from cas.steps.dedup.minhash import SIZE, Signatures, signatures
from cas.steps.dedup.sample import Sample, sample_of
from cas.store.segment import SegmentFile
from cas.store.storage import Location, Ranges, open_ranges
from cas.store.storage.disk import open_plain
from cas.store.view import Part

# Raise the number when any text's signature changes. Folding case depends on Python's version of Unicode.
_MADE_BY = f"signatures 1 {unicodedata.unidata_version}".encode()
_CHECKSUM, _HEADER = 32, 36
_BATCH, _BATCH_CHARACTERS = 512, 1 << 20
_NEAR = 4096  # bytes; reading past so few costs less than another read from a disk
_LONGEST_READ = 16 << 20
_ORDER = "order"


def pack(root: bytes, positions: BitMap, rows: Signatures) -> bytes:
    positions.run_optimize()
    bitmap = positions.serialize()
    data = b"".join((len(bitmap).to_bytes(4, "little"), bitmap, rows.tobytes()))
    return blake3(_MADE_BY + root).update(data).digest() + data


def _held(path: Path, root: bytes) -> tuple[BitMap, Signatures]:
    """Nothing, if the file is missing, damaged or another segment's."""
    with suppress(OSError, DamagedError), open_plain(path, path.name) as file:
        data = memoryview(file.read())
        if blake3(_MADE_BY + root).update(data[_CHECKSUM:]).digest() == data[:_CHECKSUM]:
            start = _HEADER + int.from_bytes(data[_CHECKSUM:_HEADER], "little")
            rows = np.frombuffer(data[start:], np.uint8).reshape(-1, SIZE)
            return BitMap.deserialize(bytes(data[_HEADER:start])), rows
    return BitMap(), np.empty((0, SIZE), np.uint8)


def _samples(file: SegmentFile, positions: BitMap) -> Iterator[list[tuple[str, Sample]]]:
    with file.open() as segment:
        entries = segment.entries(positions)
        while True:
            batch, room = [], _BATCH_CHARACTERS
            for entry in islice(entries, _BATCH):
                text = body_of(segment, entry).decode("utf-8", "replace")
                batch.append((text, sample_of(text, entry.record)))
                if (room := room - len(text)) < 0:
                    break
            if not batch:
                return
            yield batch


def sign_segment(folder: Location, task: tuple[Part, Path | None]) -> bool:
    """Put a file with the part's signatures in `folder`, using the kept one. True if it holds new ones."""
    (number, file, wanted), kept = task
    path, held, rows = folder / str(number), BitMap(), np.empty((0, SIZE), np.uint8)
    path.unlink(missing_ok=True)  # a task may be tried twice
    if kept and isinstance(path, Path):
        with suppress(OSError):
            os.link(kept, path, follow_symlinks=False)
        held, rows = _held(path, file.root)
    if not (missing := wanted - held):
        return False
    rows = np.concatenate([rows, *map(signatures, _samples(file, missing))])
    if held:
        rows = rows[np.argsort(held.to_array() + missing.to_array())]
    path.unlink(missing_ok=True)
    path.write_bytes(pack(file.root, held | missing, rows))
    return True


def _rows(file: Ranges, start: int, size: int, wanted: NDArray[Any], near: int) -> NDArray[np.uint8]:
    """Some of the rows of `size` bytes that begin at `start`. `wanted` is sorted and has no repeats."""
    wanted, found = wanted.astype(np.int64), []
    apart = (np.diff(wanted) > near // size) | (np.diff(wanted // (_LONGEST_READ // size)) > 0)
    for first, stop in pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(wanted)]):
        low = wanted.item(first)
        length = (wanted.item(stop - 1) - low + 1) * size
        if len(data := file.pread(length, start + low * size)) != length:
            raise DamagedError("a temporary file of dedup is cut short: run dedup again")
        if length > (stop - first) * size:
            data = np.frombuffer(data, np.uint8).reshape(-1, size)[wanted[first:stop] - low].tobytes()
        found.append(data)
    return np.frombuffer(b"".join(found), np.uint8).reshape(-1, size)


class Signed(NamedTuple):
    """A run's folder of signatures. Its documents are numbered in the order of comparing."""

    folder: Location

    @property
    def _near(self) -> int:
        return _NEAR if isinstance(self.folder, Path) else _LONGEST_READ

    def set_order(self, pieces: Iterable[Addresses]) -> None:
        with (self.folder / _ORDER).open("wb") as file:
            for piece in pieces:
                file.write(piece.tobytes())

    def addresses(self, numbers: NDArray[Any]) -> Addresses:
        """`numbers` is sorted and has no repeats."""
        with closing(open_ranges(self.folder / _ORDER, _ORDER)) as file:
            return _rows(file, 0, 8, numbers, self._near).view(np.uint64)[:, 0]

    def at(self, addresses: Addresses) -> Signatures:
        """These documents' signatures. None may be named twice."""
        if (addresses[1:] < addresses[:-1]).any():
            order, rows = addresses.argsort(), np.empty((len(addresses), SIZE), np.uint8)
            rows[order] = self.at(addresses[order])
            return rows
        numbers = addresses >> POSITION_BITS
        starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(addresses)]
        return np.concatenate(
            [self._of_segment(numbers.item(first), addresses[first:stop]) for first, stop in pairwise(starts)]
        )

    def _of_segment(self, number: int, addresses: Addresses) -> Signatures:
        with closing(open_ranges(self.folder / str(number), "a file of signatures")) as file:
            length = int.from_bytes(file.pread(4, _CHECKSUM), "little")
            held = BitMap.deserialize(file.pread(length, _HEADER))
            places: NDArray[Any] = (addresses & POSITION_MASK).astype(np.uint32)
            is_one_run = held.max() - held.min() < len(held)
            places = places - held.min() if is_one_run else np.searchsorted(held.to_array(), places)
            return _rows(file, _HEADER + length, SIZE, places, self._near)
