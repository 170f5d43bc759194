"""`prov work` and `prov sign-in`: `add` in two halves, for Slurm and other schedulers."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import click

import cas

from . import common
from .add import added_lines, commit_options, declaration_options, origin_options, part_options, reading_options
from .common import count, emit

_LONGEST_SECRET = 1024


def _worked_lines(worked: "cas.results.Worked") -> Iterator[str]:
    what = f"{count(worked.records, 'record')} from {count(worked.files, 'file')}"
    what += f", {worked.failed:,} failed" if worked.failed else ""
    yield f"Task {worked.task} of {worked.of}{' was done already' if worked.already_done else ''}: {what}"
    yield f"Next: when all tasks are done, run `prov sign-in {worked.spool}`"


@common.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--spool", required=True, type=click.Path(file_okay=False), metavar="DIR", help="Where results wait.")
@click.option("--task", type=int, metavar="I", help="This task's number, from 0.")
@click.option("--of", type=int, metavar="N", help="The number of tasks.")
@click.option("--secret", type=click.File("rb"), help="A copy of the store's `secret`, on a node without the store.")
@origin_options
@reading_options
@part_options
@common.jobs_option
def work(paths: tuple[str, ...], task: int | None, of: int | None, secret: BinaryIO | None, **options: Any) -> None:
    """Do one scheduler task's share of an add.

    Give every task the same paths and options. A task needs no key, and is safe to requeue.

    \b
    prov work /data/crawl --spool /scratch/spool --task $SLURM_ARRAY_TASK_ID --of 100
    """
    if (task is None) != (of is None):
        raise click.UsageError("--task and --of go together")
    store = secret.read(_LONGEST_SECRET) if secret else cas.Store()
    with common.progress_bar("Working", common.size) as progress:
        worked = cas.work(store, paths, task=task or 0, of=1 if of is None else of, progress=progress, **options)
    emit(worked, _worked_lines)


@common.command("sign-in")
@click.argument("spool", metavar="DIR")
@declaration_options
@commit_options
def sign_in(spool: str, jobs: int | None, ray: str | None, **options: Any) -> None:
    """Commit what the tasks of `prov work` made.

    It checks that all tasks are there and whole, makes one commit, and deletes their results.

    \b
    prov sign-in /scratch/spool --license CC-BY-4.0
    """
    store = cas.Store()
    with common.workers(jobs, ray) as pool, common.progress_bar("Checking") as progress:
        added = cas.sign_in(store, spool, jobs=pool, progress=progress, **options)
    emit(added, added_lines)
