"""Checks the records and findings of commits that were made elsewhere, as the index takes them in.

Objects and notes are checked whenever they are read. These are read too often for that.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Any

from pyroaring import BitMap

from cas.core import refs
from cas.core.ids import ObjectId
from cas.core.records import SourceId, SourceOrigin, StepOrigin, WholeRecord, origin_of
from cas.core.schema import all_fit, require
from cas.core.times import from_iso
from cas.store.index.sorted_arrays import KeyTable
from cas.store.segment import GROUP, SegmentFile
from cas.store.staging import KeyCollector
from cas.store.state import FINDING
from cas.store.view import View

Origins = set[tuple[ObjectId[Any], bool]]  # each with whether a record with parents names it
Part = tuple[str, Any, Any]  # a name for messages, a value and its type

_FINDINGS: dict[str, Any] = {
    "source": SourceId,
    "grant": refs.GrantId,
    "origin": refs.OriginInHex,
    "step": refs.StepInHex,
    "failed": refs.StepInHex,
    "added": Annotated[str, lambda day, _: from_iso(day) is not None],
}


def checked_keys(file: SegmentFile, positions: BitMap, secret: bytes) -> tuple[KeyTable, Origins]:
    """The index keys of these records, and the origins that they name."""
    collector, origins = KeyCollector(secret), Origins()
    with file.open() as segment:
        entries = segment.entries(positions)
        while batch := list(islice(entries, GROUP)):
            records = [entry.record for entry in batch]
            for entry in () if all_fit(records, WholeRecord) else batch:
                require(entry.record, WholeRecord, f"record {entry.id.hex()[:12]} in segments/{file.root.hex()}")
            origins.update(map(origin_of, records))
            for entry in batch:
                collector.add(entry.position, entry.id, entry.record)
    return collector.table(), origins


def origin_parts(origins: Origins) -> Iterator[Part]:
    for origin, is_step in sorted(origins):
        yield f"the origin objects/{origin.hex()}", origin, ObjectId[StepOrigin] if is_step else ObjectId[SourceOrigin]


def finding_parts(sets: Iterable[tuple[str, str]]) -> Iterator[Part]:
    """Of these sets, each a group and a name, the values of the findings that name something."""
    for group, name in sorted(sets):
        signal = group.removeprefix(FINDING)
        if signal != group and (declared := _FINDINGS.get(signal.partition(":")[0])):
            value = name.partition("/")[2]
            yield f"the finding {signal[:64]}={value[:64]}", value, declared


def require_all(view: View, parts: Iterator[Part]) -> None:
    links = view.as_thorough()
    for name, value, declared in parts:
        require(value, declared, name, links)
