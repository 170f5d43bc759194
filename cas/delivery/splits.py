"""Held-out splits. A document's side follows from what it was made from, so it stays as the corpus grows.

Its own *lot* is a hash of the split's name and its original's body. But a near copy of an earlier document takes that
one's side, and a near copy of documents on two sides is left out of all. An erasure destroys the texts that show this,
so the side that a signed delivery gave a document stands.
"""

import re
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from blake3 import blake3

from cas.core import refs
from cas.core.errors import InputError
from cas.core.index_keys import id_key
from cas.core.sets import Members, union
from cas.ingest.bodies import body_of
from cas.parallel.pool import Jobs, mapper_for
from cas.snapshots.order import TRAIN, Order, plan
from cas.snapshots.sampling import has_tokens
from cas.snapshots.snapshot import Snapshot
from cas.store import documents
from cas.store.corrected import Corrected
from cas.store.erased_links import WholeGraph
from cas.store.view import Part, View, members_of, read_parts

# Stricter than `dedup`, with a lower threshold and narrower bands: here a false match costs nothing.
THRESHOLD, _BAND = 0.65, 4
_NEIGHBOURS, _AT_ONCE, _LARGEST_TEXT = 2, 1 << 16, 64 << 20
_LEFT_OUT, _OPEN = -1, -2
_Sides = dict[int, Members]
_is_name = re.compile(r"[a-z][a-z0-9_]{0,39}").fullmatch


def check_shares(shares: Mapping[str, float] | None) -> dict[str, float]:
    for name, share in (shares or {}).items():
        if not (isinstance(name, str) and _is_name(name)) or name in (TRAIN, "all"):
            raise InputError(f"a held-out split cannot be called {name!r}: use a lower-case name, such as validation")
        if not (isinstance(share, float) and 0 < share < 1):
            raise InputError(
                f"the share of the split {name} is {share!r}: give a fraction between 0 and 1, such as 0.01"
            )
    if shares and sum(shares.values()) >= 1:
        raise InputError("the held-out splits leave nothing to train on: give shares that add up to less than 1")
    return dict(sorted((shares or {}).items()))


def _signatures(parts: list[Part]) -> bytes:
    """The MinHash values of what `dedup` compares of each text. Anything else matches only its exact copies."""
    from cas.steps.dedup import minhash
    from cas.steps.dedup.sample import parts_of

    found, is_text = [], cache(has_tokens)
    for _, entry, segment in read_parts(parts):
        if is_text(entry.record["type"]) and entry.record["size"] <= _LARGEST_TEXT:
            text = body_of(segment, entry).decode(errors="replace")
            found.append(minhash.signature(text, parts_of(text, entry.record))[-minhash.SLOTS :])
        else:
            found.append(blake3(entry.record["body"]).digest(minhash.SLOTS))
    return b"".join(found)


def _originals(view: View, members: Members) -> dict[int, tuple[int, bytes]]:
    """For each record, the address and body of the fetch or import that its first parents lead to."""
    records = [(at, entry.record.get("body", b""), entry.record.get("parents")) for at, entry in view.records(members)]
    found = {at: (at, body) for at, body, _ in records}
    if made := {at: id_key(parents[0]) for at, _, parents in records if parents}:
        parent_of = {at: of.min() for at, of in zip(made, view.lookup_each([*made.values()]), strict=True) if of}
        earlier = _originals(view, Members(parent_of.values()))
        found |= {at: earlier[parent] for at, parent in parent_of.items()}
    return found


def _side(shares: Mapping[str, float], body: bytes) -> int:
    """0 for training. Each split has a lot of its own, so that adding another moves few documents."""
    left = 1.0
    for side, (name, share) in enumerate(shares.items(), 1):
        if int.from_bytes(blake3(body + name.encode()).digest(6)) < share / left * 2**48:
            return side
        left -= share
    return 0


def _near_pairs(signatures: Any, by_age: Any) -> Iterator[tuple[int, int]]:
    """Near copies as (later, earlier), by their places in `by_age` and in order of the later.

    A document is compared with the first and the latest few that share a band, so a crowded band costs linear time.
    """
    import numpy as np

    bands, known, count = signatures.view(f"<u{_BAND}"), np.empty(0, np.uint64), np.arange(len(by_age), dtype=np.uint64)
    for band in range(bands.shape[1]):
        both = np.sort(np.array(bands[:, band], np.uint64)[by_age] << 32 | count)
        keys, places = both >> 32, both & 0xFFFFFFFF
        later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        firsts = keys.searchsorted(keys[later])
        others = [firsts, *(np.maximum(later - back, firsts) for back in range(1, _NEIGHBOURS + 1))]
        pairs = np.setdiff1d(np.concatenate([places[later] << 32 | places[each] for each in others]), known)
        near = [known]
        for start in range(0, len(pairs), _AT_ONCE):
            some = pairs[start : start + _AT_ONCE]
            agreement = (signatures[by_age[some >> 32]] == signatures[by_age[some & 0xFFFFFFFF]]).mean(axis=1)
            near.append(some[agreement >= THRESHOLD])
        known = np.concatenate(near)
    known.sort()
    return (divmod(pair, 1 << 32) for pair in known.data)


def _delivered(view: View, shares: Mapping[str, float]) -> dict[str, _Sides]:
    """By snapshot, oldest first, the sides in its first delivery with these splits."""
    found: dict[str, _Sides] = {}
    for _, entry in view.refs_of(refs.EXPORT):
        if entry.get("held_out") == shares and (name := entry["snapshot"]) not in found:
            orders = (Order(view, view.object(entry["orders"][split])) for split in (TRAIN, *shares))
            sides = found[name] = {side: order.members for side, order in enumerate(orders)}
            sides[_LEFT_OUT] = view.members("snapshot", name) - union(sides.values())
    return found


def _settled(view: View, delivered: Iterable[_Sides], corrected: Corrected) -> _Sides:
    """The first side that each record was given, and each original through any version or correction of it."""
    found, done, whole = defaultdict[int, Members](Members), Members(), WholeGraph(view)
    for sides in delivered:
        for side, members in sides.items():
            behind = corrected.all_versions(documents.originals(view, whole.with_ancestors(members - done)))
            found[side] |= (members | behind) - done
            done |= members | behind
    return found


def _sides(
    view: View, members: Members, shares: Mapping[str, float], delivered: Iterable[_Sides], jobs: Jobs
) -> _Sides:
    import numpy as np

    ages, lots, kept, corrected = [], [], [], Corrected(view)
    settled, firsts = _settled(view, delivered, corrected), corrected.firsts(view.erased)

    def settled_side(*records: int) -> int:
        return next((side for at in records for side, of in settled.items() if at in of), _OPEN)

    with tempfile.TemporaryFile() as file:
        signed = mapper_for(jobs)(_signatures, view.parts(members))
        for parts, signatures in zip(view.parts(members), signed, strict=True):
            file.write(signatures)
            originals = _originals(view, members_of(parts))
            earliest = _originals(view, Members(firsts[at] for at, _ in originals.values() if at in firsts))
            rows = [earliest[firsts[at]] if at in firsts else (at, body) for at, body in originals.values()]
            ages.append(np.array([at for at, _ in rows], np.uint64))
            lots.append(np.array([_side(shares, body) for _, body in rows], np.int16))
            kept.append(np.array([settled_side(at, origin) for at, (origin, _) in originals.items()], np.int16))
        file.flush()
        is_open = (given := np.concatenate(kept)) == _OPEN
        by_age, first_open = np.lexsort((np.concatenate(ages), is_open)), len(members) - is_open.sum()
        sides, decided = np.where(is_open, np.concatenate(lots), given)[by_age], -1
        for later, earlier in _near_pairs(np.memmap(file, np.uint8, "r").reshape(len(members), -1), by_age):
            if later >= first_open and later != decided:
                sides[later], decided = sides[earlier], later
            elif sides[later] != sides[earlier] and (later >= first_open or sides[earlier] != _LEFT_OUT):
                sides[later] = _LEFT_OUT
    addresses = np.frombuffer(members.to_array(), np.uint64)[by_age]
    return {side: Members(addresses[sides == side].data) for side in range(_LEFT_OUT, len(shares) + 1)}


def plan_splits(
    view: View, frozen: Snapshot, seed: int | None, shares: Mapping[str, float] | None, jobs: Jobs = None
) -> dict[str, refs.Order]:
    """The order of training and of each held-out split. New shares make this read every document."""
    orders, shares = plan(view, frozen, seed), check_shares(shares)
    if not shares:
        return orders
    delivered = _delivered(view, shares)
    sides = delivered.get(frozen.name) or _sides(view, frozen.members - view.erased, shares, delivered.values(), jobs)
    numbered = [*enumerate(shares, 1), (_LEFT_OUT, "")]
    orders = plan(view, frozen, seed, {name: sides[side] for side, name in numbered})
    del orders[""]
    for name in (name for name, order in orders.items() if not order["layers"]):
        warnings.warn(f"no document of {frozen.name} falls in the split {name}", stacklevel=1)
    return orders
