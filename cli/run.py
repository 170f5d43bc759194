"""`prov run`."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import click

import cas
from cas.rights.built_in_steps import BUILT_IN

from . import common
from .common import emit, short


def step_lines(step: "cas.results.StepResult") -> Iterator[str]:
    dropped = sum(step.dropped.values())
    yield (
        f"[{short(step.commit)}] {step.name}: {step.in_:,} in, {step.kept:,} kept ({step.changed:,} changed),"
        f" {dropped:,} dropped, {step.failed:,} failed" + f"; {step.reused:,} results reused" * bool(step.reused)
    )
    yield from (f"  {number:>9,}  dropped: {reason}" for reason, number in step.dropped.items())
    yield from (f"  {number:>9,}  failed: {error}" for error, number in step.errors.items())


def _ran_lines(ran: "cas.results.Ran") -> Iterator[str]:
    yield from (f"[{short(ran.commit)}] Recipe changed: {change}" for change in ran.changes)
    for step in sorted(ran.steps, key=lambda each: each.position):
        yield from step_lines(step)
    if not (ran.changes or ran.steps):
        yield "Every eligible document has been through the recipe."
    yield from (f"Note: {notice}" for notice in ran.notices)
    if ran.next:
        yield f"Next: {ran.next}"


def setting(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _parameters(steps: tuple[str, ...], settings: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    parameters: dict[str, dict[str, Any]] = {}
    for key, text in common.pairs("--set", settings).items():
        step, _, name = key.rpartition(".")
        if step not in steps:
            raise click.UsageError(f"--set {key}: write STEP.NAME=VALUE, for one of the steps that you run")
        parameters.setdefault(step, {})[name] = setting(text)
    return parameters


_HELP = f"""Clean documents, and keep the trail of each.

A STEP is {", ".join(BUILT_IN)}, or your own module:function. It joins the dataset's recipe, and every
document that passes the gate is taken through that. Naming a step with other settings redoes it, and replays the steps
after it. It keeps the settings that you do not mention. With no STEP, what is new goes through the recipe.

\b
prov run {" ".join(name for name, rules in BUILT_IN.items() if not rules.needs_parameter)}
prov run quality --set quality.min_words=50 --where "source <> 'code'"
prov run quality --unset quality.min_words --unset quality.where
prov run --without dedup
prov run extract --set extract.engine=trafilatura
prov run decontaminate --set decontaminate.against=test.jsonl
"""


@common.command(help=_HELP)
@click.argument("steps", metavar="[STEP]...", nargs=-1)
@click.option(
    "--set", "settings", multiple=True, metavar="STEP.NAME=VALUE", help="A parameter; the value is JSON or text."
)
@click.option("--where", metavar="EXPR", help="Give these steps only the documents for which this SQL is true.")
@click.option("--unset", multiple=True, metavar="STEP.NAME", help="Back to its default; STEP.where clears --where.")
@click.option("--without", multiple=True, metavar="STEP", help="Take this step out of the recipe.")
@click.option("--again", is_flag=True, help="Apply these steps on top, instead of redoing them.")
@click.option("--at", type=int, metavar="N", help="Which to redo, if the recipe has the step more than once.")
@common.step_options
def run(steps: tuple[str, ...], settings: tuple[str, ...], jobs: int | None, ray: str | None, **options: Any) -> None:
    store, parameters = cas.Store(), _parameters(steps, settings)
    with common.workers(jobs, ray) as pool, common.progress_bar("Running") as progress, redirect_stdout(sys.stderr):
        ran = cas.run(store, steps, parameters=parameters, jobs=pool, progress=progress, **options)
    emit(ran, _ran_lines, ok=ran.ok)
