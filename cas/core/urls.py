"""The normal form of a URL: two URLs are one page if their normal forms are equal. docs/format.md defines it.

Rules and snapshots name the version of the form that they were made under, so version 1 is still computed for theirs.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin

from cas.core.errors import InputError
from cas.core.records import Record

NORMALISATION_VERSION = 2
LONGEST_HOST = 253  # RFC 1035
REDIRECTS = frozenset({301, 302, 303, 307, 308})

# Most URLs need no parser: every version of the form is host, path and a slash, and that is also their stem.
plain_url = re.compile(
    r"(?:https?://)?(?:www\.(?=[^./]+\.))?((?:(?!(?:m|mobile|amp|www)\.)[a-z0-9-]+\.)+[a-z]+)(?![^/])"
    r"((?:/(?!amp\b)[\w~-][\w~.-]*+(?<!\.))*)/?",
    re.A,
).fullmatch
_needs_no_escape = re.compile(r"[\w.~-]*", re.A).fullmatch
_compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)  # on first use: most commands need none of them
# What the parser leaves as it is: no capital or Punycode in the host, no dot segment, and nothing that it escapes.
_PARSED_QUERY, _PARSED_FRAGMENT = "[!$-&(-;=?-~]*+", "[!$-;=?-_a-~]*+"
_PARSED = (
    r"(?a)https?://((?:(?!xn--)[a-z0-9-]++\.)++[a-z]++)((?:/(?!\.|%2[eE])[\w~!$-.:;=@]*+)*+)"
    rf"(?:\?({_PARSED_QUERY}))?(?:#({_PARSED_FRAGMENT}))?"
)
_SCHEME_1 = r"[a-z][a-z0-9+.-]*://|(?:urn|dns|mailto|data|doi):"
_HOST = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\]"
_BROKEN_AUTHORITY = r"(?is)(?:\W*https?[:;/\\\s]{1,4}((?:[\w-]+\.)+\w+)[^/?#@]*)([/?#].*|)"
_TRACKERS = (
    r"(?i:utm_\w+|fbclid|gclid|gclsrc|dclid|gbraid|wbraid|msclkid|yclid|twclid|ttclid|igshid|mc_cid|mc_eid|_ga|_gl"
    r"|_hsenc|_hsmi|mkt_tok)"
)
_TRACKING = rf"{_TRACKERS}(?:=|$)"
_PLAIN_PAIR = r"[\w.~+-]++(?:=[\w.~+,:/-]++)?"  # every version of the form writes it as it is, or leaves it out
_PLAIN_QUERY = rf"(?a){_PLAIN_PAIR}(?:&{_PLAIN_PAIR})*+"
_UNSETTLED_1 = "%(?![89A-F][0-9A-F])[0-9a-fA-F]{2}"  # the escapes that version 1 may write differently
_IN_PATH = "!$&'()*+,;=:@"  # written as they are, with letters, digits and -._~
_IN_VALUE = "!$'()*,;=:@/?"
_IN_NAME = _IN_VALUE.replace("=", "")
_PUNCTUATION = ".,;:!?'\")]}>*…。，、；：！？）」”’»"
_MOBILE_LABELS = frozenset({"m", "mobile", "amp", "www"})
_AMP_CACHE = r"(?:[^/]+\.cdn\.ampproject\.org/[cv]|google\.[a-z.]+/amp)/(?:s/)?(?=[^/]+\.)"


class _Parts(NamedTuple):
    host: str
    port: str  # with its colon; empty for 80 and 443
    path: str
    query: str
    fragment: str


@lru_cache(maxsize=4)  # the forms of one URL are asked for in a row
def _parse(url: str) -> _Parts | None:
    """By the WHATWG URL standard; None if there is no host."""
    if found := _compiled(_PARSED).fullmatch(url):
        return _Parts(found[1], "", found[2] or "/", found[3] or "", found[4] or "")
    from ada_url import URL

    try:
        parsed = URL(url if re.match(_SCHEME_1, url, re.I) else f"http://{url.removeprefix('//')}")
    except ValueError:
        return None
    host = parsed.hostname.rstrip(".").lower()
    port = "" if parsed.port in ("", "80", "443") else f":{parsed.port}"
    return _Parts(host, port, parsed.pathname, parsed.search[1:], parsed.hash[1:]) if host else None


def _parts(url: str) -> _Parts | None:
    """A web address with a mangled scheme or port still has its host, by which a takedown must find it."""
    for text in (url, None):
        if text is None and (broken := re.fullmatch(_BROKEN_AUTHORITY, url)):
            text = f"http://{broken[1]}{broken[2]}"
        parts = _parse(text) if text else None
        if parts and parts.host not in ("http", "https") and _compiled(_HOST).fullmatch(parts.host):
            www = _compiled(r"(?:www\.(?=[^.]+\.))+").match(parts.host)
            return _Parts(parts.host[www.end() :], *parts[1:]) if www else parts
    return None


def _unwrapped(url: str) -> str:
    return url.strip().removeprefix("<").removesuffix(">")


def _decoded(text: str) -> str:
    return unicodedata.normalize("NFC", unquote(text, errors="surrogateescape"))


@cache
def _escapes(safe: str) -> list[str]:
    """How each byte is written."""
    return [quote(bytes([byte]), safe) for byte in range(256)]


def _escaped(text: str, safe: str) -> str:
    """With exactly the escapes that are needed."""
    if _needs_no_escape(text):
        return text
    return _decoded(text).encode(errors="surrogateescape").decode("latin-1").translate(_escapes(safe))


def _normal_path(path: str) -> str:
    if _compiled(r"(?a)[\w~!$&-/:;=@]*").fullmatch(path):
        return path
    return "/".join(_escaped(segment, _IN_PATH) for segment in path.split("/"))


def _untracked(query: str) -> list[str]:
    is_tracking = _compiled(_TRACKING).match
    return [pair for pair in query.split("&") if pair and not is_tracking(pair)] if query else []


def _normal_pairs(query: str) -> list[str]:
    """In the order given. A page that is copied from HTML has `&amp;` between them."""
    pairs, is_tracking = [], _compiled(_TRACKING).match
    for pair in _compiled("&(?:amp(?:;|%3[Bb]))*").split(query.replace("+", " ")) if query else ():
        name, equals, value = pair.partition("=")
        name = _escaped(name, _IN_NAME)
        if (name or value) and not is_tracking(name):
            pairs.append(f"{name}{equals}{_escaped(value, _IN_VALUE)}".replace("%20", "+"))
    return pairs


def _without_empty_value(pair: str) -> str:
    name, _, value = pair.partition("=")
    return pair if value else name


def _normal_route(fragment: str) -> str:
    """`#!` and `#/` fragments name pages of their own; any other names a place on the page."""
    route = _escaped(fragment, _IN_PATH + "/?").rstrip("/") if fragment else ""
    return f"#{route}" if route[1:] and route[0] in "!/" else ""


def _normal(parts: _Parts, *, ordered: bool = True) -> str:
    pairs = _normal_pairs(parts.query)
    query = "&".join(sorted(map(_without_empty_value, pairs)) if ordered else pairs)
    path = _normal_path(parts.path).rstrip("/")
    return f"{parts.host}{parts.port}{path}/{query and '?'}{query}{_normal_route(parts.fragment)}"


def _one_escape(match: re.Match[str]) -> str:
    character = chr(int(match[0][1:], 16))
    return character if _needs_no_escape(character) else match[0].upper()


def _parts_1(url: str) -> _Parts | None:
    """Version 1 decodes only the escapes of unreserved characters, and keeps the order of parameters."""
    if not (parts := _parse(url)):
        return None
    host = parts.host[4:] if parts.host.startswith("www.") and parts.host.count(".") > 1 else parts.host
    query = "&".join(_untracked(parts.query))
    path, query = parts.path, query and f"?{query}"
    if "%" in path + query:
        path, query = (_compiled(_UNSETTLED_1).sub(_one_escape, text) for text in (path, query))
    return _Parts(host, parts.port, path, query, "")


def _plain_with_query(url: str) -> tuple[str, str, list[str]] | None:
    """For a plain URL with plain parameters, which needs no parser either: its host, its stem and those that count."""
    page, _, query = url.partition("?")
    if query and _compiled(_PLAIN_QUERY).fullmatch(query) and (plain := plain_url(page)) and "xn--" not in plain[1]:
        return plain[1], f"{plain[1]}{plain[2]}/", _untracked(query)
    return None


def _with_query(stem: str, pairs: list[str]) -> str:
    return f"{stem}?{'&'.join(pairs)}" if pairs else stem


def split_url(url: str, version: int = NORMALISATION_VERSION) -> tuple[str | None, str]:
    """A URL's host and normal form. Text that has no host is its own normal form."""
    if plain := plain_url(url):
        return plain[1], f"{plain[1]}{plain[2]}/"
    if queried := _plain_with_query(url):
        host, stem, pairs = queried
        return host, _with_query(stem, pairs if version == 1 else sorted(pairs))
    return _split_parsed(url, version)


def every_form(url: str) -> tuple[str | None, str, str, str | None, str]:
    """A URL's host, normal form and stem, and its host and normal form under version 1."""
    if queried := _plain_with_query(url):
        name, stem, pairs = queried
        return name, _with_query(stem, sorted(pairs)), stem, name, _with_query(stem, pairs)
    split = split_url if plain_url(url) else _split_parsed
    host, normal = split(url, NORMALISATION_VERSION)
    return host, normal, stem_of(normal) if host else normal, *split(url, 1)


def _split_parsed(url: str, version: int) -> tuple[str | None, str]:
    url = _unwrapped(url)
    if version == 1:
        # A host that the parser refuses, such as bad Punycode, counted if the URL was otherwise plain.
        simple = r"(?:https?://)?(?:www\.(?=[^./]+\.))?((?:[a-z0-9-]+\.)+[a-z]+)(?![^/])((?:/[\w~-][\w~.-]*)*)/?"
        if parts := _parts_1(url):
            return parts.host, f"{parts.host}{parts.port}{parts.path.rstrip('/')}/{parts.query}"
        if plain := re.fullmatch(simple, url, re.A):
            return plain[1], f"{plain[1]}{plain[2]}/"
    elif parts := _parts(url):
        return parts.host, _normal(parts)
    return None, url


def is_normal(kind: str, value: str, version: int) -> bool:
    """Whether a `url` or `domain` is written as its normal form. It takes no parser, so any checker can do the same."""
    found = re.fullmatch(rf"({_HOST})(?:(:[1-9]\d*|:0)?((?:/[^?#]*[^/?#])?)/(?:\?([^#]+))?(#.+)?)?", value, re.A)
    if not found or (found[3] is None) != (kind == "domain"):
        return kind == "url" and bool(re.match("(?i)urn:|doi:", value))
    host, port, path, query, route = (part or "" for part in found.groups())
    if port in (":80", ":443") or {".", ".."} & set(path.split("/")) or not re.fullmatch("[!-~]+", value):
        return False
    if version == 1:
        pairs, escapes = query.split("&") if query else [], re.findall("%[0-9a-fA-F]{2}", value)
        kept = all(pair and not re.match(_TRACKING, pair) for pair in pairs)
        single = not re.match(r"www\.(?!www\.)[^.]+\.", host)
        return kept and single and not route and all(each == re.sub(".+", _one_escape, each) for each in escapes)
    parts = _Parts(host, port, path, query, route[1:])
    return not re.match(r"www\.[^.]+\.", host) and (kind == "domain" or _normal(parts) == value)


def in_given_order(url: str) -> str:
    """The normal form with its parameters unsorted, which is how a prefix with a query reads it."""
    parts = _parts(_unwrapped(url)) if "?" in url else None
    return _normal(parts, ordered=False) if parts else split_url(url)[1]


def split_prefix(prefix: str, version: int = NORMALISATION_VERSION) -> tuple[str, str]:
    """A URL prefix's host, and the text that the normal forms under it start with."""
    parts = (_parts_1 if version == 1 else _parts)(prefix.strip().removesuffix("*"))
    if parts is None:
        raise InputError(f"{prefix!r} is not the start of a URL: give one such as https://example.org/blog/")
    if version == 1:
        rest = f"{parts.path.rstrip('/')}/{parts.query}" if parts.query else parts.path
    elif (whole := _normal(parts, ordered=False)).endswith("/") and not parts.fragment.startswith(("!", "/")):
        rest = _normal_path(parts.path)
    else:
        return parts.host, whole if "#" in whole or "?" in whole else f"{whole}#"
    return parts.host, f"{parts.host}{parts.port}{rest}"


def normal_domain(domain: str) -> str:
    text = domain.strip().removeprefix("*").removeprefix(".")
    parts = None if "@" in text else _parts(text)
    if parts is None or parts.path.strip("/") or _normal_pairs(parts.query) or not {".", ":"} & set(parts.host):
        raise InputError(f"{domain!r} is not a domain: give one such as example.org, or use a URL or prefix")
    return parts.host


@cache
def public_suffixes(**options: Any) -> Any:
    """The Public Suffix List. Parsing it takes longer than most commands."""
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(**options)


def host_suffixes(host: str, longest: int = LONGEST_HOST) -> list[str]:
    """The host and each domain above it, short of the top level. An IP address has none above it."""
    if host[-1].isdigit() and host.replace(".", "").isdigit():
        return [host]
    labels = host[-longest - 1 :].split(".")
    return [host, *(".".join(labels[start:]) for start in range(1, len(labels) - 1))]


def _unpunctuated(text: str) -> str:
    return _decoded(text).rstrip(_PUNCTUATION + "/")


def stem_of(normal: str) -> str:
    """What near pages share: the normal form less its parameters, a mobile or AMP host and trailing punctuation."""
    page, _, route = normal.partition("#")
    page = page.partition("?")[0]
    if not route and (plain := plain_url(page)) and page.startswith(plain[1]):
        return page
    host, _, path = page.partition("/")
    if cached := _compiled(_AMP_CACHE).match(f"{host}/{path}"):
        host, _, path = cached.string[cached.end() :].partition("/")
    labels = host.split(".")
    host = ".".join([*(label for label in labels[:-2] if label not in _MOBILE_LABELS), *labels[-2:]])
    path = quote(_unpunctuated(f"/{path}"), _IN_PATH + "/", errors="surrogateescape").removesuffix("/amp")
    return f"{host}{path}/{route and '#'}{route.rstrip(_PUNCTUATION)}"


def parameters_of(normal: str) -> dict[str, list[str]]:
    """Pages with one stem are near unless they give a parameter different values."""
    parameters: dict[str, list[str]] = {}
    for pair in filter(None, normal.partition("#")[0].partition("?")[2].split("&")):
        name, _, value = pair.partition("=")
        parameters.setdefault(name, []).append(_unpunctuated(value).replace("+", " "))
    return parameters


def redirect_of(record: Record) -> str | None:
    """Where a capture redirects to."""
    for name, value in record.get("headers", ()) if record.get("status") in REDIRECTS else ():
        if name.lower() == "location":
            try:
                return str(urljoin(record.get("url", ""), value.strip()))
            except ValueError:
                break
    return None


def without_credentials(url: str) -> str:
    """Less the user and password before its host. A URL in its path or query is part of the address, and stays."""
    return re.sub(r"^([^/]*//)[^/]*@", r"\1", url)
