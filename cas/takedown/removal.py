"""`remove` and `restore`: tombstones that add a standing rule, and commits that lift one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, takewhile

from cas.core import refs
from cas.core.encoding import Object, blob_id, encode
from cas.core.errors import InputError, RefusedError
from cas.core.ids import CommitId
from cas.core.index_keys import split_keys
from cas.core.sets import Members, by_segment, union
from cas.core.url_masking import masked_url
from cas.core.urls import split_url
from cas.core.wording import count
from cas.query.exposure import RANGES, Exposure
from cas.query.history import removal
from cas.query.matching import Match, Matched, choose_rules, in_doubt, match_request, refuse_near, rules_given
from cas.query.places import TokenRange
from cas.query.uses import remotes_of, snapshots_and_runs, uses_of
from cas.query.without_subjects import without_subject
from cas.rights import rules, selectors
from cas.rights.giving_way import giving_way
from cas.rights.reach import Reach, Traces, reach
from cas.rights.redactor import Redactor
from cas.rights.selectors import Token, token_of, tokens_of
from cas.store import documents, graph, user_config
from cas.store.acts import refuse_if_changed
from cas.store.naming import Name, names_of
from cas.store.storage.disk import unique_name
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View
from cas.takedown import receipts
from cas.takedown.case_notes import Asker, open_case
from cas.takedown.earlier_use import erased_already, uses_by
from cas.takedown.erasure import Erasure, apply_erasure, erase_again, plan_erasure

URGENT = 10_000  # records and values; a takedown with more is itself a long command, which lets smaller ones pass
_EXAMPLES = 10  # of each way in which a record is reached


@dataclass
class Removed:
    records: int
    documents: int  # the fetches and imports among the records
    reached: dict[str, int]  # records by why: hit, lineage, same_body and the others of docs/governance.md
    examples: list[Object]  # each with `id`, `kind`, `url`, `why` and `destroyed`
    values: list[Matched]
    snapshots: list[str]
    runs: list[str]
    models: list[str]
    exports: list[Object]
    exposure: list[Exposure]
    tokens: list[TokenRange]
    tokens_left_out: int  # records whose ranges `tokens` does not list
    in_place: list[str]  # input files that the store only points to
    remotes: list[str]
    contracts: int  # of grants, which a hash names
    in_doubt: bool = False  # in a dry run: a value is near a held page, so the removal would be refused
    erased: int = 0
    erased_documents: int = 0
    destroyed: dict[str, int] = field(default_factory=dict)  # of `reached`; the rest is only withheld
    held: dict[str, int] = field(default_factory=dict)  # records and contracts kept from erasure, by hold
    spared: int = 0  # bodies that stay, since a live record names them too
    commit: str | None = None  # these three are None in a dry run
    rule: str | None = None
    receipt: receipts.Receipt | None = None
    covered_by: list[str] = field(default_factory=list)  # standing rules that were given any of these values before
    seen: str | None = None  # stands for exactly this outcome; `remove` takes a dry run's
    repeated: bool = False  # that `seen` had been carried out already, and nothing more was done
    without_subject: int | None = None  # by subject: the documents of sources that name none, which were not searched


@dataclass
class Restored:
    commit: str
    rules: list[str]
    records: int  # withheld no longer
    still_removed: int  # by other rules
    erased: int  # gone for good
    documents: int = 0  # among `records`
    still_removed_documents: int = 0


@dataclass
class _Plan:
    head: CommitId
    name: str
    match: Match
    reached: Reach
    erasure: Erasure | None
    result: Removed


def _reach(view: View, match: Match, given: dict[str, tuple[refs.Rule, set[Token]]]) -> Reach:
    """What a request covers. One that repeats an erasure reuses that rule's traces, as erased records give no hits."""
    known, withheld = Traces(), Members()
    for name, (earlier, named) in given.items():
        if earlier["erase"] and named == tokens_of(earlier):
            known, withheld = known.union(Traces.of(earlier)), withheld | view.members("rule", name)
    reached = reach(view, match.selector["kind"], match.hits, known)
    return reached._replace(survivors=reached.survivors | (withheld - view.erased - reached.members))


def _refuse_shared_address(view: View, match: Match) -> None:
    """Refuse a masked URL that matches several pages, since they may be different people's."""
    for value, named in zip(match.values, match.named, strict=True):
        if len(named) > 1 and masked_url(value) == value:
            urls = (entry.record["url"] for _, entry in view.records(named & match.hits))
            if len(pages := {split_url(url)[1] for url in urls}) > 1:
                raise RefusedError(
                    f"{value} is how exports print {len(pages):,} different URLs, and nothing was erased: `prov find`"
                    " lists them. Name the one that is meant or, to erase them all, add --exact"
                )


def _digest(members: Members) -> bytes:
    """Of the members themselves, since equal bitmaps may serialise differently."""
    return blob_id(
        b"".join(b"%d %b" % (number, blob_id(of.to_array().tobytes())) for number, of in by_segment(members))
    )


def _plan(view: View, name: str, match: Match, erase: bool, erase_copies: bool) -> _Plan:
    earlier = rules_given(view, match.kind, match.values) if view.ref_names(refs.RULE) else {}
    reached = _reach(view, match, earlier)
    whys = {"hit": reached.hits, "lineage": reached.line - reached.hits, "same_body": reached.copies}
    whys |= {"survivor": reached.survivors, "merged_from": reached.merged_from, "redirect": reached.redirected}
    whys |= {"duplicate": reached.duplicates, "earlier_row": reached.earlier}
    erasure, destroyed = None, Members()
    if erase:
        doomed = reached.doomed(match.kind, erase_copies)
        erasure = plan_erasure(view, doomed, {name: match.selector}, values=match.values)
        whys["points_to_it"], destroyed = erasure.pointers - reached.members, erasure.records
        reached = reached._replace(line=reached.line | erasure.pointers)
    members = reached.members
    originals = documents.among(view, members)
    # A near page that an earlier request has dealt with leaves no doubt.
    settled = union(of for _, of in view.sets("doomed")) if erase else view.members("store", "removed")
    result = Removed(
        records=len(members),
        documents=len(originals),
        reached={why: len(of) for why, of in whys.items() if of},
        examples=[
            {"id": entry.id.hex(), "kind": entry.record["kind"], "url": entry.record.get("url"), "why": why}
            | {"destroyed": at in destroyed, **names.get(at, Name())._asdict()}
            for why, of in whys.items()
            for some in (Members(islice(half, _EXAMPLES)) for half in (of & destroyed, of - destroyed))
            for names in [names_of(view, some)]
            for at, entry in view.records(some)
        ],
        values=match.results(view, settled),
        in_place=_files_in_place(view, documents.without_evidence(view, members)),
        remotes=remotes_of(view),
        contracts=len(selectors.named_by_hash(view, [match.selector], view.blobs)),
        without_subject=without_subject(view, match.kind),
        **vars(uses_of(view, members, match.kind, match.values)),
    )
    if erasure:
        result.erased, result.spared, result.held = len(destroyed), erasure.spared, erasure.held
        result.erased_documents = len(destroyed & originals)
        result.destroyed = {why: len(of & destroyed) for why, of in whys.items() if of.intersect(destroyed)}
    result.covered_by, sets = list(earlier), [_digest(each) for each in (members, destroyed)]
    outcome = [match.selector, erase, erase_copies, result.covered_by, *sets]
    result.seen = f"{name}-{blob_id(encode(outcome)).hex()[:24]}"
    return _Plan(view.head, name, match, reached, erasure, result)


def _as_made(view: View, name: str) -> Removed:
    members, made = view.members("rule", name), removal(view, name)
    originals, uses = documents.among(view, members), uses_by(view, name, (), RANGES)
    return Removed(
        records=len(members),
        documents=len(originals),
        reached={},
        examples=[],
        values=[],
        **vars(uses),
        in_place=[],
        remotes=remotes_of(view),
        contracts=0,
        erased=len(members & view.erased),
        erased_documents=len(originals & view.erased),
        commit=made["commit"],
        rule=name,
        repeated=True,
        without_subject=without_subject(view, made["kind"]),
    )


def _files_in_place(view: View, originals: Members) -> list[str]:
    """The input files that hold these bodies in place. In one segment, either all bodies are in place or none is."""
    files: set[str] = set()
    for number, positions in by_segment(originals):
        with view.segment(number).open() as segment:
            entries = takewhile(
                lambda entry: "place" in entry.record or "body" not in entry.record, segment.entries(positions)
            )
            files.update(segment.present_place(entry)["file"] for entry in entries if "place" in entry.record)
    return sorted(files)


def _commit(transaction: Transaction, plan: _Plan, reason: str, asker: Object, erase_copies: bool) -> None:
    result, name, kind, erase = plan.result, plan.name, plan.match.selector["kind"], plan.erasure is not None
    tokens = [(token_of(transaction, kind, each.value), each) for each in result.values if each.documents or each.near]
    unmasked = selectors.own_urls(transaction, plan.match.hits) if erase and kind == "url" else None
    before = None
    if transaction.erased:
        gone = erased_already(transaction, kind, result.values)
        if gone or snapshots_and_runs(transaction, plan.reached.members) != (result.snapshots, result.runs):
            before = refs.EarlierErasures(named=gone, snapshots=result.snapshots, runs=result.runs)
    rules.add_to_sets(transaction, name, plan.reached, plan.reached.doomed(kind, erase_copies) if erase else Members())
    if plan.erasure:
        if not (apply_erasure(transaction, plan.erasure) or plan.erasure.records or plan.erasure.contracts):
            # Mark it as an erasure anyway, so that it needs the eraser's role and clears what aborted commits left.
            transaction.fields["erasure"] = transaction.put_object({"set": [], "blobs": []})
        reason = plan.erasure.redactor.text(reason, is_reason=True)
        asker = {key: plan.erasure.redactor.text(text, is_reason=key != "received") for key, text in asker.items()}
    earlier = Redactor(transaction, rules.erasing_rules(transaction), Members())
    reason = earlier.text(reason) if erase else reason
    # A digest would confirm a guess at its text, also after that is erased.
    kept = [] if erase or kind == "hash" else result.values
    rows = [(earlier.requested(each.value, kind), each.documents, each.near_documents) for each in kept]
    open_case(transaction, name, earlier.value(asker, False), rows)
    note = transaction.put_note({"reason": reason})
    rule = refs.Rule(kind=kind, erase=erase, erase_copies=erase_copies, bodies=b"", note=note)
    rule = {**rule, **plan.match.selector}
    if unmasked is not None:
        rule["unmasked"] = unmasked
    transaction.set_ref(refs.RULE / name, plan.reached.traces.stored_in(rule))
    matched = [(token, each.documents, each.near_documents) for token, each in tokens]
    facts = refs.Tombstone(records=result.records, in_place=len(result.in_place), spared=result.spared, matched=matched)
    if before:
        facts["earlier"] = before
    transaction.set_ref(refs.TOMBSTONE / name, facts)
    message = f"{'Erase' if erase else 'Remove'} by {kind}: {reason}"
    result.rule, result.commit = name, transaction.commit("remove", message).hex()


def remove(
    store: Store,
    kind: str,
    values: str | Sequence[str],
    *,
    reason: str,
    erase: bool = False,
    erase_copies: bool = False,
    exact: bool = False,
    dry_run: bool = False,
    receipt_folder: PathLike | None = None,
    requester: str | None = None,
    received: str | None = None,
    reference: str | None = None,
    seen: str | None = None,
) -> Removed:
    """Withhold what a rule covers, now and in future, and write a receipt.

    `erase` also destroys the hits and their versions, without asking; `erase_copies` destroys their copies too.
    A value that is near a held page is refused, unless `exact`. A dry run needs neither a key nor the lock.
    Given a dry run's `seen`, it does exactly what that showed or else nothing, and does it only once.
    """
    if not reason.strip():
        raise InputError("--reason is empty: say why, for the log")
    if erase_copies and not erase:
        raise InputError("--erase-copies widens an erasure: add --erase")
    if seen is not None and not re.fullmatch("[0-9a-f]{12}-[0-9a-f]{24}", seen):
        raise InputError("that is not the `seen` of a preview: preview the takedown again")
    name, asker = (seen or unique_name())[:12], Asker(requester, received, reference).checked(store.view())

    def planned(view: View) -> _Plan:
        match = match_request(view, kind, values, exact=exact)
        if erase and kind == "url" and not exact:
            _refuse_shared_address(view, match)
        plan = _plan(view, name, match, erase, erase_copies)
        plan.result.in_doubt = not exact and bool(in_doubt(kind, plan.result.values))
        return plan

    if dry_run:
        return store.reading(planned).result
    role = "eraser" if erase else "writer"
    view = store.writable_view(role, open_key=False)
    first = None if view.ref(refs.RULE / name) else store.reading(planned, view)

    def work(transaction: Transaction) -> tuple[Transaction, _Plan | None]:
        user_config.choose_signer(transaction.authority, role)
        if made := transaction.ref(refs.RULE / name):
            if (made["kind"], made["erase"]) != (kind, erase):
                raise InputError("that is the `seen` of another takedown: preview this one")
            return transaction, None
        plan = first if first and first.head == transaction.head else planned(transaction)
        if seen not in (None, plan.result.seen):
            now = count(plan.result.documents)
            raise RefusedError(
                f"the store has changed since the preview, so nothing was done: the takedown now reaches {now}"
                + (", and another one names the same" if plan.result.covered_by else ""),
                stale=True,
            )
        if plan.result.in_doubt:
            refuse_near(kind, plan.result.values)
        receipts.prepare_folder(store, receipt_folder)
        _commit(transaction, plan, reason, asker, erase_copies)
        return transaction, plan

    if first and first.result.records + len(first.match.values) > URGENT:
        view, plan = giving_way(store, work)
    else:
        with store.transaction("urgent") as transaction:
            view, plan = work(transaction)
    if plan is None:
        return store.reading(partial(_as_made, name=name), view)
    if erase:  # a request that is repeated finishes the first
        erase_again(store, union(view.members("doomed", each) for each in plan.result.covered_by) & view.erased)
    named, folder = [each.value for each in plan.result.values], receipts.prepare_folder(store, receipt_folder)
    plan.result.receipt = store.reading(lambda at: receipts.write_receipt(at, name, named, reason, folder, role), view)
    return plan.result


def _narrow(transaction: Transaction, name: str, rule: refs.Rule, lifted: set[Token]) -> None:
    """Take some values out of a rule that came from a list. What the others reach is worked out afresh."""
    kept = selectors.limited_to(rule, tokens_of(rule) - lifted)
    freed = reach(transaction, rule["kind"], selectors.hits(transaction, selectors.limited_to(rule, lifted)))
    stored = (rule["bodies"], rule.get("owned", b""), rule.get("owners", b""), rule.get("targets", b""))
    left = (set(split_keys(had)) - set(split_keys(gone)) for had, gone in zip(stored, freed.traces, strict=True))
    kept = Traces._make(b"".join(sorted(keys)) for keys in left).stored_in(kept)
    transaction.set_ref(refs.RULE / name, kept)
    released, corrections = freed.members, rules.corrections_since(transaction, name)
    for new, old in corrections:
        if old in released:
            released.add(new)
    released = graph.with_descendants(transaction, released) if corrections else released
    for group in rules.GROUPS:
        transaction.change_set(group, name, remove=released)
    rules.extend_rule(transaction, name, kept)
    rules.pass_on(transaction, corrections, [name])


def restore(
    store: Store,
    rule: str | None = None,
    *,
    kind: str | None = None,
    values: str | Sequence[str] = (),
    reason: str | None = None,
    seen: str | None = None,
) -> Restored:
    """Lift a rule, given its id or the `kind` and `values` that made it. What was erased stays erased.

    Given both, it lifts those values of that rule alone. `seen` is the commit of the last event of the rule's case
    that the caller knows: if it has been lifted or reinstated since, nothing is done.
    """

    def work(transaction: Transaction) -> Restored:
        if rule and seen:
            refuse_if_changed(transaction, refs.RULE / rule, seen, "restore", "reinstate")
        chosen, _ = choose_rules(transaction, None if kind else rule, kind, values)
        if rule and not (chosen := {name: each for name, each in chosen.items() if name.startswith(rule)}):
            raise InputError(f"the rule {rule} does not stand for that {kind}")
        narrowed = {name: len(lifted) for name, (held, lifted) in chosen.items() if lifted != tokens_of(held)}
        before = union(transaction.members("rule", name) for name in chosen)
        for name, (held, lifted) in chosen.items():
            if name in narrowed:
                _narrow(transaction, name, held, lifted)
                continue
            transaction.set_ref(refs.RULE / name, held | {"lifted": True})
            for group in rules.GROUPS:
                transaction.change_set(group, name, remove=transaction.members(group, name))
        rules.rebuild_removed(transaction)
        freed = before - union(transaction.members("rule", name) for name in chosen)
        message = f"Restore what {', '.join(chosen)} removed"
        commit = transaction.commit("restore", message, narrowed=narrowed, reason=reason or None).hex()
        live, removed = freed - transaction.erased, transaction.members("store", "removed")
        originals = documents.among(transaction, live)
        counts = (len(live - removed), len(live & removed), len(freed - live))
        return Restored(commit, list(chosen), *counts, len(originals - removed), len(originals & removed))

    return giving_way(store, work)


def reinstate(store: Store, name: str, *, seen: str | None = None) -> str:
    """Undo the lifting of a rule that withholds, or the release of a hold, given its id; returns the commit."""
    start = name

    def work(transaction: Transaction) -> str:
        found = [(kind, each) for kind in (refs.RULE, refs.HOLD) for each in transaction.ref_names(kind)]
        if len(found := [pair for pair in found if start and pair[1].startswith(start)]) != 1:
            raise InputError(f"{start!r} does not name one rule or hold: `prov rules --all` lists the rules")
        kind, name = found[0]
        if seen:
            refuse_if_changed(transaction, kind / name, seen, "restore", "release", "reinstate")
        rule, held = transaction.ref(refs.RULE / name), transaction.ref(refs.HOLD / name)
        if held and held.get("released"):
            transaction.set_ref(refs.HOLD / name, held | {"released": False})
        elif not (rule and rule.get("lifted")):
            raise RefusedError("it stands already, so nothing was changed")
        elif rule["erase"]:
            raise RefusedError("an erasure would destroy what has been added since: make a new one, with its preview")
        else:
            transaction.set_ref(refs.RULE / name, rule := rule | {"lifted": False})
            rules.extend_rule(transaction, name, rule)
            rules.pass_on(transaction, rules.corrections_since(transaction, name), [name])
        return transaction.commit("reinstate", f"Reinstate the {kind.prefix} {name}").hex()

    return giving_way(store, work)


def list_rules(store: Store, *, lifted: bool = False) -> list[Object]:
    """The standing rules, oldest first; with `lifted`, those that were lifted too."""
    view = store.view()
    return [
        {
            **removal(view, name),
            "values": len(tokens_of(rule)),
            "records": len(view.members("rule", name)),
            "erased": len(view.members("rule", name) & view.erased),
            "awaiting_erasure": len(view.members("doomed", name) - view.erased),
        }
        for name, rule in view.refs_of(refs.RULE)
        if lifted or not rule.get("lifted")
    ]
