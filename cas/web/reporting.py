"""Routes for reports: a model's questions, its preview and publication, and reports on any snapshot or run."""

from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

from flask import g

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.reports import publishing, versions
from cas.reports import report as reports
from cas.reports.answers import Answers, question_of, read_answers, read_slot
from cas.reports.contradictions import COVERAGE, models_of, snapshots_of
from cas.reports.questionnaire import questionnaire
from cas.reports.rendering import Report
from cas.rights import forms
from cas.rights.gate import source_name
from cas.takedown.replies import organisation_in
from cas.web.cases import told
from cas.web.forms import in_words
from cas.web.kept import Kept
from cas.web.roles import Right
from cas.web.routes import Call, File, Redirect, route

_LONGEST_ANSWER = 20_000
_FORMS = {
    "html": ("html", "html", "text/html"),
    "download": ("html", "html", "application/octet-stream"),
    "markdown": ("markdown", "md", "text/markdown"),
    "json": ("json", "json", "application/json"),
    "csv": ("csv", "csv", "text/csv"),
}


class _Unsaved(NamedTuple):
    """What someone typed and could not save: only their own changes, to be laid over the latest version."""

    model: str
    answers: dict[str, str]
    coverage: refs.Coverage | None
    problem: str
    faults: dict[str, str]


_UNSAVED = Kept[_Unsaved]("open the questions again")


def _subject(call: Call) -> Object:
    return {
        "model": " ".join(call.text("model", longest=200).split()),
        "kind": call.choice("kind", reports.ASKING, "eu"),
    }


@route("GET", "/reports", Right.AUDIT, "reports.html")
def report_kinds(call: Call) -> Object:
    view, runs = call.view, models_of(call.view)
    models = []
    for name in dict.fromkeys([*(each["model"] for _, each in view.refs_of(refs.ANSWERS)), *reversed(runs)]):
        last = {kind: publishing.publications_in(view, kind, name)[-1:] for kind in reports.ASKING}
        published = {kind: asdict(each[0]) if each else None for kind, each in last.items()}
        models.append({"model": name, "runs": runs.get(name, []), "published": published})
    return {
        "kinds": list(reports.REPORTS),
        "asking": reports.ASKING,
        "models": models,
        "snapshots": view.ref_names(refs.SNAPSHOT)[::-1],
        "runs": list(snapshots_of(view))[::-1],
        "answers": call.answers is not None,
    }


def _from_file(call: Call) -> dict[str, str]:
    """The answers that the server was started with. One that has gone bad since is a blank, and spoils no other."""
    slots: dict[str, str] = {}
    with suppress(InputError):
        stated = forms.parse_toml(forms.read_limited(call.answers, forms.MAX_FORM, ""), "") if call.answers else {}
        for key, value in stated.items():
            with suppress(InputError):
                slots |= read_answers(call.view, {key: value})
    return slots


def _file(call: Call, made: Report, name: str) -> File:
    method, suffix, media_type = _FORMS[call.choice("format", list(_FORMS), "html")]
    if method == "csv" and made.kind != "eu":
        raise InputError("only the EU summary has a list of domains to download as CSV")
    text = getattr(made, method)()
    if media_type == "text/html" and not (made.clean or g.api):  # a download has no such link
        text = text.replace("<body>", '<body>\n<nav><a href="/reports">← All reports</a></nav>', 1)
    return File(f"{'DRAFT-' * (made.draft and made.clean)}{name}.{suffix}", media_type, text.encode())


@route("GET", "/report", Right.AUDIT)
def report(call: Call) -> File:
    """On a `model`, or on each `snapshot` and `run`. One that lacks answers is a draft, and marks each blank."""
    kind, model, clean = call.choice("kind", list(reports.REPORTS)), call.text("model", ""), call.flag("clean")
    snapshots, runs, sme = call.texts("snapshot"), call.texts("run"), call.flag("sme") and kind == "eu"
    annex = call.flag("annex") if clean or call.text("annex", "") else True
    if model:
        options: Object = {
            "runs": runs,
            "sme": sme or None,
            "model": model,
            "clean": clean,
            "annex": annex,
            "draft": True,
        }
        return _file(call, reports.report(call.store, kind, snapshots, **options), f"{kind}-{model}")
    if not (snapshots or runs):
        raise InputError("choose at least one snapshot or training run")
    reports.check_kind(kind, clean=clean)
    coverage: refs.Coverage = {"runs": runs, "snapshots": snapshots, "sme": sme}
    made = reports.drafted(call.view, kind, coverage, Answers(_from_file(call), clean=clean), annex=annex)
    return _file(call, made, "-".join([kind, *snapshots, *runs])[:120])


@route("GET", "/report/questions", Right.REPORT, "report_questions.html")
def report_questions(call: Call) -> Object:
    view, page = call.view, _subject(call)
    last = versions.latest_in(view, model := page["model"])
    slots, coverage = (last.answers, last.coverage) if last else ({}, versions.first_coverage(view, model))
    if not last and (sender := organisation_in(view)):
        slots = {"provider": sender.name, "contact": sender.contact}
    unsaved = _UNSAVED.of(call.holder).get(call.text("draft", ""))
    unsaved = unsaved if unsaved and unsaved.model == model else _Unsaved(model, {}, None, "", {})
    chosen = unsaved.coverage or coverage
    coverage = chosen if chosen["runs"] or chosen["snapshots"] else coverage
    said = versions.readable({slot: text for slot, text in (slots | unsaved.answers).items() if text})
    parts, against = (
        questionnaire(view, page["kind"], model, coverage, said)
        if coverage["runs"] or coverage["snapshots"]
        else ([], {})
    )
    prompts = {each.slot: each for part in parts for each in part.questions}
    for slot in unsaved.answers.keys() & prompts.keys():
        prompts[slot].answer = unsaved.answers[slot]
    faults = {slot: f"The store contradicts this: {each}" for slot, each in against.items()} | unsaved.faults
    trained = {run: name for name, runs in models_of(view).items() for run in runs}
    return {
        **page,
        "version": last and {key: getattr(last, key) for key in ("id", "number", "by", "time", "erased")},
        "coverage": chosen,
        "runs": [{"run": run, "model": trained.get(run), "snapshots": of} for run, of in snapshots_of(view).items()],
        "snapshots": view.ref_names(refs.SNAPSHOT)[::-1],
        "parts": list(map(asdict, parts)),
        "faults": faults,
        "asked": {slot: versions.in_words(slot) for slot in faults},
        "elsewhere": [slot for slot in faults if slot not in (*prompts, COVERAGE)],
        "problem": unsaved.problem,
    }


def _typed(call: Call) -> dict[str, str]:
    """A form has a field `a.SLOT` for each answer, and JSON an object `answers`. An empty one clears its answer."""
    if g.api:
        given = call.fields.get("answers", {})
    else:
        given = {name[2:]: call.fields[name] for name in call.fields if name.startswith("a.")}
    if not isinstance(given, dict) or not all(
        isinstance(each, str) and len(each) <= _LONGEST_ANSWER for each in given.values()
    ):
        raise InputError(f"each answer must be text of up to {_LONGEST_ANSWER:,} characters")
    for slot in given:
        question_of(slot)
    return {slot: text.replace("\r\n", "\n").strip() for slot, text in given.items()}


def _after_saving(result: Object) -> Redirect:
    page = {key: result[key] for key in ("model", "kind")}
    if "draft" in result:
        return Redirect("report_questions", {**page, "draft": result["draft"]}, "")
    notice = f"Version {result['number']} of the answers for {result['model']} is saved."
    return Redirect("report_status" if result["onward"] else "report_questions", page, notice)


def _overtaken(base: dict[str, str], last: versions.AnswerVersion, mine: dict[str, str]) -> dict[str, str]:
    """What a colleague saved meanwhile for the answers that this person changed too."""
    both = (
        slot
        for slot in versions.differing(base, last.answers)
        if mine.get(slot) not in (None, last.answers.get(slot, ""))
    )
    return {slot: f"{last.by} has just saved instead: “{last.answers.get(slot, '')}”" for slot in both}


@route("POST", "/report/save", Right.REPORT, redirect_to=_after_saving)
def save_report_answers(call: Call) -> Object:
    """Changes the answers that it is given, in the version `after`."""
    page, typed, after = _subject(call), _typed(call), call.text("after", "")
    saved = versions.versions_in(call.view, model := page["model"])
    base = next((each for each in saved if each.id == after), None)
    before, was = (base.answers, base.coverage) if base else ({}, versions.first_coverage(call.view, model))
    coverage: refs.Coverage = {
        "runs": sorted(call.texts("run")),
        "snapshots": sorted(call.texts("snapshot")),
        "sme": call.flag("sme"),
    }
    if g.api and call.fields.keys().isdisjoint(("run", "snapshot")):
        coverage = {**was, "sme": call.flag("sme") if "sme" in call.fields else was["sme"]}
    mine, faults = {slot: text for slot, text in typed.items() if text != before.get(slot, "")}, {}
    for slot, text in mine.items():
        try:
            mine[slot] = text and read_slot(slot, text)
        except ValueError as error:
            faults[slot] = str(error).replace(", without quotes", "")
    if not (coverage["runs"] or coverage["snapshots"]):
        faults[COVERAGE] = "choose at least one training run or snapshot"
    try:
        if faults:
            raise InputError(f"nothing was saved:{versions.said_against(faults)}")
        slots = {slot: text for slot, text in (before | mine).items() if text}
        made = versions.save_slots(call.store, model, slots, coverage, after)
    except (InputError, RefusedError) as error:
        if g.api:
            raise
        problem = (
            "Nothing was saved. Correct what is marked below."
            if faults or "against" in error.details
            else in_words(error)
        )
        if "stale" in error.details and (last := versions.latest_in(call.store.view(), model)):
            faults = _overtaken(before, last, mine)
            problem = (
                f"{last.by} saved version {last.number} while you worked, so yours is not saved yet. Below are their"
                " answers with your changes. Check them, and save again."
            )
        unsaved = _Unsaved(model, mine, None if coverage == was else coverage, problem, faults)
        return {**page, "draft": _UNSAVED.put(call.holder, unsaved)}
    return {**asdict(made), **page, "onward": call.flag("onward")}


def _question(call: Call, slot: str) -> str:
    source = slot.rpartition(".")[2]
    about = f"{source_name(call.view, source)}: " if refs.SOURCE / source in call.view.refs else ""
    return about + versions.in_words(slot)


@route("GET", "/report/status", Right.AUDIT, "report_status.html")
def report_status(call: Call) -> Object:
    """What stands between a model's report and its publication, what has changed since the last, and each version."""
    view, page = call.view, _subject(call)
    saved = versions.versions_in(view, model := page["model"])
    published = publishing.publications_in(view, kind := page["kind"], model)
    annex = call.flag("annex") if call.text("annex", "") else bool(published) and published[-1].annex
    rows = [
        {**asdict(each), "answers": len(each.answers), "changed": [_question(call, slot) for slot in each.changed]}
        for each in saved
    ]
    page |= {"versions": rows[::-1], "published": list(map(asdict, published[::-1])), "annex": annex}
    if not saved:
        return page
    given = Answers(saved[-1].answers, clean=True)
    made = reports.drafted(view, kind, saved[-1].coverage, given, model, annex=annex)
    old = publishing.copy_of(view, published[-1]) if published and not published[-1].erased else None
    return {
        **page,
        "blanks": [{"slot": slot, "words": _question(call, slot)} for slot in given.blanks.values()],
        "contradictions": [
            {"slot": slot, "words": _question(call, slot), "against": each}
            for slot, each in made.contradictions.items()
        ],
        "notes": [note for note in made.notes if not note.startswith("This is a draft")],
        "figures": made.body.figures,
        "changes": old and list(map(asdict, publishing.differences(old, made))),
        "seen": publishing.seen_of(made),
    }


def _to_status(result: Object) -> Redirect:
    return Redirect("report_status", {key: result[key] for key in ("model", "kind")}, result["notice"])


@route("POST", "/report/publish", Right.REPORT, redirect_to=_to_status)
def publish_report(call: Call) -> Object:
    page, annex, seen = _subject(call), call.flag("annex"), call.text("seen")

    def publish() -> Object:
        made = publishing.publish_report(call.store, page["kind"], page["model"], annex=annex, seen=seen)
        return {
            **asdict(made),
            "notice": f"Version {made.number} is on record as published. Download it below, and post it.",
        }

    return told(publish, **page)


@route("GET", "/report/published", Right.AUDIT)
def published_report(call: Call) -> File:
    (model, kind), number = _subject(call).values(), call.number("number")
    return _file(call, publishing.published_report(call.store, kind, model, number), f"{kind}-{model}-{number}")


@route("POST", "/report/restore", Right.REPORT, redirect_to=_to_status)
def restore_answers(call: Call) -> Object:
    """Save an earlier `version` again, as the one after `after`."""
    page, wanted = _subject(call), call.text("version")
    old = next((each for each in versions.versions_in(call.view, page["model"]) if each.id == wanted), None)
    if not old or old.erased:
        raise InputError("there is no such version of the answers, or it was erased")

    def restore() -> Object:
        made = versions.save_slots(call.store, old.model, old.answers, old.coverage, call.text("after"))
        return {**asdict(made), "notice": f"Version {made.number} has the answers of version {old.number} again."}

    return told(restore, **page)


@route("POST", "/report/erase", Right.REPORT, redirect_to=_to_status)
def erase_answers(call: Call) -> Object:
    page = _subject(call)
    if call.text("confirm", "").lower() != "erase":
        raise InputError("an erasure cannot be undone: type the word erase to confirm it")
    gone = versions.erase_answers(call.store, page["model"], call.text("version"))
    return {**asdict(gone), **page, "notice": f"Version {gone.number} of the answers is erased."}
