"""`verify --new` and `verify --sample`."""

import os
import shutil

import pytest
from proof_samples import add_rows

import cas
from cas.audit import verify_index, verify_memory
from cas.core.sets import Members
from cas.snapshots import tally
from cas.store import user_config
from cas.store.folder import format_head
from cas.store.index import database


def url(number):
    return f"https://site{number % 7}.example/{number}"


def grow(store, start, stop):
    rows = [
        {"url": url(n), "text": f"Text {n}, by ann{n}@mailbox.org" if n % 5 == 0 else f"Text {n}"}
        for n in range(start, stop)
    ]
    add_rows(store, rows, f"rows{start}")


def check(store, **options):
    """A verify that passes, and accounts for every record."""
    result = cas.verify(store, jobs=1, **options)
    assert result.problems == []
    assert result.records + (result.unchecked.records if result.unchecked else 0) == len(store.view().everything())
    return result


def flip(path, at=0):
    """Change a byte, and put the file's time back."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def passed(store):
    grow(store, 0, 50)
    grow(store, 50, 100)
    cas.run(store, ["pii"], jobs=1)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    first = check(store, new=True)
    assert (first.unchecked, first.records, "have not verified" in first.all_new) == (None, 120, True)
    return store


def test_only_what_has_come_since_is_read(passed, prov):
    head = passed.folder.head().hex()
    grow(passed, 100, 110)
    cas.run(passed, jobs=1)
    cas.snapshot(passed, "v2", policy="raw", jobs=1)
    result = prov("verify", "--new")
    left = result["unchecked"]
    assert (result["records"], left["records"], left["snapshots"], left["verified_at"]) == (12, 120, ["v1"], head)
    again = check(passed, new=True)
    assert (again.records, again.unchecked.snapshots) == (0, ["v1", "v2"])
    assert (check(passed).records, check(passed).unchecked) == (132, None)


@pytest.mark.parametrize("options", [["--new"], ["--sample", "5%"], ["--new", "--sample", "0.1"]])
def test_a_part_is_never_worded_as_the_whole(passed, capsys, options):
    from prov_cli.verify import verify

    verify.main(options, standalone_mode=False)
    said = capsys.readouterr().out
    assert said.startswith("Checked in part") and "OK" not in said
    assert "Not checked:" in said and "1 snapshot: v1" in said


def test_a_write_to_any_old_file_is_noticed(passed):
    folders = "commits", "objects", "blobs", "segments", "tries"
    for path in [path for name in folders for path in (passed.path / name).iterdir()] + [
        *passed.path.glob("index/keys-*")
    ]:
        flip(path)
        assert not cas.verify(passed, new=True, jobs=1).ok, path
        flip(path)
        assert check(passed, new=True).unchecked is None


def test_damage_that_leaves_no_trace_is_unchecked_until_a_verify_finds_it(passed, monkeypatch):
    for module in (verify_memory, cas.audit.verify):
        monkeypatch.setattr(module, "stamp", lambda path: 0)
    check(passed)
    flip(passed.view().segment(0).path)
    assert check(passed, new=True).unchecked.records == 120
    assert not cas.verify(passed, jobs=1).ok
    assert not cas.verify(passed, new=True, jobs=1).ok


def test_a_pack_that_an_erasure_rewrote_is_read_again(passed):
    path = passed.view().segment(0).path
    before = path.read_bytes()
    cas.remove(passed, "url", url(1), reason="asked", erase=True)
    assert check(passed, new=True).records == 49
    cas.gc(passed)
    cas.snapshot(passed, "v2", policy="raw", jobs=1)
    assert check(passed, new=True).unchecked.snapshots == ["v1"]
    path.write_bytes(before)
    assert "still holds an erased record" in cas.verify(passed, new=True, jobs=1).problems[0].message


def test_a_history_that_was_rolled_back_starts_afresh(passed):
    (passed.path / "HEAD").write_bytes(format_head(passed.folder.commit(passed.folder.head()).parent))
    assert "rolled back" in cas.verify(passed, new=True, jobs=1).problems[0].message
    user_config.remember(str(passed.path), passed.folder.head())
    result = check(passed, new=True)
    assert (result.unchecked, "does not hold" in result.all_new) == (None, True)


def test_trust_is_judged_each_time_and_each_user_starts_afresh(passed, tmp_path, monkeypatch):
    root = passed.view().authority.roots[-1]
    assert not cas.verify(passed, new=True, trust="0" * 32, jobs=1).ok
    assert check(passed, new=True, trust=root).records == 0
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "stranger"))
    assert not cas.verify(passed, new=True, jobs=1).ok
    assert cas.verify(passed, new=True, trust=root, jobs=1).records == 120


def test_a_damaged_note_counts_for_nothing(passed):
    flip(next((user_config.home() / "verified").iterdir()), -1)
    assert check(passed, new=True).unchecked is None


def test_a_pull_and_a_join_bring_what_is_new(passed, tmp_path):
    cas.clone(str(passed.path), tmp_path / "other")
    other = cas.Store(tmp_path / "other")
    assert check(other, new=True).unchecked is None
    grow(passed, 100, 110)
    cas.pull(other)
    assert check(other, new=True).records == 10
    grow(passed, 110, 113)
    grow(other, 120, 124)
    cas.snapshot(other, "v2", policy="raw", jobs=1)
    check(other, new=True)
    cas.pull(other)
    assert 3 <= check(other, new=True).records <= 7
    assert check(other, new=True).records == 0


def test_a_sample_is_drawn_anew_and_counts_as_no_pass(store):
    grow(store, 0, 2560)
    results = [check(store, sample=sample) for sample in (20, "20", " 20% ", 0.1)]
    assert [each.records for each in results] == [512, 512, 512, 256]
    assert results[0].unchecked.verified_at is None
    assert check(store, new=True).unchecked is None
    assert check(store, new=True, sample=10).records == 256
    assert check(store, sample=100).unchecked is None
    flip(store.view().segment(0).path, -5000)  # among the ids, so in one group
    assert {cas.verify(store, sample=50, jobs=1).ok for _ in range(30)} == {True, False}
    assert not cas.verify(store, new=True, jobs=1).ok


def test_a_sample_notices_any_missing_segment(passed):
    shutil.move(passed.view().segment(1).path, "aside")
    assert "is missing" in cas.verify(passed, sample=0.001, jobs=1).problems[0].message


@pytest.mark.parametrize("sample", [0, "0%", 150, -1, "nan", "five", "0,5", "", True])
def test_a_sample_is_a_percentage(store, sample):
    with pytest.raises(cas.InputError, match="above 0 and up to 100"):
        cas.verify(store, sample=sample)


@pytest.mark.parametrize("many", [1, 10_000])
def test_an_erasure_that_orphans_an_old_record_is_noticed(passed, monkeypatch, many):
    monkeypatch.setattr(verify_index, "MANY", many)
    monkeypatch.setattr(database, "REWRITTEN", 0)  # so that the parent's entry stays, as a dead one
    with passed.transaction() as transaction:
        transaction.erase(Members([5]), {})
        transaction.commit("tombstone", "Erase a parent alone")
    cas.gc(passed)
    for new in (True, False):
        problems = cas.verify(passed, new=new, jobs=1).problems
        assert [each.message for each in problems] == ["a record names a parent that is not in the store"]


def test_a_new_snapshot_that_leaves_out_a_url_is_noticed(passed, monkeypatch):
    grow(passed, 100, 110)
    with monkeypatch.context() as patch:
        keys = tally._url_keys
        patch.setattr(tally, "_url_keys", lambda *arguments: keys(*arguments)[1:])
        cas.snapshot(passed, "v2", policy="raw", jobs=1)
    result = cas.verify(passed, new=True, jobs=1)
    assert ([each.snapshots for each in result.problems], result.unchecked.snapshots) == ([["v2"]], ["v1"])


def test_a_sample_of_uneven_segments_has_at_least_its_share(store):
    grow(store, 0, 512)
    for start in range(512, 524):
        grow(store, start, start + 1)
    total = check(store).records
    assert all(check(store, sample=5).records * 20 >= total for _ in range(10))


def test_a_clone_without_bodies_says_so(store, tmp_path):
    grow(store, 0, 3)
    cas.push(store, remote := str(tmp_path / "remote"))
    cas.clone(remote, tmp_path / "clone", bodies=False)
    assert check(cas.Store(tmp_path / "clone")).no_bodies and not check(store).no_bodies
