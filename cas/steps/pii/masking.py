"""The one masker of text, URLs in text, and nested or JSON-encoded values.

The `pii` step uses it on documents. Exports, readers, reports and the server use it on whatever else they let out.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from cas.core.ids import ObjectId
from cas.core.records import StepVersion
from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.vocabulary import passed
from cas.steps.pii import code, fields, identifiers, scanning, secrets
from cas.steps.pii.scanning import Rule, Scanner, Span, column_name, disjoint, fold, map_values, replace, unescape
from cas.store.view import View

VERSION = "3"  # of the `pii` step
MASKED = identifiers.DIRECT | identifiers.INDIRECT

Scan = Callable[[str, str], list[Span]]  # of a column's name and a value

_USER = re.compile(r"((?<![a-z])[a-z\d]+://)([^\s/:@]*)(?::([^\s/@]*))?@")
# A password that was not escaped may hold any sign, so it runs to the `@` that a host follows.
_LOGIN = re.compile(
    r"^([A-Za-z][\w+]*://)[^\s/:@]*:(?!\d+[/?#])"
    r"(?:\S{1,200}?@(?=(?:[a-z\d-]+(?:\.[a-z\d-]+)+(?::\d+)?|[\w-]+:\d+|localhost)(?:[/?]|$))|[^\s/]*@)"
)
_VALUE = re.compile(r"(?<==)[^&;#]*")


def _is_nobody(user: re.Match[str]) -> bool:
    scheme, name, password = user.groups()
    if password:
        return secrets.is_placeholder(password)
    return name in ("git", "hg") or scheme.startswith(("abfs", "wasb")) or secrets.is_placeholder(name)


def _is_private(url: str) -> bool:
    """Whether masking takes more from it than placeholders, such as `user:password@` and `?key=YOUR_KEY`."""
    if (login := _LOGIN.match(url)) and login[0].count("@") > 1:
        return True
    if masked_url(url) == url:
        return False
    url = _USER.sub(lambda user: user[1] if _is_nobody(user) else user[0], url)
    url = _VALUE.sub(lambda value: "" if secrets.is_placeholder(value[0]) else value[0], url)
    return masked_url(url) != url


# In text, a URL ends at a template's placeholder, and at scripts that are written without spaces.
_INSIDE = r"""[^\x00- "'<>\\^`{|}()\[\]$\x{2000}-\x{10FFFF}]"""
_LAST = rf"(?:{_INSIDE[:-1]}.,;:!?*]|\({_INSIDE}*\)|\[{_INSIDE}*\])"
_URL = Rule(
    "url",
    r"(?:\b[A-Za-z][A-Za-z\d+]*://|[\w.-]+\.[a-z]{2,}/|[\w./-]*\?[\w%.\[\]-]+=)"
    rf"(?:(?:{_LAST}|[.,;:!?*]|\w['$]+)*{_LAST})",
    lambda hit: _is_private(hit.value),
)
RULES = (*identifiers.RULES, _URL, *fields.RULES)
_scanner = Scanner(RULES)

_ONE_URL = re.compile(r"[A-Za-z][A-Za-z\d+]*://\S+").fullmatch
_WHOLE_NUMBER = re.compile(r"(\+?\d{7,}+)\.0+").fullmatch  # as pandas writes a column of numbers with gaps
_LOOKS_LIKE_JSON = re.compile(r'\s*+[{\["]').match
_MEMBER = re.compile(r'"([^"\\]{1,60}+)\\*+"\s*+:\s*+(?:\\*+"([^"]{1,300}?)(?=\\*+")|(-?\d[\d.]*+))')
_THEN_ARGUMENTS = re.compile(rf'\\*",\s*\\*"(?:{"|".join(sorted(scanning.OF_A_TOOL))})\\*"').match
_PLACEHOLDER = r"\[[A-Z_]{2,12}\]"
_TOKEN = re.compile(rf'"(?:[^"\\]++|\\.)*+"?|(?:{_PLACEHOLDER}|[\w.+*-])++', re.S)
_LITERAL = re.compile(r"true|false|null|NaN|-?Infinity|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?").fullmatch


def labelled(scanner: Scanner, column: str, text: str) -> list[Span]:
    """Scan a value as if its column's name were a label before it, so that a `phone` column reads as "phone: ..."."""
    if not column:
        return scanner(text)
    shift = len(column) + 2
    whole = _WHOLE_NUMBER(text)
    found = scanner(f"{column.replace('_', ' ')}: {whole[1] if whole else text}")
    spans = [Span(kind, max(0, start - shift), end - shift) for kind, start, end in found if end > shift]
    if whole:
        return [span._replace(end=len(text)) for span in spans]
    if _ONE_URL(text) and masked_url(text) != text:  # its end is known, whatever it holds
        spans.append(Span("url", 0, len(text)))
    return spans


def _in_fields(scan: Scan, text: str, readers: set[str]) -> Iterable[Span]:
    for label, start, end, quoted in fields.find(text, readers):
        value = text[start:end]
        # In quotes, a value is taken whole. Without them, a word or a type may still be no value.
        quote = '"' if quoted or not re.search(r'[\s"]|^[A-Za-z_]+(?:\(\d+\))?$', value) else ""
        for kind, first, last in scan(column_name(label), quote + value + quote):
            yield Span(kind, max(start, start + first - len(quote)), min(end, start + last - len(quote)))


def spans_in(scan: Scan, column: str, text: str) -> list[Span]:
    """In a value that is itself JSON, each member is also scanned under its own name."""
    spans, label = scan(column, text), ""
    for member in _MEMBER.finditer(text) if _LOOKS_LIKE_JSON(text) else ():
        value, at = member[2] or member[3], max(member.start(2), member.start(3))
        name = scanning.TOOL if member[1] == "name" and _THEN_ARGUMENTS(text, member.end()) else column_name(member[1])
        found = scan(label or name if name in scanning.VALUES else name, value)
        spans += (Span(kind, at + start, at + end) for kind, start, end in found)
        label = column_name(value) if name in scanning.LABELS else label
    if readers := {span.kind for span in spans if span.kind in fields.READERS}:
        spans = [span for span in (*spans, *_in_fields(scan, text, readers)) if span.kind not in fields.READERS]
    return code.spare_python(text, spans) if spans else spans


def placeholders(text: str, spans: Iterable[Span], again: Callable[[str], str]) -> list[tuple[Span, str]]:
    """What replaces each identifier: its kind. A URL stays, masked, and `again` masks what else it holds."""
    edits = []
    for span in disjoint(span for span in spans if span.kind in MASKED):
        quote = code.quote_for(text, span)
        new = f"{quote}[{span.kind.upper()}]{quote}"
        if span.kind == "url":
            url = text[span.start : span.end]
            url = url if masked_url(url) != url and "\\" not in url else fold(unescape(url)[0])
            if (masked := masked_url(_LOGIN.sub(r"\1", url))) != url:
                new = again(masked)
        edits.append((span, new))
    return edits


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def _as_json(text: str) -> str:
    """JSON that masking has broken, with quotes around what were numbers; any other text as it is."""

    def quoted(token: re.Match[str]) -> str:
        if not token[0].startswith('"'):
            return token[0] if _LITERAL(token[0]) else f'"{token[0]}"'
        # The first version of the step took an escape's letter for the start of an address.
        string = re.sub(rf"(\\\\)|\\(?={_PLACEHOLDER})", lambda found: found[1] or " ", token[0])
        if re.search(_PLACEHOLDER, string) and _is_json(string) and _has_members(inner := json.loads(string)):
            return string if (new := _as_json(inner)) == inner else json.dumps(new)
        return string

    return new if (new := _TOKEN.sub(quoted, text)) == text or _is_json(new) else text


def _has_members(text: str) -> bool:
    return bool(_LOOKS_LIKE_JSON(text)) and '":' in text


def edited(text: str, edits: list[tuple[Span, str]]) -> str:
    """Apply the edits, so that what was valid JSON or YAML stays valid."""
    new = replace(text, [*code.quoted_scalars(text, edits), *edits] if edits else edits)
    return _as_json(new) if edits and _LOOKS_LIKE_JSON(text) and _is_json(text) else new


def _scan(column: str, text: str) -> list[Span]:
    return labelled(_scanner, column, text)


def find(text: str) -> list[Span]:
    """The identifiers that patterns find, in order and without overlaps."""
    return disjoint(spans_in(_scan, "", text))


def mask(text: str, column: str = "") -> str:
    """The text with each identifier that a pattern finds replaced by its kind, and each URL in it masked."""
    return edited(text, placeholders(text, spans_in(_scan, column, text), mask))


def mask_value(value: Any) -> Any:
    """A copy of nested data, with every value masked under the name of its column."""
    return map_values(value, lambda column, text: mask(text, column))


def outdated(view: View) -> Members:
    """The records that another version of the step masked. `catch_up` masks them again on delivery."""
    passes = view.within().values(passed("pii")).items()
    return union(of for step, of in passes if view.object(ObjectId[StepVersion].fromhex(step))["version"] != VERSION)


_UNLABELLED = re.compile(r'"(?i:values?)"|\[\["').search
_FLOAT = re.compile(r"\.0(?<=\d{7}\.0)").search


def _may_hide_more(encoded: str) -> bool:
    """Whether JSON needs to be masked value by value, which takes several times as long as one scan."""
    return bool("\\" in encoded or _UNLABELLED(encoded) or _FLOAT(encoded) or _scanner(encoded))


def repair_json(text: str) -> str:
    """Make a JSON-encoded value valid again, if version 1 broke it as it masked it."""
    return _as_json(text) if _has_members(text) and re.search(_PLACEHOLDER, text) else text


def _caught_up(column: str, text: str) -> str:
    return mask(repair_json(text), column)


def catch_up(text: str, *, encoded: bool = False) -> str:
    """An outdated record's text or, if `encoded`, its metadata or chat row, as today's version would mask it."""
    if not encoded:
        return _caught_up("", text)
    if not _may_hide_more(text):
        return text
    old = orjson.loads(text)
    return text if (new := map_values(old, _caught_up)) == old else orjson.dumps(new).decode()
