"""Hands documents to a step in workers, and gathers what it answers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from cas.core.errors import DamagedError, RemoteError, ReplacedError
from cas.core.records import StepOrigin
from cas.core.sets import Members
from cas.parallel.isolation import SEVERAL, Lost, Result, Watch, Work, supervise
from cas.parallel.pool import Progress
from cas.steps.engine.base import BatchStep, Document, Drop, Keep, Step, SurveyingStep
from cas.steps.engine.outputs import ComparingStep, Outputs, OutputWriter, Parent
from cas.steps.engine.tasks import Pass, Task, as_document, describe, normalize_outcome
from cas.store.erased_meanwhile import Unread, despite_erasures
from cas.store.staging import Workspace

_BATCH_BYTES, _OF_A_DOCUMENT = 256 << 10, 500  # the second is about what one weighs beside its body


def apply_step(step: Step, work: Pass, progress: Progress | None) -> Outputs:
    outputs, done = Outputs(), 0
    for part in _outputs(step, work):
        outputs.update(part)
        done += len(part.inputs & work.fresh)
        if progress:
            progress(done, len(work.fresh))
    outputs.segments.sort(key=lambda each: each.parents[0])  # so the order does not depend on timing
    return outputs


def _outputs(step: Step, work: Pass) -> Iterator[Outputs]:
    if not work.fresh:
        return
    work.view.folder.require_bodies()
    if isinstance(step, ComparingStep):
        yield from step.over(work)
        return
    if isinstance(step, SurveyingStep):
        counts = Counter[bytes]()
        for counted in _supervised(partial(_survey, step), work.fresh & work.personal, step, work):
            counts.update(() if isinstance(counted, Lost) else counted)
        step.counts = counts
    apply = partial(_apply, work.workspace, step, work.step)
    for done in _supervised(apply, work.fresh, step, work):
        yield Outputs.lost([done.at], step.seconds) if isinstance(done, Lost) else done


def _supervised(function: Work[Result], members: Members, step: Step, work: Pass) -> Iterator[Result | Lost]:
    trying = partial(_trying, function)
    return despite_erasures(work.view, members, lambda some: supervise(trying, work.tasks(some), step, work.jobs))


def _trying(function: Work[Result], task: Task, some: Members, watch: Watch) -> Result | Unread:
    try:
        return function(task, some, watch)
    except DamagedError as error:
        return Unread(some, error)


def _survey(step: SurveyingStep, task: Task, some: Members, watch: Watch) -> Counter[bytes]:
    counts = Counter[bytes]()
    for at, entry, segment in task.entries(some):
        watch.begin(at)
        try:
            counts.update(step.survey(task.document(at, entry, segment)))
        except (ReplacedError, RemoteError):
            raise
        except Exception:  # the step itself then fails on it, and it is counted there
            continue
    return counts


def _batches(
    task: Task, some: Members, watch: Watch, outputs: Outputs
) -> Iterator[tuple[list[Parent], list[Document]]]:
    parents, documents, room = list[Parent](), list[Document](), _BATCH_BYTES
    personal, licensed = task.personal, task.licensed
    for at, entry, segment in task.entries(some):
        watch.begin(at)
        try:
            documents.append(document := as_document(segment, entry, at in personal, at in licensed))
        except (DamagedError, RemoteError):
            raise
        except Exception as error:
            outputs.fail(at, describe(error))
            continue
        parents.append((at, entry))
        if (room := room - len(document.body) - _OF_A_DOCUMENT) < 0:
            yield parents, documents
            parents, documents, room = [], [], _BATCH_BYTES
    yield parents, documents


def _arguments(step: Step, documents: list[Document], watch: Watch) -> Iterable[tuple[Any, ...]]:
    """If measuring them together fails, each goes without, so that only the one at fault fails."""
    if isinstance(step, BatchStep) and not watch.singly:
        watch.begin(SEVERAL)
        with suppress(Exception):
            return list(zip(documents, step.measure(documents), strict=True))
    return zip(documents)


def _apply(workspace: Workspace, step: Step, described: StepOrigin, task: Task, some: Members, watch: Watch) -> Outputs:
    call: Callable[..., Keep | Drop] = step.__call__
    with OutputWriter(workspace, described) as writer:
        for parents, documents in _batches(task, some, watch, writer.outputs):
            for parent, given in zip(parents, _arguments(step, documents, watch), strict=True):
                watch.begin(parent[0])
                try:
                    body = given[0].body  # the step may assign to it
                    outcome = normalize_outcome(call(*given), body)
                except (DamagedError, RemoteError):
                    raise
                except (Exception, SystemExit) as error:
                    writer.outputs.fail(parent[0], describe(error))
                else:
                    writer.take((parent,), outcome, body)
        watch.stop()  # writing the segment does not count towards a document's time limit
    return writer.outputs
