"""The fixed words of the store: signals and their values, groups of sets, and reasons for withholding.

Each is a closed list or a constant, so a misspelt one fails mypy instead of naming an empty set.
"""

from typing import Final, Literal, NewType, get_args

Basis = Literal["observed", "inferred", "declared"]

# Signals whose values are among `Value`.
FixedSignal = Literal[
    "format", "located", "refers", "merged", "role", "response", "robots", "robots_now", "opt_out_erased", "c2pa",
    "pii", "reidentification", "review:copyright", "review:sensitive", "review:sample", "review:version",
]  # fmt: skip
Value = Literal[
    "yes", "no",
    "text", "markup", "binary", "none",  # format
    "opt_out", "terms", "recheck",  # role
    "status", "challenge", "revisit", "not_fetched",  # response
    "allowed", "denied", "unknown",  # robots
    "unread",  # c2pa
    "L0", "L1", "L2", "L3", "tested",  # pii and reidentification
    "pending", "approved", "rejected",  # review
]  # fmt: skip
# Reservations at the time of the fetch, and today. Each protocol has a line in `rights/protocols.py`.
TdmSignal = Literal["tdm", "tdm_now"]
ProtocolName = Literal["tdmrep", "content_usage", "content_signal", "rsl", "ai_txt", "noai", "c2pa", "ai_crawler"]
TdmValue = ProtocolName | Literal["none", "unknown"]
# Signals whose values are names, ids or days, which mypy cannot check. The constants are their special values.
OpenSignal = Literal[
    "source", "origin", "grant", "added", "license", "claim", "dataset_license", "dropped", "language", "tag",
    "waiting",
]  # fmt: skip
UNCLAIMED: Final = "unknown"  # claim: it needs a licence, and nobody has declared one
UNNEEDED: Final = "unneeded"  # claim: it was declared a web page, which needs none
DUPLICATE: Final = "duplicate"  # dropped: what follows "STEP/" for a copy of another document
UNCOVERED: Final = "pii/language "  # dropped: what precedes the code of a language that no detector covers
# A signal that is named after a step or a kind of review, or that a user's step made up.
MadeSignal = NewType("MadeSignal", str)
Signal = FixedSignal | TdmSignal | OpenSignal | MadeSignal
Finding = tuple[Signal, str, Basis]  # with its value in the middle

# The groups of named sets. The group `store` has the sets of `StoreSet`.
Group = Literal[
    "snapshot", "export", "rule",
    "dataset",  # its members, until it has a ref
    "intake",  # by dataset: the originals that it has taken in, even if a step has replaced them
    "doomed",  # by rule: what it erases, whether or not that has happened yet
]  # fmt: skip
StoreSet = Literal[
    "removed", "erased", "derived",
    "survivors",  # the copies that were kept when their duplicates were dropped
    "stand_ins",  # dropped duplicates that were brought back, because their survivor was withheld
]  # fmt: skip

# A withheld document is counted once, under the first of its reasons in this order.
Reason = Literal[
    "removed", "quality", "duplicate", "dropped", "challenge", "status", "revisit", "robots_denied", "not_fetched",
    "tdm_reserved", "expired", "purpose", "grant", "license", "robots_unknown", "tdm_unknown", "license_unknown",
    "pii", "language", "review", "failed", "not_text", "unprocessed",
]  # fmt: skip


def passed(step: str) -> MadeSignal:
    return MadeSignal(f"step:{step}")


def failed(step: str) -> MadeSignal:
    return MadeSignal(f"failed:{step}")


def reviewed(kind: str) -> MadeSignal:
    return MadeSignal(f"review:{kind}")


_CHOSEN: tuple[Signal, ...] = ("language", "tag", "waiting", "review:sample")
_STORE_WIDE = frozenset(get_args(Literal[FixedSignal, TdmSignal, OpenSignal])).difference(_CHOSEN)


def is_chosen(signal: str) -> bool:
    """Whether a signal says what a pipeline chose, which belongs to its dataset, and not what is true of a document."""
    return signal not in _STORE_WIDE
