"""Lay a page out as lines of text, and note which lines each element holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from selectolax.lexbor import LexborNode

from cas.steps.extract import code, misnomers, notation, roles, tables
from cas.steps.extract.roles import BLOCKS, HEADINGS, UNWANTED, Attributes, role_of

_BREAKS = BLOCKS | {"br", "hr"}
_HOLDERS = frozenset({"div", "article", "section", "blockquote", "td"})  # worth a box even around one line
_NO_TEXT, _TABLE = 1 << 20, 1 << 21  # roles that only tags have
_TAG_ROLES = (
    dict.fromkeys("template iframe textarea button video audio noframes rt rp picture title".split(), _NO_TEXT)
    | dict.fromkeys(("nav", "aside", "footer", "dialog", "form", "header", "noscript"), roles.FURNITURE)
    | dict.fromkeys(("del", "s", "strike"), roles.STRUCK)
    | dict.fromkeys(("ins", "small"), roles.APART)
    | {
        "table": _TABLE,
        "figcaption": roles.LABEL,
        "pre": roles.CODE,
        "xmp": roles.CODE,
        "code": roles.WRAPPED,
        "sup": roles.SUPER,
        "sub": roles.SUB,
    }
)
_STRUCTURES = frozenset({"table", "tr", "td", "th", "ol", "ul", "li"})
_NOTATION = roles.SUPER | roles.SUB | roles.STRUCK | roles.APART | roles.OVERLINED
_PERMALINKS = ("", "#", "¶", "§", "🔗")
_GAP = "\ufdd0"  # a noncharacter, which becomes a space where two numbers would run together, and nothing elsewhere
_NEEDED_GAP = re.compile(rf"(?<=\d){_GAP}+(?=[\d$€£¥])|(?<=~~){_GAP}+(?=[\w$€£¥])")


@dataclass(slots=True)
class Line:
    text: str
    linked: int  # characters in links
    kind: str  # the tag of its block; "pre" for a whole block of code, and "tr" for a row of data


@dataclass(slots=True, eq=False)
class Box:
    """An element that holds `lines[start:end]`."""

    start: int
    end: int
    tag: str
    role: int
    attributes: Attributes

    @property
    def names(self) -> str:
        return self.attributes.get("class") or ""


# What to take up again after an element: itself, where it began, and the block and link around it.
_Frame = tuple[LexborNode, str, int, Attributes, int, int, str, bool]


class Layout:
    """`boxes` has children before their parents. What looks unwanted is laid out only if it is `worth_reading`."""

    def __init__(self, body: LexborNode, worth_reading: Callable[[LexborNode], bool]) -> None:
        self.lines: list[Line] = []
        self.boxes: list[Box] = []
        self._worth_reading = worth_reading
        self._parts: list[str] = []  # of the line being written
        self._linked = 0
        self._label = ""  # the number and indentation that a list gives the next line
        self._lists: list[notation.Numbering | None] = []
        self._tables: list[list[list[tables.Cell]]] = []  # the cells so far of each open table
        self._walk(body)

    def _walk(self, body: LexborNode) -> None:
        """One loop, since pages nest deeper than Python recurses, and this is where the step's time goes."""
        lines, boxes, parts, open_tables = self.lines, self.boxes, self._parts, self._tables
        stack: list[_Frame] = []
        node, kind, in_link = body.first_child, "div", False
        while True:
            while node is not None:
                if (text := node.text_content) is not None:
                    if parts or not text.isspace() or "\xa0" in text:
                        parts.append(text)
                        if in_link:
                            self._linked += len(text.strip())
                    node = node.next
                    continue
                tag = node.tag or ""
                if (
                    (child := node.first_child) is None
                    and tag not in _STRUCTURES
                    and not (open_tables and "role" in node.attributes)
                ):
                    if parts and tag in _BREAKS:
                        self._end_line(kind)
                    elif (
                        tag in ("img", "input") and (parts or kind != "div") and (said := notation.pictured(node, tag))
                    ):
                        parts.append(said)
                    node = node.next
                    continue
                attributes = node.attributes
                role = role_of(attributes) if attributes else 0
                if role or tag in _TAG_ROLES:
                    role = self._settle(node, tag, role | _TAG_ROLES.get(tag, 0), attributes, kind)
                    if role < 0:
                        node = node.next
                        continue
                    if role & roles.TABULAR and tag not in ("table", "tr", "td", "th"):
                        tag = roles.TABLE_TAGS[attributes["role"] or ""]
                if tag in BLOCKS:
                    if parts:
                        self._end_line(kind)
                    if tag in _STRUCTURES:
                        self._open(node, tag, attributes)
                    stack.append((node, tag, role, attributes, len(lines), len(boxes), kind, in_link))
                    if tag != "div" and kind not in HEADINGS:
                        kind = tag
                else:
                    link = in_link
                    if tag == "a" and "href" in attributes:
                        link = "#" not in (attributes["href"] or "") or not _names_heading(node, kind)
                    text = child.text_content if child and child.next is None else None
                    if text is not None and not role and kind not in HEADINGS:
                        if link and parts and notation.is_note_mark(text, attributes.get("href") or "", parts[-1]):
                            text = f"[{text}]"
                        parts.append(text)  # as most are: plain words, with nothing to take up afterwards
                        self._linked += len(text.strip()) if link else 0
                        node = node.next
                        continue
                    stack.append((node, tag, role, attributes, len(lines), len(parts), kind, in_link))
                    in_link = link
                node = child
            if not stack:
                self._end_line(kind)
                return
            inner = kind
            element, tag, role, attributes, start, mark, kind, in_link = stack.pop()
            node = element.next
            if tag in BLOCKS:
                if parts:
                    self._end_line(inner)
                if tag in _STRUCTURES:
                    self._close(element, tag, start, mark)
                held = len(lines) - start
                if held > 1 or (held and (role or tag in _HOLDERS)):
                    boxes.append(Box(start, start + held, tag, role, attributes))
            elif len(lines) > start:
                boxes.append(Box(start, len(lines), tag, role, attributes))
            elif role & _NOTATION:
                self._notate(element, role, mark)
            elif tag == "a" and kind in HEADINGS and "".join(parts[mark:]).strip(" \n\u200b") in _PERMALINKS:
                del parts[mark:]

    def _settle(self, node: LexborNode, tag: str, role: int, attributes: Attributes, kind: str) -> int:
        """An element's role once its content is considered, or -1 if nothing more is to be done with it."""
        if tag == "textarea" and not role & UNWANTED and "\n" in (text := node.text()).strip():
            # Markup in one that is only read-only is there to be pasted into another site.
            shown = role & roles.CODE or ("readonly" in attributes and "</" not in text)
            self._write_code(text.strip("\n") if shown else "", kind)
        if role & _NO_TEXT and not (tag == "button" and self._is_worded(node, kind)):
            return -1
        if role & roles.GUTTER and code.is_gutter(node, attributes):
            return -1
        if role & (UNWANTED | roles.COMMENTS):
            if misnomers.is_text(node, tag, role, attributes, kind):
                role &= ~(UNWANTED | roles.COMMENTS)
            elif role & UNWANTED and not (misnomers.has_lines(node, tag) and self._worth_reading(node)):
                if tag not in BLOCKS and self._parts:
                    # A screen reader is told of the bar in a fraction that style draws.
                    self._parts.append("/" if node.text(strip=True) == "/" else _GAP)
                return -1
        if tag == "table" and (text := code.listing(node)):
            self._write_code(text, kind)
            return -1
        if role & (roles.CODE | roles.WRAPPED):
            if code.is_block(node, tag, wrapped=not role & roles.CODE):
                self._write_code(code.code_text(node), kind)
                return -1
            if not self._parts and tag == "span" and (text := node.text()).isspace():
                self._parts.append("\xa0" * len(text.expandtabs(4)))
                return -1
        if role & roles.APART and self._parts:
            self._parts.append(_GAP)
        return role

    def _is_worded(self, button: LexborNode, kind: str) -> bool:
        return kind in HEADINGS or kind in ("th", "dt") or misnomers.in_sentence(button)

    def _end_line(self, kind: str) -> None:
        raw = "".join(self._parts)
        self._parts.clear()
        indent = 0
        if "%" in raw and "\n" in raw:
            raw = notation.without_tex_comments(raw)
        if not raw.isascii():
            if _GAP in raw:
                raw = _NEEDED_GAP.sub(" ", raw).replace(_GAP, "")
            raw = raw.replace("\xad", "").replace("\u200b", "").replace("\ufeff", "")
            if raw[:1].isspace():  # no-break spaces indent, as in code that was pasted into a paragraph
                indent = len(raw.lstrip(" \t\n")) - len(raw.lstrip())
        text = raw.strip()
        if "  " in text or not text.isprintable():
            text = " ".join(text.split())
        if text:
            if self._label or indent > 1:
                text, self._label = (self._label or " " * indent) + text, ""
            self.lines.append(Line(text, self._linked, kind))
        self._linked = 0

    def _write_code(self, text: str, kind: str) -> None:
        self._end_line(kind)
        if text:
            if self._label.strip():
                self.lines.append(Line(self._label.rstrip(), 0, "li"))
            self._label = ""
            self.lines.append(Line(text, 0, "pre"))

    def _notate(self, node: LexborNode, role: int, mark: int) -> None:
        """Rewrite what an inline element has just added to the line."""
        parts = self._parts
        if role & (roles.SUPER | roles.SUB):
            text = "".join(parts[mark:]).replace(_GAP, "")
            before = "".join(part[-20:] for part in parts[max(mark - 6, 0) : mark]).replace(_GAP, "")
            parts[mark:] = [notation.script(node, "^" if role & roles.SUPER else "_", text, before)]
        elif role & roles.OVERLINED and 0 < len(text := "".join(parts[mark:]).strip()) < 30:
            parts[mark:] = [f"\\overline{{{text}}}"]
        elif role & roles.STRUCK and (text := "".join(parts[mark:]).replace(_GAP, "")).strip():
            parts[mark:] = [" " * text[0].isspace() + f"~~{text.strip().strip('~')}~~", " " * text[-1].isspace(), _GAP]
        elif parts:
            parts.append(_GAP)

    def _open(self, node: LexborNode, tag: str, attributes: Attributes) -> None:
        if tag == "li":
            numbering = self._lists[-1] if self._lists else None
            label = numbering.label(attributes.get("value")) if numbering else ""
            self._label = "  " * min(len(self._lists) - 1, 8) + label
        elif tag in ("ol", "ul"):
            self._lists.append(notation.Numbering(node, attributes) if tag == "ol" else None)
        elif tag == "table":
            self._tables.append([])
        elif tag == "tr" and self._tables:
            self._tables[-1].append([])

    def _close(self, node: LexborNode, tag: str, start: int, first_box: int) -> None:
        if tag == "li":
            self._label = ""
        elif tag in ("ol", "ul"):
            self._lists.pop()
        elif tag == "table":
            if rows := [row for row in self._tables.pop() if row]:
                self._write_table(rows, start, first_box)
        elif tag != "tr" and self._tables and self._tables[-1]:
            lines = self.lines[start:]
            nested = any(line.kind == "tr" for line in lines)
            linked = sum(line.linked for line in lines)
            self._tables[-1][-1].append(tables.cell(node, [line.text for line in lines], linked, nested))

    def _write_table(self, rows: list[list[tables.Cell]], start: int, first_box: int) -> None:
        """Replace the lines of a table's cells by its rows, unless it only lays out a page or its posts."""
        captions = [line for line in self.lines[start:] if line.kind == "caption"]
        if len(captions) + sum(len(cell.lines) for row in rows for cell in row) != len(self.lines) - start:
            return  # text lies between the cells, as ARIA roles allow
        if tables.holds_data(rows, any(box.role & roles.POST for box in self.boxes[first_box:])):
            written = zip(tables.written(rows), rows, strict=True)
            self.lines[start:] = captions
            self.lines += (Line(text, sum(cell.linked for cell in row), "tr") for text, row in written if text)
            del self.boxes[first_box:]


def _names_heading(link: LexborNode, kind: str) -> bool:
    """Whether a link to a fragment only gives a heading an address, from inside it or around it."""
    return kind in HEADINGS or kind == "dt" or any(child.tag in HEADINGS for child in link.iter())
