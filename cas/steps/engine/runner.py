"""`run`: change a dataset's recipe, and bring the dataset to what that recipe gives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from cas.core import refs, vocabulary
from cas.core.errors import DamagedError, InputError
from cas.core.records import StepOrigin
from cas.core.sets import Members
from cas.parallel.pool import Jobs, Progress
from cas.recipes import datasets
from cas.recipes.describing import differences, without_expression
from cas.recipes.flow import Claim, Flow, Outcome, funnel
from cas.recipes.results import put_result, results_of
from cas.recipes.stages import Stage
from cas.rights.advice import next_step
from cas.rights.gate import decide
from cas.rights.giving_way import giving_way, unless_erased
from cas.rights.rules import erased_texts
from cas.rights.settings import DEFAULT_PURPOSE, is_commercial
from cas.rights.stand_ins import active_members
from cas.steps.engine.applying import apply_step
from cas.steps.engine.base import Step
from cas.steps.engine.functions import StepLike
from cas.steps.engine.naming import Mentioned, named_steps
from cas.steps.engine.outputs import Outputs, StepResult, origin_of
from cas.steps.engine.passes import open_to_steps, take_outputs
from cas.steps.engine.planning import Planned, Request, cannot_replay, plan
from cas.steps.engine.replaying import NotReplayableError, replayed
from cas.steps.engine.tasks import Pass
from cas.steps.engine.work import Work, work_for
from cas.store.staging import Workspace
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.view import View


@dataclass
class Ran:
    steps: list[StepResult]  # those that were named, and then any other that had work to do
    next: str | None
    ok: bool = True  # false if a step failed on every document that it was ever given
    commit: str | None = None  # the last that changed the dataset
    changes: list[str] = field(default_factory=list)  # to the steps that the recipe had
    notices: list[str] = field(default_factory=list)


class _OutdatedError(Exception):
    """The store has changed in a way that the plan did not know. Stored results make the next attempt short."""


def run(
    store: Store,
    steps: StepLike | Sequence[StepLike] = (),
    *,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    where: str | None = None,
    unset: str | Sequence[str] = (),
    without: str | Sequence[str] = (),
    again: bool = False,
    at: int | None = None,
    dataset: str = "main",
    purpose: str = DEFAULT_PURPOSE,
    message: str | None = None,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Ran:
    """Put steps in the dataset's recipe, and take every document through the whole of it.

    A step that the recipe has with another version, parameters or `where` is redone, and the later steps are replayed;
    with `again` it is applied on top instead. Where the recipe has it more than once, `at` is the position to redo.
    `parameters` gives keyword arguments for the steps named by strings. Such a step keeps its other settings from the
    recipe, but for those in `unset`, each "STEP.NAME" or "STEP.where". A function or a `Step` keeps none.
    """
    steps = list(steps) if isinstance(steps, Sequence) and not isinstance(steps, str) else [steps]
    unset, without = ([each] if isinstance(each, str) else list(each) for each in (unset, without))
    if not steps and (where is not None or again or parameters):
        raise InputError("--where, --set and --again are about the steps that you name: name one")
    if at is not None and (len(steps) != 1 or again):
        raise InputError("--at says which stage to redo: name one step with it, and leave out --again")
    if where is not None:
        from cas.snapshots.selection import check_repeatable  # loads DuckDB

        check_repeatable(where)
    present = {
        position: stage
        for position, stage in enumerate(() if again else datasets.recipe_of(store.view(), dataset), 1)
        if {stage.name, stage.note.get("load")}.isdisjoint(without)
    }
    named = list(named_steps(steps, present, Mentioned(parameters or {}, where, unset, at)))
    request = Request(named, without, again, at, {})
    runner = _Runner(store, request, dataset, purpose, message, jobs, progress, not (named or without))
    while not runner.attempt():
        pass
    results = [runner.results.pop(id(each.step)) for each in named if id(each.step) in runner.results]
    results += runner.results.values()
    view = store.view().within(dataset)
    admitted = decide(view, active_members(view, dataset, purpose), purpose=purpose).admitted
    return replace(runner.ran, steps=results, next=next_step(view, admitted, purpose, dataset))


def record_recipes(store: Store, view: View) -> bool:
    """Commit the recipes of any datasets of format 1, and say whether there were some."""
    if found := any(datasets.is_format_1(view, name) for name in view.datasets()):
        giving_way(store, _migrate)
    return found


def _migrate(transaction: Transaction) -> None:
    datasets.migrate(transaction)
    if not transaction.is_empty:
        transaction.commit("recipe", "Record the datasets' recipes, from their history")


@dataclass
class _Runner:
    store: Store
    request: Request
    dataset: str
    purpose: str
    message: str | None
    jobs: Jobs
    progress: Progress | None
    is_plain: bool  # no step is named or taken out
    ran: Ran = field(default_factory=lambda: Ran([], None))
    results: dict[object, StepResult] = field(default_factory=dict)  # one for each named step, and each other stage
    _upgraded: dict[bytes, Step] = field(default_factory=dict)
    # Of the present attempt:
    _state: bytes | None = None  # where the dataset was last seen
    _changes: list[str] = field(default_factory=list)  # these two await the dataset's next move
    _unmoved: list[tuple[object, StepResult]] = field(default_factory=list)

    def attempt(self) -> bool:
        view = self.store.writable_view()
        view.dataset(self.dataset)
        is_commercial(view, self.purpose)
        old = datasets.recipe_of(view, self.dataset)
        if self.is_plain and not old:
            raise InputError(f"the dataset {self.dataset} has no recipe yet: name steps, as in `prov run extract pii`")
        recipe = plan(old, self.request)
        if record_recipes(self.store, view):
            return False
        try:
            self._follow(view, old, recipe)
        except _OutdatedError:
            return False
        return True

    def _follow(self, view: View, old: list[Stage], recipe: list[Planned]) -> None:
        """A change of its old stages moves the dataset once, at the end. Otherwise each appended stage moves it."""
        self._state, self._unmoved = view.ref_id(refs.DATASET / self.dataset), []
        kept = [each.stage for each in recipe if not each.appended]
        stated = [each.stage for each in recipe if not each.optional]
        self._changes = differences(old, stated) if differences(old, kept) else []
        self.ran.notices = []
        flow = Flow.start(view, datasets.intake_of(view, self.dataset), self.purpose)
        for at, planned in enumerate(recipe):
            moves = at == len(recipe) - 1 or (at >= len(kept) - 1 and not self._changes)
            flow = self._through(self._at(self.store.view(), flow), planned, kept[at + 1 :], moves=moves)
        if self._changes:  # the recipe is empty, or its last stage was left out
            giving_way(self.store, lambda transaction: self._commit(transaction, self._at(transaction, flow), True))

    def _at(self, view: View, flow: Flow) -> Flow:
        """The same flow at a later head."""
        if self._is_outdated(view, flow):
            raise _OutdatedError
        return replace(flow, view=view, erased=view.erased)

    def _is_outdated(self, view: View, flow: Flow) -> bool:
        return (
            view.ref_id(refs.DATASET / self.dataset) != self._state
            or not view.keeps_addresses(flow.view.roots)
            or not flow.intake <= view.members("intake", self.dataset)
            or view.found("merged").intersect(view.erased - flow.erased)
        )

    def _step_for(self, planned: Planned, work: Work) -> Step | None:
        """None if there is nothing to give it, or if its documents have to go past it for now."""
        stage, fresh = work.outcome.stage, work.fresh
        for result in stage.results:
            fresh = fresh - result.marked("passed_over")
        if planned.step or not fresh:
            return planned.step if fresh else None
        if stage.id in self._upgraded:
            return self._upgraded[stage.id]
        try:
            step, today = replayed(stage)
        except NotReplayableError as why:
            if self.is_plain:
                raise cannot_replay(stage, why, f"{len(fresh):,} documents are new to the recipe") from None
            fate = "are withheld until they have" if stage.holds_back else "went past it"
            self.ran.notices.append(f"{len(fresh):,} documents have not been through {stage.name}, and {fate}: {why}")
            return None
        if today.id != stage.id:
            self.request = self.request._replace(upgrades={**self.request.upgrades, stage.key: today})
            self._upgraded[today.id] = step
            raise _OutdatedError
        return step

    def _through(self, flow: Flow, planned: Planned, later: list[Stage], *, moves: bool) -> Flow:
        retry = bool(planned.step) or self.is_plain
        work = work_for(flow, planned.stage, later, retry=retry, jobs=self.jobs)
        failures = flow.scoped.found(vocabulary.failed(planned.stage.name), planned.stage.id.hex())
        if planned.optional and (work.fresh | work.outcome.inputs) <= failures:
            self.results.setdefault(id(planned.step), _reused(flow.view, planned.stage, work, flow.view.head.hex()))
            return flow
        stage = work.outcome.stage
        step = self._step_for(planned, work)
        if not (step or moves):
            return self._reported(planned, flow.then(stage, later), _reused(flow.view, planned.stage, work))
        with self.store.staging() as folder:
            origin = _origin(flow.view, stage, work)
            outputs = self._apply(step, flow, work, origin, folder) if step else None
            return giving_way(self.store, partial(self._land, flow, planned, later, work, origin, outputs, moves))

    def _land(
        self,
        flow: Flow,
        planned: Planned,
        later: list[Stage],
        work: Work,
        origin: StepOrigin,
        outputs: Outputs | None,
        moves: bool,
        transaction: Transaction,
    ) -> Flow:
        counts, stage = _reused(flow.view, planned.stage, work), work.outcome.stage
        outdated = self._is_outdated(transaction, flow)
        if outputs and transaction.keeps_addresses(flow.view.roots) and (stage.kind == "map" or not outdated):
            stage, taken = self._take(transaction, flow, work, origin, outputs)
            counts = _added(counts, taken)
        if outdated:
            self._commit(transaction, flow, False, counts)
            raise _OutdatedError
        flow = replace(flow, view=transaction, erased=transaction.erased).then(stage, later)
        return self._commit(transaction, flow, moves, counts, planned)

    def _apply(self, step: Step, flow: Flow, work: Work, origin: StepOrigin, folder: Path) -> Outputs:
        view = flow.view
        workspace = Workspace(self.store.folder.for_workers(folder), view.secret, erased_texts(view))
        sets = work.fresh, work.settled, work.dropped, cache(work.links), flow.in_order, work.personal, work.licensed
        try:
            return apply_step(step, Pass(view, origin, *sets, workspace, self.jobs), self.progress)
        except DamagedError:
            if not self.store.erased_since(view):
                raise
            raise _OutdatedError from None  # records were erased while the workers read them

    def _take(
        self, transaction: Transaction, flow: Flow, work: Work, origin: StepOrigin, outputs: Outputs
    ) -> tuple[Stage, StepResult]:
        stage, known = work.outcome.stage, {each.id for each in results_of(flow.view, work.outcome.stage.id)}
        scoped = replace(flow, view=transaction).scoped
        valid = open_to_steps(scoped, decide(scoped, outputs.inputs, purpose=self.purpose))
        for rival in results_of(transaction, stage.id) if stage.kind == "map" else ():
            if rival.id not in known and rival.input.intersect(valid):  # another run has done the same meanwhile
                stage, valid = stage.using(rival), valid - rival.input
        sampled = scoped.found("review:sample", "pending")
        result, failed, counts = take_outputs(transaction, origin, outputs, valid, sampled, self.jobs)
        if result:
            if work.context is not None:
                result["context"] = transaction.pack(work.context & valid)
            if stage.kind != "map" and stage.results:
                result |= {"incremental": True, "unseen": transaction.pack(work.unseen)}
            stage = stage.using(put_result(transaction, result))
        return replace(stage, failed=(stage.failed - work.fresh) | failed), counts

    def _reported(self, planned: Planned, flow: Flow, counts: StepResult) -> Flow:
        self.ran.ok &= bool(flow.outcomes[-1].inputs or not counts.failed)
        if counts.in_ or planned.step:
            counts = replace(counts, position=len(flow.outcomes))
            self._unmoved.append((id(planned.step) if planned.step else planned.stage.key, counts))
        return flow

    def _commit(
        self,
        transaction: Transaction,
        flow: Flow,
        moves: bool,
        counts: StepResult | None = None,
        planned: Planned | None = None,
    ) -> Flow:
        unless_erased(transaction, transaction.found("merged"))
        if moves:
            datasets.move(transaction, self.dataset, flow)
        transaction.lock()  # up to here, the work may have to be done again
        if planned and counts:
            self._reported(planned, flow, counts)
        said = (
            [f"Run {counts.name} on {counts.in_:,} documents"] if counts and (counts.in_ or not self._changes) else []
        )
        if moves:
            said = [*map(without_expression, self._changes), *said]
            self._state, self.request = (
                transaction.ref_id(refs.DATASET / self.dataset),
                self.request._replace(without=()),
            )
            stored = datasets.recipe_of(transaction, self.dataset) if self._state else []
            outcomes = zip(flow.outcomes, stored, strict=True)
            noted = (each._replace(stage=replace(each.stage, note_id=of.note_id)) for each, of in outcomes)
            flow = replace(flow, outcomes=tuple(noted))
        if not transaction.is_empty:
            transaction.commit("run", self.message or "; ".join(said), dataset=self.dataset)
            self.ran.commit = transaction.head.hex() if moves else self.ran.commit
        if moves:
            for key, each in self._unmoved:
                if each.in_ or key not in self.results:
                    each = replace(each, commit=transaction.head.hex())
                    self.results[key] = _added(self.results[key], each) if key in self.results else each
            self.ran.changes += self._changes
            self._unmoved, self._changes = [], []
        return flow


def _origin(view: View, stage: Stage, work: Work) -> StepOrigin:
    earlier, inputs = results_of(view, stage.id), work.fresh | work.settled if stage.kind == "merge" else work.fresh
    return origin_of(stage.step, len(earlier) * any(each.input.intersect(inputs) for each in earlier))


def _reused(view: View, planned: Stage, work: Work, commit: str = "") -> StepResult:
    """Counts the documents that are new to the stage, and whose result the store had."""
    had = {each.id for each in planned.results}
    claims = [
        Claim(result, inputs - stale, outputs - stale - result.links.children_of(stale) if stale else outputs)
        for result, inputs, outputs in work.outcome.claims
        if result.id not in had
        for stale in [inputs & work.fresh]
    ]
    nothing = Members()
    of = funnel(view, Outcome(planned, claims, nothing, nothing, nothing, nothing, nothing), nothing)
    return StepResult(planned.name, of["in"], of["kept"], of["changed"], of["dropped"], 0, {}, commit, of["in"])


def _added(first: StepResult, second: StepResult) -> StepResult:
    return replace(
        second,
        in_=first.in_ + second.in_,
        kept=first.kept + second.kept,
        changed=first.changed + second.changed,
        dropped=dict(sorted((Counter(first.dropped) + Counter(second.dropped)).items())),
        failed=first.failed + second.failed,
        errors=first.errors | second.errors,
        reused=first.reused + second.reused,
    )
