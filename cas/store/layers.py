"""Layers: files of sorted trie keys, each with a count that may be negative. Snapshots share them.

    blocks | table | bits (one byte)

A key's first `bits` bits number its block. A block is its keys, then a zstd frame of their counts; an empty one has no
bytes. The table gives each block's end, number of keys and digest. A layer's id is that of its table and `bits`.
"""

import struct
import sys
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from cas.core import trie
from cas.core.encoding import Hasher, blob_id
from cas.core.errors import DamagedError
from cas.core.trie import KEY_SIZE, MAX_DEPTH
from cas.parallel.pool import Mapper
from cas.store.storage import Location, Ranges, open_ranges, sync_file
from cas.store.storage.disk import unique_name

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BULK = 50_000  # keys; fewer do not repay importing numpy
KEYS_PER_TASK = 1 << 18
_KEYS_PER_BLOCK, _LARGEST_BLOCK, _MOST_BITS = 1 << 12, 1 << 22, 24
_OPEN_AT_ONCE = 48  # layers that one task reads
_ROW = struct.Struct("<QI32s")

_layer_id = Hasher[bytes]("trie layer")


class Run(NamedTuple):
    """Joined keys, and a count for each."""

    keys: bytes
    counts: "array[int]"

    def has_negative(self) -> bool:
        return not self.counts.tobytes()[7::8].isascii()  # the top byte of each

    def present(self) -> bytes:
        """The keys of a finished trie, where no count is negative."""
        if self.has_negative():
            raise DamagedError("a trie takes away a key that it does not have")
        return self.keys


class Layer(NamedTuple):
    path: Location
    id: bytes
    size: int  # in keys
    sign: int = 1

    def times(self, sign: int) -> "Layer":
        return self._replace(sign=self.sign * sign)


def _counted(counts: dict[bytes, int]) -> Run:
    keys = sorted(key for key, count in counts.items() if count)
    return Run(b"".join(keys), array("q", map(counts.__getitem__, keys)))


def summed(runs: Sequence[tuple[Run, int]], bulk: int = BULK) -> Run:
    """The sum of runs, each with a sign: its keys in order, without those whose count is 0."""
    if sum(len(run.counts) for run, _ in runs) < bulk:
        total: dict[bytes, int] = {}
        for run, sign in runs:
            for key, count in zip(trie.split(run.keys), run.counts, strict=True):
                total[key] = total.get(key, 0) + sign * count
        return _counted(total)
    import numpy as np

    keys = np.frombuffer(b"".join(run.keys for run, _ in runs), ">u8").reshape(-1, 2)
    counts = np.concatenate([np.frombuffer(run.counts, np.int64) * sign for run, sign in runs])
    # The stable sort merges, which is quicker when one sorted run has most of the keys.
    lopsided = len(runs) > 1 and 4 * max(len(run.counts) for run, _ in runs) > len(counts)
    order = keys[:, 0].astype(np.uint64).argsort(kind="stable" if lopsided else None)
    for _ in range(2):
        halves = keys.view(np.uint64).take(order, axis=0)
        first, second = halves[1:, 0] != halves[:-1, 0], halves[1:, 1] != halves[:-1, 1]
        if (second & ~first).any():  # the first halves do not settle the order
            order = np.lexsort((keys[:, 1], keys[:, 0]))
        else:
            break
    sums = counts.take(order)
    if not (starts := np.append(True, first | second)).all():
        ends = sums.cumsum()[np.append(starts[1:], True)]
        sums, halves = np.diff(ends, prepend=0), halves.compress(starts, axis=0)
    if not sums.all():
        sums, halves = sums[sums != 0], halves.compress(sums != 0, axis=0)
    return Run(halves.tobytes(), array("q", sums.tobytes()))


def shares(bits: int, within: range = range(1 << MAX_DEPTH)) -> list[range]:
    """The prefixes of keys (their first four bytes), cut by their first `bits` bits."""
    step = min(1 << (MAX_DEPTH - bits), len(within))
    return [range(start, start + step) for start in within[::step]]


def task_bits(keys: int) -> int:
    return (keys // KEYS_PER_TASK).bit_length()


def _start_of(keys: bytes, prefix: int) -> int:
    def first_bytes(at: int) -> int:
        return int.from_bytes(keys[at * KEY_SIZE : at * KEY_SIZE + 4])

    return bisect_left(range(len(keys) // KEY_SIZE), prefix, key=first_bytes)


def _cut(run: Run, start: int, stop: int) -> Run:
    return Run(run.keys[start * KEY_SIZE : stop * KEY_SIZE], run.counts[start:stop])


class _Reader:
    def __init__(self, file: Ranges, name: str) -> None:
        self._file, self._name = file, name
        self.bits = file.pread(1, file.size - 1)[0] if file.size else 0
        self._table_at = file.size - 1 - (_ROW.size << self.bits)
        if self.bits > _MOST_BITS or self._table_at < 0:
            raise self.damage()

    def damage(self) -> DamagedError:
        return DamagedError(f"{self._name} does not match its id")

    def identify(self) -> tuple[bytes, int]:
        """Its id and size."""
        table = self._file.pread(self._file.size - self._table_at, self._table_at)
        if _ROW.unpack_from(table, len(table) - 1 - _ROW.size)[0] != self._table_at:
            raise self.damage()
        return _layer_id(table), sum(row[1] for row in _ROW.iter_unpack(table[:-1]))

    def blocks(self, prefixes: range) -> Iterator[tuple[int, Run]]:
        first, last = (prefix >> (MAX_DEPTH - self.bits) for prefix in (prefixes[0], prefixes[-1]))
        before = max(first - 1, 0)
        table = self._file.pread((last + 1 - before) * _ROW.size, self._table_at + before * _ROW.size)
        rows = [*([] if first else [(0, 0, b"")]), *_ROW.iter_unpack(table)]
        base, end = rows[0][0], rows[-1][0]
        if not base <= end <= self._table_at:
            raise self.damage()
        data = memoryview(self._file.pread(end - base, base))
        for number, ((start, _, _), (end, size, digest)) in enumerate(pairwise(rows), first):
            block = data[start - base : end - base]
            if blob_id(block) != digest or len(block) != end - start or size > min(_LARGEST_BLOCK, len(block) // 16):
                raise self.damage()
            try:
                counts = zstd.ZstdDecompressor().decompress(block[size * KEY_SIZE :], 8 * size + 1)
            except zstd.ZstdError:
                raise self.damage() from None
            if len(counts) != 8 * size:
                raise self.damage()
            yield number, Run(bytes(block[: size * KEY_SIZE]), array("q", counts))


@contextmanager
def _reading(path: Location) -> Iterator[_Reader]:
    name = f"tries/{path.name}"
    try:
        file = open_ranges(path, name)
    except FileNotFoundError:
        raise DamagedError(f"{name} is missing") from None
    with closing(file):
        yield _Reader(file, name)


def open_layer(path: Location, identity: bytes) -> Layer:
    """Check a layer's table against its id. Each block is checked against the table when it is read."""
    with _reading(path) as reader:
        found, size = reader.identify()
        if found != identity:
            raise reader.damage()
    return Layer(path, identity, size)


def read_layer(path: Location, prefixes: range) -> Run:
    with _reading(path) as reader:
        blocks = [run for _, run in reader.blocks(prefixes)]
    run = Run(b"".join(each.keys for each in blocks), array("q", b"".join(each.counts for each in blocks)))
    start, stop = _start_of(run.keys, prefixes.start), _start_of(run.keys, prefixes.stop)
    return run if stop - start == len(run.counts) else _cut(run, start, stop)


def sum_of(layers: Sequence[Layer], prefixes: range) -> Run:
    runs = [(read_layer(layer.path, prefixes), layer.sign) for layer in layers]
    return runs[0][0] if len(runs) == 1 and runs[0][1] == 1 else summed(runs)


def check_layer(layer: Layer, mapper: Mapper) -> None:
    """Read every block. Readers rely on the order of keys, and a stranger's layer may not keep to it."""
    for _ in mapper(partial(_check_order, layer.path), shares(task_bits(layer.size))):
        pass


def _check_order(path: Location, prefixes: range) -> None:
    with _reading(path) as reader:
        blocks = list(reader.blocks(prefixes))
    whole = Run(b"".join(run.keys for _, run in blocks), array("q", b"".join(run.counts for _, run in blocks)))
    ends = ((number, key) for number, run in blocks for key in (run.keys[:4], run.keys[-KEY_SIZE:]) if key)
    tops = whole.counts.tobytes()
    if (
        any(trie.bucket_of(key, reader.bits) != number for number, key in ends)
        or tops[6::8] != tops[7::8]
        or tops[7::8].translate(None, b"\0\xff")  # so each count fits 48 bits, and no sum overflows
        or summed([(whole, 1)]) != whole
    ):
        raise DamagedError(f"tries/{path.name} is malformed: tell its signer")


_Encoded = tuple[bytes, list[tuple[int, int, bytes]]]  # blocks, with the length, size and digest of each


def _encode(run: Run, bits: int, prefixes: range) -> _Encoded:
    starts = [_start_of(run.keys, share.start) for share in shares(bits, prefixes)]
    parts = [_cut(run, start, stop) for start, stop in pairwise([*starts, len(run.counts)])]
    pack = partial(zstd.ZstdCompressor(1).compress, mode=zstd.ZstdCompressor.FLUSH_FRAME)
    blocks = [part.keys and part.keys + pack(part.counts.tobytes()) for part in parts]
    rows = [(len(block), len(part.counts), bytes(blob_id(block))) for block, part in zip(blocks, parts, strict=True)]
    return b"".join(blocks), rows


def _write(folder: Location, bits: int, pieces: Iterable[_Encoded], *, sync: bool = False) -> Layer:
    path, table, end, size = folder / unique_name(), bytearray(), 0, 0
    with path.open("xb") as file:
        for data, rows in pieces:
            file.write(data)
            for length, keys, digest in rows:
                end, size = end + length, size + keys
                table += _ROW.pack(end, keys, digest)
        table.append(bits)
        file.write(table)
        if sync:
            sync_file(file)
    return Layer(path, _layer_id(bytes(table)), size)


def _block_bits(keys: int) -> int:
    return min((keys // _KEYS_PER_BLOCK).bit_length(), _MOST_BITS)


def spool(folder: Location, keys: bytes, counted: Iterable[tuple[bytes, int]] = ()) -> Layer:
    """A layer of joined keys in any order, which count once each, and of more keys with their counts."""
    pairs = list(counted)
    counts = array("q", [1]) * (len(keys) // KEY_SIZE) + array("q", [count for _, count in pairs])
    return write_run(folder, summed([(Run(keys + b"".join(key for key, _ in pairs), counts), 1)]))


def write_run(folder: Location, run: Run) -> Layer:
    bits = _block_bits(len(run.counts))
    return _write(folder, bits, [_encode(run, bits, shares(0)[0])])


def _merge_share(layers: Sequence[Layer], bits: int, prefixes: range) -> _Encoded:
    return _encode(sum_of(layers, prefixes), bits, prefixes)


def merge(folder: Location, layers: Sequence[Layer], mapper: Mapper = map, *, sync: bool = False) -> Layer:
    """The sum of a few layers, in a new file."""
    keys = sum(layer.size for layer in layers)
    bits = _block_bits(keys)
    return _write(folder, bits, mapper(partial(_merge_share, layers, bits), shares(task_bits(keys))), sync=sync)


def net(layers: Iterable[Layer]) -> list[Layer]:
    """Without those that are both added and taken away."""
    signs, by_id = Counter[bytes](), {}
    for layer in layers:
        signs[layer.id] += layer.sign
        by_id[layer.id] = layer
    return [by_id[identity]._replace(sign=sign) for identity, sign in signs.items() if sign and by_id[identity].size]


def fewer(layers: Sequence[Layer], shared: Location, mapper: Mapper, most: int = _OPEN_AT_ONCE) -> list[Layer]:
    """The same sum in so few layers that every task can open them all. The new ones are put in `shared`."""
    left = net(layers)
    while len(left) > most:
        left.sort(key=lambda layer: layer.size)
        each = min(most, -(-len(left) // most) + 1)  # enough to finish in this pass, if one can
        number = min(len(left) // each, -(-(len(left) - most) // (each - 1)))
        batches = [left[start * each : (start + 1) * each] for start in range(number)]
        left = list(chain(mapper(partial(merge, shared), batches), left[number * each :]))
    return left
