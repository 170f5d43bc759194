"""Lays a document's lineage out from left to right: evidence and source, records, snapshots, runs."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from cas.core.encoding import Object
from cas.query.history import RunUse

WIDTH, HEIGHT, _ACROSS, _DOWN, _MARGIN = 136, 54, 166, 72, 4
_LETTERS = 17  # that fit in a box
_MOST = 6  # snapshots, and runs
_CHANGES = {"extract": ("Text extracted", "from the page"), "pii": ("Masked", "personal data")}


class Node(NamedTuple):
    x: int
    y: int
    style: str
    title: str
    detail: str
    record: str | None
    snapshot: str | None
    run: str | None


class Drawing(NamedTuple):
    width: int
    height: int
    nodes: list[Node]
    edges: list[tuple[str, bool]]  # each an SVG path, and whether it is a weaker tie than descent


def _fitted(text: str) -> str:
    return text if len(text) <= _LETTERS else f"{text[: _LETTERS - 1]}…"


def _label(record: Object, day: Callable[[str], str]) -> tuple[str, str]:
    step = record["step"]["name"] if record["step"] else ""
    if record["kind"] == "drop":
        return ("Duplicate", "of another page") if record["survivor"] else ("Dropped", f"by {step}")
    if record["kind"] == "derive":
        return _CHANGES.get(step, ("Changed", f"by {step}"))
    return "Fetched" if record["kind"] == "fetch" else "Imported", day(record["fetched_at"]) if record[
        "fetched_at"
    ] else ""


def draw(
    records: list[Object], current: str, evidence: list[Object], runs: list[RunUse], day: Callable[[str], str]
) -> Drawing:
    """`records` come parents first. A piece of evidence is `about` one of them."""
    nodes: dict[str, Node] = {}
    cells: dict[str, tuple[int, int]] = {}  # column and row
    ties: list[tuple[str, str | None, bool]] = []

    def put(key: str, after: list[str], style: str, title: str, detail: str, **link: str) -> None:
        """Put a box just right of its predecessors, so that no line passes behind an unrelated box."""
        if key not in nodes:
            column, top = max((cells[each] for each in after if each in cells), default=(-1, 0))
            row = next(row for row in count(top) if (column + 1, row) not in cells.values())
            x, y, cells[key] = _MARGIN + (column + 1) * _ACROSS, _MARGIN + row * _DOWN, (column + 1, row)
            nodes[key] = Node(
                x, y, style, _fitted(title), _fitted(detail), *map(link.get, ("record", "snapshot", "run"))
            )

    superseded = {parent for each in records for parent in each["parents"]}
    for each in records:
        before = [parent for parent in each["parents"] if parent in nodes]
        if not before:
            before = [f"source {each['source']}"]
            put(before[0], [], "context", "Source", each["source"] or "unnamed")
        # Only a last version is green: what a step dropped later may not be used, whatever its earlier versions say.
        style = "withheld" if not each["eligible"] else "context" if each["id"] in superseded else "usable"
        style += " current" if each["id"] == current else ""
        put(each["id"], before, style, *_label(each, day), record=each["id"])
        ties += [*((key, each["id"], False) for key in before), (each["id"], each["survivor"], True)]
    for each in evidence:
        if (capture := each["record"]) not in nodes:
            put(capture, [], "context", "Evidence", (each["url"] or "").rpartition("/")[2], record=capture)
            ties.append((capture, each["about"], True))
    for name in list(dict.fromkeys(name for each in records for name in each["snapshots"]))[-_MOST:]:
        held = [each["id"] for each in records if name in each["snapshots"]]
        put(f"snapshot {name}", held, "use", "Snapshot", name, snapshot=name)
        ties += [(key, f"snapshot {name}", False) for key in held]
    for run in runs[-_MOST:]:
        if held := [key for name in run["snapshots"] if (key := f"snapshot {name}") in nodes]:
            put(f"run {run['run']}", held, "use", "Training run", run["run"], run=run["run"])
            ties += [(key, f"run {run['run']}", not run["delivered"]) for key in held]
    edges = [(_path(nodes[a], nodes[b]), weak) for a, b, weak in ties if a in nodes and b is not None and b in nodes]
    width, height = max(node.x for node in nodes.values()) + WIDTH, max(node.y for node in nodes.values()) + HEIGHT
    return Drawing(width + _MARGIN, height + _MARGIN, list(nodes.values()), edges)


def _path(start: Node, end: Node) -> str:
    if start.x < end.x:
        x, y, to_x, to_y = start.x + WIDTH, start.y + HEIGHT // 2, end.x, end.y + HEIGHT // 2
        return f"M{x} {y}H{to_x - 30}C{to_x - 15} {y} {to_x - 20} {to_y} {to_x - 2} {to_y}"
    # A duplicate points back, or straight up, to the record that stands for it.
    y, to_y = (start.y, end.y + HEIGHT + 2) if end.y < start.y else (start.y + HEIGHT, end.y - 2)
    return f"M{start.x + WIDTH // 2} {y}L{end.x + WIDTH // 2} {to_y}"
