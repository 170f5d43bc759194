"""Which rows replaced which. A corrected row is a new document, so only these links tie it to its earlier version.

They are positions, and so outlive an erasure.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain

from cas.core import refs
from cas.core.sets import Members
from cas.store.row_links import links_of, near, pairs_of
from cas.store.view import View


def pairs_in(view: View, names: Iterable[str]) -> list[tuple[int, int]]:
    """Those that some `corrected/` refs record, in their order: each a row, and one that it replaces."""
    return [pair for name in names for pair in pairs_of(view, view[refs.CORRECTED / name]["links"])]


def _reached(links: Mapping[int, list[int]], start: Members) -> Members:
    found, waiting = start.copy(), list(start)
    while waiting:
        for at in links.get(waiting.pop(), ()):
            if at not in found:
                found.add(at)
                waiting.append(at)
    return found


class Corrected:
    """All the links are unpacked only when a question is about a row that has one."""

    def __init__(self, view: View) -> None:
        self._view, self._links = view, links_of(view, refs.CORRECTED)

    @cached_property
    def _either(self) -> defaultdict[int, list[int]]:
        either = defaultdict[int, list[int]](list)
        for new, old in pairs_of(self._view, self._links):
            either[new].append(old)
            either[old].append(new)
        return either

    @cached_property
    def _back(self) -> defaultdict[int, list[int]]:
        pairs, back = list(pairs_of(self._view, self._links)), defaultdict[int, list[int]](list)
        latest = {new: turn for turn, (new, _) in enumerate(pairs)}
        for turn, (new, old) in enumerate(pairs):
            if latest.get(old, -1) < turn:
                back[new].append(old)
        return back

    @cached_property
    def rows(self) -> Members:
        """All that have another version."""
        return Members(self._either)

    def among(self, rows: Members) -> Members:
        """Those of these that have another version."""
        return rows & Members(chain.from_iterable(pairs_of(self._view, near(self._view, self._links, rows))))

    def all_versions(self, rows: Members) -> Members:
        """These, the rows that they replaced, and those that replaced any of them."""
        return rows | _reached(self._either, linked) if (linked := self.among(rows)) else rows

    def earlier(self, rows: Members) -> Members:
        """The rows that these replaced, directly or not. One that was brought back later no longer counts."""
        return _reached(self._back, linked) - rows if (linked := self.among(rows)) else linked

    def firsts(self, erased: Members) -> dict[int, int]:
        """For each row that has other versions, the first of them that is not erased."""
        found: dict[int, int] = {}
        for first in self.rows - erased:
            waiting = [first]
            while waiting:
                if (at := waiting.pop()) not in found:
                    found[at] = first
                    waiting += self._either[at]
        return found
