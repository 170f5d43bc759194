"""The Data & Trust Alliance's Data Provenance Standards 1.0.0. The page is drawn from the standard's own JSON."""

import calendar
from typing import Any

from cas.core.encoding import Object, blob_id
from cas.core.wording import count
from cas.reports import parts
from cas.reports.answers import Answers
from cas.reports.facts import Facts
from cas.reports.model import Answer, Basis, Body, Field, Section, say, yes_no

_SYSTEM = "Data Provenance Standards 1.0.0"
_METHODS = {"crawl": "web-scraping-crawling-textual", "synthetic": "machine-generated-mlops-synthetic"}
_PURPOSES = {"pretraining": "ai-pre-training", "evaluation": "ai-evaluation"}
_PLACES = ("processing-included", "processing-excluded", "storage-allowed", "storage-forbidden")


def dta(facts: Facts, answers: Answers) -> Body:
    objects = {
        "source": _source(facts, answers),
        "provenance": _provenance(facts, answers),
        "use": _use(facts, answers),
    }
    sections = [
        Section(str(number), name.capitalize(), [_field(key, value) for key, value in fields.items()])
        for number, (name, fields) in enumerate(objects.items(), 1)
    ]
    subtitle = f"After the Data & Trust Alliance's {_SYSTEM}"
    return Body("Data provenance metadata", subtitle, sections, parts.figures(facts), _json(objects))


def _source(facts: Facts, answers: Answers) -> Object:
    ids = sorted(snapshot.id for snapshot in facts.snapshots) + sorted(run.encode() for run in facts.runs)
    return {
        "version": "1.0.0",
        "title": answers("title"),
        "id": f"urn:prov:snapshot:{ids[0].hex()}" if len(ids) == 1 else f"urn:prov:set:{blob_id(b' '.join(ids)).hex()}",
        "location": answers.optional("location"),
        "issuer": [{"name": answers("provider"), "address": [answers("address")]}],
        "description": answers("description"),
    }


def _provenance(facts: Facts, answers: Answers) -> Object:
    cells, period = facts.cells, None
    if all(cell.month for cell in cells):
        first, *_, last = parts.months(cells) * 2
        period = {"start": f"{first}-01", "end": f"{last}-{calendar.monthrange(int(last[:4]), int(last[5:]))[1]}"}
    kinds = dict.fromkeys(source.kind for source in cells.sources)
    # Each is optional in the standard, and names one place, so it is given only where there is one source.
    only = {key: answers.known(cells.sources[0], key) for key in ("location", "supplier") if len(cells.sources) == 1}
    return {
        "source": only.get("location") and answers.about(cells.sources[0], "location"),
        "origin": only.get("supplier") and {"name": answers.about(cells.sources[0], "supplier")},
        "origin-geography": _countries(answers("origin_countries")),
        "date": max(map(facts.made, facts.snapshots))[:10],
        "generation-period": period,
        "generation-method": [_concept(_METHODS.get(kind, "other-na"), parts.KINDS[kind]) for kind in kinds],
        "format": sorted({cell.type or "application/octet-stream" for cell in cells}),
    }


def _use(facts: Facts, answers: Answers) -> Object:
    cells, scans = facts.cells, [step for step in facts.steps if step["step"] == "pii"]
    masked = cells.where(lambda cell: {"L0", "L1"} & set(cell.findings.get("pii", ()))).documents
    scanned = cells.where(lambda cell: "pii" in cell.findings).documents
    tool = ", ".join(dict.fromkeys(f"prov pii {step['version']}" for step in scans)) if scanned else None
    licenses = sorted({name for cell in cells for name in cell.licenses})
    bare = cells.where(lambda cell: not (cell.licenses or "grant" in cell.findings)).documents
    unstated = [f"None is stated for {count(bare)}"] if bare else []
    regulation = _concept("pii", "Personally identifiable information")
    masking = {
        "tool-category": {"code": "masking", "system": "prov", "description": "Identifiers replaced by their kind"},
        "tool-used": tool,
        "result": [f"{count(scanned)} scanned, {masked:,} masked"],
    }
    return {
        "classification": [{"regulation": regulation, "evaluated": scanned == cells.documents, "tool": tool}],
        "consents": [f"Grant {name}" for name, grant in facts.grants.items() if grant.stated.get("personal")],
        "privacy-enhancing": [masking] if tool else None,
        **{key: _countries(answers.optional(key.replace("-", "_"))) for key in _PLACES},
        "license": [*licenses, *(f"Grant {name}" for name in facts.grants), *unstated],
        "intended-purpose": [_concept(_PURPOSES.get(each, "ai-other"), answers("purpose")) for each in facts.purposes],
        **{key: [given] if (given := answers.optional(key)) else None for key in ("copyright", "patent", "trademark")},
    }


def _concept(code: str, description: str | Answer) -> Object:
    return {"code": code, "system": _SYSTEM, "description": description}


def _countries(answer: Answer | None) -> list[Object] | None:
    if answer is None:
        return None
    names = [name.strip() for name in answer.text.split(",") if name.strip()] or [answer.text]
    return [{"country": Answer(answer.key, name, answer.slot)} for name in names]


def _json(value: Any) -> Any:
    """Optional keys without a value are left out. A blank, which only a draft has, is null."""
    if isinstance(value, dict):
        return {key: _json(each) for key, each in value.items() if each or each is False}
    if isinstance(value, list):
        return list(map(_json, value))
    return value.text or None if isinstance(value, Answer) else value


def _field(key: str, value: Any) -> Field:
    bases, slots = set(), list[str]()

    def words(part: Any) -> str:
        if isinstance(part, dict):
            shown = {name: each for name, each in part.items() if name != "system" and each is not None}
            if "code" in shown:
                return f"{words(part['description'])} ({part['code']})"
            return "; ".join(
                f"{name}: {words(each)}" if len(shown) > 1 else words(each) for name, each in shown.items()
            )
        if isinstance(part, list):
            return ", ".join(map(words, part))
        stated = yes_no(key, part) if isinstance(part, bool) else say(key, part)
        bases.add(stated.basis)
        slots.extend(stated.slots)
        return stated.value

    text = words(value) if value else "Not stated"
    basis: Basis = "blank" if "blank" in bases else "provider" if "provider" in bases else "store"
    return Field(key.replace("-", " ").capitalize(), text, basis, slots=slots)
