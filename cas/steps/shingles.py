"""Words and runs of words, for scripts with and without spaces, with no loop in Python."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDTH = 5  # words in a shingle
_GAP, _LETTER, _WORD = 0, 1, 2
# Fixed ranges, since unicodedata changes with the version of Python. Later entries override earlier ones.
_RANGES = (
    (_LETTER, 0x30, 0x39),
    (_LETTER, 0x41, 0x5A),
    (_LETTER, 0x61, 0x7A),
    (_LETTER, 0xC0, 0x1FFF),
    (_LETTER, 0x2C00, 0x2DFF),
    (_LETTER, 0xA000, 0xD7FF),
    (_LETTER, 0xFB00, 0xFDFF),
    (_LETTER, 0xFE70, 0xFEFC),
    (_LETTER, 0xFF10, 0xFF19),
    (_LETTER, 0xFF21, 0xFF3A),
    (_LETTER, 0xFF41, 0xFF5A),
    (_LETTER, 0x10000, 0x1EFFF),
    (_GAP, 0x1360, 0x1368),  # Ethiopic parts its words with a sign
    (_WORD, 0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (_WORD, 0x1780, 0x17FF),  # Khmer
    (_WORD, 0x3040, 0x9FFF),  # kana, Han
    (_WORD, 0xA000, 0xA4CF),  # Yi
    (_WORD, 0xF900, 0xFAFF),
    (_WORD, 0xFF66, 0xFF9F),
    (_WORD, 0x20000, 0x20000),  # stands for every later code point: the rarer Han
)
OPERATORS = "+-*/%<>=!&|^~×÷−±≤≥≠"
_BASE = 0x9E3779B97F4A7C15
_PIECE = 1 << 16  # characters hashed at a time, which bounds the temporary arrays


@cache
def _tables(operators: bool) -> tuple[NDArray[np.uint8], NDArray[np.uint64], NDArray[np.uint64]]:
    kinds = np.zeros(0x20001, np.uint8)
    for kind, first, last in _RANGES:
        kinds[first : last + 1] = kind
    kinds[list(map(ord, OPERATORS))] = _WORD if operators else _GAP
    powers, inverses = (np.full(_PIECE, base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 1 << 64)))
    return kinds, powers, inverses


def shingles(text: str, operators: bool = False) -> tuple[NDArray[np.uint64], int, int]:
    """A hash of each run of WIDTH words, the number of words, and the number of characters in them.

    In scripts without spaces each character counts as a word. Punctuation and spacing are ignored, but with
    `operators` each of those is a word too.
    """
    hashes, words, letters = [], 0, 0
    position = 0
    while True:
        piece_hashes, starts, piece_letters = _hash_piece(text[position : position + _PIECE], operators)
        hashes.append(piece_hashes)
        if position + _PIECE >= len(text):
            return np.concatenate(hashes), words + len(starts), letters + piece_letters
        # Resume at the last WIDTH words, so that no shingle is lost at the seam; the final word may have been cut.
        if len(starts) > WIDTH and (resume := int(starts[-WIDTH])) > _PIECE // 2:
            hashes[-1] = piece_hashes[:-1]
            words += len(starts) - WIDTH
            letters += piece_letters - _hash_piece(text[position + resume : position + _PIECE], operators)[2]
            position += resume
        else:
            words, letters, position = words + len(starts), letters + piece_letters, position + _PIECE


def joined(texts: Sequence[str]) -> Iterator[tuple[str, NDArray[np.intp]]]:
    """Pieces of as many whole texts as fit, with a space after each; and where each text begins, and the last ends."""
    bounds, first = np.cumsum([0, *map(len, texts)]) + np.arange(len(texts) + 1), 0
    while first < len(texts):
        stop = int(bounds.searchsorted(bounds[first] + _PIECE, "right")) - 1
        yield " ".join([*texts[first:stop], ""]), bounds[first : stop + 1] - bounds[first]
        first = stop


def shingles_of_each(
    texts: Sequence[str], operators: bool
) -> tuple[NDArray[np.uint64], NDArray[np.intp], NDArray[np.intp]]:
    """`shingles` of texts each shorter than a piece: hashes, and where each text's begin and how many it has."""
    hashes, starts, counts, done = [], [], [], 0
    for piece, bounds in joined(texts):
        piece_hashes, words, _ = _hash_piece(piece, operators)
        firsts = words.searchsorted(bounds)
        hashes.append(piece_hashes)
        starts.append(firsts[:-1] + done)
        counts.append((np.diff(firsts) - (WIDTH - 1)).clip(0))
        done += len(piece_hashes)
    return np.concatenate(hashes), np.concatenate(starts), np.concatenate(counts)


def initials(text: str) -> tuple[NDArray[Any], int, int]:
    """Like `shingles` at a third of the cost, but of each word's first character. So more of the runs are equal."""
    if len(text) > 16 * _PIECE:
        return shingles(text)
    _, kinds, starts, hashes = _initials(text)
    return hashes, len(starts), int(np.count_nonzero(kinds))


def initials_of_each(
    piece: str, bounds: NDArray[np.intp]
) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.uint32], NDArray[np.intp]]:
    """For joined texts: the code points, which of them are in words, the hashes, and each text's first word."""
    points, kinds, starts, hashes = _initials(piece)
    return points, kinds != _GAP, hashes, starts.searchsorted(bounds)


def _initials(text: str) -> tuple[NDArray[Any], NDArray[np.uint8], NDArray[np.intp], NDArray[np.uint32]]:
    table = _tables(False)[0]
    points: NDArray[Any]
    if text.isascii():
        data = b" " + text.encode()
        points, kinds = np.frombuffer(data, np.uint8), np.frombuffer(data.translate(table[:256].tobytes()), np.uint8)
    else:
        points = _points(text)
        kinds = table.take(points, mode="clip")
    starts = (kinds[1:] > (kinds[:-1] & _LETTER)).nonzero()[0]
    firsts = points[1:].take(starts).astype(np.uint32)
    pairs = firsts[:-1] * np.uint32(0x10193) + firsts[1:]
    hashes = (pairs[:-3] * np.uint32(0x9E3779B1) + pairs[2:-1]) * np.uint32(0x85EBCA6B) + firsts[4:]
    return points[1:], kinds[1:], starts, hashes


def _points(text: str) -> NDArray[np.uint32]:
    """The code points, after a byte order mark, which serves as the gap before the first word."""
    return np.frombuffer(text.encode("utf-32", "surrogatepass"), np.uint32)


def _hash_piece(text: str, operators: bool) -> tuple[NDArray[np.uint64], NDArray[np.intp], int]:
    table, powers, inverses = _tables(operators)
    points = _points(text)
    kinds = table.take(points, mode="clip")
    places = (kinds[1:] != _GAP).nonzero()[0]
    begins = ((kinds[1:] != _LETTER) | (kinds[:-1] != _LETTER)).take(places).nonzero()[0]
    # A polynomial hash of any stretch is a difference of prefix sums, shifted back to the origin.
    sums = np.zeros(len(places) + 1, np.uint64)
    (points[1:].take(places) * powers[: len(places)]).cumsum(out=sums[1:])
    edges = np.concatenate((sums.take(begins), sums[-1:]))
    hashes = (edges[WIDTH:] - edges[:-WIDTH]) * inverses.take(begins[: -(WIDTH - 1)])
    return hashes, places.take(begins), len(places)
