"""Held-out splits. A document's side follows from what it was made from, so it stays as the corpus grows.

Its own *lot* is a hash of the split's name and its original's body. But a near copy of an earlier document takes that
one's side, and a near copy of documents on two sides is left out of all.
"""

import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from blake3 import blake3

from cas.core import refs
from cas.core.errors import InputError
from cas.core.index_keys import id_key
from cas.core.sets import Members
from cas.ingest.bodies import body_of
from cas.parallel.pool import Jobs, mapper_for
from cas.snapshots.order import TRAIN, plan
from cas.snapshots.sampling import has_tokens
from cas.snapshots.snapshot import Snapshot
from cas.store.view import Part, View, members_of, read_parts

# Stricter than `dedup`, with a lower threshold and narrower bands: here a false match costs nothing.
THRESHOLD, _BAND = 0.65, 4
_NEIGHBOURS, _AT_ONCE, _LARGEST_TEXT = 2, 1 << 16, 64 << 20
_LEFT_OUT = -1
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
    from cas.steps.dedup.sample import sample_of

    found, is_text = [], cache(has_tokens)
    for _, entry, segment in read_parts(parts):
        if is_text(entry.record["type"]) and entry.record["size"] <= _LARGEST_TEXT:
            text = body_of(segment, entry).decode(errors="replace")
            found.append(minhash.signature(text, sample_of(text, entry.record))[-minhash.SLOTS :])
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
        keys, documents = both >> 32, both & 0xFFFFFFFF
        later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        firsts = keys.searchsorted(keys[later])
        others = [firsts, *(np.maximum(later - back, firsts) for back in range(1, _NEIGHBOURS + 1))]
        pairs = np.setdiff1d(np.concatenate([documents[later] << 32 | documents[each] for each in others]), known)
        near = [known]
        for start in range(0, len(pairs), _AT_ONCE):
            some = pairs[start : start + _AT_ONCE]
            agreement = (signatures[by_age[some >> 32]] == signatures[by_age[some & 0xFFFFFFFF]]).mean(axis=1)
            near.append(some[agreement >= THRESHOLD])
        known = np.concatenate(near)
    known.sort()
    return (divmod(pair, 1 << 32) for pair in known.data)


def _sides(view: View, members: Members, shares: Mapping[str, float], jobs: Jobs) -> Any:
    """The side of each record, in order of address."""
    import numpy as np

    ages, lots = [], []
    with tempfile.TemporaryFile() as file:
        signed = mapper_for(jobs)(_signatures, view.parts(members))
        for parts, signatures in zip(view.parts(members), signed, strict=True):
            file.write(signatures)
            originals = _originals(view, members_of(parts)).values()
            ages.append(np.array([at for at, _ in originals], np.uint64))
            lots.append(np.array([_side(shares, body) for _, body in originals], np.int16))
        file.flush()
        by_age = np.concatenate(ages).argsort(kind="stable")
        sides, decided = np.concatenate(lots)[by_age], -1
        for later, earlier in _near_pairs(np.memmap(file, np.uint8, "r").reshape(len(members), -1), by_age):
            sides[later] = sides[earlier] if later != decided or sides[later] == sides[earlier] else _LEFT_OUT
            decided = later
    return sides[by_age.argsort()]


def plan_splits(
    view: View, frozen: Snapshot, seed: int | None, shares: Mapping[str, float] | None, jobs: Jobs = None
) -> dict[str, refs.Order]:
    """The order of training and of each held-out split. With shares, this reads every document."""
    orders, shares = plan(view, frozen, seed), check_shares(shares)
    if not shares:
        return orders
    import numpy as np

    members = frozen.members - view.erased
    sides, addresses = _sides(view, members, shares, jobs), np.frombuffer(members.to_array(), np.uint64)
    numbered = [*enumerate(shares, 1), (_LEFT_OUT, "")]
    orders = plan(view, frozen, seed, {name: Members(addresses[sides == side].data) for side, name in numbered})
    del orders[""]
    for name in (name for name, order in orders.items() if not order["layers"]):
        warnings.warn(f"no document of {frozen.name} falls in the split {name}", stacklevel=1)
    return orders
