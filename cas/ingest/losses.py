"""Counting the documents that the gate admitted before new opt-out evidence arrived, and withholds now."""

from dataclasses import dataclass

from cas.core import refs
from cas.core.sets import Members
from cas.parallel.pool import Jobs
from cas.rights.gate import decide
from cas.rights.policy import RIGHTS, Policy, parse_policy
from cas.rights.settings import DEFAULT_PURPOSE
from cas.store import graph
from cas.store.erased_meanwhile import map_parts
from cas.store.transaction import Transaction
from cas.store.view import Part, View, read_parts


@dataclass
class Loss:
    snapshot: str
    documents: int  # that the gate admitted, and now withholds
    bytes: int


def _size(parts: list[Part]) -> int:
    return sum(entry.record.get("size", 0) for _, entry, _ in read_parts(parts))


def losses(transaction: Transaction, changed: Members, jobs: Jobs) -> tuple[int, list[Loss]]:
    """The number of documents lost, and each snapshot's loss. `changed` are the older records with new findings."""
    if not changed:
        return 0, []
    before = View(transaction.folder, transaction.index)  # the index still holds the state at the head

    def lost(members: Members, policy: Policy, purpose: str) -> Members:
        admitted = decide(before, members, policy, purpose).admitted
        return admitted - decide(transaction, admitted, policy, purpose).admitted

    found = []
    for name in transaction.ref_names(refs.SNAPSHOT):
        if members := transaction.members("snapshot", name) & changed:
            frozen = transaction[refs.SNAPSHOT / name]
            policy = parse_policy(transaction.object(frozen["policy"])["toml"])
            if gone := lost(members, policy, frozen["purpose"]):
                size = sum(map_parts(transaction, _size, gone, jobs))
                found.append(Loss(name, len(gone), size))
    return len(lost(changed - graph.derived(transaction), RIGHTS, DEFAULT_PURPOSE)), found
