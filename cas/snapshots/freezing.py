"""`snapshot`: freezes the members of a dataset that pass a policy, for a purpose.

It counts without the lock. Under the lock it judges again, and applies the difference if that is small. Otherwise it
lets go, and catches up first.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cas.core import refs
from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError
from cas.core.ids import ObjectId, TrieRoot
from cas.core.names import check_name
from cas.core.sets import Members
from cas.core.urls import NORMALISATION_VERSION
from cas.core.vocabulary import Signal
from cas.parallel.pool import Jobs
from cas.recipes.selections import standing_annotations
from cas.rights.policy import BUILT_IN, parse_policy, read_policy
from cas.rights.settings import DEFAULT_PURPOSE
from cas.snapshots.basis import find_basis
from cas.snapshots.choosing import Chooser, Selection
from cas.snapshots.covering import Coverer
from cas.snapshots.ledger import Ledger
from cas.snapshots.mix import Drawn, put_mix, read_mix
from cas.snapshots.roster import Rows
from cas.snapshots.sampling import BYTES_PER_TOKEN, Sampler, Tokenizer, has_tokens, load_tokenizer
from cas.snapshots.tally import Counts, count_records, mark
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.tries import Trie
from cas.store.view import View

_READ_UNDER_LOCK = 5_000  # records
_ROUNDS = 6  # after so many, it catches up under the lock, so that other writers cannot starve it
# A snapshot counts these findings over its whole dataset, for the reports' account of what was left out.
_COUNTED: tuple[Signal, ...] = ("robots", "robots_now", "tdm", "tdm_now", "response", "dropped")


@dataclass
class Frozen:
    id: str | None  # None in a dry run
    name: str
    documents: int
    bytes: int
    tokens: refs.Tokens
    withheld: dict[str, int]  # by the gate's reasons, "where" and "mix"
    remedies: dict[str, str]
    unit: str | None  # of the mix
    parts: list[Drawn]
    commit: str | None


class _Work:
    """What a snapshot stores about its records, for one selection after another."""

    def __init__(self, view: View, scratch: Path, jobs: Jobs, members: Members | None) -> None:
        """With `members`, it starts from the earlier snapshot that is nearest to them, if one is near and sound."""
        shared = view.folder.for_workers(scratch)
        self.ledger, self.coverer, self.rows = Ledger(scratch, shared, jobs), Coverer(jobs), Rows(jobs)
        self.roots, self.has_basis = list(view.roots), False
        with suppress(DamagedError, *MALFORMED):
            if members and (basis := find_basis(view, members, shared)):
                self.ledger.start_from(view, basis)
                self.coverer.last, self.has_basis = basis.covering, True
                if basis.covering:
                    self.rows.start_from(view, basis.snapshot.content, basis.marked.members, basis.marked.covered)

    def update(self, chosen: Selection, *, locked: bool = False, most: int | None = None) -> bool:
        """Returns False if that would take reading more than `most` records."""
        view, members = chosen.candidates.view, chosen.members
        if most is not None and len(members ^ self.ledger.marked.members) > most:
            return False
        marked = mark(view, members, self.coverer.covered_by(view, members))
        if most is not None and self.ledger.cost(view, marked) > most:
            return False
        self.ledger.update(view, marked, tidy=not locked)
        self.rows.update(view, members, marked.covered)
        return True


def _freeze(
    store: Store, chooser: Chooser, jobs: Jobs, put: Callable[[Transaction, Selection, _Work], Frozen]
) -> Frozen:
    work, rounds = None, 0
    with store.staging() as scratch:
        while True:
            view, rounds = store.writable_view(), rounds + 1
            work = work if work and view.keeps_addresses(work.roots) else None
            try:
                chosen = chooser.choose(view)
                work = work or _Work(view, scratch, jobs, chosen.members)
                work.roots = list(view.roots)
                work.update(chosen)
            except DamagedError:
                if store.view().erased == view.erased:  # so no record vanished while it was being read
                    if not (work and work.has_basis):
                        raise
                    work = _Work(view, scratch, jobs, None)
                    continue
                if rounds < _ROUNDS:
                    continue
            with store.transaction() as transaction:
                hurried = rounds < _ROUNDS
                if work and not transaction.keeps_addresses(work.roots):
                    work = None
                if hurried and not (work and chooser.is_quick(transaction)):
                    continue
                chosen = chooser.choose(transaction, redraw=False)
                work = work or _Work(transaction, scratch, jobs, chosen.members)
                if work.update(chosen, locked=True, most=_READ_UNDER_LOCK if hurried else None):
                    return put(transaction, chosen, work)


def snapshot(
    store: Store,
    name: str,
    *,
    dataset: str = "main",
    purpose: str = DEFAULT_PURPOSE,
    policy: str | Path = "default",
    where: str | None = None,
    mix: PathLike | Mapping[str, Any] | None = None,
    tokenizer: PathLike | Tokenizer | None = None,
    dry_run: bool = False,
    message: str | None = None,
    jobs: Jobs = None,
) -> Frozen:
    """Freeze what the policy admits. An empty snapshot is refused, with each reason and what would settle it.

    `where` is an SQL expression that documents must meet. `mix` is a TOML file or a mapping with its keys, and draws
    from those that do. `tokenizer` is a tokenizer.json, or a function of a text.
    """
    check_name("snapshot", name)
    toml, recipe = read_policy(policy), None if mix is None else read_mix(mix)
    rules = parse_policy(toml, policy)
    tokenizer_name, count_tokens = (None, None) if tokenizer is None else load_tokenizer(tokenizer)
    sampler = Sampler(recipe["seed"] if recipe else 0, count_tokens, jobs)
    chooser = Chooser(name, dataset, purpose, rules, where, recipe, sampler, count_tokens is not None, jobs)

    def describe(chosen: Selection, counts: Counts) -> Frozen:
        tokens = _estimate_tokens(counts) if chosen.tokens is None else chosen.tokens
        counted: refs.Tokens = {"count": tokens, "estimated": chosen.tokens is None, "tokenizer": tokenizer_name}
        if chosen.repeated:
            counted["repeated"] = chosen.repeated
        return Frozen(
            id=None,
            name=name,
            documents=len(chosen.members),
            bytes=sum(counts.bytes.values()),
            tokens=counted,
            withheld=_sizes(chosen.withheld),
            remedies=dict(chosen.candidates.advice.items()),
            unit=recipe["unit"] if recipe else None,
            parts=chosen.mixed.parts if chosen.mixed else [],
            commit=None,
        )

    def put(transaction: Transaction, chosen: Selection, work: _Work) -> Frozen:
        members, covered, counts = chosen.members, work.ledger.marked.covered, work.ledger.counts
        frozen = describe(chosen, counts)
        stored_policy: refs.StoredPolicy = {"name": str(policy) if policy in BUILT_IN else "custom", "toml": toml}
        content: refs.SnapshotContent = {
            "name": name,
            "dataset": dataset,
            "purpose": purpose,
            "policy": transaction.put_object(stored_policy),
            "head": transaction.head,
            "documents": frozen.documents,
            "bytes": frozen.bytes,
            "tokens": frozen.tokens,
            "without_url": counts.without_url,
            "trie": _put_trie(transaction, work.ledger.trie),
            "sets": _put_sets(transaction, chosen, covered),
            "tallies": _put_tallies(transaction, chosen, counts),
            "roster": work.rows.put(transaction),
        }
        _add_labels(transaction, content, list(chosen.candidates.datasets), covered)
        if recipe and chosen.mixed:
            content |= {"mix": put_mix(transaction, recipe, chosen.mixed), "seed": recipe["seed"]}
        if where is not None:
            content["where"] = transaction.put_note({"where": where})
            transaction.noted["where"] = where
        frozen.id = transaction.set_ref(refs.SNAPSHOT / name, content).hex()
        transaction.change_set("snapshot", name, add=members)
        chosen.candidates.record(transaction)
        said = f"Snapshot {name}: {len(members):,} documents for {purpose}"
        frozen.commit = transaction.commit("snapshot", message or said).hex()
        return frozen

    if not dry_run:
        return _freeze(store, chooser, jobs, put)
    chosen = chooser.choose(store.view())
    view = chosen.candidates.view
    return describe(chosen, count_records(view, mark(view, chosen.members, chosen.members), jobs, tally_hosts=False))


def _add_labels(transaction: Transaction, content: refs.SnapshotContent, datasets: list[str], covered: Members) -> None:
    """Name what labels its members today, since later work may label them otherwise."""
    claims = transaction.values("claim", covered).items()
    content["claims"] = transaction.put_object({value: transaction.pack(of) for value, of in claims if of})
    content["annotations"] = standing_annotations(transaction)
    content["states"] = {name: transaction.ref_id(refs.DATASET / name) for name in datasets}


def _sizes(sets: Mapping[str, Members]) -> dict[str, int]:
    return {name: len(members) for name, members in sets.items()}


def _estimate_tokens(counts: Counts) -> int:
    return sum(size for (_, media_type, _), size in counts.bytes.items() if has_tokens(media_type)) // BYTES_PER_TOKEN


def _put_trie(transaction: Transaction, built: Trie) -> refs.TrieShape:
    for layer in built.layers:
        if isinstance(layer.path, Path) and layer.path.parent.name != "tries":
            transaction.put_trie(TrieRoot(layer.id), layer.path)
    layers: refs.TrieLayers = {
        "layers": [TrieRoot(layer.id) for layer in built.layers],
        "groups": b"".join(built.groups),
    }
    shape: refs.TrieShape = {"root": built.root, "depth": built.depth, "normalisation": NORMALISATION_VERSION}
    return shape | {"layers": transaction.put_object(layers)}


def _put_sets(transaction: Transaction, chosen: Selection, covered: Members) -> ObjectId[refs.SnapshotSets]:
    sets: refs.SnapshotSets = {
        "members": transaction.pack(chosen.members),
        "covered": transaction.pack(covered),
        "withheld": {reason: transaction.pack(of) for reason, of in chosen.withheld.items()},
    }
    return transaction.put_object(sets)


def _put_tallies(transaction: Transaction, chosen: Selection, counts: Counts) -> ObjectId[refs.Tallies]:
    tallies: refs.Tallies = {
        "cells": counts.cells(),
        "hosts": transaction.put_note({"hosts": counts.hosts_json()}),
        "collected": len(chosen.candidates.members),
        "withheld": _sizes(chosen.withheld),
        "findings": _findings(transaction, chosen.candidates.members),
    }
    return transaction.put_object(tallies)


def _findings(view: View, members: Members) -> dict[str, dict[str, int]]:
    counted = {signal: {value: len(of & members) for value, of in view.values(signal).items()} for signal in _COUNTED}
    return {signal: {value: count for value, count in counts.items() if count} for signal, counts in counted.items()}
