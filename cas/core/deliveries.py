"""What is stored of exports, plans and runs. `refs.py` has their refs, and docs/format.md their meaning."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from cas.core.ids import CommitId, NoteId, ObjectId
from cas.core.recipes import StoredSet
from cas.core.records import Count, Json
from cas.core.schema import MisfitError, Needs, has

SnapshotName = Annotated[str, lambda name, links: not links or f"snapshot/{name}" in links.refs]
ExportId = Annotated[str, lambda name, links: not links or f"export/{name}" in links.refs]
Positive = Annotated[int, lambda value, _: 0 < value < 2**63]
BLOCK = 1 << 16  # the slots of one object of lengths
MOST_EPOCHS = 10_000
Layers = list[tuple[StoredSet, Annotated[int, lambda times, _: 0 < times <= MOST_EPOCHS]]]  # sets, and how often each


class Pin(TypedDict):
    run: str
    snapshot: SnapshotName
    model: str | None
    model_version: str | None
    code: str | None
    tokenizer: str | None
    weights: str | None
    weights_license: str | None


class Tokenizer(TypedDict):
    digest: str
    eos: str
    eos_id: Count
    width: Annotated[int, lambda width, _: width in (2, 4)]


WholeTokenizer = Annotated[Tokenizer, lambda used, _: used["eos_id"] < min(256 ** used["width"], 2**31)]


class TokenCounts(TypedDict):
    unique: Count
    repeated: Count


class Order(TypedDict):
    seed: Count | None
    layers: Layers


class Lengths(TypedDict):
    lengths: Annotated[bytes, lambda joined, _: len(joined) % 4 == 0]


class ShardEntry(TypedDict):
    name: str
    digest: bytes
    documents: Count
    set: NotRequired[StoredSet]  # in format 1, instead of `slots`
    slots: NotRequired[tuple[str, Count, Count]]  # a split, and a range of its order
    beside: NotRequired[dict[str, bytes]]  # the names and digests of the files that go with it
    lengths: NotRequired[list[tuple[ObjectId[Lengths], Count]]]  # in blocks, each with its sum


class ExportNote(TypedDict, total=False):
    folder: str
    approved_by: str
    tokenizer: str  # where it lay


class Export(TypedDict):
    run: str | None
    snapshot: SnapshotName
    purpose: str
    policy: str
    format: str
    head: CommitId
    documents: Count
    shards: list[ShardEntry]
    note: NoteId[ExportNote]
    withheld: NotRequired[dict[str, Count]]
    redistributable: NotRequired[bool]
    orders: NotRequired[dict[str, ObjectId[Order]]]  # by split
    held_out: NotRequired[dict[str, float]]
    tokenizer: NotRequired[WholeTokenizer]
    tokens: NotRequired[TokenCounts]
    replaces: NotRequired[str]
    rank: NotRequired[Count]
    world_size: NotRequired[Count]
    piece_size: NotRequired[Count]


def shards_fit(entry: Export, _: object) -> bool:
    """Each shard has its own name and its own slots, and a length for each if it holds tokens."""
    shards, of_tokens = entry["shards"], "tokenizer" in entry
    if len({shard["name"] for shard in shards}) < len(shards) or (entry["format"] == "megatron" and not of_tokens):
        return False
    if "orders" not in entry:
        return not of_tokens and all(has(shard, "set") and "slots" not in shard for shard in shards)
    ends = dict.fromkeys(entry["orders"], 0)
    for shard in shards:
        split, start, stop = shard["slots"]
        blocks = -((start - stop) // BLOCK) if of_tokens else 0
        if not ends[split] <= start < stop or len(shard.get("lengths", ())) != blocks:
            raise MisfitError(f"gives {shard['name'][:60]} slots or lengths that cannot be its own")
        ends[split] = stop
    return "train" in ends


class Stretch(TypedDict):
    """Entries of a stream, as 32-bit integers: each one's number among the plan's documents, and its length."""

    documents: bytes
    lengths: bytes


class Stream(TypedDict):
    """Tokens in the order of training. An entry is a document or, for Megatron, its part of one sequence."""

    steps: Positive
    skip: Count  # tokens of the first entry that lie before the first step
    stretches: list[tuple[ObjectId[Stretch], Positive]]  # each with its tokens


class Bytes(TypedDict):
    data: bytes


class Plan(TypedDict):
    """What each step of a training run is given."""

    loader: Literal["reader", "megatron"]
    exports: Annotated[list[ExportId], lambda some, _: some]
    documents: StoredSet  # numbered in this order; for Megatron, the slots of `files` are numbered instead
    files: NotRequired[list[tuple[ExportId, str]]]
    batch_size: Positive
    sequence_length: Positive  # 1 if the run reads rows
    streams: Annotated[dict[str, Stream], lambda streams, _: "train" in streams]
    start: Count  # the steps before its first, which the run that it resumes took
    resumes: NotRequired[str]
    consumed: NotRequired[Count]  # the samples of Megatron's index that lie before its first step
    settings: Json  # the rest of what was asked for
    tokenizer: NotRequired[WholeTokenizer]
    tokenizer_file: NotRequired[Annotated[ObjectId[Bytes], Needs(("tokenizer",))]]


def fills_its_steps(plan: Plan, links: Any) -> bool:
    """Only a held-out split may have a last step that is not full."""
    size = plan["batch_size"] * plan["sequence_length"]
    for split, stream in plan["streams"].items():
        tokens = sum(tokens for _, tokens in stream["stretches"]) - stream["skip"]
        if stream["steps"] != (tokens // size if split == "train" else -(-tokens // size)):
            raise MisfitError(f"has steps that the split {split[:60]} does not fill")
    if links and "resumes" in plan and f"plan/{plan['resumes']}" not in links.refs:
        raise MisfitError("resumes a run that has no plan")
    if plan["loader"] == "megatron":
        return bool(plan.get("files"))
    return "files" not in plan and (has(plan, "tokenizer_file") if "tokenizer" in plan else size == plan["batch_size"])


class RunStep(TypedDict):
    """A run has taken a step. Sets are bitmaps of numbers among its plan's documents."""

    run: str
    step: Count
    weights: NotRequired[str]
    spans: list[tuple[Count, Count, ObjectId[Bytes]]]  # ranges of sequences that readers noted, and what they left out
    withheld: NotRequired[ObjectId[Bytes]]  # by the gate, when this was signed


class Read(TypedDict):
    rows: Count
