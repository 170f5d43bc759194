"""How far a run has read, and which of its plan's documents it was really given.

A reader leaves out what is withheld while it runs, and notes that in its bookmark. `pin --step` signs the bookmarks up
to that step. A document counts as left out of a sequence only if every reader of that sequence left it out.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from math import lcm
from typing import Any, Literal

from pyroaring import BitMap, FrozenBitMap

from cas.core import refs
from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError
from cas.core.ids import ObjectId
from cas.query.schedule import Schedule
from cas.snapshots.snapshot import find_snapshot
from cas.store.bookmarks import Bookmark, bookmarks
from cas.store.view import View

Fate = Literal["given", "withheld", "unread", "unknown"]
_CELLS = 1 << 20  # of the table from which spans are made; this bounds its memory


def steps_of(view: View, run: str) -> list[refs.RunStep]:
    """The steps that are pinned for a run, in order."""
    held = (view[refs.PROGRESS / name] for name in view.ref_names(refs.PROGRESS) if name.rpartition("/")[0] == run)
    return sorted(held, key=lambda each: each["step"])


def rows_read(view: View, delivery: str) -> int | None:
    """How many rows the readers of a delivery have handed out; None if they have noted nothing."""
    signed = view.ref(refs.READ / delivery)
    return max(sum(each.done for each in bookmarks(view.folder, delivery)), signed["rows"] if signed else 0) or None


def _bitmap(data: bytes) -> FrozenBitMap:
    try:
        return FrozenBitMap.deserialize(data) if data else FrozenBitMap()
    except MALFORMED as error:
        raise DamagedError("the record of what a run left out is malformed: tell its signer") from error


class Progress:
    def __init__(self, view: View, run: str) -> None:
        self._view, self.run, self.plan = view, run, view.ref(refs.PLAN / run)
        self.steps = steps_of(view, run)
        self.signed = max([self.plan["start"] if self.plan else 0, *(each["step"] for each in self.steps)])
        self._sets: dict[bytes, FrozenBitMap] = {}
        self._noted: tuple[int, list[tuple[range, FrozenBitMap, bool]]] = -1, []

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self._view, self._view[refs.PLAN / self.run])

    @cached_property
    def bookmarks(self) -> list[Bookmark]:
        planned = self.plan and self.plan["loader"] == "reader"
        found = list(bookmarks(self._view.folder, self.plan["exports"][0])) if self.plan and planned else []
        for each in found:
            is_within = each.steps().stop - each.share["stride"] < self.schedule.steps.stop
            if not is_within or self.schedule.batch_size % each.share["world_size"]:
                raise DamagedError(f"the bookmark {each.path} does not fit the plan: delete it")
        return found

    @property
    def read(self) -> int | None:
        """The last step that is known to have been handed out."""
        noted = [each.steps()[-1] for each in self.bookmarks if each.done]
        return max([self.signed, *noted]) if noted or self.steps else None

    @cached_property
    def promised(self) -> int:
        """The last step that can have been handed out, by the bookmarks."""
        return max([self.signed, *(each.steps(at_most=True)[-1] for each in self.bookmarks if each.done)])

    def _set(self, stored: ObjectId[refs.Bytes]) -> FrozenBitMap:
        if stored not in self._sets:
            self._sets[stored] = _bitmap(self._view.object(stored)["data"])
        return self._sets[stored]

    @cached_property
    def withheld(self) -> BitMap:
        """The documents that a reader leaves out now. Those that it is signed to have left out never come back."""
        if not self.plan or self.plan["loader"] != "reader":
            return BitMap()
        view, export = self._view, self.plan["exports"][0]
        frozen = find_snapshot(view, view[refs.EXPORT / export]["snapshot"])
        barred = view.unpack(self.plan["documents"]) - (frozen.decide(view).admitted & view.members("export", export))
        earlier = {stored for each in self.steps for _, _, stored in each["spans"]}
        return self.schedule.numbering.numbers(barred).union(*map(self._set, earlier))

    def _readers(self, step: int) -> list[tuple[range, FrozenBitMap, bool]]:
        """Who read a step: the sequences, the documents left out, and whether they were surely handed out."""
        if self._noted[0] != step:
            whole, found = self.schedule.sequences(step), []
            if step <= self.signed:
                spans = (span for each in self.steps if each["step"] >= step for span in each["spans"])
                found = [(range(a, b), self._set(of), True) for a, b, of in spans if a < whole.stop and whole.start < b]
            for each in self.bookmarks if step > self.signed else ():
                if step in each.steps(at_most=True):
                    share = self.schedule.sequences(step, each.share["rank"], each.share["world_size"])
                    found.append((share, _bitmap(each.share["withheld"]), step in each.steps()))
            self._noted = step, found
        return self._noted[1]

    def fate(self, document: int, sequence: int) -> Fate:
        step = self.schedule.step_of(sequence)
        if readers := [(document in left, sure) for share, left, sure in self._readers(step) if sequence in share]:
            sure = [sure for left_out, sure in readers if not left_out]
            return "given" if any(sure) else "unknown" if sure else "withheld"
        if step > self.signed:
            return "unread" if self.bookmarks or any(each["spans"] for each in self.steps) else "unknown"
        pinned = next(each for each in self.steps if each["step"] >= step)
        return "unknown" if "withheld" in pinned and document in self._set(pinned["withheld"]) else "given"

    def spans(self, step: int) -> Iterator[tuple[int, int, FrozenBitMap]]:
        """What the bookmarks say of the unsigned steps up to this one: ranges of sequences, and what they lacked."""
        if not (marks := [each for each in self.bookmarks if each.done]):
            return
        import numpy as np

        columns = lcm(*(each.share["world_size"] for each in marks))
        sets: dict[FrozenBitMap | None, int] = {None: 0}
        for low in range(self.signed + 1, step + 1, rows := max(1, _CELLS // columns)):
            table = np.zeros((min(rows, step + 1 - low), columns), np.int32)
            for each in marks:
                _enter(table, low, each, sets)
            cells, named, first = table.ravel(), list(sets), self.schedule.sequences(low).start
            edges, size = [0, *(np.flatnonzero(np.diff(cells)) + 1).tolist(), len(cells)], self.schedule.batch_size
            for start, stop in pairwise(edges):
                if (left := named[cells[start]]) is not None:
                    yield first + start * size // columns, first + stop * size // columns, left

    def forget(self, step: int) -> None:
        """Delete the bookmarks of readers that have stopped, once a step is signed that they did not pass."""
        for each in self.bookmarks:
            if not each.promised and each.steps().stop - each.share["stride"] <= max(step, self.signed):
                with suppress(OSError):
                    each.path.unlink()


def _enter(table: Any, low: int, mark: Bookmark, sets: dict[FrozenBitMap | None, int]) -> None:
    """Add a bookmark to a table of steps, from `low`, by ranks. A cell numbers what all its readers left out."""
    steps, width = mark.steps(at_most=True), table.shape[1] // mark.share["world_size"]
    steps = steps[max(0, -(-(low - steps.start) // steps.step)) :]
    if not steps:
        return
    left, rank, named = _bitmap(mark.share["withheld"]), mark.share["rank"], list(sets)
    cells = table[steps.start - low : steps.stop - low : steps.step, rank * width : (rank + 1) * width]
    before = cells.copy()
    for number in set(before.ravel().tolist()):
        earlier = named[number]
        cells[before == number] = sets.setdefault(left if earlier is None else left & earlier, len(sets))
