"""What became of a document: what each step did to it, and whether it was held once."""

from collections.abc import Iterator
from typing import Literal, TypedDict

from cas.core import refs
from cas.core.sets import Members, union
from cas.core.vocabulary import failed, passed
from cas.query.erasures import PastErasure, past_erasures
from cas.query.groups import used_by_runs
from cas.query.history import RunUse, runs_using
from cas.recipes.describing import recipe_rows
from cas.rights.gate import personal
from cas.rights.reach import BY_ADDRESS
from cas.rights.selectors import UrlRules, token_of, tokens_of, version_of
from cas.snapshots.snapshot import find_snapshot, snapshots_holding
from cas.store import documents
from cas.store.view import View

Sought = Literal["url", "domain", "subject"]


class StepTaken(TypedDict):
    dataset: str
    step: str
    outcome: Literal["unchanged", "changed", "dropped", "failed", "not_reached"]
    cause: str | None  # of a drop


class Erased(TypedDict):
    """What is still known of a URL, a domain or a subject whose records were erased."""

    sure: bool  # that it was held; if not, a rule that covers it erased something
    rules: list[str]  # none if it cannot be told which erased it
    attributed: bool  # those rules destroyed it, and no other can have
    personal: bool  # it may have been of a personal source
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


def covers(view: View, rule: refs.Rule, kind: Sought, value: str) -> bool:
    if kind == "subject":
        return rule["kind"] == kind and token_of(view, kind, value, version_of(rule)) in tokens_of(rule)
    return UrlRules(view, [rule]).covers(value)


def _was_hit(view: View, name: str, erasure: PastErasure, kind: Sought, value: str, held: Members) -> bool:
    """Whether the erasure named this very value, and matched more of its documents than are left."""
    if erasure.rule["kind"] != kind:
        return False
    token, left = token_of(view, kind, value, version_of(erasure.rule)), documents.among(view, held & erasure.withheld)
    return any(each == token and size > len(left) for each, size, _ in view[refs.TOMBSTONE / name].get("matched", ()))


def _goes_beyond_urls(view: View, erasure: PastErasure) -> bool:
    """Whether it may have destroyed a page whose URL it does not cover."""
    pointers = view.found("response") | view.found("refers")
    return (
        erasure.rule["kind"] not in BY_ADDRESS or erasure.rule["erase_copies"] or erasure.destroyed.intersect(pointers)
    )


def erased_under(view: View, kind: Sought, value: str, held: Members) -> Erased | None:
    """`held` are the records that have the value today. No index has erased ones, so rules and snapshots are asked."""
    if not view.erased:
        return None
    erasures = past_erasures(view)
    covering = [name for name, each in erasures.items() if covers(view, each.rule, kind, value)]
    named = [name for name in covering if _was_hit(view, name, erasures[name], kind, value, held)]
    listing = {
        name: members
        for name, members in view.sets("snapshot")
        if kind != "subject"
        and (covering or not held)
        and members.intersect(view.erased)
        and not members.intersect(held)
        if find_snapshot(view, name).lists(view, kind, value)
    }
    if not (named or listing or (covering and not held)):
        return None
    listed = union(listing.values())
    # A rule by record, subject or source does not know the URLs that it erased. Nor does a site's name find a page's.
    unnamed = [
        name
        for name, each in erasures.items()
        if each.withheld.intersect(listed) and (kind == "domain" or _goes_beyond_urls(view, each))
    ]
    likely = named or [name for name in covering if not listed or erasures[name].withheld.intersect(listed)] or unnamed
    gone = union(erasures[name].destroyed for name in likely) or view.erased
    if kind != "subject":
        gone = union(gone & members or members & view.erased for members in listing.values())
    return {
        "sure": bool(named or listing),
        "rules": [] if likely is unnamed and len(likely) > 1 else likely,
        "attributed": bool(named or (listing and len({*likely, *unnamed}) == 1)),
        "personal": union([gone, *(erasures[name].withheld for name in likely)]).intersect(personal(view)),
        "snapshots": list(listing),
        "runs": runs_using(view, gone),
    }


def erased_record(view: View, start: str) -> Erased | None:
    """The same for the erased record whose id starts so."""
    ids = zip(view.erased, view.ids(view.erased), strict=True)
    if not (found := Members(at for at, identity in ids if identity.hex().startswith(start.lower()))):
        return None
    versions = documents.versions(view, found, erased=True)
    return {
        "sure": True,
        "rules": [name for name, each in past_erasures(view).items() if each.destroyed.intersect(found)],
        "attributed": True,
        "personal": found.intersect(personal(view)),
        "snapshots": snapshots_holding(view, versions),
        "runs": runs_using(view, versions),
    }


def erased_in_runs(view: View, domain: str) -> dict[str, int]:
    """By run, the erased documents that may have been a site's: those of the snapshots which list it."""
    names = (name for name, members in view.sets("snapshot") if members.intersect(view.erased))
    listing = {name for name in names if find_snapshot(view, name).lists(view, "domain", domain)}
    runs = used_by_runs(view) if listing else {}
    gone = {run: union(of & view.erased for name, of in used.items() if name in listing) for run, used in runs.items()}
    return {run: len(of) for run, of in gone.items() if of}
