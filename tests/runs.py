"""A corpus whose every document repeats a word of its own, so that a batch's tokens show what it holds."""

import json
from pathlib import Path

from samples import write_jsonl

import cas

EOS, COUNT = 0, 120
PACKED = {"batch_size": 6, "sequence_length": 16, "tokenizer": "tokenizer.json", "eos": "</s>", "jobs": 1}


def url(number):
    return f"https://site{number % 3}.example/{number}"


def number(document):
    return int(document.url.rpartition("/")[2])


def words(number):
    """Most fit in a sequence, and some span steps."""
    return 150 if number % 40 == 0 else 1 + number * 7 % 23


def write_corpus(store, numbers=range(1, COUNT + 1), name="v1", **options):
    """Document n has the token n."""
    vocab = {"</s>": EOS, **{f"word-number-{n}": n for n in range(1, 1000)}, "<unk>": 1000}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "<unk>"}
    Path("tokenizer.json").write_text(json.dumps({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}))
    rows = [{"url": url(n), "text": " ".join([f"word-number-{n}"] * words(n))} for n in numbers]
    for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
        cas.add(store, write_jsonl("half.jsonl", half), source="web", license="MIT", assume_allowed=True, jobs=1)
    if name:
        cas.snapshot(store, name, policy="raw", jobs=1, **options)


def ranks(store, run, world_size, **options):
    """The ranks in step with each other: each step's number, and the labels of its whole batch."""
    readers = [cas.RunReader(store, run, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for batches in zip(*readers, strict=True):
        (step,) = {batch["step"] for batch in batches}
        yield step, [row for batch in batches for row in batch["labels"].tolist()]


def first_steps(record):
    """By the batches themselves, the step in which each document first came."""
    return {
        token: step for step, rows in sorted(record.items(), reverse=True) for row in rows for token in row if token > 0
    }


def assert_blame_matches(store, run, record):
    for step, rows in record.items():
        blamed = cas.blame_step(store, run, step).documents
        assert sum(each.tokens for each in blamed) == sum(token >= 0 for row in rows for token in row)
        for at, row in enumerate(rows):
            named = {number(each) for each in blamed if at in each.sequences}
            held = {token for token in row if token > 0}
            # An end token that opens a sequence is all that it has of one more document.
            assert held <= named and len(named - held) <= (row[0] == EOS), (step, at)
        assert all(each.end - each.start == words(number(each)) + 1 for each in blamed)


def exposure(store, document, run="r"):
    (found,) = (each for each in cas.find(store, "url", url(document)).exposure if each["run"] == run)
    return found["state"], found["first_step"], found["last_clean_step"]


def save(store, step, run="r", snapshot="v1"):
    return cas.pin(store, snapshot, run=run, step=step, weights=f"sha256:{step:064x}")
