"""Token exports, read back by the loaders that train on them."""

import json
import shutil
from pathlib import Path

import pytest
from blake3 import blake3
from samples import page, prose, robots, write_jsonl, write_warc
from tokenizer_samples import EOS, byte_tokenizer, token_texts, word_tokenizer

import cas
from cas.core import deliveries, refs
from cas.delivery import shard_entries
from cas.delivery.tokenizing import load_encoder
from cas.query import places
from cas.query.places import token_ranges


@pytest.mark.filterwarnings("ignore")
def test_megatron_and_datatrove_read_the_tokens_in_both_widths(store, corpus):
    indexed = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    from datatrove.utils.dataset import DatatroveFolderDataset

    for eos_id, width in ((65_535, 2), (65_536, 4)):
        given = {"tokenizer": byte_tokenizer(f"{width}.json", eos_id), "eos": EOS, "jobs": 1}
        expected = [[*row["text"].encode(), eos_id] for row in corpus]
        done = cas.export(store, "v1", f"m{width}", format="megatron", shard_size=25, **given)
        assert [Path(name).suffix for name in done.files] == [".bin", ".idx"] * 3
        loaded = [indexed.IndexedDataset(name.removesuffix(".bin")) for name in done.files[::2]]
        assert [each[n].tolist() for each in loaded for n in range(len(each))] == expected
        assert done.tokens == {"unique": sum(map(len, expected)), "repeated": 0}
        builder = indexed.IndexedDatasetBuilder("theirs.bin", dtype=loaded[0].index.dtype)
        for tokens in expected[:25]:
            builder.add_document(tokens, [len(tokens)])
        builder.finalize("theirs.idx")
        assert Path("theirs.idx").read_bytes() == Path(done.files[1]).read_bytes()
        assert Path(done.files[0]).stat().st_size == width * sum(map(len, expected[:25]))

        done = cas.export(store, "v1", f"n{width}", format="nanotron", **given)
        samples = DatatroveFolderDataset(done.folder, seq_len=99, token_size=width, return_positions=True)
        flat, positions = [t for each in expected for t in each], [n for each in expected for n in range(len(each))]
        assert len(samples) == len(flat) // 100
        for number in range(len(samples)):
            sample, start = samples[number], 100 * number
            assert sample["input_ids"].tolist() == flat[start : start + 100]
            assert sample["positions"].tolist() == [min(n, at) for n, at in enumerate(positions[start : start + 100])]
        metadata = Path(done.files[0] + ".metadata").read_text().splitlines()
        assert metadata[:2] == [f"{Path.cwd()}/{width}.json|{width}", str(len(flat))]


def test_nanotron_has_a_folder_for_each_split(store, corpus, options):
    done = cas.export(store, "v1", "out", split={"validation": 0.2}, **options("nanotron"))
    assert [Path(name).parent.name for name in done.files] == ["train", "train", "validation", "validation"]
    assert cas.check_export("out").ok
    assert len(cas.blame(store, done.files[2]).documents) == done.splits["validation"]


def encoded(tokenizer, text):
    (tokens,) = load_encoder(tokenizer, EOS).encode([text])
    return memoryview(tokens).cast("H").tolist()


def test_settings_in_the_tokenizer_file_take_no_effect(tmp_path):
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "x"}
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    adding = {"type": "BertProcessing", "sep": [EOS, 256], "cls": [EOS, 256]}
    path = byte_tokenizer(tmp_path / "t.json", padding=padding, truncation=truncation, post_processor=adding)
    for text in ("", f"one {EOS} twö"):
        assert encoded(path, text) == [*text.encode(), 256]


@pytest.mark.parametrize(
    "model",
    [
        {"type": "WordLevel", "vocab": {"?": 0, EOS: 1, "a": 2}, "unk_token": "?"},
        {"type": "Unigram", "vocab": [["?", 0.0], [EOS, 0.0], ["a", -1.0]], "unk_id": 0},
    ],
)
def test_a_model_that_knows_the_end_token_does_not_find_it_in_a_text(tmp_path, model):
    assert encoded(word_tokenizer(tmp_path / "t.json", model), f"a {EOS} a") == [2, 0, 2, 1]


def test_what_is_wrong_is_named_before_any_work(store, corpus, prov):
    path, head = byte_tokenizer("t.json"), store.view().head
    Path("bad.json").write_text("[1]")

    def refusal(*arguments, status=2, snapshot="v1"):
        return prov("export", snapshot, "-o", "out", *arguments, status=status)["error"]

    assert "give --tokenizer" in refusal("--format", "megatron")
    assert f"such as '{EOS}'" in refusal("--format", "megatron", "--tokenizer", path)
    assert "has no token '</s>'" in refusal("--format", "nanotron", "--tokenizer", path, "--eos", "</s>")
    assert "is not a tokenizer" in refusal("--format", "nanotron", "--tokenizer", "bad.json", "--eos", EOS)
    assert "--format megatron or nanotron" in refusal("--tokenizer", path)
    assert store.view().head == head
    cas.add(store, write_warc("w.warc.gz", [robots("https://web.example"), page("https://web.example/1")]))
    cas.add(store, write_jsonl("c.jsonl", [{"messages": [{"role": "user", "content": prose(1)}]}]), license="MIT")
    cas.snapshot(store, "v2", policy="raw")
    error = refusal("--format", "megatron", "--tokenizer", path, "--eos", EOS, status=1, snapshot="v2")
    assert "2 documents" in error and "(text/html)" in error and "x-chat" in error and not Path("out").exists()


def test_the_manifest_signs_the_tokenizer_the_order_and_the_lengths(store, corpus, options):
    done = cas.export(store, "v1", "out", shuffle=3, **options("megatron"))
    manifest = cas.check_export("out").manifest
    assert manifest["tokenizer"]["digest"] == f"blake3:{blake3(Path('bytes.json').read_bytes()).hexdigest()}"
    assert manifest["orders"]["train"]["seed"] == 3 and manifest["shards"][0]["tokens"] == done.tokens["unique"]
    block = Path(".prov/objects", manifest["shards"][0]["lengths"][0])
    assert block.stat().st_size < 4 * 60 + 16 and cas.verify(store).ok
    block.write_bytes(block.read_bytes()[:-1] + b"\1")
    assert not cas.verify(store).ok


def check_blame(store, files, rows):
    """Both directions, against what the files hold."""
    urls, view, ranges = {row["text"]: row["url"] for row in rows}, store.view(), {}
    for file, start, end, text in token_texts(files):
        for tokens in ((start, start + 1), (end - 1, end), (start, end)):
            (found,) = cas.blame(store, file, tokens).documents
            assert (found.url, found.start, found.end) == (urls[text], start, end)
        ranges.setdefault(found.id, set()).add((file, start, end))
    for identity, expected in ranges.items():
        found = token_ranges(view, view.by_digest(identity, "id").popitem()[1])
        assert {(each["file"], each["start"], each["end"]) for each in found} == expected
    return len(ranges)


@pytest.mark.parametrize("more", [{}, {"shuffle": 1, "split": {"test": 0.2}}])
def test_blame_is_exact_in_both_directions(store, corpus, options, more, monkeypatch):
    for module in (deliveries, places, shard_entries):
        monkeypatch.setattr(module, "BLOCK", 4)
    for row in corpus[:6] + corpus[24:26] + corpus[-1:]:
        cas.remove(store, "url", row["url"], reason="asked")
    done = cas.export(store, "v1", "out", shard_size=25, **more, **options("megatron"))
    assert check_blame(store, done.files, corpus) == 51
    held = [(start, end) for _, start, end, _ in token_texts(done.files[:1])]
    across = cas.blame(store, done.files[0], (held[2][1] - 1, held[11][0] + 1)).documents
    assert [(each.start, each.end) for each in across] == held[2:12]


def test_an_erased_document_keeps_its_place(store, corpus, options, prov):
    done = cas.export(store, "v1", "out", shuffle=1, **options("nanotron"))
    before = prov("blame", done.files[0])["documents"]
    cas.remove(store, "url", before[5]["url"], reason="asked", erase=True)
    cas.remove(store, "url", before[6]["url"], reason="asked")
    cas.gc(store)
    after = prov("blame", done.files[0])["documents"]
    assert after[5] == before[5] | dict.fromkeys(("url", "source", "license")) | {"erased": True, "reasons": ["erased"]}
    assert after[6] == before[6] | {"reasons": ["removed"]} and after[7:] == before[7:]
    assert "[erased]" in prov("blame", done.files[0], "--tokens", before[5]["start"], json=False)
    assert cas.verify(store).ok


def test_a_file_is_known_wherever_it_lies(store, corpus, options, prov):
    done = cas.export(store, "v1", "out", **options("megatron"))
    cas.export(store, "v1", "other", shuffle=1, **options("megatron"))
    shutil.copy(file := done.files[0], "renamed.bin")
    expected = prov("blame", file, "--tokens", "0:1,000")
    assert [each["source"] for each in expected["documents"]] == ["books"] * 4
    for given in (["renamed.bin"], [done.files[1]], [file[:-4]], [Path(file).name, "--export", done.id]):
        assert prov("blame", *given, "--tokens", ":1000") == expected
    for tokens in ("5:5", "9:3", "-1:4", "0:99999999", "a:b", "1:2:3", ""):
        prov("blame", file, f"--tokens={tokens}", status=2)
    Path(file).write_bytes(Path(file).read_bytes()[2:])
    assert "has changed" in prov("blame", file, status=2)["error"]
    assert "no file" in prov("blame", "absent.bin", status=2)["error"]


def test_blame_survives_a_join_that_numbers_segments_anew(store, options, tmp_path):
    rows = [{"url": f"https://a.example/{n}", "text": prose(n, 24)} for n in range(30)]
    cas.push(store, tmp_path / "remote")
    cas.clone(tmp_path / "remote", tmp_path / "second")
    second = cas.Store(tmp_path / "second")
    cas.add(store, write_jsonl("a.jsonl", rows[:10]), license="MIT")
    cas.push(store, tmp_path / "remote")
    cas.add(second, write_jsonl("b.jsonl", rows[10:20]), license="MIT")
    cas.add(second, write_jsonl("c.jsonl", rows[20:]), license="MIT")
    cas.snapshot(second, "v1", policy="raw")
    done = cas.export(second, "v1", "out", shuffle=1, shard_size=7, **options("megatron"))
    cas.export(second, "v1", "plain", shard_size=7)
    first = second.view().roots[0]
    cas.pull(second, tmp_path / "remote")
    cas.push(second, tmp_path / "remote")
    cas.pull(store, tmp_path / "remote")
    assert store.view().numbers[first] == 1 and cas.verify(store).ok
    assert check_blame(store, done.files, rows) == check_blame(second, done.files, rows) == 20
    again = cas.export(store, "v1", "again", shard_size=7)
    assert [Path(name).read_bytes() for name in again.files] == [
        p.read_bytes() for p in sorted(Path("plain").glob("train*"))
    ]


def test_tokens_in_s3(store, corpus, options, bucket):
    given = options("megatron") | {"shuffle": 1, "shard_size": 25, "jobs": 2}
    with pytest.warns(UserWarning):
        done = cas.export(store, "v1", bucket.url, **given)
        (first, *_) = cas.blame(store, done.files[2], "0:5").documents
        cas.remove(store, "url", first.url, reason="asked")
        assert cas.export(store, "v1", bucket.url, refresh=True).rewritten == done.files[2:4]
    cas.export(store, "v1", "disk", **given)
    checked = cas.check_export(bucket.url)
    assert checked.ok and checked.manifest["blake3"] == json.loads(Path("disk/manifest.json").read_text())["blake3"]


@pytest.mark.parametrize("change", [{"slots": ("train", 0, 61)}, {"documents": 59}, {"lengths": []}])
def test_verify_refuses_a_signed_entry_that_does_not_add_up(store, corpus, options, change):
    done = cas.export(store, "v1", "out", **options("megatron"))
    with store.transaction() as transaction:
        entry = transaction[refs.EXPORT / done.id]
        transaction.set_ref(refs.EXPORT / "forged", entry | {"shards": [entry["shards"][0] | change]})
        transaction.commit("export", "A wrong entry")
    (problem,) = cas.verify(store).problems
    assert "export/forged" in problem.message
