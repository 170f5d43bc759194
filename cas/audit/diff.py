"""`diff`: why each document is in one snapshot and not in another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from cas.audit.rows import Labeller
from cas.audit.snapshots import Snapshot, find_snapshot
from cas.core.encoding import Object
from cas.core.sets import Members
from cas.store import graph
from cas.store.store import Store
from cas.store.view import View

RECLEANED = "recleaned"


@dataclass
class Difference:
    old: str
    new: str
    added: int
    removed: int
    unchanged: int
    gained: int  # of the added, those that are not another version of an old document
    lost: int  # of the removed, those that have no version in the new snapshot
    # Each with `source`, `reason` and `documents`. The reason says why the other snapshot does not hold them.
    added_by: list[Object]
    removed_by: list[Object]


def _line(view: View, members: Members) -> Members:
    return graph.with_ancestors(view, members) | graph.with_descendants(view, members)


def _family(view: View, members: Members) -> Members:
    return graph.with_descendants(view, graph.with_ancestors(view, members))


def _reasons(view: View, missing: Members, other: Snapshot, own: Snapshot) -> Iterator[tuple[str, Members]]:
    """What became of each record in the other snapshot; failing that, of its nearest other version."""
    fates = {RECLEANED: other.members - own.members, **other.withheld(view)}
    for related in (lambda _, members: members, _line, _family):
        near = related(view, missing)
        for reason, members in fates.items():
            if found := related(view, members & near) & missing:
                yield reason, found
                missing = missing - found
    # An erased record no longer names its parent, so its other versions cannot be found.
    yield "erased", missing & view.erased
    yield "not_in_dataset", missing - view.erased


def _explain(view: View, own: Snapshot, other: Snapshot) -> list[Object]:
    missing, counts = own.members - other.members, Counter[tuple[str, str]]()
    labeller = Labeller(view, missing)
    for reason, members in _reasons(view, missing, other, own):
        for label, of in labeller.labels(members).items() if members else ():
            counts[label.source, reason] += len(of)
    return [{"source": source, "reason": reason, "documents": n} for (source, reason), n in sorted(counts.items())]


def diff(store: Store, old: str, new: str) -> Difference:
    """Compare two snapshots. Reasons are those that held when each was made."""
    view = store.view()
    before, after = find_snapshot(view, old), find_snapshot(view, new)
    added, removed = _explain(view, after, before), _explain(view, before, after)
    return Difference(
        old=before.name,
        new=after.name,
        added=len(after.members - before.members),
        removed=len(before.members - after.members),
        unchanged=len(before.members & after.members),
        gained=sum(each["documents"] for each in added if each["reason"] != RECLEANED),
        lost=sum(each["documents"] for each in removed if each["reason"] != RECLEANED),
        added_by=added,
        removed_by=removed,
    )
