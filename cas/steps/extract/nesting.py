"""Spot HTML that nests too deeply, before the parser, whose cost is depth times length, is given it."""

import re
from collections import defaultdict

import stringzilla

MAX_DEPTH = 2048
UNCHECKED_TAGS = 12_000  # so few cannot take long, however they nest
# A parser copies every distinct unclosed formatting element into each later paragraph, so these weigh more.
MAX_FORMATTING = 256
_FORMATTING_TAGS = "b|i|u|s|em|tt|big|font|code|nobr|small|strong|strike"
_FORMATTING = re.compile(rf"<(?:{_FORMATTING_TAGS})[\s/][^<>]*+", re.IGNORECASE | re.ASCII)
# The look-ahead lists their first letters, which halves the time of a search.
_FORMATTING_START = re.compile(rf"<(?=[biusetfcnBIUSETFCN])(?i:{_FORMATTING_TAGS})[\s/]".encode())
# Comments, raw text and quoted values are consumed whole, since a closing tag inside them closes nothing.
_TOKEN = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|(script|style|textarea|title)[\s>].*?(?:</\1|\Z)"
    r"""|(/?)([a-z][^\s/>]*+)(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?)?)*+)""",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_UNNESTED = re.compile(r"p|li|d[dt]|t[drh]|option|[bh]r|img|input|meta|link|source|area|col|wbr|param|path|use")
_SHAPES = frozenset({"circle", "ellipse", "line", "polygon", "polyline", "rect", "stop"})  # in SVG, "/>" closes them


def _has_few_formatting_tags(html: str, utf8: bytes) -> bool:
    """Counting them all is faster than telling them apart, and settles most pages."""
    found = _FORMATTING_START.findall(utf8)
    return len(found) <= MAX_FORMATTING or len(set(_FORMATTING.findall(html))) <= MAX_FORMATTING


def too_deep(html: str, utf8: bytes) -> bool:
    """An estimate from the tags alone: the elements that are open at once. `utf8` is the same page, encoded."""
    if stringzilla.count(utf8, b"<") <= UNCHECKED_TAGS and _has_few_formatting_tags(html, utf8):
        return False
    depth = 0
    unclosed: defaultdict[str, list[int]] = defaultdict(list)  # the weights of open elements, by name
    for token in _TOKEN.finditer(html):
        name = (token[3] or "").lower()
        if token[2]:
            if unclosed[name]:
                depth -= unclosed[name].pop()
        elif unclosed["svg"] and name in _SHAPES and token[0].endswith("/"):
            continue
        elif name and not _UNNESTED.fullmatch(name):
            weight = MAX_DEPTH // MAX_FORMATTING if _FORMATTING.match(token[0]) else 1
            unclosed[name].append(weight)
            depth += weight
            if depth > MAX_DEPTH:
                return True
    return False
