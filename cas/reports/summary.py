"""The page to read before each run: what is in the data, what was left out, and what has changed since."""

from collections import Counter
from collections.abc import Iterator

from cas.core.wording import count, exposure_line, token_lines
from cas.query.exposure import some_ranges
from cas.query.uses import without_folders
from cas.reports import parts
from cas.reports.answers import Answers
from cas.reports.domains import Domains
from cas.reports.facts import Cells, Facts
from cas.reports.model import Bar, Block, Body, Chart, Section, Table, Text, listed, share

_DOMAINS, _RANGES = 15, 1000
_MONTHS = 60  # a longer timeline goes by year


def summary(facts: Facts, answers: Answers) -> Body:
    cells = facts.cells
    shares = {
        "kind": cells.shares(parts.kind),
        "license": cells.shares(parts.license),
        "language": cells.shares(lambda cell: cell.language or parts.UNKNOWN),
        "vantage": cells.shares(parts.vantage),
        "personal_data": cells.shares(parts.personal_level),
        "month": sorted(cells.shares(lambda cell: cell.month or parts.UNKNOWN)),
    }
    composition: list[Block] = [
        parts.chart("Kind of source", shares["kind"]),
        parts.chart("Licence", shares["license"]),
        parts.chart("Language", cells.shares(parts.language), least=0.01),
        parts.chart("Vantage", shares["vantage"]),
    ]
    if unnamed := facts.text.where(lambda cell: "language" not in cell.findings).documents:
        composition.append(Text(f"Language is unknown for {count(unnamed)} that the quality step had not seen."))
    ranked = Domains(facts, cells.sources)
    top = ranked.largest(_DOMAINS)[:_DOMAINS]
    domains: list[list[str | int]] = [[*each, share(each.bytes, cells.bytes)] for each in top]
    by_size = Table(
        f"The largest of {count(len(ranked), 'domain')}, from every kind of source",
        ["Domain", "Documents", "Bytes", "Share of bytes"],
        domains,
    )
    funnels = [parts.funnel(facts, snapshot) for snapshot in facts.snapshots]
    today = {snapshot.name: snapshot.decide(facts.view).withheld for snapshot in facts.snapshots}
    for name, withheld in today.items():
        if withheld:
            reasons = listed(f"{number:,} {reason}" for reason, number in withheld.items())
            facts.notes.append(f"Today the gate would withhold {count(sum(withheld.values()))} of {name}: {reasons}.")
    ranges, left_out = some_ranges(facts.view, facts.taken_down, _RANGES)
    ranges = without_folders(ranges)
    seen = map(Text, [*map(exposure_line, facts.exposure), *token_lines(ranges, left_out)])
    sections = [
        Section("", "Composition", composition),
        Section("", "From collected to admitted", [*funnels, *_drops(facts)]),
        Section("", "Recipe", list(parts.recipes(facts)) or [Text("No step is on record.")]),
        Section("", "Sources", [parts.sources_table(cells)]),
        Section("", "Top domains", [by_size if domains else Text("No document has a domain on record.")]),
        Section("", "Collection timeline", list(_timeline(cells))),
        Section("", "Personal data", [parts.chart("Level found by the pii step", shares["personal_data"])]),
        Section("", "Removals", [*_removals(facts), *seen]),
    ]
    data = {
        "shares": {key: [each._asdict() for each in found] for key, found in shares.items()},
        "funnel": {
            each.name: {key: each.tallies(facts.view)[key] for key in ("collected", "withheld")}
            | {"admitted": each.content["documents"], "withheld_today": today[each.name]}
            for each in facts.snapshots
        },
        "recipes": facts.recipes,
        "top_domains": [{"domain": each.label, "bytes": each.bytes} for each in top],
        "exposure": facts.exposure,
        "token_ranges": ranges,
        "tokens_left_out": left_out,
    }
    subtitle = "; ".join(
        f"{each.name}, for {each.content['purpose']} under the {parts.policy_name(facts, each)} policy"
        for each in facts.snapshots
    )
    return Body("Training data summary", f"Snapshot {subtitle}", sections, parts.figures(facts), data)


def _drops(facts: Facts) -> Iterator[Block]:
    rows: list[list[str | int]] = [
        [snapshot.name, *value.rsplit("/", 1), number]
        for snapshot in facts.snapshots
        for value, number in sorted(snapshot.tallies(facts.view)["findings"].get("dropped", {}).items())
    ]
    if rows:
        yield Table("Why steps dropped documents", ["Snapshot", "Step", "Reason", "Documents"], rows)


def _timeline(cells: Cells) -> Iterator[Block]:
    if dated := parts.months(cells):
        first, last = (int(each[:4]) * 12 + int(each[5:]) - 1 for each in (dated[0], dated[-1]))
        unit, width = ("month", len("YEAR-MM")) if last - first < _MONTHS else ("year", len("YEAR"))
        totals = Counter({f"{n // 12:04}-{n % 12 + 1:02}"[:width]: 0 for n in range(first, last + 1)})
        for cell in cells.where(lambda cell: cell.month):
            totals[str(cell.month)[:width]] += cell.documents
        bars = [Bar(label, number) for label, number in totals.items() if number or len(totals) <= _MONTHS]
        yield Chart(f"Documents by {unit} of collection", bars, cells.documents, timeline=True)
    if undated := cells.where(lambda cell: not cell.month).documents:
        yield Text(f"No date of collection is on record for {count(undated)}.")


def _removals(facts: Facts) -> Iterator[Block]:
    yield Text(parts.removals(facts))
    rows = [
        [rule["time"][:10], rule["kind"], "Yes" if rule["erase"] else "No", rule["documents"]]
        for rule in facts.removals
        if rule["documents"]
    ]
    if rows:
        yield Table("", ["Date", "Rule by", "Erases", "Documents withheld"], rows)
