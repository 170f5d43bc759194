"""Reading the body of a document that was added in place."""

import atexit
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any

from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError
from cas.ingest.readers.columns import Columns
from cas.ingest.readers.inputs import Input, is_url
from cas.ingest.readers.metadata import USUAL
from cas.ingest.readers.splits import PastLimit, Unreadable
from cas.ingest.readers.whole_files import read_document

_READERS = {"warc": "archives", "arc": "archives", "jsonl": "jsonl", "parquet": "parquet"}
_OPEN_FILES = 8


@dataclass
class _Bookmark:
    """A reader left where the last body was found: compressed files and row groups can only be read forwards."""

    key: tuple[Any, ...]
    entries: Iterator[tuple[Any, ...]]  # each begins with a position and ends with the row or record there
    passed: Any = None


_local = threading.local()
atexit.register(_local.__dict__.clear)  # close the readers while their modules still exist


def read_body(place: dict[str, Any]) -> bytes:
    """The body at a record's `place`. The caller checks it against the record's digest."""
    path = place["file"]
    try:
        if place["format"] == "file":
            return read_document(Input(path, 0), place["compressed"])
        return _body(place, _entry(place))
    except (Unreadable, PastLimit, OSError, *MALFORMED) as error:  # a place need not suit its format
        raise DamagedError(
            f"{Input(path, 0).label} was added in place and has since changed or gone: {error}. Add it again"
            " to the same --source from where it is now, or put the original back",
            file=path,
        ) from error


def _entry(place: dict[str, Any]) -> Any:
    path, wanted = place["file"], place["at"]
    wanted = list(wanted) if isinstance(wanted, tuple) else wanted
    status = None if is_url(path) else os.stat(path)
    version = status and (status.st_ino, status.st_size, status.st_ctime_ns)
    # A forked process must not share its parent's file positions.
    key = (os.getpid(), version, *(place.get(name) for name in ("format", "members", "start", "fields", "plain_tabs")))
    bookmarks: dict[str, _Bookmark] = _local.__dict__.setdefault("bookmarks", {})
    bookmark = bookmarks.pop(path, None)
    if bookmark is None or bookmark.key != key or bookmark.passed >= wanted:
        reader = import_module("cas.ingest.readers." + _READERS.get(place["format"], "csv_json"))
        bookmark = _Bookmark(key, reader.reread(place))
    for position, *_, found in bookmark.entries:
        if position == wanted:
            bookmark.passed, bookmarks[path] = position, bookmark
            if len(bookmarks) > _OPEN_FILES:
                del bookmarks[next(iter(bookmarks))]
            return found
        if position > wanted:
            break
    raise Unreadable("the document is no longer where it was")


def _body(place: dict[str, Any], found: Any) -> bytes:
    if isinstance(found, Exception):
        raise found
    if place["format"] in ("warc", "arc"):
        from cas.ingest.readers.captures import capture  # loads StringZilla and ISA-L

        item = capture(found)
    else:
        item = _columns(tuple(place["fields"].items())).item(found, "")
    if item is None or item.body is None:
        raise Unreadable("another record has taken the document's place")
    return item.body


@lru_cache(_OPEN_FILES)
def _columns(fields: tuple[tuple[str, str], ...]) -> Columns:
    """Read only the body, so that a stored row cannot fail on a column that a later version parses."""
    return Columns(dict.fromkeys(USUAL, "") | dict(fields))
