"""Stored records as evidence: a site's opt-out files, and what the other captures of a page say of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from cas.core.records import Record
from cas.core.urls import REDIRECTS, split_url
from cas.ingest.readers.item import falls_short
from cas.rights.detect import signals
from cas.rights.detect.reservations import RESERVED
from cas.rights.detect.signals import Observation
from cas.rights.detect.sites import Capture, Sites, Verdict, redirect_target
from cas.store.view import Part, read_parts


class Page(NamedTuple):
    """What judging needs of a record. Headers and metadata, which can be large, are not held."""

    address: int
    url: str
    time: int | None
    media_type: str
    status: int | None
    observations: list[Observation]
    requested: bool
    # Is it a complete 200 response? Only then does the lack of an opt-out tag show that the page has none.
    whole: bool


def is_truncated(record: Record) -> bool:
    """Whether the collector says that it cut the body short, or the body is shorter than its Content-Length."""
    if "truncated" in record.get("warc", ()):
        return True
    return "body" in record and falls_short(record.get("headers", ()), record["size"])


def read_pages(parts: list[Part]) -> list[Page]:
    found = []
    for at, entry, _ in read_parts(parts):
        record = entry.record
        url, status = record["url"], record.get("status")
        observations = list(map(Observation._make, record["signals"])) if "signals" in record else []
        whole = status == 200 and "body" in record and not is_truncated(record)
        whole = whole and all(each.signal != "challenge" for each in observations)
        requested = "not_fetched" not in record.get("warc", ())
        url = url if "://" in url else f"https://{url.removeprefix('//')}"  # as tables may hold them
        found.append(Page(at, url, record.get("time"), record["type"], status, observations, requested, whole))
    return found


def _captures(parts: list[Part]) -> Iterator[Capture]:
    by_digest: dict[str, Capture] = {}
    revisits = []
    for at, entry, segment in read_parts(parts):
        record = entry.record
        warc = record.get("warc", {})
        if "time" not in record or warc.get("type") == "conversion" or "place" in record or record["kind"] != "fetch":
            continue
        status = None if "not_fetched" in warc else record.get("status", 200)
        body = segment.body(entry) if "body" in record else b""
        headers = record.get("headers", ())
        capture = Capture(record["url"], record["time"], status, headers, body, at, is_truncated(record))
        if "body" in record or status != 200:
            by_digest[warc.get("payload_digest", "")] = capture
            yield capture
        elif "payload_digest" in warc:
            revisits.append((capture, warc["payload_digest"]))
    # A revisit whose payload we do not hold says nothing; read as an empty file it would allow everything.
    for capture, digest in revisits:
        if original := by_digest.get(digest):
            yield capture._replace(body=original.body, truncated=original.truncated)


def _without_dead_ends(captures: list[Capture]) -> list[Capture]:
    """The captures, without the redirects that lead to no captured file."""
    leading_to = defaultdict(list)
    for capture in captures:
        if target := redirect_target(capture.url, capture.status, capture.headers):
            leading_to[signals.site_and_path(target)].append(capture)
    kept = [capture for capture in captures if capture.status not in REDIRECTS]
    for capture in kept:  # the list grows as redirects are followed backwards
        kept += leading_to.pop(signals.site_and_path(capture.url), ())
    return sorted(kept, key=lambda capture: capture.ref)


class _Newest(NamedTuple):
    """The newest signals of one URL, from all its records."""

    whole: list[Observation] | None  # of its newest whole captures, if there are any
    reserving: list[Observation]  # the reservations in those captures, and in any record that is no older


def _newest(records: list[Page]) -> _Newest:
    since = max((each.time or 0 for each in records if each.whole), default=None)
    current = [each for each in records if since is None or (each.time or 0) >= since]
    return _Newest(
        None if since is None else [seen for each in current if each.whole for seen in each.observations],
        list(dict.fromkeys(seen for each in current for seen in each.observations if seen.value == RESERVED)),
    )


class Evidence:
    """Judges some pages by their sites' files and by their other records."""

    def __init__(
        self, files: list[Part], pages: list[Page], recaptures: list[Part], agent: str | None, crawlers: Sequence[str]
    ) -> None:
        self._captures, self._agent, self._crawlers = list(_captures(files)), agent, crawlers
        self._sites = Sites(self._captures, agent, crawlers)
        same_page = defaultdict(list)
        for page in (*pages, *read_pages(recaptures)):
            same_page[split_url(page.url)[1]].append(page)
        self._newest: dict[int, _Newest] = {}
        for records in same_page.values():
            if len(records) > 1:
                self._newest |= dict.fromkeys((each.address for each in records), _newest(records))

    @cached_property
    def _resolved(self) -> Sites:
        return Sites(_without_dead_ends(self._captures), self._agent, self._crawlers)

    def at_fetch(self, page: Page) -> Verdict:
        return self._sites.judge(page.url, page.time, page.media_type, page.observations)

    def still_holds(self, page: Page, at_fetch: Verdict) -> bool:
        """Whether `latest` is sure to agree, since it would read the same captures."""
        return (
            at_fetch.current
            and at_fetch.robots != "unknown"
            and not (at_fetch.undecided or page.address in self._newest)
        )

    def latest(self, page: Page) -> tuple[Verdict, int | None]:
        """The verdict by the newest evidence, and the status of the response that was inspected for it."""
        observations, status = page.observations, page.status
        if newest := self._newest.get(page.address):
            if newest.whole is not None:
                observations, status = newest.whole, 200
            observations = [*(each for each in observations if each.value != RESERVED), *newest.reserving]
        verdict = self._sites.judge(page.url, page.time, page.media_type, observations, latest=True)
        if any(each.value == "unknown" and each.ref is not None for each in verdict.evidence):
            # If the newest capture is a redirect that cannot be followed, judge by the last file that was read.
            verdict = self._resolved.judge(page.url, page.time, page.media_type, observations, latest=True)
        return verdict, status
