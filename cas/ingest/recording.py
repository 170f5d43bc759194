"""The worker of `add`: one batch of items becomes one segment, with the findings that a record alone settles."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple, cast

import cbor2
import orjson
from blake3 import blake3

from cas.core import records
from cas.core.encoding import Object, blob_id, encode, in_key_order, object_id
from cas.core.ids import BlobId, ObjectId
from cas.core.media import HTML, TEXTUAL, looks_like_html
from cas.core.records import Record
from cas.core.refs import SourceKind
from cas.core.vocabulary import Basis, Finding, Signal, Value
from cas.ingest.readers.item import Item
from cas.ingest.readers.reading import Batch, Origin
from cas.ingest.readers.splits import TableFacts
from cas.rights import licenses
from cas.rights.detect import signals, sites
from cas.rights.detect.crawlers import token
from cas.rights.detect.embedded import UNREAD
from cas.rights.detect.row_headers import reservations_in
from cas.rights.detect.signals import Observation
from cas.store.segment import CHUNK
from cas.store.staging import Staged, Stager, Workspace

_IN_A_ROW = 64
_SAMPLED = 8
_NO_SITES = sites.Sites((), None, ())


class Given(NamedTuple):
    """What the user states about the input. For a field that is None, the files' own headers are used."""

    source: str | None = None
    kind: SourceKind | None = None
    collector: str | None = None
    agent: str | None = None
    vantage: str | None = None
    evidence: bool = False  # keep everything as evidence, and nothing as a document


class SourceFacts(TableFacts):
    name: str
    kind: SourceKind
    dataset: Object | None  # the card of its files
    web: bool


class Files(NamedTuple):
    """A batch's files, as keyed digests of paths."""

    starts: Sequence[tuple[bytes, int]] = ()  # each with its first position; empty for a pipe or a web archive
    shared: Sequence[bytes] = ()  # the way down to the deepest path that holds them all
    folders: Sequence[bytes] = ()  # every folder above any of them


class Recorded(NamedTuple):
    staged: Staged | None
    origin: records.SourceOrigin
    source: SourceFacts
    sample: Sequence[bytes] = ()  # of a few records, the index keys of the identity and the body
    files: Files = Files()


class _Context(NamedTuple):
    origin: ObjectId[records.Origin]
    agent: str | None
    web: bool
    evidence: bool
    findings: tuple[Finding, ...]


def record_batch(workspace: Workspace, given: Given, batch: Batch) -> Recorded:
    with Stager(workspace) as stager:
        source, origin = _describe(stager, given, batch.origin)
        identity = object_id(encode(origin))
        findings: list[Finding] = [("source", origin["source"], "declared"), ("origin", identity.hex(), "declared")]
        context = _Context(identity, origin.get("agent"), source["web"], given.evidence, tuple(findings))
        ends: list[Record] = []
        # Store many bodies, then encode their records: alternating would keep evicting the CPU's caches.
        while built := [_build_record(stager, context, item) for item in islice(batch.items, _IN_A_ROW)]:
            for record, plain, observed in built:
                data = encode(record) if "place" in record else cbor2.dumps(record)
                stager.add(record, data, plain if observed is None else _findings(record, observed, plain))
            ends += (built[0][0], built[-1][0])
        chosen, keys = (*ends[:: len(ends) // _SAMPLED + 1], *ends[-1:]), stager.index_keys
        sample = [keys.identity(record) + keys.body(record["body"]) for record in chosen if "body" in record]
        return Recorded(stager.stage(), origin, source, sample)


def source_of(given: Given, found: Origin) -> tuple[str, SourceKind]:
    """The name and kind of a file's source."""
    kind = given.kind or found.kind
    return given.source or (found.dataset or {}).get("name") or found.corpus or kind, kind


def _describe(stager: Stager, given: Given, found: Origin) -> tuple[SourceFacts, records.SourceOrigin]:
    name, kind = source_of(given, found)
    agent = given.agent or given.collector or found.agent
    origin = {
        "source": stager.index_keys.source(name),
        "collector": given.collector or found.collector,
        "agent": agent and token(agent),
        "vantage": given.vantage,
        "corpus": found.corpus,
        "config": found.config,
        "split": found.split,
        "obeys_robots": found.obeys_robots or None,
    }
    source = SourceFacts(name=name, kind=kind, dataset=found.dataset, web=found.web or kind == "crawl")
    return source, cast(records.SourceOrigin, {key: of for key, of in origin.items() if of})


def _build_record(
    stager: Stager, context: _Context, item: Item
) -> tuple[Record, tuple[Finding, ...], list[Observation] | None]:
    """Store the body. Return the record, its first findings, and its signals or, for a plain row, None."""
    body, url, media_type = item.body, item.url, item.media_type
    if body and media_type not in HTML and looks_like_html(body):
        media_type = "text/html"
    role = _role(context, item) if item.kind == "fetch" else None
    # Fields are set in canonical CBOR order, so that the plain encoder, at a fifth of the cost, gives the same bytes.
    record = cast("Record", {} if item.row is None else {"row": item.row})
    if url:
        record["url"] = url
    size = 0
    if item.stream:
        record["body"], size = _store_stream(stager, item)
    elif body is not None:
        size = len(body)
        record["body"] = blob_id(body) if item.place and not role else stager.add_blob(body, item.member)
    record["kind"] = item.kind
    reserved = None
    if item.metadata:
        record["meta"] = meta = orjson.dumps(item.metadata).decode()
        reserved = reservations_in(meta, media_type, context.agent)
    if role:
        record["role"] = role
    record["size"] = size
    if item.time is not None:
        record["time"] = item.time
    record["type"] = media_type
    if item.warc:
        record["warc"] = in_key_order(item.warc)
    if item.place and not role:
        record["place"] = item.place
    record["origin"] = context.origin
    is_text = media_type in TEXTUAL and not (body and body.startswith(signals.MEDIA_STARTS))
    if item.kind == "import" and is_text and not (item.place or item.subject or reserved):
        form: Value = "text" if body is not None else "binary"
        if item.license:
            record["license"] = item.license
        return (
            record,
            _row_findings(context.findings, form, context.web, "declared" if url else None, item.license),
            None,
        )
    headers = item.headers or ()
    if role == "opt_out":
        observed, refers = [], sites.referrals(sites.Capture(url or "", 0, item.status, headers, body or b"", 0))
    else:
        observed = signals.inspect(url, item.status, headers, body or b"", media_type, context.agent)
        observed += reserved or ()
        refers = [each.value for each in observed if each.signal == "rsl_link"] if observed else []
    if refers:
        record["refers"] = refers
    if item.status:
        record["status"] = item.status
    if headers:
        record["headers"] = headers
    if item.license:
        record["license"] = item.license
    if observed:
        record["signals"] = [*observed]
    if item.subject:
        record["subject"] = stager.index_keys.subject(item.subject)
    if item.status_line:
        record["status_line"] = item.status_line
    located: Basis | None = None if not url else "observed" if item.kind == "fetch" else "declared"
    return record, _plain_findings(context.findings, _format(item, media_type), context.web, located), observed


def _store_stream(stager: Stager, item: Item) -> tuple[BlobId, int]:
    assert item.stream
    with item.stream() as file:
        chunks = iter(partial(file.read, CHUNK), b"")
        if not item.place:
            return stager.add_stream(chunks)
        hasher, size = blake3(), 0
        for chunk in chunks:
            hasher.update(chunk)
            size += len(chunk)
        return cast(BlobId, hasher.digest()), size


def _role(context: _Context, item: Item) -> Value | None:
    warc = item.warc or {}
    if warc.get("terms"):
        return "terms"
    if warc.get("evidence") or sites.is_evidence(item.url or "", item.media_type):
        return "opt_out"
    return "recheck" if context.evidence else None


def _format(item: Item, media_type: str) -> Value:
    """`markup` is whatever `extract` must turn into UTF-8 text first."""
    if item.body is None:
        return "binary" if item.stream else "none"
    if media_type not in TEXTUAL:
        return "markup" if media_type in HTML else "binary"
    try:
        item.body.decode()
    except UnicodeError:
        return "markup"
    return "text"


@lru_cache(maxsize=256)
def _plain_findings(
    common: tuple[Finding, ...], form: Value, web: bool, url_basis: Basis | None
) -> tuple[Finding, ...]:
    """A record's first findings. A web page starts with unknown opt-outs, and anything else with an unknown licence."""
    unknown: tuple[Signal, ...] = ("robots", "tdm") if web and url_basis else ("claim",)
    located: list[Finding] = [("located", "yes", url_basis)] if url_basis else []
    return (*common, ("format", form, "observed"), *located, *((signal, "unknown", "observed") for signal in unknown))


@lru_cache(maxsize=256)
def _row_findings(
    common: tuple[Finding, ...], form: Value, web: bool, url_basis: Basis | None, license: str | None
) -> tuple[Finding, ...]:
    plain = _plain_findings(common, form, web, url_basis)
    return _document_findings(plain, (), None, True, None, license) if license else plain


def _findings(record: Record, observed: list[Observation], plain: tuple[Finding, ...]) -> tuple[Finding, ...]:
    referring: tuple[Finding, ...] = (("refers", "yes", "observed"),) if "refers" in record else ()
    if "role" in record:
        return (
            *referring,
            ("role", record["role"], "observed"),
            *(finding for finding in plain if finding[1] != "unknown"),
        )
    unfetched = record.get("warc", {}).get("not_fetched")
    facts = unfetched, "body" in record, record.get("status"), record.get("license", "")
    return referring + _document_findings(plain, tuple(observed), *facts)


@lru_cache(maxsize=64)  # most documents are alike in all of this
def _document_findings(
    plain: tuple[Finding, ...],
    observed: tuple[Observation, ...],
    unfetched: str | None,
    has_body: bool,
    status: int | None,
    license: str,
) -> tuple[Finding, ...]:
    findings: list[Finding] = []
    if unfetched or not has_body:
        findings.append(("response", "not_fetched" if unfetched else "revisit", "observed"))
    if status not in (None, 200):
        findings.append(("response", "status", "observed"))
    if license.lower() not in licenses.NO_LICENSE:
        findings.append(("license", licenses.normalize(license) or "unrecognised", "observed"))
    for signal, value, evidence in observed:
        if evidence == UNREAD:  # an unread C2PA manifest may hold a reservation, which no declaration overrides
            findings.append(("c2pa", "unread", "observed"))
        elif signal == "challenge":
            findings.append(("response", "challenge", "observed"))
        elif signal == "license":
            findings.append(("license", value, "observed"))
    verdict = _NO_SITES.judge("", None, "", observed)
    stated = [finding for finding in tdm_findings(status, verdict) if finding[1] != "unknown" or verdict.undecided]
    if unfetched == "robots_denied":
        stated.append(("robots", "denied", "observed"))
    return *findings, *stated, *(finding for finding in plain if all(finding[0] != other[0] for other in stated))


def tdm_findings(status: int | None, verdict: sites.Verdict, signal: Signal = "tdm") -> Iterator[Finding]:
    """A verdict's reservations. `none` needs an HTTP response: a bare text lacks the headers and tags that reserve."""
    for protocol, basis in verdict.reserved.items():
        yield signal, protocol, basis
    if not verdict.reserved:
        yield signal, "none" if status and not verdict.undecided else "unknown", "observed"
