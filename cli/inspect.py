"""Commands that look at a store and its records."""

import sys
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import click

import cas

from . import common
from .common import count, emit, short
from .datasets import dataset_lines, recipe_lines


def _status_lines(status: "cas.results.Status") -> Iterator[str]:
    yield f"On dataset {status.dataset}, at {short(status.head)}"
    yield f"{count(status.documents, 'document')}, {status.eligible:,} eligible"
    yield from common.withheld_lines(status.withheld, status.remedies)
    for step, number in status.failed.items():
        yield f"Of the eligible, {number:,} failed {step}, so a snapshot leaves them out. `prov run` says why."
    if status.snapshots:
        yield f"Snapshots: {', '.join(status.snapshots[-10:])}"
    if status.erased:
        yield f"Erased: {count(status.erased, 'record')}"
    yield from (f"Warning: {warning}" for warning in status.warnings)
    if status.next:
        yield f"Next: {status.next}"


@common.command()
@common.dataset_option
@common.purpose_option
def status(dataset: str, purpose: str) -> None:
    """Show what is eligible, what is withheld and why, and what to do next.

    A withheld document is counted once, under its first reason.

    \b
    prov status
    prov status --purpose research
    """
    emit(cas.status(cas.Store(), dataset=dataset, purpose=purpose), _status_lines)


def _shown_lines(shown: "cas.results.Shown") -> Iterator[str]:
    def with_basis(signal: str, value: str | None) -> str | None:
        bases = dict.fromkeys(each["basis"] for each in shown.findings if each["signal"] in signal.split())
        return f"{value} ({', '.join(bases)})" if value not in (None, "unknown") and bases else value

    details, step = dict(shown.details), shown.step
    evidence, headers, copies = (details.pop(key, ()) for key in ("evidence", "headers", "stands_for"))
    eligible = "yes" + ", but a step failed on it, so a snapshot leaves it out" * bool(shown.failed)
    declared = {
        (each["signal"], each["value"], each["basis"]): f" by {each['person']} on {each['time'][:10]}"
        f" in commit {short(each['commit'])}"
        for each in details.pop("statements", ())
        if each["commit"]
    }
    if shown.path or shown.row:
        details.pop("row", None)
    fields = {
        "URL": shown.url,
        "Path": shown.path,
        "Row": shown.row,
        "Fetched": shown.fetched_at,
        "Status": shown.status,
        "Body": shown.body and f"{shown.body} ({common.size(shown.size)}, {shown.type})",
        "Source": shown.source,
        "Collector": shown.collector,
        "Vantage": shown.vantage,
        "Robots": with_basis("robots", shown.robots),
        "TDM": with_basis("tdm", shown.tdm),
        "Licence": shown.license,
        "Step": step and f"{step['name']} {step['version']} {common.to_json(step['parameters'])}",
        "Parents": ", ".join(map(short, shown.parents)),
        "Dropped": shown.reason,
        "Survivor": short(shown.survivor),
        "Eligible": eligible if shown.eligible else f"no: {', '.join(shown.reasons)}",
        "Failed": ", ".join(shown.failed),
        "Snapshots": ", ".join(shown.snapshots),
        "Commit": short(shown.commit),
        **{
            key.replace("_", " ").capitalize(): value if isinstance(value, str) else common.to_json(value)
            for key, value in details.items()
        },
    }
    yield f"{shown.kind} {shown.id}"
    yield from (f"{name + ':':13}{value}" for name, value in fields.items() if value)
    sections = {
        "Findings": [
            f"{signal}: {value[:40]} ({basis}{declared.get((signal, value, basis), '')})"
            for signal, value, basis in map(itemgetter("signal", "value", "basis"), shown.findings)
        ],
        "Evidence": [
            f"{e['signal']} {e['value']}: {e['quote']}  [{short(e['record'])} {e['url'] or ''}]" for e in evidence
        ],
        "Stands for": [
            f"{short(each['id'])} {common.document_name(each | {'source': None})} ({each['source']})" for each in copies
        ],
        "Headers": [f"{name}: {value}" for name, value in headers],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def _snapshot_lines(shown: "cas.results.ShownSnapshot") -> Iterator[str]:
    fields = {
        "Made": f"{shown.time}, in commit {short(shown.commit)}",
        "Dataset": ", ".join(shown.recipes) or shown.dataset,
        "Purpose": shown.purpose,
        "Policy": shown.policy,
        "Where": shown.where,
        "Annotations": ", ".join(shown.annotations),
        "Documents": f"{shown.documents:,} ({common.size(shown.bytes)})",
        "Left out": ", ".join(f"{reason} {number:,}" for reason, number in shown.withheld.items()),
        "Lost since": ", ".join(f"{reason} {number:,}" for reason, number in shown.withheld_now.items()),
    }
    yield f"snapshot {shown.name} {shown.id}"
    yield from (f"{name + ':':13}{value}" for name, value in fields.items() if value)
    for name, recipe in (shown.recipes or {shown.dataset: []}).items():
        yield from recipe_lines(recipe, f"Recipe of {name}")


def _commit_lines(shown: "cas.results.ShownCommit") -> Iterator[str]:
    yield f"commit {shown.id}"
    yield f"{shown.operation} by {shown.author} at {shown.time}: {shown.message}"
    yield from (f"{key.capitalize()}: {common.to_json(value)}" for key, value in shown.details.items() if value)
    yield from [f"Brought {count(shown.records, 'record')}"] * bool(shown.records)
    yield from [f"Erased {count(shown.erased, 'record')}"] * bool(shown.erased)
    for name, moved in shown.documents.items():
        yield f"Documents of {name}: {moved['added']:,} added, {moved['withdrew']:,} withdrawn"
    for each in shown.results:
        step = f"{each['step']} {each['version']} {common.to_json(each['parameters'])}"
        yield f"Ran {step}: {each['in']:,} in, {each['out']:,} out"
    for signal, values in shown.findings.items():
        yield f"Found {signal}: " + ", ".join(f"{value[:24]} {number:,}" for value, number in values.items())
    yield from (f"Recipe changed: {change}" for change in shown.changes)
    if shown.dataset:
        yield from recipe_lines(shown.recipe, f"Recipe of {shown.dataset}")


_LINES: dict[str, Callable[[Any], Iterator[str]]] = {
    "Shown": _shown_lines,
    "ShownSnapshot": _snapshot_lines,
    "ShownCommit": _commit_lines,
    "Dataset": dataset_lines,
}


@common.command()
@click.argument("name", metavar="ID|NAME")
def show(name: str) -> None:
    """Show a record with its evidence, or a snapshot, dataset or commit with its recipe.

    `prov ls`, `prov find` and `prov log` print ids, which can be abbreviated.

    \b
    prov show 3f2a9c1b
    prov show v1
    """
    shown = cas.describe(cas.Store(), name)
    emit(shown, _LINES[type(shown).__name__])


@common.command()
@click.argument("identity", metavar="ID")
def cat(identity: str) -> None:
    """Print a body, by its record's id or its own digest.

    With --json it still prints the body, and only an error is JSON.

    \b
    prov cat 3f2a9c1b > page.html
    """
    chunks = cas.cat_chunks(cas.Store(), identity)
    if sys.stdout.isatty():  # a crawled page must not drive the terminal
        common.say(b"".join(chunks).decode(errors="replace").splitlines())
    else:
        sys.stdout.buffer.writelines(chunks)
