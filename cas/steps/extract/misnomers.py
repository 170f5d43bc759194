"""Recognise text that is named like furniture because of what it is about, as `id="social-history"` is."""

import re
from itertools import islice

from selectolax.lexbor import LexborNode

from cas.steps.extract import roles
from cas.steps.extract.roles import BLOCKS, HEADINGS, Attributes

_SUSPECT = roles.UNWANTED | roles.COMMENTS
_NOTE = re.compile(r"note|admonition|warning|caution|callout")
_ENDS = (".", "!", "?", "。", "！", "？")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d_]+")


def is_text(node: LexborNode, tag: str, role: int, attributes: Attributes, around: str) -> bool:
    """`around` is the tag of the block that holds it."""
    if role & roles.HIDDEN:
        return tag == "span" and _speaks_a_number(node)
    names = attributes.get("class") or ""
    if tag in ("td", "th", "tr") or (around in ("td", "th") and not role & roles.FURNITURE and _is_alone(node)):
        return len(node.text(strip=True)) < 300  # in a table, a date or an author is data
    if tag not in BLOCKS:
        if "-" in tag or (tag == "span" and (_suspect(names) or has_lines(node, tag))):
            if attributes.get("role") != "tooltip" and in_sentence(node) and not has_lines(node, tag):
                return True
            return tag == "span" and not role & roles.FURNITURE and _beside_words(node)
        return True
    if tag == "header":
        return not roles.role_of(attributes) & roles.UNWANTED and (_in_content(node) or bool(node.css_first("h1")))
    if tag == "figcaption" and node.parent and node.parent.css_first("table, pre"):
        return True  # it may give the unit of the figures
    if tag in ("nav", "aside", "footer", "dialog", "form", "noscript", "figcaption"):
        return bool(_NOTE.search(names))
    if tag in HEADINGS or tag == "dt":
        return tag == "h1" or not _suspect(names)
    return tag == "pre" or _is_section(node, tag, role, attributes)


def has_lines(node: LexborNode, tag: str) -> bool:
    """Whether it has lines of its own, which can still be dropped once it is laid out."""
    return tag != "pre" if tag in BLOCKS else any(child.tag in BLOCKS for child in node.iter())


def _is_alone(node: LexborNode) -> bool:
    return node.parent is None or len(list(islice(node.parent.iter(), 2))) == 1


def _is_section(node: LexborNode, tag: str, role: int, attributes: Attributes) -> bool:
    """Whether it is code, or prose whose name echoes its heading or is only an address within the content."""
    children = node.iter()
    first = next((child for child in children if child.tag not in ("span", "a", "-comment")), None)
    if first is not None and first.tag == "pre":
        return True
    title = first.text() if first is not None and first.tag in (*HEADINGS, "header") else ""
    classes, address = attributes.get("class") or "", attributes.get("id") or ""
    if title and role & roles.COMMENTS and not any(child.tag in ("p", "pre") for child in children):
        return False
    if not title and (not _suspect(address) or role & (roles.COMMENTS | roles.NOTICE)):
        return False
    sectioned = title and (tag == "section" or "section" in classes.split())
    words = {"section", *_WORD.findall(title.lower())}
    if not all(words.issuperset(_WORD.findall(name.lower())) for name in classes.split() if _suspect(name)):
        return False
    if _suspect(address) and not sectioned and not words.issuperset(said := _WORD.findall(address.lower())):
        holds_text = title or tag in ("p", "table") or (first is not None and first.tag in ("p", "table"))
        if len(said) < 2 or not holds_text or not _in_content(node):
            return False
    size = len(node.text(strip=True)) - len(title.strip())
    linked = sum(len(link.text(strip=True)) for link in node.css("a"))
    return size > 30 and linked < size * 0.3 and node.css_first("form, input[type=email]") is None


def _suspect(names: str) -> bool:
    return bool(roles.of_names(names) & _SUSPECT)


def _in_content(node: LexborNode) -> bool:
    above = node.parent
    for _ in range(12):
        if above is None or above.tag in ("article", "section", "main"):
            break
        above = above.parent
    return above is not None


def _speaks_a_number(node: LexborNode) -> bool:
    """Whether it is what a screen reader is told in place of the number beside it, which is hidden from that reader."""
    twins = (other for other in (node.prev, node.next) if other and other.attributes.get("aria-hidden") == "true")
    return "aria-hidden" not in node.attributes and any(_DIGIT.search(twin.text()) for twin in twins)


def in_sentence(node: LexborNode) -> bool:
    """Whether an inline element is amid running text, and does not merely follow it."""
    while node.prev is None and node.next is None and node.parent and node.parent.tag not in (*BLOCKS, "body"):
        node = node.parent
    before = " ".join(reversed(_words_beside(node, "prev"))).strip()
    after = " ".join(_words_beside(node, "next")).strip()
    if not after and (not before or before.endswith(_ENDS)):
        return False
    words = _WORD.findall(f"{before} {after}")
    return bool(words) and (len(words) > 3 or len("".join(words).encode()) > 24 or after.endswith(_ENDS))


def _words_beside(node: LexborNode, side: str) -> list[str]:
    """The nearest texts on its line that are in no element of their own."""
    texts, other = [], getattr(node, side)
    for _ in range(6):
        if other is None or other.tag in BLOCKS or other.tag == "br":
            break
        texts.append(" ".join((other.text_content or "").split()))
        other = getattr(other, side)
    return texts


def _beside_words(node: LexborNode) -> bool:
    return any(other is not None and len((other.text_content or "").split()) > 2 for other in (node.prev, node.next))
