"""Durable writes, locks and scratch folders on a disk."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cas.core.errors import DamagedError

_OUTLIVED = ".outlived"  # beside a staging folder that is older than an erasure


def unique_name() -> str:
    return os.urandom(12).hex()


def open_plain(path: Path, name: str) -> BinaryIO:
    """Open only a regular file. In a stranger's store a link could lead outside, and a pipe or device never end."""
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise DamagedError(f"{name} is not a plain file")
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0)


class Ranges:
    def __init__(self, file: BinaryIO) -> None:
        self.size = os.fstat(file.fileno()).st_size
        self.pread, self.close = partial(os.pread, file.fileno()), file.close


def walk(folder: str | Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders, at any depth. A link, or a folder that cannot be read, is listed and not entered."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and os.access(entry, os.R_OK | os.X_OK):
                yield from walk(entry.path, f"{prefix}{entry.name}/")
            else:
                with suppress(FileNotFoundError):
                    yield prefix + entry.name, entry.stat(follow_symlinks=False)


def sync(descriptor: int) -> None:
    """Flush to the drive. macOS needs F_FULLFSYNC for that, with fsync for the file systems that lack it."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Path, data: bytes, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        sync(file.fileno())


def remove_tree(folder: Path) -> None:
    import shutil  # loads three compression libraries

    shutil.rmtree(folder, ignore_errors=True)


def replace_file(path: Path, data: bytes, scratch: Path | None = None, mode: int = 0o666) -> None:
    """Put `data` at `path` whole or not at all. `scratch` is a folder on the same file system."""
    draft = (scratch or path.parent) / f".{unique_name()}"
    try:
        write_new(draft, data, mode)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock that the system releases if the process dies. BlockingIOError if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # forked workers share the descriptor, so closing is not enough
    finally:
        os.close(descriptor)


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A folder for unfinished files, locked while its writer lives so that `sweep_staging` spares it."""
    parent.mkdir(exist_ok=True)
    folder = parent / unique_name()
    with ExitStack() as stack:
        with locked(parent / "lock"):  # keeps a sweep from seeing a folder that is made but not yet locked
            folder.mkdir()
            stack.enter_context(locked(folder / "lock"))
        stack.callback(_remove_staging, folder)
        yield folder


def sweep_staging(parent: Path) -> int:
    """Delete what dead writers left behind, and return the number of folders."""
    swept = 0
    parent.mkdir(exist_ok=True)
    with locked(parent / "lock"):
        for folder in (each for each in parent.iterdir() if not each.is_symlink()):
            with suppress(OSError), locked(folder / "lock", wait=False):
                _remove_staging(folder)
                swept += 1
        for mark in parent.glob(f"*{_OUTLIVED}"):
            with suppress(OSError):
                _unmark(mark.with_suffix(""))
    return swept


def _remove_staging(folder: Path) -> None:
    remove_tree(folder)
    _unmark(folder)


def _unmark(folder: Path) -> None:
    if not folder.exists():
        folder.with_suffix(_OUTLIVED).unlink(missing_ok=True)


def mark_staging(own: Path, rules: Sequence[str]) -> None:
    """Note that the other staging folders may hold what these rules have just erased."""
    with locked(own.parent / "lock"):
        earlier = outlived(own.parent)
        for folder in own.parent.iterdir():
            if folder != own and folder.is_dir() and not folder.is_symlink():
                names = sorted({*earlier.get(folder, ()), *rules})
                replace_file(folder.with_suffix(_OUTLIVED), " ".join(names).encode(), own)
                _unmark(folder)  # its writer may have ended meanwhile


def outlived(parent: Path) -> dict[Path, list[str]]:
    """The staging folders that an erasure has marked, each with the erasing rules."""
    found = {}
    for mark in parent.glob(f"*{_OUTLIVED}"):
        with suppress(FileNotFoundError), open_plain(mark, f"staging/{mark.name}") as file:
            if (folder := mark.with_suffix("")).exists():
                found[folder] = file.read(1 << 20).decode(errors="replace").split()
    return found


def is_abandoned(folder: Path) -> bool:
    """Whether a staging folder is still there and its writer is gone. It needs no right to write."""
    try:
        with open_plain(folder / "lock", f"staging/{folder.name}/lock") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass
    return folder.exists()
