"""The entry point: finds commands without importing the library, and turns errors into messages and exit codes."""

import difflib
import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from cas.core.errors import ProvError

from .common import json_option, say, to_json

# Each command is the attribute of its own name in a module of this package.
SECTIONS = {
    "Start": {"init": "start", "demo": "demo"},
    "Record": {"add": "add", "fetch": "fetch", "source": "sources", "grant": "sources", "recheck": "fetch"},
    "Clean": {"run": "run", "review": "review", "link": "review", "import-step": "external"},
    "Experiment": {"dataset": "datasets", "annotate": "datasets", "revert": "datasets"},
    "Inspect": {
        "status": "inspect",
        "log": "log",
        "show": "inspect",
        "cat": "inspect",
        "ls": "ls",
        "find": "find",
        "query": "query",
    },
    "Train": {
        "snapshot": "training",
        "diff": "training",
        "check": "training",
        "plan": "runs",
        "pin": "runs",
        "export": "training",
        "blame": "blame",
    },
    "Take out": {
        "remove": "removal",
        "restore": "removal",
        "rules": "removal",
        "case": "case",
        "receipt": "removal",
        "hold": "removal",
        "gc": "removal",
    },
    "Prove": {
        "verify": "verify",
        "prove": "proofs",
        "checkpoint": "proofs",
        "checker": "proofs",
        "report": "report",
        "events": "events",
    },
    "Share": {"clone": "remotes", "push": "remotes", "pull": "remotes", "serve": "serve", "token": "serve"},
    "Clusters": {"work": "cluster", "sign-in": "cluster"},
    "Settings": {"key": "keys", "trust": "start", "purpose": "sources", "crawlers": "sources"},
}
_MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_DISCARDED = "interrupted; what was not committed is discarded"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f".{_MODULES[cmd_name]}", __package__), cmd_name.replace("-", "_")
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            close = difflib.get_close_matches(args[0], _MODULES, 1)
            ctx.fail(f"there is no command {args[0]!r}" + (f": did you mean {close[0]}?" if close else ""))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # which click would turn into the status of a failed check
            return _PIPE_CLOSED

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl([(f"{name:11}", each.get_short_help_str(90)) for name, each in commands if each])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="prov-cas", prog_name="prov")
@json_option
def prov() -> None:
    """Git for the provenance of AI training data.

    \b
    prov init && prov add crawl.warc.gz && prov run extract pii
    prov snapshot v1 && prov export v1 -o shards

    `prov COMMAND --help` has examples.

    \b
    Completion in bash: eval "$(_PROV_COMPLETE=bash_source prov)"
    """


def _fail(arguments: list[str], message: str, code: int, details: dict[str, object] | None = None) -> int:
    with suppress(OSError):  # the output itself may be what failed
        say(f"error: {message}".split("\n"), err=True)
        if "--json" in arguments:
            print(to_json({"ok": False, "error": message, **(details or {})}))
    return code


def execute(arguments: list[str]) -> int:
    """Run one command and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", err=True)
            status = prov.main(arguments, "prov", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message(), file=sys.stderr)
        return error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"\nSee `{context.command_path} --help`." if context else ""
        return _fail(arguments, error.format_message() + hint, error.exit_code)
    except ProvError as error:
        return _fail(arguments, str(error), error.exit_code, error.details)
    except (click.Abort, KeyboardInterrupt):
        return _fail(arguments, _DISCARDED, _INTERRUPTED)
    except BrokenPipeError:
        return _PIPE_CLOSED
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = (
            "nothing that was committed is lost; free some space or fix the permissions, then run the command again"
        )
        return _fail(arguments, f"{place}{error.strerror or error} ({remedy})", 1)
    return status if isinstance(status, int) else 0


def _interrupt(*_: object) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C ends the clean-up, which is as safe as any kill
    raise KeyboardInterrupt


def _unraisable(caught: "sys.UnraisableHookArgs") -> None:
    """End the command on a Ctrl-C that lands in a finaliser, where Python would print it and carry on."""
    if isinstance(caught.exc_value, KeyboardInterrupt):
        os._exit(_fail([], _DISCARDED, _INTERRUPTED))
    sys.__unraisablehook__(caught)


def _guarded(arguments: list[str]) -> int:
    """Turn any other exception, which is a fault of prov's, into a message."""
    try:
        return execute(arguments)
    except (Exception, KeyboardInterrupt) as error:
        if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:  # native code may wrap it in an error of its own
            return _fail(arguments, _DISCARDED, _INTERRUPTED)
        if os.environ.get("PROV_TRACEBACK"):
            raise
        message = (
            f"unexpected {type(error).__name__}: {str(error)[:200]}\nIf the store is damaged, `prov verify` names the"
            " place. Otherwise prov is at fault: PROV_TRACEBACK=1 shows where."
        )
        return _fail(arguments, message, 1)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes once more at exit


def main() -> NoReturn:
    gc.set_threshold(50_000)  # imports and records make many objects and few cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers are the parallelism
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a shell's background job
        signal.signal(signal.SIGINT, _interrupt)
    sys.unraisablehook = _unraisable
    status = _guarded(sys.argv[1:])
    if signal.signal(signal.SIGINT, signal.SIG_IGN) == signal.SIG_DFL and status:
        status = _INTERRUPTED
    _flush()
    gc.freeze()  # leaves every object out of the collection that Python makes as it exits
    sys.exit(status)
