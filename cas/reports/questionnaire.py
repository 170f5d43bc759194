"""A report as a form: section by section, the questions that it asks, with the facts that the store adds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cas.core import refs
from cas.reports import parts
from cas.reports.answers import Answers, question_of
from cas.reports.contradictions import contradictions
from cas.reports.facts import Facts
from cas.reports.model import Block, Field, Table, listed
from cas.reports.report import body_of
from cas.store.view import View


@dataclass
class Prompt:
    slot: str
    type: str
    words: str
    required: bool
    answer: str
    source: str | None  # that it asks about
    otherwise: str | None  # what the report says if it is left blank


@dataclass
class Part:
    title: str
    questions: list[Prompt] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)


def _fact(block: Block) -> tuple[str, str] | None:
    if isinstance(block, Field):
        return None if block.slots or block.value.startswith("urn:") else (block.label, block.value)
    if isinstance(block, Table) and "Domain" in block.columns:
        return f"Top domains, {block.title.lower()}", listed((str(row[1]) for row in block.rows), 8)
    if isinstance(block, Table) and "Honoured" in block.columns:
        return "Opt-outs honoured", "\n".join(f"{row[0]}: {str(row[1]).lower()}" for row in block.rows)
    return (
        (block.title or block.columns[0], listed((str(row[0]) for row in block.rows), 8))
        if isinstance(block, Table)
        else None
    )


def questionnaire(
    view: View, kind: str, model: str, coverage: refs.Coverage, slots: Mapping[str, str]
) -> tuple[list[Part], dict[str, str]]:
    """The parts, and what the store knows against the answers."""
    facts = Facts(view, coverage["snapshots"], coverage["runs"], clean=True)
    needed, placed = Answers(slots), Answers(slots, clean=True, every=True)
    body_of(kind, facts, needed, sme=coverage["sme"], annex=False)
    sources, waiting = {each.id: each for each in facts.cells.sources}, dict(needed.asked)
    pinned = parts.model(facts, Answers({}))

    def prompt(slot: str) -> Prompt:
        asked, source = question_of(slot), sources.get(slot.rpartition(".")[2])
        otherwise = source.form.get(slot.split(".")[1]) if source else None
        otherwise = pinned if slot == "model" and isinstance(pinned, str) else otherwise
        required = (waiting.pop(slot) or slot == "model") and not otherwise
        return Prompt(
            slot, asked.type, asked.words, required, slots.get(slot, ""), source.name if source else None, otherwise
        )

    found = []
    for section in body_of(kind, facts, placed, sme=coverage["sme"], annex=False).sections:
        here = dict.fromkeys(slot for block in section.blocks if isinstance(block, Field) for slot in block.slots)
        asked = [prompt(slot) for slot in here if slot in waiting]
        known = list(filter(None, map(_fact, section.blocks)))
        if asked or known:
            found.append(Part(f"{section.number} {section.title}".strip(), asked, known))
    if rest := [prompt(slot) for slot in list(waiting)]:
        found.append(Part("More about your sources", rest))
    return found, contradictions(facts, slots, model)
