"""From an archive's record to an item: the HTTP head, and the payload with its codings undone."""

import io
import re
import zlib
from functools import lru_cache

from cas.ingest.readers.dates import parse_time
from cas.ingest.readers.framing import Record, head_end, header_lines
from cas.ingest.readers.item import Item, falls_short
from cas.ingest.readers.splits import MAX_BODY, MAX_HEADER, MAX_URL, PastLimit, Unreadable
from cas.ingest.readers.streams import compression, decoded

_CAPTURES = {"response", "resource", "revisit", "conversion"}
_NOT_CONTENT = ("metadata:", "urn:", "dns:", "whois:")
_SECRETS = ("cookie", "cookie2", "authorization")  # as endings, since crawlers rename headers with a prefix
_KEPT = {
    "warc-type": "type",
    "warc-record-id": "id",
    "warc-block-digest": "block_digest",
    "warc-payload-digest": "payload_digest",
    "warc-ip-address": "ip",
    "warc-truncated": "truncated",
    "warc-refers-to": "refers_to",
    "warc-refers-to-target-uri": "refers_to_url",
    "warc-refers-to-date": "refers_to_date",
    "warc-profile": "profile",
    "prov-not-fetched": "not_fetched",
}
_STATUS = re.compile(r"HTTP\S* +(\d{3})\b", re.ASCII)
_CHUNK = re.compile(rb"(?:\r?\n)?([0-9a-fA-F]{1,16})[ \t]{0,16}(?:;[^\n]{0,1024})?\r?\n")
_MAX_CODINGS = 4


def capture(record: Record) -> Item | None:
    """The item for a record, or None if the record is not about a document."""
    fields, data = record.fields, record.data
    kind = fields.get("warc-type", "").lower()
    url = fields.get("warc-target-uri", "").strip("<>")
    not_fetched = kind == "metadata" and "prov-not-fetched" in fields
    if not (kind in _CAPTURES or not_fetched) or url.startswith(_NOT_CONTENT):
        return None
    if data is None:
        raise PastLimit("body_too_large")
    if len(url) > MAX_URL:
        raise PastLimit("url_too_long")
    warc: dict[str, object] = {key: fields[name] for name, key in _KEPT.items() if name in fields}
    warc["type"], warc["offset"] = kind, record.offset
    if (role := fields.get("prov-role")) in ("terms", "evidence"):
        warc[role] = True
    if "warc-segment-number" in fields:
        warc.setdefault("truncated", "segment")
    time = _time(fields.get("warc-date", ""))
    item = Item("fetch", None, _media_type(fields.get("content-type", "")), None, url or None, time, warc=warc)
    start, codings, secrets, length = record.start, "", False, ""
    if kind in ("response", "revisit") and data.startswith(b"HTTP", start, record.end):
        start, codings, secrets, length = _read_head(item, data, start, record.end)
    if kind == "revisit" or not_fetched:
        return item
    item.body = payload = data[start : record.end]
    if codings and payload:
        item.body, whole = _decode(payload, codings)
        if not whole:
            warc.setdefault("truncated", "unspecified")
    if len(item.body) > MAX_BODY:
        raise PastLimit("body_too_large")
    if "truncated" in warc:
        item.metadata = {"truncated": str(warc["truncated"]) or "unspecified"}
    elif length and length != str(len(payload)) and falls_short(item.headers or (), len(payload)):
        item.metadata = {"truncated": "unspecified"}
    if record.member and item.body is payload and not secrets:
        item.member = (record.member, start)
    return item


@lru_cache(maxsize=1)  # a crawler makes many captures a second
def _time(date: str) -> int | None:
    try:
        return parse_time(date)
    except Unreadable:  # ClueWeb09, for one, has days such as 2008-10-294
        return None


@lru_cache(maxsize=64)
def _media_type(value: str) -> str:
    return value.partition(";")[0].strip().lower() or "application/octet-stream"


def _read_head(item: Item, data: bytes, start: int, end: int) -> tuple[int, str, bool, str]:
    """Fill in status and headers.

    Return where the payload starts, its codings, whether a secret was left out, and its stated length.
    """
    payload = head_end(data, start, end) or end
    if payload - start > MAX_HEADER:
        raise PastLimit("header_too_large")
    line, _, head = data[start:payload].partition(b"\n")
    item.status_line = first = line.decode(errors="backslashreplace").strip()
    item.status = int(status[1]) if (status := _STATUS.match(first)) else None
    item.headers = []
    media_type = content = transfer = length = ""
    secrets = False
    for name, colon, value in header_lines(head):
        if not colon:
            continue
        name, value = name.strip(), value.strip()
        key = name.lower()
        if key.endswith(_SECRETS):
            secrets = True
            continue
        item.headers.append((name, value))
        if key == "content-type":
            media_type = value
        elif key == "content-length":
            length = value
        elif key == "content-encoding":
            content += "," + value
        elif key == "transfer-encoding":
            transfer += "," + value
    item.media_type = _media_type(media_type)
    return payload, content + transfer, secrets, length


def _decode(body: bytes, codings: str) -> tuple[bytes, bool]:
    """Undo codings, and say whether each ran to its end.

    Many crawlers store a payload decoded and keep the header, so a payload that does not begin as its coding would
    is left as it is.
    """
    names = codings.lower().replace(",", " ").split()
    if len(names) > _MAX_CODINGS:
        raise PastLimit("too_many_codings")
    whole = True
    for name in reversed(names):
        ended = True
        if name == "chunked":
            body, ended = _unchunk(body)
        elif name in ("gzip", "x-gzip") and compression(body) == "gzip":
            body, ended = _inflate(body, 31) or (b"", False)
        elif name == "zstd" and compression(body) == "zstd":
            body, ended = _unzstd(body)
        elif name == "deflate":
            raw = _inflate(body, 15) or _inflate(body, -15)  # servers send it with and without the zlib wrapper
            body, ended = raw if raw and (raw[1] or body.startswith(b"\x78")) else (body, True)
        elif name == "br":
            body, ended = _unbrotli(body)
        if len(body) > MAX_BODY:
            raise PastLimit("body_too_large")
        whole &= ended
    return body, whole


def _unchunk(body: bytes) -> tuple[bytes, bool]:
    joined, at = bytearray(), 0
    while chunk := _CHUNK.match(body, at):
        size = int(chunk[1], 16)
        if not size:
            return bytes(joined), True
        at = min(chunk.end() + size, len(body))
        joined += body[chunk.end() : at]
    # If the chunks end well before the payload does, it was not chunked after all.
    return (bytes(joined), False) if at and len(body) - at < 20 else (body, True)


def _inflate(body: bytes, window_bits: int) -> tuple[bytes, bool] | None:
    inflater = zlib.decompressobj(window_bits)
    try:
        return inflater.decompress(body, MAX_BODY + 1), inflater.eof
    except zlib.error:
        if window_bits == 31:
            raise PastLimit("undecodable") from None
        return None


def _unzstd(body: bytes) -> tuple[bytes, bool]:
    try:
        return decoded(io.BytesIO(body), "zstd").read(MAX_BODY + 1), True
    except Unreadable:
        raise PastLimit("undecodable") from None


def _unbrotli(body: bytes) -> tuple[bytes, bool]:
    import brotli

    decoder = brotli.Decompressor()
    try:
        text = decoder.process(body, output_buffer_limit=MAX_BODY + 1)
    except brotli.error:
        return body, True
    return (text, decoder.is_finished()) if text or decoder.is_finished() else (body, True)
