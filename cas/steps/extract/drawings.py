"""Read MathML back from what MathJax and KaTeX drew, for pages that hold nothing else of a formula."""

import re
import unicodedata
from html import escape

from selectolax.lexbor import LexborNode

_MAX_DEPTH = 100
_TOKENS = ("mi", "mn", "mo", "mtext", "ms")
_GLYPH = re.compile(r"mjx-c([0-9A-F]{2,5})\b")
_LOWERED = re.compile(r"translate\([^, ]*[, ]+-")
_CODE_POINT = re.compile(r"1?[0-9A-F]{2,4}")


def from_mathjax(container: LexborNode) -> str:
    return "".join(_mathjax(node, 0) for node in _parts(container))


def _kind(node: LexborNode) -> str:
    """The MathML element that this one draws, in SVG or in HTML."""
    tag = node.tag or ""
    if tag.startswith("mjx-"):
        return tag[4:] if tag[4:5] == "m" or tag == "mjx-texatom" else ""
    return node.attributes.get("data-mml-node") or ""


def _parts(node: LexborNode) -> list[LexborNode]:
    """The nearest descendants that draw MathML elements."""
    parts, pending = [], list(node.iter())[::-1]
    while pending:
        if _kind(inner := pending.pop()):
            parts.append(inner)
        else:
            pending += reversed(list(inner.iter()))
    return parts


def _mathjax(node: LexborNode, depth: int) -> str:
    kind = _kind(node)
    if kind in _TOKENS or depth > _MAX_DEPTH:
        return f"<{kind}>{escape(_glyphs(node))}</{kind}>"
    drawn = _parts(node)
    if node.tag == "mjx-munderover" and len(drawn) == 2:  # the upper limit, then the base with the lower
        drawn = [*_parts(drawn[1]), drawn[0]]
        return f"<munderover>{''.join(_mathjax(part, depth + 1) for part in drawn)}</munderover>"
    parts, in_svg = [_mathjax(part, depth + 1) for part in drawn], node.tag == "g"
    # They are drawn in another order than MathML lists them in.
    match kind, parts:
        case "msqrt", _:
            parts = parts[:-1] if in_svg else parts[1:]
        case "mroot", [first, index, last]:
            parts = [first, index] if in_svg else [last, first]
        case "mfrac", [above, below] if not node.css_first("mjx-line, rect"):
            return f'<mfrac linethickness="0">{above}{below}</mfrac>'
        case (("msubsup" | "munderover"), [base, first, last]):
            lowered = _LOWERED.match(drawn[1].attributes.get("transform") or "")
            parts = parts if lowered else [base, last, first]
        case "mover", [above, base] if not in_svg and node.attributes.get("limits") != "false":
            parts = [base, above]
    tag = kind if kind.isalpha() and kind.startswith("m") and kind != "math" else "mrow"
    return f"<{tag}>{''.join(parts)}</{tag}>"


def _glyphs(token: LexborNode) -> str:
    text = ""
    for inner in token.traverse():
        attributes = inner.attributes
        named = _GLYPH.search(attributes.get("class") or "")
        code = named[1] if named else attributes.get("data-c") or ""
        if _CODE_POINT.fullmatch(code) and not 0xD800 <= int(code, 16) < 0xE000:
            text += chr(int(code, 16))
    italic = (
        c if "ITALIC" not in unicodedata.name(c, "") and c != "ℎ" else unicodedata.normalize("NFKC", c) for c in text
    )
    return "".join(italic) or token.text()


def from_katex(node: LexborNode, depth: int = 0) -> str:
    """KaTeX stacks the parts of a formula from the bottom up, and the rows of a matrix from the top down."""
    names = node.attrs.sget("class").replace("katex-", "").split()
    children = [child for child in node.iter() if child.is_element_node]
    if not children or depth > _MAX_DEPTH:
        text = node.text().replace("\u200b", "")
        font = ' mathvariant="double-struck"' if "mathbb" in names else ""
        return f"<mo{font}>{escape(text)}</mo>" if text.strip() else ""
    if "mtable" in names:
        columns = [_stack(child, depth) for child in children if "col-align" in child.attrs.sget("class")]
        rows = ("".join(f"<mtd>{cell}</mtd>" for cell in row) for row in zip(*columns, strict=False))
        return f"<mtable>{''.join(f'<mtr>{row}</mtr>' for row in rows)}</mtable>"
    if not {"mfrac", "msupsub", "sqrt", "op-limits", "accent", "overline"}.isdisjoint(names):
        return _stacked(node, names, _stack(node, depth), depth)
    parts = [from_katex(child, depth + 1) for child in children]
    if own := node.text(deep=False).strip():
        parts.insert(0, f"<mo>{escape(own)}</mo>")
    return "".join(parts)


def _stack(node: LexborNode, depth: int) -> list[str]:
    stack = next((child for child in node.iter() if "vlist-t" in (child.attributes.get("class") or "")), None)
    levels = stack and stack.css_first(".vlist")
    return (
        [f"<mrow>{from_katex(level, depth + 1)}</mrow>" for level in levels.iter() if level.is_element_node]
        if levels
        else []
    )


def _stacked(node: LexborNode, names: list[str], levels: list[str], depth: int) -> str:
    descends = node.first_child is not None and "vlist-t2" in (node.first_child.attributes.get("class") or "")
    match levels:
        case [below, _, above] if "mfrac" in names:
            return f"<mfrac>{above}{below}</mfrac>"
        case [below, above] if "mfrac" in names:
            return f'<mfrac linethickness="0">{above}{below}</mfrac>'
        case [below, above] if "msupsub" in names:
            return f"<msubsup><mrow></mrow>{below}{above}</msubsup>"
        case [script] if "msupsub" in names:
            tag = "msub" if descends else "msup"
            return f"<{tag}><mrow></mrow>{script}</{tag}>"
        case [base, _] if "sqrt" in names:
            index = next(
                (child for child in node.iter() if (child.attributes.get("class") or "").endswith("root")), None
            )
            return (
                f"<mroot>{base}<mrow>{from_katex(index, depth + 1)}</mrow></mroot>"
                if index
                else f"<msqrt>{base}</msqrt>"
            )
        case [below, base, above]:
            return f"<munderover>{base}{below}{above}</munderover>"
        case [below, base] if "op-limits" in names and descends:
            return f"<munder>{base}{below}</munder>"
        case [base, above]:
            return f"<mover>{base}{'<mo>¯</mo>' if 'overline' in names else above}</mover>"
    return "".join(levels)
