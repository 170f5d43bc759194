"""Durable writes and locks. Everything that the store keeps reaches the disk, or S3, through this module."""

import fcntl
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cas.core.errors import DamagedError
from cas.store.s3_path import Download, S3Path, Upload

Location = Path | S3Path


def unique_name() -> str:
    return os.urandom(12).hex()


def open_plain(path: Path, name: str) -> BinaryIO:
    """For reading a store, which may be a stranger's: a link could lead outside it, and a pipe or device never end."""
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise DamagedError(f"{name} is not a plain file")
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0)


class _OnDisk:
    def __init__(self, file: BinaryIO) -> None:
        self.size = os.fstat(file.fileno()).st_size
        self.pread, self.close = partial(os.pread, file.fileno()), file.close


Ranges = _OnDisk | Download  # each has `size`, `pread(length, start)` and `close()`


def open_ranges(path: Location, name: str) -> Ranges:
    return Download(path) if isinstance(path, S3Path) else _OnDisk(open_plain(path, name))


def locate(place: str | os.PathLike[str]) -> Location:
    """What a user gave as a folder or an s3:// URL."""
    text = os.fspath(place)
    return S3Path.parse(text) if "://" in text else Path(text).resolve()


def disk_for(folder: Location) -> str | None:
    """Where `tempfile` is to put what only this process reads."""
    return None if isinstance(folder, S3Path) else str(folder)


def copy_file(source: Location, target: Location) -> None:
    import shutil

    with source.open("rb") as data, target.open("xb") as file:
        shutil.copyfileobj(data, file, 1 << 20)
        sync_file(file)


def copy_within_reach(path: Location, folder: Location) -> Location:
    """The file itself if it lies on the same kind of storage as `folder`, and otherwise a copy there."""
    if isinstance(path, S3Path) == isinstance(folder, S3Path):
        return path
    copy_file(path, copy := folder / unique_name())
    return copy


def move(source: Location, target: Location) -> None:
    """Put a synced file at `target`, whole or not at all."""
    if isinstance(target, Path):
        assert isinstance(source, Path)
        os.replace(source, target)
        return
    if isinstance(source, S3Path):
        target.copy_from(source)
    else:
        with source.open("rb") as file:
            target.put(file)
    source.unlink()


def remove_tree(folder: Location) -> None:
    if isinstance(folder, S3Path):
        folder.remove_tree()
    else:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def write_ahead(file: BinaryIO, data: bytes) -> None:
    """Write, and have Linux start on the disk at once, so that the sync that follows has less to wait for."""
    file.write(data)
    if sys.platform == "linux" and not isinstance(file, Upload):
        os.posix_fadvise(file.fileno(), file.tell() - len(data), len(data), os.POSIX_FADV_DONTNEED)


def sync_file(file: BinaryIO) -> None:
    file.flush()
    if isinstance(file, Upload):
        file.send()
    else:
        os.fsync(file.fileno())


def sync_folder(folder: Location) -> None:
    if isinstance(folder, S3Path):  # a request is answered once it is durable
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Location, data: bytes, mode: int = 0o666) -> None:
    if isinstance(path, S3Path):
        path.put(data, IfNoneMatch="*")
        return
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        sync_file(file)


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
        stack.callback(remove_tree, folder)
        yield folder


def sweep_staging(parent: Path) -> int:
    """Delete what dead writers left behind, and return the number of folders."""
    swept = 0
    parent.mkdir(exist_ok=True)
    with locked(parent / "lock"):
        for folder in (each for each in parent.iterdir() if not each.is_symlink()):
            with suppress(OSError), locked(folder / "lock", wait=False):
                remove_tree(folder)
                swept += 1
    return swept
