"""Measuring documents in bytes and tokens, and drawing a seeded random sample up to a quota.

Each document has a *lot*, a hash of the seed, its body and its URL. The lowest lots are drawn first.
"""

import os
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, BinaryIO

from blake3 import blake3

from cas.core.media import HTML, TEXTUAL
from cas.core.sets import Members, union
from cas.ingest.bodies import body_of
from cas.parallel.pool import Jobs, mapper_for
from cas.snapshots.tokenizer_file import TokenizerFile
from cas.store.index.sorted_arrays import as_numbers
from cas.store.store import PathLike
from cas.store.view import Part, View, members_of, read_parts, read_records

BYTES_PER_TOKEN = 4

Tokenizer = Callable[[str], int | Sized]  # gives a text's tokens, or their number


def has_tokens(media_type: str) -> bool:
    return media_type in TEXTUAL or media_type in HTML or media_type.startswith("text/")


def load_tokenizer(given: PathLike | Tokenizer) -> tuple[str, Tokenizer]:
    """A tokenizer and its name: a file's digest, or a callable's qualified name."""
    if callable(given):
        named: Any = given if hasattr(given, "__qualname__") else type(given)
        return f"{getattr(named, '__module__', None) or 'builtins'}:{named.__qualname__}", given
    file = TokenizerFile.read(given)
    return file.name, file.count


def _measure(seed: int, tokenizer: Tokenizer | None, parts: list[Part]) -> list["array[int]"]:
    """The documents' addresses, lots, bytes and tokens (with no tokenizer, their bytes of text)."""
    lots, sizes, tokens = [], [], []
    fresh, is_text = blake3(b"%d " % seed).copy, cache(has_tokens)
    for records in read_records(parts):
        # Hash the body and URL, not the record's id, so that every store draws the same sample.
        lots += [fresh().update(record["body"] + record.get("url", "").encode()).digest(8) for record in records]
        sizes += [record["size"] for record in records]
        tokens += [record["size"] if is_text(record["type"]) else 0 for record in records]
    if tokenizer:
        tokens = [
            size and _count_tokens(tokenizer, body_of(segment, entry))
            for size, (_, entry, segment) in zip(tokens, read_parts(parts), strict=True)
        ]
    return [members_of(parts).to_array(), as_numbers(b"".join(lots)), array("Q", sizes), array("Q", tokens)]


def _count_tokens(tokenizer: Tokenizer, body: bytes) -> int:
    counted = tokenizer(body.decode(errors="replace"))
    if isinstance(counted, Mapping):
        counted = counted["input_ids"]
    return len(counted) if isinstance(counted, Sized) else counted


class Sampler:
    """Measures each document once, so that the slow part can be done before the store is locked.

    The measures wait in a temporary file, at 32 bytes a document.
    """

    def __init__(
        self, seed: int, tokenizer: Tokenizer | None, jobs: Jobs, *, tasks_at_once: int = 16, bucket_bits: int = 16
    ) -> None:
        self._seed, self._tokenizer, self._jobs = seed, tokenizer, jobs
        self._tasks_at_once = tasks_at_once
        self._shift = 64 - bucket_bits  # a lot's first bits name its bucket
        self._measured = Members()
        self._totals: list[tuple[Members, str, float]] = []
        self._tables: list[tuple[Members, int]] = []  # the documents of each, and its offset in the file

    def afresh(self) -> "Sampler":
        """One that has measured nothing, for when records have other addresses."""
        return Sampler(self._seed, self._tokenizer, self._jobs)

    @cached_property
    def _file(self) -> BinaryIO:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _measure(self, view: View, fresh: Members) -> None:
        import numpy as np

        if self._tokenizer:
            view.folder.require_bodies()
        mapper = mapper_for(self._jobs, None if self._tokenizer else len(fresh))
        pieces = iter(mapper(partial(_measure, self._seed, self._tokenizer), view.parts(fresh)))
        while some := list(islice(pieces, self._tasks_at_once)):
            table = np.hstack([np.array(piece, np.uint64) for piece in some])
            self._tables.append((Members(array("Q", table[0].tobytes())), self._file.seek(0, os.SEEK_END)))
            self._file.write(table.data)
            self._measured |= self._tables[-1][0]

    def _amounts(self, view: View, members: Members, unit: str) -> Iterator[tuple[Any, Any, Any]]:
        """The addresses, lots and amounts of these documents, some at a time."""
        import numpy as np

        if fresh := members - self._measured:
            self._measure(view, fresh)
        for held, offset in self._tables:
            if wanted := held & members:
                self._file.seek(offset)
                table = np.frombuffer(self._file.read(32 * len(held)), np.uint64).reshape(4, -1)
                if wanted != held:
                    table = table[:, table[0].searchsorted(np.frombuffer(wanted.to_array(), np.uint64))]
                addresses, lots, sizes, tokens = table
                amounts = {"documents": np.ones(len(wanted)), "bytes": sizes, "tokens": tokens}[unit]
                yield addresses, lots, amounts / (BYTES_PER_TOKEN if unit == "tokens" and not self._tokenizer else 1)

    def total(self, view: View, members: Members, unit: str) -> float:
        if unit == "documents":
            return len(members)
        # Start from the nearest set that was added up before, so that judging a snapshot again costs little.
        known = [(Members(), 0.0), *((of, total) for of, its_unit, total in self._totals if its_unit == unit)]
        nearest, total = min(known, key=lambda each: len(each[0] ^ members))
        for some, sign in ((members - nearest, 1), (nearest - members, -1)):
            total += sign * float(sum(amounts.sum() for _, _, amounts in self._amounts(view, some, unit)))
        if nearest != members:
            self._totals.append((members, unit, total))
        return total

    def draw(self, view: View, members: Members, unit: str, quota: float) -> Members:
        """Take the lowest lots until the quota is full. A document larger than the whole quota is passed over.

        One pass finds the bucket of lots in which the quota fills, so only that bucket has to be sorted.
        """
        import numpy as np

        def fitting() -> Iterator[tuple[Any, Any, Any, Any]]:
            for addresses, lots, amounts in self._amounts(view, members, unit):
                fits = amounts <= quota
                yield addresses[fits], lots[fits], amounts[fits], (lots[fits] >> self._shift).astype(np.intp)

        buckets = np.zeros(1 << (64 - self._shift))
        for _, _, amounts, bucket in fitting():
            buckets += np.bincount(bucket, amounts, len(buckets))
        last = buckets.cumsum().searchsorted(quota, "right")
        drawn, undecided = [], []
        for addresses, lots, amounts, bucket in fitting():
            drawn.append(Members(array("Q", addresses[bucket < last].tobytes())))
            undecided.append([column[bucket == last] for column in (addresses, lots, amounts)])
        addresses, lots, amounts = map(np.concatenate, zip(*undecided, strict=True))
        line = np.lexsort((addresses, lots))  # copies share a lot, and then the earlier goes first
        taken = addresses[line][amounts[line].cumsum() <= quota - buckets[:last].sum()]
        return union([*drawn, Members(taken.tolist())])
