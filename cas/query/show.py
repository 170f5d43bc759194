"""Records with their findings: `show` and `ls`."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.ids import ObjectId
from cas.core.records import Origin
from cas.core.sets import POSITION_BITS, Members, union
from cas.core.times import iso
from cas.core.vocabulary import Reason, Signal
from cas.query.statements import statements
from cas.rights.gate import decide, failures, source_name
from cas.rights.settings import DEFAULT_PURPOSE
from cas.snapshots.attribution import license_of
from cas.store import documents, graph
from cas.store.naming import Name, names_of
from cas.store.segment import Entry
from cas.store.store import Store
from cas.store.twins import has_twins
from cas.store.view import View, members_of, read_parts


@dataclass(slots=True)
class Shown:
    """A record with its findings. A derived record shows those of the fetch or import that it comes from."""

    id: str
    kind: str
    url: str | None
    path: str | None  # of a document without a URL that was a whole file
    row: str | None  # the id of any other document without a URL
    fetched_at: str | None
    status: int | None
    body: str | None
    size: int
    type: str | None
    source: str | None
    vantage: str | None
    collector: str | None
    robots: str
    tdm: str
    license: str | None
    step: Object | None
    parents: list[str]
    eligible: bool
    reasons: list[str]
    snapshots: list[str]
    commit: str
    role: str | None  # set for evidence, which is never training text
    reason: str | None  # why a step dropped it
    survivor: str | None
    findings: list[dict[str, str]]
    failed: list[str] = field(default_factory=list)  # the steps that failed on it, so that a snapshot leaves it out
    details: Object = field(default_factory=dict)  # filled by `show`: headers, metadata, evidence and the like


class Common(NamedTuple):
    """What records have in common if they are in the same sets."""

    source: str | None
    origin: Origin
    robots: str
    tdm: str
    license: str | None
    reasons: list[Reason]
    snapshots: list[str]
    findings: list[dict[str, str]]
    failed: list[str]


def _in_snapshots(view: View, members: Members) -> Iterator[tuple[str, Members]]:
    """Those of these that each snapshot holds. After a join, it may hold the same record at another address."""
    repeated = graph.at_several_addresses(view, members) if has_twins(view) else []
    anywhere = union([members, *repeated]) if repeated else members
    for name in view.ref_names(refs.SNAPSHOT):
        held = view.members("snapshot", name, anywhere)
        yield name, union([held, *filter(held.intersect, repeated)]) & members if repeated else held


class Describer:
    """Describes some records. The gate and the sets are consulted once for them all."""

    def __init__(self, view: View, members: Members, purpose: str = DEFAULT_PURPOSE) -> None:
        self._view = view
        self._source_name = cache(partial(source_name, view))
        self._decision = decide(view, members, purpose=purpose)
        self._failures = failures(view, members)
        self._findings = [
            ({"signal": signal, "value": value, "basis": basis}, of)
            for signal in view.signals()
            for (value, basis), of in view.verdicts(signal, members).items()
            if of
        ]
        self._snapshots = list(_in_snapshots(view, members))
        sets = [
            of
            for _, of in (*self._findings, *self._snapshots, *self._failures.items(), *self._decision.reasons.items())
        ]
        self._distinguishing = [of for of in sets if 0 < len(of) < len(members)]
        self._common: dict[tuple[bool, ...], Common] = {}

    @cached_property
    def _names(self) -> dict[int, Name]:
        return names_of(self._view, self._decision.members)

    def __call__(self, at: int, entry: Entry) -> Shown:
        view, record = self._view, entry.record
        alike = tuple([at in of for of in self._distinguishing])
        common = self._common.get(alike) or self._common.setdefault(alike, self._common_to(at))
        step = view.object(record["origin"]) if "parents" in record else None
        reasons: list[str] = [*common.reasons, "evidence"] if "role" in record else [*common.reasons]
        name = Name() if "url" in record else self._names.get(at, Name())
        return Shown(
            id=entry.id.hex(),
            kind=record["kind"],
            url=record.get("url"),
            path=name.path,
            row=name.row,
            fetched_at=iso(record["time"]) if "time" in record else None,
            status=record.get("status"),
            body=record["body"].hex() if "body" in record else None,
            size=record.get("size", 0),
            type=record.get("type"),
            source=common.source,
            vantage=common.origin.get("vantage"),
            collector=common.origin.get("collector"),
            robots=common.robots,
            tdm=common.tdm,
            license=common.license,
            step={"name": step["step"], "version": step["version"], "parameters": step["parameters"]} if step else None,
            parents=list(map(bytes.hex, record.get("parents", ()))),
            eligible=not reasons,
            reasons=reasons,
            snapshots=common.snapshots.copy(),
            commit=view.commit_of(at).hex(),
            role=record.get("role"),
            reason=record.get("reason"),
            survivor=record["survivor"].hex() if "survivor" in record else None,
            findings=common.findings.copy(),
            failed=common.failed.copy(),
        )

    def groups(self) -> Iterator[tuple[Common, Members]]:
        """The records, divided into those that are in the same sets."""
        groups = [self._decision.members]
        for of in self._distinguishing:
            halves = ((group & of, group - of) if group.intersect(of) else (group,) for group in groups)
            groups = [half for pair in halves for half in pair if half]
        return ((self._common_to(group.min()), group) for group in groups)

    def _common_to(self, at: int) -> Common:
        findings = [finding for finding, of in self._findings if at in of]
        values: dict[str, list[str]] = {}
        for finding in findings:
            values.setdefault(finding["signal"], []).append(finding["value"])
        frozen = self._view.scope and self._view.scope.claims
        claimed = [value for value, of in frozen(Members([at])).items() if of] if frozen else values.get("claim", [])
        return Common(
            ", ".join(map(self._source_name, values.get("source", ()))) or None,
            self._view.object(ObjectId[Origin].fromhex(values["origin"][0])) if "origin" in values else {},
            next((each for each in ("denied", "unknown", "allowed") if each in values.get("robots", ())), "unknown"),
            _tdm(values.get("tdm", ["unknown"])),
            license_of(values.get("license", []), claimed),
            self._decision.reasons_for(at),
            [name for name, of in self._snapshots if at in of],
            [finding for finding in findings if finding["signal"] not in _BOOKKEEPING],
            [step for step, of in self._failures.items() if at in of],
        )


_BOOKKEEPING: frozenset[Signal] = frozenset({"source", "origin", "located", "refers", "role", "format", "merged"})


def _tdm(values: list[str]) -> str:
    return "reserved" if set(values) - {"none", "unknown"} else "unknown" if "unknown" in values else "none"


def describe(view: View, members: Members) -> Iterator[Shown]:
    for parts in view.parts(members):
        describer = Describer(view, members_of(parts))
        for at, entry, _ in read_parts(parts):
            yield describer(at, entry)


def each_once(shown: Iterable[Shown]) -> list[Shown]:
    """After a join, a record may have been described at two addresses."""
    return list({each.id: each for each in shown}.values())


def _in_its_dataset(view: View, at: int) -> View:
    """With the choices of `main` if the record is on the way to its members, and otherwise of the first that it is."""
    for name in sorted(view.datasets(), key="main".__ne__):
        state, one = view.ref(refs.DATASET / name), Members([at])
        made = view.set_at(state["made"], one) if state else view.dataset(name)
        if at in made or view.members("intake", name, one):
            return view.within(name)
    return view


def show_at(view: View, at: int) -> Shown:
    """One record in full, with the evidence for its signals."""
    entry, view = view.record(at), _in_its_dataset(view, at)
    record, shown = entry.record, Describer(view, Members([at]))(at, entry)
    details: dict[str, Any] = {
        key: record.get(key) for key in ("row", "status_line", "headers", "warc", "place", "part")
    }
    for origin in (name for name, of in view.values("origin", Members([at])).items() if at in of):
        details |= {key: view.object(ObjectId[Origin].fromhex(origin)).get(key) for key in ("config", "split")}
    if "place" in record:
        with view.segment(at >> POSITION_BITS).open() as segment:
            details["place"] = segment.present_place(entry)
    details |= record.get("details", {})
    details["metadata"] = json.loads(record["meta"]) if "meta" in record else None
    details["evidence"] = list(evidence_for(view, at))
    earlier = graph.with_ancestors(view, Members([at]))
    details["statements"] = statements(view, earlier.min(), earlier)
    stood_for = graph.duplicates(view, earlier)
    details["stands_for"] = [
        {"id": each.id, "url": each.url, "path": each.path, "row": each.row, "source": each.source}
        for each in describe(view, stood_for)
    ]
    shown.details = {key: value for key, value in details.items() if value not in (None, [], {})}
    return shown


def evidence_for(view: View, at: int) -> Iterator[dict[str, str | None]]:
    for page, entry in view.records(documents.originals_behind(view, Members([at]))):
        own: list[tuple[Any, ...]] = [(*seen, None, "") for seen in entry.record.get("signals", ())]
        has_origin = view.found("origin", among=(one := Members([page])))
        if "url" in entry.record and "role" not in entry.record and view.has_found("role") and has_origin:
            from cas.ingest.opt_outs import explain  # loads stringzilla

            own += [(*each, "") for each in explain(view, page).evidence]
            if view.found("robots_now", among=one) or view.found("tdm_now", among=one):
                own += [(*each, "_now") for each in explain(view, page, latest=True).evidence]
        for signal, value, quote, capture, when in dict.fromkeys(own):
            held = entry if capture is None else view.record(capture)
            yield {
                "signal": signal + when,
                "value": value,
                "quote": quote,
                "record": held.id.hex(),
                "url": held.record.get("url"),
            }


def show(store: Store, record: str) -> Shown:
    """The record with this id, which may be abbreviated."""
    view = store.view()
    return show_at(view, view.resolve(record))
