"""`prov case`."""

from collections.abc import Iterator
from pathlib import Path

import click

import cas

from . import common
from .common import count, emit
from .find import unsearched_lines

_VALUES_SHOWN = 20


def _task_line(task: "cas.results.Task", case: "cas.results.Case") -> str:
    to_do = {
        "erasure": f"Erase {count(task.documents, 'record')}"
        + (f" once the hold {', '.join(case.held)} ends" if case.held else f": prov case {case.rule} --finish"),
        "leftovers": "Clear erased text from leftover files: let running commands end, then run prov gc",
        "export": f"Refresh the export of {task.snapshot} in {task.where}",
        "remote": f"Push to {task.where}",
        "inputs": "Delete the documents from the input files and from backups",
        "reply": f"Send the reply: prov case {case.rule} --reply reply.html",
    }[task.kind]
    declared = f" (declared by {task.declared_by})" if task.declared_by else ""
    return f"  [{'x' if task.done else ' '}] {task.task:19}  {to_do}{declared}"


def _case_lines(case: "cas.results.Case") -> Iterator[str]:
    state = "lifted" if case.lifted else "erases" if case.erase else "withholds"
    yield f"Takedown {case.rule}, by {case.kind}, {state}: {count(case.documents)}, {count(case.records, 'record')}"
    facts = {"Asked by": case.requester, "Received": case.received, "Reference": case.reference, "Reason": case.reason}
    yield from (f"{label + ':':11}{value}" for label, value in facts.items() if value)
    for each in case.values[:_VALUES_SHOWN]:
        yield f"  {each.value or '[erased]'}: {count(each.documents)}{', lifted' * each.lifted}"
    if len(case.values) > _VALUES_SHOWN:
        yield f"  and {len(case.values) - _VALUES_SHOWN:,} more, which --json lists"
    yield from unsearched_lines(case.without_subject)
    if case.runs:
        yield f"Runs: {', '.join(case.runs)}"
    for event in case.events:
        what = f"{count(event.values, 'value')} lifted" if event.values else event.event
        yield f"{event.time[:10]}  {what} by {event.by}" + (f": {event.reason}" if event.reason else "")
    yield from (_task_line(task, case) for task in case.tasks)
    if case.erase and case.requester:
        yield f"Who asked is still stored. Once you have replied, to erase that too: prov case {case.rule} --forget"


def _write_reply(made: "cas.results.Reply", output: str) -> None:
    from cas.store.output_files import write_output

    forms = {".html": made.html.encode(), ".txt": made.text.encode(), ".cose": made.signed}
    if (suffix := Path(output).suffix.lower()) not in forms:
        raise cas.InputError(f"{output}: the extension picks the format, so use .html, .txt or .cose")
    write_output(output, forms[suffix])
    emit({"file": output, "content": made.content}, lambda _: f"Wrote {output}")


@common.command()
@click.argument("rule", required=False)
@click.option("--reply", metavar="FILE", help="Write the reply to send, as .html, .txt or signed .cose.")
@click.option("--names", is_flag=True, help="With --reply: name the runs, models and snapshots.")
@click.option("--done", metavar="TASK", help="Declare that a task is done.")
@click.option("--not-done", metavar="TASK", help="Take that back.")
@click.option("--finish", is_flag=True, help="Destroy what waited for a hold that has ended.")
@click.option("--forget", is_flag=True, help="Erase who asked and why. The rule stands.")
@click.option("--organisation", metavar="NAME", help="Set whom all replies come from, with --contact.")
@click.option("--contact", metavar="TEXT", help="How to reach the organisation.")
@click.option("-y", "--yes", is_flag=True, help="Erase without asking.")
def case(
    rule: str | None,
    reply: str | None,
    names: bool,
    done: str | None,
    not_done: str | None,
    finish: bool,
    forget: bool,
    organisation: str | None,
    contact: str | None,
    yes: bool,
) -> None:
    """Show a takedown and what remains to do, or write its reply.

    \b
    prov case 3f2a9c
    prov case --organisation "Example Ltd" --contact legal@example.org
    prov case 3f2a9c --reply reply.html
    prov case 3f2a9c --done reply
    """
    store, sender = cas.Store(), organisation is not None or contact is not None
    if sum(map(bool, (reply, done, not_done, finish, forget, sender))) > 1 or bool(rule) == sender:
        raise click.UsageError("give a rule's id and at most one action, or else --organisation and --contact")
    if names and not reply:
        raise click.UsageError("--names goes with --reply")
    if not rule:
        emit(cas.organisation(store, organisation, contact), lambda _: f"Replies come from {organisation}, {contact}")
    elif reply:
        _write_reply(cas.reply(store, rule, names=names), reply)
    elif task := done or not_done:
        emit(cas.mark_task(store, rule, task, done=bool(done)), _case_lines)
    elif finish:
        waiting = cas.case(store, rule).awaiting_erasure
        common.confirm_erasure(f"Destroy up to {count(waiting, 'record')}?", yes)
        emit(cas.finish_erasure(store, rule, records=waiting), _case_lines)
    elif forget:
        common.confirm_erasure("Erase who asked and why?", yes)
        emit(cas.forget_requester(store, rule), _case_lines)
    else:
        emit(cas.case(store, rule), _case_lines)
