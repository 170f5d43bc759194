"""`revert`: undo a commit by a new one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NoReturn

from cas.core import refs
from cas.core.commits import Commit
from cas.core.encoding import Object
from cas.core.errors import RefusedError
from cas.core.ids import ObjectId
from cas.core.records import Origin
from cas.core.sets import Members, union
from cas.core.vocabulary import MadeSignal, reviewed
from cas.core.wording import count
from cas.recipes import datasets, legacy, reviews
from cas.recipes.describing import differences, without_expression
from cas.recipes.scores import makers
from cas.recipes.selections import scores_named, selecting_stages, stale_selection
from cas.recipes.stages import Stage, read_stage
from cas.rights.giving_way import giving_way
from cas.store import graph
from cas.store.past import changes_of, find_commit, findings_at, replay
from cas.store.state import Verdict
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.twins import with_twins
from cas.store.view import View

_ADDS = ("add", "fetch")
_UNDONE = (*_ADDS, "run", "declare", "annotate", "review", "dataset", "revert")
_DECLARED = ("claim", "grant", "robots", "tdm")
_INSTEAD = {
    "remove": "`prov restore RULE` lifts its rule, and what it erased is gone for good",
    "restore": "run `prov remove` again",
    "hold": "`prov hold --release ID` ends a hold",
    "snapshot": "a snapshot never moves: make another",
    "source": "record the earlier form again, with `prov source add FILE`",
    "grant": "record the earlier form again, with `prov grant add FILE`",
    "join": "revert the commits that it joined, one by one",
}


@dataclass
class Reverted:
    commit: str
    reverted: str
    operation: str  # of the commit that was undone
    changes: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def revert(store: Store, commit: str, *, declarations: bool = False, message: str | None = None) -> Reverted:
    """Undo an add, a run, a declaration, an annotation, a review, or the making or deleting of a dataset.

    An add's documents leave its dataset, and lose what it declared unless a snapshot or another dataset holds them.
    With `declarations` they stay instead, and all of them lose it.
    """

    def work(transaction: Transaction) -> Reverted:
        undone = _moving(transaction, find_commit(transaction, commit))
        operation = undone.content["operation"]
        if operation not in _UNDONE:
            instead = _INSTEAD.get(operation, "only an add, a run, a declaration, an annotation or a review can be")
            raise RefusedError(f"{undone.name} is a {operation}, which cannot be reverted: {instead}")
        result = Reverted("", undone.id.hex(), operation)
        if not declarations:
            result.changes += [*_undo_datasets(transaction, undone), *_undo_annotations(transaction, undone)]
        _undo_findings(transaction, undone, result, keep_held=operation in _ADDS and not declarations)
        result.notices += filter(None, (stale_selection(transaction, each) for each in transaction.datasets()))
        if transaction.is_empty:
            raise RefusedError(f"there is nothing to revert: {undone.name} is undone already, or changed no dataset")
        said = message or f"Revert {undone.id.hex()[:12]}: {'; '.join(map(without_expression, result.changes))}"
        return replace(result, commit=transaction.commit("revert", said, reverts=undone.id.hex()).hex())

    return giving_way(store, work)


def _later(view: View, commit: Commit) -> Iterator[Commit]:
    """The commits that are not this one or before it, oldest first."""
    return map(view.folder.commit, view.folder.ancestry(view.head, set(view.folder.ancestry(commit.id))))


def _set_by(commit: Commit, kind: refs.RefKind[refs.Content]) -> dict[str, ObjectId[refs.Content]]:
    stated, start = commit.content.get("refs", {}), kind / ""
    return {name.removeprefix(start): target for name, target in stated.items() if name.startswith(start)}


def _moving(view: View, commit: Commit) -> Commit:
    """A redo stores each step's result, and moves the dataset in its last commit, which stands for them all."""
    results = set(_set_by(commit, refs.RESULT).values())
    if commit.content["operation"] == "run" and results and not _set_by(commit, refs.DATASET):
        for later in _later(view, commit):
            for state in map(view.object, _set_by(later, refs.DATASET).values()):
                if any(results.intersection(stage["results"]) for stage in state["recipe"]):
                    return later
    return commit


def _in_the_way(view: View, commit: Commit, blocking: list[Commit], what: str, remedy: str = "") -> NoReturn:
    reverts = {each.id.hex(): str(view.note(each.content.get("note")).get("reverts")) for each in blocking}
    for later, earlier in reversed(list(reverts.items())):  # a commit and its revert cancel out
        if later in reverts and earlier in reverts:
            del reverts[later], reverts[earlier]
    if commit.id.hex() in reverts.values():
        raise RefusedError(f"{commit.name} has been reverted already")
    blocking = [each for each in blocking if each.id.hex() in reverts] or blocking
    named = ", ".join(f"{each.id.hex()[:12]} ({each.content['operation']})" for each in blocking[:-11:-1])
    raise RefusedError(
        f"{commit.name} cannot be reverted, since later commits changed {what}: {named}. Revert those first, in that"
        f" order{remedy}",
        in_the_way=[each.id.hex() for each in reversed(blocking)],
    )


def _without_change(present: list[Stage], made: list[Stage], old: list[Stage]) -> list[Stage] | None:
    """The present recipe with the change from `old` to `made` undone; None if a later step was built on that change."""
    now, new, was = ([stage.key for stage in recipe] for recipe in (present, made, old))
    if now == new:
        # What later runs did for newer documents stays, where the stage and those before it are the same.
        undone, recipe = {each.id for stage in made for each in stage.results}, old.copy()
        for at in takewhile(lambda at: was[at] == now[at], range(min(len(was), len(now)))):
            recipe[at] = old[at].using(*(each for each in present[at].results if each.id not in undone))
        return recipe
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(was, new, strict=False))))
    start = len(now) - len(new[same:])
    if not new[same:] or start < 0 or now[start:] != new[same:] or any(each.kind == "import" for each in old[same:]):
        return None
    return [*present[:start], *(each if each.kind == "map" else each.afresh() for each in old[same:])]


def _undo_datasets(transaction: Transaction, commit: Commit) -> Iterator[str]:
    intakes = {each["name"]: each for each in changes_of(transaction, commit) if each.get("group") == "intake"}
    edits = [each for each in changes_of(transaction, commit) if each.get("group") == "intake"]
    states, passes = _set_by(commit, refs.DATASET), _set_by(commit, refs.PASS)
    for name in dict.fromkeys([*states, *intakes, *passes]):
        added, removed = (
            union(transaction.unpack(each[side]) for each in edits if each["name"] == name)
            for side in ("add", "remove")
        )
        made = transaction.object(states[name]) if name in states else None
        before = transaction.object(made["previous"][0]) if made and made["previous"] else None
        if name in passes:
            yield from _undo_pass(transaction, commit, name, transaction.object(passes[name]))
        elif made and (
            commit.content["operation"] in ("run", "dataset")
            or not (added or removed)
            or _is_deleted(made) != _is_deleted(before)
        ):
            yield from _undo_move(transaction, commit, name, made, before, added, removed)
        elif name in transaction.datasets():
            leaving, returning = (
                added & transaction.members("intake", name),
                removed - transaction.members("intake", name),
            )
            if returning and (superseded := added - leaving - transaction.erased):
                blocking = [
                    each for each in _later(transaction, commit) if _withdrew(transaction, each, name, superseded)
                ]
                _in_the_way(transaction, commit, blocking, "the rows that it corrected")
            if leaving or returning:
                datasets.exchange(transaction, name, leaving, returning - transaction.erased)
            yield from [f"took {count(len(leaving), 'document')} out of {name}"] * bool(leaving)
            yield from [f"put {count(len(returning), 'document')} back in {name}"] * bool(returning)


def _withdrew(view: View, commit: Commit, dataset: str, originals: Members) -> bool:
    edits = (each for each in changes_of(view, commit) if each.get("group") == "intake" and each["name"] == dataset)
    return commit.content["operation"] != "join" and any(
        view.unpack(each["remove"]).intersect(originals) for each in edits
    )


def _is_deleted(state: refs.Dataset | None) -> bool:
    return bool(state and state.get("deleted"))


def _undo_move(
    transaction: Transaction,
    commit: Commit,
    name: str,
    made: refs.Dataset,
    before: refs.Dataset | None,
    added: Members,
    removed: Members,
) -> Iterator[str]:
    """Give the dataset the recipe that it had before, which needs no step to run."""
    now = transaction[refs.DATASET / name]
    old = [read_stage(transaction, each) for each in before["recipe"]] if before else []
    present = datasets.recipe_of(transaction, name)
    recipe = _without_change(present, [read_stage(transaction, each) for each in made["recipe"]], old)
    removes = commit.content["operation"] != "run" and (_is_deleted(before) or (before is None and added))
    moved_on = [each.key for each in present] != [read_stage(transaction, each).key for each in made["recipe"]]
    if recipe is None or (removes and moved_on) or _is_deleted(now) != _is_deleted(made):
        blocking = [each for each in _later(transaction, commit) if name in _set_by(each, refs.DATASET)]
        blocking = [each for each in blocking if each.content["operation"] not in (*_ADDS, "join")]
        remedy = ", or change the recipe with `prov run STEP` or `prov run --without STEP`"
        _in_the_way(transaction, commit, blocking, f"the recipe of {name}", remedy)
    if removes:
        datasets.delete(transaction, name)
        yield f"deleted the dataset {name}"
        return
    if _is_deleted(made):
        transaction.change_set("intake", name, add=removed)
    before = before or datasets.empty_state(transaction)
    unchanged = {**now, "previous": []} == {**made, "previous": []}
    if unchanged and not transaction.found("merged").intersect(transaction.erased):
        datasets.set_state(transaction, name, before | {"previous": []})
    else:
        datasets.move(transaction, name, datasets.flow_of(transaction, name, recipe))
    if _is_deleted(made):
        yield f"brought back the dataset {name}"
    elif not transaction.is_empty:
        yield from (f"{name}: {each}" for each in differences(present, recipe) or ["as before the run"])


def _undo_pass(transaction: Transaction, commit: Commit, name: str, made: refs.Pass) -> Iterator[str]:
    """A step's commit of format 1. Only the last that changed a dataset can be undone."""
    later = [
        each for each in _later(transaction, commit) if name in _set_by(each, refs.PASS) | _set_by(each, refs.DATASET)
    ]
    present = datasets.recipe_to_move(transaction, name)
    if [each.key for each in present] != [each.stage.key for each in legacy.passes_of(transaction, name, commit.id)]:
        blocking = [each for each in later if each.content["operation"] != "recipe" and "joins" not in each.content]
        _in_the_way(transaction, commit, blocking, f"the recipe of {name}", ", or use `prov run --without STEP`")
    old = legacy.migrated(transaction, name, commit.parent)
    datasets.move(transaction, name, datasets.flow_of(transaction, name, old))
    yield from (f"{name}: {each}" for each in differences(present, old) or ["as before the run"])


def _undo_annotations(transaction: Transaction, commit: Commit) -> Iterator[str]:
    for name, target in _set_by(commit, refs.ANNOTATION).items():
        made = transaction.object(target)
        if bool(transaction[refs.ANNOTATION / name].get("reverted")) == bool(made.get("reverted")):
            transaction.set_ref(refs.ANNOTATION / name, made | {"reverted": not made.get("reverted")})
            _refuse_if_needed(transaction, made)
            yield f"{'brought back' if made.get('reverted') else 'withdrew'} the scores of {made['name']}"


def _refuse_if_needed(view: View, withdrawn: refs.Annotation) -> None:
    """A recipe cannot be run once a score that it selects by has no maker left."""
    for dataset in view.datasets():
        for step, where, _ in selecting_stages(view, dataset):
            if lost := set(scores_named(view, withdrawn, where)).difference(makers(view.within(dataset))):
                raise RefusedError(
                    f"the step {step} of {dataset} selects by the score {min(lost)}, which nothing else gives: first"
                    f" take it out with `prov run --without {step} --dataset {dataset}`, or annotate with other scores"
                )


def _is_decision(commit: Commit, change: Object) -> bool:
    """Whether a change is what a person declared or decided, and not what was observed or follows from that."""
    signal = change.get("signal", "")
    if commit.content["operation"] == "revert":
        return bool(change.get("reverts"))
    if signal.startswith(reviewed("")):
        return commit.content["operation"] == "review" and signal != reviews.VERSION
    stated = signal in _DECLARED and "evaluator" not in change and commit.content["operation"] != "run"
    return stated and any(each["basis"] == "declared" for each in change["verdicts"])


def _named_in(view: View, change: Object) -> Members:
    return union(view.unpack(each) for each in (change.get("clear", []), *(of["set"] for of in change["verdicts"])))


def _undo_findings(transaction: Transaction, commit: Commit, result: Reverted, *, keep_held: bool) -> None:
    view, changes = transaction, changes_of(transaction, commit)
    signals = sorted({each["signal"] for each in changes if _is_decision(commit, each)})
    if not signals:
        return
    before, after = (findings_at(view, commit.parent, signals.__contains__) for _ in range(2))
    replay(view, before, (each for each in changes if each.get("signal") in signals and not _is_decision(commit, each)))
    replay(view, after, (each for each in changes if each.get("signal") in signals))
    kept = Members()
    for signal in map(MadeSignal, signals):
        decisions = (each for each in changes if each.get("signal") == signal and _is_decision(commit, each))
        records = union(_named_in(view, each) for each in decisions) - view.erased
        records -= _by_own_fetcher(view) if signal == "robots" else Members()
        if keep_held:
            held = records & with_twins(view, _held(view, commit))
            records, kept = records - held, kept | held
        then, stated, now = (_nonempty(each.verdicts(signal), records) for each in (before, after, view))
        moved = union(stated.get(each, Members()) ^ now.get(each, Members()) for each in stated | now)
        moved &= union(then.get(each, Members()) ^ now.get(each, Members()) for each in then | now)
        # Evidence that came later has settled those, and a declaration never overrides it.
        settled = (
            union(of for (_, basis), of in now.items() if basis != "declared") & moved
            if signal in _DECLARED
            else Members()
        )
        if (moved := moved - settled) and not keep_held:
            touching = (each for each in _later(view, commit) if "joins" not in each.content)
            blocking = [
                each
                for each in touching
                if any(
                    of.get("signal") == signal and moved.intersect(_named_in(view, of)) for of in changes_of(view, each)
                )
            ]
            _in_the_way(view, commit, blocking, f"{signal} for {count(len(moved), 'record')}")
        records = union(then.get(each, Members()) ^ now.get(each, Members()) for each in then | now) - settled - moved
        if records:
            _restore(transaction, signal, records, _nonempty(then, records), set(stated))
            documents = records - graph.derived(view) or records
            result.changes.append(f"{_WORDS.get(signal, signal)} of {count(len(documents), 'document')} is as before")
    if kept:
        result.notices.append(
            f"{count(len(kept), 'document')} keep what the add declared, since a snapshot or another dataset, even"
            f" a deleted one, holds them. If that was the mistake, run `prov revert {commit.id.hex()[:12]}"
            " --declarations`"
        )
    reviews.spread_rejections(transaction)


_WORDS = {"claim": "the declared licence", "grant": "the grant", "robots": "robots.txt", "tdm": "the reservation"}


def _nonempty(verdicts: dict[Verdict, Members], among: Members) -> dict[Verdict, Members]:
    return {verdict: some for verdict, of in verdicts.items() if (some := of & among)}


def _by_own_fetcher(view: View) -> Members:
    """`add` declares robots.txt obeyed for these whatever it is told, so that is no decision to undo."""
    origins = view.values("origin").items()
    return union(of for name, of in origins if view.object(ObjectId[Origin].fromhex(name)).get("obeys_robots"))


def _held(view: View, since: Commit) -> Members:
    """The originals that some dataset has, or that a snapshot was made from.

    A dataset that was deleted after `since` counts, because another revert can bring it back.
    """
    held = [members for _, members in view.sets("intake")]
    deleted = {name for name, state in view.refs_of(refs.DATASET) if _is_deleted(state)}
    for commit in _later(view, since) if deleted else ():
        states = _set_by(commit, refs.DATASET)
        if names := {name for name in deleted & states.keys() if _is_deleted(view.object(states[name]))}:
            edits = (each for each in changes_of(view, commit) if each.get("group") == "intake")
            held += (view.unpack(each["remove"]) for each in edits if each["name"] in names)
    held += (view.unpack(view.object(each["sets"])["covered"]) for _, each in view.refs_of(refs.SNAPSHOT))
    return union(held)


def _restore(
    transaction: Transaction, signal: MadeSignal, records: Members, then: dict[Verdict, Members], undone: set[Verdict]
) -> None:
    """Give records their earlier verdicts, and likewise their twins and what has been made from them since."""
    if signal in _DECLARED:
        records = with_twins(transaction, records)
        then = {verdict: with_twins(transaction, of) for verdict, of in then.items()}
    later = graph.with_descendants(transaction, records) - records
    verdicts = {
        verdict: of | (graph.with_descendants(transaction, of) & later) if later else of for verdict, of in then.items()
    }
    for verdict, of in transaction.verdicts(signal, later).items():
        # A merge keeps what its other parents gave it, and a version keeps a decision that was made on it alone.
        if verdict not in undone and (
            own := of & (later if signal.startswith(reviewed("")) else transaction.found("merged"))
        ):
            verdicts = {
                each: some - own if signal.startswith(reviewed("")) else some for each, some in verdicts.items()
            }
            verdicts[verdict] = verdicts.get(verdict, Members()) | own
    transaction.record_finding(signal, verdicts, clear=(records | later) - union(verdicts.values()), reverts=True)
