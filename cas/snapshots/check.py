"""`check`: whether a snapshot is still fit to train on, for CI."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cas.core import refs
from cas.core.errors import InputError
from cas.core.ids import ObjectId
from cas.core.records import Origin
from cas.core.sets import Members, union
from cas.core.vocabulary import Reason
from cas.rights import forms, licenses
from cas.rights.advice import remedies
from cas.rights.gate import been_through, decide, source_name
from cas.snapshots.attribution import Attributions
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.store.store import PathLike, Store, outliving_erasures
from cas.store.view import View

CATEGORIES = ("source", "language", "license", "tag")
DEFAULT_TOLERANCE = 0.1
_REQUIRED = {
    "origin": "record its supplier with `prov source draft` and `prov source add FILE`",
    "authorisation": "run `prov source declare` with --license, --grant or --assume-allowed",
    "cleaning": "run a step on it, such as `prov run pii`, and make a new snapshot",
}

Category = tuple[str, str]  # such as ("language", "de")


@dataclass
class Coverage:
    category: str
    value: str
    frozen: int  # documents when the snapshot was made
    documents: int  # of those, what the gate admits now
    share: float  # of all that it admits now
    expected: float | None  # the share in the target, or in the earlier snapshot


@dataclass
class Checked:
    ok: bool
    snapshot: str
    documents: int
    withheld: dict[Reason, int]
    remedies: dict[Reason, str]
    problems: list[str]
    missing: dict[str, list[str]]  # by source, the keys of `_REQUIRED` that it has no record of
    coverage: list[Coverage]
    warnings: list[str]


def _count(view: View, members: Members) -> Counter[Category]:
    counts = Counter[Category]()
    for each, of in Attributions(view, members).groups(members).items():
        counts.update({("source", each.source): len(of), ("license", each.license or "none"): len(of)})
    for signal in ("language", "tag"):
        counts.update({(signal, value): len(of & members) for value, of in view.values(signal).items()})
    return +counts


def _shares(given: object) -> dict[str, float]:
    if not isinstance(given, dict) or not all(type(n) in (int, float) and 0 <= n <= 1 for n in given.values()):
        raise ValueError("give a table of shares from 0 to 1, such as en = 0.6")
    return given


def _read_target(target: PathLike | Mapping[str, Any]) -> dict[Category, float]:
    tables = forms.read_form(target, [forms.Question(name, _shares, "Shares of documents.") for name in CATEGORIES])
    if not any(tables.values()):
        raise InputError(f"{forms.place_of(target)} sets no share: write a table such as [language], then en = 0.6")
    return {
        (name, (name == "license" and licenses.normalize(value)) or value): share
        for name, table in tables.items()
        for value, share in table.items()
    }


def _missing_paperwork(view: View, members: Members) -> Iterator[tuple[str, list[str]]]:
    found = view.found
    origins = {name: view.object(ObjectId[Origin].fromhex(name)) for name in view.values("origin")}
    named = [name for name, origin in origins.items() if origin.keys() & {"collector", "agent", "corpus"}]
    traced = found("located") | found("grant") | (found("origin", *named) if named else Members())
    stated = (found("license") - found("license", "unrecognised")) | (found("claim") - found("claim", "unknown"))
    authorised = stated | found("grant") | (found("robots", "allowed") & found("tdm")) - found("tdm", "unknown")
    steps = (signal.removeprefix("step:") for signal in view.signals() if signal.startswith("step:"))
    cleaned = union(been_through(view, step) for step in steps)
    for source, of in view.values("source").items():
        if not (held := of & members):
            continue
        ref = view[refs.SOURCE / source]
        note = view.note(ref["note"])
        # A source that was given a name, kind, form or dataset card counts as the origin of all its documents.
        described = ref["kind"] != "other" or note.get("name") != "other" or note.keys() & {"form", "dataset"}
        records = {"origin": held if described else traced, "authorisation": authorised, "cleaning": cleaned}
        if lacking := [record for record, having in records.items() if not held <= having]:
            yield source_name(view, source), lacking


def _relicensed(view: View, frozen: Snapshot, members: Members) -> Iterator[str]:
    """A snapshot keeps the licences that it was made with, so one that was replaced since is stated wrongly."""
    then, now = (Attributions(each, members).groups(members) for each in (frozen.within(view), view))
    for old, had in then.items():
        for new, has in now.items() if old.license else ():
            if new.license != old.license and (number := had.intersection_cardinality(has)):
                yield (
                    f"it gives {number:,} documents of {old.source} the licence {old.license}, and they now have"
                    f" {new.license or 'none'}: make a new snapshot"
                )


def _coverage(view: View, frozen: Snapshot, admitted: Members, expected: Mapping[Category, float]) -> list[Coverage]:
    then, now = _count(view, frozen.members), _count(view, admitted)
    return [
        Coverage(*key, then[key], now[key], now[key] / max(1, len(admitted)), expected.get(key))
        for key in sorted({*then, *expected})
    ]


def _warnings(coverage: list[Coverage], tolerance: float) -> Iterator[str]:
    for each in coverage:
        name = f"{each.category} {each.value}"
        if (gone := each.frozen - each.documents) > each.frozen * tolerance:
            yield f"{name} has lost {gone:,} of its {each.frozen:,} documents since the snapshot was made"
        if each.expected is not None and each.share < each.expected * (1 - tolerance):
            yield f"{name} is {each.share:.1%} of the documents, where {each.expected:.1%} is expected"


@outliving_erasures
def check(
    store: Store,
    snapshot: str,
    *,
    purpose: str | None = None,
    target: PathLike | Mapping[str, Any] | None = None,
    against: str | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    strict: bool = False,
) -> Checked:
    """Apply today's gate, and compare shares with a `target` or with the snapshot named by `against`.

    A category that falls short by more than `tolerance` of itself is a warning; with `strict`, a failure.
    """
    if target is not None and against is not None:
        raise InputError("give a target or a snapshot to compare against, not both")
    if not 0 <= tolerance <= 1:
        raise InputError(f"the tolerance is {tolerance}: give a fraction from 0 to 1")
    view, expected = store.view(), {} if target is None else _read_target(target)
    frozen = find_snapshot(view, snapshot)
    if against is not None:
        earlier = find_snapshot(view, against)
        counts = _count(earlier.within(view), earlier.members)
        expected = {key: count / len(earlier.members) for key, count in counts.items()}
    content = frozen.content
    decision = decide(view, frozen.members, frozen.policy(view), purpose or content["purpose"])
    missing = dict(_missing_paperwork(view, frozen.members - view.erased))
    problems = (
        [f"it was made for {content['purpose']}, not {purpose}"] if purpose not in (None, content["purpose"]) else []
    )
    if decision.withheld:
        problems.append(
            f"the gate now withholds {sum(decision.withheld.values()):,} of its documents: make a new snapshot"
        )
    problems += _relicensed(view, frozen, decision.admitted)
    for source, records in missing.items():
        problems += (f"the source {source} has no record of {record}: {_REQUIRED[record]}" for record in records)
    coverage = _coverage(frozen.within(view), frozen, decision.admitted, expected)
    warnings = list(_warnings(coverage, tolerance))
    return Checked(
        ok=not problems and not (strict and warnings),
        snapshot=frozen.name,
        documents=len(decision.admitted),
        withheld=decision.withheld,
        remedies=remedies(view, decision, frozen.policy(view)),
        problems=problems,
        missing=missing,
        coverage=coverage,
        warnings=warnings,
    )
