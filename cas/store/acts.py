"""Who did what and when: the commits of some operations, on both sides of every join."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cas.core.commits import Commit, parse_commit
from cas.core.encoding import Object
from cas.core.ids import CommitId
from cas.core.signing import fingerprint
from cas.core.times import iso
from cas.store.folder import Folder
from cas.store.view import View


class Act(NamedTuple):
    commit: Commit
    time: str
    by: str  # the person for whom the server acted, or else the key's name
    note: Object


class _Heading(NamedTuple):
    operation: str
    time: int
    refs: tuple[str, ...]


@lru_cache(1 << 18)
def _heading(store: Path, identity: CommitId) -> _Heading:
    """A commit never changes, so a server reads each only once."""
    content = parse_commit(Folder(store).read("commits", identity)).content
    return _Heading(content["operation"], content["time"], tuple(content.get("refs", ())))


def commits_of(view: View, *operations: str, setting: str | None = None) -> list[CommitId]:
    """Newest first. With `setting`, only those that set this ref."""
    headings = ((each, _heading(view.folder.path, each)) for each in (*view.joined, *view.commits))
    found = [pair for pair in headings if pair[1].operation in operations and setting in (None, *pair[1].refs)]
    if view.joined:
        found.sort(key=lambda pair: pair[1].time)
    return [identity for identity, _ in reversed(found)]


def act_of(view: View, identity: CommitId) -> Act:
    commit = view.folder.commit(identity)
    content, signer = commit.content, commit.signed.signer
    keys = view.folder.commit(content["authority"]).content["keys"] if "authority" in content else content["keys"]
    note: Object = dict(view.note(content.get("note")))
    key = next((each["name"] for each in keys if fingerprint(each["public"]) == signer), signer[:12])
    return Act(commit, iso(content["time"]), note.get("actor", key), note)


def who_and_when(by: str, time: str) -> str:
    return f"by {by} on {time[:10]} at {time[11:16]} UTC"
