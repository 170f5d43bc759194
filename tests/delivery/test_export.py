import base64
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from blake3 import blake3
from samples import page, prose, robots, texts, write_jsonl, write_warc
from warcio.archiveiterator import ArchiveIterator

import cas
from cas.core import refs
from cas.core.sets import Members, address
from cas.core.times import DAY
from cas.delivery import export as exporting
from cas.delivery import formats
from cas.delivery.rows import Cut

FORMATS = ("jsonl", "parquet", "warc")
BINARY = bytes(range(256)) * 3


def rows_in(files):
    return [json.loads(line) for name in files for line in Path(name).read_bytes().splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith("manifest")}


@pytest.fixture
def given(store):
    rows = [{**row, "author": f"Writer\t{number}"} for number, row in enumerate(texts(30))]
    cas.add(store, write_jsonl("a.jsonl", rows), license="CC-BY-4.0", source="books")
    cas.add(store, write_warc("w.warc.gz", [robots("https://web.example"), page("https://web.example/1")]))
    cas.run(store, ["extract", "pii"], jobs=1)
    cas.snapshot(store, "v1")
    return rows


def test_one_entry_in_the_table_adds_a_format(store, given, prov, monkeypatch):
    def write_urls(file, layout, rows):
        file.writelines(f"{row['url']}\n".encode() for row in rows)

    monkeypatch.setitem(formats.FORMATS, "urls", formats.Format(".txt", write_urls))
    (shard,) = prov("export", "v1", "-o", "out", "--format", "urls", "--jobs", 1)["files"]
    assert Path(shard).read_text().splitlines()[:30] == [row["url"] for row in given]
    assert "path: train-*.txt" in Path("out/README.md").read_text()
    assert Path("out/ATTRIBUTION.txt").read_text().count("CC-BY-4.0") == 30
    assert cas.check_export("out").ok


def test_rows_hold_the_text_and_its_provenance(store, given, prov):
    done = prov("export", "v1", "-o", "out", "--run", "r1", "--shard-size", 10)
    rows = rows_in(done["files"])
    assert (done["documents"], len(done["files"]), done["withheld"]) == (31, 4, {})
    assert [(row["url"], row["text"], json.loads(row["meta"])) for row in rows[:30]] == [
        (row["url"], row["text"], {"author": row["author"]}) for row in given
    ]
    for row, shown in zip(rows, cas.ls(store, "v1"), strict=True):
        assert all(row[key] == getattr(shown, key) for key in ("id", "url", "fetched_at", "license", "source"))
    assert pq.read_table(cas.export(store, "v1", "table", format="parquet").files[0]).to_pylist() == rows
    entry = store.view().ref(f"export/{done['id']}")
    assert (entry["run"], entry["purpose"]) == ("r1", "pretraining")
    assert [shard["digest"] for shard in entry["shards"]] == [
        blake3(Path(f).read_bytes()).digest() for f in done["files"]
    ]
    assert cas.verify(store).ok


@pytest.mark.parametrize("format", FORMATS)
def test_bytes_do_not_depend_on_jobs(store, given, format):
    for jobs in (1, 3):
        cas.export(store, "v1", f"out{jobs}", format=format, shard_size=8, jobs=jobs)
    assert contents("out1") == contents("out3") and len(contents("out1")) == 7


@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize("shards_done", [1, 4])
def test_a_removal_during_the_export_is_honoured(store, given, erase, shards_done):
    def interfere(done, _):
        assert os.listdir("out") == [".unfinished"]
        if done == shards_done and not store.view().ref_names(refs.RULE):
            cas.remove(store, "url", given[25]["url"], reason="asked", erase=erase)

    done = cas.export(store, "v1", "out", shard_size=10, jobs=1, progress=interfere)
    assert (done.documents, done.withheld) == (30, {"removed": 1})
    assert given[25]["url"].encode() not in b"".join(contents("out").values())
    cas.export(store, "v1", "later", shard_size=10)
    assert contents("out") == contents("later")


def test_expired_documents_stay_in(store, given, clock):
    cas.register_source(store, {"name": "books", "kind": "other", "retention_days": 2})
    clock.advance(3 * DAY)
    done = cas.export(store, "v1", "out")
    assert done.withheld == {"expired": 30} and [row["source"] for row in rows_in(done.files)] == ["crawl"]


def test_refusals_leave_nothing(store, given, prov):
    head = store.view().head
    Path("used").mkdir()
    Path("used/keep.txt").write_text("mine")
    assert "overwrites nothing" in prov("export", "v1", "-o", "used", status=1)["error"]
    assert "made for pretraining" in prov("export", "v1", "-o", "out", "--purpose", "evaluation", status=1)["error"]
    assert "inside the store" in prov("export", "v1", "-o", ".prov/out", status=2)["error"]
    prov("export", "v1", "-o", "used/keep.txt", status=1)
    prov("export", "v9", "-o", "out", status=2)
    assert contents("used") == {"keep.txt": b"mine"} and not Path("out").exists() and store.view().head == head


def test_a_failure_publishes_nothing_and_a_retry_works(store, given, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(exporting, "write_card_and_credits", lambda *_, **__: 1 / 0)
        cas.export(store, "v1", "out")
    assert not Path("out").exists() and not store.view().ref_names(refs.EXPORT)
    Path("out/.unfinished/killed").mkdir(parents=True)
    cas.export(store, "v1", "out")
    assert ".unfinished" not in os.listdir("out")


def test_two_exports_never_share_a_folder(store, given):
    def second(*_):
        with pytest.raises(cas.RefusedError, match="another export"):
            cas.export(store, "v1", "out", format="parquet")

    cas.export(store, "v1", "out", progress=second)
    assert cas.check_export("out").ok


def test_attribution_and_redistribution(store, given):
    done = cas.export(store, "v1", "out", redistributable=True)
    assert done.withheld == {"license": 1} and {row["source"] for row in rows_in(done.files)} == {"books"}
    credits = [line.split("\t") for line in Path("out/ATTRIBUTION.txt").read_text().splitlines()[2:]]
    assert [line[1:] for line in credits] == [
        ["CC-BY-4.0", "books", row["url"], f"author: {row['author']!r}"] for row in given
    ]
    cas.remove(store, "source", "books", reason="ended")
    cas.export(store, "v1", "web")
    assert not Path("web/ATTRIBUTION.txt").exists()
    with pytest.raises(cas.RefusedError, match="every document"):
        cas.export(store, "v1", "none", redistributable=True)


def test_the_manifest_catches_any_change(store, given, prov, monkeypatch, tmp_path):
    cas.export(store, "v1", "out", shard_size=20)
    root = cas.status(store).key
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "stranger"))
    assert "not trusted" in prov("check", "--export", "out", status=1)["error"]
    assert prov("check", "--export", "out", "--trust", root)["manifest"]["documents"] == 31
    for path in list(Path("out").iterdir()):
        whole = path.read_bytes()
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        assert not prov("check", "--export", "out", "--trust", root, status=1)["ok"]
        path.write_bytes(whole)
    Path("out/train-00001-of-00002.jsonl").rename("out/extra.jsonl")
    assert cas.check_export("out", trust=root).problems == [
        "train-00001-of-00002.jsonl is missing",
        "extra.jsonl is not in the manifest",
    ]


def test_raw_bodies_are_whole_and_private(store):
    Path("files").mkdir()
    Path("files/blob.bin").write_bytes(BINARY)
    Path("files/latin.html").write_bytes("café".encode("latin-1"))
    cas.add(store, "files", license="MIT", in_place=True)
    fetched = page("https://web.example/é 1", headers=[("X-Note", "naïve")])
    cas.add(store, write_warc("w.warc.gz", [robots("https://web.example"), fetched]))
    cas.snapshot(store, "raw", policy="raw")
    bodies = [cas.cat(store, shown.id) for shown in cas.ls(store, "raw")]
    assert BINARY in bodies and fetched[1].encode() in bodies and len(bodies) == 3
    lines, table, archive = (cas.export(store, "raw", name, format=name).files for name in FORMATS)
    assert [row["text"].encode() if row["text"] else base64.b64decode(row["bytes"]) for row in rows_in(lines)] == bodies
    assert [row["bytes"] or row["text"].encode() for row in pq.read_table(table[0]).to_pylist()] == bodies
    with open(archive[0], "rb") as file:
        records = [(record.rec_type, record.content_stream().read()) for record in ArchiveIterator(file)]
    assert records == list(zip(("resource", "resource", "response"), bodies, strict=True))
    checked = subprocess.run(
        [sys.executable, "-m", "warcio.cli", "check", "-v", *archive], capture_output=True, check=True
    )
    assert checked.stdout.count(b"digest pass") == 3
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (Path("jsonl"), *Path("jsonl").iterdir()))


def test_names_stay_text_in_the_card(store):
    cas.add(store, write_jsonl("a.jsonl", [{"text": prose(1)}]), license="MIT", source="<b>|[x](y)")
    cas.snapshot(store, "raw", policy="raw")
    cas.export(store, "raw", "out")
    card = Path("out/README.md").read_text()
    assert "<b>" not in card and "](" not in card and "| MIT | 1 |" in card


def test_cutting_a_snapshot_of_many_segments_keeps_every_member():
    frozen = Members(address(segment, position) for segment in range(5000) for position in range(2))
    cut = Cut(3000)
    pieces = [cut.members(frozen, number) for number in range(cut.pieces(len(frozen)))]
    assert [at for piece in pieces for at in piece] == list(frozen)


def test_the_card_declares_only_the_columns_that_a_format_names(store, monkeypatch):
    monkeypatch.setitem(formats.FORMATS, "parquet", formats.FORMATS["parquet"]._replace(columns=("url", "id")))
    cas.add(store, write_jsonl("a.jsonl", texts(3)), license="CC0-1.0")
    cas.snapshot(store, "few", policy="raw")
    cas.export(store, "few", "out", format="parquet", jobs=1)
    card = next(yaml.safe_load_all(Path("out/README.md").read_text()))
    declared = [feature["name"] for feature in card["dataset_info"]["features"]]
    assert declared == pq.read_schema(next(Path("out").glob("*.parquet"))).names == ["url", "id"]
