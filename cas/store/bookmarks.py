"""How far readers have got. They hold no key, so each process keeps a small file in reads/, which `pin` later signs.

A file has two counts and a checksum, which are changed in place, and then a CBOR map. The second count is a promise:
it reaches the disk before the reader passes it, so even a machine that dies has handed out no more.
"""

import os
import struct
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar

from cas.core.encoding import MALFORMED, decode, encode
from cas.core.errors import DamagedError
from cas.core.records import Count
from cas.core.schema import check
from cas.core.times import monotonic
from cas.store.folder import Folder
from cas.store.storage.disk import open_plain, replace_file, sync, unique_name

READS = "reads"
_COUNTS = struct.Struct("<QQ")
_START = _COUNTS.size + 4  # of the map
_LARGEST, _ATTEMPTS = 1 << 30, 3
_SYNC_SECONDS = 5

Row = TypeVar("Row")


class Share(TypedDict):
    """What a process reads: of the steps `first`, `first + stride` and so on, one rank's part."""

    rank: Count
    world_size: Count
    first: Count
    stride: Count
    withheld: bytes  # the plan's documents that it leaves out, as a bitmap of their numbers


class Bookmark(NamedTuple):
    path: Path
    share: Share
    done: int  # steps or rows that were handed out
    promised: int  # the most that can have been; 0 once the process has stopped, when `done` is exact

    def steps(self, *, at_most: bool = False) -> range:
        first, stride = self.share["first"], self.share["stride"]
        return range(first, first + stride * max(self.done, self.promised if at_most else 0), stride)


def _header(done: int, promised: int, share_sum: int) -> bytes:
    counts = _COUNTS.pack(done, promised)
    return counts + zlib.crc32(counts, share_sum).to_bytes(4, "little")


class Marker:
    """Writes one bookmark. Call `advance` before handing anything out."""

    def __init__(self, folder: Folder, delivery: str, share: Share) -> None:
        self._path, self.share = folder.path / READS / delivery / unique_name(), share
        self._done = self._promised = 0
        self._ahead, self._synced = 1, monotonic()
        self._file: int | None = None

    def __del__(self) -> None:
        self.close()

    def counted(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Rows come too fast to note each, so the count may lag by a thousandth until they stop."""
        unnoted = 0
        try:
            for row in rows:
                if (unnoted := unnoted + 1) > self._done >> 10:
                    self.advance(unnoted)
                    unnoted = 0
                yield row
        finally:
            if unnoted:
                self.advance(unnoted)

    def advance(self, count: int = 1) -> None:
        self._done += count
        try:
            if self._done == count:
                self._process = os.getpid()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._sum = zlib.crc32(share := encode(self.share))
                replace_file(self._path, _header(1, 1, self._sum) + share)
                self._file, self._promised = os.open(self._path, os.O_WRONLY), 1
            elif self._file is not None:
                if due := self._done > self._promised:
                    quick = monotonic() < self._synced + _SYNC_SECONDS
                    self._ahead = self._ahead * 2 if quick else max(1, self._ahead // 2)
                    self._promised, self._synced = self._done - 1 + self._ahead, monotonic()
                os.pwrite(self._file, _header(self._done, self._promised, self._sum), 0)
                if due:
                    sync(self._file)
        except OSError as error:
            self._file = None
            warnings.warn(
                f"cannot write to {self._path.parents[1]} ({error.strerror}), so the store will not know how far this"
                " process has read, or what it left out",
                stacklevel=2,
            )

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # the promise then stands
                if self._process == os.getpid():  # and not a fork of it
                    os.pwrite(self._file, _header(self._done, 0, self._sum), 0)
                os.close(self._file)
        self._file = None


def _read(path: Path) -> Bookmark:
    for _ in range(_ATTEMPTS):  # its reader may be changing the counts
        with open_plain(path, str(path)) as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, _LARGEST))
        done, promised = _COUNTS.unpack_from(data.ljust(_START))
        if data[:_START] == _header(done, promised, zlib.crc32(data[_START:])):
            with suppress(DamagedError, *MALFORMED):
                check(share := decode(data[_START:], str(path)), Share)
                if share["rank"] < share["world_size"] and share["stride"] and share["first"]:
                    return Bookmark(path, share, done, promised)
    raise DamagedError(f"{path} is not a reader's bookmark, or has changed: delete it")


def bookmarks(folder: Folder, delivery: str) -> Iterator[Bookmark]:
    for path in sorted((folder.path / READS / delivery).glob("[!.]*")):
        with suppress(FileNotFoundError):  # `pin` has just signed it
            yield _read(path)
