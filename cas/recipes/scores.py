"""Scores: numbers about documents, from a step or an annotation. They lie in loose blobs, which an erasure rewrites."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cas.core import refs
from cas.core.encoding import encode, object_id
from cas.core.errors import DamagedError
from cas.core.ids import BlobId, ObjectId
from cas.core.sets import Members, union
from cas.recipes.links import Addresses, addresses_of, members_at, places_in
from cas.recipes.results import links_to
from cas.recipes.selections import standing_annotations
from cas.store import graph
from cas.store.scope import Scope, Scored
from cas.store.transaction import Transaction
from cas.store.view import View

Numbers = NDArray[np.float64]  # NaN where there is no score
_SALT = 16  # bytes
_PER_BLOB = 1 << 20  # so that an erasure rewrites at most 8 MB for each score of a document


def _blob(values: Numbers) -> bytes:
    return os.urandom(_SALT) + values.astype("<f8").tobytes()


def put_scores(transaction: Transaction, columns: Mapping[str, tuple[Addresses, Numbers]]) -> ObjectId[refs.Scores]:
    """Each column's addresses are distinct."""

    def chunks(addresses: Addresses, values: Numbers) -> Iterator[refs.ScoreChunk]:
        order = np.argsort(addresses, kind="stable")
        for start in range(0, len(order), _PER_BLOB):
            some = order[start : start + _PER_BLOB]
            members = members_at(addresses[some])
            yield {"set": transaction.pack(members), "values": transaction.put_blob(_blob(values[some]))}

    content: refs.Scores = {"columns": {name: list(chunks(*column)) for name, column in columns.items()}}
    return transaction.set_ref(refs.SCORES / object_id(encode(content))[:12].hex(), content)


def _addresses(view: View, chunk: refs.ScoreChunk) -> Addresses:
    """In the order of the stored set, which a join may have made different from that of the addresses."""
    return np.concatenate([addresses_of(view.unpack([each])) for each in chunk["set"]] or [addresses_of(Members())])


def _values(view: View, chunk: refs.ScoreChunk, length: int) -> Numbers:
    if (data := view.blob(chunk["values"])) is None:
        return np.full(length, np.nan)
    if len(data) != _SALT + 8 * length:
        raise DamagedError(f"blobs/{chunk['values'].hex()} does not hold one score a record: tell its signer")
    return np.frombuffer(data, "<f8", offset=_SALT)


def without_scores(transaction: Transaction, erased: Members) -> dict[BlobId, BlobId | None]:
    """Put a copy of each blob that holds a score of these records, without it; returns the copies by their blobs."""
    copies: dict[BlobId, BlobId | None] = {}
    gone = addresses_of(erased)
    for _, scores in transaction.refs_of(refs.SCORES):
        for chunk in (chunk for column in scores["columns"].values() for chunk in column):
            if (blob := transaction.last_copy(chunk["values"])) and erased.intersect(transaction.unpack(chunk["set"])):
                addresses = _addresses(transaction, chunk)
                values, hit = _values(transaction, chunk, len(addresses)), places_in(gone, addresses)[1]
                if not np.isnan(values[hit]).all():
                    copies[blob] = transaction.put_blob(_blob(np.where(hit, np.nan, values)))
    return copies


def makers(view: View) -> dict[str, list[Scored]]:
    """Each score's name, with what gives it values here. Where two have a value for a document, the later counts.

    A name that has several makers is also there as NAME@MAKER for each. A snapshot keeps the values that it was made
    with, so a later annotation can give it only new names.
    """
    scope, standing = view.scope or Scope({}), standing_annotations(view)
    own = standing if scope.annotations is None else scope.annotations

    def by_name(steps: list[Scored], annotations: list[str]) -> dict[str, list[Scored]]:
        found = defaultdict[str, list[Scored]](list)
        stated = (view[refs.ANNOTATION / name] for name in annotations)
        for scored in (*steps, *(Scored(each["name"], each["scores"]) for each in stated)):
            for name in view.object(scored.scores)["columns"]:
                found[name].append(scored)
        return found

    found = by_name([], [name for name in standing if name not in own]) | by_name([*scope.scores], [*own])
    for name, several in list(found.items()):
        if len({each.maker for each in several}) > 1:
            for each in several:
                found.setdefault(f"{name}@{each.maker}", []).append(each)
    return dict(found)


def _mask(addresses: Addresses, members: Members, some: Members) -> NDArray[np.bool_]:
    """Which of `members`, whose addresses those are, are among `some`. It searches for the fewer."""
    inside, outside = members & some, members - some
    mask = np.full(len(addresses), len(outside) < len(inside))
    mask[np.searchsorted(addresses, addresses_of(min(inside, outside, key=len)))] ^= True
    return mask


class ScoreReader:
    """Scores for some records. One without a score of its own has that of the record that it was made from."""

    def __init__(self, view: View, members: Members, addresses: Addresses) -> None:
        self._view, self._members, self._addresses = view, members, addresses

    @cached_property
    def _ancestors(self) -> tuple[NDArray[np.intp], list[Addresses]]:
        """The rows of the derived records; and their parents, those records' parents and so on."""
        derived = self._members & graph.derived(self._view)
        levels = [addresses_of(derived)]
        while derived and not np.array_equal(
            parents := links_to(self._view, derived).first_parents(levels[-1]), levels[-1]
        ):
            levels.append(parents)
            derived = members_at(parents) & graph.derived(self._view)
        return np.searchsorted(self._addresses, levels[0]), levels[1:]

    def _stored(self, name: str, scored: Scored) -> tuple[Members, Addresses, Numbers]:
        if not (chunks := self._view.object(scored.scores)["columns"][name]):
            return Members(), addresses_of(Members()), np.empty(0)
        pieces = [_addresses(self._view, chunk) for chunk in chunks]
        values = np.concatenate([_values(self._view, *pair) for pair in zip(chunks, map(len, pieces), strict=True)])
        members, addresses = union(self._view.unpack(chunk["set"]) for chunk in chunks), np.concatenate(pieces)
        if len(addresses) != len(members):
            raise DamagedError(f"objects/{scored.scores.hex()} is malformed: it scores a record twice; tell its signer")
        if (addresses[1:] < addresses[:-1]).any():
            order = np.argsort(addresses)
            addresses, values = addresses[order], values[order]
        if scored.among and not members <= (among := scored.among()):
            values[~_mask(addresses, members, among)] = np.nan
        return members, addresses, values

    def column(self, name: str, several: list[Scored]) -> Numbers:
        """Where two makers give a value, the later one's."""
        column = np.empty(0)
        for scored in several:
            members, addresses, values = self._stored(name.partition("@")[0], scored)
            found = np.full(len(self._members), np.nan)
            found[_mask(self._addresses, self._members, members)] = values[_mask(addresses, members, self._members)]
            rows, levels = self._ancestors if not self._members <= members else (np.empty(0, np.intp), [])
            for level in levels:
                places, held = places_in(addresses, level)
                held &= np.isnan(found[rows])
                found[rows[held]] = values[places[held]]
            column = np.where(np.isnan(found), column, found) if len(column) else found
        removed = self._members & self._view.members("store", "removed")
        column[np.searchsorted(self._addresses, addresses_of(removed))] = np.nan
        return column
