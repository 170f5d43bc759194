"""What one response or file says of itself: a challenge, a licence, a reservation."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cas.core.media import HTML
from cas.rights import challenges, reservations
from cas.rights.declared import declared_license
from cas.rights.embedded import embedded_signals
from cas.rights.licenses import normalize
from cas.rights.markup import Page, Tag, quote
from cas.rights.reservations import RESERVED
from cas.rights.robots import canonical_path, token

VERSION = "1"  # recorded in findings; raise it whenever the same evidence could get another verdict
RSL = "application/rsl+xml"
MAX_RSL_LINKS = 8

_MEDIA = ("image/", "video/", "audio/", "application/pdf")
_FIELDS = {
    "tdm-reservation": ("tdmrep", reservations.tdm_reservation),
    "content-usage": ("content_usage", reservations.content_usage),
    "content-signal": ("content_signal", reservations.content_signal),
}
_HEADERS = frozenset({*_FIELDS, *challenges.HEADERS, "x-robots-tag", "link"})
_DIRECTIVES = ("max-snippet", "max-image-preview", "max-video-preview", "unavailable_after")
_LINK = re.compile(r'<([^<>]*+)>((?:"[^"]*+"|[^,<"])*+)')
_REL = re.compile(r';\s*+rel\s*+=\s*+("[^"]*+"|[^\s;]++)')
_LITERALS = (b"tdm-reservation", b"noai", b"rsl+xml", b"license", b"creativecommons.org/")


class Observation(NamedTuple):
    signal: str
    value: str
    evidence: str


def inspect(
    url: str | None,
    status: int | None,
    headers: Sequence[tuple[str, str]],
    body: bytes,
    media_type: str,
    agent: str | None,
) -> list[Observation]:
    """At most one observation of each signal, but for `rsl_link`. `agent` is the collector's token."""
    relevant = [header for header in headers if header[0].lower() in _HEADERS]
    found = list(_from_headers(url, relevant, media_type, agent)) if relevant else []
    if media_type in HTML:
        found += _from_page(url, status, body, agent)
    elif media_type.startswith(_MEDIA):
        found += map(Observation._make, embedded_signals(body, media_type))
    return _settle(found) if len(found) > 1 else found


def _settle(found: list[Observation]) -> list[Observation]:
    """The first of a signal stands, unless a later one reserves. In TDMRep the content overrides the header."""
    kept: dict[str, Observation] = {}
    for each in found:
        if each.signal not in kept or each.signal == "tdmrep" or kept[each.signal].value != each.value == RESERVED:
            kept[each.signal] = each
    kept.pop("rsl_link", None)
    links = {each.value: each for each in found if each.signal == "rsl_link"}
    return [*kept.values(), *list(links.values())[:MAX_RSL_LINKS]]


def absolute(base: str | None, reference: str) -> str | None:
    """A reference as a normalised HTTP URL without its fragment, if it is one."""
    import ada_url

    try:
        url = ada_url.join_url(base, reference) if base else ada_url.normalize_url(reference)
    except ValueError:
        return None
    return url.partition("#")[0] if url.startswith(("http://", "https://")) else None


def _from_headers(
    url: str | None, headers: list[tuple[str, str]], media_type: str, agent: str | None
) -> Iterator[Observation]:
    usage = []
    for name, field in headers:
        key = name.lower()
        if key == "link":
            yield from _links(url, field) if "license" in field.lower() else ()
        elif key == "x-robots-tag":
            if _says_noai(field, media_type, agent):
                yield Observation("noai", RESERVED, quote(f"{name}: {field}"))
        elif key in challenges.HEADERS:
            yield Observation("challenge", challenges.HEADERS[key], quote(f"{name}: {field}"))
        elif key == "content-usage":
            usage.append(field)
        elif value := _FIELDS[key][1](field):
            yield Observation(_FIELDS[key][0], value, quote(f"{name}: {field}"))
    # Repeated lines form one dictionary (RFC 9651 §4.2).
    if usage and (value := reservations.content_usage(", ".join(usage))):
        yield Observation("content_usage", value, quote(f"Content-Usage: {', '.join(usage)}"))


def _links(url: str | None, field: str) -> Iterator[Observation]:
    for link in _LINK.finditer(field):
        parameters = link[2].lower()
        if (rel := _REL.search(parameters)) and "license" in rel[1].strip('"').split():
            if RSL in parameters:
                if target := absolute(url, link[1]):
                    yield Observation("rsl_link", target, quote(f"Link: {link[0]}"))
            elif spdx := normalize(link[1]):
                yield Observation("license", spdx, quote(f"Link: {link[0]}"))


def _says_noai(field: str, media_type: str, agent: str | None) -> bool:
    """An `agent:` prefix covers the directives after it."""
    refusals = {"noai", "noimageai"} if media_type.startswith("image/") else {"noai"}
    ours = True
    for directive in field.lower().split(","):
        prefix, colon, rest = (part.strip() for part in directive.partition(":"))
        if colon and prefix not in _DIRECTIVES and prefix == token(prefix):
            ours, directive = prefix in ("*", token(agent)), rest
        if ours and refusals.intersection(directive.split()):
            return True
    return False


def _from_page(url: str | None, status: int | None, body: bytes, agent: str | None) -> Iterator[Observation]:
    page = Page(body)
    if blocked := challenges.challenge(page, status):
        yield Observation("challenge", *blocked)
    hits = page.find(*_LITERALS)
    if not hits:
        return
    # Many pages have JSON-LD; it is worth reading only on those that have the key.
    if any(page.lower.startswith(b'"license"', hit - 1) for hit in hits):
        hits = sorted(hits + page.find(b"ld+json"))
    tags = list(page.tags_at(hits))
    if declared := declared_license(page, tags):
        yield Observation("license", *declared)
    for tag in tags:
        if tag.name != "a" and (stated := _reservation(page, tag, url, agent)) and page.is_live(tag):
            yield stated


def _reservation(page: Page, tag: Tag, url: str | None, agent: str | None) -> Observation | None:
    if tag.name == "meta":
        name, content = (tag.get("name") or tag.get("http-equiv") or tag.get("property")).lower(), tag.get("content")
        if name == "tdm-reservation" and (value := reservations.tdm_reservation(content)):
            return Observation("tdmrep", value, page.source(tag))
        if name in ("robots", "x-robots-tag", token(agent)) and _says_noai(content, "text/html", agent):
            return Observation("noai", RESERVED, page.source(tag))
    elif tag.get("type").lower().startswith(RSL):
        if tag.name == "link" and "license" in tag.words("rel") and (target := absolute(url, tag.get("href"))):
            return Observation("rsl_link", target, page.source(tag))
        if tag.name == "script" and page.is_live(tag):
            return _inline_rsl(page.script(tag), url)
    return None


def _inline_rsl(document: bytes, url: str | None) -> Observation | None:
    statements = reservations.rsl_statements(document)
    if statements is None:
        return Observation("rsl", RESERVED, "inline RSL that cannot be read, which licenses nothing")
    parts = split_url(url or "")
    path = parts[1] if parts else "/"
    # An empty scope is this very page, so nothing is narrower.
    stated = reservations.narrowest([each._replace(pattern=each.pattern or f"{path}$") for each in statements], path)
    return Observation("rsl", str(stated.value), quote(stated.quote)) if stated else None


def split_url(url: str) -> tuple[str, str] | None:
    """An HTTP URL's site (scheme, host and port) and its path as patterns see it."""
    normal = absolute(None, url)
    if normal is None:
        return None
    scheme, _, authority, path = normal.split("/", 3)
    return f"{scheme}//{authority.rpartition('@')[2]}", canonical_path(f"/{path}")
