"""What a step is given, and what it may answer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cas.core.media import CHAT
from cas.core.vocabulary import Value


@dataclass(slots=True)
class Document:
    id: str
    body: bytes
    media_type: str
    url: str | None = None
    charset: str | None = None  # from the Content-Type header
    metadata: dict[str, Any] = field(default_factory=dict)
    personal: bool = False  # its source is marked as holding personal data
    licensed: bool = False  # an open licence or a grant covers it
    subject: bytes = b""  # the same for all documents of one data subject, if its row named one

    @property
    def text(self) -> str:
        """The body as text; for a chat or instruction row, its JSON."""
        return self.body.decode("utf-8", "replace")

    @property
    def structured(self) -> bool:
        return self.media_type == CHAT


@dataclass(slots=True)
class Keep:
    """Keep the document. With `text` or `metadata` it is replaced by a new record; several texts split it."""

    text: str | list[str] | None = None
    metadata: dict[str, Any] | None = None
    findings: list[tuple[str, str]] = field(default_factory=list)  # (signal, value), such as ("language", "zh")
    details: dict[str, Any] | None = None  # stored in the new record
    structured: bool = False  # the text is the JSON of a chat or instruction row, even if its parent is not one
    scores: Mapping[str, float | None] | None = None  # numbers to select by, such as {"edu": 2.5}


@dataclass(slots=True)
class Drop:
    reason: str  # a short fixed word, never text from the document
    details: dict[str, Any] | None = None


class Step:
    """A named, versioned function of one document. Instances are sent to workers, so they must pickle."""

    name: str
    version: str
    seconds: float = 60  # a document that takes longer has stalled
    reads: tuple[Value, ...] = ("text",)  # the formats that it is given, of "text", "markup" and "binary"

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The settings that affect the output, as JSON values."""
        return {}

    @property
    def arguments(self) -> Mapping[str, Any] | None:
        """The keywords that make this step again, if they are not its parameters. They are kept in an erasable note."""
        return None

    def prepare(self) -> None:
        """Load libraries and models. Called before workers fork, perhaps more than once."""

    def __call__(self, document: Document) -> Keep | Drop:
        raise NotImplementedError


class BatchStep(Step):
    """A step that is faster if it first measures many documents together. Its answers are the same without that."""

    def measure(self, documents: Sequence[Document]) -> Iterable[Any]:
        """A value for each, which the step is then given with that document."""
        raise NotImplementedError

    def __call__(self, document: Document, measured: Any = None) -> Keep | Drop:
        raise NotImplementedError


class SurveyingStep(Step):
    """A step that needs counts over all its inputs from sources of personal data, before it is given the first."""

    counts: Mapping[bytes, int]  # set by the runner

    def survey(self, document: Document) -> Iterable[bytes]:
        """The groups in which to count a document."""
        raise NotImplementedError
