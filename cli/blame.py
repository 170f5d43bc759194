"""From tokens back to documents."""

from collections.abc import Iterator
from typing import Any

import click

import cas

from . import common
from .common import count, emit, short


def _blamed_lines(blamed: "cas.results.Blamed") -> Iterator[str]:
    yield f"{count(len(blamed.documents), 'document')} of {blamed.snapshot}, in export {blamed.export}"
    for each in blamed.documents:
        now = f"  [now withheld: {', '.join(each.reasons)}]" if each.reasons else ""
        what = f"{each.url or '-'}  {each.source}  {each.license or 'no licence'}{now}"
        yield f"  {f'{each.start}:{each.end}':>21}  {short(each.id)}  {'[erased]' if each.erased else what}"


@common.command()
@click.argument("file")
@click.option("--tokens", metavar="A:B", help="From token A up to, but not including, B.  [default: all]")
@click.option("--export", metavar="ID", help="The export that wrote FILE, if the file is not at hand.")
def blame(**options: Any) -> None:
    """Name the documents behind some tokens.

    \b
    prov blame tokens/train-00000-of-00004.bin --tokens 4096:8192
    """
    emit(cas.blame(cas.Store(), **options), _blamed_lines)
