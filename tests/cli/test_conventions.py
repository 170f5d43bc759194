"""What holds for every command, and for the program as a shell starts it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

import cas
from prov_cli import main

PROGRAM = str(Path(sys.executable).with_name("prov"))
# Enough to get past the parser, for the commands where a word for each required argument is not.
NEEDS = {
    "check": "v1",
    "find": "--domain a.example",
    "prove": "--domain a.example",
    "remove": "--domain a.example",
    "token create": "--role auditor",
    "trust": "--head",
}
WITHOUT_A_STORE = {"init", "demo", "checker", "key new"}


def every_command(group=main.prov, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield " ".join((*path, name)), command
        if isinstance(command, click.Group):
            yield from every_command(command, (*path, name))


COMMANDS = dict(every_command())


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_wrong_usage_gives_one_json_object(name, prov):
    assert any("--json" in parameter.opts for parameter in COMMANDS[name].params)
    result = prov(*name.split(), "--no-such-option", status=2)
    assert result["ok"] is False and "--no-such-option" in result["error"]


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in WITHOUT_A_STORE])
def test_a_failure_gives_one_json_object(name, capsys):
    arguments = [*name.split(), *NEEDS.get(name, "").split()]
    for parameter in COMMANDS[name].params:
        if parameter.required and parameter.opts[0] not in arguments:
            arguments += [parameter.opts[0], "word"] if isinstance(parameter, click.Option) else ["word"]
    assert main.execute([*arguments, "--json"]) in (1, 2)
    result = json.loads(capsys.readouterr().out)
    assert result["ok"] is False and result["error"]


def test_a_refusal_and_a_failed_check_exit_with_1(store, prov):
    assert prov("snapshot", "empty", status=1)["ok"] is False
    assert prov("verify", "--trust", "0" * 64, status=1)["problems"]


def test_json_may_come_before_the_command(store, capsys):
    assert main.execute(["--json", "status"]) == 0
    assert json.loads(capsys.readouterr().out)["documents"] == 0


def test_a_misspelt_command_gets_a_suggestion(prov):
    assert "did you mean status?" in prov("stauts", status=2)["error"]


@pytest.mark.parametrize("name", [name for name in COMMANDS if " " not in name])
def test_help_has_an_example(name, prov):
    examples = prov(name, "--help", json=False).splitlines()[1:]
    assert any(line.strip().startswith(f"prov {name}") for line in examples)


def test_help_is_grouped_and_imports_no_library_but_click():
    script = (
        "import sys; before = set(sys.modules); from prov_cli.main import execute; execute(['--help'])\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split(
        "\n"
    )
    assert set(lines[-2].split()) == {"cas", "click", "prov_cli"}
    assert {f"{title}:" for title in main.SECTIONS} <= set(lines)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("sn", "snapshot"), ("key ro", "rotate"), ("add --assu", "--assume-allowed"), ("export --format pa", "parquet")],
)
def test_completion(typed, offered):
    words = {"_PROV_COMPLETE": "bash_complete", "COMP_WORDS": f"prov {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert subprocess.check_output([PROGRAM], env=os.environ | words, text=True) == f"plain,{offered}\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_completion_script(shell):
    script = subprocess.check_output([PROGRAM], env=os.environ | {"_PROV_COMPLETE": f"{shell}_source"}, text=True)
    assert f"_PROV_COMPLETE={shell}_complete" in script


def test_the_demo_leaves_the_users_store_alone(store, prov, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()}

    monkeypatch.setenv("PROV_DIR", str(store.path))
    before = contents()
    folder = prov("demo")["folder"]
    assert contents() == before and os.environ["PROV_DIR"] == str(store.path)
    assert cas.verify(cas.Store(folder)).ok and cas.status(cas.Store(folder)).snapshots == ["v1", "v2"]
    assert "already exists" in prov("demo", status=1)["error"]
