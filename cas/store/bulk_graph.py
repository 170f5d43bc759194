"""Steps of `graph` for sets of any size: workers read the records, and look their links up in the index's key files."""

from array import array
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Literal, NamedTuple

from cas.core.errors import DamagedError
from cas.core.index_keys import id_key
from cas.core.sets import Members, union
from cas.parallel.pool import Jobs, mapper_for
from cas.store import graph
from cas.store.erased_meanwhile import Unread, despite_erasures
from cas.store.index.key_file import KeyFile
from cas.store.index.sorted_arrays import as_numbers, sort_keys
from cas.store.view import Part, View, members_of, read_parts

_Field = Literal["parents", "survivor"]
_SMALLEST_TASK, _LARGEST_TASK = 4096, 1 << 18  # records
_SCATTERED = 32  # a record that lies apart costs at least as much to read as so many that lie together


class _Pairs(NamedTuple):
    records: "array[int]"
    named: "array[int]"


def _pairs(files: Sequence[KeyFile], field: _Field, parts: list[Part]) -> _Pairs | Unread:
    try:
        addresses, keys = [], []
        for at, entry, _ in read_parts(parts):
            ids = entry.record.get(field, [])
            for identity in ids if isinstance(ids, list) else [ids]:
                addresses.append(at)
                keys.append(id_key(identity))
        numbers, found = as_numbers(b"".join(keys)), dict[int, list[int]]()
        wanted = sort_keys(numbers)
        for key, held in (match for file in files for match in file.matches(wanted)):
            found.setdefault(key, []).extend(held)
    except DamagedError as error:
        return Unread(members_of(parts), error)
    pairs = _Pairs(array("Q"), array("Q"))
    for at, key in zip(addresses, numbers, strict=True):
        for other in found.get(key, ()):
            pairs.records.append(at)
            pairs.named.append(other)
    return pairs


def _links(view: View, members: Members, field: _Field, jobs: Jobs) -> Iterator[_Pairs]:
    work = partial(_pairs, view.index.files, field)

    def attempt(some: Members) -> Iterator[_Pairs | Unread]:
        size = min(max(len(some) // 16, _SMALLEST_TASK), _LARGEST_TASK)
        for answer in mapper_for(view.folder.near_index(jobs), len(some))(work, view.parts(some, size)):
            # A key file that was merged meanwhile is gone for a worker on another machine, and still open here.
            yield from map(work, view.parts(answer.members, size)) if isinstance(answer, Unread) else [answer]

    return despite_erasures(view, members, attempt) if members else iter(())


def parents(view: View, members: Members, jobs: Jobs) -> Members:
    found = _links(view, members & graph.derived(view), "parents", jobs)
    return union(Members(pairs.named) for pairs in found) - view.erased


def _naming(view: View, among: Members, field: _Field, named: Members, jobs: Jobs) -> Members:
    found = _links(view, among, field, jobs)
    return union(Members(compress(pairs.records, map(named.__contains__, pairs.named))) for pairs in found)


def children(view: View, members: Members, among: Members, jobs: Jobs) -> Members:
    """Those children of `members` that are in `among`, found from whichever side has less to read."""
    among = among & graph.derived(view)
    if _SCATTERED * len(members) < len(among):
        return graph.children(view, members) & among
    return _naming(view, among, "parents", members - view.erased, jobs)


def standing_for(view: View, drops: Members, survivors: Members, jobs: Jobs) -> Members:
    """Those of the drops for which one of these survivors stands."""
    return _naming(view, drops & view.found("dropped"), "survivor", survivors, jobs)


def duplicates(view: View, records: Members, jobs: Jobs) -> Members:
    """The drops that these records stand for, found from whichever side has less to read."""
    if not (records := records & view.members("store", "survivors")):
        return records
    if _SCATTERED * len(records) < len(drops := view.found("dropped")):
        return graph.duplicates(view, records)
    return standing_for(view, drops, records, jobs)
