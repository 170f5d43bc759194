"""Names that users give to datasets, snapshots, runs and grants. They are signed, and so cannot be erased."""

import re
from functools import lru_cache
from typing import Literal, get_args

from cas.core.errors import InputError

SourceKind = Literal["crawl", "public", "licensed", "private", "user", "synthetic", "other"]
KINDS: tuple[SourceKind, ...] = get_args(SourceKind)  # here, since the command's options need them without `refs`
PIN_FIELDS = ("model", "model_version", "code", "tokenizer", "weights", "weights_license")
COLUMNS = (
    "id", "url", "host", "domain", "source", "license", "language", "fetched_at", "size", "type", "eligible", "reason",
    "failed", "tags", "meta",
)  # fmt: skip
MOST_SCORES = 200  # from one step or annotation
_NAME = re.compile(r"\w[\w.+:@/-]{0,199}")


def check_name(kind: str, name: str) -> str:
    if not _NAME.fullmatch(name) or ".." in name:
        raise InputError(f"{name!r} cannot name a {kind}: use up to 200 letters, digits and . _ - + : @ /")
    return name


@lru_cache(maxsize=1024)
def score_name(name: str) -> str:
    """In lower case, since SQL does not tell the cases apart."""
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w .:-]{0,59}", name)) or name.lower() in COLUMNS:
        raise ValueError(
            f"{name!r} cannot name a score: use up to 60 letters, digits, spaces and . _ - :, and none of"
            f" {', '.join(COLUMNS)}"
        )
    return name.lower()
