"""Checking a receipt or a reply: its signed file, or the page that has that file inside it."""

import re
from base64 import b64decode
from contextlib import suppress

from cas.core.encoding import MALFORMED, Object
from cas.core.errors import DamagedError, InputError
from cas.store.keys.statements import open_statement
from cas.takedown import receipts, replies

_INSIDE = re.compile(rb'href="data:application/cose;base64,([A-Za-z0-9+/=]+)"')


def signed_inside(data: bytes) -> bytes | None:
    """The signed file of a receipt's or a reply's page; None if this is no such page."""
    if b"<!doctype html>" in data[:32].lower() and (found := _INSIDE.search(data)):
        with suppress(ValueError):
            return b64decode(found[1])
    return None


def _says_the_same(page: bytes, content: Object, signed: bytes) -> bool:
    render = replies.render_page if "sender" in content else receipts.render_page
    try:
        return page.removeprefix(b"\xef\xbb\xbf").split() == render(content, signed).encode().split()
    except MALFORMED:
        return False


def verify_receipt(data: bytes, trust: str | None = None) -> Object:
    """What a signed receipt or reply states, with its `signer`. It needs no store, only the root key's fingerprint.

    A page passes only if its words are those that its signed statement gives.
    """
    if len(data) > receipts.MAX_RECEIPT:
        raise InputError(f"the receipt is past the limit of {receipts.MAX_RECEIPT} bytes")
    signed = signed_inside(data)
    statement = open_statement("receipt", signed or data, trust)
    if signed and not _says_the_same(data, statement.content, signed):
        raise DamagedError(
            "the page's words are not those of the signed statement inside it, so it was changed or another version"
            " wrote it: save the signed file from the page's link, and check that"
        )
    return {**statement.content, "signer": statement.signer}
