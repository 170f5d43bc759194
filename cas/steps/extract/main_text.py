"""A page's main text: parse it, write its formulas, lay it out as lines, and choose among them."""

from collections import defaultdict

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from cas.steps.extract.choice import choose
from cas.steps.extract.formulas import write_formulas
from cas.steps.extract.layout import Layout
from cas.steps.extract.threads import says_thread

_BULK = ["script", "style", "svg", "select"]  # would distort the measuring of text
_MENUS = ("nav", "header", "footer", "dialog")
_SHORT, _LARGE = 500, 2500  # characters


def main_text(utf8: bytes, url: str | None) -> str:
    tree = LexborHTMLParser(utf8, options=LexborDocumentOptions.WO_EVENTS)
    if (body := tree.body) is None:
        return ""
    found: defaultdict[str | None, list[LexborNode]] = defaultdict(list)
    for node in body.css("math, img, main, h1, script, style, svg, select"):  # each search walks the tree
        found[node.tag].append(node)
    landmarks = _around(found["main"] + found["h1"])
    write_formulas(tree, found["script"], found["math"], found["img"])
    for node in found["svg"]:
        _keep_label(tree, node)
    for tag in _BULK:
        for node in found[tag]:
            node.decompose(recursive=False)
    thread = says_thread(utf8, url, f"{body.id} {body.attrs.get('class')}")

    def may_wrap_content(node: LexborNode) -> bool:
        if node.mem_id in landmarks:
            return True
        # The first measure counts white space, and is faster.
        return node.tag not in _MENUS and len(node.text_lexbor()) > _LARGE and len(node.text(strip=True)) > _LARGE

    text = choose(Layout(body, may_wrap_content), thread)
    if len(text) < _SHORT:  # the content may be in what was passed over, so weigh that too
        text = max(
            text, choose(Layout(body, lambda node: node.tag not in _MENUS or may_wrap_content(node)), thread), key=len
        )
    return text


def _keep_label(tree: LexborHTMLParser, drawing: LexborNode) -> None:
    """In a table's cell, a drawing may be the value."""
    above = drawing.parent
    if above and (above.tag == "td" or (above.parent and above.parent.tag == "td")):
        title = drawing.css_first("title")
        stand_in = tree.create_node("i")
        stand_in.attrs["aria-label"] = drawing.attrs.sget("aria-label") or (title.text() if title else "")
        stand_in.attrs["class"] = drawing.attrs.sget("class")
        drawing.insert_before(stand_in)


def whole_text(utf8: bytes) -> str:
    tree = LexborHTMLParser(utf8)
    tree.strip_tags([*_BULK, "noscript"])
    return "" if tree.body is None else tree.body.text(separator=" ")


def _around(nodes: list[LexborNode]) -> set[int]:
    """These elements and their ancestors."""
    found: set[int] = set()
    for start in nodes:
        node: LexborNode | None = start
        while node is not None and node.mem_id not in found:
            found.add(node.mem_id)
            node = node.parent
    return found
