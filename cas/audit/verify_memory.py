"""What this user has verified of a store, for `verify --new`. It is kept with the user's keys, never in the store.

Each part that passed is noted under a digest of all that its check depended on, including its file's stamp. So whatever
an erasure, `gc`, a join or anyone else has rewritten since has another digest, and is read again.
"""

import os
from contextlib import suppress

from cas.core.encoding import MALFORMED, blob_id, decode, encode
from cas.core.errors import DamagedError
from cas.core.ids import CommitId
from cas.store import user_config
from cas.store.folder import Folder
from cas.store.storage import Location
from cas.store.storage.s3 import S3Path

_CHECKS = b"verify 1"  # change it whenever `verify` checks more, so that earlier passes stop counting


def stamp(path: Location) -> object:
    """What changes whenever a file is written or replaced. Take it before reading. A writer cannot set the ctime."""
    try:
        if isinstance(path, S3Path):
            return str(path), *path.stat()
        found = path.stat()
    except OSError:
        return os.urandom(16)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def part_id(*facts: object) -> bytes:
    return blob_id(encode(facts))[:16]


class Memory:
    def __init__(self, folder: Folder) -> None:
        self._location, self._recalled = str(folder.path), b""
        self.head: CommitId | None = None  # of the last pass
        self.salt = int.from_bytes(os.urandom(8))  # of the checksums of index keys
        self.earlier: dict[bytes, int] = {}  # by `part_id`: a checksum of the part's index keys, if it has any
        self.now: dict[bytes, int] = {}

    def recall(self, folder: Folder, head: CommitId) -> str | None:
        """Go on from the last pass, or say why that cannot be done."""
        note = user_config.last_verified(self._location)
        with suppress(DamagedError, *MALFORMED):
            if note[:32] == blob_id(_CHECKS + note[32:]):
                last, salt, parts = decode(note[32:], "the last verify")
                if last not in folder.ancestry(head):
                    return f"the history does not hold {last.hex()[:12]}, the head that you last verified here"
                self.head, self.salt, self.earlier, self._recalled = last, salt, parts, note
                return None
        return "you have not verified the store at this path, or the last verify failed"

    def has(self, part: bytes) -> bool:
        """Whether a part passed earlier. If so it stays noted; if not, it is about to be checked."""
        self.now[part] = self.earlier.get(part, 0)
        return part in self.earlier

    def save(self, head: CommitId) -> None:
        if self._recalled and user_config.last_verified(self._location) != self._recalled:
            return  # another verify ended meanwhile, and may have found damage in what this one skipped
        data = encode([head, self.salt, self.now])
        user_config.note_verified(self._location, blob_id(_CHECKS + data) + data)

    def forget(self) -> None:
        user_config.note_verified(self._location, b"")
