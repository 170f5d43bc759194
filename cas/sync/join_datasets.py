"""What a join makes of a dataset: both sides' documents, once each, through both sides' changes to its recipe."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from cas.core import refs
from cas.core.ids import ObjectId
from cas.core.sets import Members, union
from cas.core.wording import in_dataset
from cas.recipes import datasets, legacy, reviews
from cas.recipes.flow import Flow
from cas.recipes.stages import Stage, read_stage
from cas.rights.gate import rejected
from cas.rights.unmerging import one_per_document
from cas.store import graph
from cas.store.corrected import Corrected
from cas.store.transaction import Transaction
from cas.store.twins import with_twins
from cas.store.view import View
from cas.sync.join_records import Side

_StateId = ObjectId[refs.Dataset]


def settle(joined: Transaction, ours: Side, theirs: Side, ours_is_newer: Callable[[str], bool]) -> list[str]:
    names = sorted({*joined.groups.get("intake", ()), *joined.ref_names(refs.DATASET)})
    notices = [
        notice for name in names for notice in _join(joined, name, ours, theirs, ours_is_newer(refs.DATASET / name))
    ]
    if joined.ref_names(refs.DATASET):
        reviews.align_copyright(joined)
    reviews.spread_rejections(joined)
    return notices


def _history(view: View, start: _StateId | None) -> Iterator[_StateId]:
    """A state and those before it, the nearest first."""
    seen = [start] if start else []
    known = set(seen)
    for identity in seen:
        yield identity
        earlier = [each for each in view.object(identity)["previous"] if each not in known]
        seen += earlier
        known.update(earlier)


def _recipe(joined: Transaction, dataset: str, side: Side) -> list[Stage]:
    if ref := side.state.refs.get(refs.DATASET / dataset):
        return _stages(joined, ref.object)
    return legacy.migrated(joined, dataset, side.state.head)


def _stages(view: View, state: _StateId | None) -> list[Stage]:
    return [read_stage(view, each) for each in view.object(state)["recipe"]] if state else []


def _join(joined: Transaction, dataset: str, ours: Side, theirs: Side, ours_is_newer: bool) -> Iterator[str]:
    name = refs.DATASET / dataset
    ids = [ref.object if (ref := side.state.refs.get(name)) else None for side in (ours, theirs)]
    intakes = [side.members("intake", dataset) for side in (ours, theirs)]
    passes = [side.state.refs.get(refs.PASS / dataset) for side in (ours, theirs)]
    if ids[0] == ids[1] and intakes[0] == intakes[1] and len({each and each.object for each in passes}) == 1:
        joined.change_set("intake", dataset, add=intakes[0], remove=joined.members("intake", dataset))
        return
    known = set(_history(joined, ids[1]))
    base = next((each for each in _history(joined, ids[0]) if each in known), None)
    gone = [bool(each and joined.object(each).get("deleted")) for each in ids]
    intake = joined.members("intake", dataset)
    if any(gone) and not intake and all(lost or each == base for each, lost in zip(ids, gone, strict=True)):
        datasets.set_state(joined, dataset, joined.object(cast(_StateId, ids[gone.index(True)])) | {"previous": []})
        return
    recipes = [_recipe(joined, dataset, side) for side in (ours, theirs)]
    before = _stages(joined, base)
    if base is None:  # what both sides had in format 1
        shared, other = (
            [each.stage for each in legacy.passes_of(joined, dataset, side.state.head)] for side in (ours, theirs)
        )
        before = [stage for stage in shared if stage.key in {each.key for each in other}]
    if any(gone):
        yield f"one side deleted the dataset {dataset} and the other worked on it: it stays"
        recipes, intake = [recipes[gone.index(False)] if False in gone else []] * 2, intake | union(intakes)
    recipe, contested = _joined_recipe(before, *recipes, ours_is_newer=ours_is_newer)
    winner = "this clone's" if ours_is_newer else "the remote's"
    yield from (f"both sides changed the step {step} of {dataset}: kept {winner}, the newer" for step in contested)
    distinct = _distinct(joined, intake, intakes[1], recipe)
    if twice := len(intake - distinct):
        yield f"both sides brought {twice:,} of the same documents to {dataset}: each is there once"
    withdrawn = [with_twins(joined, side.withdrawn.get(dataset, Members())) for side in (ours, theirs)]
    own, foreign = (distinct - with_twins(joined, each) for each in reversed(intakes))
    if rivals := _rival_corrections(joined, withdrawn[0] & withdrawn[1], own, foreign):
        distinct = distinct - rivals
        yield f"both sides corrected {len(rivals):,} of the same rows in {dataset}: kept the remote's versions"
    for side in zip(intakes, withdrawn, strict=True):
        distinct = distinct - _outdated(joined, distinct, *side)
    joined.change_set("intake", dataset, add=distinct, remove=intake)
    if not (recipe or any(ids)):
        joined.change_set("dataset", dataset, add=distinct, remove=joined.members("dataset", dataset))
        return
    flow = Flow.start(joined, distinct, datasets.purpose_of(joined, dataset)).through(recipe)
    state, previous = datasets.state_of(joined, flow), [each for each in ids if each and each != base]
    if len(previous) == 1 and joined.ref_id(name) != previous[0]:  # an earlier join of ours restated an older state
        joined.set_ref(name, joined.object(previous[0]))
    joined.change_set("store", "stand_ins", add=union(outcome.stand_ins for outcome in flow.outcomes))
    datasets.set_state(joined, dataset, state | {"previous": previous})
    waiting = flow.scoped.found("waiting", among=flow.members) - joined.found("dropped") - joined.erased
    if all(recipes) and (waiting := waiting - joined.members("store", "removed")):
        option = in_dataset(dataset)
        yield f"{len(waiting):,} documents of {dataset} have not been through its whole recipe: run `prov run{option}`"


def _joined_recipe(
    base: Sequence[Stage], ours: Sequence[Stage], theirs: Sequence[Stage], *, ours_is_newer: bool
) -> tuple[list[Stage], list[str]]:
    """Their recipe with our changes to it, and the names of the steps that both changed in different ways."""

    def numbered(recipe: Sequence[Stage]) -> dict[object, Stage]:
        keys = [stage.key for stage in recipe]
        return {(key, keys[:at].count(key)): recipe[at] for at, key in enumerate(keys)}

    old, our, their = map(numbered, (base, ours, theirs))
    if list(their) == list(old):
        order = list(our)
    else:
        order = [key for key in their if key in our or key not in old]
        for at, key in enumerate(our):
            if key not in old and key not in their:  # before the next stage of ours that stays, or else last
                following = (order.index(each) for each in list(our)[at + 1 :] if each in order)
                order.insert(next(following, len(order)), key)
    stages, contested = their | our, []
    new = [[key for key in one if key not in old and key not in other] for one, other in ((our, their), (their, our))]
    for key in new[0]:
        rivals = [each for each in new[1] if stages[each].name == stages[key].name and stages[each].kind != "import"]
        if rivals and {key, rivals[-1]} <= set(order) and not stages[key].name.endswith("<lambda>"):
            order.remove(rivals[-1] if ours_is_newer else key)
            contested.append(stages[key].name)
    return [_joined_stage(our.get(key), their.get(key)) or stages[key] for key in order], contested


def _joined_stage(ours: Stage | None, theirs: Stage | None) -> Stage | None:
    """It uses the results of both; where they overlap, the remote's."""
    if not (ours and theirs):
        return None
    their_ids, our_ids = ({each.id for each in stage.results} for stage in (theirs, ours))
    only_ours = tuple(each for each in ours.results if each.id not in their_ids)
    if theirs.kind == "compare" and only_ours:
        # Two comparisons never saw each other's documents, so ours is left for the next run to do again.
        return ours if their_ids <= our_ids else theirs
    results = (*only_ours, *theirs.results) if not their_ids <= our_ids else ours.results
    selection = theirs.selection
    if ours.selection and selection:
        selection = selection[0] | (ours.selection[0] - selection[1]), selection[1] | (ours.selection[1] - selection[0])
    failed = (ours.failed | theirs.failed) - union(each.input for each in results)
    return replace(theirs, results=results, failed=failed, selection=selection)


def _rival_corrections(view: View, replaced: Members, ours: Members, theirs: Members) -> Members:
    """Our new versions of the rows that both sides replaced, where they have a new version too."""

    def rows(members: Members) -> dict[int, tuple[object, object]]:
        records = ((at, entry.record) for at, entry in view.records(members))
        return {at: (view.object(each["origin"]).get("source"), each["row"]) for at, each in records if "row" in each}

    contested = set(rows(replaced).values()).intersection(rows(theirs).values()) if replaced else set()
    return Members(at for at, row in rows(ours).items() if row in contested) if contested else Members()


def _outdated(view: View, intake: Members, taken: Members, withdrawn: Members) -> Members:
    """The rows that one side has corrected, as the other brings them. `taken` is the first side's own intake."""
    corrected, kept = Corrected(view), with_twins(view, intake) & taken
    if not (replaced := corrected.among(withdrawn - with_twins(view, taken))):
        return replaced
    return with_twins(view, replaced & corrected.all_versions(corrected.all_versions(replaced) & kept))


def _distinct(view: View, intake: Members, theirs: Members, recipe: Sequence[Stage]) -> Members:
    """One record for each document that both sides added.

    One with a rejected version wins, then one that an import was made from, then one that a step has had, then the
    remote's.
    """
    own, foreign = (intake - theirs) - view.erased, (intake & theirs) - view.erased
    if not (twins := own - one_per_document(view, own, foreign)):
        return intake
    bodies = (entry.record["body"] for _, entry in view.records(twins) if "body" in entry.record)
    rivals = twins | (view.lookup(map(view.index_keys.body, bodies)) & (own | foreign))
    line = graph.with_descendants(view, rivals)
    imported = union(result.input for stage in recipe if stage.kind == "import" for result in stage.results)
    worked_on = union(result.input for stage in recipe for result in stage.results)
    kept = Members()
    for preferred in (rejected(view), imported, worked_on, line):
        candidates = (graph.with_ancestors(view, preferred & line) & rivals) - kept
        for side in (candidates & foreign, candidates - foreign):
            kept |= one_per_document(view, side, kept)
    return (intake - rivals) | kept
