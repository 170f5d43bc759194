"""The `dedup` step: exact and near copies are dropped, each naming the survivor that stands for it."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.core.ids import RecordId
from cas.core.index_keys import id_key
from cas.core.records import StepOrigin
from cas.core.sets import Members, by_segment
from cas.parallel.pool import mapper_for
from cas.recipes.links import addresses_of, members_at
from cas.steps.dedup.candidates import Sizes
from cas.steps.dedup.clusters import FOUND, Earlier, find_duplicates
from cas.steps.dedup.files import Signed, sign_segment
from cas.steps.engine.base import Drop
from cas.steps.engine.outputs import ComparingStep, Outputs, OutputWriter
from cas.steps.engine.tasks import Pass
from cas.store.column_cache import COLUMNS, SIGNATURES, file_names, is_trusted, keep_files
from cas.store.staging import Workspace
from cas.store.storage import Location, remove_tree
from cas.store.storage.disk import unique_name
from cas.store.view import Part, read_parts

_ID = np.dtype("V32")
_Copies = tuple[list[Part], NDArray[Any], NDArray[np.float64]]  # duplicates, and each one's survivor and similarity


class Dedup(ComparingStep):
    name = "dedup"
    version = "2"

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"method": "minhash"}

    def over(self, work: Pass) -> Iterator[Outputs]:
        """Drop the duplicates. The documents of earlier passes come first, then the rest as they were added."""
        found = _duplicates(work)
        found = found[found["duplicate"].argsort()]
        copies, survivors = members_at(found["duplicate"]), members_at(found["survivor"])
        view, mapper = work.view, mapper_for(work.jobs)
        ids = np.frombuffer(b"".join(mapper_for(work.jobs, len(survivors))(_ids, view.parts(survivors))), _ID)
        places = addresses_of(survivors).searchsorted(found["survivor"])

        def tasks() -> Iterator[_Copies]:
            stop = 0
            for parts in view.parts(copies):
                start, stop = stop, stop + sum(len(part.positions) for part in parts)
                yield parts, ids[places[start:stop]], found["similarity"][start:stop].round(3)

        yield Outputs(unchanged=work.fresh - copies, survivors=survivors)
        yield from mapper(partial(_drop, work.workspace, work.step), tasks())


def _duplicates(work: Pass) -> NDArray[Any]:
    decided = work.settled | work.dropped
    count, signed = len(decided) + len(work.fresh), Signed(work.workspace.folder / unique_name())
    signed.folder.mkdir()
    try:
        _sign(work, decided | work.fresh, signed.folder)
        signed.set_order(chain(work.in_order(decided), work.in_order(work.fresh)))
        earlier = Earlier(len(decided), work.dropped, partial(_survivors_of, work))
        found = find_duplicates(signed, count, earlier, mapper_for(work.jobs), Sizes())
        return np.concatenate([np.empty(0, FOUND), *found])
    finally:
        remove_tree(signed.folder)


def _sign(work: Pass, members: Members, folder: Location) -> None:
    """Workers that write to S3 may not see the store's disk, so nothing is kept for them."""
    view, names = work.view, file_names(work.view, SIGNATURES)
    place = view.folder.path / COLUMNS if isinstance(folder, Path) and is_trusted(view) else None
    parts = [Part(number, view.segment(number), positions) for number, positions in by_segment(members)]
    tasks = ((part, place and place / names[part.number]) for part in parts)
    are_new = list(mapper_for(work.jobs)(partial(sign_segment, folder), tasks))
    if place and isinstance(folder, Path):
        new = (part.number for part, is_new in zip(parts, are_new, strict=True) if is_new)
        keep_files(view, view.folder, {names[number]: folder / str(number) for number in new})


def _survivors_of(work: Pass, duplicates: Members) -> dict[int, int]:
    links = work.links()
    drops = links.children_of(duplicates)
    parents = dict(zip(drops, links.first_parents(addresses_of(drops)).tolist(), strict=True))
    records = ((at, entry.record) for at, entry in work.view.records(drops))
    keys = {parents[at]: id_key(record["survivor"]) for at, record in records if "survivor" in record}
    held = (found & work.settled for found in work.view.lookup_each([*keys.values()]))
    return {at: found.min() for at, found in zip(keys, held, strict=True) if found}


def _ids(parts: list[Part]) -> bytes:
    ids: list[RecordId] = []
    for part in parts:
        with part.file.open() as segment:
            ids += segment.ids(part.positions)
    return b"".join(ids)


def _drop(workspace: Workspace, step: StepOrigin, task: _Copies) -> Outputs:
    parts, survivors, similarities = task
    with OutputWriter(workspace, step) as writer:
        rows = zip(read_parts(parts), survivors.tolist(), similarities.tolist(), strict=True)
        for (at, entry, _), survivor, alike in rows:
            writer.take([(at, entry)], Drop("duplicate", {"similarity": alike}), survivor=survivor)
    return writer.outputs
