"""CSV and JSON documents: tables that can only be read from their beginning, by one worker."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO, TextIO

from cas.ingest.readers.columns import Columns
from cas.ingest.readers.inputs import Input
from cas.ingest.readers.metadata import plain
from cas.ingest.readers.splits import MAX_LINE, MAX_VALUES, PastLimit, ReadOptions, Split, Unreadable
from cas.ingest.readers.streams import opened_decoded
from cas.ingest.readers.tables import Entry, TableSplit, survey
from cas.ingest.readers.tabs import TabReader

_NOT_UTF8 = "the text is not UTF-8; save the file as UTF-8"
_ESCAPED = re.compile("[\udc80-\udcff]")
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_SAMPLE = 1 << 18


@dataclass
class SheetSplit(TableSplit):
    format: str  # "csv", "tsv" or "json"

    def entries(self, fields: Mapping[str, str]) -> Iterator[Entry]:
        return _entries(self.file, self.format, fields)

    def place(self, position: int) -> dict[str, Any]:
        return {"format": self.format, "start": 0, "plain_tabs": True}

    def where(self, position: int) -> str:
        return f"row {position + 1}" if self.format == "json" else f"line {position + 1}"


def plan(file: Input, format: str, options: ReadOptions) -> Iterator[Split]:
    origin, table = survey(file, islice(_entries(file, format, options.fields), 1000), options)
    yield SheetSplit(file, origin, file.size or 0, table, format)


def reread(place: dict[str, Any]) -> Iterator[Entry]:
    """A place without `plain_tabs` is of format 1, which read tabs with CSV's quoting."""
    return _entries(Input(place["file"], 0), place["format"], place["fields"], place.get("plain_tabs", False))


def _text(stream: BinaryIO) -> TextIO:
    # Bad bytes are let through as surrogates so that the error can name the row they are in.
    return io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline="")


def _entries(file: Input, format: str, fields: Mapping[str, str], plain_tabs: bool = True) -> Iterator[Entry]:
    reached = 0
    try:
        with opened_decoded(file) as stream, _text(stream) as text:
            for entry in _json_rows(text, fields) if format == "json" else _csv_rows(text, format, fields, plain_tabs):
                yield entry
                reached = entry[1] or reached
    except (Unreadable, csv.Error) as damage:
        yield reached, None, Unreadable(str(damage))


def _is_table(names: list[str], fields: Mapping[str, str]) -> bool:
    try:
        Columns(fields).layout(tuple(names))
    except Unreadable:
        return False
    return True


def _csv_header(sample: list[str], format: str, fields: Mapping[str, str]) -> tuple[str, int, list[str]]:
    """The delimiter, the lines up to the header's end, and the names.

    The header is the first row that has a text column under some delimiter and is wider than any titles above it.
    """
    delimiters = "\t,;|" if format == "tsv" else ",;\t|"
    found: list[tuple[int, str, list[str]]] = []
    first: list[tuple[int, str, list[str]]] = []
    for delimiter in delimiters:
        reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            rows = [
                (reader.line_num, delimiter, [cell.strip() for cell in row]) for row in islice(reader, 20) if any(row)
            ]
            first += rows[:1]
            widest = 0
            for row in rows:
                width = sum(map(bool, row[2]))
                if width > widest and _is_table(row[2], fields):
                    found.append(row)
                    break
                widest = max(widest, width)
    if found:
        line, delimiter, names = min(found, key=lambda row: (row[0], -len(row[2])))
        return delimiter, line, names
    line, delimiter, names = max(first, key=lambda row: len(row[2]), default=(0, ",", []))
    if fields.get("text", "").isdigit():
        return delimiter, 0, [str(number + 1) for number in range(len(names))]
    if names and "text" not in fields:
        try:
            Columns(fields).layout(tuple(names))
        except Unreadable as error:
            raise type(error)(f"{error}, or by its number if the file has no header") from error
    return delimiter, line, names


def _csv_rows(text: TextIO, format: str, fields: Mapping[str, str], plain_tabs: bool) -> Iterator[Entry]:
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    sample: list[str] = []
    size = 0
    while size < _SAMPLE and len(sample) < 200 and (line := _csv_line(text)):
        sample.append(line)
        size += len(line)
    if sample and ("\0" in sample[0] or _ESCAPED.search(sample[0])):
        raise Unreadable(_NOT_UTF8)
    delimiter, skipped, names = _csv_header(sample, format, fields)
    if plain_tabs and format == "tsv" and not skipped and "\t" in "".join(sample[:1]):
        # There is no header, and the first row may hold commas or an open quote.
        delimiter, names = "\t", [str(number + 1) for number in range(len(next(TabReader(sample))))]
    header, taken = list(names), {""}
    for index, name in enumerate(header):
        if name in taken:
            names[index] = f"{name}#{index + 1}"
        taken.add(name)

    def remaining() -> Iterator[str]:
        yield from sample[skipped:]
        while line := _csv_line(text):
            yield line

    body = Columns(fields).layout(tuple(names)).body if _is_table(names, fields) else None
    padded = skipped > 0 and f"{delimiter} " in sample[skipped - 1]
    # A writer that quotes every text, as R does, quotes the header too.
    quoted = skipped > 0 and '"' in sample[skipped - 1]
    reader: Any = csv.reader(remaining(), delimiter=delimiter, skipinitialspace=padded, strict=True)
    if plain_tabs and delimiter == "\t" and not (quoted or padded):
        reader = TabReader(remaining(), len(names))
    while True:
        start = skipped + reader.line_num
        row: Any
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cause = "the file ends inside quotes" if "end of data" in str(error) else f"not valid CSV ({error})"
            row = Unreadable(cause)
            if "field limit" in cause:  # the reader would go on in the middle of the cell
                raise Unreadable(f"a cell is longer than {MAX_LINE >> 20} MB, or its quote is never closed") from error
        else:
            joined = "".join(cells)
            if not joined.strip() or (skipped and cells == header):
                continue
            if len(cells) < len(names) or any(cells[len(names) :]):
                row = Unreadable(f"the row has {len(cells)} cells where {len(names)} are expected")
            elif not joined.isascii() and _ESCAPED.search(joined):
                row = Unreadable(_NOT_UTF8)
            else:
                row = dict(zip(names, cells, strict=False))
                if row.get(body) == "":  # CSV's only way to say null
                    row[body] = None
        yield start, skipped + reader.line_num, row


def _csv_line(text: TextIO) -> str:
    line = text.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE or (len(line) > MAX_VALUES and max(map(line.count, ",;\t|")) > MAX_VALUES):
        raise Unreadable(f"a line is longer than {MAX_LINE >> 20} MB or has more than {MAX_VALUES:,} cells")
    return line


def unwrapped(value: Any, fields: Mapping[str, str]) -> list[Any] | None:
    """The rows of an envelope such as {"data": [...]}."""
    if not isinstance(value, dict) or _is_table(list(value), fields) or "." in fields.get("text", ""):
        return None
    lists = [inner for inner in value.values() if isinstance(inner, list) and inner and isinstance(inner[0], dict)]
    return lists[0] if len(lists) == 1 else None


def _json_rows(text: TextIO, fields: Mapping[str, str]) -> Iterator[Entry]:
    number = 0
    for value in _json_values(text):
        for row in unwrapped(value, fields) or [value]:
            try:
                entry = row if isinstance(row, Exception) else plain(row)
            except PastLimit as limit:
                entry = limit
            yield number, number + 1, entry
            number += 1


def _json_values(text: TextIO) -> Iterator[Any]:
    """The elements of an array, or values that follow one another, holding little more than one at a time."""
    decode = json.JSONDecoder().raw_decode
    held, ended = text.read(_SAMPLE).lstrip(), False
    in_array = held.startswith("[")
    at = int(in_array)
    while True:
        at = _BETWEEN_ROWS.match(held, at).end()  # type: ignore[union-attr]
        if in_array and held.startswith("]", at):
            in_array, at = False, at + 1
            continue
        try:
            value, end = decode(held, at)
        except RecursionError as error:
            raise Unreadable("the JSON is nested too deeply") from error
        except ValueError as error:
            held, at = held[at:], 0
            if ended and not held and not in_array:
                return
            if ended:
                cause = getattr(error, "msg", error) if held else "the file ends inside the array"
                raise Unreadable(f"not valid JSON ({cause})") from error
            if len(held) > MAX_LINE:
                raise Unreadable(f"not valid JSON, or a value of more than {MAX_LINE >> 20} MB; use JSONL") from error
            more = text.read(min(max(_SAMPLE, len(held)), MAX_LINE + 1 - len(held)))
            held, ended = held + more, not more
            if held.count(",") + held.count("[") > MAX_VALUES:
                raise Unreadable(f"not valid JSON, or a row of more than {MAX_VALUES:,} values; use JSONL") from error
        else:
            yield Unreadable(_NOT_UTF8) if not held.isascii() and _ESCAPED.search(held, at, end) else value
            at = end
