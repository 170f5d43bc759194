"""What is stored of datasets, results and scores. `refs.py` has their refs, and docs/format.md their meaning."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from cas.core.ids import BlobId, NoteId, ObjectId, SegmentRoot
from cas.core.records import Count, StepVersion


def _is_set(rows: list[list[bytes]], links: Any) -> bool:
    """Whoever unpacks it checks the bitmaps."""
    return set(map(len, rows)) <= {2} and not (links and links.thorough and links.unpack(rows) is None)


StoredSet = Annotated[list[list[bytes]], _is_set]
KnownSegment = Annotated[SegmentRoot, lambda root, links: not links or root in links.numbers]
LinkRows = list[tuple[KnownSegment, KnownSegment, Annotated[bytes, lambda pairs, _: len(pairs) % 4 == 0]]]


class SetObject(TypedDict):
    set: StoredSet


class LinksObject(TypedDict):
    links: LinkRows


class ScoreChunk(TypedDict):
    set: StoredSet
    values: BlobId  # a salt, then a float for each record of the set


class Scores(TypedDict):
    columns: dict[str, list[ScoreChunk]]


class Annotation(TypedDict):
    name: str
    scores: ObjectId[Scores]
    reverted: NotRequired[bool]


FindingSets = dict[str, StoredSet]  # the records that have each value of one signal


class Result(TypedDict):
    """What a step made of some records. Any dataset may use it."""

    step: ObjectId[StepVersion]
    input: StoredSet
    output: StoredSet  # the inputs that it kept unchanged, and its new records
    links: list[ObjectId[LinksObject]]
    findings: dict[str, FindingSets]
    scores: NotRequired[ObjectId[Scores]]
    context: NotRequired[StoredSet]  # the inputs that were personal or licensed, if the step depends on that
    incremental: NotRequired[bool]  # a comparison that built on earlier results
    unseen: NotRequired[StoredSet]  # passed those, and were withheld from this one
    passed_over: NotRequired[StoredSet]  # members that an import did not name


class StageNote(TypedDict, total=False):
    where: str
    load: str
    arguments: dict[str, Any]


StageKind = Literal["map", "compare", "merge", "import"]
Funnel = TypedDict(
    "Funnel",
    {
        "in": Count,
        "kept": Count,
        "changed": Count,
        "dropped": dict[str, Count],
        "failed": Count,
        "skipped": Count,
        "withheld": Count,
        "waiting": Count,
    },
)


class Stage(TypedDict):
    step: ObjectId[StepVersion]
    kind: StageKind
    reads: list[str]
    results: list[ObjectId[Result]]  # oldest first; the newest that has a record decides
    failed: StoredSet
    counts: Funnel
    selection: NotRequired[tuple[ObjectId[SetObject], ObjectId[SetObject]]]  # where `where` was true, and false
    annotations: NotRequired[list[str]]  # those whose scores `where` read
    note: NotRequired[NoteId[StageNote]]


class Scoring(TypedDict):
    maker: str
    scores: ObjectId[Scores]
    among: ObjectId[SetObject]


class Dataset(TypedDict):
    """A recipe, and what it gave for an intake."""

    recipe: list[Stage]
    purpose: str
    intake: ObjectId[SetObject]
    members: ObjectId[SetObject]
    made: ObjectId[SetObject]  # every derived record on the way from the intake to the members
    findings: dict[str, ObjectId[FindingSets]]
    scores: list[Scoring]
    previous: list[ObjectId[Any]]  # two after a join
    deleted: NotRequired[bool]
