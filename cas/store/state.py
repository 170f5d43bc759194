"""The state of a store: the fold of its commits. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from cas.core.commits import NO_AUTHORITY, Authority, Commit
from cas.core.encoding import MALFORMED, Object
from cas.core.errors import DamagedError
from cas.core.sets import POSITION_BITS, Members, address, extend_serialized, span, union, unpack_set
from cas.core.times import now
from cas.store.segment import MAX_RECORDS

BASES = ("observed", "inferred", "declared")
FINDING = "finding:"  # the prefix of a signal's group of sets
_WRITE_ONCE = ("snapshot", "export")
_FEW = 256  # records; adding them one by one costs less than `|=`, which walks every segment of the larger set

Verdict = tuple[str, str]  # a finding's value and basis


class Ref(NamedTuple):
    object: bytes
    commit: int  # the position in history of the commit that last set it


def _lowest(members: Members) -> int:
    return members.min() if members else 1 << 64


class State:
    """Sets are kept by group and name: `dataset`/main, `snapshot`/v1, `finding:robots`/observed/allowed.

    A set that is handed out is never changed afterwards, and callers must not change it either.
    """

    def __init__(self) -> None:
        self.commits: list[bytes] = []
        self.joined: list[bytes] = []  # commits that are reached only through a join's second parent
        self.authority = NO_AUTHORITY
        self.secret_id = b""
        self.latest = 0  # the latest time that a commit states, since the last change of keys
        self.roots: list[bytes] = []
        self.counts: list[int] = []
        self.segment_commits: list[int] = []
        self.refs: dict[str, Ref] = {}
        self.blobs: list[bytes] = []  # loose blobs that are not erased
        self.replaced: dict[bytes, bytes | None] = {}  # erased loose blobs, and their redacted copies
        self.groups: dict[str, dict[str, Members | bytes]] = {}  # a set is parsed when it is first used
        self.changed: set[tuple[str, str]] = set()
        self._private: set[tuple[str, str]] = set()  # sets that no caller holds, which may change in place
        self._first_unstored = 0  # the sets that came from the index lie below this address
        self._tails = defaultdict[tuple[str, str], Members](Members)  # what those not yet parsed have gained from it on
        self._last_judged: dict[str, int] = {}  # no set of the group has a higher address

    @property
    def head(self) -> bytes:
        return self.commits[-1]

    def now(self) -> int:
        """The time by which terms end. A clock that is set back cannot undo what the history shows has passed."""
        return max(now(), self.latest)

    @cached_property
    def numbers(self) -> dict[bytes, int]:
        return {root: number for number, root in enumerate(self.roots)}

    def members(self, group: str, name: str, among: Members | None = None) -> Members:
        """With `among`, only those. If they are all newer than the index, the stored set is not even parsed."""
        if among is not None:
            return self._held(group, name, _lowest(among)) & among
        whole = self._held(group, name)
        self._private.discard((group, name))
        return whole

    def _held(self, group: str, name: str, start: int = -1) -> Members:
        """The set itself, which may lack its members below `start`."""
        found = self.groups.get(group, {}).get(name)
        if isinstance(found, bytes):
            if start >= self._first_unstored:
                return self._tails[group, name]
            found = self.groups[group][name] = Members.deserialize(found)
            found |= self._tails.pop((group, name), Members())
        return Members() if found is None else found

    def serialized(self, group: str, name: str) -> bytes:
        stored, members = self.groups[group][name], self._held(group, name, self._first_unstored)
        members.run_optimize()
        return extend_serialized(stored, members) if isinstance(stored, bytes) else members.serialize()

    def sets(self, group: str, among: Members | None = None) -> Iterator[tuple[str, Members]]:
        for name in sorted(self.groups.get(group, ())):
            yield name, self.members(group, name, among)

    @property
    def erased(self) -> Members:
        return self.members("store", "erased")

    def everything(self) -> Members:
        """Every record that is not erased."""
        return union(span(number, count) for number, count in enumerate(self.counts)) - self.erased

    def signals(self) -> list[str]:
        return sorted(group.removeprefix(FINDING) for group in self.groups if group.startswith(FINDING))

    def verdicts(self, signal: str, among: Members | None = None) -> dict[Verdict, Members]:
        found = {}
        for name, members in self.sets(FINDING + signal, among):
            basis, value = name.split("/", 1)
            found[value, basis] = members
        return found

    def values(self, signal: str, among: Members | None = None) -> dict[str, Members]:
        """The records that now have each value of a signal, whatever the basis."""
        found: dict[str, Members] = {}
        for (value, _), members in self.verdicts(signal, among).items():
            found[value] = found[value] | members if value in found else members
        return found

    def found(self, signal: str, *values: str, among: Members | None = None) -> Members:
        """The records that have one of these values; with none given, any value."""
        group = FINDING + signal
        names = (name for name in self.groups.get(group, ()) if not values or name.split("/", 1)[1] in values)
        return union(self._held(group, name) if among is None else self.members(group, name, among) for name in names)

    def commit_of(self, address: int) -> bytes:
        return self.commits[self.segment_commits[address >> POSITION_BITS]]

    def unpack(self, stored: Any) -> Members:
        return unpack_set(stored, self.numbers, self.counts)

    def apply(self, commit: Commit, changes: Object | None, erasure: Object | None) -> None:
        """Fold in the next commit, given the objects that it names. Its signature and role are checked."""
        authority = self.authority.admit(commit)
        try:
            for root, count in commit.content.get("segments", ()):
                self._add_segment(root, count)
            for change in changes["changes"] if changes else ():
                self._replay(change)
            if erasure:
                self._erase(self.unpack(erasure["set"]), dict(erasure["blobs"]))
            self._close(commit, authority)
        except MALFORMED as error:
            raise DamagedError(f"{commit.name} makes a change that is malformed or not allowed ({error!r})") from error

    def _replay(self, change: Object) -> None:
        match change:
            case {"signal": str(signal), "verdicts": list(verdicts)}:
                self._find(signal, {(each["value"], each["basis"]): self.unpack(each["set"]) for each in verdicts})
            case {"group": str(group), "name": str(name), "add": added, "remove": removed}:
                self._change_set(group, name, self.unpack(added), self.unpack(removed))
            case _:
                raise ValueError("unknown kind of change")

    def _add_segment(self, root: bytes, count: int) -> int:
        if root in self.numbers or not 0 < count <= MAX_RECORDS:
            raise ValueError("a segment is empty, too large or named twice")
        self.numbers[root] = len(self.roots)
        self.roots.append(root)
        self.counts.append(count)
        self.segment_commits.append(len(self.commits))
        return len(self.roots) - 1

    def _edit(self, group: str, name: str, added: Members, removed: Members) -> None:
        """A copy costs an entry for every segment, so one is made only if a caller holds the set."""
        members = self._held(group, name, min(_lowest(added), _lowest(removed)))
        if (group, name) not in self._private:
            members = self.groups.setdefault(group, {})[name] = members.copy()
            self._private.add((group, name))
        if members.intersect(removed):
            members -= removed
        members.update(added.to_array() if len(added) < _FEW else added)
        self.changed.add((group, name))

    def _change_set(self, group: str, name: str, added: Members, removed: Members) -> None:
        frozen = group in _WRITE_ONCE and name in self.groups.get(group, ())
        if frozen or group.startswith(FINDING) or (group, name) == ("store", "erased"):
            raise ValueError(f"the set {group}/{name} cannot be changed in this way")
        self._edit(group, name, added, removed)

    def _find(self, signal: str, verdicts: dict[Verdict, Members]) -> None:
        """A finding replaces what earlier ones said of the same signal for the same records."""
        group, judged = FINDING + signal, union(verdicts.values())
        start, last = _lowest(judged), self._last_judged.get(group, self._first_unstored - 1)
        if start <= last:  # most findings are of new records, and there may be many sets
            for name in self.groups.get(group, ()):
                if self._held(group, name, start).intersect(judged):
                    self._edit(group, name, Members(), judged)
        self._last_judged[group] = max(last, judged.max()) if judged else last
        for (value, basis), members in verdicts.items():
            if basis not in BASES or not isinstance(value, str):
                raise ValueError("a verdict has an unknown basis or no value")
            self._edit(group, f"{basis}/{value}", members, Members())

    def _erase(self, members: Members, blobs: dict[bytes, bytes | None]) -> None:
        self._edit("store", "erased", members, Members())
        self.replaced.update(blobs)
        self.blobs = [blob for blob in self.blobs if blob not in blobs]

    def _close(self, commit: Commit, authority: Authority) -> None:
        for name, target in commit.content.get("refs", {}).items():
            if name.partition("/")[0] in _WRITE_ONCE and name in self.refs:
                raise ValueError(f"{name} never moves")
            self.refs[name] = Ref(target, len(self.commits))
        for blob in commit.content.get("blobs", ()):
            self.replaced.pop(blob, None)
            self.blobs.append(blob)
        self.secret_id = self.secret_id or commit.content["secret"]
        # A root's key commit starts afresh, or one clock that was wrongly ahead would end every term for good.
        self.latest = max(commit.content["time"], 0 if "keys" in commit.content else self.latest)
        self.authority = authority
        self.commits.append(commit.id)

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

    def restore(self, summary: Object, groups: dict[str, dict[str, Members | bytes]]) -> None:
        for name, value in summary.items():
            setattr(self, name, value)
        self.authority = Authority(*summary["authority"])
        self.refs = {name: Ref(*ref) for name, ref in summary["refs"].items()}
        self.groups, self._first_unstored = groups, address(len(self.roots))
        self._private = {(group, name) for group, names in groups.items() for name in names}
