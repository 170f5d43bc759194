"""What became of a document: what each step did to it, and whether it was held once."""

from collections.abc import Iterator
from typing import Literal, TypedDict

from cas.core import refs
from cas.core.sets import Members, union
from cas.core.vocabulary import failed, passed
from cas.query.history import RunUse, runs_using
from cas.recipes.describing import recipe_rows
from cas.rights.selectors import UrlRules, token_of, version_of
from cas.snapshots.snapshot import find_snapshot
from cas.store.view import View


class StepTaken(TypedDict):
    dataset: str
    step: str
    outcome: Literal["unchanged", "changed", "dropped", "failed", "not_reached"]
    cause: str | None  # of a drop


class Erased(TypedDict):
    """What is still known of a URL or a domain whose records were erased."""

    sure: bool  # that it was held; if not, a rule that covers it erased something
    rules: list[str]
    snapshots: list[str]
    runs: list[RunUse]  # that used any of the documents which were erased with it


def datasets_of(view: View, versions: Members) -> list[str]:
    names = sorted(view.datasets(), key="main".__ne__)
    return [name for name in names if view.members("intake", name, versions) or view.dataset(name).intersect(versions)]


def versions_in(view: View, dataset: str, versions: Members) -> Members:
    """Those that the dataset took in, or that its recipe made."""
    if (state := view.ref(refs.DATASET / dataset)) is None:
        return versions
    return view.members("intake", dataset, versions) | (view.set_at(state["made"]) & versions)


def steps_taken(view: View, dataset: str, versions: Members) -> Iterator[StepTaken]:
    """What each step of a dataset's recipe did to a document."""
    own, scoped = versions_in(view, dataset, versions), view.within(dataset)
    made = {
        view.object(entry.record["origin"])["step"]: at for at, entry in view.records(own) if "parents" in entry.record
    }
    causes = {at: value.rpartition("/")[2] for value, of in view.values("dropped", own).items() for at in of}
    for step in (row["step"] for row in recipe_rows(view, view.ref(refs.DATASET / dataset), dataset)):
        taken: StepTaken = {"dataset": dataset, "step": step, "outcome": "not_reached", "cause": None}
        if step in made:
            taken |= {"outcome": "dropped" if made[step] in causes else "changed", "cause": causes.get(made[step])}
        elif scoped.found(passed(step), among=own):
            taken["outcome"] = "unchanged"
        elif scoped.found(failed(step), among=own):
            taken["outcome"] = "failed"
        yield taken


def erased_under(view: View, kind: Literal["url", "domain"], value: str, held: Members) -> Erased | None:
    """`held` are the records that have the value today. No index has erased ones, so rules and snapshots are asked."""
    if not view.erased:
        return None
    erasing = {
        name: rule for name, rule in view.refs_of(refs.RULE) if view.members("rule", name).intersect(view.erased)
    }
    rules = [name for name, rule in erasing.items() if UrlRules(view, [rule]).covers(value)]
    named = any(
        token == token_of(view, kind, value, version_of(erasing[name])) and documents
        for name in rules
        if erasing[name]["kind"] == kind
        for token, documents, _ in view[refs.TOMBSTONE / name].get("matched", ())
    )
    snapshots = [
        name
        for name, members in view.sets("snapshot")
        if (rules or not held) and members.intersect(view.erased) and not members.intersect(held)
        if find_snapshot(view, name).lists(view, kind, value)
    ]
    if not (rules or snapshots):
        return None
    gone = union(view.members("snapshot", name) for name in snapshots) & view.erased
    # A rule by record, subject or source does not know the URLs that it erased.
    unnamed = (name for name, rule in erasing.items() if rule["kind"] not in ("url", "prefix", "domain"))
    rules = rules or [name for name in unnamed if view.members("rule", name).intersect(gone)]
    gone &= union(view.members("rule", name) for name in rules) or gone
    return {"sure": named or bool(snapshots), "rules": rules, "snapshots": snapshots, "runs": runs_using(view, gone)}
