"""`verify`: every signature, link, root, record and blob, against a key that the reader trusts."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

from pyroaring import BitMap

from cas.audit.checkpoints import Checkpoint, check_since
from cas.audit.shapes import malformed
from cas.audit.verify_segments import FINISH, Checked, Task, check_segment, tasks_for
from cas.core import refs
from cas.core.commits import NO_AUTHORITY, Authority
from cas.core.encoding import MALFORMED, encode
from cas.core.errors import DamagedError
from cas.core.ids import CommitId, ObjectId
from cas.core.index_keys import id_key
from cas.core.sets import Members, lift
from cas.parallel.pool import Jobs, Progress, Worker, mapper_for
from cas.snapshots.snapshot import find_snapshot
from cas.snapshots.verifying import SnapshotChecker
from cas.store import user_config
from cas.store.arrivals import Origins
from cas.store.folder import Folder
from cas.store.follower import view_of
from cas.store.index.database import IndexReader
from cas.store.index.environment import open_environment
from cas.store.index.sorted_arrays import addresses_of, as_numbers, sort_keys
from cas.store.index_refresh import current
from cas.store.keys.keyring import revocation_problems
from cas.store.segment import REBUILD
from cas.store.state import State
from cas.store.store import PathLike, Store, doubt_about
from cas.store.view import View

_NAMED = 100  # documents named in one problem
_ATTEMPTS = 3


@dataclass
class Problem:
    message: str
    affected: int = 0  # records
    documents: list[dict[str, str | None]] = field(default_factory=list)  # the first of them: `id` and `url`
    snapshots: list[str] = field(default_factory=list)


@dataclass
class Verified:
    ok: bool = False
    head: str | None = None
    key: str | None = None
    commits: int = 0
    records: int = 0
    blobs: int = 0
    erased: int = 0
    since: Checkpoint | None = None
    problems: list[Problem] = field(default_factory=list)


def verify(
    store: Store,
    *,
    trust: str | None = None,
    since: PathLike | None = None,
    timestamp_ca: PathLike | None = None,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Verified:
    """Check the whole store. `trust` is the root key's fingerprint; without it, the user's trusted roots count.

    `since` is a checkpoint file, whose head the history must descend from; `timestamp_ca` vouches for its time.
    """
    if trust is not None:
        user_config.parse_fingerprint(trust)
    for _ in range(_ATTEMPTS):
        result = Verified()
        try:
            _verify(store, trust, jobs, progress, result)
            if since is not None and result.head:
                result.since, faults = check_since(
                    store.folder, CommitId(bytes.fromhex(result.head)), since, timestamp_ca
                )
                result.problems += map(Problem, faults)
            if not result.problems or store.folder.head().hex() == result.head:
                break  # otherwise a writer moved on meanwhile, and may have erased what was being read
        except DamagedError as error:
            result.problems.append(Problem(str(error)))
            break
    result.ok = not result.problems
    return result


def _verify(store: Store, trust: str | None, jobs: Jobs, progress: Progress | None, result: Verified) -> None:
    folder, salt = store.folder, int.from_bytes(os.urandom(7))
    seen, head = user_config.last_seen(str(store.path)), folder.head()
    result.head = head.hex()
    probe = Worker(partial(_probe_index, folder, salt))  # apart, since LMDB can crash on a damaged file
    try:
        if trusted := user_config.is_trusted(folder.authority(), trust):  # a stranger's index is never opened
            probe.send(None)
        state, objects = check_history(folder, head, result)
        if doubt := doubt_about(state, seen, trust):
            result.problems.append(Problem(doubt))
        key_sum, parents, origins = _check_segments(folder, state, objects, salt, jobs, progress, result)
        if not result.problems:
            result.problems += map(Problem, malformed(view_of(folder, state), folder.history(head), origins))
        if result.problems:
            return
        if not trusted:  # it was another head that we distrusted
            probe.send(None)
        cached, failure = probe.receive()
    finally:
        probe.stop()
    if failure or (cached[0] == head and cached[1:] != (_contents(state), key_sum)):
        result.problems.append(Problem(f"index/ disagrees with the history: {REBUILD}"))
    elif cached[0] != head:
        result.problems.append(Problem("the store kept changing while it was read: verify it again"))
    else:
        view = current(View, folder)
        _check_links(view, parents, jobs, result)
    if not result.problems and seen != head:
        user_config.remember(str(store.path), head)


def check_history(folder: Folder, head: CommitId, result: Verified) -> tuple[State, set[ObjectId[Any]]]:
    state = State()
    commits = list(folder.history(head))[::-1]
    for commit in commits:
        folder.fold(state, commit)
        result.commits += 1
    result.key, result.erased = state.authority.roots[-1], len(state.erased)
    objects = {identity for commit in commits for identity in commit.content.get("objects", ())}
    files = [*(("objects", identity) for identity in sorted(objects)), *(("blobs", blob) for blob in state.blobs)]
    for name, identity in files:
        try:
            folder.read(name, identity)
        except DamagedError as error:
            result.problems.append(Problem(str(error)))
    for commit in commits:
        if not objects.issuperset(commit.content.get("refs", {}).values()):
            result.problems.append(Problem(f"{commit.name} names an object that no commit brought"))
    if state.joined:
        check_signatures(folder, head)
    for blob in state.replaced:
        if (folder.path / "blobs" / blob.hex()).exists():
            result.problems.append(Problem(f"blobs/{blob.hex()} still exists; {FINISH}"))
    result.problems += map(Problem, revocation_problems(folder, commits))
    return state, objects


def check_signatures(folder: Folder, head: CommitId) -> Authority:
    """Check every commit that leads to a head, by either parent, and return the authority there."""
    after: dict[bytes | None, Authority] = {None: NO_AUTHORITY}
    earlier_lists: dict[bytes | None, set[bytes | None]] = {None: set()}
    for identity in folder.ancestry(head):
        commit = folder.commit(identity)
        if commit.parent is None and len(after) > 1:
            raise DamagedError(f"{commit.name} begins another store, which this history joins")
        before = after[commit.parent]
        after[identity] = before.admit(commit)
        if "keys" in commit.content:
            earlier_lists[identity] = {identity, *earlier_lists[before.commit]}
        # Otherwise a revoked key could branch off before its revocation, and pass for a descendant of it.
        if "joins" in commit.content and after[commit.content["joins"]].commit not in earlier_lists[before.commit]:
            raise DamagedError(f"{commit.name} joins a change of keys, and a join grants no authority")
    return after[head]


def _key_sum(salt: int, keys: Iterable[int], addresses: Iterable[int]) -> int:
    """A checksum of index entries in any order, salted anew each time."""
    return sum(map(hash, zip(repeat(salt), keys, addresses)))


def _contents(state: State) -> tuple[bytes, dict[str, dict[str, Members]]]:
    """The sets are compared as they are, since equal bitmaps may serialise differently."""
    return encode(state.summary()), {
        group: {name: state.named_sets.get(group, name) for name in state.groups[group]} for group in state.groups
    }


def _probe_index(folder: Folder, salt: int, _: object) -> tuple[bytes, object, int]:
    if os.access(folder.path / "index" / "data.mdb", os.W_OK):
        try:
            environment = IndexReader(open_environment(folder.path / "index")).environment
        except DamagedError:  # cut short, written over or of an older layout: what nothing can read misleads nobody
            environment = current(View, folder).index.environment
        environment.check_pages()
        view = View(folder, IndexReader(environment))
    else:  # it is built now or, in a store that we may not write, we get one of our own
        view = current(View, folder)
    if view.commits[-1:] != [folder.head()]:
        view = current(View, folder)
    total = sum(_key_sum(salt, keys, addresses) for keys, addresses in view.index.entries())
    if view.index.indexed() != (len(view.roots), b"".join(view.roots[-1:])):
        return b"", b"", 0
    return view.head, _contents(view), total


def _check_segments(
    folder: Folder,
    state: State,
    objects: set[ObjectId[Any]],
    salt: int,
    jobs: Jobs,
    progress: Progress | None,
    result: Verified,
) -> tuple[int, list[bytes], Origins]:
    work = partial(_check_segment, folder.secret(state), salt, folder.has_bodies())
    key_sum, parents, origins, total = 0, [], Origins(), sum(state.counts)
    tasks = (
        task._replace(file=task.file._replace(places=folder.places(state, task.file.root)))
        for task in tasks_for(folder, state)
    )
    for checked, part_sum in mapper_for(jobs)(work, tasks):
        result.records += checked.records
        result.blobs += checked.blobs
        key_sum += part_sum
        parents.append(checked.parents)
        origins |= checked.origins
        if not objects.issuperset(origin for origin, _ in checked.origins):
            checked.faults.append(f"segments/{state.roots[checked.number].hex()} names an unknown source or step")
        if checked.faults:
            result.problems.append(_problem(state, checked))
        if progress:
            progress(result.records, total - result.erased)
    return key_sum, parents, origins


def _check_segment(secret: bytes, salt: int, bodies: bool, task: Task) -> tuple[Checked, int]:
    checked, table = check_segment(secret, task, bodies=bodies, in_place=bodies)
    return checked, _key_sum(salt, as_numbers(table.keys), addresses_of(task.number, table))


def _problem(state: State, checked: Checked) -> Problem:
    faults = list(dict.fromkeys(checked.faults))
    more = f" (and {len(faults) - 3:,} more faults)" if len(faults) > 3 else ""
    affected = lift(checked.number, BitMap(checked.damaged))
    named = [document for document in checked.damaged.values() if document["id"]][:_NAMED]
    snapshots = [name for name, members in state.sets("snapshot") if members.intersect(affected)]
    return Problem("; ".join(faults[:3]) + more, len(affected), named, snapshots)


def _check_links(view: View, parents: list[bytes], jobs: Jobs, result: Verified) -> None:
    """These use the index, which has just been found to agree with the history."""
    if view.head.hex() != result.head and view.erased:
        parents = []  # a later commit may have erased them
    result.problems += check_parents(view, parents)
    result.problems += check_snapshots(view, view.ref_names(refs.SNAPSHOT), jobs)


def check_parents(view: View, parents: list[bytes], *, or_erased: bool = False) -> Iterator[Problem]:
    missing: set[int] = set()
    for keys in filter(None, parents):
        wanted = sort_keys(as_numbers(keys))
        missing |= set(wanted).difference(key for key, _ in view.matches(wanted))
    if missing and or_erased:
        missing.difference_update(as_numbers(b"".join(map(id_key, view.ids(view.erased)))))
    if missing:
        yield Problem("a record names a parent that is not in the store")


def check_snapshots(view: View, names: list[str], jobs: Jobs) -> Iterator[Problem]:
    if not names:
        return
    import tempfile

    # Workers on other machines can reach the store's own folder, but a reader may not be able to write there.
    with Store(view.folder.path).staging() if callable(jobs) else tempfile.TemporaryDirectory() as scratch:
        checker = SnapshotChecker(view, Path(scratch), jobs)
        for name in names:
            try:
                checker.check(find_snapshot(view, name))
            except DamagedError as error:
                yield Problem(str(error), snapshots=[name])
            except MALFORMED as error:
                yield Problem(f"the snapshot {name} is malformed ({error!r})", snapshots=[name])
