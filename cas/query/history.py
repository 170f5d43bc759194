"""`log`: the commits of a store, and the lineage of one document."""

from dataclasses import dataclass
from typing import TypedDict

from cas.core import refs
from cas.core.commits import Commit
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.names import PIN_FIELDS
from cas.core.sets import Members, union
from cas.core.times import iso
from cas.core.vocabulary import Reason
from cas.query.exposure import Exposure, erased_beside, erased_for, exposure, line_of, some_ranges
from cas.query.kin import Kin, kin_of
from cas.query.places import Places, TokenRange
from cas.query.progress import Progress, rows_read
from cas.query.show import Shown, describe, each_once
from cas.rights.gate import source_name
from cas.rights.reach import reach
from cas.rights.selectors import UrlRules
from cas.snapshots.snapshot import find_snapshot, snapshots_holding
from cas.store import documents, graph
from cas.store.acts import commits_of, key_name
from cas.store.erased_links import WholeGraph
from cas.store.store import Store, outliving_erasures
from cas.store.view import View, is_hex_id


class RunUse(TypedDict):
    """A training run that was pinned to some records, or read them."""

    run: str
    snapshots: list[str]
    delivered: bool


class Made(TypedDict):
    commit: str
    time: str
    author: str


class Delivered(Made):
    """An export or an opened reader."""

    id: str
    snapshot: str
    run: str | None
    purpose: str
    format: str
    documents: int
    folder: str | None
    shards: list[str]
    rank: int | None  # of a reader that was opened for one rank alone
    world_size: int | None
    rows_read: int | None  # by a `Reader`, counting every pass


class Removal(Made):
    rule: str
    kind: str
    erase: bool
    lifted: bool
    reason: str


class LineageExport(Delivered):
    records: list[str]  # those of the lineage that it delivered


class LineageRemoval(Removal):
    records: list[str]  # those of the lineage that it withholds
    awaiting_erasure: list[str]  # of those, the ones that it has yet to destroy


@dataclass
class Logged:
    id: str
    operation: str
    author: str
    key: str
    time: str
    message: str
    details: Object  # the rest of its note


@dataclass
class Lineage:
    records: list[Shown]  # parents before their children
    runs: list[RunUse]
    removals: list[LineageRemoval]
    exports: list[LineageExport]
    exposure: list[Exposure]  # this and `tokens` count its copies too
    tokens: list[TokenRange]


@dataclass
class RunData:
    run: str
    fields: Object  # of its pin; empty if it has none
    snapshots: list[Object]  # each with `name`, `id`, `purpose`, `documents`, `pinned` and, today, `withheld`
    exports: list[Delivered]
    delivered: int  # distinct documents
    withheld: dict[Reason, int]  # of the delivered, what the gate would withhold today
    sources: dict[str, int]  # of the delivered or, if there are none, of the pinned
    plan: Object | None  # `loader`, `first_step`, `last_step`, `batch_size`, `resumes` and the `settings` asked for
    read: int | None  # the last step that is known to have been handed out
    steps: list[Object]  # those that are pinned, each with `step` and `weights`
    exposure: Exposure | None  # to what is withheld today, in its own steps and those that it resumes


def logged(view: View, commit: Commit) -> Logged:
    content, signer = commit.content, commit.signed.signer
    note = dict(view.note(content.get("note")))
    message = str(note.pop("message", "[erased]"))
    key = key_name(view.folder.path, content.get("authority", commit.id), signer)
    author = f"{note['actor']} through {key}" if "actor" in note else key
    return Logged(commit.id.hex(), content["operation"], author, signer, iso(content["time"]), message, note)


def _made(view: View, ref: str) -> Made:
    """The commit that last set a ref. A join only restates what one of its sides did."""
    commit = view.folder.commit(view.commits[view.refs[ref].commit])
    if "joins" in commit.content:
        setting = map(view.folder.commit, commits_of(view, setting=ref))
        commit = next((each for each in setting if "joins" not in each.content), commit)
    made = logged(view, commit)
    return {"commit": made.id, "time": made.time, "author": made.author}


def runs_using(view: View, members: Members) -> list[RunUse]:
    holding = snapshots_holding(view, members)
    runs: dict[str, RunUse] = {}

    def note(name: str, snapshot: str, delivered: bool) -> None:
        run = runs.setdefault(name, {"run": name, "snapshots": [], "delivered": False})
        run["snapshots"] = list(dict.fromkeys([*run["snapshots"], snapshot]))
        run["delivered"] |= delivered

    for _, pin in view.refs_of(refs.PIN) if holding else ():
        if pin["snapshot"] in holding:
            note(pin["run"], pin["snapshot"], delivered=False)
    for run, name in deliveries_to_runs(view):
        if view.members("export", name, members):
            note(run, view[refs.EXPORT / name]["snapshot"], delivered=True)
    return list(runs.values())


def deliveries_to_runs(view: View) -> list[tuple[str, str]]:
    """Each run with each delivery that was made for it, or that its plan reads."""
    named = [(export["run"], name) for name, export in view.refs_of(refs.EXPORT) if export["run"]]
    planned = [(run, name) for run, plan in view.refs_of(refs.PLAN) for name in plan["exports"]]
    return list(dict.fromkeys(named + planned))


def delivery(view: View, name: str) -> Delivered:
    entry = view[refs.EXPORT / name]
    return {
        "id": name,
        "snapshot": entry["snapshot"],
        "run": entry["run"],
        "purpose": entry["purpose"],
        "format": entry["format"],
        "documents": entry["documents"],
        "folder": view.note(entry["note"]).get("folder"),
        "shards": [shard["name"] for shard in entry["shards"]],
        "rank": entry.get("rank"),
        "world_size": entry.get("world_size"),
        "rows_read": rows_read(view, name) if "piece_size" in entry else None,
        **_made(view, refs.EXPORT / name),
    }


def shards_holding(view: View, export: str, members: Members) -> dict[str, Members]:
    return Places(view, export).holding(members)


def exports_of(view: View, members: Members) -> list[LineageExport]:
    """Each delivery of any of these records, with those `records` and only the `shards` that hold them."""
    found: list[LineageExport] = []
    for name in view.ref_names(refs.EXPORT):
        if held := view.members("export", name, members):
            holding = list(shards_holding(view, name, held))
            found.append({**delivery(view, name), "shards": holding, "records": _ids(view, held)})
    return found


def pins_of(view: View, run: str) -> list[refs.Pin]:
    held = (view[refs.PIN / name] for name in view.ref_names(refs.PIN) if name.startswith(f"{run}/"))
    return [each for each in held if each["run"] == run]


def exposure_of(view: View, members: Members) -> list[Exposure]:
    """Of every run that had these, or a version or a copy of them."""
    kin = kin_of(view, members)
    doubtful = erased_beside(view, kin - view.erased)
    return exposure(view, [each["run"] for each in runs_using(view, kin | doubtful)], kin, doubtful)


def had_by(view: View, run: str) -> list[str]:
    """The snapshots that a run, or one that it goes back to, was pinned to or given."""
    runs = dict(line_of(view, run))
    pinned = (pin["snapshot"] for each in runs for pin in pins_of(view, each))
    given = (view[refs.EXPORT / name]["snapshot"] for each, name in deliveries_to_runs(view) if each in runs)
    return list(dict.fromkeys([*pinned, *given]))


def taken_down(view: View, among: Members) -> Members:
    """Those of these records that were removed or erased, or are a version or copy of one that was."""
    return kin_of(view, view.members("store", "removed") | view.erased) & among


def _withheld_from(view: View, run: str) -> Kin:
    snapshots = [find_snapshot(view, name) for name in had_by(view, run)]
    barred = union(each.members - each.decide(view).admitted for each in snapshots)
    return kin_of(view, barred | taken_down(view, union(each.members for each in snapshots)))


@outliving_erasures
def run_data(store: Store, run: str) -> RunData:
    """What a training run was pinned to, and what it was given."""
    view = store.view()
    pins = {each["snapshot"]: each for each in pins_of(view, run)}
    exports = [delivery(view, name) for each, name in deliveries_to_runs(view) if each == run]
    if not pins and not exports:
        raise InputError(f"there is no run {run!r}: `prov pin SNAPSHOT --run ID` records one")
    snapshots, pinned, delivered, withheld = [], Members(), Members(), dict[Reason, Members]()
    barred, progress = _withheld_from(view, run), Progress(view, run)
    for name in dict.fromkeys([*pins, *(each["snapshot"] for each in exports)]):
        frozen = find_snapshot(view, name)
        given = union(view.members("export", each["id"]) for each in exports if each["snapshot"] == name)
        decision, stated = frozen.decide(view), {key: frozen.content[key] for key in ("name", "purpose", "documents")}
        snapshots.append({**stated, "id": frozen.id.hex(), "pinned": name in pins, "withheld": decision.withheld})
        for reason, members in decision.by_first_reason().items():
            withheld[reason] = withheld.get(reason, Members()) | (members & given)
        pinned, delivered = pinned | frozen.members, delivered | given
    sources = {source: of & (delivered or pinned) for source, of in view.values("source").items()}
    return RunData(
        run=run,
        fields={field: each.get(field) for each in pins.values() for field in PIN_FIELDS},
        snapshots=snapshots,
        exports=exports,
        delivered=len(delivered),
        withheld={reason: len(of) for reason, of in withheld.items() if of},
        sources={source_name(view, source): len(of) for source, of in sources.items() if of},
        plan=_plan(progress),
        read=progress.read,
        steps=[{"step": each["step"], "weights": each.get("weights")} for each in progress.steps],
        exposure=exposure(view, [run], barred)[0] if barred else None,
    )


def _plan(progress: Progress) -> Object | None:
    if not (plan := progress.plan):
        return None
    steps = {"first_step": progress.schedule.steps.start, "last_step": progress.schedule.steps.stop - 1}
    return {key: plan.get(key) for key in ("loader", "batch_size", "resumes", "settings")} | steps


def removal(view: View, name: str) -> Removal:
    """A rule, with who made it, when and why."""
    rule = view[refs.RULE / name]
    return {
        "rule": name,
        "kind": rule["kind"],
        "erase": rule["erase"],
        "lifted": bool(rule.get("lifted")),
        "reason": view.note(rule["note"]).get("reason", "[erased]"),
        **_made(view, refs.TOMBSTONE / name),
    }


def family(view: View, start: Members) -> Members:
    """Every version of these records' documents, of their dedup survivors, and of the duplicates they stand for."""
    line = documents.versions(view, start)
    related = graph.survivors(view, line) | graph.duplicates(view, line)
    return line | documents.versions(view, related)


def _ids(view: View, members: Members) -> list[str]:
    return list(dict.fromkeys(each.hex() for each in view.ids(members)))


def lineage_of(view: View, target: str) -> Lineage:
    if is_hex_id(target):
        found = view.by_digest(target, "id") or view.by_digest(target, "body")
        start = next(iter(found.values()), None) or Members([view.resolve(target)])
    else:
        start = view.lookup([view.index_keys.url(target)])
    members = family(view, start)
    used = members | WholeGraph(view).erased_heirs(members)
    removals: list[LineageRemoval] = []
    for name, rule in view.refs_of(refs.RULE):
        hit = view.members("rule", name) & members
        if hit or (not is_hex_id(target) and not rule.get("lifted") and UrlRules(view, [rule]).covers(target)):
            records, waiting = (_ids(view, each) for each in (hit, view.members("doomed", name, hit)))
            removals.append({**removal(view, name), "records": records, "awaiting_erasure": waiting})
    if not members and not removals:
        raise InputError(f"no record has the URL {target}: `prov find --domain DOMAIN` lists a site's", records=[])
    named = reach(view, "record" if is_hex_id(target) else "url", start).members
    reached = kin_of(view, named | erased_for(view, "url", [] if is_hex_id(target) else [target]))
    doubtful = union(view.members("rule", each["rule"]) & view.erased for each in removals)
    doubtful |= erased_beside(view, reached - view.erased)
    seen = exposure(view, [each["run"] for each in runs_using(view, reached | doubtful)], reached, doubtful)
    uses = runs_using(view, used), removals, exports_of(view, used)
    return Lineage(each_once(describe(view, members)), *uses, seen, some_ranges(view, reached)[0])


@outliving_erasures
def lineage(store: Store, target: str) -> Lineage:
    """All that happened to the document with this URL, record id or body digest."""
    return lineage_of(store.view(), target)
