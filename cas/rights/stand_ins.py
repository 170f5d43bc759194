"""When a dedup survivor loses its lawful basis, an eligible duplicate takes its place."""

from typing import NamedTuple

from cas.core.sets import Members, union
from cas.rights.gate import decide, rejected
from cas.store import graph
from cas.store.transaction import Transaction
from cas.store.view import View

DUPLICATE = "dedup/duplicate"
_BY_ORIGIN = ("source", "grant")
_LOST_FOR = ("expired", "purpose", "grant", "license", "robots_denied", "tdm_reserved", "removed", "review")


class Membership(NamedTuple):
    members: Members  # with the stand-ins, and without the drops that they replace
    stand_ins: Members
    replaced: Members

    def record(self, transaction: Transaction) -> None:
        """Note the stand-ins in use, so that a takedown of another copy reaches them."""
        transaction.change_set("store", "stand_ins", add=self.stand_ins)


def membership(view: View, dataset: str, purpose: str) -> Membership:
    members = view.dataset(dataset)
    stand_ins, replaced = Members(), Members()
    if members.intersect(view.found("dropped", DUPLICATE)):
        drops = graph.duplicates(view, _lost(view, purpose))
        eligible = decide(view, graph.parents(view, drops), purpose=purpose).admitted
        originals = dict(zip(view.ids(eligible), eligible, strict=True))
        served = set()
        for at, entry in view.records(drops):
            survivor, original = entry.record["survivor"], originals.get(entry.record["parents"][0])
            if original is None or survivor in served or view.object(entry.record["origin"])["dataset"] != dataset:
                continue
            served.add(survivor)
            if at in members:  # otherwise a `run` has put it in the dataset already
                stand_ins.add(original)
                replaced.add(at)
    return Membership((members - replaced) | stand_ins, stand_ins, replaced)


def _lost(view: View, purpose: str) -> Members:
    """Survivors that are out for where they came from, and not for what they say."""
    reasons = decide(view, view.found("step:dedup") - view.found("dropped"), purpose=purpose).reasons
    lost = union(reasons.get(reason, Members()) for reason in _LOST_FOR)
    lost -= rejected(view)
    for name, members in view.sets("rule"):
        if members.intersect(lost) and (view.ref(f"rule/{name}") or {}).get("kind") not in _BY_ORIGIN:
            lost -= members
    return lost
