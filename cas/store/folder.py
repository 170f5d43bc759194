"""A store's files, read without the index. Everything is checked against the id that names it."""

import json
import os
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Final, cast

from cas.core.commits import NO_AUTHORITY, Authority, Changes, Commit, CommitNote, Erasure, KeptList, parse_commit
from cas.core.encoding import MALFORMED, Object, blob_id, commit_id, decode, object_id, secret_id
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.ids import CommitId, ObjectId, SegmentRoot
from cas.core.refs import PLACE, Content, Places, declared_for
from cas.core.schema import Links, require
from cas.parallel.pool import Jobs
from cas.store import user_config
from cas.store.fold import apply
from cas.store.segment import SegmentFile
from cas.store.state import State
from cas.store.storage import Location
from cas.store.storage.disk import open_plain
from cas.store.storage.s3 import S3Path

FOLDERS = ("segments", "tries", "objects", "blobs", "commits")  # in the order of writing
LISTED: Final = ("tries", "objects", "blobs")  # a commit has a field with the ids of those that it brings
ID_OF: dict[str, Callable[[bytes], bytes]] = {"objects": object_id, "blobs": blob_id, "commits": commit_id}
NO_BODIES = "no-bodies"
PACKS = "packs"  # a file with the URL of the prefix that holds segments/, if that is not the store's own folder
MAX_FILE = 1 << 30
_NAMED = {"note": CommitNote, "changes": Changes, "erasure": Erasure}  # what a commit's fields name


def parse_head(data: bytes, where: str) -> CommitId:
    if len(data) != 65 or data[:64].strip(b"0123456789abcdef") or data[64:] != b"\n":
        raise DamagedError(f"{where} does not hold a commit id: restore it from a backup or a clone")
    return CommitId(bytes.fromhex(data.decode()))


def format_head(head: bytes) -> bytes:
    return f"{head.hex()}\n".encode()


def parse_note(data: bytes, identity: bytes) -> Object:
    with suppress(ValueError, RecursionError):
        if isinstance(note := json.loads(data), dict):
            return note
    raise DamagedError(f"blobs/{identity.hex()} is named as a note, and is not a JSON object: tell its signer")


def files_of(commit: Commit) -> Iterator[str]:
    """The files that a commit brought, in the order of writing."""
    yield from (f"segments/{root.hex()}" for root, _ in commit.content.get("segments", ()))
    for folder in LISTED:
        yield from (f"{folder}/{identity.hex()}" for identity in cast(list[bytes], commit.content.get(folder, ())))
    yield f"commits/{commit.id.hex()}"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.expected: dict[bytes, tuple[Any, ...]] = {}  # the types that objects and notes have been named as

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"expected": {}}

    def expect(self, identities: Iterable[bytes], declared: Any) -> None:
        """Have these objects or notes checked against a type whenever they are read."""
        expected = self.expected
        for identity in identities:
            if declared not in (held := expected.get(identity, ())):
                expected[identity] = (*held, declared)

    def refuse_links(self) -> None:
        """Refuse links in the folders that are written to, since a link would carry a write outside the store."""
        for place in (self.path, self.path / "index", self.path / "staging"):
            with suppress(FileNotFoundError, PermissionError), os.scandir(place) as entries:
                for entry in entries:
                    if entry.is_symlink() or not (entry.is_file() or entry.is_dir()):
                        raise DamagedError(
                            f"{entry.path} is a link or a special file, which a store never holds:"
                            " delete it, or put the real file or folder in its place"
                        )

    def read_file(self, name: str) -> bytes:
        try:
            with open_plain(self.path / name, name) as file:
                if os.fstat(file.fileno()).st_size > MAX_FILE:
                    raise DamagedError(f"{name} is past the limit of {MAX_FILE} bytes")
                return file.read()
        except FileNotFoundError:
            raise DamagedError(f"{name} is missing") from None

    def read(self, folder: str, identity: bytes) -> bytes:
        data = self.read_file(f"{folder}/{identity.hex()}")
        if ID_OF[folder](data) != identity:
            raise DamagedError(f"{folder}/{identity.hex()} does not match its id")
        return data

    def head(self) -> CommitId:
        return parse_head(self.read_file("HEAD"), "HEAD")

    def has_bodies(self) -> bool:
        """Whether the store holds its records' bodies. A clone made with `--no-bodies` does not."""
        return not (self.path / NO_BODIES).exists()

    def _identity(self) -> bytes:
        return self.read_file("secret") + os.fsencode(self.path)

    @cached_property
    def reads_in_place(self) -> bool:
        """Whether this user lets the store's records name files and URLs to read. No file in the store can say so."""
        return user_config.is_allowed_in_place(self._identity())

    def allow_in_place(self) -> None:
        if not self.reads_in_place:
            user_config.allow_in_place(self._identity())
            self.reads_in_place = True

    def named_packs(self) -> S3Path | None:
        """The S3 prefix that the store's `packs` file names. Nothing signs that file, so `packs` asks the user."""
        if not os.path.lexists(self.path / PACKS):
            return None
        try:
            return S3Path.parse(self.read_file(PACKS).decode(errors="replace").strip())
        except InputError:
            raise DamagedError(f"{self.path / PACKS} does not hold an s3:// URL: restore it from a backup") from None

    @cached_property
    def packs(self) -> S3Path | None:
        """Where the packs lie if not here, once this user has named that place."""
        if (named := self.named_packs()) and not user_config.are_packs_allowed(self._identity(), str(named)):
            raise RefusedError(
                f"the store keeps its packs in {named}, which you have not named for it: if you know that bucket, run"
                " `prov trust --packs URL` with that URL"
            )
        return named

    def allow_packs(self, packs: S3Path) -> None:
        user_config.allow_packs(self._identity(), str(packs))

    def at(self, name: str) -> Location:
        """Where one of the store's files or folders lies."""
        return ((name.startswith("segments") and self.packs) or self.path) / name

    def for_workers(self, staging: Path) -> Location:
        """Where workers write for a folder from `Store.staging`: that folder, or its twin beside packs in S3."""
        return self.packs / "staging" / staging.name if self.packs else staging

    def near_index(self, jobs: Jobs) -> Jobs:
        """The workers that can reach index/. With packs in S3, those are only this machine's."""
        return None if callable(jobs) and self.packs else jobs

    def segment(self, root: SegmentRoot, count: int) -> SegmentFile:
        return SegmentFile(self.at(f"segments/{root.hex()}"), root, count, self.reads_in_place)

    def places(self, state: State, root: SegmentRoot) -> bytes:
        """A segment's note of moves, if it has one. Damage shows only when a body needs the note."""
        if (ref := state.refs.get(PLACE / root.hex())) is None:
            return b""
        self.expect([ref.object], Places)
        try:
            note = state.last_copy(self.object(ref.object)["note"])
            return self.read("blobs", note) if note else b""
        except (DamagedError, *MALFORMED):
            return b"damaged"

    def require_bodies(self) -> None:
        if not self.has_bodies():
            raise RefusedError("this clone holds no bodies: use the store that it came from, or clone it whole")

    def secret(self, state: State) -> bytes:
        secret = self.read_file("secret")
        if secret_id(secret) != state.secret_id:
            raise DamagedError("secret does not match the first commit: restore it from a backup or a clone")
        return secret

    def commit(self, identity: bytes) -> Commit:
        commit = parse_commit(self.read("commits", identity))
        content = cast(Object, commit.content)
        for field in content.keys() & _NAMED:
            self.expect([content[field]], _NAMED[field])
        for name, target in content.get("refs", {}).items():
            self.expect([target], declared_for(name))
        if "kept" in content:
            self.expect([content["kept"]["list"]], KeptList)
        return commit

    def object(self, identity: ObjectId[Content], links: Links | None = None) -> Content:
        """The one place where objects are read. Each must have the type of whatever named it."""
        name = f"objects/{identity.hex()}"
        if not isinstance(value := decode(self.read("objects", identity), name), dict):
            raise DamagedError(f"{name} is not a map")
        self.require_expected(identity, value, name, links)
        return cast(Content, value)

    def require_expected(self, identity: bytes, value: Any, name: str, links: Links | None) -> None:
        for declared in () if links and links.thorough else self.expected.get(identity, ()):
            require(value, declared, name, links)

    def history(self, head: bytes, known: Container[bytes] = ()) -> Iterator[Commit]:
        """Commits along first parents, newest first, stopping before one that is known."""
        at: bytes | None = head
        while at is not None and at not in known:
            commit = self.commit(at)
            yield commit
            at = commit.parent

    def authority(self) -> Authority:
        """The key list in force, from the key commits alone."""
        commits = [self.commit(self.head())]
        while earlier := commits[-1].content.get("authority"):
            commits.append(self.commit(earlier))
        authority = NO_AUTHORITY
        for commit in reversed(commits):
            authority = authority.admit(commit)
        return authority

    def fold(self, state: State, commit: Commit) -> None:
        changes, erasure = commit.content.get("changes"), commit.content.get("erasure")
        apply(state, commit, self.object(changes) if changes else None, self.object(erasure) if erasure else None)
        if "joins" in commit.content:
            state.joined += self.ancestry(commit.content["joins"], {*state.commits, *state.joined})

    def erased_since(self, head: CommitId) -> bool:
        return any("erasure" in each.content for each in self.history(self.head(), [head]))

    def ancestry(self, head: CommitId, known: Container[bytes] = ()) -> list[CommitId]:
        """The commits that lead to `head` by either parent, less the known ones. Parents come before children."""
        found: dict[CommitId, None] = {}
        waiting = [(head, False)]
        while waiting:
            at, ready = waiting.pop()
            if ready:
                found[at] = None
            elif at not in found and at not in known:
                waiting += [(at, True), *((parent, False) for parent in reversed(self.commit(at).parents))]
        return list(found)
