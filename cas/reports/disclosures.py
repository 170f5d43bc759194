"""Datasheets for Datasets (arXiv 1803.09010), and the twelve items of California's AB 2013."""

from collections import defaultdict
from collections.abc import Iterator

from cas.core import refs
from cas.core.wording import count
from cas.reports import parts
from cas.reports.answers import Answers
from cas.reports.facts import Facts
from cas.reports.model import Block, Body, Section, listed, say, yes_no


def _types(facts: Facts) -> str:
    return parts.spread(facts.cells.shares(lambda cell: cell.type or parts.UNKNOWN))


def _personal_data(facts: Facts) -> Iterator[Block]:
    levels = facts.cells.shares(parts.personal_level)
    labels = (each.label.rpartition(": ")[2].capitalize() if facts.clean else each.label for each in levels)
    lines = (f"{label}: {count(each.documents)}." for label, each in zip(labels, levels, strict=True))
    yield say("Personal data found by scanning", "\n".join(lines))
    forms = [*(source.form for source in facts.cells.sources), *(grant.form for grant in facts.grants.values())]
    declared = listed(kind for form in forms for kind in form.get("personal_data", ()))
    yield say("Personal data declared on intake", declared or "None declared")


def _retention(facts: Facts) -> str:
    terms: dict[str, refs.Terms] = {f"source {source.name}": source.stated for source in facts.cells.sources}
    terms |= {f"grant {name}": grant.stated for name, grant in facts.grants.items()}
    limits = (f"{name}: {each['retention_days']:,} days" for name, each in terms.items() if each.get("retention_days"))
    return listed(limits) or "No limit is set"


def _runs(facts: Facts) -> str:
    names = {snapshot.name for snapshot in facts.snapshots}
    entries: list[refs.Pin | refs.Export] = [pin for _, pin in facts.view.refs_of(refs.PIN)]
    entries += facts.exports.values()
    runs = (each["run"] for each in entries if each["run"] and each["snapshot"] in names)
    return (f"{len(set(runs)):,}" if facts.clean else listed(runs)) or "None on record"


def datasheet(facts: Facts, answers: Answers) -> Body:
    cells = facts.cells
    raw = "Yes, unless it was added in place or has been erased. Each step's output names its input."
    sections: dict[str, list[Block]] = {
        "Motivation": [
            say("Dataset", answers("title")),
            say("Why it was made", answers("purpose")),
            say("Who made it", answers("provider")),
            say("Who funded it", answers("funding")),
        ],
        "Composition": [
            parts.chart("Kind of source", cells.shares(parts.kind)),
            parts.chart("Language", cells.shares(parts.language), least=0.01),
            say("What the instances are", answers("description")),
            say("How many there are", f"{parts.amount(cells)}; {parts.tokens(facts)}"),
            say("Media types", _types(facts)),
            *(
                say(
                    f"How {facts.label(each.name)} was sampled",
                    f"{each.content['documents']:,} of {count(each.tallies(facts.view)['collected'])} collected,"
                    f" selected under the {parts.policy_name(facts, each)} policy",
                )
                for each in facts.snapshots
            ),
            say("Labels", answers("labels")),
            say("Gaps, errors and noise", answers("known_issues")),
            say("Recommended splits", answers("splits")),
            say("Confidential or offensive content", answers("sensitive_content")),
            *_personal_data(facts),
        ],
        "Collection process": [
            parts.sources_table(cells),
            say("Software that collected it", listed(cells.origins("collector")) or "Not on record"),
            say("Where it was collected from", parts.spread(cells.shares(parts.vantage))),
            say("Who collected it", answers("collectors")),
            *parts.period("When it was collected", cells, answers, "collection_period"),
            say("Ethical review", answers("ethics_review")),
            say("Notice, consent and revocation", answers("consent")),
        ],
        "Preprocessing, cleaning and labelling": [
            *(parts.funnel(facts, snapshot) for snapshot in facts.snapshots),
            parts.steps(facts),
            *parts.recipes(facts),
            say("Whether the raw data is kept", raw),
        ],
        "Uses": [
            say("Purposes it was admitted for", listed(facts.purposes)),
            say("Training runs so far", _runs(facts)),
            say("Other possible uses", answers("other_uses")),
            say("Unsuitable uses", answers("unsuitable_uses")),
        ],
        "Distribution": [
            say("How it is distributed", answers("distribution")),
            say("Licences of its documents", parts.spread(cells.shares(parts.license))),
            say("Exports and readers on record", f"{len(facts.exports_of(facts.snapshots)):,}"),
        ],
        "Maintenance": [
            say("Upkeep, updates and errata", answers("maintenance")),
            say("Contact", answers("contact")),
            say("Retention", _retention(facts)),
            say("Removals", parts.removals(facts)),
        ],
    }
    return Body(
        "Datasheet", "After Datasheets for Datasets, by Gebru and others", _numbered(sections), parts.figures(facts)
    )


def _numbered(sections: dict[str, list[Block]]) -> list[Section]:
    return [Section(str(number), title, blocks) for number, (title, blocks) in enumerate(sections.items(), 1)]


def _owners(facts: Facts, answers: Answers) -> Iterator[Block]:
    holders: defaultdict[str, set[str]] = defaultdict(set)
    for cell in facts.cells.where(lambda cell: len(cell.sources) == 1):  # else a grant may be either source's
        forms = (facts.grants[name].form for name in cell.findings.get("grant", ()) if name in facts.grants)
        holders[cell.sources[0].id].update(form["rights_holder"] for form in forms if form)
    for source in facts.cells.sources:
        crawled = source.kind == "crawl" and "Websites crawled by or for the developer"
        recorded = crawled or listed(sorted(holders[source.id])) or source.dataset
        stated = answers.known(source, "supplier")
        yield say(source.name, recorded if recorded and not stated else answers.about(source, "supplier"))


def ab2013(facts: Facts, answers: Answers) -> Body:
    cells, synthetic = facts.cells, facts.cells.of_kind("synthetic")
    system = [say("Developer", answers("provider")), say("System or service", parts.model(facts, answers))]
    items: dict[str, list[Block]] = {
        "Sources or owners of the datasets": [
            *_owners(facts, answers),
            parts.sources_table(cells),
        ],
        "How the datasets serve the system's purpose": [say("Purpose", answers("purpose"))],
        "Number of data points": [say("Documents", parts.amount(cells)), say("Text", parts.tokens(facts))],
        "Types of data points": [
            say("Media types", _types(facts)),
            say("Languages", parts.spread(cells.shares(parts.language))),
            say("Labels", answers("labels")),
        ],
        "Copyright, trademark, patent and the public domain": [
            say("Protected content", answers("intellectual_property")),
            say("Licences on record", parts.spread(cells.shares(parts.license))),
        ],
        "Purchased or licensed data": [
            say("Purchased or licensed", answers("purchased")),
            say("On record", f"{count(len(facts.having('grant')))} under {count(len(facts.grants), 'grant')}"),
        ],
        "Personal information": [yes_no("Included", answers("personal_information")), *_personal_data(facts)],
        "Aggregate consumer information": [yes_no("Included", answers("aggregate_information"))],
        "Cleaning, processing and other changes": [
            say("Purpose", answers("processing_purpose")),
            parts.steps(facts),
            *parts.recipes(facts),
        ],
        "Period of collection": [
            *parts.period("Collected", cells, answers, "collection_period"),
            yes_no("Collection is ongoing", answers("collection_ongoing")),
        ],
        "First use in development": [say("First used", answers("first_used"))],
        "Synthetic data": [
            yes_no("Used", bool(synthetic)),
            *([say("Amount", parts.amount(synthetic)), say("Why", answers("synthetic_use"))] if synthetic else []),
        ],
    }
    sections = [Section("", "The system", system), *_numbered(items)]
    subtitle = "For a generative AI system, under California Civil Code section 3111 (AB 2013)"
    return Body("Training data documentation", subtitle, sections, parts.figures(facts))
