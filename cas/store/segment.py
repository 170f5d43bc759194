"""Segment files: a pack of blobs, then the records, their ids and a table. docs/format.md gives the bytes.

Every read is checked against the segment's root. The table holds the root of each group of 256 records, and those
roots are inner nodes of the segment's tree, so one record costs one group's hashes.
"""

import os
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, Self, cast

import cbor2
from blake3 import blake3

from cas.core import merkle
from cas.core.encoding import Object, blob_id, blob_ids, decode, encode, record_id
from cas.core.errors import DamagedError, RefusedError
from cas.core.ids import BlobId, RecordId, SegmentRoot
from cas.core.records import Record
from cas.store.places import Move, read_moves
from cas.store.storage import Location, open_ranges, sync_file, write_ahead
from cas.store.storage.disk import unique_name

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"provseg1"
FOOTER = struct.Struct("<I32s8s")  # the table's length, the BLAKE3 of all bytes before the footer, MAGIC
GROUP = 256
MAX_RECORDS = 1 << 16
BLOCK_TARGET = 128 << 10
MAX_BLOCK = 256 << 20  # a larger blob has a block to itself, and is read as a stream
MAX_TABLE = 8 << 20
CHUNK = 4 << 20
ZSTD, GZIP = 0, 1
LEVEL = 1
_SENT_AT_ONCE = 512 << 10  # hashing and writing cost half as much in large pieces
REBUILD = "delete index/, and the next command builds it again"

Place = tuple[int, int]  # a blob's block, and its offset there
NOWHERE: Place = (-1, 0)


class Entry(NamedTuple):
    position: int
    id: RecordId
    data: bytes
    record: Record
    place: Place


_as_entry = partial(tuple.__new__, Entry)  # makes an Entry from a tuple, at a third of the constructor's cost


def _is_record(value: object) -> bool:
    return type(value) is dict and "kind" in value and "origin" in value


class SegmentWriter:
    """Writes one segment into a staging folder."""

    def __init__(self, folder: Location) -> None:
        self.path = folder / unique_name()
        self.ids: list[bytes] = []
        self._file = self.path.open("xb")
        self._checksum = blake3()
        self._unsent: list[bytes] = []
        self._sent = self._written = 0
        self._compressor = zstd.ZstdCompressor(LEVEL)
        self._blocks: list[list[int]] = []
        self._places: dict[bytes, Place] = {}
        self._open_block = -1
        self._waiting: list[bytes] = []
        self._waiting_size = 0
        self._group: list[Any] = []
        self._groups: list[tuple[bytes, int]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add_blob(self, body: bytes, member: tuple[bytes, int] | None = None) -> BlobId:
        """Store a body once. `member` is a gzip member that already holds it, and its offset there."""
        digest = blob_id(body)
        if digest in self._places:
            return digest
        if member:
            self._places[digest] = len(self._blocks), member[1]
            size = int.from_bytes(member[0][-4:], "little")
            self._blocks.append([*self._write(member[0]), size, GZIP])
            return digest
        if self._waiting_size + len(body) > 2 * BLOCK_TARGET:
            self._close_block()
        if not self._waiting:
            self._open_block = len(self._blocks)
            self._blocks.append([])
        self._places[digest] = self._open_block, self._waiting_size
        self._waiting.append(body)
        self._waiting_size += len(body)
        if self._waiting_size >= BLOCK_TARGET:
            self._close_block()
        return digest

    def add_stream(self, chunks: Iterable[bytes]) -> tuple[BlobId, int]:
        """Store a body that is too large to hold; returns its digest and size."""
        hasher, start, size = blake3(), self._written, 0
        stream = zstd.ZstdCompressor(LEVEL)
        for chunk in chunks:
            hasher.update(chunk)
            size += len(chunk)
            self._write(stream.compress(chunk))
        self._write(stream.flush())
        self._places[hasher.digest()] = len(self._blocks), 0
        self._blocks.append([start, self._written - start, size, ZSTD])
        return cast(BlobId, hasher.digest()), size

    def add_record(self, data: bytes, body: bytes | None) -> bytes:
        """Append an encoded record, after its blob; returns its id."""
        identity = record_id(data)
        self._append(identity, data, self._places.get(body, NOWHERE) if body else NOWHERE)
        return identity

    def add_erased(self, identity: bytes) -> None:
        self._append(identity, None, NOWHERE)

    def copy_blob(self, source: "Segment", entry: Entry) -> None:
        """Copy only the body: the rest of a gzip member belongs to the record that brought it."""
        if entry.place == NOWHERE or entry.record["body"] in self._places:
            return
        if entry.record["size"] > CHUNK:
            self.add_stream(source.chunks(entry))
        else:
            self.add_blob(source.body(entry))

    def copy_blocks(self, source: "Segment", numbers: set[int]) -> None:
        """Before any other blob. They keep their numbers, and empty blocks fill the gaps."""
        for number in range(min(max(numbers, default=-1) + 1, len(source._blocks))):
            if number in numbers:
                start, length, size, codec = source._block_extent(number)
                self._blocks.append([self._written, length, size, codec])
                for at in range(start, start + length, CHUNK):
                    self._write(source._read(at, min(CHUNK, start + length - at)))
            else:
                self._blocks.append([*self._write(zstd.compress(b"")), 0, ZSTD])

    def add_placed(self, entry: Entry) -> None:
        """Append a record whose block has been copied."""
        self._append(entry.id, entry.data, entry.place)

    def copy_group(self, source: "Segment", group: int) -> None:
        """Append a group of records whose blocks have been copied, at the position that it had."""
        start, length, size, _ = source._groups[group]
        self.ids += source.group_ids(group)
        self._groups.append((source._read(start, length), size))

    def finish(self, roots: list[bytes] | None = None) -> bytes:
        """Complete and sync the file; returns the root. A copy knows the `roots` of its groups."""
        if len(self.ids) > MAX_RECORDS:
            raise ValueError(f"a segment holds at most {MAX_RECORDS} records")
        self._close_block()
        self._close_group()
        roots = roots or [merkle.root(self.ids[start : start + GROUP]) for start in range(0, len(self.ids), GROUP)]
        groups = [[*self._write(data), size, root] for (data, size), root in zip(self._groups, roots, strict=True)]
        ids_at = self._write(b"".join(self.ids))[0]
        table = encode({"count": len(self.ids), "blocks": self._blocks, "groups": groups, "ids": ids_at})
        self._write(table)
        self._send()
        self._file.write(FOOTER.pack(len(table), self._checksum.digest(), MAGIC))
        sync_file(self._file)
        return merkle.root(roots)

    def _append(self, identity: bytes, data: bytes | None, place: Place) -> None:
        self.ids.append(identity)
        self._group += (data, *place)
        if len(self._group) == 3 * GROUP:
            self._close_group()

    def _write(self, data: bytes) -> tuple[int, int]:
        start, length = self._written, len(data)
        self._unsent.append(data)
        self._written += length
        if self._written - self._sent >= _SENT_AT_ONCE:
            self._send()
        return start, length

    def _send(self) -> None:
        data = b"".join(self._unsent)
        self._checksum.update(data)
        write_ahead(self._file, data)
        self._unsent, self._sent = [], self._written

    def _close_block(self) -> None:
        if self._waiting:
            packed = self._compressor.compress(b"".join(self._waiting), zstd.ZstdCompressor.FLUSH_FRAME)
            self._blocks[self._open_block] = [*self._write(packed), self._waiting_size, ZSTD]
            self._waiting, self._waiting_size = [], 0

    def _close_group(self) -> None:
        if self._group:
            data = cbor2.dumps(self._group)  # a flat list, for which the plain encoder is deterministic
            self._groups.append((self._compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME), len(data)))
            self._group = []


def _is_extent(value: Any, last: type) -> bool:
    return (
        isinstance(value, list)
        and len(value) == 4
        and type(value[0]) is type(value[1]) is type(value[2]) is int
        and min(value[:3]) >= 0
        and type(value[3]) is last
    )


class Segment:
    """Reads one segment file. Not for sharing between threads."""

    def __init__(self, path: Location, root: bytes, count: int, in_place: bool = False, places: bytes = b"") -> None:
        self.root, self.count, self.in_place, self._places = root, count, in_place, places
        self._group: tuple[int, list[bytes], list[Any]] = -1, [], []
        self._block = -1, memoryview(b"")
        try:
            self._file = open_ranges(path, f"segments/{root.hex()}")
        except FileNotFoundError:
            raise self._damage("is missing") from None
        try:
            self._read_table()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _damage(self, what: str) -> DamagedError:
        return DamagedError(f"segments/{self.root.hex()} {what}")

    def _read(self, start: int, length: int) -> bytes:
        if start < 0 or start + length > self._size:
            raise self._damage("is cut short")
        if length > 2 * MAX_BLOCK:
            raise self._damage("names a piece too large to read")
        return self._file.pread(length, start)

    def _read_table(self) -> None:
        self._size = self._file.size
        length, self._checksum, magic = FOOTER.unpack(self._read(self._size - FOOTER.size, FOOTER.size))
        if magic != MAGIC or length > MAX_TABLE:
            raise self._damage("has a damaged footer")
        match decode(self._read(self._size - FOOTER.size - length, length), f"segments/{self.root.hex()}'s table"):
            case {"count": self.count, "blocks": list(blocks), "groups": list(groups), "ids": int(ids_at)} if (
                len(groups) == -(-self.count // GROUP)
                and all(_is_extent(group, bytes) for group in groups)
                and merkle.root([group[3] for group in groups]) == self.root
            ):
                self._blocks, self._groups, self._ids_at = blocks, groups, ids_at
            case _:
                raise self._damage("has a table that does not match its signed root")

    @property
    def group_roots(self) -> list[bytes]:
        return [group[3] for group in self._groups]

    def _block_extent(self, number: int) -> list[int]:
        extent: list[int] = self._blocks[number]
        if not _is_extent(extent, int):
            raise self._damage("has a malformed block")
        return extent

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Each block that fits in memory, unchecked: for a search that checks what it finds."""
        for number, extent in enumerate(map(self._block_extent, range(len(self._blocks)))):
            if extent[2] <= MAX_BLOCK:
                yield number, self._unpack(extent[0], extent[1], extent[2], extent[3], "a block")

    def places(self) -> Iterator[Place]:
        """Where each record's body lies, in order of position, without decoding or checking the records."""
        for group in range(len(self._groups)):
            fields = self._fields(group)
            yield from zip(fields[1::3], fields[2::3], strict=True)

    def check_bytes(self) -> None:
        """Catch any change to the file, also where it alters nothing that is read."""
        hasher, end = blake3(), self._size - FOOTER.size
        for start in range(0, end, 1 << 18):
            hasher.update(self._read(start, min(1 << 18, end - start)))
        if hasher.digest() != self._checksum:
            raise self._damage("does not match its checksum")

    def _unpack(self, start: int, length: int, size: int, codec: int, what: str) -> bytes:
        if size > MAX_BLOCK:
            raise self._damage(f"has {what} past the limit of {MAX_BLOCK} bytes")
        packed = self._read(start, length)
        try:
            if codec == GZIP:
                from isal import igzip_lib

                data = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP).decompress(packed, size + 1)
            else:
                frame = zstd.ZstdDecompressor()
                data = frame.decompress(packed, size + 1)
                if len(data) != size or not frame.eof:
                    raise ValueError("wrong size")
        except Exception as error:  # each codec has its own family of errors
            raise self._damage(f"has {what} that does not decompress ({error})") from error
        return data

    def group_ids(self, group: int) -> list[bytes]:
        joined = self._read(self._ids_at + group * GROUP * 32, min(GROUP, self.count - group * GROUP) * 32)
        ids = [joined[start : start + 32] for start in range(0, len(joined), 32)]
        if merkle.root(ids) != self._groups[group][3]:
            raise self._damage(f"has ids from position {group * GROUP} on that do not match its signed root")
        return ids

    def inclusion_path(self, position: int) -> list[bytes]:
        """The hashes that lead from a record's id to the root."""
        group, slot = divmod(position, GROUP)
        return merkle.prove_inclusion(self.group_ids(group), slot) + merkle.prove_inclusion(self.group_roots, group)

    def ids(self, positions: Iterable[int]) -> Iterator[RecordId]:
        loaded, ids = -1, [b""]
        for position in positions:
            if position // GROUP != loaded:
                loaded = position // GROUP
                ids = self.group_ids(loaded)
            yield cast(RecordId, ids[position % GROUP])

    def _fields(self, group: int) -> list[Any]:
        what = f"records from position {group * GROUP} on"
        start, length, size, _ = self._groups[group]
        data, wanted = self._unpack(start, length, size, ZSTD, what), 3 * min(GROUP, self.count - group * GROUP)
        # Require a flat list of the right length first: these bytes are unchecked, and others could exhaust memory.
        if not data.startswith(encode([None] * wanted)[:-wanted]):
            raise self._damage(f"has malformed {what}")
        fields: list[Any] = decode(data, f"segments/{self.root.hex()}: a group", max_depth=1)
        return fields

    def _require(self, position: int) -> None:
        if position >= self.count:  # signed sets are checked when they are read, so only the index can say this
            raise DamagedError(f"index/ names a record that does not exist: {REBUILD}")

    def _load(self, group: int) -> tuple[list[bytes], list[Any]]:
        if group != self._group[0]:
            self._group = group, self.group_ids(group), self._fields(group)
        return self._group[1:]

    def find(self, position: int) -> Entry | None:
        """The record at a position; None where there is only an id. Whether that is an erasure, history says."""
        self._require(position)
        group, slot = divmod(position, GROUP)
        ids, fields = self._load(group)
        data, block, offset = fields[3 * slot : 3 * slot + 3]
        if data is None:
            return None
        if type(data) is not bytes or record_id(data) != ids[slot]:
            raise self._damage(f"has a record at position {position} that does not match its id")
        record = decode(data, "a record")
        if not _is_record(record):
            raise self._damage(f"has a malformed record at position {position}")
        return _as_entry((position, ids[slot], data, record, (block, offset)))

    def entry(self, position: int) -> Entry:
        entry = self.find(position)
        if entry is None:
            raise self._damage(f"lacks the record at position {position}")
        return entry

    def entries(self, positions: Iterable[int]) -> Iterator[Entry]:
        for group, some in groupby(positions, lambda position: position // GROUP):
            yield from self._group_entries(group, list(some))

    def _group_entries(self, group: int, positions: list[int]) -> Iterator[Entry]:
        """Decode some of a group's records in one call, which halves the cost.

        A random mark follows each. If every mark comes out in its place, each record decoded as it would alone.
        """
        self._require(positions[-1])
        ids, fields = self._load(group)
        encoded, blocks, offsets = fields[::3], fields[1::3], fields[2::3]
        if len(positions) < len(ids):
            columns = ids, encoded, blocks, offsets
            ids, encoded, blocks, offsets = ([column[each % GROUP] for each in positions] for column in columns)
        if set(map(type, encoded)) == {bytes} and record_id.each(encoded) == ids:
            with suppress(DamagedError):
                mark = os.urandom(8)
                marked = (b"\x48" + mark).join([*encoded, b""])
                items = decode(b"\x99%b%b" % ((2 * len(ids)).to_bytes(2), marked), "records")
                records = items[::2]
                if items[1::2] == [mark] * len(ids) and all(map(_is_record, records)):
                    rows = zip(positions, ids, encoded, records, zip(blocks, offsets, strict=True), strict=True)
                    return map(_as_entry, rows)
        return map(self.entry, positions)  # one at a time, so that the error names the damaged record

    def _extent(self, entry: Entry) -> list[int]:
        block, offset = entry.place
        if type(block) is type(offset) is int and 0 <= block < len(self._blocks) and offset >= 0:
            extent: list[int] = self._blocks[block]
            if _is_extent(extent, int):
                return extent
        raise self._damage(f"lacks the body of record {entry.id.hex()[:12]}")

    def place_of(self, entry: Entry) -> Object:
        """Where a body lies that was added in place. A stranger's record could name any file, device or host."""
        if not self.in_place:
            raise RefusedError(
                "some bodies lie outside the store, at paths or URLs that its records name, and you have not allowed"
                " reading them: if you rely on all who write to this store, run `prov trust --in-place`"
            )
        return self.present_place(entry)

    @cached_property
    def _moves(self) -> dict[int, Move]:
        return read_moves(self._places)

    def present_place(self, entry: Entry) -> Object:
        """The record's place, or the one that it has moved to. This is for naming it; `place_of` is for reading."""
        move = self._moves.get(entry.position)
        return move.applied(entry.record["place"]) if move else entry.record["place"]

    def _wrong_body(self, entry: Entry) -> DamagedError:
        return self._damage(f"has a body for record {entry.id.hex()[:12]} that does not match its digest")

    def _unchecked(self, entry: Entry) -> memoryview:
        block, offset = entry.place
        if block != self._block[0] or block == -1 or type(offset) is not int:
            start, length, size, codec = self._extent(entry)
            self._block = block, memoryview(self._unpack(start, length, size, codec, "a block"))
        return self._block[1][offset : offset + entry.record["size"]]

    def check_bodies(self, entries: Collection[Entry]) -> None:
        for entry, digest in zip(entries, blob_ids(map(self._unchecked, entries)), strict=True):
            if digest != entry.record["body"]:
                raise self._wrong_body(entry)

    def view(self, entry: Entry) -> memoryview:
        """A checked body, without a copy."""
        if blob_id(body := self._unchecked(entry)) != entry.record["body"]:
            raise self._wrong_body(entry)
        return body

    def body(self, entry: Entry) -> bytes:
        return bytes(self.view(entry)) if entry.record["size"] <= CHUNK else b"".join(self.chunks(entry))

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        """A body of any size in bounded memory. A large one's damage is raised after its last chunk."""
        start, length, size, codec = self._extent(entry)
        if codec == GZIP or size != entry.record["size"] or size <= CHUNK:
            yield bytes(self.view(entry))
            return
        hasher, left, stream, end = blake3(), size, zstd.ZstdDecompressor(), start + length
        try:
            while left and not stream.eof and not (stream.needs_input and start == end):
                packed = self._read(start, min(CHUNK, end - start)) if stream.needs_input else b""
                start += len(packed)
                if chunk := stream.decompress(packed, min(CHUNK, left)):
                    hasher.update(chunk)
                    left -= len(chunk)
                    yield chunk
        except zstd.ZstdError as error:
            raise self._wrong_body(entry) from error
        if hasher.digest() != entry.record["body"]:
            raise self._wrong_body(entry)


class SegmentFile(NamedTuple):
    """All that a worker needs to open a segment."""

    path: Location
    root: SegmentRoot
    length: int  # in records
    in_place: bool = False  # whether the files and URLs that its records name may be read
    places: bytes = b""  # the note of where its bodies have moved to

    def open(self) -> Segment:
        return Segment(*self)
