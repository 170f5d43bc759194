"""The files that go with a file of tokens. Each is made from the documents' lengths, the token width and a name."""

import struct
from array import array
from typing import Any

_MEGATRON_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type, sequences, and documents plus one
_MEGATRON_TYPES = {2: 8, 4: 4}  # by width, the codes of uint16 and int32


def _ends(lengths: "array[int]") -> Any:
    import numpy as np

    return np.cumsum(lengths, dtype="<i8")


def megatron_index(lengths: "array[int]", width: int, _tokenizer: str) -> bytes:
    """Megatron's .idx, with one sequence for each document."""
    import numpy as np

    count, sizes = len(lengths), np.array(lengths, "<i4")
    header = _MEGATRON_HEADER.pack(b"MMIDIDX\0\0", 1, _MEGATRON_TYPES[width], count, count + 1)
    columns = sizes, (_ends(lengths) - sizes) * width, np.arange(count + 1, dtype="<i8")
    return header + b"".join(each.tobytes() for each in columns)


def datatrove_index(lengths: "array[int]", _width: int, _tokenizer: str) -> bytes:
    return bytes(_ends(lengths).data)


def datatrove_metadata(lengths: "array[int]", width: int, tokenizer: str) -> bytes:
    """nanotron takes the tokenizer's name and the width from the first line."""
    tokens = sum(lengths)
    return f"{tokenizer}|{width}\n{tokens}\n{tokens:,} tokens".encode(errors="surrogateescape")
