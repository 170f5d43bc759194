"""A pass over many records that outlives erasures: only the tasks that met a replaced pack are done again."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from cas.core.errors import DamagedError
from cas.core.sets import Members, union
from cas.parallel.pool import Jobs, mapper_for
from cas.store.shares import ranked
from cas.store.view import Part, View, members_of

Result = TypeVar("Result")


class Unread(NamedTuple):
    """A worker's answer for a task that it could not read."""

    members: Members
    error: DamagedError


def erased_later(view: View) -> Members:
    """The view's records that commits after its head have erased."""
    commits = view.folder.history(view.folder.head(), view.commits[-1:])
    sets = (view.object(each.content["erasure"])["set"] for each in commits if "erasure" in each.content)
    return union(view.unpack([pair for pair in stored if pair[0] in view.numbers]) for stored in sets)


def despite_erasures(
    view: View, members: Members, attempt: Callable[[Members], Iterable[Result | Unread]]
) -> Iterator[Result]:
    """The results of `attempt`, which is given again what it could not read, less what has been erased."""
    while members := members - (known := erased_later(view)):
        unread, explained = Members(), False
        for result in attempt(members):
            if not isinstance(result, Unread):
                yield result
            elif explained := explained or erased_later(view) != known:
                unread |= result.members
            else:
                raise result.error
        members = unread


def in_order(view: View, members: Members, each: Callable[[Members], Iterable[Result]]) -> Iterator[Result]:
    """For a function that gives one result a record: after an erasure, it goes on from where it was."""

    def attempt(some: Members) -> Iterator[Result | Unread]:
        done = 0
        try:
            for result in each(some):
                yield result
                done += 1
        except DamagedError as error:
            yield Unread(ranked(some, done, len(some)), error)

    return despite_erasures(view, members, attempt)


def map_parts(
    view: View, function: Callable[[list[Part]], Result], members: Members, jobs: Jobs = None
) -> Iterator[Result]:
    """Have workers apply a function to the parts of a set. The order is the set's, unless there is an erasure."""
    mapper = mapper_for(jobs, len(members))
    return despite_erasures(view, members, lambda some: mapper(partial(_trying, function), view.parts(some)))


def _trying(function: Callable[[list[Part]], Result], parts: list[Part]) -> Result | Unread:
    try:
        return function(parts)
    except DamagedError as error:
        return Unread(members_of(parts), error)
