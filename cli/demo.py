"""`prov demo`."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator

import click

import cas

from . import common
from .main import execute


@contextlib.contextmanager
def _without_prov_dir() -> Iterator[None]:
    """The demo must not write to the user's real store."""
    chosen = os.environ.pop("PROV_DIR", None)
    try:
        yield
    finally:
        if chosen is not None:
            os.environ["PROV_DIR"] = chosen


@common.command()
@click.argument("folder", default="prov-demo")
def demo(folder: str) -> None:
    """Build an example store in a new folder, showing each command.

    It needs no network. Its key and its receipt go in PROV_HOME or ~/.config/prov.

    \b
    prov demo
    prov demo another-folder
    """
    from cas.ingest.demo import COMMANDS

    place = cas.demo(folder).parent.resolve()
    shown = sys.stderr if common.wants_json() else sys.stdout
    with contextlib.chdir(place), _without_prov_dir(), contextlib.redirect_stdout(shown):
        for comment, command in COMMANDS:
            common.say(["", *([f"# {comment}"] if comment else []), f"$ prov {command}"])
            if execute(shlex.split(command)):
                raise cas.ProvError(f"the demo stopped at `prov {command}`")
    result = {"folder": place, "commands": [f"prov {command}" for _, command in COMMANDS]}
    hints = [
        f"Now try: cd {shlex.quote(folder)} && prov ls && prov log --oneline",
        "Or in a browser, with the server extra: prov token create Me --role governance && prov serve",
    ]
    common.emit(result, lambda _: ["", *hints])
