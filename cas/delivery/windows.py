"""The order of a planned run: a shuffle whose reading costs the same for a corpus of any size.

Neighbours in the store are decoded together, so they stay together in *clusters*. Those are dealt like cards into
*windows*, each about as large as a reader holds: every round of the deal takes the next clusters in the store's order
and gives one to each window. So a window draws evenly on the whole snapshot. It is then shuffled in full.
"""

from collections.abc import Iterator
from typing import Any

from cas.core import refs
from cas.core.sets import Members
from cas.query.schedule import STRETCH
from cas.snapshots.order import Order, Shuffle
from cas.store.segment import GROUP
from cas.store.view import View

TOKENS, TEXTS, ROWS = 32 << 20, 1 << 16, 1 << 13  # a window has about this many tokens, or texts, or rows
_CLUSTERS = 256  # in a window, at least


def _cluster_starts(addresses: Any, weights: Any) -> Any:
    """Each of the store's groups of records is cut into even clusters, of no more than their share of a window."""
    import numpy as np

    groups, before = addresses // GROUP, np.cumsum(weights) - weights
    _, firsts, group = np.unique(groups, return_index=True, return_inverse=True)
    totals = np.add.reduceat(weights, firsts)
    pieces = -(-totals * _CLUSTERS // TOKENS)
    piece = (before - before[firsts][group]) * pieces[group] // totals[group]
    return np.flatnonzero(np.diff(group, prepend=-1) | np.diff(piece, prepend=0))


class Windows:
    """A document's number is its rank among `members`, whose `lengths` these are. `most` documents fill a window."""

    def __init__(self, view: View, stored: refs.Order, members: Members, lengths: Any, most: int) -> None:
        import numpy as np

        order, addresses = Order(view, stored | {"seed": None}), np.frombuffer(members.to_array(), np.uint64)
        self._seed, self._lengths = stored["seed"] or 0, lengths
        self._numbers, self._admitted = np.empty(len(order), np.uint32), np.empty(len(order), bool)
        starts, at, weight = [], 0, 0
        for start in range(0, len(order), STRETCH):
            for some in order.stretches(start, min(start + STRETCH, len(order))):
                found, slots = np.frombuffer(some.to_array(), np.uint64), slice(at, at + len(some))
                numbers = self._numbers[slots] = np.searchsorted(addresses, found).clip(max=len(addresses) - 1)
                admitted = self._admitted[slots] = addresses[numbers] == found
                weights = np.maximum(lengths[numbers] * admitted, TOKENS // most, dtype=np.int64)
                starts.append(_cluster_starts(found, weights) + at)
                at, weight = slots.stop, weight + int(weights.sum())
        self._count = max(1, -(-weight // TOKENS))
        empty = -sum(map(len, starts)) % self._count  # these fill the last round
        self._bounds = np.concatenate([*starts, np.full(empty + 1, at)])

    def epoch(self, number: int, share: float) -> Iterator[tuple[Any, Any]]:
        """The first `share` of an epoch: each window's documents and their lengths, which are 0 if withheld."""
        import numpy as np

        clusters, left = len(self._bounds) - 1, round(len(self._numbers) * share)
        rounds = np.reshape(Shuffle(clusters, self._seed, number)(range(clusters)), (-1, self._count))
        shuffle = Shuffle(len(self._numbers), self._seed, number)
        for hand in rounds.argsort().T + np.arange(0, clusters, self._count):
            if not left:
                return
            firsts, sizes = self._bounds[hand], self._bounds[hand + 1] - self._bounds[hand]
            items = np.arange(sizes.sum()) + np.repeat(firsts - np.cumsum(sizes) + sizes, sizes)
            items = items[np.argsort(shuffle(items.tolist()))[:left]]
            left -= len(items)
            yield self._numbers[items], self._lengths[self._numbers[items]] * self._admitted[items]
