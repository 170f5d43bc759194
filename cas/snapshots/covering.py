"""The records that a snapshot's trie lists: its members, their ancestors, the duplicates that those stand for, and the
redirects to any of them."""

from typing import NamedTuple

from cas.core.sets import Members, within_segments
from cas.parallel.pool import Jobs
from cas.rights.reach import MAX_HOPS, redirects
from cas.store import bulk_graph, graph
from cas.store.erased_links import WholeGraph
from cas.store.view import View


class Covering(NamedTuple):
    """What some members covered while the store had this many segments."""

    members: Members
    covered: Members
    segments: int


def _behind(view: View, records: Members, jobs: Jobs) -> Members:
    """What these records bring with them, one step away."""
    return bulk_graph.parents(view, records, jobs) | bulk_graph.duplicates(view, records, jobs)


def _grown(view: View, covered: Members, frontier: Members, jobs: Jobs) -> Members:
    while frontier := frontier - covered:
        covered, frontier = covered | frontier, _behind(view, frontier, jobs)
    return covered


def _still_covered(view: View, before: Covering, members: Members, jobs: Jobs) -> Members:
    """Take away all that the departed records brought, then put back what the rest bring too."""
    covered = before.covered - view.found("response", "status")
    whole, gone = WholeGraph(view), (before.members - members) | (covered & view.erased)

    def step(_: View, some: Members) -> Members:
        return ((_behind(view, some, jobs) | whole.behind_erased(some)) & covered) - members

    doubtful = graph.closure(view, gone, step) if graph.derived(view) else gone
    covered, doubtful = covered - doubtful, doubtful - view.erased
    # A later run of `dedup` may have found duplicates of what is covered.
    newer = within_segments(view.found("dropped"), before.segments, len(view.roots))
    standing = bulk_graph.standing_for(view, doubtful | newer, covered, jobs)
    needed = bulk_graph.parents(view, bulk_graph.children(view, doubtful, covered, jobs), jobs) & doubtful
    return _grown(view, covered, needed | standing, jobs)


class Coverer:
    """Works out what one set of members after another covers, each from its difference to the last."""

    def __init__(self, jobs: Jobs, last: Covering | None = None) -> None:
        self._jobs, self.last = jobs, last
        self._read = Members()
        self._targets: list[tuple[int, bytes]] = []  # the redirects among those responses

    def covered_by(self, view: View, members: Members) -> Members:
        last = self.last
        if last and last == (members, last.covered - view.erased, len(view.roots)):
            return last.covered
        kept = _still_covered(view, last, members, self._jobs) if last else Members()
        covered = self._with_redirects(view, _grown(view, kept, members, self._jobs))
        self.last = Covering(members, covered, len(view.roots))
        return covered

    def _with_redirects(self, view: View, covered: Members) -> Members:
        responses = view.found("response", "status") - covered - view.erased
        self._targets += list(redirects(view, responses - self._read))
        self._read = self._read | responses
        sources = [each for each in self._targets if each[0] in responses]
        leading = list(zip(sources, view.lookup_each([target for _, target in sources]), strict=True))
        for _ in range(MAX_HOPS):
            frontier = Members(at for (at, _), found in leading if any(map(covered.__contains__, found))) - covered
            if not frontier:
                break
            covered = covered | frontier
        return covered
