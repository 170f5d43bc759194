import asyncio
import os
import threading
import time
from itertools import count, islice

import fsspec.asyn
import pytest

from cas.parallel.pool import WorkerDiedError, fork_map


def test_results_keep_their_order_and_use_every_worker():
    def slow_first(number):
        time.sleep(0.05 * (number == 0))
        return number, os.getpid()

    results = list(fork_map(slow_first, range(30), 3))
    assert [number for number, _ in results] == list(range(30))
    assert len({pid for _, pid in results} - {os.getpid()}) == 3


def test_tasks_are_drawn_lazily():
    tasks = count()
    assert list(islice(fork_map(abs, tasks, 2), 3)) == [0, 1, 2]
    assert next(tasks) < 20


def test_an_error_arrives_in_its_turn():
    results = fork_map(lambda number: 6 // number, [2, 3, 0, 1], 2)
    assert list(islice(results, 2)) == [3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_killed_worker_is_an_error():
    with pytest.raises(WorkerDiedError):
        list(fork_map(os._exit, [1, 1], 2))


def test_a_worker_inherits_no_lock_from_the_thread_that_serves_s3():
    lock, taken = threading.Lock(), threading.Event()

    def close_a_connection():
        with lock:
            taken.set()
            time.sleep(0.2)

    loop = fsspec.asyn.get_loop()
    loop.call_soon_threadsafe(close_a_connection)
    taken.wait()
    assert list(fork_map(lambda _: lock.locked(), range(2), 2)) == [False, False]
    assert fsspec.asyn.sync(loop, asyncio.sleep, 0, "resumed", timeout=5) == "resumed"
