"""Cleaning the store's notes of what an erasure names."""

import os
import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, cast

from cas.core import refs
from cas.core.cases import AnswersNote, PublishedNote, ValuesNote
from cas.core.commits import CommitNote
from cas.core.encoding import Object
from cas.core.ids import BlobId, NoteId
from cas.core.sets import Members
from cas.rights.redactor import ERASED, Redactor
from cas.store.storage.disk import open_plain
from cas.store.transaction import Transaction
from cas.store.view import View
from cas.takedown.case_notes import forgotten_notes

_NOTE = re.compile(rb'\{"salt": "\w+", "(\w+)"')  # other blobs, such as a grant's documents, are left as they are
_DECLARED: dict[bytes, Any] = {  # by a note's first field
    b"hosts": refs.HostsNote,
    b"answers": AnswersNote,
    b"requested": ValuesNote,
    b"published": PublishedNote,
    b"places": refs.PlacesNote,
}


def subject_mask(view: View) -> Callable[[str, bool], str]:
    """Masks, in a text that leaves, the subjects that any rule or hold names. Its second argument is `is_reason`."""
    stated: dict[str, refs.Selector] = {**dict(view.refs_of(refs.RULE)), **dict(view.refs_of(refs.HOLD))}
    stated = {name: each for name, each in stated.items() if each["kind"] == "subject"}
    for name, made in view.refs_of(refs.TOMBSTONE):  # a value that was restored has left its rule, but not its reason
        if name in stated:
            matched = (token for token, *_ in made.get("matched", ()) if isinstance(token, bytes))
            stated[name] = stated[name] | {"subjects": [*stated[name].get("subjects", ()), *matched]}
    redactor = Redactor(view, stated, Members())
    return lambda text, is_reason: redactor.without_subjects(text, is_reason=is_reason, mark="[SUBJECT]")


_HostCounts = dict[str, dict[str, list[int]]]  # a snapshot's documents and bytes, by source and host


def _without_hosts(tallies: _HostCounts, gone: set[str]) -> _HostCounts:
    """Add up the counts of erased hosts under one name, so that the totals stay."""
    cleaned: _HostCounts = {}
    for source, hosts in tallies.items():
        kept = cleaned[source] = {}
        for host, counts in hosts.items():
            name = ERASED if host in gone else host
            kept[name] = [a + b for a, b in zip(kept[name], counts, strict=True)] if name in kept else counts
    return cleaned


def _without_words(value: Any, redactor: Redactor, hosts: set[str], key: str = "") -> Any:
    """Clean a published report. The fields that say how to draw it are no one's words."""
    if isinstance(value, dict):
        return {name: _without_words(each, redactor, hosts, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_words(each, redactor, hosts, key) for each in value]
    if not isinstance(value, str) or key in ("type", "basis", "tone", "modality"):
        return value
    return ERASED if value in hosts else redactor.text(value)


def _without_paths(note: Object, rows: set[str]) -> Object:
    """Remove from a commit's note the paths of erased documents that were whole files. Their `row` is their path."""

    def is_gone(path: str) -> bool:
        parts = path.split("/")
        return any("/".join(parts[start:]) in rows for start in range(len(parts)))

    files = note.get("files", [])
    if not any(map(is_gone, files)):
        return note
    message = note.get("message", "")
    message = message.replace(os.path.basename(files[0]), ERASED) if len(files) == 1 else message
    return {**note, "message": message, "files": [ERASED if is_gone(path) else path for path in files]}


def _reason_notes(view: View, redactor: Redactor) -> Iterable[BlobId | None]:
    """The notes with the reason for each rule or hold that names an erased subject: its own and its commit's."""
    stated: dict[str, refs.Rule | refs.Hold] = {refs.TOMBSTONE / name: rule for name, rule in view.refs_of(refs.RULE)}
    stated |= {refs.HOLD / name: held for name, held in view.refs_of(refs.HOLD)}
    for ref, each in stated.items():
        if redactor.names_subject_of(each):
            yield each["note"]
            yield view.folder.commit(view.commits[view.refs[ref].commit]).content.get("note")


def _rows_by_note(view: View, rows: dict[int, set[str]]) -> dict[BlobId | None, set[str]]:
    """The rows of each segment, by the note of each commit that added it or found its files again."""
    found: dict[BlobId | None, set[str]] = {}
    for commit in (*view.commits, *view.joined) if rows else ():
        content = view.folder.commit(commit).content
        inputs = (view.object(of) for name, of in content.get("refs", {}).items() if name.startswith(refs.INPUT / ""))
        for root, _ in chain(content.get("segments", ()), *(each["files"] for each in inputs)):
            if (number := view.numbers.get(root, -1)) in rows:
                found.setdefault(view.last_copy(content.get("note")), set()).update(rows[number])
    return found


def redact_notes(
    transaction: Transaction, redactor: Redactor, *, every_host: bool, blobs: Iterable[BlobId]
) -> dict[BlobId, BlobId | None]:
    """Put a clean copy of each note that needs one; returns the copies by the notes that they replace."""
    view = transaction
    reasons = {view.last_copy(note) for note in _reason_notes(view, redactor)}
    paths = _rows_by_note(view, redactor.paths)
    sources = {view.last_copy(source["note"]): name for name, source in view.refs_of(refs.SOURCE)}
    forgotten = forgotten_notes(view)
    kinds = {
        view.last_copy(note): view[refs.RULE / name]["kind"]
        for name, case in view.refs_of(refs.CASE)
        for note in case["values"]
    }

    gone = redactor.emptied_hosts(redactor.hosts)
    copies: dict[BlobId, BlobId | None] = {}
    for blob in dict.fromkeys(blobs):
        with open_plain(view.folder.path / "blobs" / blob.hex(), f"blobs/{blob.hex()}") as file:
            start = _NOTE.match(file.read(100))
        if not start or (start[1] == b"hosts" and not (gone or every_host)):
            continue
        is_plain = start[1] == b"message" and blob not in forgotten and blob not in paths
        if is_plain and not redactor.may_change(view.blob(blob) or b""):
            continue
        view.expect([blob], _DECLARED.get(start[1], CommitNote if blob in paths else dict))
        note = view.note(cast("NoteId[Object]", blob))  # it starts like a note
        if start[1] == b"hosts":
            more = redactor.emptied_hosts(chain.from_iterable(note["hosts"].values()) if every_host else ())
            clean: Object = {"hosts": _without_hosts(note["hosts"], gone | more)}
        elif blob in forgotten:
            clean = redactor.value(forgotten[blob], False)
        elif start[1] == b"answers":
            clean = {"answers": {slot: redactor.text(text) for slot, text in note["answers"].items()}}
        elif start[1] == b"requested":
            kind = kinds.get(blob, "source")  # which is the most thorough
            clean = {"requested": [[redactor.requested(value, kind), *rest] for value, *rest in note["requested"]]}
        elif start[1] == b"published":
            domains = (row["domain"] for row in note["published"]["data"].get("top_domains", ()))
            lost = redactor.emptied_hosts(domains if gone or every_host else ())
            clean = {"published": _without_words(note["published"], redactor, lost)}
        elif start[1] == b"places":
            clean = redactor.without_places(note)
        else:
            clean = _without_paths(note, paths[blob]) if blob in paths else note
            clean = redactor.value(clean, blob in reasons)
            if blob in sources and clean.get("name") != note.get("name"):
                clean["name"] = sources[blob]  # a partly redacted name selects no source, so use the id
        if clean != note:
            copies[blob] = transaction.put_note(clean)
    return copies
