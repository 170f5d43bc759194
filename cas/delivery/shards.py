"""The worker of `export`: documents become items, and items a shard, whose bytes depend on nothing else."""

from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import orjson

from cas.core.encoding import Object
from cas.delivery.formats import FORMATS, Filled, Layout, beside
from cas.delivery.rows import Piece, Row, attributed_entries, rows_of
from cas.rights.licenses import terms
from cas.snapshots.attribution import Attribution
from cas.steps.pii.masking import catch_up
from cas.store.storage import Location, sync_file
from cas.store.storage import digest_of as digest_of
from cas.store.storage.disk import unique_name
from cas.store.view import members_of

_CREDITS = ("title", "author", "authors", "creator", "copyright", "attribution")
# Where a file of code came from: as `add` records it of a repository, and as The Stack's versions do.
_ORIGINS = (
    ("repository", "revision", "path"),
    ("repo_name", "revision_id", "path"),
    ("max_stars_repo_name", "max_stars_repo_head_hexsha", "max_stars_repo_path"),
)


class Shard(NamedTuple):
    path: Location
    digest: bytes
    credits: Location  # its lines of the attribution file
    warning: str | None
    lengths: "array[int]"  # each document's tokens, in a format of tokens
    beside: dict[str, tuple[Location, bytes]]  # by suffix, with digests


Credit = Callable[[int, bytes], object]  # takes a document's address and its line of the attribution file


def asks_for_credit(license: str | None) -> bool:
    """A licence whose terms are not known is credited too."""
    known = terms(license) if license else None
    return bool(license) and (known is None or known.attribution)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def credits_in(meta: str | None) -> Object:
    named: Object = orjson.loads(meta) if meta else {}
    if type(inner := named.get("metadata")) is dict:  # where Common Pile and datatrove keep them
        named = inner | named
    credits = {key: named[key] for key in _CREDITS if named.get(key)} if named else named
    for keys in _ORIGINS if named else ():
        if keys[0] in named:
            return {name: named[key] for name, key in zip(_ORIGINS[0], keys, strict=True) if named.get(key)} | credits
    return credits


def attribution_fields(attribution: Attribution) -> str:
    return f"{_printable(str(attribution.license))}\t{_printable(attribution.source)}"


def credit_line(identity: str, attribution: str, url: str | None, credits: Object) -> bytes:
    line = f"{identity}\t{attribution}\t{_printable(url or '-')}"
    if credits:
        line += "".join([f"\t{key}: {_printable(str(value))}" for key, value in credits.items()])
    return f"{line}\n".encode()


def items_of(layout: Layout, piece: Piece, credit: Credit) -> Iterator[Any]:
    """The piece's items. A document is credited before its item comes."""
    format = FORMATS[layout.format]
    credited: dict[tuple[str, str | None], str] = {
        attribution: attribution_fields(attribution)
        for attribution in piece.attributions
        if asks_for_credit(attribution.license)
    }
    merged = frozenset(piece.merged)  # the driver credits their parents, since a worker cannot look those up

    def rows() -> Iterator[Row]:
        for at, row in zip(members_of(piece.parts), rows_of(piece), strict=True):
            if (said := credited.get((row["source"], row["license"]))) and at not in merged:
                credit(at, credit_line(row["id"], said, row["url"], credits_in(row["meta"])))
            yield row

    if credited and not format.reads_rows:
        for at, attribution, entry, _ in attributed_entries(piece):
            if (said := credited.get(attribution)) and at not in merged:
                meta = entry.record.get("meta")
                named = credits_in(catch_up(meta, encoded=True) if meta and at in piece.outdated else meta)
                credit(at, credit_line(entry.id.hex(), said, piece.url(entry.record), named))
    return format.items(layout, piece, rows() if credited else rows_of(piece))


def fill_shard(layout: Layout, items: Callable[[Callable[[bytes], object]], Iterator[Any]]) -> Shard:
    """`items` is given the function that takes lines of the attribution file."""
    path, credits_path, lengths = layout.folder / unique_name(), layout.folder / unique_name(), array("I")

    def measured(documents: Iterator[bytes], width: int) -> Iterator[bytes]:
        for tokens in documents:
            lengths.append(len(tokens) // width)
            yield tokens

    with path.open("xb", buffering=1 << 20) as file, credits_path.open("xb", buffering=1 << 20) as credits:
        given = items(credits.write)
        warning = FORMATS[layout.format].write(
            file, layout, measured(given, layout.encoder.width) if layout.encoder else given
        )
        sync_file(file)
    others = {}
    for suffix, write in beside(layout).items():
        with (other := layout.folder / unique_name()).open("xb") as file:
            write(file, layout, Filled(path, lengths))
            sync_file(file)
        others[suffix] = other, digest_of(other)
    return Shard(path, digest_of(path), credits_path, None if layout.twins else warning, lengths, others)


def write_in_turn(layout: Layout, pieces: list[tuple[Piece, bool]]) -> Shard:
    """Each piece comes with whether it is a repeat, which is not credited again."""

    def items(write: Callable[[bytes], object]) -> Iterator[Any]:
        for piece, repeat in pieces:
            yield from items_of(layout, piece, (lambda *_: None) if repeat else (lambda _, line: write(line)))

    return fill_shard(layout, items)
