"""Opening files, wherever they are and however they are compressed."""

import io
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, BinaryIO, cast

from cas.ingest.readers.inputs import Input, file_system, is_url
from cas.ingest.readers.splits import PastLimit, Unreadable

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4")
_MAGIC = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # pzstd opens with a skippable frame
    b"\x5d\x2a\x4d\x18": "zstd with a dictionary",  # in a skippable frame, as the IIPC specifies for WARC
    b"\xfd7zXZ\0": "xz",
    b"\x04\x22\x4d\x18": "lz4",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
_MAX_DICTIONARY = 32 << 20  # the specification asks readers for 8 MiB


def compression(head: bytes) -> str | None:
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


@contextmanager
def library_errors() -> Iterator[None]:
    """Around calls into decompressors and storage libraries, whose errors have no common base."""
    try:
        yield
    except (Unreadable, PastLimit, MemoryError):
        raise
    except EOFError as error:
        raise Unreadable("the file is truncated") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise Unreadable(f"cannot be read ({cause})") from error


def open_file(file: Input) -> BinaryIO:
    """Open a file's own bytes; closing the result closes all that lies under it."""
    with library_errors():
        if file.path == "-":
            return sys.stdin.buffer
        if not is_url(file.path):
            return open(file.path, "rb", 1 << 16)
        system, path = file_system(file.path)
        return io.BufferedReader(system.open(path, "rb", **({"block_size": 0} if file.size is None else {})))


@contextmanager
def opened(file: Input) -> Iterator[BinaryIO]:
    """Open a file or a member of a WACZ."""
    with ExitStack() as stack:
        stream = stack.enter_context(open_file(file))
        for name in file.members:
            with library_errors():
                stream = stack.enter_context(_member(stream, name))
        yield stream


@contextmanager
def opened_decoded(file: Input) -> Iterator[BinaryIO]:
    with opened(file) as stream:
        with library_errors():
            codec = compression(stream.read(10))
            stream.seek(0)
        yield decoded(stream, codec)


def decoded(stream: BinaryIO, codec: str | None) -> BinaryIO:
    """Undo compression. Reads raise Unreadable at damage, after they have returned what came before it."""
    if codec is None:
        return stream
    reader: Any
    if codec == "gzip":
        from isal import igzip

        reader = igzip.IGzipFile(fileobj=stream, mode="rb").read1  # type: ignore[no-untyped-call]
    elif codec == "bz2":
        import bz2

        reader = bz2.BZ2File(stream).read1
    elif codec == "xz":
        import lzma

        reader = lzma.LZMAFile(stream).read1  # noqa: SIM115
    elif codec == "lz4":
        import pyarrow

        reader = pyarrow.CompressedInputStream(stream, "lz4").read
    else:
        reader = _zstd_reader(stream, with_dictionary=codec != "zstd")
    return io.BufferedReader(_Pulled(reader), 1 << 16)


def _zstd_reader(stream: BinaryIO, with_dictionary: bool) -> Callable[[int], bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    @cache
    def file() -> zstd.ZstdFile:  # opened at the first read, which is where callers expect damage
        window = {zstd.DecompressionParameter.window_log_max: 31}  # corpora are often packed with --long=31
        dictionary = zstd.ZstdDict(_dictionary(stream)) if with_dictionary else None
        return zstd.ZstdFile(stream, options=cast(Any, window), zstd_dict=dictionary)

    return lambda size: file().read1(size)


def _dictionary(stream: BinaryIO) -> bytes:
    size = int.from_bytes(stream.read(8)[4:], "little")
    data = stream.read(min(size, _MAX_DICTIONARY + 1))
    if len(data) < size <= _MAX_DICTIONARY:
        raise EOFError
    if compression(data) == "zstd":
        data = decoded(io.BytesIO(data), "zstd").read(_MAX_DICTIONARY + 1)
    if max(size, len(data)) > _MAX_DICTIONARY:
        raise Unreadable(f"its zstd dictionary is larger than {_MAX_DICTIONARY >> 20} MB")
    return data


def rejoined(head: bytes, rest: BinaryIO) -> BinaryIO:
    """A pipe with the bytes that were taken from it put back."""
    taken = io.BytesIO(head)
    return io.BufferedReader(_Pulled(lambda size: taken.read(size) or rest.read(size)), 1 << 16)


class _Pulled(io.RawIOBase):
    def __init__(self, pull: Any) -> None:
        self._pull = pull

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with library_errors():
            data = self._pull(min(len(buffer), 1 << 16))
        buffer[: len(data)] = data
        return len(data)


def _member(package: BinaryIO, name: str) -> BinaryIO:
    import zipfile

    archive = zipfile.ZipFile(package)
    entry = archive.getinfo(name)
    if entry.compress_type != zipfile.ZIP_STORED or not name.endswith((".gz", ".wacz")):
        return cast(BinaryIO, archive.open(entry))
    # These carry checksums of their own, so they can be read at any offset, without zipfile's pass from the start.
    package.seek(entry.header_offset + 26)
    start = entry.header_offset + 30 + sum(struct.unpack("<HH", package.read(4)))
    return io.BufferedReader(_Window(package, start, entry.file_size))


class _Window(io.RawIOBase):
    def __init__(self, stream: BinaryIO, start: int, size: int) -> None:
        self._stream, self._start, self._size, self._at = stream, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._start + self._at)
        data = self._stream.read(max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
