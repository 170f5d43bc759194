"""Routes of the review queue. A decision names what was on the screen, and never overrides another unasked."""

from dataclasses import asdict
from itertools import islice

from flask import g

from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.recipes.revert import revert
from cas.steps.decisions import Decision, decisions_in
from cas.steps.review import review, review_queue
from cas.web.roles import Right
from cas.web.routes import PAGE, Call, Redirect, route


def _filters(call: Call) -> Object:
    return {name: call.text(name, "") or None for name in ("kind", "domain", "after", "dataset")}


def _decision(call: Call, commit: str) -> Decision | None:
    return next((each for each in decisions_in(call.store.view()) if each.commit == commit), None) if commit else None


@route("GET", "/review", Right.REVIEW, "review.html")
def queue(call: Call) -> Object:
    """`decided` is the commit of a decision to show, and `outcome` says how the last form relates to it."""
    kind, domain, after, dataset = (filters := _filters(call)).values()
    found = review_queue(call.store, kind, domain, after, PAGE, dataset=dataset or "main")
    decided = _decision(call, call.text("decided", ""))
    return {
        **asdict(found),
        "filters": filters,
        "datasets": call.view.datasets(),
        "decided": decided and asdict(decided),
        "outcome": call.choice("outcome", ("made", "earlier", "stale"), "made"),
    }


def _to_queue(result: Object) -> Redirect:
    """Only a decision that went as meant moves the keyboard on to the next document."""
    fields = {**result["filters"], "decided": result["commit"] or (result["earlier"] or {}).get("commit")}
    if result["commit"] or (result["earlier"] and result["repeated"]):
        return Redirect("queue", {**fields, "_anchor": result["onward"] or "decided"}, "")
    return Redirect(
        "queue", {**fields, "outcome": "earlier" if fields["decided"] else "stale", "_anchor": "decided"}, ""
    )


@route("POST", "/review/decide", Right.REVIEW, redirect_to=_to_queue)
def decide_review(call: Call) -> Object:
    """On one `record`, or else on all that is pending of a `domain`, which a page ties to the queue's `seen`."""
    filters, record = _filters(call), call.text("record", "")
    if not (record or filters["domain"]):
        raise InputError("say what to decide: give a record or a domain")
    page = {"filters": filters, "place": call.number("place", 1), "onward": call.text("onward", "")}
    decision = call.choice("decision", ("approve", "reject"))
    seen = call.text("seen", "" if g.api or record else None) or None
    try:
        made = review(
            call.store,
            decision,
            records=[record] if record else (),
            domain=None if record else filters["domain"],
            kind=filters["kind"],
            note=call.text("note", "") or None,
            dataset=filters["dataset"] or "main",
            seen=seen,
            overrule=call.flag("overrule"),
        )
    except RefusedError as refusal:
        if g.api or not refusal.details.keys() & {"earlier", "pending"}:
            raise
        return {**page, "commit": None, "earlier": {"commit": refusal.details.get("earlier")}, "repeated": False}
    earlier = None if made.commit else made.earlier
    repeated = earlier is not None and (earlier.by, earlier.decision) == (call.holder.name, made.decision)
    return {**asdict(made), **page, "repeated": repeated}


@route("GET", "/review/decisions", Right.REVIEW, "review_decisions.html")
def review_history(call: Call) -> Object:
    start = call.number("start", 0)
    found = [asdict(each) for each in islice(decisions_in(call.view), start, start + PAGE + 1)]
    return {"decisions": found[:PAGE], "start": start, "next": start + PAGE if len(found) > PAGE else None}


def _to_undone(result: Object) -> Redirect:
    return Redirect("queue", {**result["filters"], "decided": result["commit"], "_anchor": "decided"}, "")


@route("POST", "/review/undo", Right.REVIEW, redirect_to=_to_undone)
def undo_review(call: Call) -> Object:
    """Undo the decision with this `commit`. Its documents return to the queue."""
    if not (decision := _decision(call, commit := call.text("commit"))):
        raise InputError("there is no such decision: the list of decisions has them all")
    try:
        if not decision.undone_by:
            revert(call.store, commit, message=f"Undo the review decision {commit[:12]}")
    except RefusedError as refusal:
        if "in_the_way" in refusal.details:
            raise RefusedError("a later decision covers the same documents: undo that one first") from refusal
        if not (_decision(call, commit) or decision).undone_by:  # else the same form was sent twice
            raise
    return {**asdict(_decision(call, commit) or decision), "filters": _filters(call)}
