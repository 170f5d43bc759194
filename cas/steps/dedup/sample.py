"""What makes a document the sample that it is: what a copy must have the same, and what it may have nearly the same.

Were all of a chat compared as one text, a long prompt that rows share would outweigh their questions and answers.
"""

import re
import unicodedata
from functools import lru_cache, partial
from os.path import commonprefix
from typing import Any, NamedTuple

import orjson
from blake3 import blake3

from cas.core.media import CHAT, TEXT
from cas.core.records import Record
from cas.core.urls import split_url
from cas.ingest.readers.metadata import fold
from cas.rights.reach import is_caption
from cas.steps.dedup.negations import negations
from cas.steps.quality.notation import MARKS, OPENINGS, is_code, may_be_in

_ANSWERS = frozenset({"output", "response", "completion", "answer", "chosen", "rejected"})
_TURNS = frozenset({"messages", "conversations", "conversation"})
_SETTING = frozenset({"system", "system_prompt", "developer", "tools", "text"})  # columns and roles
_ASKERS = frozenset({"user", "human", "prompter"})
_LABELS = frozenset({"role", "from", "id", "tool_call_id"})  # of a turn or a call
_CONTENTS = frozenset({"content", "value"})
_LONG_ANSWER = 150  # characters
_LONG_CAPTION = 300
# Columns that are left in the metadata: those that are part of the sample, and those that only keep track of it.
_MEDIA = re.compile(r"(?:image|img|photo|audio|video|media)s?(?:_(?:url|uri|path|id|file|name)s?)?").fullmatch
_MEDIA_FILE = re.compile(
    r"(?i)\.(?:jpe?g|png|gif|webp|tiff?|bmp|mp[34]|wav|flac|ogg|opus|m4a|webm|mkv|avi|mov)\Z"
).search
_CONTENT = re.compile(
    r"(?:\w+_)?(?:choice|option|passage|label|target|hypothesis|question|query|answer|summary|translation|schema|rating)"
    r"s?(?:_?\w)?"
).fullmatch
_BOOKKEEPING = re.compile(
    r"(?:^|_)(?:u?u?ids?|guid|idx|index|row|key|hash|sha\d*|md5|digest|ur[il]s?|link|domain|path|file|filename|shard"
    r"|dump|split|subset|dataset|origin|repo|repository|revision|version|licen[cs]es?|copyright|date|time|timestamp"
    r"|created|updated|added|count|length|len|size|tokens|lang|language|author|user|username|model|generator"
    r"|meta|metadata|headers|warc|signals|truncated)(?:_|$)|^(?:source|src)$|_(?:source|score|prob)$|^unnamed"
).search
_MINUS_SIGNS = re.compile(r"[-−](?<![^\s(=].)\d").findall
_NUMBERS = re.compile(r"\d(?<![a-zA-Z\d]\d)\d*").findall
# Takes digits, and what code may be known by, out of ASCII. Looking for them so is many times faster.
_TELLING = bytes(255 if chr(byte) in f"0123456789`\n{MARKS}" else byte for byte in range(256))
_COMMENTS = re.compile(r"(?ms)(?:^|(?<=\s))(?:#(?: |$)|// )[^\n]*|/\*.*?\*/|^[ \t]*\"\"\".*?\"\"\"").sub
_FENCED = re.compile(r"(?s)```[^\n]*\n(.*?)```").findall
_TOKENS = re.compile(r"\w+|\S").findall
_OPENS_BLOCK = re.compile(r":[ \t\r]*\n[ \t]+\S").search
_SHORT_PROSE = 1000  # characters; the copies of a longer text often differ in a date or a counter
_SHORT = 2000  # characters; in a function or a sum, one word or number may be the whole point
_MEDIA_HOST = re.compile(
    r"[/.?&](?i:(?=[ipmtf])(?:(?<=[/.])(?:im(?:g|age)|photo|pic|media|thumb)s?\d*[/.]"
    r"|(?<=[?&])(?:format|fm)=(?:jpe?g|png|webp)))"
)
_REPLY = re.compile(r"(?s).*(?:<\|assistant\|>|[>\n# ]assistant(?::|\n|<\|end_header)|\[/inst\]|### response:)", re.I)
_TEMPLATE_STARTS = ("<|", "<s>", "[INST]", "###", "System:", "SYSTEM:", "Human:", "User:", "USER:", "Below is an")


class Sample(NamedTuple):
    exact: list[str]
    near: list[str]


_as_sample = partial(tuple.__new__, Sample)  # a third of the constructor's cost


def parts_of(text: str, record: Record) -> Sample:
    """The text alone, whatever its numbers and columns. Held-out splits compare this, and so cast a wider net."""
    if record["type"] == CHAT:
        return _of_row(orjson.loads(text))
    if text[:20].lstrip().startswith(_TEMPLATE_STARTS) and (asked := _REPLY.match(text)):
        return Sample([asked[0]], [text[asked.end() :]])  # a chat that a template has made into one text
    return _as_sample(([], [text]))


def sample_of(text: str, record: Record) -> Sample:
    sample = parts_of(text, record)
    exact, near = sample
    if exact:
        exact += [_digested(levels) for part in exact if (levels := _indentation(part))]
    for part in near:
        if len(part) <= _SHORT and (found := _particulars(part)):
            exact.append(found)
    if (meta := record.get("meta")) and record["type"] in (TEXT, CHAT):
        columns = sorted(orjson.loads(meta).items())
        exact += [_digested(value) for name, value in columns if _belongs(name, value, text, record)]
    if "url" in record and _shows_media(text, record):
        exact.append(_digested(split_url(record["url"])[1]))
    return sample


def _particulars(text: str) -> str:
    """What a short text shares with its copies: prose's numbers and negations, and all of code but its comments."""
    denied = negations(text) if len(text) <= _SHORT_PROSE else ""
    if text.isascii() and text.encode().translate(_TELLING).isascii() and not text.startswith(OPENINGS):
        return denied
    code = "\n".join(_FENCED(text)) if "```" in text else ""
    if not code and (may_be_in(text) or text.startswith(OPENINGS)) and (_OPENS_BLOCK(text) or is_code(text)):
        return _of_code(text)
    numbers = _NUMBERS(text) if len(text) <= _SHORT_PROSE or "=" in text else ()
    signs = "-" * len(_MINUS_SIGNS(text)) if numbers else ""
    return " ".join(numbers) + signs + denied + (code and _of_code(code))


def _of_code(code: str) -> str:
    code = _COMMENTS("", _normal(code))
    return _digested([_TOKENS(code), _indentation(code)])


def _indentation(text: str) -> list[int]:
    """Each line's depth, whatever its width, where that says which block the line is in."""
    if not _OPENS_BLOCK(text):
        return []
    widths = [len(line) - len(line.lstrip()) for line in text.expandtabs().split("\n") if line.strip()]
    depths = {width: depth for depth, width in enumerate(sorted(set(widths)))}
    return [depths[width] for width in widths]


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=1024)
def _purpose(column: str) -> str:
    name = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column))
    return "media" if _MEDIA(name) else "content" if _CONTENT(name) else "tracking" if _BOOKKEEPING(name) else ""


def _belongs(column: str, value: Any, text: str, record: Record) -> bool:
    """Whether a column is part of the sample. In doubt it is, but not beside a page."""
    if value is None or value in ("", [], {}):
        return False
    purpose = _purpose(column)
    if purpose == "media" or (type(value) is str and _MEDIA_FILE(value[-6:])):
        return not _is_article(text, record)
    if purpose:
        # `source` and `src` name a corpus, or hold the sentence that is translated.
        return purpose == "content" or (column in ("source", "src") and str(value).count(" ") > 2)
    if record["type"] == CHAT:
        return True
    return "url" not in record and (len(text) <= _LONG_CAPTION or " " in _flat(value))


def _is_article(text: str, record: Record) -> bool:
    """Whether this is a long text from a page, which an image only illustrates."""
    return "url" in record and record["type"] != CHAT and len(text) > _LONG_CAPTION


def _shows_media(text: str, record: Record) -> bool:
    if len(text) > 10 * _LONG_CAPTION:
        return False
    return is_caption(record) or (len(text) <= _LONG_CAPTION and _MEDIA_HOST.search(record["url"]) is not None)


def _digested(value: Any) -> str:
    """In a form that survives the folding of case."""
    return orjson.dumps(value).hex()


def _of_row(row: dict[str, Any]) -> Sample:
    """A row's last answer, or both of a preference pair, may be near. All that leads up to it must be the same."""
    setting, asked, answers = list[Any](), list[Any](), list[str]()
    for name, column in _in_order(tuple(row)):
        value = row[column]
        turns = [value]
        if type(value) is list and (name in _TURNS or name in _ANSWERS or name == "prompt"):
            turns = value
        if turns and (name in _ANSWERS or (name in _TURNS and _role(turns[-1]) not in _ASKERS)):
            answers.append(_flat(turns[-1]))
            turns = turns[:-1]
        for turn in turns:
            (setting if name in _SETTING or _role(turn) in _SETTING else asked).append(turn)
    if len(answers) > 1:  # both may repeat the whole conversation, and differ in one word
        shared = commonprefix(answers)  # noqa: RUF071  (these are no paths)
        cut = shared.rfind(" ") + 1
        asked.append(_digested([answer[len(shared) : len(shared) + 1] for answer in answers]))
        asked += [answers[0][:cut], *("".join(answer[cut:].split(None, 1)[:1]) for answer in answers)]
        answers = [answer[cut:] for answer in answers]
    # A short answer, such as "yes", may be to a question that only the system prompt asks.
    exact = asked
    if sum(map(len, answers)) < _LONG_ANSWER:  # and it may turn on a letter's case
        exact = [*setting, *asked, blake3(" ".join(_normal(_flat(asked + answers)).split()).encode()).hexdigest()]
    return Sample(list(filter(None, map(_flat, exact))), answers)


@lru_cache(maxsize=64)
def _in_order(columns: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted((fold(column), column) for column in columns)


def _role(turn: Any) -> str:
    return str(turn.get("role") or turn.get("from")).lower() if type(turn) is dict else ""


def _flat(value: Any) -> str:
    """The texts and numbers in a value, whichever way its keys are ordered or its speakers named."""
    if type(value) is str:
        return value
    if type(value) is list:
        return "\n".join(map(_flat, value))
    if type(value) is dict:
        if len(value) == 2 and "role" in value and type(said := value.get("content")) is str:
            return said
        labels = _LABELS if "role" in value or "function" in value or value.keys() >= {"from", "value"} else ()
        kept = (key for key in sorted(value) if value[key] is not None and key not in labels)
        return "\n".join([_flat(value[key]) if key in _CONTENTS else f"{key} {_flat(value[key])}" for key in kept])
    return "" if value is None else str(value)
