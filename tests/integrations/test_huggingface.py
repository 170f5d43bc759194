import base64
import json
import os
import shutil
from itertools import islice
from pathlib import Path

import pytest
import yaml
from samples import page, prose, robots, texts, write_jsonl, write_warc

import cas

CHATS = [
    {"messages": [{"role": "user", "content": "Which way?"}, {"role": "assistant", "content": "North."}]},
    {"instruction": "Count.", "output": "One, two.", "tools": [{"name": "add", "arguments": {"a": 1}}]},
]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
            patch.setenv(name, "1")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hf")))
        library = pytest.importorskip("datasets")
        patch.setattr(library.config, "HF_HUB_OFFLINE", True)
        patch.setattr(library.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        yield library


@pytest.fixture
def rows(store):
    """The first shard has no URL, time or metadata, so its types cannot be inferred."""
    os.mkdir("files")
    with open("files/blob.bin", "wb") as file:
        file.write(b"\xff\x00\xfe")
    cas.add(store, write_jsonl("a.jsonl", [{"text": prose(1)}, {"text": "123"}]), license="MIT")
    cas.add(
        store, write_jsonl("b.jsonl", [{"text": prose(2), "score": 1}, {"text": prose(3), "score": "a"}]), license="MIT"
    )
    cas.add(store, [write_jsonl("c.jsonl", CHATS), "files"], license="CC-BY-4.0")
    cas.add(store, write_warc("w.warc.gz", [robots("https://web.example"), page("https://web.example/1")]))
    cas.snapshot(store, "v1", policy="raw")
    return list(cas.Reader(store, "v1"))


def stated(row):
    return {name: value for name, value in row.items() if value is not None}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_an_export_loads_with_one_schema(datasets, store, rows, format, streaming, tmp_path):
    folder = cas.export(store, "v1", "out", format=format, shard_size=1, jobs=1).folder
    loaded = list(datasets.load_dataset(folder, split="train", streaming=streaming, cache_dir=tmp_path / "cache"))
    for row in loaded:
        if format == "jsonl" and row["bytes"]:
            row["bytes"] = base64.b64decode(row["bytes"])
        if format == "jsonl" and row["fetched_at"]:  # its JSON loader parses times, and prints them its own way
            row["fetched_at"] = row["fetched_at"].replace(" ", "T").removesuffix("Z") + "Z"
    assert list(map(stated, loaded)) == list(map(stated, rows))
    chats = [row for row in loaded if "chat" in row["type"]]
    for row, given in zip(chats, CHATS, strict=True):
        assert json.loads(row["text"]) == given == {name: row[name] for name in given}


def test_a_reader_streams_as_a_dataset(datasets, store, rows):
    dataset = cas.as_dataset(cas.Reader(store, "v1"))
    assert [row["id"] for row in dataset] == [row["id"] for row in rows] and dataset.num_shards > 1
    cas.remove(store, "record", rows[0]["id"], reason="asked")
    assert sorted(row["id"] for row in dataset.shuffle(seed=1)) == sorted(row["id"] for row in rows[1:])


def test_long_rows_load_as_parquet_and_are_warned_of_as_jsonl(datasets, store, tmp_path):
    given = [prose(1), "word " * 300_000]
    cas.add(store, write_jsonl("a.jsonl", [{"text": text} for text in given]), license="MIT")
    cas.snapshot(store, "v1", policy="raw")
    with pytest.warns(UserWarning, match="use Parquet"):
        cas.export(store, "v1", "lines")
    folder = cas.export(store, "v1", "out", format="parquet").folder
    assert [row["text"] for row in datasets.load_dataset(folder, split="train", cache_dir=tmp_path / "cache")] == given


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_the_cache_does_not_bring_back_an_erased_row(datasets, store, format, tmp_path):
    given = [{"text": prose(n), "url": f"https://site{n}.example/"} for n in range(3)]
    cas.add(store, write_jsonl("a.jsonl", given), license="MIT")
    cas.run(store, ["pii"], jobs=1)
    cas.snapshot(store, "v1")

    def loaded():
        folder = cas.export(store, "v1", "out", format=format, jobs=1).folder
        urls = list(datasets.load_dataset(folder, split="train", cache_dir=tmp_path / "cache")["url"])
        shutil.rmtree(folder)
        return urls

    assert loaded() == [row["url"] for row in given]
    cas.remove(store, "url", given[0]["url"], reason="asked", erase=True)
    assert loaded() == [row["url"] for row in given[1:]]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "answers",
    [[4, "Oslo", "007", "12", "true", '"a"'], ["1999-04-01", "2004-10-31"], ["1999-04-01T10:00:00Z"], ["007", "8"]],
)
def test_values_load_as_they_went_in(store, datasets, format, answers):
    given = [{"question": f"Question {n}?", "answer": answer} for n, answer in enumerate(answers)]
    cas.add(store, write_jsonl("a.jsonl", given), license="CC0-1.0")
    cas.snapshot(store, "v1", policy="raw")
    done = cas.export(store, "v1", "out", format=format)
    assert list(datasets.load_dataset("out", split="train", cache_dir="cache")["answer"]) == answers
    if format == "jsonl":
        assert [json.loads(line)["answer"] for line in Path(done.files[0]).read_text().splitlines()] == answers
        assert bool([*Path("out").glob("*.parquet")]) == (answers != ["007", "8"]) and cas.check_export("out").ok


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_the_card_and_the_croissant_file_describe_the_splits(store, datasets, format):
    mlcroissant = pytest.importorskip("mlcroissant")
    cas.add(store, write_jsonl("a.jsonl", texts(30)), license="CC-BY-4.0")
    cas.add(store, write_jsonl("b.jsonl", texts(10, "other")), license="ODC-By-1.0")
    cas.run(store, ["quality"], jobs=1)
    cas.snapshot(store, "v1", policy="raw")
    done = cas.export(store, "v1", "out", format=format, split={"validation": 0.25}, shuffle=1, shard_size=12)
    loaded, described = datasets.load_dataset("out", cache_dir="cache"), mlcroissant.Dataset("out/croissant.json")
    assert {name: len(rows) for name, rows in loaded.items()} == done.splits and len(done.splits) == 2
    assert not described.metadata.issues.errors
    for name, rows in loaded.items():
        records = [(each[f"{name}/id"].decode(), each[f"{name}/text"].decode()) for each in described.records(name)]
        assert sorted(records) == sorted(zip(rows["id"], rows["text"], strict=True))
    assert (
        len(datasets.load_dataset("out", data_files=Path(done.files[0]).name, split="train", cache_dir="cache")) == 12
    )
    front = next(yaml.safe_load_all(Path("out/README.md").read_text()))
    assert (front["license"], front["language"][0]) == (["cc-by-4.0", "odc-by"], "en")


def test_the_croissant_file_of_an_archive_is_valid(store):
    mlcroissant = pytest.importorskip("mlcroissant")
    cas.add(store, write_jsonl("a.jsonl", texts(3)), license="MIT")
    cas.snapshot(store, "v1", policy="raw")
    cas.export(store, "v1", "out", format="warc")
    (files,) = mlcroissant.Dataset("out/croissant.json").metadata.file_sets
    assert files.includes == ["train-*.warc.gz"]


@pytest.mark.parametrize("taken", [100, 103, 104])
def test_a_dataset_resumes_across_a_removal(datasets, store, taken):
    given = texts(400)
    cas.add(store, write_jsonl("a.jsonl", given), license="MIT")
    cas.snapshot(store, "v1", policy="raw")
    urls, dataset = [row["url"] for row in given], cas.as_dataset(cas.Reader(store, "v1", run="r"))
    assert [row["url"] for row in islice(dataset, taken)] == urls[:taken]
    state, gone = dataset.state_dict(), [urls[taken - 3], urls[taken - 1], urls[taken + 1]]
    cas.remove(store, "url", gone, reason="asked")
    resumed = cas.as_dataset(cas.Reader(store, "v1", run="r"))
    resumed.load_state_dict(state)
    assert [row["url"] for row in resumed] == [url for url in urls[taken:] if url not in gone]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_mlcroissant_loads_pages_and_chats(store, format):
    mlcroissant = pytest.importorskip("mlcroissant")
    cas.add(store, write_warc("w.warc.gz", [robots("https://web.example"), page("https://web.example/1")]))
    cas.add(store, write_jsonl("c.jsonl", CHATS), license="MIT")
    cas.snapshot(store, "v1", policy="raw")
    cas.export(store, "v1", "out", format=format, shard_size=1)
    fetched, *chats = mlcroissant.Dataset("out/croissant.json").records("train")
    assert fetched["train/fetched_at"].isoformat() == "2026-03-01T12:00:00+00:00"
    assert [(json.loads(each["train/text"]), each["train/url"]) for each in chats] == [(each, None) for each in CHATS]
