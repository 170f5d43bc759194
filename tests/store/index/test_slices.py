"""Large sets are read in part: the index's in slices, and those of objects through outlines."""

import json
import random
from pathlib import Path

import cbor2
import pytest
from tokenizer_samples import EOS, byte_tokenizer

import cas
from cas.core.sets import Members, address
from cas.store import fold, slices
from cas.store.index import database, outlines
from cas.store.index.database import IndexReader, IndexWriter
from cas.store.index.environment import open_environment
from cas.store.state import State


@pytest.fixture
def all_large(monkeypatch):
    for module, name, value in (
        (database, "SMALL", 0),
        (slices, "SEGMENTS", 2),
        (outlines, "LARGE", 0),
        (outlines, "ROWS", 2),
    ):
        monkeypatch.setattr(module, name, value)


def loaded(environment):
    IndexReader(environment).load(state := State())
    return state


@pytest.mark.parametrize("seed", range(3))
def test_sliced_sets_follow_a_model_and_old_readers_go_on_as_they_began(tmp_path, monkeypatch, all_large, seed):
    monkeypatch.setattr(database, "SLACK", 2000)
    monkeypatch.setattr(database, "SMALL", 60)
    chooser, environment = random.Random(seed), open_environment(tmp_path / "index")
    state, model, readers, files = State(), {}, [], set()
    for step in range(150):
        fold.add_segment(state, step.to_bytes(32), 50)
        segments = [chooser.randint(0, step) for _ in range(chooser.choice([1, 1, 2, 30]))]
        judged = Members(address(segment, chooser.randrange(50)) for segment in segments * 5)
        value = chooser.choice("abc")
        fold.record_finding(state, "tag", {(value, "observed"): judged}, Members())
        model |= dict.fromkeys(judged, value)
        among = judged | Members([address(chooser.randint(0, step), chooser.randrange(50))])
        assert state.found("tag", "a", among=among) == Members(at for at in among if model.get(at) == "a")
        assert state.is_within("finding:tag", "observed/b", among) == all(
            at in among for at, held in model.items() if held == "b"
        )
        if chooser.random() < 0.5:
            IndexWriter(environment).save(state)
            readers.append((loaded(environment), dict(model)))
            state = loaded(environment) if chooser.random() < 0.8 else state
            files |= (now := set(environment.folder.glob("sets-*")))
            assert len(now) <= 1
    assert len(files) > 2
    for reader, then in readers:
        assert {at: value for value, of in reader.values("tag").items() for at in of} == then


def url(number):
    return f"https://site{number % 3}.example/{number}"


@pytest.fixture
def grown(store, all_large):
    """Of 24 segments, with masked texts, duplicates, a snapshot and shuffled tokens."""
    for batch in range(24):
        texts = {n: f"Page {n % 90} has its own words: {n % 90 * 7919}." * 3 for n in range(batch * 4, batch * 4 + 4)}
        rows = ({"url": url(n), "text": text + " ann@mailbox.org" * (n % 10 == 1)} for n, text in texts.items())
        Path(f"{batch}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cas.add(store, sorted(Path().glob("*.jsonl"))[:12], license="CC0-1.0")
    for path in sorted(Path().glob("*.jsonl"))[12:]:
        cas.add(store, path, license="CC0-1.0")
    cas.run(store, ["pii", "dedup"])
    cas.snapshot(store, "v1", policy="raw")
    byte_tokenizer(Path("tokenizer.json"))
    cas.export(store, "v1", "tokens", format="megatron", tokenizer="tokenizer.json", eos=EOS, shuffle=1, run="r")
    return store


def answers(prov):
    found = [prov("blame", next(Path("tokens").glob("*.bin")), "--tokens", "500:900")]
    for number in (1, 2, 47, 91, 95):
        found += [prov("find", "--url", url(number)), logged := prov("log", url(number))]
        found += [prov("show", each["id"]) for each in logged["records"]]
    return found


def test_answers_are_those_of_whole_sets(grown, prov, monkeypatch):
    prov("remove", "--url", url(50), "--reason", "asked", "--erase", "--yes")
    assert list(grown.path.glob("index/outline-*")) and list(grown.path.glob("index/sets-*"))
    in_part = answers(prov)
    assert cas.verify(grown).ok
    monkeypatch.setattr(database, "SMALL", 1 << 20)
    monkeypatch.setattr(outlines, "LARGE", 1 << 20)
    (grown.path / "index").rename("old index")
    assert answers(prov) == in_part
    assert not [*grown.path.glob("index/outline-*"), *grown.path.glob("index/sets-*")]


def test_a_look_up_reads_no_large_set_whole(grown, prov, monkeypatch):
    wholes, outlined = [], {bytes.fromhex(path.name[-64:]) for path in grown.path.glob("index/outline-*")}
    whole, read = slices.SlicedSet.whole, type(grown.folder).read
    monkeypatch.setattr(slices.SlicedSet, "whole", lambda of: (wholes.append(len(of.extents)), whole(of))[1])
    monkeypatch.setattr(
        type(grown.folder), "read", lambda *call: pytest.fail("read whole") if call[2] in outlined else read(*call)
    )
    prov("show", prov("log", url(47))["records"][0]["id"])  # which has no other version, and so one slice
    prov("find", "--url", url(47))
    prov("blame", next(Path("tokens").glob("*.bin")), "--tokens", "500:501")
    assert max(wholes, default=0) < 4


def test_a_torn_outline_is_passed_over_and_a_forged_one_fails_verify(grown, prov):
    expected, paths = answers(prov), list(grown.path.glob("index/outline-*"))
    rest, sets = cbor2.loads(paths[0].read_bytes()[16:])
    for path in paths:
        path.write_bytes(path.read_bytes()[:-1])
    assert answers(prov) == expected and cas.verify(grown).ok
    sets[0][1] = bytes(len(sets[0][1]))
    paths[0].write_bytes(slices.checksum(forged := cbor2.dumps([rest, sets])) + forged)
    assert "index/ disagrees" in prov("verify", json=False, status=1)


def test_a_damaged_file_of_sets_gives_no_wrong_answer(grown, prov):
    expected, (path,) = answers(prov), grown.path.glob("index/sets-*")
    path.write_bytes(path.read_bytes()[:-1])
    assert answers(prov) == expected  # from a new index
    (path,) = grown.path.glob("index/sets-*")
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(cas.DamagedError, match=r"index/sets-.* does not match"):
        cas.find(grown, "url", url(47))
    assert not cas.verify(grown).ok
