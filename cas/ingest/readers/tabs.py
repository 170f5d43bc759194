"""Tab-separated values: a line is a row, and a quotation mark is a character like any other.

Spreadsheets and pandas write tabs with CSV's quoting. A row is read that way only where it shows that it was.
"""

import csv
import io
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Self

from cas.ingest.readers.splits import MAX_LINE


class TabReader:
    """Like `csv.reader`. Rows have `width` cells, or as many as the first if that is not given."""

    def __init__(self, lines: Iterable[str], width: int = 0) -> None:
        self.line_num = 0
        self._lines, self._width = iter(lines), width
        self._ahead: deque[str] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[str]:
        line = self._ahead.popleft() if self._ahead else next(self._lines)
        self.line_num += 1
        cells = (line.startswith('"') or '\t"' in line) and self._as_quoted(line)
        cells = cells or line.rstrip("\r\n").split("\t")
        self._width = self._width or len(cells)
        return cells

    def _as_quoted(self, first: str) -> list[str] | None:
        taken = [first]

        def onwards() -> Iterator[str]:
            yield first
            size = 0
            while size < MAX_LINE and (line := self._ahead.popleft() if self._ahead else next(self._lines, "")):
                taken.append(line)
                size += len(line)
                yield line

        try:
            cells = next(csv.reader(onwards(), delimiter="\t", strict=True))
        except csv.Error:
            cells = []
        if cells and self._width in (0, len(cells)) and self._needed_quotes(cells, taken):
            self.line_num += len(taken) - 1
            return cells
        self._ahead.extendleft(reversed(taken[1:]))
        return None

    def _needed_quotes(self, cells: list[str], lines: list[str]) -> bool:
        if not all(line.count("\t") == len(cells) - 1 and line.partition("\t")[0].strip() for line in lines[1:]):
            return True  # those lines are no rows by themselves
        if lines[0].count("\t") != len(cells) - 1:
            return True
        written = io.StringIO()
        csv.writer(written, delimiter="\t", lineterminator="\n").writerow(cells)
        return written.getvalue()[:-1] == "".join(lines).rstrip("\r\n") and any('"' in cell for cell in cells)
