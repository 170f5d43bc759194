"""When a dedup survivor loses its lawful basis, an eligible duplicate takes its place."""

from typing import NamedTuple

from cas.core.sets import Members, union
from cas.rights.gate import decide, rejected
from cas.rights.policy import RIGHTS, Policy
from cas.rights.rules import BY_ORIGIN
from cas.store import graph
from cas.store.transaction import Transaction
from cas.store.view import View

_LOST_FOR = (
    "expired",
    "purpose",
    "grant",
    "license",
    "license_unknown",
    "robots_denied",
    "tdm_reserved",
    "removed",
    "review",
)


class Membership(NamedTuple):
    members: Members  # with the stand-ins, and without the drops that they replace
    stand_ins: Members
    replaced: Members

    def record(self, transaction: Transaction) -> None:
        """Note the stand-ins in use, so that a takedown of another copy reaches them."""
        transaction.change_set("store", "stand_ins", add=self.stand_ins)

    def promote(self, transaction: Transaction, dataset: str) -> None:
        """Make the stand-ins members, so that steps work on them. They have been through `dedup` already."""
        self.record(transaction)
        transaction.change_set("dataset", dataset, add=self.stand_ins, remove=self.replaced)
        passes = [verdict for verdict, of in transaction.verdicts("step:dedup").items() if of.intersect(self.replaced)]
        transaction.find("step:dedup", dict.fromkeys(passes, self.stand_ins))


def membership(view: View, dataset: str, purpose: str, policy: Policy = RIGHTS) -> Membership:
    members = view.dataset(dataset)
    stand_ins, replaced = Members(), Members()
    if view.members("store", "survivors") and members.intersect(view.found("dropped")):
        policy = policy._replace(text_only=False, steps=())  # a survivor that awaits a step is not lost
        drops = graph.duplicates(view, _lost(view, purpose, policy))
        eligible = decide(view, graph.parents(view, drops), policy, purpose).admitted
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


def _lost(view: View, purpose: str, policy: Policy) -> Members:
    """Survivors that are out for where they came from, and not for what they say."""
    reasons = decide(view, view.members("store", "survivors"), policy, purpose).reasons
    lost = union(reasons.get(reason, Members()) for reason in _LOST_FOR)
    lost -= rejected(view)
    for name, members in view.sets("rule"):
        if members.intersect(lost) and (view.ref(f"rule/{name}") or {}).get("kind") not in BY_ORIGIN:
            lost -= members
    return lost
