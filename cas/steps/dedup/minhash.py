"""A text's signature: a digest for exact matches, then MinHash values for near ones."""

import re
import unicodedata
from functools import cache

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from cas.steps.dedup.sample import Sample
from cas.steps.shingles import OPERATORS, shingles

DIGEST_SIZE = 16
SLOTS = 128  # one byte each: b-bit MinHash (Li and König, 2010)
SIZE = DIGEST_SIZE + SLOTS
MIN_WORDS = 24  # below this a single word may be the whole point of a text
_SHORT_CODE = 2000  # characters; in a function or a sum, so may a single operator
_SIGNS = "=<>+^×÷−≤≥≠*/%"
_OPERATOR = re.compile(f"[{re.escape(OPERATORS)}]").findall
_NO_OPERATOR = re.compile(r"//|/\*+|\*/|\n *\*|-(?<=[a-z]{2}-)(?=[a-z]{2})|!(?!\S)").sub  # comments and hyphens
_BATCH = 2048  # shingles at a time, to stay in the processor's cache
_EMPTY = np.full(SLOTS, 0xFFFFFFFF, np.uint32)


@cache
def _multipliers() -> NDArray[np.uint32]:
    """Odd numbers, each of which permutes the 32-bit hashes. From BLAKE3, as NumPy's generators may change."""
    numbers = np.frombuffer(blake3(b"prov minhash").digest(4 * SLOTS), "<u4")
    return np.array(numbers | 1, np.uint32).reshape(SLOTS, 1)


def signature(text: str, sample: Sample | None = None) -> bytes:
    """SIZE bytes, the same on every machine. Without `sample`, the whole text is compared.

    The parts' values are combined so that a slot agrees only if it does in every part.
    """
    exact, near = sample or ((), [text])
    digest = blake3(text.encode(errors="surrogatepass"))
    fixed, slots = [_plain(_folded(part)) for part in exact], 0
    for number, part in enumerate(map(_folded, near)):
        computes = _computes(part)
        if computes and len(part) <= _SHORT_CODE:
            fixed.append("".join(_OPERATOR(_NO_OPERATOR("", part))))
        hashes, words, _ = shingles(part, computes) if len(part) >= MIN_WORDS else (None, 0, 0)
        if hashes is None or words < MIN_WORDS or not len(hashes):
            fixed.append(_plain(part))
        else:
            values = _least(hashes)
            slots ^= int.from_bytes(values[number:] + values[:number])  # turned, lest two like parts cancel out
    if fixed:
        key = blake3("\0".join(fixed).encode(errors="surrogatepass")).digest(SLOTS)
        slots ^= int.from_bytes(key)
        digest.update(key if exact else b"")
    return digest.digest(DIGEST_SIZE) + slots.to_bytes(SLOTS)


def _folded(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFC", text)).lower()


def _plain(text: str) -> str:
    return " ".join(text.split())


def _computes(text: str) -> bool:
    """Whether a text is code or has formulas, so that its operators are part of what it says."""
    if len(text) > _SHORT_CODE:
        return "=" in text and 150 * (text.count("=") + text.count("{")) > len(text)
    for sign in _SIGNS:  # noqa: SIM110  (a generator takes twice as long)
        if sign in text and (sign not in "*/%" or f" {sign} " in text):
            return True
    return False


def _least(hashes: NDArray[np.uint64]) -> bytes:
    """Each shingle competes in one slot (Li, Owen and Zhang, 2012), and all of them in the slots that get none."""
    hashes ^= hashes >> np.uint64(29)
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    # Odd, because zero would be the least value under every multiplier.
    values = (hashes >> np.uint64(32)).astype(np.uint32) | np.uint32(1)
    least = _EMPTY.copy()
    np.minimum.at(least, (hashes >> np.uint64(57)).view(np.int64), values)
    if len(empty := (least == _EMPTY).nonzero()[0]):
        multipliers = _multipliers().take(empty, axis=0)
        for start in range(0, len(values), _BATCH):
            found = np.minimum.reduce(multipliers * values[start : start + _BATCH], axis=1)
            least[empty] = np.minimum(least[empty], found) if start else found
    least *= np.uint32(0x9E3779B1)
    return least.astype("<u4", copy=False).tobytes()[3::4]


def similarity(first: bytes, second: bytes) -> float:
    """The Jaccard similarity that two signatures estimate; 1.0 only for identical texts."""
    if first[:DIGEST_SIZE] == second[:DIGEST_SIZE]:
        return 1.0
    difference = int.from_bytes(first[DIGEST_SIZE:]) ^ int.from_bytes(second[DIGEST_SIZE:])
    agreement = difference.to_bytes(SLOTS).count(0) / SLOTS
    return min(max((agreement * 256 - 1) / 255, 0.0), 0.999)  # unrelated bytes agree once in 256
