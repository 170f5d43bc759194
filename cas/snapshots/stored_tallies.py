"""The tallies of the documents that a report covers, each counted once.

A whole snapshot costs nothing, since it keeps its tallies. Records are read only to split one: where snapshots
overlap, or where a run was delivered less than all of it.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import orjson

from cas.core import refs
from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError
from cas.core.ids import BlobId
from cas.core.media import modality
from cas.core.schema import check
from cas.core.sets import Members, union
from cas.recipes.lines import Lines
from cas.snapshots.grouping import Findings, findings_among, group_by_findings
from cas.snapshots.snapshot import Snapshot
from cas.snapshots.tally import TALLIED, CellKey, Hosts, count_records, mark
from cas.store import graph
from cas.store.erased_links import WholeGraph
from cas.store.state import State
from cas.store.twins import all_twins
from cas.store.view import View


@dataclass
class Tally:
    documents: Counter[CellKey] = field(default_factory=Counter)
    bytes: Counter[CellKey] = field(default_factory=Counter)
    apportioned: int = 0  # erased documents whose own size is lost, and which count at their group's mean
    # Documents and bytes by source and host: tables, or ids of notes that hold them, each with a sign of 1 or -1.
    hosts: list[tuple[int, BlobId | dict[str, Hosts]]] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        apportioned, hosts = self.apportioned + other.apportioned, self.hosts + other.hosts
        return Tally(self.documents + other.documents, self.bytes + other.bytes, apportioned, hosts)

    def __sub__(self, other: "Tally") -> "Tally":
        hosts = self.hosts + [(-sign, table) for sign, table in other.hosts]
        return Tally(self.documents - other.documents, self.bytes - other.bytes, self.apportioned, hosts)

    def host_rows(
        self, view: View, sources: Container[str], only: str | None = None, *, piece_bytes: int = 1 << 14
    ) -> Iterator[tuple[tuple[int, str], int, Hosts]]:
        """The host tables of these sources in pieces, as (table, sign, rows). `only` picks one modality."""
        for number, (sign, held) in enumerate(self.hosts if sources else ()):
            for key, rows in held.items() if isinstance(held, dict) else _noted_hosts(view, held, piece_bytes):
                source, _, kind = key.partition("/")
                if source in sources and only in (None, kind or "text"):
                    yield (number, key), sign, rows


def _noted_hosts(view: View, note: BlobId, piece_bytes: int) -> Iterator[tuple[str, Hosts]]:
    """A note's host tables, parsed in pieces: a million hosts at once take 300 MB and twice the time.

    `],` stands only between two rows: a host has a `]` only at its end, if it is an IPv6 address.
    """
    data, opening, start = view.blob(note) or b"", b"", 0
    try:
        while start < len(data):
            end = data.find(b"],", start + piece_bytes)
            piece, start = (data[start:], len(data)) if end < 0 else (data[start:end] + b"]}}}", end + 2)
            tables = orjson.loads(opening + piece)["hosts"]
            check(tables, dict[str, refs.HostTable])
            yield from tables.items()
            opening = b'{"hosts": {%b: {' % orjson.dumps(next(reversed(tables), ""))
    except MALFORMED as error:
        raise DamagedError(f"blobs/{note.hex()} is not a snapshot's tallies by host: tell its signer") from error


def tally(view: View, used: Sequence[tuple[Snapshot, Members]]) -> tuple[Members, Tally]:
    """The documents among these members of these snapshots, and their tallies. A later snapshot's findings count."""
    everything = union(members for _, members in used)
    left, counted, total = (
        everything - _superseded(view, [snapshot for snapshot, _ in used], everything),
        Members(),
        Tally(),
    )
    for snapshot, members in sorted(used, key=lambda each: -view.refs[refs.SNAPSHOT / each[0].name].commit):
        part, left = members & left, left - members
        if part := part - _made_anew(view, part, counted - members):
            total, counted = total + _part_of(view, snapshot, part), counted | part
    return counted, total


def _made_anew(view: View, members: Members, later: Members) -> Members:
    """The members whose document is among the `later` too, as another recipe or the other side of a join made it.

    A merged one stays, since the later may lack some of its parents.
    """
    if not (
        later and (doubtful := (graph.derived(view, members) | (members & all_twins(view))) - view.found("merged"))
    ):
        return Members()
    lines = Lines(view)
    return doubtful & lines.versions(later if len(later) < len(doubtful) else lines.versions(doubtful) & later)


def _superseded(view: View, snapshots: Sequence[Snapshot], members: Members) -> Members:
    """The members of which another snapshot holds a later version. Leaving them out counts each document once."""
    if len(snapshots) == 1:
        return Members()
    behind = union(view.unpack(view.object(each.content["sets"])["covered"]) - each.members for each in snapshots)
    earlier = behind & members
    # A snapshot also covers the duplicates that its members stand for, and those are separate documents.
    if not (earlier and behind.intersect(view.found("dropped"))):
        return earlier
    drops = (behind & view.found("dropped")) - view.erased
    return earlier - (graph.with_ancestors(view, drops) - graph.with_ancestors(view, graph.parents(view, members)))


def _part_of(view: View, snapshot: Snapshot, part: Members) -> Tally:
    """Tally part of a snapshot by reading it, or by reading the rest and subtracting, whichever is less work."""
    whole, rest = _stored(view, snapshot), snapshot.members - part
    if not rest:
        return whole
    then, readable = state_at(view, snapshot), part.isdisjoint(view.erased)
    if readable and (len(part) <= len(rest) or rest.intersect(view.erased)):
        return _read(view, then, part)
    others = _read(view, then, rest)
    if rest.isdisjoint(view.erased) and others.documents <= whole.documents:
        return whole - others
    live = _read(view, then, part)
    lost = _apportion(then, whole - others - live, part & view.erased)
    lost.hosts = _read(view, then, _parents_left(view, part)).hosts
    return live + lost


def stored_cells(cells: list[refs.Cell]) -> tuple[Counter[CellKey], Counter[CellKey]]:
    """Documents and bytes."""
    documents, sizes = Counter[CellKey](), Counter[CellKey]()
    for cell in cells:
        values = cast(Mapping[str, list[str]], cell)  # each signal is a field
        findings = tuple((signal, value) for signal in TALLIED for value in sorted(values.get(signal, ())))
        documents[findings, cell["type"], cell["month"]] += cell["documents"]
        sizes[findings, cell["type"], cell["month"]] += cell["bytes"]
    return documents, sizes


def _stored(view: View, snapshot: Snapshot) -> Tally:
    tallies = snapshot.tallies(view)
    kept = Tally(*stored_cells(tallies["cells"]), hosts=[(1, tallies["hosts"])])
    # Version 1 tallied all modalities together, and a merged document under its first parent's host.
    if snapshot.content["trie"]["normalisation"] == 1 and (
        snapshot.members.intersect(view.found("merged")) or any(modality(key[1]) != "text" for key in kept.documents)
    ):
        kept.hosts = _read(
            view, state_at(view, snapshot), snapshot.members | _parents_left(view, snapshot.members)
        ).hosts
    return kept


def _parents_left(view: View, members: Members) -> Members:
    """What is still held of the merged members that were erased. It stands for them, at its own size, by host."""
    if not (gone := members & view.erased & view.found("merged")):
        return Members()
    held = WholeGraph(view).with_ancestors(gone) - view.erased
    return held - graph.parents(view, held) - graph.with_ancestors(view, (members & view.found("merged")) - gone)


def _read(view: View, then: State, members: Members) -> Tally:
    counts = count_records(view, mark(then, members, members), 1)
    return Tally(counts.documents, counts.bytes, hosts=[(1, dict(counts.hosts))])


def state_at(view: View, snapshot: Snapshot) -> State:
    """The findings that the snapshot's tallies were taken under."""
    if snapshot.commit == view.head:
        return snapshot.within(view)
    state = State()
    state.scope = snapshot.within(view).scope if "states" in snapshot.content else None
    for commit in view.commits[: view.commits.index(snapshot.commit) + 1]:
        view.folder.fold(state, view.folder.commit(commit))
    return state


def _apportion(then: State, erased: Tally, wanted: Members) -> Tally:
    """Estimate `wanted`'s share of the tally of erased documents, by their findings, since their sizes are lost."""
    grouped = group_by_findings(wanted, findings_among(then, TALLIED, wanted))
    owed = {findings: len(members) for findings, members in grouped.items()}
    groups, found = Counter[Findings](), Tally()
    for (findings, _, _), documents in erased.documents.items():
        groups[findings] += documents
    found.apportioned = sum(number for findings, number in owed.items() if number < groups[findings])
    for key, documents in erased.documents.items():
        if taken := min(documents, owed.get(key[0], 0)):
            owed[key[0]] -= taken
            found.documents[key], found.bytes[key] = taken, erased.bytes[key] * taken // documents
    return found
