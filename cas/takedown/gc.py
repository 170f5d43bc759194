"""`gc`: clear unreferenced files, finish erasures, and list or erase what is past its retention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cas.core.encoding import Object
from cas.core.sets import Members, by_segment, union
from cas.core.times import DAY, now
from cas.recipes.datasets import recipe_of
from cas.rights.gate import added_before, source_name, stated_terms
from cas.rights.giving_way import giving_way
from cas.rights.rules import erasing_rules, extend_rules, standing_rules
from cas.store import graph
from cas.store.column_cache import collect_signatures
from cas.store.storage import Location
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.view import View
from cas.takedown.erasure import (
    apply_erasure,
    erase_again,
    pending,
    plan_erasure,
    return_merged_parents,
)


@dataclass
class Collected:
    commit: str | None  # None if there was nothing to commit
    files: int  # unreferenced
    bytes: int
    erased: int  # records
    notes: int  # redacted
    held: dict[str, int]  # records that are due for erasure and kept, by hold
    expired: list[Object]  # each with `kind`, `name`, `retention_days` and `records`


def _unreferenced(view: View) -> list[Location]:
    """Every file that no commit needs. Commits on the joined side of a history count too."""
    commits = [*view.commits, *view.joined]
    contents = [view.folder.commit(identity).content for identity in commits]
    needed: dict[str, Sequence[bytes]] = {
        "commits": commits,
        "segments": view.roots,
        "blobs": view.blobs,
        "tries": [root for content in contents for root in content.get("tries", ())],
        "objects": [identity for content in contents for identity in content.get("objects", ())],
    }
    at, kept = view.folder.at, {name: set(map(bytes.hex, ids)) for name, ids in needed.items()}
    return [path for name in kept for path in at(name).iterdir() if path.name not in kept[name] and path.is_file()]


def _compared(view: View) -> list[int]:
    """The segments whose signatures a dataset's next `dedup` will use."""
    stages = (stage for name in view.datasets() for stage in recipe_of(view, name) if stage.kind == "compare")
    return [number for number, _ in by_segment(union(result.input for stage in stages for result in stage.results))]


def _past_retention(view: View) -> Iterator[tuple[Object, Members]]:
    for kind, name, stated, covered in stated_terms(view):
        days = stated.get("retention_days")
        if days is not None and (due := (covered & added_before(view, now() - days * DAY)) - view.erased):
            label = source_name(view, name) if kind == "source" else name
            yield {"kind": kind, "name": label, "retention_days": days, "records": len(due)}, due


def gc(store: Store, *, erase_expired: bool = False, dry_run: bool = False) -> Collected:
    """Tidy the store. Data past its retention is withheld in any case, and destroyed only with `erase_expired`."""
    files, size = [], 0
    if _unreferenced(store.view()):
        with store.transaction() as transaction:  # a file may be one that a writer was about to name
            files = _unreferenced(transaction)
            size = sum(path.stat().st_size for path in files)
            for path in () if dry_run else files:
                path.unlink()
    view = store.view()
    if not dry_run:
        erase_again(store, view.erased)
    spare = collect_signatures(view, view.folder.path, _compared(view), dry_run)

    def work(transaction: Transaction) -> Collected:  # the transaction itself finishes an erasure that was cut short
        extend_rules(transaction, dict(standing_rules(transaction)))
        return_merged_parents(transaction, Members())  # format 1 did not
        expired = list(_past_retention(transaction))
        due = graph.with_descendants(transaction, union(of for _, of in expired)) if erase_expired else Members()
        erasing = erasing_rules(transaction)
        erasure = plan_erasure(transaction, pending(transaction) | due, erasing)
        notes = apply_erasure(transaction, erasure, every_host=True) if erasing or erasure.records else 0
        commit = None
        if not (dry_run or transaction.is_empty):
            message = f"Erase {len(erasure.records):,} records that a rule covers or that are past their retention"
            commit = transaction.commit("gc", message if erasure.records else "Apply the standing rules again").hex()
        listed = [entry for entry, _ in expired]
        return Collected(
            commit, len(files) + len(spare), size + sum(spare), len(erasure.records), notes, erasure.held, listed
        )

    return giving_way(store, work)
