"""What a row's other columns say of its URL, fetch time and licence: at any depth, and inside strings of JSON.

A value under one of the usual names is used. One that only looks like a URL or a licence is not used, but its column
is reported, and if it may hold terms that bind the row, the row's licence becomes unknown.
"""

import ast
import base64
import json
import math
import re
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any

import orjson

from cas.core.urls import split_url
from cas.ingest.readers.item import Item
from cas.ingest.readers.splits import MAX_NESTING, PastLimit
from cas.rights import licenses

Row = dict[str, Any]

USUAL = {
    "url": ("url", "uri", "source_url"),
    "fetched_at": ("fetched_at", "fetch_time", "date_download", "warc_date", "crawl_date", "download_date"),
    "license": ("license", "licence"),
}
NO_VALUE = {"", "null", "none", "nan", "nat", "n/a", "na", "#n/a", "-"}
UNREAD = "(not read) "  # before a column's name, it stands for a licence that the column may state

_OWN_LICENSES = (*USUAL["license"], "licenses", "licences")
_READ = {  # the first that has a value counts
    "url": (
        *USUAL["url"],
        "warc_target_uri",
        "target_uri",
        "page_url",
        "canonical_url",
        "original_url",
        "permalink",
        "warc_url",
    ),
    "fetched_at": (*USUAL["fetched_at"], "date"),
    "license": (
        *(*_OWN_LICENSES, "detected_licenses", "max_stars_repo_licenses", "gha_license_id", "oa_license"),
        *("spdx", "spdx_id"),
        *(f"{word}_{part}" for word in USUAL["license"] for part in ("id", "name", "url")),
    ),
}
_FIELD_OF = {name: field for field, names in _READ.items() for name in names}
_RANK = {name: rank for names in _READ.values() for rank, name in enumerate(names)}
_NESTS = ("metadata", "meta", "warc_headers")
_LIKE_A_LICENSE = r"licen[cs](?:e|ing)|spdx|copyright|(?:^|_)rights(?:_|$)|terms_of_(?:use|service)|usage_terms"
_OTHER_LICENSES = r"driv|plate|_(?:number|no|key|date|expiry|holder)$|licensee"
_LIKE_A_PERSON = re.compile(
    r"(?:^|_)(?:e_?mail(?:_?address)?|phone(?:_?number)?|user_?name|screen_?name|(?:full|first|last)_name"
    r"|(?:user|customer|client|patient|member|employee|student|person|author|subject)_?id"
    r"|(?:customer|client|patient|member|employee|student|person)_?name)$"
)
_EMAIL = re.compile(r"(?:[^<>@]{0,80}<)?[^\s<>@/]{1,64}@[\w.-]{1,200}\.[^\W\d_]{2,24}>?")
_LINK = ("http://", "https://", "www.")
_TERMS = (
    *("CC BY", "CC-BY", "cc by", "cc-by", "CC_BY", "Creative Commons"),
    *("All rights reserved", "All Rights Reserved", "©", "Copyright ©", "Copyright (c)", "Copyright (C)"),
)
_NOTABLE = ("{", *_LINK, *_TERMS)  # starts of values that are examined whatever their column's name
_LARGEST_OPENED = 1 << 20  # characters
_MOST_REPORTED = 20
_PEOPLE_DEPTH = 4  # levels of objects

# A field, its column's path, its folded name or None where the value is not to be read as the field, and the value.
_Clue = tuple[str, str, str | None, Any]
_Terms = tuple[str, str | None, str]  # the last three, of a licence


def fold(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")


@lru_cache(maxsize=4096)
def _meaning(name: str) -> tuple[str, str] | None:
    """The field that a column's name suggests, or `nest`, and the name folded."""
    name = fold(name)
    if name in _NESTS:
        return "nest", name
    like_a_license = re.search(_LIKE_A_LICENSE, name) and not re.search(_OTHER_LICENSES, name)
    return (_FIELD_OF.get(name, "license"), name) if name in _FIELD_OF or like_a_license else None


@lru_cache(maxsize=64)
def _meanings(names: tuple[str, ...]) -> list[tuple[str, str, str]]:
    return [(name, *(_meaning(name) or ("", ""))) for name in names]


def suggests_field(name: str) -> bool:
    """Whether a column's name alone makes `search` examine it."""
    return name != "date" and _meaning(name) is not None


def any_notable(values: Iterable[Any]) -> bool:
    """Whether `search` would examine one of these plain values, whatever its column's name."""
    for value in values:  # noqa: SIM110  (it runs for each row, and a generator takes twice as long)
        if type(value) is str and value.startswith(_NOTABLE):
            return True
    return False


def as_object(value: Any) -> Row | None:
    """An object, also where it is written as JSON, as Python prints it, or as the pairs of a Parquet map."""
    if type(value) is str and len(value) <= _LARGEST_OPENED and (text := value.lstrip()).startswith("{"):
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            value = _parsed_leniently(text)
    elif type(value) is list and all(type(pair) is list and len(pair) == 2 and type(pair[0]) is str for pair in value):
        value = dict(value)
    return value if type(value) is dict else None


def _parsed_leniently(text: str) -> Any:

    for parse in (json.loads, ast.literal_eval):
        unreadable = ValueError, TypeError, SyntaxError, MemoryError, RecursionError, PastLimit
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            return plain(parse(text))
    return None


def nested(row: Row) -> Row:
    """What a row's `metadata` and `meta` hold."""
    nests = (as_object(value) for name, value in row.items() if fold(name) in _NESTS)
    return {key: value for nest in nests if nest for key, value in nest.items()}


def _gather(row: Row, above: str, readable: bool, levels: int, found: list[_Clue]) -> None:
    for name, field, key in _meanings(tuple(row)):
        kind = type(value := row[name])
        if not field:
            if not (value.startswith(_NOTABLE) if kind is str else kind is dict or kind is list):
                continue
        elif value is None or (kind is str and len(value) < 8 and value.strip().lower() in NO_VALUE):
            continue
        if field == "fetched_at":
            if readable and (key != "date" or (above and "dump" in row)):  # beside `dump`, as datatrove writes it
                found.append((field, above + name, key, value))
        elif field == "license":
            if kind in (str, list, dict) or key in _OWN_LICENSES or (value is True and "copyright" in key):
                found.append((field, above + name, key if readable else None, value))
        elif field == "nest" or kind is dict:
            _look_inside(value, above + name, readable and field == "nest", levels - 1, found)
        elif kind is not str:
            if kind is list and value and type(value[0]) is str and value[0].startswith(_LINK):
                found.append(("url", above + name, None, value))
        elif value[:1] == "{":
            if "http" in value or "icen" in value or "CC" in value:
                _look_inside(value, above + name, False, levels - 1, found)
        elif not field and (value.startswith(_TERMS) or "creativecommons.org/" in value[:40]):
            found.append(("license", above + name, None, value))
        elif (field and readable) or value.startswith(_LINK):
            found.append(("url", above + name, key if readable else None, value))


def _look_inside(value: Any, path: str, readable: bool, levels: int, found: list[_Clue]) -> None:
    if levels and (inner := value if type(value) is dict else as_object(value)) is not None:
        _gather(inner, f"{path}.", readable, levels, found)
    elif type(value) in (str, list, dict):  # it cannot be parsed, so search its text
        text = value if type(value) is str else str(value)
        if re.search(r"(?i)licen[cs]es?\W{0,2}[:=]", text):
            found.append(("license", path, None, "terms that were not read"))
        if "http://" in text or "https://" in text:
            found.append(("url", path, None, text))


def license_text(value: Any) -> str:
    """A licence as one text: of a list, all its licences; of an object, its name."""
    if type(value) is list:
        return " AND ".join(dict.fromkeys(filter(None, map(license_text, value))))
    if type(value) is dict:
        names = (each for each in value.values() if type(each) is str and licenses.normalize(each))
        return " AND ".join(dict.fromkeys(names)) or (orjson.dumps(value).decode() if any(value.values()) else "")
    return "" if value is None else str(value).strip()


def search(item: Item, row: Row, named: Collection[str], unused: dict[str, str]) -> Row:
    """The values that `row` has for fields that the user has not named. Adds look-alike columns to `unused`."""
    clues: list[_Clue] = []
    _gather(row, "", True, MAX_NESTING, clues)
    values: Row = {}
    if not clues:
        return values
    ranks: dict[str, int] = {}
    terms: list[_Terms] = []
    for field, path, name, value in clues:
        if field in named:
            continue
        if field == "license":
            terms.append((path, name, value.strip() if type(value) is str else license_text(value)))
        elif (item.url if field == "url" else item.time) is not None:
            continue
        elif name in _RANK and (field not in ranks or _RANK[name] < ranks[field]):
            values[field], ranks[field] = value, _RANK[name]
    url = item.url or values.get("url")
    for field, path, name, value in () if "url" in named else clues:
        # Beside the row's own URL, only a column with a usual name for it, and another page, is worth naming.
        if field == "url" and path not in unused and (url is None or (name in _RANK and _differ(url, value))):
            _report(unused, "url", [path])
    if terms:
        values["license"], passed_over = _license(item.license, tuple(terms))
        if passed_over:
            _report(unused, "license", passed_over)
    return values


def note_people(row: Row, unused: dict[str, str], above: str = "") -> None:
    """Add to `unused` the columns that seem to say whose row this is, by their name or by an email address."""
    for name, value in row.items():
        opens = type(value) is dict or (not above and fold(name) in _NESTS)
        if opens and above.count(".") < _PEOPLE_DEPTH and (inner := as_object(value)) is not None:
            note_people(inner, unused, f"{above}{name}.")
            continue
        text = str(value).strip() if type(value) in (str, int) else ""
        if text.lower() not in NO_VALUE and (_LIKE_A_PERSON.search(fold(name)) or _EMAIL.fullmatch(text)):
            _report(unused, "subject", [above + name])


def _differ(url: str, other: str) -> bool:
    return url != other and split_url(url)[1] != split_url(other)[1]


def _report(unused: dict[str, str], field: str, paths: Iterable[str]) -> None:
    for path in paths:
        if path not in unused and list(unused.values()).count(field) < _MOST_REPORTED:
            unused[path] = field


@lru_cache(maxsize=64)  # most rows of a table have the same few
def _license(own: str | None, terms: tuple[_Terms, ...]) -> tuple[str | None, list[str]]:
    """The row's licence joined with any other terms that it states, and the columns that were not used.

    A column that only looks like a licence can add restrictions, but never gives permission.
    """
    terms = tuple(each for each in terms if each[2].lower() not in licenses.NO_LICENSE)
    stated = [own] if own and own.lower() not in licenses.NO_LICENSE else []
    if not stated and (read := [(_RANK[name], text) for _, name, text in terms if name in _RANK]):
        stated.append(min(read, key=itemgetter(0))[1])
    passed_over: list[str] = []
    for path, name, text in terms:
        if text in stated:
            continue
        spdx = licenses.normalize(text)
        if stated and (spdx or name in _OWN_LICENSES):
            same = spdx and licenses.terms(spdx) == licenses.terms(licenses.normalize(stated[0]) or "")
            stated += [] if same else [text]
            continue
        passed_over.append(path)
        if not stated or licenses.is_limiting(text.replace("_", " ")):
            return UNREAD + path, passed_over
    return " AND ".join(stated) or None, passed_over


def plain(value: Any, levels: int = MAX_NESTING) -> Any:
    """A value that strict JSON can hold: no NaN, lone surrogate, huge integer, date or bytes."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict | list | tuple):
        if not levels:
            raise PastLimit("nested_too_deep")
        if isinstance(value, dict):
            return {plain(str(key)): plain(inner, levels - 1) for key, inner in value.items()}
        return [plain(inner, levels - 1) for inner in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and -(2**63) <= value < 2**64):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
