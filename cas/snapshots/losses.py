"""`losses/`: a cache of what a snapshot's erased records counted for, so that the next need not read all the rest.

An erasure writes it while it can still read them. It holds one sum for each snapshot, with hosts as trie keys. Anyone
could work that sum out, as the snapshot's tallies and keys less those of the records that are left.
"""

from array import array
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cas.core import refs, trie
from cas.core.encoding import MALFORMED, blob_id, decode, encode
from cas.core.errors import DamagedError
from cas.core.sets import Members
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.snapshots.stored_tallies import stored_cells
from cas.snapshots.tally import Counts, Hosts, Marked, count_terms, mark, sum_hosts
from cas.store.layers import Run, read_layer, shares, summed
from cas.store.storage.disk import replace_file
from cas.store.transaction import Transaction
from cas.store.view import View

_MOST = 2_000_000  # records, since their keys are held in memory
_CONSIDERED = 8  # of the newest snapshots


class Lost(NamedTuple):
    marked: Marked
    counts: Counts
    keys: Run


def host_key(host: str) -> str:
    return trie.name_key("domain", host).hex()


def _path(view: View, frozen: Snapshot) -> Path:
    return view.folder.path / "losses" / frozen.id.hex()


def read_losses(view: View, frozen: Snapshot) -> Lost:
    """Nothing, if the file is missing or damaged."""
    with suppress(OSError, DamagedError, *MALFORMED):
        data = view.folder.read_file(f"losses/{frozen.id.hex()}")
        if blob_id(frozen.id + data[32:]) == data[:32]:
            kept = decode(data[32:], "losses")
            findings = {(signal, value): view.unpack(of) for signal, value, of in kept["findings"]}
            counts = Counts(*stored_cells(kept["cells"]), without_url=kept["without_url"])
            counts.hosts.update(kept["hosts"])
            marked = Marked(view.unpack(kept["members"]), view.unpack(kept["covered"]), findings)
            return Lost(marked, counts, Run(kept["keys"], array("q", kept["counts"])))
    return Lost(Marked(Members(), Members(), {}), Counts(), Run(b"", array("q")))


def _by_key(hosts: Hosts) -> Hosts:
    return {host_key(host): row for host, row in hosts.items()}


def _extend(transaction: Transaction, frozen: Snapshot, doomed: Members) -> None:
    stored = transaction.outline(frozen.content["sets"])["covered"]
    covered = transaction.unpack_among(stored, doomed | transaction.erased)
    (before, counts, keys), view = read_losses(transaction, frozen), frozen.within(transaction)
    records = (doomed & covered) - before.covered
    lost = before.covered | records
    if not records or not covered & view.erased <= lost or len(lost) > min(_MOST, frozen.content["documents"] // 2):
        return
    marked, runs, more = mark(view, view.members("snapshot", frozen.name, records), records), [(keys, 1)], Counts()
    terms = [term for _, _, term in count_terms(view, marked, [records], transaction.scratch, 1)]
    for term in terms:
        more.add(term.counts)
        runs += [(read_layer(layer.path, shares(0)[0]), 1) for layer in term.keys]
    for key, hosts in (*more.hosts.items(), *sum_hosts([(term.hosts, 1) for term in terms if term.hosts]).items()):
        counts.add_hosts(key, _by_key(hosts))
    more.hosts.clear()
    counts.add(more)
    findings = {
        finding: before.findings.get(finding, Members()) | marked.findings.get(finding, Members())
        for finding in before.findings | marked.findings
    }
    keys = summed(runs)
    data = encode(
        {
            "members": transaction.pack(before.members | marked.members),
            "covered": transaction.pack(lost),
            "findings": [[*finding, transaction.pack(of)] for finding, of in findings.items()],
            "cells": counts.cells(),
            "hosts": dict(counts.hosts),
            "without_url": counts.without_url,
            "keys": keys.keys,
            "counts": keys.counts.tobytes(),
        }
    )
    _path(view, frozen).parent.mkdir(exist_ok=True)
    replace_file(_path(view, frozen), blob_id(frozen.id + data) + data, transaction.scratch)


def note_losses(transaction: Transaction, doomed: Members) -> None:
    """Call before erasing. It serves the newest snapshot and the largest of the recent ones, as the likeliest bases."""
    names = transaction.ref_names(refs.SNAPSHOT)[-_CONSIDERED:][::-1] if doomed else []
    with suppress(OSError, DamagedError, *MALFORMED):  # a cache never stands in an erasure's way
        stated = {name: transaction[refs.SNAPSHOT / name] for name in names}
        sizes = Counter({name: each["documents"] for name, each in stated.items() if "layers" in each["trie"]})
        chosen = [
            find_snapshot(transaction, name, members=False) for name in {*list(sizes)[:1], *dict(sizes.most_common(1))}
        ]
        for frozen in chosen:
            _extend(transaction, frozen, doomed)
        for path in (transaction.folder.path / "losses").iterdir() if chosen else ():
            if path not in [_path(transaction, frozen) for frozen in chosen]:
                path.unlink()
