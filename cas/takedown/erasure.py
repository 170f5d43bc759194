"""What an erasure destroys: the doomed records that no hold protects, and their traces elsewhere in the store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cas.core import refs
from cas.core.ids import BlobId
from cas.core.index_keys import KEY_SIZE, pointer_keys, targets_of
from cas.core.sets import Members, union
from cas.rights import erased_opt_outs, erased_rows, rules
from cas.rights.redactor import Redactor
from cas.rights.selectors import named_by_hash
from cas.snapshots.losses import note_losses
from cas.store import graph
from cas.store.erased_links import links_of
from cas.store.index.sorted_arrays import distinct_keys
from cas.store.publish import mark_erasing, still_held
from cas.store.shares import in_shares, look_up
from cas.store.storage.disk import unique_name
from cas.store.store import Store
from cas.store.transaction import Passed, Transaction
from cas.store.view import View
from cas.takedown.holds import protected, protected_contracts
from cas.takedown.redaction import redact_notes


class Erasure(NamedTuple):
    records: Members
    pointers: Members  # those of the records that only point to an erased URL
    contracts: set[BlobId]
    held: dict[str, int]  # records and contracts, by hold
    spared: int  # bodies that a record which stays also names
    redactor: Redactor
    selectors: Mapping[str, refs.Selector]  # of the erasing rules


def pending(view: View) -> Members:
    """The records that erasing rules cover and that are not erased yet."""
    return union(members for _, members in view.sets("doomed")) - view.erased


def _body_keys(view: View, members: Members) -> bytes:
    def keys(some: Members) -> bytes:
        records = (entry.record for _, entry in view.records(some) if "body" in entry.record)
        return b"".join([view.index_keys.body(record["body"]) for record in records if record.get("size")])

    return distinct_keys(in_shares(members, keys))


def _pointers(view: View, doomed: Members, redactor: Redactor) -> Members:
    """Redirects and revisits that name an erased URL. They hold no training text."""
    suspects = (view.found("response", "status", "revisit") | (view.found("refers") & view.found("role"))) - doomed
    if suspects:
        suspects &= union(look_up(view, pointer_keys(keys), doomed) for keys in redactor.address_keys)
    found = (at for at, entry in view.records(suspects) if any(map(redactor.is_erased, targets_of(entry.record))))
    return graph.with_descendants(view, Members(found)) - doomed


def plan_erasure(
    view: View,
    doomed: Members,
    erasing: Mapping[str, refs.Selector],
    orphans: Members | None = None,
    *,
    values: Sequence[str] | None = None,
) -> Erasure:
    """Work out what erasing `doomed` destroys, without changing anything. `orphans` go even if a hold names them.

    `doomed` must include its descendants, since a record that stays needs its parents. `values` are those of
    the one new rule, if that is all.
    """
    orphans = orphans or Members()
    doomed = (doomed | orphans) - view.erased
    held = {name: of - orphans for name, of in protected(view, doomed - orphans).items() if of - orphans}
    records = doomed - union(held.values())
    redactor = Redactor(view, erasing, records, values)
    pointers = _pointers(view, doomed, redactor)
    pointers -= union(protected(view, pointers).values())
    staying = look_up(view, _body_keys(view, graph.bordering(view, records)), records | pointers)
    spared = len(_body_keys(view, staying)) // KEY_SIZE
    contracts = named_by_hash(view, erasing.values(), view.blobs)
    kept = protected_contracts(view, contracts)
    counts = {name: len(held.get(name, ())) + len(kept.get(name, ())) for name in held | kept}
    contracts = contracts.difference(*kept.values())
    return Erasure(records | pointers, pointers, contracts, counts, spared, redactor, erasing)


def return_merged_parents(transaction: Transaction, erasing: Members) -> None:
    if transaction.found("merged").intersect(erasing | transaction.erased):
        from cas.recipes.datasets import take_merges_apart  # loads numpy

        take_merges_apart(transaction, erasing)


def apply_erasure(transaction: Transaction, erasure: Erasure, *, every_host: bool = False) -> int:
    """Have the transaction's commit destroy the records and clean the notes; returns the number of those notes."""
    notes, scores = redact_notes(transaction, erasure.redactor, every_host=every_host, blobs=transaction.blobs), {}
    if transaction.ref_names(refs.SCORES):
        from cas.recipes.scores import without_scores  # loads numpy

        scores = without_scores(transaction, erasure.records | transaction.erased)
    note_losses(transaction, erasure.records)
    return_merged_parents(transaction, erasure.records)
    names = [name for name, doomed in transaction.sets("doomed") if doomed.intersect(erasure.records)]
    links = links_of(transaction, erasure.records)
    log: refs.ErasureLog = {
        "rules": names,
        "urls": erasure.redactor.unnamed if names else b"",
        "opt_outs": b"".join(erased_opt_outs.entries_for(transaction, erasure.records)),
    }
    if links and any(links.values()):
        log["links"] = transaction.put_object(links)
    for table, keys in erased_rows.tables_for(transaction, erasure.records, erasure.selectors).items():
        if keys:
            log[table] = transaction.put_object(refs.ErasedKeys(keys=keys))
    if log["urls"] or log["opt_outs"] or "links" in log or "names" in log:
        transaction.set_ref(refs.ERASED / unique_name()[:12], log)
    transaction.erase(erasure.records, notes | scores | dict.fromkeys(erasure.contracts))
    cleaned = {*transaction.blobs}

    def clean_newer_notes(_: Passed) -> None:
        newer = [blob for blob in transaction.blobs if blob not in cleaned]
        transaction.erase(Members(), redact_notes(transaction, erasure.redactor, every_host=every_host, blobs=newer))
        cleaned.update(newer)

    transaction.when_passed.append(clean_newer_notes)
    return len(notes)


def erase_again(store: Store, members: Members) -> None:
    """Destroy these erased records where a pack holds them again."""
    if members and (held := still_held(store.view(), store.folder, members)):
        with store.transaction("urgent") as transaction:
            mark_erasing(store.folder, transaction.scratch)
            transaction.to_destroy = transaction, held


def _orphans(view: View) -> Members:
    """What another clone made from an erased record. It goes too, even if the rule has been lifted since.

    A record that was added again has the same id as its erased self, and its descendants stay.
    """
    children = graph.children(view, view.erased) - view.erased
    held = set(view.ids(graph.parents(view, children) - view.erased))
    lost = (at for at, entry in view.records(children) if not held.issuperset(entry.record["parents"]))
    return graph.with_descendants(view, Members(lost))


def reapply(transaction: Transaction) -> Erasure:
    """Apply every standing rule to all records, and erase what erasing rules cover and no hold protects."""
    rules.extend_rules(transaction, dict(rules.standing_rules(transaction)))
    erasing = rules.erasing_rules(transaction)
    erasure = plan_erasure(transaction, pending(transaction), erasing, _orphans(transaction))
    if erasing or erasure.records:
        apply_erasure(transaction, erasure, every_host=True)
    return erasure
