"""What a request by subject cannot reach, and the search of metadata that can."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from unicodedata import normalize
from urllib.parse import unquote, unquote_plus

import orjson

from cas.core import refs
from cas.core.errors import InputError
from cas.core.records import Record
from cas.core.sets import Members, union
from cas.parallel.pool import Jobs, mapper_for
from cas.store import documents
from cas.store.naming import has_id
from cas.store.view import Part, View, read_parts


def without_subject(view: View, kind: str) -> int | None:
    """For a request by subject, the documents of sources that name none.

    More may lack one: a row whose cell was empty, or one of format 1, which did not note whether a source has subjects.
    """
    if kind != "subject":
        return None
    naming = set(view.ref_names(refs.SUBJECT))
    sources = (name for name, of in view.refs_of(refs.SOURCE) if of.get("remembers_subject") and name not in naming)
    return len(documents.among(view, union(view.found("source", name) for name in sources) - view.erased))


def _values(value: object) -> Iterator[str]:
    """The values at any depth, and the keys, since a cell may be a table by person. A text may be JSON or a URL."""
    if isinstance(value, dict | list):
        for inner in chain(value, value.values()) if isinstance(value, dict) else value:
            yield from _values(inner)
    elif isinstance(value, str):
        yield from (normalize("NFKC", each) for each in {value, unquote_plus(value), unquote(value)})
        if "\\" in value:
            with suppress(orjson.JSONDecodeError):
                yield from _values(orjson.loads(value))
    elif value is not None:  # a table with empty cells turns whole numbers into floats
        yield str(value).removesuffix(".0")


def _cells(record: Record) -> list[object]:
    own = [record["row"]] if "row" in record and has_id(record) else []
    return [*own, *orjson.loads(record.get("meta", "{}")).values()]


def _holding(pattern: re.Pattern[str], parts: list[Part]) -> Members:
    return Members(at for at, entry, _ in read_parts(parts) if any(map(pattern.search, _values(_cells(entry.record)))))


def with_metadata(view: View, texts: Sequence[str], jobs: Jobs) -> Members:
    """The records that have one of these in their id or metadata, in any case, and not inside a longer word."""
    if not (texts and all(each.strip() for each in texts)):
        raise InputError("there is nothing to look for in the metadata: give a name, an address or an id")
    sought = "|".join(r"\s+".join(map(re.escape, normalize("NFKC", each).split())) for each in texts)
    pattern = re.compile(rf"(?<![a-z0-9])(?<![a-z0-9][._+-])(?:{sought})(?![._+-]?[a-z0-9])", re.IGNORECASE)
    members = view.everything() - view.erased
    return union(mapper_for(jobs, len(members))(partial(_holding, pattern), view.parts(members)))
