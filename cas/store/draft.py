"""The one way to build a commit: gather its changes and files, sign it, and move the files into the store."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from cas.core.commits import Authority, Commit, CommitContent, parse_commit, role_needed
from cas.core.encoding import FORMAT_VERSION, Object, encode
from cas.core.ids import BlobId, NoteId, ObjectId, SegmentRoot
from cas.core.refs import Content
from cas.core.sets import Members, pack_set
from cas.core.signing import sign
from cas.core.times import now
from cas.store import user_config
from cas.store.folder import FOLDERS, ID_OF, LISTED, Folder
from cas.store.state import State
from cas.store.storage import Location, move, sync_folder, write_new
from cas.store.storage.disk import unique_name


def _json(value: object) -> bytes:
    return value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode(errors="replace")


class Draft:
    """What a commit will say. Its new files wait in `scratch` until `move_into`."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.files: dict[str, dict[bytes, Location]] = {name: {} for name in FOLDERS}
        self.segments: dict[SegmentRoot, int] = {}  # each new segment's root and number of records
        self.changes: list[Object] = []
        self.refs: dict[str, ObjectId[Any]] = {}
        self.notes: list[Mapping[str, object]] = []
        self.erased = Members()
        self.replaced: dict[BlobId, BlobId | None] = {}  # loose blobs to erase, each with its redacted copy or None

    @property
    def is_empty(self) -> bool:
        return not (self.segments or self.changes or self.refs or self.erased or self.replaced)

    def put_file(self, folder: str, data: bytes) -> bytes:
        identity = ID_OF[folder](data)
        if identity not in self.files[folder]:
            self.files[folder][identity] = self._scratch / unique_name()
            write_new(self.files[folder][identity], data)
        return identity

    def put_object(self, value: Content) -> ObjectId[Content]:
        return cast(ObjectId[Content], self.put_file("objects", encode(value)))

    def put_blob(self, data: bytes) -> BlobId:
        return cast(BlobId, self.put_file("blobs", data))

    def put_note(self, note: Mapping[str, object]) -> NoteId[Any]:
        """Store JSON with a salt, so that the digest that outlives an erasure cannot confirm a guess.

        A value that is bytes is JSON already.
        """
        self.notes.append(note)
        fields = (b"%b: %b" % (_json(name), _json(value)) for name, value in {"salt": unique_name(), **note}.items())
        return cast(NoteId[Any], self.put_blob(b"{%b}" % b", ".join(fields)))

    def content(self, base: State, roots: Sequence[bytes], operation: str, note: Mapping[str, object]) -> CommitContent:
        """The fields of a commit on top of `base`. `roots` are the segments by which `erased` is numbered."""
        required = {"format": FORMAT_VERSION, "operation": operation, "time": now(), "note": self.put_note(note)}
        erasure = {"set": pack_set(self.erased, roots), "blobs": sorted(map(list, self.replaced.items()))}
        optional = {
            "parent": base.commits[-1] if base.commits else None,
            "authority": base.authority.commit,
            "segments": [[root, count] for root, count in self.segments.items()],
            "changes": self.changes and self.put_object({"changes": self.changes}),
            "erasure": (self.erased or self.replaced) and self.put_object(erasure),
            "refs": self.refs,
            **{folder: list(self.files[folder]) for folder in LISTED},
        }
        return cast(CommitContent, required | {field: value for field, value in optional.items() if value})

    def sign(self, content: CommitContent, authority: Authority, signer: str | None = None) -> Commit:
        """Sign with `signer`, or with a key of this user's that has the role which the content needs."""
        signer = signer or user_config.choose_signer(authority, role_needed(content))
        commit = parse_commit(sign("commit", content, user_config.load_key(signer)))
        self.put_file("commits", commit.data)
        return commit

    def move_into(self, folder: Folder) -> None:
        """Move and sync the files, the commit last, so that a crash leaves no commit without what it names."""
        for name, files in self.files.items():
            for identity, path in files.items():
                move(path, folder.at(name) / identity.hex())
            if files:
                sync_folder(folder.at(name))
            files.clear()
