"""A planned run's order mixes its sources in every batch, and reading it costs no more as the corpus grows."""

from collections import Counter
from itertools import islice, pairwise

import pytest
from runs import COUNT, PACKED, assert_blame_matches, ranks, url, words, write_corpus
from samples import write_jsonl

import cas
from cas.delivery import plans, run_reader, windows
from cas.query import schedule
from cas.store.segment import Segment

SOURCES = {"web": 20_000, "code": 12_000, "books": 6_000, "letters": 2_000}


def add_source(store, name):
    rows = [{"text": f"{name} {number}"} for number in range(SOURCES[name])]
    cas.add(store, write_jsonl("rows.jsonl", rows), source=name, license="MIT", jobs=1)


def test_every_batch_mixes_sorted_sources_and_costs_no_more_in_a_larger_corpus(store, monkeypatch):
    for name in SOURCES:
        add_source(store, name)
        if name in ("web", "letters"):
            cas.snapshot(store, name, policy="raw", jobs=1)
            cas.plan(store, name, run=name, batch_size=500, epochs=1.1)
    steps = [[row["text"] for row in batch["rows"]] for batch in cas.RunReader(store, "letters")]
    order, total = [text for step in steps for text in step], sum(SOURCES.values())
    assert len(set(order[:total])) == total and len(order) == total * 11 // 10
    assert len(set(order[:4000]) & set(order[total:])) < 600  # chance gives 400
    for step in steps:
        counts = Counter(text.split()[0] for text in step)
        for name, size in SOURCES.items():
            share = size / total
            assert abs(counts[name] - 500 * share) < 4 * (500 * share * (1 - share)) ** 0.5
    places = [(name, int(number) // 100) for name, number in map(str.split, order)]
    assert sum(one == other for one, other in pairwise(places)) < total / 100

    decoded, fields = [], Segment._fields
    monkeypatch.setattr(Segment, "_fields", lambda *group: decoded.append(group) or fields(*group))
    monkeypatch.setattr(windows, "_CLUSTERS", 8)
    monkeypatch.setattr(plans, "ROWS", 2048)
    for name in ("web", "letters"):
        cas.plan(store, name, run=f"{name}-small", batch_size=500)
        decoded.clear()
        assert len(list(cas.RunReader(store, f"{name}-small"))) * 500 / len(decoded) > 100


@pytest.mark.parametrize("epochs", [1, 2.5])
def test_ranks_resuming_and_blame_are_exact_across_windows(store, monkeypatch, epochs):
    for module, name, value in [
        (windows, "TOKENS", 256),
        (windows, "_CLUSTERS", 4),
        (run_reader, "TOKENS", 256),
        (plans, "TEXTS", 32),
        (schedule, "STRETCH", 64),
    ]:
        monkeypatch.setattr(module, name, value)
    write_corpus(store)
    cas.remove(store, "url", url(7), reason="asked")
    cas.plan(store, "v1", run="r", epochs=epochs, **PACKED)
    record = dict(ranks(store, "r", 1))
    assert all(dict(ranks(store, "r", size)) == record for size in (2, 6))
    for step in (1, 7, 11):
        assert dict(ranks(store, "r", 3, after_step=step)) == dict(islice(record.items(), step, None))
    assert_blame_matches(store, "r", record)
    cas.plan(store, "v1", run="all", epochs=epochs, **PACKED | {"batch_size": 1, "sequence_length": 1})
    counts = Counter(rows[0][0] for _, rows in ranks(store, "all", 1))
    times = [counts[n] / words(n) for n in range(1, COUNT + 1) if n != 7]
    assert set(times) == ({1} if epochs == 1 else {2, 3}) and 7 not in counts
