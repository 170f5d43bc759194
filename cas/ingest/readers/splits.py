"""What the readers of all formats share: options, limits, units of work, and the account of what was left out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from cas.core.errors import InputError
from cas.core.refs import SourceKind
from cas.ingest.readers.inputs import Input
from cas.ingest.readers.item import Item

MAX_BODY = 64 << 20  # decoded
MAX_LINE = 32 << 20  # as a Python string, it can take four times that
MAX_HEADER = 1 << 20
MAX_URL = 1 << 16
MAX_NESTING = 64
MAX_VALUES = 2_000_000  # in one JSON row, where a value of 3 bytes can take 100 once parsed

COMPRESSION_RATIO = 4  # a guess, which only sizes splits
FIELDS = ("text", "id", "url", "fetched_at", "license", "subject", "parents")


class SubjectColumn(NamedTuple):
    """The column that a source remembers for its data subjects."""

    name: str
    required: bool  # is a table without it refused?


class Sizes(NamedTuple):
    """How the input is cut up."""

    split: int = 16 << 20  # bytes that one worker reads at a time
    batch: int = 16_384  # documents in a segment, which an erasure rewrites whole


USUAL_SIZES = Sizes()


class ReadOptions(NamedTuple):
    fields: Mapping[str, str] = {}  # field name to column
    keep_going: bool = False
    in_place: bool = False
    relay: bool = True  # may the calling process decode a stream that cannot be split, and hand out the pieces?
    remembered: Callable[["Origin"], SubjectColumn | None] | None = None  # asked where `fields` has no subject
    sizes: Sizes = USUAL_SIZES


class Origin(NamedTuple):
    """What a file says about where it came from."""

    kind: SourceKind = "other"
    web: bool = False
    collector: str | None = None
    agent: str | None = None
    obeys_robots: bool = False
    corpus: str | None = None
    dataset: dict[str, Any] | None = None  # name, revision, card, license
    config: str | None = None
    split: str | None = None


class Skipped(NamedTuple):
    """A damaged range: bytes of an archive or of decoded JSONL, lines of CSV, rows of JSON and Parquet."""

    file: str
    start: int
    end: int | None  # exclusive; None: to the end of the file
    cause: str


class TableFacts(TypedDict, total=False):
    """What reading a table showed. Empty unless a table ended in the batch."""

    subject: str | None  # its subject column: "" if the user said that there is none, None if nobody said
    unused: dict[str, str]  # columns that look like a field and were not used, each with that field
    hostless: list[str]  # the first URL cells that have no host


@dataclass(eq=False, repr=False)
class Report:
    files: list[str] = field(default_factory=list)
    # Where each file's items start in the batch. The path is None for a pipe or a web archive.
    starts: list[tuple[str | None, int]] = field(default_factory=list)
    consumed: int = 0
    refused: dict[str, int] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # tables without text that lay beside web archives
    tables: TableFacts = field(default_factory=lambda: TableFacts())


class Unreadable(Exception):
    """Input is damaged or makes no sense. The code that catches this adds the file and position."""


class NoTextColumn(Unreadable):
    """A row has no column that could hold its text."""


class PastLimit(Exception):
    """One document is refused; the message is the reason under which it is counted."""


@dataclass(eq=False, repr=False)
class Reading:
    """The state of one worker as it reads its splits."""

    options: ReadOptions
    report: Report = field(default_factory=Report)
    began: int | None = None  # where a split of an archive found its first record
    stopped: int | None = None  # and where the next split has to begin

    def refuse(self, reason: str) -> None:
        self.report.refused[reason] = self.report.refused.get(reason, 0) + 1

    def skip(self, file: Input, start: int, end: int | None, cause: object, where: str = "") -> None:
        """Note a damaged range, or stop at it unless the user chose to keep going."""
        if not self.options.keep_going:
            place = f"{file.label}, {where}" if where else file.label
            raise InputError(
                f"{place}: {cause}. To add the rest and record what was skipped, use --keep-going",
                file=file.label,
                offset=start,
            )
        skipped = self.report.skipped
        if skipped and (skipped[-1].file, skipped[-1].end) == (file.label, start):
            skipped[-1] = skipped[-1]._replace(end=end)
        else:
            skipped.append(Skipped(file.label, start, end, str(cause)))


@dataclass(eq=False, repr=False)
class Split:
    """A part of one file that a worker can read by itself."""

    file: Input
    origin: Origin
    size: int  # bytes of input that it accounts for

    def items(self, reading: Reading) -> Iterator[Item]:
        raise NotImplementedError

    def extent(self) -> str | None:
        """What it reads. If a file has only grown, splits with one extent give the same. None: that is not known."""
        return None


@dataclass(eq=False, repr=False)
class RangedSplit(Split):
    """The records that start in [start, end). Unless `exact`, the first of them has to be searched for."""

    start: int
    end: int | None  # None: a stream that can only be read from its beginning
    exact: bool


@dataclass(eq=False, repr=False)
class DamagedSplit(Split):
    """Damage found while planning. It is a split so that it is reported in input order."""

    start: int
    cause: str
    where: str = ""
    end: int | None = None

    def items(self, reading: Reading) -> Iterator[Item]:
        reading.skip(self.file, self.start, self.end, self.cause, self.where)
        return iter(())


class PassedOver(Split):
    """A table that describes the web archives beside it, and holds no documents."""

    def items(self, reading: Reading) -> Iterator[Item]:
        reading.report.passed_over.append(self.file.label)
        return iter(())


def check_fields(fields: Mapping[str, str] | None) -> dict[str, str]:
    for name in fields or ():
        if name not in FIELDS:
            raise InputError(f"--field: there is no field {name!r}; use one of {', '.join(FIELDS)}")
    return dict(fields or {})


def even_ranges(size: int, most: int) -> list[tuple[int, int]]:
    count = max(1, -(-size // most))
    return [(size * index // count, size * (index + 1) // count) for index in range(count)]
