"""`blame --run --step`: the documents in one step of a run."""

from collections import defaultdict
from dataclasses import dataclass

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.delivery.blame import BlamedDocument, blamed_documents
from cas.delivery.integers import plain_int
from cas.query.exposure import line_of, refreshed_after
from cas.query.history import deliveries_to_runs, pins_of
from cas.query.places import Place
from cas.query.progress import Progress
from cas.query.schedule import Entry, FileNumbering, Schedule
from cas.store.store import Store, outliving_erasures
from cas.store.view import View


@dataclass
class StepDocument(BlamedDocument):
    """In a reader's run `file` is empty, and the range is in the run's stream."""

    sequences: list[int]  # the rows of the global batch that hold it; the ranks share them in order
    tokens: int  # in this step
    certain: bool  # a record shows that it was handed out, or left out


@dataclass
class BlamedStep:
    run: str  # the one that took the step, which may be a run that was resumed
    step: int
    read: int | None  # that run's last step on record
    documents: list[StepDocument]
    withheld: list[StepDocument]  # planned for the step, and left out by the readers


def _run_that_took(view: View, run: str, step: int) -> str:
    if refs.PLAN / run not in view.refs:
        if not (pins_of(view, run) or run in dict(deliveries_to_runs(view))):
            raise InputError(f"there is no run {run!r}: `prov plan` or `prov pin` records one")
        raise RefusedError(
            f"the order in which the run {run} read is not on record. For Megatron, run `prov pin SNAPSHOT --run {run}"
            " --megatron-cache DIR --batch-size N`; otherwise train with `prov plan` and RunReader"
        )
    last = Schedule(view, view[refs.PLAN / run]).steps.stop - 1
    if type(step) is not int or not 1 <= step <= last:
        raise InputError(f"the run {run} has no step {step!r}: give one from 1 to {last:,}")
    return next(name for name, until in line_of(view, run) if until is None or step <= until)


def _places(view: View, schedule: Schedule, entries: list[Entry]) -> list[Place]:
    numbering, numbers = schedule.numbering, [entry.document for entry in entries]
    if not isinstance(numbering, FileNumbering):
        return [Place(at, "", *entry[1:]) for at, entry in zip(numbering.addresses(numbers), entries, strict=True)]
    folders = {name: view.note(view[refs.EXPORT / name]["note"]).get("folder") for name in schedule.plan["exports"]}
    ordered = sorted(set(numbers))  # so that each block of lengths is read once
    places = {
        number: place._replace(file="/".join(filter(None, (folders.get(export), place.file))))
        for number, (export, place) in zip(ordered, numbering.places(ordered), strict=True)
    }
    return [places[number] for number in numbers]


@outliving_erasures
def blame_step(store: Store, run: str, step: int) -> BlamedStep:
    """The documents that all ranks together were given in a step, in order. Steps count from 1."""
    view, step = store.view(), plain_int(step)
    progress = Progress(view, _run_that_took(view, run, step))
    schedule = progress.schedule
    batch, length = schedule.sequences(step), schedule.length
    last_sure = refreshed_after(view, progress)
    sure = last_sure is None or step <= last_sure
    entries = list(schedule.entries(batch))
    parts = defaultdict[tuple[bool, Place], list[tuple[int, int, bool]]](list)
    for entry, place in zip(entries, _places(view, schedule, entries), strict=True):
        holding = schedule.holding(entry)
        for sequence in range(max(holding.start, batch.start), min(holding.stop, batch.stop)):
            fate = progress.fate(entry.document, sequence)
            left_out = fate == "withheld" or (fate == "unread" and entry.document in progress.withheld)
            tokens = min(entry.end, (sequence + 1) * length) - max(entry.start, sequence * length)
            parts[left_out, place].append((sequence - batch.start, tokens, sure and fate in ("given", "withheld")))
    blamed = BlamedStep(progress.run, step, progress.read, [], [])
    for (key, held), document in zip(parts.items(), blamed_documents(view, (place for _, place in parts)), strict=True):
        rows, sizes, known = zip(*held, strict=True)
        found = StepDocument(**vars(document), sequences=sorted(set(rows)), tokens=sum(sizes), certain=all(known))
        (blamed.withheld if key[0] else blamed.documents).append(found)
    return blamed
