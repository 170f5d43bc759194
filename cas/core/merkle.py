"""Merkle trees of the RFC 9162 shape. The leaves are ids, which are already kept apart from nodes by context."""

from collections.abc import Sequence
from operator import add

from cas.core.encoding import node_id


def _parents(level: Sequence[bytes]) -> list[bytes]:
    # Pairing from the left and carrying an odd node up equals the RFC's split at the largest power of two.
    above = node_id.each(map(add, level[::2], level[1::2]))
    if len(level) % 2:
        above.append(level[-1])
    return above


def root(leaves: Sequence[bytes]) -> bytes:
    while len(leaves) > 1:
        leaves = _parents(leaves)
    return leaves[0] if leaves else node_id(b"")


def prove_inclusion(leaves: Sequence[bytes], position: int) -> list[bytes]:
    """The sibling hashes from the leaf up."""
    path = []
    while len(leaves) > 1:
        if position ^ 1 < len(leaves):
            path.append(leaves[position ^ 1])
        leaves, position = _parents(leaves), position // 2
    return path


def check_inclusion(leaf: bytes, position: int, count: int, path: Sequence[bytes], expected: bytes) -> bool:
    """Whether `path` leads from the leaf to the root, with no hash missing and none to spare."""
    if not 0 <= position < count or any(len(sibling) != len(leaf) for sibling in path):
        return False
    siblings = list(reversed(path))
    while count > 1:
        if position ^ 1 < count:
            if not siblings:
                return False
            leaf = node_id(siblings.pop() + leaf if position % 2 else leaf + siblings.pop())
        position, count = position // 2, (count + 1) // 2
    return not siblings and leaf == expected
