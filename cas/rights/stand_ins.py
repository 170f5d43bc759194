"""When a dedup survivor loses its lawful basis, an eligible duplicate, its *stand-in*, replaces it meanwhile.

A survivor can become usable again without a commit, or for one purpose only, so stand-ins are worked out at each use.
`prov run` takes those that are needed then through the later steps.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from cas.core import refs
from cas.core.ids import RecordId
from cas.core.records import Record
from cas.core.sets import Members, union
from cas.core.vocabulary import Reason
from cas.rights.gate import decide, rejected
from cas.rights.policy import RIGHTS, Policy
from cas.rights.reach import BY_ORIGIN
from cas.rights.unmerging import unmerge
from cas.store import graph
from cas.store.transaction import Transaction
from cas.store.view import View

_LAPSED: tuple[Reason, ...] = (
    "expired", "purpose", "grant", "license", "license_unknown", "robots_denied", "tdm_reserved", "removed",
)  # fmt: skip


_IsOurs = Callable[[int, Record], bool]  # whether a dataset's steps made a record


class Membership(NamedTuple):
    members: Members  # with each needed stand-in instead of its drop record, and the drop instead of an unneeded one
    stand_ins: Members
    replaced: Members  # the drop records of `stand_ins`

    def record(self, transaction: Transaction) -> None:
        """Note the stand-ins in use, so that a takedown of another copy reaches them."""
        transaction.change_set("store", "stand_ins", add=self.stand_ins)


def membership(view: View, dataset: str, purpose: str, policy: Policy = RIGHTS) -> Membership:
    members, state, view = view.dataset(dataset), view.ref(refs.DATASET / dataset), view.within(dataset)
    policy = policy._replace(text_only=False, steps=())  # a document that awaits a step is not lost
    merges = graph.with_ancestors(view, members & view.found("merged"))
    dissolved, returned = unmerge(view, members, _lost(view, merges, purpose, policy) - view.erased)
    made = cache(lambda: view.set_at(state["made"]) if state else Members())

    def is_ours(at: int, record: Record) -> bool:
        return at in made() if state else view.object(record["origin"]).get("dataset") == dataset

    return _with_stand_ins(view, (members - dissolved) | returned if dissolved else members, is_ours, purpose, policy)


def stand_ins_among(view: View, outputs: Members, purpose: str) -> tuple[Members, Members]:
    """The stand-ins that one step's outputs need, and the drop records that they replace."""
    return _with_stand_ins(view, outputs, lambda at, _: at in outputs, purpose, RIGHTS)[1:]


def _with_stand_ins(view: View, members: Members, is_ours: _IsOurs, purpose: str, policy: Policy) -> Membership:
    used, stand_ins, replaced = view.members("store", "stand_ins"), Members(), Members()
    if not (used or (view.members("store", "survivors") and members.intersect(view.found("dropped")))):
        return Membership(members, stand_ins, replaced)
    lost = _lost(view, view.members("store", "survivors"), purpose, policy, "review") - _never_replaced(view)
    # A stand-in that was merged always stays, since the result holds other documents' text too.
    lines = graph.with_descendants(view, used) - view.found("merged")
    drops = graph.duplicates(view, lost)
    eligible = decide(view, graph.parents(view, drops), policy, purpose).admitted
    originals, vacant = dict(zip(view.ids(eligible), eligible, strict=True)), set(view.ids(lost))
    needed, spare = set(), {}
    for at, copy, survivor in _copies(view, is_ours, drops | lines):
        if survivor in vacant and copy in originals:
            vacant.remove(survivor)
            needed.add(copy)
        if copy not in needed:
            spare[copy] = at
        elif at in members:  # otherwise `prov run` has put it in the dataset already
            stand_ins.add(originals[copy])
            replaced.add(at)
    promoted = {
        at: spare[copy]
        for at, copy in zip(used, view.ids(used), strict=True)
        if copy in spare and spare[copy] not in members
    }
    unneeded = graph.with_descendants(view, Members(promoted)) & lines
    members = (members - replaced - unneeded) | stand_ins | Members(promoted.values())
    return Membership(members, stand_ins, replaced)


def active_members(view: View, dataset: str, purpose: str) -> Members:
    """The members that outside tools are given. Unneeded stand-ins are left out, or a merge might keep their text."""
    members = view.dataset(dataset)
    return members & membership(view, dataset, purpose).members if view.members("store", "stand_ins") else members


def _copies(view: View, is_ours: _IsOurs, records: Members) -> Iterator[tuple[int, RecordId, RecordId]]:
    """Each duplicate's drop record and id, with its cluster's first survivor, found by going through stand-ins."""
    first: dict[RecordId, RecordId] = {}
    for at, entry in view.records(records & graph.derived(view)):  # parents come first
        record, parent = entry.record, entry.record["parents"][0]
        if not is_ours(at, record):
            continue
        if "survivor" in record:
            survivor = record["survivor"]
            first[parent] = first.get(survivor, survivor)
            yield at, parent, first[parent]
        elif parent in first:
            first[entry.id] = first[parent]


def lost_records(view: View, records: Members, purpose: str) -> Members:
    return _lost(view, records, purpose, RIGHTS)


def _lost(view: View, records: Members, purpose: str, policy: Policy, *more: Reason) -> Members:
    """Those that lost their lawful basis or are withheld for `more`. Not rejected ones: a copy is no better."""
    if not records:
        return records
    reasons = decide(view, records, policy, purpose).reasons.items()
    return union(of for reason, of in reasons if reason in (*_LAPSED, *more)) - rejected(view)


def _never_replaced(view: View) -> Members:
    """What rules of format 1 removed. They did not withhold its duplicates, so none is a safe stand-in."""
    old = (
        name for name, rule in view.refs_of(refs.RULE) if "normalisation" not in rule and rule["kind"] not in BY_ORIGIN
    )
    return union(view.members("rule", name) for name in old)
