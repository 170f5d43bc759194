"""The index: a local cache of the state and of every record's index keys. Deleting it loses nothing.

LMDB holds the state with its small sets, and names the key files and the file of large sets. A file is synced before it
is named, and deleted only once it is not. A reader keeps its files open, so it goes on as it began.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import cbor2
from blake3 import blake3

from cas.core.encoding import blob_id, decode
from cas.core.errors import DamagedError
from cas.core.sets import POSITION_BITS, Members, within_segments
from cas.store import slices
from cas.store.index.environment import Environment, damaged, map_lock
from cas.store.index.key_file import Extent, KeyFile, Shape
from cas.store.named_sets import Groups
from cas.store.slices import SlicedSet, SliceFile, SliceWriter
from cas.store.state import State
from cas.store.storage.disk import remove_tree, sync_folder, unique_name

_LAYOUT = b"index 3.1"  # change it whenever records get other index keys, or the state another shape
_SUMMARY, _INDEXED, _SLICES, _SET = b"h", b"i", b"l", b"s"
_KEYS, _SETS, _SCRATCH = "keys-", "sets-", "scratch"
SMALL = 4000  # bytes; a larger set is stored in slices
SLACK = 1 << 22  # bytes; the file of sets is written anew once it has doubled, and grown by this much more
REWRITTEN = 5000  # a file with fewer entries than this for each erased record is written anew, and not written over


class Forgotten(NamedTuple):
    """Records whose entries are to go."""

    members: Members
    keys: Mapping[int, Sequence[int]] | None = None  # their addresses by key, if they were few enough to read


def _checksum(data: bytes | memoryview) -> bytes:
    """A digest that covers the layout's name too, so that an index of another layout fails and is built again."""
    return blake3(_LAYOUT).update(data).digest()


def _seal(value: object) -> bytes:
    data = cbor2.dumps(value)
    return _checksum(data) + data


def _unseal(sealed: memoryview) -> Any:
    """Check and decode stored state. A flipped bit in a set could otherwise release a removed document."""
    if _checksum(sealed[32:]) != sealed[:32]:
        raise DamagedError("index/ holds state that does not match its checksum")
    return decode(bytes(sealed[32:]), "index/")


def _scan(transaction: Any, prefix: bytes) -> Iterator[tuple[bytes, memoryview]]:
    cursor = transaction.cursor()
    if cursor.set_range(prefix):
        for name, value in cursor:
            if name[: len(prefix)] != prefix:
                return
            yield bytes(name), value


def _listed(folder: Path, sealed: bytes | memoryview | None) -> tuple[list[KeyFile], bytes]:
    """The key files, and the root of their last segment."""
    stored, last_root = ([], b"") if sealed is None else _unseal(memoryview(sealed))
    files: list[KeyFile] = []
    for name, segments, bits, parts, edits in stored:
        shape = Shape(segments, bits, list(map(Extent._make, parts)))
        files.append(KeyFile(folder / (_KEYS + name.hex()), files[-1].end if files else 0, shape, edits))
    return files, last_root


def _opened(environment: Environment, files: list[KeyFile]) -> list[KeyFile]:
    held = {}
    for file in files:
        known = environment.key_files.get(name := (file.path, file.edits))
        held[name] = known if known is not None and (environment.is_private or known.is_still_named()) else file
        held[name].require_whole()
    environment.key_files = held
    return list(held.values())


def _slice_file(environment: Environment, sealed: bytes | None) -> SliceFile | None:
    if sealed is None:
        return None
    (name, size, _), known = _unseal(memoryview(sealed)), environment.slice_file
    path = environment.folder / (_SETS + name.hex())
    if known is None or known.name != path.name or not (environment.is_private or known.status.st_nlink):
        known = environment.slice_file = SliceFile(path)
    if known.status.st_size < size:
        raise damaged("the file of sets was cut short")
    return cast(SliceFile, known)


class IndexReader:
    """The index as it was at one moment, but that the keys of records which are erased later may vanish."""

    def __init__(self, environment: Environment) -> None:
        self.environment, tried = environment, None
        while True:
            with map_lock, environment.begin() as transaction:
                found = map(transaction.get, (_INDEXED, _SLICES, _SUMMARY))
                listed, sliced, self._summary = (each and bytes(each) for each in found)
                self._sets = [bytes(value) for _, value in _scan(transaction, _SET)]
            files, self._last_root = _listed(environment.folder, listed)
            try:
                self.files: list[KeyFile] = _opened(environment, files)
                self._slices = _slice_file(environment, sliced)
                return
            except DamagedError:  # a file was replaced meanwhile, unless the names are still the same
                if tried == (listed, sliced):
                    raise
                tried = listed, sliced

    @property
    def is_private(self) -> bool:
        return self.environment.is_private

    def load(self, state: State) -> None:
        if self._summary is None:
            return
        groups: Groups = {}
        summary, set_count = _unseal(memoryview(self._summary))
        for value in self._sets:
            group, name, members = _unseal(memoryview(value))
            if self._slices and not isinstance(members, bytes):
                members = SlicedSet(self._slices, slices.Extent(*members))
            groups.setdefault(group, {})[name] = members
        if sum(map(len, groups.values())) != set_count:
            raise DamagedError("index/ lacks some of its sets")
        state.restore(summary, groups)

    def indexed(self) -> tuple[int, bytes]:
        """How many segments have their index keys here, and the root of the last. It can be ahead of the state."""
        return self.files[-1].end if self.files else 0, self._last_root

    def entries(self) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
        """Every key and its address, some at a time. DamagedError if a search could miss one."""
        for file in self.files:
            yield from file.entries()

    def matches(self, wanted: Sequence[int]) -> Iterator[tuple[int, Sequence[int]]]:
        for file in self.files:
            yield from file.matches(wanted)

    def between(self, low: int, high: int) -> Iterator[Sequence[int]]:
        for file in self.files:
            file.require_whole()
            yield from (file.addresses(places) for _, places in file.between(low, high))


class IndexWriter:
    """For the holder of the store's lock. Each LMDB transaction leaves the index whole."""

    def __init__(self, environment: Environment) -> None:
        self._environment, self._folder = environment, environment.folder
        environment.handle.reader_check()  # frees the pages that a killed reader would hold on to
        with map_lock, environment.begin() as transaction:
            self._files, self._last_root = _listed(self._folder, transaction.get(_INDEXED))
            sliced = transaction.get(_SLICES)
            # The name of the file of sets, its size, and its size when it was new.
            self._sliced: list[Any] | None = sliced and _unseal(memoryview(sliced))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for work under the lock."""
        remove_tree(folder := self._folder / _SCRATCH)
        folder.mkdir()
        try:
            yield folder
        finally:
            remove_tree(folder)

    def _take(self, file: KeyFile) -> KeyFile:
        os.replace(file.path, path := self._folder / (_KEYS + file.path.name))
        sync_folder(self._folder)
        return KeyFile(path, file.first, file.shape)

    def _put_list(self, transaction: Any) -> None:
        stored = [[bytes.fromhex(each.path.name[len(_KEYS) :]), *each.shape, each.edits] for each in self._files]
        transaction.put(_INDEXED, _seal([stored, self._last_root]))

    def _sweep(self) -> None:
        """Delete the files that were replaced, and what a killed writer left, which may hold an erased key."""
        names = os.listdir(self._folder)
        listed = {each.path.name for each in self._files} | {_SETS + self._sliced[0].hex() if self._sliced else ""}
        if unlisted := {name for name in names if name.startswith((_KEYS, _SETS))} - listed:
            self._environment.handle.sync(True)  # or a crash could bring back a list that names them
        for name in unlisted:
            with suppress(FileNotFoundError):
                (self._folder / name).unlink()
        if _SCRATCH in names:
            remove_tree(self._folder / _SCRATCH)

    def append(self, files: Sequence[KeyFile], roots: Sequence[bytes]) -> None:
        """Take the key files of the last segments from their scratch folder. `roots` are those of all segments.

        After a join, they replace the files whose segments have other numbers now.
        """
        if not files:
            return
        self._files = [each for each in self._files if each.first < files[0].first]
        if files[0].first != (self._files[-1].end if self._files else 0):
            raise damaged("it lacks the keys of some segments")
        self._files += map(self._take, files)
        self._last_root = roots[files[-1].end - 1]
        self._environment.write(self._put_list)

    def replace(self, files: Sequence[KeyFile], merged: KeyFile) -> int | None:
        """Put a merged file in the place of its sources, unless an erasure changed some: then say where they end."""
        held = {(each.path.name, each.edits) for each in self._files}
        if changed := [each.end for each in files if (each.path.name, each.edits) not in held]:
            return max(changed)
        kept = [each for each in self._files if not merged.first <= each.first < merged.end]
        self._files = sorted([*kept, self._take(merged)], key=lambda each: each.first)
        self._environment.write(self._put_list)
        self._sweep()
        return None

    def _without(self, file: KeyFile, forgotten: Forgotten) -> KeyFile:
        if not (gone := within_segments(forgotten.members, file.first, file.end)):
            return file
        if forgotten.keys is None or len(file) < REWRITTEN * len(gone):
            from cas.store.index.sorting import merge

            with self.scratch() as scratch:
                return self._take(merge([file], scratch, None, gone))
        own = range(file.first, file.end)
        held = ((key, [at for at in of if at >> POSITION_BITS in own]) for key, of in forgotten.keys.items())
        file.forget({key: of for key, of in held if of})
        return KeyFile(file.path, file.first, file.shape, file.edits + 1)

    def _stored_sets(self, state: State) -> Iterator[tuple[str, str, bytes | slices.Extent]]:
        """The sets that have changed, or all of them for a new file. The large ones are synced at the end."""
        sets = state.named_sets
        if self._sliced and self._sliced[1] <= 2 * self._sliced[2] + SLACK:
            (name, _, first_size), changed = self._sliced, sets.changed
        else:
            name, first_size = bytes.fromhex(unique_name()), 0
            moved = ((group, of) for group, named in sets.groups.items() for of in named)
            changed = set(moved) if self._sliced else sets.changed
        writer = SliceWriter(self._folder / (_SETS + name.hex()))
        for group, of in changed:
            members = sets.groups[group][of]
            if isinstance(members, Members):
                members.run_optimize()
                members = small if len(small := members.serialize()) <= SMALL else members
            yield group, of, members if isinstance(members, bytes) else writer.put(members)
        writer.flush()
        if writer.size and not first_size:
            sync_folder(self._folder)
        self._sliced = [name, writer.size, first_size or writer.size] if writer.size else None

    def save(self, state: State, forgotten: Forgotten | None = None) -> None:
        """Store the state, and drop erased records' entries."""
        if forgotten and forgotten.members:
            self._files = [self._without(file, forgotten) for file in self._files]
        stored, count = list(self._stored_sets(state)), sum(map(len, state.groups.values()))

        def put(transaction: Any) -> None:
            if forgotten and forgotten.members:
                self._put_list(transaction)
            if len(stored) == count:  # a join folds them all anew, and may leave one out
                for name in [name for name, _ in _scan(transaction, _SET)]:
                    transaction.delete(name)
            for group, of, members in stored:
                transaction.put(_SET + blob_id(cbor2.dumps([group, of]))[:16], _seal([group, of, members]))
            if self._sliced:
                transaction.put(_SLICES, _seal(self._sliced))
            else:
                transaction.delete(_SLICES)
            transaction.put(_SUMMARY, _seal([state.summary(), count]))

        self._environment.write(put)
        state.named_sets.changed.clear()
        self._sweep()
