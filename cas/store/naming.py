"""What a document without a URL is called: its file's path, or else its row's id."""

import json
import re
from typing import NamedTuple

from cas.core.index_keys import id_key
from cas.core.records import Record
from cas.core.sets import Members
from cas.store.view import View

_POSITION = re.compile(r"[0-9a-f]{10}:\d+")  # as `tables.py` writes it


class Name(NamedTuple):
    path: str | None = None
    row: str | None = None


def has_id(record: Record) -> bool:
    return not _POSITION.fullmatch(str(record["row"]))


def path_of(record: Record) -> str | None:
    """The path of an original that was a whole file. That is its `row`, and its metadata repeats the end of it."""
    row, meta = record.get("row"), record.get("meta", "")
    if not (isinstance(row, str) and '"path":' in meta):
        return None
    stated = json.loads(meta)
    return row if row in (stated.get("path"), f"{stated.get('repository')}/{stated.get('path')}") else None


def names_of(view: View, members: Members) -> dict[int, Name]:
    """The names of those records that have no URL. A derived record has its first parent's, as it would its URL."""
    by_id: dict[bytes, Name] = {}
    waiting: dict[int, bytes] = {}
    parent_of: dict[bytes, bytes] = {}
    wanted = frontier = members - view.found("located", among=members)
    seen = Members()
    while frontier:
        parents = []
        for at, entry in view.records(frontier):
            record = entry.record
            if "parents" in record:
                parent_of[entry.id] = record["parents"][0]
                parents.append(id_key(record["parents"][0]))
            elif "row" in record and "url" not in record:
                by_id[entry.id] = Name(path=path) if (path := path_of(record)) else Name(row=str(record["row"]))
            if at in wanted:
                waiting[at] = entry.id
        seen |= frontier
        frontier = view.lookup(parents) - seen
    names = {}
    for at, identity in waiting.items():
        while identity in parent_of:
            identity = parent_of[identity]
        names[at] = by_id.get(identity, Name())
    return names
