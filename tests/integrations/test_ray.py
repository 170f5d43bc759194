"""On a real cluster of two nodes, which the last test cuts to one."""

import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import types
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path

import pytest
import ray_cluster
from samples import page, prose, robots, texts, write_jsonl, write_warc
from tokenizer_samples import EOS, byte_tokenizer

import cas
from cas.ingest import repeats
from cas.ingest.readers.splits import Sizes
from cas.integrations import ray as integration
from cas.integrations.ray import cluster
from cas.parallel import pool
from cas.store import index_refresh, user_config
from cas.store.index import bulk, sorting
from cas.store.segment import SegmentFile

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the 'ray' extra")

PROV = Path(sys.executable).with_name("prov")
OWN_STEPS = """
import ctypes, os, pathlib, time

def shout(document):
    print("a step's own output")
    order = pathlib.Path("kill-a-worker")
    if order.exists() and document.url.endswith("/7"):
        order.unlink()
        os.kill(os.getppid(), 9)  # a step runs in a child of the Ray worker
    return document.text.upper()

def fragile(document):
    if document.url.endswith("/3"):
        ctypes.string_at(0)
    if document.url.endswith("/5"):
        time.sleep(600)

fragile.seconds = 2
"""


@pytest.fixture(scope="module")
def nodes():
    with ray_cluster.two_nodes() as started:
        yield started


@pytest.fixture
def address(nodes, store, monkeypatch):
    for name, value in nodes.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("own_steps.py").write_text(OWN_STEPS)
    yield nodes.address
    sys.modules.pop("own_steps", None)


def anywhere(function):
    """Workers cannot import a test module, so its functions are sent whole."""
    function.__module__ = "__main__"
    return function


@anywhere
def die_once(mark, function, task):
    result = function(task)
    try:
        mark.touch(exist_ok=False)
    except FileExistsError:
        return result
    os.kill(os.getpid(), signal.SIGKILL)


class Wire:
    """A map that keeps all that passes between the driver and the workers."""

    def __init__(self, mapper):
        self.mapper, self.passed, self.functions = mapper, [], set()

    def note(self, value):
        self.passed.append(pickle.dumps(value))
        return value

    def __call__(self, function, tasks):
        self.functions.add(getattr(function, "func", function).__module__)
        return map(self.note, self.mapper(self.note(function), map(self.note, tasks)))


def ids(store, group, name):
    view = store.view()
    return list(view.ids(view.members(group, name)))


def test_the_pipeline_equals_a_local_run_and_moves_neither_bodies_nor_keys(address, store, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_WORTH_SHARING", 0)
    rows = [row | {"text": prose(n % 280, 1200)} for n, row in enumerate(texts(300))]
    write_jsonl("rows.jsonl", rows)
    pages = [page(f"https://x.example/{name}/{n}") for name in ("open", "shut") for n in range(10, 20)]
    write_warc("crawl.warc.gz", [*pages, robots("https://x.example", "User-agent: *\nDisallow: /shut\n")])
    twin = cas.Store(shutil.copytree(store.path, tmp_path / "twin"))

    def pipeline(store, jobs, folder):
        paths = ["rows.jsonl", f"file://{Path('crawl.warc.gz').resolve()}"]
        cas.add(store, paths, license="MIT", jobs=jobs, sizes=Sizes(split=1 << 19))
        ran = cas.run(store, ["extract", "own_steps:shout", "pii", "dedup"], jobs=jobs)
        assert [step.failed for step in ran.steps] == [0] * 4
        assert ran.steps[-1].dropped == {"duplicate": 20}
        assert cas.snapshot(store, "v1", jobs=jobs).documents == 290
        files = cas.export(store, "v1", folder, shard_size=100, jobs=jobs).files
        tokens = {"format": "megatron", "tokenizer": byte_tokenizer("bytes.json"), "eos": EOS, "shard_size": 100}
        done = cas.export(store, "v1", f"{folder}-tokens", shuffle=1, split={"test": 0.1}, jobs=jobs, **tokens)
        assert cas.verify(store, jobs=jobs).ok
        rows = [json.loads(line) for file in files for line in Path(file).read_text().splitlines()]
        return rows, [Path(file).read_bytes() for file in done.files]

    expected = pipeline(twin, 1, "local")
    Path("kill-a-worker").touch()
    with cluster(address) as mapper:
        wire = Wire(lambda function, tasks: mapper(partial(die_once, tmp_path / "died", function), tasks))
        assert pipeline(store, wire, "remote") == expected
    assert (tmp_path / "died").exists() and not Path("kill-a-worker").exists()
    assert store.view().roots == twin.view().roots
    assert ids(store, "snapshot", "v1") == ids(twin, "snapshot", "v1") != []
    assert os.listdir(store.path / "staging") == ["lock"]

    stages = "ingest.unchanged parallel.isolation steps.dedup.files steps.dedup.candidates snapshots.tally"
    stages += " delivery.shards audit.verify"
    assert wire.functions >= {f"cas.{name}" for name in stages.split()}
    passed = b"".join(wire.passed).lower()
    assert not any(row["text"][100:160].lower().encode() in passed for row in rows)
    assert len(passed) < Path("rows.jsonl").stat().st_size / 5
    key = user_config.load_key(store.view().authority.roots[-1])
    assert key.private_bytes_raw().lower() not in passed
    assert b"private key" not in passed and os.fsencode(user_config.home()).lower() not in passed


def test_workers_fetch_index_and_merge(address, store, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_WORTH_SHARING", 0)
    monkeypatch.setattr(sorting, "FEW", 0)
    monkeypatch.setattr(sorting, "DRAFT", 100)
    monkeypatch.setattr(repeats, "_FEW", 0)
    rows, spool_keys = texts(200), index_refresh._spool_keys

    def add(number, jobs):
        return cas.add(store, write_jsonl(f"{number}.jsonl", rows[50 * number :][:50]), license="MIT", jobs=jobs)

    def not_here(*_):
        raise AssertionError("the driver read a segment")

    cas.clone(store.path, tmp_path / "behind")
    with cluster(address) as mapper, monkeypatch.context() as patch:
        patch.setattr(SegmentFile, "open", not_here)
        patch.setattr(bulk, "write_part", not_here)
        assert [add(number, mapper).added for number in range(4)] == [50] * 4
        assert len(store.view().index.files) == 1
        assert add(0, mapper).skipped == 50
        wire = Wire(mapper)
        patch.setattr(index_refresh, "_spool_keys", int)  # records that were checked are not read again
        cloned = cas.clone(store.path, tmp_path / "clone", jobs=wire)
        pulled = cas.pull(cas.Store(tmp_path / "behind"), store.path, jobs=wire)
        assert b"_try_bringing" in b"".join(wire.passed)
        assert cloned.bytes > pulled.bytes > sum(each.stat().st_size for each in (store.path / "segments").iterdir())
        patch.setattr(index_refresh, "_spool_keys", spool_keys)
        shutil.rmtree(store.path / "index")
        with cluster(address):
            assert len(store.view().index.files) == 1
    for each in (store, cas.Store(tmp_path / "clone"), cas.Store(tmp_path / "behind")):
        assert cas.verify(each).ok and cas.lineage(each, rows[170]["url"]).records


def test_workers_read_inputs_from_s3(address, store, bucket):
    bucket.files.pipe(f"{bucket.url}/rows.jsonl", write_jsonl("rows.jsonl", texts(50)).read_bytes())
    credentials = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}

    @anywhere
    def as_a_node_with_access(function, task):
        os.environ.update(credentials)
        return function(task)

    with cluster(address) as mapper:
        wire = Wire(lambda function, tasks: mapper(partial(as_a_node_with_access, function), tasks))
        assert cas.add(store, bucket.url, jobs=wire).added == 50
    assert credentials["AWS_SECRET_ACCESS_KEY"].encode() not in b"".join(wire.passed)


def test_workers_need_only_s3(address, nodes, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_WORTH_SHARING", 0)
    names = "access_key_id", "secret_access_key"
    settings = {f"aws_{name}": os.environ[f"AWS_{name.upper()}"] for name in names}
    settings |= {"endpoint_url": os.environ["AWS_ENDPOINT_URL"], "region": "us-east-1"}
    (nodes.home / ".aws").mkdir(exist_ok=True)
    (nodes.home / ".aws/config").write_text("[default]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))
    rows = [row | {"text": prose(n % 55, 1200)} for n, row in enumerate(texts(60))]
    bucket.files.pipe(f"{bucket.url}/rows.jsonl", write_jsonl("rows.jsonl", rows).read_bytes())
    more = [rows[0], *({"url": f"https://x.example/{n}", "text": prose(n, 1200)} for n in (1, 70, 71))]
    bucket.files.pipe(f"{bucket.url}/more.jsonl", write_jsonl("more.jsonl", more).read_bytes())
    shut = write_warc("robots.warc.gz", [robots("https://x.example", "User-agent: *\nDisallow: /70\n")])
    bucket.files.pipe(f"{bucket.url}/robots.warc.gz", Path(shut).read_bytes())
    packed = cas.init(tmp_path / "driver", packs=f"{bucket.url}/packs")
    twin = cas.init(tmp_path / "twin")
    hidden = str(packed.path)

    @anywhere
    def without_the_store(function, task):
        def refuse(event, arguments):
            if event in ("open", "os.mkdir", "os.listdir", "os.rename") and str(arguments[0]).startswith(hidden):
                raise FileNotFoundError(2, "not on this node", arguments[0])

        if os.environ.get("HIDDEN") != hidden:
            os.environ["HIDDEN"] = hidden
            sys.addaudithook(refuse)
        return function(task)

    def pipeline(store, jobs, folder):
        cas.add(store, f"{bucket.url}/rows.jsonl", license="MIT", jobs=jobs)
        cas.run(store, ["pii", "dedup"], jobs=jobs)
        assert cas.snapshot(store, "v1", jobs=jobs).documents == 55
        files = cas.export(store, "v1", f"{bucket.url}/{folder}", jobs=jobs).files
        cas.remove(store, "url", rows[9]["url"], reason="asked", erase=True)
        shutil.rmtree(store.path / "index")
        store.build_index(jobs)
        cas.add(store, f"{bucket.url}/more.jsonl", license="MIT", jobs=jobs)
        cas.run(store, jobs=jobs)
        assert cas.snapshot(store, "v2", jobs=jobs).documents == 56
        assert cas.recheck(store, f"{bucket.url}/robots.warc.gz", jobs=jobs).opted_out == 1
        assert cas.verify(store, jobs=jobs).ok
        exported = [json.loads(line) for file in files for line in bucket.files.cat_file(file).splitlines()]
        return [(row["url"], row["text"]) for row in exported]

    with cluster(address, store=packed) as mapper:
        wire = Wire(lambda function, tasks: mapper(partial(without_the_store, function), tasks))
        with pytest.raises(cas.InputError, match="does not see"):
            list(wire(Path.read_bytes, [packed.path / "HEAD"]))
        wire.passed.clear()
        assert pipeline(packed, wire, "remote") == pipeline(twin, 1, "local")
    passed = b"".join(wire.passed)
    assert hidden.encode() not in passed and settings["aws_secret_access_key"].encode() not in passed
    assert not any(row["text"][100:160].encode() in passed for row in rows)
    assert [name for name in bucket.contents() if "/staging/" in name] == os.listdir(packed.path / "segments") == []


def test_the_map_is_ordered_lazy_bounded_and_can_be_nested(address, tmp_path):
    @anywhere
    def alone(number):
        (tmp_path / "busy").mkdir()
        time.sleep(0.02)
        (tmp_path / "busy").rmdir()
        return number

    drawn = count()
    with cluster(address, 1) as mapper:
        assert list(mapper(alone, range(12))) == list(range(12))
        unfinished = mapper(str, drawn)
        assert [list(mapper(int, [text])) for text in islice(unfinished, 3)] == [[0], [1], [2]]
        assert next(drawn) < 100
        assert list(mapper(str, [])) == []
    unfinished.close()
    with pytest.raises(cas.InputError, match="closed"):
        next(mapper(str, [1]))
    assert not sys.modules["ray"].is_initialized()


def test_short_tasks_share_a_call_and_long_ones_are_handed_back(address):
    @anywhere
    def timed(calls, task):
        number, seconds = task
        calls.append(number)  # each call unpickles a list of its own
        time.sleep(seconds)
        return number, calls[0]

    with cluster(address, 1) as mapper:
        done = list(mapper(partial(timed, []), [(number, 2.1 * (number == 3)) for number in range(30)]))
    assert [number for number, _ in done] == list(range(30))
    assert [first for _, first in done[:6]] == [0, 1, 1, 1, 4, 5]


def test_failures_come_back_as_our_errors(address, store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", only_here := types.ModuleType("only_here"))  # no worker can import it
    exec("def step(task): return task", vars(only_here))
    Path("bad.jsonl").write_text('{"text": "fine"}\n{broken\n')
    write_jsonl("rows.jsonl", texts(8))
    cas.add(store, "rows.jsonl", license="MIT")

    @anywhere
    def refuse(_):
        raise cas.RefusedError("no", why="because")

    with cluster(address) as mapper:
        with pytest.raises(cas.InputError, match=r"bad\.jsonl.*--keep-going"):
            cas.add(store, "bad.jsonl", jobs=mapper)
        with pytest.raises(cas.RefusedError) as refusal:
            list(mapper(refuse, [1]))
        assert (type(refusal.value), refusal.value.details) == (cas.RefusedError, {"why": "because"})

        (step,) = cas.run(store, "own_steps:fragile", jobs=mapper).steps
        assert (step.kept, step.errors) == (6, {"crashed, or stalled for 2 s": 2})

        with pytest.raises(cas.InputError, match=r"does not see .*elsewhere"):
            list(mapper(os.listdir, [tmp_path / "elsewhere"]))
        with pytest.raises(cas.InputError, match="cannot load the step"):
            list(mapper(only_here.step, [1]))
        with socket.socket() as held, pytest.raises(cas.InputError, match="cannot be sent"):
            list(mapper(partial(print, held), [1]))
        with pytest.raises(pool.WorkerDiedError, match="died 4 times"):
            list(mapper(signal.raise_signal, [signal.SIGKILL]))


def test_a_node_with_another_version_is_refused_at_once(address, monkeypatch):
    monkeypatch.setattr(integration, "_version", lambda: "99")
    with pytest.raises(cas.InputError, match="this is 99: install one version"), cluster(address):
        pass


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_node_without_the_store_is_refused_at_once(address, store, monkeypatch):
    Path("only-here").mkdir()
    descriptor = os.open(".", os.O_RDONLY)
    monkeypatch.setattr(store, "staging", lambda: nullcontext(Path(f"/proc/self/fd/{descriptor}/only-here")))
    with pytest.raises(cas.InputError, match="mount the store at the same path"), cluster(address, store=store):
        pass
    os.close(descriptor)


@pytest.mark.parametrize("given", ["local", "", "ray://127.0.0.1:1", "127.0.0.1", "127.0.0.1:x", "127.0.0.1:1/x"])
def test_only_an_address_is_taken(prov, store, given):
    assert "HOST:PORT" in prov("verify", "--ray", given, status=2)["error"]


def test_a_dead_address_is_refused_at_once(prov, store):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        refusal = prov("verify", "--ray", f"127.0.0.1:{unheard.getsockname()[1]}", status=2)
    assert "no Ray cluster answers" in refusal["error"]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_command_prints_only_its_result_and_contacts_only_the_cluster(address, store):
    cas.add(store, write_jsonl("rows.jsonl", texts(8)), license="MIT")
    Path("kill-a-worker").touch()
    Path("blake3.py").write_text("raise SystemExit('a file in the current folder passed for a library')")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", "trace"]
    done = subprocess.run([*trace, PROV, "run", "own_steps:shout", "--ray", address, "--json"], capture_output=True)
    assert json.loads(done.stdout)["steps"][0]["changed"] == 8
    assert not Path("kill-a-worker").exists()
    contacted = re.findall(r'AF_INET.*?"(?:::ffff:)?(.*?)"', Path("trace").read_text())
    assert set(contacted) - {"::1"} == {"127.0.0.1"}


def test_tasks_outlive_their_node(address, nodes, tmp_path):
    second = nodes.second_node

    @anywhere
    def outlive(number):
        if os.getppid() == second:
            (tmp_path / "lost").touch()
            os.kill(second, signal.SIGKILL)
            signal.raise_signal(signal.SIGKILL)
        for _ in range(200):  # holding the head's only CPU sends the other task to the second node
            if not (tmp_path / "lost").exists():
                time.sleep(0.1)
        return number

    with cluster(address) as mapper:
        assert list(mapper(outlive, range(4))) == [0, 1, 2, 3]
    assert (tmp_path / "lost").exists()
