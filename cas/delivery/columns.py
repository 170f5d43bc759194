"""The columns of an export: the fixed ones, and those that its chat and instruction rows add."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cas.core.errors import RefusedError
from cas.delivery.rows import BYTES, COLUMNS, Piece, rows_of

_MOST_COLUMNS = 200
# The JSON loader of `datasets` makes a timestamp of such a string, whatever type the card gives.
looks_like_date = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d[\d:.]*(?:Z|[+-][\d:]+)?)?").fullmatch
_COULD_BE_JSON = re.compile(r'\s*(?:[-+.\d"\[{]|(?:true|false|null|NaN|Infinity)\s*$)').match

# "string", "binary", "json" for any other value, or the keys of a list of objects that hold only strings.
Shape = str | tuple[str, ...]
Columns = dict[str, Shape]


def _shapes(value: object) -> set[Shape]:
    if isinstance(value, list):
        turns = all(isinstance(each, dict) and set(map(type, each.values())) == {str} for each in value)
        return {tuple(sorted(each)) for each in value} if turns else {"json"}
    return set() if value is None else {"string" if isinstance(value, str) else "json"}


class Survey(NamedTuple):
    shapes: dict[str, set[Shape]]  # of the values of each column that chat and instruction rows add
    dates: bool  # whether any of those is, or holds, a string like a date
    ambiguous: set[str]  # the columns with a value that `datasets` changes if it reads them from JSONL as JSON


def _leaves(value: object) -> Iterable[object]:
    if isinstance(value, dict | list):
        return (leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(each))
    return (value,)


def _is_ambiguous(value: object) -> bool:
    """`datasets` parses a string that could be JSON, such as "007", and rounds numbers."""
    if isinstance(value, str):
        return _COULD_BE_JSON(value) is not None
    return any(type(leaf) is float or (type(leaf) is int and abs(leaf) >= 2**63) for leaf in _leaves(value))


def survey(piece: Piece) -> Survey:
    shapes, dates, ambiguous = dict[str, set[Shape]](), False, set[str]()
    for row in rows_of(piece):
        for name in row.keys() - {*COLUMNS, BYTES}:
            value = row[name]
            shapes.setdefault(name, set()).update(("json",) if value == [] else _shapes(value))
            dates = dates or any(isinstance(leaf, str) and looks_like_date(leaf) for leaf in _leaves(value))
            if name not in ambiguous and _is_ambiguous(value):
                ambiguous.add(name)
    return Survey(shapes, dates, ambiguous)


def misread(surveys: Iterable[Survey], columns: Columns) -> bool:
    """Whether `datasets` could load other values from JSONL than these rows have."""
    return any(each.dates or any(columns.get(name) == "json" for name in each.ambiguous) for each in surveys)


def columns_for(surveys: Iterable[Survey], *, binary: bool) -> Columns:
    """One schema that every row fits without loss."""
    added: dict[str, set[Shape]] = {}
    for found in surveys:
        for name, shapes in found.shapes.items():
            added.setdefault(name, set()).update(shapes)
    if len(added) > _MOST_COLUMNS:
        raise RefusedError(f"the chat rows have over {_MOST_COLUMNS} different columns: export with --format warc")
    columns: Columns = dict.fromkeys(COLUMNS, "string")
    columns |= {name: shapes.pop() if len(shapes) == 1 else "json" for name, shapes in sorted(added.items())}
    return columns | ({BYTES: "binary"} if binary else {})
