"""The `dedup` step: exact and near copies are dropped, each naming the survivor that stands for it."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.core.ids import RecordId
from cas.core.records import StepOrigin
from cas.core.sets import Members
from cas.ingest.bodies import body_of
from cas.parallel.pool import mapper_for
from cas.recipes.links import members_at
from cas.steps.dedup import minhash
from cas.steps.dedup.clusters import find_duplicates
from cas.steps.dedup.sample import sample_of
from cas.steps.engine.base import Drop
from cas.steps.engine.outputs import ComparingStep, Outputs, OutputWriter
from cas.steps.engine.tasks import Pass
from cas.store.staging import Workspace
from cas.store.storage import Location
from cas.store.storage.disk import unique_name
from cas.store.view import Part, members_of, read_parts, task_size

_Copies = tuple[list[Part], list[tuple[RecordId, float]]]  # duplicates, and each one's survivor and similarity


class Dedup(ComparingStep):
    name = "dedup"
    version = "2"

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"method": "minhash"}

    def over(self, work: Pass) -> Iterator[Outputs]:
        """Drop the duplicates. Survivors of earlier passes come first, then the rest as they were added."""
        view, fresh, settled, workspace = work.view, work.fresh, work.settled, work.workspace
        mapper, addresses = mapper_for(work.jobs), np.concatenate([work.in_order(settled), work.in_order(fresh)])
        size = task_size(len(addresses))
        pieces = (addresses[start : start + size] for start in range(0, len(addresses), size))
        reading = ((next(view.parts(members_at(some), size)), some.argsort().argsort()) for some in pieces)
        signatures = list(mapper(partial(_write_signatures, workspace.folder), reading))
        found = np.fromiter(find_duplicates(signatures, workspace.folder, len(settled), mapper), "u8,u8,f8")
        found = found[addresses[found["f0"]].argsort()]
        copies, kept = (array("Q", addresses[found[field]].tobytes()) for field in ("f0", "f1"))
        similarity = array("d", found["f2"].round(3).tobytes())

        def tasks() -> Iterator[_Copies]:
            for parts in view.parts(Members(copies)):
                some = members_of(parts)
                start = bisect_left(copies, some.min())
                rows = slice(start, start + len(some))
                survivors = Members(kept[rows])
                ids = dict(zip(survivors, view.ids(survivors), strict=True))
                yield parts, [(ids[at], alike) for at, alike in zip(kept[rows], similarity[rows], strict=True)]

        yield Outputs(unchanged=fresh - Members(copies), survivors=Members(kept))
        yield from mapper(partial(_drop, workspace, work.step), tasks())


def _write_signatures(folder: Location, task: tuple[list[Part], NDArray[np.intp]]) -> Location:
    """The task's second part gives the order in which to write them."""
    signatures = []
    for _, entry, segment in read_parts(task[0]):
        text = body_of(segment, entry).decode(errors="replace")
        signatures.append(minhash.signature(text, sample_of(text, entry.record)))
    path = folder / unique_name()
    with path.open("xb") as file:
        file.writelines(map(signatures.__getitem__, task[1].tolist()))
    return path


def _drop(workspace: Workspace, step: StepOrigin, task: _Copies) -> Outputs:
    with OutputWriter(workspace, step) as writer:
        for (at, entry, _), (survivor, alike) in zip(read_parts(task[0]), task[1], strict=True):
            writer.take([(at, entry)], Drop("duplicate", {"similarity": alike}), survivor=survivor)
    return writer.outputs
