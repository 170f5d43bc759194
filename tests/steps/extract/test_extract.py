import pickle

import pytest

from cas.core.errors import InputError
from cas.steps.engine.base import Document, Drop, Keep
from cas.steps.extract.nesting import UNCHECKED_TAGS
from cas.steps.extract.step import Extract

PROSE = [f"On day {day} the river rose again, and the ferry stayed tied to the eastern bank." for day in range(6)]
ARTICLE = "".join(f"<p>{sentence}</p>" for sentence in PROSE)
CHINESE = "朱镕基在会议上说，今年的粮食产量比去年有所增加，农民的收入也提高了。我们还要继续努力。"


def extract(body, media_type="text/html", charset=None, **options):
    body = body.encode() if isinstance(body, str) else body
    return Extract(**options)(Document("id", body, media_type, charset=charset))


def test_furniture_is_left_out():
    page = f"""<title>Site</title><nav>Home</nav><div class="cookie-bar">Accept everything</div>
        <div><h1>Flood</h1>{ARTICLE}<script>track()</script><div style="display: none">Secret</div>
        <ul><li><a href="/1">Another story</a><li><a href="/2">And one more</a></ul>
        <div id="comments"><p>What a dreadful week that was for everybody who lives along the river.</p></div></div>
        <footer>Imprint</footer>"""
    assert extract(page).text == "\n".join(["Flood", *PROSE])


@pytest.mark.parametrize("wrapper", ['div class="sidebar-layout"', "form", 'div class="post tag-social"'])
def test_content_survives_a_wrapper_named_like_furniture(wrapper):
    assert extract(f"<nav>Home</nav><{wrapper}>{ARTICLE}").text == "\n".join(PROSE)


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<p>Hello.</p>", "Hello."),
        ("bare words", "bare words"),
        ("<p>One <b>bo</b>ld\n <a href=/x>link</a> in a line.<p>Two &lt;", "One bold link in a line.\nTwo <"),
        ("<table><tr><td>a<td>b<tr><td>c<td>d</table>", "| a | b |\n| c | d |"),
        ("<p>Run:<pre>if x:\n    y()  <span class=comment># why</span></pre>", "Run:\nif x:\n    y()  # why"),
    ],
)
def test_short_pages_keep_their_text_and_layout(page, text):
    assert extract(page).text == text


@pytest.mark.parametrize("page", ["", "<script>app()</script><div id=root></div>", "<frameset></frameset>"])
def test_no_text(page):
    assert extract(page) == Drop("no_text")


@pytest.mark.parametrize(
    ("text", "codec", "label"),
    [
        (CHINESE, "gb18030", "gb2312"),
        ("這是一個使用繁體中文的網頁，我們在這裡說明今年的工作與計畫。", "big5", "big5"),
        ("①これは日本語で書かれたページです。", "cp932", "Windows-31J"),
        ("Die „Größe“ der Äpfel ändert sich für 5 € überhaupt nicht.", "cp1252", "iso-8859-1"),
        ("Сегодня в городе прошёл сильный дождь, и все остались дома.", "cp1251", "windows-1251"),
    ],
)
def test_legacy_encodings(text, codec, label):
    assert extract(f"<p>{text}".encode(codec), charset=label).text == text
    assert extract(f'<meta charset="{label}"><p>{text}'.encode(codec)).text == text
    assert extract(text.encode(codec), "text/plain", label).text == text


@pytest.mark.parametrize("label", [None, "nonsense", "zlib"])
def test_an_undeclared_encoding_is_detected(label):
    assert extract(f"<p>{CHINESE * 3}".encode("gbk"), charset=label).text == CHINESE * 3


@pytest.mark.parametrize(
    ("body", "label"),
    [
        ('<meta charset="utf-16"><p>Größe €'.encode(), None),  # a tag that can be read is not in UTF-16
        ('<meta charset="x-user-defined"><p>Größe €'.encode("cp1252"), None),
        ("<p>Größe €".encode("utf-16"), "iso-8859-1"),  # a byte order mark outranks the header
        ("<p>Größe €".encode("utf-8-sig"), "windows-1251"),
        ('<meta charset="koi8-r"><p>Größe €'.encode(), "UTF8"),  # and the header a tag
        ('<!-- <meta charset="koi8-r"> --><meta charset=latin1><p>Größe €'.encode("cp1252"), None),
        ('<?xml version="1.0" encoding="iso-8859-15"?><p>Größe €'.encode("iso-8859-15"), None),
        ("<p>Größe €".encode("cp1252"), '"us-ascii"'),
    ],
)
def test_the_encoding_is_the_one_that_a_browser_takes(body, label):
    assert extract(body, charset=label).text == "Größe €"


def test_one_bad_byte_does_not_garble_the_page():
    assert extract("<p>Größe ".encode() + b"\xff", charset="utf-8").text == "Größe \ufffd"


def test_other_documents_are_unchanged():
    assert extract("<p>Größe</p>", "text/plain") == Keep()
    assert extract(b"\x89PNG\xff", "image/png") == Keep()


@pytest.mark.parametrize(
    "opening",
    ["<div>", "<ul><li>", "<b></i>", "<table><tr><td>", "<div><!--</div>-->", "<circle/>", "<div a='></div>'>"],
)
def test_deep_nesting_is_refused(opening):
    assert extract(opening * (UNCHECKED_TAGS + 1) + "text") == Drop("too_deep")


def test_formatting_left_open_is_refused():
    assert extract("".join(f"<p><b id={number}>text" for number in range(300))) == Drop("too_deep")
    assert extract("".join(f"<p><b id={number}>text</b>" for number in range(300))).text.count("text") == 300


def test_length_is_not_depth():
    assert extract("<p>Line.<br>" * UNCHECKED_TAGS).text.count("Line.") == UNCHECKED_TAGS
    assert extract("<svg><circle r='1'/></svg>" * UNCHECKED_TAGS + ARTICLE).text == "\n".join(PROSE)
    assert extract("<div>" * 2000 + ARTICLE).text == "\n".join(PROSE)


def test_engines():
    with pytest.raises(InputError, match="rules or trafilatura"):
        Extract("other")
    assert pickle.loads(pickle.dumps(Extract("trafilatura"))).parameters == {"engine": "trafilatura"}
    assert Extract("resiliparse").parameters == Extract().parameters == {"engine": "rules"}
    pytest.importorskip("trafilatura")
    assert PROSE[3] in extract(f"<html><body><article>{ARTICLE}</article></body></html>", engine="trafilatura").text
