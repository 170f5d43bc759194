"""`prov add`, and the options and output that it shares with the other commands that record documents."""

from collections.abc import Iterator
from typing import Any

import click

import cas
from cas.core.names import KINDS

from . import common
from .common import count, emit, short

_SHOWN_RANGES = 10


origin_options = common.all_of(
    click.option("--source", metavar="NAME", help="Where this comes from.  [default: the corpus's name, or the kind]"),
    click.option(
        "--kind",
        type=click.Choice(KINDS, case_sensitive=False),
        help="The kind of source.  [default: from the files]",
    ),
    click.option("--collector", metavar="NAME/VERSION", help="What collected it.  [default: from the files]"),
    click.option("--agent", metavar="TOKEN", help="The collector's robots.txt token.  [default: its name]"),
    click.option("--vantage", metavar="NETWORK:COUNTRY", help="Where it was collected from, such as datacenter:DE."),
)
declaration_options = common.all_of(
    click.option("--license", metavar="SPDX", help="Declare the licence."),
    click.option("--replace-license", is_flag=True, help="Let --license replace another that was declared."),
    click.option("--grant", metavar="ID", help="The grant that authorises it."),
    click.option("--assume-allowed", is_flag=True, help="Declare that the collector honoured opt-outs."),
)
reading_options = common.all_of(
    click.option(
        "--field",
        "fields",
        multiple=True,
        metavar="NAME=COLUMN",
        callback=lambda _context, _option, given: common.pairs("--field", given),
        help="The column for text, id, url, fetched_at, license or subject.",
    ),
    click.option("--in-place", is_flag=True, help="Record digests and places, with no copy of the bodies."),
    click.option("--keep-going", is_flag=True, help="Take the good records of a damaged file, and note the rest."),
)
part_options = common.all_of(
    click.option(
        "--split",
        "splits",
        multiple=True,
        metavar="NAME",
        help="A dataset's split to add, or `all`.  [default: all but test and validation]",
    ),
    click.option(
        "--config", "configs", multiple=True, metavar="NAME", help="A dataset's config to add.  [default: all]"
    ),
)


commit_options = common.all_of(
    click.option(
        "--replace-rows", is_flag=True, help="Take rows with an earlier row's id for corrections, even in doubt."
    ),
    common.dataset_option,
    common.message_option,
    common.jobs_options,
)
add_options = common.all_of(origin_options, declaration_options, reading_options, commit_options)


def added_lines(added: "cas.results.Added") -> Iterator[str]:
    parts = [f"{count(added.added, 'record')} added" + (f" ({added.evidence:,} as evidence)" if added.evidence else "")]
    parts += [f"{added.skipped:,} already there"] if added.skipped else []
    parts += [f"{added.replaced:,} replaced"] if added.replaced else []
    parts += [f"{added.failed:,} failed"] if added.failed else []
    yield f"[{short(added.commit)}] {', '.join(parts)}"
    if added.moved:
        yield f"  {count(added.moved, 'document')} in place: now read from these files, which must stay where they are"
    for reason, number in added.refused.items():
        yield f"  {count(number, 'document')} refused: {reason}"
    for each in added.damaged[:_SHOWN_RANGES]:
        yield f"  skipped {each['file']} from {each['start']} to {each['end'] or 'the end'}: {each['cause']}"
    if len(added.damaged) > _SHOWN_RANGES:
        yield f"  and {len(added.damaged) - _SHOWN_RANGES:,} more ranges, which `prov log --json` lists"
    yield from (f"  passed over {name}: a table with no text column" for name in added.passed_over)
    yield f"Eligible: {added.eligible:,}"
    yield from common.withheld_lines(added.withheld, added.remedies)
    if added.lost:
        yield f"Its evidence of opt-outs withholds {count(added.lost, 'document')} from before"
    for loss in added.snapshots:
        yield f"  snapshot {loss.snapshot} loses {count(loss.documents, 'document')}, {common.size(loss.bytes)}"
    yield from (f"Note: {notice}" for notice in added.notices)
    if added.next:
        yield f"Next: {added.next}"


@common.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@add_options
@part_options
def add(paths: tuple[str, ...], jobs: int | None, ray: str | None, **options: Any) -> None:
    """Record web archives, datasets and folders.

    A PATH is a file, a folder, a glob, an fsspec URL, or - for standard input. Adding the same input again adds
    nothing, so a retry is safe.

    \b
    prov add crawl/*.warc.gz --source news --vantage datacenter:DE
    prov add rows.jsonl --license CC-BY-4.0 --field text=content
    """
    store = cas.Store()
    with common.workers(jobs, ray) as pool, common.progress_bar("Adding", common.size) as progress:
        added = cas.add(store, paths, jobs=pool, progress=progress, **options)
    emit(added, added_lines)
