"""Which documents a snapshot takes: those that the gate admits, `where` selects and the mix draws."""

from dataclasses import dataclass
from typing import NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import RefusedError
from cas.core.ids import CommitId
from cas.core.sets import Members
from cas.parallel.pool import Jobs
from cas.recipes.selections import standing_annotations
from cas.rights.gate import Decision
from cas.rights.policy import Policy
from cas.snapshots.mix import Mixed, choose, datasets_of, trimmed
from cas.snapshots.pooling import Pool
from cas.snapshots.sampling import Sampler
from cas.store.past import changes_of
from cas.store.view import View

_FEW = 5_000  # documents, which take no time to select or measure
_NEGLIGIBLE = 0.001  # of a part's documents


class Selection(NamedTuple):
    candidates: Pool
    selected: Members  # by the gate and `where`
    members: Members
    withheld: dict[str, Members]  # by first reason; what `where` and the mix left out is under those words
    mixed: Mixed | None
    tokens: int | None  # by the user's tokenizer
    repeated: int  # tokens that the mix's epochs add


class _Earlier(NamedTuple):
    selection: Selection
    head: CommitId
    labels: object


@dataclass
class Chooser:
    """Chooses at one head after another. The gate always judges anew; the rest is kept while the labels stay."""

    name: str
    dataset: str
    purpose: str
    policy: Policy
    where: str | None
    mix: Object | None
    sampler: Sampler
    counts_tokens: bool
    jobs: Jobs
    _earlier: _Earlier | None = None

    def _labels(self, view: View) -> object:
        states = (view.ref(refs.DATASET / name) for name in datasets_of(self.mix, self.dataset))
        return [state and (state["findings"], state["scores"]) for state in states], standing_annotations(view)

    def _standing(self, view: View) -> Selection | None:
        """The last selection, unless its documents may have other labels by now."""
        if not self._earlier:
            return None
        selection, head, labels = self._earlier
        if not view.keeps_addresses(selection.candidates.view.roots):
            self._earlier, self.sampler = None, self.sampler.afresh()
            return None
        admitted = selection.candidates.decision.admitted
        changes = (each for commit in view.folder.history(view.head, {head}) for each in changes_of(view, commit))
        sets = (of for each in changes if "signal" in each for of in _sets_of(each))
        relabelled = labels != self._labels(view) or any(view.unpack(of).intersect(admitted) for of in sets)
        return None if relabelled else selection

    def is_quick(self, view: View) -> bool:
        """Whether choosing again at this head, reads next to nothing, and needs no new draw."""
        if self.where is None and not self.mix and not self.counts_tokens:
            return True
        if not (earlier := self._standing(view)):
            return False
        now, before = self._pool(view), earlier.candidates
        if self.mix:
            return all(each.admitted == before.datasets[name].admitted for name, each in now.datasets.items())
        return len(now.decision.admitted - before.decision.admitted) <= _FEW

    def _pool(self, view: View) -> Pool:
        return Pool(view, self.dataset, datasets_of(self.mix, self.dataset), self.purpose, self.policy)

    def choose(self, view: View, *, redraw: bool = True) -> Selection:
        """Without `redraw`, the mix keeps its last draw, less what is withheld since, if that is next to nothing."""
        if made := view.ref(refs.SNAPSHOT / self.name):
            raise RefusedError(
                f"the snapshot {self.name} exists, complete with {made['documents']:,} documents, and a snapshot never"
                " moves: use it, even if the command that made it was cut short, or choose another name"
            )
        earlier, candidates = self._standing(view), self._pool(view)
        decision, view = candidates.decision, candidates.view
        if not decision.admitted:
            raise _empty(candidates)
        selected, mixed = self._selected(view, decision, earlier), None
        if self.mix and earlier and earlier.mixed and not redraw and _is_nearly_whole(earlier.mixed, selected):
            mixed = trimmed(view, earlier.mixed, selected, self.mix["unit"], self.sampler)
        elif self.mix:
            mixed = choose(candidates, self.mix, selected, self.sampler)
        members, withheld = (mixed.members if mixed else selected), dict[str, Members]()
        withheld.update(decision.by_first_reason().items())
        if unselected := decision.admitted - selected:
            withheld["where"] = unselected
        if undrawn := selected - members:
            withheld["mix"] = undrawn
        total = self.sampler.total
        tokens = int(total(view, members, "tokens")) if self.counts_tokens else None
        repeated = sum(int(total(view, of, "tokens") * times) for of, times in (mixed.repeats if mixed else ()))
        selection = Selection(candidates, selected, members, withheld, mixed, tokens, repeated)
        self._earlier = _Earlier(selection, view.head, self._labels(view))
        return selection

    def _selected(self, view: View, decision: Decision, earlier: Selection | None) -> Members:
        if self.where is None:
            return decision.admitted
        from cas.snapshots.selection import matching  # loads DuckDB

        selected = decision.admitted & earlier.selected if earlier else Members()
        if unseen := decision.admitted - earlier.candidates.decision.admitted if earlier else decision.admitted:
            selected = selected | matching(view, unseen, self.where, decision.purpose, self.jobs)
        if not selected:
            raise RefusedError(
                f"the snapshot would be empty: --where is true for none of the {len(decision.admitted):,} documents"
                " that the policy admits. Try the expression with `prov ls --where`",
                withheld=dict(decision.withheld.items(), where=len(decision.admitted)),
                remedies={},
            )
        return selected


def _is_nearly_whole(mixed: Mixed, selected: Members) -> bool:
    return all(len(taken - selected) <= _NEGLIGIBLE * len(taken) for _, taken, _ in mixed.sets)


def _sets_of(finding: Object) -> list[object]:
    return [finding.get("clear", []), *(verdict["set"] for verdict in finding["verdicts"])]


def _empty(pool: Pool) -> RefusedError:
    decision = pool.decision
    if not decision.members:
        message = f"the dataset {' and '.join(pool.datasets)} is empty: run `prov add PATH`"
        return RefusedError(message, withheld={}, remedies={})
    first = decision.withheld
    lines = [f"\n  {first[reason]:,} {reason}: {remedy}" for reason, remedy in pool.advice.items() if reason in first]
    lines += [f"\n  then, {reason}: {remedy}" for reason, remedy in pool.advice.items() if reason not in first]
    message = f"the snapshot would be empty: all {len(decision.members):,} documents are withheld{''.join(lines)}"
    return RefusedError(message, withheld=decision.withheld, remedies=pool.advice)
