"""What JSONL, JSON, CSV and Parquet share: a stream of rows becomes a stream of items."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import orjson
from blake3 import blake3

from cas.core.errors import InputError
from cas.ingest.columns import Columns, Row, origin_of
from cas.ingest.inputs import Input
from cas.ingest.item import Item
from cas.ingest.splits import NoTextColumn, Origin, PastLimit, Reading, Split, Unreadable

# A row's start, its end (None: the rest of the file), and the row or the reason why there is none.
Entry = tuple[int, int | None, Any]


@dataclass
class TableSplit(Split):
    mark: str  # tells this file from others in the ids of rows that have none

    def entries(self, fields: Mapping[str, str]) -> Iterator[Entry]:
        raise NotImplementedError

    def place(self, position: int) -> dict[str, Any]:
        """The format, and the position from which reading can start to reach a row."""
        raise NotImplementedError

    def where(self, position: int) -> str:
        return f"row {position + 1}"

    def items(self, reading: Reading) -> Iterator[Item]:
        return self.row_by_row(self.entries(reading.options.fields), reading)

    def row_by_row(self, entries: Iterable[Entry], reading: Reading) -> Iterator[Item]:
        fields, in_place = dict(reading.options.fields), reading.options.in_place
        convert, mark = Columns(fields).item, self.mark
        for start, end, row in entries:
            try:
                if isinstance(row, Exception):
                    raise row
                item = convert(row, f"{mark}:{start}")
            except PastLimit as limit:
                reading.refuse(str(limit))
            except Unreadable as damage:
                reading.skip(self.file, start, end, damage, "" if reading.options.keep_going else self.where(start))
            else:
                if in_place:
                    item.place = {"file": self.file.path, "at": start, "fields": fields, **self.place(start)}
                yield item


def survey(file: Input, entries: Iterable[Entry], fields: Mapping[str, str]) -> tuple[Origin, str]:
    """A file's origin and mark, from its first rows.

    The mark is a digest of the first row alone, so it survives renaming, recompressing and appending.
    """
    rows: Iterator[Row] = (row for _, _, row in entries if isinstance(row, dict))
    first = next(rows, {})
    if file.beside_archives and first and not fields:
        try:
            Columns(fields).layout(tuple(first))
        except NoTextColumn:
            raise
        except Unreadable:
            pass  # reported with the row
    try:
        Columns(fields).check_named(chain([first], rows))
    except Unreadable as error:
        raise InputError(f"{file.label}: {error}") from error
    try:
        content = orjson.dumps(first, default=bytes.decode)
    except orjson.JSONEncodeError:  # nested too deeply, so the row will be refused
        content = b""
    return origin_of(file, first), blake3(content).hexdigest(5)
