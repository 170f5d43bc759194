"""A page's main text: narrow to the element that holds the prose, prune the furniture in it, then filter lines."""

import re
from collections import Counter
from functools import lru_cache

from resiliparse.extract.html2text import extract_plain_text
from selectolax.lexbor import LexborHTMLParser, LexborNode

MAX_DEPTH = 2048
UNCHECKED_TAGS = 12_000  # so few cannot take long, however they nest

_NEVER_TEXT = "script,style,noscript,template,svg,iframe,select,button,textarea,video,audio,noframes,rt,rp"
_FURNITURE_TAGS = frozenset({"nav", "aside", "footer", "dialog", "form", "figcaption"})
_FURNITURE_ROLES = frozenset({"navigation", "banner", "contentinfo", "complementary", "dialog"})
_CANDIDATES = ",".join(["div,section,header,ul,ol,dl,p,span,table,figure,h2,h3,h4,time", *sorted(_FURNITURE_TAGS)])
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
_BLOCKS = (
    "p,div,li,br,tr,h1,h2,h3,h4,h5,h6,ul,ol,dd,dt,pre,blockquote,table,section,article,header,main,address,figure,"
    "center,hr,summary,form,aside,footer,nav"
)
# Noncharacters, which no text holds, carry links and layout through the collapsing of white space.
_OPEN, _CLOSE, _BREAK, _SPACE, _TAB, _NEWLINE = map(chr, range(0xFDD0, 0xFDD6))
_LINK = re.compile(f"{_OPEN}[^{_OPEN}{_CLOSE}]*{_CLOSE}")
_PARAGRAPH = 50  # characters that make a <p> prose
_LITTLE = 200  # characters of prose that are too few to show where the content is
_LONG_LINE = 60  # bytes rather than characters, so that a Chinese sentence weighs about as much as an English one


def too_deep(html: str) -> bool:
    """Whether tags nest past MAX_DEPTH. Asked before parsing, whose cost is depth times length."""
    if html.count("<") <= UNCHECKED_TAGS:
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
    if tree.body is None:
        return ""
    for node in tree.body.css(_NEVER_TEXT):
        node.decompose(recursive=False)
    text = _render(_Page(tree.body).content())
    if len(text) < _LITTLE:
        # So little may mean that the content was taken for furniture: ask for a second opinion.
        other = extract_plain_text(html, main_content=True, alt_texts=False, list_bullets=False).strip()
        if len(other) > 2 * len(text):
            return other
    return text


class _Page:
    def __init__(self, body: LexborNode) -> None:
        self.body = body
        self.size = _size(body)
        self.landmarks = {body.mem_id}  # elements around a headline or marked content
        for node in body.css("main,h1,[itemprop=articleBody]"):
            parent = node.parent if node.tag == "h1" else node
            while parent is not None and parent.mem_id not in self.landmarks:
                self.landmarks.add(parent.mem_id)
                parent = parent.parent
        self.prose: dict[int, int] = {}  # characters in each element's paragraphs
        self.total = 0

    def content(self) -> LexborNode:
        """The content's element, pruned. Most of a page lies outside it, and is never looked at."""
        for node in self._weigh():
            if _is_furniture(node):
                self._remove(node)
        self._weigh()
        root = self._narrow()
        for node in root.css(_CANDIDATES):
            if _is_furniture(node) and node.mem_id != root.mem_id:
                self._remove(node)
        return root

    def _weigh(self) -> list[LexborNode]:
        """Add up the prose under each element, and return those that have some, children first."""
        prose = self.prose = {self.body.mem_id: 0}
        holders: list[LexborNode] = []  # parents first
        for node in self.body.css("p"):
            if (size := _size(node)) > _PARAGRAPH and (parent := node.parent) is not None:
                holder, chain = parent.mem_id, []
                while parent is not None and parent.mem_id not in prose:
                    prose[parent.mem_id] = 0
                    chain.append(parent)
                    parent = parent.parent
                holders += reversed(chain)
                prose[holder] += size
        holders.reverse()
        for node in holders:
            if (parent := node.parent) is not None:
                prose[parent.mem_id] += prose[node.mem_id]
        self.total = prose[self.body.mem_id]
        return holders

    def _remove(self, node: LexborNode) -> None:
        """Remove furniture, but not a wrapper of the content that only happens to be named like it."""
        share = self.prose.get(node.mem_id, 0) / max(self.total, _LITTLE)
        if node.mem_id in self.landmarks:
            wrapper = share > 0.2 or _size(node) > self.size * 0.05
        else:
            wrapper = share > 0.5 or (self.total < self.size * 0.2 and _size(node) > self.size * 0.6)
        if not wrapper:
            node.decompose(recursive=False)

    def _narrow(self) -> LexborNode:
        """The smallest element that holds nearly all the prose, and a fair part of all the text."""
        root = self.body
        if self.total < _LITTLE:
            return root
        floor = self.size * 0.3
        for node in root.css(_BODY_MARK):
            if self.prose.get(node.mem_id, 0) > self.total * 0.4 and _size(node) > floor / 2:
                return node.parent or node  # the headline and the lead are usually its siblings
        path = [root]
        most = self.total * 0.85
        while child := next((node for node in path[-1].iter() if self.prose.get(node.mem_id, 0) > most), None):
            path.append(child)
        return next((node for node in reversed(path) if _size(node) >= floor), root)


def _size(node: LexborNode) -> int:
    return len(node.text(strip=True))


def _is_furniture(node: LexborNode) -> bool:
    if node.tag in _FURNITURE_TAGS:
        return True
    for name, value in node.attributes.items():
        if name in ("class", "id"):
            if value and _names_furniture(value[:200]) and not _in_code(node):
                return True
        elif (
            name == "hidden"
            or (name == "style" and value and "display:none" in value.replace(" ", ""))
            or (name == "role" and value in _FURNITURE_ROLES)
            or (name == "aria-hidden" and value == "true")
        ):
            return True
    return False


@lru_cache(maxsize=1 << 15)
def _names_furniture(names: str) -> bool:
    names = names.lower()
    return bool(_FURNITURE_NAME.search(names) and _FURNITURE_NAME.search(_STATE_NAME.sub("", names)))


def _in_code(node: LexborNode) -> bool:
    """Syntax highlighters give spans such names as "comment" and "meta"."""
    parent = node.parent
    for _ in range(3):
        if parent is None or parent.tag in ("pre", "code"):
            return parent is not None
        parent = parent.parent
    return False


def _render(root: LexborNode) -> str:
    """One line for each block, without the lines that are mostly links."""
    for node in root.css("pre br"):
        node.replace_with("\n")
    for node in root.css("pre"):
        if node.mem_id != root.mem_id:
            code = node.text().strip("\n").replace(" ", _SPACE).replace("\t", _TAB).replace("\n", _NEWLINE)
            node.insert_before(_BREAK + code + _BREAK)
            node.decompose(recursive=False)
    for selector, before, after in ((_BLOCKS, _BREAK, _BREAK), ("a[href]", _OPEN, _CLOSE), ("td,th", " ", " ")):
        for node in root.css(selector):
            node.insert_before(before)
            node.insert_after(after)
    lines = []
    inside = False  # a link may span blocks
    for line in " ".join(root.text().split()).split(_BREAK):
        if inside or _OPEN in line:
            line = _OPEN * inside + line
            inside = line.rfind(_OPEN) > line.rfind(_CLOSE)
            unlinked = _LINK.sub("", line + _CLOSE * inside).strip()
            line = " ".join(line.replace(_OPEN, "").replace(_CLOSE, "").split())
            if len(unlinked) < min(0.3 * len(line), 40) and "://" not in line:
                continue
        if line := line.strip():
            lines.append(line)
    text = "\n".join(_without_tail(lines))
    return text.replace(_SPACE, " ").replace(_TAB, "\t").replace(_NEWLINE, "\n").replace(_CLOSE, "").strip()


def _without_tail(lines: list[str]) -> list[str]:
    """Drop the labels that follow the last sentence, unless they are a real part of the text, as in a list."""
    end = len(lines)
    if end < 6:
        return lines
    while end and len(lines[end - 1].encode()) <= _LONG_LINE:
        end -= 1
    while end < len(lines) and lines[end].endswith((".", "!", "?", "。", "！", "？")):
        end += 1
    return lines[:end] if sum(map(len, lines[end:])) < 0.2 * sum(map(len, lines)) else lines
