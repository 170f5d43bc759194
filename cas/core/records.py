"""A record, and the origin that its batch shares. docs/format.md says what each field means."""

import json
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Literal, NotRequired, Required, TypedDict

from cas.core.ids import BlobId, ObjectId, RecordId
from cas.core.schema import Fits, Needs, has
from cas.core.times import TIMES

Count = Annotated[int, lambda value, _: 0 <= value < 2**63]
Time = Annotated[int, lambda value, _: TIMES.start <= value <= TIMES.stop]  # a term may end after the last day
SourceId = Annotated[str, lambda name, links: not links or f"source/{name}" in links.refs]

_orjson = cache(lambda: import_module("orjson"))
Json = Annotated[dict[str, Any], lambda value, _: json.dumps(value, sort_keys=True)]


class StepVersion(TypedDict):
    step: str
    version: str
    parameters: Json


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


class Warc(TypedDict, total=False):
    """What is kept of a WARC record's own header."""

    type: str
    id: str
    offset: int
    block_digest: str
    payload_digest: str
    ip: str
    truncated: str
    refers_to: str
    refers_to_url: str
    refers_to_date: str
    profile: str
    terms: bool
    evidence: bool
    not_fetched: str


class Place(TypedDict, total=False):
    """Where a body lies in an input file."""

    file: Required[str]
    format: Required[str]
    compressed: bool
    members: list[str]
    codec: str | None
    start: int | list[int]
    at: int | list[int]
    fields: dict[str, str]
    plain_tabs: bool
    exact: bool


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
    meta: Annotated[str, lambda text, _: type(_orjson().loads(text)) is dict]
    again: int
    # Of a fetch or an import
    status: int
    status_line: str
    headers: list[tuple[str, str]]
    warc: Annotated[dict[str, Any], Fits(Warc)]
    role: str
    signals: list[tuple[str, str, str]]
    refers: list[str]
    row: str | int
    license: str
    place: Annotated[dict[str, Any], Fits(Place)]
    # Of a derive or a drop
    parents: Annotated[list[RecordId], lambda some, _: some]
    details: Annotated[dict[str, Any], lambda details, _: _orjson().dumps(details)]
    part: int
    reason: str
    survivor: Annotated[RecordId, Needs(("parents", "reason"))]
    erased_text: Annotated[bytes, lambda value, _: len(value) == 8]


def fits_its_kind(record: Record, _: object = None) -> bool:
    kind = record["kind"]
    if kind == "derive":
        return has(record, "parents", "body")
    return has(record, "parents", "reason") if kind == "drop" else "parents" not in record


WholeRecord = Annotated[Record, fits_its_kind]


def origin_of(record: Record) -> tuple[ObjectId[Any], bool]:
    """With whether it must be a step's."""
    return record["origin"], "parents" in record
