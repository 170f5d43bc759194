"""Remotes: places with a store's layout, and what each kind can do. Whatever is read from one is a stranger's word."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from cas.core.errors import DamagedError, InputError, RefusedError, RemoteError, import_extra
from cas.core.urls import without_credentials
from cas.store.files import (
    locked,
    open_plain,
    replace_file,
    staging_folder,
    sweep_staging,
    sync_file,
    sync_folder,
    unique_name,
)
from cas.store.folder import FOLDERS, NO_BODIES, PACKS, parse_head
from cas.store.store import STORE_NAME, PathLike

REMOTES = "remotes"
CHUNK = 1 << 20
_LAYOUT = {*FOLDERS, "staging", "secret", "lock", NO_BODIES}  # what a first push may leave before it writes HEAD
_SCHEME = re.compile(r"[A-Za-z][\w+.:-]*://")


class RacedError(RemoteError):
    """A conditional write found that another writer came first."""


class Remote(ABC):
    url: str  # without credentials
    streams = 8  # files in flight at once

    @abstractmethod
    def chunks(self, name: str, start: int = 0) -> Iterator[bytes]:
        """A file from an offset on, which counts from the end if it is negative. FileNotFoundError if absent."""

    def read(self, name: str, limit: int, start: int = 0) -> bytes | None:
        data = bytearray()
        try:
            for chunk in self.chunks(name, start):
                data += chunk
                if len(data) > limit:
                    raise DamagedError(f"{name} is past the limit of {limit:,} bytes")
        except FileNotFoundError:
            return None
        return bytes(data)

    def has(self, marker: str) -> bool:
        return self.read(marker, 1024) is not None

    def head(self) -> bytes | None:
        data = self.read("HEAD", 1024)
        return None if data is None else parse_head(data, f"{self.url}/HEAD")


class WritableRemote(Remote):
    """One writer at a time holds the lock. Writes are conditional besides, in case it has lost the lock unawares."""

    @abstractmethod
    def locked(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def names(self, folder: str = "") -> list[str]: ...

    @abstractmethod
    def version(self, name: str) -> str | None:
        """Differs once a file has changed; None if there is no such file."""

    @abstractmethod
    def put(self, name: str, source: Path, version: str | None) -> None:
        """Write a file whole or not at all. RacedError unless the one there still has this version."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def require_room(self) -> None:
        """Before a first push: never scatter a store among other files."""
        if not _LAYOUT.issuperset(self.names()):
            raise RefusedError(f"{self.url} holds other files and no HEAD: push to a new or empty place")


class PathRemote(WritableRemote):
    """A folder, which may be a live store: the lock is the store's own."""

    def __init__(self, path: Path, *, shared: bool = False) -> None:
        self.path = (path / STORE_NAME if (path / STORE_NAME).is_dir() else path).resolve()
        self.url, self._shared = str(self.path), shared
        if os.path.lexists(self.path / PACKS) and (self.path / "HEAD").exists():
            raise RefusedError(
                f"{self.path} keeps its packs in S3, so it cannot serve as a remote: push from it to a path or another"
                " prefix, and use that"
            )

    def chunks(self, name: str, start: int = 0) -> Iterator[bytes]:
        with open_plain(self.path / name, name) as file:
            file.seek(start if start >= 0 else max(0, os.fstat(file.fileno()).st_size + start))
            yield from iter(partial(file.read, CHUNK), b"")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(mode=0o777 if self._shared else 0o700, parents=True, exist_ok=True)
        for name in (*FOLDERS, "staging", "lock", "staging/lock"):
            if (self.path / name).is_symlink():
                raise RefusedError(f"{self.path / name} is a link, and a push writes only inside the remote: remove it")
        if not self._shared and not self.names():
            self.path.chmod(0o700)  # it is about to hold the secret and the bodies
        with locked(self.path / "lock"):
            for name in FOLDERS:
                (self.path / name).mkdir(exist_ok=True)
            sweep_staging(self.path / "staging")
            with staging_folder(self.path / "staging") as self._scratch:
                yield

    def names(self, folder: str = "") -> list[str]:
        return os.listdir(self.path / folder) if (self.path / folder).exists() else []

    def version(self, name: str) -> str | None:
        try:
            status = os.lstat(self.path / name)
        except FileNotFoundError:
            return None
        return f"{status.st_ino} {status.st_mtime_ns}"

    def put(self, name: str, source: Path, version: str | None) -> None:
        draft = self._scratch / unique_name()
        shutil.copyfile(source, draft)
        with draft.open("r+b") as file:
            sync_file(file)
        if self.version(name) != version:
            raise RacedError(f"{self.url}/{name} changed under the lock: its file system must support flock")
        with self._in_order(name):
            os.replace(draft, self.path / name)

    def delete(self, name: str) -> None:
        with self._in_order(name):
            (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def _in_order(self, name: str) -> Iterator[None]:
        """Changes inside the folders count only once the head or a marker says so, and are synced before that."""
        for folder in () if "/" in name else FOLDERS:
            sync_folder(self.path / folder)
        yield
        if "/" not in name:
            sync_folder(self.path)


class ReadOnlyRemote(Remote):
    """Any other fsspec URL. fsspec has no general compare-and-swap, so a push there could lose another."""

    def __init__(self, url: str) -> None:
        import fsspec

        self.url = without_credentials(url).rstrip("/")
        if url.startswith(("http://", "https://")):
            import_extra("aiohttp", "http")
        try:
            self._files, self._root = fsspec.url_to_fs(url.rstrip("/"))
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {self.url}: {error}") from error

    def chunks(self, name: str, start: int = 0) -> Iterator[bytes]:
        as_stream: dict[str, Any] = {"block_size": 0} if not start and self.url.startswith("http") else {}
        try:
            with self._files.open(f"{self._root}/{name}", "rb", **as_stream) as file:
                if start:
                    file.seek(start if start > 0 else max(0, file.size + start))
                yield from iter(partial(file.read, CHUNK), b"")
        except FileNotFoundError:
            raise
        except Exception as error:  # each backend has its own family of errors, and some quote the URL's password
            raise RemoteError(f"cannot read {self.url}/{name} ({type(error).__name__}): try again") from error


def open_remote(url: PathLike, *, shared: bool = False) -> Remote:
    """`shared` lets the umask decide who can read a folder that a push creates."""
    text = os.fspath(url)
    if not text or not text.isprintable():
        raise InputError(f"{text!r} is not a remote: give a path, or a URL such as s3://bucket/prefix")
    if not _SCHEME.match(text):
        return PathRemote(Path(text), shared=shared)
    try:
        parts = urlsplit(text)
    except ValueError as error:
        raise InputError("the remote's URL is malformed: write it like s3://bucket/prefix") from error
    if "::" in text.partition("://")[0] or "::" in parts.path or parts.query or parts.fragment:
        raise InputError(
            "a remote's URL has no query, fragment or chain of protocols: write it like s3://bucket/prefix"
        )
    if parts.scheme == "file":
        return PathRemote(Path(unquote(text.partition("://")[2])), shared=shared)
    if parts.scheme != "s3":
        return ReadOnlyRemote(text)
    if "@" in parts.netloc or not parts.netloc:
        raise InputError("write s3://bucket/prefix, with credentials in the AWS configuration or environment")
    from cas.store.remote_s3 import S3Remote

    return S3Remote(parts.netloc, parts.path.strip("/"))


def known_remotes(store: Path) -> list[str]:
    """The one that was used last comes last."""
    return (store / REMOTES).read_text(errors="replace").splitlines() if (store / REMOTES).exists() else []


def record_remote(store: Path, url: str) -> None:
    known = known_remotes(store)
    if known[-1:] != [url]:
        replace_file(store / REMOTES, "".join(f"{each}\n" for each in [*filter(url.__ne__, known), url]).encode())
