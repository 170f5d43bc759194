"""The options that decide an export's bytes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cas.core.errors import InputError
from cas.delivery.formats import FORMATS
from cas.delivery.splits import check_shares
from cas.delivery.tokenizing import Encoder, load_encoder
from cas.store.storage import Location
from cas.store.store import PathLike

TOKENIZER = "tokenizer.json"  # the name of the copy in an export of tokens


class Request(NamedTuple):
    format: str | None
    tokenizer: PathLike | Location | None
    eos: str | None
    shuffle: int | None
    split: Mapping[str, float] | None
    shard_size: int | None
    redistributable: bool
    run: str | None

    def checked(self) -> tuple[str, Encoder | None]:
        """The format and, if it is of tokens, the encoder."""
        if (format := "jsonl" if self.format is None else self.format) not in FORMATS:
            raise InputError(f"there is no format {format!r}: choose from {', '.join(FORMATS)}")
        if self.shard_size is not None and self.shard_size < 1:
            raise InputError(f"the shard size is {self.shard_size}: give 1 or more documents")
        check_shares(self.split)
        if FORMATS[format].tokens:
            return format, load_encoder(self.tokenizer, self.eos)
        if (self.tokenizer, self.eos) != (None, None):
            others = " or ".join(name for name, each in FORMATS.items() if each.tokens)
            raise InputError(
                f"{format} holds text, and takes no --tokenizer or --eos: for tokens, give --format {others}"
            )
        return format, None

    @property
    def tokenizer_name(self) -> str:
        """What `AutoTokenizer.from_pretrained` would be given: the folder, if the file has the usual name."""
        path = Path(str(self.tokenizer)).absolute()
        return str(path.parent if path.name == TOKENIZER else path) if self.tokenizer else ""
