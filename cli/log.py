"""`prov log`: the history, or one document's lineage as a tree."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import click

import cas
from cas.core.wording import exposure_line, token_lines

from . import common
from .common import count, emit, short


class _Node(NamedTuple):
    label: str
    children: list["_Node"]


def _draw(nodes: list[_Node], indent: str = "") -> Iterator[str]:
    for node in nodes:
        last = node is nodes[-1]
        yield f"{indent}{'└─' if last else '├─'} {node.label}"
        yield from _draw(node.children, indent + ("   " if last else "│  "))


def _label(shown: "cas.results.Shown") -> str:
    name = f"{shown.kind} {short(shown.id)}"
    if shown.step:
        made = f"{name}  {shown.step['name']} {shown.step['version']}"
        if shown.kind == "drop":
            return f"{made}: {shown.reason}" + (f" of {short(shown.survivor)}" if shown.survivor else "")
        return f"{made}, {common.size(shown.size)}"
    facts = [
        shown.url or shown.path or (shown.row and f"row {shown.row}"),
        shown.fetched_at,
        shown.status and f"status {shown.status}",
        f"source {shown.source}",
        *((f"robots {shown.robots}", f"tdm {shown.tdm}") if shown.url else ()),
        shown.license,
        shown.reasons and f"withheld: {', '.join(shown.reasons)}",
    ]
    return f"{name}  {', '.join(str(fact) for fact in facts if fact)}"


def _removal(removal: Mapping[str, Any], record: str | None = None) -> str:
    """What a rule has done to a record that is still stored, or else to a URL."""
    verb = "erased" if removal["erase"] and record is None else "removed"
    verb = "withheld, and yet to be erased," if record in removal["awaiting_erasure"] else verb
    return "{} by {kind} rule {rule}, {time}, {author}: {reason}".format(verb, **removal)


def _delivery(export: Mapping[str, Any]) -> str:
    what = f"export {export['id']}" if export["shards"] else f"reader {export['id']}"
    shards = export["shards"][0] if len(export["shards"]) == 1 else count(len(export["shards"]), "shard")
    where = f": {shards} in {export['folder'] or '[erased]'}" if export["shards"] else ""
    run = f" for run {export['run']}" if export["run"] else ""
    if export["world_size"]:
        ranks = count(export["world_size"], "rank")
        where = f": {ranks}" if export["rank"] is None else f": rank {export['rank']} of {export['world_size']}"
        where += f", {count(export['rows_read'], 'row')} read" if export["rows_read"] else ""
    return f"{what}{run}, {export['time']}, {export['author']}{where}"


def _step_nodes(data: "cas.results.RunData") -> Iterator[_Node]:
    if plan := data.plan:
        steps = f"steps {plan['first_step']:,} to {plan['last_step']:,}, batch size {plan['batch_size']:,}"
        yield _Node(f"{plan['loader']} plan: {steps}" + (f", resumes {plan['resumes']}" if plan["resumes"] else ""), [])
    yield from (_Node(f"step {each['step']:,}: {each['weights'] or 'no weights'}", []) for each in data.steps)


def _run_lines(data: "cas.results.RunData") -> Iterator[str]:
    yield f"run {data.run}"
    nodes = [_Node(f"{field} {value}", []) for field, value in data.fields.items() if value]
    for each in data.snapshots:
        exports = [_Node(_delivery(export), []) for export in data.exports if export["snapshot"] == each["name"]]
        label = f"snapshot {each['name']}, {count(each['documents'], 'document')} for {each['purpose']}"
        nodes.append(_Node(label if each["pinned"] else f"{label} (not pinned)", exports))
    nodes += _step_nodes(data)
    yield from _draw(
        [*nodes, *(_Node(f"source {name}, {count(n, 'document')}", []) for name, n in data.sources.items())]
    )
    yield f"Delivered: {count(data.delivered, 'document')}"
    yield from (f"  {number:,} of them would be withheld today: {reason}" for reason, number in data.withheld.items())
    if data.read is not None:
        yield f"Read: up to step {data.read:,}"
    if rows := sum(each["rows_read"] or 0 for each in data.exports):
        yield f"Read: {count(rows, 'row')}"
    if data.exposure:
        yield exposure_line(data.exposure, "a document that is now withheld")


def _lineage_lines(lineage: "cas.results.Lineage") -> Iterator[str]:
    nodes = {shown.id: _Node(_label(shown), []) for shown in lineage.records}
    for shown in lineage.records:
        for parent in shown.parents:
            nodes.get(parent, _Node("", [])).children.append(nodes[shown.id])
        for name in shown.snapshots:
            runs = [_Node(f"run {run['run']}", []) for run in lineage.runs if name in run["snapshots"]]
            exports = (each for each in lineage.exports if each["snapshot"] == name and shown.id in each["records"])
            uses = [*runs, *(_Node(_delivery(each), []) for each in exports)]
            nodes[shown.id].children.append(_Node(f"snapshot {name}", uses))
    drawn = set[str]()
    for shown in lineage.records:
        if not shown.parents:
            removals = [each for each in lineage.removals if shown.id in each["records"]]
            drawn.update(each["rule"] for each in removals)
            yield nodes[shown.id].label
            yield from _draw([*nodes[shown.id].children, *(_Node(_removal(each, shown.id), []) for each in removals)])
    yield from (_removal(each) for each in lineage.removals if each["rule"] not in drawn)
    yield from token_lines(lineage.tokens)
    yield from map(exposure_line, lineage.exposure)


def _commit_lines(commits: list["cas.results.LogEntry"], oneline: bool) -> Iterator[str]:
    for commit in commits:
        mark = " [raw access]" if commit.raw else ""
        if oneline:
            yield f"{short(commit.id)} {commit.operation:9} {commit.message}{mark}"
        else:
            yield f"commit {commit.id} ({commit.operation}){mark}"
            yield f"Author: {commit.author} <{short(commit.key)}>"
            yield from (f"Date:   {commit.time}", "", *(f"    {line}" for line in commit.message.splitlines()), "")


@common.command()
@click.argument("target", metavar="[URL|ID]", required=False)
@click.option("--run", metavar="ID", help="Show a training run's data.")
@click.option("-n", "--max-count", type=click.IntRange(0), help="Show only the newest commits.")
@click.option("--oneline", is_flag=True, help="One line a commit.")
@click.option("--person", metavar="NAME", help="Only commits by the holder of this key or token.")
@click.option(
    "--kind",
    metavar="KIND",
    help="Only raw access (raw), or one of collection, terms, cleaning, review, snapshot, delivery, takedown, report,"
    " access and other.",
)
@click.option("--since", metavar="DATE", help="Only commits from this date on, in UTC.")
@click.option("--until", metavar="DATE", help="Only commits up to the end of this date.")
@click.option("-o", "--output", metavar="FILE.csv", help="Write the commits as a table.")
def log(
    target: str | None, run: str | None, max_count: int | None, oneline: bool, output: str | None, **filters: str | None
) -> None:
    """Show the history, the lineage of one document, or a run's data.

    A DATE is a day, a month or a year, such as 2030-12-31, "31 Dec 2030", "March 2030", today or "3 days ago". A plain
    log follows one side of each join; with a filter or -o it covers both. Messages are not masked.

    \b
    prov log --oneline
    prov log --kind raw --since "3 days ago"
    prov log --person Ada --since "March 2030" --until 2030-06-30 -o ada.csv
    prov log https://example.org/page
    prov log --run run-7
    """
    if (run, target) != (None, None) and (output is not None or any(filters.values())):
        raise click.UsageError("--person, --kind, --since, --until and -o are for the history: give no document or run")
    if run is not None:
        if target is not None:
            raise click.UsageError("give a document or --run, not both")
        emit(cas.run_data(cas.Store(), run), _run_lines)
    elif output is not None:
        written = cas.write_log(cas.Store(), output, max_count, **filters)
        emit(written, lambda _: f"Wrote {count(written.records, 'commit')} to {written.file}")
    elif target is None:
        commits = cas.log(cas.Store(), max_count, **filters)
        emit({"commits": commits}, lambda _: _commit_lines(commits, oneline))
    else:
        emit(cas.lineage(cas.Store(), target), _lineage_lines)
