"""Pins: which snapshot a training run used, how far it got, and which weights came of it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from cas.core import refs
from cas.core.encoding import Object, blob_id
from cas.core.errors import InputError, RefusedError
from cas.core.names import PIN_FIELDS, check_name
from cas.core.refs import Bytes
from cas.core.vocabulary import Reason
from cas.delivery.integers import plain_int
from cas.delivery.megatron_plans import megatron_plan, record_megatron_plan
from cas.delivery.plans import Resume, require_count
from cas.delivery.shards import digest_of
from cas.query.history import pins_of
from cas.query.progress import Progress, rows_read
from cas.rights.giving_way import giving_way
from cas.snapshots.snapshot import find_snapshot
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction

_DIGEST = re.compile(r"(?:blake3|sha256):[0-9a-f]{64}")
_LONGEST = 200


@dataclass
class Pinned:
    run: str
    snapshot: str
    fields: dict[str, str | None]
    withheld: dict[Reason, int]  # what the gate would no longer deliver
    changed: bool
    commit: str
    step: int | None = None
    step_weights: str | None = None
    last_step: int | None = None  # of the run's plan
    megatron_files: list[str] = field(default_factory=list)  # the token files of the cache that was given


def _digest(weights: PathLike) -> str:
    """A file's BLAKE3; for a folder, that of the lines `DIGEST  PATH` of its files, sorted by path."""
    path = Path(weights)
    if path.is_file():
        return f"blake3:{digest_of(path).hex()}"
    if _DIGEST.fullmatch(given := os.fspath(weights).lower()):
        return given
    names = sorted(each.relative_to(path).as_posix() for each in path.rglob("*") if each.is_file()) if given else []
    if not names:
        raise InputError(f"there are no weights at {weights}: give a file, a folder, sha256:HEX or blake3:HEX")
    lines = "".join(f"{digest_of(path / name).hex()}  {name}\n" for name in names)
    return f"blake3:{blob_id(os.fsencode(lines)).hex()}"


def _set_fields(transaction: Transaction, run: str, snapshots: list[str], given: Object, amend: bool) -> Object:
    """Returns the earlier values of the fields that change."""
    held = pins_of(transaction, run)
    known: Object = {name: each.get(name) for each in held for name in PIN_FIELDS if each.get(name)}
    differing = {name: known[name] for name in given if known.get(name, given[name]) != given[name]}
    if differing and not amend:
        said = ", ".join(f"{name} {value!r}" for name, value in differing.items())
        raise RefusedError(f"the run {run} is pinned with {said}: use another run id, or correct it with --amend")
    fields = dict.fromkeys(PIN_FIELDS) | known | given
    for each in dict.fromkeys([*(each["snapshot"] for each in held), *snapshots]):
        ref, content = refs.PIN / f"{run}/{each}", cast(refs.Pin, {"run": run, "snapshot": each, **fields})
        if (before := transaction.ref(ref)) and before["run"] != run:
            raise RefusedError(f"{run}/{each} already names a pin of the run {before['run']}: use another run id")
        if before != content:
            transaction.set_ref(ref, content)
    return differing


def _set_step(transaction: Transaction, progress: Progress, step: int, weights: str | None, amend: bool) -> Object:
    """Sign a step, with what the readers' bookmarks say of the steps since the last. Returns what was amended."""
    run, ref = progress.run, refs.PROGRESS / f"{progress.run}/{step}"
    if progress.plan and not (steps := progress.schedule.steps).start - 1 <= step < steps.stop:
        raise InputError(f"the run {run} has no step {step:,}: give one from {steps.start - 1:,} to {steps.stop - 1:,}")
    if (entry := (before := transaction.ref(ref))) is None:
        spans = [(a, b, transaction.put_object(Bytes(data=left.serialize()))) for a, b, left in progress.spans(step)]
        entry = refs.RunStep(run=run, step=step, spans=spans)
        if progress.withheld:
            entry["withheld"] = transaction.put_object(Bytes(data=progress.withheld.serialize()))
    amended = {"weights": entry["weights"]} if weights and entry.get("weights", weights) != weights else {}
    if amended and not amend:
        raise RefusedError(
            f"step {step:,} of the run {run} is pinned with the weights {entry['weights']}. If the run went back to"
            f" earlier weights, give it a new id and --resume {run} STEP; to correct a mistake, add --amend"
        )
    if (entry := entry | {"weights": weights} if weights else entry) != before:
        transaction.set_ref(ref, entry)
    return amended


def _set_rows(transaction: Transaction, run: str) -> None:
    """Sign how many rows the run's `Reader`s have handed out."""
    for name, export in transaction.refs_of(refs.EXPORT):
        rows = rows_read(transaction, name) if export["run"] == run and "piece_size" in export else None
        if rows and transaction.ref(refs.READ / name) != {"rows": rows}:
            transaction.set_ref(refs.READ / name, refs.Read(rows=rows))


def pin(
    store: Store,
    snapshot: str,
    *,
    run: str,
    model: str | None = None,
    model_version: str | None = None,
    code: str | None = None,
    tokenizer: str | None = None,
    weights: PathLike | None = None,
    weights_license: str | None = None,
    step: int | None = None,
    megatron_cache: PathLike | None = None,
    batch_size: int | None = None,
    resume: Resume | None = None,
    amend: bool = False,
    message: str | None = None,
) -> Pinned:
    """Record that a run trains on a snapshot. Pinning again adds a snapshot or fills in fields, which are the run's.

    Changing a field takes `amend`; the history keeps the earlier value. With `step`, the run has taken that many steps,
    and `weights` are the ones saved then. `megatron_cache` and the global `batch_size` give a Megatron run its order.
    """
    check_name("run", run)
    step, batch_size, resume = plain_int(step), plain_int(batch_size), resume and (resume[0], plain_int(resume[1]))
    view = store.writable_view()
    name, digest = find_snapshot(view, snapshot).name, None if weights is None else _digest(weights)
    if step is not None:
        require_count("step", step, 0)
    if megatron_cache is None and (batch_size is not None or resume):
        raise InputError("--batch-size and --resume describe a Megatron run: add --megatron-cache, or use `prov plan`")
    values = model, model_version, code, tokenizer, digest if step is None else None, weights_license
    given = {key: value for key, value in zip(PIN_FIELDS, values, strict=True) if value is not None}
    for key, value in given.items():
        if not (value.strip() and value.isprintable() and len(value) <= _LONGEST):
            raise InputError(
                f"{value[:_LONGEST]!r} cannot be a run's {key}: give one line of up to {_LONGEST} characters"
            )
    draft = None if megatron_cache is None else megatron_plan(view, run, name, megatron_cache, batch_size, resume)

    def work(transaction: Transaction) -> Pinned:
        others = record_megatron_plan(transaction, run, draft) if draft else []
        amended = _set_fields(transaction, run, [name, *others], given, amend)
        progress, pinned = Progress(transaction, run), refs.PIN / f"{run}/{name}"
        if step is not None:
            amended |= _set_step(transaction, progress, step, digest, amend)
        _set_rows(transaction, run)
        withheld, changed = find_snapshot(transaction, name).decide(transaction).withheld, not transaction.is_empty
        if changed:
            said = f"Amend the pin of run {run}" if amended else f"Pin run {run} to {name}"
            transaction.commit("pin", message or said + ("" if step is None else f" at step {step:,}"), amended=amended)
        if step is not None:
            progress.forget(step)
        last = transaction.refs[pinned if step is None else refs.PROGRESS / f"{run}/{step}"].commit
        return Pinned(
            run=run,
            snapshot=name,
            fields={key: cast(str | None, transaction[pinned].get(key)) for key in PIN_FIELDS},
            withheld=withheld,
            changed=changed,
            commit=transaction.commits[-1 if changed else last].hex(),
            step=step,
            step_weights=None if step is None else transaction[refs.PROGRESS / f"{run}/{step}"].get("weights"),
            last_step=progress.schedule.steps.stop - 1 if progress.plan else None,
            megatron_files=draft.files if draft else [],
        )

    return giving_way(store, work)
