"""Each model's answers, as signed versions. The words lie in a note, so a version can be erased."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members
from cas.core.times import iso
from cas.core.wording import plain
from cas.reports.answers import Given, as_toml, question_of, read_answers, read_slot
from cas.reports.contradictions import COVERAGE, contradictions, models_of
from cas.reports.facts import Facts
from cas.rights.giving_way import giving_way
from cas.store.acts import act_of, commits_of, who_and_when
from cas.store.storage.disk import unique_name
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.view import View

_LONGEST_NAME = 200


@dataclass
class AnswerVersion:
    id: str
    model: str
    number: int
    time: str
    by: str
    runs: list[str]
    snapshots: list[str]
    sme: bool
    answers: dict[str, str]  # by question's key or, about one source, `source.KEY.ID`
    changed: list[str]  # those keys that differ from the version before, and `coverage`
    erased: bool
    concurrent: bool  # it was saved in another clone, without knowledge of the version before

    @property
    def coverage(self) -> refs.Coverage:
        return {"runs": self.runs, "snapshots": self.snapshots, "sme": self.sme}


def readable(stored: Mapping[str, str]) -> dict[str, str]:
    """The answers that are well formed. One that is not, as when an erasure took part of a date, is a blank."""
    read = {}
    for slot, text in stored.items():
        with suppress(ValueError, InputError):
            read[slot] = read_slot(slot, text)
    return read


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return [slot for slot in {**one, **other} if one.get(slot) != other.get(slot)]


def maker_of(view: View, ref: str, operation: str) -> str:
    made = commits_of(view, operation, setting=ref) or [view.commits[view.refs[ref].commit]]
    return act_of(view, made[-1]).by


def versions_in(view: View, model: str) -> list[AnswerVersion]:
    stored = [(name, each) for name, each in view.refs_of(refs.ANSWERS) if each["model"] == model]
    stored.sort(key=lambda pair: (pair[1]["number"], pair[1]["time"], pair[0]))
    found: list[AnswerVersion] = []
    for name, each in stored:
        note, before = view.note(each["note"]), found[-1] if found else None
        version = AnswerVersion(
            id=name,
            model=model,
            number=len(found) + 1,
            time=iso(each["time"]),
            by=maker_of(view, refs.ANSWERS / name, "answers"),
            runs=each["runs"],
            snapshots=each["snapshots"],
            sme=each["sme"],
            answers=readable(note.get("answers", {})),
            changed=[],
            erased=not note,
            concurrent=each["after"] != (before and before.id),
        )
        if note:
            version.changed = differing(before.answers if before else {}, version.answers)
            version.changed += [COVERAGE] if before and before.coverage != version.coverage else []
        found.append(version)
    return found


def latest_in(view: View, model: str) -> AnswerVersion | None:
    return next(reversed(versions_in(view, model)), None)


def first_coverage(view: View, model: str) -> refs.Coverage:
    """What a model's reports cover until someone chooses: all its runs."""
    return {"runs": sorted(models_of(view).get(model, ())), "snapshots": [], "sme": False}


def answer_versions(store: Store, model: str) -> list[AnswerVersion]:
    """Oldest first."""
    return versions_in(store.view(), model)


def draft_answers(store: Store, model: str | None = None) -> str:
    """An answers file as TOML, with a table for each source of the store: blank, or with a model's saved answers."""
    view = store.view()
    saved = latest_in(view, model) if model else None
    return as_toml(view, saved.answers if saved else {})


def said_against(found: Mapping[str, str]) -> str:
    return "".join(f"\n  {slot}: {against}" for slot, against in found.items())


def save_slots(
    store: Store, model: str, slots: Mapping[str, str], coverage: refs.Coverage, after: str | None
) -> AnswerVersion:
    """`slots` are checked answers. See `save_answers`."""
    if not model.strip() or model != plain(" ".join(model.split())) or len(model) > _LONGEST_NAME:
        raise InputError(f"{model[:80]!r} cannot name a model: write up to {_LONGEST_NAME} characters on one line")
    coverage = {**coverage, "runs": sorted(set(coverage["runs"])), "snapshots": sorted(set(coverage["snapshots"]))}

    def work(transaction: Transaction) -> AnswerVersion:
        facts = Facts(transaction, coverage["snapshots"], coverage["runs"])
        coverage["snapshots"] = sorted(each.name for each in facts.snapshots[: len(coverage["snapshots"])])
        last = latest_in(transaction, model)
        if last and not last.erased and (last.answers, last.coverage) == (slots, coverage):
            return last
        if last and after not in (None, last.id):
            made = who_and_when(last.by, last.time)
            raise RefusedError(f"version {last.number} was saved {made}, so yours was not: compare them", stale=True)
        found = contradictions(facts, slots, model)
        if last and last.coverage == coverage:  # an older answer that the store has overtaken need not stop this one
            older = contradictions(facts, last.answers, model)
            found = {
                slot: of for slot, of in found.items() if slot not in older or slot in differing(last.answers, slots)
            }
        if found:
            raise RefusedError(
                f"the store contradicts these, so nothing was saved:{said_against(found)}", against=found
            )
        saved = refs.SavedAnswers(
            model=model,
            number=last.number + 1 if last else 1,
            after=last.id if last else None,
            time=transaction.now(),
            note=transaction.put_note({"answers": dict(slots)}),
            **coverage,
        )
        transaction.set_ref(refs.ANSWERS / unique_name()[:12], saved)
        transaction.commit("answers", f"Save version {saved['number']} of the answers for {model}")
        return versions_in(transaction, model)[-1]

    return giving_way(store, work)


def save_answers(
    store: Store,
    model: str,
    answers: Given,
    *,
    runs: Sequence[str] = (),
    snapshots: Sequence[str] = (),
    sme: bool | None = None,
    after: str | None = None,
) -> AnswerVersion:
    """Sign a new version of a model's answers, unless nothing changed. One that the store contradicts is refused.

    What is not given stays as it was. `after` is the id of the version that was edited, or "" for none: if another
    has been saved since, this one is refused.
    """
    view = store.view()
    last = latest_in(view, model)
    coverage = last.coverage if last else first_coverage(view, model)
    if runs or snapshots:
        coverage |= {"runs": names(runs), "snapshots": names(snapshots)}
    coverage["sme"] = coverage["sme"] if sme is None else sme
    slots = last.answers if last and answers is None else read_answers(view, answers)
    return save_slots(store, model, slots, coverage, after)


def names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def erase_answers(store: Store, model: str, version: int | str) -> AnswerVersion:
    """Destroy the words of one version, given its number or id, and the published copies that were made from it."""
    with store.transaction() as transaction:
        found = [each for each in versions_in(transaction, model) if str(version) in (each.id, str(each.number))]
        if not found:
            raise InputError(f"the answers for {model} have no version {version}")
        notes = [each["note"] for _, each in transaction.refs_of(refs.PUBLISHED) if each["answers"] == found[0].id]
        copies = map(transaction.last_copy, (transaction[refs.ANSWERS / found[0].id]["note"], *notes))
        if left := [copy for copy in copies if copy]:
            transaction.erase(Members(), dict.fromkeys(left))
            transaction.commit("forget", f"Erase version {found[0].number} of the answers for {model}")
    return versions_in(store.view(), model)[found[0].number - 1]


def in_words(slot: str) -> str:
    return "The runs and snapshots that are covered, or the SME rule." if slot == COVERAGE else question_of(slot).words
