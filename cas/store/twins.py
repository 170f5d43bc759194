"""Twins: the records of one fetch or import, which clones each made before they were joined.

A join links every two of them, by position, so that the links outlive an erasure. They count as one document.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain, product

from cas.core import refs
from cas.core.index_keys import identity
from cas.core.records import Record
from cas.core.sets import Members, union
from cas.store import graph
from cas.store.row_links import links_of, near, pairs_of, record_links
from cas.store.shares import in_shares
from cas.store.transaction import Transaction
from cas.store.view import View


def document_of(view: View, original: Record) -> Hashable:
    """What identifies a fetch or import, as in `add`'s test for repeats."""
    origin = view.object(original["origin"])
    return identity(original), origin["source"], origin.get("vantage")


def link_twins(joined: Transaction, ours: Members, theirs: Members) -> None:
    """These are the records that only one side had. Only those of the smaller side are all read."""
    few, many = sorted((each - graph.derived(joined) - joined.found("role") for each in (ours, theirs)), key=len)

    def pairs(some: Members) -> list[tuple[int, int]]:
        alike = joined.lookup(joined.index_keys.identity(entry.record) for _, entry in joined.records(some)) & many
        sides = defaultdict[Hashable, tuple[list[int], list[int]]](lambda: ([], []))
        for at, entry in joined.records(some | alike) if alike else ():
            sides[document_of(joined, entry.record)][at in alike].append(at)
        return [pair for both in sides.values() for pair in product(*both)]

    record_links(joined, refs.TWINS, chain.from_iterable(in_shares(few, pairs)))


def _links(view: View) -> refs.LinkRows:
    return links_of(view, refs.TWINS) if view.joined else []


def has_twins(view: View) -> bool:
    return bool(view.joined and view.ref_names(refs.TWINS))


def all_twins(view: View) -> Members:
    return Members(chain.from_iterable(pairs_of(view, _links(view))))


def twins_of(view: View, members: Members) -> Iterator[tuple[int, int]]:
    """Each twin of one of these, with that one."""
    for one, other in pairs_of(view, near(view, _links(view), members)):
        yield from (pair for pair in ((one, other), (other, one)) if pair[1] in members)


def with_twins(view: View, members: Members) -> Members:
    twins = Members(twin for twin, _ in twins_of(view, members))
    return members | twins if twins else members


def without_twins(view: View, members: Members) -> Members:
    """One of these for each document: a dataset's if there is one, and else the first."""
    if not (pairs := [pair for pair in twins_of(view, members) if pair[0] in members]):
        return members
    taken = union(of for _, of in view.sets("intake", members))
    return members - Members(max(pair, key=lambda at: (at not in taken, at)) for pair in pairs)
