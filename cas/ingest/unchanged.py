"""Reading inputs without parsing again what an earlier add has parsed.

Only a digest of every byte shows that a file is unchanged, or has only grown. Sizes and times serve the other way
round: to notice a write between the digest and the parsing, after which no memo is kept.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from blake3 import blake3

from cas.ingest.memos import Memos, Piece
from cas.ingest.readers.inputs import Input, is_url
from cas.ingest.readers.reading import Batch, Outcome, Task, Unit, run_task, settle, tasks_of, units, weight_of
from cas.ingest.readers.splits import ReadOptions, Report, Split
from cas.ingest.recording import Recorded
from cas.parallel.pool import Mapper

_LEAST = 32  # an input under this part of a split costs too little to be worth a memo
_CHUNKS_PER_SPLIT, _CHUNKS_PER_CHECK = 4, 12
_READ = 1 << 18
_SECOND = 10**9

Range = tuple[int, int]
Stamp = tuple[int, int, int, int]


class _Hashing(NamedTuple):
    """Some chunks of a large file, or all of a bundle."""

    unit: Unit
    ranges: Sequence[Range]


class _Hashed(NamedTuple):
    digests: dict[Range, bytes]
    stamps: list[Stamp]


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _lasting_stamp(status: os.stat_result) -> Stamp:
    """A stamp that any later write changes: this waits for the tick of the file system's clock to end."""
    tick = _SECOND // 100 if status.st_ctime_ns % _SECOND else 2 * _SECOND
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < tick:
        time.sleep((tick - age) / _SECOND)
    return _stamp(status)


def _described(files: Sequence[Input]) -> bytes:
    """All that the readers are told of the files, but for their sizes."""
    cards = {id(file.dataset): file.dataset for file in files}
    numbers = {key: number for number, key in enumerate(cards)}
    rest = [(file.path, file.name, numbers[id(file.dataset)], file[4:]) for file in files]
    return ascii((list(cards.values()), rest)).encode()


def _hash(task: _Hashing) -> _Hashed | None:
    """None if a file cannot be read, or has another size than was listed."""
    files = task.unit if isinstance(task.unit, list) else [task.unit]
    hashers, stamps = {each: blake3() for each in task.ranges}, []
    with suppress(OSError):
        for file in files:
            descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                stamps.append(_lasting_stamp(os.fstat(descriptor)))
                if stamps[-1][0] != file.size:
                    return None
                for extent, hasher in hashers.items():
                    # One byte more than a small file's size, which for some is not their length.
                    start, end = extent if file is task.unit else (0, stamps[-1][0] + 1)
                    for at in range(start, end, _READ):
                        data = os.pread(descriptor, min(_READ, end - at), at)
                        if at + len(data) != min(at + _READ, end, stamps[-1][0]):
                            return None
                        hasher.update(data)
            finally:
                os.close(descriptor)
        if isinstance(task.unit, list):
            for hasher in hashers.values():
                hasher.update(_described(files) + ascii([file.size for file in files]).encode())
        return _Hashed({extent: hasher.digest() for extent, hasher in hashers.items()}, stamps)
    return None


def _check(task: _Hashing) -> _Hashed | None:
    hashed = _hash(task)
    return hashed._replace(stamps=[]) if hashed and isinstance(task.unit, list) else hashed


def _hash_and_run(
    run: Callable[[Task], Outcome[Recorded]], both: tuple[_Hashing | None, Task | None]
) -> tuple[_Hashed | None, Outcome[Recorded] | None]:
    hashing, task = both
    hashed = _hash(hashing) if hashing else None
    outcome = None if task is None else run(task)
    if hashing and hashed:
        files = hashing.unit if isinstance(hashing.unit, list) else [hashing.unit]
        with suppress(OSError):
            if hashed.stamps == [_stamp(os.stat(file.path)) for file in files]:
                return hashed._replace(stamps=[] if files is hashing.unit else hashed.stamps), outcome
    return None, outcome


@dataclass(eq=False, repr=False)
class _Progress:
    """What is known of one file or bundle."""

    unit: Unit
    size: int
    chunk: int
    name: str | None = None  # of its memo; None if it gets none
    stamps: list[Stamp] = field(default_factory=list)  # a large file's, from before anything of it was read
    digests: dict[Range, bytes] = field(default_factory=dict)
    former: int | None = None  # its size in the memo
    recalled: list[Piece | None] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)

    def ranges(self, size: int) -> list[Range]:
        if isinstance(self.unit, list):
            return [(0, size)]
        return [(start, min(start + self.chunk, size)) for start in range(0, size, self.chunk)]

    def take(self, hashed: _Hashed | None) -> None:
        if hashed and hashed.stamps == self.stamps:
            self.digests |= hashed.digests
        else:
            self.name = None

    def digest(self, size: int) -> bytes:
        described = b"" if isinstance(self.unit, list) else _described([self.unit])
        return blake3(b"".join([*map(self.digests.__getitem__, self.ranges(size)), described])).digest()

    def known(self, number: int, extent: str | None) -> Piece | None:
        piece = self.recalled[number] if number < len(self.recalled) else None
        return piece if piece and extent == piece.extent and (extent or self.former == self.size) else None


def _begin(unit: Unit, options: ReadOptions, memos: Memos) -> _Progress:
    files = unit if isinstance(unit, list) else [unit]
    found = _Progress(unit, sum(file.size or 0 for file in files), -(-options.sizes.split // _CHUNKS_PER_SPLIT))
    worth = len(files) > _LEAST or sum(map(weight_of, files)) * _LEAST >= options.sizes.split
    if worth and not any(is_url(file.path) for file in files):
        with suppress(OSError):
            found.stamps = [] if unit is files else [_lasting_stamp(os.stat(files[0].path))]
            found.name = memos.name(files[0].path, options)
            former = memos.size(found.name)
            if former is not None and (former == found.size or (unit is not files and former < found.size)):
                found.former = former
    return found


def _recall(every: list[_Progress], options: ReadOptions, mapper: Mapper, memos: Memos) -> None:
    """Hash what has a memo, and open the memos that fit."""
    checks = [
        (each, _Hashing(each.unit, ranges[start : start + _CHUNKS_PER_CHECK]))
        for each in every
        if each.former is not None and (ranges := each.ranges(each.former))
        for start in range(0, len(ranges), _CHUNKS_PER_CHECK)
    ]
    for number, hashed in enumerate(mapper(_check, (task for _, task in checks)) if checks else ()):
        checks[number][0].take(hashed)
    for each in every:
        if each.name and each.former is not None:
            each.recalled = memos.recall(each.name, options, each.digest(each.former))


class _Turn(NamedTuple):
    """What the driver does next: take a recalled piece, or else a worker's answer."""

    of: _Progress
    extent: str | None = None
    piece: Piece | None = None


def _plan(
    each: _Progress, options: ReadOptions, cleanup: ExitStack, turns: deque[_Turn]
) -> Iterator[tuple[_Hashing | None, Task | None]]:
    """The tasks that have to be run. Each hashes its share of the file, while that is in memory anyway."""
    if each.recalled and each.former == each.size and all(each.recalled):
        turns += (_Turn(each, piece=piece) for piece in each.recalled)
        each.name = None  # the memo stays as it is
        return
    # A bundle has no stamps that could tie the digest of the check to what is parsed now.
    waiting = deque(extent for extent in each.ranges(each.size) if extent not in each.digests or not each.stamps)
    reached = 0
    for number, task in enumerate(tasks_of(each.unit, options, cleanup)):
        extent = task.extent() if each.name and isinstance(task, Split) else None
        reached += task.size if isinstance(task, Split) else each.size + 1
        piece = each.known(number, extent)
        if piece and extent and isinstance(task, Split):
            piece.results[0][0].consumed = task.size  # its share of a compressed file changes as that grows
        turns.append(_Turn(each, extent, piece))
        if not piece:
            ranges = []
            while waiting and waiting[0][0] < reached:
                ranges.append(waiting.popleft())
            yield _Hashing(each.unit, ranges) if each.name else None, task
    if waiting and each.name:
        turns.append(_Turn(each))
        yield _Hashing(each.unit, list(waiting)), None


def read_changed(
    inputs: Sequence[Input],
    options: ReadOptions,
    work: Callable[[Batch], Recorded],
    mapper: Mapper,
    memos: Memos,
    last: Callable[[], object],
) -> Iterator[tuple[Report, Recorded]]:
    """What `read_batches` gives, but with the store's own segments for what is unchanged.

    `last` is called when all tasks have been handed out.
    """
    every = [_begin(unit, options, memos) for unit in units(inputs, options)]
    _recall(every, options, mapper, memos)
    run, turns, expected = partial(run_task, options, work), deque[_Turn](), 0

    def tasks() -> Iterator[tuple[_Hashing | None, Task | None]]:
        for each in every:
            yield from _plan(each, options, cleanup, turns)
        last()

    def recalled() -> Iterator[tuple[Report, Recorded]]:
        nonlocal expected
        while turns and (piece := turns[0].piece):
            turns.popleft().of.pieces.append(piece)
            expected = piece.stopped
            yield from piece.results

    with ExitStack() as cleanup:
        for hashed, outcome in mapper(partial(_hash_and_run, run), tasks()):
            yield from recalled()
            each, extent, _ = turns.popleft()
            each.take(hashed)
            if outcome:
                results, expected = settle(outcome, expected, partial(mapper, run))
                each.pieces.append(Piece(extent, expected, results))
                yield from results
        yield from recalled()
    for each in every:
        if each.name and _is_as_it_was(each):
            memos.keep(each.name, options, each.digest(each.size), each.size, each.pieces)


def _is_as_it_was(each: _Progress) -> bool:
    """The driver reads a large file too, to plan it."""
    with suppress(OSError):
        return isinstance(each.unit, list) or each.stamps == [_stamp(os.stat(each.unit.path))]
    return False
