"""Where some records went: snapshots, runs, models and export shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from cas.core import refs
from cas.core.sets import Members, union
from cas.query.exposure import RANGES, Exposure, erased_beside, erased_for, exposure, some_ranges
from cas.query.history import runs_using, shards_holding
from cas.query.kin import Kin, kin_of
from cas.query.matching import rules_given
from cas.query.places import TokenRange, replacements
from cas.snapshots.snapshot import find_snapshot, snapshots_holding
from cas.store.erased_links import WholeGraph
from cas.store.view import View


class ExportUse(TypedDict):
    export: str
    snapshot: str
    run: str | None
    format: str  # "reader" for a reader or a planned run
    folder: str | None
    documents: int
    shards: list[str]
    replaced_by: str | None  # the export that a refresh put in its folder


@dataclass
class Uses:
    snapshots: list[str]
    runs: list[str]
    models: list[str]
    exports: list[ExportUse]
    exposure: list[Exposure]
    tokens: list[TokenRange]
    tokens_left_out: int  # records whose ranges `tokens` does not list


def _named_before_erasure(view: View, kind: str, values: Sequence[str], known: list[str]) -> Members:
    """Erased records that a request may have named. No index has them, so rules and snapshots are asked.

    A snapshot's trie tells only that it held the value, so all its erased members count.
    """
    if not (values and view.erased):
        return Members()
    found = union(view.members("rule", name) & view.erased for name in rules_given(view, kind, values))
    known = [*known, *snapshots_holding(view, found)]
    for name in view.ref_names(refs.SNAPSHOT) if kind in ("url", "domain", "hash") else ():
        if name not in known and (erased := view.members("snapshot", name, view.erased)):
            frozen = find_snapshot(view, name, members=False)
            if any(frozen.lists(view, kind, value) for value in values if kind != "hash" or len(value) == 64):
                found |= erased
    return found


def _used(view: View, members: Members, kind: str, values: Sequence[str]) -> tuple[Members, Members]:
    """These with their erased heirs, and the same with what the request may have named before an erasure."""
    members = members | WholeGraph(view).erased_heirs(members)
    return members, members | _named_before_erasure(view, kind, values, snapshots_holding(view, members))


def snapshots_and_runs(view: View, members: Members) -> tuple[list[str], list[str]]:
    """Only those two of `uses_of`, which need no walk to kin."""
    used = _used(view, members, "", ())[1]
    return snapshots_holding(view, used), [run["run"] for run in runs_using(view, used)]


def _kin_that_matter(view: View, members: Members) -> Kin:
    """Kin are sought for what runs saw and for token ranges, so not if those can concern no other record."""
    exports = (name for name, each in view.refs_of(refs.EXPORT) if each["run"] or "tokenizer" in each)
    pinned = {pin["snapshot"] for _, pin in view.refs_of(refs.PIN)}
    has_others = any(not view.is_within("export", name, members) for name in exports) or any(
        not view.is_within("snapshot", name, members) for name in pinned
    )
    return kin_of(view, members) if view.ref_names(refs.PLAN) or has_others else Kin(members)


def uses_of(view: View, members: Members, kind: str = "", values: Sequence[str] = (), ranges: int = RANGES) -> Uses:
    """Given the request's `kind` and `values` too, the snapshots and runs also count what was erased earlier."""
    members, used = _used(view, members, kind, values)
    snapshots = snapshots_holding(view, used)
    runs = [run["run"] for run in runs_using(view, used)]
    pins = view.refs_of(refs.PIN) if runs else ()
    models = sorted({pin["model"] for _, pin in pins if pin["model"] and pin["run"] in runs})
    replaced = replacements(view)
    exports: list[ExportUse] = [
        {
            "export": name,
            "snapshot": export["snapshot"],
            "run": export["run"],
            "format": export["format"],
            "folder": view.note(export["note"]).get("folder"),
            "documents": len(delivered),
            "shards": list(shards_holding(view, name, members)),
            "replaced_by": replaced.get(name),
        }
        for name, delivered in view.sets("export", members)
        if delivered and (export := view.ref(refs.EXPORT / name))
    ]
    named = _kin_that_matter(view, members | erased_for(view, kind, values))
    doubtful = used | named | erased_beside(view, members | (named - view.erased))
    exposed = [run["run"] for run in runs_using(view, doubtful)] if doubtful != used else runs
    seen = exposure(view, exposed, named, doubtful, wide=kind not in ("", "url", "record", "hash"))
    return Uses(snapshots, runs, models, exports, seen, *some_ranges(view, named, ranges))


def without_folders(ranges: list[TokenRange]) -> list[TokenRange]:
    """For those who need not see this machine's paths. `export` still says whose file each is."""
    return [each | {"file": each["file"].rpartition("/")[2]} for each in ranges]


def remotes_of(view: View) -> list[str]:
    listed = view.folder.path / "remotes"
    return listed.read_text().splitlines() if listed.is_file() else []
