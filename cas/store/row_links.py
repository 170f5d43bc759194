"""Refs that tie documents together in pairs, by position."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cas.core import refs
from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, address, by_segment
from cas.store.storage.disk import unique_name
from cas.store.transaction import Transaction
from cas.store.view import View

LinkKind = refs.RefKind[refs.LinksObject]


def record_links(transaction: Transaction, kind: LinkKind, pairs: Iterable[tuple[int, int]]) -> None:
    rows, roots = defaultdict[tuple[int, int], "array[int]"](lambda: array("H")), transaction.roots
    for one, other in pairs:
        rows[one >> POSITION_BITS, other >> POSITION_BITS].extend((one & POSITION_MASK, other & POSITION_MASK))
    if links := [(roots[one], roots[other], each.tobytes()) for (one, other), each in sorted(rows.items())]:
        transaction.set_ref(kind / unique_name()[:12], refs.LinksObject(links=links))


def links_of(view: View, kind: LinkKind) -> refs.LinkRows:
    return [row for _, stored in view.refs_of(kind) for row in stored["links"]]


def near(view: View, rows: refs.LinkRows, members: Members) -> refs.LinkRows:
    """Those that link any segment of these records."""
    roots = {view.roots[number] for number, _ in by_segment(members)} if rows else set()
    return [row for row in rows if not roots.isdisjoint(row[:2])]


def pairs_of(view: View, rows: refs.LinkRows) -> Iterator[tuple[int, int]]:
    for one, other, packed in rows:
        positions, bases = array("H", packed), (address(view.numbers[one]), address(view.numbers[other]))
        yield from zip(map(bases[0].__add__, positions[::2]), map(bases[1].__add__, positions[1::2]), strict=True)
