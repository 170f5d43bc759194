"""Values whose label is not just before them: cells of tables, rows of SQL, and settings in two parts."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from cas.steps.pii.context import compiled
from cas.steps.pii.scanning import Rule

# Parts of the labels that a rule reads. A text without one is passed over.
_LABEL = (
    r"pass(?:w|p|c|n|ep|\b)|pwd|psk|secret|token|key\b|credential|kennwort|de passe|contraseña|пароль|\bpin\b|cv[vc]"
    r"|phone|mobil|\bt[eé]l\b|tel[eé]fon|\bcell\b|fax|handy|whatsapp|ssn|social.security|licen[cs]e|national|\btax.id"
    r"|\bdni\b|pasaporte|ausweis|card|account|sort.code|user.?(?:name|id)|imei|device.id|address|(?:sur|st.|full.)name"
    r"|(?:employee|staff|student|member|customer|policy|patient).(?:id|n)|diagnos|medication|salary|income|religion"
    r"|密[码碼钥]|パスワード|[电電][话話]|手[机機]|携帯|身[份分][证證]|[护護]照|[卡账工学]号|微信|姓名|氏名"
    r"|[地住]址|住所"
)
_VALUE = r"""(?:"(?P<double>[^"\n]*)"|'(?P<single>[^'\n]*)'|(?P<bare>[^\s"'<>{}|][^\s,<>}]*))"""
_NAME = r"(?P<label>[\w.:-]{2,60})"
_PAIRS = (
    # As in Kubernetes, .NET and HTML forms.
    rf"""(?i)\b(?:name|key)["']? ?[:=] ?["']?{_NAME}["']?[\s,]{{1,40}}(?:\w+="[^"\n]{{0,40}}" ){{0,3}}"""
    rf"""["']?value["']? ?[:=] ?{_VALUE}""",
    rf"""(?i)\bvalue ?[:=] ?{_VALUE}[ ,]{{1,2}}(?:name|key) ?[:=] ?["']{_NAME}["']""",
    rf"""(?i)\b(?:name|key)="{_NAME}"[^<>\n]{{0,40}}>\s{{0,40}}(?:<value>)?(?P<bare>[^\s<>]+)</""",
    rf"(?i)<(?:name|key)>{_NAME}</\w+>\s{{0,40}}<(?:value|string)>(?P<bare>[^\s<>]+)</",
    rf"""\bvariable "{_NAME}" \{{[^{{}}]{{0,300}}?\bdefault\s*= "(?P<double>[^"\n]*)\"""",
    rf"(?m)^[ \t-]{{0,40}}{_NAME}: [|>][+-]?\r?\n[ \t]+(?P<bare>\S+)\r?$",
)
_INSERT = r"(?i)\binto [^\s(]{1,80} ?\(([^()]{1,2000})\)\s*values\s*"
_ITEM = r"""\s*(?:[NE]?'(?P<single>(?:[^']|'')*+)'|"(?P<double>[^"]*+)"|(?P<bare>(?:[^,()]|\([^()]*+\))*+))\s*([,)])"""
# These find no value. They tell, in the scan that is made anyway, which reader a text needs.
RULES = (
    Rule(
        "pairs",
        rf"""(?i)(?:(?:name|key)["']? ?[:=>] ?["']?|variable ")[\w.:-]*(?:{_LABEL})|(?:{_LABEL})\w*: [|>]""",
        cue=r"""(?i)value["']? ?[:=]|</|variable "|: [|>]""",
    ),
    Rule("inserts", r"(?i)\)\s*values"),
    Rule(
        "tables",
        rf"""(?i)(?:{_LABEL})[\w .*`"'#/()-]*(?:[|\t]|[,;][^\s\d])"""
        rf"|(?:[|\t] *|[,;])(?:[^\s,;|]+ )?[^\s,;|]*(?:{_LABEL})",
        cue=r'[|\t]|[,;][a-zA-Z"\x{80}-\x{10ffff}]',
    ),
)


class Field(NamedTuple):
    label: str
    start: int
    end: int
    quoted: bool = False


@cache
def _labels() -> Any:
    import re2

    labels = re2.Set.SearchSet()
    labels.Add(_LABEL.encode())
    labels.Compile()
    return labels


def _has_label(text: str) -> bool:
    return bool(_labels().Match(text.lower().encode(errors="replace")))


def _field(label: str, found: Any) -> Field:
    group = next(name for name in ("double", "single", "bare") if found.groupdict().get(name) is not None)
    start, end = found.span(group)
    return Field(label, start, end, group != "bare")


def _pairs(text: str) -> Iterator[Field]:
    return (_field(found["label"], found) for pair in _PAIRS for found in compiled(pair).finditer(text))


def _inserts(text: str) -> Iterator[Field]:
    for insert in compiled(_INSERT).finditer(text):
        at = insert.end()
        while row := compiled(r"\s*,?\s*\(").match(text, at):
            at = row.end()
            for label in insert[1].split(","):
                if not (item := compiled(_ITEM).match(text, at)):
                    break
                at = item.end()
                if item["bare"] is None or item["bare"].strip().isdigit():
                    yield _field(label.strip().strip('`"[]'), item)


def _cells(text: str, start: int, end: int, separator: str) -> list[tuple[int, int]]:
    """Without the spaces, quotes and emphasis around each."""
    cells = []
    while start <= end and (cell := compiled(rf'(?: *"[^"]*")?(?:\\.|[^{separator}])*').match(text, start, end)):
        inner = compiled(r"""(\*\*|[`"']|)(.*)\1""").fullmatch(cell[0].strip())
        first = start + cell[0].find(inner[2]) if inner else start
        cells.append((first, first + len(inner[2]) if inner else first))
        start = cell.end() + 1
    return cells


def _tables(text: str) -> Iterator[Field]:
    for at, end in _runs_of_rows(text):
        if _has_label(text[at:end]):
            yield from _table(text, at, end)


def _runs_of_rows(text: str) -> list[list[int]]:
    """The stretches of lines that each have a separator."""
    runs: list[list[int]] = []
    at = 0
    for line in text.split("\n"):
        follows = bool(runs) and runs[-1][1] == at - 1
        if "|" in line or "\t" in line or (follows and ("," in line or ";" in line or line[:2] == "+-")):
            is_row = True
        else:
            is_row = ("," in line or ";" in line) and ", " not in line and "; " not in line
        if is_row and follows:
            runs[-1][1] = at + len(line)
        elif is_row:
            runs.append([at, at + len(line)])
        at += len(line) + 1
    return runs


def _table(text: str, first: int, last: int) -> Iterator[Field]:
    """A cell is read under the head of its column and, if it has a digit, under the cell to its left."""
    heads: list[str] = []
    separator, is_labelled = "", False
    for line in compiled(r"(?m)^[^\r\n]*").finditer(text, first, last):
        if heads and compiled(r"[-+=|: ]+").fullmatch(line[0]):
            continue
        if not (is_labelled or _has_label(line[0])):
            continue
        cells = _cells(text, *line.span(), separator) if heads and separator in line[0] else []
        if cells and len(cells) <= len(heads):
            yield from (Field(head, *cell) for head, cell in zip(heads, cells, strict=False))
        elif found := compiled(r"\||\t").search(line[0]) or compiled(r"(?<=\S)[,;](?=\S)").search(line[0]):
            separator = found[0]
            cells = _cells(text, *line.span(), separator)
            heads = [text[start:end] for start, end in cells]
            is_labelled = _has_label(line[0])
        else:
            heads, is_labelled = [], False
        for (start, end), cell in pairwise(cells) if separator in "|\t" else ():
            if compiled(r"\d").search(text, *cell):
                yield Field(text[start:end], *cell)


READERS = {"pairs": _pairs, "inserts": _inserts, "tables": _tables}


def find(text: str, readers: set[str]) -> Iterator[Field]:
    for reader in sorted(readers):
        for field in READERS[reader](text):
            label = field.label.strip(" :")
            is_label = len(label) <= 60 and label.count(" ") < 4 and _has_label(label)
            if compiled(r"(?i)(?<!\w)pass\b").search(label):  # also a ticket, or the result of a test
                is_label = is_label and bool(compiled(r"[A-Za-z]\S*\d").match(text, field.start, field.end))
            if is_label and 0 < field.end - field.start <= 300:
                yield field._replace(label=label)
