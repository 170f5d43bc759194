"""`dataset`: make, list, show and delete datasets. A new one shares every result with the one that it came from."""

from dataclasses import dataclass

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.names import check_name
from cas.core.sets import Members, union
from cas.core.vocabulary import Reason
from cas.recipes import datasets, legacy
from cas.recipes.describing import RecipeStep, recipe_rows
from cas.recipes.flow import Flow
from cas.recipes.stages import read_stage
from cas.rights.gate import decide, failures
from cas.rights.giving_way import giving_way
from cas.rights.stand_ins import membership
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.store import documents
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.view import View


@dataclass
class Dataset:
    name: str
    documents: int  # as `status` counts them
    eligible: int
    withheld: dict[Reason, int]
    failed: int  # of the eligible, those that a step failed on
    taken_in: int  # fetches and imports
    new: int  # of those, added since its recipe was last run
    recipe: list[RecipeStep]
    snapshots: list[str]
    commit: str | None = None  # that made or deleted it just now


def describe_dataset(view: View, name: str) -> Dataset:
    view, purpose, state = view.within(name), datasets.purpose_of(view, name), view.ref(refs.DATASET / name)
    decision = decide(view, membership(view, name, purpose).members - view.erased, purpose=purpose)
    intake = view.members("intake", name) - view.erased
    return Dataset(
        name=name,
        documents=len(decision.members),
        eligible=len(decision.admitted),
        withheld=decision.withheld,
        failed=len(union(failures(view, decision.admitted).values())),
        taken_in=len(intake),
        new=len(intake - view.set_at(state["intake"])) if state and state["recipe"] else 0,
        recipe=recipe_rows(view, state, name),
        snapshots=[each for each, frozen in view.refs_of(refs.SNAPSHOT) if frozen["dataset"] == name],
    )


def get_dataset(store: Store, name: str) -> Dataset:
    return describe_dataset(store.view(), name)


def list_datasets(store: Store) -> list[Dataset]:
    view = store.view()
    return [describe_dataset(view, name) for name in view.datasets()]


def create_dataset(store: Store, name: str, start: str | None = None, *, message: str | None = None) -> Dataset:
    """Branch from a dataset or a snapshot, with its documents and its recipe; without `start`, make an empty one.

    Where a dataset and a snapshot share a name, `snapshot/NAME` means the snapshot.
    """
    check_name("dataset", name)

    def work(transaction: Transaction) -> Transaction:
        if name in transaction.datasets():
            raise RefusedError(f"the dataset {name} exists: choose another name, or run `prov dataset delete {name}`")
        if start is None:
            intake, state = Members(), datasets.empty_state(transaction)
        elif start in transaction.datasets():
            intake, state = datasets.intake_of(transaction, start), _state_of_dataset(transaction, start)
        else:
            flow = _flow_of_snapshot(transaction, _snapshot(transaction, start))
            intake, state = flow.intake, datasets.state_of(transaction, flow)
        transaction.change_set("intake", name, add=intake)
        datasets.set_state(transaction, name, state | {"previous": []}, shared=True)
        said = message or f"Create the dataset {name}" + (f" from {start}" if start else "")
        transaction.commit("dataset", said, dataset=name)
        return transaction

    transaction = giving_way(store, work)
    made = describe_dataset(transaction, name)
    made.commit = transaction.head.hex()
    return made


def _snapshot(view: View, name: str) -> Snapshot:
    try:
        return find_snapshot(view, name if refs.SNAPSHOT / name in view.refs else name.removeprefix(refs.SNAPSHOT / ""))
    except InputError:
        known = ", ".join([*view.datasets(), *view.ref_names(refs.SNAPSHOT)[-10:]])
        raise InputError(f"there is no dataset or snapshot {name!r}: choose from {known}") from None


def _state_of_dataset(transaction: Transaction, name: str) -> refs.Dataset:
    if datasets.is_format_1(transaction, name):
        return datasets.state_of(transaction, datasets.flow_of(transaction, name))
    return transaction.ref(refs.DATASET / name) or datasets.empty_state(transaction)


def _flow_of_snapshot(transaction: Transaction, frozen: Snapshot) -> Flow:
    """Its dataset as it was then, less the documents that `where` or a mix left out."""
    content, withheld = frozen.content, frozen.withheld(transaction)
    (dataset, state), *others = frozen.states.items()
    if others:
        raise RefusedError(
            f"the snapshot {frozen.name} mixes datasets with different recipes: branch from one of"
            f" {', '.join(frozen.states)}"
        )
    if state:
        recipe = [read_stage(transaction, each) for each in transaction.object(state)["recipe"]]
    else:
        recipe = legacy.migrated(transaction, dataset, content["head"])
    chosen = frozen.members | union(of for reason, of in withheld.items() if reason not in ("where", "mix"))
    for stage in reversed(recipe):
        chosen |= union(result.links.parents_of(chosen & (result.output - result.input)) for result in stage.results)
    return Flow.start(transaction, documents.originals(transaction, chosen), content["purpose"]).through(recipe)


def delete_dataset(store: Store, name: str, *, message: str | None = None) -> Dataset:
    """Its records, results and snapshots stay, and `revert` brings it back. Returns it as it was."""

    def work(transaction: Transaction) -> Dataset:
        deleted = describe_dataset(transaction, name)
        if name == "main":
            raise RefusedError("the dataset main is the default, and is always there: `prov revert` undoes an add")
        if datasets.is_format_1(transaction, name):  # so that a revert finds its recipe
            datasets.move(transaction, name, datasets.flow_of(transaction, name))
        datasets.delete(transaction, name)
        deleted.commit = transaction.commit("dataset", message or f"Delete the dataset {name}", dataset=name).hex()
        return deleted

    return giving_way(store, work)
