"""The history as an auditor reads it: by person, kind and day, with raw access marked and each job's ranks as one."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path

from cas.core import refs
from cas.core.commits import Commit
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.ids import CommitId
from cas.core.times import from_iso
from cas.query.history import Logged, logged
from cas.query.listing import Listing
from cas.query.periods import between
from cas.snapshots.snapshot import find_snapshot
from cas.store.acts import commits_of
from cas.store.output_files import write_output
from cas.store.store import PathLike, Store, outliving_erasures
from cas.store.view import View

KINDS = {
    "collection": ("add", "fetch", "recheck"),
    "terms": ("source", "grant", "declare", "purpose", "crawlers"),
    "cleaning": ("run", "recipe", "dataset", "annotate", "revert", "link"),
    "review": ("review",),
    "snapshot": ("snapshot",),
    "delivery": ("export", "read", "pin", "plan"),
    "takedown": ("remove", "restore", "hold", "release", "gc", "case", "reinstate", "forget"),
    "report": ("answers", "publish"),
    "access": ("access",),
}
RAW, OTHER = "raw", "other"
CHOICES = (RAW, *KINDS, OTHER)
_KIND_OF = {operation: kind for kind, operations in KINDS.items() for operation in operations}
_COLUMNS = ("time", "person", "role", "kind", "raw", "message", "snapshot", "run", "record", "id", "key")
_SUBJECTS = {("snapshot", "snapshot"), ("rule", "remove"), ("rule", "restore"), ("rule", "reinstate")}  # ref, operation


@dataclass
class LogEntry(Logged):
    role: str | None
    person: str  # the holder of the token, or else of the key
    kind: str  # one of KINDS, or OTHER
    raw: bool  # unmasked data was viewed, streamed or exported
    record: str | None  # that was viewed or asked for
    snapshot: str | None
    run: str | None
    rule: str | None


def _entry(view: View, commit: Commit) -> LogEntry:
    made, about, raw = logged(view, commit), dict[str, str | None](), False
    kind = _KIND_OF.get(made.operation, OTHER)
    for ref, target in commit.content.get("refs", {}).items() if "joins" not in commit.content else ():
        prefix, _, name = ref.partition("/")
        if prefix == refs.ACCESS.prefix:
            access = view.object(target)
            raw |= access["event"] == "raw_view"
            about |= {key: access.get(key) for key in ("record", "snapshot")}
            if stream := view.ref(refs.EXPORT / name.removeprefix("reader-")):
                kind, about["run"] = "delivery", stream["run"]
        elif prefix in (refs.EXPORT.prefix, refs.PIN.prefix):
            about |= {key: view.object(target)[key] for key in ("snapshot", "run")}
            raw |= prefix == refs.EXPORT.prefix and find_snapshot(view, about["snapshot"] or "").is_raw(view)
        elif prefix == refs.PROGRESS.prefix:
            about["run"] = view.object(target)["run"]
        elif (prefix, made.operation) in _SUBJECTS:
            about[prefix] = name
    return LogEntry(
        **vars(made),
        **{key: about.get(key) for key in ("record", "snapshot", "run", "rule")},  # type: ignore[arg-type]
        role=made.details.get("role"),
        person=made.details.get("actor", made.author),
        kind=kind,
        raw=raw,
    )


@lru_cache(maxsize=1)
def _remembered(*_: object) -> dict[CommitId, LogEntry]:
    """An entry changes only when a note is erased. Then all are read again, and the old words leave memory."""
    return {}


def _commits(view: View) -> list[CommitId]:
    """Newest first, on both sides of every join."""
    return commits_of(view) if view.joined else view.commits[::-1]


def _read(view: View, commits: Iterable[CommitId]) -> Iterator[LogEntry]:
    return (_entry(view, view.folder.commit(each)) for each in commits)


def entries(view: View) -> Iterator[LogEntry]:
    """The whole history, which a server reads only once."""
    known = _remembered(view.folder.path, frozenset(view.replaced.items()))
    for identity in _commits(view):
        if identity not in known:
            known[identity] = _entry(view, view.folder.commit(identity))
        yield known[identity]


def filtered(
    every: Iterable[LogEntry],
    *,
    person: str | None = None,
    kind: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
) -> Iterator[LogEntry]:
    if kind and kind not in CHOICES:
        raise InputError(f"{kind!r} is not a kind of commit: choose from {', '.join(CHOICES)}")
    span, who = between(since, until), (person or "").casefold().split()
    return (
        each
        for each in every
        if (not kind or kind == each.kind or (kind == RAW and each.raw))
        and (not who or who == each.person.casefold().split())
        and (not (since or until) or from_iso(each.time) in span)
    )


def folded(found: Sequence[LogEntry]) -> list[tuple[LogEntry, int]]:
    """One entry, with a count, for the neighbouring ones in which a person streamed a snapshot to a run on one day."""

    def job(each: LogEntry) -> object:
        is_stream = each.kind == "delivery" and each.operation in ("read", "access")
        return (each.person, each.snapshot, each.run, each.raw, each.time[:10]) if is_stream else each.id

    jobs = (list(each) for _, each in groupby(found, job))
    return [(each[0], len(each)) for each in jobs]


def as_csv(rows: Iterable[Object]) -> bytes:
    """A cell that a spreadsheet would run as a formula gets a quote before it."""
    (writer := csv.writer(text := io.StringIO())).writerow(_COLUMNS)
    for each in rows:
        cells = ("" if each[column] is None else str(each[column]) for column in _COLUMNS)
        writer.writerow(f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) else cell for cell in cells)
    return text.getvalue().encode("utf-8-sig", "replace")


def log(
    store: Store,
    limit: int | None = None,
    *,
    person: str | None = None,
    kind: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
) -> list[LogEntry]:
    """Commits, newest first. `kind` may also be "raw". Both `since` and `until` count, and are UTC without a zone.

    A plain call follows first parents. A filter also searches the commits that joins brought.
    """
    view = store.view()
    commits = _commits(view) if person or kind or since or until else reversed(view.commits)
    return list(islice(filtered(_read(view, commits), person=person, kind=kind, since=since, until=until), limit))


@outliving_erasures
def write_log(
    store: Store,
    path: PathLike,
    limit: int | None = None,
    *,
    person: str | None = None,
    kind: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
) -> Listing:
    """One row for each commit that the filters of `log` leave, on both sides of every join, in a new CSV file."""
    every = _read(view := store.view(), _commits(view))
    found = list(islice(filtered(every, person=person, kind=kind, since=since, until=until), limit))
    write_output(path, as_csv(map(vars, found)))
    return Listing(str(Path(path)), len(found))
