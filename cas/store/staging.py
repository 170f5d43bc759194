"""A worker's output: a finished segment and its index keys, waiting to be committed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pyroaring import BitMap

from cas.core.encoding import Object, encode
from cas.core.ids import SegmentRoot
from cas.core.index_keys import KEY_SIZE, IndexKeys
from cas.core.records import Record
from cas.core.vocabulary import Finding
from cas.store.index.sorted_arrays import KeyTable, Spooled
from cas.store.segment import Entry, SegmentFile, SegmentWriter
from cas.store.storage import Location


class Workspace(NamedTuple):
    """All that a worker is given of the store. It holds no private key."""

    folder: Location
    secret: bytes
    erased_texts: Mapping[bytes, bool] = {}  # texts that no step may store again, as `rules.erased_texts` gives them


_keys_for = lru_cache(maxsize=1)(IndexKeys)  # so that a worker remembers hosts from one segment to the next


class KeyCollector:
    def __init__(self, secret: bytes) -> None:
        self.index_keys = _keys_for(secret)
        self._joined: list[bytes] = []
        self._positions: list[int] = []

    def add(self, position: int, identity: bytes, record: Record) -> None:
        self._joined.append(self.index_keys.of_record(identity, record))
        self._positions.append(position)

    def extend(self, entries: Sequence[Entry]) -> None:
        of_record = self.index_keys.of_record
        self._joined += [of_record(entry.id, entry.record) for entry in entries]
        self._positions += [entry.position for entry in entries]

    def table(self) -> KeyTable:
        pairs = zip(self._positions, self._joined, strict=True)
        positions = [position.to_bytes(4, "little") * (len(keys) // KEY_SIZE) for position, keys in pairs]
        return KeyTable(b"".join(self._joined), b"".join(positions))

    def first_keys(self) -> bytes:
        return b"".join([keys[:KEY_SIZE] for keys in self._joined])


def read_keys(file: SegmentFile, positions: Iterable[int], secret: bytes) -> KeyTable:
    collector = KeyCollector(secret)
    with file.open() as segment:
        for entry in segment.entries(positions):
            collector.add(entry.position, entry.id, entry.record)
    return collector.table()


class Staged(NamedTuple):
    file: SegmentFile
    findings: dict[Finding, BitMap]

    @property
    def table(self) -> Spooled:
        return Spooled(self.file.path.with_suffix(".keys"), self.file.length * KEY_SIZE)

    def keys(self) -> tuple[KeyTable, bytes]:
        """All the index keys, and each record's first. They wait on disk, so the driver's memory is bounded."""
        spooled = self.file.path.with_suffix(".keys").read_bytes()
        first = self.file.length * KEY_SIZE
        split = first + (len(spooled) - first) // (KEY_SIZE + 4) * KEY_SIZE
        return KeyTable(spooled[first:split], spooled[split:]), spooled[:first]


class Stager(SegmentWriter):
    """A segment writer that also gathers index keys and first findings."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.folder)
        self._collector = KeyCollector(workspace.secret)
        self._findings: defaultdict[tuple[Finding, ...], list[int]] = defaultdict(list)
        self.index_keys = self._collector.index_keys

    def add(self, record: Record, data: bytes, findings: tuple[Finding, ...]) -> bytes:
        position = len(self.ids)
        identity = self.add_record(data, record.get("body"))
        self._collector.add(position, identity, record)
        self._findings[findings].append(position)
        return identity

    def stage(self) -> Staged | None:
        """Finish the segment and spool its index keys; None if no record was added."""
        if not self.ids:
            return None
        root = SegmentRoot(self.finish())
        self.path.with_suffix(".keys").write_bytes(b"".join((self._collector.first_keys(), *self._collector.table())))
        findings: defaultdict[Finding, BitMap] = defaultdict(BitMap)
        for together, positions in self._findings.items():
            for finding in together:
                findings[finding].update(positions)
        return Staged(SegmentFile(self.path, root, len(self.ids)), dict(findings))


def restage(workspace: Workspace, task: tuple[Staged, BitMap], marks: Object | None = None) -> Staged | None:
    """Write a staged segment again without some of its records. `marks` are more fields for the rest."""
    staged, unwanted = task
    with staged.file.open() as source, Stager(workspace) as stager:
        for entry in source.entries(BitMap(range(source.count)) - unwanted):
            stager.copy_blob(source, entry)
            findings = tuple(finding for finding, positions in staged.findings.items() if entry.position in positions)
            stager.add(entry.record, encode(entry.record | marks) if marks else entry.data, findings)
        return stager.stage()
