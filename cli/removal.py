"""`prov remove`, `restore`, `rules`, `receipt`, `hold` and `gc`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, BinaryIO

import click

import cas
from cas.core.wording import unsearched_line

from . import common
from .common import count, emit, say, short
from .find import exact_option, selected, selector_options, unsearched_lines, use_lines, value_lines

_WHY = {
    "hit": "match the rule",
    "lineage": "were made from a match, or are what its text came from",
    "same_body": "are copies of the whole of a match",
    "survivor": "stand for a match after dedup",
    "duplicate": "were dropped as its duplicates",
    "earlier_row": "were replaced by a match",
    "merged_from": "were merged into the text that a match is a piece of",
    "redirect": "are where a match redirects to",
    "points_to_it": "are redirects or revisits that name an erased URL",
}
_yes_option = click.option("-y", "--yes", is_flag=True, help="Erase without asking.")
_dry_run_option = click.option("-n", "--dry-run", is_flag=True, help="Show what would happen, and change nothing.")


def _confirm(preview: Callable[[], Iterable[str]]) -> None:
    if not sys.stdin.isatty():
        raise cas.RefusedError("an erasure cannot be undone, and there is no terminal to ask on: add --yes")
    say(preview(), err=True)
    if not click.confirm("This cannot be undone. Erase?", err=True):
        raise cas.RefusedError("nothing was removed or erased")


def _held_lines(held: Mapping[str, int], *, expired: bool = False) -> Iterator[str]:
    for name, number in held.items():
        yield f"Hold {name} keeps {count(number, 'record')} from erasure, withheld but still stored."
        yield f"  To finish: prov hold --release {name} && prov gc{' --erase-expired' * expired}"


def _reached_lines(removed: "cas.results.Removed", counts: Mapping[str, int], *, destroyed: bool) -> Iterator[str]:
    for why, number in counts.items():
        yield f"  {number:>7,}  {_WHY[why]}"
        for each in () if removed.commit else removed.examples:
            if (each["why"], each["destroyed"]) == (why, destroyed):
                yield f"           {short(each['id'])} {each['kind']:6} {common.document_name(each)}"


def _removed_lines(removed: "cas.results.Removed") -> Iterator[str]:
    done = removed.commit is not None
    yield from value_lines(removed.values)
    yield from unsearched_lines(removed.without_subject)
    start = f"[{short(removed.commit)}] Rule {removed.rule} removed" if done else "Would remove"
    yield f"{start} {count(removed.records, 'record')} ({count(removed.documents, 'document')})"
    if removed.contracts:
        yield f"  and {count(removed.contracts, 'contract')} of a grant"
    elif not removed.records:
        yield "Nothing matches today. The rule holds for whatever comes later."
    if removed.erased:
        erased = f"{count(removed.erased, 'record')} ({count(removed.erased_documents)})"
        yield f"{'Erased' if done else 'Would erase'}: {erased}"
        yield from _reached_lines(removed, removed.destroyed, destroyed=True)
    if withheld := Counter(removed.reached) - Counter(removed.destroyed):
        if removed.erased:
            yield f"{'Only withheld' if done else 'Would only withhold'}: {count(withheld.total(), 'record')}"
        yield from _reached_lines(removed, withheld, destroyed=False)
    yield from _held_lines(removed.held)
    if removed.spared:
        yield f"Spared: the bodies of {count(removed.spared, 'record')}, since records that stay have them too"
        if not removed.held and withheld.keys() & {"same_body", "survivor", "duplicate", "earlier_row", "merged_from"}:
            yield "  To destroy those too, run the command with --erase-copies."
    yield from use_lines(removed)
    yield from (f"Still in the input that was added in place: {path}" for path in removed.in_place)
    yield from (f"Still at the remote until `prov push`: {url}" for url in removed.remotes)
    if removed.in_doubt:
        yield "This would be refused, since a value is near what is held: name that too, or add --exact."
    if removed.receipt:
        yield from _receipt_lines(removed.receipt)
        if removed.covered_by:
            yield f"Earlier rules that name the same: {', '.join(removed.covered_by)}"
        yield f"What remains to do, and the reply to send: prov case {removed.rule}"


def _receipt_lines(made: "cas.results.Receipt") -> Iterator[str]:
    yield f"Your receipt:    {made.page}"
    yield f"Signed receipt:  {made.signed}"


@common.command()
@selector_options
@exact_option
@click.option("--reason", required=True, help="Why, for the log and the receipt.")
@click.option("--requester", metavar="TEXT", help="Who asked, with their address.")
@click.option("--received", metavar="DAY", help="When the request came, as YEAR-MM-DD.")
@click.option("--reference", metavar="TEXT", help="The request's reference, for the reply.")
@click.option("--erase", is_flag=True, help="Also destroy the records and their bodies, for good.")
@click.option("--erase-copies", is_flag=True, help="With --erase: also destroy copies that came from elsewhere.")
@click.option("--receipts", metavar="DIR", help="Where the receipt goes.  [default: receipts/, beside your keys]")
@_dry_run_option
@_yes_option
def remove(
    reason: str,
    erase: bool,
    erase_copies: bool,
    exact: bool,
    receipts: str | None,
    dry_run: bool,
    yes: bool,
    **options: Any,
) -> None:
    """Take documents out, now and in future, and write a receipt.

    The rule also holds for later adds, for fetches, and for exports of older snapshots.

    \b
    prov remove --domain example.org --reason "publisher's letter" --dry-run
    prov remove --subject user-1842 --reason "erasure request 77" --erase
    prov remove --list url urls.txt --reason "court order"
    """
    asked = {name: options.pop(name) for name in ("requester", "received", "reference")}
    if not (chosen := selected(options)):
        raise click.UsageError("say what to remove with one option, such as --url, --domain or --subject")
    store = cas.Store()
    call = partial(cas.remove, store, *chosen, reason=reason, erase=erase, erase_copies=erase_copies, exact=exact)
    call = partial(call, **asked)
    if erase and not (yes or dry_run):
        if (preview := call(dry_run=True)).in_doubt:
            from cas.query.matching import refuse_near

            refuse_near(chosen[0], preview.values)
        _confirm(lambda: _removed_lines(preview))
        call = partial(call, seen=preview.seen)
    emit(call(dry_run=dry_run, receipt_folder=receipts), _removed_lines)


def _restored_lines(restored: "cas.results.Restored") -> Iterator[str]:
    yield f"[{short(restored.commit)}] {count(restored.records, 'record')} restored from {', '.join(restored.rules)}"
    if restored.still_removed:
        yield f"Still removed by other rules: {restored.still_removed:,}"
    if restored.erased:
        yield f"Erased, and so gone for good: {restored.erased:,}"


@common.command()
@click.argument("rule", required=False)
@selector_options
@click.option("--reason", help="Why, for the log.")
@click.option("--undo", is_flag=True, help="Reinstate a rule that was lifted, or a hold that was released.")
def restore(rule: str | None, reason: str | None, undo: bool, **options: Any) -> None:
    """Lift a removal rule.

    Name the rule by its id, or by the value that made it. The other values of a rule from a list stand.

    \b
    prov restore 3f2a9c
    prov restore --domain example.org
    """
    kind, values = selected(options) or (None, [])
    if not undo:
        emit(cas.restore(cas.Store(), rule, kind=kind, values=values, reason=reason), _restored_lines)
    elif rule and not (kind or reason):
        emit({"commit": cas.reinstate(cas.Store(), rule)}, lambda made: f"[{short(made['commit'])}] Reinstated {rule}")
    else:
        raise click.UsageError("give --undo the id of a rule or a hold, and nothing else")


def _rule_lines(listed: list[dict[str, Any]]) -> Iterator[str]:
    for rule in listed:
        state = "lifted" if rule["lifted"] else "erases" if rule["erase"] else "withholds"
        waiting = f", {rule['awaiting_erasure']:,} awaiting erasure" if rule["awaiting_erasure"] else ""
        yield (
            f"{rule['rule']}  {rule['time'][:10]}  {rule['kind']:7}  {state:9}"
            f"  {count(rule['records'], 'record')}{waiting}  {rule['author']}: {rule['reason']}"
        )
    if not listed:
        yield "There are no removal rules."


@common.command()
@click.option("--all", "lifted", is_flag=True, help="Include lifted rules.")
def rules(lifted: bool) -> None:
    """List the removal rules.

    `prov case RULE` shows one in full, and `prov find` names the rules that cover a value.

    \b
    prov rules --all
    """
    listed = cas.list_rules(cas.Store(), lifted=lifted)
    emit({"rules": listed}, lambda _: _rule_lines(listed))


def _checked_lines(stated: dict[str, Any]) -> Iterator[str]:
    yield f"The receipt is signed by {short(stated['signer'])}, a key of the store that you trust. It states:"
    yield from (
        f"  {key}: {value if isinstance(value, str) else common.to_json(value)}"
        for key, value in stated.items()
        if key not in ("ok", "signer")
    )


@common.command()
@click.argument("rule", required=False)
@selector_options
@click.option("-o", "--output", metavar="DIR", help="Where it goes.  [default: receipts/, beside your keys]")
@click.option("--check", type=click.File("rb"), metavar="FILE", help="Check a signed receipt; this needs no store.")
@click.option("--trust", metavar="FINGERPRINT", help="With --check: the root key.  [default: those you trust]")
def receipt(rule: str | None, output: str | None, check: BinaryIO | None, trust: str | None, **options: Any) -> None:
    """Issue a removal's receipt again, or check one.

    \b
    prov receipt --subject user-1842 -o outbox
    prov receipt --check receipt-3f2a9c.cose --trust FINGERPRINT
    """
    from cas.takedown.receipts import MAX_RECEIPT

    kind, values = selected(options) or (None, [])
    if check:
        emit({**cas.verify_receipt(check.read(MAX_RECEIPT + 1), trust), "ok": True}, _checked_lines)
    else:
        emit(cas.receipt(cas.Store(), rule, kind=kind, values=values, folder=output), _receipt_lines)


def _hold_line(held: "cas.results.Hold") -> str:
    return f"{held.hold}  {held.time[:10]}  {held.kind:8}  {count(held.records, 'record')}  {held.reason}"


@common.command()
@selector_options
@exact_option
@click.option("--snapshot", multiple=True, metavar="NAME", help="The members of a snapshot.")
@click.option("--reason", help="Why, for the log.")
@click.option("--release", metavar="HOLD", help="End this hold.")
def hold(reason: str | None, release: str | None, exact: bool, **options: Any) -> None:
    """Protect data from erasure, or list the holds.

    A removal still withholds what is held. After a release, `prov gc` finishes the erasures that waited.

    \b
    prov hold --snapshot v1 --reason "case 2027-14"
    prov hold --release 9c41d0
    """
    store, chosen = cas.Store(), selected(options)
    if release is not None and not chosen:
        then = "`prov gc` finishes waiting erasures; for what is past its retention, add --erase-expired."
        emit(cas.release(store, release), lambda held: f"Released {held.hold}. {then}")
    elif chosen and reason and release is None:
        made = cas.hold(store, *chosen, reason=reason, exact=exact)
        scope = [unsearched_line(0)] * (chosen[0] == "subject")
        emit(made, lambda _: [*value_lines(made.values), *scope, f"Holding: {_hold_line(made)}"])
    elif chosen or reason:
        raise click.UsageError("give what to hold together with --reason, or --release alone")
    else:
        holds = cas.list_holds(store)
        emit({"holds": holds}, lambda _: list(map(_hold_line, holds)) or "There are no holds.")


def _collected_lines(collected: "cas.results.Collected", dry_run: bool, erase_expired: bool) -> Iterator[str]:
    yield (
        f"{'Would clear' if dry_run else 'Cleared'} {count(collected.files, 'unreferenced file')}"
        f" ({common.size(collected.bytes)})"
    )
    for each in collected.expired:
        yield (
            f"Past a retention of {count(each['retention_days'], 'day')}:"
            f" {count(each['records'], 'record')} of the {each['kind']} {each['name']}"
        )
    if collected.expired and not erase_expired:
        yield "  They are withheld; `prov gc --erase-expired` destroys them."
    if collected.erased or collected.notes:
        yield (
            f"{'Would erase' if dry_run else 'Erased'} {count(collected.erased, 'record')},"
            f" and their traces in {count(collected.notes, 'note')}"
        )
    yield from _held_lines(collected.held, expired=erase_expired and bool(collected.expired))


@common.command()
@click.option("--erase-expired", is_flag=True, help="Destroy what is past its retention.")
@_dry_run_option
@_yes_option
def gc(erase_expired: bool, dry_run: bool, yes: bool) -> None:
    """Clear leftovers, finish erasures, and list what is past its retention.

    \b
    prov gc
    prov gc --erase-expired
    """
    call = partial(cas.gc, cas.Store(), erase_expired=erase_expired)
    if erase_expired and not (yes or dry_run):
        _confirm(lambda: _collected_lines(call(dry_run=True), True, True))
    emit(call(dry_run=dry_run), lambda collected: _collected_lines(collected, dry_run, erase_expired))
