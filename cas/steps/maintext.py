"""A page's main text: prune the furniture, narrow to the element that holds the prose, then filter lines."""

import re
from collections import Counter
from functools import lru_cache

from resiliparse.extract.html2text import extract_plain_text
from selectolax.lexbor import LexborHTMLParser, LexborNode

MAX_DEPTH = 2048

_NEVER_TEXT = "script style noscript template svg iframe select button textarea img input object video audio".split()  # noqa: SIM905
_FURNITURE = (
    "nav, aside, footer, dialog, form, figcaption, [hidden], [aria-hidden=true], [role=navigation], [role=banner],"
    "[role=contentinfo], [role=complementary], [role=dialog], [style*='display:none'], [style*='display: none']"
)
_FURNITURE_NAME = re.compile(
    r"footer|sidebar|breadcrumb|cookie|consent|newsletter|related|social|sharing|share(?!d)|comment(?!ary)|kommentar"
    r"|navigation|navbar|pagination|popup|modal|advert|subscri|recommend|copyright|caption|byline|masthead|disqus"
    r"|(?<![a-z])(?:nav|navi|menu|ads?|tags|meta|metadata|postmetadata|author|respond|reply|promo|banner|login|search"
    r"|pager|credits?|date|print|teaser|toolbar|skip|foot|side|aside|signup|cta|popular|sr-only|screen-reader"
    r"|topbar|site-header|categories|widget(?!-))(?![a-z])"
)
# Names that describe an element's state or subject, such as "has-sidebar" and "tag-social", say nothing of its role.
_STATE_NAME = re.compile(r"(?<!\S)(?:has|with|no|is|tag|category)[-_]\S*")
_BODY_MARK = (
    "[itemprop=articleBody], .entry-content, .post-content, .article-content, .article-body, .article__body,"
    ".post-body, .article-text, .entry"
)
_TAG = re.compile(r"<(/?)([a-zA-Z][^\s/<>]*)")
_UNNESTED = re.compile(r"p|li|d[dt]|t[drh]|option|[bh]r|img|input|meta|link|source|area|col|wbr|param|path|use")
# Noncharacters, which no text holds, carry the extent of links through rendering.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_LINK = re.compile(f"{_OPEN}[^{_OPEN}{_CLOSE}]*{_CLOSE}")
_PROSE_BYTES = 100  # bytes rather than characters, so that a Chinese sentence weighs about as much as an English one


def too_deep(html: str) -> bool:
    """Whether tags nest past MAX_DEPTH. Asked before parsing, whose cost is depth times length."""
    if html.count("<") <= 2 * MAX_DEPTH:
        return False
    depth = 0
    unclosed: Counter[str] = Counter()
    for closing, name in _TAG.findall(html):
        if not closing:
            if _nests(name):
                unclosed[name] += 1
                depth += 1
                if depth > MAX_DEPTH:
                    return True
        elif unclosed[name]:
            unclosed[name] -= 1
            depth -= 1
    return False


@lru_cache(maxsize=256)
def _nests(name: str) -> bool:
    return not _UNNESTED.fullmatch(name.lower())


def main_text(html: str) -> str:
    tree = LexborHTMLParser(html)
    tree.strip_tags(_NEVER_TEXT)
    if tree.body is None:
        return ""
    _prune(tree.body)
    return _render(_narrow(tree.body))


@lru_cache(maxsize=1 << 15)
def _names_furniture(names: str) -> bool:
    return bool(_FURNITURE_NAME.search(_STATE_NAME.sub("", names.lower())))


def _size(node: LexborNode) -> int:
    return len(node.text(strip=True))


def _prune(body: LexborNode) -> None:
    """Remove furniture, but not a wrapper of the content that only happens to be named like it."""
    spared = {body.mem_id}
    for node in body.css("main, h1, [itemprop=articleBody]"):
        parent = node.parent if node.tag == "h1" else node
        while parent is not None and parent.mem_id not in spared:
            spared.add(parent.mem_id)
            parent = parent.parent
    limit = _size(body) * 0.4
    kept = {body.mem_id}

    def remove(node: LexborNode) -> None:
        if node.mem_id not in kept and _size(node) < (limit / 8 if node.mem_id in spared else limit):
            node.decompose(recursive=False)

    for node in body.css(_FURNITURE):
        remove(node)
    for attribute in ("id", "class"):
        for node in body.css(f"[{attribute}]"):
            if _names_furniture((node.attrs.get(attribute) or "")[:200]) and not _in_code(node):
                remove(node)


def _in_code(node: LexborNode) -> bool:
    """Syntax highlighters give spans such names as "comment" and "meta"."""
    parent = node.parent
    for _ in range(3):
        if parent is None or parent.tag in ("pre", "code"):
            return parent is not None
        parent = parent.parent
    return False


def _narrow(body: LexborNode) -> LexborNode:
    """The smallest element that holds nearly all the text of the paragraphs."""
    paragraphs = [(node, size) for node in body.css("p") if (size := _size(node)) > 50]
    total = sum(size for _, size in paragraphs)
    if total < 200:
        return body
    held: dict[int, int] = {}
    for node, size in paragraphs:
        parent = node.parent
        while parent is not None:
            held[parent.mem_id] = held.get(parent.mem_id, 0) + size
            parent = parent.parent
    floor = _size(body) * 0.4
    for node in body.css(_BODY_MARK):
        if held.get(node.mem_id, 0) > total * 0.6 and _size(node) > floor / 2:
            return node.parent or node
    root = body
    for _ in range(32):
        child = next((node for node in root.iter() if held.get(node.mem_id, 0) > total * 0.85), None)
        if child is None or _size(child) < floor:
            break
        root = child
    return root


def _render(root: LexborNode) -> str:
    html = (root.html or "").replace("<a ", _OPEN + "<a ").replace("</a>", "</a>" + _CLOSE)
    lines = []
    inside = False
    for line in extract_plain_text(html, alt_texts=False, list_bullets=False).split("\n"):
        if inside or _OPEN in line or _CLOSE in line:
            line = _OPEN * inside + line
            inside = line.rfind(_OPEN) > line.rfind(_CLOSE)
            unlinked = _LINK.sub("", line + _CLOSE * inside).strip()
            line = line.replace(_OPEN, "").replace(_CLOSE, "")
            if len(unlinked) < min(0.3 * len(line.strip()), 40) and "://" not in line:
                continue
        lines.append(line.rstrip())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
