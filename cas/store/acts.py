"""Who did what and when: the commits of some operations, on both sides of every join."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cas.core.commits import Commit, parse_commit
from cas.core.encoding import Object
from cas.core.errors import RefusedError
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
    """Newest first; with no operation, all. With `setting`, only those that set this ref."""
    headings = ((each, _heading(view.folder.path, each)) for each in (*view.joined, *view.commits))
    found = [pair for pair in headings if not operations or pair[1].operation in operations]
    found = [pair for pair in found if setting is None or setting in pair[1].refs]
    if view.joined:
        found.sort(key=lambda pair: pair[1].time)
    return [identity for identity, _ in reversed(found)]


@lru_cache(256)
def key_name(store: Path, authority: CommitId, signer: str) -> str:
    """The signer's name in the key list of the commit `authority`."""
    keys = Folder(store).commit(authority).content["keys"]
    return next((each["name"] for each in keys if fingerprint(each["public"]) == signer), signer[:12])


def act_of(view: View, identity: CommitId) -> Act:
    commit = view.folder.commit(identity)
    content = commit.content
    note: Object = dict(view.note(content.get("note")))
    key = key_name(view.folder.path, content.get("authority", identity), commit.signed.signer)
    return Act(commit, iso(content["time"]), note.get("actor", key), note)


def who_and_when(by: str, time: str) -> str:
    return f"by {by} on {time[:10]} at {time[11:16]} UTC"


def refuse_if_changed(view: View, ref: str, seen: str, *operations: str) -> None:
    """Refuse if one of these operations has set the ref in a commit that is later than `seen`."""
    if latest := commits_of(view, *operations, setting=ref)[:1]:
        order = [each.hex() for each in commits_of(view)]
        if seen not in order or order.index(latest[0].hex()) < order.index(seen):
            act = act_of(view, latest[0])
            done = {"restore": "lifted", "release": "released"}.get(act.commit.content["operation"], "reinstated")
            raise RefusedError(
                f"it was {done}{' in part' * bool(act.note.get('narrowed'))} {who_and_when(act.by, act.time)}, after"
                " you had looked, so nothing more was changed",
                stale=True,
            )
