"""Counts why each document is in one snapshot and not in another."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from cas.core.sets import Members, union
from cas.recipes.lines import Lines
from cas.snapshots.attribution import Attributions
from cas.snapshots.snapshot import Snapshot
from cas.store import documents, graph
from cas.store.twins import all_twins
from cas.store.view import View

RECLEANED = "recleaned"


class Change(TypedDict):
    source: str
    reason: str  # why the other snapshot does not hold them
    documents: int


@dataclass
class Counted:
    old: str
    new: str
    added: int
    removed: int
    unchanged: int
    gained: int  # of the added, those that are not another version of an old document
    lost: int  # of the removed, those that have no version in the new snapshot
    added_by: list[Change]
    removed_by: list[Change]


def _reasons(view: View, missing: Members, other: Snapshot, own: Snapshot) -> Iterator[tuple[str, Members]]:
    """Why `other` lacks these records: its reason for the record itself or else for its nearest other version."""
    outcomes = {RECLEANED: other.members - own.members, **other.withheld(view)}
    versions = Lines(view).versions
    relations: list[Callable[[Members], Members]] = [Members, partial(versions, branches=False), versions]
    for related in relations:
        near = related(missing)
        for reason, members in outcomes.items():
            if found := related(members & near) & missing:
                yield reason, found
                missing = missing - found
    erased = missing & view.erased
    if erased:  # only what was erased when the other snapshot was made is missing from it for that reason
        erased &= _erased_before(view, other)
    yield "erased", erased
    yield "not_in_dataset", missing - erased


def _erased_before(view: View, snapshot: Snapshot) -> Members:
    commits = (view.folder.commit(each).content for each in view.folder.ancestry(snapshot.content["head"]))
    return union(view.unpack(view.object(commit["erasure"])["set"]) for commit in commits if "erasure" in commit)


def _lacking(view: View, own: Snapshot, other: Snapshot) -> Members:
    """The members that `other` lacks. After a join, it may hold one at another address, or a twin's same text."""
    missing, theirs = own.members - other.members, other.members - own.members
    if not view.joined:
        return missing
    held = set(view.ids(graph.derived(view, theirs)))
    made = graph.derived(view, missing) if held else Members()
    same = Members(at for at, identity in zip(made, view.ids(made), strict=True) if identity in held)
    if twins := theirs & graph.with_descendants(view, all_twins(view)):
        bodies = {entry.record.get("body") for _, entry in view.records(twins)}
        near = view.records(missing & documents.versions(view, twins))
        same.update(at for at, entry in near if entry.record.get("body") in bodies)
    return missing - same


def by_reason(view: View, own: Snapshot, other: Snapshot) -> dict[str, Members]:
    """The members that `other` lacks."""
    found: dict[str, Members] = {}
    for reason, members in _reasons(view, _lacking(view, own, other), other, own):
        found |= {reason: members | found.get(reason, Members())} if members else {}
    return found


def _by_source(view: View, missing: dict[str, Members]) -> list[Change]:
    attributions, counts = Attributions(view, union(missing.values())), Counter[tuple[str, str]]()
    for reason, members in missing.items():
        for each, of in attributions.groups(members).items():
            counts[each.source, reason] += len(of)
    return [{"source": source, "reason": reason, "documents": n} for (source, reason), n in sorted(counts.items())]


def count(view: View, before: Snapshot, after: Snapshot, come: dict[str, Members], gone: dict[str, Members]) -> Counted:
    added, removed = _by_source(view, come), _by_source(view, gone)
    return Counted(
        old=before.name,
        new=after.name,
        added=sum(map(len, come.values())),
        removed=sum(map(len, gone.values())),
        unchanged=len(after.members) - sum(map(len, come.values())),
        gained=sum(each["documents"] for each in added if each["reason"] != RECLEANED),
        lost=sum(each["documents"] for each in removed if each["reason"] != RECLEANED),
        added_by=added,
        removed_by=removed,
    )
