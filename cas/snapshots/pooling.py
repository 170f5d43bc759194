"""What a snapshot can draw from: its dataset, or the several that its mix names, each judged by the gate on its own."""

from typing import NamedTuple

from cas.core.errors import RefusedError
from cas.core.sets import Members, union
from cas.core.vocabulary import Reason
from cas.recipes.selections import stale_selection
from cas.rights.advice import remedies
from cas.rights.gate import REASONS, Decision, decide
from cas.rights.policy import Policy
from cas.rights.stand_ins import Membership, membership
from cas.store.transaction import Transaction
from cas.store.view import View


class Judged(NamedTuple):
    view: View  # in which to read this dataset's findings
    membership: Membership
    decision: Decision

    @property
    def admitted(self) -> Members:
        return self.decision.admitted


class Pool:
    """`dataset` is the snapshot's own. A record that any of the datasets admits is admitted."""

    def __init__(self, view: View, dataset: str, names: list[str], purpose: str, policy: Policy) -> None:
        self.view, self.dataset, self.purpose = view.within(*names), dataset, purpose
        self.datasets: dict[str, Judged] = {}
        self.advice: dict[Reason, str] = {}
        for name in names:
            if stale := stale_selection(view, name):
                raise RefusedError(stale)
            held, own = membership(view, name, purpose, policy), view.within(name)
            self.datasets[name] = judged = Judged(own, held, decide(own, held.members, policy, purpose))
            self.advice = remedies(judged.view, judged.decision, policy, name) | self.advice
        decisions = [each.decision for each in self.datasets.values()]
        self.members, admitted = union(each.members for each in decisions), union(each.admitted for each in decisions)
        reasons = {
            reason: withheld
            for reason in REASONS
            if (withheld := union(each.reasons.get(reason, Members()) for each in decisions) - admitted)
        }
        self.decision = Decision(self.members, admitted, reasons, union(each.licensed for each in decisions), purpose)
        self.advice = {reason: self.advice[reason] for reason in reasons if reason in self.advice}

    def record(self, transaction: Transaction) -> None:
        for each in self.datasets.values():
            each.membership.record(transaction)
