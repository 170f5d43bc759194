"""Ray as the parallel map: the functions that the local pool runs, on a cluster whose nodes reach the packs.

Tasks and results hold paths, digests and bitmaps. Workers read and write bodies themselves, and the driver signs.
"""

import os
import pickle
import socket
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cas.core.errors import DamagedError, InputError, ProvError, import_extra
from cas.parallel.pool import Mapper, WorkerDiedError
from cas.store.storage import Location
from cas.store.storage.disk import unique_name
from cas.store.storage.s3 import S3Path
from cas.store.store import Store

_RETRIES = 3  # after the death of a worker or its node; a task that raises is not tried again
_RESULTS_AHEAD = 4  # per running call; bounds memory when one task is slow
# A call costs the driver a few milliseconds, so short tasks share one, up to these limits.
_CALL_TASKS, _CALL_SECONDS, _CALL_BYTES = 16, 1.0, 4 << 20
_CONNECT_SECONDS = 10
_SETTINGS = {  # read when Ray is imported
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray finds its own IP by connecting a socket to a public address
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call after the end would start a cluster
}
_MOUNT = "mount the store at the same path on every node, and run Ray as a user who may write there"

_Answer = tuple[list[bytes], Exception | None, float]


class _Driver(NamedTuple):
    """What a forked worker would have inherited, and what a worker must have in common with the driver."""

    version: str
    shared: Location | None  # a folder in the store's staging area
    folder: str
    imports: list[str]
    umask: int


@cache
def _version() -> str:
    return version("prov-cas")


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _join(driver: _Driver) -> None:
    """Check this node and take on the driver's settings. Done for every call, since nodes can join at any time."""
    node = f"the Ray node {socket.gethostname()}"
    if _version() != driver.version:
        raise InputError(f"{node} has prov {_version()}, and this is {driver.version}: install one version everywhere")
    if isinstance(driver.shared, Path) and not os.access(driver.shared, os.W_OK):
        raise InputError(f"{node} cannot write in {driver.shared.parent}: {_MOUNT}")
    os.umask(driver.umask)
    with suppress(OSError):  # the store's and the inputs' paths are absolute, so most work needs no current folder
        os.chdir(driver.folder)
    sys.path += [entry for entry in driver.imports if entry not in sys.path]


def _load(function: bytes) -> Any:
    try:
        return pickle.loads(function)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"the Ray node {socket.gethostname()} cannot load the step ({error}): install its module on every node,"
            " or keep it in a folder that they all mount"
        ) from error


def _serve(work: tuple[_Driver, bytes], tasks: list[bytes]) -> bytes:
    """Do tasks until one fails or the time is up, and give their results, the error and the time taken.

    An error is returned as a value, so that Ray neither wraps it nor copies it into its logs.
    """
    results: list[bytes] = []
    failure: Exception | None = None
    seconds = 0.0
    try:
        _join(work[0])
        function, started = _load(work[1]), time.monotonic()
        for task in tasks:
            results.append(pickle.dumps(function(pickle.loads(task)), pickle.HIGHEST_PROTOCOL))
            if (seconds := time.monotonic() - started) > 2 * _CALL_SECONDS:
                break
    except FileNotFoundError as error:
        unseen = f"the Ray node {socket.gethostname()} does not see {error.filename}: use a folder that all nodes mount"
        failure = InputError(unseen)
    except Exception as error:
        error.add_note(traceback.format_exc())
        failure = error
    return pickle.dumps((results, failure, seconds), pickle.HIGHEST_PROTOCOL)


def _leave_mark(folder: Location | None) -> Location | None:
    if folder is None:
        return None
    mark = folder / unique_name()
    mark.write_bytes(b"")
    return mark


@dataclass(eq=False, repr=False)
class _Call:
    tasks: list[bytes]
    results: list[bytes] | None = None  # once it has ended
    error: Exception | None = None
    rest: list["_Call"] = field(default_factory=list)  # one for each task that it had no time for

    def fitting(self, seconds: float) -> int:
        """How many tasks like its own fit in one call."""
        done = self.results or []
        used = max(len(done) / _CALL_TASKS, seconds / _CALL_SECONDS, sum(map(len, done)) / _CALL_BYTES)
        return max(1, int(len(done) / used)) if done else 1


def _next(tasks: Iterator[bytes], most: int) -> list[bytes]:
    some, size = [], 0
    for task in islice(tasks, most):
        some.append(task)
        if (size := size + len(task)) >= _CALL_BYTES:
            break
    return some


class _RayMap:
    def __init__(self, ray: Any, jobs: int | None, shared: Location | None) -> None:
        self._ray, self._jobs, self._shared = ray, jobs, shared
        self._remote = ray.remote(max_retries=_RETRIES)(_serve)
        self.open = True

    def _driver(self) -> _Driver:
        return _Driver(_version(), self._shared, os.getcwd(), [os.path.abspath(entry) for entry in sys.path], _umask())

    def _pack(self, value: object) -> bytes:
        try:
            packed: bytes = self._ray.cloudpickle.dumps(value)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"the step cannot be sent to Ray ({error}): open such things in `prepare`") from error
        return packed

    def _answer(self, reference: Any) -> _Answer:
        errors = self._ray.exceptions
        try:
            answer: _Answer = pickle.loads(self._ray.get(reference))
        except (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError) as death:
            raise WorkerDiedError(
                f"a task's Ray worker died {_RETRIES + 1} times, perhaps for lack of memory: retry with fewer --jobs"
            ) from death
        except errors.RayError as failure:
            cause = str(failure).strip().splitlines()[-1]
            raise ProvError(
                f"Ray could not run a task ({cause}): check the cluster, and that every node has prov {_version()}"
            ) from failure
        return answer

    def check_nodes(self) -> None:
        """Fail before the work starts, not when a task first lands on the node that is wrong."""
        nodes = [node["NodeID"] for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes and self._jobs is None:
            raise InputError("the Ray cluster has no CPUs: start a node, or give --jobs to wait for an autoscaler")
        pinned = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        task = (self._driver(), self._pack(_leave_mark)), [self._pack(self._shared)]
        probes = [
            self._remote.options(num_cpus=0, scheduling_strategy=pinned(node, soft=True)).remote(*task)
            for node in nodes
        ]
        for results, error, _ in map(self._answer, probes):
            if error:
                raise error
            mark = pickle.loads(results[0])
            if isinstance(mark, S3Path) and not mark.is_file():
                raise InputError(f"a Ray node's {mark} is not seen here: give every node the same AWS_ENDPOINT_URL")
            if isinstance(mark, Path) and not os.access(mark, os.R_OK):
                raise InputError(f"what a Ray node writes in {mark.parents[1]} cannot be read here: {_MOUNT}")

    def __call__(self, function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
        if not self.open:
            raise InputError("the connection to Ray is closed: do the work inside the `with cluster(...)` block")
        # Without --jobs, a second call waits for each CPU, so that no worker waits for the driver.
        limit = self._jobs or 2 * max(1, int(self._ray.cluster_resources().get("CPU", 0)))
        work = self._ray.put((self._driver(), self._pack(function)))
        remaining, each = map(self._pack, tasks), 1
        ordered, waiting, running = deque[_Call](), deque[_Call](), dict[Any, _Call]()
        try:
            while True:
                while len(running) < limit:
                    if not waiting:
                        if len(ordered) >= _RESULTS_AHEAD * limit or not (some := _next(remaining, each)):
                            break
                        ordered.append(_Call(some))
                    call = waiting.popleft() if waiting else ordered[-1]
                    running[self._remote.remote(work, call.tasks)] = call
                if not ordered:
                    return
                if (results := ordered[0].results) is None:
                    (reference,), _ = self._ray.wait(list(running), fetch_local=False)
                    call = running.pop(reference)
                    call.results, call.error, seconds = self._answer(reference)
                    call.rest = [] if call.error else [_Call([task]) for task in call.tasks[len(call.results) :]]
                    waiting += call.rest
                    each = call.fitting(seconds)
                else:
                    yield from map(pickle.loads, results)
                    if (call := ordered.popleft()).error:
                        raise call.error
                    ordered.extendleft(reversed(call.rest))
        finally:
            for reference in running if self.open else ():
                self._ray.cancel(reference, force=True)


def _check_address(address: str) -> None:
    """Check that a cluster answers: Ray would start one for an address like "local", and retry a dead one for long."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.netloc != address:
            raise ValueError(address)
    except ValueError:
        raise InputError(f"the Ray address is {address!r}: give the head node's HOST:PORT, or auto") from None
    try:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address} ({error}): check the address") from error


def _import_ray() -> Any:
    before = {name: os.environ.get(name) for name in _SETTINGS}
    os.environ.update(_SETTINGS)
    try:
        return import_extra("ray", "ray")
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # as Ray would take it, but checked
    _check_address(address)
    ray = _import_ray()
    if ray.is_initialized():
        if address not in ("auto", ray.get_runtime_context().gcs_address):
            raise InputError(f"this process is connected to another Ray cluster than {address}: give auto to use it")
        yield ray
        return
    try:
        try:
            with chdir("/"):  # Ray puts this folder first on the workers' path, where a file could pass for a library
                ray.init(address, log_to_driver=False, logging_level="error")
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(
                f"cannot join the Ray cluster at {address} ({error}): run this on one of its nodes, with the cluster's"
                " token and its versions of Ray and Python"
            ) from error
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def cluster(address: str, jobs: int | None = None, *, store: Store | None = None) -> Iterator[Mapper]:
    """Join a running Ray cluster, and yield a map to pass as `jobs`. At most `jobs` of its tasks run at once.

    Every node is first checked to share `store`: by default the one that `Store()` finds, if any. If its index is
    missing, the cluster builds it.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs is {jobs}: give 1 or more")
    with suppress(InputError):
        store = store or Store()
    with ExitStack() as stack:
        shared = store.folder.for_workers(stack.enter_context(store.staging())) if store else None
        mapper = _RayMap(stack.enter_context(_connected(address)), jobs, shared)
        try:
            mapper.check_nodes()
            if store:
                with suppress(DamagedError):  # the command reports it, and `verify` says more
                    store.build_index(mapper)
            yield mapper
        finally:
            mapper.open = False
