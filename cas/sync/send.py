"""The writing half of a push. It runs under the remote's lock, and only when our head descends from the remote's.

Order: new files, the `erasing` marker, the head, repairs and the packs that lose records, leftovers, old versions, and
last the marker goes. So a stale clone sends nothing, and whoever pushes next finishes what a crash cut short.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from cas.audit.verify_segments import Task, tasks_for
from cas.core.errors import DamagedError, RefusedError
from cas.core.ids import CommitId
from cas.parallel.pool import Progress
from cas.store import user_config
from cas.store.column_cache import sweep_columns
from cas.store.folder import FOLDERS, ID_OF, NO_BODIES, format_head
from cas.store.publish import ERASING
from cas.store.repacking import copy_segment
from cas.store.s3_ownership import delete_erased_versions
from cas.store.segment import NOWHERE, SegmentFile
from cas.store.storage import Location, copy_within_reach, listing, same_bytes
from cas.store.storage.disk import unique_name
from cas.store.storage.s3 import Status
from cas.store.transaction import OvertakenError
from cas.store.view import View
from cas.sync.files import Synced, blob_files, files_brought, history_of, transfer
from cas.sync.remotes import WritableRemote

_ERASABLE = ("segments/", "blobs/")


class Sender:
    """Compares a listing of the remote, `found`, with our files.

    A listing shows what is missing or of another size. A pack may rightly differ from ours, or hold erased records at
    the same size, so such a pack is opened. What passed is remembered for this user, and not opened again.
    """

    def __init__(self, ours: View, remote: WritableRemote, found: dict[str, Status]) -> None:
        self._ours, self._folder, self._remote, self._found = ours, ours.folder, remote, found
        self._packs = {f"segments/{task.file.root.hex()}": task for task in tasks_for(ours.folder, ours)}
        lasting = (name for name in files_brought(ours.folder, history_of(ours)) if not name.startswith(_ERASABLE))
        self._needed = dict.fromkeys([*self._packs, *blob_files(ours.blobs), *lasting, "secret"])
        self._memory = f"{remote.url}\npassed"
        self._passed = set((user_config.last_seen(self._memory) or b"").splitlines())
        self._erasures = f"{len(ours.erased)} records and {len(ours.replaced)} blobs erased".encode()
        sizes = {f"{kind}/{name}": own.st_size for kind in FOLDERS for name, own in listing(ours.folder.at(kind))}
        sizes["secret"] = len(ours.folder.secret(ours))
        self._doubtful = [name for name in self._needed if self._in_doubt(name, sizes.get(name))]
        self._erasing = (
            ERASING in found
            or not found.keys().isdisjoint(blob_files(ours.replaced))
            or any(self._packs[name].erased for name in self._doubtful if name in self._packs)
            or (bool(ours.erased or ours.replaced) and self._erasures not in self._passed)
        )
        self._failures: list[Exception] = []
        self._rewritten: set[str] = set()

    @property
    def is_idle(self) -> bool:
        """Whether a remote that has our head needs nothing."""
        return not (self._doubtful or self._erasing)

    def _summary(self, pack: str) -> bytes:
        return f"{pack} {tuple(self._found[pack])} {len(self._packs[pack].erased)}".encode()

    def _in_doubt(self, name: str, own_size: int | None) -> bool:
        if name not in self._found:
            return True
        size = self._found[name].st_size
        if name in self._packs:
            return bool(size != own_size or self._packs[name].erased) and self._summary(name) not in self._passed
        if own_size is None:
            return False
        # Nothing cheap checks our own trie, so it only ever replaces a shorter one.
        return size < own_size if name.startswith("tries/") else size != own_size

    def advance(self, head: CommitId | None, scratch: Path, result: Synced, progress: Progress | None) -> None:
        """Send the files of the commits that the remote's `head` lacks, and move it."""
        theirs = set(self._folder.ancestry(head)) if head else set()
        commits, held = sorted(history_of(self._ours) - theirs), files_brought(self._folder, theirs)
        # A blob may be brought again after its erasure, so blobs are sent whatever older commits say.
        new = {name for name in files_brought(self._folder, commits) if name not in held or name.startswith("blobs/")}
        if head is None:
            self._remote.require_room()
            new.add("secret")
        sizes = transfer(
            self._remote, partial(self._send, scratch), [*filter(new.__contains__, self._needed)], progress
        )
        result.sent += sum(map(bool, sizes))
        result.bytes += sum(sizes)
        if self._folder.erased_since(self._ours.head):
            raise OvertakenError  # a pack that was sent may lack a record that our head still has
        self._doubtful = [name for name in self._doubtful if name not in new]
        self._erasing |= any("erasure" in self._folder.commit(commit).content for commit in commits)
        if self._erasing and ERASING not in self._found:
            self._write(scratch, ERASING, self._ours.head)
        if head != self._ours.head:
            self._write(scratch, "HEAD", format_head(self._ours.head))

    def repair(self, scratch: Path, result: Synced) -> None:
        """Replace the older files that are damaged or hold erased records, and destroy the rest of what was erased."""
        sizes = transfer(self._remote, partial(self._repair, scratch), self._doubtful)
        result.rewritten += len(self._rewritten)
        result.bytes += sum(sizes)
        if repaired := sum(map(bool, sizes)) - len(self._rewritten):
            result.sent += repaired
            result.notices.append(f"Files that were missing or damaged on the remote, and are repaired: {repaired:,}")
        for name in self._found.keys() - self._needed if self._erasing else ():
            if name.startswith(_ERASABLE) and name.partition("/")[2].isalnum():  # a listed name could be a path
                self._remote.delete(name)
        if self._erasing and isinstance(self._remote.root, Path):  # it may be a live store
            sweep_columns(self._ours, self._remote.root)
        if self._failures:
            raise DamagedError(
                f"{self._remote.url} has your commits, but files there are missing or damaged, and this store could not"
                f" replace {len(self._failures):,} ({self._failures[0]}): push from a sound, full clone"
            )
        if self._erasing:
            delete_erased_versions(self._remote.root, self._ours)
            self._remote.delete(ERASING)
        user_config.remember(self._memory, b"\n".join([self._erasures, *map(self._summary, self._packs)]))

    def _repair(self, scratch: Path, name: str) -> int:
        """From the remote's own pack if it can, so that a clone without bodies can erase and takes no body away."""
        if (task := self._packs.get(name)) and name in self._found:
            with suppress(DamagedError):
                if not _holds_erased(theirs := task.file._replace(path=self._remote.root / name), task):
                    return 0
                size = self._put(scratch, name, copy_segment(theirs, scratch, task.erased))
                self._rewritten.add(name)
                return size
        try:
            if task:
                with task.file.open() as segment:
                    segment.check_bytes()
            return self._send(scratch, name)
        except (DamagedError, RefusedError) as error:
            self._failures.append(error)
            return 0

    def _send(self, scratch: Path, name: str) -> int:
        """Our file is checked first, so that damage fails here and not in somebody's clone."""
        path, (kind, _, identity) = self._folder.at(name), name.partition("/")
        if task := self._packs.get(name):
            bodies = NO_BODIES not in self._found
            if bodies and not self._folder.has_bodies():
                _require_bodies(task, self._remote)
            if _holds_erased(task.file, task) or not bodies:
                path = copy_segment(task.file, scratch, task.erased, bodies=bodies)
        elif kind in ID_OF:
            self._folder.read(kind, bytes.fromhex(identity))
        return self._put(scratch, name, path)

    def _write(self, scratch: Path, name: str, data: bytes) -> None:
        (path := scratch / unique_name()).write_bytes(data)
        self._put(scratch, name, path)

    def _put(self, scratch: Path, name: str, path: Location) -> int:
        """Returns the bytes that were sent: none if an interrupted push has left the same file."""
        local, there, size = copy_within_reach(path, scratch), self._found.get(name), 0
        assert isinstance(local, Path)
        if name == "HEAD" or not (there and same_bytes(local, self._remote.root / name)):
            self._found[name] = self._remote.put(name, local, there.version if there else None)
            size = self._found[name].st_size
        if local.is_relative_to(scratch):
            local.unlink()
        return size


def _holds_erased(file: SegmentFile, task: Task) -> bool:
    with file.open() as segment:
        return any(map(segment.find, task.erased))


def _require_bodies(task: Task, remote: WritableRemote) -> None:
    with task.file.open() as segment:
        entries = filter(None, map(segment.find, range(segment.count)))
        if any("body" in each.record and "place" not in each.record and each.place == NOWHERE for each in entries):
            raise RefusedError(f"this clone holds no bodies, and {remote.url} lacks some: push from a full clone first")
