"""Commands that freeze data and hand it to a training run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import cas

from . import common
from .common import count, emit, short

if TYPE_CHECKING:
    from cas.audit.export import Exported
    from cas.audit.pins import Pinned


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


def _exported_lines(done: "Exported") -> Iterator[str]:
    what = f"{count(done.documents, 'document')} of {done.snapshot} in {count(len(done.files), 'shard')}"
    yield f"[{short(done.commit)}] Exported {what} to {done.folder}"
    yield from common.withheld_lines(done.withheld, {})
    if done.private:
        yield "Only you can read the files, since they may hold personal data."


@click.command()
@click.argument("snapshot")
@click.option("-o", "--output", "folder", required=True, metavar="DIR", help="A new or empty folder.")
@click.option("--format", type=click.Choice(["jsonl", "parquet", "warc"]), default="jsonl", show_default=True)
@click.option("--purpose", help="Refuse unless the snapshot was made for this.")
@click.option("--run", metavar="ID", help="The training run that will read it.")
@click.option("--redistributable", is_flag=True, help="Only documents whose licence allows redistribution.")
@click.option("--shard-size", type=click.IntRange(1), metavar="DOCUMENTS", help="[default: 100,000, or 128 MiB]")
@click.option("--approved-by", metavar="NAME", help="Record who approved this export.")
@common.message_option
@common.jobs_options
@common.json_option
def export(jobs: int | None, ray: str | None, **options: Any) -> None:
    """Write a snapshot as shards, less what the gate withholds today.

    \b
    prov export v1 -o shards --format parquet --run run-7
    """
    store = cas.Store()
    with common.workers(jobs, ray) as pool, common.progress_bar("Shards") as progress:
        emit(cas.export(store, jobs=pool, progress=progress, **options), _exported_lines)


def _pinned_lines(pinned: "Pinned") -> Iterator[str]:
    yield f"[{short(pinned.commit)}] Run {pinned.run} {'is' if pinned.changed else 'was already'} pinned to {pinned.snapshot}"
    yield from (f"  {field:16} {value}" for field, value in pinned.fields.items() if value)
    yield from common.withheld_lines(pinned.withheld, {})


@click.command()
@click.argument("snapshot")
@click.option("--run", required=True, metavar="ID", help="The training run.")
@click.option("--model", metavar="NAME", help="The model that it trains.")
@click.option("--model-version", metavar="VERSION", help="That model's version.")
@click.option("--code", metavar="COMMIT", help="The commit of the training code.")
@click.option("--tokenizer", metavar="NAME", help="The tokenizer.")
@click.option("--weights", metavar="PATH|DIGEST", help="A file or folder to hash, sha256:HEX or blake3:HEX.")
@click.option("--weights-license", metavar="NAME", help="The weights' licence, which is not the data's.")
@click.option("--amend", is_flag=True, help="Correct a field. The history keeps the earlier value.")
@common.message_option
@common.json_option
def pin(**options: Any) -> None:
    """Record which snapshot a training run used.

    \b
    prov pin v1 --run run-7 --model small --code 4f2a91c
    prov pin v1 --run run-7 --weights checkpoints/final
    """
    emit(cas.pin(cas.Store(), **options), _pinned_lines)
