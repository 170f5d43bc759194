"""Tell a thread from an article with comments, and take the text of each of its posts."""

import re

import stringzilla

from cas.steps.extract import roles
from cas.steps.extract.layout import Box
from cas.steps.extract.page import LITTLE, PROSE, SENTENCE_ENDS, Page, alike
from cas.steps.extract.roles import HEADINGS

_SCHEMAS = (b"DiscussionForumPosting", b"QAPage")
_ADDRESS = re.compile(
    r"[/.](?:forums?|bbs|viewtopic|showthread|threads?|discussions?)(?![a-z]|-[a-z])"
    r"|/(?:topics?|questions|issues)/\d|/comments/|/item\?id="
)
_BODY_NAME = re.compile(r"(?<![\w-])(?:forums?|thread|discussion|(?:section-)?viewtopic)(?![a-z])", re.IGNORECASE)
_POST_NAME = re.compile(r"(?:post|message|reply|comment|answer)(?!\S)", re.IGNORECASE)
_PARTS = frozenset({"p", "blockquote", "ul", "ol", *HEADINGS})  # of a post, and never a post


def says_thread(utf8: bytes, url: str | None, body_names: str) -> bool:
    """Whether the page calls itself one: in its address, the names of its <body>, or its schema.org type."""
    named = _ADDRESS.search(url or "") or _BODY_NAME.search(body_names)
    return bool(named) or any(stringzilla.contains(utf8, name) for name in _SCHEMAS)


def settle_comments(page: Page, thread: bool) -> bool:
    """Drop the comments unless they are a thread's replies, and say whether the page is now known to be a thread."""
    if not (comments := [box for box in page.boxes if box.role & roles.COMMENTS and not page.has_title(box)]):
        return thread
    total = page.prose.total
    if body := next((box for box in page.boxes if box.role & roles.BODY and page.prose(box) > total * 0.3), None):
        comments = [box for box in comments if not box.start <= body.start < body.end <= box.end]
    inside = page.inside(comments)
    rest = total - page.prose.where(inside)
    if thread:
        # Answers have comments as articles do.
        if any(box.role & roles.POST and "answer" in box.names.split() and not inside[box.start] for box in page.boxes):
            page.drop(comments)
        return True
    if _opens_like_a_reply(page, inside, rest):
        return True
    if rest > LITTLE or rest * 2 > total or (body and not inside[body.start]):
        page.drop(comments)
    return False


def _opens_like_a_reply(page: Page, in_comments: list[bool], rest: int) -> bool:
    """Whether the text above the comments is in the same kind of element as they are, as a thread's first post is."""
    named = [box for box in page.boxes if box.names and box.tag not in _PARTS and page.prose(box)]
    opening = next((box for box in named if not in_comments[box.start] and page.prose(box) > rest * 0.7), None)
    return opening is not None and any(in_comments[box.start] and box.names == opening.names for box in named)


def _groups(page: Page, boxes: list[Box]) -> list[list[Box]]:
    groups = alike(box for box in boxes if box.tag not in _PARTS)
    return [group for group in groups if sum(map(page.prose, group)) > page.prose.total * 0.6]


def looks_like_thread(page: Page) -> bool:
    """Whether most of the prose is in elements that are named as posts, and are neither an article nor teasers."""
    named = [box for box in page.boxes if box.role & roles.POST]
    if not (groups := _groups(page, named)):
        return False
    members = {box for group in groups for box in group}
    articles = (box for box in page.boxes if box.role & roles.BODY and box not in members)
    if any(page.prose(box) > page.prose.total * 0.8 for box in articles):
        return False
    inside = page.inside(members)
    return not any(
        held and (line.kind == "h1" or (line.linked and line.kind in HEADINGS))
        for line, held in zip(page.lines, inside, strict=True)
    )


def posts(page: Page) -> list[Box]:
    """The elements of one kind that hold most of the prose, and the least else."""
    groups = _groups(page, page.boxes)
    if not groups:
        return []
    prose, size = page.prose, page.size
    # Each member with prose earns a line's worth, so that the posts win over the few elements around them.
    best = max(
        groups, key=lambda group: sum(3 * prose(box) - 2 * size(box) + PROSE * (prose(box) > 0) for box in group)
    )
    # Short posts count against their kind, which may lose to a class that only the long ones have.
    for group in groups:
        if len(group) > len(best) and set(best) <= set(group) and all(_POST_NAME.search(box.names) for box in group):
            best = group
    return best


def thread_text(page: Page, found: list[Box]) -> str:
    """The title, then the posts with an empty line between them. A quotation of an earlier post is not repeated."""
    lines, prose, first = page.lines, page.prose, found[0].start
    seen = {lines[at].text: at for at in reversed(page.shown(page.whole))}  # where each text first appears
    quotations = (box for box in page.boxes if box.tag == "blockquote" and prose(box))
    page.drop(
        [box for box in quotations if all(seen[lines[at].text] < box.start for at in page.shown(box) if prose.each[at])]
    )
    shown, in_posts, starts = page.shown(page.whole), page.inside(found), {box.start for box in found}
    above = [at for at in reversed(shown) if at < first]
    title = next((at for kind in ("h1", "h2") for at in above if lines[at].kind == kind), -1)
    # A first post may be of another kind, and lies between the title and the replies.
    opening = [at for at in above if at > title and (prose.each[at] or lines[at].text.endswith(SENTENCE_ENDS))]
    written: list[str] = []
    last = -1
    for at in shown:
        if in_posts[at]:
            wanted = True
        elif opening and opening[-1] <= at <= opening[0]:
            wanted = page.unlinked.each[at] > 0
        else:
            wanted = at == title or (first < at < found[-1].end and prose.each[at] > 0 and seen[lines[at].text] == at)
        if wanted:
            if written and not starts.isdisjoint(range(last + 1, at + 1)):
                written.append("")
            written.append(lines[at].text)
            last = at
    return "\n".join(written)
