"""Runs `prov` in forked children, which cost milliseconds, and makes their file-system calls fail."""

import builtins
import errno
import faulthandler
import gc
import io
import json
import mmap
import os
import select
import shutil
import signal
import sys
import time
import traceback
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import lmdb
from samples import page, robots, texts, write_jsonl, write_warc
from tokenizer_samples import EOS, byte_tokenizer

import cas
from prov_cli.main import execute, main

FULL = os.environ.get("PROV_FAULTS") == "full"
SEED = os.environ.get("PROV_FAULTS_SEED", "1")
PATIENCE = 60  # seconds after which a child counts as hung
SITE = "https://news.example"
LAST_RESORT = "error: unexpected "

MIT = ["--license", "MIT", "--assume-allowed"]
ERASE = ["remove", "--url", f"{SITE}/1", "--reason", "asked", "--erase", "--yes"]
LETTERS = ["add", "letters", *MIT]  # enough files to get a memo
ANNOTATE, QUERY = ["annotate", "scores.jsonl"], ["query", "SELECT url, edu FROM documents ORDER BY ALL"]
TOKENS = ["export", "v1", "-o", "tokens", "--format", "megatron", "--tokenizer", "bytes.json", "--eos", EOS]
REFRESH = ["export", "v1", "-o", "tokens", "--refresh"]

_HEAVY = ["cas.steps.dedup.step", "cas.steps.quality.step", "cas.snapshots.selection", "pyarrow.parquet", "duckdb"]
_warm = []


def count(quick, full):
    return full if FULL else quick


class Ended(NamedTuple):
    status: int  # negative: the signal that ended it
    out: bytes
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def is_clear(self, *statuses):
        """Whether it ended by itself, and any failure was one that the product foresaw."""
        return self.status in statuses and "Traceback" not in self.err and LAST_RESORT not in self.err


class Child:
    """Calls a function in a process group of its own. The function's result, or SystemExit, gives the status."""

    def __init__(self, function):
        pipes = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            self._be(function, pipes)
        with suppress(OSError):
            os.setpgid(self.pid, self.pid)
        self.ends = [reading for reading, _ in pipes]
        for _, writing in pipes:
            os.close(writing)

    @staticmethod
    def _be(function, pipes):
        status = 99
        try:
            os.setpgid(0, 0)
            gc.freeze()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for number, (reading, writing) in enumerate(pipes, 1):
                os.dup2(writing, number)
                os.close(reading)
                os.close(writing)
            sys.stdout, sys.stderr = (os.fdopen(number, "w", closefd=False) for number in (1, 2))
            faulthandler.register(signal.SIGUSR2, 2)  # so that a hang shows where it is
            status = function() or 0
            sys.stdout.flush()
        except SystemExit as end:
            status = end.code
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(Exception):
                sys.stderr.flush()
            os._exit(status)

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self):
        """The pipes close only when the workers have gone too, so an orphan that lingers counts as a hang."""
        read, waiting = dict.fromkeys(self.ends, b""), set(self.ends)
        while waiting and (ready := select.select(waiting, [], [], PATIENCE)[0]):
            for end in ready:
                read[end] += (data := os.read(end, 1 << 16))
                if not data:
                    waiting.remove(end)
        if waiting:
            self.signal(signal.SIGUSR2)
            if select.select([self.ends[1]], [], [], 1)[0]:
                time.sleep(0.5)
                read[self.ends[1]] += os.read(self.ends[1], 1 << 16)
            self.signal(signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        for end in self.ends:
            os.close(end)
        out, err = read.values()
        assert not waiting, f"it hung: {err.decode(errors='replace')}"
        return Ended(status, out, err.decode(errors="replace"))


def start(*arguments, before=None):
    def command():
        sys.argv = ["prov", *map(str, arguments)]
        if before:
            before()
        main()

    return Child(command)


def prov(*arguments, before=None):
    return start(*arguments, before=before).wait()


def prov_each(commands, before=None):
    """Several commands for the price of one fork. One that starts with a Path runs on the store there."""

    def all_of_them():
        if before:
            before()
        report = sys.stdout
        for arguments in commands:
            elsewhere = isinstance(arguments[0], Path)
            os.environ["PROV_DIR"] = str(arguments[0]) if elsewhere else ""
            sys.argv = ["prov", *map(str, arguments[elsewhere:])]
            sys.stdout = io.TextIOWrapper(io.BytesIO(), "utf-8")
            try:
                main()
            except SystemExit as end:
                print(json.dumps([end.code, sys.stdout.buffer.getvalue().decode("latin-1")]), file=report, flush=True)
                print(end="\0", file=sys.stderr, flush=True)

    ended = Child(all_of_them).wait()
    *said, last = ended.err.split("\0")
    results = zip(map(json.loads, ended.out.splitlines()), said, strict=True)
    done = [Ended(code, out.encode("latin-1"), err) for (code, out), err in results]
    assert ended.status == 0, f"{commands[len(done)]} ended with {ended.status}: {last}"
    return done


class Tripwire:
    """Counts the writes, syncs, renames, deletions and LMDB commits of a child and its workers, and acts at one."""

    def __init__(self, at=0, action=None):
        self.at, self.action = at, action
        self._shared = memoryview(mmap.mmap(-1, 8)).cast("q")

    @property
    def calls(self):
        return self._shared[0]

    def _tick(self, kind):
        self._shared[0] = number = self._shared[0] + 1
        if number == self.at:
            self.action(kind)

    def _before(self, kind, function, *arguments, **options):
        self._tick(kind)
        return function(*arguments, **options)

    def __call__(self):
        """Only for a child: nothing is put back."""
        tick, real_open, real_lmdb = self._tick, io.open, lmdb.open
        for name in ("fsync", "replace", "rename", "unlink", "mkdir", "rmdir", "sendfile", "link", "pwrite"):
            setattr(os, name, partial(self._before, name, getattr(os, name)))

        class Torn(io.FileIO):
            def write(self, data):
                half = super().write(data[: len(data) // 2])
                tick("write")
                return half + super().write(data[half:])

        def opening(file, mode="r", *arguments, **options):
            if mode in ("wb", "xb"):
                return io.BufferedWriter(Torn(file, mode))
            return real_open(file, mode, *arguments, **options)

        class Environment:
            def __init__(self, *arguments, **options):
                self.real = real_lmdb(*arguments, **options)

            def __getattr__(self, name):
                return getattr(self.real, name)

            def begin(self, **options):
                transaction = self.real.begin(**options)
                return Writing(transaction) if options.get("write") else transaction

        class Writing:
            def __init__(self, real):
                self.real = real

            def __enter__(self):
                return self.real

            def __exit__(self, failure, *_):
                with self.real:
                    self.real.abort() if failure else tick("lmdb")

        io.open = builtins.open = opening
        lmdb.open = Environment


def kill(_kind):
    os.killpg(0, signal.SIGKILL)


def interrupt(_kind):
    os.killpg(0, signal.SIGINT)


def fail(kind):
    raise lmdb.DiskError("injected") if kind == "lmdb" else OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Scene:
    """A folder with a store, a home and a remote, which can be put back as it was."""

    def __init__(self, folder):
        self.folder, self.store = folder, folder / "work" / ".prov"
        self.keep()

    def keep(self):
        paths = sorted(self.folder.rglob("*"))
        self.kept = {path: path.read_bytes() if path.is_file() else None for path in paths}

    def restore(self):
        for each in self.folder.iterdir():
            shutil.rmtree(each) if each.is_dir() else each.unlink()
        for path, data in self.kept.items():
            path.mkdir() if data is None else path.write_bytes(data)
        os.chdir(self.store.parent)


def must(*commands):
    for command, ended in zip(commands, prov_each(commands), strict=True):
        assert ended.status == 0, (command, ended)


def small_store(folder):
    """Has every kind of file, an erasure behind it, and a remote that is up to date. Leaves us in its folder."""
    warm_up(Path(folder).parent)
    (folder / "work").mkdir()
    os.chdir(folder / "work")
    must(*_story())
    return Scene(folder)


def token_files():
    return {path.name: path.read_bytes() for path in Path("tokens").glob("train-*")}


@cache
def _tokenizer():
    return Path(byte_tokenizer("bytes.json")).read_text()


def _story():
    write_warc("site.warc.gz", [robots(SITE), *(page(f"{SITE}/{number}") for number in range(3))])
    for name in ("doc", "more", "other"):
        write_jsonl(f"{name}.jsonl", texts(4, name))
    write_jsonl("copies.jsonl", [{**texts(1)[0], "url": "https://copies.example/0"}])
    write_jsonl("scores.jsonl", [{"url": f"{SITE}/2", "edu": 2.5}])
    Path("letters").mkdir()
    for number in range(33):
        Path(f"letters/{number}.txt").write_text(f"Letter number {number}")
    Path("bytes.json").write_text(_tokenizer())
    return [
        ["init"],
        ["add", "site.warc.gz", "--collector", "bot/1", "--assume-allowed"],
        ["add", "doc.jsonl", "--license", "MIT", "--assume-allowed"],
        ["run", "extract"],
        ["remove", "--url", "https://site3.example/doc/3", "--reason", "asked", "--erase", "--yes"],
        ["snapshot", "v1", "--policy", "raw"],
        ["push", "../remote"],
    ]


def warm_up(parent):
    """Go through the commands once in this process, so that no child has to import anything."""
    if _warm:
        return
    _warm.append(True)
    (parent / "warm" / "work").mkdir(parents=True)
    os.chdir(parent / "warm" / "work")
    reading = [["verify", "-j1"], ["status"], ["log"], ["ls"], ["gc"], ["find", "--domain", "news.example"]]
    for arguments in [*_story(), *reading, ["export", "v1", "-o", "out", "-j1"], ["report", "summary", "v1"]]:
        with redirect_stdout(io.StringIO()):
            assert execute([*arguments, "-j1"] if arguments[0] in ("add", "run") else arguments) == 0
    cas.prove(cas.Store(), "v1", "proof", domain="news.example")
    for name in _HEAVY:  # not run here, since they would start threads
        import_module(name)
    shutil.rmtree(parent / "warm")
    os.chdir(parent)
