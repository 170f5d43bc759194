"""Decide which documents are duplicates.

A document is compared with the survivor that stands for each of its candidates, earliest candidate first. Workers
compare it with the candidates themselves, which settles it unless one of them is a duplicate too.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.core.sets import Members
from cas.parallel.pool import Mapper
from cas.recipes.links import Addresses, addresses_of, members_at, places_in
from cas.steps.dedup.candidates import Sizes, Slices, distinct, find_candidates, pairs_in
from cas.steps.dedup.files import Signed
from cas.steps.dedup.minhash import similarities, similarity
from cas.store.storage import disk_for

THRESHOLD = 0.75  # more than five standard errors from both 0.5 and 0.9
FOUND = np.dtype([("duplicate", "u8"), ("survivor", "u8"), ("similarity", "f8")])  # two addresses
_NOBODY = 1 << 63  # stands for a duplicate whose survivor has left
_AT_ONCE = 4096  # pairs, to stay in the processor's cache


class Earlier(NamedTuple):
    """The documents that earlier runs decided. They come first, and stay what they are."""

    size: int = 0
    duplicates: Members = Members()
    survivors_of: Callable[[Members], Mapping[int, int]] = lambda _: {}  # without survivors that have left


class _Compared(NamedTuple):
    """A block's pairs, in order of document and then of candidate."""

    numbers: NDArray[np.uint64]  # of all the documents in them, sorted
    addresses: Addresses  # of the same
    documents: NDArray[np.int32]  # this and the next are places in those
    candidates: NDArray[np.int32]
    alike: NDArray[np.float64]


def find_duplicates(
    signed: Signed, count: int, earlier: Earlier, mapper: Mapper, sizes: Sizes
) -> Iterator[NDArray[Any]]:
    """Arrays of FOUND. The survivor is the earlier document, and is never a duplicate."""
    if count <= earlier.size or not (blocks := find_candidates(signed, range(earlier.size, count), mapper, sizes)):
        return
    with TemporaryFile(dir=disk_for(signed.folder)) as file:
        fates = np.memmap(file, np.uint64, "w+", shape=count)  # 0 for a survivor, else its survivor's address + 1
        for block in mapper(partial(_compare, signed), blocks):
            own = np.asarray(fates[block.numbers])
            found = _decide(signed, block, own, earlier)
            fates[block.numbers[own > 0]] = own[own > 0]
            yield found


def _compare(signed: Signed, block: list[Slices]) -> _Compared:
    pairs = pairs_in(block)
    sides = pairs >> np.uint64(32), pairs & np.uint64(0xFFFFFFFF)
    numbers = distinct(np.concatenate(sides))
    addresses = signed.addresses(numbers)
    rows, (documents, candidates) = signed.at(addresses), (numbers.searchsorted(of).astype(np.int32) for of in sides)
    pieces = (slice(start, start + _AT_ONCE) for start in range(0, len(pairs), _AT_ONCE))
    alike = np.concatenate([similarities(rows[documents[some]], rows[candidates[some]]) for some in pieces])
    return _Compared(numbers, addresses, documents, candidates, alike)


def _decide(signed: Signed, block: _Compared, fates: NDArray[np.uint64], earlier: Earlier) -> NDArray[Any]:
    """`fates` has an entry for each of the block's numbers, and is brought up to date."""
    addresses, documents, candidates = block.addresses, block.documents, block.candidates
    old = members_at(addresses[block.numbers < earlier.size]) & earlier.duplicates
    is_old = places_in(addresses_of(old), addresses)[1]
    close, alike = block.alike >= THRESHOLD, np.zeros(len(fates))
    doubtful = is_old | (fates > 0)  # those that are duplicates, or may turn out to be
    doubtful[documents] = True
    # The pairs that may make a duplicate. If a document's first is with a sure survivor, that is all.
    open_pairs = np.flatnonzero(close | doubtful[candidates])
    firsts = open_pairs[np.diff(documents[open_pairs], prepend=-1) > 0]
    sure = firsts[~doubtful[candidates[firsts]]]
    fates[documents[sure]], alike[documents[sure]] = addresses[candidates[sure]] + 1, block.alike[sure]
    if len(rest := open_pairs[fates[documents[open_pairs]] == 0]):
        asked = np.intersect1d(np.flatnonzero(is_old & (fates == 0)), candidates[rest])
        survivors = earlier.survivors_of(members_at(addresses[asked])) if len(asked) else {}
        fates[asked] = [survivors.get(at, _NOBODY) + 1 for at in addresses[asked].tolist()]
        _decide_in_turn(signed, block, rest, fates, alike)
    copies = np.flatnonzero(alike)
    return np.rec.fromarrays((addresses[copies], fates[copies] - 1, alike[copies]), FOUND).view(np.ndarray)


def _decide_in_turn(
    signed: Signed, block: _Compared, pairs: NDArray[np.intp], fates: NDArray[np.uint64], alike: NDArray[np.float64]
) -> None:
    documents, candidates = block.documents[pairs], block.candidates[pairs]

    @cache
    def signatures() -> dict[int, bytes]:
        """Of every document that can be needed, since a survivor is a candidate or stands for one."""
        known = fates[candidates]
        standing = known[(known > 0) & (known <= _NOBODY)] - 1
        wanted = distinct(np.concatenate((block.addresses[documents], block.addresses[candidates], standing)))
        return dict(zip(wanted.tolist(), map(bytes, signed.at(wanted)), strict=True))

    fate, address = fates.data, block.addresses.data  # the same memory, read as Python integers
    estimates: list[float] = block.alike[pairs].tolist()
    for document, candidate, estimate in zip(documents.data, candidates.data, estimates, strict=True):
        if fate[document] or fate[candidate] > _NOBODY:
            continue
        if survivor := fate[candidate]:
            estimate = similarity(signatures()[address[document]], signatures()[survivor - 1])
        if estimate >= THRESHOLD:
            fate[document], alike[document] = survivor or address[candidate] + 1, estimate
