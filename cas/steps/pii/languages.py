"""The language of each stretch of a text, however short or mixed.

A script names most languages. In the Latin script, each word's frequencies decide, and a change of language has a cost.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from unicodedata import name, normalize

from cas.steps.pii import lexicon
from cas.steps.pii.context import compiled
from cas.steps.pii.scanning import Span, fold

COVERED = frozenset({"en", "zh", "de", "fr", "es", "ja"})
UNDETERMINED = "und"

LETTER = "\xadA-Za-zÀ-ÖØ-öø-ʯḀ-ỿ\u0300-\u036f"
_WORD = rf"[{LETTER}]+(?:'(?i:s|t|re|ve|m|ll|d)\b)?"
_CHUNK = rf"[{LETTER}!-~]+"
_TECHNICAL = (
    r"\w_|_\w|[\\=@]|</?\w+/?>|[A-Za-z]\d|\d[A-Za-z]{3}|[a-z][A-Z]|\w\(|^[-./~]+\w|://|\."
    r"(?:[a-z]{1,4})\W*$(?<=[a-z])|/.*/"
)
_CJK = "[々\u3040-\u30fa\u30fc\uff66-\uff9f\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f]"
_KANA = "[\u3041-\u30fa\uff66-\uff9d]"
_DISH = (
    rf"(?i)\b(?:(?:do i|to|can i|do you) (?:make|cook|bake|prepare)"
    rf"|recipe for) ((?:[{LETTER}']+ ?){{1,4}}+)(?=[?.!,]|$)"
)
_CANTONESE = "[嘅咗喺佢哋冇啲嚟]|唔[係系好知該该使想]"
_OTHER_LETTERS = rf"(?:(?!{_CJK})[^\W\d_{LETTER}ªºµʰ-˿⁰-↏①-⓿\u3130-\u318f\U0001d400-\U0001d7ff¹²³¼-¾][^\w\s!-~]?)+"
# The languages of each other script, by the first word of its letters' names.
_SCRIPTS = {
    "ARABIC": "ar fa ur", "CYRILLIC": "ru uk bg mk", "ARMENIAN": "hy", "BENGALI": "bn",
    "DEVANAGARI": "hi", "ETHIOPIC": "am", "GEORGIAN": "ka", "GREEK": "el", "GUJARATI": "gu", "GURMUKHI": "pa",
    "HANGUL": "ko", "HEBREW": "he", "KANNADA": "kn", "KHMER": "km", "LAO": "lo", "MALAYALAM": "ml", "MYANMAR": "my",
    "ORIYA": "or", "SINHALA": "si", "TAMIL": "ta", "TELUGU": "te", "THAI": "th", "TIBETAN": "bo",
}  # fmt: skip
# The lists hardly know these, or know them as another language's.
CHAT_WORDS = frozenset(
    """u ur r y k kk cc bcc ty tysm thx tnx pls plz np nvm brb ttyl idk idc imo imho tbh ngl smh lol lmao lmfao
    rofl omg omw btw fyi asap rn fr ikr irl jk lmk hbu wbu wyd wdym tmrw tmr tho cuz coz bc af ok okay oki
    yo ya yah yeh nah na ha haha hahaha hehe hmm ugh aw aww yay wow oof meh argh mm um uh ah eh oh oi hi hey
    im ive dm pm am ta ye da em""".split()
)
_PARTICLES = frozenset("de la le du del da di do dos das van von der den ten ter el al bin ibn san los las y e".split())
# What it costs, in powers of ten, to leave English at the start of a sentence and within one, and to return to it.
_OPENING, _SWITCH, _RETURN, _UNKNOWN = 2.2, 4.5, 1.0, 1.5
_CODES = [*lexicon.LATIN, UNDETERMINED]


def _is_encodable(text: str, encoding: str) -> bool:
    return len(text.encode(encoding, "ignore").decode(encoding)) == len(text)


def east_asian(text: str) -> Iterator[Span]:
    """Each run of Chinese or Japanese. One that may be either is given as both."""
    has_kana = bool(compiled(_KANA).search(text))
    for run in compiled(f"{_CJK}(?:{_CJK}|[ ·・•\\d-]{{1,9}}(?={_CJK}))*").finditer(text):
        kana = len(compiled(_KANA).findall(run[0]))
        can_be_japanese = _is_encodable(run[0], "cp932")
        is_chinese = _is_encodable(run[0], "gb2312") or _is_encodable(run[0], "big5")
        if kana or (can_be_japanese and (has_kana or not is_chinese or len(run[0]) == len(text) <= 5)):
            yield Span("ja", *run.span())
        if not has_kana or (not can_be_japanese and kana < 0.3 * len(run[0])):
            yield Span("yue" if compiled(_CANTONESE).search(run[0]) else "zh", *run.span())


def other_scripts(text: str) -> set[str]:
    """A single letter is a symbol or part of a face, as are two Greek ones."""
    words: dict[str, list[str]] = {}
    for word in compiled(_OTHER_LETTERS).findall(text) if not text.isascii() else ():
        script = name(word[0], "").partition(" ")[0]
        if len(set(filter(str.isalpha, word))) > {"GREEK": 2, "HANGUL": 0}.get(script, 1):
            words.setdefault(_SCRIPTS.get(script, UNDETERMINED), []).append(word)
    return {_likeliest(codes.split(), found[:200]) for codes, found in words.items()}


def _likeliest(codes: list[str], words: list[str]) -> str:
    if len(codes) == 1:
        return codes[0]
    return max(codes, key=lambda code: sum(lexicon.score(word, code, "small") for word in words))


@lru_cache(maxsize=50_000)
def _gains(word: str) -> tuple[float, ...]:
    """How much likelier a word is in each language than in English. In an unknown language, short words are common."""
    word = normalize("NFC", word).replace("\xad", "")
    if word in CHAT_WORDS:
        return (0.0,) * len(_CODES)
    spellings = (word, *(compiled(r"(.)\1{2,}").sub(short, word) for short in (r"\1", r"\1\1")))
    english = max(lexicon.score(spelling, "en") for spelling in spellings)
    others = [max(lexicon.score(word, code, "small"), 2.0) for code in lexicon.LATIN[1:]]
    unknown = max(min(5.2 - 0.25 * len(word), 4.5), 2.0)
    borrowed = english - 1.0 if english < 5.5 else 0.0  # any language may take an English word, but not its grammar
    return (0.0, *(max(each, borrowed) - english for each in (*others, unknown)))


def is_inset(text: str, start: int, end: int) -> bool:
    """The word stands in Chinese or Japanese, where most Latin letters spell brands and terms."""
    return bool(compiled(_CJK).search(text[max(0, start - 2) : start] + text[end : end + 2]))


def _is_neutral(text: str, word: re.Match[str], names: bytearray) -> bool:
    """Names and abbreviations belong to no language.

    A model takes many foreign words for names, so it is believed only of those that look like one.
    """
    (start, end), lower = word.span(), word[0].casefold()
    if names[start] and (lower in _PARTICLES or (word[0].istitle() and start > 1 and names[start - 2])):
        return True
    if word[0].isupper() and len(lower) < 6 and not text[max(0, start - 20) : end + 20].isupper():
        return True
    named = names[start] and (
        word[0].istitle() or lexicon.is_given_name(lower) or lexicon.is_surname(lower) or max(_gains(lower)[:-1]) < 1.5
    )
    return (named or is_inset(text, start, end)) and not _is_grammar(lower)


def _words(text: str, ignored: bytearray, names: bytearray) -> Iterator[tuple[int, int, bool, float]]:
    """Each word that bears on the language: where it is, whether it opens a sentence, and how much it counts."""
    last = 0
    for chunk in compiled(_CHUNK).finditer(text):
        for word in compiled(_WORD).finditer(text, *chunk.span()):
            start, end = word.span()
            if ignored[start] or _is_technical(text, word, chunk) or _is_neutral(text, word, names):
                continue
            opens = not last or bool(compiled(r"[.!?:;\n\"“«¿¡。]").search(text, last, start))
            counts = opens or not word[0].istitle() or _is_grammar(word[0].casefold())
            yield start, end, opens, 1.0 if counts else 0.3
            last = end


def _is_technical(text: str, word: re.Match[str], chunk: re.Match[str]) -> bool:
    """It is a part of an id, a path or a tag."""
    before = compiled(r"[^\",;]*\Z").findall(text, max(chunk.start(), word.start() - 24), word.start())[0]
    after = compiled(r"[^\",;]*").findall(text, word.end(), min(chunk.end(), word.end() + 24))[0]
    return bool(compiled(_TECHNICAL).search(before + word[0] + after))


def _is_grammar(word: str) -> bool:
    """It is too common in some language to be taken for a name or a term."""
    return lexicon.score(word, "en") + max(_gains(word)) > 5.6 and word not in _PARTICLES


def _marked(length: int, spans: Iterable[tuple[int, int]]) -> bytearray:
    marks = bytearray(length)
    for start, end in spans:
        marks[start:end] = b"\1" * (end - start)
    return marks


def latin(text: str, ignored: Iterable[tuple[int, int]] = (), names: Iterable[tuple[int, int]] = ()) -> list[Span]:
    """The language of each word in the Latin script, by the Viterbi algorithm. A name belongs to no language."""
    import numpy as np

    words = list(_words(text, _marked(len(text), ignored), _marked(len(text), names)))
    dearer = np.array([_UNKNOWN if code == UNDETERMINED else 0.0 if code in COVERED else 0.3 for code in _CODES])
    costs = {True: dearer + _OPENING, False: dearer + _SWITCH}
    costs[True][0], costs[False][0] = 0, _RETURN
    totals, steps = -costs[True], []
    for start, end, opens, weight in words:
        best = int(totals.argmax())
        changed = totals[best] - costs[opens]
        steps.append((best, (totals >= changed).tobytes()))
        totals = np.maximum(totals, changed) + weight * np.array(_gains(text[start:end].casefold()))
    spans, state = [], int(totals.argmax())
    for (start, end, _, _), (best, stayed) in zip(reversed(words), reversed(steps), strict=True):
        spans.append(Span(_CODES[state], start, end))
        state = state if stayed[state] else best
    runs = [list(run) for _, run in groupby(spans[::-1], lambda span: span.kind)]
    # Among other words, a short one that stands alone is an abbreviation.
    runs = [run for run in runs if len(words) < 5 or run[-1].end - run[0].start > 4]
    spans = [span for run in runs for span in _confirmed(text, run)]
    if 2 * sum(span.kind == "de" for span in spans) > len(spans):  # German joins words into ones that no list has
        return [
            span._replace(kind="de")
            if span.kind == UNDETERMINED and _may_be_german(text[span.start : span.end])
            else span
            for span in spans
        ]
    return spans


def _may_be_german(word: str) -> bool:
    return (len(word) > 9 and not word.isupper()) or lexicon.score(word, "de") > 2


def _confirmed(text: str, run: list[Span]) -> list[Span]:
    """The nearest language is not the right one, if it lacks many of the words."""
    code, words = run[0].kind, [text[start:end] for _, start, end in run]
    if code == "en":  # it is the default, so it may be there for want of a better
        strange = [word for word in words if _gains(word.casefold())[-1] and _is_strange(word)]
        doubtful = (
            len(strange) >= len(words) / 2 and (len(strange) > 1 or not "".join(words).isascii()) and bool(strange)
        )
    else:
        size = "large" if code in COVERED else "small"
        simple = [word for word in words if code != "de" or len(word) < 10]  # German joins its words
        doubtful = code != UNDETERMINED and sum(lexicon.score(word, code, size) < 2.7 for word in simple) > max(
            1, 0.25 * len(words)
        )
    return [span._replace(kind=UNDETERMINED) for span in run] if doubtful else run


def _is_strange(word: str) -> bool:
    """No covered language has it, and it is no abbreviation, drawn-out word or name."""
    word = compiled(r"(.)\1{2,}").sub(r"\1", word)
    known = lexicon.score(word, "en") > 2.4 or any(
        word.casefold() in lexicon.zipf(code, "small") for code in ("de", "fr", "es")
    )
    return not (known or (word.isupper() and len(word) < 6) or lexicon.is_given_name(word) or lexicon.is_surname(word))


def uncovered(text: str, ignored: Iterable[tuple[int, int]], names: Iterable[tuple[int, int]]) -> set[str]:
    """The languages of the text that the detectors do not know."""
    text = fold(text)
    ignored = [*ignored, *(dish.span(1) for dish in compiled(_DISH).finditer(text))]
    if any(lexicon.score(text.strip(" .!?\n"), code) > 5 for code in ("en", "de", "fr", "es")):  # one everyday word
        return set()
    hidden = _marked(len(text), ignored)
    shown = text if text.isascii() else "".join(" " if gone else each for each, gone in zip(text, hidden, strict=True))
    found = {span.kind for span in (*latin(text, ignored, names), *east_asian(shown))} | other_scripts(shown)
    return found - COVERED
