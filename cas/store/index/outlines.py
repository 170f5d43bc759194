"""Outlines of large objects, so that a question about a few records reads only their rows of the object's sets.

An outline is the object with each large set cut to its first row, and says where the other rows lie in the object's
file, with their checksums. Without an outline, or with a damaged one, the object is read whole.
"""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import cbor2
from pyroaring import BitMap

from cas.core.encoding import MALFORMED, decode
from cas.core.errors import DamagedError
from cas.core.ids import ObjectId
from cas.core.refs import Content
from cas.core.schema import Links
from cas.store.folder import Folder
from cas.store.slices import checksum
from cas.store.storage.disk import open_plain

LARGE = 1 << 17  # bytes; a smaller object gets no outline
ROWS = 64  # in a block
_PREFIX = 3  # the bytes of each row's root that an outline keeps
_Path = list[str | int]


class Rows:
    """A stored set whose rows are read a block at a time."""

    def __init__(self, prefixes: bytes, sizes: bytes, block: Callable[[int], list[list[bytes]]]) -> None:
        self._prefixes, self._block = prefixes, cache(block)
        self.sizes = array("I", sizes)  # how many records each row has

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> list[bytes]:
        return self._block(index // ROWS)[index % ROWS]

    def near(self, roots: Sequence[bytes]) -> Sequence[int]:
        """The indexes of these segments' rows, in order, and perhaps of others."""
        if len(roots) > len(self) // ROWS:
            return range(len(self))
        found = set()
        for root in roots:
            at = -1
            while (at := self._prefixes.find(root[:_PREFIX], at + 1)) >= 0:
                found.add(at // _PREFIX)
        return sorted(found)


def rows_of(stored: Sequence[list[bytes]] | Rows, roots: Sequence[bytes]) -> Iterator[list[bytes]]:
    """The rows that a stored set has for these segments."""
    rows, wanted = map(stored.__getitem__, stored.near(roots)) if isinstance(stored, Rows) else stored, set(roots)
    return (row for row in rows if row[0] in wanted)


def _is_row(row: Any) -> bool:
    return type(row) is list and len(row) == 2 and type(row[0]) is type(row[1]) is bytes and len(row[0]) == 32


def _cut_sets(value: Any, path: _Path) -> Iterator[tuple[_Path, list[list[bytes]]]]:
    """Each large set in a decoded object, which keeps only its first row."""
    if type(value) is list and len(value) > ROWS and all(map(_is_row, value)):
        yield path, value.copy()
        del value[1:]
    elif type(value) in (list, dict):
        for key, inner in value.items() if type(value) is dict else enumerate(value):
            if type(inner) in (list, dict):
                yield from _cut_sets(inner, [*path, key])


def outline(data: bytes) -> bytes | None:
    """Of an object's bytes. None if it has no large set, or one that is malformed."""
    with suppress(DamagedError, *MALFORMED):
        rest, sets, end = decode(data, "an object"), [], 0
        for path, rows in _cut_sets(rest, []):
            blocks = []
            for start in range(0, len(rows), ROWS):
                some = b"".join(map(cbor2.dumps, rows[start : start + ROWS]))
                end = data.index(some, end) + len(some)
                blocks.append([end - len(some), len(some), checksum(some)])
            sizes = array("I", (len(BitMap.deserialize(positions)) for _, positions in rows))
            sets.append([path, b"".join(root[:_PREFIX] for root, _ in rows), sizes.tobytes(), blocks])
        if sets:
            body = cbor2.dumps([rest, sets])
            return checksum(body) + body
    return None


def _place(folder: Folder, identity: bytes) -> Path:
    return folder.path / "index" / f"outline-{identity.hex()}"


def write_outlines(folder: Folder, identities: Iterable[bytes]) -> None:
    """For the holder of the store's lock. A torn file fails its checksum, so nothing is synced."""
    for identity in identities:
        with suppress(DamagedError, OSError):
            if os.stat(folder.path / "objects" / identity.hex()).st_size >= LARGE:
                data, place = outline(folder.read("objects", identity)), _place(folder, identity)
                place.unlink(missing_ok=True)
                if data:
                    with open(place, "xb") as file:
                        file.write(data)


def _stored(place: Path) -> bytes | None:
    with suppress(OSError, DamagedError), open_plain(place, place.name) as file:
        data = file.read()
        return data if checksum(data[16:]) == data[:16] else None
    return None


def outline_files(folder: Folder) -> Iterator[Path]:
    return (folder.path / "index").glob("outline-" + "[0-9a-f]" * 64)


def misleads(folder: Folder, place: Path) -> bool:
    """Whether a reader would use this outline, although it is not that of its object."""
    data, name = _stored(place), place.name[-64:]
    is_used = data is not None and (folder.path / "objects" / name).exists()
    return is_used and data != outline(folder.read("objects", bytes.fromhex(name)))


def _block(folder: Folder, identity: bytes, blocks: list[list[Any]], number: int) -> list[list[bytes]]:
    name, (offset, length, expected) = f"objects/{identity.hex()}", blocks[number]
    with suppress(FileNotFoundError), open_plain(folder.path / name, name) as file:
        if checksum(data := os.pread(file.fileno(), length, offset)) == expected:
            return cast(list[list[bytes]], cbor2.loads(b"\x9f%b\xff" % data))  # as an array of open length
    raise DamagedError(f"{name} is missing or does not match its id")


def read_outline(folder: Folder, identity: ObjectId[Content], links: Links) -> Content | None:
    """The object, with `Rows` for its large sets."""
    if not (data := _stored(_place(folder, identity))):
        return None
    rest, sets = decode(data[16:], "an outline in index/")
    folder.require_expected(identity, rest, f"objects/{identity.hex()}", links)
    for (*path, last), prefixes, sizes, blocks in sets:
        within = rest
        for key in path:
            within = within[key]
        within[last] = Rows(prefixes, sizes, partial(_block, folder, identity, blocks))
    return cast(Content, rest)
