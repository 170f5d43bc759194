"""Keeps a snapshot's tallies and trie in step with its records, by reading only those that come, go or change.

Both are sums over records. An erased record cannot be read to take it away, so the piece that it was counted in is
taken away whole, and the rest of that piece is counted again.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cas.core import trie
from cas.core.sets import Members, union
from cas.parallel.pool import Jobs, mapper_for
from cas.snapshots.basis import Basis
from cas.snapshots.tally import Counts, Marked, Term, count_terms, sum_hosts
from cas.store import tries
from cas.store.layers import Layer, net
from cas.store.storage import Location
from cas.store.view import View

_HOST_FILES_PER_TASK = 32


@dataclass
class Piece:
    records: Members
    terms: list[Term]  # they add up to what those records count for


class Ledger:
    def __init__(self, scratch: Path, shared: Location, jobs: Jobs) -> None:
        self._scratch, self._shared, self._jobs = scratch, shared, jobs
        self.marked = Marked(Members(), Members(), {})
        self.counts, self.trie = Counts(), tries.EMPTY
        self._pieces: list[Piece] = []
        self._basis: tuple[Basis, Piece, Members] | None = None  # with its piece, and the records left out of that
        self._keys: list[Layer] = []  # what the trie lacks
        self._hosts = Counter[Location]()  # and the tallies: files, each with a sign

    def start_from(self, view: View, basis: Basis) -> None:
        gone, term = basis.term(view)
        self.marked, self.trie = basis.marked.without(gone), basis.trie
        self._keys, self._pieces = [layer.times(-1) for layer in self.trie.layers], [Piece(self.marked.covered, [term])]
        self._basis = basis, self._pieces[0], gone
        self._enter([term], 1)

    def _follow_erasures(self, view: View) -> None:
        """Take from the basis what has been erased since, if `losses/` has it."""
        if not self._basis or not self._basis[1].records.intersect(view.erased):
            return
        basis, piece, before = self._basis
        gone, term = basis.term(view)
        if before < gone and gone - before <= piece.records:
            self._enter(piece.terms[:1], -1)
            self._enter([term], 1)
            piece.terms[0], piece.records = term, piece.records - gone
            self.marked, self._basis = self.marked.without(gone - before), (basis, piece, gone)

    def _enter(self, terms: Iterable[Term], sign: int) -> None:
        for term in terms:
            self.counts.add(term.counts, sign * term.sign)
            self._keys += [layer.times(sign * term.sign) for layer in term.keys]
            if term.hosts:
                self._hosts[term.hosts] += sign * term.sign

    def _spoiled(self, view: View) -> list[Piece]:
        self._follow_erasures(view)
        erased = self.marked.covered & view.erased
        return [piece for piece in self._pieces if erased and piece.records.intersect(erased)]

    def cost(self, view: View, wanted: Marked) -> int:
        """About how many records `update` would read."""
        if trie.depth_for(len(wanted.covered)) != self.trie.depth:
            return len(wanted.covered)
        return sum(len(piece.records) for piece in self._spoiled(view)) + len(self.marked.differing(wanted))

    def update(self, view: View, wanted: Marked, *, tidy: bool = True) -> None:
        """If a record is erased meanwhile, this raises DamagedError, and keeps what it has done."""
        for piece in self._spoiled(view):
            self._enter(piece.terms, -1)
            self.marked, piece.records = self.marked.without(piece.records), Members()
        self._take_away(view, self.marked.differing(wanted) & self.marked.covered)
        self._add(view, wanted)
        files = [(path, sign) for path, sign in self._hosts.items() if sign]
        batches = [files[at : at + _HOST_FILES_PER_TASK] for at in range(0, len(files), _HOST_FILES_PER_TASK)]
        for tables in mapper_for(self._jobs if len(batches) > 1 else 1)(sum_hosts, batches):
            for key, hosts in tables.items():
                self.counts.add_hosts(key, hosts)
        self._hosts.clear()
        depth, change = trie.depth_for(len(wanted.covered)), net(self._keys)
        if change or depth != self.trie.depth:
            self.trie = tries.extended(self.trie, change, depth, self._scratch, self._shared, self._jobs, tidy=tidy)
        self._keys = []

    def _take_away(self, view: View, records: Members) -> None:
        touched = [piece for piece in self._pieces if records and piece.records.intersect(records)]
        sets, done = [piece.records & records for piece in touched], []
        try:
            for number, some, term in count_terms(view, self.marked, sets, self._shared, self._jobs):
                touched[number].records = touched[number].records - some
                touched[number].terms.append(term._replace(sign=-1))
                self._enter([term], -1)
                done.append(some)
        finally:
            self.marked = self.marked.without(union(done))

    def _add(self, view: View, wanted: Marked) -> None:
        lacking, done = wanted.covered - self.marked.covered, []
        try:
            for _, some, term in count_terms(view, wanted, [lacking], self._shared, self._jobs):
                self._pieces.append(Piece(some, [term]))
                self._enter([term], 1)
                done.append(some)
        finally:
            self.marked = wanted.without(lacking - union(done))
