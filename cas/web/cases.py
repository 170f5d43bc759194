"""Routes of a takedown's case. Who asked, why, and what they named are for governance only."""

from collections.abc import Callable
from dataclasses import asdict

from flask import g

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.wording import count
from cas.query.history import removal
from cas.rights.selectors import tokens_of
from cas.store import documents
from cas.takedown import cases, receipts, replies
from cas.takedown.case_notes import stored_values
from cas.takedown.earlier_use import reached_by
from cas.takedown.removal import reinstate, restore
from cas.web.forms import in_words
from cas.web.roles import Right
from cas.web.routes import PAGE, Call, File, Redirect, route

_CLOSED = dict.fromkeys(("reason", "requester", "received", "reference"))
_REPLIES = {
    "html": ("html", "text/html"),
    "download": ("html", "application/octet-stream"),
    "text": ("txt", "text/plain"),
    "cose": ("cose", "application/cose"),
}


def _rule(call: Call) -> str:
    if refs.TOMBSTONE / (rule := call.text("rule")) not in call.view.refs:
        raise InputError("there is no such takedown: the Takedowns page lists them")
    return rule


def listed(call: Call, name: str) -> Object:
    """A row of the list of takedowns."""
    view = call.view
    members = reached_by(view, name) if view[refs.RULE / name].get("lifted") else view.members("rule", name)
    stored, made = view.ref(refs.CASE / name), cases.making(view, name)
    row = {
        **removal(view, name),
        "time": made.time,
        "by": made.by,
        "first": None,
        "requester": None,
        "values": (stored and stored["count"]) or len(tokens_of(view[refs.RULE / name])),
        "records": len(members),
        "documents": len(documents.among(view, members)),
        "erased": len(members & view.erased),
        "awaiting_erasure": len(view.members("doomed", name) - view.erased),
    }
    if not call.may(Right.REMOVE):
        return row | _CLOSED
    first = next(stored_values(view, name), [None])[0]
    return row | {"first": first, "requester": view.note(stored["note"] if stored else None).get("requester")}


@route("GET", "/takedown", Right.AUDIT, "takedown.html")
def takedown(call: Call) -> Object:
    """`values` are those from `start` on that contain `having`."""
    view, rule, start, having = call.view, _rule(call), call.number("start", 0), call.text("having", "")
    case = {**removal(view, rule), **asdict(cases.describe_case(view, rule, 1))}
    case["tasks"] = [{**each, "where": None} for each in case["tasks"]]  # the server's paths and remotes
    case |= {"time": case["events"][0]["time"], "start": start, "having": having, "seen": view.head.hex()}
    if not call.may(Right.REMOVE):
        events = [each | {"reason": None} for each in case["events"]]
        return {**case, **_CLOSED, "events": events, "values": [], "first": None, "next": None, "sender": None}
    values, sender = cases.values_of(view, rule, start, PAGE, having), replies.organisation_in(view)
    more = len(values) == PAGE and (bool(having) or start + PAGE < case["value_count"])
    return {
        **case,
        "first": case["values"][0]["value"] if case["values"] else None,
        "kept": bool(case["values"]),
        "values": list(map(asdict, values)),
        "next": start + PAGE if more else None,
        "sender": sender and vars(sender),
    }


@route("GET", "/takedown/receipt", Right.REMOVE)
def takedown_receipt(call: Call) -> File:
    """As things are today."""
    rule, form = _rule(call), call.choice("format", ("html", "cose"), "html")
    if call.view[refs.RULE / rule].get("lifted"):
        raise RefusedError("the takedown has been lifted, so a receipt would not be true")
    signed, page = receipts.todays_receipt(call.view, rule)
    return File(f"receipt-{rule}.{form}", _REPLIES[form][1], signed if form == "cose" else page.encode())


@route("GET", "/takedown/reply", Right.REMOVE)
def takedown_reply(call: Call) -> File:
    rule, form = _rule(call), call.choice("format", list(_REPLIES), "html")
    if not replies.organisation_in(call.view):
        raise InputError("a reply needs a sender: give your organisation's name and contact on the takedown's page")
    made, (suffix, media_type) = replies.reply(call.store, rule, names=call.flag("names")), _REPLIES[form]
    data = {"html": made.html.encode(), "txt": made.text.encode(), "cose": made.signed}[suffix]
    return File(f"reply-{made.content['issued'][:10]}-{rule[:6]}.{suffix}", media_type, data)


def told(act: Callable[[], Object], **page: object) -> Object:
    """Do something for a form. A refusal becomes the `notice` of the page that shows how things stand."""
    try:
        return {**page, **act()}
    except RefusedError as refusal:
        if g.api:
            raise
        words = in_words(refusal)
        return {**page, "notice": f"{words[:1].upper()}{words[1:]}."}


def _to_case(result: Object) -> Redirect:
    return Redirect("takedown", {"rule": result["rule"]}, result["notice"])


def _confirmed(call: Call) -> None:
    if call.text("confirm", "").lower() != "erase":
        raise InputError("an erasure cannot be undone: type the word erase to confirm it")


@route("POST", "/takedown/lift", Right.REMOVE, redirect_to=_to_case)
def lift_takedown(call: Call) -> Object:
    """All of it, or one `value`."""
    rule, value = _rule(call), call.text("value", "", longest=100_000)

    def lift() -> Object:
        kind, seen = call.view[refs.RULE / rule]["kind"] if value else None, call.text("seen", "")
        if call.view[refs.RULE / rule].get("lifted") and not seen:
            raise InputError("the takedown has been lifted already")
        done = restore(call.store, rule, kind=kind, values=value, reason=call.text("reason", ""), seen=seen)
        notice = f"Lifted{f' for {value}' if value else ''}."
        if done.documents:
            notice += f" It no longer withholds {count(done.documents)}."
        if done.still_removed:
            notice += f" Another takedown still withholds {count(done.still_removed_documents)}."
        return {**asdict(done), "notice": notice + " What was erased stays erased." * bool(done.erased)}

    return told(lift, rule=rule)


@route("POST", "/takedown/reinstate", Right.REMOVE, redirect_to=_to_case)
def reinstate_takedown(call: Call) -> Object:
    rule, seen = _rule(call), call.text("seen", "")
    return told(lambda: {"commit": reinstate(call.store, rule, seen=seen)}, rule=rule, notice="It stands again.")


@route("POST", "/takedown/task", Right.REMOVE, redirect_to=_to_case)
def mark_task(call: Call) -> Object:
    cases.mark_task(call.store, rule := _rule(call), call.text("task"), done=(done := call.flag("done")))
    return {"rule": rule, "notice": f"Marked as {'done' if done else 'not done'}."}


@route("POST", "/takedown/finish", Right.REMOVE, redirect_to=_to_case)
def finish_erasure(call: Call) -> Object:
    """`records` is the case's `awaiting_erasure`."""
    rule, records = _rule(call), call.number("records")
    _confirmed(call)

    def finish() -> Object:
        before = len(documents.among(call.view, call.view.members("rule", rule)) & call.view.erased)
        case = cases.finish_erasure(call.store, rule, records=records)
        notice = f"{count(case.erased_documents - before)} erased now, {case.erased_documents:,} in all."
        notice += " A legal hold keeps the rest." * bool(case.held)
        return {"erased": case.erased, "awaiting_erasure": case.awaiting_erasure, "notice": notice}

    return told(finish, rule=rule)


@route("POST", "/takedown/forget", Right.REMOVE, redirect_to=_to_case)
def forget_requester(call: Call) -> Object:
    rule = _rule(call)
    _confirmed(call)
    cases.forget_requester(call.store, rule)
    return {"rule": rule, "notice": "Who asked, and why, is erased."}


@route("POST", "/takedown/sender", Right.REMOVE, redirect_to=_to_case)
def set_sender(call: Call) -> Object:
    """`was_name` and `was_contact` are what the page showed."""
    rule, name, contact = _rule(call), call.text("name"), call.text("contact").replace("\r\n", "\n")
    seen = replies.Organisation(call.text("was_name", ""), call.text("was_contact", "").replace("\r\n", "\n"))

    def change() -> Object:
        replies.organisation(call.store, name, contact, seen=None if g.api else seen)
        return {"notice": f"Replies now come from {name}."}

    return told(change, rule=rule)
