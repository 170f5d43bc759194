"""A text's signature: a digest for exact matches, then MinHash values for near ones."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from cas.steps.dedup.sample import Sample
from cas.steps.shingles import OPERATORS, WIDTH, shingles, shingles_of_each

DIGEST_SIZE = 16
SLOTS = 128  # one byte each: b-bit MinHash (Li and König, 2010)
SIZE = DIGEST_SIZE + SLOTS
MIN_WORDS = 24  # below this a single word may be the whole point of a text
_SHORT_CODE = 2000  # characters; in a function or a sum, so may a single operator
_SIGNS = "=<>+^×÷−≤≥≠*/%"
_OPERATOR = re.compile(f"[{re.escape(OPERATORS)}]").findall
_NO_OPERATOR = re.compile(r"//|/\*+|\*/|\n *\*|-(?<=[a-z]{2}-)(?=[a-z]{2})|!(?!\S)").sub  # comments and hyphens
_BATCH = 2048  # shingles at a time, to stay in the processor's cache
_PRODUCTS = 1 << 17  # at a time, for the same reason
_SHORT = 2000  # characters; a longer part is worth its own calls of NumPy
_TOGETHER = 128  # parts
_EMPTY = 0xFFFFFFFF
_NO_KEY = bytes(SLOTS)

Signatures = NDArray[np.uint8]  # a row of SIZE bytes for each document


@cache
def _multipliers() -> NDArray[np.uint32]:
    """Odd numbers, each of which permutes the 32-bit hashes. From BLAKE3, as NumPy's generators may change."""
    numbers = np.frombuffer(blake3(b"prov minhash").digest(4 * SLOTS), "<u4")
    return np.array(numbers | 1, np.uint32).reshape(SLOTS, 1)


def signature(text: str, sample: Sample | None = None) -> bytes:
    """SIZE bytes, the same on every machine. Without `sample`, the whole text is compared."""
    return signatures([(text, sample or Sample([], [text]))]).tobytes()


def signatures(samples: Sequence[tuple[str, Sample]]) -> Signatures:
    """A row for each text. Its parts' values are combined so that a slot agrees only if it does in every part."""
    parts = [_folded(part) for _, sample in samples for part in sample.near]
    computing = list(map(_computes, parts))
    values, is_long = _values(parts, computing)
    rows, taken = list[bytes](), zip(parts, computing, is_long, strict=True)
    for text, (exact, near) in samples:
        digest = blake3(text.encode("utf-8", "surrogatepass"))
        fixed, key = [_plain(_folded(part)) for part in exact] if exact else [], _NO_KEY
        for _ in near:
            part, computes, has_values = next(taken)
            if computes and len(part) <= _SHORT_CODE:
                fixed.append("".join(_OPERATOR(_NO_OPERATOR("", part))))
            if not has_values:
                fixed.append(_plain(part))
        if fixed:
            key = blake3("\0".join(fixed).encode("utf-8", "surrogatepass")).digest(SLOTS)
            if exact:
                digest.update(key)
        rows += digest.digest(DIGEST_SIZE), key
    signed = np.frombuffer(bytearray().join(rows), np.uint8).reshape(-1, SIZE)
    counts = np.array([len(sample.near) for _, sample in samples])
    firsts = counts.cumsum() - counts
    for number in range(counts.max(initial=0)):
        owners = np.flatnonzero(counts > number)
        # Turned, lest two like parts cancel out.
        signed[owners, DIGEST_SIZE:] ^= np.roll(values[firsts[owners] + number], -number, axis=1)
    return signed


def _values(parts: list[str], computing: list[bool]) -> tuple[NDArray[np.uint8], list[bool]]:
    """Each part's MinHash values, and whether it has enough words for any. Short parts are hashed together."""
    least, is_long = np.zeros((len(parts), SLOTS), np.uint32), np.zeros(len(parts), bool)
    together: tuple[list[int], list[int]] = [], []
    for number, part in enumerate(parts):
        if len(part) > _SHORT:
            hashes, words, _ = shingles(part, computing[number])
            if words >= MIN_WORDS and len(hashes):
                least[number], is_long[number] = _least(hashes), True
        elif len(part) >= 2 * MIN_WORDS - 1 or computing[number] or not part.isascii():
            together[computing[number]].append(number)
    for computes, numbers in enumerate(together):
        if numbers:
            hashes, starts, counts = shingles_of_each([parts[number] for number in numbers], bool(computes))
            if len(long := np.flatnonzero(counts > MIN_WORDS - WIDTH)):
                chosen = np.array(numbers)[long]
                least[chosen], is_long[chosen] = _least_of_each(hashes, starts[long], counts[long]), True
    least *= np.uint32(0x9E3779B1)
    return (least >> 24).astype(np.uint8), is_long.tolist()


def _folded(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFC", text)).lower()


def _plain(text: str) -> str:
    if "  " not in text and text.isprintable():  # no white space but single spaces
        return text.strip()
    return " ".join(text.split())


def _computes(text: str) -> bool:
    """Whether a text is code or has formulas, so that its operators are part of what it says."""
    if len(text) > _SHORT_CODE:
        return "=" in text and 150 * (text.count("=") + text.count("{")) > len(text)
    for sign in _SIGNS:  # noqa: SIM110  (a generator takes twice as long)
        if sign in text and (sign not in "*/%" or f" {sign} " in text):
            return True
    return False


def _mixed(hashes: NDArray[np.uint64]) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
    """Each shingle's slot and value. The value is odd, because zero would be the least under every multiplier."""
    hashes ^= hashes >> np.uint64(29)
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    return (hashes >> np.uint64(57)).view(np.int64), (hashes >> np.uint64(32)).astype(np.uint32) | np.uint32(1)


def _least(hashes: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """Each shingle competes in one slot (Li, Owen and Zhang, 2012), and all of them in the slots that get none."""
    (slots, values), least = _mixed(hashes), np.full(SLOTS, _EMPTY, np.uint32)
    np.minimum.at(least, slots, values)
    if len(empty := (least == _EMPTY).nonzero()[0]):
        multipliers = _multipliers().take(empty, axis=0)
        for start in range(0, len(values), _BATCH):
            found = np.minimum.reduce(multipliers * values[start : start + _BATCH], axis=1)
            least[empty] = np.minimum(least[empty], found) if start else found
    return least


def _least_of_each(hashes: NDArray[np.uint64], starts: NDArray[np.intp], counts: NDArray[np.intp]) -> NDArray[Any]:
    """`_least` of several stretches of hashes."""
    places = np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    (slots, values), least = _mixed(hashes.take(places)), np.full((len(counts), SLOTS), _EMPTY, np.uint32)
    np.minimum.at(least.ravel(), slots + np.arange(0, least.size, SLOTS).repeat(counts), values)
    empty, firsts = least == _EMPTY, counts.cumsum() - counts
    order = counts.argsort()
    for start in range(0, len(order), _TOGETHER):  # of like lengths; the shorter repeat their last shingle
        some = order[start : start + _TOGETHER]
        table = values.take(np.minimum(np.arange(counts[some[-1]])[:, None], counts[some] - 1) + firsts[some])
        wanted = np.flatnonzero(empty[some].any(axis=0))
        multipliers, found = _multipliers()[wanted], np.full((SLOTS, len(some)), _EMPTY, np.uint32)
        step = max(_PRODUCTS // table.size, 1)
        for first in range(0, len(wanted), step):
            products = multipliers[first : first + step] * table.ravel()
            found[wanted[first : first + step]] = products.reshape(-1, *table.shape).min(axis=1)
        least[some] = np.where(empty[some], found.T, least[some])
    return least


def similarities(first: Signatures, second: Signatures) -> NDArray[np.float64]:
    """`similarity`, row by row."""
    same = first == second
    agreement = same[:, DIGEST_SIZE:].sum(axis=1, dtype=np.uint8) / SLOTS
    return np.where(same[:, :DIGEST_SIZE].all(axis=1), 1.0, ((agreement * 256 - 1) / 255).clip(0.0, 0.999))


def similarity(first: bytes, second: bytes) -> float:
    """The Jaccard similarity that two signatures estimate; 1.0 only for identical texts."""
    if first[:DIGEST_SIZE] == second[:DIGEST_SIZE]:
        return 1.0
    difference = int.from_bytes(first[DIGEST_SIZE:]) ^ int.from_bytes(second[DIGEST_SIZE:])
    agreement = difference.to_bytes(SLOTS).count(0) / SLOTS
    return min(max((agreement * 256 - 1) / 255, 0.0), 0.999)  # unrelated bytes agree once in 256
