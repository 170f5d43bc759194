"""Commands are cut short, and then the store must verify, have lost nothing, and let the command finish."""

import random
import signal
import time
from collections import Counter
from json import loads

import pytest
from faults.rig import FULL, SEED, SITE, Tripwire, count, fail, interrupt, kill, must, prov, prov_each, start

ADD = ["add", "more.jsonl", "other.jsonl", "--license", "MIT", "--assume-allowed", "-j2"]
ERASE = ["remove", "--url", f"{SITE}/1", "--reason", "asked", "--erase", "--yes"]
# Each job has the commands that give it something to do, and then the one that is cut short.
JOBS = {
    "add": [ADD],
    "run": [["add", "more.jsonl", "--license", "MIT", "--assume-allowed"], ["run", "copyright", "-j2"]],
    "snapshot": [["snapshot", "v2", "--policy", "raw", "-j2"]],
    "erase": [ERASE],
    "gc": [["gc"]],
    "push": [ADD, ERASE, ["push", "-j1"]],
}
UNFINISHED = "an erasure is unfinished: run `prov gc`"
VERIFY, LOG = ["verify", "-j1", "--json"], ["log", "--json"]


class Job:
    def __init__(self, scene, name):
        self.scene, self.name = scene, name
        *preparation, self.command = JOBS[name]
        must(*preparation)
        if name == "gc":
            hold = prov("hold", "--snapshot", "v1", "--reason", "a suit", "--json").json
            must(ERASE, ["hold", "--release", hold["hold"]])
        (scene.store / "objects" / ("0" * 64)).write_bytes(b"what an earlier crash left")
        scene.keep()
        self.target = scene.folder / "remote" if name == "push" else scene.store
        self.looks = [[self.target, *look] for look in (VERIFY, LOG, ["ls", "--all", "--json"])]
        self.before = self._commits(prov_each([[self.target, *LOG]])[0])
        counter, began = Tripwire(), time.monotonic()
        assert prov(*self.command, before=counter).status == 0
        self.calls, self.seconds = counter.calls, time.monotonic() - began
        log, listing = prov_each(self.looks[1:])
        assert len(self._commits(log)) > len(self.before), "the job has nothing to do"
        self.outcome = self._records(listing)
        scene.restore()

    @staticmethod
    def _commits(log):
        return [commit["id"] for commit in log.json["commits"]][::-1]

    @staticmethod
    def _records(listing):
        fields = ("kind", "url", "body", "reasons", "snapshots")
        return sorted(str([row[field] for field in fields]) for row in map(loads, listing.out.splitlines()))

    def recover(self, ended):
        """Returns how far the command had come."""
        verified, log, listing, again, *after = prov_each([*self.looks, self.command, *self.looks])
        commits = self._commits(log)
        landed = len(commits) > len(self.before)
        assert commits[: len(self.before)] == self.before
        problems = [problem["message"] for problem in verified.json["problems"]]
        assert not problems or (landed and all(each.endswith(UNFINISHED) for each in problems))
        if ended.status == 0:
            assert not problems and self._records(listing) == self.outcome
        if self.name == "snapshot" and landed:
            assert again.is_clear(1) and "exists, complete" in again.err
        else:
            assert again.is_clear(0), again
        verified, log, listing = after
        assert verified.json["ok"], verified
        assert self._commits(log)[: len(commits)] == commits and self._records(listing) == self.outcome
        if self.name == "push":
            must(VERIFY)
        if self.name in ("erase", "gc", "push"):
            self._assert_no_trace()
        self.scene.restore()
        return "done" if ended.status == 0 else "unfinished" if problems else "landed" if landed else "before"

    def _assert_no_trace(self):
        """The packs that history names have verified without the page, so any copy would be in a stray file."""
        assert not [path for path in (self.target / "staging").rglob("*") if path.is_file() and path.stat().st_size]
        assert not (self.target / "erasing").exists()
        assert not any(f"{SITE}/1".encode() in path.read_bytes() for path in (self.target / "blobs").iterdir())


@pytest.fixture(params=JOBS)
def job(request, scene):
    return Job(scene, request.param)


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


def test_a_kill_loses_nothing(job):
    chooser, reached = random.Random(SEED + job.name), Counter()
    while reached["killed"] < count(2, 167):
        ended = cut_short(job, chooser, kill, signal.SIGKILL)
        assert ended.is_clear(0, -signal.SIGKILL), ended
        reached.update([job.recover(ended), *["killed"] * bool(ended.status)])
    print(f"\nkills of {job.name}: {dict(reached)}")


def test_a_failure_at_each_call_loses_nothing(job):
    calls, reached = range(1, job.calls + 1), Counter()
    for call in calls if FULL else random.Random(SEED + job.name).sample(calls, 3):
        ended = prov(*job.command, before=Tripwire(call, fail))
        assert ended.is_clear(0) or (ended.is_clear(1, 2) and "error: " in ended.err), (call, ended)
        reached[job.recover(ended)] += 1
    print(f"\nfailures in {job.name}: {job.calls} calls, {dict(reached)}")


def test_ctrl_c_ends_quietly(job):
    chooser, reached = random.Random(SEED + job.name), Counter()
    while reached["interrupted"] < count(1, 20):
        ended = cut_short(job, chooser, interrupt, signal.SIGINT)
        assert ended.is_clear(0, 130), ended
        reached.update([job.recover(ended), *["interrupted"] * bool(ended.status)])
    print(f"\ninterruptions of {job.name}: {dict(reached)}")
