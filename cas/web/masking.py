"""What may be shown of a record without raw access. Fields are chosen by name, so a new one stays hidden."""

import re
from functools import cache
from typing import Any

from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.urls import split_url, stem_of
from cas.query.previews import hidden_texts, start_of
from cas.query.requests import parse_request
from cas.query.show import Describer
from cas.rights.gate import been_through, personal
from cas.snapshots.snapshot import find_snapshot
from cas.steps.pii.masking import mask
from cas.store.view import View
from cas.takedown.redaction import subject_mask
from cas.web.roles import Right
from cas.web.routes import Call

_PLAIN_FIELDS = (
    "id kind url path row fetched_at status size type source vantage collector robots tdm license step parents"
    " eligible reasons snapshots commit role survivor findings"
).split()
# These name things of the store or its staff, or repeat what the caller asked. Links and forms need them whole.
_HANDLES = frozenset(
    "id head key commit parents survivor about record rule rules request name names snapshot snapshots used_in old new"
    " dataset datasets failed_in run runs author decided_by q text value of part found person".split()
)
_NAMES = frozenset({"path", "row"})  # of a document without a URL; either may name a person, which no pattern finds
_CLOSED = "[hidden]"
_PREVIEW = 3000  # characters
_MASKED_BYTES = 1 << 16  # far more than is shown, since half an identifier would not be recognised
_QUOTE = 300
_PLAIN_TYPES = ("text/plain", "text/markdown")


def outgoing(answer: Any, call: Call | None = None) -> Any:
    """An answer as it leaves for someone without raw access: every string is masked, and a URL as exports mask it.

    Reasons and commit messages also lose the subjects that rules and holds name.
    """
    subjects = cache(subject_mask)

    def copy(value: Any, key: str = "", operation: object = None) -> Any:
        if isinstance(value, dict):
            hidden = dict.fromkeys(_NAMES) if value.keys() >= _NAMES else {}
            return {name: copy(each, name, value.get("operation")) for name, each in value.items()} | hidden
        if isinstance(value, list | tuple):
            return [copy(each, key) for each in value]
        if not isinstance(value, str) or key in _HANDLES:
            return value
        if call and key in ("reason", "message"):
            return subjects(call.view)(mask(value), key == "reason" or operation in ("remove", "hold"))
        return masked_url(value) if key == "url" else mask(value)

    return copy(answer)


def sought_url(call: Call, url: str) -> str:
    """Without raw access a URL is looked up as exports print it, so that a hit confirms no guess at a masked part."""
    if call.may(Right.RAW):
        return url

    def known(value: str) -> bool:
        return _printed(value) == value and bool(call.view.lookup([call.view.index_keys.url(value)]))

    url, *others = parse_request("url", url, known, exact=True)
    if others:
        raise InputError(f"that is {len(others) + 1} values: give one at a time")
    return _printed(url)


def _printed(url: str) -> str:
    normal = split_url(url := masked_url(url))[1]  # a spelling can hide a number from the mask: /tel/./4155552671
    return url if (printed := masked_url(normal)) == normal else printed


def masked_text(call: Call, text: str) -> str:
    """Mask text that `outgoing` would miss: it is about to be cut short, or goes under a key in `_HANDLES`."""
    return text if call.may(Right.RAW) else mask(text)


def records(call: Call, members: Members) -> dict[int, Object]:
    """Describe records, by address. The body's digest is left out, since it would confirm a guess at the text."""
    describe, described = Describer(call.view, members), {}
    private = Members() if call.may(Right.RAW) else personal(call.view) & members
    for at, entry in call.view.records(members):
        shown = describe(at, entry)
        described[at] = {name: getattr(shown, name) for name in _PLAIN_FIELDS}
        if at in private:
            described[at]["url"] = _site_only(shown.url)
    return described


def _site_only(url: str | None) -> str | None:
    """A personal source's URL may name someone, which no pattern finds."""
    host = url and split_url(url)[0]
    return f"https://{host}/{_CLOSED}" if host else url and _CLOSED


def is_closed(call: Call, url: str) -> bool:
    """Whether an answer about this URL could confirm a guess at a name. That depends on its site alone."""
    view = call.view
    if call.may(Right.RAW) or not (private := personal(view)):
        return False
    return not (host := _main_host(url)) or view.lookup([view.index_keys.key("domain", host)]).intersect(private)


def _main_host(url: str) -> str | None:
    """A mobile or AMP host's pages are near the main one's."""
    host, normal = split_url(url)
    return re.split("[:/]", stem_of(normal))[0] if host and "." in host else None


def may_be_erased_name(call: Call, snapshot: str, url: str) -> bool:
    """Whether a proof could confirm a guess at an erased URL of a personal source, whose site is no longer known."""
    view = call.view
    if call.may(Right.RAW) or not (gone := personal(view) & view.erased) or view.lookup([view.index_keys.url(url)]):
        return False
    frozen, hosts = find_snapshot(view, snapshot), {_main_host(url), split_url(url)[0]}
    return frozen.members.intersect(gone) and any(frozen.lists(view, "domain", host) for host in hosts if host)


def selection(call: Call, where: str | None) -> str | None:
    """An expression that chose documents may name someone."""
    return where if where is None or call.may(Right.RAW) else _CLOSED


def change(call: Call, said: str) -> str:
    """A change of recipe, less its expressions."""
    return said if call.may(Right.RAW) else re.sub(r"\bwhere:? .*", "another selection", said, flags=re.DOTALL)


def evidence(call: Call, at: int, found: list[Object]) -> list[Object]:
    """Mask evidence, which quotes opt-out files, headers and tags. A personal source's quotes are left out."""
    hidden = not call.may(Right.RAW) and at in personal(call.view)
    return [
        {
            **each,
            "url": _site_only(each["url"]) if hidden else each["url"],
            "value": masked_text(call, each["value"]),
            "quote": "" if hidden else masked_text(call, each["quote"] or "")[:_QUOTE],
        }
        for each in found
    ]


def searchable(view: View, members: Members) -> Members:
    """Those whose stored text is masked already, so that a match tells nothing of what was masked."""
    masked = members & been_through(view, "pii") & view.found("format", "text")
    return masked - hidden_texts(view, masked)


def preview(view: View, at: int, line: Members, described: dict[int, Object]) -> Object:
    """Masked `text` of the record or of the version that `pii` made of it, else `why_not`.

    `line` is the record with its descendants, on which later steps leave their findings.
    """
    itself = Members([at])
    if at in view.members("store", "removed"):
        return {"text": None, "why_not": "It was removed, so its text does not leave the store."}
    scanned = line & been_through(view, "pii")
    refused_by_pii = union(of for value, of in view.values("dropped").items() if value.startswith("pii/"))
    if hidden_texts(view, itself | scanned) or line.intersect(refused_by_pii):
        return {"text": None, "why_not": "It was dropped, is past its term, or may hold sensitive personal data."}
    if ready := searchable(view, scanned):
        chosen = at if at in ready else ready.max()
    elif at in personal(view):
        return {"text": None, "why_not": "Its source holds personal data, which has not been masked yet."}
    else:  # patterns cannot see through markup or JSON escapes, so they are trusted on plain text only
        plain = [each for each, record in described.items() if each in line and record["type"] in _PLAIN_TYPES]
        if not (ready := (Members(plain) & view.found("format", "text")) - hidden_texts(view, line) - personal(view)):
            return {"text": None, "why_not": "It has no plain text yet, since none was extracted from the page."}
        chosen = ready.max()
    text = mask(start_of(view, chosen, _MASKED_BYTES))
    return {"text": text[:_PREVIEW], "cut": len(text) > _PREVIEW}
