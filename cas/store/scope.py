"""What a pipeline chose, as one dataset or snapshot sees it. What is true of a document is kept store-wide instead."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from cas.core import refs
from cas.core.ids import ObjectId
from cas.core.sets import Members

Values = Mapping[str, Members]  # the records that have each value of a signal
_FEW = 1000  # records; for more, a signal's sets are read whole and kept


class Scored(NamedTuple):
    maker: str  # a step's name, or an annotation's
    scores: ObjectId[refs.Scores]
    among: Callable[[], Members] | None = None  # gives the records whose scores count here; all, if None


@dataclass(frozen=True)
class Scope:
    findings: Mapping[str, Values]  # by signal
    scores: Sequence[Scored] = ()  # of its steps, in their order
    # Only a snapshot has these: its annotations, and the licences that were declared, when it was made.
    annotations: Sequence[str] | None = None
    claims: Callable[[Members], Values] | None = None  # among these records

    def values(self, signal: str, among: Members | None) -> Values:
        if among is None or signal not in self.findings:
            return self.findings.get(signal, {})
        if isinstance(self.findings, Lazy) and self.findings.read_among and len(among) < _FEW:
            return self.findings.read_among(signal, among)
        return {value: of & among for value, of in self.findings[signal].items()}

    @staticmethod
    def union(scopes: Sequence["Scope"]) -> "Scope":
        def read(signal: str) -> Values:
            found: dict[str, Members] = {}
            for values in (each.findings.get(signal, {}) for each in scopes):
                found |= {value: of | found.get(value, Members()) for value, of in values.items()}
            return found

        if len(scopes) == 1:
            return scopes[0]
        signals = {signal for each in scopes for signal in each.findings}
        return Scope(Lazy(signals, read), [scored for each in scopes for scored in each.scores])


class Lazy(Mapping[str, Values]):
    """Reads each signal's sets when they are first asked for."""

    def __init__(
        self,
        signals: Collection[str],
        read: Callable[[str], Values],
        read_among: Callable[[str, Members], Values] | None = None,
    ) -> None:
        self._signals, self._read, self.read_among = signals, cache(read), read_among

    def __contains__(self, signal: object) -> bool:
        return signal in self._signals

    def __getitem__(self, signal: str) -> Values:
        if signal not in self._signals:
            raise KeyError(signal)
        return self._read(signal)

    def __iter__(self) -> Iterator[str]:
        return iter(self._signals)

    def __len__(self) -> int:
        return len(self._signals)
