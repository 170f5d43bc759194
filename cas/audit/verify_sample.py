"""The records that `verify --sample` reads: whole groups, drawn anew each time so that nobody can foresee them."""

import math
from bisect import bisect_right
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
    """These tasks, each with only its share of the sample. That is at least one group in all."""
    sizes = [math.ceil(task.file.length / GROUP) for task in tasks]
    starts, chosen = [0, *accumulate(sizes)], [list[int]() for _ in tasks]
    for group in sorted(SystemRandom().sample(range(starts[-1]), math.ceil(starts[-1] * percent / 100))):
        at = bisect_right(starts, group) - 1
        chosen[at].append(group - starts[at])
    return [
        task if len(groups) == size else task._replace(groups=groups)
        for task, groups, size in zip(tasks, chosen, sizes, strict=True)
    ]
