"""The copy of a published report that a note keeps. `reports/model.py` has the classes that are made from it."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from cas.core.records import Count
from cas.core.schema import check
from cas.core.times import from_iso


def _only(declared: Any) -> Any:
    return lambda value, _: value.keys() <= declared.__annotations__.keys()


class _Field(TypedDict):
    type: str
    label: str
    value: str
    basis: Literal["store", "provider", "blank"]
    options: list[str]
    ticked: list[str]


class _Table(TypedDict):
    type: str
    title: str
    columns: list[str]
    rows: list[list[str | int]]


class _Bar(TypedDict):
    label: str
    documents: Count
    bytes: Count | None
    tone: str


class _Chart(TypedDict):
    type: str
    title: str
    bars: list[Annotated[_Bar, _only(_Bar)]]
    total: Count
    timeline: bool


class _Text(TypedDict):
    type: str
    text: str


def _is_even(table: _Table, _: object) -> bool:
    return bool(table["columns"]) and all(len(row) == len(table["columns"]) for row in table["rows"])


_BLOCKS = {
    "field": Annotated[_Field, _only(_Field)],
    "table": Annotated[_Table, _only(_Table), _is_even],
    "chart": Annotated[_Chart, _only(_Chart)],
    "text": Annotated[_Text, _only(_Text)],
}


class _Section(TypedDict):
    number: str
    title: str
    blocks: list[Annotated[dict[str, Any], lambda block, _: check(block, _BLOCKS[block["type"]])]]
    level: Annotated[int, lambda level, _: 0 < level < 6]
    result: str | None


class _Domain(TypedDict):
    domain: str
    bytes: Count
    modality: str


class _Data(TypedDict):
    top_domains: NotRequired[list[_Domain]]


class _Tokens(TypedDict):
    count: Count
    estimated: bool
    tokenizer: str | None


class KeptReport(TypedDict):
    time: Annotated[str, lambda time, _: from_iso(time) is not None]
    documents: Count
    bytes: Count
    tokens: _Tokens
    title: str
    subtitle: str
    sections: list[Annotated[_Section, _only(_Section)]]
    figures: list[tuple[str, str]]
    data: _Data
