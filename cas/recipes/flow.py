"""Takes an intake through a recipe with the results that are stored. It is set arithmetic, and runs no step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, cast

import numpy as np

from cas.core import refs, vocabulary
from cas.core.sets import Members, address, by_segment, union
from cas.recipes.links import Addresses, Links, addresses_of, members_at
from cas.recipes.results import Result
from cas.recipes.stages import Stage
from cas.rights.built_in_steps import still_through
from cas.rights.gate import been_through
from cas.rights.stand_ins import lost_records, stand_ins_among
from cas.store import graph
from cas.store.scope import Scope, Scored, Values
from cas.store.view import View

Findings = dict[str, dict[str, Members]]


class Claim(NamedTuple):
    """The part of a result that a stage uses."""

    result: Result
    inputs: Members
    outputs: Members


class Outcome(NamedTuple):
    """What one stage did."""

    stage: Stage  # with only the results that it uses
    claims: list[Claim]
    failed: Members
    pending: Members  # it has no result for these
    skipped: Members  # of another format, not selected, or through the step already
    stand_ins: Members
    replaced: Members  # the drops of the stand-ins

    @property
    def inputs(self) -> Members:
        return union(claim.inputs for claim in self.claims)

    @property
    def outputs(self) -> Members:
        return (union(claim.outputs for claim in self.claims) - self.replaced) | self.stand_ins


@dataclass(frozen=True)
class Flow:
    """The state after some stages. `then` gives the state after one more."""

    view: View
    purpose: str
    intake: Members
    members: Members
    erased: Members
    outcomes: tuple[Outcome, ...] = ()
    findings: Mapping[str, Values] = field(default_factory=dict)
    spare: Members = field(default_factory=Members)  # dropped duplicates, which may yet stand in for a survivor

    @classmethod
    def start(cls, view: View, intake: Members, purpose: str, erasing: Members | None = None) -> Self:
        return cls(view, purpose, intake, intake, view.erased | erasing if erasing else view.erased)

    @property
    def recipe(self) -> list[Stage]:
        return [outcome.stage for outcome in self.outcomes]

    @property
    def made(self) -> Members:
        return union(claim.outputs - claim.inputs for outcome in self.outcomes for claim in outcome.claims)

    def scorings(self) -> Iterator[Scored]:
        names = [outcome.stage.name for outcome in self.outcomes]
        for at, outcome in enumerate(self.outcomes):
            maker = f"{names[at]}#{at + 1}" if names[at] in names[:at] else names[at]
            for result, inputs, _ in outcome.claims:
                if "scores" in result.content:
                    yield Scored(maker, result.content["scores"], inputs.copy)

    @property
    def scoped(self) -> View:
        return self.view.within(Scope(self.findings, list(self.scorings())))

    def through(self, recipe: Sequence[Stage]) -> Self:
        flow = self
        for number, stage in enumerate(recipe):
            flow = flow.then(stage, recipe[number + 1 :])
        return flow

    def readable(self, stage: Stage) -> Members:
        """The members that a stage's step would be given, were they all selected and eligible."""
        formats = cast("tuple[vocabulary.Value, ...]", stage.reads)
        done = been_through(self.scoped, stage.name, stage.id.hex())
        return (self.members & self.view.found("format", *formats)) - done

    def outcome(self, stage: Stage, later: Iterable[Stage] = ()) -> Outcome:
        # What a later import was made from must reach it as it is.
        pinned = union(result.input for each in later if each.kind == "import" for result in each.results)
        true, false = stage.selection or (self.members, Members())
        offered = self.readable(stage) - false
        failed = offered & stage.failed
        claims = list(self._claims(stage, offered, (offered & true) - failed, pinned))
        pending = offered - failed - union(claim.inputs for claim in claims) - pinned - self.erased
        stand_ins = replaced = Members()
        if stage.kind in ("compare", "import"):
            stand_ins, replaced = stand_ins_among(self.view, union(claim.outputs for claim in claims), self.purpose)
        used = {claim.result.id for claim in claims}
        kept = tuple(each for each in stage.results if each.id in used or stage.kind != "map")
        skipped = self.members - self.view.found("dropped") - offered
        return Outcome(
            replace(stage, results=kept, failed=failed), claims, failed, pending, skipped, stand_ins, replaced
        )

    def _claims(self, stage: Stage, offered: Members, left: Members, pinned: Members) -> Iterator[Claim]:
        view, orphans = self.view, Members()
        if stage.kind in ("compare", "import"):  # a duplicate is one no longer once its survivor has left
            gone = union(result.output for result in stage.results) & view.members("store", "survivors")
            orphans = graph.duplicates(view, gone - offered - self.erased)
        for result in reversed(stage.results):
            inputs = result.input & left
            void = (orphans & result.output) | self._lost_merges(result)
            if view.joined and (erased := (inputs & self.erased) - result.output):  # the other side had not erased them
                void |= result.links.children_of(erased) - self.erased
            if pinned or void:
                inputs -= (pinned - result.output) | result.links.parents_of(void)
            unused = Members()
            if inputs and inputs != result.input:
                unused = result.links.children_of(result.input - inputs)
                while others := result.links.parents_of(unused & view.found("merged")) & inputs:
                    inputs, unused = inputs - others, unused | result.links.children_of(others)
            if inputs:
                yield Claim(result, inputs, result.output - (result.input - inputs) - unused)
            left = left - inputs - result.marked("unseen")

    def _lost_merges(self, result: Result) -> Members:
        """The merges that are erased and have a parent which is not, or else are withheld and have one which is not."""
        if not (merges := (result.output & self.view.found("merged")) - result.input):
            return merges
        lost = lost_records(self.view, merges, self.purpose) | (merges & self.erased)
        parents = result.links.parents_of(lost) - self.erased
        with_usable = result.links.children_of(parents - lost_records(self.view, parents, self.purpose))
        return lost & (with_usable | (result.links.children_of(parents) & self.erased))

    def then(self, stage: Stage, later: Iterable[Stage] = ()) -> Self:
        outcome = self.outcome(stage, later)
        findings: Findings = {signal: dict(values) for signal, values in self.findings.items()}
        for claim in outcome.claims:
            self._inherit(claim, findings)
            _add(findings, vocabulary.passed(stage.name), claim.result.content["step"].hex(), claim.outputs)
            for signal, value, members in claim.result.findings():
                if signal != "tag":  # tags add up, and any other finding replaces an earlier stage's
                    for other, of in self.findings.get(signal, {}).items():
                        earlier = (of | claim.result.links.children_of(of & claim.inputs)) if other != value else None
                        _remove(findings, signal, other, earlier and earlier & members & claim.outputs)
                _add(findings, signal, value, members & claim.outputs)
        _add(findings, vocabulary.passed(stage.name), stage.id.hex(), outcome.stand_ins)
        _add(findings, vocabulary.failed(stage.name), stage.id.hex(), outcome.failed)
        if stage.holds_back:
            behind = self.spare and self.spare - been_through(self.scoped, stage.name)
            _add(findings, "waiting", stage.name, outcome.pending | (behind if stage.kind == "map" else Members()))
        spare, outputs = self.spare, outcome.outputs
        if stage.kind == "compare":
            spare = spare | (outcome.inputs - outputs)
        members = (self.members - outcome.inputs) | outputs
        outcomes = (*self.outcomes, outcome)
        return replace(self, members=members, outcomes=outcomes, findings=findings, spare=spare)

    def _inherit(self, claim: Claim, findings: Findings) -> None:
        """Give the new records what was chosen of their parents."""
        if not (new := claim.outputs - claim.inputs):
            return
        parents, markup = claim.inputs - claim.outputs, new & self.view.found("format", "markup")

        def heirs(members: Members) -> Members:
            return new if members == parents else members and claim.result.links.children_of(members) & new

        for signal, values in self.findings.items():
            for value, of in values.items():
                if not signal.startswith(vocabulary.passed("")):
                    _add(findings, signal, value, heirs(parents & of))
                elif parents.intersect(of):
                    _add(findings, signal, value, still_through(signal, new - heirs(parents - of), markup))

    def in_order(self, members: Members) -> Iterator[Addresses]:
        """These members in the order in which their documents were added, whenever the steps happened to run.

        They come in pieces, so that originals need no memory.
        """
        (made, origins), done = self._traced(members - self.intake), 0
        for number, positions in by_segment(members & self.intake):
            piece = np.asarray(positions.to_array(), np.uint64) + address(number)
            if (stop := int(origins.searchsorted(piece[-1]))) > done:
                piece, done = np.insert(piece, piece.searchsorted(origins[done:stop], "right"), made[done:stop]), stop
            yield piece
        yield made[done:]

    def precedes(self, first: Members, second: Members) -> bool:
        """Whether all of the first come before all of the second in that order. Neither is empty."""

        def telling(members: Members) -> Members:
            originals = members & self.intake
            return (members - originals) | Members([originals.min(), originals.max()] if originals else [])

        first, second = telling(first), telling(second)
        return members_at(np.concatenate([*self.in_order(first | second)])[len(first) :]) == second

    def _traced(self, made: Members) -> tuple[Addresses, Addresses]:
        """Derived records in order, and the original of each."""
        levels = [addresses_of(made)]
        for outcome in reversed(self.outcomes) if made else ():
            if changing := [claim.result.links for claim in outcome.claims if claim.outputs != claim.inputs]:
                levels.append(Links.joined(changing).first_parents(levels[-1]))
        order = np.lexsort(levels)
        return levels[0][order], levels[-1][order]


def _add(findings: Findings, signal: str, value: str, members: Members) -> None:
    if members:
        values = findings.setdefault(signal, {})
        values[value] = values[value] | members if value in values else members


def _remove(findings: Findings, signal: str, value: str, members: Members | None) -> None:
    if members:
        findings[signal][value] = findings[signal][value] - members


def funnel(view: View, outcome: Outcome, withheld: Members) -> refs.Funnel:
    """in = kept + dropped + failed. The skipped, the withheld and the waiting went past the stage."""
    inputs, outputs = outcome.inputs, outcome.outputs
    drops = {value.rpartition("/")[2]: len(of) for value, of in view.values("dropped", outputs).items() if of}
    kept = len(inputs) - sum(drops.values())
    return {
        "in": len(inputs) + len(outcome.failed),
        "kept": kept,
        "changed": kept - len(inputs & outputs),
        "dropped": drops,
        "failed": len(outcome.failed),
        "skipped": len(outcome.skipped),
        "withheld": len(outcome.pending & withheld),
        "waiting": len(outcome.pending - withheld),
    }
