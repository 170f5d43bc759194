"""The `quality` step: name the language, and drop what is neither prose, verse, code nor formulas."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import repeat
from typing import Any

import orjson

from cas.core.errors import InputError
from cas.steps.engine.base import BatchStep, Document, Drop, Keep
from cas.steps.quality import layout, notation
from cas.steps.quality.counts import Counts, counts_of, counts_of_each, occurrences, repeats_in
from cas.steps.quality.garbling import is_garbled
from cas.steps.quality.languages import NO_LANGUAGE, UNDETERMINED, language, sample_of
from cas.steps.shingles import WIDTH, shingles

_NOTICE_WORDS = 150  # a longer text that holds a notice is about something else too
_REFRAINS = 0.7  # the share of verse that may repeat
_QUOTED = 1.2  # a thread repeats what it quotes, and has this many times as much running text
_LEAST_PROSE = 30  # characters beside code and formulas, for a text to have a language
_LINE = 200  # characters; code whose lines are longer on average may be packed data
_OF_PROSE = ("too_short", "long_words", "symbols", "digits", "repeated_lines", "repeated_phrases", "short_lines")


@dataclass(kw_only=True)
class Quality(BatchStep):
    """In scripts without spaces, each character counts as a word. The other thresholds are shares, from 0 to 1."""

    name = "quality"
    version = "2"

    languages: Sequence[str] | None = None
    min_words: int = 20
    max_words: int = 1_000_000
    max_word_length: float = 20  # the mean, in characters
    max_garbled: float = 0.02
    max_symbols: float = 0.4
    max_digits: float = 0.4
    max_repeated_lines: float = 0.3
    max_repeated_phrases: float = 0.6
    max_short_lines: float = 0.7
    max_ellipsis_lines: float = 0.5

    def __post_init__(self) -> None:
        if isinstance(self.languages, str):
            self.languages = self.languages.split(",")
        if self.languages is not None:
            self.languages = sorted({code.strip().lower() for code in self.languages})
            if not self.languages or not all(re.fullmatch("[a-z]{2,3}", code) for code in self.languages):
                raise InputError(f"quality: languages is {self.languages}: give ISO 639 codes, such as en,zh")
        for name, value in self.parameters.items():
            if name != "languages" and not (isinstance(value, int | float) and value >= 0):
                raise InputError(f"quality: {name} is {value!r}: give a number of 0 or more")

    @property
    def parameters(self) -> Mapping[str, Any]:
        return asdict(self)

    def prepare(self) -> None:
        self(Document("", b"Loads the libraries and builds their tables. " * 5, "text/plain"))
        language("")

    def measure(self, documents: Sequence[Document]) -> Iterable[tuple[str, Counts | None]]:
        texts = ["" if each.structured else each.text for each in documents]
        return zip(texts, counts_of_each(texts), strict=True)

    def __call__(self, document: Document, measured: tuple[str, Counts | None] | None = None) -> Keep | Drop:
        text, counts = measured or (document.text, None)
        if document.structured:
            text = "\n".join(strings_in(orjson.loads(document.body)))
        if not text or text.isspace():
            return Drop("empty")
        sample = sample_of(text)
        undecodable = occurrences(text, "\ufffd\0") if "\ufffd" in text or "\0" in text else 0
        if undecodable > self.max_garbled * len(text) or is_garbled(sample[:1000], self.max_garbled):
            return Drop("garbled")
        reason, code = self._judge(document, text, sample, counts)
        if reason:
            return Drop(reason)
        if self.languages and code not in self.languages:
            return Drop("language", {"language": code})
        return Keep(findings=[("language", code)])

    def _judge(self, document: Document, text: str, sample: str, counts: Counts | None) -> tuple[str | None, str]:
        """The text's fault, or else its language."""
        marked = notation.may_be_in(sample)
        looked = marked or text.startswith(notation.OPENINGS)
        is_code = (document.metadata and notation.named_as_code(document.metadata)) or (
            looked and notation.is_code(text)
        )
        # A good chat row may be one word, a sum or a program, so the tests of prose do not apply.
        if document.structured or (is_code and len(text) < self.max_words and text.count("\n") * _LINE > len(text)):
            reason = None
        else:
            reason = self._fault(text, counts or counts_of(text, document.body))
        if is_code or (reason in _OF_PROSE and not looked and notation.is_code(text)):
            return reason if reason in ("too_long", "long_words") else None, NO_LANGUAGE
        if reason in _OF_PROSE and (parts := notation.parts_of(text)).prose != text:
            reason, marked = self._fault_in_parts(parts, reason), True
        if reason:
            return reason, ""
        code = UNDETERMINED if marked else language(sample)
        return None, _language_of_prose(text, sample) if code == UNDETERMINED else code

    def _fault_in_parts(self, parts: notation.Parts, of_whole: str) -> str | None:
        """Judge the prose without its code, formulas and tables. Enough code and formulas need no prose."""
        if 2 * len(parts.notation) > len(parts.prose):
            lines = parts.notation.split("\n")
            varied = sum(map(len, set(lines))) > (1 - _REFRAINS) * len(parts.notation)
            if varied and shingles(f"{parts.prose} {parts.notation}", operators=True)[1] >= self.min_words:
                return None
        return self._fault(parts.prose, counts_of(parts.prose, parts.prose.encode())) and of_whole

    def _fault(self, text: str, counts: Counts) -> str | None:
        words, letters, visible, digits, repeats, has_cue = counts
        if words < self.min_words:
            return "too_short"
        if words > self.max_words:
            return "too_long"
        if letters > self.max_word_length * words:
            return "long_words"
        if visible - letters > self.max_symbols * visible:
            return "symbols"
        if digits > self.max_digits * letters:
            return "digits"
        if has_cue and words < _NOTICE_WORDS and layout.is_notice(text):
            return "boilerplate"
        if "\n" in text:
            lines = list(filter(None, map(str.strip, text.split("\n"))))
            size = sum(map(len, lines))
            repeated = size - sum(map(len, set(lines)))
        else:
            lines, size, repeated = [line] if (line := text.strip()) else [], 0, 0
        if repeated > self.max_repeated_lines * size:
            refrains = repeated <= _REFRAINS * size and layout.is_verse(lines)
            if not refrains and layout.running_text(set(lines)) <= repeated * _QUOTED:
                return "repeated_lines"
            text = "\n".join(dict.fromkeys(lines))
        if repeats > self.max_repeated_phrases * max(words - WIDTH + 1, 0):
            hashes = shingles(text)[0]
            if letters < 2 * words:  # each letter counts as a word, and five of those recur in any long text
                hashes = hashes[:-10] + 3 * hashes[5:-5] + 5 * hashes[10:]
            if repeats_in(hashes) > self.max_repeated_phrases * len(hashes):
                return "repeated_phrases"
        if layout.is_menu(lines, self.max_short_lines):
            return "short_lines"
        trailing = sum(map(str.endswith, lines, repeat(("...", "…")))) if len(lines) >= 10 else 0
        return "ellipsis_lines" if trailing > self.max_ellipsis_lines * len(lines) else None


def _language_of_prose(text: str, sample: str) -> str:
    prose, formulas = notation.parts_of(sample)
    if sample != text and (2 * len(prose) < len(sample) or "```" in text):
        prose, formulas = notation.parts_of(text, enough=len(sample))
    return language(prose) if len(prose) >= _LEAST_PROSE else NO_LANGUAGE if formulas else language(sample)


def strings_in(row: Any) -> Iterator[str]:
    """A chat row's string values in order, without the speakers' names."""
    pending = [row]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            pending.extend(reversed(value))
        elif isinstance(value, dict):
            pending.extend(item for key, item in reversed(value.items()) if key not in ("role", "from"))
