"""Choose the lines that are a page's main text: a thread's, a listing's or an article's."""

from cas.steps.extract import roles, threads
from cas.steps.extract.layout import Box, Layout
from cas.steps.extract.page import LITTLE, PROSE, SENTENCE_ENDS, Page, Sums, alike
from cas.steps.extract.roles import HEADINGS, UNWANTED

_CONTAINERS = frozenset({"div", "article", "main", "section", "td", "form"})
_CARD_LINES, _CARD_SIZE = 20, 600
_LONG_LINE = 100  # bytes


def choose(layout: Layout, thread: bool) -> str:
    """`thread` says that the page calls itself one."""
    page = Page(layout)
    page.drop(_furniture(page))
    thread = threads.settle_comments(page, thread) or threads.looks_like_thread(page)
    if thread and (posts := threads.posts(page)):
        return threads.thread_text(page, posts)
    cards = _cards(page)
    in_cards = page.inside(cards)
    if page.size.where(in_cards) * 0.3 > page.prose.total - page.prose.where(in_cards):
        root, kept = _listing(page, in_cards)
    else:
        root = page.whole if thread else _root(page)
        kept = _without_tail(page, _article(page, root, in_cards))
    return "\n".join(page.lines[at].text for at in _from_title(page, root, kept))


def _furniture(page: Page) -> list[Box]:
    """What is named like furniture, unless it holds the content: alone, or together with others of its kind."""
    suspects = [box for box in page.boxes if box.role & UNWANTED]
    groups = alike(box for box in suspects if box.names and not box.role & (roles.NOTICE | roles.HIDDEN))
    content = {
        box for group in groups if sum(map(page.prose, group)) > max(page.prose.total * 0.7, LITTLE) for box in group
    }
    return [box for box in suspects if box not in content and not _wraps_content(page, box)]


def _wraps_content(page: Page, box: Box) -> bool:
    """Whether an element holds too much to be the furniture that it is named like."""
    prose, size = page.prose, page.size
    share = prose(box) / max(prose.total, LITTLE)
    if box.tag == "main" or page.has_title(box):
        return share > 0.2 or size(box) > size.total * 0.05
    if box.tag == "noscript":  # some forums send their posts in it, and draw them by script
        return share > 0.5 and size(box) > 2 * LITTLE
    if box.role & roles.NOTICE:
        return False
    if box.role & roles.HIDDEN and prose.total - prose(box) > 5 * LITTLE:
        return share > 0.9
    return share > 0.5 or (prose.total < size.total * 0.2 and size(box) > size.total * 0.6)


def _cards(page: Page) -> list[Box]:
    """Small elements, three or more alike, that each lead to another page."""
    sizes = zip(page.size.each, page.unlinked.each, strict=True)
    links = Sums([size > 15 and unlinked * 5 < size for size, unlinked in sizes])
    if links.total < 3:
        return []
    small = [box for box in page.boxes if 1 < box.end - box.start < _CARD_LINES]
    leading = [box for box in small if 0 < links(box) <= 4 and page.size(box) < _CARD_SIZE]
    groups = alike(box for box in leading if box.tag not in ("p", "ul", "ol", "table"))
    return [box for group in groups if len(group) >= 3 for box in group]


def _listing(page: Page, in_cards: list[bool]) -> tuple[Box, list[int]]:
    weight = Sums([(page.size if inside else page.prose).each[at] for at, inside in enumerate(in_cards)])
    root = next((box for box in page.boxes if weight(box) > weight.total * 0.9), page.whole)
    return root, [at for at in page.shown(root) if in_cards[at] or not _is_link(page, at)]


def _root(page: Page) -> Box:
    """The marked text, or else the smallest element that holds most of the prose and a fair part of all the text."""
    prose, unlinked = page.prose, page.unlinked
    if prose.total < LITTLE:
        return page.whole
    for box in reversed(page.boxes):
        if box.role & roles.BODY and prose(box) > prose.total * 0.5 and unlinked(box) > unlinked.total * 0.25:
            return box
    for box in page.boxes:
        if prose(box) > prose.total * 0.75 and unlinked(box) >= unlinked.total * 0.5 and box.tag in _CONTAINERS:
            return box if box.tag in ("article", "main") else _with_sections(page, box)
    return page.whole


def _with_sections(page: Page, root: Box) -> Box:
    """One long section is not the whole text: go up while what comes with that is text with hardly a link."""
    for box in page.boxes[page.boxes.index(root) + 1 :]:
        if box.start <= root.start and root.end <= box.end:
            added = page.size(box) - page.size(root)
            if page.unlinked(box) - page.unlinked(root) < added * 0.9:
                break
            root = box
            if box.tag in ("article", "main"):
                break
    return root


def _is_link(page: Page, at: int) -> bool:
    if page.unlinked.each[at] >= min(0.3 * page.size.each[at], 40):
        return False
    return "://" not in page.lines[at].text and page.lines[at].kind != "tr"


def _article(page: Page, root: Box, in_cards: list[bool]) -> list[int]:
    """Cards, lists of links and sentences that are mostly a link count only amid the prose, and a heading
    that is a link only above some."""
    shown = page.shown(root)
    prose = [at for at in shown if page.prose.each[at] and not in_cards[at]] or [root.start]
    kept = []
    for at in shown:
        line, amid = page.lines[at], prose[0] < at < prose[-1]
        if in_cards[at] and not amid:
            continue
        if line.linked and _is_link(page, at):
            heads = line.kind in HEADINGS and page.prose.between(at, min(at + 3, root.end))
            heads = heads or (line.kind == "dt" and amid)
            sentence = page.unlinked.each[at] > 0 and line.text.endswith(SENTENCE_ENDS)
            if not heads and not (amid and (sentence or line.kind == "li")):
                continue
        kept.append(at)
    return kept


def _without_tail(page: Page, kept: list[int]) -> list[int]:
    """Drop the few labels that follow the last sentence, paragraph, list, table or code."""
    if len(kept) < 6:
        return kept
    end, sizes = len(kept), page.size.each
    while end and sizes[kept[end - 1]] <= PROSE:
        line = page.lines[kept[end - 1]]
        if line.kind in ("p", "blockquote", "pre", "tr", "li", "dd") or line.text.endswith(
            (*SENTENCE_ENDS, "$", "\\]")
        ):
            break
        end -= 1
    return kept[:end] if sum(sizes[at] for at in kept[end:]) < 0.2 * sum(sizes[at] for at in kept) else kept


def _from_title(page: Page, root: Box, kept: list[int]) -> list[int]:
    """Start at the headline. If it is above the root, so may the lead be."""
    titles = [at for at in page.titles if page.size.each[at]]
    if inside := [at for at in titles if root.start <= at < root.end]:
        title = inside[0]
        return kept if page.prose.between(root.start, title) else [title, *(at for at in kept if at > title)]
    if above := [at for at in titles if at < root.start]:
        lead = (at for at in range(above[-1] + 1, root.start) if page.prose.each[at] > _LONG_LINE)
        return [above[-1], *lead, *kept]
    return kept
