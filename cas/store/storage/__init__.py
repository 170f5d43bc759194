"""Storage: one set of operations on a `Location`, which is a path on a disk or an object or prefix in S3.

A write returns once it is confirmed, by a sync or by the server's checksum. All that a store keeps goes through here.
"""

import errno
import filecmp
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from cas.store.storage import disk
from cas.store.storage.disk import unique_name
from cas.store.storage.s3 import Download, S3Path, Status, Upload
from cas.store.storage.s3_lock import leased

Location = Path | S3Path
Ranges = disk.Ranges | Download  # each has `size`, `pread(length, start)` and `close()`


def locate(place: str | os.PathLike[str]) -> Location:
    """What a user gave as a folder or an s3:// URL."""
    text = os.fspath(place)
    return S3Path.parse(text) if "://" in text else Path(text).resolve()


def disk_for(folder: Location) -> str | None:
    """Where `tempfile` is to put what only this process reads."""
    return None if isinstance(folder, S3Path) else str(folder)


def open_ranges(path: Location, name: str) -> Ranges:
    return Download(path) if isinstance(path, S3Path) else disk.Ranges(disk.open_plain(path, name))


def _status(found: os.stat_result) -> Status:
    return Status(found.st_size, f"{found.st_ino} {found.st_mtime_ns}")


def listing(folder: Location) -> Iterator[tuple[str, Status]]:
    """The files at any depth, by their names below the folder. A folder that does not exist has none."""
    if isinstance(folder, S3Path):
        return folder.listing()
    return ((name, _status(found)) for name, found in disk.walk(folder))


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
        disk.sync(file.fileno())


def sync_folder(folder: Location) -> None:
    if isinstance(folder, Path):  # S3 answers a request once it is durable
        disk.sync_folder(folder)


def write_new(path: Location, data: bytes, mode: int = 0o666) -> None:
    """Write and sync a new file. FileExistsError if there is another of that name."""
    if isinstance(path, S3Path):
        path.put_if(data, None)
    else:
        disk.write_new(path, data, mode)


def digest_of(path: Location) -> bytes:
    hasher = blake3()
    with path.open("rb") as file:
        while chunk := file.read(4 << 20):
            hasher.update(chunk)
    return hasher.digest()


def copy_file(source: Location, target: Location) -> None:
    with source.open("rb") as data, target.open("xb") as file:
        while chunk := data.read(1 << 20):
            file.write(chunk)
        sync_file(file)


def copy_within_reach(path: Location, folder: Location) -> Location:
    """The file itself if it lies on the same kind of storage as `folder`, and otherwise a copy there."""
    if isinstance(path, S3Path) == isinstance(folder, S3Path):
        return path
    copy_file(path, copy := folder / unique_name())
    return copy


def copy_if(source: Path, target: Location, version: str | None, scratch: Location) -> Status:
    """Replace `target` whole or not at all. FileExistsError unless it has this version, or with None is absent.

    On a disk the writers must share a lock, and `scratch` is a folder on the target's file system.
    """
    if isinstance(target, S3Path):
        with source.open("rb") as file:
            return Status(source.stat().st_size, target.put_if(file, version)["ETag"])
    copy_file(source, draft := scratch / unique_name())
    if version != (_status(target.lstat()).version if os.path.lexists(target) else None):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    move(draft, target)
    return _status(target.lstat())


def same_bytes(source: Path, target: Location) -> bool:
    if isinstance(target, S3Path):
        with source.open("rb") as file:
            return target.holds(file)
    return not target.is_symlink() and filecmp.cmp(source, target, shallow=False)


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
        disk.remove_tree(folder)


@contextmanager
def locked(path: Location, *, wait: bool = True) -> Iterator[Callable[[], None]]:
    """Hold an exclusive lock that a dead process does not keep. Without `wait`, BlockingIOError if it is held.

    Yields a check to call before each write, which raises RacedError if the lock may have been lost.
    """
    if isinstance(path, S3Path):
        with leased(path, wait=wait) as require:
            yield require
    else:
        with disk.locked(path, wait=wait):
            yield lambda: None
