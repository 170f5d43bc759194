"""Which rows replaced which. A corrected row is a new document, so only these links tie it to its earlier version.

They are positions, and so outlive an erasure.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cas.core import refs
from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, address
from cas.store.storage.disk import unique_name
from cas.store.transaction import Transaction
from cas.store.view import View


def record_corrections(transaction: Transaction, pairs: Iterable[tuple[int, int]]) -> None:
    """Each pair is a row and one that it replaces."""
    rows, roots = defaultdict[tuple[int, int], "array[int]"](lambda: array("H")), transaction.roots
    for new, old in pairs:
        rows[new >> POSITION_BITS, old >> POSITION_BITS].extend((new & POSITION_MASK, old & POSITION_MASK))
    if links := [(roots[new], roots[old], each.tobytes()) for (new, old), each in sorted(rows.items())]:
        transaction.set_ref(refs.CORRECTED / unique_name()[:12], refs.LinksObject(links=links))


def _pairs(view: View, stored: refs.LinksObject) -> Iterable[tuple[int, int]]:
    for new, old, packed in stored["links"]:
        positions, bases = array("H", packed), (address(view.numbers[new]), address(view.numbers[old]))
        yield from zip(map(bases[0].__add__, positions[::2]), map(bases[1].__add__, positions[1::2]), strict=True)


def _reached(links: Mapping[int, list[int]], start: Members) -> Members:
    found, waiting = start.copy(), list(start)
    while waiting:
        for at in links.get(waiting.pop(), ()):
            if at not in found:
                found.add(at)
                waiting.append(at)
    return found


class Corrected:
    def __init__(self, view: View) -> None:
        pairs = [pair for _, stored in view.refs_of(refs.CORRECTED) for pair in _pairs(view, stored)]
        self._either = defaultdict[int, list[int]](list)
        for new, old in pairs:
            self._either[new].append(old)
            self._either[old].append(new)
        self.rows = Members(self._either)  # all that have another version
        latest = {new: turn for turn, (new, _) in enumerate(pairs)}
        self._back = defaultdict[int, list[int]](list)
        for turn, (new, old) in enumerate(pairs):
            if latest.get(old, -1) < turn:
                self._back[new].append(old)

    def all_versions(self, rows: Members) -> Members:
        """These, the rows that they replaced, and those that replaced any of them."""
        return rows | _reached(self._either, rows & self.rows)

    def earlier(self, rows: Members) -> Members:
        """The rows that these replaced, directly or not. One that was brought back later no longer counts."""
        return _reached(self._back, rows & self.rows) - rows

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
