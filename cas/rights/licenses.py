"""Licence names as SPDX ids, and what the common licences allow."""

import re
from functools import lru_cache
from typing import NamedTuple

MAX_LENGTH = 500  # of a name, a URL or an expression


class Terms(NamedTuple):
    open: bool
    commercial: bool
    redistribution: bool
    attribution: bool
    share_alike: bool
    derivatives: bool


def _terms(*, commercial: bool = True, credit: bool = True, alike: bool = False, derivatives: bool = True) -> Terms:
    return Terms(commercial and derivatives, commercial, True, credit, alike, derivatives)


# Patterns over lower-case ids. They are exact, as a relative may differ: BSD-3-Clause-No-Nuclear-License is not open.
_FAMILIES = {
    r"cc0-1\.0|cc-pdm-1\.0|cc-pddc|pddl-1\.0|unlicense|0bsd|mit-0|wtfpl|public-domain": _terms(credit=False),
    r"mit|isc|zlib|x11|ncsa|postgresql|bsd(-[1-4]-clause(-clear)?)?|apache-[\d.]+|bsl-1\.0|psf-2\.0|python-2\.0"
    r"|afl-[\d.]+|ecl-2\.0|artistic-2\.0|upl-1\.0|ms-pl|mulanpsl-2\.0|odc-by-1\.0|cdla-permissive-[\d.]+"
    r"|ogl-(uk|canada)-[\d.]+|etalab-2\.0|dl-de-by-2\.0": _terms(),
    r"([al]?gpl|gfdl)(-[\d.]+(-only|-or-later)?)?|(mpl|epl|eupl|osl|cddl|ofl|odbl|cdla-sharing)-[\d.]+": _terms(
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
    "c-uda": "C-UDA-1.0",
    **{name.lower(): f"LicenseRef-{name}" for name in ("BSD", "GPL", "LGPL", "AGPL", "GFDL", "OpenRAIL")},
}
_PHRASES = {
    "creative-commons": "cc",
    "open-data-commons": "odc",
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


@lru_cache(maxsize=4096)
def normalize(text: str) -> str | None:
    """The SPDX id or expression for an id, a common name, a dataset card's tag or a licence's URL."""
    text = text.strip()
    if not text or len(text) > MAX_LENGTH:
        return None
    lower = text.lower()
    if found := re.search(_CC_URL, lower):
        return {"zero": "CC0-1.0", "mark": "CC-PDM-1.0"}.get(found[4]) or _creative_commons(*found.group(1, 2, 3))
    if found := re.search(_OTHER_URL, lower):
        name = re.sub(r"(\.[a-z]{2})?\.(html|txt|php|json)$|/summary", "", found[1]).replace("1-0", "1.0")
        owner = "apache " if "apache.org" in found[0] else "odc " if name.startswith("by") else ""
        return _named(owner + name)
    return _spdx(text) or _named(lower)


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
    return words.replace("+", "or-later")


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
