"""The notices that `add` prints: columns that it did not use, and evidence that it lacks."""

import re
import shlex
from collections.abc import Iterator, Sequence

from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.wording import count
from cas.ingest.readers.cards import licenses_of
from cas.ingest.recording import Recorded
from cas.rights.gate import Decision
from cas.store.view import View

_SEGMENT = r"(.*CC-MAIN-[^/]+/segments/[^/]+)/(?:warc|wet)/[^/]+"
_NAMED = 5
_CONSEQUENCES = {
    "url": "looks like a URL, and was not used: takedowns and opt-outs cannot find these rows by it",
    "license": "looks like a licence, and was not used: rows that it may bind are withheld",
    "subject": "looks like it identifies a person, and was not used: a request by subject cannot find these rows",
}


def notices(view: View, batches: Sequence[Recorded], files: Sequence[str], decision: Decision) -> list[str]:
    columns = [*_unused_columns(batches), *_hostless(batches)]
    return [*columns, *_cards(view, batches, decision), *_unexamined(view, batches, files, decision)]


def _hostless(batches: Sequence[Recorded]) -> Iterator[str]:
    if cells := list(dict.fromkeys(cell for batch in batches for cell in batch.source.get("hostless", ()))):
        names = ", ".join(repr(masked_url(cell)[:80]) for cell in cells[:_NAMED]) + " and more" * (len(cells) > _NAMED)
        yield (
            f"these URL cells have no host, so opt-outs and takedowns by domain cannot find their rows: {names}. If"
            " they are web pages, correct the file, add it to a new --source, and remove the old source"
        )


def _unused_columns(batches: Sequence[Recorded]) -> Iterator[str]:
    unused = {column: field for batch in batches for column, field in batch.source.get("unused", {}).items()}
    for field, consequence in _CONSEQUENCES.items():
        if columns := sorted(column[:80] for column, of in unused.items() if of == field):
            names = ", ".join(map(repr, columns[:_NAMED])) + " and more" * (len(columns) > _NAMED)
            yield (
                f"{'each of the columns' if columns[1:] else 'the column'} {names} {consequence}. To settle it, add"
                f" the file to a new --source with --field {shlex.quote(f'{field}={columns[0]}')}, or with --field"
                f" {field}= if the rows have none, and remove the old source"
            )


def _cards(view: View, batches: Sequence[Recorded], decision: Decision) -> Iterator[str]:
    if decision.reasons.get("license_unknown", Members()).intersect(view.found("dataset_license")):
        datasets = {dataset["name"]: dataset for batch in batches if (dataset := batch.source["dataset"])}
        for name, dataset in list(datasets.items())[:_NAMED]:
            if stated := licenses_of(dataset):
                yield (
                    f"the card of {name} states {' AND '.join(stated)}. A card's licence is not taken for rows that may"
                    " come from the web, nor if its terms are not known"
                )


def _unexamined(view: View, batches: Sequence[Recorded], files: Sequence[str], decision: Decision) -> Iterator[str]:
    """Notices of pages from web archives that came without their robots.txt captures."""
    archives = {batch.origin["source"]: batch.origin for batch in batches if "subject" not in batch.source}
    verdicts = view.verdicts("robots", decision.members) if archives else {}
    unexamined = union(of for (value, basis), of in verdicts.items() if basis == "declared" or value == "unknown")
    unexamined &= view.verdicts("located", unexamined).get(("yes", "observed"), Members())
    common_crawl = [source for source, origin in archives.items() if origin.get("corpus") == "Common Crawl"]
    claim_to_obey = [source for source, origin in archives.items() if origin.get("obeys_robots")]
    for sources in (common_crawl, [source for source in claim_to_obey if source not in common_crawl]):
        if not sources or not (pages := view.found("source", *sources, among=unexamined)):
            continue
        remedy = "the crawl's robots.txt captures"
        if sources is common_crawl and not any("CC-NEWS" in file for file in files):
            segment = next(filter(None, (re.fullmatch(_SEGMENT, file) for file in files)), None)
            folder = f"{segment[1]}/robotstxt/" if segment else "robotstxt/"
            remedy = f"the files of {folder}, the folder beside warc/ in each segment of the crawl"
        yield (
            f"robots.txt was not examined for {count(len(pages), 'page')}, so reservations in it are not known,"
            f" whatever the collector says that it obeyed. Add {remedy}"
        )
