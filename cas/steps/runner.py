"""`run`: apply steps to the members of a dataset that pass the gate, and account for every one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from pyroaring import BitMap

from cas.core.encoding import Object
from cas.core.errors import DamagedError, ProvError
from cas.core.sets import Members, by_segment
from cas.rights.gate import been_through, decide, next_step, personal, rejected
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.stand_ins import membership
from cas.steps.base import Document, Drop, Keep, Step
from cas.steps.functions import StepLike, load_step
from cas.steps.isolation import Watch, supervise
from cas.steps.outputs import (
    Outputs,
    OutputWriter,
    StepResult,
    as_document,
    commit_outputs,
    open_to_steps,
    step_id,
    step_object,
)
from cas.store.pool import Jobs, Mapper, Progress, mapper_for
from cas.store.segment import MAX_BLOCK, Entry, Segment
from cas.store.staging import Workspace
from cas.store.store import Store
from cas.store.view import Part, View, members_of, read_parts

_LARGEST_INPUT = MAX_BLOCK // 4  # a step holds a document whole


@dataclass
class Ran:
    steps: list[StepResult]
    next: str | None


class _Task(NamedTuple):
    parts: list[Part]
    personal: Members
    licensed: Members

    def documents(self, some: Members) -> Iterator[tuple[int, Entry, Segment]]:
        chosen = dict(by_segment(some))
        return read_parts(part._replace(positions=chosen.get(part.number, BitMap())) for part in self.parts)

    def document(self, at: int, entry: Entry, segment: Segment) -> Document:
        return as_document(segment, entry, personal=at in self.personal, licensed=at in self.licensed)


def run(
    store: Store,
    steps: StepLike | Sequence[StepLike],
    *,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    dataset: str = "main",
    purpose: str = DEFAULT_PURPOSE,
    message: str | None = None,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Ran:
    """Run steps in order, one commit each. `parameters` gives keyword arguments for the steps named by strings."""
    chosen = steps if isinstance(steps, Sequence) and not isinstance(steps, str) else [steps]
    loaded = [load_step(each, (parameters or {}).get(each) if isinstance(each, str) else None) for each in chosen]
    _promote_stand_ins(store, dataset, purpose)
    results = []
    for step in loaded:
        view = store.writable_view()
        described = step_object(step.name, step.version, dict(step.parameters), dataset)
        outputs, done = Outputs(), 0
        with store.staging() as folder:
            total, parts = _outputs(view, step, described, Workspace(folder, view.secret), purpose, mapper_for(jobs))
            for part in parts:
                outputs.update(part)
                done += len(part.inputs)
                if progress:
                    progress(done, total)
            with store.transaction() as transaction:
                results.append(
                    commit_outputs(transaction, described, outputs, purpose=purpose, message=message, jobs=jobs)
                )
    view = store.view()
    return Ran(results, next_step(view, decide(view, view.dataset(dataset), purpose=purpose).admitted, purpose))


def _promote_stand_ins(store: Store, dataset: str, purpose: str) -> None:
    if membership(store.writable_view(), dataset, purpose).stand_ins:
        with store.transaction() as transaction:
            now = membership(transaction, dataset, purpose)
            now.record(transaction)
            transaction.change_set("dataset", dataset, add=now.stand_ins, remove=now.replaced)
            transaction.commit("run", f"Let {len(now.stand_ins):,} duplicates take the place of lost survivors")


def _outputs(
    view: View, step: Step, described: Object, workspace: Workspace, purpose: str, mapper: Mapper
) -> tuple[int, Iterator[Outputs]]:
    decision = decide(view, view.dataset(described["dataset"]), purpose=purpose)
    readable = view.found("format", *step.reads)
    usable = (open_to_steps(decision) & readable) - rejected(view)
    settled = usable & been_through(view, step.name, step_id(described).hex())
    fresh, marked = usable - settled, personal(view)
    if not fresh:
        return 0, iter(())
    view.folder.require_bodies()
    step.prepare()
    if over := getattr(step, "over", None):
        return len(fresh), over(view, fresh, settled, workspace, described, mapper)

    def tasks(members: Members) -> Iterator[_Task]:
        for parts in view.parts(members):
            some = members_of(parts)
            yield _Task(parts, some & marked, some & decision.licensed)

    if hasattr(step, "survey"):
        counts = Counter[bytes]()
        for counted in mapper(partial(_survey, step), tasks(fresh & marked)):
            counts.update(counted)
        step.counts = counts  # type: ignore[attr-defined]
    return len(fresh), mapper(partial(_apply, workspace, step, described), tasks(fresh))


def _survey(step: Any, task: _Task) -> Counter[bytes]:
    def count(some: Members, watch: Watch) -> Counter[bytes]:
        counts = Counter[bytes]()
        for at, entry, segment in task.documents(some):
            document = task.document(at, entry, segment)
            watch.begin(at)
            try:
                counts.update(step.survey(document))
            except Exception:  # the step itself then fails on it, and it is counted there
                continue
        watch.stop()
        return counts

    return sum(supervise(count, members_of(task.parts), step.seconds, []), Counter[bytes]())


def _apply(workspace: Workspace, step: Step, described: Object, task: _Task) -> Outputs:
    def attempt(some: Members, watch: Watch) -> Outputs:
        with OutputWriter(workspace, described) as writer:
            for at, entry, segment in task.documents(some):
                watch.begin(at)
                try:
                    if entry.record["size"] > _LARGEST_INPUT:
                        raise ProvError(f"larger than the {_LARGEST_INPUT >> 20} MiB that a step is given")
                    outcome = _outcome(step, task.document(at, entry, segment))
                except DamagedError:
                    raise
                except (Exception, SystemExit) as error:
                    writer.outputs.fail(at, _describe(error))
                    continue
                try:
                    if isinstance(outcome, Drop):
                        writer.drop((at, entry), outcome)
                    else:
                        writer.keep([(at, entry)], outcome)
                except (TypeError, ValueError, AttributeError) as error:  # the step's values; a full disk is not
                    writer.outputs.fail(at, _describe(error))
            watch.stop()
        return writer.outputs

    step.prepare()
    outputs, casualties = Outputs(), list[int]()
    for part in supervise(attempt, members_of(task.parts), step.seconds, casualties):
        outputs.update(part)
    for at in casualties:
        outputs.fail(at, f"crashed, or stalled for {step.seconds:g} s")
    return outputs


def _describe(error: BaseException) -> str:
    return (str(error) if isinstance(error, ProvError) else f"{type(error).__name__}: {error}")[:300]


def _outcome(step: Step, document: Document) -> Keep | Drop:
    """The step's answer, with `text` set exactly when a new record is due."""
    outcome = step(document)
    if isinstance(outcome, Drop):
        return outcome
    if outcome.text == []:
        return Drop("no_text")
    if outcome.text is None and outcome.metadata is not None:
        return replace(outcome, text=document.text)
    if outcome.metadata is None and isinstance(outcome.text, str) and outcome.text.encode() == document.body:
        return replace(outcome, text=None)
    return outcome
