"""The order of a delivery: which document stands in each numbered *slot*, and the other way round.

    stored = plan(view, frozen, seed=7)["train"]    # small, and what a delivery signs; the mix's epochs are in it
    order = Order(view, stored)                     # `Order(view, stored, epoch=2)` is another shuffle of the same
    order.records(range(100, 200))                  # the addresses in those slots
    order.slots(members)                            # (addresses, slots): each place of each of these records

Slots count the snapshot's frozen members, so a document that is withheld or erased keeps its slot, which the caller
skips. The shuffle is a permutation that is computed for one slot at a time, in either direction: it needs no memory,
and is the same everywhere. `cas.delivery.splits.plan_splits` is `plan` for shares held out.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, repeat
from math import isqrt
from typing import Any

from blake3 import blake3
from pyroaring import BitMap

from cas.core import refs
from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError, InputError
from cas.core.ids import SegmentRoot
from cas.core.sets import Members, address, by_segment, lift, pack_set, union
from cas.snapshots.snapshot import Snapshot
from cas.store.index.outlines import Rows
from cas.store.view import View

TRAIN = "train"
_ROUNDS, _WORD = 8, (1 << 64) - 1
_WORTH_NUMPY = 4096  # slots; fewer take less time than its import


def repeats(view: View, frozen: Snapshot) -> list[tuple[Members, int]]:
    """The sets that the snapshot's mix takes again, each with how many more times."""
    layers = view.object(frozen.content["mix"]).get("repeats", []) if "mix" in frozen.content else []
    return [(view.unpack(stored), times) for stored, times in layers]


def plan(
    view: View, frozen: Snapshot, seed: int | None = None, held_out: Mapping[str, Members] | None = None
) -> dict[str, refs.Order]:
    """The order of `TRAIN`, which is all that is not held out, and of each held-out set, which is not repeated."""
    if seed is not None and not (type(seed) is int and 0 <= seed < 2**63):
        raise InputError(f"the seed is {seed!r}: give a whole number from 0 to {2**63 - 1}")
    # A join may number segments anew, so they are ranked as the snapshot listed them.
    rank = {root: at for at, (root, _) in enumerate(view.object(frozen.content["sets"])["members"])}

    def stored(layers: list[tuple[Members, int]]) -> refs.Order:
        packed = [(sorted(pack_set(of, view.roots), key=lambda row: rank[row[0]]), n) for of, n in layers if of]
        return {"seed": seed, "layers": packed}

    apart = union((held_out or {}).values())
    train = stored([(members - apart, times) for members, times in [(frozen.members, 1), *repeats(view, frozen)]])
    return {TRAIN: train} | {name: stored([(members, 1)]) for name, members in (held_out or {}).items()}


class Shuffle:
    """A permutation of range(size): a Feistel network over a square, repeated until it lands in the range."""

    def __init__(self, size: int, seed: int, epoch: int = 0) -> None:
        keys = blake3(b"prov shuffle %d %d" % (seed, epoch)).digest(8 * _ROUNDS)
        self._keys = [int.from_bytes(keys[at : at + 8], "little") for at in range(0, len(keys), 8)]
        self._size, self._side = size, isqrt(max(size - 1, 0)) + 1

    def _once(self, value: Any, back: bool) -> Any:
        """Of an integer, or of an array of them."""
        side = self._side
        left, right = (value % side, value // side) if back else (value // side, value % side)
        for key in reversed(self._keys) if back else self._keys:
            mixed = (right ^ key) * 0xBF58476D1CE4E5B9 & _WORD
            mixed = ((mixed ^ mixed >> 31) * 0x94D049BB133111EB & _WORD) >> 32
            step = mixed * side >> 32
            left, right = right, (left + (side - step if back else step)) % side
        return right * side + left if back else left * side + right

    def _one(self, value: int, back: bool) -> int:
        while (value := self._once(value, back)) >= self._size:
            pass
        return value

    def __call__(self, values: Sequence[int], *, back: bool = False) -> list[int]:
        if len(values) < _WORTH_NUMPY:
            return [self._one(value, back) for value in values]
        import numpy as np

        moved = self._once(np.array(values, np.uint64), back)
        while len(outside := np.flatnonzero(moved >= self._size)):
            moved[outside] = self._once(moved[outside], back)
        result: list[int] = moved.tolist()
        return result


class _Layer:
    """A set, taken some times. If it comes from an outline, each row is read when it is needed."""

    def __init__(self, view: View, stored: Sequence[list[bytes]] | Rows, times: int) -> None:
        self.times, self._rows = times, dict[int, tuple[int, BitMap]]()
        self._outlined = (view, stored) if isinstance(stored, Rows) else None
        if isinstance(stored, Rows):
            sizes: Iterable[int] = stored.sizes
        else:
            self._rows = {index: _parsed(view, row) for index, row in enumerate(stored)}
            sizes = (len(positions) for _, positions in self._rows.values())
        self.starts = [0, *accumulate(sizes)]  # the rank of each row's first member, and then the size
        self.indexes = range(len(stored))

    def row(self, index: int) -> tuple[int, BitMap]:
        """A segment's number and positions."""
        if index not in self._rows and self._outlined:
            view, stored = self._outlined
            self._rows[index] = _parsed(view, stored[index])
        return self._rows[index]

    def holding(self, segments: Mapping[int, BitMap]) -> Iterator[tuple[int, int, BitMap, BitMap]]:
        """For each row that has some of these records: its start, its segment, its positions and those records'."""
        indexes: Iterable[int] = self.indexes
        if self._outlined:
            view, stored = self._outlined
            indexes = stored.near([view.roots[number] for number in segments])
        for index in indexes:
            number, positions = self.row(index)
            if number in segments and (held := segments[number] & positions):
                yield self.starts[index], number, positions, held


def _parsed(view: View, row: list[bytes]) -> tuple[int, BitMap]:
    try:
        root, data = row
        number, positions = view.numbers[SegmentRoot(root)], BitMap.deserialize(data)
        if positions and positions.max() >= view.counts[number]:
            raise ValueError("a position lies past its segment's end")
    except MALFORMED as error:
        raise DamagedError("the order of a delivery is malformed: run `prov verify`") from error
    return number, positions


class Order:
    """Without a seed, the slots hold each layer's set in turn, as many times as it is taken."""

    def __init__(self, view: View, stored: refs.Order, epoch: int = 0) -> None:
        self._layers = [_Layer(view, members, times) for members, times in stored["layers"]]
        self._starts = [0, *accumulate(layer.starts[-1] * layer.times for layer in self._layers)]
        self._shuffle = None if stored["seed"] is None else Shuffle(len(self), stored["seed"], epoch)

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def shuffled(self) -> bool:
        return self._shuffle is not None

    @property
    def members(self) -> Members:
        return union(lift(*layer.row(index)) for layer in self._layers for index in layer.indexes)

    def copies(self, members: Members) -> int:
        """How many slots these records have."""
        segments = dict(by_segment(members))
        return sum(layer.times * len(held) for layer in self._layers for *_, held in layer.holding(segments))

    def unshuffled(self, slots: Sequence[int]) -> Sequence[int]:
        """The slots that these would be without a seed. Repeats come after all first copies there."""
        return self._shuffle(slots, back=True) if self._shuffle else slots

    def records(self, slots: Sequence[int]) -> list[int]:
        """The address in each of these slots."""
        if slots and not 0 <= min(slots) <= max(slots) < len(self):
            raise IndexError("no such slot")
        found = []
        for index in self.unshuffled(slots):
            layer = self._layers[place := bisect_right(self._starts, index) - 1]
            rank = (index - self._starts[place]) % layer.starts[-1]
            number, positions = layer.row(row := bisect_right(layer.starts, rank) - 1)
            found.append(address(number, positions[rank - layer.starts[row]]))
        return found

    def slots(self, members: Members) -> tuple[list[int], list[int]]:
        """An address and a slot for each place of these records, in two lists. A repeat follows its first copy."""
        segments, addresses, indexes = dict(by_segment(members)), list[int](), list[int]()
        for first, layer in zip(self._starts, self._layers, strict=False):
            for start, number, positions, held in layer.holding(segments):
                low, high = positions.rank(held.min()), positions.rank(held.max()) + 1
                ranks = range(low, high) if high - low == len(held) else list(map(positions.rank, held))
                for turn in range(layer.times):
                    addresses += map(address(number).__add__, held)
                    indexes += map(int.__add__, ranks, repeat(first + turn * layer.starts[-1] + start - 1))
        return addresses, self._shuffle(indexes) if self._shuffle else indexes

    def stretches(self, start: int, stop: int) -> Iterator[Members]:
        """Of an order with no seed, the records in a range of slots, as sets that are each read in order of address."""
        while start < stop:
            layer = self._layers[place := bisect_right(self._starts, start) - 1]
            starts, taken, last = layer.starts, [], -1
            rank = (start - self._starts[place]) % starts[-1]
            for row in layer.indexes[bisect_right(starts, rank) - 1 :]:
                number, positions = layer.row(row)
                if start == stop or number < last:
                    break
                some = positions[rank - starts[row] : rank - starts[row] + stop - start]
                taken.append(lift(number, some))
                start, rank, last = start + len(some), rank + len(some), number
            yield union(taken)
