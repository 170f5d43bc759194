"""Detecting a file's format, and asking that format's reader for splits."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import BinaryIO

from cas.core.errors import InputError
from cas.ingest.readers import csv_json, jsonl
from cas.ingest.readers.columns import Columns
from cas.ingest.readers.inputs import Input
from cas.ingest.readers.splits import (
    MAX_LINE,
    DamagedSplit,
    NoTextColumn,
    Origin,
    PassedOver,
    ReadOptions,
    Split,
    Unreadable,
)
from cas.ingest.readers.streams import compression, decoded, library_errors, open_file, opened, opened_decoded, rejoined
from cas.ingest.readers.whole_files import DocumentSplit, media_types, uncompressed_name

_HEAD = 1 << 18
_ARCHIVES = (".warc", ".arc", ".wet", ".wat")
_LINES = (".jsonl", ".ndjson", ".jsonlines")
_COLLECTIONS = (*_ARCHIVES, *_LINES, ".json", ".csv", ".tsv", ".parquet")  # spares loading the media types
_MAX_PACKAGE_DEPTH = 3


def plan(file: Input, options: ReadOptions, divide: bool = True) -> Iterator[Split]:
    """A file's splits. Without `divide`, one worker will read them all, in order."""
    try:
        for split in _plan(file, options, divide):
            split.origin = split.origin._replace(config=file.config, split=file.split) if file.split else split.origin
            yield split
    except NoTextColumn:
        yield PassedOver(file, Origin(), file.size or 0)
    except Unreadable as damage:
        yield DamagedSplit(file, Origin(dataset=file.dataset), file.size or 0, 0, str(damage), "offset 0")


def _suffix(file: Input) -> str:
    return os.path.splitext(uncompressed_name(file.name))[1].lower()


def _plan(file: Input, options: ReadOptions, divide: bool, seekable: bool = True) -> Iterator[Split]:
    suffix, size = _suffix(file), file.size or 0
    if suffix not in _COLLECTIONS and (media_type := media_types().get(suffix)):
        compressed = uncompressed_name(file.name) != file.name
        yield DocumentSplit(file, Origin(dataset=file.dataset), size, media_type, compressed)
        return
    with opened(file) as stream, library_errors():
        codec = compression(stream.read(10))
        stream.seek(0)
        head = _head(decoded(stream, codec))
    in_code = file.code or file.among_source
    as_it_is = in_code and "text" not in options.fields and not _holds_documents(file, head, suffix, options)
    format = "file" if as_it_is else _format(head, suffix, options)
    if format == "archive":
        from cas.ingest.readers import archives  # loads StringZilla and ISA-L

        yield from archives.plan(file, head, codec, seekable, divide, options.sizes.split)
    elif format == "jsonl":
        yield from jsonl.plan(file, head, codec, options)
    elif format in ("json", "csv", "tsv"):
        yield from csv_json.plan(file, format, options)
    elif format == "file":
        html = head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html"))
        packed = bool(codec) and not (as_it_is and uncompressed_name(file.name) == file.name)
        yield DocumentSplit(file, Origin(dataset=file.dataset), size, "text/html" if html else None, packed)
    elif codec:
        raise Unreadable(f"a {format} file cannot be read through {codec}; decompress it first")
    elif format == "parquet":
        from cas.ingest.readers import parquet  # loads pyarrow

        yield from parquet.plan(file, options)
    else:
        yield from _package(file, options, divide)


def _holds_documents(file: Input, head: bytes, suffix: str, options: ReadOptions) -> bool:
    """Whether a repository's file is a table of texts or a web archive, and not settings, a fixture or a bundle."""
    try:
        format = _format(head, suffix, options)
        if format not in ("json", "jsonl", "csv", "tsv"):
            return format == "archive"
        if suffix not in _LINES and format == "jsonl" and b"\n" not in head.strip():
            return False
        place = {"file": file.path, "format": format, "start": 0, "fields": {}, "plain_tabs": True}
        rows = [row for _, _, row in islice((jsonl if format == "jsonl" else csv_json).reread(place), 2)]
        if not rows or not isinstance(rows[0], dict) or (format == "json" and not rows[1:]):
            return False
        Columns({}).layout(tuple(rows[0]))
    except Unreadable:
        return False
    return True


def format_of(file: Input) -> str:
    """Such as "jsonl", "csv" or "parquet"; "file" if it is no table or archive."""
    with opened_decoded(file) as stream:
        return _format(_head(stream), _suffix(file), ReadOptions())


def _head(stream: BinaryIO) -> bytes:
    """The beginning, with the whole first line if that is JSON. Damage is left for the reader to report."""
    head = bytearray()
    with suppress(Unreadable):
        while len(head) < _HEAD and (piece := getattr(stream, "read1", stream.read)(_HEAD - len(head))):
            head += piece
        if len(head) == _HEAD and b"{" in head[:16] and b"\n" not in head:
            head += stream.readline(MAX_LINE)
    return bytes(head)


def _format(head: bytes, suffix: str, options: ReadOptions) -> str:
    if head.lstrip(b"\r\n").startswith((b"WARC/0.", b"WARC/1.", b"filedesc://")) or suffix in _ARCHIVES:
        return "archive"
    if suffix == ".parquet" or head.startswith(b"PAR1\x15"):
        return "parquet"
    if suffix in (".wacz", ".zip") or (not suffix and head.startswith(b"PK\x03\x04")):
        return "zip"
    if suffix in (".tar", ".tgz", ".7z", ".rar"):
        raise Unreadable("this is a bundle of files; unpack it and add the folder")
    if suffix in (".arrow", ".feather", ".xlsx", ".xls"):
        raise Unreadable("this kind of table cannot be read; save it as Parquet, JSONL or CSV")
    if suffix in (".csv", ".tsv"):
        return suffix[1:]
    is_json = suffix in _LINES or suffix == ".json"
    if is_json and b"\0" in head[:4]:
        raise Unreadable("the text is not UTF-8; save the file as UTF-8")
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    opening = b"".join(start[:256].split())
    unnamed = not suffix or suffix[1:].isdigit()
    if not (is_json or (unnamed and opening.startswith((b'{"', b'[{"')))):
        return "file"
    first = start.partition(b"\n")[0].strip()
    if first == b"{" or opening.startswith((b"[{", b"[]")):
        return "json"
    if suffix in _LINES:
        return "jsonl"
    row: object = next(jsonl.lines(io.BytesIO(first), 0), (0, 0, {}))[2]
    return "jsonl" if isinstance(row, dict) and not csv_json.unwrapped(row, options.fields) else "json"


def _package(file: Input, options: ReadOptions, divide: bool) -> Iterator[Split]:
    """A WACZ: a ZIP of WARC files, or of other WACZ files."""
    import zipfile

    if len(file.members) >= _MAX_PACKAGE_DEPTH:
        raise Unreadable(f"packages are nested more than {_MAX_PACKAGE_DEPTH} deep; unpack this one")
    with opened(file) as stream, library_errors():
        entries = sorted(zipfile.ZipFile(stream).infolist(), key=lambda entry: entry.filename)
    inside = [entry for entry in entries if uncompressed_name(entry.filename).endswith((".warc", ".arc", ".wacz"))]
    if not inside:
        raise Unreadable("this ZIP file holds no web archive; if it holds other files, unpack it and add the folder")
    left = file.size or 0
    for entry in inside:
        member = file._replace(
            code=None, size=entry.file_size, name=entry.filename, members=(*file.members, entry.filename)
        )
        seekable = entry.compress_type == zipfile.ZIP_STORED and entry.filename.endswith(".gz")
        try:
            for split in _plan(member, options, divide, seekable):
                split.size = min(left, split.size * entry.compress_size // max(1, entry.file_size))
                left -= split.size
                yield split
        except Unreadable as damage:
            yield DamagedSplit(member, Origin(dataset=file.dataset), 0, 0, str(damage))


def plan_pipe(file: Input, options: ReadOptions, cleanup: ExitStack) -> Iterator[Split]:
    """Relay JSONL as it arrives. Other formats need to seek or to be read twice, so they go to a temporary file."""
    import shutil  # both load compression libraries, as zipfile does
    import tempfile

    if options.in_place or not options.relay:
        use = "added in place" if options.in_place else "read on a cluster"
        raise InputError(f"{file.label} can be read only once, so it cannot be {use}; save it as a file")
    try:
        with library_errors():
            pipe = open_file(file) if file.path == "-" else cleanup.enter_context(open_file(file))
            taken = pipe.read(_HEAD)
        codec = compression(taken)
        head = _head(decoded(io.BytesIO(taken), codec))
        suffix = _suffix(file)
        if not suffix and "text" in options.fields and head.lstrip()[:1] not in b"{[" and not head.startswith(b"PAR1"):
            suffix, file = ".csv", file._replace(name=file.name + ".csv")
        if b"\n" in head and suffix not in media_types() and _format(head, suffix, options) == "jsonl":
            yield from jsonl.relay(file, head, decoded(rejoined(taken, pipe), codec), options, None)
            return
        copy = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="prov-"))  # noqa: SIM115
        with library_errors():
            shutil.copyfileobj(rejoined(taken, pipe), copy)
            copy.flush()
    except Unreadable as error:
        raise InputError(f"{file.label}: {error}") from error
    if not taken:
        raise InputError(f"{file.label} is empty; check the command that feeds it")
    yield from plan(file._replace(path=copy.name, size=copy.tell(), alias=file.label), options)
