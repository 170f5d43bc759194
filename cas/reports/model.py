"""The document that every report builds and every renderer reads. All its strings are plain text."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from cas.core.encoding import Object

Basis = Literal["store", "provider", "blank"]


@dataclass(frozen=True)
class Answer:
    """What the provider wrote in the answers file; `text` is empty for a blank."""

    key: str
    text: str
    slot: str = ""


@dataclass
class Field:
    label: str
    value: str
    basis: Basis = "store"
    options: Sequence[str] = ()  # tick boxes, of which those in `ticked` are set
    ticked: Sequence[str] = ()
    type: str = "field"
    slots: Sequence[str] = ()  # the questions that it prints, for a form; no rendering has them


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int]]
    type: str = "table"

    @property
    def numeric(self) -> list[bool]:
        """Which columns line up on the right."""
        return [
            name.startswith("Share") or any(isinstance(row[at], int) for row in self.rows)
            for at, name in enumerate(self.columns)
        ]


@dataclass
class Bar:
    label: str
    documents: int
    bytes: int | None = None
    tone: Literal["plain", "muted", "withheld", "admitted"] = "plain"


@dataclass
class Chart:
    title: str
    bars: Sequence[Bar]
    total: int  # the documents that shares are taken of
    timeline: bool = False
    type: str = "chart"


@dataclass
class Text:
    text: str
    type: str = "text"


Block = Field | Table | Chart | Text


@dataclass
class Section:
    number: str
    title: str
    blocks: Sequence[Block] = ()
    level: int = 1
    result: str | None = None  # of a check


@dataclass
class Body:
    title: str
    subtitle: str
    sections: Sequence[Section]
    figures: Sequence[tuple[str, str]] = ()  # the headline: label and value
    data: Object = field(default_factory=dict)  # further keys for the JSON


def say(label: str, value: str | Answer) -> Field:
    if isinstance(value, str):
        return Field(label, value)
    if value.text:
        return Field(label, value.text, "provider", slots=[value.slot])
    return Field(label, f"[BLANK: {value.key}]", "blank", slots=[value.slot])


def ticks(label: str, options: Sequence[str], ticked: Iterable[str]) -> Field:
    chosen = sorted(set(ticked), key=options.index)
    return Field(label, ", ".join(chosen) or "Not applicable", "store", options, chosen)


def yes_no(label: str, value: bool | Answer) -> Field:
    if isinstance(value, bool):
        return ticks(label, ("Yes", "No"), ["Yes" if value else "No"])
    return replace(say(label, value), options=("Yes", "No"), ticked=[value.text]) if value.text else say(label, value)


def day_in_figures(moment: str) -> str:
    return f"{moment[8:10]}/{moment[5:7]}/{moment[:4]}"


def share(part: int, whole: int) -> str:
    """Never rounds some to none, or most to all."""
    percent = 100 * part / whole if whole else 0
    return "<0.1%" if 0 < percent < 0.1 else ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}%"


def listed(names: Iterable[str], limit: int = 20) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:limit]) + (f" and {len(distinct) - limit:,} more" if len(distinct) > limit else "")


def plain_sections(sections: Sequence[Section]) -> list[Object]:
    listed_ = [asdict(section) for section in sections]
    for block in (block for section in listed_ for block in section["blocks"]):
        block.pop("slots", None)
    return listed_


def sections_from(plain: Sequence[Object]) -> list[Section]:
    """The inverse of `plain_sections`."""

    def block(stated: Object) -> Block:
        if stated["type"] == "chart":
            return Chart(**{**stated, "bars": [Bar(**each) for each in stated["bars"]]})
        return Field(**stated) if "basis" in stated else Table(**stated) if "rows" in stated else Text(**stated)

    return [Section(**{**each, "blocks": list(map(block, each["blocks"]))}) for each in plain]
