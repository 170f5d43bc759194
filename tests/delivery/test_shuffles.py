"""Shuffles and held-out splits."""

import json
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from samples import prose, write_jsonl
from tokenizer_samples import token_texts
from warcio.archiveiterator import ArchiveIterator

import cas
from cas.delivery import drafts, shuffling
from cas.delivery.formats import FORMATS
from cas.snapshots.order import Shuffle


def texts_in(files):
    for name in files:
        if name.endswith(".jsonl"):
            yield from (json.loads(line)["text"] for line in Path(name).read_bytes().splitlines())
        elif name.endswith(".parquet"):
            yield from pq.read_table(name)["text"].to_pylist()
        elif name.endswith(".gz"):
            with open(name, "rb") as file:
                yield from (record.content_stream().read().decode() for record in ArchiveIterator(file))
        else:
            yield from (text for *_, text in token_texts([name]))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith("manifest")}


@pytest.mark.parametrize("size", [1, 2, 3, 10, 17, 5000])
def test_a_shuffle_is_a_permutation_that_can_be_undone(size):
    shuffle = Shuffle(size, 1)
    slots = shuffle(range(size))
    assert sorted(slots) == list(range(size)) and shuffle(slots, back=True) == list(range(size))
    assert slots[:50] == shuffle(range(min(size, 50)))  # one at a time as in bulk


def test_the_shuffle_never_changes_and_is_even():
    assert Shuffle(100_001, 1)(range(5)) == [28359, 41988, 96906, 83899, 57997]
    slots = Shuffle(100_000, 2)(range(100_000))
    cells = [[0] * 10 for _ in range(10)]
    for index, slot in enumerate(slots):
        cells[index // 10_000][slot // 10_000] += 1
    assert sum((count - 1000) ** 2 / 1000 for row in cells for count in row) < 130  # chi-squared, 81 degrees


@pytest.mark.parametrize("format", FORMATS)
def test_one_order_for_any_format_jobs_and_memory(store, corpus, options, format, monkeypatch):
    cas.remove(store, "url", corpus[7]["url"], reason="asked")
    expected = [corpus[index]["text"] for index in Shuffle(60, 9)(range(60), back=True) if index != 7]
    given = options(format) | {"shuffle": 9, "shard_size": 25}
    assert list(texts_in(cas.export(store, "v1", "one", **given).files)) == expected
    monkeypatch.setattr(drafts, "SHARD_DOCUMENTS", 4)
    monkeypatch.setattr(shuffling, "FAN_OUT", 3)
    monkeypatch.setattr(shuffling, "HELD_BYTES", 1000)
    cas.export(store, "v1", "many", **given | {"jobs": 3})
    assert contents("one") == contents("many") and Path("many/ATTRIBUTION.txt").read_text().count("books") == 39


@pytest.mark.parametrize("erase", [False, True])
def test_a_removal_during_a_shuffled_export_is_honoured(store, corpus, options, erase):
    def interfere(done, _):
        if done == 1:
            cas.remove(store, "domain", "site3.example", reason="asked", erase=erase)

    given = options("megatron") | {"shuffle": 1, "shard_size": 5}
    assert cas.export(store, "v1", "out", progress=interfere, **given).documents == 51
    cas.export(store, "v1", "later", **given)
    assert contents("out") == contents("later")


def sides(store, name, **split):
    cas.snapshot(store, name, policy="raw")
    done = cas.export(store, name, name, split=split, jobs=1)
    found = {
        json.loads(line)["url"]: Path(file).name.partition("-")[0]
        for file in done.files
        for line in Path(file).read_bytes().splitlines()
    }
    return found, done


def edited(text, seed, edits=2):
    words, chooser = text.split(), random.Random(seed)
    for _ in range(edits):
        words[chooser.randrange(len(words))] = f"edit{chooser.random()}"
    return " ".join(words)


def add(store, name, texts):
    rows = [{"url": f"https://{name}.example/{n}", "text": text} for n, text in enumerate(texts)]
    cas.add(store, write_jsonl(f"{name}.jsonl", rows), license="MIT")


def test_sides_stay_as_the_corpus_grows_and_is_cleaned_and_copies_follow(store):
    add(store, "a", [prose(n) for n in range(400)])
    before, done = sides(store, "v1", validation=0.2, test=0.1)
    assert 55 < done.splits["validation"] < 105 and 22 < done.splits["test"] < 58 and done.documents == 400
    add(store, "b", [*(edited(prose(n), n) for n in range(400)), *(prose(-n) + " New." for n in range(1, 50))])
    after, _ = sides(store, "v2", test=0.1, validation=0.2)
    assert after.items() >= before.items()
    assert [after[f"https://b.example/{n}"] for n in range(400)] == [
        before[f"https://a.example/{n}"] for n in range(400)
    ]

    class Shout(cas.Step):
        name, version = "shout", "1"

        def __call__(self, document):
            return cas.Keep(document.text.upper())

    cas.run(store, [Shout()], jobs=1)
    assert sides(store, "v3", validation=0.2, test=0.1)[0] == after


@pytest.mark.parametrize("by_plan", [False, True])
def test_an_erasure_moves_no_other_document(store, by_plan):
    add(store, "a", [prose(n) for n in range(30)])
    add(store, "b", [edited(prose(n), n) for n in range(30)])
    cas.snapshot(store, "v0", policy="raw")
    options = {"split": {"validation": 0.4}, "jobs": 1}
    if by_plan:
        cas.plan(store, "v0", run="r", batch_size=1, **options)
        batches = cas.RunReader(store, "r", split="validation")
        held = {row["url"] for batch in batches for row in batch["rows"]}
    else:
        held = {url for url, side in sides(store, "v1", validation=0.4)[0].items() if side == "validation"}
    before = [] if by_plan else list(texts_in(cas.export(store, "v1", "before", shuffle=3, **options).files))
    cas.remove(store, "domain", "a.example", reason="asked", erase=True)
    after = sides(store, "v2", validation=0.4)[0]
    assert {url for url in after if after[url] == "validation"} == {url for url in held if "//b." in url} != set()
    if not by_plan:
        again = list(texts_in(cas.export(store, "v1", "again", shuffle=3, **options).files))
        assert again == [text for text in before if text in again] and len(again) == 30
    assert cas.verify(store).ok


@pytest.mark.parametrize("history", ["in another store", "exported", "exported and erased"])
def test_a_corrected_row_keeps_its_side(store, history):
    def put(into, end):
        rows = [{"id": n, "url": f"https://a.example/{n}", "text": prose(n) + end} for n in range(30)]
        cas.add(into, write_jsonl("rows.jsonl", rows), license="MIT", replace_rows=True)

    put(store, "")
    before, old = sides(store, "v1", validation=0.4)[0], [each.id for each in cas.ls(store)]
    if history == "in another store":
        put(store := cas.init("other"), "")
    put(store, " Fixed.")
    if "erased" in history:
        assert cas.remove(store, "record", old, reason="wrong", erase=True).erased == 30
    assert sides(store, "v2", validation=0.4)[0] == before


def test_a_near_copy_of_both_sides_is_left_out(store):
    def text(n, *parts):
        return " ".join([prose(n, 360), *(prose(f"{n}{part}", 120) for part in parts)])

    add(store, "a", [text(n, part) for n in range(30) for part in "xy"])
    before, _ = sides(store, "v1", validation=0.5)
    apart = {n for n in range(30) if before[f"https://a.example/{2 * n}"] != before[f"https://a.example/{2 * n + 1}"]}
    add(store, "b", [text(n, "x", "y") for n in range(30)])
    after, done = sides(store, "v2", validation=0.5)
    assert after.items() >= before.items() and done.withheld == {"split": len(apart)} and len(apart) > 5
    assert {n for n in range(30) if f"https://b.example/{n}" not in after} == apart


@pytest.mark.parametrize(
    "arguments",
    [
        "--split train=0.1",
        "--split a=1",
        "--split a=nan",
        "--split a",
        "--split a=x",
        "--split ../a=0.1",
        "--shuffle -1",
        "--split a=0.5 --split b=0.5",
    ],
)
def test_bad_orders_are_refused(store, corpus, prov, arguments):
    prov("export", "v1", "-o", "out", *arguments.split(), status=2, json=False)
    assert not Path("out").exists()
