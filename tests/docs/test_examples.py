"""Runs the examples of each page in order, in a fresh demo folder.

A comment on the line before a block, which readers do not see, changes what is done with it:

    <!-- not run: REASON -->          it is only parsed
    <!-- file: NAME -->               it is saved under that name
    <!-- needs: MODULE -->            without that module, the rest of the page is skipped
    <!-- start: beside the demo -->   it runs in the folder above

A `text` block is the output of the block before it, but for ids. A command that should fail says "# exits with N".
"""

import ast
import glob
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import click
import pytest

import cas
from prov_cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their blocks start a server or a benchmark.
PARSED_ONLY = {"faults.md", "format.md", "performance.md", "server.md"}
BLOCK = re.compile(r"^(?:<!-- ([a-z ]+): (.*?) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)

# What a reader would copy from earlier output.
PLACEHOLDERS = {
    "FINGERPRINT": lambda printed: cas.status(cas.Store()).key,
    "ID": lambda printed: next(shown.id for shown in cas.ls(cas.Store()) if shown.eligible),
    "HOLD": lambda printed: cas.list_holds(cas.Store())[-1].hold,
    "RULE": lambda printed: re.findall(r"prov case (\w+)", printed)[-1],
    "PUBLIC": lambda printed: re.findall(r"prov key add (\w+)", printed)[-1],
}


class Block(NamedTuple):
    mark: str
    value: str
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in BLOCK.findall(page.read_text())]


def commands(script):
    """Each command of a script, with the exit status that its line promises."""
    for line in script.replace("\\\n", " ").splitlines():
        status = re.search(r"# exits with (\d)", line)
        for command in re.sub(r"(^|\s)#.*", "", line).split("&&"):
            if command.strip():
                yield command.strip(), int(status[1]) if status else 0


def parse(arguments):
    """Raises unless the real command takes these arguments."""
    command, context = main.prov, None
    while True:
        context = click.Context(command, parent=context, **command.context_settings)
        if not isinstance(command, click.Group) or not arguments or arguments[0].startswith("-"):
            break
        _, command, arguments = command.resolve_command(context, arguments)
    given, surplus, _ = command.make_parser(context).parse_args(list(arguments))
    assert not surplus, f"{command.name} does not take {surplus}"
    for parameter in command.params:
        value = given.get(parameter.name)
        if isinstance(parameter.type, click.Choice) and isinstance(value, str) and not value.isupper():
            parameter.type.convert(value, parameter, context)


def prov_lines(script):
    for command, _ in commands(script):
        if found := re.search(r"""(?:^|bin/|--wrap +')prov ((?:"[^"]*"|[^|>])*)""", command):
            yield shlex.split(found[1].removesuffix("'") if "--wrap" in command else found[1])


class Shell:
    def __init__(self, capture):
        self.capture, self.printed = capture, ""

    def run(self, script):
        """Returns what the script printed."""
        start = len(self.printed)
        for command, expected in commands(script):
            command = re.sub(r"\b[A-Z]+\b", self.fill, command)
            status = self.execute(command)
            output = self.capture.readouterr()
            assert status == expected, f"{command}\n{output.out}{output.err}"
            self.printed += output.out
        return self.printed[start:]

    def fill(self, word):
        return PLACEHOLDERS[word[0]](self.printed) if word[0] in PLACEHOLDERS else word[0]

    def execute(self, command):
        program, *words = shlex.split(command)
        if program == "cd":
            os.chdir(*words)
            return 0
        if program == "prov":
            names = (glob.glob(word) if "*" in word and " " not in word else [word] for word in words)
            return main.execute([name for each in names for name in each])
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(command, shell=True, env=os.environ | {"PATH": path}).returncode


def without_ids(text):
    return re.sub(r"\b[0-9a-f]{12,}\b", "ID", text)


def runnable(page):
    return page.name not in PARSED_ONLY and any(block.mark != "not run" for block in blocks(page))


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    shell, names, output = Shell(capfd), {}, ""
    shell.run("prov demo && cd prov-demo")
    for block in blocks(page):
        assert block.mark in ("", "not run", "file", "needs", "start"), block
        if block.mark == "needs" and not find_spec(block.value):
            pytest.skip(f"the rest of {page.name} needs {block.value}")
        if block.mark == "start":
            os.chdir(tmp_path)
        if block.mark == "not run":
            continue
        if block.mark == "file":
            Path(block.value).write_text(block.text)
        elif block.language == "sh":
            output = shell.run(block.text)
        elif block.language == "python":
            exec(compile(block.text, page.name, "exec"), names)
        elif block.language == "text":
            assert without_ids(output) == without_ids(block.text)
        else:
            assert block.language == "sql", f"nothing checks this block: {block.text}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_in_blocks_and_in_sentences(page):
    inline = re.findall(r"`(prov [a-z-]+(?:\s[^`]+)?)`", BLOCK.sub("", page.read_text()))
    # A sentence may name an option without its value. A synopsis has brackets, and a format's name ends in a version.
    scripts = [re.sub(r" --?[a-z-]+$", lambda option: option[0] + " --help", line) for line in inline]
    scripts = [" ".join(line.split()) for line in scripts if not re.search(r"[\[|]|^prov \w+ \d$", line)]
    for block in blocks(page):
        if block.language == "python":
            used = (node for node in ast.walk(ast.parse(block.text)) if isinstance(node, ast.Attribute))
            assert {node.attr for node in used if ast.unparse(node.value) == "cas"} <= set(cas.__all__)
        elif block.language in ("", "sh"):
            scripts.append(block.text)
    for script in scripts:
        for arguments in prov_lines(script):
            parse(arguments)


@pytest.mark.parametrize("line", ["add x --licence MIT", "sauce list", "key list x", "export v1 --format csv"])
def test_a_wrong_example_would_be_noticed(line):
    with pytest.raises((click.UsageError, AssertionError)):
        parse(line.split())
