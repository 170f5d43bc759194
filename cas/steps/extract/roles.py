"""What an element's names, style and ARIA role say about it. No rule names a site."""

import re
from functools import lru_cache

Attributes = dict[str, str | None]

# Roles are bits, since an element may have several.
FURNITURE = 1  # menus, footers, adverts and the like
COMMENTS = 2  # furniture under an article, and the text itself in a thread
HIDDEN = 4
LABEL = 8  # says who, when or what about
BODY = 16  # marked as the text of an article
POST = 32
PANEL = 64  # shown at a click, so hidden only for now
CODE = 128
GUTTER = 256  # perhaps line numbers
WRAPPED = 512  # its line feeds are shown
SUPER = 1024
SUB = 2048
STRUCK = 4096
APART = 8192  # a part of a number or price that style sets apart
NOTICE = 16384  # furniture however much it says
ENTRY = 32768  # a whole post, whose other names may tell of its author
TABULAR = 65536  # stands for one of a table's tags
OVERLINED = 131072

HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
UNWANTED = FURNITURE | LABEL | HIDDEN
BLOCKS = HEADINGS.union(
    "p div li tr td th ul ol dl dd dt blockquote table caption section article header main address figure center"
    " summary details form fieldset legend aside footer nav dialog figcaption pre noscript".split()
)
TABLE_TAGS = {"table": "table", "grid": "table", "row": "tr", "cell": "td", "gridcell": "td"}
TABLE_TAGS |= {"columnheader": "th", "rowheader": "th"}


def _table(words: dict[int, str]) -> dict[str, int]:
    table: dict[str, int] = {}
    for role, some in words.items():
        for word in some.split():
            table[word] = table.get(word, 0) | role
    return table


# A name is looked up three ways: whole, by its words, and by stems that count even inside a word.
_WHOLE = _table(
    {
        ENTRY: "post message comment reply hentry type-reply type-topic odd even",
        FURNITURE: "widget widget-area site-header",
        HIDDEN: "sr-only screen-reader-text visually-hidden visuallyhidden headerlink a-offscreen hidden hide d-none",
        BODY: "entry entry-content post-content post-body article-content article-body article__body article-text",
        CODE: "code code-block codeblock sourcecode geshi hljs hljs-ln fragment syntaxhighlighter dp-highlighter"
        " crayon-pre urvanov-syntax-highlighter-pre codemirror-code cm-content view-lines ace_text-layer"
        " js-file-line-container whitespace-pre",
        GUTTER: "blob-num crayon-nums line-number line-numbers line-num line-no",
        WRAPPED: "whitespace-pre-wrap whitespace-pre-line",
        SUPER: "sup superscript align-super footnote-ref footnote-reference noteref",
        SUB: "subscript",
        STRUCK: "line-through strike strikethrough",
    }
)
_WORDS = _table(
    {
        FURNITURE: "nav navi menu ad ads respond promo banner login search editsection pager print teaser toolbar skip"
        " foot side aside signup cta popular topbar signature disclaimer bio",
        LABEL: "tags meta metadata postmetadata author credit credits date categories",
        COMMENTS: "reviews",
        POST: "post posts postbody postcontent postcontainer message answer reply",
        PANEL: "accordion collapse collapsible tab tabs tabpanel faq spoiler",
        APART: "price amount cents decimal frac sfrac fraction num numerator den denominator old",
    }
)
_STEMS = _table(
    {
        FURNITURE: "footer sidebar crumb newsletter related social sharing share navigation navbar"
        " pagination popup modal advert subscri recommend copyright masthead disqus",
        FURNITURE | NOTICE: "cookie consent gdpr onetrust",
        LABEL: "caption byline",
        COMMENTS: "comment kommentar",
        GUTTER: "lineno linenum gutter",
        0: "shared shareable sharehold commentary subscript",
    }
)
_STEM = re.compile("|".join(sorted(_STEMS, key=len, reverse=True)))
_WORD = re.compile(r"(?<!\d)(?:[A-Za-z][a-z]++|[A-Z]{2,}(?![a-z]))(?!\d+[a-f])")  # not the "ad" in a hash
# Names that describe an element's state or subject, such as "has-sidebar" and "tag-social", say nothing of its role.
# Nor do those that apply only sometimes, such as "print:hidden".
_STATE = re.compile(r"(?:has|with|no|is|tag|category)[-_A-Z]|.*(?:[oO]rientation|[eE]nabled|[dD]isabled)")
_SOMETIMES_SHOWN = re.compile(r":(?:block|flex|grid|inline|table)|\bd-[a-z]{2,3}-")
_STYLES = _table(
    {
        HIDDEN: "display:none visibility:hidden",
        CODE: "white-space:pre",
        WRAPPED: "white-space:pre-wrap white-space:pre-line white-space:break-spaces",
        SUPER: "vertical-align:super",
        SUB: "vertical-align:sub",
        STRUCK: "line-through",
        OVERLINED: "overline",
    }
)
_STYLE = re.compile("|".join(sorted(_STYLES, key=len, reverse=True)))
_SHIFT = re.compile(r"(?<![\w-])(top|bottom|vertical-align):(-?)(\d*\.?\d+)(r?em|ex|px|pt|%)")
_LEAST_SHIFT = {"em": 0.25, "rem": 0.25, "ex": 0.5, "px": 4, "pt": 3, "%": 25}  # less only aligns
_ARIA = _table(
    {
        FURNITURE: "navigation banner contentinfo complementary dialog search menu tooltip",
        PANEL: "tabpanel region",
        TABULAR: " ".join(TABLE_TAGS),
    }
)
_OTHERS = frozenset({"id", "style", "hidden", "aria-hidden", "role", "itemprop"})
_LONGEST = 400  # characters of an attribute that are read


def role_of(attributes: Attributes) -> int:
    role = 0
    for name in attributes:
        if name == "class":
            role |= of_names((attributes[name] or "")[:_LONGEST])
        elif name in _OTHERS:
            role |= _of_attribute(name, (attributes[name] or "")[:_LONGEST])
    return role & ~HIDDEN if role & PANEL else role


@lru_cache(maxsize=1 << 14)
def of_names(names: str) -> int:
    role = 0
    for name in names.split():
        role |= _of_name(name)
    if role & ENTRY:
        role &= ~LABEL
    return role & ~HIDDEN if role & HIDDEN and (role & PANEL or _SOMETIMES_SHOWN.search(names)) else role


@lru_cache(maxsize=1 << 16)
def _of_name(name: str) -> int:
    if ":" in name or "[" in name or _STATE.match(name):
        return 0
    role = _WHOLE.get(name.lower(), 0)
    for word in _WORD.findall(name):
        role |= _of_word(word)
    return role


@lru_cache(maxsize=1 << 16)
def _of_word(word: str) -> int:
    role = _WORDS.get(word := word.lower(), 0)
    for stem in _STEM.findall(word):
        role |= _STEMS[stem]
    return role


@lru_cache(maxsize=1 << 14)
def _of_attribute(name: str, value: str) -> int:
    if name == "id":
        return _of_name(value) & (FURNITURE | NOTICE | COMMENTS | LABEL | POST | PANEL)
    if name == "style":
        style = value.lower().replace(" ", "")
        role = sum({_STYLES[found] for found in _STYLE.findall(style)})
        shift = _SHIFT.search(style)
        if shift and float(shift[3]) >= _LEAST_SHIFT[shift[4]] and ("relative" in style or shift[1][0] == "v"):
            role |= SUPER if (shift[1] == "top") == bool(shift[2]) else SUB
        return role
    if name == "role":
        return _ARIA.get(value, 0)
    if name == "itemprop":
        return BODY if value == "articleBody" else 0
    return HIDDEN if (value != "until-found" if name == "hidden" else value == "true") else 0
