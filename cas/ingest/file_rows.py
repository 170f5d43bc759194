"""Which records each input file held, so that adding a file again finds its earlier rows without a search.

Each add of tables or whole files leaves a ref that is named after the deepest path which holds them all. So only the
refs of a file's own path and of the folders above it can list that file. Paths are keyed digests.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import AnyStr

from blake3 import blake3

from cas.core import refs
from cas.core.index_keys import KEY_SIZE, IndexKeys
from cas.core.records import SourceOrigin
from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, address, runs_in, span
from cas.ingest.recording import Files, Recorded
from cas.store.index.sorted_arrays import as_numbers, sort_keys
from cas.store.transaction import Transaction
from cas.store.view import View

_RUN = struct.Struct(">8sHH")  # a file's key, and its first and last position

ByFile = dict[bytes, Members]
Run = tuple[bytes, int, int]  # a file's key, and the first and the number of some of its records that lie in a row


def _common_start(ways: Sequence[Sequence[AnyStr]]) -> list[AnyStr]:
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*ways, strict=False))]


def describe(secret: bytes, origin: SourceOrigin, starts: Sequence[tuple[str | None, int]]) -> Files:
    """The keys of a batch's files. The same path in another source or from another vantage is another file."""
    fresh = blake3(key=IndexKeys(secret).digest("file", f"{origin['source']} {origin.get('vantage')}")).copy

    def key(path: str) -> bytes:
        return fresh().update(path.encode(errors="surrogateescape")).digest(KEY_SIZE)

    def down_to(parts: Sequence[str]) -> list[str]:
        return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]

    paths = [path for path, _ in starts if path]
    folders = {each for folder in {path.rpartition("/")[0] for path in paths} for each in down_to(folder.split("/"))}
    shared = down_to(_common_start([end(paths).split("/") for end in (min, max) if paths]))
    return Files(
        [(key(path) if path else b"", start) for path, start in starts],
        [key(""), *map(key, shared)],
        sorted(map(key, folders)),
    )


def spans(batch: Recorded) -> Iterator[tuple[bytes, range]]:
    """Each file of a batch, with the positions of its rows."""
    starts = batch.files.starts if batch.staged else ()
    ends = [*(start for _, start in starts[1:]), batch.staged.file.length if batch.staged else 0]
    return ((file, range(start, end)) for (file, start), end in zip(starts, ends, strict=False) if file and start < end)


def by_file(runs: Iterable[Run]) -> ByFile:
    found: ByFile = defaultdict(Members)
    for file, first, size in runs:
        found[file].add_range(first, first + size)
    return dict(found)


def earlier_rows(view: View, batches: Sequence[Recorded]) -> ByFile:
    """The records that earlier adds found at the paths of these batches' files."""
    files = {file for batch in batches for file, _ in batch.files.starts if file}
    paths = files.union(*(way for batch in batches for way in (batch.files.shared, batch.files.folders)))
    tops = set(map(bytes.hex, paths))
    names = (name for name in view.ref_names(refs.INPUT) if name.partition("/")[0] in tops) if files else ()
    return by_file(
        (file, address(view.numbers[root], first), last - first + 1)
        for name in names
        for root, runs in view[refs.INPUT / name]["files"]
        for file, first, last in _RUN.iter_unpack(runs)
        if file in files
    )


def equals_of(view: View, batch: Recorded, among: Members) -> list[list[int]]:
    """For each record of a batch, those of `among` that have its identity."""
    assert batch.staged
    keys, found = as_numbers(batch.staged.keys()[1]), defaultdict[int, list[int]](list)
    for key, addresses in view.matches(sort_keys(keys)):
        found[key] += filter(among.__contains__, addresses)
    return [found.get(key, []) for key in keys]


def stored_runs(view: View, batch: Recorded, arrived: Members) -> Iterator[Run]:
    """Where the rows of a batch's files are, now that it has been taken in."""
    if not (batch.staged and (files := list(spans(batch)))):
        return
    number = view.numbers.get(batch.staged.file.root)
    if number is not None:
        first, lacking = address(number), span(number, batch.staged.file.length) - arrived
        if not lacking:
            yield from ((file, first + rows.start, len(rows)) for file, rows in files)
            return
        if lacking <= view.erased and lacking <= view.members("store", "removed"):
            for file, rows in files:
                held = Members(range(first + rows.start, first + rows.stop)) - lacking
                yield from ((file, *run) for run in runs_in(held))
            return
    equals = equals_of(view, batch, view.found("source", batch.origin["source"], among=arrived))
    for file, rows in files:
        yield from ((file, *run) for run in runs_in(sorted({at for row in rows for at in equals[row]})))


def remember(transaction: Transaction, batches: Sequence[Recorded], runs: Sequence[Run], earlier: ByFile) -> None:
    """Record what each file holds, unless the add changes nothing else and all of that is known."""

    def is_known(run: Run) -> bool:
        file, first, size = run
        return file in earlier and earlier[file].contains_range(first, first + size)

    if transaction.is_empty and all(map(is_known, runs)):
        return
    tops: defaultdict[bytes, list[Recorded]] = defaultdict(list)
    for batch in batches:
        if batch.files.shared[1:] or batch.files.folders:
            tops[batch.files.shared[0]].append(batch)
    for alike in tops.values():
        files = {file for batch in alike for file, _ in batch.files.starts}
        packed: defaultdict[int, bytearray] = defaultdict(bytearray)
        for file, first, size in runs:
            if file in files:
                position = first & POSITION_MASK
                packed[first >> POSITION_BITS] += _RUN.pack(file, position, position + size - 1)
        if packed:
            held = refs.InputFiles(files=[(transaction.roots[number], bytes(each)) for number, each in packed.items()])
            top = _common_start([batch.files.shared for batch in alike])[-1]
            transaction.set_ref(refs.INPUT / f"{top.hex()}/{transaction.put_object(held).hex()[:16]}", held)
