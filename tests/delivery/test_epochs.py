"""Mixes that repeat documents, and that draw from several datasets."""

import json
from collections import Counter
from pathlib import Path

import pytest
from samples import texts, write_jsonl
from tokenizer_samples import token_texts

import cas


def freeze(store, *parts, name="mixed", **mix):
    return cas.snapshot(store, name, policy="raw", mix={"part": list(parts), **mix})


def rows_in(files):
    return [json.loads(line) for name in files for line in Path(name).read_bytes().splitlines()]


def copies(store, name="mixed", **options):
    """By source, how many documents come once, twice and so on."""
    rows = rows_in(cas.export(store, name, f"{name}-out", jobs=1, shard_size=17, **options).files)
    return Counter((source, n) for (source, _), n in Counter((row["source"], row["id"]) for row in rows).items())


@pytest.mark.parametrize(
    ("books", "papers", "mix", "expected"),
    [
        ({"epochs": 0.5}, {"epochs": 2.25}, {}, {("books", 1): 20, ("papers", 2): 15, ("papers", 3): 5}),
        ({"weight": 1}, {"weight": 1, "epochs": 3}, {}, {("books", 1): 40, ("papers", 2): 20}),
        ({"weight": 1}, {"weight": 3, "epochs": 3}, {}, {("books", 1): 20, ("papers", 3): 20}),
        ({}, {"epochs": 4}, {"unit": "documents", "budget": 60}, {("books", 1): 20, ("papers", 2): 20}),
    ],
)
@pytest.mark.parametrize("shuffle", [None, 1])
def test_a_part_is_taken_for_its_epochs(store, corpus, books, papers, mix, expected, shuffle):
    frozen = freeze(store, {"source": "books", **books}, {"source": "papers", **papers}, **mix)
    assert copies(store, shuffle=shuffle) == expected and frozen.documents == sum(expected.values())
    assert sum(part.amount + part.repeated for part in frozen.parts) == sum(n * k for (_, n), k in expected.items())


@pytest.mark.parametrize("shuffle", [None, 1])
def test_repeats_are_counted_apart_credited_once_and_never_held_out(store, corpus, options, shuffle):
    given, mix = options("megatron"), {"part": [{"source": "books", "epochs": 2.5}, {"source": "papers"}]}
    frozen = cas.snapshot(store, "mixed", policy="raw", mix=mix, tokenizer=given["tokenizer"])
    done = cas.export(store, "mixed", "out", shuffle=shuffle, shard_size=25, **given)
    held = Counter(text for *_, text in token_texts(done.files))
    unique, repeated = sum(map(len, held)), sum(len(text) * (n - 1) for text, n in held.items())
    assert (frozen.tokens["count"], frozen.tokens["repeated"]) == (unique, repeated)
    assert done.tokens == {"unique": unique + 60, "repeated": repeated + 60} and done.splits == {"train": 120}
    assert Path("out/ATTRIBUTION.txt").read_text().count("CC-BY-4.0") == 40
    assert cas.report(store, "summary", ["mixed"]).tokens == frozen.tokens
    cas.report(store, "datasheet", ["mixed"], draft=True).write("sheet.md")
    assert f"{unique:,} unique tokens and {repeated:,} repeated" in Path("sheet.md").read_text()
    assert cas.verify(store).ok
    cas.prove(store, "mixed", "proof", url=corpus[0]["url"])
    assert cas.verify_proof("proof").ok

    cas.remove(store, "url", corpus[0]["url"], reason="asked")
    with pytest.warns(UserWarning, match="Megatron"):
        done = cas.export(store, "mixed", "out", refresh=True)
    del held[corpus[0]["text"]]
    assert Counter(text for *_, text in token_texts(done.files)) == held
    assert done.tokens["repeated"] == sum((len(text) + 1) * (n - 1) for text, n in held.items())

    done = cas.export(store, "mixed", "split", shuffle=shuffle, split={"test": 0.3})
    train, test = ([row["id"] for row in rows_in(f for f in done.files if f"/{s}-" in f)] for s in ("train", "test"))
    assert len(set(test)) == len(test) > 5 and not set(test) & set(train) and len(set(train)) < len(train)


@pytest.mark.parametrize("epochs", [0, -1, "2", True, 1e9, float("nan")])
def test_bad_epochs_are_refused(store, corpus, epochs):
    with pytest.raises(cas.InputError, match="epochs"):
        freeze(store, {"epochs": epochs})


class Shout(cas.Step):
    name, version = "shout", "1"

    def __call__(self, document):
        return cas.Keep(document.text.upper(), findings=[("tag", "loud")])


def test_parts_draw_from_several_datasets_and_take_a_document_once(store, corpus):
    cas.add(store, write_jsonl("c.jsonl", texts(14, "code")), license="MIT", source="code", dataset="other")
    cas.add(store, "b.jsonl", license="CC0-1.0", source="papers", dataset="other")
    cas.run(store, Shout(), dataset="other", jobs=1)
    frozen = freeze(
        store, {"domain": "site0.example", "weight": 0}, {"dataset": "other", "tag": "loud", "epochs": 2}, {}
    )
    assert copies(store) == {("code", 2): 12, ("papers", 2): 17, ("books", 1): 34}
    rows = rows_in(Path("mixed-out").glob("*.jsonl"))
    assert all(row["text"].isupper() == (row["source"] != "books") for row in rows) and cas.verify(store).ok
    assert frozen.documents == 63 and cas.check(store, "mixed").documents == 63
    with pytest.raises(cas.InputError, match="no dataset 'absent'"):
        freeze(store, {"dataset": "absent"}, name="bad")


def test_a_reader_refuses_a_mix_whose_proportions_it_cannot_give(store, corpus):
    freeze(store, {"source": "books", "epochs": 2}, {"source": "papers"})
    with pytest.raises(cas.InputError, match="prov plan"):
        cas.Reader(store, "mixed")
    once = freeze(store, {"source": "books", "epochs": 0.5}, name="once")
    assert len(list(cas.Reader(store, "once"))) == once.documents
