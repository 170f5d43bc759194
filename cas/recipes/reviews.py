"""What a change of recipe means for review: a rejection holds for the document, in whichever version."""

from cas.core import refs
from cas.core.sets import Members, union
from cas.core.vocabulary import FixedSignal, reviewed
from cas.store import documents, graph
from cas.store.transaction import Transaction
from cas.store.twins import with_twins
from cas.store.view import View

COPYRIGHT: FixedSignal = "review:copyright"
VERSION: FixedSignal = "review:version"  # rejected because a reviewer rejected another version of its document


def _other_versions(view: View, rejected: Members, members: Members) -> Members:
    """Those of these members that hold a rejected record's text, and were not made from a rejected record."""
    trail = graph.with_ancestors(view, members)
    elsewhere = rejected - graph.with_descendants(view, rejected & trail)
    line = graph.closure(
        view, with_twins(view, elsewhere), lambda _, some: with_twins(view, graph.parents(view, some - trail))
    )
    return (graph.with_descendants(view, line & trail) & members) - rejected


def spread_rejections(transaction: Transaction) -> None:
    """Reject, in every dataset and snapshot, the other versions of what was rejected; and nothing else."""
    view = transaction
    kinds = (signal for signal in view.signals() if signal.startswith(reviewed("")) and signal != VERSION)
    rejected, spread = union(view.found(signal, "rejected") for signal in kinds), view.found(VERSION)
    if not (rejected or spread):
        return
    line = documents.versions(view, rejected) - view.found("dropped")
    holders = (*map(view.dataset, view.datasets()), *(members for _, members in view.sets("snapshot")))
    parts = {tuple(part): part for members in holders if (part := members & line) - rejected}
    wanted = union(_other_versions(view, rejected, part) for part in parts.values())
    transaction.record_finding(VERSION, {("rejected", "inferred"): wanted - spread}, clear=spread - wanted)


def keep_rejections(transaction: Transaction, merges: Members) -> None:
    """Reject the parents of rejected merges that are being erased, since the reviewer may have meant any of them."""
    for signal in transaction.signals() if merges else ():
        if signal.startswith(reviewed("")) and (rejected := transaction.found(signal, "rejected") & merges):
            line = graph.closure(transaction, rejected, lambda view, some: graph.parents(view, some & merges))
            kind = reviewed("sample") if signal == VERSION else signal
            transaction.record_finding(kind, graph.handed_down(transaction, kind, {("rejected", "inferred"): line}))


def align_copyright(transaction: Transaction) -> None:
    """A notice that `copyright` found withholds its document everywhere, for as long as some recipe finds it."""
    view, pending = transaction, transaction.found(COPYRIGHT, "pending")
    found, judged = Members(), Members()
    for name in {*view.datasets(), *view.ref_names(refs.DATASET)}:
        if (state := view.ref(refs.DATASET / name)) is None:
            found |= pending & view.dataset(name) if refs.PASS / name in view.refs else Members()
            continue
        found |= union(view.scope_of(state).findings.get(COPYRIGHT, {}).values())
        for each in (state, *map(view.object, state["previous"] if state.get("deleted") else ())):
            judged |= view.set_at(each["intake"]) | view.set_at(each["made"])
    wanted = graph.with_descendants(view, found)
    verdicts = {("pending", "observed"): wanted - view.found(COPYRIGHT)}
    transaction.record_finding(COPYRIGHT, verdicts, clear=(pending & judged) - wanted)  # type: ignore[arg-type]
