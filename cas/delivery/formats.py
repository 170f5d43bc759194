"""The export formats. To add one, write a function that fills a shard and enter it in `FORMATS`, at the end.

`export`, its `--format` option, the shards' names and the dataset card all follow that table.
"""

from array import array
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from gzip import GzipFile
from io import BufferedReader
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote
from uuid import UUID

import cbor2
import orjson

from cas.core.media import CHAT
from cas.core.times import iso
from cas.delivery import token_files
from cas.delivery.columns import Columns, Shape
from cas.delivery.rows import BYTES, Piece, Row, attributed_entries
from cas.delivery.tokenizing import Encoder
from cas.ingest.bodies import chunks_of
from cas.snapshots.attribution import Attribution
from cas.steps.pii.masking import catch_up
from cas.store.segment import CHUNK, Entry
from cas.store.storage import Location, disk_for

_ARROW_LONGEST_LINE = 1_000_000  # pyarrow 27 reads no longer line of JSON, whatever its options
_ROW_GROUP_BYTES, _ROW_OVERHEAD = 16 << 20, 1000
_UNDONE = {"content-encoding", "transfer-encoding", "content-length"}  # a body is stored with its codings undone
_OF_CONTENT = {"content-type", "content-language", "last-modified"}  # the others were never scanned for personal data
_PACKED = ("video/", "audio/mpeg", "audio/mp4", "audio/ogg", "audio/flac", "image/jpeg", "image/png", "image/webp")
_PRINTABLE = "".join(map(chr, range(33, 127)))


class Layout(NamedTuple):
    """What the shards of one export share."""

    format: str  # a key of `FORMATS`
    columns: Columns
    time: int  # the snapshot's, for records that have no fetch time
    folder: Location  # where shards and temporary files are written
    twins: bool = False  # whether each JSONL shard has a Parquet twin, since `datasets` would misread it
    encoder: Encoder | None = None
    tokenizer: str = ""  # its name for nanotron


class Filled(NamedTuple):
    path: Location
    lengths: "array[int]"  # each document's tokens


def _as_rows(_layout: Layout, _piece: Piece, rows: Iterator[Row]) -> Iterator[Any]:
    return rows


class Format(NamedTuple):
    """A document becomes an *item*, by default its row. Items wait on disk if they are shuffled, and fill shards."""

    suffix: str
    # Fills one shard, always with the same bytes for the same items, and leaves the file open. It may return a warning.
    write: Callable[[BinaryIO, Layout, Iterator[Any]], str | None]
    items: Callable[[Layout, Piece, Iterator[Row]], Iterator[Any]] = _as_rows
    pack: Callable[[Any], bytes] = cbor2.dumps
    unpack: Callable[[bytes], Any] = cbor2.loads
    media_type: str = "application/octet-stream"
    tokens: bool = False  # whether an item is an array of tokens
    # By suffix, what writes each file that goes with a filled shard. The first is its index.
    beside: Mapping[str, Callable[[BinaryIO, Layout, Filled], None]] = {}
    split_folders: bool = False  # whether its loader takes a whole folder, so that each split needs its own
    columns: tuple[str, ...] | None = None  # those that it writes and the card declares, of `rows.py`'s; None for all
    reads_rows: bool = True  # if not, it reads the piece's records itself
    binary_dtype: str = "binary"  # the type that the dataset card gives for a column of bytes


def json_line(row: Row) -> bytes:
    """`bytes` is written in base64."""
    return orjson.dumps(row, lambda body: b64encode(body).decode(), orjson.OPT_APPEND_NEWLINE)


def _write_jsonl(file: BinaryIO, _layout: Layout, lines: Iterator[bytes]) -> str | None:
    if max(map(file.write, lines)) > _ARROW_LONGEST_LINE:
        return "some rows are over 1 MB, which `datasets` may not read as JSONL: use Parquet there"
    return None


def _row_groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += len(row["text"] or row.get(BYTES, "")) + len(row["meta"] or "") + _ROW_OVERHEAD
        if size >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _write_parquet(file: BinaryIO, layout: Layout, rows: Iterator[Row]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = layout.columns

    def arrow_type(shape: Shape) -> Any:
        if isinstance(shape, tuple):
            return pa.list_(pa.struct([(key, pa.string()) for key in shape]))
        return {"string": pa.string, "binary": pa.binary, "json": pa.json_}[shape]()

    def values(group: list[Row], name: str) -> list[Any]:
        found = [row.get(name) for row in group]
        if columns[name] == "json":
            return [None if value is None else orjson.dumps(value).decode() for value in found]
        return found

    schema = pa.schema({name: arrow_type(shape) for name, shape in columns.items()})
    repeating = ("fetched_at", "license", "source", "type")
    with pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=repeating, write_statistics=False) as writer:
        for group in _row_groups(rows):
            writer.write_table(pa.table({name: values(group, name) for name in columns}, schema=schema))


def _write_twin(file: BinaryIO, layout: Layout, shard: Filled) -> None:
    with shard.path.open("rb") as lines:
        rows = map(orjson.loads, BufferedReader(lines))  # type: ignore[type-var]
        _write_parquet(file, layout, (row | {BYTES: b64decode(row[BYTES])} if BYTES in row else row for row in rows))


def _one_line(text: str) -> str:
    return quote(text, _PRINTABLE + " ", errors="replace")


def _warc_headers(attribution: Attribution, entry: Entry, url: str | None, time: int) -> dict[str, str]:
    record = entry.record
    headers = {
        "WARC-Record-ID": f"<{UUID(bytes=entry.id[:16], version=4).urn}>",
        "WARC-Date": iso(record.get("time", time)),
        "WARC-Target-URI": quote(url or f"urn:prov:record:{entry.id.hex()}", _PRINTABLE),
        "Prov-Record": entry.id.hex(),
        "Prov-Source": _one_line(attribution.source),
    }
    if '"truncated"' in (meta := record.get("meta", "")) and type(why := orjson.loads(meta).get("truncated")) is str:
        headers["WARC-Truncated"] = why if why in ("length", "time", "disconnect") else "unspecified"
    return headers | ({"Prov-License": _one_line(attribution.license)} if attribution.license else {})


def _warc_records(layout: Layout, piece: Piece, _rows: Iterator[Row]) -> Iterator[Iterable[bytes]]:
    """Each in chunks. A fetch is a response, a step's output a conversion, and an import a resource."""
    from warcio.statusandheaders import StatusAndHeaders
    from warcio.warcwriter import WARCWriter

    spool = partial(SpooledTemporaryFile, CHUNK, dir=disk_for(layout.folder))
    for at, attribution, entry, segment in attributed_entries(piece):
        record, headers = entry.record, _warc_headers(attribution, entry, piece.url(entry.record), layout.time)
        kind, http, content_type = "conversion" if "parents" in record else "resource", None, _one_line(record["type"])
        chunks, size = chunks_of(segment, entry), record["size"]
        if at in piece.outdated:  # it went through a step, so it fits in memory
            body = catch_up(b"".join(chunks).decode(errors="surrogateescape"), encoded=record["type"] == CHAT)
            chunks, size = iter([data := body.encode(errors="surrogateescape")]), len(data)
        if "status" in record:
            kept = [tuple(map(_one_line, pair)) for pair in record.get("headers", ()) if pair[0].lower() not in _UNDONE]
            kept = kept if piece.raw else [pair for pair in kept if pair[0].lower() in _OF_CONTENT]
            http = StatusAndHeaders(f"{record['status']} OK", [*kept, ("Content-Length", str(size))])
            kind, http.protocol, content_type = "response", "HTTP/1.1", ""
        with spool() as payload, spool() as file:
            for chunk in chunks:
                payload.write(chunk)
            payload.seek(0)
            uri = headers["WARC-Target-URI"]
            # Compress here, since warcio always uses level 9, even for media that is compressed already.
            with GzipFile("", "wb", 0 if record["type"].startswith(_PACKED) else 6, file, mtime=0) as member:
                writer = WARCWriter(member, gzip=False, warc_version="1.1")
                writer.write_record(
                    writer.create_warc_record(uri, kind, payload, size, content_type, headers, http_headers=http)
                )
            file.seek(0)
            yield iter(partial(file.read, CHUNK), b"")


def _write_warc(file: BinaryIO, _layout: Layout, records: Iterator[Iterable[bytes]]) -> None:
    for chunks in records:
        file.writelines(chunks)


def _encoder(layout: Layout) -> Encoder:
    assert layout.encoder
    return layout.encoder


def _tokens(layout: Layout, _piece: Piece, rows: Iterator[Row]) -> Iterator[bytes]:
    return _encoder(layout).encode(row["text"] for row in rows)


def _token_format(suffix: str, beside: Mapping[str, Callable[["array[int]", int, str], bytes]]) -> Format:
    def write(make: Callable[["array[int]", int, str], bytes], file: BinaryIO, layout: Layout, shard: Filled) -> None:
        file.write(make(shard.lengths, _encoder(layout).width, layout.tokenizer))

    writers = {ending: partial(write, make) for ending, make in beside.items()}
    return Format(
        suffix,
        lambda file, _, items: file.writelines(items),
        _tokens,
        bytes,
        bytes,
        tokens=True,
        beside=writers,
        columns=(),
    )


FORMATS = {
    "jsonl": Format(
        ".jsonl",
        _write_jsonl,
        lambda _layout, _piece, rows: map(json_line, rows),
        lambda line: memoryview(line).tobytes(),  # orjson's own result keeps a buffer of 4 KiB
        bytes,
        "application/jsonlines",
        binary_dtype="string",
    ),
    "parquet": Format(".parquet", _write_parquet, media_type="application/x-parquet"),
    "warc": Format(
        ".warc.gz",
        _write_warc,
        _warc_records,
        b"".join,
        lambda data: [data],
        "application/warc",
        columns=(),
        reads_rows=False,
    ),
    "megatron": _token_format(".bin", {".idx": token_files.megatron_index}),
    "nanotron": _token_format(
        ".ds", {".ds.index": token_files.datatrove_index, ".ds.metadata": token_files.datatrove_metadata}
    )._replace(split_folders=True),
}


def beside(layout: Layout) -> Mapping[str, Callable[[BinaryIO, Layout, Filled], None]]:
    return {".parquet": _write_twin} if layout.twins else FORMATS[layout.format].beside


def loaded_as(layout: Layout) -> Format:
    """The format of the files that the card and the Croissant file give to loaders."""
    return FORMATS["parquet" if layout.twins else layout.format]
