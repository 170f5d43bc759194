"""What a worker is told about a key file that is being written."""

from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from cas.core.sets import Members, by_segment
from cas.store.index.key_file import KeyFile
from cas.store.index.sorted_arrays import ENTRY_SIZE, Spooled
from cas.store.segment import MAX_RECORDS

_PAGE = 1 << 16  # machines that write to one file over a network must not share a page of it


class Gone(NamedTuple):
    """A set of records as plain bits, which numpy can test."""

    rows: bytes  # for each segment of the file, its row of `bits`; the first row is empty
    bits: bytes

    @classmethod
    def of(cls, members: Members, file: KeyFile) -> "Gone":
        import numpy as np

        rows, bits = array("I", [0]) * file.shape.segments, [bytes(MAX_RECORDS // 8)]
        for number, positions in by_segment(members):
            rows[number - file.first], flags = len(bits), np.zeros(MAX_RECORDS, bool)
            flags[np.asarray(positions.to_array())] = True
            bits.append(np.packbits(flags, bitorder="little").tobytes())
        return cls(rows.tobytes(), b"".join(bits))


class Job(NamedTuple):
    path: Path
    first: int  # the number of the first segment
    # A table's entries are marked if they are their record's first. A draft keeps those marks, and a finished file
    # clears them. In a finished file the marked entries are dead, so a merge drops them.
    marks: Literal["keep", "clear", "drop"]
    tables: Sequence[Spooled] = ()  # of consecutive segments; or else
    files: Sequence[KeyFile] = ()
    older: Sequence[KeyFile] | None = None  # if repeats are wanted, the files to search
    gone: Gone | None = None
    part_bits: int = 0
    bucket_bits: int = 0

    def offset_of(self, part: int, below: int) -> int:
        """Where a part starts, given the number of entries with lower keys."""
        return -(-(ENTRY_SIZE * below + part * (4 * (1 << self.bucket_bits) + 4 + _PAGE)) // _PAGE) * _PAGE
