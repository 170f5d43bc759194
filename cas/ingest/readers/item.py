"""What every reader yields: one document as it was found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal


@dataclass(slots=True)
class Item:
    kind: Literal["fetch", "import"]  # from a web archive, or else a row or a file
    body: bytes | None  # None: a revisit, a page that was never requested, or a file given as `stream`
    media_type: str  # lower case, without parameters
    row: str | int | None = None  # an import's identity in its source: its id column, else its position
    url: str | None = None
    time: int | None = None  # when it was fetched: UTC microseconds since 1970
    license: str | None = None  # as the row states it
    subject: str | None = None
    metadata: dict[str, Any] | None = None  # the other columns, as JSON values
    status: int | None = None
    status_line: str | None = None
    headers: list[tuple[str, str]] | None = None  # in order, repeats kept, cookies and authorisation left out
    # type, id, offset, block_digest, payload_digest, ip, truncated, refers_to, refers_to_url, refers_to_date,
    # profile, not_fetched, terms, evidence: each only where the record has it
    warc: dict[str, Any] | None = None
    place: dict[str, Any] | None = None  # enough for `read_body` to find the body again; set for in-place adds
    member: tuple[bytes, int] | None = None  # a gzip member that is safe to store as it is, and the body's offset in it
    parents: list[str] | None = None  # ids of the records that this row was made from
    stream: Callable[[], BinaryIO] | None = None  # opens a file too large for `body`


def falls_short(headers: Iterable[tuple[str, str]], size: int) -> bool:
    """Whether a body of this size is shorter than its Content-Length."""
    stated = ""
    for name, value in headers:
        name = name.lower()
        if name == "content-length":
            stated = value
        # The length is then not that of the stored body. Crawlers that decode a body rename these with a prefix.
        elif name.endswith(("content-encoding", "transfer-encoding")) and value.lower() not in ("", "identity"):
            return False
    return stated.isdecimal() and len(stated) < 19 and size < int(stated)
