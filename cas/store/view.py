"""A store at one head: its state, its records, and look-ups through the index."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Any, NamedTuple, Self, cast

from pyroaring import BitMap

from cas.core import refs
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.ids import BlobId, NoteId, ObjectId, RecordId
from cas.core.index_keys import KEY_SIZE, PLAIN_PREFIX, IndexKeys
from cas.core.records import Record
from cas.core.refs import Content, RefKind, RefName
from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, address, by_segment, lift, union
from cas.store.folder import Folder, parse_note
from cas.store.index.database import IndexReader
from cas.store.index.key_file import KeyFile
from cas.store.index.outlines import read_outline, rows_of
from cas.store.index.sorted_arrays import as_numbers, sort_keys
from cas.store.scope import Lazy, Scope, Scored, Values
from cas.store.segment import GROUP, REBUILD, Entry, Segment, SegmentFile
from cas.store.state import State

SHORTEST_ID = 4  # hex digits
_TASKS, _SMALLEST_TASK, _LARGEST_TASK = 16, 32, 16_384


class Part(NamedTuple):
    """Some records of one segment, which a worker can read without the store."""

    number: int
    file: SegmentFile
    positions: BitMap


def read_parts(parts: Iterable[Part]) -> Iterator[tuple[int, Entry, Segment]]:
    """Each record's address and entry, and the open segment that holds its body."""
    for number, file, positions in parts:
        base = address(number)
        with file.open() as segment:
            yield from zip(map(base.__add__, positions), segment.entries(positions), repeat(segment))


def read_records(parts: Iterable[Part]) -> Iterator[list[Record]]:
    """Only the records, in order and in short lists, which cost less to work through than one at a time."""
    for _, file, positions in parts:
        with file.open() as segment:
            records = map(attrgetter("record"), segment.entries(positions))
            while batch := list(islice(records, GROUP)):
                yield batch


def members_of(parts: Iterable[Part]) -> Members:
    return union(lift(part.number, part.positions) for part in parts)


def task_size(records: int) -> int:
    return min(max(records // _TASKS, _SMALLEST_TASK), _LARGEST_TASK)


def is_hex_id(text: str) -> bool:
    return SHORTEST_ID <= len(text) <= 64 and not text.lower().strip("0123456789abcdef")


class View(State):
    """The reader of a store at one head. Use one per thread, and a new one for each piece of work."""

    thorough = False  # see `schema.Links`

    def __init__(self, folder: Folder, index: IndexReader) -> None:
        super().__init__()
        self.folder, self.index = folder, index
        self._objects: dict[bytes, Any] = {}
        self._passed: dict[bytes, tuple[Any, ...]] = {}  # the types that each object from disk was checked against
        self._outlines: dict[tuple[bytes, object], Any] = {}
        self._places: dict[bytes, bytes] = {}
        index.load(self)

    @cached_property
    def secret(self) -> bytes:
        return self.folder.secret(self)

    @cached_property
    def index_keys(self) -> IndexKeys:
        return IndexKeys(self.secret)

    def as_thorough(self) -> Self:
        """A copy with which `schema.check` follows at once everything that a value names."""
        view = copy(self)
        view.thorough = True
        return view

    def expect(self, identities: Iterable[bytes], declared: Any) -> None:
        self.folder.expect(identities, declared)

    def object(self, identity: ObjectId[Content]) -> Content:
        if self.thorough:  # which reads everything once, and so keeps nothing
            return self.folder.object(identity, self)
        expected = self.folder.expected.get(identity, ())
        if identity not in self._objects or self._passed.get(identity, expected) is not expected:
            self._objects[identity], self._passed[identity] = self.folder.object(identity, self), expected
        content: Content = self._objects[identity]
        return content

    def ref(self, name: RefName[Content]) -> Content | None:
        return self.object(identity) if (identity := View.ref_id(self, name)) else None

    def ref_id(self, name: RefName[Content]) -> ObjectId[Content] | None:
        if (ref := self.refs.get(name)) is None:
            return None
        self.folder.expect([ref.object], refs.declared_for(name))
        return ref.object

    def __getitem__(self, name: RefName[Content]) -> Content:
        """A ref that must exist."""
        if (content := self.ref(name)) is None:
            raise DamagedError(f"the store names {name}, which does not exist: run `prov verify`")
        return content

    def ref_names(self, kind: RefKind[Any]) -> list[str]:
        """The names of the refs of a kind, oldest first."""
        start = kind / ""
        return [name[len(start) :] for name in self.refs if name.startswith(start)]

    def refs_of(self, kind: RefKind[Content]) -> Iterator[tuple[str, Content]]:
        return ((name, self[kind / name]) for name in self.ref_names(kind))

    def blob(self, identity: BlobId) -> bytes | None:
        """A loose blob, or the redacted copy that an erasure left; None if it left none."""
        current = self.last_copy(identity)
        return None if current is None else self.folder.read("blobs", current)

    def note(self, identity: NoteId[Content] | None) -> Content:
        """A note holds the words of a commit or object that may be personal. Empty if absent or erased."""
        data = self.blob(identity) if identity else None
        if not (data and identity):
            return cast(Content, {})
        note = parse_note(data, identity)
        note.pop("salt", None)
        self.folder.require_expected(identity, note, f"the note blobs/{identity.hex()}", self)
        return cast(Content, note)

    def outline(self, identity: ObjectId[Content]) -> Content:
        """An object whose large sets may be `Rows`, which are read only where `unpack_among` needs them."""
        if self.thorough or identity in self._objects or self.index.is_private:
            return self.object(identity)
        if (key := (identity, self.folder.expected.get(identity))) not in self._outlines:
            self._outlines[key] = read_outline(self.folder, identity, self)
        return cast(Content, self._outlines[key] or self.object(identity))

    def unpack_among(self, stored: Any, among: Members) -> Members:
        return self.unpack(rows_of(stored, [self.roots[number] for number, _ in by_segment(among)])) & among

    def set_at(self, identity: ObjectId[refs.SetObject], among: Members | None = None) -> Members:
        if among is None:
            return self.unpack(self.object(identity)["set"])
        return self.unpack_among(self.outline(identity)["set"], among)

    def datasets(self) -> list[str]:
        stated = dict(self.refs_of(refs.DATASET))
        names = {"main", *self.groups.get("dataset", ()), *stated}
        return sorted(name for name in names if not (name in stated and stated[name].get("deleted")))

    def dataset(self, name: str) -> Members:
        """Its members: what its recipe gave, and the originals that it has taken in since."""
        state = self.ref(refs.DATASET / name)
        if state.get("deleted") if state else name != "main" and name not in self.groups.get("dataset", ()):
            raise InputError(f"there is no dataset {name!r}: choose from {', '.join(self.datasets())}")
        if state is None:
            return self.members("dataset", name)
        return self.set_at(state["members"]) | (self.members("intake", name) - self.set_at(state["intake"]))

    def within(self, *scopes: str | Scope) -> Self:
        """This view with the tags, failures and other choices of these datasets or scopes. Use it only to read.

        With none, it shows what is recorded store-wide, which for format 1 includes such choices.
        """
        scoped = copy(self)
        own = [self._scope_of_dataset(each) if isinstance(each, str) else each for each in scopes]
        scoped.scope = Scope.union(own) if own else None
        return scoped

    def _scope_of_dataset(self, name: str) -> Scope:
        if (state := self.ref(refs.DATASET / name)) or refs.PASS / name not in self.refs:
            return self.scope_of(state)
        return self.within().as_scope()

    def scope_of(self, state: refs.Dataset | None) -> Scope:
        def read(signal: str) -> Values:
            return {value: self.unpack(of) for value, of in self.object(stored[signal]).items()}

        def read_among(signal: str, among: Members) -> Values:
            return {value: self.unpack_among(of, among) for value, of in self.outline(stored[signal]).items()}

        stored, scores = (state["findings"], state["scores"]) if state else ({}, [])
        scored = [Scored(each["maker"], each["scores"], partial(self.set_at, each["among"])) for each in scores]
        return Scope(Lazy(stored, read, read_among), scored)

    def segment(self, number: int) -> SegmentFile:
        if number >= len(self.roots):
            raise DamagedError(f"index/ names a segment that does not exist: {REBUILD}")
        root = self.roots[number]
        if root not in self._places:
            self._places[root] = self.folder.places(self, root)
        return self.folder.segment(root, self.counts[number])._replace(places=self._places[root])

    def parts(self, members: Members, size: int | None = None) -> Iterator[list[Part]]:
        """Cut a set into tasks for workers, of `size` records each; by default, enough tasks to share out."""
        live = members - self.erased
        size = size or task_size(len(live))
        task: list[Part] = []
        room = size
        for number, positions in by_segment(live):
            while positions:
                taken, positions = (
                    (positions[:room], positions[room:]) if room < len(positions) else (positions, BitMap())
                )
                task.append(Part(number, self.segment(number), taken))
                room -= len(taken)
                if not room:
                    yield task
                    task, room = [], size
        if task:
            yield task

    def records(self, members: Members) -> Iterator[tuple[int, Entry]]:
        """Addresses and records, in order. Erased ones are left out."""
        for task in self.parts(members, _LARGEST_TASK):
            for at, entry, _ in read_parts(task):
                yield at, entry

    def record(self, at: int) -> Entry:
        if at in self.erased:
            raise RefusedError("that record was erased")
        with self.segment(at >> POSITION_BITS).open() as segment:
            return segment.entry(at & POSITION_MASK)

    def ids(self, members: Members) -> Iterator[RecordId]:
        """Record ids in order of address. Erased records keep theirs."""
        for number, positions in by_segment(members):
            with self.segment(number).open() as segment:
                yield from segment.ids(positions)

    @property
    def key_files(self) -> list[KeyFile]:
        return self.index.files

    def matches(self, wanted: Sequence[int]) -> Iterator[tuple[int, Sequence[int]]]:
        """Those of the sorted index keys that some record has, each with addresses. One may come more than once."""
        return self.index.matches(wanted)

    def lookup(self, keys: Iterable[bytes]) -> Members:
        """The records that have any of these index keys. An element may hold several, joined."""
        wanted = sort_keys(as_numbers(b"".join(keys)))
        found = Members()
        for file in self.key_files:
            for addresses in file.having(wanted):
                found.update(addresses)
        return found - self.erased

    def lookup_each(self, requests: Sequence[bytes]) -> Iterator[Members]:
        """`lookup` for each of several strings of index keys, in one pass over the index."""
        held: defaultdict[int, list[int]] = defaultdict(list)
        for key, found in self.matches(sort_keys(as_numbers(b"".join(requests)))):
            held[key] += found
        for keys in requests:
            yield Members(chain.from_iterable(map(held.get, as_numbers(keys), repeat(())))) - self.erased

    def by_digest(self, text: str, field: str) -> dict[bytes, Members]:
        """Records whose `id` or `body` starts with these hex digits, by that digest."""
        if not is_hex_id(text):
            raise InputError(f"{text!r} is not an id: give {SHORTEST_ID} to 64 hex digits")
        text = text.lower()
        low, high = (int(text[: 2 * PLAIN_PREFIX].ljust(2 * KEY_SIZE, fill), 16) for fill in "0f")
        found: dict[bytes, Members] = {}
        for at, entry in self.records(Members(chain.from_iterable(self.index.between(low, high)))):
            digest = entry.id if field == "id" else entry.record.get("body", b"")
            if digest.hex().startswith(text):
                found.setdefault(digest, Members()).add(at)
        if len(found) > 1:
            examples = ", ".join(digest.hex()[: len(text) + 8] for digest in sorted(found)[:5])
            raise InputError(f"{text} is ambiguous ({examples}): give more digits")
        return found

    def resolve(self, text: str) -> int:
        """The address of the record with this id, which may be abbreviated."""
        for members in self.by_digest(text, "id").values():
            return members.min()
        if any(identity.hex().startswith(text.lower()) for identity in self.ids(self.erased)):
            raise RefusedError(f"record {text} was erased", erased=True)
        raise InputError(f"no record has the id {text}: `prov ls --all` lists them")
