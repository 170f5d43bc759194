"""The receiving half of a pull or a clone. Takedowns go ahead of it until it calls `lock`.

Files land in the store's folders, where nothing names them until the head moves, so an interrupted transfer keeps
them. Each attempt checks them all again. Signatures are checked before anything that a commit names is fetched.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from cas.audit.shapes import malformed
from cas.audit.verify import check_snapshots
from cas.audit.verify_history import check_signatures
from cas.audit.verify_index import check_erased_parents, check_parents
from cas.audit.verify_segments import Checked, Task, check_segment, tasks_for
from cas.core import refs
from cas.core.errors import DamagedError, ProvError, RefusedError
from cas.core.ids import CommitId, SegmentRoot
from cas.core.sets import Members
from cas.parallel.pool import Jobs, Progress, mapper_for
from cas.store.arrivals import Origins
from cas.store.folder import FOLDERS, MAX_FILE, NO_BODIES, Folder
from cas.store.follower import view_of
from cas.store.index.sorted_arrays import Spooled, spool
from cas.store.keys.keyring import revocation_problems
from cas.store.repacking import copy_segment
from cas.store.state import State
from cas.store.storage import Location, move, sync_folder
from cas.store.transaction import OvertakenError, Transaction
from cas.store.view import View
from cas.sync.files import Synced, blob_files, download, files_brought, history_of, records_start, transfer
from cas.sync.remotes import Remote, WritableRemote, open_remote

_LIMITS = {"commits": 8 << 20, "objects": MAX_FILE, "blobs": MAX_FILE}
_TRIE_BYTES_PER_RECORD = 4096  # enough for the longest host name's suffixes


class Receiver:
    """Brings what a remote's head has and `ours` lacks. For a clone, `ours` is empty."""

    def __init__(self, folder: Folder, ours: State, remote: Remote, scratch: Path, result: Synced) -> None:
        self.folder, self.ours, self.remote, self.scratch, self.result = folder, ours, remote, scratch, result
        self.reused = False  # whether an earlier attempt left some of the files
        self._known = history_of(ours)
        self._held = files_brought(folder, self._known).keys() - blob_files(ours.replaced)
        self._suspects: set[str] = set()  # new files, but for packs that have passed
        self._fetched: list[str] = []
        self._parents: list[bytes] = []
        self._limits = dict(_LIMITS)

    def lock(self) -> None:
        """Take the store's lock. Until then, an erasure that is finishing deletes the files that nothing names."""
        if isinstance(self.ours, Transaction) and not self.ours.is_locked:
            self.ours.lock()
            if not all(self.folder.at(name).is_file() for name in self._fetched):
                raise OvertakenError

    @contextmanager
    def discarding(self) -> Iterator[None]:
        """A refusal or damage deletes what is not known to be sound. An interruption deletes nothing."""
        try:
            yield
        except (DamagedError, RefusedError) as error:
            self.folder.expected.clear()  # what a refused commit named must not count against our own objects
            self.lock()  # a takedown that went ahead may have brought one of the same objects
            for name in self._suspects:
                self.folder.at(name).unlink(missing_ok=True)
            if isinstance(error, RefusedError):
                raise
            raise DamagedError(
                f"what {self.remote.url} holds does not verify, so it was not taken: {error}."
                " A push from a sound clone repairs it; if that sends nothing, delete the file there and push again"
            ) from error

    def _fetch(self, name: str) -> int:
        self._suspects.add(name)
        if self.folder.at(name).is_file():
            self.reused = True
            self._fetched.append(name)
            return 0
        size = _bring(self.remote, self.folder, self.scratch, name, self._limits.get(name.partition("/")[0]))
        self._fetched.append(name)
        return size

    def _left_by_cluster(self, packs: list[str], jobs: Jobs, progress: Progress | None) -> list[str]:
        """Have a cluster's workers fetch the packs that they can reach. Other URLs may hold a password, and stay."""
        if not (callable(mapper := self.folder.near_index(jobs)) and isinstance(self.remote, WritableRemote)):
            return packs
        wanted, sizes = [name for name in packs if not self.folder.at(name).is_file()], dict[str, int]()
        self._suspects.update(wanted)
        work = partial(_try_bringing, self.remote.url, self.folder, self.scratch)
        for name, size in zip(wanted, mapper(work, wanted), strict=True):
            if size is not None:
                sizes[name] = size
                self._fetched.append(name)
                if progress:
                    progress(len(sizes), len(wanted))
        self._count([*sizes.values()])
        return [name for name in packs if name not in sizes]

    def _count(self, sizes: list[int]) -> None:
        self.result.received += sum(map(bool, sizes))
        self.result.bytes += sum(sizes)

    def _fetch_all(self, names: Iterable[str], progress: Progress | None = None) -> None:
        wanted = [name for name in dict.fromkeys(names) if name not in self._held]
        self._count(transfer(self.remote, self._fetch, wanted, progress))
        for kind, _, identity in (name.partition("/") for name in wanted):
            if kind in _LIMITS:
                self.folder.read(kind, bytes.fromhex(identity))

    def commits(self, head: CommitId) -> None:
        """Fetch and check the commits."""
        waiting, found = [head], set(self._known)
        while waiting:
            if (identity := waiting.pop()) in found:
                continue
            found.add(identity)
            self._count([self._fetch(f"commits/{identity.hex()}")])
            content = self.folder.commit(identity).content
            if self._known and "parent" not in content:
                raise RefusedError(
                    f"{self.remote.url} holds another store, or a history that was signed anew: check the URL, or"
                    " clone it to a folder of its own"
                )
            waiting += (content[field] for field in ("parent", "joins") if field in content)
        self.authority = check_signatures(self.folder, head)

    def state(self, head: CommitId) -> State:
        """Fetch the objects, and fold the remote's history."""
        names = files_brought(self.folder, self.folder.ancestry(head, self._known))
        self._fetch_all(name for name in names if name.startswith("objects/"))
        theirs, commits = State(), list(self.folder.history(head))[::-1]
        self._objects = {identity for commit in commits for identity in commit.content.get("objects", ())}
        self._tries = [name for name in names if name.startswith("tries/")]
        for commit in commits:
            if not self._objects.issuperset(commit.content.get("refs", {}).values()):
                raise DamagedError(f"{commit.name} names an object that no commit brought")
            self.folder.fold(theirs, commit)
        self._limits["tries"] = _TRIE_BYTES_PER_RECORD * sum(theirs.counts)
        self.result.notices += revocation_problems(self.folder, commits)
        return theirs

    def contents(
        self, theirs: State, blobs: Iterable[bytes], jobs: Jobs, progress: Progress | None
    ) -> Iterator[tuple[tuple[SegmentRoot, int], Spooled]]:
        """Fetch and check blobs and packs; yields each new segment's root and live records, and its index keys."""
        bodies = self.folder.has_bodies()
        tasks = [task for task in tasks_for(self.folder, theirs) if task.file.root not in self.ours.numbers]
        if tasks and bodies and self.remote.has(NO_BODIES):
            raise RefusedError(f"{self.remote.url} holds no bodies: use a full store, or `prov clone --no-bodies`")
        packs = [f"segments/{task.file.root.hex()}" for task in tasks]
        self._fetch_all([*blob_files(blobs), *self._tries, *self._left_by_cluster(packs, jobs, progress)], progress)
        origins = Origins()
        work = partial(_take_segment, self.folder.secret(theirs), self.folder.for_workers(self.scratch), bodies)
        for done, (checked, keys) in enumerate(mapper_for(jobs)(work, tasks)):
            if not self._objects.issuperset(origin for origin, _ in checked.origins):
                checked.faults.append(f"{packs[done]} names an unknown source or step")
            if checked.faults:
                self._suspects.difference_update(packs[done + 1 :])  # the next attempt checks them
                raise DamagedError(checked.faults[0])
            self._suspects.remove(packs[done])
            self._parents.append(checked.parents)
            origins |= checked.origins
            if progress:
                progress(done + 1, len(tasks))
            yield (tasks[done].file.root, tasks[done].file.length - len(tasks[done].erased)), keys
        view = view_of(self.folder, theirs)
        view.replaced = theirs.replaced | dict.fromkeys(set(theirs.blobs).intersection(self.ours.replaced))
        for fault in malformed(view, self.folder.history(theirs.head, self._known), origins):
            raise DamagedError(fault)

    def count_on(self, commit: CommitId) -> None:
        """Have `lock` look for the blobs of a commit that we wrote, as it does for fetched files."""
        self._fetched += blob_files(self.folder.commit(commit).content["blobs"])

    def check_links(self, view: View, jobs: Jobs, *, joining: bool = False, erased: Members | None = None) -> None:
        """The checks that need an index, which may still have the keys of the `erased`.

        In a join, their records may come from parents that we have erased.
        """
        names = [name for name in view.ref_names(refs.SNAPSHOT) if refs.SNAPSHOT / name not in self.ours.refs]
        for problem in chain(
            check_parents(view, self._parents, or_erased=joining),
            check_erased_parents(view, self._parents, erased) if erased and not joining else (),
            check_snapshots(view, names, jobs),
        ):
            raise DamagedError(problem.message)
        for name in FOLDERS:
            sync_folder(self.folder.path / name)

    def accept(self) -> None:
        """From here on the head may name the new files."""
        self._suspects.clear()


def _bring(remote: Remote, folder: Folder, scratch: Path, name: str, limit: int | None = None) -> int:
    start = records_start(remote, name) if name.startswith("segments/") and not folder.has_bodies() else 0
    path = download(remote, name, scratch, start=start, limit=limit)
    size = path.stat().st_size - start
    move(path, folder.at(name))
    return size


def _try_bringing(url: str, folder: Folder, scratch: Path, name: str) -> int | None:
    """None if this worker cannot read the remote. The driver then tries, and says what is wrong."""
    try:
        return _bring(open_remote(url), folder, scratch, name)
    except (ProvError, PermissionError):
        return None


def _take_segment(secret: bytes, scratch: Location, bodies: bool, task: Task) -> tuple[Checked, Spooled]:
    """Check a fetched pack, after dropping its erased records. Files that its records name are never opened."""
    with task.file.open() as segment:
        unwanted = not bodies or any(map(segment.find, task.erased))
    if unwanted:
        try:
            move(copy_segment(task.file, scratch, task.erased, bodies=bodies), task.file.path)
        except (KeyError, TypeError) as error:
            raise DamagedError(f"segments/{task.file.root.hex()} has a malformed record ({error!r})") from error
    checked, table = check_segment(secret, task, bodies=bodies, in_place=False)
    return checked, spool(table, scratch)
