"""Keep programs whole: masking changes their strings and comments, and never their syntax."""

import ast
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import ip_address

from cas.steps.pii.context import compiled
from cas.steps.pii.scanning import Span, replace

_Range = tuple[int, int]
_LARGEST = 2 << 20  # characters of Python that are parsed
_FENCED = r"(?ms)^[ \t]*```[\w+#-]*[ \t]*\r?\n(.*?)^[ \t]*```"
# `Ann (ann@example.org)` and a file of settings would parse too.
_ONLY_IN_PYTHON = r"(?m)^[ \t]*(?:import \w|from \S+ import |(?:async )?def |class |[\w.]+ = (?:[\w.]+\(|[\[{]))"
_LITERAL = (
    r"""(?s)#([^\n]*)|\"\"\"((?:\\.|[^\\])*?)\"\"\"|'''((?:\\.|[^\\])*?)'''|"((?:\\.|[^\\"])*+)"|'((?:\\.|[^\\'])*+)'"""
)
_STATEMENT = (
    r"(?m)^[ \t]*(?:(?:import|from|using|package|#include|def|class|func|fn|function) [\w.<{*\"]+(?: import .*"
    r"|[ (].*[:{;]|[:;>])?"
    r"|(?:(?:const|let|var|return|await) )?[\w.\[\]]+(?: [-+:]?= |\()[^\n]*[(){\[\];]|[^\n]*(?:\);|\) ?\{)"
    r"|(?:return|yield|raise|assert|(?:el)?if|while|for) [\w.\[\] ,=<>!+*-]{0,80}\w\([^\n]*\)(?::"
    r"|(?: [-+*/%<>=!]+ [\w.]+)*)"
    r"|(?:return |[\w.\[\]]+ [-+*]?= )[\w.\[\]()]+(?: [-+*/%] [\w.\[\]()]+)+|(?<=  |.\t)return [\w.]+)[ \t]*\r?$"
    # Code within a sentence, if it has a call or an operator.
    r"|(?<=`)(?=[^`\n]*?(?:\w[(\[]| [-+*=]=? |::|->))[\w$][^`\n]{1,200}+(?<! )(?=`(?!\w))"
)
_QUOTED_OR_COMMENT = r"""(?://|#|/\*)(.*)|"([^"]*)"|'([^']*)'|`([^`]*)`"""
# Lines such as "Phone: ..." would load too, so the first key is in lower case or has others under it.
_YAML = r"(?:\s*+(?:#.*+|---))*+\s*+(?:- )?(?:[a-z_][\w./-]*+:(?: .*+)?\r?\n|\w++:(?: .*+\n\w++:)*+\r?\n +[\w-])"
_NUMBER = r"\+?\d+(?:\.0)?"
_NAMED_NUMBER = r"(?i)(?:phone|mobile|tel|fax|card|ssn|passport|account|_id|pass|pwd|pin|secret)\w*[\"'\]]* ?[:=]=? ?\Z"


def _parses(text: str) -> bool:
    if len(text) > _LARGEST or not compiled(_ONLY_IN_PYTHON).search(text):
        return False
    with warnings.catch_warnings(action="ignore"):
        try:
            ast.parse(text.removeprefix("\ufeff"))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False
    return True


def _between(literals: str, text: str, start: int, end: int) -> Iterator[_Range]:
    """What lies around the insides of strings and comments, quotes included."""
    for found in compiled(literals).finditer(text, start, end):
        inside = found.span(found.lastindex or 0)
        yield start, inside[0]
        start = inside[1]
    yield start, end


@lru_cache(maxsize=1)
def _python_syntax(text: str) -> list[_Range]:
    """Of a text that is Python, or of its fenced blocks that are."""
    fenced = [block.span(1) for block in compiled(_FENCED).finditer(text)] if "```" in text else []
    blocks = [(0, len(text))] if _parses(text) else [block for block in fenced if _parses(text[slice(*block)])]
    return [part for block in blocks for part in _between(_LITERAL, text, *block)]


def syntax(text: str) -> list[_Range]:
    """The stretches that are a program's own words, in order. In languages other than Python, a line's form decides."""
    lines = (line.span() for line in compiled(_STATEMENT).finditer(text))
    exact = _python_syntax(text)
    if exact and exact[0][0] == 0:
        return exact
    guessed = (line for line in lines if not touched(exact, *line))
    return sorted([*exact, *(part for line in guessed for part in _between(_QUOTED_OR_COMMENT, text, *line))])


def touched(ranges: list[_Range], start: int, end: int) -> list[_Range]:
    first = bisect_right(ranges, start, key=lambda each: each[1])
    return ranges[first : bisect_right(ranges, end - 1, key=lambda each: each[0])]


def outside(ranges: list[_Range], text: str, span: Span) -> Iterator[Span]:
    """The parts of a span that lie outside the ranges."""
    start = span.start
    for first, last in [*touched(ranges, span.start, span.end), (span.end, span.end)]:
        if text[start:first].strip():
            yield Span(span.kind, start, first)
        start = last


def _is_local(text: str, span: Span) -> bool:
    """In a program, an address of a private network, or one kept for examples, is nobody's."""
    try:
        return span.kind == "ip" and not ip_address(text[span.start : span.end]).is_global
    except ValueError:  # it is written with escapes, or in other digits
        return False


def spare_python(text: str, spans: list[Span]) -> list[Span]:
    """The spans, as far as they lie in strings and comments. A number stays if its variable says what it is."""
    if not (ranges := _python_syntax(text)):
        return spans
    kept = []
    for span in spans:
        is_number = compiled(_NUMBER).fullmatch(text, span.start, span.end)
        if is_number and compiled(_NAMED_NUMBER).search(text, max(0, span.start - 40), span.start):
            kept.append(span)
        elif not (touched(ranges, span.start, span.start + 1) or _is_local(text, span)):
            kept += outside(ranges, text, span)
    return kept


def _in_brackets(before: str) -> bool:
    """The innermost open bracket is a program's, and no string is open."""
    bare = compiled(r"""'[^'\n]*'|"[^"\n]*\"""").sub("0", before)
    while (shorter := compiled(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}").sub("0", bare)) != bare:
        bare = shorter
    opened = r"""(?i)(?:\{|(?a:\w)[(\[]|(?:[=(\[]|\bvalues|\bin|0,|return)\s*[(\[])[^(\[{"'`]*\Z"""
    return bool(compiled(opened).search(bare))


def quote_for(text: str, span: Span) -> str:
    """The quote that a placeholder needs, if it stands for a number that is a value in a program, JSON or TOML."""
    if not compiled(_NUMBER).fullmatch(text, span.start, span.end):
        return ""
    lines = text[max(0, span.start - 400) : span.start]
    before = lines.rpartition("\n")[2]
    if member := compiled(r"""\w(\\*["']) ?: ?\Z""").search(before):
        return member[1] if compiled(r"\s*[,}]").match(text, span.end) else ""
    if touched(_python_syntax(text), span.start, span.end):
        return '"'
    if compiled(r"(?i)\b(?:where|set|and|or) [\w.]+ ?= ?\Z").search(before):
        return "'" if compiled(r"(?i)\b(?:select|update|delete)\b").search(lines) and '"' not in before else ""
    if compiled(r"[:=,(\[{]\s*\Z").search(lines) and compiled(r"\s*[,)\]}]").match(text, span.end):
        is_member = compiled(r"\s*\w+: ").fullmatch(before) and compiled(r",\r?\n\s*(?:\}|\w+: )").match(text, span.end)
        if is_member or _in_brackets(lines):
            return "'" if compiled(r"(?i)\b(?:values|in)\s*\(").search(lines) else '"'
    if compiled(r"(?:=>|[=!]=|\breturn|\w [-+*]) \Z").search(before) and compiled(r";|\) ?[{;:]|,\r?(?:\n|$)").match(
        text, span.end
    ):
        return '"'
    assigned = compiled(r"\s*(?:[\w.$*-]+ ){0,4}[\w.$-]+ *:?= *").fullmatch(before)
    return '"' if assigned and compiled(r"(?m)[;,]?[ \r]*(?:$|#|//)").match(text, span.end) else ""


def _plain_scalars(text: str) -> list[tuple[int, int, bool]]:
    """The values without quotes of a text that is YAML, and whether each stands in brackets."""
    import yaml

    scalars, flows = [], [False]
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                flows.append(bool(event.flow_style))
            elif isinstance(event, yaml.CollectionEndEvent):
                flows.pop()
            elif isinstance(event, yaml.ScalarEvent) and not event.style and event.end_mark:
                end = event.end_mark.index
                if event.value and text.endswith(event.value, 0, end):
                    scalars.append((end - len(event.value), end, flows[-1]))
    except (yaml.YAMLError, RecursionError):
        return []
    return scalars


def quoted_scalars(text: str, edits: list[tuple[Span, str]]) -> Iterator[tuple[Span, str]]:
    """Edits that put quotes around each YAML value that a placeholder's brackets would break."""
    fenced = [block.span(1) for block in compiled(_FENCED).finditer(text)] if "```" in text else []
    edits = sorted(edits, key=lambda edit: edit[0].start)
    for first, last in [(0, len(text)), *fenced]:
        if last - first > _LARGEST // 8 or not compiled(_YAML).match(text, first, last):
            continue
        for start, end, in_brackets in _plain_scalars(text[first:last]):
            start, end = first + start, first + end
            within = edits[slice(*(bisect_right(edits, at - 1, key=lambda edit: edit[0].start) for at in (start, end)))]
            own = [(Span(kind, at - start, to - start), new) for (kind, at, to), new in within]
            new = replace(text[start:end], own)
            is_whole = compiled(r"\[[A-Z_]+\]").fullmatch(new) and not text.startswith(":", end)
            if own and not is_whole and new[:1] != '"' and (in_brackets or new.startswith("[")):
                yield Span("", start, end), "'" + new.replace("'", "''") + "'"
