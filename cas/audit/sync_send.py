"""The writing half of a push. It runs under the remote's lock, and only when our head descends from the remote's.

Order: the files, the `erasing` marker, the head, the packs that lose records, leftovers, and last the marker goes.
So a stale clone sends nothing, and whoever pushes next finishes an erasure that a crash cut short.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from cas.audit.sync_files import Synced, blob_files, download, files_brought, footer_of, history_of, transfer
from cas.audit.verify_segments import Task, tasks_for
from cas.core.errors import DamagedError, RefusedError
from cas.store.files import Location, copy_within_reach, unique_name
from cas.store.folder import NO_BODIES, format_head
from cas.store.pool import Progress
from cas.store.remote import WritableRemote
from cas.store.segment import FOOTER, NOWHERE, copy_segment
from cas.store.transaction import ERASING, Transaction


def send(
    ours: Transaction,
    remote: WritableRemote,
    head: bytes | None,
    version: str | None,
    result: Synced,
    progress: Progress | None,
) -> None:
    """`head` and `version` are those of the remote's HEAD."""
    folder = ours.folder
    theirs = set(folder.ancestry(head)) if head else set()
    commits = sorted(history_of(ours) - theirs)
    held, gone = files_brought(folder, theirs), set(blob_files(ours.replaced))
    # A blob may be brought again after its erasure, so blobs are sent whatever older commits say.
    names = [
        name
        for name in files_brought(folder, commits)
        if name not in gone and (name not in held or name[:6] == "blobs/")
    ]
    packs = {f"segments/{task.file.root.hex()}": task for task in tasks_for(folder, ours)}
    if head is None:
        remote.require_room()
        folder.secret(ours)
        names.append("secret")
    sizes = transfer(remote, partial(_send_file, ours, remote, packs, not remote.has(NO_BODIES)), names, progress)
    result.sent += sum(map(bool, sizes))
    result.bytes += sum(sizes)

    erasures = [erasure for commit in commits if (erasure := folder.commit(commit).content.get("erasure"))]
    unfinished = remote.has(ERASING)
    if erasures and not unfinished:
        _write(ours, remote, ERASING, ours.head, None)
    if head != ours.head:
        _write(ours, remote, "HEAD", format_head(ours.head), version)
    if erasures or unfinished:
        touched = {root for erasure in erasures for root, _ in ours.object(erasure)["set"]}
        doomed = [task for name, task in packs.items() if name in held and task.erased]
        _destroy(ours, remote, (task for task in doomed if unfinished or task.file.root in touched), result)


def _write(ours: Transaction, remote: WritableRemote, name: str, data: bytes, version: str | None) -> None:
    path = ours.scratch / unique_name()
    path.write_bytes(data)
    remote.put(name, path, version)


def _send_file(ours: Transaction, remote: WritableRemote, packs: dict[str, Task], bodies: bool, name: str) -> int:
    """The remote's history names no pack that is sent, so one of that name is a leftover and may be replaced."""
    path, version = ours.folder.at(name), remote.version(name)
    if name in packs:
        with packs[name].file.open():  # a missing or truncated pack fails here, not in somebody's clone
            pass
        if not bodies:
            path = copy_segment(packs[name].file, ours.scratch, packs[name].erased, bodies=False)
        elif not ours.folder.has_bodies():
            _require_bodies(packs[name], remote)
    elif not name.startswith(("tries/", "secret")):
        kind, identity = name.split("/")
        ours.folder.read(kind, bytes.fromhex(identity))
    # Files arrive whole, and all but packs are named by their content. A pack's footer has the checksum of the rest.
    if version is not None and remote.read(name, FOOTER.size, -FOOTER.size) == footer_of(path):
        return 0
    return _put(ours, remote, name, path, version)


def _put(ours: Transaction, remote: WritableRemote, name: str, path: Location, version: str | None) -> int:
    local = copy_within_reach(path, ours.scratch)
    assert isinstance(local, Path)
    remote.put(name, local, version)
    size = local.stat().st_size
    if local != path:
        local.unlink()
    return size


def _require_bodies(task: Task, remote: WritableRemote) -> None:
    with task.file.open() as segment:
        entries = filter(None, map(segment.find, range(segment.count)))
        if any("body" in each.record and "place" not in each.record and each.place == NOWHERE for each in entries):
            raise RefusedError(f"this clone holds no bodies, and {remote.url} lacks some: push from a full clone first")


def _destroy(ours: Transaction, remote: WritableRemote, tasks: Iterable[Task], result: Synced) -> None:
    sizes = transfer(remote, partial(_rewrite, ours, remote), list(tasks))
    result.rewritten += sum(map(bool, sizes))
    result.bytes += sum(sizes)
    for folder, named in (("segments", ours.roots), ("blobs", ours.blobs)):
        for name in set(remote.names(folder)).difference(map(bytes.hex, named)):
            if name.isalnum():  # a listing is a stranger's word too
                remote.delete(f"{folder}/{name}")
    remote.delete(ERASING)


def _rewrite(ours: Transaction, remote: WritableRemote, task: Task) -> int:
    """From the remote's own pack, so that a clone without bodies can erase and still takes no other body away."""
    name = f"segments/{task.file.root.hex()}"
    version = remote.version(name)
    try:
        file = task.file._replace(path=download(remote, name, ours.scratch))
        with file.open() as segment:
            holds_erased = any(map(segment.find, task.erased))
        clean = copy_segment(file, ours.scratch, task.erased) if holds_erased else None
        file.path.unlink()
    except DamagedError as error:
        if not ours.folder.has_bodies():
            raise DamagedError(f"on {remote.url}, {error}: push from a full clone to finish the erasure") from error
        clean = copy_segment(task.file, ours.scratch, task.erased, bodies=not remote.has(NO_BODIES))
    if clean is None:
        return 0
    size = _put(ours, remote, name, clean, version)
    clean.unlink()
    return size
