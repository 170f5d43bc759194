"""Code with its lines and indentation, and without the line numbers that highlighters draw beside it."""

import re

from selectolax.lexbor import LexborNode

from cas.steps.extract.roles import BLOCKS

_ROWS = frozenset({"div", "p", "li", "tr", "pre"})
_PROSE = frozenset({"li", "table", "br", "pre", "h1", "h2", "h3"})
_ROW_NAME = re.compile(r"(?<!\S)(?:(?:code|token|view|cm|ec|hljs|highlight)[-_]{0,2})?line(?!\S)", re.IGNORECASE)
_GUTTER_NAME = re.compile(
    r"line[-_]?(?:no|num|nr)|gutter|(?<![a-z])(?:lnt?|lnr|gl|(?:blob|crayon|highlighter)-nums?)(?![a-z])", re.IGNORECASE
)
_CODE_CELL = re.compile(r"(?<![a-z])(?:code|line)(?![a-z])")
_CHANGED = re.compile(r"(?<![a-z])(?:(add(?:ition|ed)?|ins(?:ert)?)|del(?:etion|eted?)?|removed)(?![a-z])")
_NUMBERS = re.compile(r"[\d\s.:|]*")
_UNSEEN = re.compile(r"display:\s*none")
_UNSELECTABLE = re.compile(r"user-select:\s*none|select-none")
_LAYOUT = re.compile(r"\n[ \t\n]*")


def is_gutter(node: LexborNode, attributes: dict[str, str | None]) -> bool:
    names = f"{attributes.get('class')} {attributes.get('style')}"
    marked = _GUTTER_NAME.search(names) or _UNSELECTABLE.search(names) or attributes.get("aria-hidden") == "true"
    return bool(marked and _NUMBERS.fullmatch(text := node.text()) and (text.strip() or node.tag == "td"))


def listing(table: LexborNode) -> str:
    """The code in a table whose last column is code and whose others only number its lines; else nothing."""
    numbers: list[str] = []
    sources: list[LexborNode] = []
    for row in (row for part in table.iter() for row in part.iter() if row.tag == "tr"):
        *gutters, last = [cell for cell in row.iter() if cell.tag in ("td", "th")] or [row]
        if not gutters or not _NUMBERS.fullmatch("".join(cell.text() for cell in gutters)):
            return ""
        if not sources and not (_CODE_CELL.search(last.attrs.sget("class")) or last.css_first("pre")):
            return ""
        numbers += re.findall(r"\d{1,6}", gutters[-1].text(separator=" "))
        sources.append(last)
    signs = list(map(_diff_sign, sources))
    if not any(signs) and not _counts(numbers):
        return ""
    lines = list(map(code_text, sources))
    if any(signs) and not all(line.startswith(sign) for sign, line in zip(signs, lines, strict=True)):
        lines = [(sign or " ") + line for sign, line in zip(signs, lines, strict=True)]
    return "\n".join(lines).strip("\n")


def _diff_sign(cell: LexborNode) -> str:
    """The + or - that a style sheet draws before a changed line."""
    changed = _CHANGED.search(cell.attrs.sget("class"))
    return "" if not changed else "+" if changed[1] else "-"


def is_block(node: LexborNode, tag: str, wrapped: bool) -> bool:
    """Whether an element that is named or styled like code is a block of it. Much prose is `wrapped` too."""
    if tag in ("pre", "xmp"):
        return True
    if tag == "code":
        alone = all(
            other is None or other.is_empty_text_node or other.tag in BLOCKS for other in (node.prev, node.next)
        )
        alone = alone or "lang" in node.attrs.sget("class")
        return any(child.tag in ("br", "div") for child in node.iter()) or (alone and "\n" in node.text().strip())
    if wrapped:
        return "\n" in node.text().strip() and not any(inner.tag in _PROSE for inner in node.traverse())
    holders = (inner for inner in node.traverse() if inner.tag in ("pre", "h1", "h2", "h3", "h4"))
    if any(not inner.attrs.sget("class").strip().endswith("-line") for inner in holders):
        return False
    return tag in ("div", "table", "p") or "\n" in node.text().strip()


def code_text(block: LexborNode) -> str:
    """Lines end at line feeds, at <br>, and around elements that are rows."""
    # Where <br> ends the lines outside a <pre>, line feeds only lay out the HTML.
    flowing = block.tag != "pre" and block.css_first("br") is not None and block.css_first("pre") is None
    lines = [""]
    numbers: dict[int, str] = {}  # by line: the element that opens it, if that is a number
    ended = False  # by a row, so that a line feed after it adds nothing
    stack = [(block.iter(include_text=True), -1)]  # with the line on which a row began
    while stack:
        for node in stack[-1][0]:
            tag = node.tag
            if tag == "-text" or tag == "br":
                text = "\n" if tag == "br" else node.text_content or ""
                if tag != "br" and _is_layout(node, text):
                    continue
                if flowing and tag != "br":
                    text = _LAYOUT.sub(" " if lines[-1] else "", text)
                first, *rest = (text.removeprefix("\n") if ended else text).split("\n")
                lines[-1] += first
                lines += rest
                ended = False
            elif tag not in ("-comment", "button", "textarea", "template"):
                attributes = node.attributes
                if "hidden" in attributes or _UNSEEN.search(attributes.get("style") or ""):
                    continue
                if attributes and is_gutter(node, attributes):
                    continue
                child = node.first_child if attributes and not lines[-1] else None
                if child and child.next is None and (number := child.text_content or "").strip().isdecimal():
                    numbers[len(lines) - 1] = number
                row = tag in _ROWS or _ROW_NAME.search(attributes.get("class") or "")
                if row and lines[-1].strip():
                    lines.append("")
                elif tag in ("sup", "sub"):
                    lines[-1] += "^" if tag == "sup" else "_"
                stack.append((node.iter(include_text=True), len(lines) if row else -1))
                break
        else:
            began = stack.pop()[1]
            if began > 0 and (lines[-1] or began == len(lines)):
                lines.append("")
                ended = True
    text = "\n".join(line.rstrip() for line in _unnumbered(lines, numbers))
    return text.replace("\xa0", " ").replace("\u200b", "").strip("\n")


def _unnumbered(lines: list[str], numbers: dict[int, str]) -> list[str]:
    """Numbers that no name gives away count the lines, and only style sets them apart from the code."""
    if len(numbers) < 2 or len(numbers) < sum(map(bool, lines)) or not _counts(list(numbers.values())):
        return lines
    rest = [line.removeprefix(numbers.get(at, "")) for at, line in enumerate(lines)]
    return rest if any(line[:1].isalpha() for line in rest) else lines


def _counts(numbers: list[str]) -> bool:
    return all(len(number) < 20 and int(number) == int(numbers[0]) + at for at, number in enumerate(numbers))


def _is_layout(node: LexborNode, text: str) -> bool:
    """White space between the tags of rows and cells."""
    if not text.isspace() or "\n" not in text:
        return False
    return any(
        other is not None and (other.tag in _ROWS or other.tag in ("td", "tbody")) for other in (node.prev, node.next)
    )
