"""A record, and the origin that its batch shares. docs/format.md says what each field means."""

import json
from typing import Annotated, Any, Literal, NotRequired, Required, TypedDict

from cas.core.ids import BlobId, ObjectId, RecordId
from cas.core.schema import Needs
from cas.core.times import TIMES

Count = Annotated[int, lambda value, _: 0 <= value < 2**63]
Time = Annotated[int, lambda value, _: TIMES.start <= value <= TIMES.stop]  # a term may end after the last day
SourceId = Annotated[str, lambda name, links: not links or f"source/{name}" in links.refs]


class StepVersion(TypedDict):
    step: str
    version: str
    parameters: Annotated[dict[str, Any], lambda value, _: json.dumps(value)]


class StepOrigin(StepVersion):
    again: NotRequired[int]  # sets the records apart from those that the step has made from the same inputs before
    dataset: NotRequired[str]  # in format 1


class SourceOrigin(TypedDict):
    source: SourceId
    collector: NotRequired[str]
    agent: NotRequired[str]
    vantage: NotRequired[str]
    corpus: NotRequired[str]
    config: NotRequired[str]
    split: NotRequired[str]
    obeys_robots: NotRequired[bool]


class Origin(TypedDict, total=False):
    """Either of those two, as a record names it."""

    source: str
    collector: str
    agent: str
    vantage: str
    corpus: str
    config: str
    split: str
    obeys_robots: bool
    step: str
    version: str
    parameters: dict[str, Any]
    again: int
    dataset: str


class Record(TypedDict, total=False):
    kind: Required[Literal["fetch", "import", "derive", "drop"]]
    origin: Required[ObjectId[Origin]]
    url: str
    time: Annotated[int, lambda value, _: value in TIMES]
    subject: Annotated[bytes, lambda value, _: len(value) in (32, 40)]
    body: Annotated[BlobId, Needs(("size", "type"))]
    size: Count
    type: str
    charset: str
    meta: str
    again: int
    # Of a fetch or an import
    status: int
    status_line: str
    headers: list[tuple[str, str]]
    warc: dict[str, Any]
    role: str
    signals: list[tuple[str, str, str]]
    refers: list[str]
    row: str | int
    license: str
    place: dict[str, Any]
    # Of a derive or a drop
    parents: list[RecordId]
    details: dict[str, Any]
    part: int
    reason: str
    survivor: Annotated[RecordId, Needs(("parents", "reason"))]
    erased_text: Annotated[bytes, lambda value, _: len(value) == 8]
