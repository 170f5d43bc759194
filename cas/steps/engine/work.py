"""What is left for a stage to do, once it has its selection and every stored result that it can use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cas.core.sets import Members, union
from cas.parallel.pool import Jobs
from cas.recipes.flow import Flow, Outcome
from cas.recipes.links import Links
from cas.recipes.results import Result, results_of
from cas.recipes.selections import annotations_in
from cas.recipes.stages import Stage
from cas.rights.built_in_steps import rules_of
from cas.rights.gate import decide, personal
from cas.steps.engine.passes import open_to_steps
from cas.store import graph


class Work(NamedTuple):
    outcome: Outcome  # without running the step
    fresh: Members  # the documents to give it
    settled: Members  # for a step that compares, those that it has had and compares them with
    dropped: Members  # those that it has had and found to be duplicates
    unseen: Members  # those that it has kept and that are withheld or gone now, so that the fresh ones do not meet them
    personal: Members
    licensed: Members
    context: Members | None  # `personal` or `licensed`, if the step's results depend on that

    def links(self) -> Links:
        """From what the stage has made so far to its inputs."""
        return Links.joined(claim.result.links for claim in self.outcome.claims)


def _selected(flow: Flow, stage: Stage, later: Sequence[Stage], usable: Members, jobs: Jobs) -> Stage:
    """Withheld documents keep their answer. So do all before an import, which needs the inputs that it had."""
    if stage.where is None or stage.is_redacted:
        return stage
    from cas.snapshots.selection import matching  # loads DuckDB

    view, readable = flow.scoped, flow.readable(stage)
    true, false = stage.selection or (Members(), Members())
    asked = usable - (true | false) if any(each.kind == "import" for each in later) else usable
    # With no documents, a score or metadata column that it names may not exist.
    found = asked and matching(view, asked, stage.where, flow.purpose, jobs, f"--where of {stage.name}")
    selection = ((true - asked) & readable) | found, ((false & readable) | asked) - found
    return replace(stage, selection=selection, annotations=tuple(annotations_in(view, stage.where)))


def _reusable(flow: Flow, outcome: Outcome, usable: Members) -> list[Result]:
    """A comparison can be used again only for the very same documents."""
    stage, wanted = outcome.stage, outcome.pending | outcome.failed
    if not wanted or stage.kind == "import":
        return []
    own = {each.id for each in stage.results}
    others = [each for each in results_of(flow.view, stage.id) if each.id not in own]
    if stage.kind == "map":
        return [each for each in others if each.input.intersect(wanted)]
    whole = (each for each in others if not (own or each.content.get("incremental")))
    return [each for each in whole if each.input == wanted & usable][-1:]


def _is_out_of_order(flow: Flow, outcome: Outcome, usable: Members, later: Sequence[Stage]) -> bool:
    """Whether a document that a comparison has yet to see was added before one that it kept, and so might replace it.

    The comparison then starts again, unless an import or a stand-in rests on it.
    """
    fresh, kept = outcome.pending & usable, outcome.inputs & outcome.outputs & usable
    if not (fresh and kept) or outcome.stand_ins or any(each.kind == "import" for each in later):
        return False
    return not flow.precedes(kept, fresh)


def work_for(flow: Flow, stage: Stage, later: Sequence[Stage], *, retry: bool, jobs: Jobs) -> Work:
    """With `retry`, the documents that the step failed on are given to it again."""
    view, rules = flow.scoped, rules_of(stage.name)
    decision = decide(view, flow.readable(stage), purpose=flow.purpose)
    usable = open_to_steps(view, decision)
    stage = _selected(flow, stage, later, usable, jobs)
    outcome = flow.outcome(stage, later)
    usable = usable - stage.selection[1] if stage.selection else usable
    if stage.kind == "compare" and _is_out_of_order(flow, outcome, usable, later):
        stage = replace(stage, results=())
        outcome = flow.outcome(stage, later)
    if reused := _reusable(flow, outcome, usable):
        failed = stage.failed - union(each.input for each in reused)
        outcome = flow.outcome(replace(stage, results=(*reused, *stage.results), failed=failed), later)
    marks = {"personal": personal(view), "licensed": decision.licensed}
    fresh = outcome.pending | outcome.failed if retry else outcome.pending
    context = marks[rules.depends_on] & usable if rules.depends_on else None
    if context is not None:
        for result, inputs, _ in outcome.claims:
            fresh = fresh | (inputs & (result.marked("context") ^ context))
            # Whether a person can be singled out depends on who else is there.
            if rules.personal_signal and result in reused and result.marked("context") != context:
                fresh = fresh | (inputs & context)
    fresh -= union(result.input for each in later if each.kind == "import" for result in each.results)
    settled = dropped = unseen = Members()
    if stage.kind == "merge":
        settled = outcome.inputs & usable
    elif stage.kind == "compare":
        settled = outcome.inputs & outcome.outputs & usable
        dropped = (outcome.inputs & usable) - settled - fresh
        ever_kept = union(result.input & result.output for result in outcome.stage.results)
        unseen = ever_kept - settled - (fresh & usable) - flow.erased - graph.survivors(view, outcome.replaced)
    return Work(outcome, fresh & usable, settled, dropped, unseen, marks["personal"], decision.licensed, context)
