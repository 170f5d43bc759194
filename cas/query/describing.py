"""`show` of a snapshot, a dataset or a commit."""

from collections import Counter
from dataclasses import dataclass

from cas.core import refs
from cas.core.commits import Commit
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.sets import union
from cas.core.times import iso
from cas.query.history import Logged, logged
from cas.recipes.describing import RecipeStep, Stated, differences, recipe_rows
from cas.snapshots.branching import Dataset, describe_dataset
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.store.past import changes_of, commits_starting, find_commit
from cas.store.view import View, is_hex_id


@dataclass
class ShownSnapshot:
    id: str
    name: str
    dataset: str
    purpose: str
    policy: str
    where: str | None
    commit: str
    time: str
    documents: int
    bytes: int
    tokens: refs.Tokens
    withheld: dict[str, int]  # when it was made
    withheld_now: dict[str, int]  # of its documents
    recipe: list[RecipeStep]  # of `dataset`
    recipes: dict[str, list[RecipeStep]]  # of every dataset that it drew on
    annotations: list[str]


@dataclass
class ShownCommit(Logged):
    parents: list[str]
    records: int  # that it brought
    erased: int
    documents: dict[str, dict[str, int]]  # by dataset: how many it `added` and `withdrew`
    findings: dict[str, dict[str, int]]  # records, by signal and value
    refs: list[str]
    dataset: str | None  # whose recipe it ran or changed
    recipe: list[RecipeStep]  # that dataset's, after it
    changes: list[str]  # to that recipe
    results: list[Object]  # each with `step`, `version`, `parameters`, `in` and `out`


def _snapshot(view: View, frozen: Snapshot) -> ShownSnapshot:
    content, recipes = frozen.content, frozen.recipes(view)
    return ShownSnapshot(
        id=frozen.id.hex(),
        name=frozen.name,
        dataset=content["dataset"],
        purpose=content["purpose"],
        policy=view.object(content["policy"])["name"],
        where=view.note(content["where"]).get("where", "[erased]") if "where" in content else None,
        commit=frozen.commit.hex(),
        time=iso(view.folder.commit(frozen.commit).content["time"]),
        documents=content["documents"],
        bytes=content["bytes"],
        tokens=content["tokens"],
        withheld=frozen.tallies(view)["withheld"],
        withheld_now=dict(frozen.decide(view).withheld.items()),
        recipe=recipes.get(content["dataset"], []),
        recipes=recipes,
        annotations=[view[refs.ANNOTATION / each]["name"] for each in content.get("annotations", ())],
    )


def _recipes(view: View, commit: Commit) -> tuple[str | None, list[RecipeStep], list[RecipeStep]]:
    """A dataset that the commit moved, with its recipe before and after."""
    for name, target in commit.content.get("refs", {}).items():
        kind, _, dataset = name.partition("/")
        if kind == "dataset":
            state = view.object(target)
            before = recipe_rows(view, view.object(state["previous"][0]), dataset) if state["previous"] else []
            return dataset, before, recipe_rows(view, state, dataset)
        if kind == "pass" and commit.parent:
            return dataset, recipe_rows(view, None, dataset, commit.parent), recipe_rows(view, None, dataset, commit.id)
    return None, [], []


def _commit(view: View, commit: Commit) -> ShownCommit:
    content, documents, findings = commit.content, dict[str, Counter[str]](), dict[str, Counter[str]]()
    for change in changes_of(view, commit):
        if change.get("group") == "intake":
            sizes = {"added": len(view.unpack(change["add"])), "withdrew": len(view.unpack(change["remove"]))}
            documents.setdefault(change["name"], Counter()).update(sizes)
        for verdict in change.get("verdicts", ()):
            findings.setdefault(change["signal"], Counter())[verdict["value"]] += len(view.unpack(verdict["set"]))
    dataset, before, after = _recipes(view, commit)
    stated = content.get("refs", {})
    results = (view.object(target) for name, target in stated.items() if name.startswith(refs.RESULT / ""))
    return ShownCommit(
        **vars(logged(view, commit)),
        parents=[each.hex() for each in commit.parents],
        records=sum(count for _, count in content.get("segments", ())),
        erased=len(view.unpack(view.object(content["erasure"])["set"])) if "erasure" in content else 0,
        documents={name: dict(each) for name, each in documents.items()},
        findings={signal: dict(each) for signal, each in findings.items()},
        refs=sorted(stated),
        dataset=dataset,
        recipe=after,
        changes=differences(list(map(Stated.of, before)), list(map(Stated.of, after))),
        results=[
            {
                **view.object(each["step"]),
                "in": len(view.unpack(each["input"])),
                "out": len(view.unpack(each["output"]) - union(view.values("dropped").values())),
            }
            for each in results
        ],
    )


def describe_other(view: View, name: str) -> ShownSnapshot | Dataset | ShownCommit | None:
    """None for hex digits that name none of these."""
    if refs.SNAPSHOT / name in view.refs:
        return _snapshot(view, find_snapshot(view, name))
    if name in view.datasets():
        return describe_dataset(view, name)
    if name.upper().startswith("HEAD") or commits_starting(view, name):
        return _commit(view, find_commit(view, name))
    if not is_hex_id(name):
        known = ", ".join([*view.datasets(), *view.ref_names(refs.SNAPSHOT)[-10:]])
        raise InputError(f"{name!r} is not an id, a dataset or a snapshot: give 4 to 64 hex digits, or one of {known}")
    ids = (view.refs[refs.SNAPSHOT / each].object.hex() for each in view.ref_names(refs.SNAPSHOT))
    return (
        _snapshot(view, find_snapshot(view, name.lower()))
        if any(each.startswith(name.lower()) for each in ids)
        else None
    )
