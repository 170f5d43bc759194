"""Reports: facts from the store and answers from the provider, as one document with several renderings."""

from collections.abc import Callable, Sequence

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.wording import count
from cas.reports.answers import Answers, Given, read_answers
from cas.reports.boundary import masked
from cas.reports.checklist import checklist
from cas.reports.contradictions import COVERAGE, contradictions, models_of
from cas.reports.disclosures import ab2013, datasheet
from cas.reports.dta import dta
from cas.reports.eu import eu
from cas.reports.facts import Facts
from cas.reports.model import Body, Text, listed
from cas.reports.rendering import Report
from cas.reports.summary import summary
from cas.reports.versions import first_coverage, latest_in, names, said_against
from cas.store.store import Store, outliving_erasures
from cas.store.view import View

REPORTS: dict[str, Callable[[Facts, Answers], Body]] = {
    each.__name__: each for each in (summary, eu, datasheet, dta, ab2013, checklist)
}
_UNREAD = "The figures count all data that was planned for training. Not all of it is on record as having been read."
ASKING = ("eu", "ab2013", "datasheet", "dta")  # those that have questions, and can be published


def check_kind(kind: str, *, clean: bool) -> None:
    if kind not in REPORTS:
        raise InputError(f"there is no report {kind!r}: choose from {', '.join(REPORTS)}")
    if clean and kind not in ASKING:
        raise InputError(f"the {kind} report is for inside use: only {', '.join(ASKING)} have a form to publish")


def body_of(kind: str, facts: Facts, given: Answers, *, sme: bool, annex: bool) -> Body:
    return eu(facts, given, sme=sme, annex=annex) if kind == "eu" else REPORTS[kind](facts, given)


def drafted(
    view: View,
    kind: str,
    coverage: refs.Coverage,
    given: Answers,
    model: str | None = None,
    *,
    annex: bool = True,
) -> Report:
    """A report with each blank and contradiction marked."""
    facts = Facts(view, coverage["snapshots"], coverage["runs"], clean=given.clean)
    body, blanks = body_of(kind, facts, given, sme=coverage["sme"], annex=annex), list(given.blanks)
    if facts.clean and facts.counts_unread:  # the clean form has no notes, so it says this in its first section
        body.sections[0].blocks = [*body.sections[0].blocks, Text(_UNREAD)]
    against = contradictions(facts, given.slots, model)
    against = {slot: each for slot, each in against.items() if slot in given.asked or slot == COVERAGE}
    notes = [f"This is a draft, not for publication: it lacks {count(len(blanks), 'answer')}, marked BLANK."] * bool(
        blanks
    )
    notes += (
        f"This is a draft, not for publication: the store contradicts {slot}, since {each}."
        for slot, each in against.items()
    )
    if facts.runs and (left := [run for run in models_of(view).get(model or "", ()) if run not in facts.runs]):
        facts.notes.append(f"{model} was also trained by {listed(left)}, whose data is not counted.")
    notes, blanks, against, body = masked((notes + facts.notes, blanks, against, body), given.stated)
    return Report(
        kind=kind,
        head=view.head.hex(),
        time=facts.time_of(-1),
        snapshots=[{"name": each.name, "id": each.id.hex()} for each in facts.snapshots],
        runs=facts.runs,
        documents=facts.cells.documents,
        bytes=facts.cells.bytes,
        tokens=facts.tokens,
        erased=facts.erased,
        notes=notes,
        blanks=blanks,
        body=body,
        contradictions=against,
        clean=given.clean,
    )


def refuse_draft(made: Report, remedy: str) -> None:
    if blanks := made.blanks:
        lacks = f"the {made.kind} report lacks {count(len(blanks), 'answer')}: {remedy}"
        raise RefusedError(lacks + "".join(f"\n  {key}" for key in blanks), blanks=blanks)
    if against := made.contradictions:
        raise RefusedError(f"the store contradicts these answers: correct them{said_against(against)}", against=against)


@outliving_erasures
def report(
    store: Store,
    kind: str,
    snapshots: str | Sequence[str] = (),
    *,
    runs: str | Sequence[str] = (),
    answers: Given = None,
    draft: bool = False,
    sme: bool | None = None,
    model: str | None = None,
    clean: bool = False,
    annex: bool | None = None,
) -> Report:
    """Report on snapshots, and on what runs were delivered. A blank or contradicted answer is refused, unless `draft`.

    A `model` supplies its saved answers, runs, snapshots and SME rule, where they are not given. `clean` is the form
    to publish, which has the EU summary's annex only if `annex` is true.
    """
    check_kind(kind, clean=clean)
    if sme and kind != "eu":
        raise InputError(f"--sme shortens the eu report's list of domains: drop it for {kind}")
    view = store.view()
    saved = latest_in(view, model) if model else None
    coverage = saved.coverage if saved else first_coverage(view, model or "")
    if model and not (saved or coverage["runs"]):
        raise InputError(f"no run trained a model {model!r}, and no answers are saved for one: check the name")
    if snapshots or runs:
        coverage |= {"runs": names(runs), "snapshots": names(snapshots)}
    coverage["sme"] = coverage["sme"] if sme is None else sme
    slots = saved.answers if saved and answers is None else read_answers(view, answers)
    made = drafted(
        view, kind, coverage, Answers(slots, clean=clean), model, annex=not clean if annex is None else annex
    )
    if not draft:
        start = "draft a file with `prov report answers -o FILE`, fill it in and give it with --answers"
        refuse_draft(made, f"{start if answers is None and not saved else 'fill them in'}, or use --draft")
    return made
