"""A step's results as records: written by a worker, then signed in by the coordinator with their parents' findings."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import orjson
from pyroaring import BitMap

from cas.core.encoding import Object, encode, object_id
from cas.core.media import CHAT, HTML, TEXT, looks_like_html
from cas.core.sets import Members, lift, span, union
from cas.ingest.bodies import body_of
from cas.rights import rules
from cas.rights.gate import Decision, been_through, decide
from cas.steps.base import Document, Drop, Keep
from cas.store.cache import in_batches
from cas.store.pool import Jobs, mapper_for
from cas.store.segment import MAX_RECORDS, Entry, Segment
from cas.store.staging import Label, Staged, Stager, Workspace, restage
from cas.store.state import Verdict
from cas.store.transaction import Transaction
from cas.store.view import View

_INHERITED_FIELDS = ("url", "time", "subject")
_CHARSET = re.compile(r"charset\s*=\s*[\"']?([\w.:-]+)", re.I)
_TAGS = re.compile(rb"</(?:p|div|body|html|span|a|li|td|script)>", re.I)
_WORD = re.compile(r"[\w .:-]{1,40}")
_SCANS = ("step:pii", "reidentification")  # a scan says nothing of text that is written after it
_GATE_SIGNALS = re.compile(r"(robots|tdm)(_now)?|source|origin|claim|grant|added|role|format|dropped|response|step:.*")

Parent = tuple[int, Entry]


def step_object(name: str, version: str, parameters: object, dataset: str) -> Object:
    return {"step": name, "version": version, "parameters": parameters, "dataset": dataset}


def step_id(step: Object) -> bytes:
    return object_id(encode(step))


def open_to_steps(decision: Decision) -> Members:
    """What passes the gate. A document that awaits review goes on too, so that approving it is enough."""
    return decision.members - union(of for reason, of in decision.reasons.items() if reason != "review")


def as_document(segment: Segment, entry: Entry, *, personal: bool = False, licensed: bool = False) -> Document:
    record = entry.record
    declared = (value for name, value in record.get("headers", ()) if name.lower() == "content-type")
    charset = _CHARSET.search(next(declared, ""))
    metadata = orjson.loads(record["meta"]) if "meta" in record else {}
    body = body_of(segment, entry)
    return Document(
        entry.id.hex(),
        body,
        record["type"],
        record.get("url"),
        charset[1] if charset else None,
        metadata,
        personal,
        licensed,
    )


class Derived(NamedTuple):
    staged: Staged
    parents: "array[int]"  # the address of each record's first parent
    others: dict[int, list[int]]  # the further parents of merged documents, by position


@dataclass
class Outputs:
    """Every input is in exactly one of `unchanged`, `changed`, `dropped` and `failed`."""

    unchanged: Members = field(default_factory=Members)
    changed: Members = field(default_factory=Members)
    dropped: dict[str, Members] = field(default_factory=dict)
    failed: Members = field(default_factory=Members)
    errors: Counter[str] = field(default_factory=Counter)
    segments: list[Derived] = field(default_factory=list)
    labels: dict[Label, Members] = field(default_factory=dict)  # findings on unchanged documents

    @property
    def inputs(self) -> Members:
        return union((self.unchanged, self.changed, self.failed, *self.dropped.values()))

    def fail(self, at: int, why: str) -> None:
        self.failed.add(at)
        self.errors[why if why in self.errors or len(self.errors) < 10 else "other errors"] += 1

    def update(self, other: "Outputs") -> None:
        self.unchanged |= other.unchanged
        self.changed |= other.changed
        self.failed |= other.failed
        self.errors.update(other.errors)
        self.segments += other.segments
        for reason, members in other.dropped.items():
            self.dropped[reason] = self.dropped.get(reason, Members()) | members
        for label, members in other.labels.items():
            self.labels[label] = self.labels.get(label, Members()) | members


class OutputWriter:
    """Takes each input's outcome in a worker; leaving the block completes `outputs`."""

    def __init__(self, workspace: Workspace, step: Object) -> None:
        self.outputs = Outputs()
        self._workspace, self._name, self._origin = workspace, step["step"], step_id(step)
        self._stager: Stager | None = None
        self._parents = array("Q")
        self._others: dict[int, list[int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self._close()
        elif self._stager:
            self._stager.__exit__()

    def keep(self, parents: Sequence[Parent], outcome: Keep) -> None:
        """With several parents the outcome must carry text: they are merged."""
        first = parents[0][1].record
        labels = tuple(_label(*finding) for finding in outcome.findings)
        if outcome.text is None:
            self.outputs.unchanged.add(parents[0][0])
            for label in labels:
                self.outputs.labels.setdefault(label, Members()).add(parents[0][0])
            return
        # All that can fail on a step's values comes first, so that a failure leaves no record behind.
        bodies = [text.encode() for text in ([outcome.text] if isinstance(outcome.text, str) else outcome.text)]
        meta = first.get("meta") if outcome.metadata is None else orjson.dumps(outcome.metadata).decode()
        details = outcome.details and orjson.loads(orjson.dumps(outcome.details))
        if len(parents) > 1:
            labels += (("merged", "yes", "observed"),)
        for part, body in enumerate(bodies):
            record: Object = {"kind": "derive", "body": self._open().add_blob(body), "size": len(body)}
            markup = looks_like_html(body) or (first["type"] in HTML and _TAGS.search(body) and self._name != "extract")
            chat = first["type"] == CHAT and _is_json_object(body)
            record["type"] = "text/html" if markup else CHAT if chat else TEXT
            record |= {key: value for key, value in (("meta", meta), ("details", details), ("part", part)) if value}
            self._add(parents, record, (*labels, ("format", "markup" if markup else "text", "observed")))
        self.outputs.changed.update(at for at, _ in parents)

    def drop(self, parent: Parent, outcome: Drop, survivor: bytes | None = None) -> None:
        reason = str(outcome.reason).encode(errors="replace").decode()
        record: Object = {"kind": "drop", "reason": reason}
        if outcome.details:
            record["details"] = orjson.loads(orjson.dumps(outcome.details))
        if survivor:
            record["survivor"] = survivor
        # A finding cannot be erased, so it takes only a short word; the record has the reason in full.
        word = reason if _WORD.fullmatch(reason) else "other"
        self._add([parent], record, (("dropped", f"{self._name}/{word}", "observed"), ("format", "none", "observed")))
        self.outputs.dropped.setdefault(reason, Members()).add(parent[0])

    def _open(self) -> Stager:
        if self._stager and len(self._stager.ids) == MAX_RECORDS:
            self._close()
        self._stager = self._stager or Stager(self._workspace)
        return self._stager

    def _add(self, parents: Sequence[Parent], record: Object, labels: tuple[Label, ...]) -> None:
        first, stager = parents[0][1].record, self._open()
        record |= {key: first[key] for key in _INHERITED_FIELDS if key in first}
        record |= {"origin": self._origin, "parents": [entry.id for _, entry in parents]}
        if len(parents) > 1:
            self._others[len(self._parents)] = [at for at, _ in parents[1:]]
        self._parents.append(parents[0][0])
        stager.add(record, encode(record), labels)

    def _close(self) -> None:
        if self._stager:
            with self._stager:
                if staged := self._stager.stage():
                    self.outputs.segments.append(Derived(staged, self._parents, self._others))
        self._stager, self._parents, self._others = None, array("Q"), {}


def _is_json_object(body: bytes) -> bool:
    try:
        return isinstance(orjson.loads(body), dict)
    except orjson.JSONDecodeError:
        return False


def _label(signal: str, value: str) -> Label:
    if _GATE_SIGNALS.fullmatch(signal) or not (_WORD.fullmatch(signal) and _WORD.fullmatch(value)):
        raise ValueError(f"a step cannot make the finding {signal}={value}")
    return (f"review:{value}", "pending", "observed") if signal == "review" else (signal, value, "observed")


@dataclass
class StepResult:
    """in = kept + dropped + failed; `changed` counts those of the kept that have new text."""

    name: str
    in_: int
    kept: int
    changed: int
    dropped: dict[str, int]
    failed: int
    errors: dict[str, int]
    commit: str


def commit_outputs(
    transaction: Transaction,
    step: Object,
    outputs: Outputs,
    *,
    purpose: str,
    message: str | None = None,
    jobs: Jobs = None,
) -> StepResult:
    """Replace the inputs by their outputs in the step's dataset, and commit.

    An input that was removed or replaced since the workers read it is left out, with all that was made from it.
    """
    name, dataset, identity = step["step"], step["dataset"], step_id(step).hex()
    present = outputs.inputs & transaction.dataset(dataset)
    valid = open_to_steps(decide(transaction, present, purpose=purpose)) - been_through(transaction, name, identity)
    segments, valid = _still_valid(transaction, outputs.segments, valid, jobs)
    unchanged, failed = outputs.unchanged & valid, outputs.failed & valid
    found: defaultdict[str, defaultdict[Verdict, Members]] = defaultdict(lambda: defaultdict(Members))
    new = _add_segments(transaction, segments, found)
    for (signal, value, basis), members in outputs.labels.items():
        decided = transaction.found(signal, "approved", "rejected") if value == "pending" else Members()
        found[signal][value, basis] |= (members & unchanged) - decided
    found[f"step:{name}"] = defaultdict(Members, {(identity, "observed"): new | unchanged})
    found[f"failed:{name}"][identity, "observed"] |= failed - transaction.found(f"failed:{name}", identity)
    for signal, verdicts in sorted(found.items()):
        transaction.find(signal, verdicts)
    kept = (new | unchanged) - transaction.found("dropped")
    transaction.find("review:sample", {("pending", "observed"): _sample(transaction, kept, identity)})
    transaction.change_set("store", "derived", add=new)
    transaction.change_set("dataset", dataset, add=new, remove=valid - unchanged - failed)
    rules.enforce(transaction, new)
    dropped = {reason: count for reason, members in sorted(outputs.dropped.items()) if (count := len(members & valid))}
    changed = len(outputs.changed & valid)
    if not transaction.is_empty:
        sets = {"input": transaction.pack(valid), "output": transaction.pack(new | unchanged)}
        counts = {"in": len(valid), "changed": changed, "dropped": sum(dropped.values()), "failed": len(failed)}
        transaction.set_ref(f"pass/{dataset}", {"step": transaction.put_object(step), **sets, **counts})
        transaction.commit("run", message or f"Run {name} on {len(valid):,} documents")
    errors = dict(outputs.errors)
    return StepResult(
        name, len(valid), len(unchanged) + changed, changed, dropped, len(failed), errors, transaction.head.hex()
    )


def _sample(view: View, members: Members, step: str) -> Members:
    """One document in a hundred, and at least one, seeded by the step and the head."""
    import random

    fresh = members - view.found("review:sample")
    wanted = -(-len(members) // 100) - (len(members) - len(fresh))
    ranks = random.Random(f"{step} {len(view.commits)}").sample(range(len(fresh)), max(0, wanted))
    return Members(map(fresh.to_array().__getitem__, ranks))


def _still_valid(
    transaction: Transaction, segments: list[Derived], valid: Members, jobs: Jobs
) -> tuple[list[Derived], Members]:
    def families(each: Derived) -> Iterable[list[int]]:
        return ([first, *each.others.get(position, ())] for position, first in enumerate(each.parents))

    for each in segments:
        for position, others in each.others.items():
            if not (family := Members([each.parents[position], *others])) <= valid:
                valid = valid - family
    work, kept = partial(restage, Workspace(transaction.scratch, transaction.secret)), []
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


def _add_segments(
    transaction: Transaction, segments: list[Derived], found: defaultdict[str, defaultdict[Verdict, Members]]
) -> Members:
    """Each new record gets its own findings, and its parents' for the other signals."""
    held = [
        (signal, verdict, members)
        for signal in transaction.signals()
        if signal not in _SCANS and not signal.startswith("failed:")
        for verdict, members in transaction.verdicts(signal).items()
    ]
    new = Members()
    for batch in in_batches(segments, (len(each.parents) for each in segments)):
        for number, each in zip(transaction.add_segments([each.staged for each in batch]), batch, strict=True):
            whole, parents = span(number, len(each.parents)), Members(each.parents)
            new |= whole
            own: defaultdict[str, Members] = defaultdict(Members)
            for (signal, value, basis), positions in each.staged.labels.items():
                found[signal][value, basis] |= lift(number, positions)
                own[signal] |= lift(number, positions)
            for signal, verdict, members in held:
                heirs = whole if parents <= members else lift(number, _heirs(each, parents, members))
                # A rescan of masked text finds less than there was, so levels add up where other signals are replaced.
                if heirs := heirs if signal == "pii" and verdict[0] != "L3" else heirs - own[signal]:
                    found[signal][verdict] |= heirs
    return new


def _heirs(derived: Derived, parents: Members, members: Members) -> BitMap:
    heirs = BitMap(position for position, others in derived.others.items() if any(at in members for at in others))
    if chosen := set(parents & members):
        heirs.update(position for position, at in enumerate(derived.parents) if at in chosen)
    return heirs
