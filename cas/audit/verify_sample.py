"""The records that `verify --sample` reads: whole groups, drawn anew each time so that nobody can foresee them."""

import math
from bisect import bisect_right, insort
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from random import SystemRandom

from cas.audit.verify_segments import Task
from cas.core.errors import InputError
from cas.store.segment import GROUP


def parse_percent(given: float | str) -> float:
    with suppress(ValueError):
        if 0 < (percent := float(str(given).strip().removesuffix("%"))) <= 100:
            return percent
    raise InputError(
        f"--sample is {given!r}: give a percentage above 0 and up to 100, such as 5 for 5% or 0.1 for one in 1,000"
    )


def sampled(tasks: Sequence[Task], percent: float) -> list[Task]:
    """These tasks, each with only its part of the sample. That is whole groups, with at least that share of records."""
    sizes = [math.ceil(task.file.length / GROUP) for task in tasks]
    starts, chosen = [0, *accumulate(sizes)], [list[int]() for _ in tasks]
    total, chooser = sum(task.records for task in tasks), SystemRandom()
    left, drawn = list(range(starts[-1])), 0
    while left and (percent == 100 or not drawn or drawn * 100 < total * percent):
        turn = chooser.randrange(len(left))
        left[turn], left[-1] = left[-1], left[turn]
        at = bisect_right(starts, group := left.pop()) - 1
        insort(chosen[at], group - starts[at])
        drawn += tasks[at]._replace(groups=[group - starts[at]]).records
    return [
        task if len(groups) == size else task._replace(groups=groups)
        for task, groups, size in zip(tasks, chosen, sizes, strict=True)
    ]
