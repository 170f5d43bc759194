"""The state of a store at one commit, and the questions that it answers. Only `fold` changes it."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast, overload

from cas.core.commits import NO_AUTHORITY, Authority
from cas.core.encoding import Object
from cas.core.errors import DamagedError
from cas.core.ids import BlobId, CommitId, ObjectId, SegmentRoot
from cas.core.sets import POSITION_BITS, Members, address, span, union, unpack_set
from cas.core.times import now
from cas.core.vocabulary import (
    Basis,
    FixedSignal,
    Group,
    MadeSignal,
    OpenSignal,
    Signal,
    StoreSet,
    TdmSignal,
    TdmValue,
    Value,
    is_chosen,
    reviewed,
)
from cas.store.named_sets import Groups, NamedSets
from cas.store.scope import Lazy, Scope, Values

FINDING = "finding:"  # the prefix of a signal's group of sets

Verdict = tuple[str, Basis]  # a finding's value and basis


class Ref(NamedTuple):
    object: ObjectId[Any]
    commit: int  # the position in history of the commit that last set it


class Refs(dict[str, Ref]):
    def __missing__(self, name: str) -> Ref:
        raise DamagedError(f"the store names {name}, which does not exist: run `prov verify`")


class State:
    """Sets are kept by group and name: `intake`/main, `snapshot`/v1, `finding:robots`/observed/allowed.

    A set that is handed out is never changed afterwards, and callers must not change it either.
    """

    scope: Scope | None = None  # the dataset or snapshot whose choices show; see `View.within`

    def __init__(self) -> None:
        self.commits: list[CommitId] = []
        self.joined: list[CommitId] = []  # commits that are reached only through a join's second parent
        self.authority = NO_AUTHORITY
        self.secret_id = b""
        self.latest = 0  # the latest time that a commit states, since the last change of keys
        self.roots: list[SegmentRoot] = []
        self.counts: list[int] = []
        self.segment_commits: list[int] = []
        self.refs = Refs()
        self.blobs: list[BlobId] = []  # loose blobs that are not erased
        self.replaced: dict[BlobId, BlobId | None] = {}  # erased loose blobs, and their redacted copies
        self.named_sets = NamedSets({}, 0)

    def reset(self) -> None:
        """Go back to before the first commit."""
        State.__init__(self)
        vars(self).pop("numbers", None)

    @property
    def head(self) -> CommitId:
        return self.commits[-1]

    def now(self) -> int:
        """The time by which terms end. A clock that is set back cannot undo what the history shows has passed."""
        return max(now(), self.latest)

    @property
    def groups(self) -> Mapping[str, Collection[str]]:
        """The names of the sets in each group."""
        return self.named_sets.groups

    @cached_property
    def numbers(self) -> dict[SegmentRoot, int]:
        return {root: number for number, root in enumerate(self.roots)}

    @overload
    def members(self, group: Literal["store"], name: StoreSet, among: Members | None = None) -> Members: ...
    @overload
    def members(self, group: Group, name: str, among: Members | None = None) -> Members: ...
    def members(self, group: str, name: str, among: Members | None = None) -> Members:
        """With `among`, only those. If they are all newer than the index, the stored set is not even parsed."""
        return self.named_sets.get(group, name, among)

    def sets(self, group: Group, among: Members | None = None) -> Iterator[tuple[str, Members]]:
        for name in sorted(self.groups.get(group, ())):
            yield name, self.members(group, name, among)

    def is_within(self, group: Group | Literal["store"], name: str, members: Members) -> bool:
        """Whether a set has no other members than these. A large set need not be read to say no."""
        return self.named_sets.is_within(group, name, members)

    def has_found(self, signal: OpenSignal | FixedSignal) -> bool:
        """Whether any record has a value of a store-wide signal."""
        group = FINDING + signal
        return not all(self.named_sets.is_within(group, name, Members()) for name in self.groups.get(group, ()))

    @property
    def erased(self) -> Members:
        return self.members("store", "erased")

    def everything(self) -> Members:
        """Every record that is not erased."""
        return union(span(number, count) for number, count in enumerate(self.counts)) - self.erased

    def signals(self) -> list[MadeSignal]:
        names = {group.removeprefix(FINDING) for group in self.groups if group.startswith(FINDING)}
        if self.scope:
            names = {name for name in names if not is_chosen(name) or name.startswith(reviewed(""))}
            names.update(self.scope.findings)
        return sorted(map(MadeSignal, names))

    def verdicts(self, signal: Signal, among: Members | None = None) -> dict[Verdict, Members]:
        if self.scope and is_chosen(signal):
            return self._chosen(self.scope, signal, among)
        return self._recorded(signal, among)

    def _recorded(self, signal: Signal, among: Members | None) -> dict[Verdict, Members]:
        found = {}
        for name in sorted(self.groups.get(FINDING + signal, ())):
            basis, value = name.split("/", 1)
            found[value, cast(Basis, basis)] = self.named_sets.get(FINDING + signal, name, among)
        return found

    def _chosen(self, scope: Scope, signal: Signal, among: Members | None) -> dict[Verdict, Members]:
        """A dataset chooses what to send to review, but a reviewer's decision holds everywhere."""
        recorded = self._recorded(signal, among) if signal.startswith(reviewed("")) else {}
        found = {verdict: of for verdict, of in recorded.items() if verdict[0] != "pending"}
        decided = union(found.values())
        for value, of in sorted(scope.values(signal, among).items()):
            found[value, "observed"] = of - decided if decided else of
        return found

    def as_scope(self) -> Scope:
        """The choices that format 1 recorded store-wide."""

        def read(signal: str) -> Values:
            values = self.values(MadeSignal(signal)).items()
            return {value: of for value, of in values if value == "pending" or not signal.startswith(reviewed(""))}

        return Scope(Lazy(list(filter(is_chosen, self.signals())), read))

    def values(self, signal: Signal, among: Members | None = None) -> dict[str, Members]:
        """The records that now have each value of a signal, whatever the basis."""
        found: dict[str, Members] = {}
        for (value, _), members in self.verdicts(signal, among).items():
            found[value] = found[value] | members if value in found else members
        return found

    @overload
    def found(self, signal: FixedSignal, *values: Value, among: Members | None = None) -> Members: ...
    @overload
    def found(self, signal: TdmSignal, *values: TdmValue, among: Members | None = None) -> Members: ...
    @overload
    def found(self, signal: OpenSignal | MadeSignal, *values: str, among: Members | None = None) -> Members: ...
    def found(self, signal: str, *values: str, among: Members | None = None) -> Members:
        """The records that have one of these values; with none given, any value."""
        if self.scope and is_chosen(signal):
            verdicts = self._chosen(self.scope, MadeSignal(signal), among)
            return union(of for (value, _), of in verdicts.items() if not values or value in values)
        group = FINDING + signal
        names = (name for name in self.groups.get(group, ()) if not values or name.split("/", 1)[1] in values)
        sets = self.named_sets
        return union(sets.peek(group, name) if among is None else sets.get(group, name, among) for name in names)

    def last_copy(self, blob: BlobId | None) -> BlobId | None:
        """A loose blob, or the redacted copy that erasures have left of it; None if they left none."""
        for _ in self.replaced:  # bounded, since a stranger's history could name a cycle
            if blob is None or blob not in self.replaced:
                break
            blob = self.replaced[blob]
        return blob

    def keeps_addresses(self, roots: list[SegmentRoot]) -> bool:
        """Whether records are where an earlier state with these roots had them. A join gives them other addresses."""
        return self.roots[: len(roots)] == roots

    def commit_of(self, address: int) -> CommitId:
        return self.commits[self.segment_commits[address >> POSITION_BITS]]

    def unpack(self, stored: Any) -> Members:
        return unpack_set(stored, self.numbers, self.counts)

    def summary(self) -> Object:
        """All but the sets, as CBOR values."""
        return {
            "commits": self.commits,
            "joined": self.joined,
            "authority": list(self.authority),
            "secret_id": self.secret_id,
            "latest": self.latest,
            "roots": self.roots,
            "counts": self.counts,
            "segment_commits": self.segment_commits,
            "refs": {name: list(ref) for name, ref in self.refs.items()},
            "blobs": self.blobs,
            "replaced": self.replaced,
        }

    def restore(self, summary: Object, groups: Groups) -> None:
        for name, value in summary.items():
            setattr(self, name, value)
        self.authority = Authority(*summary["authority"])
        self.refs = Refs({name: Ref(*ref) for name, ref in summary["refs"].items()})
        self.named_sets = NamedSets(groups, address(len(self.roots)))
