"""Routes for an auditor: history, proofs, checkpoints, and checking any of those."""

import base64
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from werkzeug.datastructures import FileStorage

from cas.audit.checkpoints import checkpoint
from cas.audit.evidence import Checked, check_evidence
from cas.audit.proofs import Proven, checker_source, prove
from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members
from cas.query import trail
from cas.query.matching import clean_values, match_values
from cas.query.standing import erased_under
from cas.snapshots.snapshot import find_snapshot
from cas.store import documents
from cas.web import listing, masking
from cas.web.kept import Kept
from cas.web.roles import Right
from cas.web.routes import LARGEST_UPLOAD, Call, File, Redirect, route

# These commits' messages quote a reason or a note, which may name someone.
_WITHOUT_WORDS = {
    "remove": "A takedown",
    "hold": "A legal hold",
    "review": "A decision in review",
}
_checks = Kept[Checked]("choose the file again")


def _history(call: Call) -> tuple[list[trail.LogEntry], list[trail.LogEntry], dict[str, str]]:
    """Every entry, newest first; those that the filters leave; and the filters."""
    filters = {name: call.text(name, "") for name in ("person", "since", "until")}
    filters["kind"] = call.choice("kind", trail.CHOICES) if call.text("kind", "") else ""
    every = list(trail.entries(call.view))
    return every, list(trail.filtered(every, **filters)), filters


def _shown(call: Call, entry: trail.LogEntry, commits: int = 1) -> Object:
    """Of a commit's note only the message, the person and the role are shown: the rest may hold paths and errors."""
    message = entry.message if call.may(Right.RAW) else _WITHOUT_WORDS.get(entry.operation, entry.message)
    return {key: value for key, value in vars(entry).items() if key != "details"} | {
        "message": message,
        "commits": commits,
    }


@route("GET", "/history", Right.AUDIT, "history.html")
def history(call: Call) -> Object:
    every, found, filters = _history(call)
    grouped = call.flag("grouped") or not call.is_api
    chosen, pages = call.page(trail.folded(found) if grouped else [(each, 1) for each in found])
    return {
        "commits": [_shown(call, *each) for each in chosen],
        "paging": pages,
        "filters": filters,
        "names": sorted({each.person for each in every}),
        "kinds": trail.CHOICES,
        "key": call.view.authority.roots[-1],
    }


@route("GET", "/history/file", Right.AUDIT)
def history_file(call: Call) -> File:
    shown = [_shown(call, each) for each in _history(call)[1]]
    data = trail.as_csv(shown if call.may(Right.RAW) else masking.outgoing(shown, call))
    return File(f"history-{call.view.head.hex()[:12]}.csv", "text/csv", data)


def _prove(call: Call) -> tuple[Proven, bytes]:
    kind = call.choice("kind", ("url", "domain", "hash"))
    if kind == "hash" and not call.may(Right.RAW):
        raise RefusedError("a proof by digest would confirm a guess at raw text: ask governance for it")
    snapshot, value = call.text("snapshot"), call.text("value")
    value = masking.sought_url(call, value) if kind == "url" else value
    if kind == "url" and masking.is_closed(call, value):
        raise RefusedError(
            "this site's URLs may name people, so a proof would confirm a guess at a name: prove the site as a whole,"
            " or ask governance"
        )
    if kind == "url" and masking.may_be_erased_name(call, snapshot, value):
        raise RefusedError(
            "the store holds no page with this URL today. Personal documents of this snapshot have been erased, and"
            " their sites can no longer be told, so a proof might confirm a guess at a name: ask governance for it"
        )
    url, domain, digest = (value if kind == each else None for each in ("url", "domain", "hash"))
    with TemporaryDirectory() as folder:
        path, whole = Path(folder) / "proof", call.may(Right.RAW)  # records hold headers, and digests of raw text
        exact = call.flag("exact")
        proven = prove(call.store, snapshot, path, url=url, domain=domain, hash=digest, lineage=whole, exact=exact)
        return proven, path.read_bytes()


def _since(call: Call, proven: Proven) -> tuple[list[Object], bool]:
    """The takedowns of what a proof shows to be present, and whether any was erased."""
    view = call.view
    if not proven.present or proven.kind not in ("url", "domain"):
        return [], False
    kind: Literal["url", "domain"] = "url" if proven.kind == "url" else "domain"
    value = masking.sought_url(call, call.text("value")) if kind == "url" else call.text("value")
    (value,) = clean_values(view, kind, value, exact=True)
    held = match_values(view, kind, [value]).hits
    erased, members = erased_under(view, kind, value, held), find_snapshot(view, call.text("snapshot")).members
    concerned: Members = held & members or documents.among(view, held)
    names = [name for name, of in view.sets("rule") if of.intersect(concerned)]
    destroying = erased["rules"] if erased and erased["sure"] else []
    shown = dict.fromkeys([*names, *destroying])
    destroying = destroying if erased and erased["attributed"] else []
    return [listing.takedown(call, name, held, erased=name in destroying) for name in shown], bool(
        erased and erased["sure"]
    )


@route("GET", "/proofs", Right.AUDIT, "proofs.html")
def proofs(call: Call) -> Object:
    shown = ("present", "kind", "value", "snapshot", "size", "statement", "time", "without_url")
    proven = _prove(call)[0] if call.text("value", "") else None
    takedowns, erased = _since(call, proven) if proven else ([], False)
    return {
        "proof": proven and {key: getattr(proven, key) for key in shown},
        "takedowns": takedowns,
        "erased": erased,
        "snapshots": call.view.ref_names(refs.SNAPSHOT)[::-1],
        "key": call.view.authority.roots[-1],
    }


@route("GET", "/proofs/file", Right.AUDIT)
def proof_file(call: Call) -> File:
    proven, data = _prove(call)
    return File(f"proof-{proven.snapshot}-{(proven.value or '').strip('/')[:80]}.cbor", "application/cbor", data)


@route("GET", "/proofs/checker", Right.AUDIT)
def checker(call: Call) -> File:
    return File("check.py", "text/x-python", checker_source().encode())


@route("GET", "/history/checkpoint", Right.AUDIT)
def checkpoint_file(call: Call) -> File:
    with TemporaryDirectory() as folder:
        made = checkpoint(call.store, path := Path(folder) / "checkpoint")
        return File(f"checkpoint-{made.time[:10]}-{made.head[:12]}.cbor", "application/cbor", path.read_bytes())


def _to_check(result: Object) -> Redirect:
    return Redirect("check_result", {"found": result["found"]}, "")


@route("POST", "/check", Right.AUDIT, redirect_to=_to_check, uploads=True)
def check_file(call: Call) -> Object:
    """`file` is an upload or, in JSON, Base64."""
    if isinstance(given := call.fields.get("file"), FileStorage):
        data = given.read()
    else:
        try:
            data = base64.b64decode(call.text("file", longest=LARGEST_UPLOAD), validate=True)
        except ValueError:
            raise InputError("the field file must be the file in Base64") from None
    checked = check_evidence(call.view, data, call.text("key", "") or None)
    return {**asdict(checked), "found": _checks.put(call.holder, checked)}


@route("GET", "/check", Right.AUDIT, "check.html")
def check_result(call: Call) -> Object:
    found = call.text("found", "")
    return {"checked": asdict(_checks.get(call.holder, found)) if found else None, "key": call.view.authority.roots[-1]}
