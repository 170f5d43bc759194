"""From a table's row to an item: which column is which, and which corpus has such columns."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import chain, repeat
from typing import Any, NamedTuple

import orjson

from cas.core.media import CHAT, TEXT
from cas.ingest.dates import parse_time
from cas.ingest.inputs import Input
from cas.ingest.item import Item
from cas.ingest.splits import MAX_BODY, MAX_NESTING, MAX_URL, NoTextColumn, Origin, PastLimit, Unreadable

Row = dict[str, Any]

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
_NESTS = ("metadata", "meta")
# Subjects and parents are never guessed: `subject` is as often an e-mail's or a school's.
_USUAL = {
    "id": ("id", "doc_id", "document_id", "_id", "uuid"),
    "url": ("url", "uri", "source_url"),
    "fetched_at": ("fetched_at", "fetch_time", "date_download", "warc_date", "crawl_date", "download_date"),
    "license": ("license", "licence"),
}
_VAGUE_TIMES = ("date", "timestamp")  # fetch times only beside a URL
_NO_VALUE = {"", "null", "none", "nan", "nat", "n/a", "na", "#n/a", "-"}
_CONTAINERS = frozenset({dict, list})


class Layout(NamedTuple):
    """The column of each field, for rows with one set of columns."""

    body: str | tuple[str, ...]  # a tuple for chats
    fields: dict[str, str]
    nests: tuple[str, ...]  # columns in which to look for the fields that are still missing


def _folded(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:40]) or "none"


class Columns:
    def __init__(self, fields: Mapping[str, str]) -> None:
        self._named = dict(fields)
        self._pattern = None
        if ":%" in fields.get("fetched_at", ""):
            self._named["fetched_at"], _, pattern = fields["fetched_at"].partition(":%")
            self._pattern = "%" + pattern
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._paths = {field: column.split(".") for field, column in self._named.items() if "." in column}

    def layout(self, names: tuple[str, ...]) -> Layout:
        folded = {_folded(name): name for name in reversed(names)}
        fields = {}
        for field in {*_USUAL, *self._named}:
            if field in self._named:
                column = self._named[field]
                found = column if column in names else folded.get(_folded(column)) if column else None
            else:
                usual = _USUAL[field] + (_VAGUE_TIMES if field == "fetched_at" and "url" in folded else ())
                found = next((folded[name] for name in usual if name in folded), None)
            if found is not None:
                fields[field] = found
        body = fields.pop("text", None) or self._usual_body(names, folded)
        return Layout(body, fields, tuple(name for name in _NESTS if name in names))

    def _usual_body(self, names: tuple[str, ...], folded: dict[str, str]) -> str | tuple[str, ...]:
        if "text" in self._named:
            raise Unreadable(f"there is no column {self._named['text']!r}; the columns are {_listed(names)}")
        if any(shape <= folded.keys() for shape in _CHAT_SHAPES):
            return tuple(name for name in names if _folded(name) in _CHAT_COLUMNS)
        found = [folded["text"]] if "text" in folded else [folded[name] for name in _OTHER_TEXT if name in folded]
        if len(found) != 1:
            problem = f"the text could be in any of {_listed(found)}" if found else "no column is known to hold text"
            kind = Unreadable if found else NoTextColumn
            raise kind(f"{problem}; the columns are {_listed(names)}. Name one with --field text=COLUMN")
        return found[0]

    def check_named(self, rows: Iterable[Row]) -> None:
        """A mistyped --field must not pass for an empty column."""
        missing = {field: column for field, column in self._named.items() if column}
        names: dict[str, None] = {}
        for row in rows:
            names |= dict.fromkeys(row)
            known = set(map(_folded, row))
            for field, column in list(missing.items()):
                if _folded(column) in known or self._holder(row, field) is not None:
                    del missing[field]
            if not missing:
                return
        if names and missing:
            field, column = missing.popitem()
            raise Unreadable(f"--field {field}={column} names no column; the columns are {_listed(names)}")

    def _holder(self, row: Row, field: str) -> Row | None:
        """The object inside a row that holds the last part of a dotted name."""
        holder: Any = row
        *above, last = self._paths.get(field, [""])
        for name in above:
            holder = holder.get(name) if isinstance(holder, dict) else None
        return holder if above and isinstance(holder, dict) and last in holder else None

    def item(self, row: Any, position: str) -> Item:
        """Take a row apart; what remains of it becomes the metadata."""
        if type(row) is not dict:
            raise Unreadable("the row is not a JSON object")
        if not _CONTAINERS.isdisjoint(map(type, row.values())):
            _check_nesting(row, MAX_NESTING)
        for field, path in self._paths.items():
            if (holder := self._holder(row, field)) is not None:
                row[self._named[field]] = holder.pop(path[-1])
        names = tuple(row)
        layout = self._layouts.get(names)
        if layout is None:
            if len(self._layouts) > 1000:
                self._layouts.clear()
            layout = self._layouts[names] = self.layout(names)
        columns, fields, nests = layout
        values = {field: row[column] for field, column in fields.items()}
        if type(columns) is str and type(text := row[columns]) in (str, bytes):  # bytes: Parquet's checked UTF-8
            item = Item("import", text if type(text) is bytes else text.encode(), TEXT, position)
            del row[columns]
        else:
            item = _structured(row, columns, position)
        if len(item.body or b"") > MAX_BODY:
            raise PastLimit("body_too_large")
        for column in fields.values():
            row.pop(column, None)
        for nest in nests:
            if type(row.get(nest)) is dict:
                self._look_inside(row[nest], values)
        if values:
            self._fill(zip(repeat(item), values, values.values()), fields)
        item.metadata = row or None
        return item

    def items(self, table: dict[str, list[Any]], positions: Iterable[str]) -> list[Item] | None:
        """What `item` would make of each row, made a column at a time. None unless all are plain texts and values."""
        try:
            body, fields, _ = self.layout(tuple(table))
            if self._paths or type(body) is not str or set(map(type, texts := table[body])) != {bytes}:
                return None
            if max(map(len, texts)) > MAX_BODY or not _CONTAINERS.isdisjoint(map(type, chain(*table.values()))):
                return None
            items = list(map(Item, repeat("import"), texts, repeat(TEXT), positions))
            for field, column in fields.items():
                self._fill(zip(items, repeat(field), table[column]), fields)
        except (Unreadable, PastLimit):
            return None
        if rest := [name for name in table if name != body and name not in fields.values()]:
            for item, values in zip(items, zip(*map(table.__getitem__, rest), strict=True), strict=True):
                item.metadata = dict(zip(rest, values, strict=False))
        return items

    def _look_inside(self, nest: Row, values: Row) -> None:
        for field in ("url", "fetched_at", "license"):
            if values.get(field) is None and field not in self._named:
                usual = _USUAL[field] + (("date",) if field == "fetched_at" and "dump" in nest else ())
                values[field] = next((nest[name] for name in usual if name in nest), None)

    def _fill(self, values: Iterable[tuple[Item, str, Any]], columns: dict[str, str]) -> None:
        for item, field, value in values:
            if value is None:
                continue
            if field == "parents":
                listed = value if isinstance(value, list) else re.findall(r"[^\s,;\[\]\"']+", str(value))
                item.parents = [str(parent) for parent in listed] or None
                continue
            text = value.strip() if type(value) is str else _as_text(value, field)
            if not text or (len(text) < 5 and field in ("url", "fetched_at") and text.lower() in _NO_VALUE):
                continue
            if field == "id":
                item.row = text
            elif field == "url":
                if len(text) > MAX_URL:
                    raise PastLimit("url_too_long")
                item.url = text
            elif field == "fetched_at":
                item.time = self._time(text, columns.get(field, "COLUMN"))
            elif field == "license":
                item.license = text
            else:
                item.subject = text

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
    if field == "license" and isinstance(value, list):
        return " AND ".join(map(str, value))
    if field == "subject" and isinstance(value, list | dict):
        raise Unreadable("the subject has to be one value, not a list or an object")
    return orjson.dumps(value).decode()


def _check_nesting(value: Any, levels: int) -> None:
    if not levels:
        raise PastLimit("nested_too_deep")
    for inner in value.values() if type(value) is dict else value:
        if type(inner) in _CONTAINERS:
            _check_nesting(inner, levels - 1)


def plain(value: Any, levels: int = MAX_NESTING) -> Any:
    """A value that strict JSON can hold: no NaN, lone surrogate, huge integer, date or bytes."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict | list | tuple):
        if not levels:
            raise PastLimit("nested_too_deep")
        if isinstance(value, dict):
            return {plain(str(key)): plain(inner, levels - 1) for key, inner in value.items()}
        return [plain(inner, levels - 1) for inner in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and -(2**63) <= value < 2**64):
        return value
    if isinstance(value, bytes):
        import base64

        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def origin_of(file: Input, row: Row) -> Origin:
    """Recognise a public corpus by the columns of a file's first row."""
    inner = {key: value for nest in _NESTS if isinstance(row.get(nest), dict) for key, value in row[nest].items()}
    names = row.keys()
    corpus, web = None, True
    if names >= {"text", "id", "dump", "url", "file_path"}:
        corpus = "FineWeb"
    elif names == {"text", "url", "timestamp"}:
        corpus = "C4"
    elif names >= {"raw_content", "cc_segment"}:
        corpus = "RedPajama"
    elif names >= {"text", "id", "source", "added"} and names & {"created", "metadata", "version"}:
        corpus, web = "Dolma", row["source"] in ("common-crawl", "c4") or "cc_segment" in inner
    elif "pile_set_name" in inner:
        corpus, web = "The Pile", False
    elif "red_pajama_subset" in names or inner.keys() >= {"arxiv_id", "source"} or "question_score" in inner:
        corpus, web = "RedPajama", row.get("red_pajama_subset") in ("common_crawl", "c4")
    elif any(str(value).startswith("CC-MAIN-") for value in (inner.get("dump"), row.get("dump"), row.get("snapshot"))):
        corpus = "Common Crawl"
    if corpus is None:
        return Origin(dataset=file.dataset)
    return Origin("public", web, corpus=corpus, dataset=file.dataset)
