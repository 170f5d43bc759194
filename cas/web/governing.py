"""Routes that change what may be used: review, and a takedown from its preview to its receipt."""

from dataclasses import asdict

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.wording import count
from cas.query.history import removal
from cas.query.uses import uses_of, without_folders
from cas.rights.selectors import KINDS
from cas.takedown import receipts
from cas.takedown.removal import Removed, list_rules, remove, restore
from cas.web import reporting, reviewing  # noqa: F401  (they register routes)
from cas.web.roles import Right
from cas.web.routes import Call, File, Redirect, route

_LONGEST_LIST = 200_000  # characters of the values of one takedown
_RECEIPTS = {"html": "text/html", "cose": "application/cose"}


@route("GET", "/takedowns", Right.AUDIT, "takedowns.html")
def takedowns(call: Call) -> Object:
    chosen, pages = call.page(list_rules(call.store, lifted=True)[::-1])
    return {"rules": chosen, "paging": pages}


def _asked(call: Call) -> Object:
    values, kind = call.text("values", longest=_LONGEST_LIST), call.choice("kind", KINDS)
    flags = {name: call.flag(name) for name in ("erase", "exact")}
    return {"kind": kind, "values": values, "reason": call.text("reason"), **flags}


def _outcome(removed: Removed) -> Object:
    """A removal's result, with counts in place of the server's paths and remotes."""
    outcome = {**asdict(removed), "in_place": len(removed.in_place), "remotes": len(removed.remotes)}
    outcome["exports"] = [{key: each[key] for key in ("snapshot", "run", "documents")} for each in removed.exports]
    outcome["tokens"] = without_folders(removed.tokens)
    return {**outcome, "receipt": removed.receipt and removed.receipt.content}


@route("POST", "/takedowns/preview", Right.REMOVE, "takedown_preview.html")
def preview_takedown(call: Call) -> Object:
    asked = _asked(call)
    return {**_outcome(remove(call.store, **asked, dry_run=True)), "asked": asked}


def _to_takedown(result: Object) -> Redirect:
    return Redirect("takedown", {"rule": result["rule"]}, "Done, and entered in the signed history.")


@route("POST", "/takedowns/confirm", Right.REMOVE, redirect_to=_to_takedown)
def confirm_takedown(call: Call) -> Object:
    """`records` is the count that the preview gave, so that nobody confirms more than they saw."""
    asked = _asked(call)
    if asked["erase"] and call.text("confirm", "").lower() != "erase":
        raise InputError("an erasure cannot be undone: type the word erase to confirm it")
    if (reached := remove(call.store, **asked, dry_run=True).records) != call.number("records"):
        raise RefusedError(f"the takedown now reaches {count(reached, 'record')}, unlike its preview: preview it again")
    return _outcome(remove(call.store, **asked))


def _rule(call: Call) -> str:
    if refs.TOMBSTONE / (rule := call.text("rule")) not in call.view.refs:
        raise InputError("there is no such takedown: the Takedowns page lists them")
    return rule


@route("GET", "/takedown", Right.AUDIT, "takedown.html")
def takedown(call: Call) -> Object:
    view, rule = call.view, _rule(call)
    made, members = removal(view, rule), view.members("rule", rule)
    uses = uses_of(view, members, ranges=0)
    return {
        **made,
        "records": len(members),
        "erased": len(members & view.erased),
        "awaiting_erasure": len(view.members("doomed", rule) - view.erased),
        "snapshots": uses.snapshots,
        "runs": uses.runs,
        "exposure": uses.exposure,
    }


@route("GET", "/takedown/receipt", Right.REMOVE)
def takedown_receipt(call: Call) -> File:
    """The receipt that was written with the takedown or, if that was made elsewhere, one as of today."""
    rule, form = _rule(call), call.choice("format", list(_RECEIPTS), "html")
    path = receipts.prepare_folder(call.store, None) / f"receipt-{rule}.{form}"
    if not path.exists():
        receipts.receipt(call.store, rule)
    return File(path.name, _RECEIPTS[form], path.read_bytes())


@route("POST", "/takedown/lift", Right.REMOVE, redirect_to=_to_takedown)
def lift_takedown(call: Call) -> Object:
    return {**asdict(restore(call.store, rule := _rule(call))), "rule": rule}
