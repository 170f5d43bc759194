"""The reading side of `add`: from the user's arguments to batches of items, on as many workers as there are.

Files are planned into splits, which depend only on the input. A worker reads one split, or a bundle of small files,
and cuts what it finds into batches. It knows nothing of the store.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from cas.core.errors import InputError
from cas.ingest.readers import splits
from cas.ingest.readers.formats import plan, plan_pipe
from cas.ingest.readers.inputs import Input, printable, resolve
from cas.ingest.readers.item import Item
from cas.ingest.readers.splits import Origin, RangedSplit, Reading, ReadOptions, Report, Skipped, Split, Unreadable
from cas.ingest.readers.streams import COMPRESSED_SUFFIXES
from cas.parallel.pool import Mapper

__all__ = ["Batch", "Input", "Origin", "ReadOptions", "Report", "Skipped", "read_batches", "resolve"]

T = TypeVar("T")
Task = Split | list[Input]
Unit = Input | list[Input]  # a file that is planned by itself, or a bundle of small ones


_BUNDLE_FILES = 5_000
_PACKED = (*COMPRESSED_SUFFIXES, ".parquet", ".wacz")


class Batch(NamedTuple):
    origin: Origin
    items: Iterator[Item]  # may be empty


@dataclass(eq=False, repr=False)
class Outcome(Generic[T]):
    results: list[tuple[Report, T]]
    error: InputError | None = None  # not raised yet: the split may have begun at a false record boundary
    ranged: RangedSplit | None = None
    began: int | None = None
    stopped: int | None = None


def read_batches(
    inputs: Iterable[Input], options: ReadOptions, work: Callable[[Batch], T], mapper: Mapper = map
) -> Iterator[tuple[Report, T]]:
    """Call `work` on each batch, inside `mapper`'s workers, and yield the results in input order."""
    run = partial(run_task, options, work)
    expected = 0
    with ExitStack() as cleanup:
        tasks = (task for unit in units(inputs, options) for task in tasks_of(unit, options, cleanup))
        for outcome in mapper(run, tasks):
            results, expected = settle(outcome, expected, partial(mapper, run))
            yield from results


def settle(
    outcome: Outcome[T], expected: int, again: Callable[[list[Task]], Iterable[Outcome[T]]]
) -> tuple[list[tuple[Report, T]], int]:
    """A task's results, and where the next split of its archive has to begin. `expected` is where this one had to."""
    split = outcome.ranged
    if split and not split.exact and outcome.began != expected:
        if expected >= (split.end or 0):  # the previous record reaches past this split
            return [], expected
        (outcome,) = again([replace(split, start=expected, exact=True)])
    if outcome.error:
        raise outcome.error
    if split and split.end:
        # Progress follows the bytes really read, scaled because a WACZ's member is only part of its file.
        began = split.start if split.exact else expected
        expected = outcome.stopped or split.file.size or 0
        for report, _ in outcome.results:
            report.consumed = 0
        outcome.results[-1][0].consumed = (expected - began) * split.size // (split.end - split.start)
    return outcome.results, expected


def units(inputs: Iterable[Input], options: ReadOptions) -> Iterator[Unit]:
    bundle: list[Input] = []
    held = 0
    for file in inputs:
        if options.in_place and printable(file.path) != file.path:
            raise InputError(f"{file.label} cannot be added in place: its name is not UTF-8; rename it")
        weight = weight_of(file)
        small = file.size is not None and weight <= options.sizes.split
        if bundle and (not small or held + weight > options.sizes.split or len(bundle) == _BUNDLE_FILES):
            yield bundle
            bundle, held = [], 0
        if small:
            bundle.append(file)
            held += weight
        else:
            yield file
    if bundle:
        yield bundle


def weight_of(file: Input) -> int:
    """A guess of its size once decoded."""
    return (file.size or 0) * (splits.COMPRESSION_RATIO if file.name.lower().endswith(_PACKED) else 1)


def tasks_of(unit: Unit, options: ReadOptions, cleanup: ExitStack) -> Iterable[Task]:
    if isinstance(unit, list):
        return [unit]
    return plan_pipe(unit, options, cleanup) if unit.size is None else plan(unit, options)


def run_task(options: ReadOptions, work: Callable[[Batch], T], task: Task) -> Outcome[T]:
    reading = Reading(options)
    outcome: Outcome[T] = Outcome([])
    if isinstance(task, Split):
        parts: Iterable[Split] = [task]
    else:
        alone = options._replace(relay=False)
        parts = chain.from_iterable(plan(file, alone, divide=False) for file in task)
    try:
        outcome.results = _Cutter(parts, reading).run(work)
    except InputError as error:
        outcome.error = error
    if isinstance(task, RangedSplit):
        outcome.ranged, outcome.began, outcome.stopped = task, reading.began, reading.stopped
    return outcome


class _Cutter:
    """Cuts the items of successive splits into batches, where the origin changes or a batch is full."""

    def __init__(self, parts: Iterable[Split], reading: Reading) -> None:
        self._reading = reading
        self._stream = self._flatten(parts)
        self._next = next(self._stream, None)
        self._origin, self._label = Origin(), ""
        self._path: str | None = None

    def _flatten(self, parts: Iterable[Split]) -> Iterator[Split | Item]:
        for split in parts:
            yield split
            try:
                yield from split.items(self._reading)
            except Unreadable as damage:  # the file could not be opened
                self._reading.skip(split.file, 0, None, damage)

    def run(self, work: Callable[[Batch], T]) -> list[tuple[Report, T]]:
        results = []
        while self._next is not None:
            report = self._reading.report = Report()
            if isinstance(self._next, Split):
                self._origin = self._next.origin
            else:
                report.files.append(self._label)
                report.starts.append((self._path, 0))
            items = self._batch(report)
            result = work(Batch(self._origin, items))
            if next(items, None) is not None:
                raise RuntimeError("work() must read its batch to the end")
            results.append((report, result))
        return results

    def _batch(self, report: Report) -> Iterator[Item]:
        first, self._next = self._next, None
        sizes = self._reading.options.sizes
        count, room = 0, 2 * sizes.split  # loose, so that a usual split is one batch
        for entry in chain([first], self._stream):
            if isinstance(entry, Item):
                if count == sizes.batch or room <= 0:
                    self._next = entry
                    return
                count, room = count + 1, room - len(entry.body or b"")
                yield entry
            elif entry is not None:
                if entry.origin != self._origin:
                    self._next = entry
                    return
                self._label = entry.file.label
                report.files.append(self._label)
                is_passing = entry.file.size is None or entry.file.alias or isinstance(entry, RangedSplit)
                self._path = None if is_passing else entry.file.path
                report.starts.append((self._path, count))
                report.consumed += entry.size
