"""The worker of `export`: one piece becomes one shard, whose bytes depend on nothing else."""

from collections.abc import Iterator
from typing import NamedTuple

import orjson
from blake3 import blake3

from cas.core.encoding import Object
from cas.delivery.formats import FORMATS, Layout
from cas.delivery.rows import Piece, Row, attributed_entries, rows_of
from cas.rights.licenses import terms
from cas.snapshots.attribution import Attribution
from cas.steps.pii.masking import catch_up
from cas.store.segment import CHUNK
from cas.store.storage import Location, sync_file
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


def digest_of(path: Location) -> bytes:
    hasher = blake3()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            hasher.update(chunk)
    return hasher.digest()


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


def write_shard(layout: Layout, piece: Piece) -> Shard:
    path, credits_path, format = layout.folder / unique_name(), layout.folder / unique_name(), FORMATS[layout.format]
    credited: dict[tuple[str, str | None], str] = {
        attribution: attribution_fields(attribution)
        for attribution in piece.attributions
        if asks_for_credit(attribution.license)
    }
    merged = frozenset(piece.merged)  # the driver credits their parents, since a worker cannot look those up
    with path.open("xb", buffering=1 << 20) as file, credits_path.open("xb", buffering=1 << 20) as credits:

        def rows() -> Iterator[Row]:
            for at, row in zip(members_of(piece.parts), rows_of(piece), strict=True):
                if (said := credited.get((row["source"], row["license"]))) and at not in merged:
                    credits.write(credit_line(row["id"], said, row["url"], credits_in(row["meta"])))
                yield row

        warning = format.write(file, layout, piece, rows())
        if credited and not format.reads_rows:
            for at, attribution, entry, _ in attributed_entries(piece):
                if (said := credited.get(attribution)) and at not in merged:
                    meta = entry.record.get("meta")
                    named = credits_in(catch_up(meta, encoded=True) if meta and at in piece.outdated else meta)
                    credits.write(credit_line(entry.id.hex(), said, piece.url(entry.record), named))
        sync_file(file)
    return Shard(path, digest_of(path), credits_path, warning)
