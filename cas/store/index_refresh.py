"""Keeps the index level with the history."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import lmdb
from pyroaring import BitMap

from cas.core.errors import DamagedError, ProvError
from cas.core.ids import SegmentRoot
from cas.core.sets import Members, by_segment, within_segments
from cas.parallel.pool import Jobs, mapper_for
from cas.store.arrivals import Origins, checked_keys, finding_parts, origin_parts, require_all
from cas.store.folder import Folder
from cas.store.index.database import Forgotten, IndexReader, IndexWriter
from cas.store.index.environment import Environment, open_environment
from cas.store.index.key_file import KeyFile
from cas.store.index.outlines import write_outlines
from cas.store.index.sorted_arrays import KeyTable, Spooled, addresses_of, as_numbers, spool
from cas.store.segment import SegmentFile
from cas.store.staging import read_keys
from cas.store.storage import Location, locked, remove_tree
from cas.store.view import View

RECORDS_PER_BATCH = 16_000_000  # in a rebuild; it bounds the scratch space, and the work that a kill loses
_FEW_ERASED = 1000  # with more than one record in so many, writing the key files anew is quicker than reading the keys

AnyView = TypeVar("AnyView", bound=View)
_Task = tuple[int, SegmentFile, BitMap]


class Indexers(NamedTuple):
    """Who reads the segments that the index lacks."""

    jobs: Jobs = None
    folder: Location | None = None  # where they write, if they cannot reach index/
    checked: Mapping[tuple[SegmentRoot, int], Spooled] = {}  # keys read already, by segment and number of live records


_LOCAL = Indexers()


class Backlog(NamedTuple):
    """What index/ lacks of a view that has gone ahead of it."""

    erased: Members  # whose keys it still has
    objects: Sequence[bytes] = ()  # which may need outlines
    files: Sequence[KeyFile] = ()  # in a scratch folder


def _read_keys(secret: bytes, task: _Task) -> tuple[int, KeyTable]:
    number, file, positions = task
    return number, read_keys(file, positions, secret)


def _spool_keys(secret: bytes, scratch: Location, task: _Task) -> tuple[Spooled, Origins]:
    table, origins = checked_keys(task[1], task[2], secret) if task[2] else (KeyTable(b"", b""), Origins())
    return spool(table, scratch), origins


def keys_to_forget(view: View, members: Members) -> Forgotten:
    """What the index needs to drop the entries of records that are being erased. It reads them, if they are few."""
    if not members or len(members) * _FEW_ERASED > sum(view.counts):
        return Forgotten(members.copy())
    tasks = ((number, view.segment(number), positions) for number, positions in by_segment(members))
    keys = defaultdict[int, list[int]](list)
    try:
        for number, table in mapper_for(None, len(members))(partial(_read_keys, view.secret), tasks):
            for key, at in zip(as_numbers(table.keys), addresses_of(number, table), strict=True):
                keys[key].append(at)
    except DamagedError:  # if their packs have dropped them, they are found by address
        return Forgotten(members.copy())
    return Forgotten(members.copy(), keys)


def _live(view: View, numbers: range) -> Iterator[_Task]:
    erased = dict(by_segment(view.erased))
    for number in numbers:
        yield number, view.segment(number), BitMap(range(view.counts[number])) - erased.get(number, BitMap())


def _tables(view: View, numbers: range, indexers: Indexers, scratch: Path) -> list[Spooled]:
    tasks = {(task[1].root, len(task[2])): task for task in _live(view, numbers)}
    unread = {name: task for name, task in tasks.items() if name not in indexers.checked}
    mapper = mapper_for(indexers.jobs, sum(live for _, live in unread))
    read = list(mapper(partial(_spool_keys, view.secret, indexers.folder or scratch), unread.values()))
    require_all(view, origin_parts({each for _, origins in read for each in origins}))
    tables = {name: table for name, (table, _) in zip(unread, read, strict=True)}
    return [tables.get(name) or indexers.checked[name] for name in tasks]


def sort_segments(view: View, numbers: range, indexers: Indexers, scratch: Path) -> list[KeyFile]:
    from cas.store.index.sorting import sort_tables

    tables = _tables(view, numbers, indexers, scratch)
    return sort_tables(tables, numbers.start, scratch, view.folder.near_index(indexers.jobs)).files


def _index_segments(view: View, writer: IndexWriter, first: int, indexers: Indexers) -> None:
    from cas.store.index.sorting import batches

    for some in batches(view.counts[first:], RECORDS_PER_BATCH):
        with writer.scratch() as scratch:
            numbers = range(first + some.start, first + some.stop)
            writer.append(sort_segments(view, numbers, indexers, scratch), view.roots)


def fold_to_head(view: View) -> Backlog:
    """Bring a view that its index gave to its folder's head. It keeps the key files that still hold there."""
    folder, known, seen, erased = view.folder, view.commits[-1:], {*view.commits, *view.joined}, view.erased
    commits = list(folder.history(folder.head(), known))
    numbered, (indexed, last_root) = view.roots, view.index.indexed()  # a fold extends this list; a reset does not
    if is_joined := bool(commits and known and commits[-1].parent is None):
        view.reset()
    for commit in reversed(commits):
        folder.fold(view, commit)
    if (indexed and numbered[indexed - 1 : indexed] != [last_root]) or (is_joined and known[0] not in view.joined):
        raise DamagedError("index/ belongs to another history")
    require_all(view, finding_parts(view.named_sets.changed))
    view.index = copy(view.index)
    view.index.files = [file for file in view.index.files if view.keeps_addresses(numbered[: file.end])]
    objects = [each for commit in commits if commit.id not in seen for each in commit.content.get("objects", ())]
    return Backlog(within_segments(view.erased - erased, 0, view.index.indexed()[0]), objects)


def _catch_up(folder: Folder, environment: Environment, indexers: Indexers = _LOCAL) -> None:
    view, writer = View(folder, IndexReader(environment)), IndexWriter(environment)
    backlog = fold_to_head(view)
    forgotten = keys_to_forget(view, backlog.erased)
    if (indexed := view.index.indexed()[0]) < len(view.roots):
        _index_segments(view, writer, indexed, indexers)
    writer.save(view, forgotten)
    if environment.folder.parent == folder.path:  # a private index has none
        write_outlines(folder, backlog.objects)


def merge_keys(folder: Folder, scratch: Path, jobs: Jobs, lock: Callable[[], AbstractContextManager[object]]) -> None:
    """Merge the newest key files, if they have become many. The `lock` is taken only to put the result in their place.

    A failure loses nothing, and the next writer tries again.
    """
    from cas.store.index.sorting import merge, to_merge

    place, start = folder.path / "index", 0
    with suppress(ProvError, lmdb.Error, OSError):
        while files := to_merge([each for each in IndexReader(open_environment(place)).files if each.first >= start]):
            merged = merge(files, scratch, folder.near_index(jobs))
            with lock():
                if (changed := IndexWriter(open_environment(place)).replace(files, merged)) is None:
                    return
            merged.path.unlink()
            start = changed


def _refresh(folder: Folder, place: Path, indexers: Indexers) -> Environment:
    """Catch up, and start afresh if what is there cannot be used."""
    import shutil  # loads three compression libraries

    try:
        environment = open_environment(place)
        _catch_up(folder, environment, indexers)
    except (DamagedError, lmdb.Error):
        list(folder.history(folder.head()))  # raises if the history is what is damaged, before the index is deleted
        shutil.rmtree(place)
        environment = open_environment(place)
        _catch_up(folder, environment, indexers)
    return environment


def current(kind: type[AnyView], folder: Folder, *, holding_lock: bool = False, indexers: Indexers = _LOCAL) -> AnyView:
    """A view at the head."""
    place = folder.path / "index"
    try:
        view = kind(folder, IndexReader(open_environment(place)))
        if view.commits[-1:] == [folder.head()] and view.index.indexed()[0] == len(view.roots):
            return view
    except (DamagedError, lmdb.Error, OSError):
        pass  # mended below
    try:
        with nullcontext() if holding_lock else locked(folder.path / "lock"):
            return kind(folder, IndexReader(_refresh(folder, place, indexers)))
    except (lmdb.Error, OSError) as error:
        if holding_lock:
            raise OSError(f"cannot write {place}: {error}") from error
    return kind(folder, IndexReader(private_index(folder)))


def private_index(folder: Folder) -> Environment:
    """Build an index that only this process sees, for a store that this user cannot write to or does not trust."""
    import tempfile  # loads three compression libraries

    place = Path(tempfile.mkdtemp(prefix="prov-index-"))
    try:
        environment = open_environment(place)
        _catch_up(folder, environment)
        IndexReader(environment)  # opens the key files
        environment.is_private = True
    finally:
        remove_tree(place)  # the open files live on, and nothing is left behind
    return environment
