"""The fold: what a commit does to the state. Nothing here does I/O.

`apply` takes a whole commit. A transaction calls the same functions one change at a time, so both reach one state.
"""

from typing import get_args

from cas.core.commits import Authority, Changes, Commit, Erasure
from cas.core.encoding import MALFORMED, Object
from cas.core.errors import DamagedError
from cas.core.ids import BlobId, SegmentRoot
from cas.core.sets import Members
from cas.core.vocabulary import Basis
from cas.store.segment import MAX_RECORDS
from cas.store.state import FINDING, Ref, State, Verdict


def is_write_once(name: str) -> bool:
    """Whether a ref, or a group of sets, is of a kind that never changes once it is made."""
    return name.partition("/")[0] in ("snapshot", "export", "plan")


def apply(state: State, commit: Commit, changes: Changes | None, erasure: Erasure | None) -> None:
    """Fold in the next commit, given the objects that it names. Its signature and role are checked."""
    authority = state.authority.admit(commit)
    try:
        for root, count in commit.content.get("segments", ()):
            add_segment(state, root, count)
        for change in changes["changes"] if changes else ():
            _replay(state, change)
        if erasure:
            erase(state, state.unpack(erasure["set"]), dict(erasure["blobs"]))
        close(state, commit, authority)
    except MALFORMED as error:
        raise DamagedError(f"{commit.name} makes a change that is malformed or not allowed ({error!r})") from error


def _replay(state: State, change: Object) -> None:
    match change:
        case {"signal": str(signal), "verdicts": list(stated)}:
            verdicts = {(each["value"], each["basis"]): state.unpack(each["set"]) for each in stated}
            record_finding(state, signal, verdicts, state.unpack(change.get("clear", [])))
        case {"group": str(group), "name": str(name), "add": added, "remove": removed}:
            change_set(state, group, name, state.unpack(added), state.unpack(removed))
        case _:
            raise ValueError("unknown kind of change")


def add_segment(state: State, root: SegmentRoot, count: int) -> None:
    if root in state.numbers or not 0 < count <= MAX_RECORDS:
        raise ValueError("a segment is empty, too large or named twice")
    state.numbers[root] = len(state.roots)
    state.roots.append(root)
    state.counts.append(count)
    state.segment_commits.append(len(state.commits))


def change_set(state: State, group: str, name: str, added: Members, removed: Members) -> None:
    frozen = is_write_once(group) and name in state.groups.get(group, ())
    if frozen or group.startswith(FINDING) or (group, name) == ("store", "erased"):
        raise ValueError(f"the set {group}/{name} cannot be changed in this way")
    state.named_sets.edit(group, name, added, removed)


def record_finding(state: State, signal: str, verdicts: dict[Verdict, Members], cleared: Members) -> None:
    """A finding replaces what earlier ones said of the same signal for the same records, and for the `cleared`."""
    if not all(basis in get_args(Basis) and isinstance(value, str) for value, basis in verdicts):
        raise ValueError("a verdict has an unknown basis or no value")
    sets = {f"{basis}/{value}": of for (value, basis), of in verdicts.items()}
    state.named_sets.assign(FINDING + signal, sets, cleared)


def erase(state: State, members: Members, blobs: dict[BlobId, BlobId | None]) -> None:
    state.named_sets.edit("store", "erased", members, Members())
    state.replaced.update(blobs)
    state.blobs = [blob for blob in state.blobs if blob not in blobs]


def close(state: State, commit: Commit, authority: Authority) -> None:
    """Take the commit's refs, blobs and time, and make it the head."""
    for name, target in commit.content.get("refs", {}).items():
        if is_write_once(name) and name in state.refs:
            raise ValueError(f"{name} never moves")
        state.refs[name] = Ref(target, len(state.commits))
    for blob in commit.content.get("blobs", ()):
        state.replaced.pop(blob, None)
        state.blobs.append(blob)
    state.secret_id = state.secret_id or commit.content["secret"]
    # A change of keys resets the latest time. Otherwise one clock that was wrongly ahead would end every term for good.
    state.latest = max(commit.content["time"], 0 if "keys" in commit.content else state.latest)
    state.authority = authority
    state.commits.append(commit.id)
