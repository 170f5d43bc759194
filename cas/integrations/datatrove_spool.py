"""What a tracked datatrove pipeline leaves behind, and how it is committed. Nothing here needs datatrove.

Each rank writes three JSONL files under a name of that attempt, and last `RANK.rank.json`, which names the attempt:

- `inputs`: the documents that it read, unless they come from web archives, the store or an earlier tracked stage
- `texts`: the text of each document that reached the end, or null if it is as it was read
- `trail`: a `Trace` for each document that it read

A token says where a document first came from: `id RECORD`, `warc WARC-RECORD-ID URL` or `text DIGEST ID`.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict

import orjson

from cas.core.encoding import Object, blob_id
from cas.core.errors import InputError
from cas.core.index_keys import id_key
from cas.ingest.add import add
from cas.parallel.pool import Jobs
from cas.rights.settings import DEFAULT_PURPOSE
from cas.steps.engine.base import Drop, Keep
from cas.steps.engine.functions import check_step_name
from cas.steps.engine.outputs import step_object
from cas.steps.external import Family, Imported, Rows, commit_rows
from cas.store import graph
from cas.store.store import PathLike, Store
from cas.store.view import View

_AT_ONCE = 50_000


class _Rank(TypedDict):
    """A rank's manifest."""

    step: Object  # the arguments of `step_object`
    rank: int
    tasks: int
    attempt: str
    sizes: dict[str, int]
    archives: list[str]


@dataclass(slots=True)
class Trace:
    token: str
    digest: str | None  # of the text as it was read, if an earlier stage may have rewritten it
    texts: list[int]  # the lines of `texts` that were made from it
    rewritten_by: list[str]
    reason: str  # why it was dropped, if it has no texts
    cluster: int | None = None  # of MinHash
    duplicate: bool = False


def digest_of(text: str) -> str:
    return blob_id(text.encode(errors="replace")).hex()


def warc_token(record_id: str | None, url: str) -> str:
    return f"warc {''.join((record_id or '').strip('<>').split())} {url.strip('<>')}"


def manifest_path(spool: Path, rank: int) -> Path:
    return spool / f"{rank:05d}.rank.json"


def attempt_path(spool: Path, attempt: str, kind: str) -> Path:
    return spool / f"{attempt}.{kind}.jsonl"


def is_spool(path: PathLike) -> bool:
    return os.path.isdir(path) and any(name.endswith((".rank.json", ".trail.jsonl")) for name in os.listdir(path))


def import_spool(
    store: Store,
    spool: PathLike,
    *,
    drop_missing: bool = False,
    dataset: str = "main",
    purpose: str = DEFAULT_PURPOSE,
    message: str | None = None,
    jobs: Jobs = None,
    **adding: Any,
) -> Imported:
    """Add what the pipeline read, with `adding` as the options of `add`, then commit what it did as one step."""
    spool = Path(spool).resolve()
    ranks = _manifests(spool)
    check_step_name(ranks[0]["step"]["name"])
    step = step_object(**ranks[0]["step"])
    originals = [attempt_path(spool, rank["attempt"], "inputs") for rank in ranks if rank["sizes"]["inputs"]]
    if read := [*(file for rank in ranks for file in rank["archives"]), *map(str, originals)]:
        add(store, read, dataset=dataset, jobs=jobs, **adding)
    view = store.writable_view()
    survivors: dict[int | None, int] = {}
    trails = []
    for rank in ranks:
        trail = list(_located(view, attempt_path(spool, rank["attempt"], "trail")))
        survivors |= {cluster: at for at, _, cluster, duplicate in trail if at is not None and not duplicate}
        trails.append(trail)
    survivors.pop(None, None)
    # A record that was read twice has one outcome, and it is kept if either reading was.
    kept = {at for trail in trails for at, texts, _, _ in trail if texts}
    seen: set[int] = set()
    batches = []
    for rank, trail in zip(ranks, trails, strict=True):
        by_line: dict[int, Family | str] = {}
        dropped: list[Family | str] = []
        stood_for = {}
        for at, texts, cluster, duplicate in trail:
            family: Family | str = "unknown_parent"
            if at is not None:
                family = "read_twice" if at in seen or (at in kept and not texts) else (at,)
                seen.update(() if isinstance(family, str) else family)
            by_line |= dict.fromkeys(texts, family)
            if not texts:
                if duplicate and cluster in survivors:
                    stood_for[len(dropped)] = survivors[cluster]
                dropped.append(family)
        batches.append(Rows(partial(_kept, spool, rank["attempt"]), [by_line[line] for line in range(len(by_line))]))
        batches.append(Rows(partial(_dropped, spool, rank["attempt"]), dropped, stood_for))
    with store.staging() as folder:
        return commit_rows(store, view, step, dataset, batches, folder, purpose, message, jobs, drop_missing)


def _manifests(spool: Path) -> list[_Rank]:
    again = "run the pipeline again"
    try:
        ranks: list[_Rank] = [orjson.loads(path.read_bytes()) for path in sorted(spool.glob("*.rank.json"))]
        if any((rank["step"], rank["tasks"]) != (ranks[0]["step"], ranks[0]["tasks"]) for rank in ranks):
            raise InputError(f"{spool} holds ranks of different runs: give each stage an empty spool, and {again}")
        absent = sorted(set(range(ranks[0]["tasks"] if ranks else 1)) - {rank["rank"] for rank in ranks})
        if absent:
            raise InputError(f"{spool} lacks the ranks {absent[:10]}, which have not finished: wait, or {again}")
        for rank in ranks:
            for kind, size in rank["sizes"].items():
                if (path := attempt_path(spool, rank["attempt"], kind)).stat().st_size != size:
                    raise ValueError(f"{path.name} is not of the size that was written")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{spool} is damaged ({error}): copy it whole, or {again}") from error
    return ranks


def _lines(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield orjson.loads(line)
            except ValueError as error:
                raise InputError(f"{path}: line {number} is damaged: run the pipeline again") from error


def _traces(path: Path) -> Iterator[Trace]:
    return (Trace(**fields) for fields in _lines(path))


def _located(view: View, path: Path) -> Iterator[tuple[int | None, list[int], int | None, bool]]:
    """Each trace's record, lines, cluster, and whether it is a duplicate."""
    traces, derived = _traces(path), graph.derived(view)
    while some := list(islice(traces, _AT_ONCE)):
        known: dict[tuple[str, str | None], int] = {}
        for at, entry in view.records(view.lookup(key for trace in some for key in _keys(view, trace))):
            record, body = entry.record, entry.record.get("body", b"").hex()
            tokens = [f"id {entry.id.hex()}"]
            if at in derived:
                if earlier := record.get("details", {}).get("input"):
                    known[str(earlier), body] = at
            elif record["kind"] == "fetch":
                tokens.append(warc_token(record.get("warc", {}).get("id"), record.get("url", "")))
            else:
                tokens.append(f"text {body} {record.get('row')}")
            known |= {(token, None): at for token in tokens}
        for trace in some:
            found = known.get((trace.token, trace.digest), known.get((trace.token, None)))
            yield found, trace.texts, trace.cluster, trace.duplicate


def _keys(view: View, trace: Trace) -> Iterator[bytes]:
    if trace.digest:
        yield view.index_keys.body(bytes.fromhex(trace.digest))
    match trace.token.split(" ", 2):
        case ["warc", _, url]:
            yield view.index_keys.url(url)
        case ["id", identity]:
            yield id_key(bytes.fromhex(identity))
        case ["text", digest, _]:
            yield view.index_keys.body(bytes.fromhex(digest))


def _kept(spool: Path, attempt: str) -> Iterator[Keep]:
    details = {
        line: {"input": trace.token, "rewritten_by": trace.rewritten_by} | ({"part": part} if part else {})
        for trace in _traces(attempt_path(spool, attempt, "trail"))
        for part, line in enumerate(trace.texts)
    }
    for line, text in enumerate(_lines(attempt_path(spool, attempt, "texts"))):
        yield Keep(text, details=details[line])


def _dropped(spool: Path, attempt: str) -> Iterator[Drop]:
    for trace in _traces(attempt_path(spool, attempt, "trail")):
        if not trace.texts:
            yield Drop("duplicate", {"by": trace.reason}) if trace.duplicate else Drop(trace.reason)
