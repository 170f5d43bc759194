"""The local pool: an ordered, lazy, bounded parallel map over forked workers.

The standard library's pools take longer to import and start than a small job takes, and their workers outlive a
killed parent. Here a worker ends when its pipe closes.
"""

import gc
import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO, NoReturn, TypeVar

from cas.core.errors import InputError, ProvError

Task = TypeVar("Task")
Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
Jobs = int | Mapper | None  # a number of local processes (None: all cores), or another parallel map, such as Ray's
Progress = Callable[[int, int | None], None]  # called with the work done so far and the total, if known

_RARELY = 50_000  # allocations between collections; workers make many small objects and few cycles
_WORTH_SHARING = 5_000  # records
_PAUSE_WITHIN = 10  # seconds
_RESULTS_AHEAD = 4  # per worker; bounds memory when one task is slow


class WorkerDiedError(ProvError):
    """A worker ended without an answer."""


@contextmanager
def _io_paused() -> Iterator[None]:
    """Hold fsspec's I/O thread between two events. It serves S3 and HTTP, and closes connections at any time.

    A worker that was forked while that thread was inside OpenSSL would inherit a lock that nobody releases.
    """
    loop = getattr(sys.modules.get("fsspec.asyn"), "loop", [None])[0]
    paused, resumed, parent = threading.Event(), threading.Event(), os.getpid()

    def pause() -> None:
        paused.set()
        resumed.wait()

    try:
        if loop and loop.is_running():
            loop.call_soon_threadsafe(pause)
            paused.wait(_PAUSE_WITHIN)
        yield
    finally:
        if os.getpid() == parent:
            resumed.set()


class Worker:
    """A forked process that applies one function. The function is inherited, so it need not pickle."""

    ends: tuple[int, int]

    def __init__(self, function: Callable[[Any], Any], siblings: Iterable["Worker"] = ()) -> None:
        (task_out, task_in), (result_out, result_in) = os.pipe(), os.pipe()
        # Block Ctrl-C until the child ignores it, or the child would run its parent's clean-up code.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        self.pid = -1
        try:
            with _io_paused():
                self.pid = os.fork()
            if self.pid == 0:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if self.pid == 0:
            for descriptor in (task_in, result_out, *(end for other in siblings for end in other.ends)):
                os.close(descriptor)
            _serve(function, os.fdopen(task_out, "rb"), os.fdopen(result_in, "wb"))
        os.close(task_out)
        os.close(result_in)
        self.ends = task_in, result_out
        self._tasks, self._results = os.fdopen(task_in, "wb"), os.fdopen(result_out, "rb")

    def fileno(self) -> int:
        return self._results.fileno()

    def send(self, task: object) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death
            pickle.dump(task, self._tasks, pickle.HIGHEST_PROTOCOL)
            self._tasks.flush()

    def receive(self) -> tuple[Any, BaseException | None]:
        try:
            answer: tuple[Any, BaseException | None] = pickle.load(self._results)
        except (EOFError, pickle.UnpicklingError):
            return None, WorkerDiedError("a worker was killed, perhaps for lack of memory: retry with fewer --jobs")
        return answer

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        os.waitpid(self.pid, 0)
        with suppress(BrokenPipeError):
            self._tasks.close()
        self._results.close()


def _serve(function: Callable[[Any], Any], tasks: BinaryIO, results: BinaryIO) -> NoReturn:
    try:
        gc.freeze()  # spares inherited objects from collection, which would copy the parent's pages
        gc.set_threshold(_RARELY)
        sys.stdout = sys.stderr  # standard output belongs to the command's result
        while True:
            task = pickle.load(tasks)
            try:
                answer = pickle.dumps((function(task), None), pickle.HIGHEST_PROTOCOL)
            except Exception as error:
                import traceback  # slow to import, and seldom needed

                error.add_note(traceback.format_exc())
                answer = pickle.dumps((None, error))
            results.write(answer)
            results.flush()
    finally:
        os._exit(0)


def fork_map(function: Callable[[Task], Result], tasks: Iterable[Task], jobs: int) -> Iterator[Result]:
    remaining = iter(tasks)
    first = list(islice(remaining, jobs))
    if len(first) < 2:
        yield from map(function, chain(first, remaining))
        return
    workers: list[Worker] = []
    busy: dict[Worker, int] = {}
    finished: dict[int, tuple[Any, BaseException | None]] = {}
    numbered, wanted = enumerate(chain(first, remaining)), 0
    try:
        for _ in first:
            workers.append(Worker(function, workers))
        upcoming = next(numbered, None)
        while upcoming or busy or finished:
            for worker in workers:
                if upcoming and worker not in busy and upcoming[0] < wanted + _RESULTS_AHEAD * jobs:
                    busy[worker] = upcoming[0]
                    worker.send(upcoming[1])
                    upcoming = next(numbered, None)  # made while the workers are busy
            if wanted in finished:
                result, error = finished.pop(wanted)
                if error:
                    raise error
                wanted += 1
                yield result
            else:
                for worker in select.select(list(busy), [], [])[0]:
                    finished[busy.pop(worker)] = worker.receive()
                    if not upcoming:
                        worker.kill()  # it has no more tasks, and can end while the others still work
    finally:
        for worker in workers:
            worker.stop()


def mapper_for(jobs: Jobs, records: int | None = None) -> Mapper:
    """Give `records` for light work, which is done in this process when there are too few to be worth a fork."""
    if records is not None and records < _WORTH_SHARING:
        return partial(fork_map, jobs=1)
    if callable(jobs):
        return jobs
    return partial(fork_map, jobs=processes(jobs))


def processes(jobs: int | None) -> int:
    if jobs is None:
        if threading.current_thread() is not threading.main_thread():
            return 1  # a fork would copy locks that other threads hold
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if jobs < 1:
        raise InputError(f"--jobs is {jobs}: give 1 or more")
    return jobs
