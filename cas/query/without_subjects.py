"""What a request by subject cannot reach, and the search of metadata that can."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import orjson

from cas.core import refs
from cas.core.errors import InputError
from cas.core.sets import Members, union
from cas.parallel.pool import Jobs, mapper_for
from cas.store import documents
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
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
    elif value is not None:
        yield str(value)


def _holding(pattern: re.Pattern[str], parts: list[Part]) -> Members:
    stored = ((at, entry.record["meta"]) for at, entry, _ in read_parts(parts) if "meta" in entry.record)
    return Members(at for at, meta in stored if any(map(pattern.search, _values(orjson.loads(meta)))))


def with_metadata(view: View, texts: Sequence[str], jobs: Jobs) -> Members:
    """The records that have one of these in a metadata value, in any case, and not inside a longer word."""
    if not (texts and all(each.strip() for each in texts)):
        raise InputError("there is nothing to look for in the metadata: give a name, an address or an id")
    sought = "|".join(r"\s+".join(map(re.escape, each.split())) for each in texts)
    pattern = re.compile(rf"(?<![a-z0-9])(?<![a-z0-9][._+-])(?:{sought})(?![._+-]?[a-z0-9])", re.IGNORECASE)
    members = view.everything() - view.erased
    return union(mapper_for(jobs, len(members))(partial(_holding, pattern), view.parts(members)))
