"""A snapshot's roster: a Merkle tree over its segments, which shows one record's place without the whole set.

A row is a segment's root and length, the id and time of the commit that brought it, and the root of its marks.
Marks take one byte for each record, and are hashed in groups.
"""

from collections.abc import Mapping, Sequence

from pyroaring import BitMap

from cas.core.encoding import Hasher, encode

MARKS_PER_GROUP = 256
OUTSIDE, COVERED, MEMBER = range(3)  # covered: an ancestor of a member, or a duplicate that one stands for

marks_id = Hasher[bytes]("roster marks")
_row_id = Hasher[bytes]("roster row")


def row_id(row: Sequence[object]) -> bytes:
    return _row_id(encode(row))


def mark_groups(count: int, positions: Mapping[int, BitMap]) -> list[bytes]:
    """From the positions that have each mark."""
    commonest = max(positions, key=lambda mark: len(positions[mark]))
    marks = bytearray([commonest]) * count
    for mark in positions.keys() - {commonest}:
        for position in positions[mark]:
            marks[position] = mark
    return [bytes(marks[start : start + MARKS_PER_GROUP]) for start in range(0, count, MARKS_PER_GROUP)]
