"""The records that count as the same document when one asks what a run saw.

This is wider than what a removal withholds, since weights that saw any of them must not be called clean.
"""

from typing import NewType

from cas.core import refs
from cas.core.sets import Members
from cas.rights.reach import not_documents, pieces, reach
from cas.store import documents, graph
from cas.store.corrected import Corrected
from cas.store.erased_links import WholeGraph
from cas.store.view import View

Kin = NewType("Kin", Members)


def _at_same_urls(view: View, members: Members) -> Members:
    """The documents at these documents' URLs, such as other crawls of a page."""
    others = not_documents(view)
    records = (entry.record for _, entry in view.records(documents.originals(view, members) - others))
    found = view.lookup(view.index_keys.url(record["url"]) for record in records if "url" in record)
    return documents.originals(view, found) - others


def _clustered(view: View, members: Members) -> Members:
    """What dedup kept instead of these, and what it dropped for them. A piece that others share makes no copy."""
    if not (survivors := view.members("store", "survivors")):
        return Members()
    dropped = graph.parents(view, members & view.found("dropped")) & members
    dropped, kept = (each - pieces(view, each) for each in (dropped, members & survivors))
    return graph.survivors(view, graph.children(view, dropped)) | graph.parents(view, graph.duplicates(view, kept))


def kin_of(view: View, members: Members) -> Kin:
    """These in every version, on any branch, corrected or crawled again, with their copies and dedup clusters."""
    if not (members and (view.ref_names(refs.EXPORT) or view.ref_names(refs.PIN))):
        return Kin(members)  # nothing was ever handed out
    whole, corrected, merged = WholeGraph(view), Corrected(view), view.found("merged")

    def versions(some: Members) -> Members:
        """The other parents of a merged document are other documents."""
        found = whole.with_descendants(corrected.all_versions(whole.with_ancestors(some - merged)) | some)
        return found | whole.erased_heirs(found)

    found = versions(members)
    found = frontier = found | versions(_at_same_urls(view, found) - found)
    while more := (reach(view, "url", frontier - view.erased).members | _clustered(view, frontier)) - found:
        frontier = versions(more) - found
        found = found | frontier
    return Kin(found)
