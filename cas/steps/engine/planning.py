"""How the steps that a user names change a recipe."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from cas.core.errors import InputError, RefusedError
from cas.recipes.stages import Stage
from cas.rights.built_in_steps import BUILT_IN, rules_of
from cas.steps.engine.base import Step
from cas.steps.engine.replaying import NotReplayableError, replayed, settings_kept


class Planned(NamedTuple):
    stage: Stage
    step: Step | None = None  # None if the user did not name it
    appended: bool = False  # it follows all that the recipe had
    optional: bool = False  # it is left out if it has nothing to do


class Request(NamedTuple):
    named: Sequence[Planned]
    without: Collection[str]
    again: bool
    at: int | None  # the position of the stage that the one named step redoes, from 1
    upgrades: Mapping[object, Stage]  # for stages whose code has a newer version, by their keys


def cannot_replay(stage: Stage, why: NotReplayableError, situation: str) -> RefusedError:
    remedy = "give it to `cas.run` in this run too" if stage.is_unnamed else "name it in this run too"
    remedy = "import its results again" if stage.kind == "import" else remedy
    return RefusedError(
        f"{situation}, and the step {stage.name} cannot be replayed: {why}. The dataset is as it was. Take the step out"
        f" with `--without {stage.name}`, {remedy}, or apply your steps on top of it with --again"
    )


def which_to_redo(name: str, positions: Iterable[int]) -> RefusedError:
    return RefusedError(
        f"the recipe has {name} with different settings, at {' and '.join(map(str, positions))}. Say which to redo"
        f" with --at N, put this one in place of them all with `--without {name}`, or add it with --again"
    )


def _among(stage: Stage, stages: Iterable[Stage | None]) -> bool:
    return any(each is stage for each in stages)


def _likeness(stage: Stage, named: Stage) -> tuple[bool, ...]:
    """Its arguments hold the path of a file whose digest is a parameter."""
    same_settings = all(named.step["parameters"].get(name) == value for name, value in settings_kept(stage).items())
    same_arguments = "arguments" in stage.note and stage.note["arguments"] == named.note.get("arguments")
    return stage.key == named.key, stage.where == named.where, same_settings or same_arguments


class _Planner:
    def __init__(self, old: Sequence[Stage], request: Request) -> None:
        self.old, self.request = list(old), request
        names = [name for stage in old for name in (stage.name, stage.note.get("load"))]
        for name in request.without:
            if name not in names:
                have = ", ".join(dict.fromkeys(stage.name for stage in old)) or "none"
                raise InputError(f"--without {name}: the recipe has no such step. Its steps are: {have}")
        leaving = [each for each in old if not {each.name, each.note.get("load")}.isdisjoint(request.without)]
        # A step that is both taken out and named is there once afterwards, in its first place.
        firsts = {each.name: each for each in reversed(leaving) if each.kind != "import"}
        staying = [firsts.get(each.stage.name) for each in request.named if not request.again]
        self.kept = [each for each in old if _among(each, staying) or not _among(each, leaving)]
        self.slots: dict[int, int] = {}  # for each named step that the recipe has, its place among the kept
        for number in () if request.again else reversed(range(len(request.named))):
            if (slot := self._match(number)) is not None:
                self.slots[number] = slot

    def _match(self, number: int) -> int | None:
        """The stage that a named step stands for: the one of that name that is most like it."""
        named, at = self.request.named[number].stage, self.request.at
        if at is not None:
            if not (
                0 < at <= len(self.old) and self.old[at - 1].name == named.name and _among(self.old[at - 1], self.kept)
            ):
                raise InputError(
                    f"--at {at}: the recipe has no {named.name} there. `prov dataset show` numbers its steps"
                )
            return next(place for place, each in enumerate(self.kept) if each is self.old[at - 1])
        likeness = {
            place: _likeness(stage, named)
            for place, stage in enumerate(self.kept)
            if stage.name == named.name and place not in self.slots.values()
            if stage.id == named.id or not (named.name.endswith("<lambda>") or stage.kind == "import")
        }
        best = [place for place in likeness if likeness[place] == max(likeness.values())]
        times = sum(each.stage.name == named.name for each in self.request.named[: number + 1])
        if len({self.kept[place].key for place in best}) > times:
            tied = [self.kept[place] for place in best]
            raise which_to_redo(named.name, (n for n, each in enumerate(self.old, 1) if _among(each, tied)))
        return max(best, default=None)

    @cached_property
    def floor(self) -> int:
        """The stages before this place cannot change, since the last of them cannot be replayed."""
        for at in reversed(range(len(self.kept))):
            if at not in self.slots.values() and self._obstacle(self.kept[at]):
                return at + 1
        return 0

    def _obstacle(self, stage: Stage) -> NotReplayableError | None:
        try:
            replayed(stage)
        except NotReplayableError as why:
            return why
        return None

    def _in_place_of(self, at: int, new: Stage) -> Stage:
        stage = self.kept[at]
        if new.key == stage.key:  # a step that format 1 could not tell from an import is a step after all
            same = new.note == stage.note
            return replace(
                stage, kind=new.kind, reads=new.reads, note=new.note, note_id=stage.note_id if same else None
            )
        # A newer prov must not strand a recipe with an import: the old results stay, and new documents get today's.
        upgraded = stage.name in BUILT_IN and new.step["version"] != stage.step["version"]
        if upgraded and at < self.floor and not self._obstacle(stage) and replayed(stage)[1].key == new.key:
            self.old = [replace(each, step=new.step) if each is stage else each for each in self.old]
            return replace(stage, step=new.step)
        return new

    def edited(self) -> list[Planned]:
        named, slots, kept = self.request.named, self.slots, self.kept
        recipe = [
            Planned(self._in_place_of(at, new) if (new := self.request.upgrades.get(stage.key)) else stage)
            for at, stage in enumerate(kept)
        ]
        for number, at in slots.items():
            recipe[at] = named[number]._replace(stage=self._in_place_of(at, named[number].stage))
            for other, stage in enumerate(kept):  # a step that was applied twice changes in both places
                if (
                    stage.key == kept[at].key != named[number].stage.key
                    and other not in slots.values()
                    and not self.request.at
                ):
                    recipe[other] = named[number] if other >= self.floor else recipe[other]
        numbers = sorted(slots)
        if [slots[each] for each in numbers] != sorted(slots.values()):  # the steps take the order that was given
            numbers = [each for each in numbers if slots[each] >= self.floor]
            for number, at, planned in zip(
                numbers, sorted(slots[each] for each in numbers), [recipe[slots[each]] for each in numbers], strict=True
            ):
                slots[number], recipe[at] = at, planned
        before: dict[int, list[Planned]] = {}
        last = []
        for number, planned in enumerate(named):
            following = [slots[each] for each in sorted(slots) if each > number]
            if number in slots:
                # What a later step wrote may need this one, as a rewritten text needs `pii`.
                if any(each.step is None for each in recipe[slots[number] :]):
                    last.append(planned._replace(appended=True, optional=True))
            elif following and following[0] >= self.floor:
                before.setdefault(following[0], []).append(planned)
            else:
                repeats = any(each.stage.key == planned.stage.key for each in (*recipe, *last))
                last.append(planned._replace(appended=True, optional=repeats))
        return [each for at, planned in enumerate(recipe) for each in (*before.get(at, ()), planned)] + last

    def _moved_up(self, recipe: list[Planned]) -> list[Planned]:
        """Put each named step before any step that would hide what it looks for."""
        for at, planned in enumerate(recipe):
            later = rules_of(planned.stage.name).before
            hiding = [place for place in range(self.floor, at) if recipe[place].stage.name == later]
            if hiding and planned.step and not (planned.optional or self.request.again):
                recipe.insert(hiding[0], recipe.pop(at)._replace(appended=False))
        return recipe

    def plan(self) -> list[Planned]:
        recipe = self._moved_up(self.edited())
        pairs = zip(self.old, recipe, strict=False)
        same = next((at for at, (old, new) in enumerate(pairs) if old.key != new.stage.key), len(self.old))
        for at, planned in enumerate(recipe[same:], same):
            if planned.step is None and (why := self._obstacle(planned.stage)):
                raise cannot_replay(planned.stage, why, "the change would redo the steps after it")
            recipe[at] = planned._replace(stage=planned.stage.afresh())
        return recipe


def plan(old: Sequence[Stage], request: Request) -> list[Planned]:
    """The new recipe. Each stage from the first change on starts afresh, so it must be one that can be run."""
    return _Planner(old, request).plan()
