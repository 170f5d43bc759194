"""Files that are one document each: text, HTML and media."""

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from cas.core.media import HTML, TEXT
from cas.ingest.readers.inputs import Input, printable
from cas.ingest.readers.item import Item
from cas.ingest.readers.metadata import UNREAD
from cas.ingest.readers.splits import MAX_BODY, PastLimit, Reading, Split, Unreadable
from cas.ingest.readers.streams import COMPRESSED_SUFFIXES, library_errors, open_file, opened_decoded
from cas.rights.detect.license_files import HEADER, header_license, holders_in, is_kind_of, is_license_file

_BINARY = "application/octet-stream"


@cache
def media_types() -> dict[str, str]:
    """By suffix. The machine's own table is not consulted, so that every worker gives the same answer."""
    import mimetypes

    builtin = mimetypes.MimeTypes().types_map[True]
    media = ("image/", "audio/", "video/", "application/pdf")
    return {
        **{suffix: kind for suffix, kind in builtin.items() if kind.startswith(media)},
        **dict.fromkeys((".txt", ".text", ".md", ".rst", ".tex"), TEXT),
        **dict.fromkeys((".html", ".htm"), "text/html"),
        ".xhtml": "application/xhtml+xml",
        ".webp": "image/webp",
        ".flac": "audio/flac",
        ".ogg": "audio/ogg",
        ".m4a": "audio/mp4",
        ".mkv": "video/x-matroska",
        ".epub": "application/epub+zip",
    }


def uncompressed_name(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSED_SUFFIXES) else name


@dataclass(eq=False, repr=False)
class DocumentSplit(Split):
    media_type: str | None  # None: text if it is UTF-8
    compressed: bool

    def items(self, reading: Reading) -> Iterator[Item]:
        file = self.file
        name = printable(uncompressed_name(file.name))
        item = Item("import", None, self.media_type or TEXT, name, metadata={"path": name})
        try:
            if self.size > MAX_BODY and not self.compressed and self.media_type not in HTML:
                item.stream = partial(open_file, file)
            else:
                item.body = read_document(file, self.compressed)
            if item.media_type == TEXT and (bad := self._not_text_at(item.body)) is not None:
                if self.media_type and not file.code:
                    raise Unreadable(f"the text is not UTF-8 (byte {bad}); save the file as UTF-8")
                item.media_type = _BINARY
        except PastLimit as limit:
            reading.refuse(str(limit))
        except Unreadable as damage:
            reading.skip(file, 0, file.size, damage)
        else:
            if file.code or (item.body and b"SPDX-License" in item.body[:HEADER]):
                _describe_code(item, file, with_license="license" not in reading.options.fields)
            if reading.options.in_place:
                item.place = {"file": file.path, "format": "file", "compressed": self.compressed}
            yield item

    def _not_text_at(self, body: bytes | None) -> int | None:
        decoder, offset = codecs.getincrementaldecoder("utf-8")(), 0
        try:
            for block in self._blocks() if body is None else [body]:
                if self.media_type is None and b"\0" in block:
                    return offset
                decoder.decode(block)
                offset += len(block)
            decoder.decode(b"", True)
        except UnicodeDecodeError as error:
            return offset + error.start
        return None

    def _blocks(self) -> Iterator[bytes]:
        with open_file(self.file) as stream, library_errors():
            yield from iter(partial(stream.read, 1 << 20), b"")


def _describe_code(item: Item, file: Input, with_license: bool) -> None:
    """A file's own header comes before the licence file above it."""
    code, facts = file.code, item.metadata or {}
    head = (item.body or b"")[:HEADER].decode("utf-8-sig", "replace") if item.media_type != _BINARY else ""
    if len(item.body or b"") > HEADER:
        head = head.rpartition("\n")[0] or head
    if is_license_file(os.path.basename(file.name)):
        head = ""
    stated = header_license(head, notices=code is not None, prose=file.name.endswith((".md", ".txt", ".rst")))
    if stated and code and code.license and is_kind_of(code.license, stated):
        stated = None  # "a BSD-style licence", of which the licence file has the text
    license = UNREAD + "its header" if stated == "" else stated
    holders = holders_in(head) if "opyright" in head or "©" in head or "(c)" in head else ()
    if code:
        item.row = f"{code.repository}/{code.path}"
        facts = {"repository": code.repository, "path": code.path}
        if code.blob and item.body is not None and _is_blob(item.body, code.blob):
            facts["revision"] = code.revision
        if stated is None and code.license:
            license, facts["license_file"] = code.license, code.license_file
        holders = holders or (code.holders if stated is None or _same(stated, code.license) else ())
    item.metadata = facts | ({"copyright": "; ".join(holders)} if holders else {})
    item.license = license if with_license else None


def _same(stated: str, other: str | None) -> bool:
    return other is not None and stated.removesuffix("-only").removesuffix("-or-later") in other


def _is_blob(body: bytes, blob: str) -> bool:
    """Whether a file is as git has it, perhaps but for the line ends of a checkout on Windows."""
    import hashlib  # loads OpenSSL

    def digest(data: bytes) -> str:
        return hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0%b" % (len(data), data)).hexdigest()

    return digest(body) == blob or (b"\r\n" in body and digest(body.replace(b"\r\n", b"\n")) == blob)


def read_document(file: Input, compressed: bool) -> bytes:
    if (file.size or 0) > MAX_BODY:
        raise PastLimit("body_too_large")
    with opened_decoded(file) if compressed else open_file(file) as stream, library_errors():
        body = stream.read(MAX_BODY + 1 if compressed else -1)
    if compressed and len(body) > MAX_BODY:
        raise PastLimit("body_too_large")
    return body
