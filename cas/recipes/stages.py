"""A stage: one step at one place in a recipe, with its selection and the results that it uses."""

from dataclasses import dataclass, field, replace
from typing import Self

from cas.core import refs
from cas.core.ids import NoteId, ObjectId
from cas.core.records import StepVersion
from cas.core.sets import Members
from cas.recipes.results import Result, step_id
from cas.store.transaction import Transaction
from cas.store.view import View

ERASED = "[erased]"


@dataclass(frozen=True)
class Stage:
    step: StepVersion
    kind: refs.StageKind
    reads: tuple[str, ...]
    note: refs.StageNote = field(default_factory=refs.StageNote)
    note_id: NoteId[refs.StageNote] | None = None  # None until the note is stored
    results: tuple[Result, ...] = ()
    failed: Members = field(default_factory=Members)
    selection: tuple[Members, Members] | None = None  # the records for which `where` was true, and false
    annotations: tuple[str, ...] = ()  # those whose scores `where` read

    @property
    def name(self) -> str:
        return self.step["step"]

    @property
    def id(self) -> ObjectId[StepVersion]:
        return step_id(self.step)

    @property
    def where(self) -> str | None:
        return self.note.get("where")

    @property
    def is_redacted(self) -> bool:
        """Whether an erasure has changed its expression, which then means something else and is never evaluated."""
        return ERASED in (self.where or "")

    @property
    def is_unnamed(self) -> bool:
        """Whether it was made inside a program. A merge has arguments only if it was run by a module's name for it."""
        return "<" in self.note.get("load", self.name) or (self.kind == "merge" and "arguments" not in self.note)

    @property
    def key(self) -> tuple[bytes, str | None]:
        """Two stages with the same key do the same."""
        return self.id, self.where

    @property
    def holds_back(self) -> bool:
        """Whether a document must go through it. An import speaks only of what it names, and a merge is optional."""
        return self.kind in ("map", "compare")

    def afresh(self) -> Self:
        return replace(self, results=(), failed=Members(), selection=None)

    def using(self, *results: Result) -> Self:
        return replace(self, results=(*self.results, *results))


def note_of(view: View, stored: refs.Stage) -> refs.StageNote:
    note = view.note(stored.get("note"))
    return {"where": ERASED, **note} if "selection" in stored else note


def read_stage(view: View, stored: refs.Stage) -> Stage:
    selection = stored.get("selection")
    return Stage(
        view.object(stored["step"]),
        stored["kind"],
        tuple(stored["reads"]),
        note_of(view, stored),
        stored.get("note"),
        tuple(Result(view, each) for each in stored["results"]),
        view.unpack(stored["failed"]),
        selection and (view.set_at(selection[0]), view.set_at(selection[1])),
        tuple(stored.get("annotations", ())),
    )


def stored_stage(transaction: Transaction, stage: Stage, counts: refs.Funnel) -> refs.Stage:
    stored: refs.Stage = {
        "step": transaction.put_object(stage.step),
        "kind": stage.kind,
        "reads": list(stage.reads),
        "results": [each.id for each in stage.results],
        "failed": transaction.pack(stage.failed),
        "counts": counts,
    }
    if stage.selection:
        stored["selection"] = transaction.put_set(stage.selection[0]), transaction.put_set(stage.selection[1])
    if stage.annotations:
        stored["annotations"] = list(stage.annotations)
    if stage.note:
        stored["note"] = stage.note_id or transaction.put_note(stage.note)
    return stored
