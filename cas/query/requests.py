"""The request parser: values and lists as people type and paste them become clean values, or are refused by line."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cas.core.errors import InputError
from cas.core.refs import RuleKind
from cas.query.request_values import COLUMNS, FREE_TEXT, Known, UnclearError, ValueReader, unquoted, visible
from cas.rights.selectors import KINDS

_FAULTS_SHOWN = 10
_TITLE_LINES = 5
_HEADERS = {
    "url": "url uri link address page webpage",
    "prefix": "prefix url uri link address path",
    "domain": "domain site website host hostname",
    "record": "record id",
    "hash": "hash digest blake3 body",
    "subject": "subject user username id email mail person account customer author name",
    "source": "source name",
    "grant": "grant id",
}
_OPEN_QUOTE = 'opens a quote (") that does not close: close it, or give a table a header row'


class Listed(str):
    """The text of a list, with the name of its file for messages."""

    name = ""


class _Line(NamedTuple):
    number: int
    text: str
    value: str | UnclearError


class _Table(NamedTuple):
    separator: str
    width: int
    column: int  # of the values


def _is_blank(line: str) -> bool:
    """Horizontal rules and Markdown fences count as blank."""
    return bool(re.fullmatch(r'[\s,;|"=:-]*|(?:```|~~~)[a-z]*', visible(line)))


def _is_comment(reader: ValueReader, line: str) -> bool:
    """`#` also numbers items and cases, so a line that may be one of those is refused."""
    text = visible(line)
    if not text.startswith("#") or reader.fits(text):
        return False
    rest = text.lstrip("#")
    is_remark = re.match(r"$|https?://| (?! *\d+[.):]?[\s,;|])", rest)
    if not is_remark and (reader.occurs_in(rest) or (reader.kind in FREE_TEXT and rest[0] != " ")):
        raise UnclearError("may be a comment or an item: delete the `#` to have it read, or else delete the line")
    return True


def _rows(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, int, list[str] | UnclearError]]:
    """Each row's first line, the line after its last, and its cells. A quoted cell may span lines."""
    rows, first = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=separator, skipinitialspace=True), start
    try:
        for cells in rows:
            end = start + rows.line_num
            if end - first > 1:  # a stray quote must not swallow the rows below it
                next(csv.reader(lines[first:end], delimiter=separator, skipinitialspace=True, strict=True))
            yield first, end, cells
            first = end
    except csv.Error as error:
        yield first, len(lines), UnclearError(f"cannot be read as a row ({error}): check its quotes")


def _value_column(reader: ValueReader, cells: list[str]) -> int | None:
    """If the cells are a header row, the column that it names."""
    kind, cells = reader.kind, [unquoted(visible(cell)) for cell in cells]
    is_value = reader.occurs_in if kind in ("url", "prefix", "domain") else reader.fits
    if any(cell and ("@" in cell or is_value(cell)) for cell in cells):
        return None
    words = [
        re.findall(r"\b[a-z0-9]+?(?=(?:(?<=ss)es|(?<!s)s)?\b)", re.sub(r"[_-]", " ", c.lower()), re.A) for c in cells
    ]
    # Of free text, only a bare column name is surely no value.
    allowed = {*_HEADERS[kind].split(), "data", "e", "address"}
    for name in _HEADERS[kind].split():
        named = [
            column
            for column, cell in enumerate(words)
            if name in cell and (allowed.issuperset(cell) if kind in FREE_TEXT else len(cell) <= 2)
            if name == cell[-1] or kind in FREE_TEXT or cell[-1] in ("name", "list")
        ]
        if len(named) > 1:
            raise UnclearError(f"has several columns that could be meant: keep only one that says `{name}`")
        if named:
            others = [cell for cell in words if cell and allowed.issuperset(cell)]
            if name != kind and kind in FREE_TEXT and len(others) > 1:
                raise UnclearError(f"has several columns that could be meant: call the right one `{kind}`")
            return named[0]
    return None


def _line_value(reader: ValueReader, line: str) -> str | None:
    if _is_blank(line) or _is_comment(reader, line):
        return None
    if line.count('"') % 2 and re.search(rf'(?:^|{COLUMNS}) *"[^"]*$', line) and not reader.known(line.strip()):
        raise UnclearError(_OPEN_QUOTE)
    return reader.value(line.strip())


def _row_value(reader: ValueReader, table: _Table, line: str, cells: list[str]) -> str | None:
    cell = cells[table.column].strip() if table.column < len(cells) else ""
    if line.lstrip().startswith("#") and table.column and cell and (reader.kind in FREE_TEXT or reader.occurs_in(cell)):
        raise UnclearError("may be a comment or a row: delete the `#` to have it read, or else delete the line")
    if _is_blank("".join(cells)) or _is_comment(reader, line):
        return None
    if not cell:
        raise UnclearError(f"has no {reader.kind}: fill it in, or delete the line")
    if any(each.strip() for each in cells[table.width :]):
        raise UnclearError(f"has more columns than the header: put a cell that has {table.separator!r} in quotes")
    if len(cell.splitlines()) > 1:
        raise UnclearError(f"has several lines in one cell: write one {reader.kind} a row")
    return reader.value(f'"{cell}"' if reader.kind in FREE_TEXT and re.search(COLUMNS, cell) else cell)


def _read_lines(reader: ValueReader, lines: list[str], start: int) -> Iterator[_Line]:
    for number, whole in enumerate(lines[start:], start + 1):
        for line in whole.splitlines():  # word processors have line breaks of their own
            try:
                if value := _line_value(reader, line):
                    yield _Line(number, line, value)
            except UnclearError as fault:
                yield _Line(number, line, fault)


def _read_rows(reader: ValueReader, lines: list[str], start: int, table: _Table) -> Iterator[_Line]:
    for first, _, cells in _rows(lines, start, table.separator):
        try:
            if isinstance(cells, UnclearError):
                raise cells
            if value := _row_value(reader, table, lines[first], cells):
                yield _Line(first + 1, lines[first], value)
        except UnclearError as fault:
            yield _Line(first + 1, lines[first], fault)


def _is_known(reader: ValueReader, line: str) -> bool:
    """Whether a line names something that the store has, under a bullet or in quotes."""
    with suppress(UnclearError):
        return reader.known(reader.value(line.strip()))
    return False


def _read_list(reader: ValueReader, text: str) -> Iterator[_Line]:
    """Each line that names something. Titles above a header row are left out if no part of them could be a value."""
    lines, titles = re.split(r"\r\n|[\n\r]", text), 0
    for at, line in enumerate(lines):
        try:
            if _is_blank(line) or (not re.match(f"#{COLUMNS}", line) and _is_comment(reader, line)):
                continue
            separator = max("\t;,|", key=line.count)
            _, end, cells = next(_rows(lines, at, separator))
            if isinstance(cells, list) and (column := _value_column(reader, cells)) is not None:
                if len(cells) == 1:
                    return _read_lines(reader, lines, end)
                return _read_rows(reader, lines, end, _Table(separator, len(cells), column))
        except UnclearError as fault:
            return iter([_Line(at + 1, line, fault)])
        titles += 1
        if titles > _TITLE_LINES or reader.occurs_in(line) or _is_known(reader, line):
            break
    return _read_lines(reader, lines, 0)


def rule_kind(name: str) -> RuleKind:
    if name not in KINDS:
        raise InputError(f"there is no kind of rule {name!r}: choose from {', '.join(KINDS)}")
    return KINDS[KINDS.index(name)]


def parse_request(kind: str, given: str | Sequence[str], known: Known, *, exact: bool = False) -> list[str]:
    """Clean values, each once. A text of several lines is a list, which may have comments and a header row.

    `known` says whether the store has a value. With `exact`, a public suffix and other doubtful values are taken.
    """
    reader, values, faults = ValueReader(rule_kind(kind), known, exact), list[str](), list[str]()
    for text in [given] if isinstance(given, str) else given:
        name = text.name if isinstance(text, Listed) else ""
        if name or re.search(r"[\n\r]", text.strip()):
            read = [(f"{name and name + ', '}line {at}: ", *rest) for at, *rest in _read_list(reader, text)]
            if not read:
                raise InputError(f"{name or 'the list'} lists nothing: write one {kind} a line")
        elif not visible(text):
            raise InputError(f"--{kind} is empty: give a value")
        else:
            try:
                read = [("", text, reader.value(text.strip()))]
            except UnclearError as fault:
                read = [("", text, fault)]
        for place, line, value in read:
            if isinstance(value, str):
                values.append(value)
            else:
                faults.append(f"{place}{str(line).strip()[:120]!r} {value}")
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN:,} more lines"] if len(faults) > _FAULTS_SHOWN else []
        raise InputError("\n".join(faults[:_FAULTS_SHOWN] + more))
    if not values:
        raise InputError(f"--{kind} is empty: give a value")
    return list(dict.fromkeys(values))
