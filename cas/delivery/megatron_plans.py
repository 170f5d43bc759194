"""The plan of a Megatron run: its index cache, matched to the token files that this store exported."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from cas.core import refs
from cas.core.errors import InputError
from cas.delivery.megatron_cache import Described, Samples, entries, read_cache, sample_length
from cas.delivery.plans import Resume, is_planned, require_count, resumed, unclean_weights
from cas.delivery.shards import digest_of
from cas.query.places import Places, replacements
from cas.query.schedule import FileNumbering, NewStream
from cas.snapshots.order import TRAIN
from cas.store.store import PathLike
from cas.store.transaction import Transaction
from cas.store.view import View


class MegatronDraft(NamedTuple):
    plan: refs.Plan  # without its stream
    stream: NewStream
    files: list[str]


class _File(NamedTuple):
    places: Places
    name: str
    offsets: Any  # of each of its documents among the shard's slots
    samples: Samples
    likelihood: tuple[bool, ...]

    def documents(self) -> list[int]:
        return [place.at for place in self.places.documents(self.name)]


def _fitting(view: View, exports: list[Places], part: Described, run: str, snapshot: str) -> Iterator[_File]:
    """The shards that have a dataset's name or index, and whose signed lengths give the cuts that Megatron made."""
    import numpy as np

    path = PurePosixPath(part.fields["dataset_path"])
    index = digest_of(Path(f"{path}.idx")) if os.path.isfile(f"{path}.idx") else None
    for places in exports:
        folder = view.note(places.entry["note"]).get("folder", "")
        for name, shard in places.shards.items():
            if (same := index in shard.get("beside", {}).values()) or name == f"{path.name}.bin":
                lengths = np.concatenate([places.lengths(name, block) for block in range(len(shard["lengths"]))])
                if (samples := Samples(part, lengths[lengths > 0])).fits:
                    there = PurePosixPath(folder) == path.parent or Path(folder) == Path(path.parent).absolute()
                    likelihood = there, same, places.entry["run"] == run, places.entry["snapshot"] == snapshot
                    yield _File(places, name, np.flatnonzero(lengths), samples, likelihood)


def _files(view: View, parts: list[Described], run: str, snapshot: str) -> list[_File]:
    exports = [Places(view, name) for name, entry in view.refs_of(refs.EXPORT) if entry["format"] == "megatron"]
    found = []
    for part in parts:
        path = part.fields["dataset_path"]
        if not (fitting := list(_fitting(view, exports, part, run, snapshot))):
            raise InputError(
                f"the cache's dataset {path} is not a token file that this store exported, or the cache was built for"
                " another version of it: give the run's own cache. If the file was renamed, run this where it lies"
            )
        best = [each for each in fitting if each.likelihood == max(each.likelihood for each in fitting)]
        if any(each.documents() != best[0].documents() for each in best[1:]):
            named = ", ".join(each.places.export for each in best)
            raise InputError(f"{path} could be a file of any of the exports {named}: run this where the file lies")
        found.append(best)
    # A refresh keeps most files. The run read the export that has most of its files, and the newest of those.
    held = [each.places.export for best in found for each in best]
    return [max(reversed(best), key=lambda each: held.count(each.places.export)) for best in found]


def megatron_plan(
    view: View, run: str, snapshot: str, path: PathLike, batch_size: int | None, resume: Resume | None
) -> MegatronDraft:
    if batch_size is None:
        raise InputError("a Megatron run's steps follow from its global batch size: give --batch-size")
    require_count("batch size", batch_size)
    cache, consumed = read_cache(path), 0
    if resume:  # Megatron goes on from the number of samples that its checkpoint has consumed
        earlier = resumed(view, run, resume)
        for warning in unclean_weights(view, *resume):
            warnings.warn(warning, stacklevel=3)
        consumed = earlier.get("consumed", 0) + (resume[1] - earlier["start"]) * earlier["batch_size"]
    files = _files(view, cache.parts, run, snapshot)
    if snapshot not in (snapshots := {each.places.entry["snapshot"]: None for each in files}):
        raise InputError(f"the cache's token files are of {', '.join(snapshots)}, and not of {snapshot}: pin that")
    if cache.may_lack_blend:
        doubt = "Megatron saves a blend's order only if it is given --data-cache-path"
        if sum(shard["slots"][0] == TRAIN for shard in files[0].places.shards.values()) > 1:
            raise InputError(f"{path} is the cache of one of an export's several files, and {doubt}: use that option")
        warnings.warn(f"{doubt}, so the run is taken to have read {files[0].name} alone", stacklevel=3)
    named = list(dict.fromkeys((each.places.export, each.name) for each in files))
    firsts = dict(zip(named, FileNumbering(view, named).firsts, strict=False))
    parts, stream = [each.samples for each in files], NewStream()
    numbers = [each.offsets + firsts[each.places.export, each.name] for each in files]
    for documents, lengths in entries(cache, parts, numbers, consumed):
        stream.extend(documents, lengths)
    if stream.tokens < batch_size * sample_length(parts):
        left = stream.tokens // sample_length(parts)
        raise InputError(f"the cache has {left:,} samples to read, fewer than one batch: check --batch-size")
    digest = stream.digest(b"".join(each.places.shards[each.name]["digest"] for each in files))
    plan = refs.Plan(
        loader="megatron",
        exports=list(dict.fromkeys(export for export, _ in named)),
        documents=[],
        files=named,
        batch_size=batch_size,
        sequence_length=sample_length(parts),
        streams={},
        start=resume[1] if resume else 0,
        consumed=consumed,
        settings={"batch_size": batch_size, "order": digest, "resume": list(resume) if resume else None},
    )
    if resume:
        plan["resumes"] = resume[0]
    return MegatronDraft(plan, stream, [part.fields["dataset_path"] for part in cache.parts])


def record_megatron_plan(transaction: Transaction, run: str, draft: MegatronDraft) -> list[str]:
    """Returns the snapshots that it reads."""
    plan = draft.plan
    if not is_planned(transaction, run, plan["settings"]):
        if stale := replacements(transaction).keys() & plan["exports"]:
            warnings.warn(
                f"the cache was built before the export {min(stale)} was refreshed. If {run} read the new files with"
                " it, its steps held other documents than `blame` names: train with a new --data-cache-path",
                stacklevel=3,
            )
        steps = draft.stream.tokens // (plan["batch_size"] * plan["sequence_length"])
        transaction.set_ref(refs.PLAN / run, plan | {"streams": {TRAIN: draft.stream.stored(transaction, steps)}})
    return [transaction[refs.EXPORT / name]["snapshot"] for name in plan["exports"]]
