"""Put each formula into the tree once, as TeX between dollar signs, in place of all the ways in which it is drawn."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from urllib.parse import unquote

import stringzilla
from selectolax.lexbor import LexborHTMLParser, LexborNode

from cas.steps.extract.drawings import from_katex, from_mathjax
from cas.steps.extract.mathml import to_tex

Nodes = list[LexborNode]

_ATTRIBUTES = ("data-tex", "data-latex", "data-math", "data-formula")
_DRAWINGS = ((b"<mjx-container", "mjx-container", from_mathjax), (b"katex-html", ".katex-html", from_katex))
# Elements that hold one formula and nothing else, from MathJax, KaTeX and MediaWiki.
_WRAPPER = re.compile(
    r"(?<!\S)(?:mjx-container|katex(?:-display)?|mwe-math-element|MathJax(?:_\w+)?|MJXc-display)(?!\S)"
)
_DISPLAY = re.compile(r"(?:katex|MathJax\w*|MJXc|math|fallback-image)[-_ ]display|display[ -]?math|element-block", re.I)
_IMAGE_NAME = re.compile(r"(?<![a-z])(?:(?:la)?tex|math|eqn)(?![a-z])|(?:equation|formula)(?![a-z])|ql-img-")
_RENDERER = re.compile(r"(?:(?:la|mime|math)tex(?:\.\w+)?|codecogs\.com/[\w.]+|/equation|/math)\Z")
_PARAMETER = re.compile(r"(?:\A|&)(?:latex|tex|math|formula)=([^&]*)")
_DELIMITED = re.compile(r"\$\$(.+)\$\$|\\\[(.+)\\\]|\$(.+)\$|\\\((.+)\\\)", re.DOTALL)
_TEX = re.compile(r"\\(?:frac|sqrt|sum|int|displaystyle|begin|math[a-z]+)(?![a-z])|[\^_]\{")
_WORDS = re.compile(r"[A-Za-z]{4} [A-Za-z]{2}|\A[A-Za-z][a-z]{3,}\Z|\.(?:png|gif|jpg|svg)\Z")
_STYLED = re.compile(r"\{\\(?:display|text|script)style (.*)\}")
_COMMENT = re.compile(r"(?<!\\)%.*")
_CDATA = re.compile(r"%? ?(?:<!\[CDATA\[|\]\]>)")
_REACH = 6  # levels from a formula's source up to its wrapper


def write_formulas(tree: LexborHTMLParser, scripts: Nodes, maths: Nodes, images: Nodes) -> None:
    found: dict[int, tuple[LexborNode, str, str | None]] = {}  # by wrapper: it, the text, and the source's tag
    for node, tex in _sources(tree, scripts, maths, images, found):
        if tex.strip():
            wrapper, display = _wrapper(node)
            found.setdefault(wrapper.mem_id, (wrapper, _written(tex, display), node.tag))
    spare: dict[int, LexborNode] = {}
    for wrapper, written, source in found.values():
        # Before a formula may stand the same one, drawn by MathJax 2 or given in another form.
        other = _beside(wrapper, "prev")
        while other is not None and other.is_element_node and other.mem_id not in spare:
            twin = found.get(other.mem_id)
            same = twin and twin[2] != source and twin[1].strip("$") == written.strip("$")
            if not same and not (source == "script" and _WRAPPER.search(other.attrs.sget("class"))):
                break
            spare[other.mem_id] = other
            other = _beside(other, "prev")
    for key, (wrapper, written, _) in found.items():
        if key not in spare:
            element = tree.create_node("p" if written.startswith("$$") else "span")
            element.insert_child(written)
            wrapper.insert_before(element)
            spare[key] = wrapper
    for node in spare.values():
        node.decompose(recursive=False)


def _sources(
    tree: LexborHTMLParser, scripts: Nodes, maths: Nodes, images: Nodes, found: Container[int]
) -> Iterator[tuple[LexborNode, str]]:
    """Elements that say what a formula is, the most faithful kinds first."""
    # A search of the bytes spares most pages the slower search of the tree.
    for name in _ATTRIBUTES:
        if stringzilla.contains(tree.raw_html, f" {name}=".encode()):
            for node in tree.css(f"body [{name}]"):
                if (tex := node.attrs.sget(name)) not in ("true", "false", "inline", "display"):
                    yield node, tex
    for node in scripts if stringzilla.contains(tree.raw_html, b"math/") else ():
        if (kind := node.attrs.sget("type")).startswith("math/"):
            text = _CDATA.sub("", node.text())
            math = LexborHTMLParser(text).css_first("math") if "mml" in kind else None
            yield node, _of_mathml(math) if math else text
    prefixed = stringzilla.contains(tree.raw_html, b":math")
    for node in tree.css(r"math, mml\:math, m\:math") if prefixed else maths:
        yield node, _of_mathml(node)
    for node in images:
        if tex := _of_image(node):
            yield node, tex
    for sign, selector, read in _DRAWINGS:
        if stringzilla.contains(tree.raw_html, sign):
            for node in tree.css(selector):
                if _wrapper(node)[0].mem_id not in found:
                    math = LexborHTMLParser(f"<math>{read(node)}</math>").css_first("math")
                    yield node, to_tex(math) if math else ""


def _of_mathml(math: LexborNode) -> str:
    annotation = math.css_first("[encoding$=tex i]")
    return (annotation and annotation.text().strip()) or math.attrs.sget("alttext") or to_tex(math)


def _of_image(image: LexborNode) -> str:
    attributes = image.attrs
    alt, address = attributes.sget("alt"), attributes.sget("src")[:4000]
    path, _, query = address.partition("?")
    if query and _RENDERER.search(path[-40:]):
        given = _PARAMETER.search(query)
        asked = unquote(given[1].replace("+", " ") if given else query).replace("&space;", " ")
        return asked if given or not alt else alt
    if not alt:
        return ""
    if "/math/" in path or "/equations/" in path or _names_formula(attributes.sget("class")[:200]):
        return "" if "\\" not in alt and _WORDS.search(alt) else alt
    return alt if _DELIMITED.fullmatch(alt) or ("{" in alt and _TEX.search(alt)) else ""


@lru_cache(maxsize=1 << 10)
def _names_formula(names: str) -> bool:
    return bool(_IMAGE_NAME.search(names))


def _written(tex: str, display: bool) -> str:
    *lines, last = tex.split("\n")  # on one line, a comment would swallow what follows it
    tex = " ".join(" ".join([*(_COMMENT.sub("", line) for line in lines), last]).split())
    if delimited := _DELIMITED.fullmatch(tex):
        tex, display = next(filter(None, delimited.groups())), display or tex.startswith(("$$", "\\["))
    if styled := _STYLED.fullmatch(tex):
        tex = styled[1]
    return f"$${tex.strip()}$$" if display else f"${tex.strip()}$"


def _wrapper(node: LexborNode) -> tuple[LexborNode, bool]:
    """The outermost element that is only this formula, and whether it is shown on a line of its own."""
    wrapper, display = node, "mode=display" in node.attrs.sget("type")
    above: LexborNode | None = node
    for level in range(_REACH):
        if above is None or above.tag == "body" or not above.is_element_node:
            break
        names = f"{above.tag} {above.attrs.sget('class')}"
        if not level or _WRAPPER.search(names) or (above.tag == "span" and _holds_only(above, wrapper)):
            wrapper = above
            display = display or above.attrs.sget("display") in ("block", "true") or bool(_DISPLAY.search(names))
        above = above.parent
    return wrapper, display


def _holds_only(parent: LexborNode, child: LexborNode) -> bool:
    return (child.parent or child).mem_id == parent.mem_id and not _beside(child, "prev") and not _beside(child, "next")


def _beside(node: LexborNode, side: str) -> LexborNode | None:
    other: LexborNode | None = getattr(node, side)
    while other is not None and (other.is_comment_node or other.is_empty_text_node):
        other = getattr(other, side)
    return other
