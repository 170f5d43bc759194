"""What the commands share: options, output for people and for scripts, and the progress bar.

`prov --help` imports every command. So a command imports any part of `cas` that loads a library inside its function.
"""

import dataclasses
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import click

from cas.core.errors import RefusedError
from cas.core.wording import count as count
from cas.core.wording import plain
from cas.core.wording import size as size

if TYPE_CHECKING:
    from cas.parallel.pool import Jobs, Progress

Function = Callable[..., None]
Result = TypeVar("Result")
Reason = TypeVar("Reason", bound=str)

SHORT_ID = 12
JSON = "prov.json"  # the key in the context's `meta`


def _note_json(context: click.Context, _: click.Parameter, given: bool) -> None:
    context.meta[JSON] = given or context.meta.get(JSON, False)


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_note_json, help="Print one JSON object, and nothing else."
)
dataset_option = click.option("--dataset", default="main", show_default=True, metavar="NAME", help="The dataset.")
purpose_option = click.option("--purpose", default="pretraining", show_default=True, help="What the data is for.")
jobs_option = click.option("-j", "--jobs", type=click.IntRange(1), help="Worker processes.  [default: all cores]")
message_option = click.option("-m", "--message", help="The commit's message.")


class _Command(click.Command):
    """Every command takes --json."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        json_option(self)


class _Group(_Command, click.Group):
    command_class = _Command


def command(name: str | None = None, **options: Any) -> Callable[[Function], click.Command]:
    return click.command(name, _Command, **options)


def group(**options: Any) -> Callable[[Function], click.Group]:
    return click.group(None, _Group, **options)


def all_of(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """Several options as one decorator."""
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


# Pass both values to `workers`.
jobs_options = all_of(
    jobs_option, click.option("--ray", metavar="ADDRESS", help="Run the workers on this Ray cluster.")
)
step_options = all_of(dataset_option, purpose_option, message_option, jobs_options)


@contextmanager
def workers(jobs: int | None, ray: str | None) -> Iterator["Jobs"]:
    if ray is None:
        yield jobs
        return
    from cas.integrations.ray import cluster

    with cluster(ray, jobs) as mapper:
        yield mapper


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(JSON))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name.removesuffix("_"): getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.hex() if isinstance(value, bytes) else str(value)


def to_json(value: object) -> str:
    return json.dumps(value, default=_plain)


def safe(text: object) -> str:
    """One line that a terminal shows as it is."""
    return plain(text).replace("\n", "\\n")


def say(lines: str | Iterable[str], *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    for line in [lines] if isinstance(lines, str) else lines:
        stream.write(safe(line) + "\n")


def emit(result: Result, render: Callable[[Result], str | Iterable[str]], *, ok: bool = True) -> None:
    """Print a result as JSON or as lines, and exit with 1 unless `ok`."""
    if wants_json():
        sys.stdout.write(to_json(result) + "\n")
    else:
        say(render(result))
    if not ok:
        raise click.exceptions.Exit(1)


def short(identity: str | None) -> str:
    return (identity or "")[:SHORT_ID]


def document_name(document: object) -> str:
    """A document's URL, or else its source with its path or row. It is a result or a mapping."""
    url, source, path, row = (
        document.get(key) if isinstance(document, dict) else getattr(document, key)
        for key in ("url", "source", "path", "row")
    )
    return url or ": ".join(filter(None, (source, path or (row and f"row {row}"))))


def withheld_lines(withheld: Mapping[Reason, int], remedies: Mapping[Reason, str]) -> Iterator[str]:
    if withheld:
        yield f"Withheld: {sum(withheld.values()):,}"
    for reason, number in withheld.items():
        yield f"  {number:>9,}  {reason}" + (f": {remedies[reason]}" if reason in remedies else "")


def pairs(option: str, given: Iterable[str]) -> dict[str, str]:
    split = [each.partition("=") for each in given]
    for name, equals, _ in split:
        if not equals:
            raise click.UsageError(f"{option} {name}: write NAME=VALUE")
    return {name: value for name, _, value in split}


@contextmanager
def progress_bar(label: str, unit: Callable[[int], str] = "{:,}".format) -> Iterator["Progress | None"]:
    """Drawn on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()

    def draw(done: int, total: int | None) -> None:
        share = min(1, done / total) if total else 0
        bar = f"[{'#' * round(24 * share):-<24}] {share:4.0%} " if total else ""
        sys.stderr.write(f"\r{label} {bar}{unit(done)}, {time.monotonic() - started:.0f} s\x1b[K")
        sys.stderr.flush()

    try:
        draw(0, None)
        yield draw
    finally:
        sys.stderr.write("\r\x1b[K")


def confirm_erasure(question: str, yes: bool) -> None:
    if not (yes or sys.stdin.isatty()):
        raise RefusedError("an erasure cannot be undone, and there is no terminal to ask on: add --yes")
    if not (yes or click.confirm(f"{question} This cannot be undone.", err=True)):
        raise RefusedError("nothing was erased")
