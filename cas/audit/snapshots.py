"""Snapshots: the members of a dataset that passed a policy, for a purpose. A snapshot never moves."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cas.core import trie
from cas.core.encoding import Object
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.names import check_name
from cas.core.sets import Members
from cas.core.urls import NORMALISATION_VERSION
from cas.rights.gate import Decision, decide, remedies
from cas.rights.policy import BUILT_IN, Policy, parse_policy, read_policy
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.stand_ins import membership
from cas.store.pool import Jobs, mapper_for
from cas.store.store import Store
from cas.store.view import View, is_hex_id

_FUNNEL = ("robots", "robots_now", "tdm", "tdm_now", "response", "dropped")


class Snapshot(NamedTuple):
    name: str
    id: bytes
    commit: bytes
    content: Object  # small, since proofs carry it; it names its sets and tallies by id
    members: Members

    def policy(self, view: View) -> Policy:
        return parse_policy(view.object(self.content["policy"])["toml"])

    def tallies(self, view: View) -> Object:
        return view.object(self.content["tallies"])

    def is_raw(self, view: View) -> bool:
        """Whether it may hold personal data that was never masked."""
        return "pii" not in self.policy(view).steps

    def decide(self, view: View) -> Decision:
        """The gate today, under the snapshot's own policy and purpose."""
        return decide(view, self.members, self.policy(view), self.content["purpose"])


@dataclass
class Frozen:
    id: str | None  # None in a dry run
    name: str
    documents: int
    bytes: int
    withheld: dict[str, int]
    remedies: dict[str, str]
    commit: str | None


def find_snapshot(view: View, name: str) -> Snapshot:
    """By name, or by an id that may be abbreviated."""
    names = view.ref_names("snapshot")
    by_id = [each for each in names if is_hex_id(name) and view.refs[f"snapshot/{each}"].object.hex().startswith(name)]
    if name not in names and len(by_id) != 1:
        remedy = f"choose from {', '.join(names[-10:])}" if names else "make one with `prov snapshot NAME`"
        raise InputError(f"there is no snapshot {name!r}: {remedy}")
    name = name if name in names else by_id[0]
    ref = view.refs[f"snapshot/{name}"]
    return Snapshot(name, ref.object, view.commits[ref.commit], view.object(ref.object), view.members("snapshot", name))


def snapshots_holding(view: View, members: Members) -> list[str]:
    return [name for name in view.ref_names("snapshot") if view.members("snapshot", name).intersect(members)]


def snapshot(
    store: Store,
    name: str,
    *,
    dataset: str = "main",
    purpose: str = DEFAULT_PURPOSE,
    policy: str | Path = "default",
    dry_run: bool = False,
    message: str | None = None,
    jobs: Jobs = None,
) -> Frozen:
    """Freeze what the policy admits. An empty snapshot is refused, with each reason and what would settle it."""
    from cas.audit.census import covered_by, take_census
    from cas.store.tries import build_trie

    check_name("snapshot", name)
    toml = read_policy(policy)
    rules = parse_policy(toml, policy)
    with store.transaction() as transaction:
        if transaction.ref(f"snapshot/{name}"):
            raise RefusedError(f"the snapshot {name} exists, and a snapshot never moves: choose another name")
        candidates = membership(transaction, dataset, purpose)
        decision = decide(transaction, candidates.members, rules, purpose)
        members, advice = decision.admitted, remedies(transaction, decision, rules)
        if not members:
            raise _empty(dataset, decision, advice)
        covered = covered_by(transaction, members)
        census = take_census(transaction, members, covered, transaction.scratch, jobs)
        size = sum(census.bytes.values())
        if dry_run:
            return Frozen(None, name, len(members), size, decision.withheld, advice, None)
        depth = trie.depth_for(len(covered))
        root, path = build_trie(census.keys, depth, transaction.scratch, mapper_for(jobs))
        transaction.put_trie(root, path)
        tallies = {
            "cells": census.cells(),
            "hosts": transaction.put_note({"hosts": census.hosts}),
            "collected": len(decision.members),
            "withheld": decision.withheld,
            "findings": _findings(transaction, decision.members),
        }
        content = {
            "name": name,
            "dataset": dataset,
            "purpose": purpose,
            "policy": transaction.put_object({"name": str(policy) if policy in BUILT_IN else "custom", "toml": toml}),
            "head": transaction.head,
            "documents": len(members),
            "bytes": size,
            "without_url": census.without_url,
            "sets": transaction.put_object(
                {"members": transaction.pack(members), "covered": transaction.pack(covered)}
            ),
            "tallies": transaction.put_object(tallies),
            "trie": {"root": root, "depth": depth, "normalisation": NORMALISATION_VERSION},
        }
        identity = transaction.set_ref(f"snapshot/{name}", content)
        transaction.change_set("snapshot", name, add=members)
        candidates.record(transaction)
        commit = transaction.commit("snapshot", message or f"Snapshot {name}: {len(members):,} documents for {purpose}")
    return Frozen(identity.hex(), name, len(members), size, decision.withheld, advice, commit.hex())


def _findings(view: View, members: Members) -> dict[str, dict[str, int]]:
    counted = {signal: {value: len(of & members) for value, of in view.values(signal).items()} for signal in _FUNNEL}
    return {signal: {value: count for value, count in counts.items() if count} for signal, counts in counted.items()}


def _empty(dataset: str, decision: Decision, advice: dict[str, str]) -> RefusedError:
    if not decision.members:
        return RefusedError(f"the dataset {dataset} is empty: run `prov add PATH`", withheld={}, remedies={})
    lines = (f"\n  {len(decision.reasons[reason]):,} {reason}: {remedy}" for reason, remedy in advice.items())
    message = f"the snapshot would be empty: all {len(decision.members):,} documents are withheld{''.join(lines)}"
    return RefusedError(message, withheld=decision.withheld, remedies=advice)


def check_snapshot(view: View, frozen: Snapshot, folder: Path, jobs: Jobs) -> None:
    """Rebuild the trie from the records. Erased ones can give no keys, so then the stored keys may be more."""
    import filecmp

    from cas.audit.census import take_census
    from cas.store import graph
    from cas.store.tries import build_trie, stored_keys

    content, sets = frozen.content, view.object(frozen.content["sets"])
    members, covered = view.unpack(sets["members"]), view.unpack(sets["covered"])
    if members != frozen.members or len(members) != content["documents"]:
        raise DamagedError(f"the snapshot {frozen.name} does not have the members that it states")
    if not members | graph.parents(view, covered) <= covered:
        raise DamagedError(f"the snapshot {frozen.name} leaves some of its members' lineage out of its trie")
    stored = stored_keys(view.folder.path, content["trie"]["root"], content["trie"]["depth"])
    census, whole = take_census(view, members, covered, folder, jobs), covered.isdisjoint(view.erased)
    if whole and (census.without_url, sum(census.bytes.values())) != (content["without_url"], content["bytes"]):
        raise DamagedError(f"the snapshot {frozen.name} states totals that its records do not give")
    root, path = build_trie(
        [*census.keys, *([] if whole else [stored])], content["trie"]["depth"], folder, mapper_for(jobs)
    )
    if root != content["trie"]["root"] or not filecmp.cmp(path, stored[0], shallow=False):
        raise DamagedError(
            f"tries/{content['trie']['root'].hex()} does not match the records of the snapshot {frozen.name}"
        )
