"""Each S3 request of a command fails in turn, over TLS. The command finishes, or it fails and a second try does."""

import random
from collections import Counter
from itertools import product
from types import SimpleNamespace

import pytest
from clones import holds
from faults.rig import FULL, SEED, Scene, must, prov_each, warm_up
from s3_proxy import dropped, error_after_success, throttle
from samples import prose, texts, write_jsonl

from cas.store.storage import s3_client, s3_lock
from cas.store.storage.s3 import S3Path
from cas.sync.remotes import Remote

ADD = ["--license", "MIT", "--assume-allowed", "-j1"]
ERASE = ["remove", "--url", "https://site1.example/doc/1", "--reason", "asked", "--erase", "--yes"]
ERASED = prose("doc1")
FAULTS = (throttle, error_after_success, dropped)
SPANS = {  # which requests fail, given the first that does
    "brief": lambda first, request: request.number < first.number + 3,  # the client outlasts it
    "request": lambda first, request: (request.method, request.path) == (first.method, first.path),
    "outage": lambda first, request: True,
}


class Job:
    """A command, with the folder and the bucket that it starts from."""

    def __init__(self, folder, bucket):
        self.folder, self.bucket, self.remote = folder, bucket, f"{bucket.url}/remote"
        (folder / "work").mkdir()
        for name in ("doc", "more"):
            write_jsonl(folder / "work" / f"{name}.jsonl", texts(3, name))
        self.scene = Scene(folder)
        self.scene.restore()
        must(["init"], ["add", "doc.jsonl", *ADD])
        self.command, self.looks = self.prepare()
        self.scene.keep()
        self.before = bucket.contents()

    def restore(self):
        self.scene.restore()
        self.bucket.restore(self.before)

    def run(self):
        ended, *self.seen = prov_each([self.command, *self.looks])
        return ended

    def take_as_outcome(self):
        self.after = self.contents()

    def contents(self):
        return {url: data for url, data in self.bucket.contents().items() if not url.endswith("/lock")}

    def check_failed(self):
        """What must hold before the second try."""

    def is_done(self, ended):
        return ended.status == 0


class Push(Job):
    def prepare(self):
        return ["push", self.remote, "-j1"], []

    def take_as_outcome(self):
        super().take_as_outcome()
        must(["clone", self.remote, "../copy", "-j1"])  # it verifies, and so does any remote with the same bytes

    def check_failed(self):
        found, head = self.contents(), f"{self.remote}/HEAD"
        found.pop(f"{self.remote}/erasing", None)
        assert found.items() <= self.before.items() | self.after.items()
        assert found.keys() >= (self.after if found.get(head) == self.after[head] else self.before).keys()

    def check(self):
        assert self.contents() == self.after


class Erasure(Push):
    def prepare(self):
        self.bucket.set_versioning()
        must(["push", self.remote], ERASE)
        assert holds(self.bucket.every_version(), ERASED)
        return super().prepare()

    def check(self):
        super().check()
        assert not holds(self.bucket.every_version(), ERASED)


class Clone(Job):
    def prepare(self):
        must(["push", self.remote])
        return ["clone", self.remote, "../copy", "-j1"], [[self.folder / "copy/.prov", "verify", "-j1"]]

    def check(self):
        assert self.seen[0].status == 0, self.seen
        assert (self.folder / "copy/.prov/HEAD").read_bytes() == self.before[f"{self.remote}/HEAD"]


class Pull(Clone):
    def prepare(self):
        clone, looks = super().prepare()
        must(clone, ["add", "more.jsonl", *ADD], ERASE, ["push"])
        assert holds(self.folder / "copy", ERASED)
        return [self.folder / "copy/.prov", "pull", "-j1"], looks

    def check_failed(self):
        assert self.seen[0].status == 0, self.seen

    def check(self):
        super().check()
        assert not holds(self.folder / "copy", ERASED)


class Export(Job):
    def prepare(self):
        must(["snapshot", "v1", "--policy", "raw", "-j1"])
        return ["export", "v1", "-o", self.remote, "-j1"], []

    def is_done(self, ended):
        """If no reply comes after the last deletion, nobody can know that it took place."""
        return ended.status == 0 or (
            "this export is complete" in ended.err and self.contents().keys() == self.after.keys()
        )

    def check(self):
        assert self.contents().keys() == self.after.keys()
        must(["check", "--export", self.remote])


@pytest.fixture
def impatient(proxy, bucket, monkeypatch):
    """The client makes all of its attempts, without the pauses. A lock that is left lapses at once."""
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    for module in ("botocore.endpoint", s3_client.__name__):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(s3_lock, "TAKE_OVER_AFTER", -1)
    monkeypatch.setattr(s3_lock, "RENEW_EVERY", 60)  # a renewal would shift the requests' numbers
    monkeypatch.setattr(s3_lock, "HOLDS_FOR", 120)
    S3Path.parse(bucket.url).is_file()  # so that no child has to load botocore


def fail_from(proxy, number, fault, span):
    def pick(request):
        return fault if request.number >= number and SPANS[span](proxy.requests[number], request) else None

    proxy.watch(pick)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", [Push, Erasure, Clone, Pull, Export])
def test_each_request_fails_in_turn(kind, bucket, proxy, impatient, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warm_up(tmp_path.parent)
    job = kind(tmp_path, bucket.another() if kind is Erasure else bucket)
    proxy.watch()
    assert (ended := job.run()).status == 0, ended
    requests = len({each.headers["amz-sdk-invocation-id"] for each in proxy.requests})  # a new server fails some too
    job.take_as_outcome()
    job.check()
    cases, streams = list(product(range(requests), FAULTS)), Remote.streams
    for span in SPANS:
        # With one file in flight, a number always means the same request.
        monkeypatch.setattr(Remote, "streams", streams if span == "outage" else 1)
        outcomes = Counter()
        for number, fault in cases if FULL else random.Random(f"{SEED}{kind.__name__}{span}").sample(cases, 2):
            job.restore()
            fail_from(proxy, number, fault, span)
            ended = job.run()
            assert ended.is_clear(0, 1) and len(proxy.requests) > number, ended
            assert span != "brief" or ended.status == 0, ended
            proxy.watch()
            if not (done := job.is_done(ended)):
                job.check_failed()
                assert (again := job.run()).status == 0, (ended, again)
            job.check()
            outcomes["second try" if not done else "finished unconfirmed" if ended.status else "finished"] += 1
        print(f"\n{kind.__name__}, {span}: {requests} requests, {dict(outcomes)}")
