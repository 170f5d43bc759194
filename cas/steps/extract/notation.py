"""What position and style mean in a line: exponents, indices, fractions, cents, footnotes and list numbers."""

import re

from selectolax.lexbor import LexborNode

_ENDING = re.compile(r"th|ère|ème|TM|SM|MD|MC|[^\w+\-−]+|[ºª]|\[.*\]", re.IGNORECASE)
# What is before an ordinal's or a title's ending, a bar, and the ending. After other letters it is an exponent.
_ORDINAL = re.compile(r"(?:\d|\b[IVXLM]+) ?\|(?i:st|nd|rd|er|re|eme|nde|me|mes|lle)").search
_POWER_OF_TEN = re.compile(r"(?<![\d,.])10\|(?:[12]\d|30)").search
_TEX_BLOCK = re.compile(
    r"(?s)\\\[.{1,4000}?\\\]|\\\(.{1,999}?\\\)|\$\$.{1,4000}?\$\$|\\begin\{(\w+\*?)\}.{1,4000}?\\end\{\1\}"
)
_TEX_COMMENT = re.compile(r"(?<![\\\d])%.*\n")
_SIMPLE = re.compile(r"[-−+]?\d+|[^\W\d_]+|[-−+]")
# What is before the raised cents, a bar, and what is after them.
_PRICE = re.compile(r"[$€£¥₹]\s?\d\d*(?:[,.]\d{3})*[,.]?\||\d[,.]?\|\s?[€£₹]")
_LONGEST = 100  # characters; more is small print
_SLASHES = ("/", "⁄", "∕")
_ROMAN = tuple(
    zip((1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1), "m cm d cd c xc l xl x ix v iv i".split(), strict=True)
)
_LIST_STYLE = re.compile(r"list-style(?:-type)?:\s*(lower|upper)-(alpha|latin|roman)")


def script(node: LexborNode, sign: str, text: str, before: str) -> str:
    """A superscript (`sign` is ^) or subscript (_) that says `text`, as it is written after `before`."""
    inner = text.strip()
    following = node.next
    after = "" if following is None or following.tag in ("sup", "sub") else following.text()[:3]
    if not inner or len(inner) > _LONGEST or _ENDING.fullmatch(inner):
        return text
    if (ordinal := _ORDINAL(f"{before}|{inner}")) and ordinal[0].endswith(f"|{inner}"):
        return text
    if sign == "^":
        if _is_footnote(node):
            return f"[{inner}]"
        slashed = after.strip() in _SLASHES and following and following.next and following.next.tag == "sub"
        if slashed and inner.isalnum():
            return " " * before[-1:].isalnum() + inner
        cents = len(inner) == 2 and inner.isdigit() and not _POWER_OF_TEN(f"{before}|{inner}")
        if cents and _PRICE.search(before + "|" + after):
            return inner if before.endswith((".", ",")) else f".{inner}"
    elif before.rstrip().endswith(_SLASHES) and inner.isalnum():
        return text
    if len(inner.split()) > 3 and not before[-1:].isalnum():
        return text  # small print
    runs_on = text[-1].isalnum() and (after[:1].isdigit() or (after[:1].isalpha() and inner[-1].isalpha()))
    written = inner if _SIMPLE.fullmatch(inner) and not runs_on else f"{{{inner}}}"
    return sign + written + " " * text[-1].isspace()


def _is_footnote(node: LexborNode) -> bool:
    around = [node.parent] if node.parent and node.prev is None else []
    return any(link.tag == "a" and "#" in link.attrs.sget("href") for link in (*around, node, *node.iter()))


def is_note_mark(text: str, href: str, before: str) -> bool:
    """Whether a link is a footnote's number that only a style sheet raises."""
    return text.isdecimal() and len(text) < 4 and "#" in href and (before[-1:].isalnum() or before.endswith((".", ",")))


def pictured(node: LexborNode, tag: str) -> str:
    """What an emoji's image or a task's box says."""
    names = node.attributes
    if tag == "input":
        is_task = "disabled" in names or "task" in (names.get("class") or "")
        return ("[x] " if "checked" in names else "[ ] ") if is_task and names.get("type") == "checkbox" else ""
    alt = names.get("alt") or ""
    return alt if len(alt) < 9 and not alt.isascii() and not any(map(str.isalnum, alt)) else ""


def without_tex_comments(text: str) -> str:
    """On one line, a comment would swallow the rest of its formula."""
    return _TEX_BLOCK.sub(lambda formula: _TEX_COMMENT.sub(" ", formula[0]), text)


def integer(value: str | None, default: int) -> int:
    found = re.match(r"\s*(-?\d{1,9})", value) if value else None
    return int(found[1]) if found else default


class Numbering:
    """The labels of an <ol>."""

    def __init__(self, node: LexborNode, attributes: dict[str, str | None]) -> None:
        self.step = -1 if "reversed" in attributes else 1
        first = sum(child.tag == "li" for child in node.iter()) if self.step < 0 else 1
        self.number = integer(attributes.get("start"), first) - self.step
        self.kind = attributes.get("type") or "1"
        if style := _LIST_STYLE.search(attributes.get("style") or ""):
            self.kind = "i" if style[2] == "roman" else "a"
            self.kind = self.kind.upper() if style[1] == "upper" else self.kind

    def label(self, value: str | None) -> str:
        number = self.number = integer(value, self.number + self.step)
        if self.kind not in ("a", "A", "i", "I") or not 0 < number < 4000:
            return f"{number}. "
        label = ""
        if self.kind in "iI":
            for worth, letters in _ROMAN:
                times, number = divmod(number, worth)
                label += letters * times
        while number:
            number, letter = divmod(number - 1, 26)
            label = chr(ord("a") + letter) + label
        return f"{label.upper() if self.kind.isupper() else label}. "
