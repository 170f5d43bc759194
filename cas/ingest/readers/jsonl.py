"""JSON Lines. A row's position is its offset in the decoded file, which a split knows without counting lines."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import orjson

from cas.ingest.readers.inputs import Input
from cas.ingest.readers.metadata import plain
from cas.ingest.readers.splits import MAX_LINE, MAX_VALUES, DamagedSplit, PastLimit, ReadOptions, Split, Unreadable
from cas.ingest.readers.streams import decoded, opened, opened_decoded
from cas.ingest.readers.tables import Entry, TableSplit, survey


@dataclass
class LineSplit(TableSplit):
    """The lines that start in [start, end) of a plain file, or with no `end` a whole compressed one."""

    start: int
    end: int | None

    def entries(self, fields: Mapping[str, str]) -> Iterator[Entry]:
        if self.end is None:
            with opened_decoded(self.file) as stream:
                yield from lines(stream, 0, exact=True)
            return
        with opened(self.file) as raw:
            stream = io.BufferedReader(raw, 1 << 18)  # type: ignore[type-var]
            start = stream.seek(max(0, self.start - 1))
            if self.start:
                start += len(stream.readline(self.end - start))
            yield from lines(stream, start, self.end, exact=True)

    def extent(self) -> str | None:
        if self.end is None:
            return None
        with opened(self.file) as stream:
            stream.seek(self.end - 1)
            rest = stream.readline(MAX_LINE)  # of its last line
        return repr((self.origin, self.table, self.start, self.end, len(rest))) if rest.endswith(b"\n") else None

    def place(self, position: int) -> dict[str, Any]:
        return {"format": "jsonl", "start": 0 if self.end is None else position, "exact": True}

    def where(self, position: int) -> str:
        line, left = 1, position
        with suppress(Unreadable), opened_decoded(self.file) as stream:
            while left and (block := stream.read(min(left, 1 << 20))):
                line, left = line + block.count(b"\n"), left - len(block)
        return f"line {line}"


@dataclass
class RelayedLines(TableSplit):
    """Whole lines that the calling process took from a stream."""

    start: int
    line: int
    data: bytes | None  # None: one line that is past the limit

    def entries(self, fields: Mapping[str, str]) -> Iterator[Entry]:
        if self.data is None:
            return iter([(self.start, None, PastLimit("line_too_long"))])
        return lines(io.BytesIO(self.data), self.start, exact=True)

    def extent(self) -> str | None:
        return repr((self.origin, self.table, self.start, len(self.data))) if self.data else None

    def place(self, position: int) -> dict[str, Any]:
        return {"format": "jsonl", "start": 0, "exact": True}

    def where(self, position: int) -> str:
        before = (self.data or b"").count(b"\n", 0, position - self.start)
        return f"line {self.line + before}"


def lines(stream: BinaryIO, start: int, end: int | None = None, *, exact: bool = False) -> Iterator[Entry]:
    """With `exact`, an integer of over 64 bits becomes a string of its digits. Format 1 rounded it."""
    readline, loads = stream.readline, orjson.loads
    try:
        while (end is None or start < end) and (line := readline(MAX_LINE + 1)):
            size = len(line)
            if size > MAX_LINE:
                size += 0 if line.endswith(b"\n") else _finish_line(stream)
                row = PastLimit("line_too_long")
            elif size > MAX_VALUES and line.count(b",") + line.count(b"[") > MAX_VALUES:
                row = PastLimit("too_many_values")
            else:
                try:
                    row = loads(line)
                    if exact and type(row) is dict and _has_huge(row.values()):
                        row = _lenient(line)
                except orjson.JSONDecodeError:
                    row = _lenient(line)
                except RecursionError:
                    row = PastLimit("nested_too_deep")
            if row is not _BLANK:
                yield start, start + size, row
            start += size
    except Unreadable as damage:
        yield start, None, damage


_BLANK = object()


def _has_huge(values: Iterable[Any]) -> bool:
    """Whether orjson may have made a float of an integer."""
    for value in values:
        if (kind := type(value)) is str:
            continue
        if kind is float:
            if abs(value) >= 2.0**63:
                return True
        elif (kind is dict and _has_huge(value.values())) or (kind is list and _has_huge(value)):
            return True
    return False


def _finish_line(stream: BinaryIO) -> int:
    size = 0
    while piece := stream.readline(1 << 20):
        size += len(piece)
        if piece.endswith(b"\n"):
            break
    return size


def _lenient(line: bytes) -> Any:
    """Parse a line that orjson rejects. Python's own writer, the source of most JSONL, emits NaN and surrogates."""

    try:
        text = line.decode("utf-8-sig")
        return plain(json.loads(text)) if text.strip() else _BLANK
    except UnicodeDecodeError:
        return Unreadable("the text is not UTF-8; save the file as UTF-8")
    except ValueError as error:
        return Unreadable(f"not valid JSON ({str(error).replace('line 1 ', '')})")
    except (RecursionError, PastLimit):
        return PastLimit("nested_too_deep")


def plan(file: Input, head: bytes, codec: str | None, options: ReadOptions) -> Iterator[Split]:
    size = file.size or 0
    if codec and options.relay:
        with opened(file) as raw:
            yield from relay(file, head, decoded(raw, codec), options, raw)
        return
    origin, table = survey(file, lines(io.BytesIO(head), 0), options)
    if codec:
        yield LineSplit(file, origin, size, table, 0, None)
        return
    for start in range(0, size or 1, options.sizes.split):  # not evenly, so that a file keeps its splits as it grows
        end = min(start + options.sizes.split, size)
        yield LineSplit(file, origin, end - start, table, start, end)


def relay(file: Input, head: bytes, stream: BinaryIO, options: ReadOptions, raw: BinaryIO | None) -> Iterator[Split]:
    """Cut a stream into pieces of whole lines. `raw` is the file under it, which shows the progress."""
    origin, table = survey(file, lines(io.BytesIO(head), 0), options)
    start, line, consumed, more = 0, 1, 0, True
    step = min(1 << 16, options.sizes.split)
    while more:
        pieces, size, overlong, damage = [], 0, 0, None
        try:
            while size < options.sizes.split and (piece := stream.read1(step)):  # type: ignore[attr-defined]
                pieces.append(piece)
                size += len(piece)
            more = size >= options.sizes.split
            pieces.append(stream.readline(MAX_LINE + 1))
            if len(pieces[-1]) > MAX_LINE:
                last = pieces.pop()
                overlong = len(last) + (0 if last.endswith(b"\n") else _finish_line(stream))
        except Unreadable as error:
            damage, more = error, False
        data = b"".join(pieces)
        del pieces
        if damage or overlong:
            whole = data.rfind(b"\n") + 1
            overlong, data = overlong and overlong + len(data) - whole, data[:whole]
        reached = consumed + len(data) if raw is None else raw.tell() if more else file.size or 0
        yield RelayedLines(file, origin, reached - consumed, table, start, line, data)
        start, line, consumed = start + len(data), line + data.count(b"\n"), reached
        if overlong:
            yield RelayedLines(file, origin, 0, table, start, line, None)
            start, line = start + overlong, line + 1
        if damage:
            yield DamagedSplit(file, origin, 0, start, str(damage), f"line {line}")


def reread(place: dict[str, Any]) -> Iterator[Entry]:
    with opened_decoded(Input(place["file"], 0)) as stream:
        if place["start"]:
            stream.seek(place["start"])
        yield from lines(stream, place["start"], exact=place.get("exact", False))
