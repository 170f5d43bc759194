"""Commands are cut short, and then the store must verify, have lost nothing, and let the command finish."""

import os
import random
import signal
import time
from collections import Counter
from json import loads
from pathlib import Path

import pytest
from blake3 import blake3
from faults.rig import (
    ANNOTATE,
    ERASE,
    FULL,
    LETTERS,
    MIT,
    QUERY,
    REFRESH,
    SEED,
    SITE,
    TOKENS,
    Tripwire,
    count,
    fail,
    interrupt,
    kill,
    must,
    prov,
    prov_each,
    start,
    token_files,
)

ADD = ["add", "more.jsonl", "other.jsonl", *MIT, "-j2"]
BESIDE = Path("../beside/.prov")
QUALITY = ["run", "quality", "-j2", "--set"]
# Each job has the commands that give it something to do, and then the one that is cut short.
JOBS = {
    "add": [ADD],
    "add again": [LETTERS, ["revert", "HEAD"], [*LETTERS, "-j2"]],
    "run": [["add", "more.jsonl", *MIT], ["run", "copyright", "-j2"]],
    "dedup": [["run", "dedup"], ["add", "copies.jsonl", *MIT], ["run", "-j2"]],
    "redo": [[*QUALITY, "quality.min_words=5"], ["run", "copyright"], [*QUALITY, "quality.min_words=5000"]],
    "revert": [[*QUALITY, "quality.min_words=5000"], ["revert", "LAST"]],
    "annotate": [ANNOTATE],
    "snapshot": [ADD, ["snapshot", "v2", "--policy", "raw", "-j2"]],
    "next snapshot": [ERASE, ["add", "copies.jsonl", *MIT], ["snapshot", "v2", "--policy", "raw", "-j2"]],
    "tokens": [[*TOKENS, "-j2"]],
    "refresh": [TOKENS, ERASE, [*REFRESH, "-j2"]],
    "erase": [ERASE],
    "gc": [["gc"]],
    "push": [ADD, ERASE, ["push", "-j1"]],
    "join": [
        ["clone", "../remote", "../beside"],
        [BESIDE, *ADD],
        [BESIDE, *ERASE],
        LETTERS,
        ["pull", "../beside/.prov"],
    ],
}
# What a command may say when it is run again, if it had finished.
FINISHED = {"snapshot": "exists, complete", "revert": "already", "export": "is not an empty folder"}
UNFINISHED = "an erasure is unfinished: run `prov gc`"
VERIFY, LOG = ["verify", "-j1", "--json"], ["log", "--since", "2000-01-01", "--json"]  # both sides of a join


class Job:
    def __init__(self, scene, name):
        self.scene, self.name = scene, name
        *preparation, command = JOBS[name]
        must(*preparation)
        if name == "gc":
            hold = prov("hold", "--snapshot", "v1", "--reason", "a suit", "--json").json
            must(ERASE, ["hold", "--release", hold["hold"]])
        self.command = [(scene.store / "HEAD").read_text().strip() if each == "LAST" else each for each in command]
        (scene.store / "objects" / ("0" * 64)).write_bytes(b"what an earlier crash left")
        scene.keep()
        self.target = scene.folder / "remote" if name == "push" else scene.store
        looks = [
            VERIFY,
            LOG,
            ["ls", "--all", "--json"],
            ["dataset", "show", "main", "--json"],
            *[QUERY] * (name == "annotate"),
        ]
        self.looks = [[self.target, *look] for look in looks]
        self.before, self.untouched = self._read(prov_each(self.looks[1:]))
        self.files_before = token_files()
        counter, began = Tripwire(), time.monotonic()
        assert (ended := prov(*self.command, before=counter)).status == 0, ended
        self.calls, self.seconds, self.files = counter.calls, time.monotonic() - began, token_files()
        commits, self.outcome = self._read(prov_each(self.looks[1:]))
        assert len(commits) > len(self.before), "the job has nothing to do"
        assert (self.outcome, self.files) != (self.untouched, self.files_before) or name == "gc", "nothing shows"
        scene.restore()

    @staticmethod
    def _read(looks):
        """The commits, and what readers get."""
        log, listing, dataset, *others = looks
        fields = ("kind", "url", "body", "reasons", "snapshots")
        records = sorted(str([row[field] for field in fields]) for row in map(loads, listing.out.splitlines()))
        recipe = [[stage["step"], stage["parameters"]] for stage in dataset.json["recipe"]]
        outcome = [records, recipe, dataset.json["documents"], *(each.out for each in others)]
        return {commit["id"] for commit in log.json["commits"]}, outcome

    def recover(self, ended):
        """Returns how far the command had come."""
        self._assert_export_is_whole_or_absent(ended.status == 0)
        ends = prov_each([*self.looks, self.command, *self.looks])
        (verified, *first), (again, verified_again, *after) = ends[: len(self.looks)], ends[len(self.looks) :]
        commits, outcome = self._read(first)
        landed = len(commits) > len(self.before)
        assert commits >= self.before
        problems = [problem["message"] for problem in verified.json["problems"]]
        assert not problems or (landed and all(each.endswith(UNFINISHED) for each in problems)), problems
        assert landed or outcome == self.untouched
        if ended.status == 0:
            assert not problems and outcome == self.outcome
        if not again.is_clear(0):
            assert landed and again.is_clear(1) and FINISHED[self.command[0]] in again.err, again
        assert verified_again.json["ok"], verified_again
        later, outcome = self._read(after)
        assert later >= commits and outcome == self.outcome
        self._assert_export_is_whole_or_absent(True)
        if self.name == "push":
            must(VERIFY)
        if self.name in ("erase", "gc", "push", "join"):
            self._assert_no_trace()
        self.scene.restore()
        return "done" if ended.status == 0 else "unfinished" if problems else "landed" if landed else "before"

    def _assert_export_is_whole_or_absent(self, finished):
        """A manifest stands only beside its own files, and no token file is out before the store knows of it."""
        files, manifest = token_files(), Path("tokens/manifest.json")
        if finished or manifest.exists():
            assert files == self.files or (not finished and files == self.files_before)
        for name, digest in loads(manifest.read_bytes())["blake3"].items() if manifest.exists() else ():
            assert blake3(Path("tokens", name).read_bytes()).hexdigest() == digest
        if files:
            must(*(["blame", f"tokens/{name}"] for name in files if name.endswith(".bin")))
        if finished and self.name == "refresh":  # nor is the old shard left in a hidden folder
            old = set(self.files_before.values()) - set(files.values())
            assert not [path for path in Path().rglob("*") if path.is_file() and path.read_bytes() in old]

    def _assert_no_trace(self):
        """The packs that history names have verified without the page, so any copy would be in a stray file."""
        assert not [path for path in (self.target / "staging").rglob("*") if path.is_file() and path.stat().st_size]
        assert not (self.target / "erasing").exists()
        assert not any(f"{SITE}/1".encode() in path.read_bytes() for path in (self.target / "blobs").iterdir())


def cut_short(job, chooser, action, number):
    """Half at a file-system call, and half at a moment."""
    if chooser.random() < 0.5:
        return prov(*job.command, before=Tripwire(chooser.randint(1, job.calls), action))
    ready = Tripwire()
    child = start(*job.command, before=ready)
    while number == signal.SIGINT and not ready.calls:  # until then it is the rig that would take the signal
        time.sleep(0.001)
    time.sleep(chooser.uniform(0, job.seconds))
    child.signal(number)
    return child.wait()


def signals(job, chooser, action, number, status, times):
    reached = Counter()
    while reached["cut short"] < times:
        ended = cut_short(job, chooser, action, number)
        assert ended.is_clear(0, status), ended
        reached.update([job.recover(ended), *["cut short"] * bool(ended.status)])
    return dict(reached)


def failures(job, chooser):
    calls, reached = range(1, job.calls + 1), Counter()
    for call in calls if FULL else chooser.sample(calls, 3):
        ended = prov(*job.command, before=Tripwire(call, fail))
        assert ended.is_clear(0) or (ended.is_clear(1, 2) and "error: " in ended.err), (call, ended)
        reached[job.recover(ended)] += 1
    return dict(reached)


@pytest.mark.parametrize("name", JOBS)
def test_a_failed_write_a_kill_or_ctrl_c_loses_nothing(scene, name):
    job, chooser = Job(scene, name), random.Random(SEED + name)
    print(f"\n{name}: failures at {job.calls} calls", failures(job, chooser))
    print(f"{name}: kills", signals(job, chooser, kill, signal.SIGKILL, -signal.SIGKILL, count(2, 100)))
    print(f"{name}: Ctrl-C", signals(job, chooser, interrupt, signal.SIGINT, 130, count(1, 20)))


def test_a_refresh_fails_while_it_cannot_delete_the_old_shard(scene):
    def keep_shards():
        unlink = os.unlink
        os.unlink = lambda name, **at: fail("unlink") if at and name.endswith(".bin") else unlink(name, **at)

    must(TOKENS, ERASE)
    for _ in range(2):
        ended = prov(*REFRESH, before=keep_shards)
        assert ended.is_clear(1) and "holds the old shards" in ended.err, ended
    must(REFRESH)
    assert not list(Path().glob(".tokens*"))
