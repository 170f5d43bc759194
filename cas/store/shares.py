"""Work on a large set that needs the index: local workers inherit the view, and each takes a share of the set."""

import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from cas.core.index_keys import KEY_SIZE
from cas.core.sets import Members, union
from cas.parallel.pool import fork_map, processes
from cas.store.view import View

SMALLEST_SHARE, _LARGEST_SHARE, _SHARES = 1 << 14, 1 << 18, 16
_FIRST_TRIED = 64

Result = TypeVar("Result")
_workers: set[int] = set()  # in a worker, its own process id: it starts no workers of its own


def ranked(members: Members, start: int, stop: int) -> Members:
    """The members from rank `start` up to `stop`. A range of addresses across segments would take gigabytes."""
    if start >= min(stop, len(members)):
        return Members()
    chosen = members.copy()
    if stop < len(members):
        chosen.remove_range(members[stop], members.max() + 1)
    chosen.remove_range(0, members[start])
    return chosen


def _in_ranges(total: int, function: Callable[[int, int], Result]) -> Iterator[Result]:
    size = min(max(total // _SHARES, SMALLEST_SHARE), _LARGEST_SHARE)
    jobs, driver = 1 if os.getpid() in _workers else processes(None), os.getpid()

    def work(start: int) -> Result:
        if os.getpid() != driver:
            _workers.add(os.getpid())
        return function(start, start + size)

    return fork_map(work, range(0, total, size), jobs)


def in_shares(members: Members, function: Callable[[Members], Result]) -> Iterator[Result]:
    """The function's result for each share, in order. A small set is one share, and is done in this process."""
    return _in_ranges(len(members), lambda start, stop: function(ranked(members, start, stop)))


def look_up(view: View, keys: bytes, unless: Members) -> Members:
    """The records that have any of these joined index keys, but for some."""

    def found(start: int, stop: int) -> Members:
        return view.lookup([keys[start * KEY_SIZE : stop * KEY_SIZE]]) - unless

    return union(_in_ranges(len(keys) // KEY_SIZE, found))


def is_shared(view: View, key: bytes, than: Members) -> bool:
    """Whether a record other than these has an index key. It stops at the first, since a domain may have millions."""
    number = int.from_bytes(key)
    for file in view.key_files:
        file.require_whole()
        for _, places in file.between(number, number):
            start = 0
            while some := places[start : start + min(start + _FIRST_TRIED, _LARGEST_SHARE)]:
                if Members(file.addresses(some)) - than - view.erased:
                    return True
                start += len(some)
    return False
