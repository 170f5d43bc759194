"""Re-identification risk: k-anonymity over quasi-identifiers, and a linkage test against a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from blake3 import blake3
from pyroaring import BitMap

from cas.core.errors import InputError
from cas.steps.engine.base import Document
from cas.steps.pii.scanning import Rule, Scanner, Span, column_name, content, disjoint, fold, map_values

LEVELS = 4
_DIGEST_BYTES = 8

Quasi = tuple[str, str]  # a quasi-identifier: a field, and its value in a standard form

COLUMNS = {
    column: field
    for field, columns in {
        "birth": "birth birth_date birthdate date_of_birth dob birthday born birth_year year_of_birth 出生日期 "
        "出生年月 生日 geburtsdatum date_de_naissance fecha_de_nacimiento 生年月日",
        "age": "age 年龄 alter âge edad 年齢",
        "postcode": "postcode post_code postal_code postalcode zip zip_code zipcode plz 邮编 邮政编码 "
        "code_postal código_postal 郵便番号",
        "sex": "sex gender 性别 geschlecht sexe sexo 性別",
        "occupation": "occupation job job_title profession 职业 职位",
        "city": "city town 城市",
    }.items()
    for column in columns.split()
}
# How each month's name starts, in English, German, French and Spanish.
_MONTHS = (
    "jan|ene", "feb|f[eé]v", "mar|mär", "apr|avr|abr", "may|mai", "jun|juin", "jul|juil", "aug|ao[uû]|ago", "sep",
    "o[ck]t", "nov", "de[cz]|déc|dic",
)  # fmt: skip
_SEXES = {
    **dict.fromkeys("f woman girl 女 女性 frau weiblich femme mujer".split(), "female"),
    **dict.fromkeys("m man boy 男 男性 mann männlich homme hombre".split(), "male"),
}

_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|er|\.)?"
_ZH_DATE = r"\d{4}年(?:\d\d?月(?:\d\d?[日号])?)?"
_DATE = (
    rf"{_ZH_DATE}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|(?:{_DAY} (?:of |de )?)?{_MONTH},? (?:de )?"
    rf"(?:{_DAY},? )?\d{{4}}"
    r"|(?:19|20)\d\d(?:\d{4}|s)?\b"
)
_AGE = r"\d{1,3}(?:-\d{1,3})?"
_IS = r"(?: is |是|为| ?: ?| )"
_JOBS = (
    "nurse|doctor|physician|surgeon|dentist|pharmacist|teacher|professor|student|engineer|programmer"
    "|developer|lawyer|judge"
    "|accountant|architect|journalist|pilot|driver|farmer|chef|baker|plumber|electrician|carpenter|mechanic|firefighter"
    "|police officer|soldier|librarian|scientist|designer|manager|cashier|waiter|waitress|veterinarian|midwife"
)
_ZH_JOBS = (
    "护士|医生|教师|老师|教授|学生|工程师|程序员|律师|法官|会计|记者|司机|农民|厨师|警察|公务员|设计师|飞行员|工人"
)
_scan = Scanner(
    (
        Rule(
            "birth",
            rf"(?i)(?:\b(?:born(?: on| in)?(?: the)?|dob|date of birth|birth ?da(?:te|y))|出生日期|出生年月|生日"
            rf"|生于){_IS}?({_DATE})",
        ),
        Rule("birth", rf"({_ZH_DATE})出?生[^产效成活]"),
        Rule("age", rf"(?i)\b({_AGE})(?:[ -]years?[ -]old\b|周?岁)"),
        Rule("age", rf"(?i)(?:\baged?|年龄){_IS}?({_AGE})\b"),
        Rule(
            "postcode",
            rf"(?i)(?:\b(?:zip(?: ?code)?|post(?:al)? ?code|plz)|邮编|邮政编码){_IS}?"
            r"(\d[\d*]{3,6}(?:-\d{4})?|[a-z][a-z\d*][a-z\d*]{0,2} ?[\d*][a-z*][a-z\d*])",
        ),
        Rule("postcode", r"\b[A-Z][a-z]+, [A-Z]{2} (\d[\d*]{4}(?:-\d{4})?)"),
        Rule("postcode", r"\b[A-Z][A-Z]?\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}\b"),
        Rule(
            "sex",
            r"(?i)(?:\b(?:sex|gender) ?: ?|\byears?[ -]old,? |\bI(?: am|'m) an? )(male|female|woman|man|girl"
            r"|boy)\b",
        ),
        Rule("sex", r"(?:性别:? ?|,)([男女])(?:[,。 ;]|$)"),
        Rule(
            "occupation",
            rf"(?i)\b(?:(?:work(?:s|ed|ing)?|employed) as|I am|I'm|s?he is|years?[ -]old(?: male| female)?) "
            rf"(?:an? )?(?:[a-z]+ )??({_JOBS})\b",
        ),
        Rule(
            "occupation",
            r"(?i)\b(?:(?:work(?:s|ed|ing)?|employed) as an? |(?:occupation|profession|job title)(?: is|:) "
            r"(?:an? )?)([a-z]{3,})",
        ),
        Rule("occupation", r"职业[是为:] ?(\p{Han}{2,6})"),
        Rule("occupation", rf"(?:是一?[名位个]|担任|岁,)({_ZH_JOBS})"),
        Rule("city", r"\b(?:(?:[Ll]iv(?:es?|ing)|resides?) in|[Cc]ity:) (\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)?)"),
        Rule("city", r"(?:住在|家住|现居)(\p{Han}{2,3}?市)"),
        # German, French, Spanish and Japanese.
        Rule(
            "birth",
            r"(?i)(?:\b(?:geboren|geb\.|geburts(?:datum|tag)|née?|date de naissance|nací|naci[oó]|nacid[oa]"
            r"|fecha de nacimiento)"
            rf"(?: ist| est| es)?(?: am| der| le| en| el)?|生年月日|誕生日)[ :は]*({_DATE})",
        ),
        Rule("birth", rf"(?i)\bam ({_DATE})(?: in \pL+)? geboren"),
        Rule(
            "age", rf"(?i)\b({_AGE})(?: jahre alt|-jährig|[歳才])|\b(?:j'ai|âgée? de|tengo|tiene) ({_AGE}) (?:ans|años)"
        ),
        Rule(
            "postcode",
            r"(?i)(?:\b(?:postleitzahl|code postal|código postal)|郵便番号)(?: ist| est| es)?[ :は]*(\d[\d*-]{3,7})",
        ),
        Rule(
            "sex",
            r"(?i)(?:\b(?:geschlecht|sexe|sexo) ?: ?|\b(?:bin eine?|suis une?|soy(?: una?)?) |性別:? ?)(frau|mann"
            r"|weiblich|männlich|femme|homme|mujer|hombre|[男女])",
        ),
        Rule(
            "occupation",
            r"(?i)\b(?:arbeite als|travaille comme|trabajo (?:de|como)) (\pL{4,})|職業[は:] ?(\p{Han}{2,6})",
        ),
        Rule("city", r"\b(?:[Ww]ohne in|[Ll]ebe in|habite à|[Vv]ivo en) (\p{Lu}\p{Ll}+)|(\p{Han}{1,4}市)(?:在住|に住)"),
    )
)


class Match(NamedTuple):
    """A document whose quasi-identifiers fit exactly one row of a table. Rows count from 1."""

    document: str
    row: int
    fields: tuple[str, ...]


def find(column: str, text: str) -> list[Span]:
    """The quasi-identifiers in a value: all of it if its column is named for one, else those that its text states."""
    if column in COLUMNS:
        return [Span(COLUMNS[column], 0, len(text))] if text.strip() else []
    return disjoint(_scan(text))


def standard_form(span: Span, text: str) -> Quasi:
    """Put a value in its standard form, so that different spellings fall in one group."""
    value = fold(text[span.start : span.end]).strip().lower()
    match span.kind:
        case "birth":
            value = _iso_date(value)
        case "age":
            value = value.removesuffix(".0")
        case "postcode":
            value = re.sub(r" |(?<=^\d{5})-\d{4}$|\.0$", "", value).upper()
        case "sex":
            value = _SEXES.get(value, value)
    return span.kind, value


def _iso_date(value: str) -> str:
    """As much of year-month-day as is given. With slashes the month comes first, where it can."""
    if re.fullmatch(r"\d{4}s", value):
        return value
    numbers = re.findall(r"\d+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", value.removesuffix(".0")))[:3]
    year = next((number for number in numbers if len(number) == 4), None)
    if year is None:
        return value
    rest = [int(number) for number in numbers if len(number) <= 2]
    if months := [number for number, start in enumerate(_MONTHS, 1) if re.search(start, value)]:
        rest = [months[0], *rest[:1]]
    elif rest and numbers[0] != year and ("/" not in value or rest[0] > 12):
        rest.reverse()
    return "-".join([year, *(f"{number:02}" for number in rest)])


def generalise(field: str, value: str, level: int) -> str:
    """The value as it is released at a level. Level 0 is exact."""
    if level == 0 or field == "sex":
        return value
    if field == "birth" and re.match(r"\d{4}(?:$|-|s$)", value):
        return value[:4] if level == 1 and not value.endswith("s") else f"{value[:3]}0s"
    if field == "age" and re.fullmatch(r"\d{1,3}", value):
        width = 5 << (level - 1)
        youngest = int(value) // width * width
        return f"{youngest}-{youngest + width - 1}"
    if field == "postcode":
        return value[: LEVELS - level].ljust(len(value), "*")
    if field in ("occupation", "city") and level < LEVELS - 1:
        return value
    return f"[{field.upper()}]"


def at_risk(quasis: set[Quasi]) -> bool:
    """One quasi-identifier alone is harmless, unless it is a full date of birth or a full postcode."""
    return len(quasis) > 1 or any(
        (field == "birth" and value.count("-") == 2) or (field == "postcode" and "*" not in value)
        for field, value in quasis
    )


def group_digests(quasis: set[Quasi]) -> bytes:
    """The digests of the groups that these quasi-identifiers fall in, one for each level, joined."""
    groups = (sorted({(field, generalise(field, value, level)) for field, value in quasis}) for level in range(LEVELS))
    return b"".join(blake3(repr(group).encode()).digest(_DIGEST_BYTES) for group in groups)


def release_levels(counts: Mapping[bytes, int], k: int) -> dict[bytes, int]:
    """For each value of `group_digests`, the first level at which its group has k people, if there is one.

    A subject may follow the digests, and then counts once in a group. A document without one counts as a person.
    Documents released at one level do not count at the next, since they will not look like that group.
    """
    levels: dict[bytes, int] = {}
    waiting, subject = list(counts), slice(LEVELS * _DIGEST_BYTES, None)
    for level in range(LEVELS):
        rung = slice(level * _DIGEST_BYTES, (level + 1) * _DIGEST_BYTES)
        sizes: Counter[bytes] = Counter()
        for key in waiting:
            sizes[key[rung]] += 0 if key[subject] else counts[key]
        sizes.update(group for group, _ in {(key[rung], key[subject]) for key in waiting if key[subject]})
        levels |= {key: level for key in waiting if sizes[key[rung]] >= k}
        waiting = [key for key in waiting if key not in levels]
    return levels


def _quasis(data: object) -> set[Quasi]:
    quasis: set[Quasi] = set()

    def collect(column: str, text: str) -> str:
        quasis.update(standard_form(span, text) for span in find(column, text))
        return text

    map_values(data, collect)
    return {(field, value) for field, value in quasis if value != f"[{field}]"}


class People(NamedTuple):
    rows: Mapping[Quasi, BitMap]  # the numbers of the rows that have each value, generalised or not
    fields: set[str]


def people_in(table: Iterable[Mapping[str, object]]) -> People:
    rows: defaultdict[Quasi, BitMap] = defaultdict(BitMap)
    for number, row in enumerate(table, 1):
        for field, value in _quasis({key: item for key, item in row.items() if column_name(key) in COLUMNS}):
            for level in range(LEVELS):
                rows[field, generalise(field, value, level)].add(number)
    if not rows:
        raise InputError(
            "the table has no quasi-identifiers to link on: "
            "name its columns birth_date, age, postcode, sex, occupation or city"
        )
    return People(rows, {field for field, _ in rows})


def link(documents: Iterable[Document], people: People) -> list[Match]:
    """The documents that someone holding the table could tie to a single row of it."""
    (rows, fields), matches = people, []
    for document in documents:
        quasis = {found for found in _quasis([content(document), document.metadata]) if found[0] in fields}
        fitting: defaultdict[str, BitMap] = defaultdict(BitMap)
        for found in quasis:
            fitting[found[0]] |= rows.get(found, BitMap())
        if fitting and len(candidates := BitMap.intersection(*fitting.values())) == 1:
            matches.append(Match(document.id, candidates[0], tuple(sorted(fitting))))
    return matches
