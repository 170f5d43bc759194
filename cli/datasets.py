"""`prov dataset`, `prov revert` and `prov annotate`, and recipes as lines."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import click

import cas
from cas.core.wording import in_dataset

from . import common
from .common import count, emit, short


def recipe_lines(recipe: Sequence["cas.results.RecipeStep"], title: str = "Recipe") -> Iterator[str]:
    yield f"{title}:" if recipe else f"{title}: no step has been run"
    for number, step in enumerate(recipe, 1):
        dropped = sum(step["dropped"].values())
        others = "".join(f", {step[key]:,} {key}" for key in ("failed", "skipped", "withheld", "waiting") if step[key])
        version = f"version {step['version']}{', imported' * step['imported']}"
        yield (
            f"  {number}. {step['step']} ({version}): {step['in']:,} in,"
            f" {step['kept']:,} kept ({step['changed']:,} changed), {dropped:,} dropped{others}"
        )
        settings = " ".join(f"{name}={common.to_json(value)}" for name, value in step["parameters"].items())
        drops = ", ".join(f"{reason} {number:,}" for reason, number in step["dropped"].items())
        details = {
            "set": settings,
            "where": step["where"],
            "dropped": drops,
            "earlier": ", ".join(step["earlier_versions"]),
        }
        for label, text in details.items():
            lines = textwrap.wrap(text or "", 94, break_long_words=False, break_on_hyphens=False)
            yield from (f"       {'' if at else label + ':':9}{line}" for at, line in enumerate(lines))


def dataset_lines(shown: "cas.results.Dataset") -> Iterator[str]:
    yield f"dataset {shown.name}: {count(shown.documents, 'document')}, {shown.eligible:,} eligible"
    yield from common.withheld_lines(shown.withheld, {})
    yield from recipe_lines(shown.recipe)
    if shown.new:
        option = in_dataset(shown.name)
        yield f"{count(shown.new, 'document')} came since it was run: `prov run{option}` takes them through it"
    if shown.snapshots:
        yield f"Snapshots: {', '.join(shown.snapshots[-10:])}"


@common.group()
def dataset() -> None:
    """Branch, list, show and delete datasets.

    \b
    prov dataset create strict --from main
    prov run quality --set quality.min_words=200 --dataset strict
    prov dataset show strict
    """


@dataset.command("create")
@click.argument("name")
@click.option("--from", "start", metavar="DATASET|SNAPSHOT", help="Start with its documents and recipe, not empty.")
@common.message_option
def create(name: str, start: str | None, message: str | None) -> None:
    """Make a dataset. Nothing is copied, and what you do to it changes no other."""
    emit(
        cas.create_dataset(cas.Store(), name, start, message=message),
        lambda made: [
            f"[{short(made.commit)}] Created {name}: {count(made.documents, 'document')}, {made.eligible:,} eligible",
            f"Work in it with --dataset {name}",
        ],
    )


@dataset.command("list")
def list_() -> None:
    """List the datasets, each with its steps."""
    found = cas.list_datasets(cas.Store())
    width = max(len(each.name) for each in found)
    lines = (
        f"{each.name:{width}}  {each.documents:>11,} documents  {each.eligible:>11,} eligible  "
        + " > ".join(step["step"] for step in each.recipe)
        for each in found
    )
    emit({"datasets": found}, lambda _: map(str.rstrip, lines))


@dataset.command("show")
@click.argument("name", default="main")
def show(name: str) -> None:
    """Show a dataset's recipe, and what each step kept and dropped."""
    emit(cas.get_dataset(cas.Store(), name), dataset_lines)


@dataset.command("delete")
@click.argument("name")
@common.message_option
def delete(name: str, message: str | None) -> None:
    """Delete a dataset. Its records and snapshots stay: `prov remove` takes documents out of the store."""
    emit(
        cas.delete_dataset(cas.Store(), name, message=message),
        lambda gone: f"[{short(gone.commit)}] Deleted {name}; `prov revert {short(gone.commit)}` brings it back",
    )


@common.command()
@click.argument("commit")
@click.option("--declarations", is_flag=True, help="Of an add: keep the documents, and undo only what it declared.")
@common.message_option
def revert(commit: str, **options: Any) -> None:
    """Undo an add, a run, a declaration, an annotation or a review, by a new commit.

    `prov log` lists the commits. HEAD is the last, and HEAD~1 the one before it.

    \b
    prov revert 3f2a9c1b
    """
    emit(
        cas.revert(cas.Store(), commit, **options),
        lambda done: [
            f"[{short(done.commit)}] Reverted {short(done.reverted)} ({done.operation})",
            *(f"  {each}" for each in done.changes),
            *(f"Note: {each}" for each in done.notices),
        ],
    )


def _annotated_lines(done: "cas.results.Annotated") -> Iterator[str]:
    yield f"[{short(done.commit)}] {done.name}: {count(done.matched, 'row')} matched, {done.unmatched:,} did not"
    yield f"Scores: {', '.join(done.scores)}"
    yield from (f"Note: {each}" for each in done.notices)


@common.command()
@click.argument("file")
@click.option("--name", help="Who or what made the scores.  [default: the commit's own name for them]")
@click.option(
    "--score", "scores", multiple=True, metavar="COLUMN", help="Take only this column.  [default: all numbers]"
)
@common.message_option
def annotate(file: str, **options: Any) -> None:
    """Record scores from a table that was made elsewhere.

    FILE is Parquet, JSONL, CSV or TSV, with a column `id` or `url` and a column for each score.

    \b
    prov annotate edu.parquet --name edu-classifier-2
    prov snapshot v2 --where "edu >= 3"
    """
    emit(cas.annotate(cas.Store(), file, **options), _annotated_lines)
