import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
from runs import COUNT, EOS, PACKED, assert_blame_matches, exposure, first_steps, ranks, save, url, words, write_corpus
from samples import write_jsonl

import cas
from cas.core.times import DAY
from cas.query import schedule


@pytest.fixture(autouse=True)
def corpus(store, monkeypatch):
    monkeypatch.setattr(schedule, "STRETCH", 50)
    write_corpus(store)


def tokens(record):
    return [token for rows in record.values() for row in rows for token in row]


def documents(record):
    """In order; the last may be cut short."""
    stream = tokens(record)
    return [token for token, before in zip(stream, [EOS, *stream], strict=False) if before == EOS]


def test_documents_are_packed_whole_and_each_epoch_has_its_own_shuffle(store):
    planned = cas.plan(store, "v1", run="r", epochs=2.5, **PACKED)
    record = dict(ranks(store, "r", 1))
    assert list(record) == list(range(1, planned.last_step + 1))
    order, stream = documents(record), tokens(record)
    assert stream == [token for n in order for token in [n] * words(n) + [EOS]][: len(stream)]
    first, second = order[:COUNT], order[COUNT : 2 * COUNT]
    assert sorted(first) == sorted(second) == list(range(1, COUNT + 1)) and sorted(first) != first != second
    assert 0.4 * COUNT < len(order) - 2 * COUNT <= 0.5 * COUNT
    for run, seed in (("same", 0), ("other", 1)):
        cas.plan(store, "v1", run=run, seed=seed, **PACKED)
        assert (documents(dict(ranks(store, run, 1)))[:50] == first[:50]) == (run == "same")
    assert_blame_matches(store, "r", record)


def test_any_number_of_ranks_reads_and_resumes_the_same_batches(store):
    cas.plan(store, "v1", run="r", **PACKED)
    record = dict(ranks(store, "r", 1))
    assert all(dict(ranks(store, "r", size)) == record for size in (2, 3, 6))
    reader = cas.RunReader(store, "r", rank=1, world_size=2)
    assert len(reader) == len(record) and len(list(islice(reader, 7))) == 7
    for rank in range(3):
        resumed = cas.RunReader(store, "r", rank=rank, world_size=3)
        resumed.load_state_dict(json.loads(json.dumps(reader.state_dict())))
        expected = [rows[2 * rank : 2 * rank + 2] for step, rows in record.items() if step > 7]
        assert [batch["labels"].tolist() for batch in resumed] == expected
    assert list(ranks(store, "r", 6, after_step=7)) == list(record.items())[7:]
    assert list(ranks(store, "r", 1, after_step=len(record))) == []


_RANK = """
import lmdb, sys, cas
lmdb.open = None
steps = [batch["input_ids"].tolist() for batch in cas.RunReader(sys.argv[1], "r", rank=1, world_size=2)]
print([steps, len(list(cas.Reader(sys.argv[1], "v1", run="rows", rank=1, world_size=2)))])
"""


def test_ranks_need_no_key_and_no_index(store, tmp_path, monkeypatch):
    cas.plan(store, "v1", run="r", **PACKED)
    cas.Reader(store, "v1", run="rows", world_size=2)
    expected, root, head = [rows[3:] for _, rows in ranks(store, "r", 1)], cas.status(store).key, store.folder.head()
    shutil.rmtree(store.path / "index")
    os.remove("tokenizer.json")
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "node"))
    cas.trust(root)
    done = subprocess.run([sys.executable, "-W", "error", "-c", _RANK, store.path], capture_output=True, text=True)
    assert done.stdout.strip() == str([expected, COUNT // 2]), done.stderr
    with pytest.raises(cas.RefusedError, match="no key"):
        cas.Reader(store, "v1", run="unsigned")
    assert store.folder.head() == head and not (store.path / "index").exists()


@pytest.mark.parametrize("erase", [False, True])
def test_a_removal_takes_effect_in_a_running_job_and_blame_stays_exact(store, erase):
    cas.plan(store, "v1", run="whole", epochs=2, **PACKED)
    cas.plan(store, "v1", run="r", epochs=2, **PACKED)
    whole = dict(ranks(store, "whole", 1))
    first, steps = first_steps(whole), ranks(store, "r", 3)
    early, late = (next(n for n, step in first.items() if step == wanted) for wanted in (4, 9))
    record = dict(islice(steps, 3))
    save(store, 3)
    record |= islice(steps, 3)
    cas.remove(store, "url", url(early), reason="asked", erase=erase)
    cas.remove(store, "url", url(late), reason="asked", erase=erase)
    record |= steps
    after = {step: rows for step, rows in record.items() if step > 6}
    assert record.keys() == whole.keys() and not {early, late} & {*tokens(after)}
    assert all(now in (was, -100) for now, was in zip(tokens(record), tokens(whole), strict=True))
    for signed in (False, True):
        assert_blame_matches(store, "r", after if erase else record)
        (left_out,) = (
            each for each in cas.blame_step(store, "r", 9).withheld if each.end - each.start == words(late) + 1
        )
        assert left_out.certain and left_out.erased == erase
        assert exposure(store, early) == ("seen", 4, 3)
        assert exposure(store, late) == ("unseen", None, len(record) if signed else 3)
        save(store, len(record))
        assert not list(store.path.glob(f"reads/{cas.run_data(store, 'r').exports[0]['id']}/*"))
    assert any(each.erased for each in cas.blame_step(store, "r", 4).documents) == erase


def test_a_rank_that_is_ahead_of_a_removal_counts_as_having_seen_it(store):
    cas.plan(store, "v1", run="whole", **PACKED)
    cas.plan(store, "v1", run="r", **PACKED)
    whole = dict(ranks(store, "whole", 1))
    step = next(step for step, rows in whole.items() if rows[0][0] == rows[-1][-1] or rows[2][-1] == rows[3][0] != EOS)
    both, (ahead, behind) = whole[step][3][0], (iter(cas.RunReader(store, "r", rank=n, world_size=2)) for n in (0, 1))
    one, other = list(islice(ahead, step))[-1], list(islice(behind, step - 1))
    cas.remove(store, "url", url(both), reason="asked")
    other = next(behind)
    assert both in one["labels"] and both not in other["input_ids"]
    save(store, step)
    assert_blame_matches(store, "r", {step: one["labels"].tolist() + other["labels"].tolist()})
    assert exposure(store, both) == ("seen", first_steps(whole)[both], None)


def test_reading_a_step_again_cannot_make_it_clean(store):
    cas.plan(store, "v1", run="r", **PACKED)
    seen = next(n for n, step in first_steps(dict(islice(ranks(store, "r", 2), 6))).items() if step == 5)
    save(store, 2)
    cas.remove(store, "url", url(seen), reason="asked")
    assert seen not in tokens(dict(ranks(store, "r", 3, after_step=2)))
    save(store, 10)
    assert exposure(store, seen) == ("seen", 5, 2)


def test_what_was_signed_as_left_out_stays_out_after_a_restore(store):
    cas.plan(store, "v1", run="r", **PACKED)
    rule = cas.remove(store, "url", url(40), reason="asked").rule
    record = dict(ranks(store, "r", 1))
    save(store, len(record))
    cas.restore(store, rule)
    assert dict(ranks(store, "r", 2)) == record and exposure(store, 40) == ("unseen", None, len(record))


def test_a_killed_reader_is_taken_to_have_read_what_it_promised(store):
    cas.plan(store, "v1", run="whole", **PACKED)
    cas.plan(store, "v1", run="r", **PACKED)
    first = first_steps(dict(ranks(store, "whole", 1)))
    if not (child := os.fork()):
        steps = iter(cas.RunReader(store, "r"))
        list(islice(steps, 5))
        os._exit(0)
    os.waitpid(child, 0)
    states = {step: exposure(store, next(n for n in first if first[n] == step))[0] for step in (5, 6, 15)}
    assert states == {5: "seen", 6: "possible", 15: "unseen"} and cas.run_data(store, "r").read == 5


def test_without_bookmarks_a_later_removal_leaves_doubt(store):
    cas.plan(store, "v1", run="r", **PACKED)
    (store.path / "reads").touch()  # so that nothing can be written there
    with pytest.warns(UserWarning, match="cannot write"):
        first = first_steps(dict(ranks(store, "r", 1)))
    early, late = (next(n for n, step in first.items() if step == wanted) for wanted in (3, 9))
    save(store, 5)
    cas.remove(store, "url", [url(early), url(late)], reason="asked")
    save(store, 10)
    assert (exposure(store, early), exposure(store, late)) == (("seen", 3, None), ("possible", 9, 5))


def test_an_open_reader_stops_when_a_term_ends(store, clock):
    cas.register_source(store, {"name": "web", "kind": "other", "retention_days": 2})
    cas.plan(store, "v1", run="r", **PACKED)
    steps = iter(cas.RunReader(store, "r"))
    assert next(steps)["input_ids"].any()
    clock.advance(3 * DAY)
    assert all((batch["labels"] == -100).all() and (batch["input_ids"] == EOS).all() for batch in steps)


@pytest.mark.parametrize("step", [0, 1, 2, 3, 7])
def test_a_new_run_goes_on_where_another_was_less_what_is_removed(store, step):
    cas.plan(store, "v1", run="r", **PACKED)
    record = dict(ranks(store, "r", 1))
    rest = tokens({number: rows for number, rows in record.items() if number > step})
    before, gone = tokens(record)[0], next(n for n, first in first_steps(record).items() if first == 10)
    save(store, step)
    cas.remove(store, "url", url(gone), reason="asked", erase=True)
    assert cas.plan(store, "v1", run="next", resume=("r", step)).first_step == step + 1
    resumed, cut = dict(ranks(store, "next", 2)), rest.index(gone)
    expected = rest[:cut] + rest[cut + words(gone) + 1 :]
    assert tokens(resumed)[: len(expected)] == expected[: len(tokens(resumed))] and len(expected) > 500
    assert_blame_matches(store, "next", dict(islice(record.items(), step)) | resumed)
    save(store, 15, "next")
    assert exposure(store, gone, "next") == ("unseen", None, 15) and exposure(store, gone) == ("seen", 10, step)
    assert exposure(store, before, "next") == ("seen", 1, 0 if step == 0 else None)


def test_a_mix_repeats_its_parts_and_a_split_is_never_trained_on(store):
    Path("mix.toml").write_text('[[part]]\ndomain = "site0.example"\nepochs = 3\n[[part]]\n')
    cas.snapshot(store, "mixed", policy="raw", mix="mix.toml", jobs=1)
    planned = cas.plan(
        store, "mixed", run="r", split={"validation": 0.2}, **PACKED | {"batch_size": 1, "sequence_length": 2}
    )
    trained, held = Counter(documents(dict(ranks(store, "r", 1)))), dict(ranks(store, "r", 1, split="validation"))
    apart = [each for each in documents(held) if each > 0]
    assert len(held) == planned.held_out["validation"] and sorted([*apart, *trained]) == list(range(1, COUNT + 1))
    assert all(times == (1 if n % 3 else 3) for n, times in trained.items())
    save(store, planned.last_step, snapshot="mixed")
    assert exposure(store, apart[0]) == ("unseen", None, planned.last_step)


def test_without_a_tokenizer_a_step_is_rows(store):
    chat = {"messages": [{"role": "user", "content": "Which way?"}, {"role": "assistant", "content": "North."}]}
    cas.add(store, write_jsonl("chat.jsonl", [chat]), license="MIT")
    cas.snapshot(store, "v2", policy="raw")
    with pytest.raises(cas.RefusedError, match="not plain text"):
        cas.plan(store, "v2", run="r", **PACKED)
    assert cas.plan(store, "v2", run="r", batch_size=11).last_step == 11
    steps = [batch["rows"] for batch in cas.RunReader(store, "r")]
    rows, in_order = [row for step in steps for row in step], list(cas.Reader(store, "v2"))
    assert rows != in_order and sorted(rows, key=in_order.index) == in_order
    assert [each.id for each in cas.blame_step(store, "r", 4).documents] == [row["id"] for row in steps[3]]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_real_data_loader_keeps_the_order(store, context):
    data = pytest.importorskip("torch.utils.data")
    cas.plan(store, "v1", run="r", **PACKED)
    reader = cas.RunReader(store, "r", after_step=3)
    loader = data.DataLoader(reader, batch_size=None, num_workers=2, multiprocessing_context=context)
    record = {batch["step"]: batch["labels"].tolist() for batch in loader}
    assert cas.run_data(store, "r").read == max(record)
    assert list(record.items()) == list(ranks(store, "r", 1))[3:]
    with pytest.raises(cas.InputError, match="after_step"):
        reader.state_dict()
    assert len(list(pickle.loads(pickle.dumps(reader)))) == len(record)


def test_bad_plans_and_readers_are_refused_and_sign_nothing(store, prov):
    command = "plan", "v1", "--run", "r", "--batch-size", 6, "--sequence-length", 16, "--tokenizer", "tokenizer.json"
    assert "steps 1 to" in prov(*command, "--eos", "</s>", json=False)
    head = store.folder.head()
    assert not prov(*command, "--eos", "</s>")["changed"]
    assert "another seed" in prov(*command, "--eos", "</s>", "--seed", 1, status=1)["error"]
    for bad, why in [
        ({"batch_size": 0}, "batch size"),
        ({"batch_size": 9999}, "smaller batch"),
        ({"sequence_length": None}, "sequence length"),
        ({"tokenizer": None}, "need a tokenizer"),
        ({"eos": "<eos>"}, "no token"),
        ({"epochs": float("nan")}, "epochs"),
        ({"epochs": 1e12}, "fewer epochs"),
        ({"seed": -1}, "seed"),
        ({"resume": ("r", 999)}, "no step 999"),
        ({"resume": ("absent", 1)}, "no plan"),
    ]:
        with pytest.raises(cas.InputError, match=why):
            cas.plan(store, "v1", run="other", **PACKED | bad)
    for bad, why in [({"world_size": 4}, "divides"), ({"after_step": 999}, "after_step"), ({"split": "x"}, "no split")]:
        with pytest.raises(cas.InputError, match=why):
            cas.RunReader(store, "r", **bad)
    with pytest.raises(cas.InputError, match="prov plan"):
        cas.RunReader(store, "other")
    with pytest.raises(cas.InputError, match="not one"):
        cas.RunReader(store, "r").load_state_dict(cas.RunReader(store, "r").state_dict() | {"plan": "other"})
    assert "no step 0" in prov("blame", "--run", "r", "--step", 0, status=2)["error"]
    assert "no step 999" in prov("pin", "v1", "--run", "r", "--step", 999, status=2)["error"]
    assert store.folder.head() == head


def test_the_example_finds_the_junk_and_trains_past_it(tmp_path):
    pytest.importorskip("torch")
    example = Path(__file__).parents[2] / "examples" / "loss_spike.py"
    done = subprocess.run([sys.executable, example, tmp_path / "example"], capture_output=True, text=True)
    page = (example.parents[1] / "docs" / "runs.md").read_text()
    assert "https://spam.example/offers" in done.stdout and "Run second: unseen" in done.stdout, done.stderr
    before, after = map(float, re.findall(r"[\d.]+(?= times)", done.stdout))
    assert before > 2 and after < 1.3
    assert re.sub(r"[\d.]+ times", "", done.stdout) in re.sub(r"[\d.]+ times", "", page)


@pytest.mark.parametrize("erase", [False, True])
def test_resuming_from_weights_that_saw_a_removed_document_warns(store, prov, erase):
    cas.plan(store, "v1", run="r", **PACKED)
    document, first = next((n, step) for n, step in first_steps(dict(ranks(store, "r", 1))).items() if step == 4)
    cas.pin(store, "v1", run="r", step=2, weights=f"sha256:{2:064x}")
    cas.remove(store, "url", url(document), reason="asked", erase=erase)
    assert cas.plan(store, "v1", run="clean", resume=("r", first - 1)).warnings == []
    printed = prov("plan", "v1", "--run", "late", "--resume", "r", first, json=False)
    assert "The last clean step is 3, and clean weights are pinned at step 2" in printed
    assert "last clean step is 3" in cas.plan(store, "v1", run="later", resume=("late", first + 1)).warnings[0]
