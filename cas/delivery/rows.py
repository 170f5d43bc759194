"""A snapshot's documents as rows, in numbered pieces that a worker can read without the store."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from cas.core.errors import RefusedError
from cas.core.media import CHAT
from cas.core.records import Record
from cas.core.sets import Members
from cas.core.times import iso
from cas.core.url_masking import masked_url
from cas.ingest.bodies import body_of
from cas.snapshots.attribution import Attribution, Attributions
from cas.snapshots.snapshot import Snapshot
from cas.steps.pii.masking import catch_up, mask, outdated
from cas.store import graph
from cas.store.segment import MAX_BLOCK, Entry, Segment
from cas.store.view import Part, View, read_parts

Row = dict[str, Any]

COLUMNS = ("id", "text", "url", "fetched_at", "license", "source", "type", "meta")
BYTES = "bytes"  # the column of a body that is not UTF-8; its `text` is null

_masked_name = lru_cache(maxsize=1024)(mask)


def masked(attribution: Attribution) -> Attribution:
    return Attribution(_masked_name(attribution.source), attribution.license and _masked_name(attribution.license))


class Piece(NamedTuple):
    parts: list[Part]
    attributions: dict[Attribution, Members]
    raw: bool  # if not, the text is masked, and so its URL, source and licence are masked too
    outdated: Members  # those that an older `pii` step masked
    merged: Members

    def url(self, record: Record) -> str | None:
        url = record.get("url")
        return url if self.raw or not url else masked_url(url)


class Cut(NamedTuple):
    """Numbers the pieces of a snapshot. It cuts the frozen members, so no removal moves a document to another piece.

    Piece n belongs to rank n % ranks, and the ranks' totals differ by one document at most.
    """

    size: int
    ranks: int = 1

    @classmethod
    def bounded(cls, frozen: Snapshot, documents: int, size: int, ranks: int = 1) -> "Cut":
        """Even pieces of at most this many documents and, on average, this many bytes."""
        total = len(frozen.members)
        pieces = max(-(-total // max(1, documents)), -(-frozen.content["bytes"] // size))
        return cls(-(-total // pieces), ranks)

    def pieces(self, documents: int) -> int:
        return -(-documents // (self.size * self.ranks)) * self.ranks

    def members(self, frozen: Members, number: int) -> Members:
        turn, rank = divmod(number, self.ranks)
        first = turn * self.size * self.ranks
        shared = min(self.size * self.ranks, len(frozen) - first)
        start, stop = (first + shared * each // self.ranks for each in (rank, rank + 1))
        return graph.ranked(frozen, start, stop)


class PieceMaker:
    """Makes pieces from any subset of some records, whose findings it reads once."""

    def __init__(self, view: View, members: Members, *, raw: bool) -> None:
        self._view, self._raw, self._attributions = view, raw, Attributions(view, members)
        self._merged, self._outdated = view.found("merged") & members, Members() if raw else outdated(view) & members

    def piece(self, members: Members) -> Piece:
        groups: dict[Attribution, Members] = {}
        for attribution, of in self._attributions.groups(members).items():
            shown = attribution if self._raw else masked(attribution)
            groups[shown] = groups.get(shown, Members()) | of
        parts = next(self._view.parts(members, len(members)), [])
        return Piece(parts, groups, self._raw, members & self._outdated, members & self._merged)


def check_purpose(frozen: Snapshot, purpose: str | None) -> str:
    made_for = frozen.content["purpose"]
    if purpose not in (None, made_for):
        raise RefusedError(
            f"the snapshot {frozen.name} was made for {made_for}, not {purpose}:"
            f" make another with `prov snapshot NAME --purpose {purpose}`"
        )
    return made_for


def attributed_entries(piece: Piece) -> Iterator[tuple[int, Attribution, Entry, Segment]]:
    commonest = max(piece.attributions, key=lambda attribution: len(piece.attributions[attribution]))
    others = {
        at: attribution
        for attribution, members in piece.attributions.items()
        if attribution != commonest
        for at in members
    }
    for at, entry, segment in read_parts(piece.parts):
        yield at, others.get(at, commonest), entry, segment


_iso = lru_cache(maxsize=4096)(iso)


def structure_of(text: str) -> Row:
    """The extra columns of a chat or instruction row. A field named like a fixed column stays only in `text`."""
    return {name: value for name, value in orjson.loads(text).items() if name not in (*COLUMNS, BYTES)}


def texts_of(parts: list[Part], outdated: Members) -> Iterator[tuple[int, str]]:
    """Only the address and `text` of rows that are plain text, at half the cost of the rows."""
    old = frozenset(outdated)
    for at, entry, segment in read_parts(parts):
        text = body_of(segment, entry).decode()
        yield at, catch_up(text, encoded=False) if at in old else text


def rows_of(piece: Piece) -> Iterator[Row]:
    outdated = frozenset(piece.outdated)
    for at, (source, license), entry, segment in attributed_entries(piece):
        record = entry.record
        if record["size"] > MAX_BLOCK:
            raise RefusedError(
                f"record {entry.id.hex()[:12]} is past a row's limit of {MAX_BLOCK:,} bytes: export with --format warc"
            )
        row: Row = {
            "id": entry.id.hex(),
            "text": None,
            "url": piece.url(record),
            "fetched_at": _iso(record["time"]) if "time" in record else None,
            "license": license,
            "source": source,
            "type": record["type"],
            "meta": record.get("meta"),
        }
        if at in outdated and row["meta"]:
            row["meta"] = catch_up(row["meta"], encoded=True)
        body = body_of(segment, entry)
        try:
            text = row["text"] = body.decode()
        except UnicodeDecodeError:
            row[BYTES] = body
        else:
            if at in outdated:
                text = row["text"] = catch_up(text, encoded=record["type"] == CHAT)
            if record["type"] == CHAT:
                row |= structure_of(text)
        yield row
