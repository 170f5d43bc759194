"""Scores the step on marked-up messages, for the tests and for `bench_pii.py`."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from cas.steps.engine.base import Document, Drop
from cas.steps.pii.step import Pii

KINDS = {"{": "name", "<": "address"}
FINDINGS = {"L2": ("pii", "L2"), "R": ("review", "sensitive")}


def messages(path):
    for line in Path(path).read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            language, states, marked = line.split(" ", 2)
            found = enumerate(re.finditer(r"\{.*?\}|<.*?>", marked))
            spans = [(KINDS[each[0][0]], each.start() - 2 * n, each.end() - 2 * n - 2) for n, each in found]
            yield language, states, re.sub("[{}<>]", "", marked), spans


def score(labelled, step=None):
    """By language, counts of what there was and of what was right; and the messages that went wrong.

    A name or an address is right only if none of its letters or digits is left.
    """
    step, counts, wrong = step or Pii(k=1), defaultdict(Counter), []
    for language, states, text, spans in labelled:
        result = step(Document("", text.encode(), "text/plain", personal=True))
        marks = [("admitted", not isinstance(result, Drop))]
        if marks[0][1]:
            masked = {at for kind, *span in result.details["spans"] if kind in KINDS.values() for at in range(*span)}
            marks += [(kind, all(at in masked for at in range(*span) if text[at].isalnum())) for kind, *span in spans]
            held = any(finding in result.findings for finding in FINDINGS.values())
            meant = {at for _, *span in spans for at in range(*span)}
            marks += [("statement", held) if states in FINDINGS else ("unharmed", not held and masked <= meant)]
        for measure, right in marks:
            counts[language].update({measure: 1, f"{measure} right": right})
        if not all(right for _, right in marks):
            wrong.append((text, result.reason if isinstance(result, Drop) else result.text))
    return counts, wrong
