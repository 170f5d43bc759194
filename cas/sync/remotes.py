"""Remotes: places with a store's layout, and what each kind can do. Nothing that is read from one is trusted."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from cas.core.errors import DamagedError, InputError, RefusedError, RemoteError, import_extra
from cas.core.ids import CommitId
from cas.core.urls import without_credentials
from cas.store.folder import FOLDERS, NO_BODIES, PACKS, parse_head
from cas.store.publish import ERASING
from cas.store.storage import Location, copy_if, listing, locked, open_ranges, sync_folder
from cas.store.storage.disk import replace_file, staging_folder, sweep_staging
from cas.store.storage.s3 import S3Path, Status
from cas.store.storage.s3_lock import RacedError
from cas.store.store import STORE_NAME, TURN, PathLike

REMOTES = "remotes"
CHUNK = 1 << 20
_LAYOUT = {*FOLDERS, "staging", "secret", "lock", TURN, NO_BODIES, ERASING}  # what a first push may leave
_SCHEME = re.compile(r"[A-Za-z][\w+.:-]*://")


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

    def head(self) -> CommitId | None:
        data = self.read("HEAD", 1024)
        try:
            return None if data is None else parse_head(data, f"{self.url}/HEAD")
        except DamagedError as error:
            raise DamagedError(f"{error}. Or delete it, and push from the newest clone with --accept-head") from None


class WritableRemote(Remote):
    """A folder or an S3 prefix. Its writer holds a lock, and writes conditionally in case it has lost that unawares."""

    def __init__(self, root: Location) -> None:
        self.root, self.url, self._scratch = root, str(root), root / "staging"

    def chunks(self, name: str, start: int = 0) -> Iterator[bytes]:
        with closing(open_ranges(self.root / name, name)) as file:
            for at in range(start if start >= 0 else max(0, file.size + start), file.size, CHUNK):
                yield file.pread(CHUNK, at)

    def require_room(self) -> None:
        """Before a first push: never scatter a store among other files."""
        if any(name.partition("/")[0] not in _LAYOUT for name, _ in listing(self.root)):
            raise RefusedError(f"{self.url} holds other files and no HEAD: push to a new or empty place")

    @contextmanager
    def locked(self) -> Iterator[None]:
        with locked(self.root / "lock") as self._require_lock:
            yield

    def put(self, name: str, source: Path, version: str | None) -> Status:
        """Write a file whole or not at all. RacedError unless the one there still has this version."""
        with self._changing(name):
            try:
                return copy_if(source, self.root / name, version, self._scratch)
            except FileExistsError:
                raise RacedError(f"another writer changed {self.url}/{name} meanwhile: push again") from None

    def delete(self, name: str) -> None:
        with self._changing(name):
            (self.root / name).unlink(missing_ok=True)

    @contextmanager
    def _changing(self, name: str) -> Iterator[None]:
        """Changes inside the folders count only once the head or a marker says so, and are synced before that."""
        self._require_lock()
        for folder in () if "/" in name else FOLDERS:
            sync_folder(self.root / folder)
        yield
        if "/" not in name:
            sync_folder(self.root)


class PathRemote(WritableRemote):
    """A folder, which may be a live store: the lock is the store's own."""

    def __init__(self, path: Path, *, shared: bool = False) -> None:
        self.path, self._shared = (path / STORE_NAME if (path / STORE_NAME).is_dir() else path).resolve(), shared
        super().__init__(self.path)
        if os.path.lexists(self.path / PACKS) and (self.path / "HEAD").exists():
            raise RefusedError(
                f"{self.path} keeps its packs in S3, so it cannot serve as a remote: push from it to a path or another"
                " prefix, and use that"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(mode=0o777 if self._shared else 0o700, parents=True, exist_ok=True)
        for name in (*FOLDERS, "staging", "lock", "staging/lock"):
            if (self.path / name).is_symlink():
                raise RefusedError(f"{self.path / name} is a link, and a push writes only inside the remote: remove it")
        if not self._shared and not any(listing(self.path)):
            self.path.chmod(0o700)  # it is about to hold the secret and the bodies
        with super().locked():
            for name in FOLDERS:
                (self.path / name).mkdir(exist_ok=True)
            sweep_staging(self.path / "staging")
            with staging_folder(self.path / "staging") as self._scratch:
                yield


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
    return WritableRemote(S3Path(parts.netloc, parts.path.strip("/")))


def known_remotes(store: Path) -> list[str]:
    """The URLs of the remotes that this store has used, the latest last."""
    return (store / REMOTES).read_text(errors="replace").splitlines() if (store / REMOTES).exists() else []


def record_remote(store: Path, url: str) -> None:
    known = known_remotes(store)
    if known[-1:] != [url]:
        replace_file(store / REMOTES, "".join(f"{each}\n" for each in [*filter(url.__ne__, known), url]).encode())
