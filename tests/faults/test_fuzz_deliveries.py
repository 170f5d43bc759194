"""The readers of what lies beside token files, on seeded damage: a clear refusal, or the right documents."""

import io
import json
import random
import warnings
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from faults.forging import HOSTILE, mutated, spoiled
from faults.rig import SEED, Scene, count
from megatron_caches import write_cache
from samples import texts, write_jsonl
from tokenizer_samples import EOS, byte_tokenizer

import cas

TOKENS = "tokens/train-00000-of-00001.bin"
PLAIN = [each for each in HOSTILE if isinstance(each, int | float | str | list | dict | None)]


@pytest.fixture
def exported(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    store, tokenizer = cas.init(), {"tokenizer": byte_tokenizer("bytes.json"), "eos": EOS}
    cas.add(store, write_jsonl("rows.jsonl", texts(5)), license="MIT", assume_allowed=True, jobs=1)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    cas.export(store, "v1", "tokens", format="megatron", jobs=1, **tokenizer)
    write_cache("cache", TOKENS, 256)
    cas.plan(store, "v1", run="planned", batch_size=2, sequence_length=256, seed=3, jobs=1, **tokenizer)
    return store


def damaged(path, chooser):
    """Its bytes with noise or, as often, a file of the right syntax with a wrong value."""
    data = path.read_bytes()
    if chooser.random() < 0.5 and path.suffix in (".txt", ".json"):
        with suppress(ValueError, TypeError):
            return json.dumps(spoiled(json.loads(data), chooser, PLAIN)).encode()
    if chooser.random() < 0.5 and path.suffix == ".npy":
        values, file = np.load(path).astype(chooser.choice(["i1", "i4", "i8", "u8", ">i8", "f8", "?"])), io.BytesIO()
        values.flat[chooser.randrange(values.size)] += np.array(chooser.choice([1, -1, 99, 2**62])).astype(values.dtype)
        np.save(file, chooser.choice([values, values, values, values[:0], values[1:], values[0], values.T, [values]]))
        return file.getvalue()
    return mutated(data, chooser)


def trials(paths, times, read):
    """What `read` gives with one of the files damaged, each time that it does not refuse."""
    chooser, found, refused = random.Random(SEED), [], 0
    for number in range(times):
        sound = (path := chooser.choice(paths)).read_bytes()
        path.write_bytes(damaged(path, chooser))
        try:
            with warnings.catch_warnings(action="ignore"):
                found.append((path.name, read(number)))
        except cas.ProvError:
            refused += 1
        path.write_bytes(sound)
    assert refused > times / 20
    return found


def test_a_damaged_index_cache_is_refused_or_gives_the_same_steps(exported):
    def steps(number):
        cas.pin(exported, "v1", run=f"run-{number}", megatron_cache="cache", batch_size=2)
        return [[each.id for each in cas.blame_step(exported, f"run-{number}", step).documents] for step in (1, 2, 5)]

    sound = steps("sound")
    assert [each for each in trials(sorted(Path("cache").iterdir()), count(120, 4000), steps) if each[1] != sound] == []


def test_a_damaged_token_file_index_or_manifest_never_misplaces_a_document(exported):
    def places(number):
        return cas.blame(exported, TOKENS.replace(".bin", [".bin", ".idx", ""][number % 3]), "100:2000").documents

    sound, paths = places(0), [Path(TOKENS), Path(TOKENS).with_suffix(".idx"), Path("tokens/manifest.json")]
    assert [name for name, found in trials(paths, count(120, 4000), places) if found != sound] == []


@pytest.mark.filterwarnings("ignore:give Megatron")
def test_a_refresh_never_signs_a_damaged_file(exported, tmp_path):
    cas.remove(exported, "url", "https://site1.example/doc/1", reason="asked")
    scene, chooser, outcomes = Scene(tmp_path), random.Random(SEED), Counter()
    paths = sorted(Path("tokens").iterdir())

    def refreshed():
        cas.export(cas.Store(), "v1", "tokens", refresh=True, jobs=1)
        return [path.read_bytes() for path in paths if path.name.startswith(("train", "tokenizer"))]

    sound = refreshed()
    for path in paths * count(1, 60):
        scene.restore()
        path.write_bytes(damaged(path, chooser))
        try:
            assert refreshed() == sound, path
            outcomes["refreshed"] += 1
        except cas.ProvError:
            outcomes["refused"] += 1
    assert outcomes["refused"] and outcomes["refreshed"]


def test_a_damaged_bookmark_is_refused_or_gives_the_same_progress(exported):
    list(islice(cas.RunReader(exported, "planned"), 3))

    def progress(_):
        return cas.blame_step(exported, "planned", 3), cas.blame_step(exported, "planned", 4)

    sound, paths = progress(0), sorted(exported.path.glob("reads/*/*"))
    assert [name for name, found in trials(paths, count(60, 2000), progress) if found != sound] == []
