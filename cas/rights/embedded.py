"""Reservations inside media files: C2PA's training-and-mining assertion, and TDMRep in XMP."""

import re
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import orjson

from cas.core.errors import InputError, import_extra
from cas.rights.markup import quote
from cas.rights.reservations import PERMITTED, RESERVED, tdm_reservation

UNKNOWN = "unknown"

_MANIFEST = b"jumdc2pa"  # the JUMBF description box of a manifest store, in every container
_REMOTE_MANIFEST = re.compile(rb"""dcterms:provenance(?:=["']|>)\s*https?:""")
_XMP_RESERVATION = re.compile(rb"""tdm:reservation(?:=["']|>)\s*(\d)""")
_TRAINING = ("ai_training", "ai_generative_training", "data_mining")
UNREAD = "the file has a C2PA manifest, which takes the 'c2pa' extra to read"
# Checking signatures can reach the network, and a reservation is honoured whoever signed it.
_OFFLINE = {
    "verify": {"remote_manifest_fetch": False, "ocsp_fetch": False, "verify_after_reading": False},
    "core": {"decode_identity_assertions": False, "allowed_network_hosts": []},
}


def embedded_signals(body: bytes, media_type: str) -> Iterator[tuple[str, str, str]]:
    """Signal, value and evidence for each statement in a file."""
    if (found := _XMP_RESERVATION.search(body)) and (value := tdm_reservation(found[1].decode())):
        yield "tdmrep", value, f"XMP tdm:reservation {found[1].decode()}"
    if _MANIFEST in body:
        if stated := _c2pa(body, media_type):
            yield "c2pa", *stated
    elif _REMOTE_MANIFEST.search(body):
        yield "c2pa", UNKNOWN, "the C2PA manifest is kept on a server, and is not fetched"


def _c2pa(body: bytes, media_type: str) -> tuple[str, str] | None:
    try:
        c2pa = import_extra("c2pa", "c2pa")
    except InputError:
        return UNKNOWN, UNREAD
    try:
        with (
            c2pa.Context.from_dict(_OFFLINE) as context,
            c2pa.Reader(media_type, BytesIO(body), context=context) as file,
        ):
            uses = sorted(_uses(orjson.loads(file.json())))
    except (c2pa.C2paError, AttributeError, TypeError) as error:  # an assertion may hold data of any shape
        return UNKNOWN, quote(f"the C2PA manifest cannot be read: {error}")
    for name, use in uses:
        if use != "allowed":
            return RESERVED, quote(f"{name}: {use}")
    return (PERMITTED, quote(f"{uses[0][0]}: allowed")) if uses else None


def _uses(store: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Ingredients' manifests count too: editing a picture does not lift its maker's reservation."""
    for manifest in store.get("manifests", {}).values():
        for assertion in manifest.get("assertions", ()):
            if assertion.get("label", "").startswith(("cawg.training-mining", "c2pa.training-mining")):
                for name, entry in assertion.get("data", {}).get("entries", {}).items():
                    if name.partition(".")[2] in _TRAINING:
                        yield name, str(entry.get("use"))
