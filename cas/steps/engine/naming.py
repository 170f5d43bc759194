"""A step that is named again keeps the parameters and the selection that the user does not mention."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cas.core.errors import InputError, RefusedError
from cas.recipes.stages import Stage
from cas.steps.engine.functions import StepLike, load_step
from cas.steps.engine.planning import Planned, which_to_redo
from cas.steps.engine.replaying import keywords_of, stage_for, takes

_WHERE = "where"


class Mentioned(NamedTuple):
    parameters: Mapping[str, Mapping[str, Any]]
    where: str | None
    unset: Collection[str]  # each is STEP.NAME
    at: int | None

    def unset_of(self, step: str) -> set[str]:
        return {name for of, _, name in (each.rpartition(".") for each in self.unset) if of == step}


def _check_unset(steps: Sequence[StepLike], mentioned: Mentioned) -> None:
    for each in mentioned.unset:
        step, _, name = each.rpartition(".")
        if step not in steps:
            raise InputError(f"--unset {each}: write STEP.NAME or STEP.where, for one of the steps that you run")
        if name != _WHERE and not takes(step, name):
            raise InputError(f"--unset {each}: {step} has no such parameter. `prov dataset show` lists those it has")
        if name in mentioned.parameters.get(step, ()) or (name == _WHERE and mentioned.where is not None):
            raise InputError(f"--unset {each}: you also give it a value. Leave out one of the two")


def _meant(recipe: Mapping[int, Stage], name: str, mentioned: Mentioned, nth: int, times: int) -> Stage | None:
    """The stage that the `nth` of a name's `times` mentions stands for. Of several, the most like what is mentioned."""
    keywords = mentioned.parameters.get(name, {})
    likeness = {
        at: (stage.where == mentioned.where, all(each in keywords_of(name, stage).items() for each in keywords.items()))
        for at, stage in recipe.items()
        if stage.kind != "import" and stage.note.get("load", stage.name) == name and mentioned.at in (None, at)
    }
    if len(likeness) == times:
        return recipe[list(likeness)[nth]]
    best = {at: recipe[at] for at in likeness if likeness[at] == max(likeness.values())}
    if not best:
        return None
    last = best[max(best)]
    if all((each.where, keywords_of(name, each)) == (last.where, keywords_of(name, last)) for each in best.values()):
        return last
    if last.where != mentioned.where or mentioned.unset_of(name):
        raise which_to_redo(last.name, best)
    return None  # the planner takes one that has exactly these settings, or refuses


def _settings(name: str, stage: Stage | None, mentioned: Mentioned) -> tuple[dict[str, Any], str | None]:
    unset, where = mentioned.unset_of(name), mentioned.where
    kept = {key: value for key, value in keywords_of(name, stage).items() if key not in unset} if stage else {}
    if stage and where is None and _WHERE not in unset:
        if stage.is_redacted:
            raise RefusedError(
                f"an erasure took something out of the --where of {name}: give a new one, or `--unset {name}.where`"
            )
        where = stage.where
    return {**kept, **mentioned.parameters.get(name, {})}, where


def named_steps(steps: Sequence[StepLike], recipe: Mapping[int, Stage], mentioned: Mentioned) -> Iterator[Planned]:
    """`recipe` has the stages that may be redone, by position. A step that is no string states all its settings."""
    _check_unset(steps, mentioned)
    for number, given in enumerate(steps):
        keywords, where = dict[str, Any](), mentioned.where
        if isinstance(given, str):
            stage = _meant(recipe, given, mentioned, steps[:number].count(given), steps.count(given))
            keywords, where = _settings(given, stage, mentioned)
        step = load_step(given, keywords)
        yield Planned(stage_for(step, where, given, keywords), step)
