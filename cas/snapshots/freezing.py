"""`snapshot`: freezes the members of a dataset that pass a policy, for a purpose."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from cas.core import refs, trie
from cas.core.errors import RefusedError
from cas.core.ids import ObjectId
from cas.core.names import check_name
from cas.core.sets import Members
from cas.core.urls import NORMALISATION_VERSION
from cas.core.vocabulary import Reason, Signal
from cas.parallel.pool import Jobs, mapper_for
from cas.recipes.selections import standing_annotations
from cas.rights.gate import Decision
from cas.rights.policy import BUILT_IN, parse_policy, read_policy
from cas.rights.settings import DEFAULT_PURPOSE
from cas.snapshots.mix import Drawn, Mixed, choose, datasets_of, put_mix, read_mix
from cas.snapshots.pooling import Pool
from cas.snapshots.roster import put_roster
from cas.snapshots.sampling import BYTES_PER_TOKEN, Sampler, Tokenizer, has_tokens, load_tokenizer
from cas.snapshots.tally import Counts, count_records, covered_by
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.tries import build_trie
from cas.store.view import View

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


class _Selection(NamedTuple):
    candidates: Pool
    members: Members
    withheld: dict[str, Members]  # by first reason; what `where` and the mix left out is under those words
    advice: dict[Reason, str]
    mixed: Mixed | None
    tokens: int | None  # by the user's tokenizer
    repeated: int  # tokens that the mix's epochs add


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

    def select(view: View) -> _Selection:
        if made := view.ref(refs.SNAPSHOT / name):
            raise RefusedError(
                f"the snapshot {name} exists, complete with {made['documents']:,} documents, and a snapshot never"
                " moves: use it, even if the command that made it was cut short, or choose another name"
            )
        candidates = Pool(view, dataset, datasets_of(recipe, dataset), purpose, rules)
        decision, advice = candidates.decision, candidates.advice
        view = candidates.view
        if not decision.admitted:
            raise _empty(" and ".join(candidates.datasets), decision, advice)
        selected = decision.admitted if where is None else _selected(view, decision, where, jobs)
        mixed = choose(candidates, recipe, selected, sampler) if recipe else None
        members, withheld = (mixed.members if mixed else selected), dict[str, Members]()
        withheld.update(decision.by_first_reason().items())
        if unselected := decision.admitted - selected:
            withheld["where"] = unselected
        if undrawn := selected - members:
            withheld["mix"] = undrawn
        tokens = int(sampler.total(view, members, "tokens")) if count_tokens else None
        repeated = sum(int(sampler.total(view, of, "tokens") * times) for of, times in (mixed.repeats if mixed else ()))
        return _Selection(candidates, members, withheld, advice, mixed, tokens, repeated)

    def describe(chosen: _Selection, counts: Counts) -> Frozen:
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
            remedies=dict(chosen.advice.items()),
            unit=recipe["unit"] if recipe else None,
            parts=chosen.mixed.parts if chosen.mixed else [],
            commit=None,
        )

    view = store.view() if dry_run else store.writable_view()
    if dry_run:
        chosen = select(view)
        return describe(chosen, count_records(chosen.candidates.view, chosen.members, chosen.members, None, jobs))
    if recipe or count_tokens or where is not None:  # do long work before taking the lock: tokenizing can take hours
        select(view)
    with store.transaction() as transaction:
        chosen = select(transaction)
        members = chosen.members
        covered = covered_by(transaction, members)
        counts = count_records(chosen.candidates.view, members, covered, transaction.workers_scratch, jobs)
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
            "trie": _put_trie(transaction, covered, counts, jobs),
            "sets": _put_sets(transaction, chosen, covered),
            "tallies": _put_tallies(transaction, chosen, counts),
            "roster": put_roster(transaction, members, covered),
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


def _selected(view: View, decision: Decision, where: str, jobs: Jobs) -> Members:
    from cas.snapshots.selection import matching  # loads DuckDB

    if not (selected := matching(view, decision.admitted, where, decision.purpose, jobs)):
        raise RefusedError(
            f"the snapshot would be empty: --where is true for none of the {len(decision.admitted):,} documents that"
            " the policy admits. Try the expression with `prov ls --where`",
            withheld=dict(decision.withheld.items(), where=len(decision.admitted)),
            remedies={},
        )
    return selected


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


def _put_trie(transaction: Transaction, covered: Members, counts: Counts, jobs: Jobs) -> refs.TrieShape:
    depth = trie.depth_for(len(covered))
    root, path = build_trie(counts.keys, depth, transaction.scratch, mapper_for(jobs))
    transaction.put_trie(root, path)
    return {"root": root, "depth": depth, "normalisation": NORMALISATION_VERSION}


def _put_sets(transaction: Transaction, chosen: _Selection, covered: Members) -> ObjectId[refs.SnapshotSets]:
    sets: refs.SnapshotSets = {
        "members": transaction.pack(chosen.members),
        "covered": transaction.pack(covered),
        "withheld": {reason: transaction.pack(of) for reason, of in chosen.withheld.items()},
    }
    return transaction.put_object(sets)


def _put_tallies(transaction: Transaction, chosen: _Selection, counts: Counts) -> ObjectId[refs.Tallies]:
    tallies: refs.Tallies = {
        "cells": counts.cells(),
        "hosts": transaction.put_note({"hosts": orjson.dumps(counts.hosts)}),
        "collected": len(chosen.candidates.members),
        "withheld": _sizes(chosen.withheld),
        "findings": _findings(transaction, chosen.candidates.members),
    }
    return transaction.put_object(tallies)


def _findings(view: View, members: Members) -> dict[str, dict[str, int]]:
    counted = {signal: {value: len(of & members) for value, of in view.values(signal).items()} for signal in _COUNTED}
    return {signal: {value: count for value, count in counts.items() if count} for signal, counts in counted.items()}


def _empty(dataset: str, decision: Decision, advice: dict[Reason, str]) -> RefusedError:
    if not decision.members:
        return RefusedError(f"the dataset {dataset} is empty: run `prov add PATH`", withheld={}, remedies={})
    lines = (f"\n  {len(decision.reasons[reason]):,} {reason}: {remedy}" for reason, remedy in advice.items())
    message = f"the snapshot would be empty: all {len(decision.members):,} documents are withheld{''.join(lines)}"
    return RefusedError(message, withheld=decision.withheld, remedies=advice)
