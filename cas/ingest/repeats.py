"""Finding the staged records that the store already has: by index key first, then by comparing the records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from pyroaring import BitMap

from cas.core.errors import RefusedError
from cas.core.ids import ObjectId, SegmentRoot
from cas.core.index_keys import SUBJECT_SIZE, IndexKeys, identity
from cas.core.records import Record
from cas.core.sets import POSITION_MASK, Members, address, by_segment, lift, union
from cas.ingest.readers.metadata import UNREAD
from cas.parallel.pool import Jobs, mapper_for
from cas.store import graph
from cas.store.folder import Folder
from cas.store.index.key_file import KeyFile
from cas.store.index.sorted_arrays import as_numbers, sort_keys
from cas.store.naming import path_of
from cas.store.segment import SegmentFile
from cas.store.staging import Staged
from cas.store.transaction import Transaction
from cas.store.view import Part, View, read_parts

_COMPARED_AT_ONCE = 100_000
_FEW = 1000

Origins = Mapping[ObjectId[Any], object]  # those that are not stored yet


class _Row(NamedTuple):
    """A repeat must agree in subject and licence, since skipping it would hide those from rules and the gate."""

    name: str | int | None
    subject: bytes | None
    license: str | None
    rest: int  # a hash of a table's other columns


def _row_of(record: Record) -> _Row:
    subject = record["subject"][:SUBJECT_SIZE] if "subject" in record else None  # the part every format has
    rest = 0 if path_of(record) else hash((record.get("meta"), record.get("time")))
    return _Row(record.get("row"), subject, record.get("license"), rest)


def _sameness(record: Record, origin: Mapping[str, object]) -> object:
    return identity(record), origin.get("source"), origin.get("vantage")


def _equal_records(view: View, keys: Iterable[int]) -> Iterator[list[int]]:
    """The records with these index keys, in groups of two or more that are the same capture or row."""
    suspects = sorted(keys)
    for start in range(0, len(suspects), _COMPARED_AT_ONCE):
        found = view.lookup(key.to_bytes(8) for key in suspects[start : start + _COMPARED_AT_ONCE])
        groups = defaultdict(list)
        for at, entry in view.records(found):
            groups[_sameness(entry.record, view.object(entry.record["origin"]))].append(at)
        yield from (group for group in groups.values() if len(group) > 1)


def _refuse(row: object, how: str) -> NoReturn:
    raise RefusedError(
        f"the row {row} is in the source already, {how}, and a record never changes: add the file under a new"
        " --source, and take the old rows out with `prov remove --source NAME`"
    )


class _Comparison(NamedTuple):
    """What a worker needs to read any record of a transaction."""

    folder: Folder
    roots: Sequence[SegmentRoot]
    counts: Sequence[int]
    staged: Mapping[int, SegmentFile]
    origins: dict[ObjectId[Any], Any]  # the new ones, and those read so far
    key_files: Sequence[KeyFile]
    first: int  # the address at which the batch starts

    def _rows(self, members: Members) -> dict[int, tuple[object, _Row]]:
        found = {}
        for number, positions in by_segment(members):
            file = self.staged.get(number) or self.folder.segment(self.roots[number], self.counts[number])
            for at, entry, _ in read_parts([Part(number, file, positions)]):
                if (origin := entry.record["origin"]) not in self.origins:
                    self.origins[origin] = self.folder.object(origin)
                found[at] = _sameness(entry.record, self.origins[origin]), _row_of(entry.record)
        return found

    def of_segment(self, task: tuple[int, Staged, BitMap]) -> tuple[Members, Members, Members]:
        """Compare a segment's suspects with the records that have their key, oldest first, until one is the same."""
        number, staged, positions = task
        keys, holders = as_numbers(staged.keys()[1]), defaultdict[int, list[int]](list)
        wanted = sorted({keys[position] for position in positions})
        for file in self.key_files:
            for key, addresses in file.matches(wanted):
                holders[key] += addresses
        waiting, turn = self._rows(lift(number, positions)), 0
        again, originals, outdated = Members(), Members(), Members()
        while pairs := [(at, of) for at in waiting if (of := holders[keys[at & POSITION_MASK]][turn]) < at]:
            rows, unmatched = self._rows(Members(earlier for _, earlier in pairs)), {}
            for at, earlier in pairs:
                (sameness, row), (other, held) = waiting[at], rows[earlier]
                if sameness != other:
                    unmatched[at] = waiting[at]
                    continue
                _check_same_terms(held, row)
                again.add(at)
                originals.add(earlier)
                if row.rest != held.rest and earlier < self.first:
                    outdated.add(earlier)
            waiting, turn = unmatched, turn + 1
        return again, originals, outdated


def among(
    transaction: Transaction, batch: list[Staged], numbers: range, suspects: Members, origins: Origins, jobs: Jobs
) -> tuple[Members, Members, Members]:
    """The repeats in the batch that was added last, the records that they repeat, and those whose metadata differs."""
    if not suspects:
        return Members(), Members(), Members()
    staged = {number: transaction.segment(number) for number in range(transaction.index.indexed()[0], numbers.stop)}
    known = transaction.roots, transaction.counts, staged, dict(origins), transaction.key_files
    compare = _Comparison(transaction.folder, *known, address(numbers.start))
    tasks = ((number, batch[number - numbers.start], positions) for number, positions in by_segment(suspects))
    results = mapper_for(transaction.folder.near_index(jobs), len(suspects))(compare.of_segment, tasks)
    again, originals, outdated = map(union, zip(*results, strict=True))
    return again, originals, outdated


def _check_same_terms(held: _Row, row: _Row) -> None:
    if row.subject not in (None, held.subject):
        _refuse(row.name, "without this subject")
    if row.license not in (None, held.license):
        _refuse(row.name, "without this license")
    if row.license is None and (held.license or "").startswith(UNREAD):
        _refuse(row.name, "with a licence that was not read")


def twins(view: View, batches: Iterable[Staged]) -> Iterator[list[int]]:
    """The addresses of each of these records that the store has more than once, as it may after a join."""
    shared: set[int] = set()
    for staged in batches:
        holders = Counter[int]()
        for key, found in view.matches(sort_keys(as_numbers(staged.keys()[1]))):
            holders[key] += len(found)
        shared.update(key for key, count in holders.items() if count > 1)
    return _equal_records(view, shared)


def _body_keys(secret: bytes, parts: list[Part]) -> bytes:
    body = IndexKeys(secret).body
    return b"".join([body(entry.record["body"]) for _, entry, _ in read_parts(parts) if "row" in entry.record])


def refuse_late_urls(view: View, new: Members, jobs: Jobs) -> None:
    """Refuse a row that is stored without a URL and now comes with one: a takedown would miss the first copy."""
    located = view.verdicts("located", new).get(("yes", "declared"))
    if (
        located
        and len(located) <= _FEW
        and view.lookup(map(partial(_body_keys, view.secret), view.parts(located))) <= new
    ):
        return  # no stored record has these texts; for a small add, that is quicker to ask than to parse the sets
    for source, rows in view.values("source", located).items() if located else ():
        bare = rows and view.found("source", source) - view.found("located") - new - graph.derived(view)
        if not (bare := bare - view.erased - view.members("store", "removed")):
            continue
        smaller = min(rows, bare, key=len)
        alike = view.lookup(mapper_for(jobs, len(smaller))(partial(_body_keys, view.secret), view.parts(smaller)))
        if not (alike.intersect(rows) and alike.intersect(bare)):
            continue
        held = {(entry.record.get("row"), entry.record.get("body")) for _, entry in view.records(alike & bare)}
        for _, entry in view.records(alike & rows):
            if (entry.record["row"], entry.record["body"]) in held:
                _refuse(entry.record["row"], "without this URL")
