"""Routes that read: the overview, search, a document, and snapshots."""

import threading
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members
from cas.core.times import iso
from cas.core.urls import normal_domain
from cas.query.comparing import diff
from cas.query.history import delivery, removal, runs_using
from cas.query.matching import clean_values, match_values
from cas.query.previews import start_of
from cas.query.quotations import Search, search_texts
from cas.query.show import evidence_for, show_at
from cas.query.status import status
from cas.rights import rules
from cas.rights.gate import decide, source_name
from cas.rights.selectors import UrlRules
from cas.snapshots.snapshot import find_snapshot, snapshots_holding
from cas.steps.review import review_queue
from cas.store import documents, graph
from cas.store.documents import Document
from cas.store.view import View, is_hex_id
from cas.web import access, masking
from cas.web.roles import Right
from cas.web.routes import PAGE, BusyError, Call, paging, route

_FEW = 1000  # records; up to this many hits are folded into documents and put in order
_LINE, _COPIES = 40, 5  # records drawn in one graph
_RAW_BYTES = 200_000
_LONGEST_QUOTATION, _MIN_OVERLAP = 20_000, 0.5
_scanning = threading.Lock()  # a quotation reads every text, so one at a time


@route("GET", "/", Right.LOOK, "overview.html")
def overview(call: Call) -> Object:
    view, datasets = call.view, call.view.datasets()
    state = asdict(status(call.store, dataset=call.text("dataset", "main")))
    held = view.dataset(state["dataset"]) - view.erased
    sizes = sorted(((of.intersection_cardinality(held), name) for name, of in view.values("source").items()))[::-1]
    return {
        **{key: state[key] for key in ("head", "key", "dataset", "documents", "eligible", "withheld", "warnings")},
        "datasets": datasets,
        "sources": [
            {"name": masking.masked_text(call, source_name(view, name)), "documents": size}
            for size, name in sizes[:10]
            if size
        ],
        "snapshots": [_snapshot(view, name) for name in state["snapshots"][:-6:-1]],
        "review": review_queue(call.store, limit=0, dataset=state["dataset"]).total,
        "requests": access.waiting(call),
    }


def _with_uses(view: View, described: dict[int, Object], found: dict[int, Document]) -> list[Object]:
    """Add `withheld` and `used_in`. The newest version counts too: a drop or a review leaves the fetch eligible."""
    newest = decide(view, Members(each.newest for each in found.values()))
    return [
        {
            **described[at],
            "withheld": described[at]["reasons"] or newest.reasons_for(each.newest),
            "used_in": snapshots_holding(view, each.used),
        }
        for at, each in found.items()
    ]


def _hits(call: Call, chosen: Sequence[int]) -> list[Object]:
    described = masking.records(call, Members(chosen))
    return _with_uses(call.view, described, {at: Document.at(call.view, at) for at in chosen if at in described})


def _page_of_key(call: Call, key: bytes) -> tuple[Sequence[int], Object]:
    """One page of an index key's hits. The index gives slices without copying, so their number does not matter."""
    view = call.view
    slices = [found for _, found in view.matches([int.from_bytes(key)])]
    if (total := sum(map(len, slices))) <= _FEW:
        found = view.lookup([key])
        chosen, pages = call.page(list(documents.originals(view, found) or found))
        return chosen, {**pages, "unit": "document"}
    start = call.number("start", 0)
    near = [at for first in range(start - start % _FEW, start + PAGE, _FEW) for at in _window(slices, first)]
    return near[start % _FEW :][:PAGE], {**paging(start, total), "unit": "record"}


def _window(slices: list[Sequence[int]], skip: int) -> list[int]:
    """Some of the hits, sorted, so that a page's records lie together and are read together."""
    taken: list[int] = []
    for each in slices:
        taken += each[skip : skip + _FEW - len(taken)]
        skip = max(0, skip - len(each))
    return sorted(taken)


@route("GET", "/search", Right.LOOK, "search.html")
def search(call: Call) -> Object:
    """`q` is a record's id, a bare domain, or else a URL."""
    query = call.text("q", "")
    result: Object = {"q": query, "kind": None, "hits": [], "paging": None, "rules": [], "near": []}
    if not query:
        return result
    view = call.view
    if is_hex_id(query):
        chosen, pages = call.page([at for found in view.by_digest(query, "id").values() for at in found])
        return {**result, "kind": "record", "hits": _hits(call, chosen), "paging": {**pages, "unit": "record"}}
    kind = "url" if set(query) & set("/?:") else "domain"
    value, *others = clean_values(view, kind, masking.sought_url(call, query) if kind == "url" else query)
    if others:
        raise InputError(f"that is {len(others) + 1} values: search for one at a time")
    if kind == "domain":
        chosen, pages = _page_of_key(call, view.index_keys.key("domain", normal_domain(value)))
    else:
        match = match_values(view, kind, [value])
        chosen, pages = call.page(list(documents.originals(view, match.hits | match.named[0])))
        pages["unit"], result["near"] = "document", [{"url": url} for url in match.results(view)[0].near]
    covering = [name for name, rule in rules.standing_rules(view) if UrlRules(view, [rule]).covers(value)]
    return {**result, "kind": kind, "hits": _hits(call, chosen), "paging": pages, "rules": covering}


@route("POST", "/search/quotation", Right.PREVIEW, "search.html")
def search_quotation(call: Call) -> Object:
    """Search texts. A match reveals their words, so without raw access only masked texts count."""
    text, view = call.text("text", longest=_LONGEST_QUOTATION), call.view
    if not _scanning.acquire(blocking=False):
        raise BusyError("another search for a quotation is running: try again in a moment")
    try:
        matches = {match.at: match for match in search_texts(view, Search((text,), _MIN_OVERLAP), jobs=1)}
    finally:
        _scanning.release()
    masked = masking.searchable(view, Members(matches))
    if call.may(Right.RAW):
        with call.store.transaction() as transaction:
            access.enter(transaction, call.holder, "search", "Search all texts for a quotation")
    found = Members(matches) if call.may(Right.RAW) else masked
    newest = documents.newest(view, found)  # one row for a document, whose versions all match
    chosen, pages = call.page([at for at in matches if at in newest])
    hits = [
        {**hit, "overlap": matches[at].overlap, "passage": matches[at].passage if at in masked else None}
        for at, hit in zip(chosen, _hits(call, chosen), strict=True)
    ]
    return {
        "q": "",
        "text": text,
        "kind": "quotation",
        "hits": hits,
        "paging": {**pages, "unit": "document"},
        "rules": [],
        "near": [],
    }


@route("GET", "/document", Right.LOOK, "document.html")
def document(call: Call) -> Object:
    view = call.view
    at = view.resolve(call.text("id"))
    found = Document.at(view, at)
    line, used = found.earlier | found.later, found.used
    copies = graph.duplicates(view, line) - used
    around = graph.with_ancestors(view, Members([*islice(used - line, _COPIES), *islice(copies, _COPIES)]))
    drawn = Members([at, *islice(line, _LINE)]) | Members(islice(around, _LINE))
    described = masking.records(call, drawn)
    origin = described.get(found.original, described[at])["id"]
    evidence = masking.evidence(call, at, list(islice(evidence_for(view, at), PAGE)))
    return {
        "record": _with_uses(view, described, {at: found})[0],
        "lineage": list(described.values()),
        "not_drawn": len((used | copies) - drawn),
        "copies": len(copies),
        "evidence": [{**each, "about": origin} for each in evidence],
        "runs": runs_using(view, used),
        "removals": [_removal(call, name) for name, of in view.sets("rule") if of.intersect(line)],
        "preview": masking.preview(view, at, found.later, described) if call.may(Right.PREVIEW) else None,
        "raw_allowed": call.may(Right.RAW) or (call.may(Right.ASK) and bool(access.granted(view, call.holder, at=at))),
    }


def _removal(call: Call, name: str) -> Object:
    made = removal(call.view, name)
    return {**made, "reason": made["reason"] if call.may(Right.AUDIT) else None}


@route("POST", "/document/raw", Right.ASK, "raw.html", masked=False)
def raw_document(call: Call) -> Object:
    """The stored text and every field. A POST, so that no link or prefetch can open it in someone's name."""
    with call.store.transaction() as transaction:
        at = transaction.resolve(call.text("id"))
        request = access.granted(transaction, call.holder, at=at)
        if not (request or call.may(Right.RAW)):
            raise RefusedError("you have no raw access to this record now: ask for it on the record's page")
        if at in transaction.members("store", "removed"):
            raise RefusedError("the record was removed, so its text does not leave the store")
        shown = show_at(transaction, at)
        shown.details.pop("stands_for", None)  # other documents
        readable = shown.body is not None and at not in transaction.found("format", "binary")
        text = start_of(transaction, at, _RAW_BYTES) if readable else None
        message = f"View record {shown.id[:12]} raw"
        details: refs.AccessDetails = {"request": request} if request else {}
        details["record"] = shown.id
        access.enter(transaction, call.holder, "raw_view", message, **details)
    return {"record": asdict(shown), "text": text, "cut": shown.size > _RAW_BYTES}


def _snapshot(view: View, name: str) -> Object:
    frozen = find_snapshot(view, name)
    return {
        **{key: frozen.content[key] for key in ("name", "dataset", "purpose", "documents", "bytes")},
        "id": frozen.id.hex(),
        "policy": view.object(frozen.content["policy"])["name"],
        "raw": frozen.is_raw(view),
        "time": iso(view.folder.commit(frozen.commit).content["time"]),
    }


@route("GET", "/snapshots", Right.LOOK, "snapshots.html")
def snapshots(call: Call) -> Object:
    chosen, pages = call.page(names := call.view.ref_names(refs.SNAPSHOT)[::-1])
    return {"snapshots": [_snapshot(call.view, name) for name in chosen], "paging": pages, "names": names}


@route("GET", "/snapshot", Right.LOOK, "snapshot.html")
def snapshot(call: Call) -> Object:
    view = call.view
    frozen = find_snapshot(view, call.text("name"))
    names = [name for name, export in view.refs_of(refs.EXPORT) if export["snapshot"] == frozen.name]
    chosen, pages = call.page(names[::-1])
    shown = ("id", "run", "format", "documents", "time", "author")
    return {
        "snapshot": _snapshot(view, frozen.name),
        "left_out": frozen.tallies(view)["withheld"],
        "withheld": frozen.decide(view).withheld,
        "runs": [run["run"] for run in runs_using(view, frozen.members) if frozen.name in run["snapshots"]],
        "deliveries": [{key: each.get(key) for key in shown} for each in (delivery(view, name) for name in chosen)],
        "paging": pages,
    }


@route("GET", "/snapshots/diff", Right.LOOK, "diff.html")
def difference(call: Call) -> Object:
    return asdict(diff(call.store, call.text("old"), call.text("new"), samples=0))
