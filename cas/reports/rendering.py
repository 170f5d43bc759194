"""A finished report, as Markdown, JSON, one HTML page or CSV. Users' text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.wording import plain, size
from cas.reports.model import Block, Body, Chart, Field, Table, Text, plain_sections, share
from cas.store.output_files import write_report
from cas.store.store import PathLike

FORMATS = {".md": "markdown", ".markdown": "markdown", ".json": "json", ".html": "html", ".htm": "html", ".csv": "csv"}
_MARKUP = re.compile(r"[\\`*\[\]<>|~$#]|&(?=#|\w+;)|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")
_INTERNAL = ("head", "snapshots", "runs", "erased", "notes", "contradictions")
_BAR = 20  # characters
_FOOTER = "Computed by prov from the store's signed history and the provider's answers. It is not legal advice."


@dataclass
class Report:
    kind: str
    head: str
    time: str  # of the head, so that the same store gives the same report
    snapshots: list[Object]
    runs: list[str]
    documents: int
    bytes: int
    tokens: refs.Tokens
    erased: int
    notes: list[str]
    blanks: list[str]  # the keys of missing answers; there are some only in a draft
    body: Body
    contradictions: dict[str, str] = field(default_factory=dict)  # by slot; there are some only in a draft
    clean: bool = False  # for publication: renderings leave out ids, internal names, notes and marks

    @property
    def draft(self) -> bool:
        return bool(self.blanks or self.contradictions)

    def to_dict(self) -> Object:
        about = {name: value for name, value in vars(self).items() if name not in ("body", *(_INTERNAL * self.clean))}
        sections = plain_sections(self.body.sections)
        return {**about, "draft": self.draft, "title": self.body.title, **self.body.data, "sections": sections}

    def json(self) -> str:
        return json.dumps(self.to_dict()) + "\n"

    def markdown(self) -> str:
        return "\n\n".join(self._paragraphs()) + "\n"

    def html(self) -> str:
        from jinja2 import Environment, FileSystemLoader, StrictUndefined

        templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_shown,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        page = templates.get_template("report.html")
        return page.render(report=self, body=self.body, about=self._about(), footer=_FOOTER, share=share, size=size)

    def csv(self) -> str:
        """The EU summary's top domains."""
        if self.kind != "eu":
            raise InputError(f"only the eu report has a CSV form: write {self.kind} as .md, .html or .json")
        text = io.StringIO()
        rows = ((_inert(plain(row["domain"])), row["bytes"], row["modality"]) for row in self.body.data["top_domains"])
        csv.writer(text).writerows([("domain", "bytes", "modality"), *rows])
        return text.getvalue()

    def write(self, path: PathLike) -> None:
        """In the format that the extension names. It replaces only a report that nobody has edited."""
        write_report(path, getattr(self, format_of(path))())

    def _about(self) -> list[tuple[str, str]]:
        if self.clean:
            return []
        return [
            *((f"Snapshot {each['name']}", each["id"]) for each in self.snapshots),
            *(("Run", run) for run in self.runs),
            ("Head", self.head),
            ("As of", f"{self.time[:10]} {self.time[11:16]} UTC"),
        ]

    def _paragraphs(self) -> Iterator[str]:
        yield f"# {'DRAFT: ' if self.draft else ''}{_text(self.body.title)}"
        yield _text(self.body.subtitle)
        yield "\n".join(
            f"- **{_text(label)}:** {_text(value)}" for label, value in (*self._about(), *self.body.figures)
        )
        yield from (f"> Note: {_text(note)}" for note in self.notes if not self.clean)
        for section in self.body.sections:
            title = f"{section.number} {section.title}" + (f": {section.result}" if section.result else "")
            yield f"{'#' * (section.level + 1)} {_text(title)}"
            yield from (_block(block, marked=not self.clean) for block in section.blocks)
        if not self.clean:
            yield f"*{_FOOTER}*"


def format_of(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise InputError(f"{path}: the extension picks the format, so use .md, .html, .json or, for eu, .csv")
    return FORMATS[suffix]


def _shown(value: object) -> object:
    return value if hasattr(value, "__html__") else plain(value)


def _inert(cell: str) -> str:
    """Escape a cell that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _text(value: str | int) -> str:
    """Escape text for the middle of a line of Markdown. At a line's start, more characters would need escaping."""
    return f"{value:,}" if isinstance(value, int) else _MARKUP.sub(r"\\\g<0>", " ".join(plain(value).split()))


def _block(block: Block, *, marked: bool) -> str:
    match block:
        case Text():
            return _text(block.text)
        case Field(basis="blank"):
            return f"**{_text(block.label)}:** **{_text(block.value)}**"
        case Field():
            boxes = " ".join(f"{'☒' if each in block.ticked else '☐'} {_text(each)}" for each in block.options)
            stated = " *(stated by the provider)*" if marked and block.basis == "provider" else ""
            return f"**{_text(block.label)}:** {boxes or _text(block.value)}{stated}"
        case Chart():
            return _table(_as_table(block))
        case Table():
            return _table(block)


def _as_table(chart: Chart) -> Table:
    sized = any(bar.bytes is not None for bar in chart.bars)
    rows: list[list[str | int]] = [
        [
            bar.label,
            bar.documents,
            share(bar.documents, chart.total),
            *([size(bar.bytes or 0)] if sized else []),
            "█" * round(_BAR * min(bar.documents / (chart.total or 1), 1)),
        ]
        for bar in chart.bars
    ]
    return Table("", [chart.title, "Documents", "Share", *(["Size"] if sized else []), ""], rows)


def _table(table: Table) -> str:
    rule = ["--:" if numeric else "---" for numeric in table.numeric]
    lines = [map(_text, table.columns), rule, *(map(_text, row) for row in table.rows)]
    return (f"**{_text(table.title)}**\n\n" if table.title else "") + "\n".join(
        f"| {' | '.join(line)} |" for line in lines
    )
