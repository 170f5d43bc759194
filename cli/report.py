"""`prov report`."""

import sys
from typing import Any

import click

import cas

from . import common

_KINDS = ("summary", "eu", "datasheet", "dta", "ab2013", "checklist", "answers")
_ACTIONS = ("save", "versions", "erase", "publish", "published", "changes")


@common.command()
@click.argument("kind", type=click.Choice(_KINDS, case_sensitive=False), metavar="KIND")
@click.argument("snapshots", metavar="[SNAPSHOT]...", nargs=-1)
@click.option("--run", "runs", multiple=True, metavar="ID", help="Cover what this run was delivered. May be repeated.")
@click.option("-o", "--output", metavar="FILE", help="Write .md, .html or .json; or .csv for the top domains.")
@click.option("--answers", metavar="FILE", help="What only you can say, from `prov report answers`.")
@click.option("--draft", is_flag=True, help="Mark blank answers instead of failing.")
@click.option("--sme/--no-sme", default=None, help="For eu: list the top 5% of domains, and at most 1,000.")
@click.option("--model", metavar="NAME", help="Use this model's saved answers, runs and snapshots.")
@click.option("--clean", is_flag=True, help="The form to publish: no ids, internal names, notes or marks.")
@click.option("--annex/--no-annex", default=None, help="For eu: the copyright annex.  [default: unless it is clean]")
@click.option("--publish", is_flag=True, help="Sign a copy of the model's clean report as published.")
@click.option("--published", type=int, metavar="N", help="Write that published version again.")
@click.option("--changes", is_flag=True, help="List what has changed since the last published version.")
@click.option("--save", is_flag=True, help="For answers: sign --answers FILE as the model's next version.")
@click.option("--versions", is_flag=True, help="For answers: list the model's versions.")
@click.option("--erase", type=int, metavar="N", help="For answers: destroy that version for good.")
@click.option("-y", "--yes", is_flag=True, help="Erase without asking.")
def report(kind: str, snapshots: tuple[str, ...], output: str | None, yes: bool, **options: Any) -> None:
    """Write the EU summary, a datasheet or another report.

    \b
    summary    what is in the data, with charts: to read before a run
    eu         the AI Act's public summary of training content
    datasheet  Datasheets for Datasets
    dta        the Data & Trust Alliance's provenance metadata
    ab2013     California's training data documentation
    checklist  ten governance checks, with evidence
    answers    an answers file for eu, datasheet, dta and ab2013: blank, or a model's

    \b
    prov report summary v1 -o summary.html
    prov report answers -o answers.toml
    prov report eu --run run-7 --answers answers.toml -o eu.html
    prov report answers --model example-1b --answers answers.toml --save
    prov report eu --model example-1b --publish -o eu.html
    """
    from cas.reports.rendering import format_of

    given = {name: value for name in _ACTIONS if (value := options.pop(name)) is not None and value is not False}
    action, model, store = next(iter(given), None), options["model"], cas.Store()
    if len(given) > 1 or (action and (not model or (kind == "answers") != (action in _ACTIONS[:3]))):
        raise click.UsageError(
            "with --model, answers takes one of --save, --versions and --erase, and a report one of --publish,"
            " --published and --changes"
        )
    if action == "save":
        chosen = {"runs": options["runs"], "snapshots": snapshots, "sme": options["sme"]}
        common.emit(cas.save_answers(store, model, options["answers"], **chosen), _version_line)
    elif action and (snapshots or options["runs"] or options["answers"] or options["sme"] is not None):
        raise click.UsageError(
            f"--{action} goes by what is saved for the model: `prov report answers --save` changes that"
        )
    elif action == "versions":
        versions = cas.answer_versions(store, model)
        common.emit({"versions": versions}, lambda _: list(map(_version_line, versions)) or "No answers are saved.")
    elif action == "erase":
        common.confirm_erasure(f"Erase version {given[action]}, and what was published from it?", yes)
        common.emit(cas.erase_answers(store, model, given[action]), _version_line)
    elif action == "changes":
        changes = cas.report_changes(store, kind, model)
        common.emit({"changes": changes}, lambda _: list(map(_change_line, changes)) or "Nothing has changed.")
    elif kind == "answers":
        _draft_answers(cas.draft_answers(store, model), output)
    else:
        if output is not None:
            format_of(output)
        if action == "publish":
            given[action] = cas.publish_report(store, kind, model, annex=bool(options["annex"])).number
            common.say(f"Version {given[action]} is on record as published.", err=True)
        made = cas.published_report(store, kind, model, given[action]) if action else None
        _write(made or cas.report(store, kind, snapshots, **options), output)


def _version_line(version: "cas.results.AnswerVersion") -> str:
    state = "erased" if version.erased else f"{common.count(len(version.changed), 'change')}"
    covers = ", ".join([*version.runs, *version.snapshots])
    return f"Version {version.number}  {version.time[:10]}  {version.by}  {covers}  {state}"


def _change_line(change: "cas.results.ReportChange") -> str:
    return f"{change.section}, {change.label}: {change.before or '(none)'} -> {change.after or '(none)'}"


def _write(made: "cas.results.Report", output: str | None) -> None:
    if output is not None:
        made.write(output)
        common.say([*made.notes, f"Wrote {output}"], err=True)
    if common.wants_json():
        sys.stdout.write(made.json())
    elif output is None:
        sys.stdout.write(made.markdown())


def _draft_answers(toml: str, output: str | None) -> None:
    from cas.store.output_files import write_output

    if output is not None:
        write_output(output, toml.encode())
    common.emit({"file": output, "toml": toml}, lambda _: f"Wrote {output}" if output else toml.split("\n")[:-1])
