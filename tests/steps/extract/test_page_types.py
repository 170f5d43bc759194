"""Every post of a thread and every item of a listing is text; an article's comments and teasers are not."""

import pytest

from cas.steps.engine.base import Document
from cas.steps.extract import Extract

QUESTION = (
    "My lathe chatters badly whenever I turn oak faster than the second speed, and I have changed the belt twice this"
    " year without any luck. The bed is level, the chuck is new, and the same blanks turn well on any other machine."
)
REPLIES = [
    "Check the headstock bearings first, since a little play there shows up as chatter long before you can feel it.",
    "Same here",
    "Sharpen the gouge and bring the rest closer to the work, which cured the same trouble on my own machine.",
    "Thanks!",
]
POSTS = [QUESTION, *REPLIES]
QA = '<script type="application/ld+json">{"@type": "QAPage"}</script>'


def text_of(html, url=None):
    page = f"<nav><a href=/>Home</a></nav><h1>Lathe chatter</h1>{html}<footer>Imprint</footer>"
    return Extract()(Document("id", page.encode(), "text/html", url)).text


def each(template, posts=POSTS):
    return "".join(template.format(post, n=n, parity=n % 2) for n, post in enumerate(posts))


def opened(first, reply, around="{}"):
    return first.format(QUESTION) + around.format(each(reply, REPLIES))


FORUMS = {
    "phpBB": each(
        '<div id=p{n} class="post bg{parity}"><dl class=postprofile><dt>ann<dd>Posts: 12</dl><div class=postbody>'
        '<h3><a href="#p{n}">Re: Lathe chatter</a></h3><p class=author>by ann</p><div class=content>{}</div>'
        "<div class=signature>Measure twice and cut once, as my grandfather always used to say to us.</div></div></div>"
    ),
    "XenForo": each(
        '<article class="message message--post"><div class=message-cell><h4>ann</h4><h5>Member</h5></div>'
        "<div class=message-cell>#{n}<div class=bbWrapper>{}</div></div><footer>Like</footer></article>"
    ),
    "vBulletin": each(
        "<table id=post{n}><tr><td class=alt2>ann<br>Posts: 12<td class=alt1><div id=post_message_{n}>{}</div></table>"
    ),
    "Discourse": "<noscript>"
    + each("<div class='topic-body crawler-post'><div class=post><p>{}</div></div>")
    + "</noscript>",
    "Invision": "<form>"
    + each("<article class='cPost ipsComment'><aside>ann</aside><div class=ipsComment_content><p>{}</div></article>")
    + "</form>",
    "bbPress": "<div class=entry-content><ul class=bbp-replies>"
    + each(
        "<li><div class='reply topic-author'><div class=bbp-reply-author>ann</div>"
        "<div class=bbp-reply-content><p>{}</div></div>"
    )
    + "</ul></div>",
    "Vanilla": opened(
        "<div class=ItemDiscussion><div class='Message userContent'>{}</div></div>",
        "<li class=ItemComment><div class='Message userContent'>{}</div>",
        "<ul class=Comments>{}</ul>",
    ),
    "WoltLab": each("<article class='message messageSidebarLeft'><div class=messageText><p>{}</div></article>"),
    "questions and answers": QA
    + opened(
        "<div class=question><div class=s-prose><p>{}</div></div>",
        "<div class=answer>7<div class=s-prose><p>{}</div></div>",
    ),
    "nested replies": opened(
        "<div class=link><div class=md><p>{}</div></div>",
        "<div class=comment><div class=entry><p class=tagline>ann</p><div class=md><p>{}</div></div>",
        "<div class=commentarea>{}",
    ),
    "plain replies": opened("<div class=topic><p>{}</div>", "<div class=reply><p>{}</div>", "<div id=replies>{}</div>"),
    "suggested answers": QA + opened("<div><p>{}</div>", "<div class=comment><p>{}</div>", "<div id=replies>{}</div>"),
}


@pytest.mark.parametrize("url", [None, "https://example.org/forum/12"])
@pytest.mark.parametrize("name", FORUMS)
def test_every_post_of_a_thread(name, url):
    text = text_of(FORUMS[name], url)
    assert [line for line in text.split("\n") if line in POSTS] == POSTS
    assert text.startswith("Lathe chatter\n")
    assert "grandfather" not in text and "Imprint" not in text


def test_posts_are_set_apart_without_what_surrounds_them():
    assert text_of(FORUMS["XenForo"]) == "\n\n".join(["Lathe chatter", *POSTS])


@pytest.mark.parametrize("long", [0, 2])
def test_one_long_post_does_not_hide_the_others(long):
    posts = [*POSTS[:long], "<p>".join(f"Try {n}: {REPLIES[0]}" for n in range(40)), *POSTS[long:]]
    text = text_of(each("<div class=post><b>ann</b><div class=post-content><p>{}</div></div>", posts))
    assert [line for line in text.split("\n") if line in POSTS] == POSTS


def test_short_posts_are_kept_where_only_long_ones_share_a_class():
    posts = [REPLIES[0], "Same here", REPLIES[2], "Thanks!"]
    assert text_of(each("<div class='post stripe{parity}'>{}</div>", posts)) == "\n\n".join(["Lathe chatter", *posts])


def test_a_quotation_of_an_earlier_post_is_not_repeated():
    posts = [QUESTION, f"<blockquote>{QUESTION}</blockquote>{REPLIES[0]}", f"<blockquote>{REPLIES[2]}</blockquote>Yes."]
    text = text_of(each("<div class=post>{}</div>", posts))
    assert text == f"Lathe chatter\n\n{QUESTION}\n\n{REPLIES[0]}\n\n{REPLIES[2]}\nYes."


def test_an_articles_comments_are_left_out_however_many():
    comments = each("<li class=comment><div class=comment-body><p>{n}. {}</div>", REPLIES * 20)
    article = f"<article class=post><div class=entry-content><p>{QUESTION}</div></article>"
    assert text_of(f"{article}<ol id=comments>{comments}</ol>") == f"Lathe chatter\n{QUESTION}"


CARDS = each("<div class=card><h3><a href=/{n}>A bowl gouge of size {n}</a></h3><span>£1{n}</span></div>", range(6))


def test_a_listing_keeps_its_items():
    assert text_of(CARDS).split("\n")[1:] == [
        line for n in range(6) for line in (f"A bowl gouge of size {n}", f"£1{n}")
    ]


def test_teasers_under_an_article_are_left_out():
    assert text_of(f"<div><p>{QUESTION}<p>{REPLIES[0]}</p>{CARDS}</div>") == f"Lathe chatter\n{QUESTION}\n{REPLIES[0]}"


def test_one_long_section_does_not_hide_the_others():
    long = each("<p>Try {n}: {}", REPLIES[:1] * 30)
    assert text_of(f"<div><section>{long}</section><section><h2>End</h2><p>{REPLIES[2]}</section></div>").endswith(
        f"End\n{REPLIES[2]}"
    )


@pytest.mark.parametrize(
    "furniture",
    [
        "<div id=related-posts><h3>Related posts</h3><p>"
        "<a href=/1>Oak, and how to turn it well</a>, by Ann Smith</p></div>",
        f"<div id=newsletter><h3>Newsletter</h3><p>{REPLIES[0]}</p><form><input></form></div>",
        f"<div id=comments><h3>Comments</h3><div class=comment><p>{REPLIES[0]}</div></div>",
        f"<div class=cookie-notice><p>{REPLIES[0] * 40}</div>",
        "<noscript>Please enable JavaScript.</noscript>",
    ],
    ids=lambda html: html[:24],
)
def test_furniture_with_a_heading_or_much_to_say_is_still_furniture(furniture):
    assert text_of(f"<p>{QUESTION}</p>{furniture}") == f"Lathe chatter\n{QUESTION}"
