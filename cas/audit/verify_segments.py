"""Checks one segment: its ids, records and bodies. `verify` and a pull run this in their workers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat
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
from cas.store.segment import CHUNK, GROUP, NOWHERE, Entry, Segment, SegmentFile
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


def check_segment(secret: bytes, task: Task, *, bodies: bool, in_place: bool) -> tuple[Checked, KeyTable]:
    """`in_place` also reads the files outside the store that records name."""
    checked, keys = Checked(task.number), KeyCollector(secret)
    parents: set[bytes] = set()
    whole: set[tuple[object, ...]] = set()
    try:
        with task.file.open() as segment:
            for entry, fits in _entries(segment, task, checked):
                record = entry.record
                try:
                    if not fits:
                        check(record, WholeRecord)
                    keys.add(entry.position, entry.id, record)
                    checked.origins.add(origin_of(record))
                    if "parents" in record:
                        parents.update(map(id_key, record["parents"]))
                    if "body" in record and (in_place if "place" in record else bodies or entry.place != NOWHERE):
                        _check_body(segment, entry, whole)
                except RemoteError:  # which says nothing of the record
                    raise
                except (ProvError, *MALFORMED) as error:
                    malformed = f"segments/{segment.root.hex()} has a malformed record ({error})"
                    checked.faults.append(str(error) if isinstance(error, ProvError) else malformed)
                    checked.damaged[entry.position] = {"id": entry.id.hex(), "url": _url(record)}
                checked.records += 1
            if task.groups is None:
                segment.check_bytes()
    except DamagedError as error:
        checked.faults.append(str(error))
        if not checked.records and not checked.damaged:
            checked.damaged = {position: {"id": None, "url": None} for position in range(task.file.length)}
    checked.blobs, checked.parents = len(whole), b"".join(parents)
    return checked, keys.table()


def _url(record: Record) -> str | None:
    return url if isinstance(url := record.get("url"), str) else None


def _entries(segment: Segment, task: Task, checked: Checked) -> Iterator[tuple[Entry, bool]]:
    """The records that can be read, each with whether it is known to fit its type. The others are noted."""
    for positions in task.positions():
        with suppress(DamagedError):  # which record it is shows below
            entries = list(segment.entries(positions - task.erased))
            yield from zip(entries, repeat(all_fit([entry.record for entry in entries], WholeRecord)))
            positions &= task.erased
        yield from zip(_one_by_one(segment, positions, task, checked), repeat(False))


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
