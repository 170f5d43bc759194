"""Groups records that have the same findings, by set operations alone."""

from collections.abc import Iterable

from cas.core.sets import Members
from cas.core.vocabulary import Signal
from cas.store.state import State

Finding = tuple[Signal, str]  # a signal and one of its values
Findings = tuple[Finding, ...]


def findings_among(state: State, signals: Iterable[Signal], members: Members) -> list[tuple[Finding, Members]]:
    """Each finding that any of `members` has, with those that have it. A snapshot has its own licences."""
    claims = state.scope and state.scope.claims
    held = ((each, claims(members) if claims and each == "claim" else state.values(each, members)) for each in signals)
    return [((signal, value), of) for signal, values in held for value, of in sorted(values.items()) if of]


def group_by_findings(whole: Members, held: Iterable[tuple[Finding, Members]]) -> dict[Findings, Members]:
    groups: dict[Findings, Members] = {(): whole}
    for finding, having in held:
        for findings, members in list(groups.items()):
            if members.intersect(having):
                groups[(*findings, finding)] = members & having
                if rest := members - having:
                    groups[findings] = rest
                else:
                    del groups[findings]
    return groups
