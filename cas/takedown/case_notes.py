"""What a takedown's case stores, all in erasable notes: who asked, and the values that they named."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.ids import BlobId
from cas.core.times import DAY, iso
from cas.rights import forms
from cas.store.acts import commits_of
from cas.store.transaction import Transaction
from cas.store.view import View

FIRST_VALUES = 25  # they have a note of their own, so that a page need not read a long list


class Asker(NamedTuple):
    requester: str | None = None
    received: str | None = None  # a day
    reference: str | None = None  # the requester's or the organisation's own

    def checked(self, view: View) -> dict[str, str]:
        stated = {key: text for key, value in self._asdict().items() if (text := str(value or "").strip())}
        if "received" in stated:
            try:
                stated["received"] = forms.day(stated["received"])[:10]
            except ValueError as error:
                raise InputError(f"the request was received on {stated['received']!r}: {error}") from None
            if stated["received"] > iso(view.now() + DAY)[:10]:  # a day's grace for time zones
                raise InputError(f"the request cannot have been received on {stated['received']}: give a past day")
        return stated


def open_case(transaction: Transaction, name: str, asker: Object, rows: Sequence[refs.RequestedValue]) -> None:
    notes = [transaction.put_note({"requested": part}) for part in (rows[:FIRST_VALUES], rows[FIRST_VALUES:]) if part]
    transaction.set_ref(refs.CASE / name, refs.Case(note=transaction.put_note(asker), values=notes, count=len(rows)))


def stored_values(view: View, name: str) -> Iterator[refs.RequestedValue]:
    """Each value, or None once it is erased, with the documents that it named and those that were near."""
    case = view.ref(refs.CASE / name)
    for note in case["values"] if case else ():
        yield from view.note(note).get("requested", ())


def forgotten_notes(view: View) -> dict[BlobId, Object]:
    """What must be left of each note of a forgotten case, where it says more. A join can bring the words back."""
    wanted: dict[BlobId | None, Object] = {}
    for name in (name for name, case in view.refs_of(refs.CASE) if case.get("forgotten")):
        case, rule = view[refs.CASE / name], view[refs.RULE / name]
        wanted |= {case["note"]: {}, rule["note"]: {}}
        wanted |= {note: {} for note in case["values"] if rule["kind"] == "subject"}
        for commit in commits_of(view, "remove", "restore", setting=refs.RULE / name):
            content = view.folder.commit(commit).content
            if content["operation"] != "remove" or refs.TOMBSTONE / name in content["refs"]:
                note: Object = {key: each for key, each in view.note(content.get("note")).items() if key != "reason"}
                wanted[content.get("note")] = {**note, "message": note.get("message", "").partition(": ")[0]}
    copies = {copy: clean for blob, clean in wanted.items() if (copy := view.last_copy(blob))}
    return {blob: clean for blob, clean in copies.items() if view.note(blob) != clean}  # type: ignore[arg-type]
