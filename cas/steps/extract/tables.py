"""Tables of data as rows, `| a | b |`, in which every cell keeps its column."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from cas.steps.extract.notation import integer

_SPOKEN = ".sr-only, .visually-hidden, .visuallyhidden, .screen-reader-text"
_ICON = re.compile(
    r"(?<![a-z])(?:fa|bi|icon|glyphicon|mdi)-(?:(check|tick|ok|yes)|times|xmark|x|close|cross|remove|no)\b"
)
_MAX_SPAN = 100
_LONG_CELL = 600  # characters; more, in a table without headers, is a column of a page's layout
_REPEATED = 80  # characters of a cell that are worth repeating in each row that it spans


class Cell(NamedTuple):
    lines: list[str]
    columns: int
    rows: int
    header: bool
    nested: bool  # it holds a table
    linked: int  # characters in links
    icon: str  # what the picture says that is all it shows, such as a tick


def cell(node: LexborNode, lines: list[str], linked: int, nested: bool) -> Cell:
    spans = node.attrs
    icon = "" if lines or node.first_child is None else _icon(node)
    columns, rows = integer(spans.get("colspan"), 1), integer(spans.get("rowspan"), 1)
    return Cell(lines, columns, rows, node.tag == "th", nested, linked, icon if len(icon) < 30 else "")


def _icon(cell: LexborNode) -> str:
    described = [inner.attributes for inner in cell.traverse()]
    for names in described:
        if said := names.get("alt") or names.get("aria-label") or names.get("title"):
            return said
    if spoken := cell.css_first(_SPOKEN):
        return spoken.text()
    drawn = _ICON.search(" ".join(names.get("class") or "" for names in described))
    return "" if not drawn else "✓" if drawn[1] else "✗"


def _joined(lines: list[str]) -> str:
    """A cell's lines as one. Code keeps its breaks, as in Markdown, and a number does not run on."""
    if any("\n" in line for line in lines):
        return "\n".join(lines).replace("\n", "<br>")
    text = ""
    for line in map(str.strip, lines):
        text += ("; " if text[-1:].isalnum() and line[:1].isdigit() else " ") + line
    return text[1:]


def holds_data(rows: list[list[Cell]], named_as_posts: bool) -> bool:
    cells = [cell for row in rows for cell in row]
    if max(map(len, rows)) < 2 or any(cell.nested for cell in cells):
        return False
    if named_as_posts and not all(cell.header for cell in rows[0]):
        return False
    if len(rows) > 1 and any(cell.header for cell in cells):
        return True
    if any("\n" in line for cell in cells for line in cell.lines) and (len(rows) < 2 or len(rows[0]) < 2):
        return False
    if not any(sum(bool(cell.lines) for cell in row) > 1 for row in rows):
        return False
    return all(len(cell.lines) < 10 and sum(map(len, cell.lines)) < _LONG_CELL for cell in cells)


def written(rows: list[list[Cell]]) -> list[str]:
    """A line for each row, empty if the row is. A cell that spans rows is repeated in them."""
    lines = []
    spanning: dict[int, tuple[int, str]] = {}  # by column: the row before which it ends, and its text
    for number, row in enumerate(rows):
        texts: list[str] = []
        for cell in [*row, None]:
            while (above := spanning.get(len(texts))) and above[0] > number:
                texts.append(above[1])
            if cell is None:
                break
            text = _joined(cell.lines) or " ".join(cell.icon.split())
            if text.count("$") < 2:  # a bar in a formula stays as TeX has it
                text = text.replace("|", "\\|")
            for _ in range(min(max(cell.columns, 1), _MAX_SPAN) if len(texts) < _MAX_SPAN else 1):
                if cell.rows != 1 and len(texts) < _MAX_SPAN:
                    spanning[len(texts)] = (number + (cell.rows or len(rows)), text if len(text) < _REPEATED else "")
                texts.append(text)
                text = ""
        lines.append(f"| {' | '.join(texts)} |" if any(texts) else "")
    return lines
