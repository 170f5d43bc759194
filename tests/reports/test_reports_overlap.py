"""Reports on several snapshots that share documents."""

import random
from collections import Counter

import pytest
from reports.test_reports import Named, add, freeze, made, shares, sized, weight
from samples import prose, texts

import cas


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_snapshots_count_a_document_once(store, seed):
    chooser = random.Random(seed)
    rows = [row for n in range(30) for row in sized(f"h{n}.d{n % 4}.example", chooser.randrange(40, 400))]
    chosen = {name: chooser.sample(rows, chooser.randrange(3, 28)) for name in "abc"}
    for name, some in chosen.items():
        add(store, [{**row, "id": row["url"]} for row in some], "ours", "crawl", dataset=name)
        freeze(store, name, dataset=name)
        cas.run(store, Named(), dataset=name, jobs=1)
    used = [row for row in rows if any(row in some for some in chosen.values())]
    by_domain = Counter()
    for row in used:
        by_domain[row["url"].split("/")[2].split(".", 1)[1]] += len(row["text"])
    report = made(store, "summary", list(chosen))
    assert (report["documents"], report["bytes"]) == (len(used), weight(used))
    assert {each["domain"]: each["bytes"] for each in report["top_domains"]} == by_domain


def test_a_document_before_and_after_a_step_is_one_but_a_duplicate_is_another(store):
    rows = [*texts(4), {"text": prose("mail") + " Write to ann@example.org."}]
    add(store, [*rows, {"text": rows[0]["text"]}])
    freeze(store)
    cas.run(store, ["pii", "dedup"], jobs=1)
    freeze(store, "v2", "default")
    report = made(store, "summary", ["v1", "v2"])
    masked = weight(rows) + weight(rows[:1]) - len("ann@example.org") + len("[EMAIL]")
    assert (made(store, "summary", "v2")["documents"], report["documents"], report["bytes"]) == (5, 6, masked)
    assert shares(report, "personal_data")["L0: direct identifiers, masked"][0] == 1


def shout(document):
    return document.text.upper()


def shorten(document):
    return document.text[:30]


def halves(document):
    return [document.text[:40], document.text[40:]]


def test_a_document_that_two_recipes_made_is_one(store):
    add(store, texts(4))
    cas.run(store, shout, jobs=1)
    freeze(store)
    cas.run(store, without=f"{__name__}:shout", jobs=1)
    cas.run(store, shorten, jobs=1)
    freeze(store, "v2")
    report = made(store, "summary", ["v1", "v2"])
    assert (report["documents"], report["bytes"]) == (4, 120)


def test_a_piece_that_only_the_older_snapshot_has_still_counts(store):
    add(store, rows := texts(2))
    cas.run(store, halves, jobs=1)
    freeze(store)
    cas.run(store, lambda document: len(document.text) == 40, jobs=1)
    freeze(store, "v2")
    assert made(store, "summary", ["v1", "v2"])["bytes"] == weight(rows)
