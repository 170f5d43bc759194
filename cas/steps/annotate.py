"""`annotate`: scores from a table that was made elsewhere. Every dataset can select by them."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from math import isinf, isnan, nan
from os import fspath
from typing import Any

import numpy as np

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.index_keys import id_key
from cas.core.names import COLUMNS, MOST_SCORES, check_name, score_name
from cas.core.sets import Members
from cas.ingest.readers.formats import format_of
from cas.ingest.readers.inputs import Input
from cas.ingest.readers.reading import resolve
from cas.ingest.readers.splits import Unreadable
from cas.recipes import datasets
from cas.recipes.links import Addresses, Links, members_at, places_in
from cas.recipes.results import results_of
from cas.recipes.scores import Numbers, put_scores
from cas.recipes.selections import stale_selection
from cas.rights.giving_way import giving_way, unless_erased
from cas.steps.evaluation_set import WHOLE_ROWS, table_entries
from cas.store import graph
from cas.store.storage.disk import unique_name
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View, is_hex_id

_AT_ONCE = 100_000  # rows
_SHORTEST_ID = 12  # hex digits, as `prov ls` prints them; a shorter one is more likely the table's own
_KEYS = ("id", "url")
_BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|true|false")
_WITH_COMMA = re.compile(r"[-+]?\d+,\d+(?:e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_ROW_NUMBERS = re.compile(r"#\d+|unnamed: \d+|__index_level_\d+__|")  # as pandas writes them

_Row = dict[str, Any]


@dataclass
class Annotated:
    commit: str
    name: str
    matched: int  # rows
    unmatched: int
    scores: list[str]
    notices: list[str]


class _Column:
    """The numbers in one column, and what else it held."""

    def __init__(self) -> None:
        self.rows, self.values = array("Q"), array("d")
        self.other: tuple[int, object] | None = None  # the first row without a number, and its value
        self.unclear: tuple[int, object] | None = None  # the first with a value such as 1,234
        self.has_decimal_comma = False

    def take(self, row: int, given: object) -> None:
        value = given if isinstance(given, int | float | Decimal) else nan if given is None else self._read(row, given)
        if value is None or isinf(value):
            self.other = self.other or (row, given)
        elif not isnan(value):
            self.rows.append(row)
            self.values.append(float(value))

    def _read(self, row: int, given: object) -> float | None:
        text = given.strip().lower().replace("−", "-") if isinstance(given, str) else "?"
        if _WITH_COMMA.fullmatch(text):
            self.unclear = self.unclear or ((row, given) if _THOUSANDS.fullmatch(text) else None)
            self.has_decimal_comma |= not _THOUSANDS.fullmatch(text)
            return float(text.replace(",", "."))
        if _NUMBER.fullmatch(text):
            return float({"true": "1", "false": "0"}.get(text, text))
        return nan if text in _BLANK else None


def _rows(file: Input) -> Iterator[_Row]:
    format = format_of(file)

    def read(fields: dict[str, str]) -> Iterator[_Row]:
        for number, (_, _, row) in enumerate(table_entries(file, format, fields), 1):
            if not isinstance(row, dict):
                raise Unreadable(f"row {number}: {row if isinstance(row, Exception) else 'it has no columns'}")
            yield {str(name).strip().lower(): value for name, value in row.items()}

    for key in _KEYS if format in ("csv", "tsv") else ():  # naming a column finds the header below any title
        with suppress(Unreadable):
            if key in next(read({"text": key}), {}):
                return read({"text": key})
    if not (first := next(read(WHOLE_ROWS), {})).keys().isdisjoint(_KEYS):
        return read(WHOLE_ROWS)
    if not first:
        raise Unreadable("there are no rows")
    raise Unreadable(
        f"there is no column `id` or `url`, to say which document a row is about: it has {', '.join(first)}"
    )


def _records(view: View, rows: list[_Row]) -> Iterator[Members]:
    """An id names one version of a document, and a URL every fetch or import of it."""
    ids = [str(row.get("id") or "").strip().lower() for row in rows]
    urls = [str(row.get("url") or "").strip() for row in rows]
    keys = [id_key(bytes.fromhex(each)) if len(each) == 64 and is_hex_id(each) else b"" for each in ids]
    by_id = list(view.lookup_each(keys))
    by_url = view.lookup_each(
        [view.index_keys.url(url) if url and not found else b"" for url, found in zip(urls, by_id, strict=True)]
    )
    others = graph.derived(view) | view.found("role")
    for identity, url, named, located in zip(ids, urls, by_id, by_url, strict=True):
        if not (named or url) and _SHORTEST_ID <= len(identity) < 64 and is_hex_id(identity):
            named = next(iter(view.by_digest(identity, "id").values()), named)
        yield named or Members([at for at in located if at not in others])


def _chosen(columns: dict[str, _Column], scores: Sequence[str], notices: list[str]) -> dict[str, _Column]:
    wanted = [each.strip().lower() for each in scores]
    if missing := [name for name in wanted if name not in columns]:
        raise Unreadable(f"there is no column {missing[0]!r}: choose from {', '.join(columns)}")
    usable = (name for name, each in columns.items() if each.values and not _ROW_NUMBERS.fullmatch(name))
    chosen = {name: columns[name] for name in wanted or (name for name in usable if name not in COLUMNS)}
    for name, column in chosen.items():
        if stray := column.other or (None if column.has_decimal_comma else column.unclear):
            problem = "is not a number" if column.other else "could have a decimal comma or a thousands separator"
            raise Unreadable(
                f"row {stray[0]}: {str(stray[1])[:40]!r} in the column {name} {problem}. Write a plain number such as"
                " 1234.5, leave the cell empty, or name the columns to take with --score"
            )
    if not 0 < len(chosen) <= MOST_SCORES or not all(each.values for each in chosen.values()):
        raise Unreadable(f"give from 1 to {MOST_SCORES} columns of numbers, with other names than {', '.join(COLUMNS)}")
    if not wanted and (unused := [name for name in columns if name not in chosen and not _ROW_NUMBERS.fullmatch(name)]):
        notices.append(
            f"these columns hold no numbers, or have a name that `query` uses, and were left: {', '.join(unused)}"
        )
    try:
        return {score_name(name): column for name, column in chosen.items()}
    except ValueError as error:
        raise Unreadable(str(error)) from None


def _by_record(name: str, column: _Column, rows: Addresses, records: Addresses) -> tuple[Addresses, Numbers]:
    """`rows` and `records` are the pairs that matched."""
    places, held = places_in(np.asarray(column.rows, np.uint64), rows)
    order = np.argsort(records[held], kind="stable")
    rows, records, values = rows[held][order], records[held][order], np.asarray(column.values)[places[held]][order]
    repeats = np.flatnonzero(records[1:] == records[:-1])
    for at in repeats[values[repeats] != values[repeats + 1]][:1]:
        raise Unreadable(
            f"rows {rows[at]} and {rows[at + 1]} give one document different values of {name}: keep one, or tell"
            " the documents apart by their `id`"
        )
    return np.delete(records, repeats), np.delete(values, repeats)


def _with_originals(links: Links, records: Addresses, values: Numbers) -> tuple[Addresses, Numbers]:
    """A score of a whole text goes to what that was made from too, so that it outlives a redo of the steps."""
    level, of = records, values
    while (moved := (parents := links.first_parents(level)) != level).any():
        level, of = parents[moved], of[moved]
        records, values = np.concatenate([records, level]), np.concatenate([values, of])
    distinct, first = np.unique(records, return_index=True)
    return distinct, values[first]


def annotate(
    store: Store, path: PathLike, *, name: str | None = None, scores: Sequence[str] = (), message: str | None = None
) -> Annotated:
    """Record each column of numbers in a table, or only `scores`, for the documents that its `id` or `url` names.

    `name` says who or what made them.
    """
    view, identity, notices = store.writable_view(), unique_name()[:12], list[str]()
    name = identity if name is None else check_name("annotation", name)
    columns, rows, records, total, matched = defaultdict[str, _Column](_Column), array("Q"), array("Q"), 0, 0
    first_missed = 0
    files = resolve([fspath(path)])
    try:
        for table in map(_rows, files):
            while batch := list(islice(table, _AT_ONCE)):
                for row, found in zip(batch, _records(view, batch), strict=True):
                    total, matched = total + 1, matched + bool(found)
                    first_missed = first_missed or (0 if found else total)
                    rows.extend([total] * len(found))
                    records.extend(found)
                    for key, value in row.items():
                        if key not in _KEYS:
                            columns[key].take(total, value)
        chosen = _chosen(columns, [scores] if isinstance(scores, str) else scores, notices)
        pairs = np.asarray(rows, np.uint64), np.asarray(records, np.uint64)
        found_scores = {key: _by_record(key, column, *pairs) for key, column in chosen.items()}
    except Unreadable as error:
        raise InputError(f"{path}: {error}") from error
    if not matched:
        raise InputError(
            f"{path}: none of its {total:,} rows names a document in the store. `id` is a record's id, as exports and"
            " `prov ls` give it; for a table with ids of its own, add a column `url`"
        )

    def work(transaction: Transaction) -> tuple[Transaction, list[str]]:
        if not transaction.keeps_addresses(view.roots):
            raise RefusedError("the store was joined with another meanwhile, and nothing was recorded: try again")
        for dataset in transaction.datasets():  # their results carry the scores to later versions
            datasets.recipe_to_move(transaction, dataset)
        derived = members_at(pairs[1]) & graph.derived(transaction)
        whole = Links.joined(each.links.one_to_one() for each in (results_of(transaction) if derived else ()))
        erased = np.asarray(transaction.erased.to_array(), np.uint64)
        stored = {}
        for key, column in found_scores.items():
            addresses, values = _with_originals(whole, *column)
            if (live := ~places_in(erased, addresses)[1]).any():
                stored[key] = addresses[live], values[live]
        transaction.set_ref(
            refs.ANNOTATION / identity, refs.Annotation(name=name, scores=put_scores(transaction, stored))
        )
        said = message or f"Score {matched:,} documents as {name}: {', '.join(stored)}"
        for addresses, _ in stored.values():
            unless_erased(transaction, members_at(addresses))
        transaction.commit("annotate", said, files=[each.path for each in files])
        return transaction, list(stored)

    transaction, names = giving_way(store, work)
    notices += filter(None, (stale_selection(transaction, each) for each in transaction.datasets()))
    if total > matched:
        notices.append(f"the first row that names no document is row {first_missed:,}")
    return Annotated(transaction.head.hex(), name, matched, total - matched, names, notices)
