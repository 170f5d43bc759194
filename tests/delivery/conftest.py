import pytest
from samples import texts, write_jsonl
from tokenizer_samples import EOS, byte_tokenizer

import cas


@pytest.fixture
def corpus(store):
    """60 documents of different lengths from two sources, in the snapshot v1."""
    rows = [{**row, "text": row["text"][: 300 + 7 * number]} for number, row in enumerate(texts(60))]
    cas.add(store, write_jsonl("a.jsonl", rows[:40]), license="CC-BY-4.0", source="books")
    cas.add(store, write_jsonl("b.jsonl", rows[40:]), license="CC0-1.0", source="papers")
    cas.snapshot(store, "v1", policy="raw")
    return rows


@pytest.fixture
def options(store):
    """The options of `export` for a format."""
    tokens = {"tokenizer": byte_tokenizer("bytes.json"), "eos": EOS}
    return lambda format: {"format": format, "jobs": 1} | (tokens if format in ("megatron", "nanotron") else {})
