"""A hub dataset's configs and splits."""

from pathlib import Path

import pytest
from samples import prose, write_jsonl

import cas

CONFIGS = """configs:
- config_name: en
  data_files:
  - {split: train, path: "en/a-*"}
  - {split: test_sft, path: [en/b.jsonl]}
- config_name: de
  data_dir: de
"""
FILES = ["en/a-0.jsonl", "en/b.jsonl", "de/train.jsonl", "de/dev.jsonl", "raw/dump.jsonl"]


def dataset(files, card=None):
    for name in files:
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(f"set/{name}", [{"id": name, "text": prose(name)}])
    if card is not None:
        Path("set/README.md").write_text(f"---\nlicense: mit\n{card}---\n")
        Path("set/set.py").write_text("import datasets\n")
    return "set"


def held(store):
    details = (cas.show(store, each.id).details for each in cas.ls(store))
    return {each["row"]: (each.get("config"), each.get("split")) for each in details}


@pytest.mark.parametrize("path", ["set", "set/**/*.*", "file://{}/set"])
def test_only_the_training_splits_that_the_card_lists_are_added(store, path):
    dataset(FILES, CONFIGS)
    added = cas.add(store, path.format(Path.cwd()))
    assert held(store) == {"en/a-0.jsonl": ("en", "train"), "de/train.jsonl": ("de", "train")}
    assert "'validation' (1 file) and 'test_sft' (1 file)" in added.notices[0]
    assert "'raw/dump.jsonl', 'set.py'" in added.notices[1]


def test_the_card_is_found_above_files_that_a_shell_names(store):
    dataset(FILES, CONFIGS)
    assert cas.add(store, ["set/en/a-0.jsonl", "set/en/b.jsonl"]).eligible == 1
    with pytest.raises(cas.InputError, match="--split test_sft"):
        cas.add(store, "set/en/b.jsonl")


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        (["--split", "test_sft"], ["en/b.jsonl"]),
        (["--config", "de"], ["de/train.jsonl"]),
        (["--config", "de", "--split", "train,validation"], ["de/dev.jsonl", "de/train.jsonl"]),
        (["--split", "all"], sorted(FILES[:4])),
    ],
)
def test_configs_and_splits_can_be_asked_for(store, prov, options, rows):
    prov("add", dataset(FILES, CONFIGS), *options)
    assert sorted(held(store)) == rows


def test_a_mistyped_name_is_refused(store):
    with pytest.raises(cas.InputError, match="no config 'fr'; choose from de, en"):
        cas.add(store, dataset(FILES, CONFIGS), configs="fr")


def test_a_file_that_one_config_holds_out_is_held_out(store):
    cas.add(store, dataset(FILES[:2], CONFIGS + "- {config_name: all, data_files: [{split: train, path: en/*}]}\n"))
    assert list(held(store)) == ["en/a-0.jsonl"]


@pytest.mark.parametrize("card", ["", None])
@pytest.mark.parametrize(
    "name", ["test.jsonl", "x_valid.jsonl", "val/0.jsonl", "data/test_gen-00000-of-00001.jsonl", "train/dev1.jsonl"]
)
def test_without_configs_names_tell_the_split(store, card, name):
    cas.add(store, dataset(["train.jsonl", "contest.jsonl", "testimony.jsonl", name], card))
    assert sorted(held(store)) == ["contest.jsonl", "testimony.jsonl", "train.jsonl"]


def test_folders_that_a_shell_names_tell_the_split(store):
    dataset(["train/0.jsonl", "dev/0.jsonl"])
    assert cas.add(store, ["set/dev", "set/train"]).added == 1


def test_a_lone_file_called_test_is_no_split(store):
    assert cas.add(store, dataset(["test.jsonl", "notes.jsonl"])).added == 2


def test_a_schedulers_tasks_leave_out_the_same(store):
    dataset(FILES, CONFIGS)
    for task in range(2):
        cas.work(store, "set", "spool", task=task, of=2)
    added = cas.sign_in(store, "spool")
    assert (added.added, len(added.notices)) == (2, 2)


def test_names_in_camel_case_and_topics_under_train(store):
    cas.add(
        store, dataset(["TestData.jsonl", "valset.jsonl", "MathEval.jsonl", "train/unit_test_generation.jsonl"], "")
    )
    assert list(held(store)) == ["train/unit_test_generation.jsonl"]
