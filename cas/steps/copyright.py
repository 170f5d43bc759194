"""The `copyright` step: send texts that reserve rights to review."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from cas.core.media import HTML
from cas.steps.engine.base import Document, Keep, Step
from cas.steps.extract.step import decode

_YEAR = r"(?:19|20)\d\d\b"
_PHRASES = (
    r"[©ⓒⒸ]|&copy;",
    rf"\bcopyright\s*(?:\(c\)\s*(?:{_YEAR})?|[:：]?\s*{_YEAR}|by\b)",
    rf"\(c\)\s*{_YEAR}|\bcopr\.\s*{_YEAR}",
    r"\ball\s+rights?\s+(?:are\s+)?reserved",
    r"\bprotected\s+(?:by|under)\s+(?:\w+\s+)?copyright",
    r"\b(?:may|must|shall|can)\s*not\s+be\s+(?:\w+,\s+){0,4}(?:republished|redistributed|reprinted)",
    r"\b(?:may|must|shall)\s+(?:not\s+)?be\s+(?:reproduced|copied)[^.]{0,100}?\b(?:permission|consent)",
    r"\b(?:reproduction|redistribution|republication|copying)\b[^.]{0,80}?\b(?:prohibited|forbidden)",
    r"\bdo\s+not\s+(?:reproduce|redistribute|repost|republish)\s+without",
    r"\bnon-?\s?commercial\s+(?:(?:use|purposes?)\s+)?only|\bonly\s+for\s+non-?\s?commercial",
    r"\b(?:not\s+for|no)\s+commercial\s+(?:use|purposes)|\bfor\s+personal\s+use\s+only",
    r"\bpersonal(?:,|\s+and)?\s+non-?commercial\s+use|\bcc[ -]by-nc\b|\battribution-noncommercial",
    r"版[权權]所有|保留(?:所有|一切)[权權]利|著作[权權][归歸][^。\n]{1,20}?所有|版[权權]均?[归歸属屬][^。\n]{1,20}?所有",
    r"(?:禁止|不得|[严嚴]禁|[请請]勿|[谢謝][绝絕]|不可)(?:任何形式的?|擅自|[随隨]意)?(?:[转轉][载載]|翻印|摘[编編]|商用)",
    r"未[经經][^。\n]{0,20}?(?:授[权權]|[许許]可|允[许許]|同意)[^。\n]{0,20}?(?:[转轉][载載]|[复複][制製])",
    r"(?:禁止|不得|[严嚴]禁|[请請]勿)用[于於作](?:任何)?商[业業]|[仅僅][供限][^。\n]{0,10}?非商[业業]|翻[印版]必究",
    r"無断(?:転載|複製|複写)|転載禁止|무단\s*(?:전재|복제)",
    r"alle\s+rechte\s+vorbehalten|urheberrechtlich\s+geschützt\b|tous\s+droits\s+réservés|alle\s+rechten\s+voorbehouden",
    r"todos\s+los\s+derechos\s+reservados|todos\s+os\s+direitos\s+reservados|tutti\s+i\s+diritti\s+(?:sono\s+)?riservati",
    r"riproduzione\s+riservata|wszelkie\s+prawa\s+zastrzeżone|все\s+права\s+защищены|جميع\s+الحقوق\s+محفوظة",
)
_PICTURE = (
    r"(?:\b(?:(?:ph|f)oto(?:gra(?:ph|f)\w*|s|credits?|quelle)?|images?|pictures?|illustrations?|artwork|screenshot|fot\."
    r"|(?:titel|symbol|beitrags)?bild(?:er|quelle|nachweis|rechte)?|abbildung|grafik|imagen|imagem|immagine|zdjęcie|фото)"
    r"|(?:图片|圖片)(?:[来來]源)?|摄影|攝影|写真|画像|사진)"
)
_NAME = r"(?:(?!\w\w\. )[^\n|。©]){0,60}"  # up to the end of a sentence
_LABEL = re.compile(
    rf"(?i)(?:{_PICTURE} ?\d*(?:[\s(:：]*|(?: credits?| source)?\s*[:：/]\s*{_NAME}| (?:by|courtesy|von|de) {_NAME})"
    rf"|\bcr[eé]dits?(?: photo)? ?:{_NAME})(?:copyright\s*)?\Z"
).search
_AGENCY = re.compile(
    rf"(?i){_NAME}(?:getty|shutterstock|istock|adobe ?stock|stock\.adobe|fotolia|alamy|unsplash|pixabay|pexels"
    r"|dreamstime|depositphotos|123rf|imago\b|picture[ -]alliance|wikimedia commons"
    r"|flickr|\bprivat\b|\bap photo|\((?:ph|f)oto\))"
).match
_TWO_NAMES = re.compile(rf"{_NAME}\w ?/ ?[A-Z]").match  # the photographer and the agency
# What stands before a "(c)" that is the third item of a list, or code.
_OTHER_C = re.compile(r"(?s)\([bB]\).*\Z|(?:\b(?:if|while|switch|return|case)|[=+]) ?\Z").search
_DATED = re.compile(_YEAR).search
_OF_TEXT = re.compile(
    r"(?i)\b(?:text\w*|articles?|artikel|stor(?:y|ies)|content|words|poem|lyrics|essay)\b|文[字章]"
).search
_EDGE = 300  # characters at either end, where a text's own notice stands


@cache
def _pattern() -> Any:
    import re2

    # RE2's \s is ASCII only, and pages are full of no-break spaces.
    return re2.compile("(?i)" + "|".join(_PHRASES).replace(r"\s", r"[\s\x{a0}\x{3000}]"))


def reservations(text: str) -> list[tuple[int, int]]:
    """The spans, in code points, that reserve rights in a text."""
    spans = list(_without_credits(text))
    return [span for span in spans if not _is_caption(text, *span)] or spans


def _without_credits(text: str) -> Iterator[tuple[int, int]]:
    """A picture's credit reserves nothing in the text, and neither does what follows the credit on its line."""
    credit_end = 0
    for match in _pattern().finditer(text):
        start, end = match.span()
        before, after = text[max(0, start - 90) : start], text[end : end + 80].partition("\n")[0]
        if match[0][0] == "(" and (_OTHER_C(before) or after.startswith((";", ")"))):
            continue
        is_notice = re.match(r"(?i)[©ⓒⒸ]|&copy|cop[yr]|\(c\)", match[0]) is not None
        named = is_notice and (_AGENCY(after) or (_TWO_NAMES(after) and not _DATED(match[0] + after)))
        of_text = _OF_TEXT(before.rpartition("\n")[2][-30:] + after)
        if not of_text and (named or _LABEL(before) or (start < credit_end and not is_notice)):
            credit_end = end + len(after)
        else:
            yield start, end


def _is_caption(text: str, start: int, end: int) -> bool:
    """Whether this is a bare © in the middle of a text, with a name and no year. It stood under a picture."""
    if text[start:end] != "©" or not _EDGE < start < len(text) - _EDGE:
        return False
    line = text[start - 30 : start].rpartition("\n")[2] + text[end : end + 80].partition("\n")[0]
    return not (_DATED(line) or _OF_TEXT(line) or "copyright" in line.lower())


def visible_text(document: Document) -> str:
    """For a page, all that a visitor reads: its footer too, and not its scripts."""
    if document.media_type not in HTML:
        return document.text
    from cas.steps.extract.main_text import whole_text  # both load native libraries
    from cas.steps.extract.nesting import too_deep

    html = decode(document)
    utf8 = html.encode(errors="replace")
    return html if too_deep(html, utf8) else whole_text(utf8)


class Copyright(Step):
    name = "copyright"
    version = "2"
    reads = ("text", "markup")

    def prepare(self) -> None:
        _pattern()

    def __call__(self, document: Document) -> Keep:
        if document.licensed or not _pattern().search(text := visible_text(document)):
            return Keep()
        whole_page = document.media_type in HTML  # its footer may lie anywhere
        reserved = any(whole_page or not _is_caption(text, *span) for span in _without_credits(text))
        return Keep(findings=[("review", "copyright")] if reserved else [])
