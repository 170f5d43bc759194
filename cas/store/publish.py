"""Publishing a commit whose files are in the store: moving the head, and destroying what the commit erased.

An erasure is marked before the head moves and unmarked once its data is gone, so the next writer finishes one that a
crash cut short. The mark names the staging folder of each eraser, which shows whether it still lives.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from pyroaring import BitMap

from cas.core.errors import DamagedError
from cas.core.ids import CommitId
from cas.core.sets import Members, by_segment, lift, span
from cas.parallel.pool import Jobs, mapper_for
from cas.store import user_config
from cas.store.column_cache import sweep_columns
from cas.store.folder import Folder, format_head
from cas.store.repacking import copy_segment
from cas.store.s3_ownership import delete_erased_versions
from cas.store.segment import SegmentFile
from cas.store.state import State
from cas.store.storage import Location, move, sync_folder
from cas.store.storage.disk import replace_file

ERASING = "erasing"  # the file that marks an unfinished erasure

_Rewrite = tuple[SegmentFile, BitMap, BitMap]  # a pack, the positions to destroy, and all that are erased


def is_erasing(folder: Folder) -> bool:
    return (folder.path / ERASING).exists()


def _erasers(folder: Folder) -> set[bytes]:
    """The living writers that the mark names. The caller holds the lock, and has swept the staging folder."""
    return set(_marks(folder)).intersection(os.listdir(os.fsencode(folder.path / "staging")))


def _marks(folder: Folder) -> list[bytes]:
    return folder.read_file(ERASING).split(b" ") if is_erasing(folder) else []


def _mark(folder: Folder, names: set[bytes], scratch: Path) -> None:
    if names:
        replace_file(folder.path / ERASING, b" ".join(sorted(names)), scratch)
    else:
        (folder.path / ERASING).unlink(missing_ok=True)


def mark_erasing(folder: Folder, scratch: Path) -> None:
    """Under the lock."""
    _mark(folder, {*_marks(folder), os.fsencode(scratch.name)}, scratch)


def adopt_erasures(folder: Folder, scratch: Path) -> bool:
    """Under the lock, take over any erasure whose writer is gone, and say whether there was one."""
    if abandoned := is_erasing(folder) and not _erasers(folder).issuperset(_marks(folder)):
        _mark(folder, {*_erasers(folder), os.fsencode(scratch.name)}, scratch)
    return abandoned


def move_head(folder: Folder, head: CommitId, scratch: Path) -> None:
    """Under the lock."""
    replace_file(folder.path / "HEAD", format_head(head), scratch)
    user_config.remember(str(folder.path), head)


def _holds(file: SegmentFile, positions: BitMap) -> bool:
    with file.open() as segment:
        return any(map(segment.find, positions))


def still_held(state: State, folder: Folder, members: Members) -> Members:
    """These erased records, in each pack that still holds one, as one from a backup does."""
    found = Members()
    for number, positions in by_segment(members):
        with suppress(DamagedError):
            if _holds(folder.segment(state.roots[number], state.counts[number]), positions):
                found |= lift(number, positions)
    return found


def _rewritten(scratch: Location, task: _Rewrite) -> Location | None:
    file, doomed, erased = task
    try:
        return copy_segment(file, scratch, erased) if _holds(file, doomed) else None
    except DamagedError:
        if _holds(file, doomed):  # otherwise a later erasure has replaced it
            raise
        return None


def rewrite_packs(
    state: State,
    folder: Folder,
    scratch: Path,
    members: Members,
    lock: Callable[[], AbstractContextManager[object]] = nullcontext,
    jobs: Jobs = None,
) -> None:
    """Replace each pack that still holds one of these erased records. The `lock` is taken only to move each in.

    A later erasure's copy lacks all that ours does. So a pack that still holds one of ours is older than our copy.
    """
    tasks: list[_Rewrite] = []
    for number, positions in by_segment(members):
        ((_, erased),) = by_segment(state.erased & span(number, state.counts[number]))
        tasks.append((folder.segment(state.roots[number], state.counts[number]), positions, erased))
    mapper = mapper_for(jobs, sum(file.length for file, _, _ in tasks))
    copies = mapper(partial(_rewritten, folder.for_workers(scratch)), tasks)
    for (file, doomed, _), copy in zip(tasks, copies, strict=True):
        if copy:
            with lock():
                if _holds(file, doomed):
                    move(copy, file.path)
            with suppress(FileNotFoundError):
                copy.unlink()


def finish_erasing(state: State, folder: Folder, scratch: Path) -> None:
    """Under the lock and at the head, delete each pack or blob that is not named, and take our mark away.

    Those are the erased blobs, and what an aborted commit left, which may hold a copy. Outdated columns go too.
    """
    sweep_columns(state, folder.path)
    for name, named in (("segments", state.roots), ("blobs", state.blobs)):
        place = folder.at(name)
        found = os.listdir(place) if isinstance(place, Path) else [each.name for each in place.iterdir()]
        for leftover in set(found).difference(map(bytes.hex, named)):
            (place / leftover).unlink()
        sync_folder(place)
    delete_erased_versions(folder.packs or folder.path, state)
    _mark(folder, set(_marks(folder)) - {os.fsencode(scratch.name)}, scratch)
