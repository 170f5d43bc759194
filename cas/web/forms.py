"""What the forms that name data share: a typed or uploaded list, and the library's errors in a page's words."""

import re

from werkzeug.datastructures import FileStorage

from cas.core.errors import InputError, ProvError
from cas.query.requests import Listed
from cas.web.routes import LARGEST_UPLOAD, Call

_REWORDED = {
    r"add --exact": "tick “Exactly as written”",
    r"use --prefix with": "choose “URLs that start with”, and give",
    r"use --domain for": "choose “Site” for",
    r"^--(\w+) is empty.*": "say which: type them in, or choose a file",
    r": `prov [^`]*` (?:lists|shows) \w+": "",
}


def in_words(error: ProvError) -> str:
    text = str(error)
    for pattern, words in _REWORDED.items():
        text = re.sub(pattern, words, text)
    return text


def typed_list(call: Call) -> str:
    return call.text("values", "", longest=LARGEST_UPLOAD)


def uploaded_list(call: Call) -> Listed | None:
    """The field `file`, in UTF-8 or, as some spreadsheets save text, UTF-16."""
    if not (isinstance(file := call.fields.get("file"), FileStorage) and file.filename):
        return None
    data, name = file.read(), file.filename[-100:]
    try:
        text = Listed(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except UnicodeError:
        text = Listed("\0")
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text: save it again as “CSV UTF-8”, or paste the list")
    text.name = name
    return text
