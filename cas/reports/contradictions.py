"""Answers that the store shows to be untrue. Each check is one that no reading of the question escapes."""

import re
from collections.abc import Iterator, Mapping

from cas.core import refs
from cas.core.wording import count
from cas.query.exposure import line_of
from cas.query.history import deliveries_to_runs
from cas.reports import parts
from cas.reports.facts import Cells, Facts
from cas.reports.model import listed
from cas.store.view import View

COVERAGE = "coverage"  # in place of a slot, for the choice of runs and snapshots
_DENIAL = re.compile(r"(?i)(?:no|none|nil|n/?a|not applicable|not used)\.?")
_OF_CRAWLS = ("crawler_names", "crawler_purposes", "crawler_behaviour", "crawled_content", "crawl_period")


def models_of(view: View) -> dict[str, list[str]]:
    """Each model that a pin names, with its runs and those that they go on from."""
    found: dict[str, dict[str, None]] = {}
    for _, pin in view.refs_of(refs.PIN):
        if pin["model"]:
            found.setdefault(pin["model"], {}).update(dict.fromkeys(run for run, _ in line_of(view, pin["run"])))
    return {model: list(runs) for model, runs in found.items()}


def snapshots_of(view: View) -> dict[str, list[str]]:
    """Each run, with the snapshots that it was pinned to or given."""
    pairs = [(pin["run"], pin["snapshot"]) for _, pin in view.refs_of(refs.PIN)]
    pairs += ((run, view[refs.EXPORT / name]["snapshot"]) for run, name in deliveries_to_runs(view))
    found: dict[str, list[str]] = {}
    for run, snapshot in dict.fromkeys(pairs):
        found.setdefault(run, []).append(snapshot)
    return found


def _coverage(facts: Facts, model: str) -> Iterator[str]:
    models, given = models_of(facts.view), snapshots_of(facts.view)
    if not (own := models.get(model)):
        return
    for run in (run for run in facts.runs if run not in own):
        if others := [name for name, runs in models.items() if run in runs]:
            yield f"the run {run} trained {listed(others)}, and not {model}"
    had = {snapshot for run in (*own, *facts.runs) for snapshot in given.get(run, ())}
    yield from (f"no run of {model} was given {each.name}" for each in facts.snapshots if each.name not in had)


def _wrong_model(facts: Facts, model: str | None, answer: str) -> str | None:
    """A public name may differ from a pin's, so only another model's name is surely wrong."""
    models, given, names = models_of(facts.view), snapshots_of(facts.view), {each.name for each in facts.snapshots}
    runs = facts.runs or [run for run, snapshots in given.items() if names.intersection(snapshots)]
    own = [model] if model in models else [name for name, of in models.items() if set(of).intersection(runs)]
    named = [name for name in models if re.search(rf"(?i)(?<![\w-]){re.escape(name)}(?![\w-])", answer)]
    if own and named and set(named).isdisjoint(own):
        return f"it names {listed(named)}, but this report is about the data of {listed(own)}"
    return None


def _misses_years(answer: str, cells: Cells) -> str | None:
    years, dated = re.findall(r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])", answer), parts.months(cells)
    open_start = re.search(r"(?i)\b(?:before|until|up to|earlier|prior)\b", answer)
    open_end = re.search(r"(?i)\b(?:since|from|after|onwards?|present|now|today|ongoing|date)\b", answer)
    if not (years and dated):
        return None
    is_range = len(set(years)) > 1
    early = dated[0][:4] < min(years) and is_range and not open_start
    late = dated[-1][:4] > max(years) and not open_end
    return (
        f"documents were collected from {parts.month(dated[0])} to {parts.month(dated[-1])}" if early or late else None
    )


def _found(facts: Facts, said: Mapping[str, str], model: str | None) -> Iterator[tuple[str, str | None]]:
    cells, dated = facts.cells, parts.months(facts.cells)
    yield COVERAGE, model and "; ".join(_coverage(facts, model))
    yield "model", _wrong_model(facts, model, said.get("model", ""))
    if dated and "" < said.get("market_date", "")[:7] < dated[-1] and said.get("collection_ongoing") != "Yes":
        later = f"some of the data was collected later, in {parts.month(dated[-1])}"
        yield "market_date", f"{later}. Give this version's date, or say that training continues"
    if dated and all(cell.month for cell in cells) and "" < said.get("first_used", "")[:7] < dated[0]:
        yield "first_used", f"none of the data was collected before {parts.month(dated[0])}"
    yield "collection_period", _misses_years(said.get("collection_period", ""), cells)
    yield "crawl_period", _misses_years(said.get("crawl_period", ""), cells.of_kind("crawl"))
    denied = {
        **dict.fromkeys(_OF_CRAWLS, (cells.of_kind("crawl"), "from your own crawls")),
        "user_services": (cells.of_kind("user"), "of user data"),
        "synthetic_use": (cells.of_kind("synthetic"), "of synthetic data"),
        "purchased": (cells.of_kind("licensed"), "of licensed data"),
        "personal_information": (
            cells.where(lambda cell: "L2" in cell.findings.get("pii", ())),
            "with personal data that was left in the text",
        ),
    }
    if said.get("user_model_interactions") == "No":
        denied["user_other_services"] = (cells.of_kind("user"), "of user data, which must come from one or the other")
    for slot, (some, words) in denied.items():
        if some and _DENIAL.fullmatch(said.get(slot, "")):
            yield slot, f"the data includes {count(some.documents)} {words}"
    unmasked = cells.where(
        lambda cell: "pii" not in cell.findings and any(s.stated.get("personal") for s in cell.sources)
    )
    if unmasked and said.get("personal_information") == "No":
        yield "personal_information", f"the data includes {count(unmasked.documents)} from a personal source, unmasked"
    for modality in ("Audio", "Video"):
        some, slot = Cells(cell for cell in cells if cell.modality == modality), f"{modality.lower()}_hours"
        if some and float(said.get(slot, 1)) == 0:
            yield slot, f"the data includes {count(some.documents)} of {modality.lower()}"


def contradictions(facts: Facts, said: Mapping[str, str], model: str | None) -> dict[str, str]:
    """What the store knows against each answer, by slot."""
    return {slot: against for slot, against in _found(facts, said, model) if against}
