"""Commands that freeze data and hand it to a training run."""

from collections.abc import Iterator
from typing import Any

import click

import cas

from . import common
from .common import count, emit, short


def _frozen_lines(frozen: "cas.Frozen") -> Iterator[str]:
    what = f"{count(frozen.documents, 'document')}, {common.size(frozen.bytes)}"
    yield f"[{short(frozen.commit)}] Snapshot {frozen.name}: {what}" if frozen.id else f"Would freeze {what}"
    yield from common.withheld_lines(frozen.withheld, frozen.remedies)
    if frozen.id:
        yield f"Next: run `prov export {frozen.name} -o DIR`"


@click.command()
@click.argument("name")
@click.option("--policy", default="default", metavar="default|open|raw|FILE", help="What to admit.")
@click.option("--dry-run", is_flag=True, help="Count, and commit nothing.")
@common.purpose_option
@common.dataset_option
@common.message_option
@common.jobs_options
@common.json_option
def snapshot(name: str, jobs: int | None, ray: str | None, **options: Any) -> None:
    """Freeze the documents that a policy admits."""
    store = cas.Store()
    with common.workers(jobs, ray) as pool:
        emit(cas.snapshot(store, name, jobs=pool, **options), _frozen_lines)
