"""The questions and their answers: what only the provider can say. No answer is ever guessed."""

import re
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cas.core import refs
from cas.core.errors import InputError
from cas.reports.facts import Source
from cas.reports.model import Answer, day_in_figures
from cas.rights import forms
from cas.rights.forms import Question
from cas.rights.gate import source_name
from cas.store.store import PathLike
from cas.store.view import View

Given = PathLike | Mapping[str, Any] | None

_TITLE = (
    "Answers for `prov report --answers`. Each question names the reports that ask it.\n"
    '# A blank that a report needs fails it. Where a question does not apply, write "Not applicable".'
)


def _yes_or_no(value: object) -> str:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "false", "no"):
        raise ValueError('write "yes" or "no"')
    return "Yes" if word in ("true", "yes") else "No"


def _hours(value: object) -> str:
    if type(value) not in (int, float) or not 0 <= value < 1e15:  # type: ignore[operator]
        raise ValueError("write a number of hours, without quotes")
    return str(value)


def _words(value: object) -> str:
    """Take text, or an unquoted date or integer. An unquoted 1.10 is refused, since it would lose a digit."""
    return str(value) if type(value) is int or hasattr(value, "isoformat") else forms.text(value)


_READERS = {"text": _words, "yes_no": _yes_or_no, "date": forms.day, "hours": _hours}


class Asked(NamedTuple):
    key: str
    type: str  # text, yes_no, date or hours
    words: str  # for a person
    help: str  # for the file: also which reports ask it, and when


@cache
def questions() -> dict[str, Asked]:
    """By key. That of a question about each source starts with `source.`."""
    path = Path(__file__).with_name("data") / "questions.txt"
    rows = (line.split(maxsplit=2) for line in path.read_text("utf-8").splitlines() if line[:1].isalpha())
    return {
        key: Asked(key, kind, re.sub(r"^\(.*?\) | \| .*", "", text), text.replace(" | ", " "))
        for key, kind, text in rows
    }


def _questions() -> list[Question]:
    asked = [Question(each.key, _READERS[each.type], each.help) for each in questions().values()]
    each = [one._replace(key=one.key.removeprefix("source.")) for one in asked if one.key.startswith("source.")]
    about = "One [[source]] for each source. Its intake form answers for what you leave blank. Keep these last."
    return [*(one for one in asked if "." not in one.key), Question("source", forms.tables, about, rows=each)]


def source_id(view: View, name: str) -> str | None:
    return next((each for each in (view.index_keys.source(name), name) if view.ref(refs.SOURCE / each)), None)


def read_answers(view: View, given: Given) -> dict[str, str]:
    """Checked answers by their slot, which is a question's key or, about one source, `source.KEY.ID`."""
    read = forms.read_form({} if given is None else given, _questions())
    rows, names = list(filter(None, read.pop("source", ()))), set()
    for row in rows:
        if "name" not in row or (name := row.pop("name")) in names:
            raise InputError(f"{forms.place_of(given or {})}: give each [[source]] a name of its own")
        names.add(name)
        if not (source := source_id(view, name)):
            warnings.warn(f"answers for {name!r} are ignored: `prov source list` has no such source", stacklevel=3)
        read |= {f"source.{key}.{source}": text for key, text in row.items() if source}
    return read


def question_of(slot: str) -> Asked:
    key = slot.rpartition(".")[0] or slot
    if key not in questions() or key == "source.name":
        raise InputError(f"there is no question {slot!r}")
    return questions()[key]


def read_slot(slot: str, text: str) -> str:
    """One answer as a form gives it. Its ValueError says what to write instead."""
    if (kind := question_of(slot).type) != "hours":
        return _READERS[kind](text)
    if not re.fullmatch(r"[0-9]{1,14}(\.[0-9]+)?", text):
        raise ValueError("write a number of hours, such as 1200")
    return text


def as_toml(view: View, slots: Mapping[str, str]) -> str:
    """An answers file with these filled in, and a table for each source of the store."""
    hours = {slot: float(text) for slot, text in slots.items() if question_of(slot).type == "hours"}
    known = {slot: int(number) if number.is_integer() else number for slot, number in hours.items()}
    sources = {source: {"name": source_name(view, source)} for source in view.ref_names(refs.SOURCE)}
    for slot, text in slots.items():
        if slot.startswith("source.") and (source := slot.rpartition(".")[2]) in sources:
            sources[source][slot.split(".")[1]] = text
    return forms.draft(_TITLE, _questions(), {**slots, **known, "source": list(sources.values())})


class Answers:
    """Remembers each question that a report asked, each blank, and each answer that it got."""

    def __init__(self, slots: Mapping[str, str], *, clean: bool = False, every: bool = False) -> None:
        """With `every`, an optional question that is not answered gives a blank, so that a form can place it."""
        self.slots, self.clean, self._every = slots, clean, every
        self.asked: dict[str, bool] = {}  # slots, and whether each is required
        self.blanks: dict[str, str] = {}  # their slots, by their names in messages
        self.stated: set[str] = set()

    def __call__(self, key: str) -> Answer:
        text = self.slots.get(key)
        if text and self.clean and questions()[key].type == "date":
            text = day_in_figures(text)
        return self._needed(key, key, text)

    def optional(self, key: str) -> Answer | None:
        self.asked.setdefault(key, False)
        if text := self.slots.get(key):
            self.stated.add(text)
        return Answer(key, text or "", key) if text or self._every else None

    def known(self, source: Source, key: str) -> str | None:
        self.asked.setdefault(slot := f"source.{key}.{source.id}", False)
        return self.slots.get(slot) or source.form.get(key)

    def about(self, source: Source, key: str) -> Answer:
        return self._needed(f"{key} of the source {source.name}", f"source.{key}.{source.id}", self.known(source, key))

    def _needed(self, name: str, slot: str, text: str | None) -> Answer:
        self.asked[slot] = True
        if text:
            self.stated.add(text)
        else:
            self.blanks[name] = slot
        return Answer("not answered yet" if self.clean else name, text or "", slot)
