"""What each role may do. Every route names one of these rights, and `guard.admit` checks it."""

from enum import Enum

ROLES = ("governance", "engineer", "auditor")


class Right(Enum):
    """Each value finishes the sentence "Your role may not ..."."""

    LOOK = "see the overview, lineage, snapshots and access requests"
    PREVIEW = "see or search masked text"
    STREAM = "stream snapshots"
    ASK = "ask for raw access, or use it"
    AUDIT = "see history, removals, reports and proofs"
    RAW = "see raw data without asking"
    REVIEW = "work on the review queue"
    REMOVE = "remove or restore data, or read receipts"
    REPORT = "answer the questions of a report, or publish one"
    APPROVE = "decide on access requests"


_RIGHTS = {
    "governance": frozenset(Right),
    "engineer": frozenset({Right.LOOK, Right.PREVIEW, Right.STREAM, Right.ASK}),
    "auditor": frozenset({Right.LOOK, Right.AUDIT}),
}


def may(role: str, right: Right | None) -> bool:
    """An unknown role has no right, and a route that names none is closed."""
    return right in _RIGHTS.get(role, ())
