"""Running a step so that a document that crashes or stalls it costs only that document."""

import mmap
import select
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, takewhile
from typing import Any, NamedTuple, Protocol, TypeVar

from cas.core.sets import Members
from cas.parallel.pool import Jobs, Worker, WorkerDiedError, processes

Result = TypeVar("Result")
Job = tuple[Any, Members]  # a task, and those of its documents that are to be done
_Attempt = tuple[Any, Members, bool]  # a job, and whether to take its documents singly
Work = Callable[[Any, Members, "Watch"], Result]

_SLACK = 0.05  # seconds
SEVERAL = -2  # in place of an address: the worker is on several documents at once


class Supervised(Protocol):
    seconds: float  # a document that takes longer has stalled

    def prepare(self) -> None:
        """Called before workers fork."""


class Watch:
    """Tells the supervisor which document a worker is on, and sets a timer that kills the worker if it stalls."""

    _armed: float  # when the timer was last set
    singly = False  # a worker died on several of this job's documents, so they are to be taken one at a time

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._shared = memoryview(mmap.mmap(-1, 8)).cast("q")
        self._rest()

    def begin(self, address: int) -> None:
        self._shared[0] = address
        if (now := time.monotonic()) - self._armed > _SLACK:  # spares a system call for each short document
            self._armed = now
            signal.setitimer(signal.ITIMER_REAL, self._seconds + _SLACK)

    def _rest(self) -> None:
        self._shared[0] = -1
        self._armed = float("-inf")

    def stop(self) -> None:
        self._rest()
        signal.setitimer(signal.ITIMER_REAL, 0)

    @property
    def culprit(self) -> int | None:
        return None if self._shared[0] == -1 else self._shared[0]


class Lost(NamedTuple):
    """The document that a worker was on when it died."""

    at: int
    task: Any


def supervise(work: Work[Result], tasks: Iterable[Job], step: Supervised, jobs: Jobs) -> Iterator[Result | Lost]:
    """Call `work` on each task and its documents in child processes, and yield the results in any order.

    If a child dies, the documents before the culprit and those after it are done again; if it was on several,
    they all are, one at a time. Children serve many tasks, since a step compiles patterns and loads models as it first
    needs them.
    """
    if callable(jobs):
        return chain.from_iterable(jobs(partial(_remotely, work, step), tasks))
    return _locally(work, iter(tasks), step, processes(jobs))


def _remotely(work: Work[Result], step: Supervised, job: Job) -> list[Result | Lost]:
    return list(_locally(work, iter([job]), step, 1))


def _locally(work: Work[Result], tasks: Iterator[Job], step: Supervised, jobs: int) -> Iterator[Result | Lost]:
    def serve(watch: Watch, job: _Attempt) -> Result:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # a handler could not interrupt native code
        task, some, watch.singly = job
        result = work(task, some, watch)
        watch.stop()
        return result

    step.prepare()
    watches: dict[Worker, Watch] = {}
    busy: dict[Worker, _Attempt] = {}
    again: list[_Attempt] = []
    fresh = ((task, some, False) for task, some in tasks)
    try:
        while True:
            while len(busy) < jobs and (job := again.pop() if again else next(fresh, None)):
                worker = next((each for each in watches if each not in busy), None)
                if worker is None:
                    watch = Watch(step.seconds)
                    worker = Worker(partial(serve, watch), watches)
                    watches[worker] = watch
                busy[worker] = job
                worker.send(job)
            if not busy:
                return
            for worker in select.select(list(busy), [], [])[0]:
                (task, some, singly), (result, error) = busy.pop(worker), worker.receive()
                culprit = watches[worker].culprit
                if isinstance(error, WorkerDiedError) and culprit is not None:
                    del watches[worker]
                    worker.stop()
                    if culprit == SEVERAL:
                        again.append((task, some, True))
                        continue
                    before = Members(takewhile(culprit.__gt__, some))
                    again += ((task, half, singly) for half in (some - before - Members([culprit]), before) if half)
                    yield Lost(culprit, task)
                elif error:
                    raise error
                else:
                    yield result
    finally:
        for worker in watches:
            worker.stop()
