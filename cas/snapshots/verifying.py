"""Checks stored snapshots against their records, for `verify`.

One that is near a snapshot which has passed is checked by its difference from that one, so that a year of daily
snapshots does not cost 365 readings of the store.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cas.core.errors import DamagedError
from cas.core.sets import Members
from cas.core.urls import NORMALISATION_VERSION
from cas.parallel.pool import Jobs
from cas.snapshots.basis import nearest
from cas.snapshots.roster import Rows, check_roster
from cas.snapshots.snapshot import Snapshot
from cas.snapshots.tally import Counts, Marked, count_terms
from cas.store import bulk_graph, layers, tries
from cas.store.flat_tries import flat_matches, open_flat
from cas.store.layers import Layer
from cas.store.storage import remove_tree
from cas.store.view import View


class _Passed(NamedTuple):
    marked: Marked
    trie: tries.Trie
    totals: tuple[int, int]  # `without_url` and `bytes`, over the records that are not erased
    surplus: list[Layer]  # the keys that its trie has beyond those records'


_NOTHING = _Passed(Marked(Members(), Members(), {}), tries.EMPTY, (0, 0), [])


class SnapshotChecker:
    """`verified` are snapshots that passed earlier, and whose files are taken to be as they were."""

    def __init__(self, view: View, scratch: Path, jobs: Jobs, verified: Iterable[str] = ()) -> None:
        self._view, self._scratch, self._jobs = view, scratch, jobs
        self._shared = (view.folder.for_workers(scratch) if callable(jobs) else scratch) / "spools"
        self._verified = list(verified)
        self._passed: dict[str, tuple[tuple[int, int], list[Layer]]] = {}  # `totals` and `surplus`
        self._sound: set[bytes] = set()  # layers

    def _marked(self, frozen: Snapshot) -> Marked:
        return Marked(frozen.members, self._view.unpack(self._view.object(frozen.content["sets"])["covered"]), {})

    def _basis(self, frozen: Snapshot, rows: Rows) -> _Passed:
        view, shape = self._view, frozen.content["trie"]
        alike = "layers" in shape and shape["normalisation"] == NORMALISATION_VERSION
        if not (near := alike and nearest(view, frozen.members, [*self._verified, *self._passed])):
            return _NOTHING
        marked = self._marked(near)
        if near.name not in self._passed and marked.covered.intersect(view.erased):
            return _NOTHING  # only its other records can tell which keys were the erased ones'
        totals, surplus = self._passed.get(near.name, ((near.content["without_url"], near.content["bytes"]), []))
        rows.start_from(view, near.content, marked.members, marked.covered)
        stored = tries.open_trie(view.folder, near.content["trie"])
        self._sound.update(layer.id for layer in stored.layers)
        return _Passed(marked, stored, totals, surplus)

    def check(self, frozen: Snapshot) -> None:
        """Check its sets, roster, totals and trie. If some records are erased, the trie may have extra keys."""
        self._shared.mkdir()
        try:
            self._check(frozen)
        finally:
            remove_tree(self._shared)  # they are twice as large as a trie

    def _check(self, frozen: Snapshot) -> None:
        view, content, rows = self._view, frozen.content, Rows(self._jobs)
        marked, shape = self._marked(frozen), content["trie"]
        members = view.unpack(view.object(content["sets"])["members"])
        if members != frozen.members or len(members) != content["documents"]:
            raise DamagedError(f"the snapshot {frozen.name} does not have the members that it states")
        basis = self._basis(frozen, rows)
        self._check_lineage(frozen.name, marked, basis.marked.covered)
        rows.update(view, members, marked.covered)
        check_roster(view, content, rows)
        counts, keys, differing = Counts(), list[Layer](), marked.differing(basis.marked)
        count = partial(count_terms, tally_hosts=False, version=shape["normalisation"])
        for of, sign in ((marked, 1), (basis.marked, -1)):
            for _, _, term in count(view, of, [of.covered & differing], self._shared, self._jobs):
                counts.add(term.counts, sign)
                keys += [layer.times(sign) for layer in term.keys]
        whole = marked.covered.isdisjoint(view.erased)
        totals = basis.totals[0] + counts.without_url, basis.totals[1] + sum(counts.bytes.values())
        if whole and totals != (content["without_url"], content["bytes"]):
            raise DamagedError(f"the snapshot {frozen.name} states totals that its records do not give")
        if "layers" in shape:
            self._passed[frozen.name] = totals, self._check_layers(frozen, basis, keys, whole)
            return
        keys = tries.few_layers(keys, self._shared, self._jobs)
        mapper = tries.mapper_over([*keys, open_flat(view.folder.path, shape)], self._shared, self._jobs)
        if not flat_matches(view.folder.path, shape, keys, whole, mapper):
            raise DamagedError(f"tries/{shape['root'].hex()} does not match the records of the snapshot {frozen.name}")

    def _check_lineage(self, name: str, marked: Marked, closed: Members) -> None:
        """`closed` is known to hold the parents of all its records."""
        view, covered = self._view, marked.covered
        suspects = (covered - closed) | bulk_graph.children(view, closed - covered, covered, self._jobs)
        outside = (marked.members | bulk_graph.parents(view, suspects, self._jobs)) - covered
        # After a join, one id can have two addresses.
        if outside and not set(view.ids(outside)) <= set(view.ids(covered)):
            raise DamagedError(f"the snapshot {name} leaves some of its members' lineage out of its trie")

    def _check_layers(self, frozen: Snapshot, basis: _Passed, keys: list[Layer], whole: bool) -> list[Layer]:
        """`keys` is how its records differ from those of the basis. Returns its surplus."""
        shared, jobs = self._shared, self._jobs
        stored = tries.open_trie(self._view.folder, frozen.content["trie"])
        for layer in (each for each in stored.layers if each.id not in self._sound):
            layers.check_layer(layer, tries.mapper_over([layer], shared, jobs))
            self._sound.add(layer.id)
        change = layers.net([*stored.layers, *(layer.times(-1) for layer in basis.trie.layers)])
        rest = tries.few_layers([*basis.surplus, *change, *(layer.times(-1) for layer in keys)], shared, jobs)
        surplus = layers.merge(self._scratch, rest, tries.mapper_over(rest, shared, jobs))
        parts = (layers.read_layer(surplus.path, share) for share in layers.shares(layers.task_bits(surplus.size)))
        if (surplus.size and (whole or any(part.has_negative() for part in parts))) or tries.rehashed(
            basis.trie, stored.layers, change, stored.depth, shared, jobs
        ) != stored:
            names = ", ".join(f"tries/{layer.id.hex()}" for layer in stored.layers[-1:])
            raise DamagedError(f"{names or 'its trie'} does not match the records of the snapshot {frozen.name}")
        return [surplus]
