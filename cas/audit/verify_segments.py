"""Checks one segment: its ids, records and bodies. `verify` and a pull run this in their workers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pyroaring import BitMap

from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError, ProvError, RemoteError
from cas.core.index_keys import id_key
from cas.core.records import Record, WholeRecord, origin_of
from cas.core.schema import all_fit, check
from cas.core.sets import by_segment
from cas.store.arrivals import Origins
from cas.store.folder import Folder
from cas.store.index.sorted_arrays import KeyTable
from cas.store.segment import CHUNK, GROUP, NOWHERE, Entry, Place, Segment, SegmentFile
from cas.store.staging import KeyCollector
from cas.store.state import State

FINISH = "an erasure is unfinished: run `prov gc`"


class Task(NamedTuple):
    number: int
    file: SegmentFile
    erased: BitMap
    groups: Sequence[int] | None = None  # to read only these

    def positions(self) -> Iterator[BitMap]:
        """Those of each group that is to be read."""
        starts = range(0, self.file.length, GROUP)
        for start in starts if self.groups is None else map(starts.__getitem__, self.groups):
            yield BitMap(range(start, min(start + GROUP, self.file.length)))

    @property
    def records(self) -> int:
        if self.groups is None:
            return self.file.length - len(self.erased)
        return sum(len(some - self.erased) for some in self.positions())


@dataclass
class Checked:
    number: int
    records: int = 0
    blobs: int = 0
    parents: bytes = b""
    origins: Origins = field(default_factory=set)
    faults: list[str] = field(default_factory=list)
    damaged: dict[int, dict[str, str | None]] = field(default_factory=dict)  # by position


def tasks_for(folder: Folder, state: State) -> list[Task]:
    erased = dict(by_segment(state.erased))
    return [
        Task(number, folder.segment(root, count), erased.get(number, BitMap()))
        for number, (root, count) in enumerate(zip(state.roots, state.counts, strict=True))
    ]


class _Checker:
    """Checks a group of records at a time, which is quicker. Only a group that fails is gone through one by one."""

    def __init__(self, checked: Checked, secret: bytes, bodies: bool, in_place: bool) -> None:
        self._checked, self._bodies, self._in_place = checked, bodies, in_place
        self.keys, self.parents = KeyCollector(secret), set[bytes]()
        self.whole: set[tuple[bytes, int, Place]] = set()  # bodies, each with its size and place

    def check(self, segment: Segment, entries: list[Entry]) -> None:
        checked = self._checked
        try:
            self._check(segment, entries)
        except RemoteError:  # which says nothing of the records
            raise
        except (ProvError, *MALFORMED) as error:
            if len(entries) > 1:
                for entry in entries:
                    self.check(segment, [entry])
                return
            malformed = f"segments/{segment.root.hex()} has a malformed record ({error})"
            checked.faults.append(str(error) if isinstance(error, ProvError) else malformed)
            checked.damaged[entries[0].position] = {"id": entries[0].id.hex(), "url": _url(entries[0].record)}
        checked.records += len(entries)

    def _check(self, segment: Segment, entries: list[Entry]) -> None:
        records = [entry.record for entry in entries]
        for record in () if all_fit(records, WholeRecord) else records:
            check(record, WholeRecord)
        self._checked.origins.update(map(origin_of, records))
        self.parents.update([id_key(each) for record in records if "parents" in record for each in record["parents"]])
        self._check_bodies(segment, entries)
        self.keys.extend(entries)

    def _check_bodies(self, segment: Segment, entries: list[Entry]) -> None:
        packed = {}
        for entry in entries:
            record, place = entry.record, entry.place
            if "body" in record and (self._in_place if "place" in record else self._bodies or place != NOWHERE):
                key = record["body"], record["size"], place
                if "place" in record or key[1] > CHUNK:
                    from cas.ingest.bodies import chunks_of

                    for _ in chunks_of(segment, entry):
                        pass
                    self.whole.add(key)
                elif key not in self.whole:
                    packed[key] = entry
        segment.check_bodies(packed.values())
        self.whole.update(packed)


def check_segment(secret: bytes, task: Task, *, bodies: bool, in_place: bool) -> tuple[Checked, KeyTable]:
    """`in_place` also reads the files outside the store that records name."""
    checked = Checked(task.number)
    checker = _Checker(checked, secret, bodies, in_place)
    try:
        with task.file.open() as segment:
            for positions in task.positions():
                if entries := _entries(segment, positions, task, checked):
                    checker.check(segment, entries)
            if task.groups is None:
                segment.check_bytes()
    except DamagedError as error:
        checked.faults.append(str(error))
        if not checked.records and not checked.damaged:
            checked.damaged = {position: {"id": None, "url": None} for position in range(task.file.length)}
    checked.blobs, checked.parents = len(checker.whole), b"".join(checker.parents)
    return checked, checker.keys.table()


def _url(record: Record) -> str | None:
    return url if isinstance(url := record.get("url"), str) else None


def _entries(segment: Segment, positions: BitMap, task: Task, checked: Checked) -> list[Entry]:
    """The records that can be read. The others are noted."""
    entries = []
    with suppress(DamagedError):  # which record it is shows below
        entries = list(segment.entries(positions - task.erased))
        positions &= task.erased
    return [*entries, *_one_by_one(segment, positions, task, checked)]


def _one_by_one(segment: Segment, positions: BitMap, task: Task, checked: Checked) -> Iterator[Entry]:
    for position in positions:
        try:
            if position not in task.erased:
                yield segment.entry(position)
            elif segment.find(position):
                checked.faults.append(f"segments/{segment.root.hex()} still holds an erased record; {FINISH}")
        except DamagedError as error:
            checked.faults.append(str(error))
            checked.damaged[position] = {"id": _id_or_none(segment, position), "url": None}


def _id_or_none(segment: Segment, position: int) -> str | None:
    try:
        return segment.group_ids(position // GROUP)[position % GROUP].hex()
    except DamagedError:
        return None
