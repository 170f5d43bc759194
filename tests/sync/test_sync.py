"""Push, pull and clone with a folder as the remote."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from clones import add, assert_sound, clone, erase, head, holds, url_of, urls
from samples import prose, texts, write_jsonl

import cas
from cas.core.signing import sign
from cas.store import user_config
from cas.store.folder import ID_OF, format_head
from cas.sync import send
from cas.sync import transfer as sync
from cas.sync.remotes import PathRemote, known_remotes


@pytest.fixture
def remote(store, tmp_path):
    add(store, "base")
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    cas.push(store, tmp_path / "remote")
    return tmp_path / "remote"


@pytest.fixture
def other(remote, tmp_path):
    return clone(remote, tmp_path / "other")


def fail_once(monkeypatch, owner, name, when=lambda *_: True):
    real = getattr(owner, name)

    def failing(*arguments, **options):
        if when(*arguments):
            monkeypatch.setattr(owner, name, real)
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def test_commands_go_round_and_remember_the_remote(store, remote, tmp_path, prov, monkeypatch):
    assert prov("clone", remote, tmp_path / "copy")["head"] == head(store).hex()
    add(store, "more")
    assert "sent" in prov("push", json=False)
    monkeypatch.chdir(tmp_path / "copy")
    assert prov("pull")["head"] == head(store).hex()
    assert prov("pull")["received"] == 0
    assert prov("verify")["records"] == 12
    assert known_remotes(store.path) == [str(remote)]
    assert remote.stat().st_mode & 0o077 == cas.Store().path.stat().st_mode & 0o077 == 0
    assert not (remote / "index").exists()


def test_only_what_is_missing_moves(store, remote, other):
    before = {path: path.stat().st_ino for path in remote.glob("*/*") if path.parent.name != "staging"}
    add(store, "more")
    sent = cas.push(store).sent
    assert {path: path.stat().st_ino for path in before} == before
    assert sent == len([path for path in remote.glob("*/*") if path.parent.name != "staging"]) - len(before)
    assert cas.pull(other).received == sent


def test_a_live_store_is_a_remote(store, other):
    add(other, "more")
    erase(other, "base", 1)
    cas.push(other, store.path.parent)
    assert urls(store) == urls(other)
    assert not holds(store.path, prose("base1"))
    assert_sound(store)


def test_clone_needs_a_trusted_root(store, remote, tmp_path, monkeypatch):
    root = store.view().authority.roots[-1]
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "stranger"))
    for trust in (None, "ab" * 32):
        with pytest.raises(cas.RefusedError, match="--trust"):
            clone(remote, tmp_path / "copy", trust=trust)
        assert not (tmp_path / "copy").exists()
    assert_sound(clone(remote, tmp_path / "copy", trust=root))


def test_any_damaged_or_missing_file_stops_a_clone(remote, tmp_path):
    files = [path for path in remote.rglob("*") if path.is_file() and path.name != "lock"]
    assert {path.parent.name for path in files} == {"remote", "segments", "tries", "objects", "blobs", "commits"}
    for path in files:
        data = path.read_bytes()
        middle = len(data) // 2
        for damaged in (data[:middle] + bytes([data[middle] ^ 64]) + data[middle + 1 :], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(cas.ProvError):
                clone(remote, tmp_path / "copy")
            assert not (tmp_path / "copy").exists()
        path.write_bytes(data)


@pytest.mark.parametrize("kind", ["segments", "tries", "blobs"])
def test_a_damaged_pull_leaves_the_head_and_can_be_repeated(store, remote, other, kind):
    old, before = set((remote / kind).iterdir()), head(other)
    add(store, "more")
    cas.snapshot(store, "v2", policy="raw", jobs=1)
    cas.push(store)
    path = min(set((remote / kind).iterdir()) - old)
    data = path.read_bytes()
    path.write_bytes(data[:20] + bytes([data[20] ^ 1]) + data[21:])
    with pytest.raises(cas.DamagedError, match="does not verify"):
        cas.pull(other)
    assert head(other) == before
    assert_sound(other)
    path.write_bytes(data)
    assert cas.pull(other).head == head(store).hex()
    assert_sound(other)


def test_a_commit_by_an_unlisted_key_is_refused(store, remote, other):
    content = {"operation": "add", "time": 1, "parent": head(store), "authority": store.view().authority.commit}
    data = sign("commit", content, user_config.create_key())
    (remote / "commits" / ID_OF["commits"](data).hex()).write_bytes(data)
    (remote / "HEAD").write_bytes(format_head(ID_OF["commits"](data)))
    with pytest.raises(cas.DamagedError, match="does not hold the writer role"):
        cas.pull(other)
    assert sorted(os.listdir(other.path / "commits")) == sorted(os.listdir(store.path / "commits"))


def test_a_rolled_back_or_re_signed_remote_is_refused(store, remote, other, tmp_path):
    shutil.copytree(remote, tmp_path / "old")
    erase(store, "base", 1)
    cas.push(store)
    shutil.rmtree(remote)
    with pytest.raises(cas.RefusedError, match="rolled back"):
        cas.push(store)
    shutil.copytree(tmp_path / "old", remote)
    for attempt in (lambda: cas.pull(store), lambda: cas.push(store), lambda: clone(remote, tmp_path / "copy")):
        with pytest.raises(cas.RefusedError, match="rolled back"):
            attempt()
    add(other, "instead")
    shutil.copytree(other.path, remote, dirs_exist_ok=True)
    with pytest.raises(cas.RefusedError, match="re-signed"):
        cas.pull(store)
    assert cas.push(store, accept_head=True).joined
    assert not holds(remote, prose("base1"))


def test_another_store_or_a_folder_in_use_is_refused(store, remote, tmp_path):
    stranger = cas.init(tmp_path / "stranger")
    for move in (cas.push, cas.pull):
        with pytest.raises(cas.RefusedError, match="another store"):
            move(stranger, remote)
    assert len(os.listdir(stranger.path / "commits")) == 1
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "thesis").touch()
    with pytest.raises(cas.RefusedError, match="other files"):
        cas.push(store, tmp_path / "papers")
    assert os.listdir(tmp_path / "papers") == ["thesis"]
    with pytest.raises(cas.InputError, match="this store"):
        cas.push(store, store.path.parent)


def test_an_interrupted_clone_keeps_what_it_got(store, remote, tmp_path, monkeypatch):
    fail_once(monkeypatch, sync.Receiver, "check_links")
    with pytest.raises(KeyboardInterrupt):
        clone(remote, tmp_path / "copy")
    assert not (tmp_path / "copy" / ".prov").exists()
    erase(store, "base", 1)
    sent = cas.push(store).sent
    assert cas.clone(remote, tmp_path / "copy").received == sent
    assert not holds(tmp_path / "copy", prose("base1"))
    assert_sound(cas.Store(tmp_path / "copy"))


def test_an_interrupted_pull_keeps_what_it_got(store, other, monkeypatch):
    add(store, "more")
    cas.push(store)
    fail_once(monkeypatch, sync.Receiver, "check_links")
    with pytest.raises(KeyboardInterrupt):
        cas.pull(other)
    assert len(urls(other)) == 6
    assert cas.pull(other).received == 0
    assert len(urls(other)) == 12
    assert_sound(other)


def test_an_erasure_travels_and_a_stale_clone_brings_nothing_back(store, remote, other, tmp_path):
    third = clone(remote, tmp_path / "third")
    add(other, "again", rows=texts(3, "base"))
    assert holds(remote, prose("base1")) and holds(other.path, prose("base1"))
    erase(store, "base", 1)
    assert cas.push(store).rewritten == 1
    assert not holds(remote, prose("base1"))
    cas.push(other)
    cas.pull(third)
    for place in (remote, other.path, third.path):
        assert not holds(place, prose("base1")) and not holds(place, url_of("base", 1))
        assert holds(place, prose("base2"))
    assert_sound(other, third, cas.Store(remote))


def test_an_erasure_that_a_crash_cut_short_is_finished_by_the_next_push(store, remote, other, tmp_path, monkeypatch):
    erase(store, "base", 1)
    fail_once(monkeypatch, send.Sender, "repair")
    with pytest.raises(KeyboardInterrupt):
        cas.push(store)
    assert holds(remote, prose("base1"))
    assert not holds(clone(remote, tmp_path / "copy").path, prose("base1"))
    cas.push(other)
    assert not holds(remote, prose("base1")) and not (remote / "erasing").exists()


def test_an_erasure_that_a_crash_cut_short_is_finished_by_the_next_pull(store, other, monkeypatch):
    erase(store, "base", 1)
    cas.push(store)
    fail_once(monkeypatch, cas.Store, "_destroy")
    with pytest.raises(KeyboardInterrupt):
        cas.pull(other)
    assert not cas.verify(other, jobs=1).ok
    cas.pull(other)
    assert not holds(other.path, prose("base1"))
    assert_sound(other)


def test_an_erasure_deletes_what_an_interrupted_push_left(store, remote, other, monkeypatch):
    add(other, "again", rows=texts(3, "base"))
    fail_once(monkeypatch, PathRemote, "put", lambda _, name, *__: name == "HEAD")
    with pytest.raises(KeyboardInterrupt):
        cas.push(other)
    erase(store, "base", 1)
    cas.push(store)
    assert not holds(remote, prose("base1"))


def test_a_clone_without_bodies_proves_pulls_and_erases(store, remote, tmp_path):
    thin = clone(remote, tmp_path / "thin", bodies=False)
    add(store, "more")
    cas.push(store)
    cas.pull(thin)
    assert holds(thin.path, url_of("more", 1)) and not holds(thin.path, prose("more1")) | holds(
        thin.path, prose("base1")
    )
    assert cas.lineage(thin, url_of("more", 1)).records
    assert cas.prove(thin, "v1", tmp_path / "proof", url=url_of("base", 2)).present
    erase(thin, "base", 1)
    cas.push(thin)
    assert holds(remote, prose("base2")) and not holds(remote, prose("base1"))
    assert_sound(thin, clone(remote, tmp_path / "whole"))
    with pytest.raises(cas.RefusedError, match="no bodies"):
        cas.push(thin, tmp_path / "elsewhere")
    with pytest.raises(cas.RefusedError, match="--no-bodies"):
        clone(thin.path, tmp_path / "from-thin")
    add(store, "last")
    cas.push(store, thin.path)
    assert not holds(thin.path, prose("last1"))
    assert_sound(thin)


def test_a_clone_never_opens_the_files_that_records_name(store, tmp_path):
    path = write_jsonl(tmp_path / "outside.jsonl", texts(3))
    cas.add(store, path, in_place=True, jobs=1)
    path.unlink()
    assert len(urls(clone(store.path, tmp_path / "copy"))) == 3


def test_of_racing_pushes_none_is_lost(store, remote, other, tmp_path):
    racers = [store, other, clone(remote, tmp_path / "third")]
    for number, racer in enumerate(racers):
        add(racer, f"racer{number}")
    script = "import cas, sys; cas.push(cas.Store(sys.argv[1]), jobs=1)"
    pushes = [subprocess.Popen([sys.executable, "-c", script, racer.path]) for racer in racers]
    assert [push.wait() for push in pushes] == [0, 0, 0]
    for racer in racers:
        cas.pull(racer)
    assert len(urls(store)) == 24 and len(set(map(head, racers))) == 1
    assert_sound(*racers)


def dies_at(step, move, store):
    """Runs `move` in a process that dies, with no clean-up, at its nth rename; False if it got through."""
    if not (child := os.fork()):
        steps, real = itertools.count(), os.replace
        os.replace = lambda *paths: os._exit(9) if next(steps) == step else real(*paths)
        try:
            move(store, jobs=1)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


def test_a_push_that_joins_and_erases_survives_dying(store, remote, other, tmp_path):
    add(other, "again", rows=texts(3, "base"))
    erase(other, "base", 4)
    erase(store, "base", 1)
    cas.push(store)
    places = [remote, other.path, tmp_path / "home"]
    for number, place in enumerate(places):
        shutil.copytree(place, tmp_path / f"saved{number}")
    step = 0
    while dies_at(step, cas.push, other):
        assert len(urls(other)) in (8, 6)  # before the join, or after both of its commits
        cas.push(other, jobs=1)
        assert_sound(other, cas.Store(remote))
        assert not any(holds(place, prose(text)) for place in places for text in ("base1", "base4"))
        for number, place in enumerate(places):
            shutil.rmtree(place)
            shutil.copytree(tmp_path / f"saved{number}", place)
        step += 5
    assert step > 20


def test_a_push_syncs_every_folder_before_the_head_or_the_marker_changes(store, remote, monkeypatch):
    unsynced, at_the_top = set(), {}

    def watch(name):
        real = getattr(os, name)

        def changing(*paths, **options):
            real(*paths, **options)
            path = Path(paths[-1])
            if path.parent == remote:
                at_the_top[name, path.name] = set(unsynced)
            if remote in (path.parent, path.parent.parent):
                unsynced.add(path.parent)

        monkeypatch.setattr(os, name, changing)

    add(store, "later")
    erase(store, "base", 1)
    watch("replace")
    watch("unlink")
    monkeypatch.setattr("cas.sync.remotes.sync_folder", unsynced.discard)
    assert cas.push(store, remote).rewritten == 1 and not unsynced
    assert at_the_top == {("replace", "erasing"): set(), ("replace", "HEAD"): set(), ("unlink", "erasing"): set()}
