"""Look-ups of as many index keys as there are documents. On a cluster the workers do them, to spare the driver."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from cas.core.errors import DamagedError
from cas.core.index_keys import KEY_SIZE
from cas.core.sets import Members
from cas.parallel.pool import Jobs
from cas.store.index.key_file import MANY, KeyFile
from cas.store.transaction import Transaction
from cas.store.view import View


def _size(requests: Sequence[bytes]) -> int:
    return sum(map(len, requests)) // KEY_SIZE


def _find(files: Sequence[KeyFile], requests: Sequence[bytes]) -> list[Members]:
    from cas.store.index.bulk import find_each  # loads numpy

    return find_each(files, requests)


def _try_finding(files: Sequence[KeyFile], requests: Sequence[bytes]) -> list[Members] | None:
    """None if a file has been replaced meanwhile. The driver still has it open."""
    try:
        return _find(files, requests)
    except DamagedError:
        return None


def look_up(view: View, batches: Iterable[Sequence[bytes]], jobs: Jobs) -> Iterator[Members]:
    """`view.lookup` for each string of keys. Those of one batch share a pass over the index."""
    files = view.key_files if isinstance(view, Transaction) else view.index.files
    asked = deque[Sequence[bytes]]()

    def tasks() -> Iterator[Sequence[bytes]]:
        for requests in batches:
            asked.append(requests)
            yield requests

    cluster = view.folder.near_index(jobs)
    for found in cluster(partial(_try_finding, files), tasks()) if callable(cluster) else (None for _ in tasks()):
        requests = asked.popleft()
        if found is None and _size(requests) < MANY:
            yield from view.lookup_each(requests)
        else:
            yield from (each - view.erased for each in found or _find(files, requests))
