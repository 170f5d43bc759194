"""A step's results as records, written by a worker."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import isinf
from typing import Literal, NamedTuple, Self, cast, get_args

import orjson

from cas.core import refs, vocabulary
from cas.core.encoding import blob_id, encode, object_id
from cas.core.errors import InputError
from cas.core.ids import ObjectId, RecordId
from cas.core.media import CHAT, HTML, TEXT, looks_like_html
from cas.core.names import MOST_SCORES, score_name
from cas.core.records import Origin, Record, StepOrigin, StepVersion
from cas.core.sets import Members, union
from cas.core.vocabulary import Finding, MadeSignal
from cas.rights.built_in_steps import BUILT_IN, EXTRACTORS
from cas.steps.engine.base import Drop, Keep, Step
from cas.steps.engine.tasks import Pass, charset_of, describe
from cas.store.segment import MAX_RECORDS, Entry
from cas.store.staging import Staged, Stager, Workspace

_TAGS = re.compile(
    rb"</?(?:p|div|body|html|head|title|span|a|ul|li|table|td|h[1-6]|br|img|meta|link|script|style)[\s/>]", re.I
)
_WORD = re.compile(r"[\w .:-]{1,40}")
_OWNERS: dict[str, str] = {signal: name for name, rules in BUILT_IN.items() for signal in rules.signals}
# A step may set none of the vocabulary's signals, but for these two and those that it owns.
_RESERVED = set(get_args(Literal[vocabulary.FixedSignal, vocabulary.TdmSignal, vocabulary.OpenSignal])) - {
    "language",
    "tag",
    *_OWNERS,
}
_RESERVED_PREFIXES = (vocabulary.passed(""), vocabulary.failed(""), vocabulary.reviewed(""))

Parent = tuple[int, Entry]


def step_object(name: str, version: str, parameters: Mapping[str, object]) -> StepVersion:
    try:
        plain = orjson.loads(orjson.dumps(dict(parameters)))
    except TypeError as error:
        raise InputError(f"the parameters of {name} are recorded, so they must be JSON values ({error})") from error
    return {"step": name, "version": str(version), "parameters": plain}


def origin_of(step: StepVersion, again: int = 0) -> StepOrigin:
    """With `again`, the records differ from those that the step made of the same inputs before."""
    origin = StepOrigin(step=step["step"], version=step["version"], parameters=step["parameters"])
    return origin | {"again": again} if again else origin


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
    findings: dict[Finding, Members] = field(default_factory=dict)  # findings on unchanged documents
    survivors: Members = field(default_factory=Members)  # those that dropped duplicates name
    scores: dict[str, tuple["array[int]", "array[float]"]] = field(default_factory=dict)  # inputs, and their values

    @property
    def inputs(self) -> Members:
        return union((self.unchanged, self.changed, self.failed, *self.dropped.values()))

    def fail(self, at: int, why: str) -> None:
        self.failed.add(at)
        self.errors[why if why in self.errors or len(self.errors) < 10 else "other errors"] += 1

    def score(self, name: str, addresses: Iterable[int], values: Iterable[float]) -> None:
        column = self.scores.get(name) or self.scores.setdefault(name, (array("Q"), array("d")))
        column[0].extend(addresses)
        column[1].extend(values)

    @classmethod
    def lost(cls, casualties: Iterable[int], seconds: float) -> Self:
        failed = Members(casualties)
        return cls(failed=failed, errors=Counter({f"crashed, or stalled for {seconds:g} s": len(failed)}))

    def update(self, other: "Outputs") -> None:
        self.unchanged |= other.unchanged
        self.changed |= other.changed
        self.failed |= other.failed
        self.survivors |= other.survivors
        for name, (addresses, values) in other.scores.items():
            self.score(name, addresses, values)
        self.errors.update(other.errors)
        self.segments += other.segments
        for reason, members in other.dropped.items():
            self.dropped.setdefault(reason, Members())
            self.dropped[reason] |= members
        for finding, members in other.findings.items():
            self.findings.setdefault(finding, Members())
            self.findings[finding] |= members


class ComparingStep(Step):
    """A step that works on its inputs together, and so is not a function of one document."""

    kind: refs.StageKind = "compare"

    def over(self, work: Pass) -> Iterator[Outputs]:
        raise NotImplementedError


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
    reused: int = 0  # of `in`, those whose result the store had already
    position: int = 0  # in the recipe, from 1


class OutputWriter:
    """Takes each input's outcome in a worker; leaving the block completes `outputs`."""

    def __init__(self, workspace: Workspace, step: StepOrigin) -> None:
        self.outputs = Outputs()
        self._workspace, self._name, self._origin = (
            workspace,
            step["step"],
            cast("ObjectId[Origin]", object_id(encode(step))),
        )
        self._stager: Stager | None = None
        self._parents = array("Q")
        self._others: dict[int, list[int]] = {}
        self._unchanged: defaultdict[tuple[Finding, ...], list[int]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self._close()
            for findings, addresses in self._unchanged.items():
                members = Members(addresses)
                self.outputs.update(Outputs(unchanged=members, findings=dict.fromkeys(findings, members)))
        elif self._stager:
            self._stager.__exit__()

    def take(
        self, parents: Sequence[Parent], outcome: Keep | Drop, body: bytes = b"", survivor: RecordId | None = None
    ) -> None:
        """Text with several parents is their merge. Without text, `body` is that of the one parent."""
        try:
            scores = _checked_scores(outcome.scores) if isinstance(outcome, Keep) and outcome.scores else ()
            if isinstance(outcome, Drop):
                for parent in parents:
                    self._drop(parent, outcome, survivor)
            elif outcome.text is None and outcome.metadata is None:
                unchanged = self._unchanged[_checked_findings(self._name, *outcome.findings)]
                for at, _ in parents:
                    unchanged.append(at)
            else:
                self._derive(parents, outcome, body)
            for name, value in scores:  # they are the inputs', so the new records inherit them
                self.outputs.score(name, [at for at, _ in parents], [value] * len(parents))
        except (
            TypeError,
            ValueError,
            AttributeError,
            OverflowError,
        ) as error:  # the step returned a bad value; an OSError goes up
            for at, _ in parents:
                self.outputs.fail(at, describe(error))

    def _derive(self, parents: Sequence[Parent], outcome: Keep, old: bytes) -> None:
        # All that can fail on a step's values comes first, so that a failure leaves no record behind.
        first, text = parents[0][1].record, outcome.text
        findings = _checked_findings(self._name, *outcome.findings)
        bodies = [old] if text is None else [each.encode() for each in ([text] if isinstance(text, str) else text)]
        if erased := self._workspace.erased_texts:
            may_be_copy = len(bodies) == len(parents) == 1 and "subject" not in first
            for key in (self._open().index_keys.body(blob_id(body)) for body in bodies):
                if key in erased and (erased[key] or may_be_copy):
                    for parent in parents:  # the index key lets the rule find the document that the text came from
                        self._drop(parent, Drop("erased_text"), erased_text=key)
                    return
        meta = first.get("meta") if outcome.metadata is None else orjson.dumps({**outcome.metadata}).decode()
        details = outcome.details and orjson.loads(orjson.dumps({**outcome.details}))
        shared: Record = {"kind": "derive", "origin": self._origin}
        if meta:
            shared["meta"] = meta
        if details:
            shared["details"] = details
        if len(parents) > 1:
            findings += (("merged", "yes", "observed"),)
        from_html = self._name not in EXTRACTORS and any(entry.record["type"] in HTML for _, entry in parents)
        for part, body in enumerate(bodies):
            record: Record = {**shared, "body": self._open().add_blob(body), "size": len(body)}
            if part:
                record["part"] = part
            if text is None:  # the same bytes, so their type stays, and their format is inherited
                if charset := first.get("charset") or charset_of(first.get("headers", ())):
                    record["charset"] = charset
                self._add(parents, record | {"type": first["type"]}, findings)
            elif looks_like_html(body) or (from_html and _TAGS.search(body)):
                record |= {"type": "text/html", "charset": "utf-8"}
                self._add(parents, record, (*findings, ("format", "markup", "observed")))
            else:
                chat = (outcome.structured or first["type"] == CHAT) and _is_json_object(body)
                record["type"] = CHAT if chat else TEXT
                self._add(parents, record, (*findings, ("format", "text", "observed")))
        for at, _ in parents:
            self.outputs.changed.add(at)

    def _drop(self, parent: Parent, outcome: Drop, survivor: RecordId | None = None, erased_text: bytes = b"") -> None:
        reason = str(outcome.reason).encode(errors="replace").decode()
        record: Record = {"kind": "drop", "origin": self._origin, "reason": reason}
        if survivor:
            record["survivor"] = survivor
        if erased_text:
            record["erased_text"] = erased_text
        if outcome.details:
            record["details"] = orjson.loads(orjson.dumps({**outcome.details}))
        # A finding cannot be erased, so it takes only a short word; the record has the reason in full.
        word = reason if _WORD.fullmatch(reason) else "other"
        self._add([parent], record, (("dropped", f"{self._name}/{word}", "observed"), ("format", "none", "observed")))
        self.outputs.dropped.setdefault(reason, Members()).add(parent[0])

    def _open(self) -> Stager:
        if self._stager and len(self._stager.ids) == MAX_RECORDS:
            self._close()
        self._stager = self._stager or Stager(self._workspace)
        return self._stager

    def _add(self, parents: Sequence[Parent], record: Record, findings: tuple[Finding, ...]) -> None:
        first, stager = parents[0][1].record, self._open()
        if "url" in first:
            record["url"] = first["url"]
        if "time" in first:
            record["time"] = first["time"]
        if "subject" in first:
            record["subject"] = first["subject"]
        record["parents"] = [entry.id for _, entry in parents]
        if len(parents) > 1:
            self._others[len(self._parents)] = [at for at, _ in parents[1:]]
        self._parents.append(parents[0][0])
        stager.add(record, encode(record), findings)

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


def _checked_scores(scores: Mapping[str, float | None]) -> list[tuple[str, float]]:
    for name, value in scores.items():
        if isinstance(value, str | bytes) or not (value is None or (hasattr(value, "__float__") and not isinf(value))):
            raise ValueError(f"the score {name} is a {type(value).__name__}: give a finite number, or None")
    if len(scores) > MOST_SCORES:
        raise ValueError(f"a step gives at most {MOST_SCORES} scores")
    return [(score_name(name), float(value)) for name, value in scores.items() if value is not None]


@lru_cache(maxsize=1024)
def _checked_findings(step: str, *findings: tuple[str, str]) -> tuple[Finding, ...]:
    for signal, value in findings:
        if not isinstance(value, str):
            raise ValueError(f"the finding {signal} is not a word: for a number, use Keep(scores={{{signal!r}: ...}})")
        allowed = _WORD.fullmatch(signal) and signal not in _RESERVED and not signal.startswith(_RESERVED_PREFIXES)
        if not (allowed and _OWNERS.get(signal, step) == step and _WORD.fullmatch(value)):
            raise ValueError(f"a step cannot make the finding {signal}={value}")
    return tuple(
        (vocabulary.reviewed(value), "pending", "observed")
        if signal == "review"
        else (MadeSignal(signal), value, "observed")
        for signal, value in findings
    )
