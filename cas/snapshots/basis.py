"""The earlier snapshot that a new one starts from. It saves work and disk, and changes nothing that is stated."""

from collections import Counter

import orjson

from cas.core import refs
from cas.core.sets import Members
from cas.core.urls import NORMALISATION_VERSION
from cas.rights.redactor import ERASED
from cas.snapshots.covering import Covering
from cas.snapshots.grouping import Findings, group_by_findings
from cas.snapshots.losses import host_key, read_losses
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.snapshots.stored_tallies import stored_cells
from cas.snapshots.tally import TALLIED, Counts, Term, mark
from cas.store.layers import write_run
from cas.store.past import findings_at
from cas.store.storage import Location
from cas.store.storage.disk import unique_name
from cas.store.tries import open_trie
from cas.store.view import View

_CONSIDERED = 32  # of the newest snapshots


def nearest(view: View, members: Members, names: list[str]) -> Snapshot | None:
    """Of these snapshots, the one with layers that differs least from `members`, if it differs by less than half."""
    apart = {name: len(view.members("snapshot", name) ^ members) for name in reversed(names[-_CONSIDERED:])}
    for name in sorted(apart, key=apart.__getitem__):
        shape = view[refs.SNAPSHOT / name]["trie"]
        if 2 * apart[name] < len(members) and "layers" in shape and shape["normalisation"] == NORMALISATION_VERSION:
            return find_snapshot(view, name)
    return None


class Basis:
    def __init__(self, view: View, frozen: Snapshot, shared: Location) -> None:
        self.snapshot, self._shared, self.trie = frozen, shared, open_trie(view.folder, frozen.content["trie"])
        then = findings_at(view, frozen.content["head"], TALLIED.__contains__)  # which it tallied under
        then.scope = frozen.within(view).scope
        self.marked = mark(then, frozen.members, view.unpack(view.object(frozen.content["sets"])["covered"]))
        made = view.refs[refs.SNAPSHOT / frozen.name].commit
        since = [view.folder.commit(each) for each in view.commits[made:]]
        self._is_signed = since[0].signed.signer in view.authority.keys
        covering = Covering(frozen.members, self.marked.covered, sum(at <= made for at in view.segment_commits))
        # After a join, a record may have a second address.
        self.covering = None if any("joins" in commit.content for commit in since) else covering

    def is_sound(self, view: View) -> bool:
        """Whether its signer is still listed, and its tallies fit the findings that we would subtract them by."""
        stated = Counter[Findings]()
        for (findings, _, _), documents in stored_cells(self.snapshot.tallies(view)["cells"])[0].items():
            stated[findings] += documents
        groups = group_by_findings(self.marked.members, self.marked.findings.items())
        return self._is_signed and stated == {findings: len(of) for findings, of in groups.items()}

    def term(self, view: View) -> tuple[Members, Term]:
        """What it counts for without some records, which are the erased ones if `losses/` knows them."""
        tallies, lost = self.snapshot.tallies(view), read_losses(view, self.snapshot)
        counts = Counts(*stored_cells(tallies["cells"]), without_url=self.snapshot.content["without_url"])
        tables, keys = orjson.loads(view.blob(tallies["hosts"]) or b"")["hosts"], self.trie.layers
        gone = lost.marked.covered
        if gone and not lost.marked.differing(self.marked.without(self.marked.covered - gone)):
            for key, hosts in tables.items():
                hosts.pop(ERASED, None)  # an erasure adds up the hosts that it empties under that name
                less = lost.counts.hosts.pop(key, {})
                counts.add_hosts(key, {host: less[name] for host in hosts if (name := host_key(host)) in less}, -1)
            lost.counts.hosts.clear()
            counts.add(lost.counts, -1)
            keys = [*keys, write_run(self._shared, lost.keys).times(-1)]
        else:
            gone = Members()
        (path := self._shared / unique_name()).write_bytes(orjson.dumps(tables))
        return gone, Term(counts, keys, path)


def find_basis(view: View, members: Members, shared: Location) -> Basis | None:
    frozen = nearest(view, members, view.ref_names(refs.SNAPSHOT))
    return basis if frozen and (basis := Basis(view, frozen, shared)).is_sound(view) else None
