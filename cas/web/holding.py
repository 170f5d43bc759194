"""Routes for legal holds."""

from dataclasses import asdict

from flask import g

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.wording import count
from cas.rights.selectors import KINDS
from cas.store.storage.disk import unique_name
from cas.takedown.holds import describe_hold, examples_of, hold, release
from cas.takedown.removal import reinstate
from cas.web.cases import told
from cas.web.forms import in_words, typed_list, uploaded_list
from cas.web.kept import Kept
from cas.web.roles import Right
from cas.web.routes import Call, Redirect, route

_REFUSED = Kept[Object]("fill in the form again")
_BLANK = {"kind": "url", "values": "", "reason": "", "exact": False, "problem": None}


@route("GET", "/holds", Right.AUDIT, "holds.html")
def holds(call: Call) -> Object:
    """Standing holds first. Their reasons, and the documents that they name, are for governance only."""
    view, open_ = call.view, call.may(Right.REMOVE)
    newest = view.ref_names(refs.HOLD)[::-1]
    names = sorted(newest, key=lambda name: bool(view[refs.HOLD / name].get("released")))
    chosen, pages = call.page(names)
    rows = [
        asdict(describe_hold(view, name)) | {"examples": examples_of(view, name) if open_ else []} for name in chosen
    ]
    return {
        "holds": rows if open_ else [each | {"reason": None} for each in rows],
        "paging": pages,
        "form": _REFUSED.of(call.holder).get(call.text("draft", ""), _BLANK),
        "once": unique_name(),
    }


def _to_holds(result: Object) -> Redirect:
    return Redirect("holds", {"draft": result.get("draft")}, result.get("notice", ""))


@route("POST", "/holds/place", Right.REMOVE, redirect_to=_to_holds, uploads=True)
def place_hold(call: Call) -> Object:
    """Requests with the same `once`, values and reason make one hold."""
    kind, typed, reason = call.choice("kind", (*KINDS, "snapshot")), typed_list(call), call.text("reason")
    try:
        values = [each for each in (typed or None, uploaded_list(call)) if each is not None]
        if not values:
            raise InputError("say what to hold: type it in, or choose a file")
        values = " ".join(values).split() if kind == "snapshot" else values
        made = hold(call.store, kind, values, reason=reason, exact=call.flag("exact"), once=call.text("once", ""))
    except (InputError, RefusedError) as error:
        if g.api:
            raise
        form = {"kind": kind, "values": typed, "reason": reason, "exact": call.flag("exact")}
        return {"draft": _REFUSED.put(call.holder, form | {"problem": in_words(error)})}
    named = [each.value for each in made.values] or values
    what = named[0] + (f" and {len(named) - 1:,} more" if named[1:] else "")
    state = f"was released by {made.released_by}" if made.released_by else "stands"
    return {**asdict(made), "notice": f"The hold on {what} {state}. It names {count(made.records, 'stored version')}."}


def _hold(call: Call) -> tuple[str, str]:
    if refs.HOLD / (name := call.text("hold")) not in call.view.refs:
        raise InputError("there is no such hold: the page of legal holds lists them")
    return name, describe_hold(call.view, name).reason


@route("POST", "/holds/release", Right.REMOVE, redirect_to=_to_holds)
def release_hold(call: Call) -> Object:
    name, reason = _hold(call)
    notice = f"The hold “{reason}” is released. Nothing is erased yet: a takedown that waited for it now offers that."
    return told(lambda: asdict(release(call.store, name, seen=call.text("seen", ""))), notice=notice)


@route("POST", "/holds/reinstate", Right.REMOVE, redirect_to=_to_holds)
def reinstate_hold(call: Call) -> Object:
    name, reason = _hold(call)
    notice = f"The hold “{reason}” stands again."
    return told(lambda: {"commit": reinstate(call.store, name, seen=call.text("seen", ""))}, notice=notice)
