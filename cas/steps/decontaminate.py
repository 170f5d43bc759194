"""The `decontaminate` step: drop documents that share a passage with an item of an evaluation set.

Only letters and digits are compared. Every passage holds an anchor, so the scan for anchors misses none.
"""

import os
import re
import unicodedata
import warnings
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
import stringzilla

from cas.core.errors import InputError
from cas.steps.engine.base import Document, Drop, Keep, Step
from cas.steps.evaluation_set import read_set
from cas.steps.extract.step import decode
from cas.steps.matching import FEWEST_WORDS, is_utf8, scanner, without_tags, words_of
from cas.steps.quality import strings_in

_PASSAGE_WORDS, _PASSAGE_BYTES = 13, 32  # a passage has at least both, so that a row of digits is none
_ANCHOR_BYTES = 24
_WORD = 3  # the weight of a word
_ASCII_GAPS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_GAPS = re.compile(r"\W+")


def _letters(text: str) -> bytes:
    """The letters and digits, without case or width."""
    data = unicodedata.normalize("NFKC", text).casefold().encode(errors="replace").translate(None, _ASCII_GAPS)
    return data if data.isascii() else _GAPS.sub("", data.decode()).encode()


@cache
def _weight(first: str) -> int:
    """A word's weight, by its first character. A Thai character is a third of a word; a Han or kana one, two thirds."""
    if "\u0e00" <= first <= "\u0e7f":
        return 1
    return 2 if "\u3040" <= first <= "\u9fff" else _WORD


def _words(text: str) -> list[str]:
    """The words that make up `_letters(text)`. A combining mark, such as a Hindi vowel, does not end one."""
    if text.isascii():
        return words_of(text)
    text = unicodedata.normalize("NFKC", text).casefold()
    marks = {ord(each): None for each in set(text) if unicodedata.category(each)[0] == "M"}
    return list(filter(str.isalnum, words_of(text.translate(marks))))


def _passages(text: str) -> Iterator[bytes]:
    """The letters of each shortest run of words that is a passage. A short text is one passage, or has none."""
    words = _words(text)
    encoded = list(map(str.encode, words))
    letters, edges = b"".join(encoded), [0, *accumulate(map(len, encoded))]
    weights = [0, *accumulate(_weight(word[0]) for word in words)]
    if weights[-1] < _PASSAGE_WORDS * _WORD or len(letters) < _PASSAGE_BYTES:
        if weights[-1] >= FEWEST_WORDS * _WORD and len(letters) >= _ANCHOR_BYTES:
            yield letters
        return
    for start, weight in zip(edges, weights, strict=True):
        end = bisect_left(edges, start + _PASSAGE_BYTES, bisect_left(weights, weight + _PASSAGE_WORDS * _WORD))
        if end == len(edges):
            return
        yield letters[start : edges[end]]


@lru_cache(maxsize=1)
def _matcher(items: tuple[tuple[str, ...], ...]) -> Callable[[bytes], int | None]:
    """From a document's letters to the index of the item that has most passages in them."""
    owners: defaultdict[bytes, set[int]] = defaultdict(set)
    for index, texts in enumerate(items):
        anchor = b""
        for passage in (passage for text in texts for passage in _passages(text)):
            if not anchor or anchor not in passage:
                anchor = passage[-_ANCHOR_BYTES:]  # its end, which the next passages hold too
                owners[anchor].add(index)
    scan = scanner(owners)

    @lru_cache(maxsize=1024)
    def passages_of(index: int) -> set[bytes]:
        return {passage for text in items[index] for passage in _passages(text)}

    @lru_cache(maxsize=1 << 14)
    def around(anchor: bytes) -> dict[bytes, list[int]]:
        holders = defaultdict(list)
        for index in owners[anchor]:
            for passage in passages_of(index):
                if anchor in passage:
                    holders[passage].append(index)
        return holders

    def match(letters: bytes) -> int | None:
        shared: defaultdict[int, set[bytes]] = defaultdict(set)
        for anchor in scan(letters):
            for passage, indexes in around(anchor).items():
                if stringzilla.contains(letters, passage):
                    for index in indexes:
                        shared[index].add(passage)
        return min(shared, key=lambda index: (-len(shared[index]), index), default=None)

    return match


class Decontaminate(Step):
    name = "decontaminate"
    version = "1"
    reads = ("text", "markup")

    def __init__(self, against: str | os.PathLike[str] | None = None, field: str | Sequence[str] = ()) -> None:
        if against is None:
            raise InputError("decontaminate needs an evaluation set: give it with --set decontaminate.against=FILE")
        names = field if isinstance(field, list | tuple) else str(field or "").split(",")
        self._fields = sorted({str(name).strip() for name in names} - {""})
        self._path = Path(str(against)).expanduser()
        self._digest, self._items = read_set(self._path, self._fields)
        self._match: Callable[[bytes], int | None] | None = None
        short = [item for item in self._items if not any(any(_passages(text)) for text in item.texts)]
        if len(short) == len(self._items):
            raise InputError(
                f"decontaminate: no item of {against} has the {FEWEST_WORDS} words that a safe match takes:"
                " check the file, and `field` if you gave it"
            )
        if short:
            warnings.warn(
                f"decontaminate: too short to match safely, and not looked for: {len(short):,} of the"
                f" {len(self._items):,} items of {against}: "
                + ", ".join(f"#{item.number}" if item.id is None else str(item.id) for item in short),
                stacklevel=2,
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_match": None}  # a worker on another machine compiles its own

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"against": self._digest, "field": self._fields or None}

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {"against": str(self._path.absolute()), "field": self._fields}

    def prepare(self) -> None:
        self._prepared()

    def _prepared(self) -> Callable[[bytes], int | None]:
        self._match = self._match or _matcher(tuple(item.texts for item in self._items))
        return self._match

    def __call__(self, document: Document) -> Keep | Drop:
        if document.structured:
            text = "\n".join(strings_in(orjson.loads(document.body)))
        else:
            text = without_tags(document.text if is_utf8(document.body) else decode(document), document.media_type)
        if (index := self._prepared()(_letters(text))) is None:
            return Keep()
        item = self._items[index]
        return Drop("contaminated", {"item": item.number} | ({} if item.id is None else {"item_id": item.id}))
