"""What every reader yields: one document as it was found."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Item:
    kind: str  # "fetch" (from a web archive) or "import" (a row or a file)
    body: bytes | None  # None: a revisit, or a page that was never requested
    media_type: str  # lower case, without parameters
    row: str | int | None = None  # an import's identity in its source: its id column, else its place
    url: str | None = None
    time: int | None = None  # when it was fetched: UTC microseconds since 1970
    license: str | None = None  # as the row states it
    subject: str | None = None
    metadata: dict[str, Any] | None = None  # the other columns, as JSON values
    status: int | None = None
    status_line: str | None = None
    headers: list[tuple[str, str]] | None = None  # in order, repeats kept, cookies and authorisation left out
    warc: dict[str, Any] | None = None  # type, id, digests, offset, ip, truncated, refers_to, not_fetched, terms
    place: dict[str, Any] | None = None  # enough for `read_body` to find the body again; set for in-place adds
    member: tuple[bytes, int] | None = None  # a gzip member that is safe to store as it is, and the body's offset in it
