"""Documents as tokens, for exports and readers.

    encoder = load_encoder("tokenizer.json", "<|endoftext|>")   # refuses a bad file or end token
    require_text(view, frozen, members)                         # refuses what is not plain text, before any work
    tokens = encoder.encode(texts)                              # each text's tokens as bytes, with the end token
    entry["tokenizer"] = encoder.stored()                       # what a delivery signs

An encoder pickles. The order of the documents is in `cas.snapshots.order`, and their places in token files in
`cas.query.places`; both lie below `find`, which needs them too.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.media import CHAT
from cas.core.sets import Members
from cas.snapshots.snapshot import Snapshot
from cas.snapshots.tokenizer_file import UNKNOWN, TokenizerFile
from cas.store.graph import ranked
from cas.store.storage import Location
from cas.store.store import PathLike
from cas.store.view import View

_NAMED = 5
_BATCH = 1 << 20  # characters


def _in_batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Reading and tokenising by turns would push each other's tables out of the processor's cache."""
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text) + 100) >= _BATCH:
            yield batch
            batch, size = [], 0
    yield batch


class Encoder(NamedTuple):
    file: TokenizerFile
    eos: str
    eos_id: int
    width: int  # of a token, in bytes

    @property
    def dtype(self) -> str:
        return "<u2" if self.width == 2 else "<i4"

    def encode(self, texts: Iterable[str]) -> Iterator[bytes]:
        from numpy import from_dlpack

        encode, dtype, end = self.file.encoding(), self.dtype, self.eos_id.to_bytes(self.width, "little")
        for some in _in_batches(texts):
            yield from [from_dlpack(encode(text).ids_dlpack).astype(dtype).tobytes() + end for text in some]

    def stored(self) -> refs.Tokenizer:
        return {"digest": self.file.name, "eos": self.eos, "eos_id": self.eos_id, "width": self.width}


def load_encoder(tokenizer: PathLike | Location | None, eos: str | None) -> Encoder:
    if tokenizer is None:
        raise InputError("tokens need a tokenizer: give --tokenizer with a tokenizer.json, and --eos")
    file = TokenizerFile.read(tokenizer, eos)
    if eos is None or eos not in file.special:
        fault = "say which token ends a document" if eos is None else f"{tokenizer} has no token {eos!r}"
        known = ", ".join(map(repr, list(file.special)[:_NAMED]))
        raise InputError(f"{fault}: give --eos one of its tokens" + (f", such as {known}" if known else ""))
    if file.vocabulary > 1 << 31:
        raise InputError(
            f"{tokenizer} has the id {file.vocabulary - 1}: give a tokenizer whose ids are below {1 << 31}"
        )
    encoder = Encoder(file, eos, file.special[eos], 2 if file.vocabulary <= 1 << 16 else 4)
    # Another token's spelling is hidden from the model, but a single letter and the unknown token cannot be.
    if len(eos) == 1 or encoder.eos_id in file.encoding()(f"{UNKNOWN} {eos}").ids:
        raise InputError(
            f"ordinary text yields {eos!r}, so it cannot mark a document's end: give --eos a special token"
        )
    return encoder


def require_text(view: View, frozen: Snapshot, members: Members) -> None:
    """A chat row is refused too: its text is JSON, and only a model's own template can say what its tokens are."""
    others, types = members - view.found("format", "text"), {cell["type"] for cell in frozen.tallies(view)["cells"]}
    if CHAT in types:
        others |= Members(at for at, entry in view.records(members) if entry.record["type"] == CHAT)
    if others:
        first = view.records(ranked(others, 0, _NAMED))
        named = ", ".join(f"{entry.id.hex()[:12]} ({entry.record.get('type')})" for _, entry in first)
        raise RefusedError(
            f"{frozen.name} has {len(others):,} documents that are not plain text, such as {named}: make text of them"
            " with `prov run extract` or a step of your own, or make a snapshot with --where \"type = 'text/plain'\"",
            documents=len(others),
        )
