"""What a join settles among records: rival findings, and evidence that one side lacked."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cas.core import refs
from cas.core.sets import Members, union
from cas.core.vocabulary import Group, Signal
from cas.ingest import opt_outs
from cas.parallel.pool import Jobs
from cas.rights import erased_opt_outs, rules
from cas.store import graph
from cas.store.state import State, Verdict
from cas.store.transaction import Transaction
from cas.store.twins import all_twins, link_twins, with_twins, without_twins

_UNSETTLED = ("unknown", "pending")
_RIGHTS: tuple[Signal, ...] = ("robots", "tdm", "robots_now", "tdm_now", "claim", "grant", "dataset_license")


class Side(NamedTuple):
    """One side as it was before the join. Its sets come out in the joined numbering."""

    state: State
    renumber: Callable[[Members], Members]
    judged: dict[Signal, Members]  # by signal, what it made findings on since the sides parted
    withdrawn: dict[str, Members]  # by dataset, the originals that it took out since then

    def members(self, group: Group, name: str) -> Members:
        return self.renumber(self.state.members(group, name))

    def records(self) -> Members:
        return self.renumber(self.state.everything())

    def verdicts(self, signal: Signal, among: Members) -> dict[Verdict, Members]:
        return {verdict: self.renumber(of) & among for verdict, of in self.state.verdicts(signal).items()}


def settle(joined: Transaction, ours: Side, theirs: Side, jobs: Jobs) -> list[str]:
    notices = list(_unite_findings(joined, ours, theirs))
    only_ours, only_theirs = (
        one.records() - other.records() - joined.erased for one, other in ((ours, theirs), (theirs, ours))
    )
    for side, own, others in ((ours, only_ours, only_theirs), (theirs, only_theirs, only_ours)):
        _hand_down(joined, side, own, others)
    link_twins(joined, only_ours, only_theirs)
    notices += _unite_twins(joined, ours, theirs)
    if only_ours and only_theirs:  # each side's evidence bears on the other's pages
        opt_outs.judge_arrivals(joined, only_ours | only_theirs, jobs)
    erased_opt_outs.update_findings(joined, only_ours | only_theirs)
    for name in joined.ref_names(refs.RULE):
        _align_rule(joined, name, ours, theirs)
    return notices


def _decides(signal: Signal) -> bool:
    return signal in _RIGHTS or signal.startswith("review:")


def _unite_findings(joined: Transaction, ours: Side, theirs: Side) -> Iterator[str]:
    """A record that both sides judged keeps both verdicts, so the gate withholds it if either says so."""
    for signal in sorted(ours.judged.keys() & theirs.judged.keys()):
        both = (ours.judged[signal] & theirs.judged[signal]) - joined.erased
        our_verdicts, their_verdicts = ours.verdicts(signal, both), theirs.verdicts(signal, both)
        united = {
            verdict: our_verdicts.get(verdict, Members()) | their_verdicts.get(verdict, Members())
            for verdict in our_verdicts | their_verdicts
        }
        joined.record_finding(signal, _news(joined, signal, united, both))
        yield from _rivals(joined, signal, both)


def _unite_twins(joined: Transaction, ours: Side, theirs: Side) -> Iterator[str]:
    """Likewise, twins get each other's findings on rights. A rejection reaches them as other versions."""
    twins = all_twins(joined) - joined.erased
    for signal in _RIGHTS if twins else ():
        judged = union(side.judged.get(signal, Members()) for side in (ours, theirs))
        both = with_twins(joined, judged & twins) & twins
        united = {verdict: with_twins(joined, of) & both for verdict, of in joined.verdicts(signal, both).items()}
        news = graph.handed_down(joined, signal, _news(joined, signal, united, both))
        unaffected = joined.found("merged") if signal == "grant" else Members()  # each parent would need the grant
        joined.record_finding(signal, {verdict: of - unaffected for verdict, of in news.items()})
        yield from _rivals(joined, signal, without_twins(joined, both)) if news else ()


def _news(joined: Transaction, signal: Signal, united: dict[Verdict, Members], both: Members) -> dict[Verdict, Members]:
    """All the verdicts of the records that lack any of theirs. One that is unsettled gives way to any other."""
    settled = union(of for (value, _), of in united.items() if value not in _UNSETTLED)
    united = {verdict: of - settled if verdict[0] in _UNSETTLED else of for verdict, of in united.items()}
    held = joined.verdicts(signal)
    changed = union((held.get(verdict, Members()) & both) ^ of for verdict, of in united.items())
    return {verdict: of & changed for verdict, of in united.items()}


def _rivals(joined: Transaction, signal: Signal, both: Members) -> Iterator[str]:
    rivals, seen = Members(), Members()
    for of in joined.values(signal).values() if _decides(signal) else ():
        rivals |= seen & of
        seen |= of & both
    if rivals:
        yield f"{len(rivals):,} records differ on {signal}: both verdicts stand, the stricter decides"


def _hand_down(joined: Transaction, side: Side, own: Members, others: Members) -> None:
    """Copy one side's findings on shared records to the records that the other side derived from them."""
    heirs = others & graph.derived(joined)
    for signal, judged in sorted(side.judged.items()) if heirs else ():
        if _decides(signal):
            verdicts = {
                verdict: of & (judged - own)
                for verdict, of in joined.verdicts(signal).items()
                if signal in _RIGHTS or verdict[0] == "rejected"
            }
            handed = graph.handed_down(joined, signal, verdicts)
            joined.record_finding(signal, {verdict: of & heirs for verdict, of in handed.items()})


def _align_rule(joined: Transaction, name: str, ours: Side, theirs: Side) -> None:
    """One side may have lifted a rule while the other extended it; the sets follow the joined ref."""
    lifted = joined[refs.RULE / name].get("lifted")
    contested = all(refs.RULE / name in side.state.refs for side in (ours, theirs))
    for group in rules.GROUPS if contested else ():
        if lifted:
            joined.change_set(group, name, remove=joined.members(group, name))
        elif any(joined.object(side.state.refs[refs.RULE / name].object).get("lifted") for side in (ours, theirs)):
            joined.change_set(group, name, add=ours.members(group, name) | theirs.members(group, name))
