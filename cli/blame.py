"""From tokens back to documents."""

from collections.abc import Iterator
from typing import Any

import click

import cas

from . import common
from .common import count, emit, short


def _described(each: "cas.results.BlamedDocument") -> str:
    now = f"  [now withheld: {', '.join(each.reasons)}]" if each.reasons else ""
    what = f"{each.url or '-'}  {each.source}  {each.license or 'no licence'}{now}"
    return f"{short(each.id)}  {'[erased]' if each.erased else what}"


def _step_lines(blamed: "cas.results.BlamedStep") -> Iterator[str]:
    distinct = len({each.id for each in blamed.documents})
    again = ", listed once for each time that it is read" * (distinct < len(blamed.documents))
    yield f"Step {blamed.step:,} of the run {blamed.run}: {count(distinct)}{again}"
    if blamed.read is None or blamed.read < blamed.step:
        yield "This is what was planned: nothing on record shows that the run got so far."
    for title, documents in ((f"{'sequences':>13} {'tokens':>8}", blamed.documents), ("Left out:", blamed.withheld)):
        yield from [title] if documents else []
        for each in documents:
            first, last = each.sequences[0], each.sequences[-1]
            between = "-" if last - first < len(each.sequences) else "," if len(each.sequences) == 2 else ",..,"
            rows = f"{first}{between}{last}" if last > first else first
            doubt = "  [it may have been left out]" if each.reasons and not (each.file or each.certain) else ""
            yield f"{rows:>13} {each.tokens:8,}  {_described(each)}{doubt if documents is blamed.documents else ''}"


def _blamed_lines(blamed: "cas.results.Blamed") -> Iterator[str]:
    yield f"{count(len(blamed.documents), 'document')} of {blamed.snapshot}, in export {blamed.export}"
    for each in blamed.documents:
        yield f"  {f'{each.start}:{each.end}':>21}  {_described(each)}"


@common.command()
@click.argument("file", required=False)
@click.option("--tokens", metavar="A:B", help="From token A up to, but not including, B.  [default: all]")
@click.option("--export", metavar="ID", help="The export that wrote FILE, if the file is not at hand.")
@click.option("--run", metavar="ID", help="A training run, instead of FILE.")
@click.option("--step", type=int, metavar="N", help="One of its steps, which count from 1.")
def blame(run: str | None, step: int | None, **options: Any) -> None:
    """Name the documents behind some tokens, or in a step of a run.

    \b
    prov blame tokens/train-00000-of-00004.bin --tokens 4096:8192
    prov blame --run run-7 --step 41200
    """
    if options["file"] is not None and run is None and step is None:
        emit(cas.blame(cas.Store(), **options), _blamed_lines)
    elif run is not None and step is not None and all(each is None for each in options.values()):
        emit(cas.blame_step(cas.Store(), run, step), _step_lines)
    else:
        raise click.UsageError("give a FILE with its options, or --run ID with --step N")
