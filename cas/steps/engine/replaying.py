"""Between steps and stages: what a recipe records of a step, and how the step is made again from that."""

import inspect
import sysconfig
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.recipes.stages import Stage
from cas.rights.built_in_steps import BUILT_IN
from cas.steps.engine.base import Step
from cas.steps.engine.functions import Function, find_step, load_step, name_of
from cas.steps.engine.outputs import ComparingStep, step_object
from cas.store import user_config

# A recipe lists every parameter. These were defaults that have changed since, so a replay takes today's.
_FORMER_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("extract", "1"): {"engine": "resiliparse"},
    ("quality", "1"): {"max_short_lines": 0.85},
    ("pii", "1"): {"model": "dslim/bert-base-NER"},
}


class NotReplayableError(RefusedError):
    """Its message says why a stage's step cannot be made again."""


def stage_for(step: Step, where: str | None = None, given: object = None, keywords: Mapping[str, Any] = {}) -> Stage:
    """`given` and `keywords` are what the user made the step from."""
    version, note = step_object(step.name, step.version, step.parameters), refs.StageNote()
    if where is not None:
        note["where"] = where
    if step.name not in BUILT_IN or type(step) is not find_step(step.name):
        load = given if isinstance(given, str) else step.name if isinstance(step, Function) else name_of(type(step))
        if load != step.name:
            note["load"] = load
        if isinstance(given, str) and dict(keywords) != version["parameters"]:
            note["arguments"] = step_object(step.name, "", keywords)["parameters"]
        if _is_installed(load):
            user_config.allow_step(load)
    if step.arguments is not None:
        note["arguments"] = step_object(step.name, "", step.arguments)["parameters"]
    return Stage(version, step.kind if isinstance(step, ComparingStep) else "map", tuple(step.reads), note)


def _is_installed(load: str) -> bool:
    """Whether the name's module comes with Python or a package, and not from the user's own files."""
    try:
        spec = find_spec(load.partition(":")[0].partition(".")[0])
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or ())
    standard = Path(sysconfig.get_path("stdlib"))
    return not places or any(
        Path(each).is_relative_to(standard) or {"site-packages", "dist-packages"} & set(Path(each).parts)
        for each in places
    )


def settings_kept(stage: Stage) -> dict[str, Any]:
    """Its parameters, but for defaults that have changed since."""
    former = _FORMER_DEFAULTS.get((stage.name, stage.step["version"]), {})
    return dict(pair for pair in stage.step["parameters"].items() if pair not in former.items())


def takes(load: str, keyword: str) -> bool:
    found = find_step(load)
    taken = inspect.signature(found).parameters if callable(found) and not isinstance(found, Step) else {}
    return keyword in taken or any(each.kind is each.VAR_KEYWORD for each in taken.values())


def keywords_of(load: str, stage: Stage) -> dict[str, Any]:
    """The stage's settings that today's code takes. Its parameters may describe more, and a new version take fewer."""
    stated = stage.note["arguments"] if "arguments" in stage.note else settings_kept(stage)
    return {name: value for name, value in stated.items() if takes(load, name)}


def replayed(stage: Stage) -> tuple[Step, Stage]:
    """The stage's step as its code is today, and a stage for that. Only the version may differ from the recipe's."""
    load = stage.note.get("load", stage.name)
    if stage.kind == "import":
        raise NotReplayableError("it was imported")
    if stage.is_redacted:
        raise NotReplayableError("an erasure took something out of its --where")
    if stage.is_unnamed:
        raise NotReplayableError("it was made inside a program, and has no name to import it by")
    # Otherwise whoever may write a recipe could have any installed function called on this machine.
    if load not in BUILT_IN and _is_installed(load) and not user_config.is_step_allowed(load):
        raise NotReplayableError(f"{load} is in an installed package, and you have never run it by name")
    try:
        keywords = keywords_of(load, stage)
        step = load_step(load, keywords)
    except (InputError, OSError) as error:
        is_missing = isinstance(error.__cause__, ModuleNotFoundError)
        advice = ". A store does not hold a step's code, so copy its module to this folder, or install it" * is_missing
        raise NotReplayableError(f"{error}{advice}") from error
    today = stage_for(step, stage.where, load, keywords)
    if today.name != stage.name or (today.id != stage.id and today.step["version"] == stage.step["version"]):
        raise NotReplayableError(
            "it now has other parameters than the recipe, as when a file that it reads has changed"
        )
    return step, today
