"""Legal holds: named data that no erasure destroys until the hold is released. A hold does not stop a withholding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from cas.core import refs
from cas.core.encoding import blob_id, encode
from cas.core.errors import InputError
from cas.core.ids import BlobId
from cas.core.sets import Members, union
from cas.core.times import iso, now
from cas.query.matching import Matched, match_request, refuse_near
from cas.rights import selectors
from cas.rights.grants import contracts_of
from cas.snapshots.snapshot import find_snapshot
from cas.store import graph
from cas.store.acts import act_of, commits_of, refuse_if_changed
from cas.store.storage.disk import unique_name
from cas.store.store import Store
from cas.store.twins import with_twins
from cas.store.view import View


@dataclass
class Hold:
    hold: str
    kind: str
    reason: str
    time: str
    records: int  # that it names today; their ancestors and descendants are protected with them
    commit: str
    values: list[Matched] = field(default_factory=list)  # only when it is made: the store keeps digests
    by: str = ""
    released_by: str | None = None
    seen: str = ""  # the commit that last made, released or reinstated it


def _standing(view: View) -> Iterator[tuple[str, refs.Hold]]:
    return ((name, held) for name, held in view.refs_of(refs.HOLD) if not held.get("released"))


def _named(view: View, held: refs.Hold, among: Members) -> Members:
    if held["kind"] != "snapshot":
        return selectors.hits(view, held, among)
    return among & union(view.members("snapshot", name) for name in held["names"])


def protected(view: View, doomed: Members) -> dict[str, Members]:
    """The doomed records that each hold protects: those that it names, their descendants, and the ancestors of both.

    Ancestors count because a record that stays needs its parents. A twin stays too, since it is the same document.
    """

    def line_of(members: Members) -> Members:
        return graph.with_ancestors(view, graph.with_descendants(view, members))

    holds = list(_standing(view)) if doomed else []
    family = graph.with_ancestors(view, doomed) if holds else Members()
    lines = {name: line_of(graph.everywhere(view, _named(view, held, family))) for name, held in holds}
    kept = {name: (line | line_of(with_twins(view, line) - line)) & doomed for name, line in lines.items()}
    return {name: members for name, members in kept.items() if members}


def protected_contracts(view: View, contracts: set[BlobId]) -> dict[str, set[BlobId]]:
    """The same for grants' contracts, which a hold protects by their digest or their grant."""
    kept = {}
    for name, held in _standing(view) if contracts else ():
        grants = held["names"] if held["kind"] == "grant" else ()
        kept[name] = selectors.named_by_hash(view, [held], contracts).union(
            *(contracts_of(view, each) for each in grants)
        )
    return {name: some & contracts for name, some in kept.items() if some & contracts}


def describe_hold(view: View, name: str) -> Hold:
    held = view[refs.HOLD / name]
    changes = commits_of(view, "hold", "release", "reinstate", setting=refs.HOLD / name)
    changes = changes or [view.commits[view.refs[refs.HOLD / name].commit]]
    return Hold(
        hold=name,
        kind=held["kind"],
        reason=view.note(held["note"]).get("reason", "[erased]"),
        time=iso(held["time"]),
        records=len(_named(view, held, view.everything())),
        commit=view.commits[view.refs[refs.HOLD / name].commit].hex(),
        by=act_of(view, changes[-1]).by,
        released_by=act_of(view, changes[0]).by if held.get("released") else None,
        seen=changes[0].hex(),
    )


def examples_of(view: View, name: str) -> list[str]:
    """A hold's snapshots, or the first URLs that it names today. Its own values are kept only as digests."""
    if (held := view[refs.HOLD / name])["kind"] == "snapshot":
        return held["names"]
    first = Members(islice(selectors.hits(view, held) - view.found("role"), 3))
    return list(dict.fromkeys(entry.record["url"] for _, entry in view.records(first) if "url" in entry.record))


def hold(
    store: Store, kind: str, values: str | Sequence[str], *, reason: str, exact: bool = False, once: str | None = None
) -> Hold:
    """Protect from erasure what a rule of this kind would hit, now and in future. `kind` may also be "snapshot".

    Calls with the same `once`, values and reason make one hold.
    """
    if not reason.strip():
        raise InputError("--reason is empty: say why, for the log")
    values, results = [values] if isinstance(values, str) else values, []
    with store.transaction() as transaction:
        if kind == "snapshot":
            names = {find_snapshot(transaction, each).name for each in values}
            held = refs.Selector(kind="snapshot", names=sorted(names))
        else:
            match = match_request(transaction, kind, values, exact=exact)
            held, results = match.selector, match.results(transaction)
            if not exact:
                refuse_near(kind, results)
        name = blob_id(encode([once or unique_name(), held, reason])).hex()[:12]
        if refs.HOLD / name in transaction.refs:
            return replace(describe_hold(transaction, name), values=results)
        stated = refs.Hold(kind=held["kind"], time=now(), note=transaction.put_note({"reason": reason}))
        stated = {**stated, **held}
        transaction.set_ref(refs.HOLD / name, stated)
        transaction.commit("hold", f"Hold by {kind}: {reason}")
    return replace(describe_hold(store.view(), name), values=results)


def release(store: Store, hold: str, *, seen: str | None = None) -> Hold:
    """End a hold, given its id. The next `gc` destroys what only that hold kept.

    With the hold's `seen`, nothing is done if it has been released or reinstated since.
    """
    with store.transaction() as transaction:
        if seen:
            refuse_if_changed(transaction, refs.HOLD / hold, seen, "release", "reinstate")
        matching = [(name, held) for name, held in _standing(transaction) if hold and name.startswith(hold)]
        if len(matching) != 1:
            raise InputError(f"{hold!r} does not name one standing hold: `prov hold` lists them")
        name, held = matching[0]
        transaction.set_ref(refs.HOLD / name, held | {"released": True})
        transaction.commit("release", f"Release the hold {name}")
    return describe_hold(store.view(), name)


def list_holds(store: Store) -> list[Hold]:
    """The standing holds, oldest first."""
    view = store.view()
    return [describe_hold(view, name) for name, _ in _standing(view)]
