"""The one search box. It takes a URL, a site, a section, a list, a name, an id or a passage."""

import re
import threading
from collections.abc import Iterator
from typing import Literal, NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.urls import normal_domain, split_url
from cas.query.groups import run_names
from cas.query.history import removal
from cas.query.matching import clean_values, match_values
from cas.query.quotations import Search, search_texts
from cas.query.standing import Sought, covers, erased_in_runs, erased_under
from cas.rights import rules
from cas.rights.gate import personal
from cas.store import documents
from cas.store.view import is_hex_id
from cas.web import access, listing, masking
from cas.web.kept import Kept
from cas.web.roles import Right
from cas.web.routes import LONGEST_FIELD, BusyError, Call, Redirect, route

_LONGEST_QUOTATION, _MIN_OVERLAP = 20_000, 0.5
_FEWEST_WORDS = 3  # of a passage
_MOST_NAMED = 100  # URLs and sites of a passage that are answered
_SHORTEST_PART = 3  # characters of a party's name that find it
_SHORTEST_ID = 12  # digits of an erased record; fewer might be a subject that matches by chance
_SMALL_SITE = 5000  # documents; finding a section reads them all, so on a larger site it must be asked for
_ADDRESS = re.compile(r"\W*(?:https?://|[\w-]+(?:\.[\w-]+)*\.[^\W\d]{2,}(?:[/:?]|\W*$))", re.IGNORECASE)


class _Scan(NamedTuple):
    text: str
    segments: int  # that the store had; while it has no more, the same text has no new match
    matches: dict[int, tuple[float, str | None]]  # by address: the overlap and the passage


_scans = Kept[_Scan]("paste the passage into the search box again")
_scanning = threading.Lock()  # a passage reads every text, so one at a time
_under_way: set[tuple[str, str]] = set()  # its token and its text


def _parties(call: Call) -> Iterator[tuple[str, str, str]]:
    """Each contract with its rights holder and, for governance, each takedown with its requester and reference."""
    view = call.view
    for name, grant in view.refs_of(refs.GRANT):
        yield "contract", name, view.note(grant["note"]).get("form", {}).get("rights_holder", "")
    for name, case in view.refs_of(refs.CASE) if call.may(Right.REMOVE) else ():
        asker: Object = dict(view.note(case["note"]))
        yield "takedown", name, ", ".join(asker[key] for key in ("requester", "reference") if asker.get(key))


def _named(call: Call, query: str) -> list[Object]:
    """The things that have this name, or a party with it in its name."""
    view = call.view
    source = view.index_keys.source(query)
    names = {
        "run": run_names(view),
        "snapshot": view.ref_names(refs.SNAPSHOT),
        "dataset": view.datasets(),
        "contract": view.ref_names(refs.GRANT),
    }
    wanted = query.casefold()
    found = [(kind, name) for kind, some in names.items() for name in some if name.casefold() == wanted]
    found += (("run", pin["run"]) for _, pin in view.refs_of(refs.PIN) if (pin["model"] or "").casefold() == wanted)
    parties = {
        (kind, name): party
        for kind, name, party in _parties(call)
        if party.casefold() == wanted or (len(wanted) >= _SHORTEST_PART and wanted in party.casefold())
    }
    found += [("source", source)] * (refs.SOURCE / source in view.refs)
    return [
        {"kind": kind, "name": name, "party": parties.get((kind, name))}
        | ({"time": removal(view, name)["time"]} if kind == "takedown" else {})
        for kind, name in dict.fromkeys([*found, *parties])
    ]


def _shape(query: str) -> Literal["record", "address", "list", "passage", "word"]:
    words = [word for word in query.split() if re.search(r"[^\W\d]", word)]
    addresses = sum(bool(_ADDRESS.match(word)) for word in words)
    if is_hex_id(query):
        return "record"
    if addresses and 2 * addresses >= len(words) > 1 and (addresses > 1 or _ADDRESS.match(words[-1])):
        return "list"
    if addresses and len(words) < _FEWEST_WORDS:
        return "address"
    if len(words) >= _FEWEST_WORDS or len(re.findall("[\u0e00-\u0eff\u2e80-\u9fff]", query)) > _FEWEST_WORDS:
        return "passage"
    return "address" if set(query) & set("/:.") and len(words) < 2 and "@" not in query else "word"


def _answer(query: str, kind: str | None = None, **more: object) -> Object:
    empty: Object = {"hits": [], "paging": None, "rules": [], "near": [], "named": [], "results": [], "takedowns": []}
    return {"q": query, "kind": kind, **empty, "holding": None, "site": None, "erased": None, "closed": False, **more}


def _standing(call: Call, kind: Sought, value: str, held: Members) -> Object:
    """The takedowns that cover a value, and what is known of its erased records.

    What a takedown named is for governance. Others learn only what it did to documents that they may look up.
    """
    view = call.view
    covering = [name for name, rule in rules.standing_rules(view) if covers(view, rule, kind, value)]
    erased = erased_under(view, kind, value, held)
    if not call.may(Right.REMOVE):
        visible = held - personal(view) if kind == "url" else held
        covering = [name for name in covering if view.members("rule", name).intersect(visible)]
        erased = erased if erased and erased["sure"] and not (kind == "url" and erased["personal"]) else None
    erasing = erased["rules"] if erased else []
    takedowns = [
        listing.takedown(call, name, held, erased=bool(erased and erased["attributed"]) and name in erasing)
        for name in dict.fromkeys([*covering, *erasing])
    ]
    return {"rules": covering, "erased": erased, "takedowns": takedowns}


def _of_site(call: Call, query: str, value: str) -> Object:
    view, domain = call.view, normal_domain(value)
    found = listing.holding(call, "site", domain) | {"erased_in_runs": erased_in_runs(view, domain)}
    held = view.lookup([view.index_keys.key("domain", domain)]) if view.ref_names(refs.RULE) else Members()
    return _answer(query, "domain", **found, **_standing(call, "domain", domain, held))


def _section(call: Call, normal: str, site: Members) -> Members:
    def shown(url: str) -> str:
        return split_url(url if call.may(Right.RAW) else masked_url(url))[1]

    return Members(at for at, entry in call.view.records(site) if shown(entry.record["url"]).startswith(normal))


def _of_url(call: Call, query: str, value: str) -> Object:
    view, (host, normal) = call.view, split_url(value)
    records = view.lookup([view.index_keys.key("domain", host)]) if host else Members()
    site, hidden = documents.among(view, records), Members() if call.may(Right.RAW) else personal(view)
    about = {"name": host, "documents": len(site), "unsearched": False} if site else None
    is_home = normal == f"{host}/"
    match = match_values(view, "url", [value])
    held = documents.originals(view, match.hits | match.named[0]) - hidden
    if is_home and host and "." in host and not held:
        return _of_site(call, query, host)
    closed = masking.is_closed(call, value)
    found = _answer(query, "url", site=about, closed=closed) | (
        {} if closed else _standing(call, "url", value, match.hits)
    )
    if not is_home:
        found["near"] = [{"url": url} for url in match.results(view, hidden)[0].near]
    if about and not (held or found["near"] or found["erased"]):
        about["unsearched"] = len(site) > _SMALL_SITE and not call.flag("section")
        if not about["unsearched"] and (held := _section(call, normal, site - hidden)):
            found["kind"] = "prefix"
    return found | listing.page_of(call, held)


def _addresses(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip(",;") for word in text.split() if _ADDRESS.match(word)))


def _result(call: Call, word: str) -> Object:
    """The answer for one value of a list."""
    result = {"q": word, "documents": 0, "near": 0, "erased": False, "closed": False, "error": None}
    try:
        kind, value = _cleaned(call, word)
    except InputError as error:
        return result | {"error": str(error)}
    match = match_values(call.view, kind, [value])
    hidden = personal(call.view) if kind == "url" and not call.may(Right.RAW) else Members()
    closed = kind == "url" and masking.is_closed(call, value)
    return result | {
        "documents": len(match.named[0] - hidden),
        "near": len(match.near[0] - hidden),
        "erased": not closed and bool(_standing(call, kind, value, match.hits)["erased"]),
        "closed": closed,
    }


def _of_list(call: Call, query: str) -> Object:
    chosen, pages = call.page(_addresses(query))
    return _answer(query, "list", results=[_result(call, each) for each in chosen], paging={**pages, "unit": "value"})


def _cleaned(call: Call, query: str) -> tuple[Literal["url", "domain"], str]:
    kind: Literal["url", "domain"] = "url" if set(query.rstrip(":?")) & set("/?:") else "domain"
    try:
        value, *others = clean_values(call.view, kind, masking.sought_url(call, query) if kind == "url" else query)
    except InputError as error:  # a search has no such option
        raise InputError(re.sub(r",? or\b[^:]*--exact", "", str(error))) from error
    if others:
        raise InputError(f"that is {len(others) + 1} values: put a space between them")
    return kind, value


@route("GET", "/search", Right.LOOK, "search.html")
def search(call: Call) -> Object:
    return _search(call) | {"any_erased": bool(call.view.erased)}


def _search(call: Call) -> Object:
    """A passage is only recognised here. Searching for it is signed and slow, so that takes a POST."""
    if not (query := call.text("q", "")):
        return _answer(query)
    view, shape = call.view, _shape(query)
    named = _named(call, query)
    if shape == "record":
        found = view.by_digest(query, "id") or (view.by_digest(query, "body") if call.may(Right.RAW) else {})
        if not found and len(query) >= _SHORTEST_ID and (gone := listing.erased_document(call, query))["erased"]:
            return _answer(query, "record", named=named, **gone, **listing.page_of(call, Members(), "record"))
        if found or not call.may(Right.RAW):
            return _answer(query, "record", named=named, **listing.page_of(call, union(found.values()), "record"))
    if shape == "list" or (shape == "passage" and _addresses(query) and not call.may(Right.PREVIEW)):
        return _of_list(call, query)
    if shape == "address":
        try:
            kind, value = _cleaned(call, query)
        except InputError:
            if not named:
                raise
        else:
            return (_of_url if kind == "url" else _of_site)(call, query, value) | {"named": named}
    # Whether someone is a data subject here is itself personal.
    subject = view.lookup([view.index_keys.subject(query)[:8]]) if call.may(Right.RAW) else Members()
    known = _standing(call, "subject", query, subject) if call.may(Right.RAW) else {}
    kind_found = (
        "subject" if subject or known.get("takedowns") else "passage" if shape == "passage" and not named else "name"
    )
    return _answer(query, kind_found, named=named, **known, **listing.page_of(call, documents.among(view, subject)))


@route("GET", "/site", Right.LOOK, "site.html")
def site(call: Call) -> Object:
    return _of_site(call, name := call.text("name"), name)


def _to_results(result: Object) -> Redirect:
    if result["found"]:
        return Redirect("quotation_results", {"found": result["found"]}, "")
    return Redirect("search", {"q": result["q"]}, "")


@route("POST", "/search", Right.LOOK, redirect_to=_to_results)
def search_anything(call: Call) -> Object:
    """The box is sent as a POST, so that a passage is not in the address that proxies log."""
    query = call.text("q", longest=_LONGEST_QUOTATION)
    if _shape(query) == "passage" and not _named(call, query):
        if call.may(Right.PREVIEW):
            return {"q": None, "found": _scan(call, query)}
        if not (query := " ".join(_addresses(query))):
            raise RefusedError("that is a passage, and your role may not search texts: search for a URL or a site")
    if len(query) > LONGEST_FIELD:
        raise InputError(
            f"the search box takes a list of up to {LONGEST_FIELD:,} characters: the preview of a takedown checks a"
            " longer one, and changes nothing"
        )
    return {"q": query, "found": None}


def _scan(call: Call, text: str) -> str:
    """The name under which the matches are kept. The same search, sent twice, runs once."""
    view, key = call.view, (call.holder.id, text)
    if not _scanning.acquire(blocking=key in _under_way):
        raise BusyError("another search for a passage is running: try again in a moment")
    try:
        _under_way.add(key)
        for name, each in _scans.of(call.holder).items():
            if (each.text, each.segments) == (text, len(view.roots)):
                return name
        found = search_texts(view, Search((text,), _MIN_OVERLAP), jobs=1)
        matches = {match.at: (match.overlap, match.passage) for match in found}
        if call.may(Right.RAW):
            with call.store.transaction("urgent") as transaction:
                access.enter(transaction, call.holder, "search", "Search all texts for a quotation")
        masked = masking.searchable(view, Members(matches))
        kept = {at: (overlap, passage if at in masked else None) for at, (overlap, passage) in matches.items()}
        return _scans.put(call.holder, _Scan(text, len(view.roots), kept))
    finally:
        _under_way.discard(key)
        _scanning.release()


def _matches(call: Call, name: str) -> Object:
    """A match reveals a text's words, so without raw access only masked texts count. That is judged at each showing."""
    view, (text, _, matches) = call.view, _scans.get(call.holder, name)
    live = Members(matches) - view.erased
    masked = masking.searchable(view, live)
    newest = documents.newest(view, live if call.may(Right.RAW) else masked)  # all versions of a document match
    chosen, pages = call.page([at for at in matches if at in newest])
    hits = [
        {**hit, "overlap": matches[at][0], "passage": matches[at][1] if at in masked else None}
        for at, hit in zip(chosen, listing.rows(call, chosen), strict=True)
    ]
    # A letter names what it is about, so the URLs and sites in a passage are answered too.
    results = [_result(call, each) for each in _addresses(text)[:_MOST_NAMED]]
    pages["unit"] = "document"
    return _answer("", "quotation", text=text, found=name, hits=hits, paging=pages, results=results)


@route("POST", "/search/quotation", Right.PREVIEW, redirect_to=_to_results)
def search_quotation(call: Call) -> Object:
    return _matches(call, _scan(call, call.text("text", longest=_LONGEST_QUOTATION)))


@route("GET", "/search/quotation", Right.PREVIEW, "search.html")
def quotation_results(call: Call) -> Object:
    return _matches(call, call.text("found"))
