"""`remove` and `restore`: tombstones that add a standing rule, and commits that lift one."""

from collections.abc import Sequence
from dataclasses import dataclass

from cas.audit.history import runs_using
from cas.audit.snapshots import snapshots_holding
from cas.core.errors import InputError
from cas.core.sets import Members
from cas.rights import rules
from cas.store.files import unique_name
from cas.store.store import Store


@dataclass
class Removed:
    commit: str | None  # None in a dry run
    rule: str | None
    records: int
    snapshots: list[str]
    runs: list[str]


def remove(store: Store, kind: str, values: str | Sequence[str], *, reason: str, dry_run: bool = False) -> Removed:
    """Withhold what a rule covers, now and in future."""
    if not reason.strip():
        raise InputError("--reason is empty: say why, for the log")
    with store.transaction() as transaction:
        rule = rules.make_rule(transaction, kind, [values] if isinstance(values, str) else values)
        reach = rules.reach(transaction, kind, rules.hits(transaction, rule))
        runs = [run["run"] for run in runs_using(transaction, reach.members)]
        result = Removed(None, None, len(reach.members), snapshots_holding(transaction, reach.members), runs)
        if not dry_run:
            result.rule = name = unique_name()[:12]
            rule |= {"bodies": reach.bodies, "erase": False, "erase_copies": False}
            rule["note"] = transaction.put_note({"reason": reason})
            transaction.set_ref(f"rule/{name}", rule)
            transaction.set_ref(f"tombstone/{name}", {"records": result.records})
            rules.withhold(transaction, name, reach.members)
            result.commit = transaction.commit("remove", f"Remove by {kind}: {reason}").hex()
    return result


def restore(store: Store, rule: str) -> str:
    """Lift a rule; returns the commit."""
    with store.transaction() as transaction:
        held = transaction.ref(f"rule/{rule}")
        if held is None or held.get("lifted"):
            raise InputError(f"there is no standing rule {rule}")
        transaction.set_ref(f"rule/{rule}", {**held, "lifted": True})
        transaction.change_set("rule", rule, remove=Members(transaction.members("rule", rule)))
        rules.recount(transaction)
        return transaction.commit("restore", f"Lift the rule {rule}").hex()
