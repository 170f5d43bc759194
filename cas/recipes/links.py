"""Which records a step made from which, by address, so that following them reads neither records nor the index."""

from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cas.core import refs
from cas.core.sets import POSITION_BITS, Members, address
from cas.store.state import State

Addresses = NDArray[np.uint64]
_PER_OBJECT = 1 << 20  # links


def addresses_of(members: Members) -> Addresses:
    return np.asarray(members.to_array(), np.uint64)


def members_at(addresses: Addresses) -> Members:
    return Members(array("Q", addresses.tobytes()))


def places_in(known: Addresses, wanted: Addresses) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where each wanted address first is among the sorted known ones, and whether it is there at all."""
    if not len(known):
        return np.zeros(len(wanted), np.intp), np.zeros(len(wanted), bool)
    places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return places, known[places] == wanted


def _sorted(near: Addresses, far: Addresses) -> tuple[Addresses, Addresses]:
    order = np.argsort(near, kind="stable")
    return near[order], far[order]


def _across(near: Addresses, far: Addresses, members: Members) -> Members:
    if not (members and len(near)):
        return Members()
    wanted = addresses_of(members)
    starts = np.searchsorted(near, wanted)
    counts = np.searchsorted(near, wanted, "right") - starts
    return members_at(far[np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())])


class Links:
    """Pairs of a child and a parent."""

    def __init__(self, pairs: Iterable[tuple[Addresses, Addresses]]) -> None:
        sides = zip((np.empty(0, np.uint64),) * 2, *pairs, strict=True)
        self.children, self.parents = map(np.concatenate, sides)

    @classmethod
    def of_rows(cls, state: State, rows: Iterable[tuple[bytes, bytes, bytes]]) -> "Links":
        def pairs() -> Iterator[tuple[Addresses, Addresses]]:
            numbers: dict[bytes, int] = state.numbers  # type: ignore[assignment]
            for child, parent, packed in rows:
                positions = np.frombuffer(packed, "<u2").astype(np.uint64)
                yield positions[0::2] + address(numbers[child]), positions[1::2] + address(numbers[parent])

        return cls(pairs())

    @classmethod
    def joined(cls, several: Iterable["Links"]) -> "Links":
        return cls((each.children, each.parents) for each in several)

    def stored(self, state: State) -> Iterator[refs.LinksObject]:
        for start in range(0, len(self.children), _PER_OBJECT):
            pairs = np.stack([side[start : start + _PER_OBJECT] for side in (self.children, self.parents)], axis=1)
            numbers = pairs >> POSITION_BITS
            segments = numbers[:, 0] << POSITION_BITS | numbers[:, 1]
            order = np.argsort(segments, kind="stable")
            groups = np.split(pairs[order], np.flatnonzero(np.diff(segments[order])) + 1)
            roots = ([state.roots[at >> POSITION_BITS] for at in each[0].tolist()] for each in groups)
            yield {"links": [(*of, each.astype("<u2").tobytes()) for of, each in zip(roots, groups, strict=True)]}  # type: ignore[misc]

    @cached_property
    def _by_parent(self) -> tuple[Addresses, Addresses]:
        return _sorted(self.parents, self.children)

    @cached_property
    def _by_child(self) -> tuple[Addresses, Addresses]:
        return _sorted(self.children, self.parents)

    def children_of(self, members: Members) -> Members:
        return _across(*self._by_parent, members) if members else members

    def parents_of(self, members: Members) -> Members:
        return _across(*self._by_child, members) if members else members

    def first_parents(self, addresses: Addresses) -> Addresses:
        """One parent for each of these. A record that is no child here stands for itself."""
        if not len(self.children):
            return addresses
        children, parents = self._by_child
        places, held = places_in(children, addresses)
        return np.where(held, parents[places], addresses)

    def one_to_one(self) -> "Links":
        """Without splits and merges."""

        def alone(side: Addresses) -> NDArray[np.bool_]:
            _, inverse, counts = np.unique(side, return_inverse=True, return_counts=True)
            return np.asarray(counts[inverse] == 1)

        whole = alone(self.children) & alone(self.parents)
        return Links([(self.children[whole], self.parents[whole])])
