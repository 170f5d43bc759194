"""No `-o` destroys a file that the user could not get back."""

import shutil
from pathlib import Path

import pytest
from samples import texts, write_jsonl

import cas

PROVE = ("prove", "v1", "--domain", "site1.example")
COMMANDS = {
    "a.proof": PROVE,
    "a.checkpoint": ("checkpoint",),
    "check.py": ("checker",),
    **{f"summary.{suffix}": ("report", "summary", "v1") for suffix in ("md", "html", "json")},
    "domains.csv": ("report", "eu", "v1", "--draft"),
    "answers.toml": ("report", "answers"),
    "source.toml": ("source", "draft", "rows"),
    "grant.toml": ("grant", "draft", "news"),
    "events.jsonl": ("events",),
    "records.parquet": ("ls",),
}


def fill(store):
    cas.add(store, write_jsonl("rows.jsonl", texts(3)), license="MIT", source="rows", jobs=1)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    return store


@pytest.fixture(autouse=True)
def filled(store):
    return fill(store)


def assert_spared(prov, command, name):
    before = Path(name).read_bytes()
    assert "choose another name" in prov(*command, "-o", name, status=1)["error"]
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", COMMANDS)
def test_an_unrelated_file_is_spared_and_an_empty_one_is_used(prov, name):
    Path(name).write_text('{"text": "my only copy"}\n')
    assert_spared(prov, COMMANDS[name], name)
    Path(name).write_text("")
    prov(*COMMANDS[name], "-o", name)
    assert Path(name).stat().st_size


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"records.parquet"}))
def test_a_script_can_write_to_the_same_path_again(store, prov, name):
    prov(*COMMANDS[name], "-o", name)
    Path(name).chmod(0o600)
    cas.pin(store, "v1", run="run-1")
    prov(*COMMANDS[name], "-o", name)
    assert Path(name).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["summary.md", "summary.html", "answers.toml", "source.toml", "check.py"])
def test_an_edited_file_is_spared(prov, name):
    prov(*COMMANDS[name], "-o", name)
    written = Path(name).read_text()
    for edited in (written.replace("\n", " # mine\n", 1), written + "# mine\n"):
        Path(name).write_text(edited)
        assert_spared(prov, COMMANDS[name], name)


def test_a_checkpoint_outlives_a_rollback_and_other_commands(store, prov):
    shutil.copytree(store.path, "backup")
    cas.pin(store, "v1", run="run-1")
    prov("checkpoint", "-o", "kept")
    for command in (PROVE, ("events",), ("checker",)):
        assert_spared(prov, command, "kept")
    shutil.rmtree(store.path)
    shutil.move("backup", store.path)
    shutil.rmtree(store.path.parents[1] / "home" / "seen")  # as for a reader who never saw the later head
    assert_spared(prov, ("checkpoint",), "kept")


def test_another_stores_evidence_is_spared(store, prov, tmp_path):
    other = fill(cas.init(tmp_path / "other"))
    cas.prove(other, "v1", "theirs.proof", domain="site1.example")
    cas.checkpoint(other, "theirs.checkpoint")
    assert_spared(prov, PROVE, "theirs.proof")
    assert_spared(prov, ("checkpoint",), "theirs.checkpoint")


def test_a_receipt_that_is_issued_again_leaves_the_first(store):
    removed = cas.remove(store, "domain", "site1.example", reason="letter", erase=True)
    again = [cas.receipt(store, removed.rule) for _ in range(2)]
    assert len({each.page for each in (removed.receipt, *again)}) == 3
    assert cas.verify_receipt(Path(removed.receipt.signed).read_bytes())["values"] == ["site1.example"]
