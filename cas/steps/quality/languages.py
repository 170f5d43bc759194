"""The language of a text."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

UNDETERMINED = "und"
NO_LANGUAGE = "zxx"  # ISO 639-2: no linguistic content
_SAMPLE = 2000  # characters that the language is judged on
_SCRIPTS = ((0x4E00, 0x9FFF), (0x3041, 0x30FA), (0xAC00, 0xD7A3), (0x1200, 0x135A))
_FIGURES = re.compile(r"(?<!\S)(?=\S*\d)[!-~]+(?:\s+|\Z)").sub  # such as a move in chess
_DIGITS = bytes.maketrans(b"0123456789", b"\xff" * 10)  # a text that is still ASCII has none, in any script
# Languages that the detector confuses in a short text, and common words that only one of them has.
_NEIGHBOURS = (
    {"hi": "है हैं और में से था थे नहीं", "ne": "छ छन् र पनि थियो भएको लागि", "mr": "आहे आहेत आणि नाही होते"},
    {"es": "el y los las del una con es pero muy", "pt": "não e os um uma com é ao em são há ela"},
)
_WIDESPREAD = frozenset({"ar", "de", "en", "es", "fr", "id", "it", "nl", "pl", "pt", "ru", "tr", "vi"})


def sample_of(text: str) -> str:
    if len(text) <= _SAMPLE:
        return text
    start = (len(text) - _SAMPLE) // 2
    return text[start : start + _SAMPLE]


@cache
def _detector() -> Callable[..., Any]:
    from resiliparse.parse.lang import detect_fast

    return detect_fast


def language(text: str) -> str:
    """The ISO 639 code of the text's language, or "und"."""
    sample = sample_of(text)
    if not any(map(str.isalpha, sample)):
        return UNDETERMINED
    # The detector's profiles are too coarse for scripts of thousands of characters, which name their language anyway.
    if not sample.isascii() and len(sample.encode(errors="replace")) > 1.3 * len(sample):
        points = np.frombuffer(sample.encode("utf-16", "replace"), np.uint16)
        han, kana, hangul, ethiopic = (
            np.count_nonzero(points - np.uint16(first) <= last - first) for first, last in _SCRIPTS
        )
        if han + kana + hangul > 0.15 * len(sample):
            return "ko" if hangul > han + kana else "ja" if kana > 0.1 * han else "zh"
        if ethiopic > 0.3 * len(sample):
            return "am"  # which the detector lacks
    # A short text fits several neighbouring languages about equally, and the widespread one is the likelier.
    favour = 1.0
    if len(sample) < 1000:
        favour = 0.97
        if not sample.encode("utf-8", "surrogatepass").translate(_DIGITS).isascii():
            sample = _FIGURES("", sample) or sample
    matches = _detector()(sample, n_results=6)
    if not isinstance(matches, list) or not matches:
        return UNDETERMINED
    code: str = matches[0][0]
    if code not in _WIDESPREAD:
        code = min(matches, key=lambda match: match[1] * (favour if match[0] in _WIDESPREAD else 1))[0]
    for neighbours in _NEIGHBOURS if favour < 1 else ():
        if code in neighbours:
            words = re.split(r"[\s,.;:!?।«»]+", sample.lower())
            code = max((code, *neighbours), key=lambda each: sum(map(neighbours[each].split().count, words)))
    return UNDETERMINED if code == "zh" and not re.search("[一-鿿]", sample) else code  # its answer when nothing fits
