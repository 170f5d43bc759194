"""Turns records into the documents that users count.

A document is one fetch or import, its *original*, with the versions that steps made from it. Evidence, such as a
robots.txt, is an original but no document.
"""

from functools import partial
from typing import NamedTuple

from cas.core.sets import Members
from cas.store import graph
from cas.store.erased_links import WholeGraph
from cas.store.twins import with_twins, without_twins
from cas.store.view import View


def originals(view: View, records: Members) -> Members:
    """The fetches and imports among these records, evidence included."""
    return records - graph.derived(view, records)


def without_evidence(view: View, records: Members) -> Members:
    """The originals of documents among these records."""
    return originals(view, records) - view.found("role", among=records)


def among(view: View, records: Members) -> Members:
    """The same, to count or list: a document that has twins is there once."""
    return without_twins(view, without_evidence(view, records))


def originals_behind(view: View, records: Members) -> Members:
    """The fetches and imports that these records are, or were made from."""
    return originals(view, graph.with_ancestors(view, records))


def versions(view: View, records: Members, *, erased: bool = False, branches: bool = True) -> Members:
    """Every version of these records' documents; without `branches`, only their own ancestors and descendants.

    With `erased`, the links of erased records are followed too.
    """
    up, down = partial(graph.with_ancestors, view), partial(graph.with_descendants, view)
    if erased:
        whole = WholeGraph(view)
        up, down = partial(whole.with_ancestors), partial(whole.with_descendants)
    return down(with_twins(view, up(records))) if branches else up(records) | down(records)


def newest(view: View, records: Members) -> Members:
    """Those of these records that are not the parent of another of them."""
    return records - graph.parents(view, records)


class Document(NamedTuple):
    """A document as seen from one of its records."""

    earlier: Members  # the record and its ancestors
    later: Members  # the record and its descendants
    used: Members  # both, and the versions of the dedup survivors that stand for them

    @classmethod
    def at(cls, view: View, at: int) -> "Document":
        earlier, later = graph.with_ancestors(view, Members([at])), graph.with_descendants(view, Members([at]))
        return cls(earlier, later, earlier | later | graph.with_descendants(view, graph.survivors(view, later)))

    @property
    def original(self) -> int:
        return self.earlier.min()

    @property
    def newest(self) -> int:
        return self.later.max()
