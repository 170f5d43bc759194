"""The records that count as the same document when one asks what a run saw.

This is wider than what a removal withholds, since weights that saw any of them must not be called clean.
"""

from typing import NewType

from cas.core import refs
from cas.core.sets import Members, union
from cas.rights.reach import not_documents, pieces, reach
from cas.store import documents, graph
from cas.store.corrected import Corrected
from cas.store.erased_links import WholeGraph
from cas.store.shares import in_shares
from cas.store.view import View

Kin = NewType("Kin", Members)


def _at_same_urls(view: View, members: Members) -> Members:
    """The other documents at these documents' URLs, such as other crawls of a page."""
    others = not_documents(view)

    def beside(some: Members) -> Members:
        records = (entry.record for _, entry in view.records(some))
        return view.lookup(view.index_keys.url(record["url"]) for record in records if "url" in record) - members

    found = union(in_shares(documents.originals(view, graph.bordering(view, members)) - others, beside))
    return documents.originals(view, found) - others


def _clustered(view: View, members: Members) -> Members:
    """What dedup kept instead of these, and what it dropped for them. A piece that others share makes no copy."""
    if view.is_within("store", "survivors", Members()):
        return Members()
    dropped = graph.parents(view, view.found("dropped", among=members)) & members
    dropped, kept = (each - pieces(view, each) for each in (dropped, view.members("store", "survivors", members)))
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

    def copies(some: Members) -> Members:
        return reach(view, "url", some - view.erased, traced=False).members

    found = versions(members)
    found = frontier = found | versions(_at_same_urls(view, found))
    while more := (copies(frontier) | _clustered(view, frontier)) - found:
        frontier = versions(more) - found
        found = found | frontier
    return Kin(found)
