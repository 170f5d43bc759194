"""Walks between the versions of documents. For many at once, results' links are far quicker than records."""

from collections.abc import Callable
from functools import cached_property

from cas.core.sets import Members, union
from cas.recipes.links import Links
from cas.recipes.results import results_of
from cas.store import documents, graph
from cas.store.view import View

FEW = 1000  # records; so many are read in less time than a large store's links


class Lines:
    def __init__(self, view: View) -> None:
        self._view = view

    @cached_property
    def _links(self) -> Links | None:
        """None unless they tell everything: format 1 stored none, and a join may hold one record at two addresses."""
        view, results = self._view, results_of(self._view)
        if view.joined or graph.derived(view) - union(each.output - each.input for each in results):
            return None
        return Links.joined(each.links for each in results)

    def versions(self, members: Members, *, branches: bool = True) -> Members:
        """As `documents.versions` gives them, with the erased ones."""
        if len(members) <= FEW or (links := self._links) is None:
            return documents.versions(self._view, members, erased=True, branches=branches)

        def along(step: Callable[[Members], Members], start: Members) -> Members:
            return graph.closure(self._view, start, lambda _, some: step(some))

        earlier = along(links.parents_of, members)
        return along(links.children_of, earlier) if branches else earlier | along(links.children_of, members)
