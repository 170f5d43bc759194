"""What `verify` found, and what it did not read."""

from dataclasses import dataclass, field

from cas.audit.checkpoints import Checkpoint


@dataclass
class Problem:
    message: str
    affected: int = 0  # records
    documents: list[dict[str, str | None]] = field(default_factory=list)  # the first of them: `id` and `url`
    snapshots: list[str] = field(default_factory=list)


@dataclass
class Unchecked:
    records: int = 0  # with their bodies, in the store or in place
    segments: int = 0  # that were not read whole
    snapshots: list[str] = field(default_factory=list)  # whose lists and totals were not held against their records
    objects: int = 0  # and notes; those that other checks needed were read all the same
    index_keys: int = 0
    parents: bool = False  # whether even the parents that the checked records name were not looked for
    verified_at: str | None = None  # the head of this user's last pass, if that vouches for all of these


@dataclass
class Verified:
    ok: bool = False  # of what was checked
    head: str | None = None
    key: str | None = None
    commits: int = 0
    records: int = 0
    blobs: int = 0
    erased: int = 0
    since: Checkpoint | None = None
    problems: list[Problem] = field(default_factory=list)
    unchecked: Unchecked | None = None  # None if nothing was skipped
    sample: float | None = None  # in percent
    no_bodies: bool = False  # the store is a clone without bodies, so only those that it has were checked
    all_new: str | None = None  # why `new` could skip nothing
