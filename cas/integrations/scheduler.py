"""`add` in two commands, for Slurm and other schedulers: tasks write segments to a spool, and `sign-in` commits them.

A finished task is one folder of the spool, which appears by a rename. Its manifest is CBOR under a tag keyed with the
store's secret, so findings count only if someone who holds the secret made them. Segments are checked in full.
"""

import hmac
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict, Unpack

from blake3 import blake3
from pyroaring import BitMap

from cas.core.encoding import Object, decode, encode, object_id
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.ids import SegmentRoot
from cas.core.index_keys import IndexKeys
from cas.core.records import SourceOrigin
from cas.core.vocabulary import Basis, Signal
from cas.ingest.add import Added, Staging, as_paths, commit_staged, stage_inputs
from cas.ingest.keywords import (
    CommitKeywords,
    ReadKeywords,
    check_commit,
    check_given,
    check_reading,
    refuse_parents,
    refuse_unknown,
)
from cas.ingest.readers.choice import Names, choose
from cas.ingest.readers.reading import Input
from cas.ingest.recording import Files, Given, Recorded, SourceFacts
from cas.ingest.subjects import SubjectsNotReadError, remembered_in_history
from cas.parallel.pool import Progress, mapper_for
from cas.rights.giving_way import giving_way
from cas.store.folder import MAX_FILE
from cas.store.segment import SegmentFile
from cas.store.staging import KeyCollector, Staged, Workspace
from cas.store.storage import copy_file, sync_file, sync_folder, write_new
from cas.store.storage.disk import unique_name
from cas.store.store import PathLike, Store
from cas.store.view import View

MAX_TASKS = 1_000_000
_MANIFEST = "manifest"
_DIGEST_SIZE = 32
_TASK = re.compile(r"task-(0|[1-9][0-9]*)")
_DRAFT = re.compile(r"draft-[0-9]+-\w{8}")
_NAMED_RANGES = 50


class _Batch(TypedDict):
    name: str
    root: SegmentRoot
    length: int
    labels: list[tuple[Signal, str, Basis, bytes]]  # each finding, with a bitmap of its positions
    origin: SourceOrigin
    source: SourceFacts
    sample: list[bytes]
    files: list[Any]  # the fields of `Files`


class _Manifest(TypedDict):
    job: Object  # the arguments, which all tasks must share
    task: int
    batches: list[_Batch]
    files: list[str]
    refused: dict[str, int]
    damaged: list[Object]
    passed_over: list[str]
    notices: list[str]


@dataclass
class Worked:
    task: int
    of: int
    files: int
    records: int
    failed: int
    already_done: bool  # by an earlier run of this task, whose result stands
    spool: str


def work(
    store: Store | bytes,
    paths: PathLike | Sequence[PathLike],
    spool: PathLike,
    *,
    task: int = 0,
    of: int = 1,
    splits: Names = None,
    configs: Names = None,
    progress: Progress | None = None,
    **keywords: Unpack[ReadKeywords],
) -> Worked:
    """Record one task's share of the files in the spool. `store` may be just the bytes of its `secret` file.

    Every task is given the same arguments but for `task`, which counts from 0.
    """
    refuse_unknown("work", keywords, ReadKeywords)
    if not 0 <= task < of <= MAX_TASKS:
        raise InputError(f"there is no task {task} of {of}: tasks count from 0, and there are 1 to {MAX_TASKS:,}")
    secret = store if isinstance(store, bytes) else store.folder.read_file("secret")
    if len(secret) != _DIGEST_SIZE:
        raise InputError("that is not a store's secret: give the file named `secret` in the store's folder")
    refuse_parents(keywords)
    given, options = check_reading(None, keywords)
    (inputs, notices), jobs = choose(as_paths(paths), options, splits, configs), keywords.get("jobs")
    listing = blake3(repr([each[:3] for each in inputs]).encode()).digest()
    job = {
        "of": of,
        "given": given._asdict(),
        "options": {name: value for name, value in options._asdict().items() if name != "sizes"},
        "inputs": listing,
        "prov": version("prov-cas"),
    }
    share, spool = _share(inputs, task, of), Path(spool).resolve()
    spool.mkdir(0o700, parents=True, exist_ok=True)
    target = spool / f"task-{task}"
    already_done = target.exists()
    if not already_done:
        draft = Path(tempfile.mkdtemp(prefix=f"draft-{task}-", dir=spool))  # private, whatever the spool's mode
        try:
            staging = Staging()
            if share:
                columns = {} if isinstance(store, bytes) else remembered_in_history(store.folder)
                workspace = Workspace(draft, secret)
                staging = stage_inputs(workspace, share, given, options, jobs, progress, subject_columns=columns)
            staging.notices = notices
            already_done = not _publish(draft, target, secret, _describe(job, task, staging))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    manifest = _read_manifest(target, secret)
    if manifest["job"] != job:
        raise RefusedError(f"{target} was made from other files or options: sign that in first, or use another spool")
    records = sum(batch["length"] for batch in manifest["batches"])
    failed = sum(manifest["refused"].values()) + len(manifest["damaged"])
    return Worked(task, of, len(share), records, failed, already_done, str(spool))


def _share(inputs: list[Input], task: int, of: int) -> list[Input]:
    """Whole files, about equal in bytes. Shares follow each other, so the records keep the order that `add` gives."""
    if pipe := next((each for each in inputs if each.size is None), None):
        raise InputError(f"{pipe.label} can be read only once, so a task could not be requeued; save it as a file")
    weights = [(each.size or 0) + 1 for each in inputs]
    total, before, share = sum(weights), 0, []
    for each, weight in zip(inputs, weights, strict=True):
        if (2 * before + weight) * of // (2 * total) == task:
            share.append(each)
        before += weight
    return share


def _describe(job: Object, task: int, staging: Staging) -> Object:
    batches = [
        {
            "name": batch.staged.file.path.name,
            "root": batch.staged.file.root,
            "length": batch.staged.file.length,
            "labels": [[*finding, positions.serialize()] for finding, positions in batch.staged.findings.items()],
            "origin": batch.origin,
            "source": batch.source,
            "sample": batch.sample,
            "files": list(batch.files),
        }
        for batch in staging.batches
        if batch.staged
    ]
    return {**vars(staging), "job": job, "task": task, "batches": batches}


def _tag(secret: bytes, data: bytes) -> bytes:
    return blake3(data, key=IndexKeys(secret).digest("spool", "manifest")).digest()


def _publish(draft: Path, target: Path, secret: bytes, manifest: Object) -> bool:
    """False if another run of the task came first."""
    for keys in draft.glob("*.keys"):  # the segments are synced already
        with keys.open("rb") as file:
            sync_file(file)
    data = encode(manifest)
    write_new(draft / _MANIFEST, _tag(secret, data) + data)
    sync_folder(draft)
    try:
        draft.rename(target)
    except OSError:
        if target.exists():
            return False
        raise
    sync_folder(target.parent)
    return True


def _redo(folder: Path) -> str:
    return f"delete {folder}, and run that task again"


def _read_manifest(folder: Path, secret: bytes) -> _Manifest:
    path = folder / _MANIFEST
    held = path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_FILE else b""
    tag, data = held[:_DIGEST_SIZE], held[_DIGEST_SIZE:]
    if not hmac.compare_digest(tag, _tag(secret, data)):
        raise DamagedError(f"{path} is damaged, or was made for another store: {_redo(folder)}")
    manifest: _Manifest = decode(data, str(path))
    if folder.name != f"task-{manifest['task']}":
        raise DamagedError(f"{folder} holds the result of task {manifest['task']}: {_redo(folder)}")
    return manifest


def _finished_tasks(spool: Path, secret: bytes) -> dict[Path, _Manifest]:
    """Every task's manifest, in order."""
    names = os.listdir(spool) if spool.is_dir() else []
    numbers = sorted(int(found[1]) for found in map(_TASK.fullmatch, names) if found)
    if not numbers:
        raise InputError(f"{spool} holds no finished task: run `prov work` first, or see if it is signed in already")
    folders = [spool / f"task-{number}" for number in numbers]
    manifests = {folder: _read_manifest(folder, secret) for folder in folders}
    job = manifests[folders[0]]["job"]
    for folder, manifest in manifests.items():
        if manifest["job"] != job:
            raise RefusedError(
                f"{folders[0]} and {folder} were made from different files, options or versions of prov: delete the"
                " one that is wrong, and run that task again"
            )
    if job["prov"] != version("prov-cas"):
        raise RefusedError(f"{spool} was written by prov {job['prov']}: sign it in with that version")
    if missing := sorted(set(range(job["of"])) - set(numbers)):
        raise RefusedError(
            f"{spool} lacks {len(missing):,} of {job['of']:,} tasks: wait for them, or run {_ranges(missing)} again",
            missing=missing,
        )
    return manifests


def _ranges(numbers: list[int]) -> str:
    """As `sbatch --array` takes them."""
    held = set(numbers)
    starts, ends = ([number for number in numbers if number + step not in held] for step in (-1, 1))
    ranges = [str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)]
    return ",".join(ranges[:_NAMED_RANGES]) + (",..." if len(ranges) > _NAMED_RANGES else "")


def _check_kind(view: View, manifests: dict[Path, _Manifest]) -> None:
    """Refuse tasks that mistook whether the source is a crawl, which changes findings. They cannot see its kind."""
    for folder, manifest in manifests.items():
        given = check_given(view, Given(**manifest["job"]["given"]))
        for batch in manifest["batches"] if given.kind else ():
            if (batch["source"]["kind"] == "crawl") != (given.kind == "crawl"):
                raise RefusedError(
                    f"the source {given.source} is of kind {given.kind}, which {folder} was not told: delete the"
                    f" spool, and run the tasks again with --kind {given.kind}"
                )


def _take(workspace: Workspace, task: tuple[Path, _Batch]) -> Recorded:
    """Copy a segment into the store's staging folder, and check the copy, which the spool's writers cannot change."""
    folder, batch = task
    spooled, path = folder / Path(batch["name"]).name, workspace.folder / unique_name()
    findings = {(signal, value, basis): BitMap.deserialize(bits) for signal, value, basis, bits in batch["labels"]}
    staged = Staged(SegmentFile(path, batch["root"], batch["length"]), findings)
    try:
        for suffix in ("", ".keys"):
            if not spooled.with_suffix(suffix).is_file():
                raise DamagedError(f"{spooled.with_suffix(suffix).name} is missing")
            copy_file(spooled.with_suffix(suffix), path.with_suffix(suffix))
        _check(staged, object_id(encode(batch["origin"])), workspace.secret)
    except DamagedError as error:
        raise DamagedError(f"{spooled} is not what its manifest says ({error}): {_redo(folder)}") from error
    return Recorded(staged, batch["origin"], batch["source"], batch["sample"], Files(*batch["files"]))


def _check(staged: Staged, origin: bytes, secret: bytes) -> None:
    keys = KeyCollector(secret)
    with staged.file.open() as segment:
        segment.check_bytes()
        for entry in segment.entries(range(segment.count)):
            record = entry.record
            if record["origin"] != origin or record["kind"] not in ("fetch", "import"):
                raise DamagedError(f"record {entry.position} is not a capture or row of its source")
            if "body" in record and "place" not in record:
                for _ in segment.chunks(entry):
                    pass
            keys.add(entry.position, entry.id, record)
    if staged.keys() != (keys.table(), keys.first_keys()):
        raise DamagedError("its keys are not those of its records")


def sign_in(
    store: Store, spool: PathLike, *, progress: Progress | None = None, **keywords: Unpack[CommitKeywords]
) -> Added:
    """Check the results of all of a spool's tasks, add them in one commit, and delete them. A failure keeps them."""
    refuse_unknown("sign_in", keywords, CommitKeywords)
    view, spool = store.writable_view(), Path(spool).resolve()
    said = check_commit(view, keywords)
    manifests = _finished_tasks(spool, view.secret)
    _check_kind(view, manifests)
    tasks = [(folder, batch) for folder, manifest in manifests.items() for batch in manifest["batches"]]
    staging, refused = Staging(), Counter[str]()
    for manifest in manifests.values():
        staging.files += manifest["files"]
        staging.damaged += manifest["damaged"]
        staging.passed_over += manifest["passed_over"]
        staging.notices = manifest["notices"]  # every task has the same
        refused.update(manifest["refused"])
    with store.staging() as scratch:
        workspace = Workspace(store.folder.for_workers(scratch), view.secret)
        for recorded in mapper_for(keywords.get("jobs"))(partial(_take, workspace), tasks):
            staging.batches.append(recorded)
            if progress:
                progress(len(staging.batches), len(tasks))
        staging = replace(staging, refused=dict(refused))
        try:
            added = giving_way(store, lambda transaction: commit_staged(transaction, staging, said, keywords))
        except SubjectsNotReadError as error:
            raise RefusedError(f"{error}. Delete {spool} before you run the tasks again") from error
    _clear(spool, added)
    return added


def _clear(spool: Path, added: Added) -> None:
    """Delete the tasks' folders, also those of killed tasks, since no erasure could reach the bodies in them."""
    try:
        for folder in spool.iterdir():
            if _TASK.fullmatch(folder.name) or _DRAFT.fullmatch(folder.name):
                shutil.rmtree(folder)
    except OSError as error:
        raise RefusedError(
            f"the tasks are signed in, but {spool} still holds bodies ({error}): delete it", commit=added.commit
        ) from error
    with suppress(OSError):
        spool.rmdir()
