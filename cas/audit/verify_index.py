"""Holds the index against the history for `verify`, and looks for records' parents in it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cas.audit.verify_memory import Memory, part_id, stamp
from cas.audit.verify_result import Problem
from cas.core.encoding import encode
from cas.core.errors import DamagedError
from cas.core.index_keys import KEY_SIZE, id_key
from cas.core.sets import Members
from cas.parallel.pool import Jobs, mapper_for
from cas.store.folder import Folder
from cas.store.index.database import IndexReader
from cas.store.index.environment import open_environment
from cas.store.index.key_file import MANY
from cas.store.index.outlines import misleads, outline_files
from cas.store.index.sorted_arrays import as_numbers, sort_keys
from cas.store.index_refresh import current
from cas.store.state import State
from cas.store.view import View

MODULUS = 1 << 64
_PARENTS_PER_TASK = 1 << 21
_ORPHAN = "a record names a parent that is not in the store"


def key_sum(salt: int, keys: Sequence[int], addresses: Sequence[int]) -> int:
    """A checksum of index entries in any order. Those who write to the store do not know the salt."""
    import numpy as np

    mixed = np.full(len(keys), salt, np.uint64)
    for column in (keys, addresses):
        mixed ^= np.asarray(column, np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, salt | 1)):  # as in SplitMix64
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
    return int(mixed.sum())


def contents(state: State) -> tuple[bytes, dict[str, dict[str, Members]]]:
    """The sets are compared as they are, since equal bitmaps may serialise differently."""
    return encode(state.summary()), {
        group: {name: state.named_sets.get(group, name) for name in state.groups[group]} for group in state.groups
    }


class Probed(NamedTuple):
    head: bytes
    contents: object
    sums: dict[bytes, int]  # of each key file, and 0 for each outline, by `part_id`
    unread: int  # keys


def probe_index(folder: Folder, memory: Memory, with_keys: bool) -> Probed:
    """Run this in a process of its own, since LMDB can crash on a damaged file."""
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
    sums, unread = {}, 0
    for file in view.index.files:
        part = part_id(file.path.name, stamp(file.path), file.is_still_named(), file.first, file.shape)
        if not with_keys or part in memory.earlier:
            sums[part], unread = memory.earlier.get(part, 0), unread + len(file)
        else:
            sums[part] = sum(key_sum(memory.salt, *some) for some in file.entries()) % MODULUS
    for path in outline_files(folder):
        if (part := part_id(path.name, stamp(path))) not in memory.earlier and misleads(folder, path):
            return Probed(view.head, None, {}, 0)
        sums[part] = 0
    if view.index.indexed() != (len(view.roots), b"".join(view.roots[-1:])):
        return Probed(b"", b"", {}, 0)
    return Probed(view.head, contents(view), sums, unread)


def _missing(view: View, keys: bytes) -> list[int]:
    wanted = sort_keys(as_numbers(keys))
    if len(wanted) < MANY:
        return list(set(wanted).difference(key for key, _ in view.matches(wanted)))
    import numpy as np

    left = np.asarray(wanted, np.uint64)
    for file in view.index.files:
        left = left[~file.holds(left, live=True)]
    return list(map(int, left))


def _batches(parents: Iterable[bytes]) -> Iterator[bytes]:
    """Large, since the search for a batch may touch every page of the index."""
    batch = bytearray()
    for keys in parents:
        batch += keys
        if len(batch) >= KEY_SIZE * _PARENTS_PER_TASK:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def check_parents(
    view: View, parents: Iterable[bytes], jobs: Jobs = 1, *, or_erased: bool = False
) -> Iterator[Problem]:
    """`parents` are the index keys of their ids. Only this machine's workers have the view's index open."""
    found = mapper_for(None if callable(jobs) else jobs)(partial(_missing, view), _batches(parents))
    missing = {key for keys in found for key in keys}
    if missing and or_erased:
        missing.difference_update(as_numbers(b"".join(map(id_key, view.ids(view.erased)))))
    if missing:
        yield Problem(_ORPHAN)


def check_erased_parents(view: View, parents: Sequence[bytes], erased: Members) -> Iterator[Problem]:
    """What `check_parents` misses while the index still has the keys of these erased records."""
    gone = set(as_numbers(b"".join(map(id_key, view.ids(erased))))) if any(parents) else set()
    named = {key for keys in parents if gone for key in gone.intersection(as_numbers(keys))}
    if not all(view.lookup_each([key.to_bytes(KEY_SIZE) for key in named])):  # a copy may have been added since
        yield Problem(_ORPHAN)
