"""Raw access and the log of it. A request, its decision and each use are refs `access/ID` in signed commits.

A ref cannot be erased, so its `actor` is a keyed digest of the holder's name. The name and the reason are in notes.
"""

from collections.abc import Iterator
from typing import Unpack

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members, union
from cas.core.times import DAY, iso
from cas.core.wording import count
from cas.rights.gate import personal, source_name
from cas.snapshots.snapshot import find_snapshot
from cas.store import documents, graph
from cas.store.naming import Name, names_of
from cas.store.storage.disk import unique_name
from cas.store.transaction import Transaction
from cas.store.view import View
from cas.web.roles import Right
from cas.web.routes import Call, Redirect, route
from cas.web.tokens import Token, person

HOUR, MOST_HOURS = DAY // 24, 168
_MOST_WAITING = 20  # requests of one person
_REQUEST = "request-"  # a decision is named `approve-`, `deny-` or `end-`, then the request's id
_OPEN = ("waiting", "granted")
_OUTCOMES = {"approve": "granted", "deny": "denied", "end": "ended"}


def actor(view: View, holder: Token) -> str:
    return view.index_keys.key("actor", person(holder.name)).hex()


def enter(
    transaction: Transaction,
    holder: Token,
    event: str,
    message: str,
    name: str | None = None,
    **details: Unpack[refs.AccessDetails],
) -> None:
    """Commit one entry to the access log. Callers send nothing until this has returned."""
    _put(transaction, holder, event, name or f"{event}-{unique_name()[:12]}", details)
    transaction.commit("access", message)


def _put(transaction: Transaction, holder: Token, event: str, name: str, details: refs.AccessDetails) -> None:
    who, time = actor(transaction, holder), transaction.now()
    entry: refs.Access = {"event": event, "actor": who, "role": holder.role, "time": time, **details}
    transaction.set_ref(refs.ACCESS / name, entry)


def _actor_name(view: View, entry: str) -> str:
    commit = view.folder.commit(view.commits[view.refs[refs.ACCESS / entry].commit])
    return view.note(commit.content["note"]).get("actor", "[erased]")


def _requests(view: View, holder: Token | None = None) -> Iterator[tuple[str, refs.Access]]:
    """Newest first."""
    own = holder and actor(view, holder)
    for name in reversed(view.ref_names(refs.ACCESS)):
        if name.startswith(_REQUEST) and (asked := view.ref(refs.ACCESS / name)) and own in (None, asked["actor"]):
            yield name.removeprefix(_REQUEST), asked


def _state(view: View, request: str) -> str:
    if refs.ACCESS / f"deny-{request}" in view.refs:
        return "denied"
    if refs.ACCESS / f"end-{request}" in view.refs:
        return "ended"
    if approval := view.ref(refs.ACCESS / f"approve-{request}"):
        return "granted" if view.now() < approval["until"] else "expired"
    return "waiting"


def is_granted(view: View, request: str) -> bool:
    return _state(view, request) == "granted"


def approver(view: View, request: str) -> str:
    return _actor_name(view, f"approve-{request}")


def _addresses(view: View, record: str) -> Members:
    """None if it was erased."""
    return union(view.by_digest(record, "id").values())


def _versions(view: View, record: str) -> Members:
    """What access to a record covers: all that its text came from, and its document's other versions but for merges."""
    asked = _addresses(view, record)
    merges = graph.with_descendants(view, documents.versions(view, asked) & view.found("merged"))
    return graph.with_ancestors(view, asked) | (documents.versions(view, asked) - merges)


def _alike(view: View, asked: refs.Access) -> list[str]:
    """The same person's open requests for the same snapshot or document."""

    def same(other: refs.Access) -> bool:
        if "record" in asked and "record" in other:
            return _versions(view, asked["record"]) == _versions(view, other["record"])
        return asked.get("snapshot") == other.get("snapshot")

    own = ((request, each) for request, each in _requests(view) if each["actor"] == asked["actor"])
    return [request for request, each in own if _state(view, request) in _OPEN and same(each)]


def granted(view: View, holder: Token, *, snapshot: str | None = None, at: int | None = None) -> str | None:
    """The holder's request in force for this snapshot, or for this record's document or a snapshot that has it."""
    for request, asked in _requests(view, holder):
        if not is_granted(view, request):
            continue
        if at is None:
            covers = asked.get("snapshot") == snapshot
        elif "snapshot" in asked:
            covers = at in view.members("snapshot", asked["snapshot"])
        else:
            covers = at in _versions(view, asked["record"])
        if covers:
            return request
    return None


def waiting(call: Call) -> int:
    mine = None if call.may(Right.APPROVE) else call.holder
    return sum(_state(call.view, request) == "waiting" for request, _ in _requests(call.view, mine))


def _document(call: Call, view: View, record: str) -> Object | None:
    """What the person who decides needs to know of it. None if it was erased."""
    if not (asked := _addresses(view, record)):
        return None
    at, originals = asked.min(), documents.originals_behind(view, asked)
    private = originals.intersect(personal(view))
    named = call.may(Right.RAW) or not private  # the URL of a personal source may name someone
    return {
        "url": view.record(at).record.get("url") if named else None,
        **names_of(view, asked).get(at, Name())._asdict(),
        "sources": [source_name(view, name) for name, of in view.values("source").items() if at in of],
        "personal": private,
        "originals": len(originals),
    }


def _described(call: Call, view: View, request: str) -> Object:
    asked, approval = view[refs.ACCESS / f"{_REQUEST}{request}"], view.ref(refs.ACCESS / f"approve-{request}")
    decision = next(
        (name for name in (f"approve-{request}", f"deny-{request}") if refs.ACCESS / name in view.refs), None
    )
    own = asked["actor"] == actor(view, call.holder)
    ended = refs.ACCESS / f"end-{request}" in view.refs
    return {
        "id": request,
        **{key: asked.get(key) for key in ("role", "snapshot", "record", "hours")},
        "name": _actor_name(view, f"{_REQUEST}{request}"),
        "own": own,
        "document": _document(call, view, asked["record"]) if "record" in asked else None,
        "documents": len(view.members("snapshot", asked["snapshot"])) if "snapshot" in asked else None,
        "time": iso(asked["time"]),
        "reason": view.note(asked["note"]).get("reason", "[erased]") if own or call.may(Right.APPROVE) else None,
        "state": _state(view, request),
        "decided_by": decision and _actor_name(view, decision),
        "ended_by": _actor_name(view, f"end-{request}") if ended else None,
        "until": approval and iso(approval["until"]),
    }


@route("GET", "/access", Right.LOOK, "access.html")
def access_requests(call: Call) -> Object:
    view = call.view
    names = [request for request, _ in _requests(view, None if call.may(Right.AUDIT) else call.holder)]
    chosen, paging = call.page(sorted(names, key=lambda request: _state(view, request) != "waiting"))
    requests = [_described(call, view, request) for request in chosen]
    return {"requests": requests, "paging": paging, "snapshots": view.ref_names(refs.SNAPSHOT)[::-1]}


def _to_requests(result: Object) -> Redirect:
    document = result["document"] or {}
    what = f"the snapshot {result['snapshot']}" if result["snapshot"] else document.get("url") or "one document"
    whose = "Your request" if result["own"] else f"{result['name']}'s request"
    state = "is waiting for another person to decide" if result["state"] == "waiting" else f"was {result['state']}"
    if result["repeated"]:
        state = state.replace(" ", " already ", 1)
    others = f" {count(result['still_open'], 'other grant')} of theirs still covers it." if result["still_open"] else ""
    return Redirect("access_requests", {}, f"{whose} for {what} {state}.{others}")


def _outcome(call: Call, view: View, request: str, *, repeated: bool) -> Object:
    """`still_open` counts the grants that give the same person access to what an ended request named."""
    asked, others = view[refs.ACCESS / f"{_REQUEST}{request}"], 0
    if _state(view, request) == "ended" and "record" in asked:
        theirs = (each for name, each in _requests(view) if each["actor"] == asked["actor"] and is_granted(view, name))
        versions = _versions(view, asked["record"])
        others = sum(versions.intersect(view.members("snapshot", of["snapshot"])) for of in theirs if "snapshot" in of)
    return {**_described(call, view, request), "repeated": repeated, "still_open": others}


@route("POST", "/access/ask", Right.ASK, redirect_to=_to_requests)
def ask(call: Call) -> Object:
    snapshot, record, reason = call.text("snapshot", ""), call.text("record", ""), call.text("reason")
    if bool(snapshot) == bool(record):
        raise InputError("say what you need: give either a snapshot or a record")
    if not 1 <= (hours := call.number("hours", 8)) <= MOST_HOURS:
        raise InputError(f"hours is {hours}: ask for 1 to {MOST_HOURS}")
    with call.store.transaction() as transaction:
        details: refs.AccessDetails = {"hours": hours}
        if snapshot:
            details["snapshot"] = find_snapshot(transaction, snapshot).name
        else:
            details["record"] = transaction.record(transaction.resolve(record)).id.hex()
        who = actor(transaction, call.holder)
        for earlier in _alike(transaction, {"event": "request", "actor": who, "role": "", "time": 0, **details}):
            return _outcome(call, transaction, earlier, repeated=True)
        waits = sum(_state(transaction, each) == "waiting" for each, _ in _requests(transaction, call.holder))
        if waits >= _MOST_WAITING:
            raise RefusedError(f"you have {_MOST_WAITING} requests waiting: end some, or ask for a whole snapshot")
        request, details["note"] = unique_name()[:12], transaction.put_note({"reason": reason})
        message = f"Ask for raw access, request {request}"
        enter(transaction, call.holder, "request", message, f"{_REQUEST}{request}", **details)
        return _outcome(call, transaction, request, repeated=False)


def _settle(call: Call, event: str, open_in: tuple[str, ...]) -> Object:
    request = call.text("request")
    with call.store.transaction() as transaction:
        asked = transaction.ref(refs.ACCESS / f"{_REQUEST}{request}")
        own = asked is not None and asked["actor"] == actor(transaction, call.holder)
        if asked is None or not (own or call.may(Right.APPROVE)):
            raise InputError("there is no such request: the Access page lists them")
        if own and event != "end":
            raise RefusedError("nobody decides on their own request: ask another person in governance")
        if (state := _state(transaction, request)) == _OUTCOMES[event]:
            return _outcome(call, transaction, request, repeated=True)
        if state not in open_in:
            made = _described(call, transaction, request)
            by = "" if state == "expired" else f" by {made['ended_by'] or made['decided_by']}"
            raise RefusedError(f"the request was already {state}{by}, so nothing was changed")
        details: refs.AccessDetails = {"request": request}
        if "snapshot" in asked:
            details["snapshot"] = asked["snapshot"]
        if event == "approve":
            details["until"] = transaction.now() + asked["hours"] * HOUR
        # Earlier versions took the same request twice, and ending one must end the access.
        for twin in _alike(transaction, asked) if event == "end" else ():
            _put(transaction, call.holder, event, f"end-{twin}", details | {"request": twin})
        message = f"{event.capitalize()} raw access, request {request}"
        enter(transaction, call.holder, event, message, f"{event}-{request}", **details)
        return _outcome(call, transaction, request, repeated=False)


@route("POST", "/access/decide", Right.APPROVE, redirect_to=_to_requests)
def decide_request(call: Call) -> Object:
    return _settle(call, call.choice("decision", ("approve", "deny")), ("waiting",))


@route("POST", "/access/end", Right.ASK, redirect_to=_to_requests)
def end_request(call: Call) -> Object:
    return _settle(call, "end", _OPEN)
