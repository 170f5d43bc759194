"""`prov ls`."""

import sys

import click

import cas

from . import common


def made_by(shown: "cas.results.Shown") -> str:
    """The step that made a record, or else its kind."""
    return str(shown.step["name"]) if shown.step else shown.kind


def record_line(shown: "cas.results.Shown") -> str:
    state = shown.reasons[0] if shown.reasons else "failed" if shown.failed else "eligible"
    return f"{common.short(shown.id)}  {made_by(shown):7}  {state:15}  {shown.size:>9,}  {common.document_name(shown)}"


@common.command()
@click.argument("snapshot", required=False)
@click.option("--all", "everything", is_flag=True, help="Every record: evidence, and what steps replaced, too.")
@click.option("--where", metavar="EXPR", help="Only those for which this SQL expression is true.")
@click.option("--group", metavar="NAME", help="The documents behind a count, in place of the members.")
@click.option("-o", "--output", metavar="FILE.parquet", help="Write a table, for SQL.")
@common.dataset_option
def ls(
    snapshot: str | None, everything: bool, where: str | None, group: str | None, output: str | None, dataset: str
) -> None:
    """List the records of a dataset or a snapshot.

    With --json, each line is one object. A group is step/N/dropped, withheld/REASON or run/RUN; or, of a snapshot,
    left_out/REASON or not_in/SNAPSHOT.

    \b
    prov ls v1
    prov ls --where "domain = 'example.org' AND size > 1000"
    prov ls --group step/2/dropped
    prov ls v2 --group not_in/v1
    prov ls --all -o records.parquet
    """
    if output is not None:
        listing = cas.write_listing(
            cas.Store(), output, snapshot, dataset=dataset, all=everything, where=where, group=group
        )
        common.emit(listing, lambda _: f"Wrote {common.count(listing.records, 'record')} to {listing.file}")
        return
    records = cas.ls(cas.Store(), snapshot, dataset=dataset, all=everything, where=where, group=group)
    if common.wants_json():
        sys.stdout.writelines(common.to_json(shown) + "\n" for shown in records)
    else:
        common.say(map(record_line, records))
