"""Recognise text that is named like furniture because of what it is about, as `id="social-history"` is."""

import re
from itertools import islice

from selectolax.lexbor import LexborNode

from cas.steps.extract import roles
from cas.steps.extract.roles import BLOCKS, HEADINGS, Attributes

_SUSPECT = roles.UNWANTED | roles.COMMENTS
_NOTE = re.compile(r"note|admonition|warning|caution|callout")
_WORD = re.compile(r"[^\W\d_]+")


def is_text(node: LexborNode, tag: str, role: int, attributes: Attributes, around: str) -> bool:
    """`around` is the tag of the block that holds it."""
    names = attributes.get("class") or ""
    if tag in ("td", "th", "tr") or (around in ("td", "th") and not role & roles.FURNITURE and _is_alone(node)):
        return len(node.text(strip=True)) < 300  # in a table, a date or an author is data
    if tag not in BLOCKS:
        if tag == "span" and (roles.of_names(names) & _SUSPECT or has_lines(node, tag)):
            return not role & roles.FURNITURE and _in_sentence(node)
        return "-" not in tag
    if tag == "header":
        return not roles.role_of(attributes) & roles.UNWANTED and _heads_content(node)
    if tag in ("nav", "aside", "footer", "dialog", "form", "noscript", "figcaption"):
        return bool(_NOTE.search(names))
    if tag in HEADINGS or tag == "dt":
        return tag == "h1" or not roles.of_names(names) & _SUSPECT
    return tag == "pre" or _is_section(node, tag, role, attributes)


def has_lines(node: LexborNode, tag: str) -> bool:
    """Whether it has lines of its own, which can still be dropped once it is laid out."""
    return tag != "pre" if tag in BLOCKS else any(child.tag in BLOCKS for child in node.iter())


def _is_alone(node: LexborNode) -> bool:
    return node.parent is None or len(list(islice(node.parent.iter(), 2))) == 1


def _is_section(node: LexborNode, tag: str, role: int, attributes: Attributes) -> bool:
    """Whether it is code, or prose under a heading whose name is a section's address or echoes that heading."""
    children = node.iter()
    first = next((child for child in children if child.tag not in ("span", "a", "-comment")), None)
    if first is None or first.tag not in (*HEADINGS, "header"):
        return first is not None and first.tag == "pre"
    classes = attributes.get("class") or ""
    names = classes if tag == "section" or "section" in classes.split() else f"{classes} {attributes.get('id') or ''}"
    title = {"section", *_WORD.findall(first.text().lower())}
    for name in names.split():
        if roles.of_names(name) & _SUSPECT and not title.issuperset(_WORD.findall(name.lower())):
            return False
    if role & roles.COMMENTS and not any(child.tag in ("p", "pre") for child in children):
        return False
    size = len(node.text(strip=True)) - len(first.text(strip=True))
    linked = sum(len(link.text(strip=True)) for link in node.css("a"))
    return size > 30 and linked < size * 0.3 and node.css_first("form, input[type=email]") is None


def _heads_content(header: LexborNode) -> bool:
    """A <header> is the site's, unless it is in the content or has the headline."""
    above = header.parent
    for _ in range(12):
        if above is None:
            return header.css_first("h1") is not None
        if above.tag in ("article", "section", "main"):
            break
        above = above.parent
    return True


def _in_sentence(node: LexborNode) -> bool:
    return any(other is not None and len((other.text_content or "").split()) > 2 for other in (node.prev, node.next))
