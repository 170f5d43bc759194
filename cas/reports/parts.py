"""Sentences, tables and charts that several reports share."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from cas.core.wording import count, size
from cas.recipes.describing import settings_of
from cas.reports.answers import Answers
from cas.reports.facts import Cell, Cells, Facts, Share
from cas.reports.model import Answer, Bar, Block, Chart, Field, Table, listed, say, share
from cas.snapshots.sampling import BYTES_PER_TOKEN
from cas.snapshots.snapshot import Snapshot

UNKNOWN = "unknown"
KINDS = {
    "crawl": "Own crawls",
    "public": "Public datasets",
    "licensed": "Licensed data",
    "private": "Private datasets",
    "user": "User data",
    "synthetic": "Synthetic data",
    "other": "Other sources",
}
_LEVELS = {
    "L2": "L2: protected data, left in the text",
    "L0": "L0: direct identifiers, masked",
    "L1": "L1: indirect identifiers, masked",
    "L3": "L3: none found",
}
_REASONS = {
    "removed": "under a removal rule",
    "quality": "no usable text",
    "duplicate": "a copy of another",
    "dropped": "dropped by a step",
    "challenge": "a challenge or block page",
    "status": "an error or redirect",
    "revisit": "no body of its own",
    "robots_denied": "denied by robots.txt",
    "not_fetched": "never received",
    "tdm_reserved": "rights reserved",
    "expired": "term or retention ended",
    "purpose": "not cleared for this purpose",
    "grant": "grant does not authorise it",
    "license": "licence does not allow it",
    "robots_unknown": "robots.txt not seen",
    "tdm_unknown": "reservations not checked",
    "license_unknown": "no known licence",
    "pii": "personal data",
    "language": "personal data in a language that is not covered",
    "review": "awaiting review, or rejected",
    "failed": "a cleaning step failed on it",
    "not_text": "not text",
    "unprocessed": "a required step not run",
    "where": "not selected",
    "mix": "not drawn",
}
_NOT_STATED = "none stated"
_NOT_SCANNED = "not scanned"
_SHOWN = 8


def figures(facts: Facts) -> list[tuple[str, str]]:
    return [
        ("Document" if facts.cells.documents == 1 else "Documents", f"{facts.cells.documents:,}"),
        ("Size", size(facts.cells.bytes)),
        ("Tokens, estimated" if facts.tokens["estimated"] else "Tokens", f"{facts.tokens['count']:,}"),
        *([("Tokens repeated", f"{facts.tokens['repeated']:,}")] if "repeated" in facts.tokens else []),
        ("Source" if len(facts.cells.sources) == 1 else "Sources", f"{len(facts.cells.sources):,}"),
    ]


def tokens(facts: Facts) -> str:
    number, tokenizer = count(facts.tokens["count"], "token"), facts.tokens["tokenizer"]
    if repeated := facts.tokens.get("repeated"):
        number = f"{count(facts.tokens['count'], 'unique token')} and {repeated:,} repeated"
    if not facts.tokens["estimated"]:
        return f"{number}, counted with {tokenizer}"
    return f"{number}, estimated " + (
        f"from a count with {tokenizer}" if tokenizer else f"at {BYTES_PER_TOKEN} bytes each"
    )


def amount(cells: Cells) -> str:
    return f"{count(cells.documents)}, {size(cells.bytes)}"


def spread(shares: Sequence[Share]) -> str:
    total = sum(each.documents for each in shares)
    return listed((f"{each.label} {share(each.documents, total)}" for each in shares), 30)


def chart(title: str, shares: Sequence[Share], *, least: float = 0) -> Chart:
    """The largest shares, down to the fraction `least`, and one bar for the rest."""
    total = sum(each.documents for each in shares)
    cut = min(_SHOWN, sum(each.documents >= least * total for each in shares) or _SHOWN)
    shown, rest = (shares, []) if len(shares) <= cut + 1 else (shares[:cut], shares[cut:])
    bars = [Bar(*each, "muted" if each.label in (UNKNOWN, _NOT_STATED, _NOT_SCANNED) else "plain") for each in shown]
    if rest:
        bars.append(Bar(f"{len(rest):,} others", sum(x.documents for x in rest), sum(x.bytes for x in rest), "muted"))
    return Chart(title, bars, total)


def kind(cell: Cell) -> str:
    return " + ".join(sorted({KINDS[source.kind] for source in cell.sources}))


def license(cell: Cell) -> str:
    return " + ".join([*cell.licenses, *(f"grant {name}" for name in cell.findings.get("grant", ()))]) or _NOT_STATED


def language(cell: Cell) -> str:
    name = _language_names().get(cell.language or "")
    return f"{name} ({cell.language})" if name else cell.language or UNKNOWN


@cache
def _language_names() -> dict[str, str]:
    lines = (Path(__file__).with_name("data") / "languages.txt").read_text("utf-8").splitlines()
    return {line[:2]: line[3:] for line in lines}


def vantage(cell: Cell) -> str:
    return " + ".join(sorted({origin.get("vantage", UNKNOWN) for origin in cell.origins})) or UNKNOWN


def personal_level(cell: Cell) -> str:
    """A document with several levels counts under the one that matters most."""
    return next((words for level, words in _LEVELS.items() if level in cell.findings.get("pii", ())), _NOT_SCANNED)


def month(iso_month: str) -> str:
    return f"{iso_month[5:7]}/{iso_month[:4]}"


def months(cells: Cells) -> list[str]:
    return sorted({cell.month for cell in cells if cell.month})


def period(label: str, cells: Cells, answers: Answers, key: str, *, latest: bool = False) -> Iterator[Field]:
    """The store's dates if every document has one. Otherwise the provider must say, beside what the store knows."""
    dated, undated = months(cells), cells.where(lambda cell: not cell.month).documents
    known = "" if not dated else month(dated[-1]) if latest else f"{month(dated[0])} to {month(dated[-1])}"
    yield say(label, answers(key) if undated else known)
    if undated and dated:
        yield say("Dates on record", f"{known}; no date for {count(undated)}")


def model(facts: Facts, answers: Answers) -> str | Answer:
    named = {
        pin["run"]: f"{pin['model']} {pin.get('model_version') or ''}".strip() for pin in facts.pins if pin["model"]
    }
    return answers.optional("model") or (
        listed(named.values()) if 0 < len(facts.runs) == len(named) else answers("model")
    )


def sources_table(cells: Cells) -> Table:
    by_id, total = {source.id: source for source in cells.sources}, cells.bytes
    rows: list[list[str | int]] = [
        [by_id[label].name, KINDS[by_id[label].kind], documents, size_, share(size_, total)]
        for label, documents, size_ in cells.credits(lambda cell: {source.id for source in cell.sources})
    ]
    return Table("", ["Source", "Kind", "Documents", "Bytes", "Share of bytes"], rows)


def steps(facts: Facts) -> Block:
    rows: list[list[str | int]] = [[each["step"], str(each["version"]), each["documents"]] for each in facts.steps]
    if not rows:
        return say("Processing steps", "None is on record")
    return Table("Processing steps", ["Step", "Version", "Documents that passed it"], rows)


def recipes(facts: Facts) -> Iterator[Block]:
    """Each step's counts are of the whole dataset, before the snapshot's policy and selection."""
    for each in facts.recipes:
        rows: list[list[str | int]] = [
            [step["step"], step["version"], settings_of(step), step["in"], step["kept"], sum(step["dropped"].values())]
            for step in each["recipe"]
        ]
        title = f"The steps behind {facts.label(each['snapshot'])}"
        title += "" if facts.clean else f", as run on the dataset {each['dataset']}"
        yield Table(title, ["Step", "Version", "Settings", "In", "Kept", "Dropped"], rows)


def funnel(facts: Facts, snapshot: Snapshot) -> Chart:
    """A withheld document counts once, under its first reason."""
    tallies, admitted = snapshot.tallies(facts.view), snapshot.content["documents"]
    out = tallies["withheld"]
    bars = [
        Bar("Collected", tallies["collected"]),
        *(
            Bar(f"− {_REASONS.get(reason, 'withheld')} ({reason})", out[reason], tone="withheld")
            for reason in sorted(out, key=lambda r: (-out[r], r))
        ),
        Bar("Admitted", admitted, tone="admitted"),
    ]
    return Chart(
        facts.label(snapshot.name).capitalize() if facts.clean else f"Snapshot {snapshot.name}",
        bars,
        tallies["collected"],
    )


def policy_name(facts: Facts, snapshot: Snapshot) -> str:
    return str(facts.view.object(snapshot.content["policy"])["name"])


def removals(facts: Facts) -> str:
    standing = [rule for rule in facts.removals if not rule["lifted"]]
    withheld = len((facts.view.members("store", "removed") | facts.view.erased) & facts.members)
    return (
        f"The store has {count(len(standing), 'standing removal rule')}. Of the documents counted here,"
        f" {withheld:,} have been removed since, {facts.erased:,} of them by erasure."
        if withheld
        else f"The store has {count(len(standing), 'standing removal rule')}. No document counted here is covered."
    )
