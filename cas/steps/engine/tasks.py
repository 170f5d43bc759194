"""A worker's side of a step: the documents that it is handed, and their outcomes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import orjson
from pyroaring import BitMap

from cas.core.errors import ProvError
from cas.core.index_keys import SUBJECT_SIZE
from cas.core.records import StepOrigin
from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, by_segment
from cas.ingest.bodies import body_of
from cas.parallel.pool import Jobs
from cas.steps.engine.base import Document, Drop, Keep
from cas.store.segment import MAX_BLOCK, Entry, Segment, SegmentFile
from cas.store.staging import Workspace
from cas.store.view import Part, View, members_of, read_parts

if TYPE_CHECKING:
    from cas.recipes.links import Addresses, Links

LARGEST_INPUT = MAX_BLOCK // 4  # a step holds a document whole
_CHARSET = re.compile(r"charset\s*=\s*[\"']?([\w.:-]+)", re.I)
_OPEN_SEGMENTS = 16


def charset_of(headers: Iterable[tuple[str, str]]) -> str | None:
    found = _CHARSET.search(next((value for name, value in headers if name.lower() == "content-type"), ""))
    return found[1] if found else None


def as_document(segment: Segment, entry: Entry, personal: bool = False, licensed: bool = False) -> Document:
    record = entry.record
    if record["size"] > LARGEST_INPUT:
        raise ProvError(f"larger than the {LARGEST_INPUT >> 20} MiB that a step is given")
    return Document(
        entry.id.hex(),
        body_of(segment, entry),
        record["type"],
        record.get("url"),
        charset_of(record["headers"]) if "headers" in record else record.get("charset"),
        orjson.loads(record["meta"]) if "meta" in record else {},
        personal,
        licensed,
        record.get("subject", b"")[:SUBJECT_SIZE],
    )


class Task(NamedTuple):
    parts: list[Part]
    personal: Members
    licensed: Members

    def entries(self, some: Members) -> Iterator[tuple[int, Entry, Segment]]:
        chosen = dict(by_segment(some))
        return read_parts(part._replace(positions=chosen.get(part.number, BitMap())) for part in self.parts)

    def document(self, at: int, entry: Entry, segment: Segment) -> Document:
        return as_document(segment, entry, at in self.personal, at in self.licensed)


class Pass(NamedTuple):
    """One application of a step, as the driver sees it. A step that compares documents is given this."""

    view: View
    step: StepOrigin
    fresh: Members  # its inputs
    settled: Members  # those that went through it in an earlier pass
    dropped: Members  # those that an earlier pass found to be duplicates
    links: Callable[[], "Links"]  # of the earlier passes
    in_order: Callable[[Members], Iterator["Addresses"]]  # sorts members as their documents were added
    personal: Members
    licensed: Members
    workspace: Workspace
    jobs: Jobs

    def tasks(self, members: Members, size: int | None = None) -> Iterator[tuple[Task, Members]]:
        for parts in self.view.parts(members, size):
            some = members_of(parts)
            yield Task(parts, some & self.personal, some & self.licensed), some


class Records(AbstractContextManager["Records"]):
    """Reads records in any order, keeping a few segments open."""

    def __init__(self, files: Mapping[int, SegmentFile]) -> None:
        self._files = files
        self._open: dict[int, Segment] = {}

    def __exit__(self, *_: object) -> None:
        for segment in self._open.values():
            segment.__exit__()

    def segment(self, at: int) -> Segment:
        """Valid until the next call."""
        number = at >> POSITION_BITS
        if number not in self._open:
            if len(self._open) == _OPEN_SEGMENTS:
                self._open.pop(next(iter(self._open))).__exit__()
            self._open[number] = self._files[number].open()
        return self._open[number]

    def entry(self, at: int) -> Entry:
        return self.segment(at).entry(at & POSITION_MASK)


def describe(error: BaseException) -> str:
    return (str(error) if isinstance(error, ProvError) else f"{type(error).__name__}: {error}")[:300]


def normalize_outcome(outcome: Keep | Drop, body: bytes | None) -> Keep | Drop:
    """A step's answer, with `text` set only where it differs from `body`, its one parent's."""
    if isinstance(outcome, Drop) or outcome.text is None:
        return outcome
    if isinstance(outcome.text, str) and outcome.text.encode() == body:
        return replace(outcome, text=None)
    return outcome if outcome.text else Drop("no_text")
