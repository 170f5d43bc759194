"""The public summary of training content under Article 53(1)(d) of the EU AI Act, in the template's order."""

from collections.abc import Iterable, Iterator

from cas.core.times import iso
from cas.core.wording import count, size
from cas.reports import parts
from cas.reports.answers import Answers
from cas.reports.domains import SME_LIMIT, Domains
from cas.reports.facts import MODALITIES, Cell, Cells, Facts, Share, Source
from cas.reports.model import (
    Block,
    Body,
    Field,
    Section,
    Table,
    Text,
    day_in_figures,
    listed,
    say,
    share,
    ticks,
    yes_no,
)
from cas.reports.reservations import copyright_policy, reservations
from cas.snapshots.sampling import has_tokens

LARGE_PERCENT = 3
LAST_UPDATE = "Last update"
NOT_APPLICABLE = "Not applicable"
_PRINTED_DOMAINS = 1000
_HOURS = ((10_000, "10,000"), (10**6, "1 million"), "hours")
_BANDS = {
    "Text": ((10**9, "1 billion"), (10**13, "10 trillion"), "tokens"),
    "Image": ((10**6, "1 million"), (10**9, "1 billion"), "images"),
    "Audio": _HOURS,
    "Video": _HOURS,
}
_EU_LANGUAGES = frozenset("bg cs da de el en es et fi fr ga hr hu it lt lv mt nl pl pt ro sk sl sv".split())


def eu(facts: Facts, answers: Answers, *, sme: bool = False, annex: bool = True) -> Body:
    of_kind, day = facts.cells.of_kind, facts.time_of(-1)
    crawls = _sources(of_kind("crawl"), "crawl")
    ranked = {name: Domains(facts, crawls, name.lower()) for name, _ in _by_modality(of_kind("crawl"))}
    top = {name: domains.to_publish(sme=sme) for name, domains in ranked.items()}
    distinct = len(Domains(facts, crawls)) if len(ranked) > 1 else sum(map(len, ranked.values()))
    published = [
        {"domain": each.label, "bytes": each.bytes, "modality": name.lower()} for name in top for each in top[name]
    ]
    header = [
        say("Version of the summary", answers("summary_version")),
        say(
            LAST_UPDATE, day_in_figures(iso(facts.view.now())) if facts.clean else f"{day[8:10]}/{day[5:7]}/{day[2:4]}"
        ),
    ]
    provider = [
        say("Provider name", answers("provider")),
        say("Contact details", answers("contact")),
        say("Authorised representative", answers("representative")),
    ]
    model = [
        say("Versioned model name(s)", parts.model(facts, answers)),
        say("Model dependencies", answers("model_dependencies")),
        say("Date of placement on the Union market", answers("market_date")),
    ]
    crawled = [*_crawled(of_kind("crawl"), answers), *_domains(of_kind("crawl"), ranked, top, sme)]
    reserved = [
        yes_no("Signatory to a Code of Practice that covers reservations of rights", answers("code_of_practice")),
        say("Measures to respect reservations of rights", answers("reservation_measures")),
        *reservations(facts),
    ]

    def section(number: str, title: str, blocks: Iterable[Block] = ()) -> Section:
        return Section(number, title, list(blocks), number.count(".") + 1)

    def commented(number: str, title: str, blocks: Iterable[Block]) -> Section:
        comments = answers.optional(f"comments_{number.replace('.', '_')}")
        return section(number, title, [*blocks, *([say("Additional comments", comments)] if comments else [])])

    sections = [
        section("", "About this summary", header),
        section("1", "General information"),
        section("1.1", "Provider identification", provider),
        section("1.2", "Model identification", model),
        commented("1.3", "Modalities, overall training data size and other characteristics", _overall(facts, answers)),
        section("2", "List of data sources"),
        commented("2.1", "Publicly available datasets", _public(of_kind("public"), answers)),
        section("2.2", "Private non-publicly available datasets obtained from third parties"),
        section(
            "2.2.1",
            "Datasets commercially licensed by rightsholders or their representatives",
            _used("Commercial licensing agreements concluded", of_kind("licensed")),
        ),
        commented("2.2.2", "Private datasets obtained from other third parties", _private(of_kind("private"), answers)),
        commented("2.3", "Data crawled and scraped from online sources", crawled),
        commented("2.4", "User data", _user(of_kind("user"), answers)),
        commented("2.5", "Synthetic data", _synthetic(of_kind("synthetic"), answers)),
        commented("2.6", "Other sources of data", _other(of_kind("other"), answers)),
        section("3", "Data processing aspects"),
        commented(
            "3.1", "Respect of reservation of rights from text and data mining exception or limitation", reserved
        ),
        section("3.2", "Removal of illegal content", [say("Measures taken", answers("illegal_content_measures"))]),
        section("3.3", "Other information", [say("Optional", answers.optional("other_information") or "None given")]),
    ]
    if annex:
        title = "Annex: facts for the copyright policy, Article 53(1)(c)"
        sections.append(Section("", title, list(copyright_policy(facts))))
    if borrowed := of_kind("crawl").origins("corpus"):
        facts.notes.append(f"Data from {listed(borrowed)} was added as the provider's own crawl, so it stands in 2.3.")
    return Body(
        "Public summary of training content",
        "For a general-purpose AI model, under Article 53(1)(d) of Regulation (EU) 2024/1689",
        sections,
        parts.figures(facts),
        {"top_domains": published, "domains": distinct},
    )


def _sources(cells: Cells, kind: str) -> list[Source]:
    return [source for source in cells.sources if source.kind == kind]


def _by_modality(cells: Cells) -> Iterator[tuple[str, Cells]]:
    for modality in MODALITIES:
        if within := Cells(cell for cell in cells if cell.modality == modality):
            yield modality, within


def _modalities(cells: Cells) -> Field:
    label = "Modalities"
    return ticks(label, MODALITIES, (cell.modality for cell in cells)) if cells else say(label, NOT_APPLICABLE)


def _used(question: str, cells: Cells) -> Iterator[Block]:
    yield yes_no(question, bool(cells))
    yield _modalities(cells)
    if cells:
        yield say("Amount", parts.amount(cells))


def _band(modality: str, number: float) -> Field:
    (low, least), (high, most), unit = _BANDS[modality]
    options = (f"Less than {least} {unit}", f"{least} to {most} {unit}", f"More than {most} {unit}")
    return ticks(f"{modality}: size range", options, [options[(number >= low) + (number > high)]])


def _overall(facts: Facts, answers: Answers) -> Iterator[Block]:
    yield _modalities(facts.cells)
    for modality, cells in _by_modality(facts.cells):
        details = listed(sorted(cell.type or "unknown type" for cell in cells))
        if modality == "Text":
            yield _band(modality, facts.tokens["count"])
            unread = cells.where(lambda cell: not has_tokens(cell.type)).documents
            aside = f", leaving out {count(unread)} whose text was not extracted" if unread else ""
            details = f"{parts.tokens(facts)}{aside}; {details}"
        elif modality == "Image":
            yield _band(modality, cells.documents)
        elif modality != "Other":
            hours = answers(f"{modality.lower()}_hours")
            if hours.text:
                yield _band(modality, float(hours.text))
            yield say(f"{modality}: hours", hours)
        yield say(f"{modality}: amount", f"{parts.amount(cells)}; {details}")
    yield say("Types of content", answers("content_types"))
    yield from parts.period("Latest date of collection", facts.cells, answers, "collection_period", latest=True)
    yield yes_no("Training continues on newly collected data", answers("collection_ongoing"))
    yield from _languages(facts.text, answers)
    yield say("Other characteristics", answers("other_characteristics"))


def _languages(text: Cells, answers: Answers) -> Iterator[Block]:
    shares = text.shares(parts.language)
    if any(cell.language for cell in text):
        official = sorted(parts.language(cell) for cell in text if cell.language in _EU_LANGUAGES)
        yield say("Languages, by share of text documents", parts.spread(shares))
        yield say("Official EU languages among them", listed(official, len(_EU_LANGUAGES)) or "None identified")
        if stated := answers.optional("languages"):
            yield say("Languages", stated)
    elif text:
        yield say("Languages", answers("languages"))
        if not answers.clean:
            yield say("Languages on record", "Unknown: the quality step had named none when the snapshot was made")
    else:
        yield say("Languages", NOT_APPLICABLE)


def _dataset(source: Source) -> str:
    """A source's dataset. Sources that were filtered from the same dataset count as one."""
    return source.dataset or source.name


def _datasets(cell: Cell) -> set[str]:
    return {_dataset(source) for source in cell.sources if source.kind == "public"}


def _public(cells: Cells, answers: Answers) -> Iterator[Block]:
    yield from _used("Publicly available datasets used", cells)
    rows: list[list[str | int]] = []
    for modality, within in _by_modality(cells):
        total = within.bytes
        for name, documents, size_ in sorted(within.credits(_datasets), key=lambda each: -each.bytes):
            if size_ * 100 > LARGE_PERCENT * total:
                rows.append([name, modality, documents, size_, share(size_, total)])
    large = dict.fromkeys(str(row[0]) for row in rows)
    if rows:
        title = f"Large datasets: over {LARGE_PERCENT}% of the public data in a modality, by bytes"
        yield Table(title, ["Dataset", "Modality", "Documents", "Bytes", "Share"], rows)
    else:
        yield say("Large datasets", "None" if cells else NOT_APPLICABLE)
    for name in large:
        sources = [source for source in _sources(cells, "public") if _dataset(source) == name]
        for key, label in (("location", "link"), ("selection", "how the part used was chosen")):
            # One source's answer serves for the others that are cut from the same dataset.
            answered = {answers.known(source, key): source for source in sources if answers.known(source, key)}
            yield from (say(f"{name}: {label}", answers.about(each, key)) for each in answered.values() or sources[:1])
    rest = cells.where(lambda cell: _datasets(cell).difference(large))
    yield say("Other public datasets", answers("other_public_datasets") if rest else NOT_APPLICABLE)
    if rest:
        small = {name for cell in rest for name in _datasets(cell)}.difference(large)
        yield say("Their amount", f"{count(len(small), 'dataset')}: {parts.amount(rest)}")


def _private(cells: Cells, answers: Answers) -> Iterator[Block]:
    """The summary is public, so a private dataset is named only if it has a public location."""
    yield from _used("Private datasets obtained from other third parties", cells)
    sources = _sources(cells, "private")
    known = [source for source in sources if answers.known(source, "location")]
    yield from (say(f"Publicly known: {source.name}", answers.about(source, "location")) for source in known)
    others = [source for source in sources if not answers.known(source, "location")]
    yield from (
        say(f"Not publicly known: dataset {n}", answers.about(each, "content")) for n, each in enumerate(others, 1)
    )
    if not sources:
        yield say("Datasets and their description", NOT_APPLICABLE)


def _crawled(cells: Cells, answers: Answers) -> Iterator[Block]:
    yield yes_no("Crawlers used by or for the provider", bool(cells))
    if not cells:
        yield say("Crawlers, period, content and domains", NOT_APPLICABLE)
        return
    names = listed(cells.origins("collector"), 100)
    unnamed = any("collector" not in origin for cell in cells for origin in cell.origins)
    yield say("Crawler names", answers("crawler_names") if unnamed else names)
    if unnamed and names:
        yield say("Crawler names on record", names)
    yield say("Purposes of the crawlers", answers("crawler_purposes"))
    yield say("Behaviour of the crawlers", answers("crawler_behaviour"))
    yield from parts.period("Period of collection", cells, answers, "crawl_period")
    yield say("Types of content and of online sources", answers("crawled_content"))
    yield _modalities(cells)
    yield say("Amount", parts.amount(cells))


def _domains(cells: Cells, ranked: dict[str, Domains], top: dict[str, list[Share]], sme: bool) -> Iterator[Block]:
    """Each modality is ranked apart, or a few hosts of video would push out every host of text."""
    if not cells:
        return
    rule = f"the top 5%, and at most {SME_LIMIT:,}, as for an SME" if sme else "the top 10%"
    chosen = listed(f"{len(top[name]):,} of {count(len(ranked[name]), 'domain')} for {name.lower()}" for name in top)
    method = (
        f"{chosen}: in each modality {rule}, by bytes of content used, rounded up and with ties."
        " A domain is a registrable name by the ICANN part of the Public Suffix List."
    )
    own = cells.where(lambda cell: all(source.kind == "crawl" for source in cell.sources))
    if (unlisted := own.bytes - sum(each.bytes for each in ranked.values())) > 0:
        method += f" Not ranked: {size(unlisted)} whose domain was erased or never recorded."
    yield say("Most relevant domain names", method)
    for name, within in _by_modality(cells):
        total, printed = within.bytes, top[name][:_PRINTED_DOMAINS]
        rows: list[list[str | int]] = [
            [rank, each.label, each.bytes, share(each.bytes, total)] for rank, each in enumerate(printed, 1)
        ]
        if rows:
            yield Table(name, ["Rank", "Domain", "Bytes", "Share of crawled bytes"], rows)
        if len(top[name]) > len(rows):
            yield Text(f"These are the first {len(rows):,}. The CSV form of this summary lists all {len(top[name]):,}.")


def _user(cells: Cells, answers: Answers) -> Iterator[Block]:
    yield yes_no("Data from users' interactions with the model", answers("user_model_interactions") if cells else False)
    yield yes_no("Data from the provider's other services", answers("user_other_services") if cells else False)
    yield say("Services or products", answers("user_services") if cells else NOT_APPLICABLE)
    yield _modalities(cells)
    if cells:
        yield say("Amount", parts.amount(cells))


def _synthetic(cells: Cells, answers: Answers) -> Iterator[Block]:
    yield from _used("Synthetic data created by or for the provider", cells)
    for source in _sources(cells, "synthetic"):
        yield say(f"Generator of {source.name}", answers.about(source, "generator"))
    if not cells:
        yield say("Generators", NOT_APPLICABLE)


def _other(cells: Cells, answers: Answers) -> Iterator[Block]:
    yield yes_no("Other sources used", bool(cells))
    for source in _sources(cells, "other"):
        yield say(f"Description of {source.name}", answers.about(source, "content"))
    yield say("Amount", parts.amount(cells)) if cells else say("Description", NOT_APPLICABLE)
