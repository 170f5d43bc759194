"""Each kind of ref, with the type of the object that it points to. docs/format.md says what the fields mean."""

from typing import Annotated, Any, Generic, Literal, NotRequired, Required, TypedDict, TypeVar, cast

from cas.core.cases import AnswersNote, PublishedNote
from cas.core.cases import Case as Case
from cas.core.cases import Organisation as Organisation
from cas.core.cases import RequestedValue as RequestedValue
from cas.core.deliveries import Bytes as Bytes
from cas.core.deliveries import Export as Export
from cas.core.deliveries import ExportId as ExportId
from cas.core.deliveries import ExportNote as ExportNote
from cas.core.deliveries import Layers as Layers
from cas.core.deliveries import Lengths as Lengths
from cas.core.deliveries import Order as Order
from cas.core.deliveries import Pin as Pin
from cas.core.deliveries import Plan as Plan
from cas.core.deliveries import Positive as Positive
from cas.core.deliveries import Read as Read
from cas.core.deliveries import RunStep as RunStep
from cas.core.deliveries import ShardEntry as ShardEntry
from cas.core.deliveries import SnapshotName as SnapshotName
from cas.core.deliveries import Stream as Stream
from cas.core.deliveries import Stretch as Stretch
from cas.core.deliveries import TokenCounts as TokenCounts
from cas.core.deliveries import Tokenizer as Tokenizer
from cas.core.deliveries import fills_its_steps, shards_fit
from cas.core.ids import BlobId, CommitId, NoteId, ObjectId, TrieRoot
from cas.core.names import SourceKind as SourceKind
from cas.core.recipes import Annotation as Annotation
from cas.core.recipes import Dataset as Dataset
from cas.core.recipes import FindingSets as FindingSets
from cas.core.recipes import Funnel as Funnel
from cas.core.recipes import KnownSegment as KnownSegment
from cas.core.recipes import LinkRows as LinkRows
from cas.core.recipes import LinksObject as LinksObject
from cas.core.recipes import Result as Result
from cas.core.recipes import ScoreChunk as ScoreChunk
from cas.core.recipes import Scores as Scores
from cas.core.recipes import SetObject as SetObject
from cas.core.recipes import Stage as Stage
from cas.core.recipes import StageKind as StageKind
from cas.core.recipes import StageNote as StageNote
from cas.core.recipes import StoredSet as StoredSet
from cas.core.records import Count, Place, SourceId, SourceOrigin, StepVersion, Time
from cas.core.schema import Fits, Needs, Test, check, has
from cas.core.times import from_iso
from cas.core.trie import MAX_DEPTH

Content = TypeVar("Content")

JoinedKeys = Annotated[bytes, lambda value, _: len(value) % 8 == 0]
GrantId = Annotated[str, lambda name, links: not links or f"grant/{name}" in links.refs]
OriginInHex = Annotated[str, lambda name, links: check(bytes.fromhex(name), ObjectId[SourceOrigin], links)]
StepInHex = Annotated[str, lambda name, links: check(bytes.fromhex(name), ObjectId[StepVersion], links)]
RuleKind = Literal["url", "prefix", "domain", "record", "hash", "subject", "source", "grant"]


class ReasonNote(TypedDict, total=False):
    reason: str


# Sources and grants

ContractLink = TypedDict("ContractLink", {"from": str, "to": str, "document": str, "covers_training": bool})


class _Answers(TypedDict, total=False):
    personal_data: list[str]
    authorisation: list[str]
    purposes: list[str]
    retention_days: Count
    sensitive: bool
    link: list[ContractLink]


def _answers_fit(form: dict[str, Any], _: object) -> bool:
    """Any answer that `_Answers` does not list is text."""
    return all(isinstance(answer, str) for name, answer in form.items() if name not in _Answers.__annotations__)


Form = Annotated[dict[str, Any], Fits(_Answers), _answers_fit]


class SourceNote(TypedDict, total=False):
    name: str
    form: Form
    dataset: Annotated[dict[str, Any], lambda card, _: isinstance(card.get("name", ""), str)]


class GrantNote(TypedDict, total=False):
    form: Annotated[Form, lambda form, _: "rights_holder" in form and "link" in form]


class Terms(TypedDict, total=False):
    """What the gate asks of a source and of a grant alike."""

    version: Required[Count]
    personal: bool
    retention_days: Count
    purposes: list[str]
    starts: Time
    ends: Time
    authorises: bool
    sensitive: bool


class Source(Terms):
    kind: SourceKind
    note: NoteId[SourceNote]
    generator_snapshot: NotRequired[str]
    remembers_subject: NotRequired[bool]


def _is_held(digest: bytes, links: Any) -> bool:
    return not (links and links.thorough) or digest in links.replaced or digest in links.blobs


def _is_grant(identity: bytes, links: Any) -> bool:
    """Earlier versions are checked as they are read, since there may be any number."""
    if links:
        links.expect([identity], DECLARED["grant"])
    return True


class Grant(Terms):
    documents: list[Annotated[BlobId, _is_held]]
    note: NoteId[GrantNote]
    previous: NotRequired[Annotated[ObjectId[dict[str, Any]], _is_grant]]


class SubjectColumn(TypedDict):
    column: str


class Crawlers(TypedDict):
    tokens: list[str]


# Takedowns


class Selector(TypedDict):
    """The values that a request named, as keyed digests."""

    kind: RuleKind | Literal["snapshot"]  # only a hold names snapshots
    keys: NotRequired[JoinedKeys]
    names: NotRequired[list[str]]
    prefixes: NotRequired[list[tuple[Count, JoinedKeys]]]
    subjects: NotRequired[list[JoinedKeys]]
    lengths: NotRequired[list[Count]]
    normalisation: NotRequired[Count]


class Rule(Selector):
    erase: bool
    erase_copies: bool
    note: NoteId[ReasonNote]
    lifted: NotRequired[bool]
    bodies: JoinedKeys
    owned: NotRequired[JoinedKeys]
    owners: NotRequired[JoinedKeys]
    targets: NotRequired[JoinedKeys]
    unmasked: NotRequired[JoinedKeys]


class Hold(Selector):
    time: Time
    note: NoteId[ReasonNote]
    released: NotRequired[bool]


class EarlierErasures(TypedDict):
    """What a takedown's preview knew of erased documents. Without its values, that cannot be told again."""

    named: list[bytes | str]  # the values whose documents had all been erased
    snapshots: list[str]
    runs: list[str]


class Tombstone(TypedDict):
    records: Count
    in_place: Count
    spared: Count
    matched: NotRequired[list[tuple[bytes | str, Count, Count]]]  # each value, with its documents and its near ones
    earlier: NotRequired[EarlierErasures]


class Moved(TypedDict):
    place: Place
    positions: list[tuple[Count, Count]]
    within: NotRequired[list[tuple[Any, Any]]]


class PlacesNote(TypedDict, total=False):
    places: Annotated[list[Annotated[dict[str, Any], Fits(Moved)]], Needs(("segment",))]
    segment: Annotated[str, lambda root, links: not links or bytes.fromhex(root) in links.numbers]


class Places(TypedDict):
    note: NoteId[PlacesNote]


class InputFiles(TypedDict):
    files: list[tuple[KnownSegment, Annotated[bytes, lambda runs, _: len(runs) % 12 == 0]]]


class ErasedLinks(TypedDict):
    links: LinkRows
    survivors: NotRequired[LinkRows]  # earlier versions did not write it


KeyRows = list[tuple[KnownSegment, Annotated[bytes, lambda positions, _: len(positions) % 2 == 0], JoinedKeys]]


class ErasedKeys(TypedDict):
    keys: KeyRows


class ErasureLog(TypedDict):
    rules: list[str]
    urls: JoinedKeys
    opt_outs: NotRequired[Annotated[bytes, lambda entries, _: len(entries) % 24 == 0]]
    links: NotRequired[ObjectId[ErasedLinks]]
    rows: NotRequired[ObjectId[ErasedKeys]]
    names: NotRequired[ObjectId[ErasedKeys]]


# A step's commit in format 1
Pass = TypedDict(
    "Pass",
    {
        "step": ObjectId[StepVersion],
        "input": StoredSet,
        "output": StoredSet,
        "in": Count,
        "changed": Count,
        "dropped": Count,
        "failed": Count,
    },
)


# Snapshots


class Linkage(TypedDict):
    of: str
    head: CommitId
    documents: Count
    rows: Count
    singled_out: Count


class Cell(TypedDict):
    """A snapshot's documents that share a type, a month and their findings. Each other signal is a field too."""

    type: str
    month: Annotated[str, lambda month, _: from_iso(f"{month}-01") is not None] | None
    documents: Count
    bytes: Count
    source: Annotated[list[SourceId], lambda some, _: some]
    origin: Annotated[list[OriginInHex], lambda some, _: some]
    grant: NotRequired[list[GrantId]]


def _has_findings(cell: dict[str, Any], _: object) -> bool:
    return check([cell[signal] for signal in cell.keys() - Cell.__annotations__], list[list[str]])


HostTable = dict[str, tuple[int, int]]  # documents and bytes


class HostsNote(TypedDict):
    hosts: dict[str, HostTable]  # by source, with "/" and the modality unless that is text


class Tallies(TypedDict):
    cells: list[Annotated[Cell, _has_findings]]
    hosts: BlobId  # a note that may have millions of rows, and so is read in pieces
    collected: Count
    withheld: dict[str, Count]
    findings: dict[str, dict[str, Count]]


class SnapshotSets(TypedDict):
    members: StoredSet
    covered: StoredSet
    withheld: dict[str, StoredSet]


class StoredPolicy(TypedDict):
    name: str
    toml: bytes


class Tokens(TypedDict):
    count: Count
    estimated: bool
    tokenizer: str | None
    repeated: NotRequired[Count]  # what a mix's epochs add to `count`


class TrieLayers(TypedDict):
    layers: list[TrieRoot]  # files in tries/
    groups: bytes  # the root of each 256 buckets


class TrieShape(TypedDict):
    root: TrieRoot
    depth: Annotated[int, lambda depth, _: 0 <= depth <= MAX_DEPTH]
    normalisation: Annotated[int, lambda version, _: version in (1, 2)]
    layers: NotRequired[ObjectId[TrieLayers]]  # without it, the trie is the one file that `root` names


class RosterPage(TypedDict):
    members: StoredSet
    covered: StoredSet


class RosterRows(TypedDict):
    rows: Annotated[list[list[Any]], Fits(list[tuple[bytes, int, bytes, int, bytes]])]
    pages: NotRequired[list[ObjectId[RosterPage]]]  # the snapshot's sets again, for each 64 rows if there are more


class RosterShape(TypedDict):
    root: bytes
    count: Count
    rows: ObjectId[RosterRows]


class MixNote(TypedDict, total=False):
    mix: dict[str, Any]


class Mix(TypedDict):
    unit: str
    budget: Count | None
    parts: list[dict[str, int | float | None]]
    note: NoteId[MixNote]
    repeats: NotRequired[Layers]


class WhereNote(TypedDict, total=False):
    where: str


class SnapshotContent(TypedDict):
    name: str
    dataset: str
    purpose: str
    head: CommitId
    documents: Count
    bytes: Count
    without_url: Count
    tokens: Tokens
    policy: ObjectId[StoredPolicy]
    sets: ObjectId[SnapshotSets]
    tallies: ObjectId[Tallies]
    trie: TrieShape
    roster: RosterShape
    seed: NotRequired[int]
    mix: NotRequired[ObjectId[Mix]]
    where: NotRequired[NoteId[WhereNote]]
    states: NotRequired[dict[str, ObjectId[Dataset] | None]]  # None where only the history gives the recipe, if any
    claims: NotRequired[ObjectId[FindingSets]]
    annotations: NotRequired[list[str]]


# Access and reports


class AccessDetails(TypedDict, total=False):
    snapshot: SnapshotName
    record: str
    request: str
    hours: Count  # of a request, with its note
    note: NoteId[ReasonNote]
    until: Time  # of an approval


class Access(AccessDetails):
    event: str
    actor: str
    role: str
    time: Time


class Coverage(TypedDict):
    """What a model's reports describe."""

    runs: list[str]
    snapshots: list[SnapshotName]
    sme: bool


class SavedAnswers(Coverage):
    model: str
    number: Positive  # after a join, two versions may share one
    after: str | None  # the version that it was based on
    time: Time
    note: NoteId[AnswersNote]


class Published(TypedDict):
    model: str
    kind: str
    number: Positive
    answers: Annotated[str, lambda name, links: not links or f"answers/{name}" in links.refs]
    annex: bool
    time: Time
    note: NoteId[PublishedNote]


class RefName(str, Generic[Content]):
    """A ref's whole name, which says what type of object it points to."""


DECLARED: dict[str, Any] = {}  # the type of each kind's objects


def declared_for(name: str) -> Any:
    """The type of a ref's object. A later version may add kinds, of which nothing is asked."""
    return DECLARED.get(name) or DECLARED.get(name.partition("/")[0], Any)


class RefKind(Generic[Content]):
    """`RULE / name` is the ref `rule/NAME`."""

    def __init__(self, prefix: str, declared: type[Content], test: Test | None = None) -> None:
        """`test` is for fields that depend on each other."""
        self.prefix, DECLARED[prefix] = prefix, Annotated[declared, test] if test else declared

    def __truediv__(self, name: str) -> RefName[Content]:
        return cast("RefName[Content]", f"{self.prefix}/{name}")


def _single(name: str, declared: type[Content]) -> RefName[Content]:
    DECLARED[name] = declared
    return cast("RefName[Content]", name)


def _selects(selector: Selector, links: Any) -> bool:
    """Each kind of selector has the field that holds its values."""
    if (kind := selector["kind"]) == "snapshot":
        return has(selector, "names") and check(selector["names"], list[SnapshotName], links)
    return has(selector, "keys", *{"source": ["names"], "grant": ["names"], "prefix": ["prefixes"]}.get(kind, ()))


_EVENT_FIELDS = {"request": ("hours", "note"), "approve": ("until",)}

SOURCE, SUBJECT = RefKind("source", Source), RefKind("subject", SubjectColumn)
GRANT = RefKind("grant", Grant, lambda grant, _: has(grant, "authorises", "purposes"))
RULE = RefKind("rule", Rule, lambda rule, links: rule["kind"] != "snapshot" and _selects(rule, links))
TOMBSTONE, HOLD = RefKind("tombstone", Tombstone), RefKind("hold", Hold, _selects)
ERASED, PASS, LINKAGE = RefKind("erased", ErasureLog), RefKind("pass", Pass), RefKind("linkage", Linkage)
SNAPSHOT, PIN = RefKind("snapshot", SnapshotContent), RefKind("pin", Pin)
EXPORT, PLAN = RefKind("export", Export, shards_fit), RefKind("plan", Plan, fills_its_steps)
PLACE, INPUT = RefKind("place", Places), RefKind("input", InputFiles)
PROGRESS = RefKind(
    "progress", RunStep, lambda at, links: not links or f"progress/{at['run']}/{at['step']}" in links.refs
)
READ = RefKind("read", Read)
DATASET, RESULT = RefKind("dataset", Dataset), RefKind("result", Result)
SCORES, ANNOTATION = RefKind("scores", Scores), RefKind("annotation", Annotation)
ACCESS = RefKind("access", Access, lambda entry, _: has(entry, *_EVENT_FIELDS.get(entry["event"], ())))
CASE = RefKind("case", Case)
ANSWERS, PUBLISHED = RefKind("answers", SavedAnswers), RefKind("published", Published)
ORGANISATION = _single("settings/organisation", Organisation)
CORRECTED, TWINS = RefKind("corrected", LinksObject), RefKind("twins", LinksObject)
PURPOSES, CRAWLERS = _single("settings/purposes", dict[str, bool]), _single("settings/crawlers", Crawlers)
