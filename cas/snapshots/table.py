"""The table `documents`, in Arrow: the cached columns of records, joined with what findings and the gate say now."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from cas.core.errors import InputError
from cas.core.names import COLUMNS
from cas.core.sets import Members
from cas.core.vocabulary import Signal
from cas.parallel.pool import Jobs
from cas.recipes.links import addresses_of
from cas.recipes.scores import ScoreReader, makers
from cas.rights.gate import decide, failures
from cas.snapshots.attribution import Attribution, Attributions
from cas.snapshots.grouping import findings_among, group_by_findings
from cas.store.columns import KINDS, Column, nullable, read_columns, whole
from cas.store.view import View

META = "meta"
_MOST_KEYS = 2_000  # in one query: each takes memory for every row

Path = tuple[str, ...]  # a column's name and, under `meta`, its keys, as `fold` gives them
Groups = Iterable[tuple[Any, Members]]  # values, each with the records that have it


def fold(names: Iterable[str]) -> Path:
    """Names as SQL compares them. It has no empty name, and none with a null character."""
    return tuple(name.encode().lower().decode().replace("\0", "") or "_" for name in names)


def overlap(one: Path, other: Path) -> bool:
    """Whether they are the same column, or one holds the other."""
    return one[: len(other)] == other[: len(one)]


class _Findings:
    """The columns that change without a new record. Each is a few values, and a set for each."""

    def __init__(self, view: View, members: Members, purpose: str) -> None:
        self.view, self.members, self.purpose = view, members, purpose

    @cached_property
    def attributions(self) -> Mapping[Attribution, Members]:
        return Attributions(self.view, self.members).groups(self.members)

    @cached_property
    def reasons(self) -> Groups:
        decision = decide(self.view, self.members, purpose=self.purpose)
        evidence = decision.admitted & self.view.found("role")
        return [*decision.by_first_reason().items(), ("evidence", evidence), (None, decision.admitted - evidence)]

    def failed(self) -> Groups:
        left = self.members
        for step, of in failures(self.view, self.members).items():
            yield step, of & left
            left = left - of
        yield None, left

    def values(self, signal: Signal) -> Groups:
        groups = group_by_findings(self.members, findings_among(self.view, [signal], self.members))
        return ((sorted(value for _, value in findings), of) for findings, of in groups.items())


_JOINED: dict[str, tuple[Any, Callable[[_Findings], Groups]]] = {
    "source": (pa.string(), lambda found: ((each.source or None, of) for each, of in found.attributions.items())),
    "license": (pa.string(), lambda found: ((each.license, of) for each, of in found.attributions.items())),
    "language": (pa.string(), lambda found: (("+".join(each) or None, of) for each, of in found.values("language"))),
    "eligible": (pa.bool_(), lambda found: ((reason is None, of) for reason, of in found.reasons)),
    "reason": (pa.string(), lambda found: found.reasons),
    "failed": (pa.string(), _Findings.failed),
    "tags": (pa.list_(pa.string()), lambda found: found.values("tag")),
}


def spread(addresses: NDArray[np.uint64], kind: Any, groups: Groups) -> Any:
    """A column from a few values. Each address is in one of the groups."""
    values, codes = list[Any](), np.zeros(len(addresses), np.int32)
    for value, members in groups:
        codes[np.searchsorted(addresses, addresses_of(members))] = len(values)
        values.append(value)
    distinct, step = pa.array(values, kind), 1 << 16
    return pa.chunked_array([distinct.take(codes[at : at + step]) for at in range(0, len(codes), step)], kind)


def _as(kind: str, array: Any) -> Any:
    if kind == "text" and pa.types.is_list(array.type):
        return pa.array([None if each is None else orjson.dumps(each) for each in array.to_pylist()], pa.string())
    return array if array.type == KINDS[kind] else array.cast(KINDS[kind], safe=False)


def _merged(kind: str, arrays: Iterable[Any]) -> Any:
    return reduce(lambda first, other: first.fill_null(other), (_as(kind, array) for array in arrays))


class Table(NamedTuple):
    columns: dict[str, Any]  # in the order of COLUMNS, and then the scores
    keys: list[Path]  # every metadata column, also those that were not asked for
    mixed: dict[Path, dict[str, int]]  # the columns that were made text, with how many rows have each kind of value
    scores: list[str]  # all their names


def _metadata(path: Path, held: list[tuple[Path, str, Any]], mixed: dict[Path, dict[str, int]]) -> Any:
    """One column from the arrays at and under its path, each with its kind. Its type is that of the rows at hand."""
    own, below, counts = [], defaultdict(list), defaultdict[str, int](int)
    for at, kind, array in held:
        if at != path:
            below[at[len(path)]].append((at, kind, array))
        elif count := len(array) - array.null_count:
            own.append(array)
            counts[kind] += count
    if below and set(counts) <= {"object"}:
        fields = {key: _metadata((*path, key), below[key], mixed) for key in sorted(below)}
        if path == (META,):
            return pa.table(fields).to_struct_array()
        # An object is NULL in the rows that have none of its keys, unless it is there and empty.
        present = [array.is_valid().to_numpy(zero_copy_only=False) for at, _, array in held]
        absent = pa.array(~np.logical_or.reduce(present))
        arrays = [pa.chunked_array(each).combine_chunks() for each in pa.table(fields).columns]
        return pa.StructArray.from_arrays(arrays, list(fields), mask=absent)
    if not own:
        return pa.nulls(len(held[0][2]))
    if len(counts) == 1:
        return _merged(next(iter(counts)), own)
    if set(counts) == {"integer", "number"}:
        return _merged("number", own)
    mixed[path] = dict(counts)
    return _merged("text", own)


def documents_table(view: View, members: Members, wanted: Collection[Path], purpose: str, jobs: Jobs = None) -> Table:
    """One row for each of these records, none of them erased, with the wanted columns. The empty path wants all."""
    paths: dict[Column, Path] = {}
    chosen: set[Column] = set()

    def is_wanted(column: Column) -> bool:
        if column not in paths:
            paths[column] = fold(column.path)
            offered = column.path[0] in COLUMNS and column.path[0] not in _JOINED
            if offered and any(overlap(paths[column], each) for each in wanted):
                chosen.add(column)
        return column in chosen and len(chosen) <= _MOST_KEYS

    names = [name for name in COLUMNS if any(overlap((name,), each) for each in wanted)]
    reads = read_columns(view, members, is_wanted, view.members("store", "removed"), jobs)
    if len(chosen) > _MOST_KEYS:
        raise InputError(f"the metadata has over {_MOST_KEYS:,} columns: name those that you need, such as meta.title")
    findings, addresses, columns = _Findings(view, members, purpose), addresses_of(members), {}
    mixed: dict[Path, dict[str, int]] = {}
    for name in names:
        if name in _JOINED:
            kind, groups = _JOINED[name]
            columns[name] = spread(addresses, kind, groups(findings))
        elif name != META:
            columns[name] = whole(reads, Column((name,)))
        elif keys := sorted((column for column in chosen if column.kind), reverse=True):
            held = [(paths[column], column.kind, whole(reads, column)) for column in keys]
            columns[name] = _metadata((META,), held, mixed)
    scores, reader = makers(view), ScoreReader(view, members, addresses)
    for name in sorted(scores):
        if any(overlap(fold([name]), each) for each in wanted):
            values = reader.column(name, scores[name])
            columns[name] = nullable(values, ~np.isnan(values))
    return Table(columns, sorted({path for path in paths.values() if path[0] == META}), mixed, sorted(scores))
