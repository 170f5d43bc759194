"""What never changes in a segment's records, as typed columns.

A segment's columns are a ZIP file, which gives each a checksum and lets a query read only those that it needs. Each
is an Arrow table of positions and values, without the records that have no value.
"""

import io
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice, repeat
from typing import IO, Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap

from cas.core.sets import Members, by_segment, span, union
from cas.core.urls import public_suffixes, split_url
from cas.parallel.pool import Jobs, mapper_for
from cas.store.column_cache import COLUMNS, file_names, is_trusted, keep, sweep_columns
from cas.store.segment import GROUP, SegmentFile
from cas.store.storage.disk import open_plain
from cas.store.view import View

FIXED = {
    "id": pa.string(),
    "url": pa.string(),
    "host": pa.string(),
    "domain": pa.string(),
    "fetched_at": pa.timestamp("us", "UTC"),
    "size": pa.int64(),
    "type": pa.string(),
    # Only `ls -o` reads the rest.
    **dict.fromkeys(("kind", "body", "origin", "role", "reason", "survivor"), pa.string()),
    "status": pa.int64(),
    "parents": pa.list_(pa.string()),
}
_FIELDS = "url time size type kind body origin role reason survivor status parents meta".split()  # of a record
# A metadata key has a column for each kind of value. The last two hold JSON, and an object's keys have columns too.
KINDS = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "text": pa.string(),
    "list of text": pa.list_(pa.string()),
    "list": pa.string(),
    "object": pa.string(),
}
_PLAIN_KINDS: dict[type, str] = {bool: "boolean", int: "integer", float: "number", str: "text"}
_DEEPEST = 4  # objects below this many keys stay JSON
_READING = pa.ipc.IpcReadOptions(use_threads=False)  # a column is too small to share out


class Column(NamedTuple):
    path: tuple[str, ...]  # such as ("url",) or ("meta", "score")
    kind: str = ""  # of a metadata column

    @property
    def type(self) -> Any:
        return KINDS[self.kind] if self.kind else FIXED[self.path[0]]


_Sparse = tuple[Sequence[int], Sequence[Any]]  # positions, and their values


def _domain(host: str | None) -> str | None:
    """The registrable domain, as reports count it."""
    if not host or host.count(".") < 2 or host.rpartition(".")[2].isdigit():
        return host
    return str(public_suffixes(only_icann=True).privatesuffix(host) or host)


def _typed(value: Any) -> tuple[str, Any]:
    if type(value) is int and value >= 2**63:
        return "number", float(value)
    if kind := _PLAIN_KINDS.get(type(value)):
        return kind, value
    if type(value) is list and all(type(each) is str for each in value):
        return "list of text", value
    return "list" if type(value) is list else "object", orjson.dumps(value).decode()


def _key_columns(path: tuple[str, ...], objects: Iterable[tuple[int, Any]]) -> Iterator[tuple[Column, _Sparse]]:
    by_key: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
    for position, fields in objects:
        for key, value in fields.items():
            by_key[key].append((position, value))
    for key, pairs in by_key.items():
        positions, values = zip(*pairs, strict=True)
        types = set(map(type, values))
        if (
            len(types) == 1
            and (kind := _PLAIN_KINDS.get(type(values[0])))
            and (kind != "integer" or max(values) < 2**63)
        ):
            yield Column((*path, key), kind), (positions, values)
            continue
        by_kind: dict[str, tuple[list[int], list[Any]]] = {} if types != {type(None)} else {"text": ([], [])}
        for position, value in pairs:
            if value is not None:
                kind, typed = _typed(value)
                held = by_kind.setdefault(kind, ([], []))
                held[0].append(position)
                held[1].append(typed)
        yield from ((Column((*path, key), kind), held) for kind, held in by_kind.items())
        if dict in types and len(path) < _DEEPEST:
            yield from _key_columns((*path, key), (pair for pair in pairs if type(pair[1]) is dict))


def _hex(digest: bytes | None) -> str | None:
    return digest.hex() if digest else None


def _columns_of(file: SegmentFile, live: BitMap) -> Iterator[tuple[Column, _Sparse]]:
    ids: list[str] = []
    fields: dict[str, list[Any]] = {name: [] for name in _FIELDS}
    with file.open() as segment:
        entries = segment.entries(live)
        while group := list(islice(entries, GROUP)):
            ids += [entry.id.hex() for entry in group]
            records: list[Any] = [entry.record for entry in group]
            for name, values in fields.items():
                values += map(dict.get, records, repeat(name))
    hosts = [split_url(url)[0] if url else None for url in fields["url"]]
    fields |= {
        "id": ids,
        "host": hosts,
        "domain": list(map(cache(_domain), hosts)),
        "fetched_at": fields["time"],
        "size": [size or 0 for size in fields["size"]],
        "body": list(map(_hex, fields["body"])),
        **{name: list(map(cache(_hex), fields[name])) for name in ("origin", "survivor")},
        "parents": [list(map(bytes.hex, each)) if each else () for each in fields["parents"]],
    }
    positions = live.to_array()
    yield from ((Column((name,)), (positions, fields[name])) for name in FIXED)
    metadata = zip(positions, fields["meta"], strict=True)
    yield from _key_columns(("meta",), ((position, orjson.loads(text)) for position, text in metadata if text))


def _build(task: tuple[SegmentFile, BitMap]) -> bytes:
    data, names = io.BytesIO(), list[tuple[Any, ...]]()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with zipfile.ZipFile(data, "w") as archive:
        for column, (positions, values) in _columns_of(*task):
            arrays = [pa.array(np.asarray(positions, np.uint16)), pa.array(values, column.type)]
            batch, stream = pa.record_batch(arrays, ["position", "value"]), pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, batch.schema, options=options) as writer:
                writer.write_batch(batch)
            archive.writestr(str(len(names)), stream.getvalue().to_pybytes())
            names.append(tuple(column))
        archive.writestr("names", orjson.dumps(names))
    return data.getvalue()


class Read(NamedTuple):
    """Some records of one segment."""

    length: int
    arrays: dict[Column, Any]  # the columns that were asked for, with a value or null for each record


def nullable(values: NDArray[Any], present: NDArray[np.bool_]) -> Any:
    """An Arrow array on the same memory. `pa.array` would import pandas, which takes longer than most queries."""
    buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _read(file: IO[bytes], rows: NDArray[Any], shown: NDArray[np.bool_], wanted: Callable[[Column], bool]) -> Read:
    with zipfile.ZipFile(file) as archive:
        known = [Column(tuple(path), kind) for path, kind in orjson.loads(archive.read("names"))]
        arrays = {}
        for number, column in enumerate(known):
            if wanted(column):
                positions, values = (
                    pa.ipc.open_stream(archive.read(str(number)), options=_READING).read_next_batch().columns
                )
                held, masked = (
                    np.frombuffer(positions.buffers()[1] or b"", np.uint16, len(positions)),
                    column.kind and not shown.all(),
                )
                if masked or not np.array_equal(held, rows):
                    places = np.full(1 << 16, -1, np.int32)
                    places[held] = np.arange(len(held))
                    taken = np.where(shown, places[rows], -1) if masked else places[rows]
                    values = values.take(nullable(taken, taken >= 0))
                arrays[column] = values
    return Read(len(rows), arrays)


def whole(reads: list[Read], column: Column) -> Any:
    """A column of all the segments that were read."""
    pieces = [read.arrays[column] if column in read.arrays else pa.nulls(read.length, column.type) for read in reads]
    return pa.chunked_array(pieces, column.type)


def read_columns(
    view: View, members: Members, wanted: Callable[[Column], bool], hidden: Members, jobs: Jobs = None
) -> list[Read]:
    """Columns of records that are not erased, in order of address. Those that are `hidden` show no metadata."""
    names, place = file_names(view), view.folder.path / COLUMNS
    trusted = is_trusted(view)
    without_metadata, readers, found = dict(by_segment(hidden & members)), {}, {}
    for number, positions in by_segment(members):
        rows = np.asarray(positions.to_array())
        shown = ~np.isin(rows, without_metadata.get(number, BitMap()).to_array())
        readers[number] = partial(_read, rows=rows, shown=shown, wanted=wanted)
        if trusted:
            # A missing or damaged file is built again. Damage raises errors of many families.
            with suppress(Exception), open_plain(place / names[number], COLUMNS) as file:
                found[number] = readers[number](file)
    missing = [number for number in readers if number not in found]
    if missing and trusted:
        with suppress(OSError):
            sweep_columns(view, view.folder.path)  # what another version of prov left
    live = union(span(number, view.counts[number]) for number in missing) - view.erased
    tasks = ((view.segment(number), positions) for number, positions in by_segment(live))
    for number, data in zip(missing, mapper_for(jobs, len(live))(_build, tasks), strict=True):
        if trusted:
            keep(view, view.folder, names[number], data)
        found[number] = readers[number](io.BytesIO(data))
    return [found[number] for number in readers]
