"""Routes that make a takedown: the form, its preview and its confirmation."""

from dataclasses import dataclass, field, replace
from heapq import nsmallest

from flask import g

from cas.core import refs
from cas.core.encoding import Object, blob_id, encode
from cas.core.errors import InputError, RefusedError
from cas.core.wording import count
from cas.query.requests import Listed
from cas.query.uses import without_folders
from cas.rights.selectors import KINDS
from cas.store.acts import commits_of
from cas.takedown.earlier_use import runs_by_reading
from cas.takedown.receipts import delivered
from cas.takedown.removal import Removed, remove
from cas.web import cases, holding, reporting, reviewing  # noqa: F401  (they register routes)
from cas.web.forms import in_words, typed_list, uploaded_list
from cas.web.kept import Kept
from cas.web.roles import Right
from cas.web.routes import Call, Redirect, route

_VALUES_SHOWN = 200
_TEXTS = ("reason", "requester", "received", "reference")


@dataclass
class _Draft:
    """A form as it was sent. It has an address of its own, so Back, reload and a correction lose nothing."""

    form: Object
    file: Listed | None = None
    added: list[str] = field(default_factory=list)  # near pages that were taken in
    near: list[str] = field(default_factory=list)  # those of the last preview
    preview: tuple[bytes, Object] | None = None  # with the head that it was made at
    problem: str | None = None
    rule: str | None = None  # once it is carried out

    def asked(self) -> Object:
        values = [*filter(None, [self.form["values"]]), *([] if self.file is None else [self.file]), *self.added]
        return {**self.form, "values": values}

    def shown(self) -> Object:
        file = None if self.file is None else self.file.name
        return {**self.form, "file": file, "added": len(self.added)}


_DRAFTS = Kept[_Draft]("fill in the form on the Takedowns page again")


def _form(call: Call) -> Object:
    kind, flags = call.choice("kind", KINDS), {name: call.flag(name) for name in ("erase", "exact", "erase_copies")}
    flags["erase_copies"] &= flags["erase"] or g.api  # the box is only offered beside "Erase"
    return {"kind": kind, "values": typed_list(call), **{name: call.text(name, "") for name in _TEXTS}, **flags}


def _asked(call: Call) -> Object:
    return {**_form(call), "reason": call.text("reason")}


def _outcome(removed: Removed) -> Object:
    """A removal's result, with counts in place of the server's paths and remotes."""
    outcome = {**vars(removed), "in_place": len(removed.in_place), "remotes": len(removed.remotes)}
    outcome["exports"] = list(map(delivered, removed.exports))
    outcome["reading"] = runs_by_reading(removed.runs, removed.exposure)
    outcome |= {"values": list(map(vars, removed.values)), "tokens": without_folders(removed.tokens)}
    return {**outcome, "receipt": removed.receipt and removed.receipt.content}


@route("GET", "/takedowns", Right.AUDIT, "takedowns.html")
def takedowns(call: Call) -> Object:
    """`kind` and `values` fill in the form, and so does a `draft` that is being corrected."""
    chosen, pages = call.page(call.view.ref_names(refs.RULE)[::-1])
    draft = _DRAFTS.of(call.holder).get(name := call.text("draft", ""))
    blank = dict.fromkeys([*_TEXTS, "erase", "exact", "erase_copies", "file", "added"], "")
    form = {**blank, "kind": call.text("kind", "url"), "values": call.text("values", "", longest=20_000)}
    editing = draft is not None and draft.rule is None
    return {
        "rules": [cases.listed(call, each) for each in chosen],
        "paging": pages,
        "form": draft.shown() if draft and editing else form,
        "draft": name if editing else None,
    }


def _to_check(result: Object) -> Redirect:
    return Redirect("check_takedown", {"draft": result["draft"]}, "")


@route("POST", "/takedowns/preview", Right.REMOVE, redirect_to=_to_check, uploads=True)
def preview_takedown(call: Call) -> Object:
    if g.api:
        asked = _asked(call)
        return {**_outcome(remove(call.store, **asked, dry_run=True)), "asked": asked}
    if call.flag("add_near"):
        earlier = _DRAFTS.get(call.holder, call.text("draft"))
        draft = replace(earlier, added=[*earlier.added, *earlier.near], preview=None)
        return {"draft": _DRAFTS.put(call.holder, draft)}
    draft, corrected = _Draft(_form(call)), _DRAFTS.of(call.holder).get(call.text("draft", ""))
    try:
        draft.file = uploaded_list(call)
    except InputError as error:
        draft.problem = str(error)
    if corrected and draft.file is None and call.flag("keep_file"):
        draft.file = corrected.file
    if corrected and call.flag("keep_added"):
        draft.added = corrected.added
    return {"draft": _DRAFTS.put(call.holder, draft)}


def _previewed(call: Call, draft: _Draft) -> Object:
    if draft.problem or not draft.form["reason"]:
        raise InputError(draft.problem or "give a reason")
    head = call.view.head
    if draft.preview is None or draft.preview[0] != head:
        outcome = _outcome(remove(call.store, **draft.asked(), dry_run=True))
        values = outcome["values"]
        draft.near = [url for each in values for url in each["near"]] if draft.form["kind"] == "url" else []
        outcome |= {
            "values": nsmallest(_VALUES_SHOWN, values, key=lambda each: (not each["near"], not each["documents"])),
            "value_count": len(values),
            "unmatched": sum(not each["documents"] for each in values),
        }
        draft.preview = head, outcome
    return draft.preview[1]


@route("GET", "/takedowns/check", Right.REMOVE, "takedown_preview.html")
def check_takedown(call: Call) -> Object:
    """The preview of a page's form or, if it has a fault, the form again."""
    draft = _DRAFTS.get(call.holder, name := call.text("draft"))
    page = {"draft": name, "form": draft.shown(), "made": draft.rule, "problem": None, "preview": None}
    try:
        return page if draft.rule else {**page, "preview": _previewed(call, draft)}
    except (InputError, RefusedError) as error:
        return {**page, "problem": in_words(error)}


def _after_confirming(result: Object) -> Redirect:
    if not result["rule"]:
        return Redirect("check_takedown", {"draft": result["draft"]}, result["problem"])
    notice = "The takedown is made, and entered in the signed history."
    if result["lifted_since"]:
        notice = "That form had been sent before, so nothing was changed. This is how the takedown stands now."
    return Redirect("takedown", {"rule": result["rule"]}, notice)


def _lifted_since(call: Call, rule: str | None) -> bool:
    return bool(rule and commits_of(call.view, "restore", setting=refs.RULE / rule))


def _seen_by_count(call: Call, asked: Object) -> str:
    """For a caller that gives only the preview's count. The same request from the same token has the same name."""
    lifts = [name for name, rule in call.view.refs_of(refs.RULE) if rule.get("lifted")]
    name = blob_id(encode([call.view.secret, call.holder.id, asked, lifts])).hex()[:12]
    if refs.RULE / name in call.view.refs:
        return f"{name}-{'0' * 24}"
    if (preview := remove(call.store, **asked, dry_run=True)).records != call.number("records"):
        reached = count(preview.records, "record")
        raise RefusedError(f"the takedown now reaches {reached}, unlike its preview: preview it again")
    return name + str(preview.seen)[12:]


@route("POST", "/takedowns/confirm", Right.REMOVE, redirect_to=_after_confirming, uploads=True)
def confirm_takedown(call: Call) -> Object:
    """`seen` is the preview's, or else `records` its count, so that nobody confirms more than they saw."""
    draft = _DRAFTS.get(call.holder, name) if (name := call.text("draft", "")) else None
    asked = {**draft.asked(), "exact": draft.form["exact"] or call.flag("exact")} if draft else _asked(call)
    if draft and draft.rule:
        return {"rule": draft.rule, "lifted_since": _lifted_since(call, draft.rule)}
    try:
        if asked["erase"] and call.text("confirm", "").lower() != "erase":
            raise InputError("an erasure cannot be undone: type the word erase to confirm it")
        removed = remove(call.store, **asked, seen=call.text("seen", "") or _seen_by_count(call, asked))
    except (InputError, RefusedError) as error:
        if g.api or not draft:
            raise
        words = in_words(error)
        return {"rule": None, "draft": name, "problem": f"{words[:1].upper()}{words[1:]}."}
    if draft:  # what it named may be erased now
        draft.rule = removed.rule
        draft.form = draft.form | dict.fromkeys(("values", *_TEXTS), "")
        draft.file, draft.added, draft.near, draft.preview = None, [], [], None
    return {**_outcome(removed), "lifted_since": _lifted_since(call, removed.rule)}
