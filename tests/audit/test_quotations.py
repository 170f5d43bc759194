"""The search's short cuts, against the plain way to the same answer."""

import random
from itertools import pairwise

from cas.audit.quotations import _by_body, _word, _words


def test_words_are_the_same_in_any_script_and_across_stretches():
    chooser = random.Random(1)
    for alphabet in ("aB9_ .\x01\x1c\x7f", "aBcdefg ", "aẞİé 磨坊ก’_"):
        text = "".join(chooser.choices(alphabet, k=140_000)) + "Ω"
        assert _words(text) == [word.casefold() for word in _word().findall(text)]


def test_an_anchor_counts_for_each_body_that_holds_all_of_it():
    chooser = random.Random(2)
    anchors = {b"ab": {0}, b"aab": {1}, b"bbbb": {1, 2}}
    for _ in range(300):
        block, starts = bytes(chooser.choices(b"ab", k=30)), sorted(chooser.sample(range(31), chooser.randrange(8)))
        held = {
            start: {text for anchor, texts in anchors.items() if anchor in block[start:end] for text in texts}
            for start, end in pairwise([*starts, len(block)])
        }
        assert _by_body(anchors, block, starts) == {start: texts for start, texts in held.items() if texts}
