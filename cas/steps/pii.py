"""The `pii` step: classify a document by the personal data in it, and mask identifiers."""

from collections.abc import Mapping
from typing import Any

import orjson

from cas.steps import identifiers
from cas.steps.base import Document, Drop, Keep, Step
from cas.steps.scanning import Scanner, Span, disjoint, replace

_scan = Scanner(identifiers.RULES)


def mask(text: str) -> str:
    """The text with each identifier that a pattern finds replaced by its kind."""
    return replace(text, ((span, f"[{span.kind.upper()}]") for span in disjoint(_scan(text))))


class Pii(Step):
    name = "pii"
    version = "1"

    def __init__(self, k: int = 500, model: str | None = None) -> None:
        self.k, self.model = k, model

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"k": self.k, "model": self.model}

    def __call__(self, document: Document) -> Keep | Drop:
        spans: list[Span] = []

        def clean(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: clean(item) for key, item in value.items()}
            if isinstance(value, list):
                return [clean(item) for item in value]
            if isinstance(value, str) and (found := disjoint(_scan(value))):
                spans.extend(found)
                return mask(value)
            return value

        old = orjson.loads(document.body) if document.structured else document.text
        new, metadata = clean(old), clean(document.metadata)
        levels = sorted({"L0" if span.kind in identifiers.DIRECT else "L1" for span in spans}) or ["L3"]
        return Keep(
            None if new == old else orjson.dumps(new).decode() if document.structured else new,
            None if metadata == document.metadata else metadata,
            [("pii", level) for level in levels],
            {"spans": [list(span) for span in spans]},
        )
