"""Reads a dataset's recipe, and moves the dataset to what a recipe gives."""

from collections.abc import Sequence
from dataclasses import replace

from cas.core import refs
from cas.core.encoding import encode
from cas.core.sets import Members, union
from cas.recipes import legacy, reviews
from cas.recipes.flow import Flow, funnel
from cas.recipes.results import packed, results_of
from cas.recipes.stages import Stage, read_stage, stored_stage
from cas.rights.gate import decide
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.unmerging import one_per_document
from cas.store import graph
from cas.store.transaction import Transaction
from cas.store.view import View


def is_format_1(view: View, dataset: str) -> bool:
    """Whether its recipe is still only in its history."""
    return refs.PASS / dataset in view.refs and view.ref(refs.DATASET / dataset) is None


def recipe_of(view: View, dataset: str) -> list[Stage]:
    """The stages of a dataset of format 1 have no results yet: `recipe_to_move` gives those."""
    if state := view.ref(refs.DATASET / dataset):
        return [read_stage(view, each) for each in state["recipe"]]
    return [each.stage for each in legacy.passes_of(view, dataset)]


def recipe_to_move(transaction: Transaction, dataset: str) -> list[Stage]:
    return (
        legacy.migrated(transaction, dataset) if is_format_1(transaction, dataset) else recipe_of(transaction, dataset)
    )


def intake_of(view: View, dataset: str) -> Members:
    intake = view.members("intake", dataset)
    if view.joined and view.ref(refs.DATASET / dataset) is None:
        held = legacy.held_originals(view, dataset)
        return held | one_per_document(view, intake - held - view.erased, held) | (intake & view.erased)
    return intake


def purpose_of(view: View, dataset: str) -> str:
    state = view.ref(refs.DATASET / dataset)
    return state["purpose"] if state else DEFAULT_PURPOSE


class Trail:
    """Walks between a dataset's originals and its members."""

    def __init__(self, view: View, dataset: str) -> None:
        self._view, self._by_index = view, is_format_1(view, dataset)
        self._results = [result for stage in recipe_of(view, dataset) for result in stage.results]

    def descendants(self, members: Members) -> Members:
        for result in self._results:
            members = members | result.links.children_of(members & (result.input - result.output))
        return graph.with_descendants(self._view, members) if self._by_index else members

    def ancestors(self, members: Members) -> Members:
        for result in reversed(self._results):
            members = members | result.links.parents_of(members & (result.output - result.input))
        return graph.with_ancestors(self._view, members) if self._by_index else members


def state_of(transaction: Transaction, flow: Flow) -> refs.Dataset:
    put_set, findings = transaction.put_set, flow.findings.items()
    pending = union(outcome.pending for outcome in flow.outcomes)
    reasons = decide(flow.scoped, pending, purpose=flow.purpose).reasons if pending else {}
    withheld = union(of for reason, of in reasons.items() if reason != "review")
    return {
        "recipe": [
            stored_stage(transaction, each.stage, funnel(transaction, each, withheld)) for each in flow.outcomes
        ],
        "purpose": flow.purpose,
        "intake": put_set(flow.intake),
        "members": put_set(flow.members),
        "made": put_set(flow.made),
        "findings": {signal: transaction.put_object(packed(transaction, values)) for signal, values in findings},
        "scores": [
            {"maker": maker, "scores": scores, "among": put_set(among())}
            for maker, scores, among in flow.scorings()
            if among
        ],
        "previous": [],
    }


def empty_state(transaction: Transaction) -> refs.Dataset:
    return state_of(transaction, Flow.start(transaction, Members(), DEFAULT_PURPOSE))


def set_state(transaction: Transaction, dataset: str, state: refs.Dataset, *, shared: bool = False) -> None:
    """Point a dataset to a state, unless it is there already. `previous` is filled in, unless it names a join's two.

    A `shared` state is that of another dataset or a snapshot, so reviews hold for its members already.
    """
    name = refs.DATASET / dataset
    old, identity = transaction.ref(name), transaction.ref_id(name)
    if old and not state["previous"][1:] and encode({**old, "previous": []}) == encode({**state, "previous": []}):
        return
    placed = state.copy()
    if not state["previous"][1:]:
        placed["previous"] = [identity] if identity else []
    transaction.set_ref(name, placed)
    if shared:
        return
    if (old and old["findings"].get(reviews.COPYRIGHT)) != state["findings"].get(reviews.COPYRIGHT):
        reviews.align_copyright(transaction)
    reviews.spread_rejections(transaction)


def move(transaction: Transaction, dataset: str, flow: Flow) -> None:
    if transaction.ref(refs.DATASET / dataset) is None:
        transaction.change_set("intake", dataset, remove=_twins(transaction, dataset))
    transaction.change_set("store", "stand_ins", add=union(outcome.stand_ins for outcome in flow.outcomes))
    set_state(transaction, dataset, state_of(transaction, flow))


def _twins(view: View, dataset: str) -> Members:
    return view.members("intake", dataset) - intake_of(view, dataset) if view.joined else Members()


def flow_of(
    transaction: Transaction,
    dataset: str,
    recipe: Sequence[Stage] | None = None,
    *,
    purpose: str | None = None,
    erasing: Members | None = None,
) -> Flow:
    """What a recipe gives for a dataset's present intake, with the results that it has; by default, its own recipe."""
    recipe = recipe_to_move(transaction, dataset) if recipe is None else recipe
    intake, purpose = intake_of(transaction, dataset), purpose or purpose_of(transaction, dataset)
    return Flow.start(transaction, intake, purpose, erasing).through(recipe)


def migrate(transaction: Transaction) -> None:
    """Store the recipe of each dataset of format 1, which would otherwise see what steps find in any other."""
    for dataset in transaction.datasets():
        if is_format_1(transaction, dataset):
            move(transaction, dataset, flow_of(transaction, dataset))


def exchange(transaction: Transaction, dataset: str, leaving: Members, returning: Members | None = None) -> None:
    """Take originals out of a dataset, in all their versions, and put others in. They all stay in the store."""
    returning, state = returning or Members(), transaction.ref(refs.DATASET / dataset)
    transaction.change_set("intake", dataset, add=returning, remove=leaving)
    if state is None:
        transaction.change_set("dataset", dataset, add=returning, remove=leaving)
    if is_format_1(transaction, dataset) or (
        state and (returning or leaving.intersect(transaction.set_at(state["intake"])))
    ):
        recipe = recipe_to_move(transaction, dataset)
        for at, stage in enumerate(recipe) if returning else ():  # the results that they had are still in the store
            if stage.kind == "map":
                own = {each.id for each in stage.results}
                others = (each for each in results_of(transaction, stage.id) if each.id not in own)
                recipe[at] = replace(stage, results=(*others, *stage.results))
        move(transaction, dataset, flow_of(transaction, dataset, recipe))


def delete(transaction: Transaction, dataset: str) -> None:
    transaction.change_set("intake", dataset, remove=transaction.members("intake", dataset))
    set_state(transaction, dataset, empty_state(transaction) | {"deleted": True})


def take_merges_apart(transaction: Transaction, erasing: Members) -> None:
    """Give each dataset back the other parents of its merges that are erased, or are about to be."""
    merges = (erasing | transaction.erased) & transaction.found("merged")
    reviews.keep_rejections(transaction, merges & erasing)
    for dataset in transaction.datasets():
        if merges.intersect(transaction.dataset(dataset)):
            move(transaction, dataset, flow_of(transaction, dataset, erasing=erasing))
