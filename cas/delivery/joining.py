"""Joining the workers' files into one. Where that lies on a disk, they copy a stretch each."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cas.core.errors import DamagedError
from cas.parallel.pool import Jobs, mapper_for
from cas.store.segment import CHUNK
from cas.store.storage import Location, sync_file

STRETCH = 32 << 20  # whole pages, since machines that write to one file over a network must not share one


class _Stretch(NamedTuple):
    start: int
    size: int
    sources: Sequence[Location]
    skipped: int  # bytes of the first source


def _chunks(sources: Sequence[Location], skipped: int = 0) -> Iterator[bytes]:
    for number, source in enumerate(sources):
        with source.open("rb") as file:
            if skipped and not number:
                file.seek(skipped)
            yield from iter(partial(file.read, CHUNK), b"")


def _copy(path: Path, stretch: _Stretch) -> None:
    left = stretch.size
    with open(os.open(path, os.O_WRONLY), "wb") as file:
        file.seek(stretch.start)
        for chunk in _chunks(stretch.sources, stretch.skipped):
            if not (left := left - file.write(chunk[:left])):
                return sync_file(file)
    raise DamagedError(f"a draft beside {path} was cut short: export again")


def append_files(sources: Sequence[Location], jobs: Jobs, path: Location, file: BinaryIO) -> None:
    """Write the sources to `file`, which is open at the end of `path`."""
    if isinstance(path, Path):
        sizes = (os.stat(str(source)).st_size for source in sources)
        starts = list(accumulate(sizes, initial=file.tell()))
        if starts[-1] > STRETCH:
            edges = [starts[0], *range(starts[0] // STRETCH * STRETCH + STRETCH, starts[-1], STRETCH), starts[-1]]
            tasks = []
            for start, end in pairwise(edges):
                first = bisect_right(starts, start) - 1
                some = sources[first : bisect_right(starts, end)]
                tasks += [_Stretch(start, end - start, some, start - starts[first])] if start < end else []
            sync_file(file)
            list(mapper_for(jobs)(partial(_copy, path), tasks))
            file.seek(starts[-1])
            return
    file.writelines(_chunks(sources))
