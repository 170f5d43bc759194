"""From a table's row to an item: which column is which."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, repeat
from typing import Any, NamedTuple

import orjson

from cas.core.media import CHAT, TEXT
from cas.core.urls import split_url
from cas.ingest.readers.dates import parse_time
from cas.ingest.readers.item import Item
from cas.ingest.readers.metadata import (
    NO_VALUE,
    USUAL,
    Row,
    any_notable,
    as_object,
    fold,
    license_text,
    note_people,
    search,
    suggests_field,
)
from cas.ingest.readers.splits import MAX_BODY, MAX_NESTING, MAX_URL, NoTextColumn, PastLimit, Unreadable

_OTHER_TEXT = ("content", "contents", "raw_content", "body", "document", "article", "sentence", "code", "markdown")
_CHAT_SHAPES = (
    *({name} for name in ("messages", "conversations", "conversation")),
    *({ask, reply} for ask in ("instruction", "prompt", "input") for reply in ("output", "response", "completion")),
    {"question", "answer"},
    {"question", "response"},
    {"chosen", "rejected"},
)
# `text` joins a chat's body, where the steps will see it, instead of lying unread in the metadata.
_CHAT_COLUMNS = {"system", "system_prompt", "context", "history", "tools", "text"}.union(*_CHAT_SHAPES)
# Subjects and parents are never guessed: `subject` is as often an e-mail's or a school's.
_USUAL = {"id": ("id", "doc_id", "document_id", "_id", "uuid"), **USUAL}
_VAGUE_TIMES = ("date", "timestamp")  # fetch times only beside a URL
_FORMULA = r"""(?i)'?=\s*(?:(?:HYPERLINK|LIEN_HYPERTEXTE|HIPERV[IÍ]NCULO)\s*\(\s*)?"((?:[^"]|"")++)"\s*(?:[,;)]|\Z)"""
_HOSTLESS_NOTED = 6
_ROWS_FOR_PEOPLE = 100  # the first, in which a column of people is sought
_CONTAINERS = frozenset({dict, list})


class Layout(NamedTuple):
    """The column of each field, for rows with one set of columns."""

    body: str | tuple[str, ...]  # a tuple for chats
    fields: dict[str, str]
    suggestive: bool  # does the name of another column suggest a field?


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:40]) or "none"


class Columns:
    def __init__(self, fields: Mapping[str, str]) -> None:
        self._named = dict(fields)
        self.unused: dict[str, str] = {}  # columns that look like a field and were not used, each with that field
        self.hostless: dict[str, None] = {}  # the first URL cells that have no host
        self._rows_for_people = 0 if "subject" in fields else _ROWS_FOR_PEOPLE
        self._pattern = None
        if ":%" in fields.get("fetched_at", ""):
            self._named["fetched_at"], _, pattern = fields["fetched_at"].partition(":%")
            self._pattern = "%" + pattern
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._paths = {field: column.split(".") for field, column in self._named.items() if "." in column}

    def layout(self, names: tuple[str, ...]) -> Layout:
        folded = {fold(name): name for name in reversed(names)}
        fields = {}
        for field in {*_USUAL, *self._named}:
            if field in self._named:
                column = self._named[field]
                found = column if column in names else folded.get(fold(column)) if column else None
            else:
                usual = _USUAL[field] + (_VAGUE_TIMES if field == "fetched_at" and "url" in folded else ())
                found = next((folded[name] for name in usual if name in folded), None)
            if found is not None:
                fields[field] = found
        body = fields.pop("text", None) or self._usual_body(names, folded)
        used = set(fields.values())
        return Layout(body, fields, any(suggests_field(name) for name in names if name not in used))

    def _usual_body(self, names: tuple[str, ...], folded: dict[str, str]) -> str | tuple[str, ...]:
        if "text" in self._named:
            raise Unreadable(f"there is no column {self._named['text']!r}; the columns are {_listed(names)}")
        if any(shape <= folded.keys() for shape in _CHAT_SHAPES):
            return tuple(name for name in names if fold(name) in _CHAT_COLUMNS)
        found = [folded["text"]] if "text" in folded else [folded[name] for name in _OTHER_TEXT if name in folded]
        if len(found) != 1:
            if not found and "repo_name" in folded and folded.keys() & {"blob_id", "files"}:
                raise NoTextColumn(
                    "these rows of The Stack v2 name files and hold none; put each in a column `content`"
                )
            problem = f"the text could be in any of {_listed(found)}" if found else "no column is known to hold text"
            kind = Unreadable if found else NoTextColumn
            raise kind(f"{problem}; the columns are {_listed(names)}. Name one with --field text=COLUMN")
        return found[0]

    def missing(self, rows: Iterable[Row]) -> tuple[dict[str, str], str]:
        """The named columns that none of these rows has, by field, and a list of those that they have."""
        missing = {field: column for field, column in self._named.items() if column}
        names: dict[str, None] = {}
        for row in rows:
            names |= dict.fromkeys(row)
            known = set(map(fold, row))
            for field, column in list(missing.items()):
                if fold(column) in known or self._holder(row, field) is not None:
                    del missing[field]
            if not missing:
                break
        return missing if names else {}, _listed(names)

    def _holder(self, row: Row, field: str, *, keep_open: bool = False) -> Row | None:
        """The object inside a row that holds the last part of a dotted name. It may lie in a string of JSON."""
        holder = row
        *above, last = self._paths.get(field, [""])
        for name in above:
            if (inner := as_object(holder.get(name))) is None:
                return None
            if keep_open and inner is not holder[name]:
                _check_nesting(inner, MAX_NESTING)
                holder[name] = inner
            holder = inner
        return holder if above and last in holder else None

    def item(self, row: Any, position: str) -> Item:
        """Take a row apart; what remains of it becomes the metadata."""
        if type(row) is not dict:
            raise Unreadable("the row is not a JSON object")
        if nested := not _CONTAINERS.isdisjoint(map(type, row.values())):
            _check_nesting(row, MAX_NESTING)
        for field, path in self._paths.items():
            if (holder := self._holder(row, field, keep_open=True)) is not None:
                row[self._named[field]] = holder.pop(path[-1])
        names = tuple(row)
        layout = self._layouts.get(names)
        if layout is None:
            if len(self._layouts) > 1000:
                self._layouts.clear()
            layout = self._layouts[names] = self.layout(names)
        columns, fields, suggestive = layout
        values = list(map(row.__getitem__, fields.values()))
        if type(columns) is str and type(text := row[columns]) in (str, bytes):  # bytes: Parquet's checked UTF-8
            item = Item("import", text if type(text) is bytes else text.encode(), TEXT, position)
            del row[columns]
        else:
            item = _structured(row, columns, position)
        if len(item.body or b"") > MAX_BODY:
            raise PastLimit("body_too_large")
        for column in fields.values():
            row.pop(column, None)
        if values:
            self._fill(zip(repeat(item), fields, values), fields)
        if row:
            item.metadata = row
            if self._rows_for_people:
                self._note_people(row)
            if suggestive or nested or self._paths or any_notable(row.values()):
                self._search(item, row)
        if item.url is None and "id" in fields:
            self._note_id(item, fields["id"])
        return item

    def items(self, table: dict[str, list[Any]], positions: Iterable[str]) -> list[Item] | None:
        """What `item` would make of each row, made a column at a time. None unless all are plain texts and values."""
        try:
            body, fields, suggestive = self.layout(tuple(table))
            if self._paths or type(body) is not str or set(map(type, texts := table[body])) != {bytes}:
                return None
            if max(map(len, texts)) > MAX_BODY or not _CONTAINERS.isdisjoint(map(type, chain(*table.values()))):
                return None
            items = [Item("import", text, TEXT, position) for text, position in zip(texts, positions, strict=False)]
            for field, column in fields.items():
                self._fill(zip(items, repeat(field), table[column]), fields)
            if rest := [name for name in table if name != body and name not in fields.values()]:
                notable = suggestive or any(any_notable(set(table[name])) for name in rest)
                for item, values in zip(items, zip(*map(table.__getitem__, rest), strict=True), strict=True):
                    item.metadata = dict(zip(rest, values, strict=False))
                    if self._rows_for_people:
                        self._note_people(item.metadata)
                    if notable:
                        self._search(item, item.metadata)
            for item in items if "id" in fields else ():
                if item.url is None:
                    self._note_id(item, fields["id"])
        except (Unreadable, PastLimit):
            return None
        return items

    def _search(self, item: Item, rest: Row) -> None:
        """Fill in the URL, time and licence from the remaining columns."""
        if values := search(item, rest, self._named, self.unused):
            self._fill(zip(repeat(item), values, values.values()), {})

    def _note_people(self, rest: Row) -> None:
        self._rows_for_people -= 1
        note_people(rest, self.unused)

    def _note_id(self, item: Item, column: str) -> None:
        """Report an id that looks like a URL, since some corpora have a page's URL nowhere else."""
        if str(item.row).startswith(("http://", "https://")) and "url" not in self._named:
            self.unused[column] = "url"

    def _fill(self, values: Iterable[tuple[Item, str, Any]], columns: dict[str, str]) -> None:
        for item, field, value in values:
            if value is None:
                continue
            if field == "parents":
                listed = value if isinstance(value, list) else re.findall(r"[^\s,;\[\]\"']+", str(value))
                item.parents = [str(parent) for parent in listed] or None
                continue
            text = value.strip() if type(value) is str else _as_text(value, field)
            if not text or (len(text) < 5 and field in ("url", "fetched_at") and text.lower() in NO_VALUE):
                continue
            if field == "id":
                item.row = text
            elif field == "url":
                if len(text) > MAX_URL:
                    raise PastLimit("url_too_long")
                is_plain = text.startswith(("https://", "http://")) and text[8:9].isalnum()
                item.url = text if is_plain else self._odd_url(text)
            elif field == "fetched_at":
                item.time = self._time(text, columns.get(field, "COLUMN"))
            elif field == "license":
                item.license = text
            else:
                item.subject = text

    def _odd_url(self, cell: str) -> str:
        """Read a spreadsheet's link, and note a cell that has no host."""
        url = link[1].replace('""', '"').strip() if (link := re.match(_FORMULA, cell)) else cell
        if len(self.hostless) < _HOSTLESS_NOTED and "." not in (split_url(url)[0] or "") and "://[" not in url:
            self.hostless[url] = None
        return url

    def _time(self, text: str, column: str) -> int:
        try:
            return parse_time(text, self._pattern)
        except Unreadable as error:
            raise Unreadable(
                f"{error}. Give its form, as in --field 'fetched_at={column}:%d/%m/%Y', "
                "or use --field fetched_at= if the column is not a fetch time"
            ) from error


def _structured(row: Row, columns: str | tuple[str, ...], position: str) -> Item:
    parts = {name: row.pop(name) for name in ((columns,) if isinstance(columns, str) else columns)}
    if all(value is None for value in parts.values()):
        raise PastLimit("no_text")
    if isinstance(columns, str) and type(parts[columns]) not in _CONTAINERS:
        return Item("import", orjson.dumps(parts[columns]), TEXT, position)
    return Item("import", orjson.dumps(parts), CHAT, position)


def _as_text(value: Any, field: str) -> str:
    if isinstance(value, float) and value.is_integer():  # what pandas makes of whole numbers with gaps
        value = int(value)
    if field == "license" and isinstance(value, list | dict):
        return license_text(value)
    if field == "subject" and isinstance(value, list | dict):
        raise Unreadable("the subject has to be one value, not a list or an object")
    return orjson.dumps(value).decode()


def _check_nesting(value: Any, levels: int) -> None:
    if not levels:
        raise PastLimit("nested_too_deep")
    for inner in value.values() if type(value) is dict else value:
        if type(inner) in _CONTAINERS:
            _check_nesting(inner, levels - 1)
