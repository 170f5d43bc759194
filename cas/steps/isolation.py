"""Running a step so that a document that crashes or stalls it costs only that document."""

import mmap
import signal
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from cas.core.sets import Members
from cas.store.pool import Worker, WorkerDiedError

Result = TypeVar("Result")

_SLACK = 0.05  # seconds


class Watch:
    """Tells the supervisor which document is in hand, and has the system end the process if it takes too long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._shared = memoryview(mmap.mmap(-1, 8)).cast("q")
        self._armed = float("-inf")
        self.rest()

    def begin(self, address: int) -> None:
        self._shared[0] = address
        if (now := time.monotonic()) - self._armed > _SLACK:  # spares a system call for each short document
            self._armed = now
            signal.setitimer(signal.ITIMER_REAL, self._seconds + _SLACK)

    def rest(self) -> None:
        self._shared[0] = -1

    def stop(self) -> None:
        self.rest()
        signal.setitimer(signal.ITIMER_REAL, 0)

    @property
    def culprit(self) -> int | None:
        return None if self._shared[0] < 0 else self._shared[0]


def supervise(
    work: Callable[[Members, Watch], Result], members: Members, seconds: float, casualties: list[int]
) -> Iterator[Result]:
    """Do the work in a child process. If it dies, do the documents before the culprit and those after it anew."""
    waiting = [members]
    while waiting:
        some, watch = waiting.pop(), Watch(seconds)

        def attempt(_: object, some: Members = some, watch: Watch = watch) -> Result:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)  # a handler could not interrupt native code
            result = work(some, watch)
            watch.stop()
            return result

        worker = Worker(attempt)
        try:
            worker.send(None)
            result, error = worker.receive()
        finally:
            worker.stop()
        if isinstance(error, WorkerDiedError) and watch.culprit is not None:
            casualties.append(watch.culprit)
            rank = some.rank(watch.culprit)
            waiting += filter(None, (some[rank:] if rank < len(some) else None, some[: rank - 1] if rank > 1 else None))
        elif error:
            raise error
        else:
            yield result
