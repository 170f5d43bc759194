"""Which annotations a recipe selects by, so that a change of scores cannot leave a dataset stale unnoticed."""

import re
from collections.abc import Iterator

from cas.core import refs
from cas.core.wording import in_dataset
from cas.store.view import View


def standing_annotations(view: View) -> list[str]:
    return [name for name, each in view.refs_of(refs.ANNOTATION) if not each.get("reverted")]


def scores_named(view: View, annotation: refs.Annotation, where: str) -> list[str]:
    names = view.object(annotation["scores"])["columns"]
    return [name for name in names if re.search(rf"(?i)(?<![\w.]){re.escape(name)}(?!\w)", where)]


def annotations_in(view: View, where: str) -> list[str]:
    """The standing annotations that give a score which an expression names."""
    return sorted(
        name for name in standing_annotations(view) if scores_named(view, view[refs.ANNOTATION / name], where)
    )


def selecting_stages(view: View, dataset: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each step that has an expression, with that and the annotations which it read."""
    state = view.ref(refs.DATASET / dataset)
    for stage in state["recipe"] if state else ():
        if (where := view.note(stage.get("note")).get("where")) and "[erased]" not in where:
            yield view.object(stage["step"])["step"], where, stage.get("annotations", [])


def stale_selection(view: View, dataset: str) -> str | None:
    """What to tell the user, if scores that a step selects by have changed since it ran."""
    for step, where, read in selecting_stages(view, dataset):
        if annotations_in(view, where) != read:
            option = in_dataset(dataset)
            return f"the scores by which {step} selects in {dataset} have changed since it ran: run `prov run{option}`"
    return None
