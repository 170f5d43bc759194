"""`push`, `pull` and `clone`."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from cas.core.errors import DamagedError, InputError, RefusedError, ReplacedError
from cas.core.ids import CommitId
from cas.parallel.pool import Jobs, Progress
from cas.rights.giving_way import ATTEMPTS, giving_way
from cas.store import user_config
from cas.store.folder import FOLDERS, NO_BODIES, Folder, format_head
from cas.store.index.database import IndexWriter
from cas.store.index.environment import open_environment
from cas.store.index.sorting import sort_tables
from cas.store.index_refresh import Indexers, current
from cas.store.publish import finish_erasing, rewrite_packs
from cas.store.state import State
from cas.store.storage import listing, locked, sync_folder
from cas.store.storage.disk import replace_file, staging_folder, sweep_staging
from cas.store.storage.s3_lock import RacedError
from cas.store.store import STORE_NAME, PathLike, Store, When
from cas.store.transaction import OvertakenError, Passed, Transaction
from cas.store.view import View
from cas.sync.ahead import Ahead, FolderAt
from cas.sync.files import Synced as Synced
from cas.sync.files import history_of, rolled_back
from cas.sync.receive import Receiver
from cas.sync.remotes import PathRemote, Remote, WritableRemote, known_remotes, open_remote, record_remote
from cas.sync.send import Sender

_ATTEMPTS = 20  # each race that a push loses is one that another has won
_DRAFT = f"{STORE_NAME}.partial"


def _remote_for(store: Store, url: PathLike | None, *, shared: bool = False) -> Remote:
    if url is None and not known_remotes(store.path):
        raise InputError("this store has no remote yet: give a path, or a URL such as s3://bucket/prefix")
    if url is None and user_config.last_seen(last := known_remotes(store.path)[-1]) is None:  # nothing signs that file
        raise InputError(f"the store names the remote {last}, which you have never used: give its URL if you mean it")
    remote = open_remote(known_remotes(store.path)[-1] if url is None else url, shared=shared)
    if isinstance(remote, PathRemote) and remote.path.is_relative_to(store.path):
        raise InputError(f"{remote.url} is this store: give another place")
    return remote


def _note_head(store: Path, remote: Remote, head: CommitId) -> None:
    user_config.remember(remote.url, head)
    record_remote(store, remote.url)


def push(
    store: Store,
    url: PathLike | None = None,
    *,
    shared: bool = False,
    accept_head: bool = False,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Synced:
    """Send what the remote lacks or holds damaged, and destroy there what was erased. If it is ahead, join first.

    A folder that this creates is private to its owner; with `shared`, the umask decides.
    """
    remote = _remote_for(store, url, shared=shared)
    if not isinstance(remote, WritableRemote):
        raise InputError(f"{remote.url} offers no compare-and-swap, so a push could lose another: use a path or s3://")
    result = Synced("", remote.url, str(store.path))
    for _ in range(_ATTEMPTS):
        try:
            if _push(store, remote, accept_head, result, progress):
                return result
        except RacedError:
            continue
        _pull(store, remote, accept_head, result, jobs, progress)
        accept_head = False
    raise RefusedError(f"others kept changing {remote.url} first: push again")


def _push(store: Store, remote: WritableRemote, accept_head: bool, result: Synced, progress: Progress | None) -> bool:
    """Try one push; False if the remote has commits that we lack."""

    def is_behind(ours: State, seen: CommitId | None, head: CommitId | None) -> bool:
        if head is not None and head not in history_of(ours):
            return True
        if seen and seen != head and not accept_head and not (head and seen in store.folder.ancestry(head)):
            raise rolled_back(remote, head, seen)
        return False

    seen, head, view = user_config.last_seen(remote.url), remote.head(), store.view()
    if is_behind(view, seen, head):
        return False
    if head is None:
        remote.require_room()
    if head == view.head and Sender(view, remote, dict(listing(remote.root))).is_idle:
        result.head = head.hex()
        _note_head(store.path, remote, head)
        return True
    for attempt in count():
        with _both_locked(store, remote, "late" if attempt < ATTEMPTS else "in turn") as ours:
            found, head = dict(listing(remote.root)), remote.head()  # in this order: no version is newer than the head
            if is_behind(ours, user_config.last_seen(remote.url), head):
                return False
            try:
                sender = Sender(ours, remote, found)
                sender.advance(head, ours.scratch, result, progress)
                result.head = ours.head.hex()
                _note_head(store.path, remote, ours.head)
                sender.repair(ours.scratch, result)
            except (DamagedError, FileNotFoundError, OvertakenError):
                if not store.erased_since(ours):
                    raise
            if store.folder.head() == ours.head:  # otherwise a takedown went ahead, which the remote must get too
                break
    return True


@contextmanager
def _both_locked(store: Store, remote: WritableRemote, when: When) -> Iterator[Transaction]:
    """Folders lock in order, to avoid deadlock."""
    if isinstance(remote, PathRemote) and store.path < remote.path:
        with store.transaction(when) as ours, remote.locked():
            yield ours
    else:
        with remote.locked(), store.transaction(when) as ours:
            yield ours


def pull(
    store: Store,
    url: PathLike | None = None,
    *,
    accept_head: bool = False,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Synced:
    """Fetch and verify what we lack, join if both sides have new commits, and destroy here what was erased there."""
    remote = _remote_for(store, url)
    result = Synced("", remote.url, str(store.path))
    _pull(store, remote, accept_head, result, jobs, progress)
    return result


def _receive(
    folder: Folder,
    ours: State,
    remote: Remote,
    scratch: Path,
    accept_head: bool,
    result: Synced,
    take: Callable[[Receiver, CommitId], None],
) -> CommitId:
    """Check the remote's commits, then `take` its head, which is returned."""
    seen, damage = None if accept_head else user_config.last_seen(remote.url), None
    while True:
        if (head := remote.head()) is None:
            raise InputError(f"there is no store at {remote.url}: check the URL, or push one there")
        receiver = Receiver(folder, ours, remote, scratch, result)
        try:
            with receiver.discarding():
                receiver.commits(head)
                if seen and seen != head and seen not in folder.ancestry(head):
                    raise rolled_back(remote, head, seen)
                take(receiver, head)
            return head
        except DamagedError as error:
            # Try again if an erasure changed the remote meanwhile, or an earlier attempt left an outdated pack.
            overtaken = isinstance(error.__cause__, ReplacedError) or remote.head() != head
            if str(error) == damage or not (receiver.reused or overtaken):
                raise
            damage = str(error)


def _pull(
    store: Store, remote: Remote, accept_head: bool, result: Synced, jobs: Jobs, progress: Progress | None
) -> None:
    def begin_again(_: Passed) -> None:
        raise OvertakenError  # the takedown is a commit of our own, so now the histories must be joined

    def work(ours: Transaction) -> None:
        def take(receiver: Receiver, head: CommitId) -> None:
            if head not in history_of(ours):
                _advance(ours, receiver, head, jobs, progress)

        ours.when_passed.insert(0, begin_again)
        head = _receive(store.folder, ours, remote, ours.scratch, accept_head, result, take)
        result.head = store.folder.head().hex()
        _note_head(store.path, remote, head)

    giving_way(store, work)


def _advance(ours: Transaction, receiver: Receiver, head: CommitId, jobs: Jobs, progress: Progress | None) -> None:
    from cas.sync.join import Join, check_restated  # loads the libraries that read and search pages

    theirs = receiver.state(head)
    join = None if ours.head in history_of(theirs) else Join(ours, theirs)
    if not join:
        check_restated(ours, theirs)
    blobs = [blob for blob in theirs.blobs if not (join and blob in ours.replaced)]
    checked = dict(receiver.contents(theirs, blobs, jobs, progress))
    if join:
        receiver.count_on(head := join.restate(receiver.remote.url))
    ahead, ours.jobs = Ahead(ours, receiver, head, Indexers(jobs, ours.workers_scratch, checked)), jobs
    receiver.check_links(ahead, jobs, joining=bool(join), erased=ahead.backlog.erased)
    if join:
        receiver.result.notices += join.settle(ahead, jobs)
    receiver.accept()
    if join and not ahead.is_empty:
        join.commit_settled(ahead)
    else:
        ahead.publish()
    receiver.result.joined |= bool(join)
    if ahead.to_destroy:
        ours.to_destroy = ahead, ahead.erased


def clone(
    url: PathLike,
    folder: PathLike,
    *,
    trust: str | None = None,
    bodies: bool = True,
    shared: bool = False,
    accept_head: bool = False,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Synced:
    """Make a verified copy in `folder`/.prov; an interrupted clone goes on where it stopped.

    `trust` is the root key's fingerprint, which this user trusts from then on. Without it, it must be trusted already.
    """
    trusted = None if trust is None else user_config.parse_fingerprint(trust)
    remote, target = open_remote(url), Path(folder).resolve() / STORE_NAME
    if target.exists():
        raise RefusedError(f"{target} already exists: run `prov pull` there, or choose another folder")
    if user_config.home().resolve().is_relative_to(target):
        raise InputError(f"keys must live outside the store: set PROV_HOME to a folder that is not under {target}")
    result = Synced("", remote.url, str(target))

    def take(receiver: Receiver, head: CommitId) -> None:
        _require_trust(receiver, trusted)
        _fill(receiver, head, jobs, progress)

    with _draft(target, bodies=bodies, shared=shared) as (draft, scratch):
        head = _receive(draft, State(), remote, scratch, accept_head, result, take)
        replace_file(draft.path / "HEAD", format_head(head), scratch)
        _note_head(draft.path, remote, head)
        user_config.remember(str(target), head)
        if trusted:
            user_config.trust(trusted)
    result.head = head.hex()
    return result


@contextmanager
def _draft(target: Path, *, bodies: bool, shared: bool) -> Iterator[tuple[Folder, Path]]:
    """A layout that becomes `target` if the block succeeds, and stays if it has packs worth resuming from."""
    draft, is_new = target.with_name(_DRAFT), not target.parent.exists()
    draft.mkdir(mode=0o777 if shared else 0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(draft / "lock", wait=False))
        except BlockingIOError:
            raise RefusedError(f"another clone into {target.parent} is running: wait for it") from None
        for name in FOLDERS:
            (draft / name).mkdir(exist_ok=True)
        sweep_staging(draft / "staging")
        if (draft / NO_BODIES).exists() == bodies:
            shutil.rmtree(draft / "segments")
            (draft / "segments").mkdir()
            (draft / NO_BODIES).unlink() if bodies else (draft / NO_BODIES).touch()
        try:
            with staging_folder(draft / "staging") as scratch:
                yield Folder(draft), scratch
        except (DamagedError, RefusedError, InputError):
            shutil.rmtree(draft)
            if is_new and not any(target.parent.iterdir()):
                target.parent.rmdir()
            raise
        os.rename(draft, target)
        sync_folder(target.parent)


def _require_trust(receiver: Receiver, trusted: str | None) -> None:
    if not user_config.is_trusted(receiver.authority, trusted):
        raise RefusedError(
            f"{receiver.remote.url} is signed by the root key {receiver.authority.roots[-1]}, which "
            + ("is not the one you gave" if trusted else "you have not trusted")
            + ". Get the fingerprint from the store's owner, not from this message, and clone with --trust FINGERPRINT"
        )


def _fill(receiver: Receiver, head: CommitId, jobs: Jobs, progress: Progress | None) -> None:
    """Fetch and check a clone's files, building its index in the same pass so that each record is read once."""
    path, theirs = receiver.folder.path, receiver.state(head)
    replace_file(path / "secret", receiver.remote.read("secret", 1024) or b"", receiver.scratch)
    shutil.rmtree(path / "index", ignore_errors=True)
    writer = IndexWriter(open_environment(path / "index"))
    tables = [table for _, table in receiver.contents(theirs, theirs.blobs, jobs, progress)]
    writer.append(sort_tables(tables, 0, receiver.scratch, jobs).files, theirs.roots)
    writer.save(theirs)
    receiver.check_links(current(View, FolderAt(path, head), holding_lock=True), jobs)
    receiver.accept()
    # An earlier attempt may have left more.
    rewrite_packs(theirs, receiver.folder, receiver.scratch, theirs.erased, jobs=jobs)
    finish_erasing(theirs, receiver.folder, receiver.scratch)
