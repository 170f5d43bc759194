"""Stores that keep their packs on a real S3 server."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from clones import holds
from s3_server import SECRET
from samples import prose, texts, write_jsonl
from takedowns import Crash, add_rows, assert_verifies, traces

import cas
from cas.core.errors import RemoteError
from cas.store.storage import s3
from cas.store.storage.s3 import S3Path

CANARY = "zanzibarcanary"
DOOMED = {"url": "https://doomed.example/a", "text": f"{prose(1)} {CANARY}"}


@pytest.fixture
def url(bucket):
    return f"{bucket.url}/packs"


@pytest.fixture
def packed(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return cas.init(packs=url)


def scratch(bucket):
    return [name for name in bucket.files.find(bucket.url) if "/staging/" in name]


def watch_requests(monkeypatch, before):
    real = s3.request

    def request(url, method, **arguments):
        before(method)
        return real(url, method, **arguments)

    monkeypatch.setattr(s3, "request", request)


def test_the_main_job_equals_a_local_store(packed, bucket, url, prov, tmp_path, monkeypatch):
    rows = [row | {"text": prose(n % 36) + f" Write to p{n % 36}@mail.example."} for n, row in enumerate(texts(40))]
    write_jsonl("rows.jsonl", rows)

    def job(target):
        prov("add", "rows.jsonl", "--license", "CC-BY-4.0", "--jobs", 2)
        prov("run", "pii", "dedup", "--jobs", 2)
        assert prov("snapshot", "v1")["documents"] == 36
        files = prov("export", "v1", "-o", target, "--shard-size", 20, "--jobs", 2)["files"]
        assert prov("verify", "--jobs", 2)["ok"] and prov("check", "--export", target)["ok"]
        assert "not an empty folder" in prov("export", "v1", "-o", target, status=1)["error"]
        return files

    def content(shards):
        return [(row["url"], row["text"]) for shard in shards for row in map(json.loads, shard.splitlines())]

    exported = content(map(bucket.files.cat_file, job(f"{bucket.url}/shards")))
    for format in ("parquet", "warc"):
        cas.export(packed, "v1", f"{bucket.url}/{format}", format=format, jobs=1)
        assert cas.check_export(f"{bucket.url}/{format}", jobs=1).ok
    assert "inside the store" in prov("export", "v1", "-o", f"{url}/segments", status=2)["error"]
    assert rows[3]["url"] in prov("find", "--text", rows[3]["text"][:200], json=False)
    assert exported[0][1] in prov("cat", next(each.id for each in cas.ls(packed) if each.eligible), json=False)
    assert os.listdir(packed.path / "segments") == scratch(bucket) == []
    assert not any(".unfinished" in name for name in bucket.contents())
    assert not traces(packed, SECRET, objects=bucket.contents().values())

    monkeypatch.setenv("PROV_DIR", str(cas.init(tmp_path / "local").path))
    assert content(Path(file).read_bytes() for file in job("shards")) == exported


def test_other_ways_in(packed, prov):
    prov("work", write_jsonl("rows.jsonl", texts(3)), "--spool", "spool")
    assert prov("sign-in", "spool", "--license", "MIT")["added"] == 3
    write_jsonl("made.jsonl", [{"text": "A shorter text.", "parents": next(iter(cas.ls(packed))).id}])
    prov("import-step", "made.jsonl", "--name", "mine", "--version", 1)
    assert assert_verifies(packed).records == 4
    assert os.listdir(packed.path / "segments") == []


def test_gc_deletes_what_dead_writers_left_and_spares_the_living(packed, bucket, url):
    add_rows(packed, texts(3))
    dead, stray = f"{url}/staging/{'0' * 24}/pack", f"{url}/segments/{'0' * 64}"
    for left in (dead, stray):
        bucket.files.pipe(left, b"left")
    with packed.staging() as local:
        (live := packed.folder.for_workers(local) / "pack").write_bytes(b"in use")
        assert cas.gc(packed).files == 1
        assert live.is_file() and not {dead, stray} & bucket.contents().keys()
    assert not live.is_file()
    assert_verifies(packed)


def test_an_add_and_an_erasure_survive_a_crash_at_any_write(bucket, tmp_path, monkeypatch):
    writes, limit = count(), None

    def crash(method):
        if limit is not None and method.startswith(("put", "copy", "delete")) and next(writes) >= limit:
            raise Crash

    def work(store):
        add_rows(store, [*texts(3), DOOMED], name="rows.jsonl")
        cas.remove(store, "url", DOOMED["url"], reason="asked", erase=True)

    watch_requests(monkeypatch, crash)
    for at in count():
        store = cas.init(tmp_path / str(at), packs=f"{bucket.url}/{at}")
        writes, limit = count(), at
        try:
            work(store)
            break
        except Crash:
            limit = None
        cas.gc(store)
        assert_verifies(store)
        assert scratch(bucket) == []
        if not store.view().erased:
            work(store)
        assert not traces(store, CANARY, objects=bucket.contents().values())
    limit = None
    assert at > 5 and assert_verifies(store).erased == 1
    assert traces(store, CANARY, texts(1)[0]["text"], objects=bucket.contents().values()) == {texts(1)[0]["text"]}


def test_packs_and_erasures_travel_by_push_and_pull(packed, bucket, tmp_path):
    add_rows(packed, [*texts(3), DOOMED])
    cas.push(packed, tmp_path / "remote")
    copy = cas.Store(cas.clone(tmp_path / "remote", tmp_path / "copy", jobs=1).store)
    assert traces(copy, CANARY) and traces(packed, CANARY, objects=bucket.contents().values())
    add_rows(copy, texts(2, "theirs"))
    cas.remove(copy, "url", DOOMED["url"], reason="asked", erase=True)
    cas.push(copy, jobs=1)
    add_rows(packed, texts(2, "ours"))
    assert cas.push(packed, jobs=1).joined
    cas.pull(copy, jobs=1)
    assert assert_verifies(packed).records == assert_verifies(copy).records == 7
    assert not traces(packed, CANARY, objects=bucket.contents().values())
    assert os.listdir(packed.path / "segments") == []
    with pytest.raises(cas.RefusedError, match="cannot serve as a remote"):
        cas.push(copy, packed.path)
    with pytest.raises(cas.RefusedError):
        cas.push(copy, str(packed.folder.packs))


def test_a_prefix_has_one_owner(packed, url, prov, tmp_path, monkeypatch):
    assert "not empty" in prov("init", "second", "--packs", url, status=1)["error"]
    assert not Path("second/.prov").exists()
    add_rows(packed, texts(2))
    copy = shutil.copytree(packed.path, tmp_path / "copy")
    monkeypatch.setenv("PROV_DIR", str(copy))
    with monkeypatch.context() as strict:
        watch_requests(strict, pytest.fail)
        for command in ("gc", "verify", "ls"):
            assert "prov trust --packs" in prov(command, status=1)["error"]
        prov("trust", "--packs", f"{url}-other", status=2)
    prov("trust", "--packs", url)
    assert prov("verify")["ok"]
    assert "another copy" in prov("gc", status=1)["error"]
    prov("trust", "--packs", url, "--take-over")
    prov("gc")
    with pytest.raises(cas.RefusedError, match="another copy"):
        add_rows(packed, texts(2, "more"))


def test_an_older_state_of_the_store_deletes_no_newer_pack(packed):
    before = (packed.path / "HEAD").read_bytes()
    add_rows(packed, texts(2))
    (packed.path / "HEAD").write_bytes(before)
    cas.accept_head(packed)
    with pytest.raises(cas.RefusedError, match="commits that this store lacks"):
        cas.gc(packed)


def test_a_store_cannot_take_over_the_prefix_of_another(packed, url, tmp_path):
    other = cas.init(tmp_path / "other")
    (other.path / "packs").write_text(url)
    with pytest.raises(cas.DamagedError, match="names another store"):
        cas.allow_packs(cas.Store(other.path), url, take_over=True)


def test_bad_places_are_refused(bucket, prov, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for given in ("folder", "s3://", "s3://key:word@tests/a", "s3://tests/a?b", "s3://tests/a/../b", "gs://tests/a"):
        assert "write s3://bucket/prefix" in prov("init", "--packs", given, status=2)["error"]
    assert "cannot use s3://absent/a" in prov("init", "--packs", "s3://absent/a", status=1)["error"]
    assert "without versioning" in prov("init", "--packs", bucket.another().set_versioning().url, status=1)["error"]
    assert not Path(".prov").exists()


def test_an_erasure_deletes_old_versions_once_the_bucket_keeps_them(bucket, tmp_path):
    bucket = bucket.another()
    store = cas.init(tmp_path, packs=bucket.url)
    bucket.set_versioning()
    with pytest.warns(UserWarning, match="keeps old versions"):
        add_rows(store, [DOOMED, *texts(3)])
        assert holds(bucket.every_version(), CANARY)
        cas.remove(store, "url", DOOMED["url"], reason="asked", erase=True)
    assert not holds(bucket.every_version(), CANARY)
    assert_verifies(store)


def test_an_outage_is_neither_damage_nor_a_failed_document(packed, monkeypatch):
    add_rows(packed, [{"text": prose(number, 3000)} for number in range(20)])
    monkeypatch.setattr(s3, "FIRST_READ", 4000)
    real = S3Path.get

    def get(path, **conditions):
        if conditions.get("Range", "").startswith("bytes=0-") and "IfMatch" in conditions:  # the first block
            raise RemoteError("no answer")
        return real(path, **conditions)

    monkeypatch.setattr(S3Path, "get", get)
    for work in (lambda: cas.verify(packed, jobs=1), lambda: cas.run(packed, "quality", jobs=1)):
        with pytest.raises(RemoteError):
            work()


def test_a_reader_goes_on_when_an_erasure_replaces_its_pack(packed, monkeypatch):
    rows = [{"text": prose(number, 6000)} for number in range(12)]
    add_rows(packed, [DOOMED, *rows])
    cas.snapshot(packed, "v1", policy="raw", jobs=1)
    cas.remove(packed, "url", DOOMED["url"], reason="asked")
    monkeypatch.setattr(s3, "FIRST_READ", 1000)
    stream = iter(cas.Reader(packed, "v1", run="r"))
    first = next(stream)
    cas.remove(packed, "url", DOOMED["url"], reason="asked again", erase=True)
    assert [row["text"] for row in (first, *stream)] == [row["text"] for row in rows]


def test_verify_new_reads_a_pack_that_was_replaced_or_deleted(packed):
    add_rows(packed, [DOOMED, {"text": prose(2)}])
    assert cas.verify(packed).ok
    assert cas.verify(packed, new=True).unchecked.records == 2
    pack = packed.view().segment(0).path
    whole = pack.read_bytes()
    for harm in (lambda: pack.write_bytes(b"x" + whole[1:]), pack.unlink):
        harm()
        assert not cas.verify(packed, new=True).ok
        pack.write_bytes(whole)
        assert cas.verify(packed, new=True).records == 2
