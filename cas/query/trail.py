"""The history as an auditor reads it: by person, kind and day, with raw access marked and each job's ranks as one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby

from cas.core import refs
from cas.core.commits import Commit
from cas.core.errors import InputError
from cas.core.ids import CommitId
from cas.core.times import from_iso, iso
from cas.query.history import logged
from cas.snapshots.snapshot import find_snapshot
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
_SUBJECTS = {("snapshot", "snapshot"), ("rule", "remove"), ("rule", "restore"), ("rule", "reinstate")}  # ref, operation


@dataclass(frozen=True)
class Entry:
    id: str
    operation: str
    author: str
    key: str
    time: str
    message: str
    role: str | None
    person: str  # the holder of the token, or else of the key
    kind: str  # one of KINDS, or OTHER
    raw: bool  # unmasked data was viewed, streamed or exported
    record: str | None  # that was viewed or asked for
    snapshot: str | None
    run: str | None
    rule: str | None
    has_changes: bool  # to sets or findings
    commits: int = 1  # that it stands for, once a job's are folded


def _entry(view: View, commit: Commit) -> Entry:
    made, about, raw = logged(view, commit), dict[str, str | None](), False
    kind = next((kind for kind, operations in KINDS.items() if made.operation in operations), OTHER)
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
    return Entry(
        **{key: getattr(made, key) for key in ("id", "operation", "author", "key", "time", "message")},
        **{key: about.get(key) for key in ("record", "snapshot", "run", "rule")},  # type: ignore[arg-type]
        role=made.details.get("role"),
        person=made.details.get("actor", made.author),
        kind=kind,
        raw=raw,
        has_changes="changes" in commit.content and "joins" not in commit.content,
    )


@lru_cache(maxsize=1)
def _remembered(*_: object) -> dict[CommitId, Entry]:
    """An entry changes only when a note is erased. Then all are read again, and the old words leave memory."""
    return {}


def entries(view: View, commits: Iterable[CommitId]) -> Iterator[Entry]:
    known = _remembered(view.folder.path, frozenset(view.replaced.items()))
    for identity in commits:
        if identity not in known:
            known[identity] = _entry(view, view.folder.commit(identity))
        yield known[identity]


def _day(text: str, otherwise: str) -> str:
    try:
        return iso(from_iso(text))[:10] if text else otherwise
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a day: write it as YEAR-MM-DD, such as 2030-12-31") from None


def filtered(
    every: Iterable[Entry], *, person: str = "", kind: str = "", since: str = "", until: str = ""
) -> list[Entry]:
    """`kind` may also be RAW. The days are UTC, and both count."""
    first, last, who = _day(since, "0"), _day(until, "9999-12-31"), person.casefold().split()
    return [
        each
        for each in every
        if first <= each.time[:10] <= last
        and (not kind or kind == each.kind or (kind == RAW and each.raw))
        and (not who or who == each.person.casefold().split())
    ]


def folded(found: Sequence[Entry]) -> list[Entry]:
    """One entry for the neighbouring ones in which a person streamed a snapshot to a run on one day."""

    def job(each: Entry) -> object:
        is_stream = each.kind == "delivery" and each.operation in ("read", "access")
        return (each.person, each.snapshot, each.run, each.raw, each.time[:10]) if is_stream else each.id

    jobs = (list(each) for _, each in groupby(found, job))
    return [replace(each[0], commits=len(each)) if each[1:] else each[0] for each in jobs]
