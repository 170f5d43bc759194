"""What makes a document the sample that it is: what a copy must have the same, and what it may have nearly the same.

Were all of a chat compared as one text, a long prompt that rows share would outweigh their questions and answers.
"""

import re
from functools import lru_cache
from os.path import commonprefix
from typing import Any, NamedTuple

import orjson

from cas.core.media import CHAT
from cas.core.records import Record
from cas.core.urls import split_url
from cas.ingest.readers.metadata import fold
from cas.rights.reach import is_caption

_ANSWERS = frozenset({"output", "response", "completion", "answer", "chosen", "rejected"})
_TURNS = frozenset({"messages", "conversations", "conversation"})
_SETTING = frozenset({"system", "system_prompt", "developer", "tools", "text"})  # columns and roles
_ASKERS = frozenset({"user", "human", "prompter"})
_LABELS = frozenset({"role", "from", "id", "tool_call_id"})  # of a turn or a call
_CONTENTS = frozenset({"content", "value"})
_LONG_ANSWER = 150  # characters
_LONG_CAPTION = 300
# Columns that are left in the metadata, though the text is about them.
_SUBJECT = r"(?:(?:image|img|photo|audio|video|media)s?(?:_(?:url|uri|path|id|file|name)s?)?|choices|options|passage)"
_SUBJECT_COLUMN = re.compile(rf'"{_SUBJECT}":')
_MEDIA_HOST = re.compile(r"(?i)[/.](?:im(?:g|age)|photo|pic|media|thumb)s?\d*[/.]|[?&](?:format|fm)=(?:jpe?g|png|webp)")
_REPLY = re.compile(r"(?s).*(?:<\|assistant\|>|[>\n# ]assistant(?::|\n|<\|end_header)|\[/inst\]|### response:)", re.I)
_TEMPLATE_STARTS = ("<|", "<s>", "[INST]", "###", "System:", "SYSTEM:", "Human:", "User:", "USER:", "Below is an")


class Sample(NamedTuple):
    exact: list[str]
    near: list[str]


def sample_of(text: str, record: Record) -> Sample:
    if record["type"] == CHAT:
        sample = _of_row(orjson.loads(text))
    elif text[:20].lstrip().startswith(_TEMPLATE_STARTS) and (asked := _REPLY.match(text)):
        sample = Sample([asked[0]], [text[asked.end() :]])  # a chat that a template has made into one text
    else:
        sample = Sample([], [text])
    if (meta := record.get("meta")) and _SUBJECT_COLUMN.search(meta.lower()) and not _is_article(text, record):
        columns = orjson.loads(meta).items()
        sample.exact.extend(_digested(value) for name, value in columns if value and re.fullmatch(_SUBJECT, fold(name)))
    if "url" in record and _shows_media(text, record):
        sample.exact.append(_digested(split_url(record["url"])[1]))
    return sample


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
        cut = commonprefix(answers).rfind(" ") + 1  # noqa: RUF071  (these are no paths)
        asked += [answers[0][:cut], *("".join(answer[cut:].split(None, 1)[:1]) for answer in answers)]
        answers = [answer[cut:] for answer in answers]
    # A short answer, such as "yes", may be to a question that only the system prompt asks.
    exact = asked if sum(map(len, answers)) >= _LONG_ANSWER else setting + asked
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
