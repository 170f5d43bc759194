"""A snapshot's hash-prefix trie. A key's bucket follows from the key, so one path proves presence or absence."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise

from cas.core import merkle
from cas.core.encoding import bucket_id, name_id

KEY_SIZE = 16
MAX_DEPTH = 32
GROUP_BITS = 8  # a snapshot keeps the root of every 256 buckets, so a proof reads only its own group
_RECORDS_PER_BUCKET = 32


def name_keys(kind: str, names: Iterable[str]) -> list[bytes]:
    """The keys of URLs in normal form (`url`) or of domains (`domain`)."""
    return [digest[:KEY_SIZE] for digest in name_id.each([f"{kind} {name}".encode() for name in names])]


def name_key(kind: str, name: str) -> bytes:
    return name_keys(kind, [name])[0]


def body_key(digest: bytes) -> bytes:
    return digest[:KEY_SIZE]


def depth_for(records: int) -> int:
    return min((records // _RECORDS_PER_BUCKET).bit_length(), MAX_DEPTH)


def bucket_of(key: bytes, depth: int) -> int:
    return int.from_bytes(key[:4]) >> (MAX_DEPTH - depth)


def lowest_prefix(bucket: int, depth: int) -> int:
    """The least that the first four bytes of a key in this bucket can be."""
    return bucket << (MAX_DEPTH - depth)


def buckets_in(prefixes: range, depth: int) -> range:
    return range(prefixes.start >> (MAX_DEPTH - depth), prefixes.stop >> (MAX_DEPTH - depth))


def group_bits(depth: int) -> int:
    """How many of a key's first bits number its group."""
    return max(depth - GROUP_BITS, 0)


def group_size(depth: int) -> int:
    return 1 << min(depth, GROUP_BITS)


def buckets(keys: bytes, numbers: range, depth: int) -> list[bytes]:
    """The part of some sorted, joined keys that falls in each of these buckets."""
    prefixes = array("I", keys)[:: KEY_SIZE // 4]
    prefixes.byteswap()  # the supported machines are little-endian
    starts = [bisect_left(prefixes, lowest_prefix(bucket, depth)) for bucket in range(numbers.start, numbers.stop + 1)]
    return [keys[start * KEY_SIZE : end * KEY_SIZE] for start, end in pairwise(starts)]


def group_roots(joined: Sequence[bytes], depth: int) -> list[bytes]:
    leaves, size = bucket_id.each(joined), group_size(depth)
    return [merkle.root(leaves[start : start + size]) for start in range(0, len(leaves), size)]


def split(joined: bytes) -> list[bytes]:
    return [joined[start : start + KEY_SIZE] for start in range(0, len(joined), KEY_SIZE)]


def check_path(key: bytes, bucket: bytes, path: Sequence[bytes], depth: int, root: bytes) -> bool | None:
    """Whether the key is in the trie; None if the bucket and path do not lead to the root."""
    if not 0 <= depth <= MAX_DEPTH:
        return None
    if not merkle.check_inclusion(bucket_id(bucket), bucket_of(key, depth), 1 << depth, path, root):
        return None
    return key in split(bucket)
