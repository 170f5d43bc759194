import json
import os
import shutil
import signal
from itertools import count
from pathlib import Path

import pytest
from samples import prose, write_jsonl
from tokenizer_samples import byte_tokenizer, token_texts

import cas
from cas.core import refs
from cas.delivery import export_folder
from cas.delivery.export import record_delivery
from cas.delivery.formats import FORMATS
from cas.store.graph import ranked
from cas.store.keys.statements import sign_statement

pytestmark = pytest.mark.filterwarnings("ignore:give Megatron")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".unfinished" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if not path.name.startswith("manifest")}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("more", [{}, {"shuffle": 5, "split": {"validation": 0.2}}])
def test_only_the_shard_that_was_hit_is_rewritten(store, corpus, options, format, more):
    given = options(format) | more | {"shard_size": 15}
    first = cas.export(store, "v1", "out", run="r1", **given)
    nodes = {name: os.stat(name).st_ino for name in [*first.files, "out"]}
    assert (same := cas.export(store, "v1", "out", refresh=True)).id == first.id and same.rewritten == []
    cas.remove(store, "url", corpus[20]["url"], reason="asked")
    done = cas.export(store, "v1", "out", refresh=True, jobs=1)
    assert done.rewritten == [name for name, node in nodes.items() if os.stat(name).st_ino != node]
    assert len(done.rewritten) == (2 if first.tokens else 1) and done.withheld == {"removed": 1}
    cas.export(store, "v1", "anew", **given)
    assert contents("out") == contents("anew")
    checked = cas.check_export("out")
    assert checked.ok and [checked.manifest[key] for key in ("export", "replaces", "run")] == [done.id, first.id, "r1"]
    assert not [name for name in [*os.listdir(), *os.listdir("out")] if name.startswith(".") and name != ".prov"]


def test_emptied_shards_and_credits_go_and_nothing_returns(store, corpus, options, prov):
    first = cas.export(store, "v1", "out", shard_size=20, **options("megatron"))
    Path("out/mine.txt").write_text("kept")
    cas.remove(store, "source", "books", reason="ended")
    done = prov("export", "v1", "-o", "out", "--refresh")
    assert (done["files"], done["rewritten"], done["deleted"]) == (first.files[4:], [], first.files[:4])
    assert cas.check_export("out").problems == ["mine.txt is not in the manifest"]
    assert not Path("out/ATTRIBUTION.txt").exists() and cas.blame(store, first.files[4]).export == done["id"]
    prov("restore", "--source", "books")
    cas.remove(store, "url", corpus[50]["url"], reason="asked", erase=True)
    os.remove(first.files[5])
    done = cas.export(store, "v1", "out", refresh=True)
    assert (done.documents, done.withheld["earlier"], done.rewritten) == (19, 40, first.files[4:])
    assert cas.verify(store).ok


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("erase", [False, True])
def test_a_refresh_empties_an_export_that_is_all_withheld(store, corpus, options, format, erase):
    first = cas.export(store, "v1", "out", shard_size=40, **options(format))
    cas.remove(store, "source", ["books", "papers"], reason="ended", erase=erase)
    done = cas.export(store, "v1", "out", refresh=True, jobs=1)
    assert (done.documents, done.files, done.deleted) == (0, [], first.files)
    assert contents("out").keys() <= {"README.md", "croissant.json", "tokenizer.json"} and cas.check_export("out").ok
    assert cas.export(store, "v1", "out", refresh=True, jobs=1).id == done.id and cas.verify(store, jobs=1).ok


def test_files_that_a_backup_brought_back_are_rewritten_or_deleted(store, corpus):
    first = cas.export(store, "v1", "out", shard_size=20, jobs=1)
    shutil.copytree("out", "backup")
    cas.remove(store, "url", [row["url"] for row in corpus[:41]], reason="asked")
    cas.export(store, "v1", "out", refresh=True, jobs=1)
    clean = contents("out")
    for name in [*(Path(file).name for file in first.files[1:]), "ATTRIBUTION.txt"]:
        shutil.copy(f"backup/{name}", "out")
        done = cas.export(store, "v1", "out", refresh=True, jobs=1)
        assert contents("out") == clean and cas.check_export("out").ok
        assert [Path(each).name for each in done.rewritten + done.deleted] == [name]


def test_a_refresh_does_not_write_an_erased_name_back(store, corpus, options):
    cas.export(store, "v1", "gone.example-t", **options("megatron"))
    cas.remove(store, "domain", "gone.example", reason="asked", erase=True)
    cas.remove(store, "url", corpus[0]["url"], reason="asked")
    done = cas.export(store, "v1", "gone.example-t", refresh=True, jobs=1)
    assert not [path for path in (store.path / "blobs").iterdir() if b"gone.example" in path.read_bytes()]
    assert [each["export"] for each in cas.find(store, "url", corpus[1]["url"]).tokens] == [done.id]


def test_blame_knows_a_file_by_its_digest_and_not_its_size(store, corpus, options):
    one, other = (cas.export(store, "v1", f"s{seed}", shuffle=seed, **options("megatron")) for seed in (1, 2))
    shutil.copy(other.files[0], one.files[0])
    assert cas.blame(store, one.files[0]).export == other.id
    Path(one.files[0]).write_bytes(Path(other.files[0]).read_bytes()[::-1])
    with pytest.raises(cas.InputError, match="has changed"):
        cas.blame(store, one.files[0])


def test_a_refresh_changes_no_option(store, corpus, options, prov):
    cas.export(store, "v1", "out", shuffle=0, **options("megatron"))
    cas.snapshot(store, "v2", policy="raw")
    for arguments in (["--shuffle", 1], ["--format", "jsonl"], ["--split", "a=0.1"], ["--redistributable"]):
        assert "cannot change" in prov("export", "v1", "-o", "out", "--refresh", *arguments, status=2)["error"]
    prov("export", "v1", "-o", "out", "--refresh", "--tokenizer", byte_tokenizer("other.json", 300), status=2)
    assert "an export of v1" in prov("export", "v2", "-o", "out", "--refresh", status=2)["error"]
    assert "no export to refresh" in prov("export", "v1", "-o", "absent", "--refresh", status=2)["error"]
    assert cas.export(store, "v1", "out", refresh=True, shuffle=0, **options("megatron")).rewritten == []
    Path("out/tokenizer.json").write_text("{}")
    assert "has changed" in prov("export", "v1", "-o", "out", "--refresh", status=1)["error"]


def test_all_shards_keep_one_schema(store):
    rows = [
        {"url": f"https://a.example/{n}", "instruction": prose(n), "output": "Yes." if n else [1]} for n in range(4)
    ]
    cas.add(store, write_jsonl("a.jsonl", rows), license="MIT")
    cas.snapshot(store, "v1", policy="raw")
    cas.export(store, "v1", "out", format="parquet", shard_size=2)
    cas.remove(store, "url", rows[0]["url"], reason="asked")
    cas.export(store, "v1", "out", refresh=True)
    cas.export(store, "v1", "anew", format="parquet", shard_size=2)
    assert contents("out") == contents("anew")


def killed_at(step, work):
    """Run `work` in a child that is killed before its nth change to a folder. Says whether it got that far."""
    if (child := os.fork()) == 0:
        steps = count()

        def counted(function):
            return lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else function(*a, **k)

        for name in ("move", "_exchange", "remove_tree", "sync_folder"):
            setattr(export_folder, name, counted(getattr(export_folder, name)))
        try:
            work()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("exchanges", [True, False])
def test_a_crash_leaves_the_old_or_the_new(store, corpus, options, monkeypatch, exchanges):
    def cannot(*_):
        raise OSError("Invalid argument")

    if not exchanges:
        monkeypatch.setattr(export_folder, "_exchange", cannot)
    given, seen = options("megatron") | {"shard_size": 30, "shuffle": 1}, set()
    cas.export(store, "v1", "out", **given)
    for step in count():
        old = contents("out")
        cas.remove(store, "url", corpus[step]["url"], reason="asked")
        cas.export(store, "v1", f"new{step}", **given)
        new = contents(f"new{step}")
        if not killed_at(step, lambda: cas.export(cas.Store(), "v1", "out", refresh=True, jobs=1)):
            break
        left = contents("out")
        if export_folder.is_half_refreshed(Path("out")):
            seen.add("half")
            with pytest.raises(cas.DamagedError, match="cut short"):
                cas.check_export("out")
            for index in (name for name in left if name.endswith(".idx")):
                assert any(
                    (left[index], left[index[:-3] + "bin"]) == (of[index], of[index[:-3] + "bin"]) for of in (old, new)
                )
        else:
            assert left in (old, new) and cas.check_export("out").ok
            seen.add("old" if left == old else "new")
        cas.export(store, "v1", "out", refresh=True, jobs=1)
        assert contents("out") == new and cas.check_export("out").ok and not Path(".out.prov-refresh").exists()
    assert seen == ({"old", "new"} if exchanges else {"old", "half", "new"})


def test_an_export_of_format_1_is_refreshed(store, corpus):
    """Its shards have sets, and it has no order."""
    first = cas.export(store, "v1", "out", shard_size=25)
    with store.transaction() as transaction:
        entry, members = dict(transaction[refs.EXPORT / first.id]), transaction.members("export", first.id)
        sets = (transaction.pack(ranked(members, start, start + 25)) for start in (0, 25, 50))
        entry["shards"] = [
            {key: shard[key] for key in ("name", "digest", "documents")} | {"set": next(sets)}
            for shard in entry["shards"]
        ]
        del entry["orders"]
        manifest = json.loads(Path("out/manifest.json").read_text())
        manifest["export"] = record_delivery(transaction, entry, members)
        del manifest["orders"], manifest["columns"]
        transaction.commit("export", "As version 0.1 did")
        Path("out/manifest.json").write_bytes(data := json.dumps(manifest).encode())
        Path("out/manifest.cose").write_bytes(sign_statement(transaction, "manifest", {"manifest": data}))
    cas.remove(store, "url", corpus[30]["url"], reason="asked")
    assert cas.export(store, "v1", "out", refresh=True).rewritten == first.files[1:2]
    cas.export(store, "v1", "anew", shard_size=25)
    assert contents("out") == contents("anew") and cas.verify(store).ok


def test_find_gives_the_ranges_that_each_folder_has_now(store, corpus, options, prov):
    first = cas.export(store, "v1", "out", **options("megatron"))
    shutil.copytree("out", "copy")
    for number in range(2):
        cas.remove(store, "url", corpus[number]["url"], reason="asked")
        copy = cas.export(store, "v1", "copy", refresh=True)
    assert [each["export"] for each in prov("find", "--url", corpus[5]["url"])["tokens"]] == [first.id, copy.id]
    done = cas.export(store, "v1", "out", refresh=True)
    found = prov("find", "--url", corpus[5]["url"])["tokens"]
    held = [each[:3] for each in token_texts([*copy.files, *done.files]) if each[3] == corpus[5]["text"]]
    assert [(each["file"], each["start"], each["end"]) for each in found] == held
    gone = prov("find", "--url", corpus[0]["url"])
    assert gone["tokens"] == [] and [each["replaced_by"] for each in gone["exports"]] == [done.id]


@pytest.mark.filterwarnings("ignore:the files may hold")
def test_a_bucket_with_versioning_keeps_no_old_shard(store, corpus, bucket):
    bucket, gone = bucket.another().set_versioning(), corpus[20]["url"]
    cas.export(store, "v1", bucket.url, shard_size=15, jobs=1)
    for data in (b"my first note", b"my second note"):
        bucket.files.pipe(f"{bucket.url}/mine.txt", data)
    assert any(f'"{gone}"'.encode() in data for data in bucket.every_version())
    cas.remove(store, "url", gone, reason="asked")
    cas.export(store, "v1", bucket.url, refresh=True, jobs=1)
    kept = bucket.every_version()
    assert b"my first note" in kept and not any(f'"{gone}"'.encode() in data for data in kept)
    assert cas.check_export(bucket.url).problems == ["mine.txt is not in the manifest"]
