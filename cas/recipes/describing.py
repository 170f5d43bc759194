"""Recipes in words and numbers, for `show`, `diff`, cards and reports."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple, Protocol, TypedDict

from cas.core import refs
from cas.core.ids import CommitId
from cas.core.records import StepVersion
from cas.recipes import legacy
from cas.recipes.stages import note_of
from cas.store.view import View

_Counts = TypedDict("_Counts", {"in": int})


class RecipeStep(_Counts):
    """in = kept + dropped + failed."""

    step: str
    version: str
    parameters: dict[str, Any]
    where: str | None
    imported: bool
    earlier_versions: list[str]  # that some of its documents went through instead
    kept: int
    changed: int  # of the kept
    dropped: dict[str, int]
    failed: int
    skipped: int  # of a format that it does not read, not selected, or through it already
    withheld: int  # by the gate, so that it was not given them
    waiting: int  # eligible and not yet through it, as after a join


def _row(step: StepVersion, where: str | None, kind: str, versions: set[str], counts: refs.Funnel) -> RecipeStep:
    return {
        "step": step["step"],
        "version": step["version"],
        "parameters": step["parameters"],
        "where": where,
        "imported": kind == "import",
        "earlier_versions": sorted(versions - {step["version"]}),
        **counts,
    }


def recipe_rows(view: View, state: refs.Dataset | None, dataset: str, head: CommitId | None = None) -> list[RecipeStep]:
    """Without a state, the recipe that the history up to `head` gives for a dataset of format 1."""
    if state is None:
        stages = legacy.passes_of(view, dataset, head)
        return [_row(each.stage.step, None, each.stage.kind, set(), each.funnel(view)) for each in stages]
    return [
        _row(
            view.object(stage["step"]),
            note_of(view, stage).get("where"),
            stage["kind"],
            {view.object(view.object(result)["step"])["version"] for result in stage["results"]},
            stage["counts"],
        )
        for stage in state["recipe"]
    ]


def settings_of(row: RecipeStep) -> str:
    """Its parameters and selection, as `prov run` takes them."""
    settings = [f"{name}={_written(value)}" for name, value in row["parameters"].items()]
    return ", ".join([*settings, *([f"where {row['where']}"] if row["where"] else [])])


class Setting(Protocol):
    @property
    def step(self) -> StepVersion: ...
    @property
    def where(self) -> str | None: ...


class Stated(NamedTuple):
    step: StepVersion
    where: str | None

    @classmethod
    def of(cls, row: RecipeStep) -> "Stated":
        return cls({"step": row["step"], "version": row["version"], "parameters": row["parameters"]}, row["where"])


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _changed(old: Setting, new: Setting) -> Iterator[str]:
    if old.step["version"] != new.step["version"]:
        yield f"version {old.step['version']} -> {new.step['version']}"
    before, after = old.step["parameters"], new.step["parameters"]
    for name in (name for name in before | after if before.get(name) != after.get(name)):
        yield f"{name} {_written(before.get(name))} -> {_written(after.get(name))}"
    if old.where != new.where:
        yield f"where {_written(old.where)} -> {_written(new.where)}"


class Change(NamedTuple):
    step: str
    said: str


def changes(old: Sequence[Setting], new: Sequence[Setting]) -> list[Change]:
    """What turns one recipe into the other, in the order of the steps."""
    before, after = ([_written([each.step, each.where]) for each in recipe] for recipe in (old, new))
    blocks = [each for each in SequenceMatcher(None, before, after, autojunk=False).get_opcodes() if each[0] != "equal"]
    gone = [each for _, start, stop, _, _ in blocks for each in old[start:stop]]
    found = []
    for each in (each for *_, start, stop in blocks for each in new[start:stop]):
        name = each.step["step"]
        if earlier := next((at + 1 for at, other in enumerate(gone) if other.step["step"] == name), 0):
            found.append(Change(name, f"{name}: {', '.join(_changed(gone.pop(earlier - 1), each)) or 'moved'}"))
        else:
            found.append(Change(name, f"with {name}"))
    return [*(Change(each.step["step"], f"without {each.step['step']}") for each in gone), *found]


def differences(old: Sequence[Setting], new: Sequence[Setting]) -> list[str]:
    return [each.said for each in changes(old, new)]


def without_expression(said: str) -> str:
    """For a commit's message. An expression may name a page, and an erasure looks for those in its own note."""
    return re.sub(r"(?s)(?<=[:,] )where (?:null|\").*", "another selection", said)
