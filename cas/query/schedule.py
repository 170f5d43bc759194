"""A run's plan as arithmetic: which documents lie in which step, and the other way round.

A plan's documents are numbered. Its stream is a row of entries, each a document's number and a length in tokens, which
is cut into sequences of one length; a step takes the next `batch_size` of them. Steps count from 1, so the weights of
step N have seen the steps up to N. A run that reads rows has entries and sequences of length 1.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from blake3 import blake3
from pyroaring import BitMap

from cas.core import refs
from cas.core.errors import DamagedError, InputError
from cas.core.sets import Members
from cas.query.places import Place, Places, little_endian
from cas.snapshots.order import TRAIN, Order
from cas.store.transaction import Transaction
from cas.store.view import View

STRETCH = 1 << 17  # entries, at most


class Entry(NamedTuple):
    document: int
    start: int  # in the stream; below 0 if it began before the plan's first step
    end: int


class Piece(NamedTuple):
    """Entries that follow each other in one stretch."""

    stretch: int
    documents: Sequence[int]
    starts: list[int]  # and then the end of the last


def _malformed() -> DamagedError:
    return DamagedError("a run's plan does not add up: run `prov verify`, and tell its signer")


def _integers(data: bytes) -> "array[int]":
    return little_endian(array("I", data))


class Numbering:
    """Between addresses and the numbers of a stored set's members, which no join changes."""

    def __init__(self, view: View, stored: refs.StoredSet) -> None:
        self._order = Order(view, {"seed": None, "layers": [(stored, 1)]})

    def numbers(self, members: Members) -> BitMap:
        return BitMap(self._order.slots(members)[1])

    def addresses(self, numbers: Iterable[int]) -> list[int]:
        try:
            return self._order.records(list(numbers))
        except IndexError:
            raise _malformed() from None


class FileNumbering:
    """The same for a Megatron run, whose numbers count the slots of its token files."""

    def __init__(self, view: View, files: list[tuple[str, str]]) -> None:
        self._files, self._places = files, {export: Places(view, export) for export, _ in files}
        try:
            slots = (self._places[export].shards[name]["slots"] for export, name in files)
            self.firsts = [0, *accumulate(stop - start for _, start, stop in slots)]
            if self.firsts[-1] > 1 << 32 or not all("tokenizer" in each.entry for each in self._places.values()):
                raise _malformed()
        except KeyError:
            raise _malformed() from None

    def numbers(self, members: Members) -> BitMap:
        firsts = {(export, name): first for (export, name), first in zip(self._files, self.firsts, strict=False)}
        return BitMap(
            firsts[export, name] + offset
            for export, places in self._places.items()
            for _, name, offset in places.offsets(members)
            if (export, name) in firsts
        )

    def places(self, numbers: Iterable[int]) -> Iterator[tuple[str, Place]]:
        """Each with its export."""
        for number in numbers:
            if number >= self.firsts[-1]:
                raise _malformed()
            export, name = self._files[file := bisect_right(self.firsts, number) - 1]
            yield export, self._places[export].at(name, number - self.firsts[file])

    def addresses(self, numbers: Iterable[int]) -> list[int]:
        return [place.at for _, place in self.places(numbers)]


class Schedule:
    def __init__(self, view: View, plan: refs.Plan, split: str = TRAIN) -> None:
        if split not in plan["streams"]:
            raise InputError(f"the run has no split {split!r}: choose from {', '.join(plan['streams'])}")
        self.plan, self._view, self._stream = plan, view, plan["streams"][split]
        self.batch_size, self.length = plan["batch_size"], plan["sequence_length"]
        first = plan["start"] + 1 if split == TRAIN else 1
        self.steps = range(first, first + self._stream["steps"])
        self._starts = list(accumulate((n for _, n in self._stream["stretches"]), initial=-self._stream["skip"]))
        self._loaded: tuple[int, Sequence[int], list[int]] = -1, (), []

    @cached_property
    def numbering(self) -> Numbering | FileNumbering:
        files = self.plan.get("files")
        return FileNumbering(self._view, files) if files else Numbering(self._view, self.plan["documents"])

    def sequences(self, step: int, rank: int = 0, world_size: int = 1) -> range:
        share = self.batch_size // world_size
        first = (step - self.steps.start) * self.batch_size + rank * share
        return range(first, first + share)

    def step_of(self, sequence: int) -> int:
        return self.steps.start + sequence // self.batch_size

    def holding(self, entry: Entry) -> range:
        """The sequences that hold part of an entry."""
        last = min(-(-entry.end // self.length), len(self.steps) * self.batch_size)
        return range(max(entry.start, 0) // self.length, last)

    def stretch(self, number: int) -> refs.Stretch:
        stretch = self._view.folder.object(self._stream["stretches"][number][0])  # past the view, which would keep it
        if len(stretch["documents"]) != len(stretch["lengths"]) or len(stretch["lengths"]) % 4:
            raise _malformed()
        return stretch

    def entries(self, sequences: range) -> Iterator[Entry]:
        """Those that lie in these sequences, in order."""
        for _, documents, starts in self.pieces(sequences):
            yield from map(Entry, documents, starts, starts[1:])

    def pieces(self, sequences: range) -> Iterator[Piece]:
        at, stop = sequences.start * self.length, min(sequences.stop * self.length, self._starts[-1])
        while at < stop:
            if (number := bisect_right(self._starts, at) - 1) != self._loaded[0]:
                stretch = self.stretch(number)
                starts = list(accumulate(_integers(stretch["lengths"]), initial=self._starts[number]))
                if starts[-1] != self._starts[number + 1]:
                    raise _malformed()
                self._loaded = number, _integers(stretch["documents"]), starts
            _, documents, starts = self._loaded
            first, last = bisect_right(starts, at) - 1, min(bisect_left(starts, stop), len(documents))
            yield Piece(number, documents[first:last], starts[first : last + 1])
            at = starts[last]

    def places(self, documents: BitMap) -> Iterator[Entry]:
        """Every entry of these documents, in order."""
        if not documents:
            return
        import numpy as np

        wanted = np.zeros(documents.max() + 2, bool)
        wanted[np.asarray(documents.to_array())] = True
        for number, start in enumerate(self._starts[:-1]):
            numbers, lengths = self._columns(number)
            if len(found := np.flatnonzero(wanted.take(numbers, mode="clip"))):
                ends = np.cumsum(lengths, dtype=np.int64)[found] + start
                yield from map(Entry, numbers[found].tolist(), (ends - lengths[found]).tolist(), ends.tolist())

    def columns(self) -> Iterator[tuple[Any, Any]]:
        """The whole stream, as NumPy arrays of documents and of lengths."""
        return map(self._columns, range(len(self._stream["stretches"])))

    def _columns(self, number: int) -> tuple[Any, Any]:
        import numpy as np

        stretch = self.stretch(number)
        lengths = np.frombuffer(stretch["lengths"], "<u4")
        if lengths.sum(dtype="i8") != self._stream["stretches"][number][1] or not lengths.all():
            raise _malformed()
        return np.frombuffer(stretch["documents"], "<u4"), lengths


def adds_up(plan: refs.Plan, view: View) -> bool:
    """For `verify`: each stretch has its stated tokens, and names only documents that the plan has."""
    for split in plan["streams"]:
        schedule = Schedule(view, plan, split)
        for documents, _ in schedule.columns():
            schedule.numbering.addresses([int(documents.max())])
    return True


class NewStream:
    """Gathers a stream's entries, before the store is locked."""

    def __init__(self, skip: int = 0) -> None:
        self._documents, self._lengths, self._skip = bytearray(), bytearray(), skip
        self.tokens, self._cuts = -skip, [0]

    def extend(self, documents: Any, lengths: Any) -> None:
        """With NumPy arrays. Entries of length 0 are left out."""
        self._documents += documents[lengths > 0].astype("<u4").tobytes()
        self._lengths += lengths[lengths > 0].astype("<u4").tobytes()
        self.tokens += int(lengths.sum(dtype="i8"))

    def end_window(self) -> None:
        """End a stretch here, unless it would be tiny. A reader fetches a stretch at a time."""
        if len(self._lengths) - self._cuts[-1] >= 4 * STRETCH // 64:
            self._cuts.append(len(self._lengths))

    def digest(self, salt: bytes) -> str:
        return blake3(salt).update(self._documents).update(self._lengths).hexdigest()

    def stored(self, transaction: Transaction, steps: int) -> refs.Stream:
        stretches, size = [], len(self._lengths)
        cuts = [at for start, stop in pairwise([*self._cuts, size]) for at in range(start, stop, 4 * STRETCH)]
        for start, stop in pairwise([*cuts, size]):
            documents, lengths = (bytes(each[start:stop]) for each in (self._documents, self._lengths))
            stretch = refs.Stretch(documents=documents, lengths=lengths)
            stretches.append((transaction.put_object(stretch), sum(_integers(lengths))))
        return {"steps": steps, "skip": self._skip, "stretches": stretches}
