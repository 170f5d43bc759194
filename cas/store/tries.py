"""Trie files: the sorted keys, then the root of each group of buckets. Building is partitioned by key."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import overload

from cas.core import merkle, trie
from cas.core.encoding import bucket_id
from cas.core.errors import DamagedError
from cas.store.files import Location, Ranges, open_ranges, sync_file, unique_name
from cas.store.pool import Mapper

_BUCKETS_PER_TASK = 1 << 12

KeyFile = tuple[Location, int]  # a file that starts with this many sorted keys


class _Keys(Sequence[bytes]):
    def __init__(self, file: Ranges, count: int) -> None:
        self._pread, self._count = file.pread, count

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        if isinstance(index, int):
            return self._pread(trie.KEY_SIZE, index * trie.KEY_SIZE)
        size = max(0, index.stop - index.start) * trie.KEY_SIZE
        return trie.split(self._pread(size, index.start * trie.KEY_SIZE))


def spool_keys(folder: Location, keys: list[bytes]) -> KeyFile:
    """Repeats may stay: the merge drops them."""
    path = folder / unique_name()
    path.write_bytes(b"".join(sorted(keys)))
    return path, len(keys)


def _keys_in(source: KeyFile, numbers: range, depth: int) -> list[bytes]:
    with closing(open_ranges(source[0], f"tries/{source[0].name}")) as file:
        keys = _Keys(file, source[1])
        return keys[trie.bucket_start(keys, numbers.start, depth) : trie.bucket_start(keys, numbers.stop, depth)]


def _merge(sources: Sequence[KeyFile], depth: int, numbers: range) -> tuple[bytes, list[bytes]]:
    keys = list(dict.fromkeys(sorted(chain.from_iterable(_keys_in(each, numbers, depth) for each in sources))))
    joined = trie.buckets(keys, numbers, depth)
    return b"".join(joined), trie.group_roots(joined, depth)


def build_trie(sources: Sequence[KeyFile], depth: int, folder: Path, mapper: Mapper) -> tuple[bytes, Path]:
    """Unite sorted keys in a new synced file; returns its root and path."""
    tasks = (
        range(start, min(start + _BUCKETS_PER_TASK, 1 << depth)) for start in range(0, 1 << depth, _BUCKETS_PER_TASK)
    )
    path, roots = folder / unique_name(), []
    with path.open("xb") as file:
        for keys, group_roots in mapper(partial(_merge, sources, depth), tasks):
            file.write(keys)
            roots += group_roots
        file.write(b"".join(roots))
        sync_file(file)
    return merkle.root(roots), path


def stored_keys(store: Path, root: bytes, depth: int) -> tuple[Path, int]:
    path = store / "tries" / root.hex()
    try:
        size = path.stat().st_size - 32 * ((1 << depth) // trie.group_size(depth))
    except FileNotFoundError:
        raise DamagedError(f"tries/{root.hex()} is missing") from None
    if size < 0 or size % trie.KEY_SIZE:
        raise DamagedError(f"tries/{root.hex()} is cut short")
    return path, size // trie.KEY_SIZE


def trie_path(store: Path, root: bytes, depth: int, key: bytes) -> tuple[bytes, list[bytes]]:
    """The key's bucket, and the hashes that lead from it to the root."""
    source = stored_keys(store, root, depth)
    size = trie.group_size(depth)
    group, slot = divmod(trie.bucket_of(key, depth), size)
    numbers = range(group * size, (group + 1) * size)
    joined = trie.buckets(_keys_in(source, numbers, depth), numbers, depth)
    with source[0].open("rb") as file:
        file.seek(source[1] * trie.KEY_SIZE)
        roots = list(iter(partial(file.read, 32), b""))
    path = merkle.prove_inclusion(list(map(bucket_id, joined)), slot) + merkle.prove_inclusion(roots, group)
    if trie.check_path(key, joined[slot], path, depth, root) is None:
        raise DamagedError(f"tries/{root.hex()} does not match its signed root")
    return joined[slot], path
