"""`prov log`: the history, or one document's lineage as a tree."""

from collections.abc import Iterator
from typing import NamedTuple

import click

import cas

from . import common
from .common import emit, short


class _Node(NamedTuple):
    label: str
    children: list["_Node"]


def _draw(nodes: list[_Node], indent: str = "") -> Iterator[str]:
    for node in nodes:
        last = node is nodes[-1]
        yield f"{indent}{'└─' if last else '├─'} {node.label}"
        yield from _draw(node.children, indent + ("   " if last else "│  "))


def _label(shown: "cas.Shown") -> str:
    name = f"{shown.kind} {short(shown.id)}"
    if shown.step:
        made = f"{name}  {shown.step['name']} {shown.step['version']}"
        if shown.kind == "drop":
            return f"{made}: {shown.reason}" + (f" of {short(shown.survivor)}" if shown.survivor else "")
        return f"{made}, {common.size(shown.size)}"
    facts = [
        shown.url,
        shown.fetched_at,
        shown.status and f"status {shown.status}",
        f"source {shown.source}",
        *((f"robots {shown.robots}", f"tdm {shown.tdm}") if shown.url else ()),
        shown.license,
        shown.reasons and f"withheld: {', '.join(shown.reasons)}",
    ]
    return f"{name}  {', '.join(str(fact) for fact in facts if fact)}"


def _removal(removal: dict[str, object]) -> str:
    verb = "erased" if removal["erase"] else "removed"
    return "{} by {kind} rule {rule}, {time}, {author}: {reason}".format(verb, **removal)


def _lineage_lines(lineage: "cas.Lineage") -> Iterator[str]:
    nodes = {shown.id: _Node(_label(shown), []) for shown in lineage.records}
    for shown in lineage.records:
        for parent in shown.parents:
            nodes.get(parent, _Node("", [])).children.append(nodes[shown.id])
        for name in shown.snapshots:
            runs = [_Node(f"run {run['run']}", []) for run in lineage.runs if name in run["snapshots"]]
            nodes[shown.id].children.append(_Node(f"snapshot {name}", runs))
    drawn = set[str]()
    for shown in lineage.records:
        if not shown.parents:
            removals = [each for each in lineage.removals if shown.id in each["records"]]
            drawn.update(each["rule"] for each in removals)
            yield nodes[shown.id].label
            yield from _draw([*nodes[shown.id].children, *(_Node(_removal(each), []) for each in removals)])
    yield from (_removal(each) for each in lineage.removals if each["rule"] not in drawn)


def _commit_lines(commits: list["cas.Logged"], oneline: bool) -> Iterator[str]:
    for commit in commits:
        if oneline:
            yield f"{short(commit.id)} {commit.operation:9} {commit.message}"
        else:
            yield f"commit {commit.id} ({commit.operation})"
            yield f"Author: {commit.author} <{short(commit.key)}>"
            yield from (f"Date:   {commit.time}", "", *(f"    {line}" for line in commit.message.splitlines()), "")


@click.command()
@click.argument("target", metavar="[URL|ID]", required=False)
@click.option("-n", "--max-count", type=click.IntRange(0), help="Show only the newest commits.")
@click.option("--oneline", is_flag=True, help="One line a commit.")
@common.json_option
def log(target: str | None, max_count: int | None, oneline: bool) -> None:
    """Show the history, or the lineage of one document.

    \b
    prov log --oneline
    prov log https://example.org/page
    """
    if target is None:
        commits = cas.log(cas.Store(), max_count)
        emit({"commits": commits}, lambda _: _commit_lines(commits, oneline))
    else:
        emit(cas.lineage(cas.Store(), target), _lineage_lines)
