"""The documents and steps of the random histories: shared pieces, short texts, several subjects and awkward URLs."""

import random
import re
from typing import NamedTuple

import cas
from cas.steps.pii.step import Pii

HOSTS = ("one.example", "two.example", "sub.two.example", "three.example")
SUBJECTS = (None, None, None, "aB3x", "Ab3X", "kim@mail.example")
SOURCES = ("north", "south", "leased")
# Each is a URL as it is added, and as someone else would write it.
PATHS = (
    ("/page/{}", "/page/{}/?utm_source=letter"),
    ("/wiki/It's_({})", "/wiki/It%27s_%28{}%29"),
    ("/caf%C3%A9/{}", "/cafe\u0301/{}"),
    ("/find/{}?b=x+y&a=1", "/find/{}?a=1&amp;b=x%20y"),
    ("/forum/#!topic/{}", "/forum#!topic/{}"),
    ("/thread/{}?sessionid=abc123", "/thread/{}?sessionid=abc123#top"),
)
SENSITIVE = "I am a Muslim and I was abused as a child."
FRAGILE, JUNK = "fragile", "junkword"


def words(seed, count):
    chooser = random.Random(str(seed))
    return " ".join("".join(chooser.choices("bcdfglmnprst", k=6)) for _ in range(count))


FOOTER = words("footer", 12)


class Doc(NamedTuple):
    id: str
    text: str
    host: str
    url: str
    respelt: str
    subject: str | None
    source: str
    thread: int | None

    def row(self):
        return {"id": self.id, "text": self.text, "url": self.url, "user": self.subject, "thread": self.thread}

    @property
    def is_trivial(self):
        return len(self.text) < 50

    def has(self, kind, value):
        if kind in ("domain", "prefix"):
            return self.host == value or (kind == "domain" and self.host.endswith(f".{value}"))
        field = {"url": "url", "subject": "subject", "source": "source", "hash": "text"}[kind]
        return getattr(self, field) == value


def new_doc(chooser, number, source, earlier):
    subject, thread, kind = chooser.choice(SUBJECTS), chooser.choice((None, 1, 2, 3)), chooser.random()
    text = words(number, 40) + chooser.choice(("", "", "", "", f" {FRAGILE}", f" {JUNK}", f". {SENSITIVE}"))
    text += chooser.choice(("", f"\n\n{FOOTER}", "\n\nThanks!"))
    originals = [each for each in earlier if not each.is_trivial and "@" not in each.text]
    if kind < 0.15:
        text, thread = "Thanks!", None
    elif kind < 0.3:  # these differ only in what `pii` masks
        text, subject = f"{words('template', 40)} write to person{number}@mail.example", f"person-{number}"
    elif kind < 0.55 and originals:
        text = chooser.choice(originals).text
    host = chooser.choice(HOSTS)
    url, respelt = (f"https://{host}{path.format(number)}" for path in chooser.choice(PATHS))
    return Doc(f"doc{number}", text, host, url, respelt.replace("https://", "http://www."), subject, source, thread)


def paragraphs(text):
    """As they read whatever steps they have been through."""
    return [re.sub(r"\S+@\S+|\[email\]", "@", each.lower()) for each in text.split("\n\n")]


class PatternsOnly(Pii):
    """`pii` without the model that finds names, which would take most of the time."""

    def survey(self, document):
        return []

    def __call__(self, document):
        document.personal = False
        kept = super().__call__(document)
        kept.findings.append(("reidentification", "tested"))
        return kept


class Brittle(cas.Step):
    name = "brittle"

    def __init__(self, version):
        self.version = version

    @property
    def arguments(self):
        return {"version": self.version}

    def __call__(self, document):
        if self.version == "broken" and FRAGILE in document.text.lower():
            raise ValueError("it broke")
        return cas.Keep()


def rewrite(document):
    return document.text[0].swapcase() + document.text[1:]


def split(document):
    return document.text.split("\n\n")


def drop_junk(document):
    return JUNK not in document.text.lower()


def thread_of(document):
    return document.metadata.get("thread")


STEPS = {
    "rewrite": rewrite,
    "split": split,
    "filter": drop_junk,
    "merge": cas.Merge(thread_of),
    "fail": Brittle("broken"),
    "mend": Brittle("mended"),
    "dedup": "dedup",
    "pii": PatternsOnly(),
}
