"""Blame and exposure against the batches that Megatron-Core's own datasets give."""

import json
import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from runs import EOS, assert_blame_matches, exposure, first_steps, number, save, url, words, write_corpus

import cas
from cas.query import schedule

BATCH, LENGTH = 8, 16


@pytest.fixture(scope="module")
def megatron(tmp_path_factory):
    """Builds a run's training set, and returns its batches: each sample's tokens, with its last label."""
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings(action="ignore"):
        builder = pytest.importorskip("megatron.core.datasets.blended_megatron_dataset_builder")
        from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)

    def batches(files, weights=None, samples=None, *, cache="cache", consumed=0, **options):
        config = GPTDatasetConfig(
            **{"random_seed": 7, "split": "100,0,0", **options},
            sequence_length=LENGTH,
            blend=([str(file).removesuffix(".bin") for file in files], weights),
            path_to_cache=cache,
            tokenizer=SimpleNamespace(eod=EOS, vocab_size=1001, unique_identifiers={"class": "Words"}),
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
            create_attention_mask=False,
            mid_level_dataset_surplus=0.2,
        )
        train = builder.BlendedMegatronDatasetBuilder(GPTDataset, [samples, 8, 0], lambda: True, config).build()[0]
        loader = torch.utils.data.DataLoader(train, BATCH, sampler=range(consumed, len(train)), drop_last=True)
        last = slice(-1, None) if config.add_extra_token_to_sequence else slice(0)
        rows = (torch.cat([batch["tokens"], batch["labels"][:, last]], 1).tolist() for batch in loader)
        return dict(enumerate(rows, 1 + consumed // BATCH))

    yield batches
    torch.distributed.destroy_process_group()


@pytest.fixture(autouse=True)
def corpus(store, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(schedule, "STRETCH", 50)
    write_corpus(store)


def export(store, folder="out", snapshot="v1", **options):
    options = {"format": "megatron", "tokenizer": "tokenizer.json", "eos": "</s>", "jobs": 1, **options}
    return [file for file in cas.export(store, snapshot, folder, **options).files if file.endswith(".bin")]


def pin(store, run="r", cache="cache", **options):
    return cas.pin(store, "v1", run=run, megatron_cache=cache, batch_size=BATCH, **options)


@pytest.mark.parametrize(
    ("shard_size", "options"),
    [
        (None, {}),
        (None, {"samples": 300, "split": "80,20,0"}),
        (None, {"add_extra_token_to_sequence": False}),
        (40, {}),
        (40, {"weights": [0.6, 0.3, 0.1], "samples": 250}),
    ],
)
def test_every_step_and_every_first_step_is_what_the_loader_gave(store, megatron, shard_size, options):
    cas.remove(store, "url", url(5), reason="before the export, so its slot is empty")
    record = megatron(export(store, shard_size=shard_size, shuffle=3), **options)
    assert pin(store).last_step == len(record)
    shutil.rmtree("cache")
    assert_blame_matches(store, "r", record)
    for each in cas.blame_step(store, "r", 2).documents:
        held = np.fromfile(each.file, "<u2")[each.start : each.end].tolist()
        assert held == [number(each)] * words(number(each)) + [EOS]
    for step in (4, 8, len(record)):
        save(store, step)
    first = first_steps(record)
    # A document's end token may come alone, and in an earlier step than its words.
    ends = {step: {number(each) for each in cas.blame_step(store, "r", step).documents} for step in record}
    for document in range(1, 120, 6):
        step = min((step for step in record if document in ends[step]), default=None)
        clean = max((each for each in (4, 8, len(record)) if step is None or each < step), default=None)
        assert exposure(store, document) == ("seen" if step else "unseen", step, clean)
        assert document not in first or step <= first[document]


def test_a_blend_of_two_snapshots_that_were_moved_and_renamed(store, megatron, prov):
    write_corpus(store, range(121, 181), "v2", where="length(url) > 0 AND regexp_matches(url, '/1[3-7].$')")
    for folder, name in (("a", "v1"), ("b", "v2")):
        (file,) = export(store, folder, name)
        for suffix in (".bin", ".idx"):
            Path(file).with_suffix(suffix).rename(folder + suffix)
    record = megatron(["a", "b"], [0.5, 0.5], 100)
    text = prov("pin", "v1", "--run", "r", "--megatron-cache", "cache", "--batch-size", BATCH, json=False)
    assert f"up to step {len(record)}" in text
    assert_blame_matches(store, "r", record)
    assert [each["name"] for each in prov("log", "--run", "r")["snapshots"]] == ["v1", "v2"]
    late = next(n for n, step in first_steps(record).items() if n > 120 and step == 3)
    assert exposure(store, late)[0] == "possible"  # nothing shows how far the run got
    assert url(late) in prov("blame", "--run", "r", "--step", 3, json=False)


def test_a_takedown_a_refresh_and_a_new_run_from_the_clean_weights(store, megatron, prov):
    files = export(store, shard_size=40, run="r")
    record = megatron(files)
    assert exposure(store, 1) == ("unknown", None, None)
    assert "not on record" in prov("blame", "--run", "r", "--step", 1, status=1)["error"]
    pin(store)
    for step in (3, 6, 9):
        save(store, step)
    gone = next(n for n in first_steps(record) if exposure(store, n)[1] == 5 and words(n) > 4)
    removed = prov("remove", "--url", url(gone), "--reason", "asked", "--erase", "--yes")
    (seen,), (place,) = removed["exposure"], removed["tokens"]
    assert (seen["run"], seen["first_step"], seen["last_clean_step"]) == ("r", 5, 3)
    assert set(np.fromfile(place["file"], "<u2")[place["start"] : place["end"] - 1]) == {gone}
    assert [each.erased for each in cas.blame_step(store, "r", 5).documents].count(True) == 1
    cas.export(store, "v1", "out", refresh=True, jobs=1)
    assert not pin(store).changed and exposure(store, gone) == ("seen", 5, 3)
    resumed = megatron(files, cache="new", consumed=3 * BATCH)
    with pytest.raises(cas.RefusedError, match="new run id"):
        pin(store, cache="new")
    pin(store, "next", "new", resume=("r", 3))
    assert_blame_matches(store, "next", {step: record[step] for step in (1, 2, 3)} | resumed)
    save(store, 12, "next")
    assert exposure(store, gone, "next") == ("unseen", None, 12)
    late = next(n for n in first_steps(record) if (exposure(store, n)[1] or 0) > 12)
    save(store, 12)  # of the first run, which may have been started again on the new files
    assert exposure(store, late) == ("possible", 10, 9)
    with pytest.warns(UserWarning, match="The last clean step is 4, and clean weights are pinned at step 3"):
        pin(store, "too-late", "new", resume=("r", 6))
    assert cas.verify(store, jobs=1).ok


def test_a_cache_from_before_a_refresh_is_not_certain(store, megatron):
    megatron(export(store))
    cas.remove(store, "url", url(3), reason="asked")
    with pytest.warns(UserWarning, match="give Megatron"):
        cas.export(store, "v1", "out", refresh=True, jobs=1)
    with pytest.warns(UserWarning, match="built before the export"):
        pin(store)
    save(store, 2)
    assert {each.certain for each in cas.blame_step(store, "r", 1).documents} == {False}


def test_a_cache_that_is_not_the_runs_own_is_refused(store, megatron):
    files = export(store, shard_size=60)
    head = store.folder.head()

    def refused(why, cache="cache", **options):
        with pytest.raises(cas.InputError, match=why):
            cas.pin(store, "v1", run="r", megatron_cache=cache, **{"batch_size": BATCH, **options})

    refused("data-cache-path")
    megatron(files, cache=None)
    refused("one of an export's several", files[0].removesuffix(".bin") + "/cache/GPTDataset_indices")
    record = megatron(files)
    (description,) = Path("cache").glob("*Blended*-train-description.txt")
    refused("batch-size", batch_size=None)
    refused("fewer than one batch", batch_size=9999)
    index = next(Path("cache").glob("*-train-document_index.npy"))
    kept = index.read_bytes()
    np.save(index, np.load(index)[::-1].copy())
    refused("another version")
    index.write_bytes(kept[:100])
    refused("cannot read")
    index.write_bytes(kept)
    megatron(files, random_seed=8)
    refused("2 training sets")
    Path("odd").mkdir()
    Path("odd/x-train-description.txt").write_text(json.dumps({"class": "BERTMaskedWordPieceDataset"}))
    refused("only a GPTDataset", "odd")
    assert store.folder.head() == head
    pin(store, cache=description)
    assert_blame_matches(store, "r", record)
