"""A snapshot's trie: the keys whose counts over its layers add up to more than 0, and the root of each 256 buckets.

The root depends only on the keys, so a trie that was built on another's layers is the one that a fresh build gives.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cas.core import merkle, refs, trie
from cas.core.encoding import bucket_id
from cas.core.errors import DamagedError
from cas.core.ids import TrieRoot
from cas.parallel.pool import Jobs, Mapper, mapper_for
from cas.store import flat_tries
from cas.store.folder import Folder
from cas.store.layers import BULK, Layer, fewer, merge, open_layer, read_layer, shares, sum_of, summed, task_bits
from cas.store.storage import Location

_FEWEST_MERGED = 8  # layers
_KEYS_PER_RECORD = 4  # roughly, in the time that they take


class Trie(NamedTuple):
    depth: int
    layers: list[Layer]  # oldest first
    groups: list[bytes]

    @property
    def root(self) -> TrieRoot:
        return TrieRoot(merkle.root(self.groups))


EMPTY = Trie(-1, [], [])


def _stored(folder: Folder, shape: refs.TrieShape) -> tuple[list[Path], list[bytes]]:
    stored = folder.object(shape["layers"])
    groups = [stored["groups"][start : start + 32] for start in range(0, len(stored["groups"]), 32)]
    if shape["depth"] > trie.MAX_DEPTH or len(stored["groups"]) != 32 << trie.group_bits(shape["depth"]):
        raise DamagedError(f"objects/{shape['layers'].hex()} does not fit its trie's depth: tell its signer")
    return [folder.path / "tries" / identity.hex() for identity in stored["layers"]], groups


def trie_files(folder: Folder, shape: refs.TrieShape) -> list[Path]:
    names = folder.object(shape["layers"])["layers"] if "layers" in shape else [shape["root"]]
    return [folder.path / "tries" / name.hex() for name in names]


def open_trie(folder: Folder, shape: refs.TrieShape) -> Trie:
    paths, groups = _stored(folder, shape)
    opened = Trie(shape["depth"], [open_layer(path, bytes.fromhex(path.name)) for path in paths], groups)
    if opened.root != shape["root"]:
        raise DamagedError(f"objects/{shape['layers'].hex()} does not match its trie's signed root")
    return opened


def mapper_over(layers: Sequence[Layer], shared: Location, jobs: Jobs) -> Mapper:
    """With packs in S3, workers on other machines do not see the store's own folder."""
    unseen = callable(jobs) and not isinstance(shared, Path) and any(isinstance(each.path, Path) for each in layers)
    if (keys := sum(layer.size for layer in layers)) >= BULK:
        import numpy  # noqa: F401  # once, and not in each worker
    return mapper_for(1 if unseen else jobs, keys // _KEYS_PER_RECORD)


def few_layers(layers: Sequence[Layer], shared: Location, jobs: Jobs) -> list[Layer]:
    """The same sum, with workers' spools merged so that no task has to open them all."""
    stored = [layer for layer in layers if type(layer.path) is not type(shared)]
    spooled = [layer for layer in layers if type(layer.path) is type(shared)]
    return stored + fewer(spooled, shared, mapper_over(spooled, shared, jobs))


def _group_roots(layers: Sequence[Layer], depth: int, prefixes: range) -> list[bytes]:
    numbers = trie.buckets_in(prefixes, depth)
    return trie.group_roots(trie.buckets(sum_of(layers, prefixes).present(), numbers, depth), depth)


def rehashed(
    before: Trie, layers: list[Layer], change: Sequence[Layer], depth: int, shared: Location, jobs: Jobs
) -> Trie:
    """The trie of these layers, which differ from those of `before` by `change`. Groups that it spares are not read."""
    bits = trie.group_bits(depth)
    if depth == before.depth and sum(layer.size for layer in change) < len(before.groups) // 2:
        groups, everywhere = list(before.groups), shares(0)[0]
        keys = (key for layer in change for key in trie.split(read_layer(layer.path, everywhere).keys))
        tasks = list(map(shares(bits).__getitem__, numbers := sorted({trie.bucket_of(key, bits) for key in keys})))
        found = mapper_over(layers, shared, jobs)(partial(_group_roots, layers, depth), tasks)
        for number, (root,) in zip(numbers, found, strict=True):
            groups[number] = root
        return Trie(depth, layers, groups)
    tasks = shares(min(bits, task_bits(sum(layer.size for layer in layers))))
    found = mapper_over(layers, shared, jobs)(partial(_group_roots, layers, depth), tasks)
    return Trie(depth, layers, [root for roots in found for root in roots])


def extended(
    before: Trie, change: Sequence[Layer], depth: int, scratch: Path, shared: Location, jobs: Jobs, *, tidy: bool = True
) -> Trie:
    """A trie with one more layer, in `scratch`. With `tidy`, the newest layers become one once there are many alike.

    Each key then moves to a layer at least four times as large, so both rewriting and layers grow as a logarithm.
    """

    def merged(some: Sequence[Layer]) -> Layer:
        return merge(scratch, some, mapper_over(some, shared, jobs), sync=True)

    change = few_layers(change, shared, jobs)
    added = [layer for layer in [merged(change)] if layer.size]
    layers = [*before.layers, *added]
    for start in range(len(layers) - _FEWEST_MERGED + 1 if tidy else 0):
        if 4 * layers[start].size <= sum(layer.size for layer in layers[start:]):
            layers[start:] = [merged(layers[start:])]
            break
    return rehashed(before, layers, added, depth, shared, jobs)


def trie_has(folder: Folder, shape: refs.TrieShape, key: bytes) -> bool:
    depth = shape["depth"]
    bucket = trie.bucket_of(key, depth)
    return key in trie.split(_keys(folder, shape, range(bucket, bucket + 1)))


def _keys(folder: Folder, shape: refs.TrieShape, numbers: range) -> bytes:
    if "layers" not in shape:
        return flat_tries.keys_in(flat_tries.open_flat(folder.path, shape), numbers, shape["depth"])
    prefixes = range(*(trie.lowest_prefix(number, shape["depth"]) for number in (numbers.start, numbers.stop)))
    runs = [(read_layer(path, prefixes), 1) for path in _stored(folder, shape)[0]]
    return (runs[0][0] if len(runs) == 1 else summed(runs)).keys


def trie_path(folder: Folder, shape: refs.TrieShape, key: bytes) -> tuple[bytes, list[bytes]]:
    """A trie key's bucket, and the hashes that lead from it to the root."""
    depth, root = shape["depth"], shape["root"]
    roots = _stored(folder, shape)[1] if "layers" in shape else flat_tries.group_roots(folder.path, shape)
    size = trie.group_size(depth)
    group, slot = divmod(trie.bucket_of(key, depth), size)
    numbers = range(group * size, (group + 1) * size)
    joined = trie.buckets(_keys(folder, shape, numbers), numbers, depth)
    path = merkle.prove_inclusion(list(map(bucket_id, joined)), slot) + merkle.prove_inclusion(roots, group)
    if trie.check_path(key, joined[slot], path, depth, root) is None:
        raise DamagedError(f"the trie {root.hex()} in tries/ does not match its signed root: run `prov verify`")
    return joined[slot], path
