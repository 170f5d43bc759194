"""The tries of version 0.1.0: one file, named by the root, of all the sorted keys and then the root of each group."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from cas.core import merkle, refs, trie
from cas.core.errors import DamagedError
from cas.parallel.pool import Mapper
from cas.store.layers import Layer, Run, shares, sum_of, summed, task_bits
from cas.store.storage import open_ranges


def open_flat(store: Path, shape: refs.TrieShape) -> Layer:
    path = store / "tries" / shape["root"].hex()
    try:
        size = path.stat().st_size - (32 << trie.group_bits(shape["depth"]))
    except FileNotFoundError:
        raise DamagedError(f"tries/{path.name} is missing") from None
    if size < 0 or size % trie.KEY_SIZE:
        raise DamagedError(f"tries/{path.name} is cut short")
    return Layer(path, shape["root"], size // trie.KEY_SIZE)


def keys_in(flat: Layer, numbers: range, depth: int) -> bytes:
    with closing(open_ranges(flat.path, f"tries/{flat.path.name}")) as file:

        def prefix(index: int) -> int:
            return int.from_bytes(file.pread(trie.KEY_SIZE, index * trie.KEY_SIZE)[:4])

        start, end = (
            bisect_left(range(flat.size), trie.lowest_prefix(bucket, depth), key=prefix) * trie.KEY_SIZE
            for bucket in (numbers.start, numbers.stop)
        )
        return file.pread(max(0, end - start), start)


def group_roots(store: Path, shape: refs.TrieShape) -> list[bytes]:
    flat = open_flat(store, shape)
    with flat.path.open("rb") as file:
        file.seek(flat.size * trie.KEY_SIZE)
        return list(iter(partial(file.read, 32), b""))


def _rebuild(flat: Layer, keys: Sequence[Layer], depth: int, whole: bool, prefixes: range) -> tuple[int, list[bytes]]:
    """The number of stored keys, if they are the right ones, and the groups' roots."""
    numbers = trie.buckets_in(prefixes, depth)
    stored, found = keys_in(flat, numbers, depth), sum_of(keys, prefixes)
    if not whole:
        found = summed([(found, 1), (Run(stored, array("q", [1]) * (len(stored) // trie.KEY_SIZE)), 1)])
    joined = trie.buckets(found.keys, numbers, depth)
    return len(found.counts), trie.group_roots(joined, depth) if b"".join(joined) == stored else []


def flat_matches(store: Path, shape: refs.TrieShape, keys: Sequence[Layer], whole: bool, mapper: Mapper) -> bool:
    """Whether the file has these keys and gives the root. Unless they are `whole`, it may have more."""
    flat, depth = open_flat(store, shape), shape["depth"]
    tasks = shares(min(trie.group_bits(depth), task_bits(flat.size)))
    found = list(mapper(partial(_rebuild, flat, keys, depth, whole), tasks))
    roots = [root for _, some in found for root in some]
    complete = sum(size for size, _ in found) == flat.size
    return complete and roots == group_roots(store, shape) and merkle.root(roots) == shape["root"]
