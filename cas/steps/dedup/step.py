"""The `dedup` step: exact and near copies are dropped, each naming the survivor that stands for it."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from cas.core.ids import RecordId
from cas.core.records import StepOrigin
from cas.core.sets import Members
from cas.ingest.bodies import body_of
from cas.parallel.pool import mapper_for
from cas.rights.gate import been_through
from cas.steps.dedup import minhash
from cas.steps.dedup.clusters import find_duplicates
from cas.steps.dedup.sample import sample_of
from cas.steps.engine.base import Drop
from cas.steps.engine.outputs import ComparingStep, Outputs, OutputWriter, step_id
from cas.steps.engine.tasks import Pass
from cas.store.staging import Workspace
from cas.store.storage import Location
from cas.store.storage.disk import unique_name
from cas.store.view import Part, members_of, read_parts

_Copies = tuple[list[Part], list[tuple[RecordId, float]]]  # duplicates, and each one's survivor and similarity


class Dedup(ComparingStep):
    name = "dedup"
    version = "2"

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"method": "minhash"}

    def over(self, work: Pass) -> Iterator[Outputs]:
        """Drop the duplicates. Survivors of earlier passes are compared first, and so survive again."""
        view, fresh, settled, workspace = work.view, work.fresh, work.settled, work.workspace
        mapper = mapper_for(work.jobs)
        signatures = list(
            mapper(partial(_write_signatures, workspace.folder), [*view.parts(settled), *view.parts(fresh)])
        )
        addresses = settled.to_array() + fresh.to_array()
        copies, kept, similarity = array("Q"), array("Q"), array("d")
        for duplicate, survivor, alike in find_duplicates(signatures, workspace.folder, len(settled), mapper):
            copies.append(addresses[duplicate])
            kept.append(addresses[survivor])
            similarity.append(round(alike, 3))

        def tasks() -> Iterator[_Copies]:
            for parts in view.parts(Members(copies)):
                some = members_of(parts)
                start = bisect_left(copies, some.min())
                rows = slice(start, start + len(some))
                survivors = Members(kept[rows])
                ids = dict(zip(survivors, view.ids(survivors), strict=True))
                yield parts, [(ids[at], alike) for at, alike in zip(kept[rows], similarity[rows], strict=True)]

        passed = view.dataset(work.step["dataset"]) & been_through(view, self.name, step_id(work.step).hex())
        unseen = passed - settled - view.found("dropped") - view.erased
        yield Outputs(unchanged=fresh - Members(copies), survivors=Members(kept), unseen=unseen)
        yield from mapper(partial(_drop, workspace, work.step), tasks())


def _write_signatures(folder: Location, parts: list[Part]) -> Location:
    path = folder / unique_name()
    with path.open("xb") as file:
        for _, entry, segment in read_parts(parts):
            text = body_of(segment, entry).decode(errors="replace")
            file.write(minhash.signature(text, sample_of(text, entry.record)))
    return path


def _drop(workspace: Workspace, step: StepOrigin, task: _Copies) -> Outputs:
    with OutputWriter(workspace, step) as writer:
        for (at, entry, _), (survivor, alike) in zip(read_parts(task[0]), task[1], strict=True):
            writer.take([(at, entry)], Drop("duplicate", {"similarity": alike}), survivor=survivor)
    return writer.outputs
