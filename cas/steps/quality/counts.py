"""What `quality` counts in a text. Short texts are counted together, since a call of NumPy costs more than one."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.steps.quality import layout
from cas.steps.shingles import WIDTH, initials, initials_of_each, joined

_SHORT = 2000  # characters
_SPACES = "\xa0\u3000"  # beyond ASCII


class Counts(NamedTuple):
    words: int
    letters: int  # and digits
    visible: int
    digits: int
    repeats: int  # runs of five words whose initials were seen before
    has_cue: bool  # False only if it is surely no site's notice


_as_counts = partial(tuple.__new__, Counts)


def occurrences(text: str, characters: str) -> int:
    """Most texts have none of them, and looking is many times faster than counting."""
    return sum([text.count(each) for each in characters if each in text])


def repeats_in(hashes: NDArray[Any]) -> int:
    hashes.sort()
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def counts_of(text: str, utf8: bytes) -> Counts:
    (hashes, words, letters), data = initials(text), np.frombuffer(utf8, np.uint8)
    visible = len(text) - int(np.count_nonzero(data <= ord(" "))) - occurrences(text, _SPACES)
    return Counts(
        words, letters, visible, int(np.count_nonzero(data - np.uint8(ord("0")) < 10)), repeats_in(hashes), True
    )


def counts_of_each(texts: Sequence[str]) -> list[Counts | None]:
    """None for the long ones."""
    counted = _together([text for text in texts if len(text) <= _SHORT])
    return [next(counted) if len(text) <= _SHORT else None for text in texts]


def _together(texts: Sequence[str]) -> Iterator[Counts]:
    cued, done = layout.have_cues(texts), 0
    for piece, bounds in joined(texts):
        points, in_words, hashes, firsts = initials_of_each(piece, bounds)
        words, visible = np.diff(firsts), points > ord(" ")
        for space in filter(piece.__contains__, _SPACES):
            visible &= points != ord(space)
        owners = np.arange(len(words)).repeat(words)
        whole = np.flatnonzero(owners[: len(hashes)] == owners[WIDTH - 1 :])
        runs = np.sort(owners[whole] << 32 | hashes[whole])
        repeats = np.bincount(runs[1:][runs[1:] == runs[:-1]] >> 32, minlength=len(words))
        marks = in_words, visible, points - points.dtype.type(ord("0")) < 10
        sums = [np.add.reduceat(each, bounds[:-1], dtype=np.uint16).tolist() for each in marks]
        yield from map(_as_counts, zip(words.tolist(), *sums, repeats.tolist(), cued[done:], strict=False))
        done += len(words)
