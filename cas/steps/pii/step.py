"""The `pii` step: classify a document by the personal data in it, and mask identifiers."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from cas.core.errors import InputError
from cas.core.vocabulary import UNCOVERED
from cas.steps.engine.base import Document, Drop, Keep, SurveyingStep
from cas.steps.pii import (
    answers,
    code,
    entities,
    identifiers,
    languages,
    lexicon,
    masking,
    reidentify,
    sensitive,
    statements,
)
from cas.steps.pii.masking import MASKED, edited, find, labelled, mask, placeholders, spans_in
from cas.steps.pii.scanning import TOOL, Scanner, Span, content, disjoint, map_values, unescape

__all__ = ["Pii", "find", "mask"]

# The model is slow, and these columns and chat roles are settled without it.
_NO_NAMES = frozenset({*entities.COLUMNS, *reidentify.COLUMNS, TOOL})
_ROLES = frozenset({"system", "user", "assistant", "tool", "human", "gpt"})
_TURNS = dict.fromkeys(
    "text question answer prompt response completion input output instruction user assistant human bot".split(),
    "content",
)
_SHORT = 600  # characters
_LEVELS = (("L0", identifiers.DIRECT), ("L1", identifiers.INDIRECT), ("L2", sensitive.PROTECTED))

_scan_public = Scanner(masking.RULES + sensitive.RULES)
_scan_personal = Scanner(
    masking.RULES + identifiers.PERSONAL_RULES + entities.RULES + sensitive.RULES + sensitive.PERSONAL_RULES
)
_scan_statements = Scanner(statements.RULES)


def _in_public(column: str, text: str) -> list[Span]:
    return labelled(_scan_public, column, text)


def _is_worth_reading(text: str) -> bool:
    """Most short texts have nothing, and are known so by one scan. A long one is not worth scanning twice."""
    return len(text) > _SHORT or bool(spans_in(_in_public, "", text))


def _in_personal(column: str, text: str) -> list[Span]:
    spans = labelled(_scan_personal, column, text)
    if column in entities.COLUMNS and text:
        spans.append(Span(entities.COLUMNS[column], 0, len(text)))
    return spans


def _statements(text: str) -> list[Span]:
    """The rules for Chinese are written in simplified characters."""
    return list({span for spelling in {text, lexicon.simplified(text)} for span in _scan_statements(spelling)})


def _listed(name: str, given: str | Iterable[str]) -> list[str]:
    words = given.split(",") if isinstance(given, str) else given
    if not isinstance(words, list | tuple | set | frozenset) or not all(isinstance(word, str) for word in words):
        raise InputError(f"pii: {name} is {given!r}: give words with commas between them")
    return sorted({word.strip().lower() for word in words} - {""})


def _chosen_kinds(given: str | Iterable[str]) -> frozenset[str]:
    """The kinds that are named or, if each has a minus before it, all the others."""
    names = _listed("kinds", given)
    others = {name[1:] for name in names if name.startswith("-")}
    if not names or not MASKED.issuperset(others or names) or 0 < len(others) < len(names):
        raise InputError(
            f"pii: kinds is {given!r}: give some of {', '.join(sorted(MASKED))}, or those to leave, as in -ip,-url"
        )
    return MASKED - others if others else frozenset(names)


def _visible_quasis(column: str, text: str, spans: list[Span]) -> list[tuple[Span, reidentify.Quasi]]:
    """The quasi-identifiers that masking these spans leaves in view."""
    hidden = bytearray(len(text))
    for kind, start, end in spans:
        if kind in MASKED and kind != "url":
            hidden[start:end] = b"\1" * (end - start)
    found = reidentify.find(column, text)
    return [(span, reidentify.standard_form(span, text)) for span in found if 1 not in hidden[span.start : span.end]]


class _Cleaner:
    """Masks the values of a body or of its metadata, and notes spans as if the values were laid end to end."""

    __slots__ = ("asked", "kinds", "length", "level", "model", "review", "spans", "uncovered", "unmasked")

    def __init__(self, model: str | None, level: int, kinds: frozenset[str]) -> None:
        self.model = model  # set for personal sources only
        self.kinds = kinds
        self.unmasked: set[str] = set()  # kinds that were found, and that the user chose to leave
        self.uncovered: set[str] = set()
        self.level = level
        self.spans: list[list[Any]] = []
        self.review = False
        self.length = 0
        self.asked: dict[str, list[str]] = {}  # by the last turn in each column

    def __call__(self, column: str, text: str) -> str:
        offset = self.length
        self.length += len(text)
        text = masking.repair_json(text) if column else text
        found = spans_in(_in_public if self.model is None else _in_personal, column, text)
        edits = []
        if self.level:
            for span, (field, value) in _visible_quasis(column, text, self._chosen(found)):
                if (general := reidentify.generalise(field, value, self.level)) != value:
                    edits.append((span, general))
        if self.model is not None and column not in _NO_NAMES and text not in _ROLES:
            found += self._answers(column, text)
            found += self._read(text, found, self.model)
        if not (found or edits):
            return text
        found = self._chosen(found)
        self.review |= sensitive.needs_review(text, found)
        edits += placeholders(text, found, lambda url: _Cleaner(self.model, self.level, self.kinds)("", url))
        noted = [span for span, _ in edits] + disjoint(span for span in found if span.kind in sensitive.PROTECTED)
        if any(span.kind == "url" for span in noted):  # what a URL holds may be of a higher level
            noted += set(disjoint(span for span in found if span.kind in identifiers.DIRECT)) - set(noted)
        noted.sort(key=lambda span: (span.start, span.end))
        self.spans += ([kind, offset + start, offset + end] for kind, start, end in noted)
        return edited(text, edits)

    def _answers(self, column: str, text: str) -> list[Span]:
        """A turn answers the last one in its column, and a column such as `answer` the one that asks."""
        column = _TURNS.get(column, column)
        spans = [*answers.spans(self.asked.get(column, []), text), *answers.in_transcript(text)]
        if text.strip():
            self.asked[column] = answers.asked(text)
        return code.spare_python(text, spans) if spans else spans

    def _read(self, text: str, known: list[Span], model: str) -> list[Span]:
        """What only a reader of the text's language finds. The languages that nobody here reads are noted."""
        plain, offset = unescape(text)  # as in a tool call's arguments, where any script may be written as escapes
        found = entities.find(plain, model)
        places = range(len(plain))
        masked = [
            (bisect_left(places, start, key=offset), bisect_left(places, end, key=offset))
            for kind, start, end in known
            if kind in MASKED
        ]
        masked += ((start, end) for kind, start, end in found if kind == "address")
        names = [(start, end) for kind, start, end in found if kind == "name"]
        self.uncovered |= languages.uncovered(plain, masked + code.syntax(plain), names)
        return [Span(kind, offset(start), offset(end)) for kind, start, end in found + _statements(plain)]

    def _chosen(self, spans: list[Span]) -> list[Span]:
        left = MASKED - self.kinds
        self.unmasked.update(span.kind for span in spans if span.kind in left)
        return [span for span in spans if span.kind not in left]


class Pii(SurveyingStep):
    """Masks identifiers. In sources of personal data it also masks names and addresses, and enforces groups of `k`."""

    name = "pii"
    version = masking.VERSION
    seconds = 600  # the first personal document waits for the model to download

    def __init__(
        self,
        k: int = 500,
        model: str | None = None,
        kinds: str | Iterable[str] = MASKED,
        review_languages: str | Iterable[str] = (),
    ) -> None:
        if not isinstance(k, int) or k < 1:
            raise InputError(f"k is the size of the smallest group, so it must be a whole number from 1 up, not {k!r}")
        self.k = k
        self.model = model or entities.DEFAULT_MODEL
        self.kinds = _chosen_kinds(kinds)
        self.review_languages = _listed("review_languages", review_languages)
        if not all(re.fullmatch("[a-z]{2,3}", language) for language in self.review_languages):
            raise InputError(f"pii: review_languages is {review_languages!r}: give ISO 639 codes, such as ru,ko")
        self.counts = {}

    @property
    def parameters(self) -> Mapping[str, Any]:
        chosen = {"kinds": sorted(self.kinds)} if self.kinds != MASKED else {}
        reviewed = {"review_languages": self.review_languages} if self.review_languages else {}
        return {"k": self.k, "model": self.model, **chosen, **reviewed}

    @property
    def counts(self) -> Mapping[bytes, int]:
        return self._counts

    @counts.setter
    def counts(self, counts: Mapping[bytes, int]) -> None:
        self._counts = counts
        self._release_levels = reidentify.release_levels(counts, self.k)

    def prepare(self) -> None:
        _scan_public("")

    def survey(self, document: Document) -> Iterable[bytes]:
        """The groups in which to count this document, unless it has too few quasi-identifiers to be at risk."""
        quasis: set[reidentify.Quasi] = set()

        def collect(column: str, text: str) -> str:
            masked = [span for span in spans_in(_in_personal, column, text) if span.kind in self.kinds]
            quasis.update(quasi for _, quasi in _visible_quasis(column, text, masked))
            return text

        map_values([content(document), document.metadata], collect)
        return [reidentify.group_digests(quasis) + document.subject] if reidentify.at_risk(quasis) else []

    def __call__(self, document: Document) -> Keep | Drop:
        model, level = None, 0
        if document.personal:
            model = self.model
            entities.load(model)  # before any verdict, so that a missing extra fails every document alike
            for key in self.survey(document):
                if self.k > 1 and key not in self._release_levels:
                    return Drop("reidentifiable")
                level = self._release_levels.get(key, 0)
        elif not (document.structured or document.metadata or _is_worth_reading(document.text)):
            return Keep(None, None, [("pii", "L3")])

        body, columns = _Cleaner(model, level, self.kinds), _Cleaner(model, level, self.kinds)
        old = content(document)
        new = map_values(old, body) if document.structured else body("", old)
        metadata = map_values(document.metadata, columns) if document.metadata else document.metadata
        uncovered = body.uncovered | columns.uncovered
        if refused := sorted(uncovered.difference(self.review_languages)):
            return Drop(" ".join([UNCOVERED.partition("/")[2].strip(), *refused[:6]]))

        details = {"spans": body.spans}
        if columns.spans:
            details["metadata_spans"] = columns.spans
        kinds = {span[0] for span in body.spans + columns.spans} | body.unmasked | columns.unmasked
        findings = [("pii", name) for name, members in _LEVELS if not kinds.isdisjoint(members)] or [("pii", "L3")]
        if body.review or columns.review or uncovered:
            findings.append(("review", "sensitive"))
        if document.personal:
            findings.append(("reidentification", "tested"))
        text = None if new == old else orjson.dumps(new).decode() if document.structured else new
        return Keep(text, None if metadata == document.metadata else metadata, findings, details)
