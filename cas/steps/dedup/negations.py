"""The words by which a text denies something. One of them can turn a near copy into its opposite."""

import re
import string
import unicodedata

_WORDS = {
    "en": "no not never none nobody nothing nowhere neither nor cannot without false hardly barely rarely seldom"
    " aint arent cant couldnt didnt doesnt dont hadnt hasnt havent isnt mustnt neednt shouldnt wasnt werent wont"
    " wouldnt nt",
    "de": "nicht nichts nie niemals niemand nein kein keine keinem keinen keiner keines ohne",
    "nl": "niet niets nooit geen zonder",
    "fr": "ne pas non jamais rien aucun aucune sans",
    "es": "ni nunca jamás nada nadie ningún ninguna ninguno tampoco sin",
    "pt": "não nem nenhum nenhuma ninguém sem",
    "it": "mai niente nessun nessuna nessuno senza",
    "sv da no": "inte ikke ej aldrig aldri ingen utan uden uten",
    "pl cs": "nigdy nikdy není bez",
    "ru uk": "не нет ни нельзя никогда без ні немає ніколи",
    "fi hu ro el": "ei nincs nu fără δεν μην όχι",
    "tr": "değil değildir yok yoktur asla",
    "id vi": "tidak tak bukan belum jangan tanpa không chưa chẳng đừng",
    "ar fa he": "لا لم لن ليس ليست غير بدون نه نیست לא אין",
    "hi": "नहीं न मत बिना",
}
_SIGNS = "不 没 沒 未 无 無 非 勿 ない ません なかっ 않 없 못 아니 아닙 ไม่".split()  # these are not set apart by spaces
_WHOLE = frozenset(" ".join(_WORDS.values()).encode().split())
# English negates by a prefix or "-less" too. A word that only looks so, such as "until", does no harm.
_PREFIXED = re.compile(rb" (?:un|non|dis|i[lmnr](?=\S\S+(?:ble|al|ate|ent|ive|id|ect|ure|ar) ))\S{3,}").findall
_SUFFIXED = re.compile(rb"\S{3,}less ").findall
_APOSTROPHES = re.compile("[’‘´ʼ]|â€™").sub  # the last is wrongly decoded
_MARKS = string.punctuation + string.whitespace
_PLAIN = bytes.maketrans(
    f"{string.ascii_uppercase}{_MARKS}".encode(), string.ascii_lowercase.ljust(26 + len(_MARKS)).encode()
)
_OTHER_MARKS = re.compile("[\xa0-\xbf\u2000-\u206f\u3000-\u303f।،؟]").sub


def negations(text: str) -> str:
    """Each with the word after it, so that one which has moved counts too. Case and punctuation are ignored."""
    signs = ""
    if not text.isascii():
        text = _OTHER_MARKS(" ", unicodedata.normalize("NFKC", _APOSTROPHES("", text)).lower())
        signs = "".join([sign * text.count(sign) for sign in _SIGNS if sign in text])
    plain = f" {text} ".replace("\\n", " ").encode("utf-8", "replace").translate(_PLAIN, b"'`")
    found, words = _PREFIXED(plain) + (_SUFFIXED(plain) if b"less " in plain else []), plain.split()
    if not _WHOLE.isdisjoint(words):
        found += [b" ".join(words[at : at + 2]) for at, word in enumerate(words) if word in _WHOLE]
    return b" ".join(found).decode() + signs
