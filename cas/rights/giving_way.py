"""Long commits that let takedowns go first.

The work is done without the store's lock. Other writers wait their turn, but a takedown does not. Its commit is folded
in just before ours is signed, and its rule is extended to what ours brings, so both end as if it had come second.
Where that cannot be done, the work is done again.
"""

from collections.abc import Callable
from itertools import count
from typing import TypeVar

from cas.core import refs
from cas.core.errors import DamagedError
from cas.core.sets import Members
from cas.rights import rules
from cas.rights.redactor import Redactor
from cas.store.store import Store
from cas.store.transaction import OvertakenError, Passed, Transaction

ATTEMPTS = 3  # after these the work holds the lock, so that no stream of takedowns can starve it

Result = TypeVar("Result")


def giving_way(store: Store, work: Callable[[Transaction], Result]) -> Result:
    """Do `work`, which may be begun again until its one commit. From that commit on, it holds the lock."""
    for attempt in count():
        with store.transaction("late" if attempt < ATTEMPTS else "in turn") as transaction:
            transaction.when_passed.append(lambda passed: _settle(transaction, passed))
            try:
                return work(transaction)
            except OvertakenError:
                continue
            except (DamagedError, FileNotFoundError):  # an erasure may have replaced a pack or a note meanwhile
                if transaction.is_locked or not store.erased_since(transaction):
                    raise
    raise AssertionError


def unless_erased(transaction: Transaction, members: Members) -> None:
    """Have the work done again if one of these is erased before the commit."""
    transaction.when_passed.append(lambda passed: _again_if(passed.erased.intersect(members)))


def unless_removed(transaction: Transaction, members: Members) -> None:
    """Have the work done again if one of these is withheld or erased before the commit."""
    transaction.when_passed.append(
        lambda passed: _again_if(
            any(transaction.members("rule", name).intersect(members) for name in passed.rules)
            or passed.erased.intersect(members)
        )
    )


def _again_if(is_outdated: bool) -> None:
    if is_outdated:
        raise OvertakenError


def _settle(transaction: Transaction, passed: Passed) -> None:
    stated = {name: transaction[refs.RULE / name] for name in passed.rules}
    if erasing := {name: rule for name, rule in stated.items() if rule["erase"]}:
        redactor = Redactor(transaction, erasing, Members())
        _again_if(any(redactor.value(note, False) != note for note in transaction.new_notes()))
    rules.extend_rules(transaction, stated)
