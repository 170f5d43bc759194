"""When a merged document is withheld or erased because of one parent, its other parents return to the dataset."""

from typing import NamedTuple

from cas.core.sets import Members
from cas.store import graph
from cas.store.twins import document_of
from cas.store.view import View


class Unmerged(NamedTuple):
    dissolved: Members
    returned: Members  # all their parents, so that each document is still accounted for


def unmerge(view: View, members: Members, lost: Members) -> Unmerged:
    """Take apart the merged members that are `lost`, if that gives back a parent which is not."""
    lost_merges = lost & view.found("merged")

    def inputs(merges: Members) -> Members:
        """The nearest ancestors that are not lost merges, less those whose text another member still holds."""
        line = graph.with_ancestors(view, merges) & lost_merges
        found = graph.parents(view, line) - line
        return found - graph.with_ancestors(view, graph.with_descendants(view, found) & (members - merges))

    if not (merges := members & lost_merges):
        return Unmerged(merges, merges)
    dissolved = graph.with_descendants(view, inputs(merges) - lost) & merges
    return Unmerged(dissolved, graph.distinct(view, inputs(dissolved)))


def one_per_document(view: View, missing: Members, held: Members) -> Members:
    """One record for each document among the missing that is not held under another record."""
    records = {at: entry.record for at, entry in view.records(missing)}
    alike = view.lookup(view.index_keys.body(each["body"]) for each in records.values() if "body" in each) & held
    taken = {document_of(view, entry.record) for _, entry in view.records(alike - graph.derived(view))}
    documents = {document_of(view, record): at for at, record in records.items()}
    return Members(at for document, at in documents.items() if document not in taken)
