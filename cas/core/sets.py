"""Sets of records. In memory a record's address is its segment's number and its position, in one 64-bit integer.

Numbers follow the order of one history, so stored sets name segments by root instead.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import groupby
from operator import or_
from typing import Any

from pyroaring import BitMap, BitMap64

from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError
from cas.core.ids import SegmentRoot

Members = BitMap64
POSITION_BITS = 32
POSITION_MASK = (1 << POSITION_BITS) - 1


def address(segment: int, position: int = 0) -> int:
    return segment << POSITION_BITS | position


def span(segment: int, count: int) -> Members:
    members = Members()
    members.add_range(address(segment), address(segment) + count)
    return members


def runs_in(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Each stretch of consecutive numbers, as its first and its length. They must come in order."""
    for _, stretch in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        yield next(stretch)[1], 1 + sum(1 for _ in stretch)  # noqa: B031


def union(sets: Iterable[Members]) -> Members:
    """Joined in pairs, since each `|` costs the size of both sides, and there may be a set for every segment."""
    pending: list[Members] = []
    for number, members in enumerate(sets, 1):
        for _ in range((number & -number).bit_length() - 1):
            members = pending.pop() | members
        pending.append(members)
    return reduce(or_, reversed(pending), Members())


def from_segments(segments: Iterable[tuple[int, BitMap]]) -> Members:
    """Segments come in order. A portable 64-bit roaring bitmap is a count, then pairs of (high 32 bits, bitmap)."""
    pairs = [segment.to_bytes(4, "little") + positions.serialize() for segment, positions in segments if positions]
    return Members.deserialize(len(pairs).to_bytes(8, "little") + b"".join(pairs))


def lift(segment: int, positions: BitMap) -> Members:
    return from_segments([(segment, positions)])


def by_segment(members: Members) -> Iterator[tuple[int, BitMap]]:
    """Each segment's number and positions, in order."""
    start, last = 0, members.max() if members else -1
    while start <= last:
        segment = members.next_set_bit(start) >> POSITION_BITS
        part = members & span(segment, 1 << 16)
        part.run_optimize()
        yield segment, BitMap.deserialize(part.serialize()[12:])
        start = address(segment + 1)


def within_segments(members: Members, first: int, end: int) -> Members:
    """The members in the segments from `first` to before `end`."""
    kept = members.copy()
    kept.remove_range(0, address(first))
    kept.remove_range(address(end), 1 << 63)
    return kept


def pack_set(members: Members, roots: Sequence[bytes]) -> list[list[bytes]]:
    return [[roots[segment], positions.serialize()] for segment, positions in by_segment(members)]


def unpack_set(stored: Any, numbers: Mapping[SegmentRoot, int], counts: Sequence[int]) -> Members:
    segments: defaultdict[int, BitMap] = defaultdict(BitMap)
    try:
        for root, bitmap in stored:
            positions = BitMap.deserialize(bitmap)
            if positions and positions.max() >= counts[numbers[root]]:
                raise ValueError("a position lies past its segment's end")
            segments[numbers[root]] |= positions
        return from_segments(sorted(segments.items()))
    except MALFORMED as error:
        raise DamagedError(f"a set is malformed or names an unknown segment ({error!r})") from error
