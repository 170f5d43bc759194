"""Published reports: a signed, erasable copy of each, and what has changed since the last."""

from collections.abc import Iterator
from dataclasses import dataclass

from cas.core import refs
from cas.core.encoding import Object, blob_id, encode
from cas.core.errors import InputError, RefusedError
from cas.core.times import iso
from cas.core.wording import count
from cas.reports.answers import Answers
from cas.reports.eu import LAST_UPDATE
from cas.reports.model import Body, Chart, Field, Table, Text, listed, plain_sections, sections_from
from cas.reports.rendering import Report
from cas.reports.report import check_kind, drafted, refuse_draft
from cas.reports.versions import AnswerVersion, latest_in, maker_of, versions_in
from cas.rights.giving_way import giving_way
from cas.store.storage.disk import unique_name
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.view import View

_PLURAL = {"Document": "Documents", "Source": "Sources"}
_KEPT = ("time", "documents", "bytes", "tokens")


@dataclass
class Publication:
    id: str
    model: str
    kind: str
    number: int
    time: str
    by: str
    answers: int  # the version that it was made from
    annex: bool
    erased: bool


@dataclass
class ReportChange:
    section: str
    label: str
    before: str | None
    after: str | None


def publications_in(view: View, kind: str, model: str) -> list[Publication]:
    stored = [
        (name, each) for name, each in view.refs_of(refs.PUBLISHED) if (each["model"], each["kind"]) == (model, kind)
    ]
    stored.sort(key=lambda pair: (pair[1]["number"], pair[1]["time"], pair[0]))
    numbers = {each.id: each.number for each in versions_in(view, model)} if stored else {}
    return [
        Publication(
            id=name,
            model=model,
            kind=kind,
            number=number,
            time=iso(each["time"]),
            by=maker_of(view, refs.PUBLISHED / name, "publish"),
            answers=numbers.get(each["answers"], 0),
            annex=each["annex"],
            erased=view.last_copy(each["note"]) is None,
        )
        for number, (name, each) in enumerate(stored, 1)
    ]


def published_reports(store: Store, kind: str, model: str) -> list[Publication]:
    """Oldest first."""
    return publications_in(store.view(), kind, model)


def copy_of(view: View, publication: Publication) -> Report:
    if not (kept := view.note(view[refs.PUBLISHED / publication.id]["note"]).get("published")):
        raise RefusedError(f"the copy of published version {publication.number} was erased")
    body = Body(kept["title"], kept["subtitle"], sections_from(kept["sections"]), kept["figures"], kept["data"])
    internal: Object = {"head": "", "snapshots": [], "runs": [], "erased": 0, "notes": [], "blanks": []}
    return Report(publication.kind, **internal, **{key: kept[key] for key in _KEPT}, body=body, clean=True)


def published_report(store: Store, kind: str, model: str, number: int) -> Report:
    """A report as it was published, less what has been erased since."""
    view = store.view()
    if not 1 <= number <= len(found := publications_in(view, kind, model)):
        raise InputError(f"the {kind} report of {model} has {count(len(found), 'published version')}, and no {number}")
    return copy_of(view, found[number - 1])


def _statements(made: Report) -> Iterator[tuple[str, str, str]]:
    """All that a report says, but for its date and its domains: each with its section and label."""
    yield from (("Headline figures", _PLURAL.get(label, label), value) for label, value in made.body.figures)
    for section in made.body.sections:
        title = f"{section.number} {section.title}".strip()
        for block in section.blocks:
            match block:
                case Field() if block.label != LAST_UPDATE:
                    yield title, block.label, block.value
                case Table() if "Domain" not in block.columns:
                    for first, *cells in block.rows:
                        shown = (f"{cell:,}" if isinstance(cell, int) else cell for cell in cells)
                        yield title, str(first), "; ".join(map(": ".join, zip(block.columns[1:], shown, strict=True)))
                case Chart():
                    yield from ((title, f"{block.title}: {bar.label}", count(bar.documents)) for bar in block.bars)
                case Text():
                    yield title, "Remarks", block.text


def _said(made: Report) -> dict[tuple[str, str], str]:
    said: dict[tuple[str, str], str] = {}
    for section, label, value in _statements(made):
        said[section, label] = f"{said[section, label]}\n{value}" if (section, label) in said else value
    return said


def _domains(made: Report) -> dict[str, int]:
    rows = made.body.data.get("top_domains", ())
    return {row["domain"] + f" ({row['modality']})" * (row["modality"] != "text"): row["bytes"] for row in rows}


def differences(old: Report, new: Report) -> list[ReportChange]:
    before, after, was, now = _said(old), _said(new), _domains(old), _domains(new)
    found = [
        ReportChange(*key, before.get(key), after.get(key))
        for key in after | before
        if before.get(key) != after.get(key)
    ]
    gone, come = listed(each for each in was if each not in now), listed(each for each in now if each not in was)
    resized = listed(each for each in now if was.get(each, now[each]) != now[each])
    lists = (("No longer listed", gone, ""), ("Newly listed", "", come), ("Listed with another size", "", resized))
    return found + [
        ReportChange("Top domains", label, one or None, other or None) for label, one, other in lists if one or other
    ]


def seen_of(made: Report) -> str:
    """Stands for exactly what a report says."""
    return blob_id(encode([list(map(list, _statements(made))), _domains(made)])).hex()[:24]


def to_publish(view: View, kind: str, model: str, *, annex: bool) -> tuple[AnswerVersion, Report]:
    check_kind(kind, clean=True)
    if not (saved := latest_in(view, model)):
        raise InputError(f"no answers are saved for {model!r}: `prov report answers --model NAME --save` saves some")
    return saved, drafted(view, kind, saved.coverage, Answers(saved.answers, clean=True), model, annex=annex)


def report_changes(store: Store, kind: str, model: str) -> list[ReportChange]:
    """How the report would differ today from the version that was last published."""
    view = store.view()
    if not (found := publications_in(view, kind, model)):
        raise InputError(f"no {kind} report of {model!r} has been published")
    return differences(copy_of(view, found[-1]), to_publish(view, kind, model, annex=found[-1].annex)[1])


def publish_report(store: Store, kind: str, model: str, *, annex: bool = False, seen: str | None = None) -> Publication:
    """Sign a copy of the clean report as the published version, unless it says the same as the last. Nothing is sent.

    With `seen`, it is refused unless it says exactly what was shown.
    """

    def work(transaction: Transaction) -> Publication:
        saved, made = to_publish(transaction, kind, model, annex=annex)
        refuse_draft(made, "fill them in")
        if seen not in (None, seen_of(made)):
            raise RefusedError("the report has changed since it was shown, so nothing was published: check it again")
        earlier = publications_in(transaction, kind, model)
        if earlier and not earlier[-1].erased and not differences(copy_of(transaction, earlier[-1]), made):
            return earlier[-1]
        kept = {**{key: getattr(made, key) for key in _KEPT}, **vars(made.body)}
        entry = refs.Published(
            model=model,
            kind=kind,
            number=len(earlier) + 1,
            answers=saved.id,
            annex=annex,
            time=transaction.now(),
            note=transaction.put_note({"published": kept | {"sections": plain_sections(made.body.sections)}}),
        )
        transaction.set_ref(refs.PUBLISHED / unique_name()[:12], entry)
        transaction.commit("publish", f"Publish version {entry['number']} of the {kind} report of {model}")
        return publications_in(transaction, kind, model)[-1]

    return giving_way(store, work)
