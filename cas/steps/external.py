"""`import-step`: work that was done elsewhere becomes a step's output, behind the same gate as any other."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from cas.core.encoding import blob_id
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.ids import ObjectId, RecordId
from cas.core.index_keys import id_key
from cas.core.media import CHAT
from cas.core.records import StepOrigin, StepVersion
from cas.core.sets import POSITION_BITS, Members, union
from cas.core.vocabulary import passed
from cas.ingest.add import as_paths
from cas.ingest.bodies import body_of
from cas.ingest.readers.reading import Batch, ReadOptions, read_batches, resolve
from cas.ingest.readers.splits import check_fields
from cas.parallel.pool import Jobs, mapper_for
from cas.recipes import datasets
from cas.recipes.results import put_result, results_of, step_id
from cas.recipes.stages import Stage
from cas.rights.gate import decide
from cas.rights.giving_way import giving_way
from cas.rights.rules import erased_texts
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.stand_ins import active_members
from cas.steps.engine.base import Drop, Keep
from cas.steps.engine.functions import check_step_name
from cas.steps.engine.outputs import Outputs, OutputWriter, StepResult, origin_of, step_object
from cas.steps.engine.passes import merge_partitions, open_to_steps, take_outputs
from cas.steps.engine.runner import record_recipes
from cas.steps.engine.tasks import Records
from cas.store.segment import SegmentFile
from cas.store.staging import Workspace
from cas.store.storage import Location
from cas.store.storage.disk import unique_name
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View, is_hex_id, members_of

Family = tuple[int, ...]  # the addresses of a row's parents

_EXPORTED = {"source", "type", "meta"}  # columns of `export`, which only repeat what the parent's record says


@dataclass
class Imported:
    step: StepResult
    rows: int
    refused: dict[str, int]  # rows that were left out, by reason
    missing: int  # eligible members of the dataset that no row names, and that stay as they are


class Rows(NamedTuple):
    """Outcomes from outside. A worker calls `read`, which gives one for each family."""

    read: Callable[[], Iterable[Keep | Drop]]
    families: list[Family | str]  # or why the row is refused
    survivors: Mapping[int, int] = {}  # for dropped duplicates, by the row's index


def import_step(
    store: Store,
    paths: PathLike | Sequence[PathLike],
    *,
    name: str,
    version: str,
    fields: Mapping[str, str] | None = None,
    parameters: Mapping[str, Any] | None = None,
    drop_missing: bool = False,
    keep_going: bool = False,
    dataset: str = "main",
    purpose: str = DEFAULT_PURPOSE,
    message: str | None = None,
    jobs: Jobs = None,
) -> Imported:
    """Record rows as the output of a step. `fields["parents"]` is the column with the ids that each was made from.

    A row without known parents commits nothing, unless `keep_going`. With `drop_missing`, the step is taken to have
    seen the whole dataset, and to have dropped what no row names.
    """
    check_step_name(name)
    step, view = step_object(name, version, parameters or {}), store.writable_view()
    view.dataset(dataset)
    inputs = resolve(as_paths(paths))
    options = ReadOptions({"parents": "parents", **check_fields(fields)}, keep_going, relay=not callable(jobs))
    with store.staging() as folder:
        batches, unread = list[Rows](), Counter[str]()
        spool = partial(_spool, store.folder.for_workers(folder))
        for report, (path, named) in read_batches(inputs, options, spool, mapper_for(jobs)):
            families = list(_families(view, named, None if keep_going else ", ".join(report.files[:3])))
            batches.append(Rows(partial(_unspool, path, sum(len(each.families) for each in batches)), families))
            unread += Counter(report.refused) + Counter(damaged=len(report.skipped))
        imported = commit_rows(store, view, step, dataset, batches, folder, purpose, message, jobs, drop_missing)
    return replace(imported, rows=imported.rows + unread.total(), refused={**imported.refused, **unread})


def _spool(folder: Location, batch: Batch) -> tuple[Location, list[tuple[object, list[str]]]]:
    """Write a batch's bodies to disk, where they wait while the driver looks up the parents."""
    path, named, rows = folder / unique_name(), list[tuple[object, list[str]]](), []
    for item in batch.items:
        named.append((item.row, item.parents or []))
        metadata = item.metadata or {}
        if metadata.keys() >= _EXPORTED:
            metadata = {key: value for key, value in metadata.items() if key not in _EXPORTED}
        rows.append((item.body or b"", metadata, item.media_type == CHAT))
    path.write_bytes(pickle.dumps(rows))
    return path, named


def _unspool(path: Location, before: int) -> Iterator[Keep]:
    for row, (body, metadata, chat) in enumerate(pickle.loads(path.read_bytes()), before + 1):
        yield Keep(body.decode(errors="replace"), metadata or None, details={"row": row}, structured=chat)


def _families(view: View, named: list[tuple[object, list[str]]], file: str | None) -> Iterator[Family | str]:
    """The addresses of each row's parents. An unknown parent is an error if `file` is given, and else a refusal."""
    wanted = {parent.lower() for _, parents in named for parent in parents if is_hex_id(parent)}
    found = view.lookup(id_key(bytes.fromhex(parent)) for parent in wanted if len(parent) == 64) | view.erased
    known = dict(zip(map(bytes.hex, view.ids(found)), found, strict=True))
    for parent in wanted:
        if len(parent) < 64:
            for members in view.by_digest(parent, "id").values():
                known[parent] = members.min()
    for row, parents in named:
        unknown = [parent for parent in parents if parent.lower() not in known]
        if parents and not unknown:
            yield tuple(dict.fromkeys(known[parent.lower()] for parent in parents))
        elif file is None:
            yield "unknown_parent"
        else:
            problem = f"names the parent {unknown[0][:70]!r}, which is no record's id" if unknown else "names no parent"
            raise InputError(
                f"{file}: row {row} {problem}. Name the column of ids with --field parents=COLUMN,"
                " or leave such rows out with --keep-going"
            )


@dataclass
class _RowFilter:
    """Accepts or refuses each row by its parents, and counts the refusals."""

    members: Members
    usable: Members
    done: Members
    apart: list[Members]
    refused: Counter[str] = field(default_factory=Counter)
    named: Members = field(default_factory=Members)
    taken: Members = field(default_factory=Members)
    shared: Members = field(default_factory=Members)  # parents of more than one row

    def __call__(self, family: Family | str) -> Family:
        if not isinstance(family, str):
            self.named.update(family)
            family = self._fault(family) or family
        if isinstance(family, str):
            self.refused[family] += 1
            return ()
        for at in family:
            (self.shared if at in self.taken else self.taken).add(at)
        return family

    def _fault(self, family: Family) -> str | None:
        if any(at in self.done or at not in self.members for at in family):
            return "replaced_parent"
        if any(at not in self.usable for at in family):
            return "withheld_parent"
        if family[1:] and any(len({at in members for at in family}) > 1 for members in self.apart):
            return "mixed_rights"
        return None


def commit_rows(
    store: Store,
    view: View,
    step: StepVersion,
    dataset: str,
    batches: Sequence[Rows],
    folder: Path,
    purpose: str,
    message: str | None,
    jobs: Jobs,
    drop_missing: bool = False,
) -> Imported:
    """Write and commit the rows whose parents all pass the gate. `folder` is a staging folder."""
    view = (store.view() if record_recipes(store, view) else view).within(dataset)
    members = active_members(view, dataset, purpose)
    usable = open_to_steps(view, decide(view, members, purpose=purpose))
    done, origin = _been_through(view, step), origin_of(step, len(results_of(view, step_id(step))))
    accept = _RowFilter(members, usable, done, merge_partitions(view))
    accepted = [batch._replace(families=list(map(accept, batch.families))) for batch in batches]
    missing = (usable & view.found("format", "text", "markup")) - done - accept.named
    if drop_missing:
        for some in map(members_of, view.parts(missing)):
            accepted.append(Rows(partial(_absent, len(some)), [(at,) for at in some]))
        missing = Members()

    def tasks() -> Iterator[tuple[Rows, dict[int, SegmentFile], dict[int, RecordId]]]:
        for batch in accepted:
            if numbers := {at >> POSITION_BITS for family in batch.families for at in _addresses(family)}:
                survivors = Members(batch.survivors.values())
                outputs.survivors |= survivors
                ids = dict(zip(survivors, view.ids(survivors), strict=True))
                yield batch, {number: view.segment(number) for number in numbers}, ids

    outputs = Outputs()
    workspace = Workspace(store.folder.for_workers(folder), view.secret, erased_texts(view))
    try:
        for part in mapper_for(jobs)(partial(_write, workspace, origin, accept.shared), tasks()):
            outputs.update(part)
    except DamagedError:
        if not store.erased_since(view) or not (newer := store.view()).keeps_addresses(view.roots):
            raise
        return commit_rows(store, newer, step, dataset, batches, folder, purpose, message, jobs, drop_missing)
    for at in (accept.named & usable) - done - accept.taken:
        outputs.fail(at, "the only rows made from it were refused")

    def work(transaction: Transaction) -> StepResult:
        if not transaction.keeps_addresses(view.roots):
            raise RefusedError("the store was joined with another meanwhile, and nothing was imported: try again")
        return _commit(transaction, dataset, origin, outputs, missing, purpose, message, jobs)

    result = giving_way(store, work)
    return Imported(result, sum(len(batch.families) for batch in batches), dict(accept.refused), len(missing))


def _been_through(view: View, step: StepVersion) -> Members:
    """Format 1 named the dataset in a step's object, so the objects are compared, and not their ids."""
    passes = view.values(passed(step["step"])).items()
    stated = ((view.object(ObjectId[StepVersion].fromhex(identity)), of) for identity, of in passes)
    return union(
        of for each, of in stated if (each["version"], each["parameters"]) == (step["version"], step["parameters"])
    )


def _commit(
    transaction: Transaction,
    dataset: str,
    origin: StepOrigin,
    outputs: Outputs,
    missing: Members,
    purpose: str,
    message: str | None,
    jobs: Jobs,
) -> StepResult:
    """The import joins an earlier stage of the same step, unless it took what a later stage gave."""
    step, view = step_object(origin["step"], origin["version"], origin["parameters"]), transaction.within(dataset)
    present = (outputs.inputs & view.dataset(dataset)) - _been_through(view, step)
    valid = open_to_steps(view, decide(view, present, purpose=purpose))
    sampled = view.found("review:sample", "pending")
    result, failed, counts = take_outputs(transaction, origin, outputs, valid, sampled, jobs)
    if result or failed:
        flow = datasets.flow_of(transaction, dataset, purpose=purpose)
        recipe, place = flow.recipe, len(flow.outcomes)
        for at in reversed(range(place)):
            if recipe[at].step == step:
                place = at
            if place == at or flow.outcomes[at].outputs.intersect(valid):
                break
        stage = recipe[place] if recipe[place:] else Stage(step, "import", ("text", "markup", "binary"))
        stage = replace(stage, failed=(stage.failed - valid) | failed)
        if result:
            stage = stage.using(put_result(transaction, result | {"passed_over": transaction.pack(missing)}))
        recipe[place : place + 1] = [stage]
        datasets.move(transaction, dataset, datasets.flow_of(transaction, dataset, recipe, purpose=purpose))
        if not transaction.is_empty:
            transaction.commit("run", message or f"Run {counts.name} on {counts.in_:,} documents", dataset=dataset)
    return replace(counts, commit=transaction.head.hex())


def _addresses(family: Family | str) -> Family:
    return () if isinstance(family, str) else family


def _absent(count: int) -> list[Drop]:
    return [Drop("missing")] * count


def _write(
    workspace: Workspace,
    step: StepOrigin,
    shared: Members,
    task: tuple[Rows, dict[int, SegmentFile], dict[int, RecordId]],
) -> Outputs:
    rows, files, ids = task
    with OutputWriter(workspace, step) as writer, Records(files) as records:
        for index, (family, outcome) in enumerate(zip(rows.families, rows.read(), strict=True)):
            if not (parents := [(at, records.entry(at)) for at in _addresses(family)]):
                continue
            (at, entry), body = parents[0], b""
            if isinstance(outcome, Keep):
                if outcome.metadata:
                    old = orjson.loads(entry.record.get("meta", "{}"))
                    outcome.metadata = None if (new := old | outcome.metadata) == old else new
                if len(parents) == 1 and at not in shared and isinstance(outcome.text, str):
                    if not outcome.text:
                        outcome = Drop("no_text")
                    elif blob_id(outcome.text.encode()) == entry.record["body"]:
                        outcome.text = None
                        body = body_of(records.segment(at), entry) if outcome.metadata else b""
            writer.take(parents, outcome, body, ids[rows.survivors[index]] if index in rows.survivors else None)
    return writer.outputs
