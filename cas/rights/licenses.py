"""Licence names as SPDX ids, and what the common licences allow."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

MAX_LENGTH = 500  # of a name, a URL or an expression
NO_LICENSE = frozenset({"", "unknown", "none", "null", "n/a", "na", "nan", "-", "unspecified", "noassertion", "[]"})


class Terms(NamedTuple):
    open: bool
    commercial: bool
    redistribution: bool
    attribution: bool
    share_alike: bool
    derivatives: bool


def _terms(*, commercial: bool = True, credit: bool = True, alike: bool = False, derivatives: bool = True) -> Terms:
    return Terms(commercial and derivatives, commercial, True, credit, alike, derivatives)


# Patterns over lower-case ids. They match whole ids, as variants differ: BSD-3-Clause-No-Nuclear-License is not open.
_FAMILIES = {
    r"cc0-1\.0|cc-pdm-1\.0|cc-pddc|pddl-1\.0|unlicense|0bsd|mit-0|wtfpl|public-domain": _terms(credit=False),
    r"mit|isc|zlib|x11|ncsa|postgresql|bsd(-[1-4]-clause(-clear)?)?|apache-[\d.]+|bsl-1\.0|psf-2\.0|python-2\.0"
    r"|afl-[\d.]+|ecl-2\.0|artistic-2\.0|upl-1\.0|ms-pl|mulanpsl-2\.0|odc-by-1\.0|cdla-permissive-[\d.]+"
    r"|ogl-(uk|canada)-[\d.]+|opl-uk-3\.0|zpl-2\.[01]|blueoak-1\.0\.0|etalab-2\.0|dl-de-by-2\.0": _terms(),
    r"([al]?gpl|gfdl)(-[\d.]+(-only|-or-later)?)?|(mpl|epl|eupl|osl|cddl|ofl|odbl|cdla-sharing)-[\d.]+|ms-rl": _terms(
        alike=True
    ),
    r"polyform-noncommercial-1\.0\.0": _terms(commercial=False),
}

# Keys are as `_words` spells them. A name that gives no version has no SPDX id, so it gets a LicenseRef.
_NAMES = {
    "cc0": "CC0-1.0",
    "cc-0": "CC0-1.0",
    "cc-zero": "CC0-1.0",
    "public-domain-mark": "CC-PDM-1.0",
    "pdm": "CC-PDM-1.0",
    "public-domain": "LicenseRef-Public-Domain",
    "odc-by": "ODC-By-1.0",
    "odc-odbl": "ODbL-1.0",
    "odbl": "ODbL-1.0",
    "open-database": "ODbL-1.0",
    "odc-pddl": "PDDL-1.0",
    "pddl": "PDDL-1.0",
    "apache": "Apache-2.0",
    "apache-software": "Apache-2.0",
    "expat": "MIT",
    "boost-software": "BSL-1.0",
    "new-bsd": "BSD-3-Clause",
    "3-clause-bsd": "BSD-3-Clause",
    "simplified-bsd": "BSD-2-Clause",
    "2-clause-bsd": "BSD-2-Clause",
    "open-parliament": "OPL-UK-3.0",
    "c-uda": "C-UDA-1.0",
    **{name.lower(): f"LicenseRef-{name}" for name in ("BSD", "GPL", "LGPL", "AGPL", "GFDL", "OpenRAIL")},
}
_PHRASES = {
    "creative-commons": "cc",
    "open-data-commons": "odc",
    "community-data-agreement": "cdla",
    "^ccby(nc)?(sa|nd)?$": r"cc-by-\1-\2",
    "attribution": "by",
    "non-?commercial": "nc",
    "share-?alike": "sa",
    "no-?deriv(ative-works|atives|s)": "nd",
    "affero-general-public": "agpl",
    "(lesser|library)-general-public": "lgpl",
    "general-public": "gpl",
    "free-documentation|(?<!g)fdl": "gfdl",
    "mozilla-public": "mpl",
    "eclipse-public": "epl",
}
_FILLER = frozenset({"the", "gnu", "license", "licence", "version", "v", "international", "unported", "universal"})
_CC = r"(by(?:-nc)?(?:-sa|-nd)?|by-nd-nc)"
_CC_URL = (
    rf"(?:^|//)(?:www\.)?creativecommons\.org/(?:licenses/{_CC}(?![\w-])(?:/(\d\.\d)(?:/([a-z]{{2,3}})\b)?)?"
    r"|publicdomain/(zero|mark)/)"
)
_OTHER_URL = (
    r"(?:^|//)(?:www\.)?(?:(?:opensource\.org|spdx\.org|choosealicense\.com|gnu\.org)/(?:licenses?|copyleft)"
    r"(?:/old-licenses)?|apache\.org/licenses|mozilla\.org(?:/en-us)?(?=/mpl)|opendatacommons\.org/licenses)/([^?#]+)"
)
_STEWARDS = r"//(?:www\.)?(?:cdla\.(?:dev|io)|parliament\.uk)/"  # their addresses do not spell the licence's name
_URL = r"(?:(?:https?:)?//|\b(?:www\.)?creativecommons\.org/)[^\s\"'<>,;|+()\[\]]+"
_BETWEEN = r"[,;|\n]| (?:and|AND|&|\+) "
_LIMITING = (
    r"\b(?:nc|nd|no|not|non|only|except|excluding|reserved|research|academic|personal|other)\b"
    r"|commercial|prohibit|restrict|proprietary|(?-i: AND )"
)


@lru_cache(maxsize=4096)
def normalize(text: str) -> str | None:
    """The SPDX id or expression for an id, a common name, a dataset card's tag, a licence's URL, or a list of them.

    A list does not say which of its licences applies, so all do.
    """
    text = text.strip()
    if not text or len(text) > MAX_LENGTH:
        return None
    has_url = re.search(_URL, text, re.I)
    if not has_url and (found := _spdx(text) or _named(text.lower())):
        return found
    parts = [part.strip(" []'\"") for part in re.split(_BETWEEN, text)]
    if parts != [text] and all(listed := list(map(normalize, parts))):
        return all_of(filter(None, listed))
    if (choices := re.split(" or | OR ", text))[1:] and all(listed := list(map(normalize, choices))):
        return " OR ".join(filter(None, listed))
    return _with_urls(text) if has_url else None


def all_of(expressions: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(expressions))
    return " AND ".join(f"({each})" if " OR " in each and distinct[1:] else each for each in distinct)


def is_limiting(words: str) -> bool:
    """Whether words that name no licence may restrict use."""
    return re.search(_LIMITING, words, re.I) is not None


def _with_urls(text: str) -> str | None:
    """Every licence that a text links to; None if they allow commercial use but the text may add conditions."""
    linked = [_linked(url.lower()) for url in re.findall(_URL, text, re.I)]
    words = re.sub(_URL, " ", text, flags=re.I)
    if not (spdx := all_of(filter(None, linked))):
        return _named(words.lower()) if len(linked) == 1 and re.search(_STEWARDS, text, re.I) else None
    if named := _named(words.lower()):
        spdx = spdx if terms(named) == terms(spdx) else all_of([named, spdx])
    unread = not all(linked) or (not named and is_limiting(words))
    return None if unread and (known := terms(spdx)) and known.commercial else spdx


def _linked(url: str) -> str | None:
    if found := list(re.finditer(_CC_URL, url)):
        public = {"zero": "CC0-1.0", "mark": "CC-PDM-1.0"}
        return all_of(public.get(each[4]) or _creative_commons(*each.group(1, 2, 3)) for each in found)
    if other := re.search(_OTHER_URL, url):
        name = re.sub(r"(\.[a-z]{2})?\.(html|txt|php|json)$|/summary", "", other[1]).replace("1-0", "1.0")
        owner = "apache " if "apache.org" in other[0] else "odc " if name.startswith("by") else ""
        return _named(owner + name)
    return None


def _spdx(expression: str) -> str | None:
    from packaging.licenses import canonicalize_license_expression

    try:
        return canonicalize_license_expression(expression)
    except ValueError:
        return None


def _creative_commons(elements: str, version: str | None, port: str | None) -> str:
    """SPDX lists few ports; the others take the id of the licence that they port."""
    name = "-".join(filter(None, ("CC", elements.replace("nd-nc", "nc-nd").upper(), version)))
    return (port and _spdx(f"{name}-{port}")) or _spdx(name) or f"LicenseRef-{name}"


def _words(name: str) -> str:
    name = re.sub(r"(?<=[a-z])v?(?=[1-9])", " ", name.replace("gplv", "gpl "))
    words = "-".join(word for word in re.findall(r"[^\W_]+(?:\.\d+)*|\+", name) if word not in _FILLER)
    for phrase, short in _PHRASES.items():
        words = re.sub(phrase, short, words)
    return re.sub("-+", "-", words).strip("-").replace("+", "or-later")


def _named(name: str) -> str | None:
    words = _words(name)
    if found := re.fullmatch(rf"cc-{_CC}(?:-(\d\.\d)(?:-(?!nc|nd|sa)([a-z]{{2,3}}))?)?", words):
        return _creative_commons(*found.group(1, 2, 3))
    dotted = re.sub(r"-(\d)(?=$|-only|-or-later)", r"-\1.0", words)
    return _spdx(words) or _spdx(dotted) or _NAMES.get(words) or _NAMES.get(words.removesuffix("-1.0"))


@lru_cache(maxsize=4096)
def terms(spdx: str) -> Terms | None:
    """What an id or an expression allows. AND binds to every part; OR takes the most generous known part."""
    expression = _spdx(spdx) if len(spdx) <= MAX_LENGTH else None
    if expression is None:
        return None
    tokens = re.findall(r"[()]|[^\s()]+", re.sub(r" WITH [^\s()]+", "", expression))
    return _any_of(tokens[::-1])


def is_open(spdx: str) -> bool:
    return bool((known := terms(spdx)) and known.open)


def _any_of(stack: list[str]) -> Terms | None:
    choices: list[list[Terms | None]] = [[]]
    while stack and (word := stack.pop()) != ")":
        if word == "OR":
            choices.append([])
        elif word != "AND":
            choices[-1].append(_any_of(stack) if word == "(" else _single(word))
    return max(
        filter(None, map(_all_of, choices)),
        key=lambda each: (each.commercial, each.derivatives, not each.share_alike, not each.attribution),
        default=None,
    )


def _all_of(parts: list[Terms | None]) -> Terms | None:
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    return _terms(
        commercial=all(part.commercial for part in known),
        credit=any(part.attribution for part in known),
        alike=any(part.share_alike for part in known),
        derivatives=all(part.derivatives for part in known),
    )


def _single(spdx: str) -> Terms | None:
    name = spdx.lower().removeprefix("licenseref-").removesuffix("+")
    if found := re.fullmatch(rf"cc-{_CC}(-\d\.\d(-[a-z]+)?)?", name):
        return _terms(commercial="nc" not in found[1], alike="sa" in found[1], derivatives="nd" not in found[1])
    return next((allowed for pattern, allowed in _FAMILIES.items() if re.fullmatch(pattern, name)), None)
