"""`remove` and `restore`: tombstones that add a standing rule, and commits that lift one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from cas.audit import receipts
from cas.audit.history import removal
from cas.audit.uses import remotes_of, uses_of
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.keys import split_keys
from cas.core.sets import Members, by_segment, union
from cas.rights import rules
from cas.store import graph, home
from cas.store.files import unique_name
from cas.store.runs import distinct_keys
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View

if TYPE_CHECKING:
    from cas.audit.erasure import Erasure

_EXAMPLES = 10  # of each way in which a record is reached


@dataclass
class Removed:
    records: int
    documents: int  # the fetches and imports among the records
    reached: dict[str, int]  # the records by why: hit, lineage, same_body, survivor, points_to_it
    examples: list[Object]  # each with `id`, `kind`, `url` and `why`
    snapshots: list[str]
    runs: list[str]
    models: list[str]
    exports: list[Object]
    in_place: list[str]  # input files that the store only points to
    remotes: list[str]
    contracts: int  # of grants, which a hash names
    erased: int = 0
    held: dict[str, int] = field(default_factory=dict)  # records and contracts kept from erasure, by hold
    spared: int = 0  # bodies that stay, since a live record names them too
    commit: str | None = None  # these three are None in a dry run
    rule: str | None = None
    receipt: receipts.Receipt | None = None


@dataclass
class Restored:
    commit: str
    rules: list[str]
    records: int  # withheld no longer
    still_removed: int  # by other rules
    erased: int  # gone for good


@dataclass
class _Plan:
    rule: Object
    members: Members
    doomed: Members
    erasure: "Erasure | None"
    result: Removed


def _with_earlier(view: View, rule: Object, reach: rules.Reach, erase_copies: bool) -> rules.Reach:
    """Erased records are no hits, so a request that is made again takes their copies from the earlier rule."""
    for name, earlier in rules.standing_rules(view):
        if earlier["erase"] and earlier["kind"] == rule["kind"] and rules.values_of(earlier) <= rules.values_of(rule):
            bodies = distinct_keys([reach.bodies, earlier["bodies"]])
            copies = view.members("rule", name) - view.erased - reach.members
            copies = rules.whole_line(view, copies) - view.erased if erase_copies else copies
            reach = reach._replace(bodies=bodies, copies=reach.copies | (copies - reach.members))
    return reach


def _plan(view: View, kind: str, values: Sequence[str], erase: bool, erase_copies: bool) -> _Plan:
    rule = rules.make_rule(view, kind, values)
    erase_copies = erase and (erase_copies or kind in ("hash", "subject"))
    reach = rules.reach(view, kind, rules.hits(view, rule), erase_copies=erase_copies)
    reach = _with_earlier(view, rule, reach, erase_copies)
    rule |= {"bodies": reach.bodies, "erase": erase, "erase_copies": erase_copies}
    members = reach.members
    whys = {"hit": reach.hits, "lineage": reach.line - reach.hits, "same_body": reach.copies}
    whys["survivor"] = reach.survivors
    doomed, erasure = Members(), None
    if erase:
        from cas.audit.erasure import plan_erasure

        doomed = members if erase_copies else reach.line
        erasure = plan_erasure(view, doomed, [rule])
        whys["points_to_it"] = erasure.pointers - members
        members, doomed = members | erasure.pointers, doomed | erasure.pointers
    originals = members - graph.derived(view)
    result = Removed(
        records=len(members),
        documents=len(originals - view.found("role")),
        reached={why: len(of) for why, of in whys.items() if of},
        examples=[
            {"id": entry.id.hex(), "kind": entry.record["kind"], "url": entry.record.get("url"), "why": why}
            for why, of in whys.items()
            for _, entry in view.records(Members(islice(of, _EXAMPLES)))
        ],
        in_place=_files_in_place(view, originals),
        remotes=remotes_of(view),
        contracts=len(rules.named_by_hash(view, [rule], view.blobs)),
        **vars(uses_of(view, members)),
    )
    if erasure:
        result.erased, result.spared = len(erasure.records), erasure.spared
        result.held = erasure.held
    return _Plan(rule, members, doomed, erasure, result)


def _files_in_place(view: View, originals: Members) -> list[str]:
    """A segment comes from one add, so its first document tells whether the rest lie in place."""
    files: set[str] = set()
    for number, positions in by_segment(originals - view.found("role")):
        with view.segment(number).open() as segment:
            entries = takewhile(
                lambda entry: "place" in entry.record or "body" not in entry.record, segment.entries(positions)
            )
            files.update(entry.record["place"]["file"] for entry in entries if "place" in entry.record)
    return sorted(files)


def _commit(transaction: Transaction, plan: _Plan, reason: str) -> None:
    result, name = plan.result, unique_name()[:12]
    if plan.erasure:
        from cas.audit.erasure import carry_out, erasing_rules
        from cas.audit.redaction import Redactor

        transaction.change_set("doomed", name, add=plan.doomed)
        if not (carry_out(transaction, plan.erasure) or plan.erasure.records or plan.erasure.contracts):
            # Even so it is an erasure: it takes the eraser's role, and destroys what aborted commits left.
            transaction.fields["erasure"] = transaction.put_object({"set": [], "blobs": []})
        reason = plan.erasure.redactor.text(reason, about_it=True)
        reason = Redactor(transaction, erasing_rules(transaction), Members()).text(reason)
    transaction.set_ref(f"rule/{name}", {**plan.rule, "note": transaction.put_note({"reason": reason})})
    facts = {"records": result.records, "in_place": len(result.in_place), "spared": result.spared}
    transaction.set_ref(f"tombstone/{name}", facts)
    rules.withhold(transaction, name, plan.members)
    message = f"{'Erase' if plan.erasure else 'Remove'} by {plan.rule['kind']}: {reason}"
    result.rule, result.commit = name, transaction.commit("remove", message).hex()


def remove(
    store: Store,
    kind: str,
    values: str | Sequence[str],
    *,
    reason: str,
    erase: bool = False,
    erase_copies: bool = False,
    dry_run: bool = False,
    receipt_folder: PathLike | None = None,
) -> Removed:
    """Withhold what a rule covers, now and in future, and write a receipt.

    `erase` also destroys the hits and their line, without asking; `erase_copies` adds what was reached sideways.
    A dry run needs neither a key nor the lock.
    """
    if not reason.strip():
        raise InputError("--reason is empty: say why, for the log")
    if erase_copies and not erase:
        raise InputError("--erase-copies widens an erasure: add --erase")
    values = [values] if isinstance(values, str) else list(values)
    if dry_run:
        return _plan(store.view(), kind, values, erase, erase_copies).result
    with store.transaction() as transaction:
        role = "eraser" if erase else "writer"
        home.choose_signer(transaction.authority, role)
        plan = _plan(transaction, kind, values, erase, erase_copies)
        folder = receipts.prepare_folder(store, receipt_folder)
        _commit(transaction, plan, reason)
        assert plan.result.rule
        plan.result.receipt = receipts.write_receipt(transaction, plan.result.rule, values, reason, folder, role)
    return plan.result


def _narrow(transaction: Transaction, name: str, rule: Object, lifted: Object) -> None:
    """Take some values out of a rule that came from a list; the others stand."""
    kept = rules.without(rule, lifted)
    freed = rules.reach(transaction, rule["kind"], rules.hits(transaction, lifted), erase_copies=rule["erase_copies"])
    kept["bodies"] = b"".join(sorted(set(split_keys(rule["bodies"])) - set(split_keys(freed.bodies))))
    transaction.set_ref(f"rule/{name}", kept)
    for group in ("rule", "doomed"):
        transaction.change_set(group, name, remove=freed.members)
    rules.extend_rule(transaction, name, kept, transaction.everything())


def restore(
    store: Store, rule: str | None = None, *, kind: str | None = None, values: str | Sequence[str] = ()
) -> Restored:
    """Lift a rule, given its id or the `kind` and `values` that made it. What was erased stays erased."""
    with store.transaction() as transaction:
        chosen, wanted = rules.choose_rules(transaction, rule, kind, [values] if isinstance(values, str) else values)
        before = union(transaction.members("rule", name) for name in chosen)
        for name, held in chosen.items():
            if wanted and not rules.values_of(held) <= rules.values_of(wanted):
                _narrow(transaction, name, held, wanted)
                continue
            transaction.set_ref(f"rule/{name}", {**held, "lifted": True})
            for group in ("rule", "doomed"):
                transaction.change_set(group, name, remove=transaction.members(group, name))
        rules.recount(transaction)
        freed = before - union(transaction.members("rule", name) for name in chosen)
        live, removed = freed - transaction.erased, transaction.members("store", "removed")
        commit = transaction.commit("restore", f"Restore what {', '.join(chosen)} removed").hex()
    return Restored(commit, list(chosen), len(live - removed), len(live & removed), len(freed - live))


def list_rules(store: Store, *, lifted: bool = False) -> list[Object]:
    """The standing rules, oldest first; with `lifted`, those that were lifted too."""
    view = store.view()
    return [
        {
            **removal(view, name),
            "values": len(rules.values_of(rule)),
            "records": len(view.members("rule", name)),
            "erased": len(view.members("rule", name) & view.erased),
            "awaiting_erasure": len(view.members("doomed", name) - view.erased),
        }
        for name in view.ref_names("rule")
        if (rule := view.ref(f"rule/{name}")) and (lifted or not rule.get("lifted"))
    ]
