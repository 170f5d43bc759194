"""Checks a history's commits, signatures, objects and notes. It needs no index and reads no record."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cas.audit.verify_result import Problem, Verified
from cas.audit.verify_segments import FINISH
from cas.core.commits import NO_AUTHORITY, Authority
from cas.core.errors import DamagedError
from cas.core.ids import CommitId, ObjectId
from cas.store.folder import Folder
from cas.store.keys.keyring import revocation_problems
from cas.store.state import State


def check_history(
    folder: Folder, head: CommitId, result: Verified, skips: Callable[[Path], bool] = lambda _: False
) -> tuple[State, set[ObjectId[Any]]]:
    """Check every commit, and each object and note but those that it `skips`."""
    state = State()
    commits = list(folder.history(head))[::-1]
    for commit in commits:
        folder.fold(state, commit)
        result.commits += 1
    result.key, result.erased = state.authority.roots[-1], len(state.erased)
    objects = {identity for commit in commits for identity in commit.content.get("objects", ())}
    files = [*(("objects", identity) for identity in sorted(objects)), *(("blobs", blob) for blob in state.blobs)]
    for name, identity in files:
        try:
            if not skips(folder.path / name / identity.hex()):
                folder.read(name, identity)
        except DamagedError as error:
            result.problems.append(Problem(str(error)))
    for commit in commits:
        if not objects.issuperset(commit.content.get("refs", {}).values()):
            result.problems.append(Problem(f"{commit.name} names an object that no commit brought"))
    if state.joined:
        check_signatures(folder, head)
    for blob in state.replaced:
        if (folder.path / "blobs" / blob.hex()).exists():
            result.problems.append(Problem(f"blobs/{blob.hex()} still exists; {FINISH}"))
    result.problems += map(Problem, revocation_problems(folder, commits))
    return state, objects


def check_signatures(folder: Folder, head: CommitId) -> Authority:
    """Check every commit that leads to a head, by either parent, and return the authority there."""
    after: dict[bytes | None, Authority] = {None: NO_AUTHORITY}
    earlier_lists: dict[bytes | None, set[bytes | None]] = {None: set()}
    for identity in folder.ancestry(head):
        commit = folder.commit(identity)
        if commit.parent is None and len(after) > 1:
            raise DamagedError(f"{commit.name} begins another store, which this history joins")
        before = after[commit.parent]
        after[identity] = before.admit(commit)
        if "keys" in commit.content:
            earlier_lists[identity] = {identity, *earlier_lists[before.commit]}
        # Otherwise a revoked key could branch off before its revocation, and pass for a descendant of it.
        if "joins" in commit.content and after[commit.content["joins"]].commit not in earlier_lists[before.commit]:
            raise DamagedError(f"{commit.name} joins a change of keys, and a join grants no authority")
    return after[head]
