"""The folder or S3 prefix that an export fills: one export at a time, which appears whole or not at all."""

import json
import os
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError, RefusedError, RemoteError
from cas.core.schema import check
from cas.store.storage import Location, listing, locked, move, remove_tree, sync_folder, write_new
from cas.store.storage.disk import unique_name

_UNFINISHED, _PLAN = ".unfinished", "refresh"
_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD, and the flag by which it and macOS exchange two names


class _Plan(TypedDict):
    files: dict[str, str]  # each name, with its draft
    deleted: list[str]


def is_half_refreshed(folder: Location) -> bool:
    return (folder / _UNFINISHED / _PLAN).is_file()


class ExportFolder:
    """Files are written to `draft`. A journal names them while they move into place, so a failure can be undone.

    To `refresh` an export, a plan names the changes, so that the next refresh can finish them.
    """

    def __init__(self, folder: Location, private: bool, *, refresh: bool = False) -> None:
        self._refresh = refresh
        self._folder, self._private, self._hidden = folder, private, folder / _UNFINISHED
        self.draft, self._journal = self._hidden / unique_name(), self._hidden / "journal"

    def _half_published(self) -> list[str]:
        """The files of an export that did not finish. Refuses if the folder holds any other file."""
        if self._refresh:
            return []
        names, found = set(), []
        with suppress(FileNotFoundError, NotADirectoryError):
            names = set(self._journal.read_bytes().decode(errors="replace").splitlines())
        with suppress(NotADirectoryError):
            for name, _ in listing(self._folder):
                if name in names:
                    found.append(name)
                elif not name.startswith(f"{_UNFINISHED}/"):
                    break
            else:
                return found
        raise RefusedError(f"{self._folder} is not an empty folder, and an export overwrites nothing: choose another")

    def require_empty(self) -> None:
        self._half_published()

    def _clear(self, published: list[str]) -> None:
        self._require_lock()
        if is_half_refreshed(self._folder):
            self._carry_out(self._folder)
        for name in published:
            (self._folder / name).unlink()
        drafts = {name.partition("/")[0] for name, _ in listing(self._hidden) if "/" in name}
        for name in sorted({*drafts, self.draft.name}):
            remove_tree(self._hidden / name)
        self._journal.unlink(missing_ok=True)

    def _tidy(self) -> None:
        if not is_half_refreshed(self._folder):
            remove_tree(self._hidden)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder, and clear what a killed export left there."""
        self.require_empty()
        with ExitStack() as stack:
            if isinstance(folder := self._folder, Path):
                if not folder.exists():
                    stack.callback(_remove_if_empty, folder)
                folder.mkdir(0o700 if self._private else 0o777, parents=True, exist_ok=True)
                (folder / _UNFINISHED).mkdir(0o700, exist_ok=True)
            elif self._private:
                warnings.warn(f"the files may hold personal data, and all who can read {folder} see them", stacklevel=2)
            try:
                self._require_lock = stack.enter_context(locked(self._hidden / "lock", wait=False))
            except BlockingIOError:
                raise RefusedError(f"another export is writing to {folder}: choose another folder") from None
            if isinstance(folder, Path):
                stack.callback(self._tidy)
                if self._refresh:
                    _remove_copy(folder)
            self._clear(self._half_published())
            try:
                self.draft.mkdir()
                yield
            except BaseException:
                with suppress(RemoteError, RefusedError):  # the next export there clears it
                    self._clear(self._half_published())
                raise

    def _move_in(self, folder: Location, files: Mapping[str, Location]) -> None:
        inner = [folder / name for name in {name.rpartition("/")[0] for name in files} if name]
        for each in inner:
            each.mkdir(exist_ok=True)
        for name, path in files.items():
            self._require_lock()
            if self._private and isinstance(path, Path):
                path.chmod(0o600)
            move(path, folder / name)
        for each in (*inner, folder):
            sync_folder(each)

    def _carry_out(self, folder: Location) -> None:
        """Make the changes of the plan that are not made yet."""
        try:
            plan = json.loads((folder / _UNFINISHED / _PLAN).read_bytes())
            check(plan, _Plan)
            names = [*plan["files"], *plan["files"].values(), *plan["deleted"]]
            if any(part in ("", ".", "..") or not part.isprintable() for name in names for part in name.split("/")):
                raise ValueError("it names a file outside the folder")
            drafts = {name: folder / _UNFINISHED / draft for name, draft in plan["files"].items()}
        except MALFORMED as error:
            raise DamagedError(
                f"{folder}/{_UNFINISHED}/{_PLAN} is damaged ({error}): export to a new folder"
            ) from error
        waiting = {name: path for name, path in drafts.items() if path.is_file()}
        for name in plan["deleted"]:
            if name in waiting or name not in drafts:
                self._require_lock()
                (folder / name).unlink(missing_ok=True)
        self._move_in(folder, waiting)
        if not isinstance(folder, Path):  # a bucket with versioning would keep the shards that were replaced
            try:
                folder.delete_old_versions({*drafts, *plan["deleted"]}.__contains__)
            except RemoteError as error:
                warnings.warn(f"if {folder} has versioning, delete its shards' old versions: {error}", stacklevel=2)
        (folder / _UNFINISHED / _PLAN).unlink()
        sync_folder(folder / _UNFINISHED)

    def replace(self, files: Mapping[str, Location], deleted: Collection[str]) -> None:
        """Delete some files, and then move others in. Delete each index, so that it never meets a new shard."""
        plan = {
            "files": {name: f"{self.draft.name}/{path.name}" for name, path in files.items()},
            "deleted": [*deleted],
        }
        write_new(self.draft / _PLAN, json.dumps(plan).encode())
        sync_folder(self.draft)
        with _behind_a_copy(self._folder) as folder:
            self._require_lock()
            move(folder / _UNFINISHED / self.draft.name / _PLAN, folder / _UNFINISHED / _PLAN)
            sync_folder(folder / _UNFINISHED)
            self._carry_out(folder)
        self._clear([])

    def publish(self, files: Mapping[str, Location]) -> None:
        self._require_lock()
        write_new(self._journal, "\n".join(files).encode())
        self._move_in(self._folder, files)
        try:
            self._clear([])
        except RemoteError as error:
            raise RemoteError(
                f"the export's last step was not confirmed. Run it again: if {self._folder} is then refused as not"
                f" empty, this export is complete. The cause: {error}"
            ) from error


def _aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.prov-refresh")


def _remove_copy(folder: Path) -> None:
    """It holds the documents that a refresh takes out, so none succeeds while it is there."""
    remove_tree(aside := _aside(folder))
    if aside.exists():
        raise RefusedError(f"cannot delete {aside}, which holds the old shards: delete it, and refresh again")


def _exchange(one: Path, other: Path) -> None:
    import ctypes

    system, first, second = ctypes.CDLL(None, use_errno=True), os.fsencode(one), os.fsencode(other)
    if sys.platform == "darwin":
        failed = system.renamex_np(first, second, _EXCHANGE)
    else:
        failed = system.renameat2(_HERE, first, _HERE, second, _EXCHANGE)
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(one))


@contextmanager
def _behind_a_copy(folder: Location) -> Iterator[Location]:
    """Where to change a folder while a copy, made of hard links, stands under its name: so it changes all at once.

    S3, and some file systems, cannot exchange two folders. There it is changed in view.
    """
    if not isinstance(folder, Path):
        yield folder
        return
    import shutil

    aside = _aside(folder)
    try:
        try:
            shutil.copytree(folder, aside, symlinks=True, copy_function=os.link)
            for inner, _, _ in os.walk(aside):
                sync_folder(Path(inner))
            _exchange(folder, aside)
        except (OSError, AttributeError):
            hidden = False
        else:
            hidden = True
            sync_folder(folder.parent)
        yield aside if hidden else folder
        if hidden:
            _exchange(folder, aside)
            sync_folder(folder.parent)
    except BaseException:
        remove_tree(aside)
        raise
    _remove_copy(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
