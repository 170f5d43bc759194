"""Reading an evaluation set: lines of text, or the rows of a table."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cas.core.encoding import blob_id
from cas.core.errors import InputError
from cas.ingest.readers import csv_json, jsonl
from cas.ingest.readers.formats import format_of
from cas.ingest.readers.inputs import Input
from cas.ingest.readers.metadata import fold
from cas.ingest.readers.splits import Unreadable
from cas.ingest.readers.streams import library_errors, opened_decoded
from cas.ingest.readers.tables import Entry
from cas.steps.quality import strings_in

WHOLE_ROWS = {"text": "."}  # a path that no row has, so that the readers take no column for the text
_IDS = [fold(name) for name in ("id", "task_id", "question_id", "uid", "idx")]
_LONGEST_ID = 100  # characters
_HEADER_CELL = 40  # characters; a longer one may be an item, in a file without a header


class Item(NamedTuple):
    number: int  # its line in a text file, or its row in a table, from 1; a header is row 0
    id: str | int | None
    texts: tuple[str, ...]


def read_set(path: Path, fields: Sequence[str]) -> tuple[str, list[Item]]:
    """The file's digest and its items. Without `fields`, an item has the texts of all its columns."""
    if not path.is_file():
        raise InputError(f"decontaminate: {path} is not a file: give the evaluation set's path as `against`")
    file = Input(str(path), None, path.name)
    try:
        with library_errors():
            digest = blob_id(path.read_bytes()).hex()
        format = format_of(file)
        if format == "file" and not (lines := _lines(file))[0].startswith('{"'):
            if fields:
                raise Unreadable("this is text, which has no columns; leave out `field`")
            items = [Item(number, None, (line,)) for number, line in enumerate(lines, 1) if line.strip()]
        else:
            items = _items(_rows(file, format), fields)
    except Unreadable as error:
        raise InputError(f"decontaminate: {path}: {error}") from error
    if not items:
        raise InputError(f"decontaminate: {path} holds no items: give a file with one on each line or row")
    return digest, items


def _lines(file: Input) -> list[str]:
    with opened_decoded(file) as stream:
        data = stream.read()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"line {line} is not UTF-8; save the file as UTF-8") from error
    if "\0" in text:
        raise Unreadable("this is not text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def table_entries(file: Input, format: str, fields: Mapping[str, str] = WHOLE_ROWS) -> Iterator[Entry]:
    if format == "parquet":
        from cas.ingest.readers import parquet  # loads pyarrow

        return parquet.all_rows(file, fields)
    place = {"file": file.path, "format": format, "start": 0, "fields": fields, "plain_tabs": True}
    if format in ("json", "csv", "tsv"):
        return csv_json.reread(place)
    if format in ("jsonl", "file"):
        return jsonl.reread(place)
    raise Unreadable("this is an archive; give JSONL, JSON, CSV or Parquet")


def _rows(file: Input, format: str) -> dict[int, dict[str, Any]]:
    rows: dict[int, dict[str, Any]] = {}
    for number, (_, _, row) in enumerate(table_entries(file, format), 1):
        if isinstance(row, Exception):
            raise Unreadable(f"row {number}: {row}; mend the file")
        rows[number] = row if isinstance(row, dict) else {"text": row}
    if format == "json" and len(rows) == 1 and (inner := csv_json.unwrapped(rows[1], {})):
        header = {name: value for name, value in rows[1].items() if value is not inner}
        rows = {number: row if isinstance(row, dict) else {"text": row} for number, row in enumerate(inner, 1)}
    else:
        header = {name: name for name in rows[1]} if rows and format in ("csv", "tsv") else {}
    return {0: header, **rows} if any(len(text) > _HEADER_CELL for text in strings_in(header)) else rows


def _items(rows: dict[int, dict[str, Any]], fields: Sequence[str]) -> list[Item]:
    columns = dict.fromkeys(name for row in rows.values() for name in row)
    if rows and (missing := [name for name in fields if name not in columns]):
        raise Unreadable(f"there is no column {missing[0]!r}; give `field` as one of {', '.join(columns)}")
    return [
        Item(number, _id(row), tuple(strings_in([row.get(name) for name in fields or row])))
        for number, row in rows.items()
        if number or not fields
    ]


def _id(row: dict[str, Any]) -> str | int | None:
    """The row's id, unless it reads like text."""
    cells = {fold(name): value for name, value in row.items()}
    value = next((cells[name] for name in _IDS if name in cells), None)
    plain = isinstance(value, str) and value.isascii() and len(value) <= _LONGEST_ID and len(value.split()) == 1
    return value if plain or isinstance(value, int) else None
