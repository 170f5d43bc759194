"""One commit in the making. Its changes show in its own view at once, and in the store only after `commit`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, cast, overload

import lmdb
from pyroaring import BitMap

from cas.core.commits import Commit, CommitContent, Erasure, KeptCommits, ListedKey, Revocation
from cas.core.encoding import Object
from cas.core.errors import DamagedError, RefusedError
from cas.core.ids import BlobId, CommitId, NoteId, ObjectId, TrieRoot
from cas.core.refs import DATASET, TOMBSTONE, Content, RefKind, RefName, SetObject
from cas.core.sets import Members, pack_set
from cas.core.vocabulary import Group, Signal, StoreSet
from cas.parallel.pool import Jobs
from cas.store import fold
from cas.store.draft import Draft
from cas.store.folder import Folder
from cas.store.index.database import Forgotten, IndexReader, IndexWriter
from cas.store.index.key_file import KeyFile
from cas.store.index.outlines import write_outlines
from cas.store.index_refresh import Backlog, current, keys_to_forget
from cas.store.publish import mark_erasing, move_head
from cas.store.segment import SegmentFile
from cas.store.staging import Staged, Workspace, restage
from cas.store.state import Verdict
from cas.store.storage import Location
from cas.store.view import View


class ExtraFields(TypedDict, total=False):
    """What only the commands for keys, and an erasure that destroys nothing, put in a commit."""

    secret: bytes
    keys: list[ListedKey]
    revokes: Revocation
    kept: KeptCommits
    erasure: ObjectId[Erasure]


class OvertakenError(Exception):
    """A commit that went ahead of a late transaction has made its work invalid."""


class Passed(NamedTuple):
    """What the takedowns did that went ahead of a late transaction."""

    rules: list[str]
    erased: Members


class Transaction(View):
    """A view whose every change goes to the fold and to a draft. `Store.transaction` makes it."""

    scratch: Path

    def __init__(self, folder: Folder, index: IndexReader) -> None:
        super().__init__(folder, index)
        self.fields: ExtraFields = {}
        self.noted: Object = {}  # more of its note, such as whom a server acts for
        self.take_lock: Callable[[], object] | None = None  # of a late transaction, until its commit calls it
        self.when_passed: list[Callable[[Passed], None]] = []  # each may change the draft, or raise OvertakenError
        self.to_destroy: tuple[View, Members] | None = None  # what it erased, which goes once the lock is released
        self.jobs: Jobs = None  # the workers that sorted its keys, and may merge them afterwards
        self.backlog = Backlog(Members())  # of the commits that a pull is bringing
        self._pending: list[KeyFile] = []  # the keys of its new segments

    @property
    def is_locked(self) -> bool:
        return self.take_lock is None

    @cached_property
    def _draft(self) -> Draft:
        return Draft(self.scratch)

    @property
    def is_empty(self) -> bool:
        return self._draft.is_empty and not self.fields

    @property
    def workers_scratch(self) -> Location:
        return self.folder.for_workers(self.scratch)

    def put_trie(self, root: TrieRoot, path: Path) -> None:
        """Take a finished, synced file from the scratch folder."""
        self._draft.files["tries"][root] = path

    def put_object(self, value: Content) -> ObjectId[Content]:
        identity = self._draft.put_object(value)
        self._objects[identity] = value
        return identity

    def put_set(self, members: Members) -> ObjectId[SetObject]:
        compact = members.copy()
        compact.run_optimize()
        return self.put_object({"set": self.pack(compact)})

    def put_blob(self, data: bytes) -> BlobId:
        return self._draft.put_blob(data)

    def put_note(self, note: Mapping[str, object]) -> NoteId[Any]:
        return self._draft.put_note(note)

    def new_notes(self) -> list[Mapping[str, object]]:
        return self._draft.notes

    def blob(self, identity: BlobId) -> bytes | None:
        waiting = self._draft.files["blobs"].get(identity)
        return waiting.read_bytes() if waiting else super().blob(identity)

    def set_ref(self, name: RefName[Content], value: Content) -> ObjectId[Content]:
        self._draft.refs[name] = self.put_object(value)
        return self._draft.refs[name]

    def ref(self, name: RefName[Content]) -> Content | None:
        return self.object(self._draft.refs[name]) if name in self._draft.refs else super().ref(name)

    def ref_id(self, name: RefName[Content]) -> ObjectId[Content] | None:
        return self._draft.refs.get(name) or super().ref_id(name)

    def ref_names(self, kind: RefKind[Any]) -> list[str]:
        start = kind / ""
        new = (name[len(start) :] for name in self._draft.refs if name.startswith(start) and name not in self.refs)
        return [*super().ref_names(kind), *new]

    @overload
    def change_set(
        self, group: Literal["store"], name: StoreSet, *, add: Members = ..., remove: Members = ...
    ) -> None: ...
    @overload
    def change_set(self, group: Group, name: str, *, add: Members = ..., remove: Members = ...) -> None: ...
    def change_set(self, group: str, name: str, *, add: Members | None = None, remove: Members | None = None) -> None:
        add, remove = add or Members(), remove or Members()
        added, removed = add - self.named_sets.get(group, name, add), self.named_sets.get(group, name, remove) - add
        if added or removed:
            fold.change_set(self, group, name, added, removed)
            packed = {"add": self.pack(added), "remove": self.pack(removed)}
            self._draft.changes.append({"group": group, "name": name, **packed})

    def record_finding(
        self, signal: Signal, verdicts: Mapping[Verdict, Members], clear: Members | None = None, **about: object
    ) -> None:
        """Record a finding, and take any verdict from `clear`. `about` may give `agent`, `evaluator` and `evidence`."""
        stated = {verdict: members for verdict, members in sorted(verdicts.items()) if members}
        if stated or clear:
            fold.record_finding(self, signal, stated, clear or Members())
            packed = [{"value": value, "basis": basis, "set": self.pack(of)} for (value, basis), of in stated.items()]
            cleared = {"clear": self.pack(clear)} if clear else {}
            self._draft.changes.append({"signal": signal, "verdicts": packed, **cleared, **about})

    def erase(self, members: Members, blobs: Mapping[BlobId, BlobId | None]) -> None:
        """Have the commit destroy records, and loose blobs, each with its redacted copy or None."""
        self._draft.erased |= members - self.erased
        self._draft.replaced.update(blobs)

    def pack(self, members: Members) -> list[list[bytes]]:
        return pack_set(members, self.roots)

    @property
    def key_files(self) -> list[KeyFile]:
        return [*self.index.files, *self._pending]

    def add_segments(self, batch: Sequence[Staged], jobs: Jobs = None) -> range:
        """Number staged segments, and have workers make them searchable. Give all at once: each call makes a file."""
        return self._add_segments(batch, jobs, None)[0]

    def add_and_search(self, batch: Sequence[Staged], jobs: Jobs) -> tuple[range, Members]:
        """`add_segments`, with the new records whose first index key an earlier record has too."""
        return self._add_segments(batch, jobs, self.key_files)

    def _add_segments(self, batch: Sequence[Staged], jobs: Jobs, older: list[KeyFile] | None) -> tuple[range, Members]:
        from cas.store.index.sorting import sort_tables

        first = len(self.roots)
        for staged in batch:
            fold.add_segment(self, staged.file.root, staged.file.length)
            self._draft.segments[staged.file.root] = staged.file.length
            self._draft.files["segments"][staged.file.root] = staged.file.path
        self.jobs, tables = jobs, [staged.table for staged in batch]
        files, suspects = sort_tables(tables, first, self.scratch, self.folder.near_index(jobs), older)
        self._pending += files
        return range(first, len(self.roots)), suspects

    def restage_anew(self, staged: Staged, unwanted: BitMap) -> Staged | None:
        """Write a staged segment again with new ids, so that it does not repeat one that the store has."""
        return restage(Workspace(self.workers_scratch, self.secret), (staged, unwanted), {"again": len(self.commits)})

    def drop_segments(self, numbers: range) -> None:
        """Undo the last `add_segments`, before any set names its records."""
        if numbers:
            while self._pending and self._pending[-1].first >= numbers.start:
                self._pending.pop().path.unlink()
            for root in self.roots[numbers.start :]:
                del self.numbers[root], self._draft.segments[root], self._draft.files["segments"][root]
            del self.roots[numbers.start :], self.counts[numbers.start :], self.segment_commits[numbers.start :]

    def segment(self, number: int) -> SegmentFile:
        file = super().segment(number)
        return file._replace(path=self._draft.files["segments"].get(file.root, file.path))

    def matches(self, wanted: Sequence[int]) -> Iterator[tuple[int, Sequence[int]]]:
        return chain.from_iterable(file.matches(wanted) for file in self.key_files)

    def lock(self) -> None:
        """Have a late transaction take the lock, and fold in the takedowns that went ahead of it."""
        if self.take_lock:
            self._catch_up()  # most of them, while others can still pass
            self.take_lock()
            self._catch_up()
            self.index, self.take_lock = current(View, self.folder, holding_lock=True).index, None

    def _catch_up(self) -> None:
        """Their changes and ours give one state in either order, so theirs are folded in on top."""
        if not (commits := list(self.folder.history(self.folder.head(), self.commits[-1:]))[::-1]):
            return
        if not all(map(self._commutes_with, commits)):
            raise OvertakenError
        erased, start = self.erased, TOMBSTONE / ""
        for commit in commits:
            self.folder.fold(self, commit)
        for root in self._draft.segments:
            self.segment_commits[self.numbers[root]] = len(self.commits)
        self._draft.erased -= self.erased
        names = (name for commit in commits for name in commit.content.get("refs", ()))
        passed = Passed([name.removeprefix(start) for name in names if name.startswith(start)], self.erased - erased)
        for settle in self.when_passed:
            settle(passed)

    def _commutes_with(self, commit: Commit) -> bool:
        content, draft = commit.content, self._draft
        changes = self.object(content["changes"])["changes"] if "changes" in content else []
        replaced = self.object(content["erasure"])["blobs"] if "erasure" in content else []
        return (
            content["operation"] in ("remove", "access")
            and commit.parent is not None
            and not any(name in draft.refs or name.startswith(DATASET / "") for name in content.get("refs", ()))
            and not any("signal" in change for change in changes)
            and not any(blob in draft.replaced for blob, _ in replaced)
        )

    def commit(self, operation: str, message: str, *, signer: str | None = None, **note: object) -> CommitId:
        """Sign and publish; returns the commit's id. The message and `note` go into an erasable note."""
        draft, folder = self._draft, self.folder
        forgotten = keys_to_forget(self, draft.erased | self.backlog.erased)
        self.lock()
        content = draft.content(self, self.roots, operation, {"message": message, **note, **self.noted})
        content = cast(CommitContent, {**self.fields, **content})
        commit = draft.sign(content, self.authority, signer)
        authority = self.authority.admit(commit)
        if "erasure" in content:
            fold.erase(self, draft.erased, draft.replaced)
            mark_erasing(folder, self.scratch)
        fold.close(self, commit, authority)
        # This user may read bodies in place from now on, since the commit may name some.
        if draft.segments or any(name.startswith("place/") for name in draft.refs):
            with suppress(OSError):
                folder.allow_in_place()
        draft.move_into(folder)
        if commit.parent is not None and folder.head() != commit.parent:
            raise RefusedError("the head moved although the store was locked: its file system must support flock")
        move_head(folder, commit.id, self.scratch)
        self._update_index(forgotten, content.get("objects", ()))
        if "erasure" in content:
            self.to_destroy = self, draft.erased
        return commit.id

    def _update_index(self, forgotten: Forgotten, objects: Sequence[bytes] = ()) -> None:
        with suppress(lmdb.Error, DamagedError, OSError):  # the head has moved, and the next command mends the index
            writer = IndexWriter(self.index.environment)
            writer.append([*self.backlog.files, *self._pending], self.roots)
            writer.save(self, forgotten)
            write_outlines(self.folder, [*self.backlog.objects, *objects])
