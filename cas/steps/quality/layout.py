"""What a text's lines show: a menu, verse, or a site's notice."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

import stringzilla

_ENDS = tuple('.,;!?"”’»—。，、；！？」』）।॥።፤۔؟،')
_SEPARATORS = re.compile(r" [|·•»›>/丨–-] |[|丨｜\t]|(?<=[一-鿿]) +(?=[一-鿿])").split
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]").search
_LABEL_WORDS, _LABEL_CHARACTERS = 4, 8
_BULLETS = "-*•#>» "
_FEWEST_LABELS, _MANY_LABELS = 8, 25
_NAVIGATION = re.compile(
    r"\b(?:home(?=\W*$| page)|about us|contact|log ?in|sign (?:in|up)|account|privacy|terms|cookies|site ?map"
    r"|careers|faq|newsletter|skip to|back to top|startseite|kontakt|impressum|datenschutz|anmelden"
    r"|accueil|connexion|mentions|inicio|contacto|privacidad|главная|контакты|войти)\b"
    r"|首页|登录|注册|关于我们|联系我们|ホーム|ログイン|問い合わせ|로그인",
    re.M,
).findall
_INFLECTED = re.compile("[ぁ-ゖ]").search
_OF_SITES = re.compile(
    "中心|[简簡]介|服[务務]|[产產]品|新[闻聞]|我[们們]|[资資][讯訊]|公司|企[业業]|[网網]站|[动動][态態]|管理|信息|[专專][题題]|[频頻]道|用品|公告"
).search
_SENTENCE = 80  # characters
_SENTENCES = re.compile(r"(?<=[.!?。！？])\s+|(?<=[。！？])|\n+").split
# What a site says to its visitor. The bare phrases, such as "access denied", also occur in writing about other things.
_NOTICE = re.compile(
    r"^\W*(?:(?:http |error:? |oops\W+|sorry\W+|40\d\W*|50\d\W*)*(?:(?:page|file|file or \w+) not found|not found"
    r"|forbidden|access denied|bad gateway|service unavailable|internal server error|seite nicht gefunden"
    r"|page (?:introuvable|non trouvée)"
    r"|página no encontrada|страница не найдена)(?:\W+\w+){0,4}\W*$|lorem ipsum dolor)"
    r"|checking your browser|complete (?:the|a) (?:captcha|security check)|please turn javascript on"
    r"|(?:please|you (?:need to|must)|^\W*) ?(?:enable|turn on) (?:javascript|js|cookies)"
    r"|javascript (?:is|seems to be) (?:disabled|required|not \w+).{0,30}(?:your|this)|^javascript is \w+\W*$"
    r"|verify(?:ing)? (?:that )?you are (?:a )?human|(?:page|url) you (?:are|were|requested|re) .{0,30}(?:not|n't) "
    r"|(?:(?:this|our) (?:web ?)?site uses|we use) cookies"
    r"(?:\W*$|.{0,99}(?:site|experience|analy|personali|content|service))"
    r"|(?:wir|diese \w+) (?:verwende[nt]|nutz(?:en|t)) cookies|(?:nous utilisons|ce site utilise) des cookies"
    r"|(?:utilizamos|este sitio (?:web )?utiliza) cookies|页面不存在|启用javascript|ページが見つかりません"
).search
# Each of those holds one of these, which are quicker to look for.
_CUES = (
    *"cookie javascript js found forbidden denied gateway unavailable error gefunden trouv encontrada найдена".split(),
    *("ipsum", "browser", "captcha", "security check", "human", "page you", "url you", "页面", "ページ"),
)
_OF_NOTICES = re.compile(
    r"cookie|javascript|browser|\bpage|site\b|seite|\burl|server|error|\byour?\b|\bsie\b|\bvous\b|please|privacy|consent"
    r"|captcha|accept|request|settings|search|home|ipsum|\b(?:ut|sed|enim|duis|excepteur)\b|页|请|ページ"
).search


def is_menu(lines: Sequence[str], most: float) -> bool:
    """Whether more than this share of a text is in labels: a few words each, and no part of a sentence.

    A line of running text counts double, since a list with an introduction is no menu.
    """
    room = (1 - most) * sum(map(len, lines))
    labels = 0
    for line in sorted(lines, key=len, reverse=True) if len(lines) > 1 else lines:
        if _is_running(line):
            room -= len(line) * (1 + most * (len(line) > _SENTENCE))
        elif line.startswith("| ") and line.endswith(" |"):  # a table's row
            room -= len(line)
        else:
            for item in _items_in(line):
                found = _labels_in(item.strip())
                labels, room = labels + found, room - (0 if found else len(item))
        if room < 0:
            return False
    if labels < _FEWEST_LABELS:
        return False
    text = "\n".join(lines)
    if len(set(_NAVIGATION(text.lower()))) > 1:
        return True
    # Without a site's usual words, a few short lines may as well be a poem or a recipe.
    return (labels >= _MANY_LABELS or len(text.split()) < 1.3 * labels) and not is_verse(lines)


def running_text(lines: Iterable[str]) -> int:
    """The characters in long lines of sentences."""
    return sum(len(line) for line in lines if len(line) > _SENTENCE and _is_running(line))


def _is_running(line: str) -> bool:
    return "|" not in line and (line.endswith(_ENDS) or (len(line) > _SENTENCE and (", " in line or "，" in line)))


def _items_in(line: str) -> list[str]:
    if line.isascii() and not ("|" in line or "\t" in line or ">" in line or "/" in line or " - " in line):
        return [line]
    return _SEPARATORS(line)


def _labels_in(item: str) -> int:
    words = item.lstrip(_BULLETS).split()
    if not words or item.endswith(_ENDS) or ": " in item:
        return 0
    if len(words) > _LABEL_WORDS:  # a menu may have lost its line breaks
        capitals = len([word for word in words if word[0].isupper()]) if len(words) > 12 else 0
        return len(words) // 2 if capitals > 0.7 * len(words) else 0
    if words[1:] and words[0][0].isnumeric() and words[1][0].islower():  # a quantity, as in a recipe
        return 0
    return int(not (max(map(len, words)) > _LABEL_CHARACTERS and _UNSPACED(item)))


def is_verse(lines: Sequence[str]) -> bool:
    """Whether short lines read on from one to the next."""
    if len(lines) < 4 or sum(map(len, lines)) > 70 * len(lines):
        return False
    if _UNSPACED(lines[len(lines) // 2]):
        sizes = [len(line) for line in lines]
        metre = max(sizes.count(size) for size in (5, 7))
        if sizes.count(4) == len(sizes) and not _OF_SITES("".join(lines)):  # the metre of the Odes, and of many menus
            return True
        return max(metre, sum(line.endswith(_ENDS) or bool(_INFLECTED(line)) for line in lines)) > 0.7 * len(lines)
    # Labels are mostly of one or two words, or capitalise each. A line of verse is longer, and ends in lower case.
    rests = (line.lstrip(_BULLETS).split()[1:] for line in lines)
    flowing = sum(len(rest) > 1 and rest[-1][0].isalpha() and not rest[-1][0].isupper() for rest in rests)
    return flowing > 0.6 * len(lines)


def have_cues(texts: Sequence[str]) -> list[bool]:
    """For each text, whether it has a word that a notice needs. One search through them all is many times faster."""
    lowered = [text.lower().encode("utf-8", "replace") for text in texts]
    whole, ends, found = stringzilla.Str(b"".join(lowered)), list(accumulate(map(len, lowered))), [False] * len(texts)
    for cue in map(str.encode, _CUES):
        at = whole.find(cue)
        while at >= 0:
            found[number := bisect_right(ends, at)] = True
            at = whole.find(cue, ends[number]) if ends[number] < ends[-1] else -1
    return found


def is_notice(text: str) -> bool:
    """Whether a short text is an error page, a cookie or JavaScript notice, or filler, and little else."""
    if not any(map((text := text.lower()).__contains__, _CUES)):
        return False
    sentences = [sentence for sentence in _SENTENCES(text) if sentence]
    if not any(map(_NOTICE, sentences)):
        return False
    other = sum(len(each) for each in sentences if len(each) > 30 and not (_NOTICE(each) or _OF_NOTICES(each)))
    return other < 0.5 * len(text)
