"""Find many patterns in one pass, in linear time, and replace what was found."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from unicodedata import decimal

import orjson

from cas.core.errors import InputError
from cas.steps.engine.base import Document

_CONTEXT_BYTES = 96
_LONG, _GROUP = 600, 14  # bytes from which a text is long, and rules that then share an automaton
# Every replacement is one character for one, so offsets into the folded text hold for the original.
_FOLDED = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys(map(ord, "\u00a0\u2009\u202f\u3000"), ord(" "))
    | dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2212"), ord("-"))
    | {ord("’"): ord("'")}
)
# Other scripts' digits come in runs of ten, and lie in these blocks.
_DIGITS = "".join(
    f"{chr(zero)}-{chr(zero + 9)}"
    for zero in (*range(0x660, 0x1C60, 2), *range(0xA620, 0xAC00, 16))
    if decimal(chr(zero), None) == 0
)
_FOLDABLE = re.compile(f"[{re.escape(''.join(map(chr, _FOLDED)))}{_DIGITS}]")
_LONG_DASH = re.compile(r"[ーｰ―](?<=\d.)(?=\d)")  # as a Japanese keyboard types a hyphen
# As JSON, Markdown and most programming languages write them, however many times the text was encoded.
_ESCAPE = re.compile(r'\\(?<!\\\\)\\*+(?:u([0-9A-Fa-f]{4})|(["/@._+-])|([bfnrt])|x([0-9A-Fa-f]{2}))')
# With HTML's numeric references. Two first characters make a search slower, so it is only for texts that have one.
_ESCAPE_OR_REFERENCE = re.compile(_ESCAPE.pattern + r"|&(?:amp;)*+#(?:0{0,6}[1-9]\d\d?|[xX]0{0,6}[0-9A-Fa-f]{2});")
# Beside one of these members, a `name` is a tool's and no person's.
TOOL, OF_A_TOOL = "tool_name", frozenset({"arguments", "parameters", "input_schema", "input", "tool_call_id"})
VALUES = ("value", "values")
LABELS = ("name", "key", "field", "label", "type")  # in an object with a `value`, the member that says what it is


class Span(NamedTuple):
    """Offsets count characters; `end` is exclusive."""

    kind: str
    start: int
    end: int


class Hit(NamedTuple):
    """A candidate, with a little of the text on each side in lower case."""

    before: str
    value: str
    after: str


class Rule(NamedTuple):
    """An RE2 pattern, whose one matching group (or else whole match) is the value, and a test of each candidate.

    RE2's word boundary is ASCII, so it also falls between a digit and a Chinese character.
    Repetitions are bounded or end the match, or else finding all matches would take quadratic time.
    """

    kind: str
    pattern: str
    check: Callable[[Hit], object] | None = None
    parts: Callable[[str], list[tuple[int, int]]] | None = None  # the stretches of the value to take, if not all
    cue: str = ""  # a short pattern that each match holds, so that a text without it is passed over


def fold(text: str) -> str:
    """Turn all digits, full-width forms, and typographic spaces and dashes into ASCII, keeping the length."""
    if text.isascii():
        return text
    position = 0
    # A text uses few of these, and replacing them one by one is many times faster than `translate`.
    while found := _FOLDABLE.search(text, position):
        text = text.replace(found[0], chr(_FOLDED.get(ord(found[0])) or ord("0") + decimal(found[0])))
        position = found.end()
    return _LONG_DASH.sub("-", text) if "ー" in text or "ｰ" in text or "―" in text else text


def has_references(text: str) -> bool:
    return "#" in text and ("&#" in text or "&amp;#" in text)


def unescape(text: str) -> tuple[str, Callable[[int], int]]:
    """The text with escapes undone, and the way from its offsets to those of the original."""
    places: list[int] = []
    shifts = [0]

    def undone(escape: re.Match[str]) -> str:
        places.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - 1)
        if escape[0][0] == "&":
            number = escape[0].partition("#")[2][:-1].lower()
            return chr(int(number[1:], 16) if number[0] == "x" else int(number))
        if code := escape[1] or escape[4]:
            return chr(int(code, 16))
        return escape[2] or (" " if escape[3] == "t" else "\n")

    pattern = _ESCAPE_OR_REFERENCE if has_references(text) else _ESCAPE
    return pattern.sub(undone, text), lambda at: at + shifts[bisect_left(places, at)]


def _automaton(patterns: list[str]) -> Any:
    import re2

    options = re2.Options()
    options.max_mem = 64 << 20  # a ceiling on the automaton's cache, which grows on demand
    automaton = re2.Set.SearchSet(options)
    for pattern in patterns:
        automaton.Add(pattern.encode())
    automaton.Compile()
    return automaton


class Scanner:
    """One pass tells which rules have a candidate; only those are then searched for."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._automata: dict[tuple[str, int], list[tuple[Any, list[int | str]]]] = {}
        self._patterns: dict[int, Any] = {}

    def _groups(self, cue: str, size: int) -> list[tuple[Any, list[int | str]]]:
        """The automata for a cue's rules, and what their patterns stand for: a rule's number, or another cue."""
        members: list[int | str] = [number for number, rule in enumerate(self._rules) if rule.cue == cue]
        members += () if cue else sorted({rule.cue for rule in self._rules} - {""})
        return [
            (_automaton([each if isinstance(each, str) else self._rules[each].pattern for each in group]), group)
            for group in (members[first : first + size] for first in range(0, len(members), size))
        ]

    def _candidates(self, encoded: bytes, cue: str = "") -> list[int]:
        """A short text's cost is in the calls. A long one's is in new states, of which small automata have fewer."""
        key = cue, len(self._rules) * 2 if len(encoded) < _LONG and not cue else _GROUP
        if key not in self._automata:
            self._automata[key] = self._groups(*key)
        numbers: list[int] = []
        for automaton, group in self._automata[key]:
            for place in automaton.Match(encoded) or ():
                found = group[place]
                numbers += self._candidates(encoded, found) if isinstance(found, str) else [found]
        return numbers

    def __call__(self, text: str) -> list[Span]:
        """The spans that pass their checks, rule by rule. They may overlap."""
        if "\\" not in text and not has_references(text):
            return self._spans(text)
        plain, offset = unescape(text)
        return [Span(kind, offset(start), offset(end)) for kind, start, end in self._spans(plain)]

    def _spans(self, text: str) -> list[Span]:
        encoded = fold(text).encode(errors="replace")
        spans: list[Span] = []
        for number in sorted(self._candidates(encoded)):
            spans += self._search(number, encoded)
        return spans

    def _search(self, number: int, encoded: bytes) -> Iterable[Span]:
        kind, source, check, parts, _ = self._rules[number]
        if number not in self._patterns:
            import re2

            self._patterns[number] = re2.compile(source.encode())
        pattern = self._patterns[number]
        byte_offset = offset = 0
        for match in pattern.finditer(encoded):
            start, end = match.span(match.lastindex or 0)
            value = encoded[start:end].decode()
            if check:
                before = encoded[max(0, start - _CONTEXT_BYTES) : start].decode(errors="ignore").lower()
                after = encoded[end : end + _CONTEXT_BYTES].decode(errors="ignore").lower()
                if not check(Hit(before, value, after)):
                    continue
            offset += len(encoded[byte_offset:start].decode())
            byte_offset = start
            for first, last in parts(value) if parts else [(0, len(value))]:
                yield Span(kind, offset + first, offset + last)


def disjoint(spans: Iterable[Span]) -> list[Span]:
    """Sort spans and unite those that overlap, under the kind of the one that starts first and is longest."""
    united: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if united and span.start < united[-1].end:
            united[-1] = united[-1]._replace(end=max(span.end, united[-1].end))
        else:
            united.append(span)
    return united


def replace(text: str, edits: Iterable[tuple[Span, str]]) -> str:
    """Put new text in place of each span. Of edits that overlap, the first covers both."""
    pieces = []
    position = 0
    for span, new in sorted(edits, key=lambda edit: (edit[0].start, -edit[0].end)):
        if span.start >= position:
            pieces += [text[position : span.start], new]
        position = max(position, span.end)
    return "".join([*pieces, text[position:]])


def content(document: Document) -> Any:
    """A chat row's parsed JSON, or else the text."""
    if not document.structured:
        return document.text
    try:
        return orjson.loads(document.body)
    except orjson.JSONDecodeError as error:
        raise InputError(f"{document.id} is a chat row but not valid JSON ({error}): add it again as text") from error


_MAY_IDENTIFY = re.compile(r"[@=]|\d\D?\d\D?\d\D?\d").search  # data used as a key, unlike a column's name
_IDENTIFIES = re.compile(r"(?:phone|mobile|fax|name|address)e?s?$").search  # a column whose name overrides labels


def map_values(value: Any, change: Callable[[str, str], str], column: str = "") -> Any:
    """Copy nested data, passing each value as text to `change`, with the name of its column in snake case.

    A number or a date keeps its type unless it is changed.
    """
    if isinstance(value, dict):
        mapped = {}
        for key, item in value.items():
            name = change("", key) if isinstance(key, str) and _MAY_IDENTIFY(key) else key
            while name != key and (name in mapped or name in value):  # two masked keys must not become one
                name += "_"
            inner = TOOL if key == "name" and not OF_A_TOOL.isdisjoint(value) else column_name(key)
            mapped[name] = map_values(item, change, _label(value, column) if inner in VALUES else inner)
        return mapped
    if isinstance(value, list) and all(map(_is_pair, value)) and not _IDENTIFIES(column):  # a map, as in Parquet
        return [
            type(pair)((map_values(pair[0], change, column), map_values(pair[1], change, column_name(pair[0]))))
            for pair in value
        ]
    if isinstance(value, list | tuple):
        return type(value)(map_values(item, change, column) for item in value)
    if value is None or isinstance(value, bool | bytes):
        return value
    old = str(value)
    new = change(column, old)
    return value if new == old else new


def _label(members: dict[Any, Any], column: str) -> str:
    """The column of an object's `value`: the one that another member names, or else the object's own."""
    named = {column_name(key): item for key, item in members.items() if _is_name(item) and not _IDENTIFIES(column)}
    return next((column_name(named[key]) for key in LABELS if key in named), column or "value")


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= 60 and value[:1].isalpha() and not _MAY_IDENTIFY(value)


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and _is_name(value[0])


@lru_cache(maxsize=1024)
def column_name(key: object) -> str:
    return re.sub(r"[ .-]|(?<=[a-z])(?=[A-Z])", "_", str(key).strip()).lower()
