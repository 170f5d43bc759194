"""The request parser on seeded noise: a clear refusal or the right values, and soon."""

import random
import time
from collections import Counter
from contextlib import suppress

import pytest
from faults.rig import SEED, count
from samples import texts, write_jsonl

import cas
from cas.core.urls import split_url
from cas.query.request_values import LONGEST_LINE
from cas.query.requests import parse_request

HELD = {
    "url": [
        "https://news.example/a/1",
        "http://www.harbour.example/tides?day=2",
        "https://xn--bcher-kva.example/%C3%A9",
    ],
    "prefix": ["https://news.example/a/", "harbour.example/tides"],
    "domain": ["news.example", "harbour.example.org"],
    "record": ["0a1b2c3d4e5f", "f" * 64],
    "hash": ["9f8e7d6c5b4a"],
    "subject": ["ada@example.org", "user-0042", "Ada Lovelace"],
    "source": ["spring-crawl"],
    "grant": ["press"],
}
PIECES = [
    *"\"'`<>()[]{}“”«»「」（）【】*#,;|，；\t \r\n.:/?&=%@-+\\_~!•①",
    *(
        "\0",
        "\x1b",
        "\x0b",
        "\x85",
        "\u2028",
        "\u200b",
        "\u200d",
        "\u202e",
        "\ufeff",
        "\ud800",
        "\udcff",
        "İ",
        "ß",
        "😀",
    ),
    *("https://", "http:", "//", "www.", "mailto:", "urn:", "[.]", "](", "::", "[::1]", ":99999", "xn--", "%zz", "%00"),
    *(
        "1. ",
        "a) ",
        "- ",
        "(1)",
        " # ",
        " -- ",
        "url: ",
        "url",
        "id",
        "domain",
        "email",
        "```",
        "2026-03-01",
        "a",
        "a.",
        "1",
    ),
]
WRAPPINGS = [
    "{}",
    "{}",
    '"{}"',
    "'{}'",
    "<{}>",
    "`{}`",
    "({})",
    "“{}”",
    "**{}**",
    "{},2026-03-01",
    "{}\t",
    "{} # asked",
]
BULLETS = ["", "", "- ", "• ", "1. ", "12) ", "(3) ", "\ufeff", "\u200b", "  "]


def parse(kind, text, exact=False):
    """The values, or None if it is refused."""
    same = (lambda value: split_url(value)[1]) if kind == "url" else str
    held = set(map(same, HELD[kind]))
    with suppress(cas.InputError):
        return parse_request(kind, text, lambda value: same(value) in held, exact=exact)


def noise(chooser, kind):
    text = "\n".join(chooser.choices(HELD[kind], k=chooser.choice([0, 1, 1, 1, 3])))
    for _ in range(chooser.randint(1, 6)):
        at = chooser.choice([0, len(text), chooser.randint(0, len(text))])
        text = text[:at] + chooser.choice(PIECES) + text[at + (chooser.random() < 0.2) :]
    return text


def test_noise_is_refused_or_gives_values_that_can_be_looked_up(store):
    cas.add(store, write_jsonl("rows.jsonl", texts(3)), jobs=1)
    chooser, outcomes = random.Random(SEED), Counter()
    for number in range(count(4000, 200_000)):
        kind, exact = chooser.choice(list(HELD)), chooser.random() < 0.3
        values = parse(kind, text := noise(chooser, kind), exact)
        outcomes[values is None] += 1
        assert values is None or all(each.strip() and "\n" not in each for each in values), (kind, text)
        if values and number % 25 == 0:
            with suppress(cas.ProvError):
                cas.remove(store, kind, text, reason="asked", exact=exact, dry_run=True)
    assert min(outcomes[True], outcomes[False]) > outcomes.total() / 10


def test_a_list_never_loses_a_value_in_silence():
    """Lines of noise may get the list refused. If they do not, each value on a line of its own is there."""
    chooser, read = random.Random(SEED), 0
    for _ in range(count(2500, 100_000)):
        kind = chooser.choice(list(HELD))
        meant = chooser.sample(HELD[kind], chooser.randint(1, len(HELD[kind])))
        lines = [chooser.choice(BULLETS) + chooser.choice(WRAPPINGS).format(each) for each in meant]
        for _ in range(junk := chooser.randint(0, 2)):
            lines.insert(chooser.randint(0, len(lines)), "".join(chooser.choices(PIECES, k=chooser.randint(0, 3))))
        if values := parse(kind, text := chooser.choice(["\n", "\r\n", "\r"]).join(lines)):
            read += 1
            assert [each for each in values if not junk or each in HELD[kind]] == meant, (kind, text, values)
    assert read > 500


@pytest.mark.parametrize("kind", ["url", "domain", "record", "subject"])
def test_a_long_line_takes_no_time(kind):
    """A pattern that backtracks takes minutes on a piece that is repeated up to the limit, or past it."""
    chooser, slow = random.Random(SEED + kind), []
    for _ in range(count(6, 150)):
        piece = "".join(chooser.choices(PIECES, k=chooser.randint(1, 2)))
        start, end = (chooser.choice(["", "", *HELD[kind], *PIECES[::9]]) for _ in range(2))
        text = start + piece * ((LONGEST_LINE - 200) * chooser.choice([1, 1, 2]) // len(piece)) + end
        began = time.process_time()
        parse(kind, text + chooser.choice(["", f"\n{HELD[kind][0]}"]))
        if (spent := time.process_time() - began) > 3:
            slow.append((start, piece, end, round(spent)))
    assert slow == []


def test_a_held_subject_under_a_bullet_is_no_title():
    assert "Ada Lovelace" in parse("subject", "12) 'Ada Lovelace'\nid\nuser-0042")
