"""What counsel's work stores: a takedown's case, and the notes of answers and published reports."""

from typing import Annotated, Any, NotRequired, TypedDict

from cas.core.ids import NoteId
from cas.core.published import KeptReport
from cas.core.records import Count
from cas.core.schema import Fits


class CaseNote(TypedDict, total=False):
    requester: str
    received: str
    reference: str


RequestedValue = tuple[str | None, Count, Count]  # None once it is erased; its documents, and its near ones


class ValuesNote(TypedDict, total=False):
    requested: list[RequestedValue]


class Case(TypedDict):
    note: NoteId[CaseNote]
    values: list[NoteId[ValuesNote]]
    count: Count  # of the values in those notes
    forgotten: NotRequired[bool]


class OrganisationNote(TypedDict, total=False):
    name: str
    contact: str


class Organisation(TypedDict):
    note: NoteId[OrganisationNote]


class AnswersNote(TypedDict, total=False):
    answers: dict[str, str]


class PublishedNote(TypedDict, total=False):
    published: Annotated[dict[str, Any], Fits(KeptReport)]
