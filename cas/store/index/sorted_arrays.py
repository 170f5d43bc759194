"""Index keys as numbers, and the tables in which a segment's keys wait to be sorted.

numpy is used only where the work outweighs the time that importing it takes.
"""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cas.core.index_keys import KEY_SIZE
from cas.store.storage import Location
from cas.store.storage.disk import unique_name

ENTRY_SIZE = KEY_SIZE + 4
_BULK = 50_000  # index keys; from this many on, numpy sorts them


class KeyTable(NamedTuple):
    """The index keys of one segment's records, from `IndexKeys.of_record`, and the position that each belongs to."""

    keys: bytes
    positions: bytes  # 32 bits each, in order


class Spooled(NamedTuple):
    """A key table in a file."""

    path: Location
    start: int = 0

    def read(self) -> KeyTable:
        data = self.path.read_bytes()
        split = self.start + (len(data) - self.start) // ENTRY_SIZE * KEY_SIZE
        return KeyTable(data[self.start : split], data[split:])


def spool(table: KeyTable, folder: Location) -> Spooled:
    (path := folder / unique_name()).write_bytes(b"".join(table))
    return Spooled(path)


def as_numbers(keys: bytes | bytearray) -> "array[int]":
    """Index keys as numbers, on a little-endian machine. They are big-endian, so an abbreviated id is a range."""
    numbers = array("Q", keys)
    numbers.byteswap()
    return numbers


def addresses_of(segment: int, table: KeyTable) -> "array[int]":
    halves = array("I", [0, segment]) * (len(table.positions) // 4)
    halves[::2] = array("I", table.positions)
    return array("Q", halves.tobytes())


def sort_keys(keys: "array[int]", *, bulk: int = _BULK) -> Sequence[int]:
    if len(keys) < bulk:
        return array("Q", sorted(set(keys)))
    import numpy as np

    ordered = np.sort(np.frombuffer(keys, np.uint64))
    return array("Q", ordered[np.append(True, ordered[1:] != ordered[:-1])].tobytes())


def distinct_keys(pieces: Iterable[bytes]) -> bytes:
    """These index keys in order, each once, and joined: as objects they would take ten times the memory."""
    joined = bytearray()
    for keys in pieces:
        joined += keys
    numbers = array("Q", sort_keys(as_numbers(joined)))
    numbers.byteswap()
    return numbers.tobytes()
