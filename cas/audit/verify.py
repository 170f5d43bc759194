"""`verify`: every signature, link, root, record and blob, against a key that the reader trusts."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from operator import le
from pathlib import Path
from typing import NamedTuple

import lmdb
from pyroaring import BitMap

from cas.core.commits import Commit
from cas.core.encoding import Object, blob_id, encode
from cas.core.errors import DamagedError
from cas.core.keys import id_key
from cas.core.sets import Members, by_segment, lift
from cas.store import home
from cas.store.cache import current
from cas.store.folder import Folder
from cas.store.index import IndexReader, open_environment
from cas.store.pool import Jobs, Progress, Worker, mapper_for
from cas.store.runs import addresses_of, as_numbers, shard_of, sort_keys
from cas.store.segment import CHUNK, GROUP, NOWHERE, Entry, Segment, SegmentFile
from cas.store.staging import KeyCollector
from cas.store.state import State
from cas.store.store import Store, doubt_about
from cas.store.view import View

_NAMED = 100  # documents named in one problem
_ATTEMPTS = 3
_REBUILD = "delete index/, and the next command builds it again"
_FINISH = "an erasure is unfinished: run `prov gc`"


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
    problems: list[Problem] = field(default_factory=list)


class _Task(NamedTuple):
    number: int
    file: SegmentFile
    erased: BitMap


@dataclass
class _Checked:
    number: int
    records: int = 0
    blobs: int = 0
    key_sum: int = 0
    parents: bytes = b""
    origins: set[bytes] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)
    damaged: dict[int, dict[str, str | None]] = field(default_factory=dict)  # by position


def verify(store: Store, *, trust: str | None = None, jobs: Jobs = None, progress: Progress | None = None) -> Verified:
    """Check the whole store. `trust` is the root key's fingerprint; without it, the user's trusted roots count."""
    if trust is not None:
        home.parse_fingerprint(trust)
    for _ in range(_ATTEMPTS):
        result = Verified()
        try:
            _verify(store, trust, jobs, progress, result)
            if not result.problems or store.folder.head().hex() == result.head:
                break  # otherwise a writer moved on meanwhile, and may have erased what was being read
        except DamagedError as error:
            result.problems.append(Problem(str(error)))
            break
    result.ok = not result.problems
    return result


def _verify(store: Store, trust: str | None, jobs: Jobs, progress: Progress | None, result: Verified) -> None:
    folder, salt = store.folder, int.from_bytes(os.urandom(7))
    seen, head = home.last_seen(str(store.path)), folder.head()
    result.head = head.hex()
    probe = Worker(partial(_probe_index, folder, salt))  # apart, since LMDB can crash on a damaged file
    try:
        probe.send(None)
        state, objects = _check_history(folder, head, result)
        if doubt := doubt_about(state, seen, trust):
            result.problems.append(Problem(doubt))
        key_sum, parents = _check_segments(folder, state, objects, salt, jobs, progress, result)
        cached, failure = probe.receive()
    finally:
        probe.stop()
    if result.problems:
        return
    if failure or (cached[0] == head and cached[1:] != (_digest(state), key_sum)):
        result.problems.append(Problem(f"index/ disagrees with the history: {_REBUILD}"))
    elif cached[0] != head:
        result.problems.append(Problem("the store kept changing while it was read: verify it again"))
    else:
        _check_links(current(View, folder), parents, jobs, result)
    if not result.problems and seen != head:
        home.remember(str(store.path), head)


def _check_history(folder: Folder, head: bytes, result: Verified) -> tuple[State, set[bytes]]:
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
        if "joins" in commit.content:
            _check_joined(folder, commit)
    for blob in state.replaced:
        if (folder.path / "blobs" / blob.hex()).exists():
            result.problems.append(Problem(f"blobs/{blob.hex()} still exists; {_FINISH}"))
    return state, objects


def _check_joined(folder: Folder, join: Commit) -> None:
    """A second parent grants no authority, but its own line must be whole and signed."""
    authority = State().authority
    for commit in reversed(list(folder.history(join.content["joins"]))):
        authority = authority.admit(commit)


def _key_sum(salt: int, keys: Iterable[int], addresses: Iterable[int]) -> int:
    """A checksum of index entries in any order, salted anew for each run."""
    return sum(map(hash, zip(repeat(salt), keys, addresses)))


def _digest(state: State) -> bytes:
    sets = {group: {name: _canonical(members) for name, members in state.sets(group)} for group in state.groups}
    return blob_id(encode([state.summary(), sets]))


def _canonical(members: Members) -> bytes:
    members.run_optimize()
    return blob_id(members.serialize())


def _probe_index(folder: Folder, salt: int, _: object) -> tuple[bytes, bytes, int]:
    try:
        view = View(folder, IndexReader(open_environment(folder.path / "index")))
    except (lmdb.ReadonlyError, PermissionError, OSError):  # a store that we may not write gets an index of our own
        view = current(View, folder)
    if view.commits[-1:] != [folder.head()]:
        view = current(View, folder)
    total = 0
    for shard in range(256):
        for run in view.index.runs(shard):
            keys = run.keys.tolist()
            if keys and not (shard_of(keys[0]) == shard == shard_of(keys[-1]) and all(map(le, keys, keys[1:]))):
                raise DamagedError("a run is out of order")
            total += _key_sum(salt, keys, run.addresses)
    if view.index.indexed() != (len(view.roots), b"".join(view.roots[-1:])):
        return b"", b"", 0
    return view.head, _digest(view), total


def _check_segments(
    folder: Folder,
    state: State,
    objects: set[bytes],
    salt: int,
    jobs: Jobs,
    progress: Progress | None,
    result: Verified,
) -> tuple[int, list[bytes]]:
    erased = dict(by_segment(state.erased))
    tasks = [
        _Task(number, SegmentFile(folder.path / "segments" / root.hex(), root, count), erased.get(number, BitMap()))
        for number, (root, count) in enumerate(zip(state.roots, state.counts, strict=True))
    ]
    work = partial(_check_segment, folder.secret(state), salt, folder.has_bodies())
    key_sum, parents, total = 0, [], sum(state.counts)
    for checked in mapper_for(jobs)(work, tasks):
        result.records += checked.records
        result.blobs += checked.blobs
        key_sum += checked.key_sum
        parents.append(checked.parents)
        if not checked.origins <= objects:
            checked.faults.append(f"segments/{state.roots[checked.number].hex()} names an unknown source or step")
        if checked.faults:
            result.problems.append(_problem(state, checked))
        if progress:
            progress(result.records, total - result.erased)
    return key_sum, parents


def _problem(state: State, checked: _Checked) -> Problem:
    faults = list(dict.fromkeys(checked.faults))
    more = f" (and {len(faults) - 3:,} more faults)" if len(faults) > 3 else ""
    affected = lift(checked.number, BitMap(checked.damaged))
    named = [document for document in checked.damaged.values() if document["id"]][:_NAMED]
    snapshots = [name for name, members in state.sets("snapshot") if members.intersect(affected)]
    return Problem("; ".join(faults[:3]) + more, len(affected), named, snapshots)


def _check_segment(secret: bytes, salt: int, bodies: bool, task: _Task) -> _Checked:
    checked, keys = _Checked(task.number), KeyCollector(secret)
    parents: set[bytes] = set()
    whole: set[tuple[object, ...]] = set()
    try:
        with task.file.open() as segment:
            for entry in _entries(segment, task, checked):
                record = entry.record
                try:
                    keys.add(entry.position, entry.id, record)
                    checked.origins.add(record["origin"])
                    parents.update(map(id_key, record.get("parents", ())))
                    if "body" in record and (bodies or entry.place != NOWHERE):
                        _check_body(segment, entry, whole)
                except (DamagedError, KeyError, TypeError, AttributeError, ValueError) as error:
                    malformed = f"segments/{segment.root.hex()} has a malformed record ({error!r})"
                    checked.faults.append(str(error) if isinstance(error, DamagedError) else malformed)
                    checked.damaged[entry.position] = {"id": entry.id.hex(), "url": _url(record)}
                checked.records += 1
            segment.check_bytes()
    except DamagedError as error:
        checked.faults.append(str(error))
        if not checked.records and not checked.damaged:
            checked.damaged = {position: {"id": None, "url": None} for position in range(task.file.length)}
    table = keys.table()
    checked.key_sum = _key_sum(salt, as_numbers(table.keys), addresses_of(task.number, table))
    checked.blobs, checked.parents = len(whole), b"".join(parents)
    return checked


def _url(record: Object) -> str | None:
    return url if isinstance(url := record.get("url"), str) else None


def _entries(segment: Segment, task: _Task, checked: _Checked) -> Iterator[Entry]:
    """The records that can be read; the others are noted."""
    for position in range(segment.count):
        try:
            if position not in task.erased:
                yield segment.entry(position)
            elif segment.find(position):
                checked.faults.append(f"segments/{segment.root.hex()} still holds an erased record; {_FINISH}")
        except DamagedError as error:
            checked.faults.append(str(error))
            checked.damaged[position] = {"id": _id_or_none(segment, position), "url": None}


def _id_or_none(segment: Segment, position: int) -> str | None:
    try:
        return segment.group_ids(position // GROUP)[position % GROUP].hex()
    except DamagedError:
        return None


def _check_body(segment: Segment, entry: Entry, whole: set[tuple[object, ...]]) -> None:
    record = entry.record
    key = record["body"], record["size"], entry.place
    if "place" in record or record["size"] > CHUNK:
        from cas.ingest.bodies import chunks_of

        for _ in chunks_of(segment, entry):
            pass
    elif key not in whole:
        segment.view(entry)
    whole.add(key)


def _check_links(view: View, parents: list[bytes], jobs: Jobs, result: Verified) -> None:
    """These use the index, which has just been found to agree with the history."""
    if view.head.hex() != result.head and view.erased:
        parents = []  # a later commit may have erased them
    for keys in filter(None, parents):
        wanted = sort_keys(as_numbers(keys))
        if len({key for key, _ in view.matches(wanted)}) < len(wanted):
            result.problems.append(Problem("a record names a parent that is not in the store"))
    if not view.ref_names("snapshot"):
        return
    import tempfile

    from cas.audit.snapshots import check_snapshot, find_snapshot

    # Workers on other machines can reach the store's own folder, but a reader may not be able to write there.
    for name in view.ref_names("snapshot"):
        with Store(view.folder.path).staging() if callable(jobs) else tempfile.TemporaryDirectory() as scratch:
            try:
                check_snapshot(view, find_snapshot(view, name), Path(scratch), jobs)
            except DamagedError as error:
                result.problems.append(Problem(str(error), snapshots=[name]))
            except (KeyError, TypeError, ValueError) as error:
                result.problems.append(Problem(f"the snapshot {name} is malformed ({error!r})", snapshots=[name]))
