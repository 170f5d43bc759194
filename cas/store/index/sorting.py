"""Making key files: from the tables of new segments, or by merging. Workers write all but the smallest.

Every file is made in a scratch folder, and needs no lock.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cas.core.sets import Members, address, union
from cas.parallel.pool import Jobs, mapper_for
from cas.store.index.job import Gone, Job
from cas.store.index.key_file import KEY_BITS, LAST_KEY, MARK, MOST_SEGMENTS, SEGMENT_SHIFT, Extent, KeyFile, Shape
from cas.store.index.sorted_arrays import ENTRY_SIZE, Spooled, as_numbers, sort_keys
from cas.store.storage.disk import unique_name, write_new

# All in entries.
FEW = 40_000  # up to here the driver sorts them itself, without numpy
PART = 1 << 21  # at most, if the keys are evenly spread
DRAFT = 1_500_000  # what one worker sorts from tables
_DRAFTS = 100  # open at once
_BUCKET = 128
_LARGEST = 1 << 30  # no merge makes a larger file, since it needs as much free disk
_FAN_IN = 4


class NewKeys(NamedTuple):
    files: list[KeyFile]
    suspects: Members  # the records that may repeat an earlier one, since they have its first key


def batches(sizes: Sequence[int], limit: int) -> Iterator[range]:
    """Consecutive segments that fill a file or a task."""
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= limit or end - start == MOST_SEGMENTS or end == len(sizes):
            yield range(start, end)
            start, total = end, 0


def _bits(entries: int, each: int) -> int:
    return (max(entries - 1, 0) // each).bit_length()


def _write_few(path: Path, first: int, segments: int, entries: list[int]) -> KeyFile:
    """Each entry is a key, followed by 32 bits of its place."""
    entries.sort()
    keys, bits = array("Q", [each >> 32 for each in entries]), _bits(len(entries), _BUCKET)
    buckets = [bisect_left(keys, bucket << KEY_BITS - bits) for bucket in range((1 << bits) + 1)]
    write_new(path, keys.tobytes() + array("I", [each & 0xFFFFFFFF for each in entries] + buckets).tobytes(), 0o666)
    return KeyFile(path, first, Shape(segments, bits, [Extent(0, len(keys), len(keys))]))


def _write_part(job: Job, number: int) -> tuple[Extent, Members]:
    from cas.store.index.bulk import write_part  # loads numpy, which the driver does without

    return write_part(job, number)


def _write(job: Job, segments: int, entries: int, jobs: Jobs) -> tuple[KeyFile, Members]:
    part_bits = max(_bits(entries, PART), 1)
    job = job._replace(part_bits=part_bits, bucket_bits=_bits(entries >> part_bits, _BUCKET))
    job.path.touch(exist_ok=False)
    parts, suspects = zip(*mapper_for(jobs)(partial(_write_part, job), range(1 << part_bits)), strict=True)
    return KeyFile(job.path, job.first, Shape(segments, job.bucket_bits, parts)), union(suspects)


def _write_draft(job: Job) -> KeyFile:
    job.path.touch()
    return KeyFile(job.path, job.first, Shape(len(job.tables), job.bucket_bits, [_write_part(job, 0)[0]]))


def _sort_few(job: Job) -> tuple[KeyFile, Members]:
    entries, firsts, suspects = list[int](), dict[int, int](), Members()
    for segment, spooled in enumerate(job.tables):
        table, last = spooled.read(), -1
        for key, position in zip(as_numbers(table.keys), array("I", table.positions), strict=True):
            entries.append(key << 32 | segment << SEGMENT_SHIFT | position << 1)
            if position != last and job.older is not None:
                last, at = position, address(job.first + segment, position)
                if firsts.setdefault(key, at) != at:
                    suspects.add(at)
    wanted = sort_keys(array("Q", firsts))
    suspects.update([firsts[key] for file in job.older or () for key, _ in file.matches(wanted)])
    return _write_few(job.path, job.first, len(job.tables), entries), suspects


def _sort(job: Job, sizes: Sequence[int], jobs: Jobs) -> tuple[KeyFile, Members]:
    if (entries := sum(sizes)) <= FEW:
        return _sort_few(job)
    if entries <= DRAFT:
        return _write(job, len(sizes), entries, jobs)
    scratch, bits, even = job.path.parent, _bits(DRAFT, 8 * _BUCKET), entries // -(-entries // DRAFT)
    tasks = (
        Job(
            scratch / unique_name(),
            job.first + some.start,
            "keep",
            job.tables[some.start : some.stop],
            bucket_bits=bits,
        )
        for some in batches(sizes, even)
    )
    drafts: list[KeyFile] = list(mapper_for(jobs)(_write_draft, tasks))
    written = _write(job._replace(tables=(), files=drafts), len(sizes), entries, jobs)
    for draft in drafts:
        draft.path.unlink()
    return written


def sort_tables(
    tables: Sequence[Spooled], first: int, scratch: Path, jobs: Jobs, older: Sequence[KeyFile] | None = None
) -> NewKeys:
    """The key files of the segments from number `first` on. With the `older` files, repeats are searched for too."""
    paths = []
    for table in tables:
        if not isinstance(path := table.path, Path):
            (path := scratch / unique_name()).write_bytes(table.path.read_bytes())
        paths.append(path)
    tables = [table._replace(path=path) for table, path in zip(tables, paths, strict=True)]
    sizes = [(path.stat().st_size - table.start) // ENTRY_SIZE for table, path in zip(tables, paths, strict=True)]
    files, suspects = list[KeyFile](), Members()
    for some in batches(sizes, _DRAFTS * DRAFT):
        searched = None if older is None else [*older, *files]
        job = Job(scratch / unique_name(), first + some.start, "clear", tables[some.start : some.stop], older=searched)
        file, found = _sort(job, sizes[some.start : some.stop], jobs)
        files.append(file)
        suspects |= found
    return NewKeys(files, suspects)


def merge(files: Sequence[KeyFile], scratch: Path, jobs: Jobs, gone: Members | None = None) -> KeyFile:
    """One file in the place of consecutive ones. `gone` are records of a single file, to leave out."""
    first, path = files[0].first, scratch / unique_name()
    segments, entries = files[-1].end - first, sum(map(len, files))
    if entries > FEW:
        job = Job(path, first, "drop", files=files, gone=Gone.of(gone, files[0]) if gone else None)
        return _write(job, segments, entries, jobs)[0]
    kept: list[int] = []
    for file in files:
        file.require_whole()
        shift = file.first - first << SEGMENT_SHIFT
        for keys, places in file.between(0, LAST_KEY):
            kept += (
                key << 32 | at + shift
                for key, at in zip(keys, places, strict=True)
                if not (at & MARK or (gone and address(file.first + (at >> SEGMENT_SHIFT), at >> 1 & 0xFFFF) in gone))
            )
    return _write_few(path, first, segments, kept)


def to_merge(files: Sequence[KeyFile]) -> Sequence[KeyFile]:
    """The newest files, as far back as one that the later ones outweigh three times.

    So an entry is written again about once each time that the store grows fourfold, and files stay few.
    """
    start, total = len(files), 0
    for number in reversed(range(len(files))):
        size = max(len(files[number]), 1)
        total += size
        if total > _LARGEST or files[-1].end - files[number].first > MOST_SEGMENTS:
            break
        if total >= (_FAN_IN - 0.5) * size:  # with some room for batches that are not quite equal
            start = number
    return files[start:]
