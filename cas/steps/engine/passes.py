"""The driver's side of a pass: its outputs are taken into a commit, and inherit their parents' findings."""

import random
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from cas.core import refs, vocabulary
from cas.core.errors import InputError
from cas.core.names import MOST_SCORES
from cas.core.records import StepOrigin
from cas.core.sets import Members, address, by_segment, lift, span, union
from cas.core.vocabulary import Signal
from cas.parallel.pool import Jobs, mapper_for
from cas.recipes.links import Addresses, Links, addresses_of, members_at, places_in
from cas.recipes.results import new_result, step_id
from cas.recipes.reviews import COPYRIGHT
from cas.recipes.scores import Numbers, put_scores
from cas.rights import rules
from cas.rights.built_in_steps import BUILT_IN, still_through
from cas.rights.gate import Decision, rejected
from cas.rights.giving_way import unless_erased
from cas.steps.engine.outputs import Derived, Outputs, StepResult, step_object
from cas.store.staging import Workspace, restage
from cas.store.state import Verdict
from cas.store.transaction import Transaction
from cas.store.view import View

_NOT_INHERITED = {of.personal_signal for of in BUILT_IN.values() if not of.inherited}
# For each signal of levels, such as `pii`, the level that means "none found".
_NONE_FOUND: dict[Signal, str] = dict(of.levels for of in BUILT_IN.values() if of.levels)


def open_to_steps(view: View, decision: Decision) -> Members:
    """The documents that steps work on: those that pass the gate or only await review, so approval is enough."""
    withheld = union(of for reason, of in decision.reasons.items() if reason != "review")
    return decision.members - withheld - rejected(view)


def merge_partitions(view: View) -> list[Members]:
    """Documents may merge only if each of these sets has all of them or none.

    A merged document has all its parents' findings, so one parent's grant or licence would cover the others' text.
    """
    claims = (members for claim, members in view.values("claim").items() if claim not in ("unknown", "unneeded"))
    return [*view.values("grant").values(), view.found("license") | union(claims)]


class Taken(NamedTuple):
    """What a commit took of a pass's outputs."""

    result: refs.Result | None  # None if no input has an outcome
    failed: Members
    counts: StepResult  # without its commit


def take_outputs(
    transaction: Transaction, step: StepOrigin, outputs: Outputs, valid: Members, sampled: Members, jobs: Jobs
) -> Taken:
    """Add the new records, with what is true of them store-wide. What the step chose goes into its result.

    An input that is not `valid` is left out, with all that was made from it. `sampled` are inputs that await a reading.
    """
    name, version = step["step"], step_object(step["step"], step["version"], step["parameters"])
    identity = step_id(version).hex()
    segments, valid = _still_valid(transaction, outputs.segments, outputs.inputs & valid, jobs)
    unchanged, failed = outputs.unchanged & valid, outputs.failed & valid
    unless_erased(transaction, valid if outputs.scores else valid - unchanged - failed)
    found: defaultdict[Signal, defaultdict[Verdict, Members]] = defaultdict(lambda: defaultdict(Members))
    chosen = defaultdict[str, defaultdict[str, Members]](lambda: defaultdict(Members))
    new, links = _add_segments(transaction, [_as_new(transaction, each) for each in segments], found, chosen, jobs)
    for (signal, value, basis), members in outputs.findings.items():
        if _in_result(signal):
            chosen[signal][value] |= members & unchanged
        else:
            decided = transaction.found(vocabulary.MadeSignal(signal), "approved", "rejected")
            found[signal][value, basis] |= (members & unchanged) - (decided if value == "pending" else Members())
    for signal in _NONE_FOUND:
        if rescanned := union(found[signal].values()):
            for verdict, members in transaction.verdicts(signal).items():
                if _adds_up(signal, verdict):
                    found[signal][verdict] |= members & rescanned
    # Store-wide too, as a fact about the record: masking and takedowns ask whether a text went through a step.
    found[vocabulary.passed(name)] = defaultdict(Members, {(identity, "observed"): new | unchanged})
    for signal, verdicts in sorted(found.items()):
        transaction.record_finding(signal, verdicts)
    transaction.change_set("store", "derived", add=new)
    transaction.change_set("store", "survivors", add=outputs.survivors if new else Members())
    rules.enforce(transaction, new)
    result = None
    if inputs := valid - failed:
        transaction.put_object(step)
        kept = (new | unchanged) - transaction.found("dropped")
        sampled = (sampled & unchanged) | links.children_of(sampled - unchanged)
        chosen["review:sample"]["pending"] |= _sample(transaction, kept, sampled & kept, identity)
        result = new_result(transaction, version, inputs, new | unchanged, links, chosen)
        if columns := dict(_scores(outputs, inputs)):
            result["scores"] = put_scores(transaction, columns)
    dropped = {reason: count for reason, members in sorted(outputs.dropped.items()) if (count := len(members & valid))}
    changed, errors = len(outputs.changed & valid), dict(outputs.errors) if failed else {}
    counts = StepResult(name, len(valid), len(unchanged) + changed, changed, dropped, len(failed), errors, "")
    return Taken(result, failed, counts)


def _in_result(signal: str) -> bool:
    return vocabulary.is_chosen(signal) or signal == COPYRIGHT


def _scores(outputs: Outputs, inputs: Members) -> Iterator[tuple[str, tuple[Addresses, Numbers]]]:
    if len(outputs.scores) > MOST_SCORES:
        raise InputError(f"the step gave {len(outputs.scores):,} different scores: give at most {MOST_SCORES}")
    for name, (addresses, values) in outputs.scores.items():
        if (valid := places_in(addresses_of(inputs), np.asarray(addresses, np.uint64))[1]).any():
            yield name, (np.asarray(addresses, np.uint64)[valid], np.asarray(values)[valid])


def _adds_up(signal: Signal, verdict: Verdict) -> bool:
    """Whether a verdict stays beside a newer one of the same signal, which would otherwise replace it."""
    return signal in _NONE_FOUND and verdict[0] != _NONE_FOUND[signal]


def _sample(view: View, members: Members, sampled: Members, step: str) -> Members:
    """Top the pending sample up to one document in a hundred, rounded up; seeded by the step and history's length.

    What was approved before this step says nothing of its work, and so does not count.
    """
    fresh = members - sampled - view.found("review:sample", "approved", "rejected")
    wanted = -(-len(members) // 100) - len(sampled)
    ranks = random.Random(f"{step} {len(view.commits)}").sample(range(len(fresh)), min(max(0, wanted), len(fresh)))
    chosen, ordered, start = [], np.sort(np.array(ranks, np.int64)), 0
    for number, positions in by_segment(fresh) if ranks else ():  # all the addresses at once might not fit in memory
        first, stop = ordered.searchsorted([start, start + len(positions)])
        if stop > first:
            chosen.append(np.asarray(positions.to_array())[ordered[first:stop] - start] + np.uint64(address(number)))
        start += len(positions)
    return members_at(np.concatenate(chosen)) if chosen else Members()


def _still_valid(
    transaction: Transaction, segments: list[Derived], valid: Members, jobs: Jobs
) -> tuple[list[Derived], Members]:
    def families(each: Derived) -> Iterable[list[int]]:
        return ([first, *each.others.get(position, ())] for position, first in enumerate(each.parents))

    merges = [[each.parents[position], *others] for each in segments for position, others in each.others.items()]
    if lost_parents := [at for family in merges for at in family if at not in valid]:
        # A merge with an invalid parent is left out with all its parents, which may in turn invalidate other merges.
        valid, shared = valid.copy(), defaultdict(list)
        for family in merges:
            for at in family:
                shared[at].append(family)
        while lost_parents:
            for family in shared.pop(lost_parents.pop(), ()):
                lost_parents += family
                valid -= Members(family)
                family.clear()
    work, kept = partial(restage, Workspace(transaction.workers_scratch, transaction.secret)), []
    for each in segments:
        if not Members(each.parents).union(*map(Members, each.others.values())) <= valid:
            lost = BitMap(position for position, family in enumerate(families(each)) if not Members(family) <= valid)
            (staged,) = mapper_for(jobs)(work, [(each.staged, lost)])
            left = [family for position, family in enumerate(families(each)) if position not in lost]
            merged = {position: family[1:] for position, family in enumerate(left) if family[1:]}
            each = Derived(staged, array("Q", (family[0] for family in left)), merged)
        if each.parents:
            kept.append(each)
    return kept, valid


def _as_new(transaction: Transaction, derived: Derived) -> Derived:
    """A step can make the very segment that it made before, as when a merge was taken apart. `again` sets it apart."""
    if derived.staged.file.root not in transaction.numbers:
        return derived
    return derived._replace(staged=transaction.restage_anew(derived.staged, BitMap()) or derived.staged)


def _add_segments(
    transaction: Transaction,
    segments: list[Derived],
    found: defaultdict[Signal, defaultdict[Verdict, Members]],
    chosen: defaultdict[str, defaultdict[str, Members]],
    jobs: Jobs,
) -> tuple[Members, Links]:
    """Each new record gets its own findings, and its parents' for the other store-wide signals."""
    held = [
        (signal, verdict, members)
        for signal in transaction.signals()
        if signal not in _NOT_INHERITED
        for verdict, members in transaction.verdicts(signal).items()
        if not vocabulary.is_chosen(signal) or signal.startswith("step:") or verdict[0] in ("approved", "rejected")
    ]
    pairs = []
    new = Members()
    for number, each in zip(transaction.add_segments([each.staged for each in segments], jobs), segments, strict=True):
        whole = span(number, len(each.parents))
        parents = Members(each.parents).union(*map(Members, each.others.values()))
        markup = lift(number, each.staged.findings.get(("format", "markup", "observed"), BitMap()))
        new |= whole
        own: defaultdict[Signal, Members] = defaultdict(Members)
        for (signal, value, basis), positions in each.staged.findings.items():
            if _in_result(signal):
                chosen[signal][value] |= lift(number, positions)
            else:
                found[signal][value, basis] |= lift(number, positions)
            own[signal] |= lift(number, positions)
        merges = [(address(number, position), at) for position, others in each.others.items() for at in others]
        pairs.append((addresses_of(whole), np.asarray(each.parents, np.uint64)))
        pairs += [(np.array(merges, np.uint64)[:, 0], np.array(merges, np.uint64)[:, 1])] if merges else []
        for signal, verdict, members in held:
            # A merged document has been through a step, or been approved, only if all of it has.
            if signal.startswith("step:") or (signal.startswith("review:") and verdict[0] == "approved"):
                inheriting = whole - lift(number, _children(each, parents, parents - members))
                inheriting = still_through(signal, inheriting, markup)
            else:
                inheriting = lift(number, _children(each, parents, members))
            if inheriting := inheriting if _adds_up(signal, verdict) else inheriting - own[signal]:
                found[signal][verdict] |= inheriting
    return new, Links(pairs)


def _children(derived: Derived, parents: Members, members: Members) -> BitMap:
    """The positions of the records that have a parent among `members`."""
    if parents <= members:
        return BitMap(range(len(derived.parents)))
    inheriting = BitMap()
    if chosen := set(parents & members):
        inheriting.update(position for position, at in enumerate(derived.parents) if at in chosen)
        inheriting.update(position for position, others in derived.others.items() if not chosen.isdisjoint(others))
    return inheriting
