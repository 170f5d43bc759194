"""`prov ls`."""

import sys

import click

import cas

from . import common


def record_line(shown: "cas.Shown") -> str:
    state = "eligible" if shown.eligible else shown.reasons[0]
    return f"{common.short(shown.id)}  {shown.kind:6}  {state:15}  {shown.size:>9,}  {shown.url or shown.source}"


@click.command()
@click.argument("snapshot", required=False)
@click.option("--all", "everything", is_flag=True, help="Every record: evidence, and what steps replaced, too.")
@common.dataset_option
@common.json_option
def ls(snapshot: str | None, everything: bool, dataset: str) -> None:
    """List the records of a dataset or a snapshot. With --json, each line is one object."""
    records = cas.ls(cas.Store(), snapshot, dataset=dataset, all=everything)
    if common.wants_json():
        sys.stdout.writelines(common.to_json(shown) + "\n" for shown in records)
    else:
        common.say(map(record_line, records))
