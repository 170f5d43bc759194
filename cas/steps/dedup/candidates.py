"""Which documents are worth comparing, found on disk.

Documents that share a key (the digest, or a band of eight MinHash values) share a bucket. A document's candidates are
the first and the previous member of each of its buckets, so a crowded bucket costs linear time, and later documents
change nothing for earlier ones.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.parallel.pool import Mapper
from cas.steps.dedup.files import Signed
from cas.steps.dedup.minhash import SIZE
from cas.store.storage import Location, open_ranges, remove_tree

_COLUMNS = range(1, SIZE // 8)  # a signature's 64-bit words: half of the digest, then the bands
_AT_ONCE = 4  # keys on disk for each document; the columns take turns
_TASKS = 16  # pairing tasks at least, unless there is little to share out
_ENTRY = np.dtype([("key", "<u8"), ("document", "<u4")])
_SPARSENESS, _LARGEST_SIEVE = 32, 28  # a sieve has so many bits for each key, up to this power of two

Keys = NDArray[np.uint64]


class Sizes(NamedTuple):
    chunk: int = 1 << 17  # signatures that a scattering task holds
    partition: int = 1 << 21  # keys that a pairing task holds, on average
    block: int = 1 << 16  # documents that a comparing task holds


class Slices(NamedTuple):
    """One slice of each of a folder's numbered files."""

    folder: Location
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def read(self, dtype: np.dtype[Any]) -> Iterator[bytes]:
        for number in np.flatnonzero(self.stops > self.starts).tolist():
            start, stop = self.starts.item(number) * dtype.itemsize, self.stops.item(number) * dtype.itemsize
            with closing(open_ranges(self.folder / str(number), "a temporary file of dedup")) as file:
                yield file.pread(stop - start, start)


def _across(folder: Location, offsets: Iterable[NDArray[np.int64]]) -> list[Slices]:
    """Each file is cut at its offsets. Gives the first slices of them all, then the second, and so on."""
    table = np.stack(list(offsets), axis=1)
    return [Slices(folder, table[number], table[number + 1]) for number in range(len(table) - 1)]


def find_candidates(signed: Signed, wanted: range, mapper: Mapper, sizes: Sizes) -> list[list[Slices]]:
    """For each block of the wanted documents, which are the last, where `pairs_in` finds their candidates."""
    count, sieve, share = wanted.stop, None, 1.0
    if 4 * len(wanted) < count:  # most keys are in no wanted document's bucket, and need not be written
        keys, sieve = len(wanted) * len(_COLUMNS), signed.folder / "sieve"
        bits = min((keys * _SPARSENESS).bit_length(), _LARGEST_SIEVE)
        list(mapper(partial(_write_sieve, signed, sieve, bits, sizes.chunk), [wanted]))
        share = min(len(wanted) / count + keys / (1 << bits), 1)
    width = len(_COLUMNS) if count <= sizes.chunk else int(_AT_ONCE / share)
    chunks = [range(start, min(start + sizes.chunk, count)) for start in range(0, count, sizes.chunk)]
    turns = []
    for start in range(0, len(_COLUMNS), width):
        columns, scattered, paired = (
            _COLUMNS[start : start + width],
            signed.folder / "keys",
            signed.folder / f"p{start}",
        )
        scattered.mkdir()
        paired.mkdir()
        shards = min(max(int(count * share * len(columns)) // sizes.partition + 1, min(len(chunks), _TASKS)), 1 << 16)
        scatter = partial(_scatter, signed, scattered, columns, sieve, shards)
        partitions = _across(scattered, mapper(scatter, enumerate(chunks)))
        pair = partial(_pair, paired, wanted[:: sizes.block], 2 * sizes.partition)
        turns.append(_across(paired, mapper(pair, enumerate(partitions))))
        remove_tree(scattered)
    return [list(block) for block in zip(*turns, strict=True) if any((of.stops > of.starts).any() for of in block)]


def pairs_in(block: Iterable[Slices]) -> Keys:
    """Sorted, as document << 32 | candidate."""
    data = bytearray().join(piece for slices in block for piece in slices.read(np.dtype(np.uint64)))
    return distinct(np.frombuffer(data, np.uint64))


def distinct(values: Keys) -> Keys:
    """Sorted, without repeats: np.unique hashes first, which is many times slower."""
    values.sort()
    keep = np.ones(len(values), bool)
    keep[1:] = values[1:] != values[:-1]
    return values[keep]


def _keys(signed: Signed, documents: range, columns: range) -> Keys:
    """One document's after another's. Equal words of different columns give different keys."""
    rows = signed.at(signed.addresses(np.arange(documents.start, documents.stop))).view("<u8")
    keys: Keys = (rows[:, columns.start : columns.stop] + np.array(columns, np.uint64)).ravel()
    keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys


def _slots(keys: Keys, bits: int) -> NDArray[np.int64]:
    """From the bits below the 16 that choose a shard."""
    slots = keys << np.uint64(16)
    slots >>= np.uint64(64 - bits)
    return slots.view(np.int64)


def _write_sieve(signed: Signed, path: Location, bits: int, chunk: int, documents: range) -> None:
    sieve = np.zeros(1 << bits, bool)
    for start in range(0, len(documents), chunk):
        sieve[_slots(_keys(signed, documents[start : start + chunk], _COLUMNS), bits)] = True
    path.write_bytes(np.packbits(sieve, bitorder="little").tobytes())


def _sifted(keys: Keys, sieve: NDArray[np.uint8]) -> Iterator[NDArray[np.intp]]:
    for start in range(0, len(keys), 1 << 15):  # to stay in the processor's cache
        slots = _slots(keys[start : start + (1 << 15)], len(sieve).bit_length() + 2)
        yield np.flatnonzero((sieve.take(slots >> 3) >> (slots.astype(np.uint8) & 7) & 1).view(bool)) + start


def _scatter(
    signed: Signed, folder: Location, columns: range, sieve: Location | None, shards: int, task: tuple[int, range]
) -> NDArray[np.int64]:
    """Write one chunk's keys by shard. Returns the shards' offsets."""
    number, documents = task
    keys = _keys(signed, documents, columns)
    owners = np.arange(documents.start, documents.stop, dtype=np.uint32).repeat(len(columns))
    if sieve:
        places = np.concatenate([*_sifted(keys, np.frombuffer(sieve.read_bytes(), np.uint8))])
        keys, owners = keys.take(places), owners.take(places)
    shard_of = ((keys >> np.uint64(48)).astype(np.uint32) * np.uint32(shards) >> 16).astype(np.uint16)
    order, entries = shard_of.argsort(kind="stable"), np.empty(len(keys), _ENTRY)
    entries["key"], entries["document"] = keys.take(order), owners.take(order)
    (folder / str(number)).write_bytes(entries.tobytes())
    return np.append(0, np.bincount(shard_of, minlength=shards).cumsum())


def _maybe_repeated(keys: Keys) -> NDArray[np.bool_]:
    """True of each key that is repeated, and of a few others. Sorting the keys alone is several times faster."""
    ordered, bits = np.sort(keys), len(keys).bit_length() + 1
    repeated = np.zeros(1 << bits, bool)
    repeated[_slots(ordered[1:][ordered[1:] == ordered[:-1]], bits)] = True
    return repeated.take(_slots(keys, bits))


def _in_buckets(entries: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """In order of key and then of document, and which lead a bucket. Two quick sorts beat a stable one."""
    entries, leads = entries.take(entries["key"].argsort()), np.ones(len(entries), bool)
    leads[1:] = entries["key"][1:] != entries["key"][:-1]
    entries["document"] = np.sort(leads.cumsum(dtype=np.uint64) << np.uint64(32) | entries["document"])
    return entries, leads


def _pair(folder: Location, blocks: range, most: int, task: tuple[int, Slices]) -> NDArray[np.int64]:
    """Write one partition's pairs by block of documents. Returns the blocks' offsets."""
    number, partition = task
    # One crowded bucket can swell a partition to any size, so it is read in portions, in document order.
    known = np.empty(0, _ENTRY)  # the first and the latest member of each bucket so far
    bounds = np.array([*blocks, blocks.stop], np.uint64) << np.uint64(32)
    offsets = np.zeros(len(bounds), np.int64)
    with (folder / str(number)).open("wb") as file:
        for portion, is_last in _portions(partition, most):
            fresh = np.frombuffer(portion, _ENTRY)
            floor = max(blocks.start, int(fresh["document"].min()))
            entries = np.concatenate((known, fresh)) if len(known) else fresh
            repeated = _maybe_repeated(entries["key"].copy())
            shared, leads = _in_buckets(entries.take(np.flatnonzero(repeated)))
            documents = shared["document"]
            later = np.flatnonzero(~leads & (documents >= floor))
            first = np.flatnonzero(leads)[np.cumsum(leads)[later] - 1]
            high = documents[later].astype(np.uint64) << np.uint64(32)
            pairs = distinct(np.concatenate((high | documents[first], high | documents[later - 1])))
            pairs = pairs[pairs >> np.uint64(32) != pairs.astype(np.uint32)]  # two of its own keys may be equal
            file.write(pairs.tobytes())
            offsets += np.searchsorted(pairs, bounds)
            if not is_last:
                known = np.concatenate((entries[~repeated], shared[leads | np.roll(leads, -1)]))
    return offsets


def _portions(partition: Slices, most: int) -> Iterator[tuple[bytes, bool]]:
    pieces, size, left = [], 0, int((partition.stops - partition.starts).sum())
    for piece in partition.read(_ENTRY):
        pieces.append(piece)
        if (size := size + len(piece) // _ENTRY.itemsize) >= min(most, left):
            yield b"".join(pieces), size == left
            pieces, size, left = [], 0, left - size
