"""The licence and holders that a licence file, or the header of a source file, states.

A licence file is recognised if it holds a known licence's text, and what else it says can restrict nothing.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from cas.rights import licenses

HEADER = 4096  # bytes at the start of a file
_NAME = re.compile(
    r"(?i)(?:(.+)[-_])?((?:un)?licen[cs]e|copying\d?)(?:[-._](.+?))??(?:\.(?:txt|md|rst|markdown))?"
).fullmatch
_SOURCE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|rb|php|java|cs|cpp|[ch]|sh|json|ya?ml|toml|xml|css|svg|png)$").search
_TAG = r"(?m)^(?:[^\w\"'`\n]|\"\"\"|'''|(?i:rem|dnl|c) )*SPDX-License-Identifier:[ \t]*(.*)"
_COMMENT_END = r"(?:[\s*/>#\-})]*(?:\*/|-->|\*\)|#>|#\}|-\}|\"\"\"|''').*|[\s*#]+)$"
_HOLDER = (
    r"(?im)^[^\w\n©(]*(?:SPDX-FileCopyrightText:|(?:portions )?copyright\b:?(?=[ \t]*(?:\(c\)|©|\d{4}|(?-i:[A-Z])))"
    r"|©|\(c\)(?= *\d{4}))(?:[ \t]*(?:\(c\)|©))?[ \t]*(.*)"
)
_NO_HOLDER = (
    r"(?i)[\[<{](?:year|yyyy|name|fullname|copyright)|^year\b"
    r"|^(?:holders?|owners?|notices?|and|or|law|licen[cs]e)\b|^\W*$"
)
_NOTICES = {
    r"under the apache license,? (?:version |v)?2": "Apache-2.0",
    r"terms of the mozilla public license,? (?:v\.|version) 2\.0": "MPL-2.0",
    r"terms of the eclipse public license,? (?:v\.? ?|version )?(?P<version>[12])\.0": "EPL",
    r"under the (?:terms of the )?mit licen[cs]e": "MIT",
    **{
        rf"under the terms of the gnu {kind}general public license.{{0,120}}?version (?P<version>\d(?:\.\d)?)": name
        for kind, name in (("", "GPL"), ("(?:lesser|library) ", "LGPL"), ("affero ", "AGPL"))
    },
}
_RESERVING = (
    r"proprietary (?:and|&) confidential|confidential (?:and|&) proprietary|unauthori[sz]ed (?:copying|use)"
    r"|non-? ?commercial|(?:no|not for) commercial|commons clause|business source license|(?:research|academic) "
    r"(?:use|purposes) only|(?:not|never) be used (?:to|for) train"
)
_RESTRICTING = re.compile(
    r"(?:non)?commercial\w*|prohibit\w*|restrict\w*|forbid\w*|proprietary|confidential|evil|militar\w+|train\w*"
    r"|ai|resell\w*|compet\w+|enterprise|academic|research|educational|personal|evaluation|only|unless|except\w*"
    r"|exclud\w+|cannot|never|must|shall|rider"
).fullmatch
_DENYING = (
    r"\b(?:not|no) (?:\w+ ){0,3}(?:used?|grant\w*|permi\w+|allow\w*|sell|sold|sale|right|cop[yi]\w*|\w*distribut\w+)\b"
)
_PREAMBLE = r"(?s)CREATIVE COMMONS CORPORATION IS NOT A LAW FIRM.{0,600}HEREUNDER\."
_RUN = 3  # words that are compared at a time
_PRESENT = 0.75  # the share of a licence's runs that a file must have
_MOST_OTHER = 120  # words beside the licences


class Stated(NamedTuple):
    license: str | None  # None: there are terms, and they are not recognised
    holders: tuple[str, ...]


def is_license_file(name: str) -> bool:
    """LICENSE.APACHE2 and mit-license.txt are; license.py and license-plate.jpg are not."""
    if not ("icen" in (lower := name.lower()) or "copying" in lower) or not (found := _NAME(name)) or _SOURCE(name):
        return False
    return found[2].isupper() or all(map(licenses.normalize, filter(None, found.group(1, 3))))


def holders_in(text: str) -> tuple[str, ...]:
    text = re.sub(r"(?im)^(copyright [\d\s(c)©,-]+?)\r?\n\s*(?=\w)(?!permission)", r"\1 ", text)
    lines = (re.sub(_COMMENT_END, "", line) for line in re.findall(_HOLDER, text))
    names = (re.sub(r"(?i)[\s,]*all rights reserved\.?", "", line).strip()[:200] for line in lines)
    return tuple(dict.fromkeys(name for name in names if not re.search(_NO_HOLDER, name)))[:10]


def header_license(head: str, *, notices: bool) -> str | None:
    """The terms in a file's first lines: its SPDX tags as they are written, else with `notices` a standard notice.

    "" stands for terms that are not recognised.
    """
    if "SPDX-License-Identifier" in head and (tags := re.findall(_TAG, head)):
        tags = [re.sub(_COMMENT_END, "", tag) for tag in tags]
        return licenses.all_of(tags) if all(map(licenses.normalize, tags)) else ""
    if not notices or not re.search("icens|ICENS|onfidential|ONFIDENTIAL|ommercial|uthori[sz]ed", head):
        return None
    comments = re.match(r"(?s)(?:\s+|/\*.*?(?:\*/|\Z)|<!--.*?-->|\"\"\".*?\"\"\"|(?:#|//|--|;|%|<\?php)[^\n]*)*+", head)
    return _notice(comments[0] if comments else "")


def _notice(text: str) -> str | None:
    plain = " ".join(re.sub(r"(?m)^\W+", " ", text.lower()).split())
    if re.search(_RESERVING, plain):
        return ""
    found = []
    for pattern, name in _NOTICES.items():
        if match := re.search(pattern, plain):
            later = "-or-later" if "GPL" in name and "any later version" in plain else ""
            version = f"-{float(match['version'])}{later}" if match.groupdict() else ""
            found.append(licenses.normalize(name + version) or "")
    return (licenses.all_of(found) if all(found) else "") if found else None


def _words(text: str) -> list[str]:
    text = re.sub(r"(?m)^\W*(?:\d{1,2}|[a-z]|[ivx]{2,4})[.)]\s|https?://\S+", " ", text.lower())
    return re.findall(r"[^\W_]+", text.replace("licenc", "licens").replace("non-infr", "noninfr"))


def _runs(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(_RUN)), strict=False)


class _Known(NamedTuple):
    spdx: str
    needed: frozenset[tuple[str, ...]]
    allowed: frozenset[tuple[str, ...]]  # with its appendix


@cache
def _known() -> list[_Known]:
    from identify.vendor.licenses import LICENSES  # the texts of choosealicense.com

    known = []
    for spdx, text in LICENSES:
        terms, _, appendix = text.partition("END OF TERMS AND CONDITIONS")
        if "Copyright" in terms[:200] and len(terms) < 2000:  # its title and holder vary
            terms = terms[terms.index("\n", terms.index("Copyright")) :]
        allowed = frozenset(_runs(_words(text)))
        known.append(_Known(spdx, frozenset(_runs(_words(terms))), allowed))
        if spdx == "MIT":
            bare = re.sub(r"(?s), subject to the following.*?of the Software\.", ".", terms)
            known.append(_Known("MIT-0", runs := frozenset(_runs(_words(bare))), runs))
        if spdx == "Apache-2.0":  # many files hold only the notice from its appendix
            known.append(_Known(spdx, frozenset(_runs(_words(appendix[appendix.index("Licensed under") :]))), allowed))
    return known


def read_license_file(text: str) -> Stated:
    spdx = _by_text(text) or _by_name(text)
    return Stated(spdx, tuple(name for name in holders_in(text) if not _of_the_licence(name)))


def _of_the_licence(holder: str) -> bool:
    return re.search(r"Free Software Foundation|Sam Hocevar|Perl Foundation|Lawrence Rosen", holder) is not None


def _by_text(text: str) -> str | None:
    words = _words(re.sub(_PREAMBLE, "", text))
    runs = list(_runs(words))
    present, left = set(runs), set(runs)
    candidates = [each for each in _known() if len(each.needed & present) >= _PRESENT * len(each.needed)]
    found: list[_Known] = []
    # Of licences that share most of their text, the one that explains most and lacks least comes first.
    for each in sorted(candidates, key=lambda each: len(each.needed - present) - len(each.needed & present)):
        if len(each.needed & left) > 0.3 * len(each.needed):
            found.append(each)
            left -= each.allowed
    if not found or any("sell" not in words and any("sell" in run for run in each.needed) for each in found):
        return None
    covered = {at + offset for at, run in enumerate(runs) if run not in left for offset in range(_RUN)}
    named = set(_words(" ".join(name for name in holders_in(text) if len(name.split()) < 15)))
    other = [word for at, word in enumerate(words) if at not in covered and word not in named]
    said = " ".join((*other, *holders_in(text))).lower()
    negations = (at for at, word in enumerate(words) if word in ("not", "no") and at not in covered)
    denied = any(re.match(_DENYING, " ".join(words[at : at + 5])) for at in negations)
    if denied or len(other) > _MOST_OTHER or any(map(_RESTRICTING, other)) or re.search(_RESERVING, said):
        return None
    return licenses.all_of(each.spdx for each in found)


def _by_name(text: str) -> str | None:
    """A file that only names its licence, or a licence that forbids commercial use and says so in its title."""
    lines = [line.strip(" #=*\t") for line in re.sub(_HOLDER, "", text).splitlines() if re.search(r"\w", line)]
    title = next(
        filter(None, (licenses.normalize(f"{start}{each}") for each in lines[:1] for start in ("", "CC "))), ""
    )
    if title and (terms := licenses.terms(title)) and not terms.commercial:
        return title
    if spdx := licenses.normalize(" ".join(lines).removeprefix("SPDX-License-Identifier:").rstrip(".")):
        return spdx
    return (_notice(text) or None) if _is_harmless(text) else None


def _is_harmless(text: str) -> bool:
    words = _words(text)
    return len(text) < 1500 and not any(map(_RESTRICTING, words)) and not re.search(_DENYING, " ".join(words))


def only_points(text: str, others: Iterable[str]) -> bool:
    """Whether a licence file only sends its reader to the others in its folder."""
    return _is_harmless(text) and ("dual" in _words(text) or any(name in text for name in others))
