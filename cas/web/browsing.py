"""A document's page, and its raw record."""

from dataclasses import asdict
from itertools import islice

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import RefusedError
from cas.core.sets import Members
from cas.core.urls import split_url
from cas.query import standing
from cas.query.history import exposure_of, runs_using
from cas.query.previews import start_of
from cas.query.show import evidence_for, show_at
from cas.query.statements import statements
from cas.rights.grants import get_grant
from cas.rights.reach import reach
from cas.snapshots.snapshot import snapshots_holding
from cas.store import documents, graph
from cas.store.documents import Document
from cas.store.erased_links import WholeGraph
from cas.web import access, listing, masking
from cas.web.roles import Right
from cas.web.routes import PAGE, Call, route

_LINE, _COPIES = 40, 5  # records drawn in one graph
_RAW_BYTES = 200_000


@route("GET", "/document", Right.LOOK, "document.html")
def document(call: Call) -> Object:
    view = call.view
    identity = call.text("id")
    if (
        not (call.is_api or view.by_digest(identity, "id"))
        and (gone := listing.erased_document(call, identity))["erased"]
    ):
        return gone
    at = view.resolve(identity)
    found = Document.at(view, at)
    line, used = found.earlier | found.later, found.used
    copies = graph.duplicates(view, line) - used
    around = graph.with_ancestors(view, Members([*islice(used - line, _COPIES), *islice(copies, _COPIES)]))
    drawn = Members([at, *islice(line, _LINE)]) | Members(islice(around, _LINE))
    described = masking.records(call, drawn)
    origin = described.get(found.original, described[at])["id"]
    evidence = masking.evidence(call, at, list(islice(evidence_for(view, at), PAGE)))
    versions = documents.versions(view, line)
    stated = statements(view, found.original, versions)
    return {
        "record": listing.with_uses(view, described, {at: found})[0],
        "site": split_url(described[at]["url"] or "")[0],
        "source_id": next((name for name, of in view.values("source", line).items() if at in of), None),
        "lineage": list(described.values()),
        "not_drawn": len((used | copies) - drawn),
        "copies": len(copies),
        "statements": [{**each, "message": each["message"] if call.may(Right.RAW) else None} for each in stated],
        "contracts": [asdict(get_grant(call.store, each["value"])) for each in stated if each["signal"] == "grant"],
        "steps": [
            step for name in standing.datasets_of(view, versions) for step in standing.steps_taken(view, name, versions)
        ],
        "evidence": [{**each, "about": origin} for each in evidence],
        **_uses(call, versions, used | copies),
        "removals": [
            listing.takedown(call, name, line - view.erased) for name, of in view.sets("rule") if of.intersect(line)
        ],
        "preview": masking.preview(view, at, found.later, described) if call.may(Right.PREVIEW) else None,
        "raw_allowed": call.may(Right.RAW) or (call.may(Right.ASK) and bool(access.granted(view, call.holder, at=at))),
    }


def _uses(call: Call, versions: Members, related: Members) -> Object:
    """Where the document went, itself and through copies of its text."""
    view, whole = call.view, WholeGraph(call.view)
    others = (reach(view, "url", documents.originals(view, versions)).members | related) - versions
    everything = versions | others | whole.erased_heirs(versions | others)
    runs, own = runs_using(view, everything), {each["run"]: each["delivered"] for each in runs_using(view, versions)}
    originals = documents.among(view, graph.with_ancestors(view, others)) - versions - view.erased
    lines = {at: graph.with_descendants(view, Members([at])) for at in islice(originals, PAGE)}
    return {
        "runs": [{**each, "itself": own.get(each["run"]) == each["delivered"]} for each in runs],
        "used_in": snapshots_holding(view, everything),
        "itself_in": snapshots_holding(view, versions),
        "exposure": exposure_of(view, reach(view, "record", versions).members),
        "same_text": [
            {**shown, "snapshots": snapshots_holding(view, lines[at]), "runs": runs_using(view, lines[at])}
            for at, shown in masking.records(call, Members(lines)).items()
        ],
        "more_same_text": len(originals) - len(lines),
    }


@route("POST", "/document/raw", Right.ASK, "raw.html", masked=False)
def raw_document(call: Call) -> Object:
    """The stored text and every field. A POST, so that no link or prefetch can open it in someone's name."""
    with call.store.transaction("urgent") as transaction:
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
