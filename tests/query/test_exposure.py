import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from clones import assert_sound, clone
from runs import PACKED, assert_blame_matches, exposure, first_steps, ranks, save, url, words, write_corpus
from samples import write_jsonl

import cas
from cas.core import refs


@pytest.fixture
def record(store):
    write_corpus(store)
    cas.plan(store, "v1", run="r", **PACKED)
    batches = dict(ranks(store, "r", 2))
    for step in (0, 5, 10, 15):
        save(store, step)
    return batches


def at_step(record, wanted):
    return next(n for n, step in first_steps(record).items() if step == wanted and words(n) > 4)


def test_weights_are_clean_only_before_the_first_step(store, record):
    for document, step in islice(first_steps(record).items(), 0, None, 5):
        assert exposure(store, document) == ("seen", step, min(15, (step - 1) // 5 * 5))


def test_a_copy_counts_even_once_it_is_erased(store, record):
    original = at_step(record, 7)
    copy = {"url": url(500), "text": " ".join([f"word-number-{original}"] * words(original))}
    cas.add(store, write_jsonl("copy.jsonl", [copy]), license="MIT", assume_allowed=True)
    assert exposure(store, 500) == ("seen", 7, 5) and cas.lineage(store, url(500)).exposure[0]["first_step"] == 7
    cas.remove(store, "url", url(original), reason="asked", erase=True)
    assert exposure(store, 500) == ("possible", 7, 5) and exposure(store, original) == ("seen", 7, 5)


def test_weights_are_never_clean_where_the_order_is_unknown(store, record, prov):
    cas.export(store, "v1", "out", run="exported")
    for run in ("pinned", "exported"):
        save(store, 1, run)
    next(iter(cas.Reader(store, "v1", run="r")))
    assert {exposure(store, at_step(record, 12), run) for run in ("pinned", "exported", "r")} == {
        ("unknown", None, None)
    }
    assert "none of its weights are known to be clean" in prov("find", "--url", url(1), json=False)
    assert "1 rank, 1 row read" in prov("log", "--run", "r", json=False)


def test_every_answer_states_it(store, record, prov):
    options = {"format": "megatron", "tokenizer": "tokenizer.json", "eos": "</s>", "jobs": 1}
    cas.export(store, "v1", "out", **options)
    page, said = url(at_step(record, 7)), "Run r first saw it at step 7. The last clean weights are of step 5."
    found = prov("find", "--url", page)
    (place,) = found["tokens"]
    assert [each.url for each in cas.blame(store, place["file"], (place["start"], place["end"])).documents] == [page]
    tokens = f"Tokens {place['start']}:{place['end']} of"
    for command in (("find", "--url", page), ("log", page), ("remove", "--url", page, "--reason", "x", "--dry-run")):
        assert all(prov(*command)[key] == found[key] for key in ("tokens", "exposure"))
        assert said in (text := prov(*command, json=False)) and tokens in text
    receipt = cas.remove(store, "url", page, reason="asked", erase=True).receipt
    assert cas.verify_receipt(Path(receipt.signed).read_bytes())["exposure"] == found["exposure"]
    prov("report", "summary", "--run", "r", "-o", "summary.md")
    for path in (receipt.page, "summary.md"):
        assert said in (text := Path(path).read_text().replace("\\", "")) and tokens in text
        assert place["file"] not in text
    for command in (("find", "--url", page), ("log", page)):
        assert all(prov(*command)[key] == found[key] for key in ("tokens", "exposure"))
    logged = prov("log", "--run", "r")
    assert (logged["exposure"], logged["read"]) == (found["exposure"][0], len(record))
    assert [each["step"] for each in logged["steps"]] == [0, 5, 10, 15]


def test_other_weights_for_a_step_are_refused(store, record):
    assert not save(store, 5).changed and cas.run_data(store, "r").fields["weights"] is None
    with pytest.raises(cas.RefusedError, match="--resume r STEP"):
        cas.pin(store, "v1", run="r", step=5, weights="sha256:" + "a" * 64)
    assert cas.pin(store, "v1", run="r", step=5, weights="sha256:" + "a" * 64, amend=True).changed
    assert cas.pin(store, "v1", run="r", step=6).step_weights is None
    (found,) = cas.find(store, "url", url(at_step(record, 7))).exposure
    assert (found["last_clean_step"], found["last_clean_weights"]) == (5, "sha256:" + "a" * 64)


def test_a_running_job_and_its_record_survive_a_join_an_erasure_and_gc(store, tmp_path):
    remote = tmp_path / "remote"
    cas.push(store, remote)
    other = clone(remote, tmp_path / "other")
    write_corpus(other, range(300, 310), None)
    write_corpus(store)
    for run in ("whole", "r"):
        cas.plan(store, "v1", run=run, **PACKED)
    whole, steps, rows = dict(ranks(store, "whole", 1)), ranks(store, "r", 2), iter(cas.Reader(store, "v1", run="rows"))
    record, gone, read = dict(islice(steps, 5)), at_step(whole, 12), [next(rows)["url"]]
    save(store, 5)
    cas.remove(other, "url", url(gone), reason="asked", erase=True)
    cas.push(other)
    assert cas.pull(store, jobs=1).joined  # which numbers this clone's segments anew
    record |= steps
    assert first_steps(record) == {n: step for n, step in first_steps(whole).items() if n != gone}
    assert read + [row["url"] for row in rows] == [url(n) for n in range(1, 121) if n != gone]
    save(store, 15)
    cas.gc(store)
    cas.push(store)
    cas.pull(other, jobs=1)
    assert_sound(store, other)
    for each in (store, other):
        assert_blame_matches(each, "r", dict(islice(record.items(), 15)))
        assert exposure(each, gone) == ("unseen", None, 15) and exposure(each, at_step(whole, 7)) == ("seen", 7, 5)


def test_two_clones_that_pin_one_step_join(store, record, tmp_path):
    cas.push(store, tmp_path / "remote")
    other = clone(tmp_path / "remote", tmp_path / "other")
    save(store, 18)
    cas.pin(other, "v1", run="r", step=18)
    cas.push(other)
    assert cas.pull(store, jobs=1).joined and cas.run_data(store, "r").steps[-1]["weights"]
    assert_sound(store)
    cas.push(store)
    cas.pull(other, jobs=1)
    for each, seed in ((store, 1), (other, 2)):
        cas.plan(each, "v1", run="twice", seed=seed, **PACKED)
    cas.push(other)
    with pytest.raises(cas.RefusedError, match="both sides made a plan"):
        cas.pull(store, jobs=1)


def test_a_wide_request_names_the_doubt_that_an_earlier_erasure_leaves(store, record):
    cas.remove(store, "url", url(at_step(record, 2)), reason="asked", erase=True)
    later = next(n for n, step in first_steps(record).items() if step > 11 and n > 12)
    (page,), (prefix,) = (cas.find(store, kind, url(later)).exposure for kind in ("url", "prefix"))
    assert page["erased_step"] is None and prefix == page | {"erased_step": 2}


@pytest.mark.parametrize("fault", ["steps", "tokens", "documents", "resumes"])
def test_verify_refuses_a_plan_that_does_not_add_up(store, record, fault):
    with store.transaction() as transaction:
        plan = transaction[refs.PLAN / "r"]
        stream = plan["streams"]["train"]
        changes = {
            "steps": {"streams": {"train": stream | {"steps": 999}}},
            "tokens": {"streams": {"train": stream | {"stretches": [[stream["stretches"][0][0], 9999]]}}},
            "documents": {"documents": plan["documents"][:1]},
            "resumes": {"resumes": "absent"},
        }
        transaction.set_ref(refs.PLAN / "wrong", plan | changes[fault])
        transaction.commit("plan", "A plan that prov would not make")
    (problem,) = cas.verify(store, jobs=1).problems
    assert "plan/wrong" in problem.message


def test_the_checklist_fails_only_a_run_that_was_given_a_removed_document(store, record, prov):
    cas.plan(store, "v1", run="later", **PACKED)
    steps = ranks(store, "later", 1)
    next(steps)
    cas.remove(store, "url", url(at_step(record, 7)), reason="asked")
    list(steps)
    said = {run: prov("report", "checklist", "--run", run, json=False) for run in ("r", "later")}
    assert "Withdrawals are honoured: fail" in said["r"] and "now removed at step 7" in said["r"]
    assert "Withdrawals are honoured: pass" in said["later"]


def test_steps_and_ranks_may_be_numpy_integers(store, record, prov):
    three, zero = np.int64(3), np.int32(0)
    batch = next(iter(cas.RunReader(store, "r", rank=zero, world_size=np.int64(1), after_step=three)))
    assert batch["labels"].tolist() == record[4] and save(store, three).step == 3
    assert cas.blame_step(store, "r", three) == cas.blame_step(store, "r", 3)
    cas.plan(store, "v1", run="next", resume=("r", three))
    said = prov("find", "--url", url(1), json=False)
    assert "Exported" not in said and "of v1 for the run r\n" in said and "of v1 for the run next\n" in said


@pytest.mark.parametrize(
    ("vocab", "eos", "why"),
    [
        ({"</s>": 0, "the": 1}, "</s>", "is not a tokenizer"),
        ({"</s>": 0, "<unk>": 1}, "<unk>", "ordinary text yields"),
        ({".": 0, "<unk>": 1}, ".", "ordinary text yields"),
        ({"</s>": 0, "<unk>": 2**31}, "</s>", "ids are below"),
    ],
)
def test_a_tokenizer_that_would_blur_the_documents_is_refused(store, vocab, eos, why):
    write_corpus(store, range(1, 3))
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "<unk>"}
    Path("tokenizer.json").write_text(json.dumps({"model": model, "pre_tokenizer": {"type": "Whitespace"}}))
    with pytest.raises(cas.InputError, match=why):
        cas.export(store, "v1", "out", format="megatron", tokenizer="tokenizer.json", eos=eos)
    with pytest.raises(cas.InputError, match=why):
        cas.plan(store, "v1", run="r", **PACKED | {"eos": eos})
