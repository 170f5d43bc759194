"""Commands that record a training run: its order, its steps and its weights."""

from collections.abc import Iterator
from typing import Any

import click

import cas

from . import common
from .common import count, emit, short
from .training import split_option

_resume_option = click.option(
    "--resume", type=(str, int), metavar="RUN STEP", help="The run and step whose weights this one goes on from."
)


def _planned_lines(planned: "cas.results.Planned") -> Iterator[str]:
    state, length = "is" if planned.changed else "was already", planned.sequence_length
    what = f"{count(planned.documents)} of {planned.snapshot}"
    yield f"[{short(planned.commit)}] Run {planned.run} {state} planned: {what}"
    batch = (
        count(planned.batch_size, "sequence") + f" of {length:,} tokens" if length else count(planned.batch_size, "row")
    )
    yield f"  steps {planned.first_step:,} to {planned.last_step:,}, each {batch}"
    yield from (f"  {name}: {count(steps, 'step')}" for name, steps in planned.held_out.items())
    yield from common.withheld_lines(planned.withheld, {})
    yield from (f"Warning: {warning}" for warning in planned.warnings)


@common.command()
@click.argument("snapshot")
@click.option("--run", required=True, metavar="ID", help="The training run.")
@click.option("--batch-size", type=int, metavar="N", help="Sequences or rows in a step, over all ranks.")
@click.option("--sequence-length", type=int, metavar="TOKENS", help="Pack the documents.  [default: give rows]")
@click.option("--tokenizer", metavar="FILE", help="A tokenizer.json, which the store keeps for the ranks.")
@click.option("--eos", metavar="TOKEN", help="The token that ends each document.")
@click.option("--seed", type=int, help="Of the shuffle.  [default: 0]")
@click.option("--epochs", type=float, help="Passes over the snapshot, each shuffled anew.  [default: 1]")
@split_option
@_resume_option
@click.option("--purpose", help="Refuse unless the snapshot was made for this.")
@common.message_option
@common.jobs_options
def plan(jobs: int | None, ray: str | None, **options: Any) -> None:
    """Sign what each step of a run will be given by RunReader.

    \b
    prov plan v1 --run run-7 --batch-size 512 --sequence-length 2048 --tokenizer tokenizer.json --eos "</s>"
    prov plan v1 --run run-8 --resume run-7 41000
    """
    store = cas.Store()
    with common.workers(jobs, ray) as pool, common.progress_bar("Counting tokens") as progress:
        emit(cas.plan(store, jobs=pool, progress=progress, **options), _planned_lines)


def _pinned_lines(pinned: "cas.results.Pinned") -> Iterator[str]:
    state = "is" if pinned.changed else "was already"
    yield f"[{short(pinned.commit)}] Run {pinned.run} {state} pinned to {pinned.snapshot}"
    yield from (f"  {field:16} {value}" for field, value in pinned.fields.items() if value)
    if pinned.step is not None:
        yield f"  {f'step {pinned.step:,}':16} {pinned.step_weights or 'no weights'}"
    if pinned.megatron_files:
        files = count(len(pinned.megatron_files), "token file")
        yield f"  Its order is known up to step {pinned.last_step:,}, over {files}, such as {pinned.megatron_files[0]}"
    yield from common.withheld_lines(pinned.withheld, {})


@common.command()
@click.argument("snapshot")
@click.option("--run", required=True, metavar="ID", help="The training run.")
@click.option("--model", metavar="NAME", help="The model that it trains.")
@click.option("--model-version", metavar="VERSION", help="That model's version.")
@click.option("--code", metavar="COMMIT", help="The commit of the training code.")
@click.option("--tokenizer", metavar="NAME", help="The tokenizer.")
@click.option("--weights", metavar="PATH|DIGEST", help="A file or folder to hash, sha256:HEX or blake3:HEX.")
@click.option("--weights-license", metavar="NAME", help="The weights' licence, which is not the data's.")
@click.option("--step", type=int, metavar="N", help="The run has taken N steps; --weights are those saved then.")
@click.option("--megatron-cache", metavar="DIR", help="The run's --data-cache-path, from which its order is read.")
@click.option("--batch-size", type=int, metavar="N", help="That Megatron run's global batch size.")
@_resume_option
@click.option("--amend", is_flag=True, help="Correct a field. The history keeps the earlier value.")
@common.message_option
def pin(**options: Any) -> None:
    """Record a training run's snapshot, its saved weights and its order.

    \b
    prov pin v1 --run run-7 --model small --code 4f2a91c
    prov pin v1 --run run-7 --weights checkpoints/final
    prov pin v1 --run run-7 --step 41000 --weights checkpoints/iter_0041000
    prov pin v1 --run run-7 --megatron-cache cache --batch-size 512
    """
    emit(cas.pin(cas.Store(), **options), _pinned_lines)
