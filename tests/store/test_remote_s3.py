"""Remotes on a real S3 server."""

import random
import subprocess
import sys

import pytest
from clones import add, assert_sound, clone, erase, head, holds, urls
from samples import prose, texts

import cas
from cas.audit import sync_send
from cas.core.errors import RemoteError
from cas.store import remote_s3
from cas.store.remote import RacedError, open_remote


@pytest.fixture
def s3(bucket, store):
    add(store, "base")
    cas.push(store, bucket.url)
    return bucket


def test_a_store_and_its_erasure_go_round(store, s3, tmp_path):
    other, thin = clone(s3.url, tmp_path / "other"), clone(s3.url, tmp_path / "thin", bodies=False)
    add(other, "large", rows=[{"url": "https://a.example/", "text": random.Random(1).randbytes(2 << 20).hex()}])
    cas.push(other)
    assert cas.pull(thin).bytes < 100_000
    assert holds(s3.contents().values(), prose("base1"))
    erase(thin, "base", 1)
    cas.push(thin)
    assert holds(s3.contents().values(), prose("base2")) and not holds(s3.contents().values(), prose("base1"))
    cas.pull(store)
    assert head(store) == head(thin)
    assert_sound(store, thin)


def test_a_push_with_nothing_new_makes_two_requests(store, s3, monkeypatch):
    calls, real = [], remote_s3.S3Remote._call
    monkeypatch.setattr(remote_s3.S3Remote, "_call", lambda *args, **named: calls.append(1) or real(*args, **named))
    for prefix in "ab":
        add(store, prefix)
        cas.push(store)
        calls.clear()
        cas.push(store)
        assert len(calls) == 2


def test_a_write_is_conditional(s3, tmp_path):
    remote = open_remote(s3.url)
    (tmp_path / "one").write_text("one")
    with remote.locked():
        old = remote.version("HEAD")
        remote.put("HEAD", tmp_path / "one", old)
        for version in (old, None):
            with pytest.raises(RacedError):
                remote.put("HEAD", tmp_path / "one", version)


def test_racing_pushes_lose_nothing_and_bring_nothing_back(store, s3, tmp_path):
    other = clone(s3.url, tmp_path / "other")
    add(other, "again", rows=texts(3, "base"))
    erase(store, "base", 1)
    script = "import cas, sys; cas.push(cas.Store(sys.argv[1]), jobs=1)"
    pushes = [subprocess.Popen([sys.executable, "-c", script, racer.path]) for racer in (store, other)]
    assert [push.wait() for push in pushes] == [0, 0]
    assert not holds(s3.contents().values(), prose("base1"))
    copy = clone(s3.url, tmp_path / "copy")
    assert len(urls(copy)) == 7
    assert_sound(copy)


def test_a_stale_push_that_lost_its_lock_unawares_is_stopped_by_the_head(store, s3, tmp_path, monkeypatch):
    other, real = clone(s3.url, tmp_path / "other"), sync_send._write
    add(other, "again", rows=texts(3, "base"))
    erase(store, "base", 1)

    def overtaken(*arguments):
        monkeypatch.setattr(sync_send, "_write", real)
        s3.files.rm_file(f"{s3.url}/lock")
        cas.push(store)
        real(*arguments)

    monkeypatch.setattr(sync_send, "_write", overtaken)
    assert cas.push(other).joined
    assert not holds(s3.contents().values(), prose("base1"))
    assert len(urls(clone(s3.url, tmp_path / "copy"))) == 7


def test_the_lock_of_a_dead_push_is_taken_over(store, s3, monkeypatch):
    monkeypatch.setattr(remote_s3, "LEASE", 2)
    s3.files.pipe_file(f"{s3.url}/lock", b"left behind")
    add(store, "more")
    assert cas.push(store).sent
    assert not s3.files.exists(f"{s3.url}/lock")


def test_wrong_credentials_or_bucket_get_a_remedy(store, s3, monkeypatch):
    with pytest.raises(RemoteError, match="Check the bucket"):
        cas.push(store, "s3://no-such-bucket/x")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(RemoteError, match="AWS_PROFILE"):
        cas.pull(store)


def test_the_instance_role_is_among_the_credentials_only_on_request(monkeypatch):
    """This reads the list of providers, and asks none of them."""
    pytest.importorskip("s3fs")

    def methods():
        return [each.METHOD for each in remote_s3.aws_session().get_component("credential_provider").providers]

    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED", raising=False)
    assert "iam-role" not in methods()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert "iam-role" in methods()
