"""The files in `columns/`: a segment's columns and its signatures for `dedup`, local, and built again when missing.

A file's name says which of its segment's records were erased when it was built, so an erasure outdates it. Files are
written only under the folder's lock and at the store's present head. An erasure moves the head and then sweeps under
that lock, so a slow reader cannot put back what it destroyed.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cas.core.encoding import blob_id
from cas.core.sets import by_segment
from cas.store import user_config
from cas.store.folder import Folder
from cas.store.state import State
from cas.store.storage.disk import locked, remove_tree, sync_folder, unique_name
from cas.store.view import View

COLUMNS = "columns"
TABLE = "2"  # the suffix of a file of columns; raise it when their contents change
SIGNATURES = "signatures"


def is_trusted(view: View) -> bool:
    """Nothing signs these files, so those of a stranger's store are not opened."""
    return user_config.last_seen(str(view.folder.path)) is not None or user_config.is_trusted(view.authority)


def file_names(state: State, suffix: str = TABLE) -> list[str]:
    """By segment number."""
    erased = {number: blob_id(of.to_array().tobytes())[:8].hex() for number, of in by_segment(state.erased)}
    return [f"{root.hex()}-{erased.get(number, 'whole')}.{suffix}" for number, root in enumerate(state.roots)]


def _make(place: Path) -> None:
    """Give the folder the store's owner and mode, so that one user's query cannot stand in the way of an erasure."""
    store = place.parent.stat()
    place.mkdir()
    (place / "lock").touch()
    for path, bits in ((place, 0o2777), (place / "lock", 0o666)):
        with suppress(PermissionError):
            os.chown(path, store.st_uid if os.getuid() == 0 else -1, store.st_gid)
        path.chmod(store.st_mode & bits)


def keep(state: State, folder: Folder, name: str, data: bytes) -> None:
    """Save a file unless the head has moved or the store cannot be written to. A torn one fails its checksums."""
    place = folder.path / COLUMNS
    draft = place / unique_name()
    with suppress(OSError):
        if not place.exists():
            _make(place)
        with locked(place / "lock"):
            if folder.head() == state.head:
                try:
                    draft.write_bytes(data)
                    os.replace(draft, place / name)
                finally:
                    draft.unlink(missing_ok=True)


def keep_files(state: State, folder: Folder, files: Mapping[str, Path]) -> None:
    """Like `keep`, by links to finished files. They took long to make, so only an erasure or a join is in their way."""
    place = folder.path / COLUMNS
    with suppress(OSError):
        if not place.exists():
            _make(place)
        with locked(place / "lock"):
            since = folder.history(folder.head(), {state.head})
            if not any("erasure" in commit.content or "joins" in commit.content for commit in since):
                for name, path in files.items():
                    (place / name).unlink(missing_ok=True)
                    os.link(path, place / name)


def collect_signatures(state: State, store: Path, needed: Iterable[int], dry_run: bool) -> list[int]:
    """Delete the signatures of all but the needed segments. Returns the files' sizes."""
    place, names = store / COLUMNS, file_names(state, SIGNATURES)
    if not place.is_dir() or place.is_symlink():
        return []
    with locked(place / "lock"):
        spare = set(place.glob(f"*.{SIGNATURES}")) - {place / names[number] for number in needed}
        sizes = {path: path.lstat().st_size for path in spare if path.is_file()}
        for path in () if dry_run else sizes:
            path.unlink()
    return list(sizes.values())


def sweep_columns(state: State, store: Path) -> None:
    """Delete every file that may hold an erased record: the outdated ones, and drafts that a crash left."""
    place = store / COLUMNS
    if place.is_dir() and not place.is_symlink():
        with locked(place / "lock"):
            for name in set(os.listdir(place)).difference(file_names(state), file_names(state, SIGNATURES), ["lock"]):
                remove_tree(place / name)
                (place / name).unlink(missing_ok=True)
            sync_folder(place)
