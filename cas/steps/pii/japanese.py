"""Names in Japanese text, from Sudachi's dictionary and the words that surround a name."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from cas.core.errors import import_extra
from cas.steps.pii import lexicon
from cas.steps.pii.context import compiled
from cas.steps.pii.scanning import Span

_PIECE = r"[^\n。]{1,2000}"  # Sudachi takes 48 KB at most
_AFTER = r"さん|さま|様|ちゃん|くん|君|氏|殿|先生|先輩|部長|課長|社長|係長|と申し|と(?:言い|いい)ます"
_BEFORE = r"(?:名前は|氏名[:は]|名前:|担当の|担当者は|(?:息子|娘|妻|夫|友達|友人|同僚|彼氏|彼女|[弟妹兄姉])の) ?$"
# The dictionary splits names that are written in hiragana.
_OF_THE_FAMILY = (
    r"(?:息子|娘|妻|夫|友達|友人|[弟妹])の(?!こと|ため|ほう|とき|ところ|もの|お|せい)([ぁ-ん]{2,4}?)(?:[がはと]|です)"
)
# These take the same endings as names.
_NOBODY = (
    r"[おご御].*[^子美]$|みな|皆|みんな|たく|客|奥|神|仏|王|赤|嫁|旦那|彼氏?|彼女|息子|娘|患者|医者|店員|先方|同"
    r"|模|[兄姉父母弟妹]|担当者?|各位"
    r"|ばあ|じい|おば|おじ|看護師|運転手|.*[屋者員家]$|上司|同僚|友達|会社|学校|担任|今日|明日|昨日|名前|猫|犬|ワン"
)


@cache
def _tokenizer() -> Any:
    import_extra("sudachidict_core", "entities")
    return import_extra("sudachipy", "entities").Dictionary().tokenizer()


def _is_name(piece: str, word: Any, after_a_name: bool) -> bool:
    kind, detail, proper = word.part_of_speech()[:3]
    if proper == "人名":
        return True
    if kind != "名詞" or detail == "数詞" or compiled(_NOBODY).fullmatch(word.surface()):
        return False
    if compiled(_AFTER).match(piece, word.begin()) or not compiled(r"[ぁ-ヿ一-鿿々]+").fullmatch(word.surface()):
        return False
    opens = compiled(r"(?:^|[、,。!]|私は|僕は|担当の) ?$").search(piece[: word.begin()][-8:])
    if opens and compiled("です|でございます").match(piece, word.end()) and lexicon.is_surname(word.surface()):
        return True
    own = (detail == "固有名詞" and (proper != "地名" or len(word.surface()) < 3)) or word.is_oov()
    return bool(
        compiled(_AFTER).match(piece, word.end())
        or (own and (after_a_name or compiled(_BEFORE).search(piece, max(0, word.begin() - 6), word.begin())))
        or (after_a_name and compiled(r"です|と申|[、, ]|$").match(piece, word.end()))
    )


def names(text: str) -> Iterator[Span]:
    for piece in compiled(_PIECE).finditer(text):
        spans: list[list[int]] = []
        for word in _tokenizer().tokenize(piece[0]):
            joins = bool(spans) and piece[0][spans[-1][1] : word.begin()] in ("", " ", "・")
            if _is_name(piece[0], word, joins):
                if joins:
                    spans[-1][1] = word.end()
                else:
                    spans.append([word.begin(), word.end()])
        spans += (list(found.span(1)) for found in compiled(_OF_THE_FAMILY).finditer(piece[0]))
        yield from (Span("name", piece.start() + start, piece.start() + end) for start, end in spans)
