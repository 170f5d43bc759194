"""The documents behind each count. A count is the size of one of these sets, so it always agrees with its list.

A group's name is a path, such as `withheld/robots_denied` or `step/2/dropped/duplicate`.
"""

from collections.abc import Iterator, Mapping

from pyroaring import BitMap

from cas.core import refs
from cas.core.errors import InputError
from cas.core.ids import ObjectId
from cas.core.sets import Members, union
from cas.query.erasures import rule_sets
from cas.query.exposure import line_of
from cas.query.history import deliveries_to_runs
from cas.query.progress import Progress
from cas.recipes import datasets
from cas.recipes.flow import Flow
from cas.recipes.stages import read_stage
from cas.rights.gate import REASONS, Decision, decide, failures
from cas.rights.stand_ins import membership
from cas.snapshots import diff
from cas.snapshots.attribution import Attributions
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.store import documents
from cas.store.view import View

Groups = dict[str, Members]


def sizes(groups: Groups, under: str) -> dict[str, int]:
    """The sizes of the groups one level below `under` that are not empty."""
    start = f"{under}/"
    return {name.removeprefix(start): len(of) for name, of in groups.items() if name.startswith(start) and of}


def _under(start: str, sets: Mapping[str, Members]) -> Groups:
    return {f"{start}/{name}": of for name, of in sets.items()}


def _judged(decision: Decision) -> Groups:
    return {
        "all": decision.members,
        "eligible": decision.admitted,
        "withheld": decision.members - decision.admitted,
        **{f"withheld/{reason}": of for reason, of in decision.by_first_reason().items()},
    }


def _by_source(view: View, members: Members) -> Groups:
    return _under("source", view.values("source", members))


def of_dataset(view: View, name: str, purpose: str | None = None, among: Members | None = None) -> Groups:
    purpose = purpose or datasets.purpose_of(view, name)
    members = membership(view, name, purpose).members - view.erased
    members = members if among is None else members & among
    decision = decide(view := view.within(name), members, purpose=purpose)
    failed = union(failures(view, decision.admitted).values())
    return _judged(decision) | {"failed": failed} | _by_source(view, members)


def of_intake(view: View, name: str) -> Groups:
    intake = view.members("intake", name)
    return {"taken_in": intake, "erased": intake & view.erased}


def of_recipe(view: View, state_id: ObjectId[refs.Dataset] | None) -> Groups:
    """Each stage's part of the funnel, with stages counted from 1."""
    if state_id is None:
        return {}
    state, found = view.object(state_id), Groups()
    recipe = [read_stage(view, each) for each in state["recipe"]]
    flow = Flow.start(view, view.set_at(state["intake"]), state["purpose"]).through(recipe)
    for number, outcome in enumerate(flow.outcomes, 1):
        drops = {value.rpartition("/")[2]: of for value, of in view.values("dropped", outcome.outputs).items() if of}
        kept = outcome.outputs - union(drops.values())
        parts = {
            "in": outcome.inputs | outcome.failed,
            "kept": kept,
            "changed": kept - outcome.inputs,
            "failed": outcome.failed,
            "skipped": outcome.skipped,
            "pending": outcome.pending,
        }
        found |= _under(f"step/{number}", parts | _under("dropped", drops))
    return found


def of_snapshot(view: View, frozen: Snapshot) -> Groups:
    return _judged(frozen.decide(view)) | _under("left_out", frozen.withheld(view))


def of_difference(view: View, old: Snapshot, new: Snapshot, side: str) -> Groups:
    """`side` is `added`, `removed` or `unchanged`. The first two are divided by reason, and then by source's name."""
    if side == "unchanged":
        return {side: old.members & new.members}
    own, other = (new, old) if side == "added" else (old, new)
    found = {side: own.members - other.members}
    attributions = Attributions(view, found[side])
    for reason, members in diff.by_reason(view, own, other).items():
        found[f"{side}/{reason}"] = members
        for each, of in attributions.groups(members).items():
            name = f"{side}/{reason}/{view.index_keys.source(each.source)}"
            found[name] = found.get(name, Members()) | of
    return found


def used_by_runs(view: View) -> dict[str, dict[str, Members]]:
    """By run and snapshot: what was delivered or, with no delivery on record, all that it is pinned to."""
    given: dict[tuple[str, str], list[Members]] = {}
    for run, name in deliveries_to_runs(view):
        given.setdefault((run, view[refs.EXPORT / name]["snapshot"]), []).append(view.members("export", name))
    for _, pin in view.refs_of(refs.PIN):
        given.setdefault((pin["run"], pin["snapshot"]), [view.members("snapshot", pin["snapshot"])])
    used: dict[str, dict[str, Members]] = {}
    for (run, snapshot), sets in given.items():
        used.setdefault(run, {})[snapshot] = union(sets)
    return used


def run_names(view: View) -> list[str]:
    pinned = (pin["run"] for _, pin in view.refs_of(refs.PIN))
    return list(dict.fromkeys([*pinned, *(run for run, _ in deliveries_to_runs(view))]))


def of_run(view: View, run: str) -> Groups:
    """Its takedowns also count the documents of the runs whose weights it goes on from."""
    if run not in (used := used_by_runs(view)):
        raise InputError(f"there is no run {run!r}: the Runs page lists them")
    found, left = {"all": union(used[run].values())}, Members()
    for name, members in used[run].items():
        for reason, of in find_snapshot(view, name).decide(view).by_first_reason().items():
            found[f"withheld/{reason}"] = found.get(f"withheld/{reason}", Members()) | ((of & members) - left)
            left |= of & members
    behind = union(of for each, _ in line_of(view, run) for of in used.get(each, {}).values())
    ruled = {name: of & behind for name, of in rule_sets(view).items()}
    return found | {"withheld": left} | _by_source(view, found["all"]) | _under("takedown", ruled)


def in_steps_read(view: View, run: str) -> Members | None:
    """The planned documents of the steps that are known to have been handed out. None for a run on token files."""
    progress = Progress(view, run)
    if not progress.plan or "files" in progress.plan or progress.read is None:
        return None
    schedule = progress.schedule
    pieces = schedule.pieces(range(schedule.sequences(progress.read).stop))
    return Members(schedule.numbering.addresses(BitMap().union(*(BitMap(each.documents) for each in pieces))))


def datasets_holding(view: View, records: Members) -> Iterator[str]:
    return (name for name in sorted(view.datasets(), key="main".__ne__) if view.dataset(name).intersect(records))


def of_holding(view: View, records: Members, dataset: str | None) -> Groups:
    """What became of every version of some documents, such as a site's or a contract's.

    Whether one may be used depends on a recipe, so that is judged in one `dataset`.
    """
    judged = of_dataset(view, dataset, among=records) if dataset else {}
    return {
        **judged,
        **_by_source(view, originals := documents.among(view, records) - view.erased),
        "all": originals,
        "erased": documents.among(view, records & view.erased),
        "elsewhere": originals - view.members("intake", dataset) - judged["all"] if dataset else originals,
        **{f"snapshot/{name}": view.members("snapshot", name) & records for name in view.ref_names(refs.SNAPSHOT)},
        **{f"run/{name}": union(of.values()) & records for name, of in used_by_runs(view).items()},
        **{f"takedown/{name}": documents.among(view, of & records) for name, of in rule_sets(view).items()},
    }


def _near(view: View, owner: str | Snapshot, name: str) -> Groups:
    """The groups of the kind that `name` starts with."""
    kind, _, rest = name.partition("/")
    if kind == "run":
        runs = run_names(view)
        run = max((each for each in runs if f"{rest}/".startswith(f"{each}/")), key=len, default=None)
        if run is None:
            return {f"run/{each}": Members() for each in runs}
        found = of_run(view, run)
        return {f"run/{run}": found.pop("all")} | _under(f"run/{run}", found)
    if kind == "step":
        if isinstance(owner, str):
            return of_recipe(view, view.ref_id(refs.DATASET / owner))
        return of_recipe(view, owner.states.get(owner.content["dataset"]))
    if isinstance(owner, str):
        return of_dataset(view, owner) if kind == "withheld" else {}
    if kind == "not_in" and rest:
        other = rest.partition("/")[0]
        found = of_difference(view, find_snapshot(view, other), owner, "added")
        return {f"not_in/{other}{each.removeprefix('added')}": of for each, of in found.items()}
    return of_snapshot(view, owner) if kind in ("withheld", "left_out") else {}


def named(view: View, owner: str | Snapshot, name: str) -> Members:
    """A group of a dataset or a snapshot, for `ls`. A name that stops short stands for all the reasons below it."""
    found = _near(view, owner, name := name.strip(" /"))
    if name in found:
        return found[name]
    above, _, last = name.rpartition("/")
    if found and (name == "left_out" or (last == "dropped" and f"{above}/in" in found)):
        return union(of for each, of in found.items() if each.startswith(f"{name}/"))
    if found and last in REASONS and (above == "left_out" or (above.endswith("withheld") and above in found)):
        return Members()
    if not found and name.startswith("step/"):
        raise InputError(f"there is no group {name!r}, since no recipe is recorded: `prov run STEP` starts one")
    known = [each for each in found if "/" in each and "source/" not in each and each.count("/") <= name.count("/") + 2]
    close = [each for each in known if each.startswith(f"{above}/")] or known
    kinds = "step/N/dropped, withheld/REASON, run/RUN or, with a snapshot, left_out/REASON or not_in/SNAPSHOT"
    raise InputError(f"there is no group {name!r}: give {'one of ' + ', '.join(close[:20]) if close else kinds}")
