"""Rows without an id are known by their position, which an edit shifts. These are repeats all the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from blake3 import blake3
from pyroaring import BitMap

from cas.core.records import Record
from cas.core.sets import Members, address, runs_in
from cas.ingest.file_rows import ByFile, Run, equals_of, spans
from cas.ingest.recording import Recorded
from cas.parallel.pool import Jobs, mapper_for
from cas.store.naming import has_id
from cas.store.staging import Workspace, restage
from cas.store.transaction import Transaction
from cas.store.view import View


class Shifted(NamedTuple):
    batches: list[Recorded]  # without those rows
    runs: list[Run]  # the stored records that they repeat


def content_of(record: Record) -> bytes:
    """A digest of all that a row says, but for its id."""
    said = [record.get(field) for field in ("body", "url", "time", "subject", "license", "meta")]
    return blake3(ascii(said).encode()).digest(16)


def _unmatched(view: View, batches: Sequence[Recorded], held: ByFile) -> dict[bytes, list[tuple[int, list[int]]]]:
    """By file, each batch's rows that no record has the identity of. The records that do are taken out of `held`."""
    found = defaultdict(list)
    for index, batch in enumerate(batches):
        if not (batch.staged and (files := [each for each in spans(batch) if each[0] in held])):
            continue
        if (number := view.numbers.get(batch.staged.file.root)) is not None:
            for file, rows in files:
                held[file].remove_range(address(number, rows.start), address(number, rows.stop))
            continue
        among = Members(at for file, _ in files for at in held[file]) if files[1:] else held[files[0][0]]
        equals = equals_of(view, batch, among)
        for file, rows in files:
            held[file] -= Members(at for row in rows for at in equals[row])
            if rest := [row for row in rows if not equals[row]]:
                found[file].append((index, rest))
    return found


def _pairs(view: View, held: Members, staged: Sequence[tuple[Recorded, list[int]]]) -> Iterator[tuple[int, int, int]]:
    """Each stored record without an id, with the place in `staged` and the position of one row that equals it."""
    waiting = defaultdict(list)
    for at, entry in view.records(held):
        if "row" in entry.record and not has_id(entry.record):
            waiting[content_of(entry.record)].append(at)
    for index, (batch, rows) in enumerate(staged) if waiting else ():
        assert batch.staged
        with batch.staged.file.open() as segment:
            for entry in segment.entries(rows):
                if not has_id(entry.record) and (equal := waiting.get(content_of(entry.record))):
                    yield equal.pop(), index, entry.position


def without_shifted(transaction: Transaction, batches: Sequence[Recorded], earlier: ByFile, jobs: Jobs) -> Shifted:
    """Take out of the batches the rows that their files held before, at other positions."""
    if all(batch.staged.file.root in transaction.numbers for batch in batches if batch.staged):
        return Shifted(list(batches), [])
    held = {file: of.copy() for file, of in earlier.items()}
    unwanted, runs = defaultdict[int, BitMap](BitMap), list[Run]()
    for file, rest in _unmatched(transaction, batches, held).items():
        repeated = Members()
        for at, index, position in _pairs(transaction, held[file], [(batches[index], rows) for index, rows in rest]):
            repeated.add(at)
            unwanted[rest[index][0]].add(position)
        runs += ((file, *run) for run in runs_in(repeated))
    if not unwanted:
        return Shifted(list(batches), [])
    work = partial(restage, Workspace(transaction.workers_scratch, transaction.secret))
    tasks = ((staged, rows) for index, rows in unwanted.items() if (staged := batches[index].staged))
    left = dict(zip(unwanted, mapper_for(jobs)(work, tasks), strict=True))
    return Shifted([batch._replace(staged=left.get(index, batch.staged)) for index, batch in enumerate(batches)], runs)
