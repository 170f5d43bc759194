"""The links of erased records, by position alone.

An erased record no longer names its parents and cannot be looked up. `diff` must still know which records were versions
of one document, and a receipt must still know where a document's text went.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Literal

from cas.core import refs
from cas.core.index_keys import id_key
from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, address, by_segment
from cas.store import graph
from cas.store.shares import SMALLEST_SHARE, in_shares
from cas.store.view import View, read_parts


def link_rows(view: View, members: Members, field: Literal["parents", "survivor"]) -> refs.LinkRows:
    """Rows of a record's segment, the segment of one that it names, and pairs of their positions as 16-bit integers."""
    pairs = defaultdict[tuple[int, int], bytearray](bytearray)
    for share in in_shares(members, partial(_pairs, view, field)):
        for segments, positions in share.items():
            pairs[segments] += positions
    return [(view.roots[one], view.roots[other], bytes(each)) for (one, other), each in sorted(pairs.items())]


def _pairs(view: View, field: Literal["parents", "survivor"], members: Members) -> dict[tuple[int, int], bytes]:
    pairs = defaultdict[tuple[int, int], "array[int]"](lambda: array("H"))
    for parts in view.parts(members, SMALLEST_SHARE):
        named = ((at, entry.record.get(field)) for at, entry, _ in read_parts(parts))
        links = [(at, each) for at, ids in named if ids for each in (ids if isinstance(ids, list) else [ids])]
        for (at, _), others in zip(links, view.lookup_each([id_key(each) for _, each in links]), strict=True):
            for other in others:
                pairs[at >> POSITION_BITS, other >> POSITION_BITS].extend((at & POSITION_MASK, other & POSITION_MASK))
    return {segments: each.tobytes() for segments, each in pairs.items()}


def links_of(view: View, doomed: Members) -> refs.ErasedLinks:
    """What to keep of records that are about to be erased: their `links` to parents, and the drops' to `survivors`."""
    return {
        "links": link_rows(view, graph.derived(view, doomed) - view.found("dropped", among=doomed), "parents"),
        "survivors": link_rows(view, graph.duplicates(view, doomed) - doomed, "survivor"),
    }


class WholeGraph:
    """Walks between records as if none were erased."""

    def __init__(self, view: View) -> None:
        logs = (log for _, log in view.refs_of(refs.ERASED))
        self._view, self._kept = view, [view.object(log["links"]) for log in logs if "links" in log]

    def _across(self, members: Members, field: Literal["links", "survivors"], start: int) -> Iterator[int]:
        """Follow the links of one field, from the end with the index `start` to the other."""
        segments = {self._view.roots[number]: of for number, of in by_segment(members)} if self._kept else {}
        for row in (row for kept in self._kept for row in kept.get(field, [])):
            linked = row[:2]
            if positions := segments.get(linked[start]):
                base, pairs = address(self._view.numbers[linked[1 - start]]), array("H", row[2])
                ends = zip(pairs[start::2], pairs[1 - start :: 2], strict=True)
                yield from (base + far for near, far in ends if near in positions)

    def behind_erased(self, members: Members) -> Members:
        """The parents of those of these that are erased, and the drops that they stood for."""
        return Members([*self._across(members, "links", 0), *self._across(members, "survivors", 1)])

    def with_ancestors(self, members: Members) -> Members:
        def step(view: View, some: Members) -> Members:
            return graph.parents(view, some) | Members(self._across(some, "links", 0))

        return graph.closure(self._view, members, step)

    def with_descendants(self, members: Members) -> Members:
        def step(view: View, some: Members) -> Members:
            return graph.children(view, some) | Members(self._across(some, "links", 1))

        return graph.closure(self._view, members, step)

    def erased_heirs(self, members: Members) -> Members:
        """The erased records that were made from these or stood for them, however many steps away."""

        def step(_: View, some: Members) -> Members:
            return Members([*self._across(some, "links", 1), *self._across(some, "survivors", 0)])

        return graph.closure(self._view, members, step) - members if self._kept else Members()
