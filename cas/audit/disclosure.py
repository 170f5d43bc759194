"""What a proof may show of a document's lineage.

A record's id covers all of its bytes, so a record is shown whole or not at all. One is shown only if each of its
fields is known to say nothing of another document or of a person.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cas.core.media import HTML
from cas.core.proofs import has_key
from cas.core.records import Record
from cas.core.sets import Members
from cas.core.url_masking import masked_url
from cas.core.urls import split_url
from cas.snapshots.roster import Roster
from cas.store import graph
from cas.store.segment import Entry
from cas.store.view import View

_PLAIN_FIELDS = frozenset(
    "kind url body size time type origin parents part row status status_line subject survivor reason license"
    " headers signals warc details".split()
)
_OWN_STEPS = ("pii", "dedup")  # their details are offsets, kinds and scores
_POINTERS = frozenset("location content-location link refresh referer tdm-policy".split())
# These name a site's own machinery, such as where browsers send error reports, and never a document.
_MACHINERY = re.compile(
    r"(?:x-)?content-security-policy.*|report-to|reporting-endpoints|nel|p3p|expect-ct|x-xss-protection|alt-svc"
    r"|access-control-.*|timing-allow-origin|(?:permissions|feature)-policy"
)
_LOCATOR = re.compile(r"//|\\/|%2f|@", re.I)
_PATH = re.compile(r"(?<![\w/+=])/\w")
_LINK = re.compile(r"<([^<>]*)>")


class LineageEntry(NamedTuple):
    at: int
    entry: Entry
    gap: str | None  # why it cannot be shown


def has_locator(value: object) -> bool:
    return bool(_LOCATOR.search(repr(value)))


def _points_elsewhere(name: str, value: str, own: str) -> bool:
    if name == "link":
        return any(split_url(target)[1] != own for target in _LINK.findall(value) or [value])
    if name in _POINTERS:
        return split_url(value)[1] != own
    return not _MACHINERY.fullmatch(name) and bool(_LOCATOR.search(value) or _PATH.search(value))


def _own_gap(record: Record, step: str | None) -> str | None:
    own = split_url(record["url"])[1] if "url" in record else ""
    if (
        "refers" in record
        or any(_points_elsewhere(name.lower(), value, own) for name, value in record.get("headers", ()))
        or has_locator([signal for signal in record.get("signals", ()) if signal[0] != "license"])
        or has_locator({**record.get("warc", {}), "profile": ""})
    ):
        return "links"
    if "url" in record and masked_url(record["url"]) != record["url"]:
        return "private"
    noted = ("details" in record or "reason" in record) and step not in _OWN_STEPS
    return "private" if noted or not _PLAIN_FIELDS.issuperset(record) else None


def _line(view: View, hits: Members, roster: Roster) -> list[int]:
    """One hit's descendants down to a member, then its first parents, whose URL it has. Children come first."""
    line = [(roster.members(hits) or hits).min()]
    while not roster.members(top := Members(line[:1])) and (children := roster.covered(graph.children(view, top))):
        line.insert(0, (roster.members(children) or (children - view.found("dropped")) or children).min())
    while parents := view.record(line[-1]).record.get("parents"):
        if not (first := next(iter(view.by_digest(parents[0].hex(), "id").values()), None)):
            break
        line.append(first.min())
    return line


def lineage_entries(
    view: View, kind: str, key: bytes, found: Members, roster: Roster, disclose: bool
) -> Iterator[LineageEntry]:
    """The lineage of one of the records `found`. With `disclose`, only other documents' records are withheld."""
    if not (hits := roster.covered(found)):
        return
    line = [(at, view.record(at)) for at in _line(view, hits, roster)]
    hit = max((index for index, (_, entry) in enumerate(line) if has_key(entry.record, key)), default=None)
    if hit is None:
        return  # the index's keys are short, and this one was another record's
    url = line[hit][1].record.get("url")
    # A merged text carries the URL of its first part, which is another document unless it was asked for.
    of_many = any(len(entry.record.get("parents", ())) > 1 for _, entry in line[hit:])
    masked = False
    for at, entry in line:
        record = entry.record
        step = view.object(record["origin"]).get("step")
        asked = kind == "hash" and has_key(record, key)
        if record.get("url") != url or (kind == "hash" and of_many and (url or not asked)):
            gap: str | None = "merged"
        elif disclose:
            gap = None
        elif kind == "hash" and at in view.members("store", "removed"):
            gap = "removed"
        elif masked and not asked and record.get("type") not in HTML:
            gap = "masked"  # with the masked text in hand, a phone number is a few billion guesses away
        else:
            gap = _own_gap(record, step)
        masked |= step == "pii"
        yield LineageEntry(at, entry, gap)
