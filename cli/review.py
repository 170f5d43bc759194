"""`prov review` and `prov link`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import cas

from . import common
from .common import count, emit, say, short

_KEYS = "[a]pprove, [r]eject, [A]pprove or [R]eject the whole domain, [s]kip, [q]uit"


def _item_lines(item: "cas.results.Queued") -> Iterator[str]:
    yield f"{short(item.id)}  {', '.join(item.kinds)}  {common.document_name(item)}"
    yield f"    {item.preview}"


def _queue_lines(queue: "cas.results.Queue") -> Iterator[str]:
    for item in queue.items:
        yield from _item_lines(item)
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in queue.pending.items() if number)
    yield f"Pending: {count(queue.total, 'document')} ({kinds})" if queue.total else "Nothing awaits review."
    if queue.next:
        yield f"For the next page, add --after {short(queue.next)}"
    if queue.total:
        yield "Decide with `prov review --approve ID...` or `--reject ID...`, or give --domain in place of ids."


def _decided_line(done: "cas.results.Reviewed") -> str:
    earlier = done.earlier and f"{done.earlier.decision} by {done.earlier.by} in {short(done.earlier.commit)}"
    if done.commit is None:
        return f"Nothing to decide: already {earlier}." if earlier else "Nothing to decide."
    line = f"[{short(done.commit)}] {done.decision.title()} {count(done.documents, 'document')}"
    return f"{line}, overruling what was {earlier}" if earlier else line


def _work(store: "cas.Store", domain: str | None, after: str | None, note: str | None, **scope: Any) -> None:
    """Each answer is committed at once, so quitting loses nothing."""
    while (queue := cas.review_queue(store, domain=domain, after=after, limit=1, **scope)).items:
        item = queue.items[0]
        seen = item.domain and cas.review_queue(store, domain=item.domain, limit=0, **scope).seen
        say(["", *_item_lines(item)])
        keys = click.Choice(list("arARsq" if item.domain else "arsq"))
        answer = click.prompt(f"{queue.total:,} pending. {_KEYS}", type=keys, show_choices=False)
        if answer == "q":
            return
        if answer != "s":
            decision = "approve" if answer in "aA" else "reject"
            which: dict[str, Any] = {"domain": item.domain, "seen": seen} if answer.isupper() else {"records": item.id}
            try:
                say(_decided_line(cas.review(store, decision, note=note, overrule=False, **which, **scope)))
            except cas.RefusedError as refusal:  # a colleague was quicker
                say(str(refusal), err=True)
        after = item.id
    say(f"End of the queue; {queue.total:,} skipped." if queue.total else "Nothing awaits review.")


@common.command()
@click.argument("ids", metavar="[ID...]", nargs=-1)
@click.option("--approve", is_flag=True, help="Approve the ids, or all that is pending of --domain and --kind.")
@click.option("--reject", is_flag=True, help="Reject them.")
@click.option("--kind", help="Only copyright, sensitive or sample.")
@click.option("--domain", help="Only this domain and its subdomains.")
@click.option("-m", "--note", help="Why, for the log.")
@click.option("--list", "listing", is_flag=True, help="List the queue, also on a terminal.")
@click.option("--after", metavar="ID", help="Start after this document.")
@click.option("-n", "--limit", type=click.IntRange(0), default=20, show_default=True, help="Documents to list.")
@common.dataset_option
def review(
    ids: tuple[str, ...],
    approve: bool,
    reject: bool,
    note: str | None,
    listing: bool,
    after: str | None,
    limit: int,
    **scope: Any,
) -> None:
    """Approve or reject the documents that await review.

    On a terminal it shows them one by one, with identifiers masked. Otherwise it lists them.

    \b
    prov review --kind copyright
    prov review --approve 3f2a9c1b
    prov review --reject --domain example.org -m "No permission"
    """
    if (approve and reject) or (ids and not (approve or reject)):
        raise click.UsageError("give either --approve or --reject")
    store = cas.Store()
    if approve or reject:
        emit(cas.review(store, "approve" if approve else "reject", records=ids, note=note, **scope), _decided_line)
    elif listing or common.wants_json() or not (sys.stdin.isatty() and sys.stdout.isatty()):
        emit(cas.review_queue(store, after=after, limit=limit, **scope), _queue_lines)
    else:
        _work(store, after=after, note=note, **scope)


def _linked_lines(linked: "cas.results.Linked") -> Iterator[str]:
    for match in linked.matches:
        yield f"{short(match['document'])}  fits only row {match['row']:,}, by {', '.join(match['fields'])}"
    yield (
        f"[{short(linked.commit)}] {linked.singled_out:,} of {count(linked.documents, 'document')} could be tied to"
        f" one of the table's {count(linked.rows, 'row')}"
    )
    if linked.matches:
        yield "Withhold one with `prov remove --record ID --reason TEXT`."


@common.command()
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--snapshot", metavar="NAME", help="Test this snapshot, and not a dataset.")
@common.dataset_option
@common.purpose_option
@common.jobs_options
def link(table: Path, jobs: int | None, ray: str | None, **options: Any) -> None:
    """Test who could be singled out by someone who holds a table of people.

    TABLE is CSV, TSV, JSONL or Parquet, with columns such as birth_date, postcode, sex and occupation. It is not
    stored; the counts are. The exit status is 1 if anyone is singled out.

    \b
    prov link voters.csv --snapshot v1
    """
    with common.workers(jobs, ray) as pool:
        linked = cas.link(cas.Store(), table, jobs=pool, **options)
    emit(linked, _linked_lines, ok=linked.ok)
