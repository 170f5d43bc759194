"""Making, finding and opening a store."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Concatenate, Literal, ParamSpec, TypeVar, cast

from cas.core.commits import ListedKey
from cas.core.encoding import secret_id
from cas.core.errors import DamagedError, InputError, ProvError, RefusedError, RemoteError
from cas.core.ids import CommitId
from cas.core.sets import Members
from cas.core.signing import fingerprint
from cas.parallel.pool import Jobs
from cas.store import s3_ownership as ownership
from cas.store import user_config
from cas.store.folder import FOLDERS, PACKS, Folder
from cas.store.index.database import IndexReader
from cas.store.index.environment import open_environment
from cas.store.index_refresh import Indexers, current, merge_keys, private_index
from cas.store.publish import adopt_erasures, finish_erasing, rewrite_packs
from cas.store.state import State
from cas.store.storage import locked, remove_tree, sync_folder, write_new
from cas.store.storage.disk import mark_staging, staging_folder, sweep_staging, unique_name
from cas.store.storage.s3 import S3Path
from cas.store.transaction import Transaction
from cas.store.view import View

STORE_NAME = ".prov"
TURN = "turn.lock"  # the file that writers lock to go one at a time
When = Literal["in turn", "urgent", "late"]
Given = ParamSpec("Given")
Result = TypeVar("Result")
PathLike = str | os.PathLike[str]


class TrustWarning(UserWarning):
    """A store is being read although it may not be the one that the user means."""


def _locate(path: PathLike | None) -> Path:
    chosen = path if path is not None else os.environ.get("PROV_DIR") or None
    if chosen is not None:
        candidates = [Path(chosen) / STORE_NAME, Path(chosen)]
    else:
        candidates = [folder / STORE_NAME for folder in (Path.cwd(), *Path.cwd().parents)]
    for candidate in candidates:
        if (candidate / "commits").is_dir():
            return candidate.resolve()
    where = f"at {chosen}" if chosen is not None else "in this folder or any above it"
    raise InputError(f"there is no store {where}: run `prov init`, or set PROV_DIR")


def doubt_about(state: State, seen: CommitId | None, trusted: str | None = None) -> str | None:
    """Why this history should not be relied on, if there is a reason."""
    if not user_config.is_trusted(state.authority, trusted):
        return (
            f"the store is signed by the root key {state.authority.roots[-1]}, which "
            + ("is not the one you gave" if trusted else "you have not trusted")
            + ". Get the fingerprint from the store's owner, then use `prov trust FINGERPRINT` or `verify --trust`"
        )
    if seen is not None and seen not in state.commits and seen not in state.joined:
        return (
            f"the head {state.head.hex()[:12]} does not descend from {seen.hex()[:12]}, the last one you saw here:"
            " the history was rolled back or replaced, which can hide removals. Restore the newer store or, if this"
            " is intended, run `prov trust --head`"
        )
    return None


class Store:
    """A store on disk. With no path: PROV_DIR, else `.prov` in the current folder or one above it."""

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = _locate(path)
        self.folder = Folder(self.path)
        self.folder.refuse_links()

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def _current(self, seen: CommitId | None) -> View:
        """A view at the head. An untrusted store gets a private index, since nothing signs its index/."""
        if seen is None and not user_config.is_trusted(self.folder.authority()):
            return View(self.folder, IndexReader(private_index(self.folder)))
        return current(View, self.folder)

    def view(self) -> View:
        """The store as it is now."""
        seen = user_config.last_seen(str(self.path))  # before the head, which another writer may move meanwhile
        view = self._current(seen)
        if doubt := doubt_about(view, seen):
            warnings.warn(doubt, TrustWarning, stacklevel=2)
        elif seen != view.head:
            user_config.remember(str(self.path), view.head)
        return view

    def build_index(self, jobs: Jobs = None) -> None:
        """Have these workers build index/ if it is missing. Otherwise the next call does, on this machine."""
        if not (self.path / "index").exists() and user_config.is_trusted(self.folder.authority()):
            with self.staging() as scratch:
                current(View, self.folder, indexers=Indexers(jobs, self.folder.for_workers(scratch)))

    def writable_view(self, role: str = "writer", *, open_key: bool = True) -> View:
        """A view, after checking that a commit could follow: to fail before long work, not after it.

        Without `open_key`, the key is opened only if it needs a passphrase.
        """
        seen = user_config.last_seen(str(self.path))
        view = self._current(seen)
        if doubt := doubt_about(view, seen):
            raise RefusedError(doubt)
        signer = user_config.choose_signer(view.authority, role)
        if open_key or user_config.is_encrypted(signer):
            user_config.load_key(signer)
        if packs := self.folder.packs:
            ownership.require_owner(packs, self.path / PACKS, view, holding_lock=False)
        return view

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder for unfinished files, deleted at the end. Workers are given `folder.for_workers` of it."""
        with staging_folder(self.path / "staging") as local:
            shared = self.folder.for_workers(local)
            try:
                yield local
            finally:
                if isinstance(shared, S3Path):
                    with suppress(RemoteError):  # the next writer sweeps it
                        shared.remove_tree()

    @contextmanager
    def transaction(self, when: When = "in turn") -> Iterator[Transaction]:
        """View the head, to change it. Nothing changes unless `commit` is called.

        Writers go "in turn", and hold the lock throughout. An "urgent" one, a takedown, waits only for the lock. A
        "late" one has its turn but takes the lock only to commit, so urgent ones pass it: see `giving_way`.
        """
        if user_config.last_seen(str(self.path)) is None and (doubt := doubt_about(self._current(None), None)):
            raise RefusedError(doubt)
        with ExitStack() as stack, ExitStack() as lock:
            if when != "urgent":
                stack.enter_context(locked(self.path / TURN))
            lock.enter_context(self._locked())
            sweep_staging(self.path / "staging")
            transaction = current(Transaction, self.folder, holding_lock=True)
            if doubt := doubt_about(transaction, user_config.last_seen(str(self.path))):
                raise RefusedError(doubt)
            if packs := self.folder.packs:
                ownership.require_owner(packs, self.path / PACKS, transaction, holding_lock=True)
                ownership.sweep(packs, self.path / "staging")
            scratch = stack.enter_context(self.staging())
            if adopt_erasures(self.folder, scratch):
                lock.close()
                self._destroy(transaction, transaction.erased, scratch)
                lock.enter_context(self._locked())
                transaction = current(Transaction, self.folder, holding_lock=True)
            transaction.scratch, began = scratch, transaction.head
            if when == "late":
                lock.close()
                transaction.take_lock = lambda: lock.enter_context(self._locked())
            yield transaction
            if packs and transaction.is_locked:
                with suppress(ProvError):  # the commit stands, and the next writer records it
                    ownership.record_head(packs, self.path / PACKS, transaction, self.folder.head())
            lock.close()
            if transaction.to_destroy:
                self._destroy(*transaction.to_destroy, scratch)
            if when != "urgent" and self.folder.head() != began:
                merge_keys(self.folder, scratch, transaction.jobs, self._locked)

    def _locked(self) -> AbstractContextManager[object]:
        return locked(self.path / "lock")

    def _destroy(self, view: View, members: Members, scratch: Path) -> None:
        rewrite_packs(view, self.folder, scratch, members, self._locked)
        with self._locked():
            if view.head != self.folder.head():
                view = current(View, self.folder, holding_lock=True)
            mark_staging(scratch, [name for name, doomed in view.sets("doomed", members) if doomed])
            finish_erasing(view, self.folder, scratch)

    def reading(self, work: Callable[[View], Result], view: View | None = None) -> Result:
        """Do `work` on a view, and again on a newer one if an erasure takes away something that it reads."""
        while True:
            view = view or self.view()
            try:
                return work(view)
            except DamagedError:
                if not self.erased_since(view):
                    raise
                view = None

    def erased_since(self, view: View) -> bool:
        """Whether a record or a note that this view has is gone now, which explains a failure to read it."""
        return self.folder.erased_since(view.head)


def outliving_erasures(
    read: Callable[Concatenate[Store, Given], Result],
) -> Callable[Concatenate[Store, Given], Result]:
    """For a call that changes nothing: it begins again if an erasure takes away something that it reads."""

    @wraps(read)
    def again(store: Store, *arguments: Given.args, **options: Given.kwargs) -> Result:
        while True:
            head = store.folder.head()
            try:
                return read(store, *arguments, **options)
            except DamagedError:
                if not store.folder.erased_since(head):
                    raise

    return cast(Callable[Concatenate[Store, Given], Result], again)


def trust(root: str) -> None:
    """Trust the stores that this root key signs, for this user."""
    user_config.trust(root)


def allow_in_place(store: Store) -> None:
    """Read the files and URLs that this store's records name as their bodies' places. Its maker need not ask."""
    store.folder.allow_in_place()


def allow_packs(store: Store, url: str, *, take_over: bool = False) -> None:
    """Contact the prefix that this store keeps its packs in. Its maker need not ask.

    With `take_over`, this folder becomes the one that writes there, and will delete the packs that it does not know.
    """
    packs, named = S3Path.parse(url), store.folder.named_packs()
    if packs != named:
        raise InputError(f"this store keeps its packs in {named or 'its own folder'}, not in {packs}: check the URL")
    store.folder.allow_packs(packs)
    if take_over:
        view = store.view()
        user_config.choose_signer(view.authority, "writer")
        with locked(store.path / "lock"):
            ownership.record_head(packs, store.path / PACKS, view, store.folder.head(), take_over=True)


def accept_head(store: Store) -> str:
    """Accept the store's present head, although it does not descend from the last one seen."""
    head = current(View, store.folder).head
    user_config.remember(str(store.path), head)
    return head.hex()


@contextmanager
def new_store_folder(target: Path, *, shared: bool = False) -> Iterator[Path]:
    """An empty layout beside `target`, which takes its place only if the block succeeds."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise RefusedError(f"{target} already exists: use it, or choose another folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{unique_name()}")
    draft.mkdir(mode=0o777 if shared else 0o700)
    try:
        for name in (*FOLDERS, "staging"):
            (draft / name).mkdir()
        yield draft
        sync_folder(draft)
        os.rename(draft, target)
        sync_folder(target.parent)
    finally:
        remove_tree(draft)
    user_config.remember(str(target), Folder(target).head())


def init(
    folder: PathLike | None = None, *, name: str | None = None, shared: bool = False, packs: str | None = None
) -> Store:
    """Make `.prov` in a folder (or PROV_DIR itself), and a root key outside it that this user trusts.

    The store is private to its owner; with `shared`, the umask decides. `name` is the signer's, in the log.
    `packs` is an empty s3:// prefix, to hold the records and bodies.
    """
    chosen = os.environ.get("PROV_DIR") if folder is None else None
    target = (Path(chosen) if chosen else Path(folder or ".") / STORE_NAME).resolve()
    if user_config.home().resolve().is_relative_to(target):
        raise InputError(f"keys must live outside the store: set PROV_HOME to a folder that is not under {target}")
    prefix = None if packs is None else S3Path.parse(packs)
    with new_store_folder(target, shared=shared) as draft:
        if prefix:
            ownership.require_unused(prefix)
        public, secret = user_config.create_key().public_key().public_bytes_raw(), os.urandom(32)
        user_config.trust(fingerprint(public))
        write_new(draft / "secret", secret)
        first = Transaction(Folder(draft), IndexReader(open_environment(draft / "index")))
        first.scratch = draft / "staging"
        root: ListedKey = {"public": public, "name": name or os.environ.get("USER") or "root", "roles": ["root"]}
        first.fields = {"secret": secret_id(secret), "keys": [root]}
        first.commit("init", "Create the store", signer=fingerprint(public))
        if prefix:
            write_new(draft / PACKS, f"{prefix}\n".encode())
            ownership.claim(prefix, draft / PACKS, target, first.head)
    store = Store(target)
    if prefix:
        store.folder.allow_packs(prefix)
    allow_in_place(store)
    return store
