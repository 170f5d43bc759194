"""A reader as a Hugging Face `datasets.IterableDataset`, with no export in between."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from cas.core.errors import import_extra
from cas.delivery.reader import PieceReader
from cas.delivery.rows import Row


def _rows(reader: PieceReader, pieces: list[int]) -> Iterator[Row]:
    """`datasets` resumes by counting a shard's rows, so an empty row stands in for each that is withheld."""
    for piece in pieces:
        given = 0
        for _, place, row in reader.read(range(piece, piece + 1)):
            yield from ({} for _ in range(place - given - 1))
            given = place
            yield row


def as_dataset(reader: PieceReader) -> Any:
    """It streams, so no copy is left in the `datasets` cache, where a removal could not reach it."""
    stream = import_extra("datasets", "huggingface").IterableDataset
    return stream.from_generator(partial(_rows, reader), gen_kwargs={"pieces": list(reader.numbers)}).filter(bool)
