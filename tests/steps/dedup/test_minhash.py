import random

import numpy as np
import pytest
from blake3 import blake3

from cas.steps.dedup import minhash
from cas.steps.dedup.minhash import DIGEST_SIZE, SIZE, signature, signatures, similarity
from cas.steps.dedup.sample import Sample
from cas.steps.shingles import shingles

WORDS = [f"word{number}" for number in range(20_000)]
HAN = [chr(point) for point in range(0x4E00, 0x6E00)]


def jaccard(first, second):
    a, b = ({tuple(words[i : i + 5]) for i in range(len(words) - 4)} for words in (first, second))
    return len(a & b) / len(a | b)


def test_a_signature_is_fixed():
    text = " ".join(WORDS[:100]) + " 河水上涨"
    assert signature(text)[:DIGEST_SIZE] == blake3(text.encode()).digest(16)
    assert blake3(signature(text)).hexdigest(8) == "39057d59bff57b37"


@pytest.mark.parametrize("text", ["", "a", "\ud800", "!" * 500, "x" * 200_000, "好" * 200_000], ids=len)
def test_every_text_has_one_size(text):
    assert len(signature(text)) == SIZE


@pytest.mark.parametrize(("vocabulary", "space"), [(WORDS, " "), (HAN, "")], ids=["spaced", "unspaced"])
def test_estimates_follow_jaccard(vocabulary, space):
    generator = random.Random(1)
    errors = []
    for _ in range(200):
        first = generator.choices(vocabulary, k=200)
        kept = generator.randrange(200)
        second = first[:kept] + generator.choices(vocabulary, k=200 - kept)
        errors.append(similarity(signature(space.join(first)), signature(space.join(second))) - jaccard(first, second))
    assert abs(np.mean(errors)) < 0.01
    assert np.std(errors) < 0.045


def test_only_identical_texts_score_one():
    text = " ".join(WORDS[:50])
    assert similarity(signature(text), signature(text)) == 1
    assert 0.99 < similarity(signature(text), signature(text.upper().replace(" ", ",\n"))) < 1


@pytest.mark.parametrize("pair", [("yes", "no"), ("2+2", "2-2"), ("好", "坏"), ("", "?"), ("😀" * 50, "😡" * 50)])
def test_different_short_texts_are_unlike(pair):
    assert similarity(*map(signature, pair)) < 0.1


def test_texts_that_are_signed_together_get_their_own_signatures(monkeypatch):
    generator = random.Random(3)
    stock = [*WORDS[:50], *HAN[:9], "a", "=", "+", "É", ".", "\n", " "]
    texts = [" ".join(generator.choices(stock[: generator.choice((51, 99))], k=size % 400)) for size in range(700)]
    samples = [(text, Sample([text[:9]] * (n % 2), [text, text[::-1]][: n % 3])) for n, text in enumerate(texts)]
    together = signatures(samples).tobytes()
    monkeypatch.setattr(minhash, "_SHORT", 0)
    assert together == b"".join(signature(*each) for each in samples)


def test_long_texts_lose_no_shingle_at_a_seam():
    hashes, words, letters = shingles(" ".join(WORDS))
    assert (words, letters) == (len(WORDS), len("".join(WORDS)))
    pieces = [shingles(" ".join(WORDS[start : start + 1004]))[0] for start in range(0, len(WORDS), 1000)]
    assert np.array_equal(hashes, np.concatenate(pieces))
