"""Numbers, formulas, code, tables, lists and headings mean in the text what they meant on the page."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cas.steps.engine.base import Document, Drop, Keep
from cas.steps.extract import Extract

INTRO = (
    "The workshop keeps careful notes on everything that it builds, so that the next volunteers need not start again."
)
OUTRO = "These notes are revised every spring, once the frost has gone, and anyone may suggest a correction to them."


def extract(html):
    return Extract()(Document("id", html.encode(), "text/html"))


def between(html):
    """The text of `html` in the middle of an article. It must be the same at the article's end."""
    frame = f"<nav><a href=/>Home</a></nav><main><article><p>{INTRO}</p>{{}}</article></main><footer>Imprint</footer>"
    text = extract(frame.format(f"{html}<p>{OUTRO}</p>")).text
    assert text.startswith(INTRO) and text.endswith(OUTRO)
    text = text[len(INTRO) + 1 : -len(OUTRO) - 1]
    assert extract(frame.format(f"<p>{OUTRO}</p>{html}")).text == f"{INTRO}\n{OUTRO}\n{text}"
    return text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("10<sup>6</sup>, 5×10<sup>−3</sup> and 101<sub>2</sub>", "10^6, 5×10^−3 and 101_2"),
        ("2<sup>n+1</sup> and 2<sup>2<sup>n</sup></sup>", "2^{n+1} and 2^{2^n}"),
        ("H<sub>2</sub>O, a<sub>i</sub>b and 2<sup>3</sup>5", "H_2O, a_{i}b and 2^{3}5"),
        ("x<sub>1</sub><sup>2</sup> and SO<sub>4</sub><sup>2−</sup>", "x_1^2 and SO_4^{2−}"),
        ('10<span style="vertical-align: super">6</span>', "10^6"),
        ('10<span class="superscript">6</span> or 10<sup><i>k</i></sup>', "10^6 or 10^k"),
        ("the 21<sup>st</sup>, Acme<sup>®</sup>", "the 21st, Acme®"),
        ('in 1990<sup><a href="#f3">3</a></sup> or 1991<a href="#f4"><sup>4</sup></a>', "in 1990[3] or 1991[4]"),
        ('in 1990<sup class="reference"><a href="#c">[3]</a></sup> or so', "in 1990[3] or so"),
        ("1<sup>1</sup>/<sub>2</sub> or <sup>3</sup>&frasl;<sub>4</sub> cups", "1 1/2 or 3⁄4 cups"),
        ("m<sup>2</sup>/s and 1/x<sub>2</sub>", "m^2/s and 1/x_2"),
        (
            '<span class="frac">1<span class="sr-only">+</span>'
            '<span class="num">1</span>⁄<span class="den">2</span></span>',
            "1 1⁄2",
        ),
        ('<span class="num">1</span><span class="sr-only">/</span><span class="den">2</span>', "1/2"),
        ("$4<sup>99</sup> or €4,<sup>50</sup> or 4<sup>99</sup> €", "$4.99 or €4,50 or 4.99 €"),
        ("now <del>40</del><ins>25</ins> pounds", "now ~~40~~ 25 pounds"),
        ('<s>$40</s>$25, <span style="text-decoration:line-through">not</span> so', "~~$40~~ $25, ~~not~~ so"),
        ('<span class="old-price">40</span><span class="price">25</span>', "40 25"),
        ('Now <span class="sr-only">$4.99</span><span aria-hidden="true">$4<i>99</i></span>', "Now $4.99"),
        ("<b>1</b>000 and win<wbr>ter and Win&shy;ter", "1000 and winter and Winter"),
        (
            'It fell on <span class="date">3 May</span> that year, so they say.',
            "It fell on 3 May that year, so they say.",
        ),
    ],
)
def test_numbers(html, text):
    assert between(f"<p>{html}</p>") == text


TEX = r"\frac{a}{b}+x^2"
DRAWN = "<mrow><mfrac><mi>a</mi><mi>b</mi></mfrac><mo>+</mo><msup><mi>x</mi><mn>2</mn></msup></mrow>"
MATH = f'<math><semantics>{DRAWN}<annotation encoding="application/x-tex">{TEX}</annotation></semantics></math>'
GLYPHS = '<span class="katex-html" aria-hidden="true"><span class="mord">ba+x2</span></span>'
KATEX = f'<span class="katex"><span class="katex-mathml">{MATH}</span>{GLYPHS}</span>'
ASSISTIVE = f'<mjx-math aria-hidden="true">ab</mjx-math><mjx-assistive-mml><math>{DRAWN}</math></mjx-assistive-mml>'
STYLED = rf"{{\displaystyle {TEX}}}"


@pytest.mark.parametrize(
    "html",
    [
        MATH,
        KATEX,
        f"<math>{DRAWN}</math>",
        f'<math alttext="{TEX}"><mi>z</mi></math>',
        f'<math><semantics>{DRAWN}<annotation encoding="text/plain">a over b</annotation></semantics></math>',
        f"<math>{DRAWN}</math>".replace("<m", "<mml:m").replace("</m", "</mml:m"),
        f'<span class="mwe-math-element"><span style="display: none"><math alttext="{STYLED}">{DRAWN}</math></span>'
        f'<img class="mwe-math-fallback-image-inline" aria-hidden="true" alt="{STYLED}"></span>',
        f'<span style="display:none">{MATH}</span><img alt="{TEX}">',
        f'<script type="math/tex">{TEX}</script>',
        f'<script type="math/mml"><math>{DRAWN}</math></script>',
        f'<span class="MathJax_Preview">ab</span><span class="MathJax"><nobr aria-hidden="true">ab+x2</nobr>'
        f'<span class="MJX_Assistive_MathML"><math><mi>z</mi></math></span></span>'
        f'<script type="math/tex">{TEX}</script>',
        f'<mjx-container class="MathJax" jax="CHTML">{ASSISTIVE}</mjx-container>',
        f'<mjx-container><svg><g data-latex="{TEX}"><g data-latex="a"></g></g></svg></mjx-container>',
        f'<span data-tex="{TEX}">{KATEX}</span>',
        f'<img class="latex" alt="{TEX}">',
        f'<img alt="${TEX}$" src="img1.png">',
        '<img src="/latex.php?latex=%5Cfrac%7Ba%7D%7Bb%7D%2Bx%5E2&bg=fff">',
        r'<img src="https://latex.codecogs.com/svg.image?\frac{a}{b}+x^2">',
        f"${TEX}$",
    ],
)
def test_a_formula_appears_once_as_tex(html):
    assert between(f"<p>The load is {html} at most.</p>") == f"The load is ${TEX}$ at most."
    assert between(f"<table><tr><td>Load<td>{html}</table>") == f"| Load | ${TEX}$ |"


@pytest.mark.parametrize(
    "html",
    [
        f'<math display="block">{DRAWN}</math>',
        f'<span class="katex-display">{KATEX}</span>',
        f'<mjx-container display="true">{ASSISTIVE}</mjx-container>',
        '<div class="MathJax_Display"><span class="MathJax">ab</span></div>'
        '<script type="math/tex; mode=display">% <![CDATA[\n\\frac{a}{b}+x^2 % the load\n%]]></script>',
    ],
)
def test_a_displayed_formula_has_its_own_line(html):
    assert between(f"<div>So {html} holds.</div>") == f"So\n$${TEX}$$\nholds."


@pytest.mark.parametrize(
    ("mathml", "tex"),
    [
        ("<msqrt><mi>x</mi></msqrt><mo>≤</mo><mroot><mi>α</mi><mn>3</mn></mroot>", r"\sqrt{x}\le\sqrt[3]{\alpha}"),
        ("<munderover><mo>∑</mo><mrow><mi>i</mi><mo>=</mo><mn>1</mn></mrow><mi>n</mi></munderover>", r"\sum_{i=1}^n"),
        ("<msup><mfenced><mi>a</mi><mi>b</mi></mfenced><mn>10</mn></msup>", "{(a,b)}^{10}"),
        ("<mi>sin</mi><mo>&#x2061;</mo><mi>x</mi><mtext> if </mtext>", r"\sin x\text{ if }"),
        ('<mover><mi mathvariant="bold">v</mi><mo>→</mo></mover>', r"\vec{\mathbf{v}}"),
        (
            "<mtable><mtr><mtd><mn>1</mn></mtd><mtd><mn>2</mn></mtd></mtr><mtr><mtd></mtd><mtd><mn>4</mn>"
            "</mtd></mtr></mtable>",
            r"\begin{matrix}1 & 2 \\ & 4\end{matrix}",
        ),
        ("<mmultiscripts><mi>C</mi><mprescripts/><mn>6</mn><mn>14</mn></mmultiscripts>", "{}_6^{14}C"),
        ("<mrow>" * 1500 + "<mi>x</mi>", "x"),
    ],
    ids=lambda value: value[:20],
)
def test_mathml_becomes_tex(mathml, tex):
    assert between(f"<p><math>{mathml}</math></p>") == f"${tex}$"


def svg(kind, inside, y=0):
    glyph = f'<use data-c="{ord(inside):X}"></use>' if len(inside) == 1 else inside
    return f'<g data-mml-node="{kind}" transform="translate(9,{y})">{glyph}</g>'


def chtml(kind, inside):
    glyph = f'<mjx-c class="mjx-c{ord(inside):X}"></mjx-c>' if len(inside) == 1 else inside
    return f"<mjx-{kind}>{glyph}</mjx-{kind}>"


def stack(name, *levels, descends=True):
    inside = "".join(f"<span><span class=pstrut></span><span>{level}</span></span>" for level in levels)
    table = "vlist-t vlist-t2" if descends else "vlist-t"
    return f'<span class="{name}"><span class="{table}"><span><span class=vlist>{inside}</span></span></span></span>'


@pytest.mark.parametrize(
    ("drawing", "tex"),
    [
        (svg("msubsup", svg("mi", "𝑥") + svg("mn", "2", 300) + svg("mi", "𝑖", -200)), "x_i^2"),
        (svg("munderover", svg("mo", "∑") + svg("mi", "𝑖", -900) + svg("mi", "𝑛", 900)), r"\sum_i^n"),
        (
            svg("mfrac", svg("mn", "1") + svg("msqrt", svg("mi", "𝜋") + svg("mo", "√")) + "<rect/>"),
            r"\frac{1}{\sqrt{\pi}}",
        ),
        (chtml("msubsup", chtml("mi", "𝑥") + chtml("script", chtml("mn", "2") + chtml("mi", "𝑖"))), "x_i^2"),
        (chtml("mover", chtml("over", chtml("mo", "^")) + chtml("base", chtml("mi", "𝑦"))), r"\hat{y}"),
        (stack("mfrac", "b", "", "a") + "<span>x</span>" + stack("msupsub", "2", descends=False), r"\frac{a}{b}x^2"),
        (stack("mop op-limits", "i", "∑", "n") + stack("sqrt", "y", ""), r"\sum_i^n\sqrt{y}"),
    ],
    ids=range(7),
)
def test_a_formula_that_is_only_drawn_is_read_back(drawing, tex):
    around = {
        "<g": "<mjx-container><svg>{}</svg></mjx-container>",
        "<m": "<mjx-container>{}</mjx-container>",
        "<s": '<span class="katex"><span class="katex-html" aria-hidden="true">{}</span></span>',
    }
    assert between(f"<p>So {around[drawing[:2]].format(drawing)} holds.</p>") == f"So ${tex}$ holds."


@pytest.mark.parametrize(
    "image",
    [
        '<img class="math-teacher" alt="A teacher at the board">',
        '<img src="/math/logo.png" alt="Logo">',
        r'<img alt="C:\int\photo.png">',
        '<img class="formula-one" alt="Ferrari">',
    ],
)
def test_other_images_are_no_formulas(image):
    assert between(f"<p>Look {image} here.</p>") == "Look here."


CODE = "def area(r):\n    if r < 0:\n        return None\n\n    return 3 * r * r"
NUMBERS = "1\n2\n3\n4\n5"


def rows(template, joiner="", space=" "):
    lines = CODE.replace("<", "&lt;").replace("    ", space * 4).split("\n")
    return joiner.join(template.format(line, n=n) for n, line in enumerate(lines, 1))


PLAIN = rows("{}", "\n")
HIGHLIGHTERS = {
    "plain": f"<pre><code>{PLAIN}\n</code></pre>",
    "div lines": f"<pre><code>{rows('<div class=token-line>{}</div>')}</code></pre>",
    "div lines with feeds": "<pre>" + rows("<div>{}\n</div>") + "</pre>",
    "Docusaurus": f"<pre>{rows('<span class=token-line>{}<br></span>')}</pre><button>Copy</button>",
    "Shiki": "<pre>" + rows("<span class=line>{}</span>", "\n") + "</pre>",
    "lines by style": f"<pre>{rows('<span class=code-line>{}</span>')}</pre>",
    "Chroma": "<pre>" + rows("<span class=line><span class=ln>{n}</span><span class=cl>{}\n</span></span>") + "</pre>",
    "Pygments inline": "<pre>" + rows("<span class=linenos>{n}</span>{}", "\n") + "</pre>",
    "unselectable numbers": "<pre>" + rows("<span style='user-select: none'>{n} </span>{}", "\n") + "</pre>",
    "Pygments table": f"<table><tr><td class=linenos><pre>{NUMBERS}</pre><td class=code><pre>{PLAIN}</pre></table>",
    "unnamed gutter": f"<table><tr><td><pre>{NUMBERS}</pre><td><pre>{PLAIN}</pre></table>",
    "Rouge": f"<pre><code><table><tr><td class='gutter gl'><pre>{NUMBERS}</pre><td><pre>{PLAIN}</pre></table>"
    "</code></pre>",
    "Prism": f"<pre class=line-numbers><code>{PLAIN}<span aria-hidden=true><span></span></span></code></pre>",
    "gist": "<table>" + rows("<tr>\n <td class=blob-num></td>\n <td class=blob-code>{}</td>\n</tr>", "\n") + "</table>",
    "numbered rows": f"<table>{rows('<tr><td>{n}<td class=code-line>{}')}</table>",
    "rows of pre": f"<table>{rows('<tr><td>{n}<td><pre>{}</pre>')}</table>",
    "SyntaxHighlighter": f"<div class=syntaxhighlighter><table><tr><td class=gutter>{rows('<div>{n}</div>')}"
    f"<td class=code>{rows('<div class=line><code>{}</code></div>', space='&nbsp;')}</table></div>",
    "Crayon": f"<table><tr><td class=crayon-nums>{rows('<div>{n}</div>')}"
    f"<td><div class=crayon-pre>{rows('<div>{}</div>', space='&nbsp;')}</div></table>",
    "GeSHi": f"<pre><ol>{rows('<li><div>{}</div></li>')}</ol></pre>",
    "CodeMirror": "<div class=CodeMirror-code>"
    + rows("<div><div class=CodeMirror-linenumber>{n}</div><pre class=CodeMirror-line>{}</pre></div>")
    + "</div>",
    "no-break spaces": "<code>" + rows("{}", "<br>\n", "&nbsp;") + "</code>",
    "white-space": f"<div style='white-space: pre'>{PLAIN}</div>",
    "pre-wrap": f"<div style='white-space:pre-wrap'>{PLAIN}</div>",
    "pasted from an editor": f"<div style='white-space: pre;'>{rows('<div><span>{}</span><br></div>')}</div>",
    "unnamed numbers": "<pre>" + rows("<span style='padding: 5px'>{n}</span>{}", "\n") + "</pre>",
    "bare code": f"<div><code class=language-python>{PLAIN}</code></div>",
    "named like furniture": f"<div class='code-toolbar'><pre class='share'>{PLAIN}</pre>"
    "<div class=toolbar>Copy</div></div>",
    "tab": f"<div role=tabpanel hidden><pre>{PLAIN}</pre></div>",
    "links": "<pre>" + rows("<a href=/x>{}</a>", "\n") + "</pre>",
}


@pytest.mark.parametrize("name", HIGHLIGHTERS)
def test_code_keeps_its_lines_and_loses_their_numbers(name):
    assert between(HIGHLIGHTERS[name]) == CODE


def test_what_only_resembles_a_listing_is_left_alone():
    assert between(f"<pre>{NUMBERS}</pre>") == NUMBERS
    assert between("<pre>x = <span class='hljs-number'>1</span></pre>") == "x = 1"
    assert between("<pre><i class=m>1</i> red\n<i class=m>2</i> blue</pre>") == "1 red\n2 blue"
    assert between("<p>Call <code>f(a,\n b)</code> twice.</p>") == "Call f(a, b) twice."
    assert between("<p>if x:<br>&nbsp; &nbsp; y()</p>") == "if x:\n    y()"


@pytest.mark.parametrize(
    ("html", "lines"),
    [
        (
            "<tr><th>Wood<th>Dry<th>Wet<tr><td>Ash<td><td>9<tr><td><td>1 200<td>",
            "| Wood | Dry | Wet |\n| Ash |  | 9 |\n|  | 1 200 |  |",
        ),
        ("<tr><th colspan=2>A<br>B<tr><td><p>Oak<td><ul><li>x<li>y</ul>", "| A B |  |\n| Oak | x y |"),
        ("<tr><td rowspan=2>Oak<td>1<tr><td>2<tr><td>Elm<td>3", "| Oak | 1 |\n| Oak | 2 |\n| Elm | 3 |"),
        (
            "<caption>Woods</caption><tr><td><a href=/oak>Red oak</a><td><a href=/us>America</a>",
            "Woods\n| Red oak | America |",
        ),
        ("<tr class=share><td class=date>3 May<td class=author>Ann<td class=comment>a|b", r"| 3 May | Ann | a\|b |"),
        ("<tr><td><span class=date>3 May</span><td><div class=author>Ann</div><td>1", "| 3 May | Ann | 1 |"),
        ("<tr><td>1<td><code>ls</code><tr><td>2<td>m<sup>2</sup>", "| 1 | ls |\n| 2 | m^2 |"),
        ("<tr><th>Oak<th>Ash<tr><td><img src=y.png alt=Yes><td><i aria-label=No></i>", "| Oak | Ash |\n| Yes | No |"),
        ("<tr><th><button>Name</button><th>Use<tr><td>ls<td><pre>ls -l</pre>", "| Name | Use |\n| ls | ls -l |"),
        ("<tr><td><table><tr><td>a<td>b</table><td>Beside it.", "| a | b |\nBeside it."),
        ("<tr><th>Code<th>Text<tr><td>7<td class=message>Lost", "| Code | Text |\n| 7 | Lost |"),
        ("<tr><td>One cell.<tr><td>Another.", "One cell.\nAnother."),
    ],
)
def test_tables(html, lines):
    assert between(f"<table>{html}</table>") == lines


def test_a_table_of_aria_roles():
    row = "<div role=row><span role=cell>{}</span><span role=cell>{}</span></div>"
    assert between(f"<div role=table>{row.format('Ash', 9)}{row.format('', 7)}</div>") == "| Ash | 9 |\n|  | 7 |"


def test_a_table_that_lays_out_the_page_is_not_a_row():
    text = extract(f"<table><tr><td><a href=/>Home</a><td>{''.join(f'<p>{n}. {INTRO}' for n in range(9))}</table>").text
    assert text == "\n".join(f"{n}. {INTRO}" for n in range(9))


def test_spans_cannot_multiply_a_page():
    page = "<table><tr><th colspan=999999999 rowspan=0>x<th>y" + "<tr><td>a<td>b" * 500
    assert len(extract(page).text) < 50 * len(page)


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<ol><li>Lift.<li><p>Look.<p>Again.</ol>", "1. Lift.\n2. Look.\nAgain."),
        ("<ol start=4><li>a<li value=9>b<li>c</ol>", "4. a\n9. b\n10. c"),
        ("<ol reversed><li>a<li>b</ol>", "2. a\n1. b"),
        ("<ol type=I start=4><li>x<ol type=a><li>y<li>z</ol><li>w</ol>", "IV. x\n  a. y\n  b. z\nV. w"),
        ("<ol style='list-style-type: lower-roman'><li>x<ul><li>y</ul><li>z</ol>", "i. x\n  y\nii. z"),
        ("<ol><li><pre>make</pre><li>Done.</ol>", "1.\nmake\n2. Done."),
    ],
)
def test_lists(html, text):
    assert between(html) == text


@pytest.mark.parametrize(
    "html",
    [
        '<h2 id="s"><a href="#s">Social history</a></h2>{}',
        '<a href="#s"><h2>Social history</h2></a>{}',
        '<h2>Social history<a class="anchor" href="#s">#</a></h2>{}',
        '<h2>Social history<a class="headerlink" href="#s">¶</a></h2>{}',
        '<h2><span id="Social_history">Social history</span><span class="mw-editsection">[edit]</span></h2>{}',
        '<h2 id="social-history">Social history</h2>{}',
        "<h3><button>Social history</button></h3><div class=accordion-panel hidden>{}</div>",
        '<section id="social-history"><h2>Social history</h2>{}</section>',
        '<div class="section" id="related-work"><span id="x"></span><h2>Social history</h2>{}</div>',
        '<section id="cookies"><header><h2>Social history</h2></header><div>{}</div></section>',
        '<div id="market-share"><h2>Social history</h2>{}</div>',
        '<h2>Social history</h2><div id="share-prices">{}</div>',
        '<div class="social-history"><h2>Social history</h2>{}</div>',
    ],
)
def test_sections_keep_their_headings_whatever_their_subject(html):
    prose = "The mill employed most of the village until the railway came and took the trade away."
    assert between(html.format(f"<p>{prose}</p>")) == f"Social history\n{prose}"


def test_verse_and_repeated_paragraphs_are_kept():
    refrain = f"<p>{INTRO}</p><p>Row, row,<br>row your boat</p>"
    assert between(refrain * 3) == "\n".join([INTRO, "Row, row,", "row your boat"] * 3)


TAGS = "p div span a table tr td th ol ul li pre code sup sub del h1 h2 header math mfrac msup mi script img br".split()
TAGS += ["mjx-container", "mjx-mroot"]
ATTRIBUTES = st.sampled_from(
    "|href=#|class=katex|class=linenos|class=code|class=comment|class=post|hidden|rowspan=0|colspan=x|start=-5|data-tex"
    "|data-tex=$|type=math/tex|type=i|reversed|alt=$$|class|style=white-space:pre|class=MathJax|class=sidebar"
    "|class=katex-html|class=mfrac|class=vlist-t|class=vlist|role=table|role=row|role=cell".split("|")
)
PIECES = st.one_of(
    st.builds("<{} {}>".format, st.sampled_from(TAGS), ATTRIBUTES),
    st.builds("</{}>".format, st.sampled_from(TAGS)),
    st.sampled_from(["1", "2", " ", "\n", "/", "&nbsp;", "<!-- -->", INTRO]),
)


@settings(max_examples=300, deadline=None)
@given(st.lists(PIECES, max_size=40))
def test_any_soup_of_tags_gives_text_or_none(pieces):
    result = extract("".join(pieces))
    assert result == Drop("no_text") or (
        isinstance(result, Keep) and result.text.strip() and "\ufdd0" not in result.text
    )


def table(*rows):
    return (
        "<table><tr><th>A</th><th>B</th></tr>"
        + "".join(f"<tr><td>{a}</td><td>{b}</td></tr>" for a, b in rows)
        + "</table>"
    )


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('The <span class="share">40%</span> went in <span class="date">1811</span>.', "The 40% went in 1811."),
        ('Sold by <b><span class="author">Ann</span></b>.', "Sold by Ann."),
        ('A <span class="share">4%</span> stake was sold', "A 4% stake was sold"),
        ("Press <button>Save</button> to finish.", "Press Save to finish."),
        ('It is done.<span class="share">Share</span>', "It is done."),
        ("$10<sup>12</sup>, $10<sup>99</sup> and e<sup>st</sup>", "$10^12, $10.99 and e^st"),
        ('10<span style="position:relative;top:-0.5em">9</span>', "10^9"),
        ('30<a class="footnote-ref" href="#f">2</a> or 40<a href="#g">3</a> more', "30[2] or 40[3] more"),
        ('0.<span style="text-decoration:overline">3</span>', r"0.\overline{3}"),
        ("<math><mn>2</mn><mo>&#x2062;</mo><mn>3</mn><mo>&#x2062;</mo><mi>x</mi></math>", r"$2\cdot3x$"),
        ('<math><menclose notation="radical"><mn>2</mn></menclose></math>', r"$\sqrt{2}$"),
        ("<math><apply><minus/><cn>5</cn><apply><plus/><ci>x</ci><cn>3</cn></apply></apply></math>", "$5-(x+3)$"),
        ('So <img class="inlineformula" alt="x^2+1"> is.', "So $x^2+1$ is."),
        ("\\[ a = b % first\n + c \\]", r"\[ a = b + c \]"),
        ('I <img class="emoji" alt="❤"> oak', "I ❤ oak"),
    ],
)
def test_a_sentence_keeps_its_words_and_values(html, text):
    assert between(f"<p>{html}</p>") == text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (table(("", "<pre>a:\n  1</pre>"), ("1<br>2", "")), "| A | B |\n|  | a:<br>  1 |\n| 1; 2 |  |"),
        (table(('<svg aria-label="No"></svg>', '<span class="sr-only">Yes</span>')), "| A | B |\n| No | Yes |"),
        (f"<figure>{table((1, 2))}<figcaption>In euros.</figcaption></figure>", "| A | B |\n| 1 | 2 |\nIn euros."),
        ('<code class="language-python">def g():\n    return 2\n</code>', "def g():\n    return 2"),
        ("<textarea readonly>def g():\n    return 2</textarea>", "def g():\n    return 2"),
        (
            '<table><tr><td></td><td class="blob-code blob-code-deletion">x = 1</td></tr>'
            '<tr><td></td><td class="blob-code blob-code-addition">x = 2</td></tr></table>',
            "-x = 1\n+x = 2",
        ),
        ('<dl><dt><a href="#f">f(x)</a></dt><dd>Returns one.</dd></dl>', "f(x)\nReturns one."),
        (
            "<ul><li><input type=checkbox disabled checked> Saw<li><input type=checkbox disabled> Glue</ul>",
            "[x] Saw\n[ ] Glue",
        ),
    ],
)
def test_a_block_keeps_its_parts(html, text):
    assert between(html) == text
