"""`add`: record files in the store."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import fspath
from pathlib import Path
from typing import Unpack

from cas.core import refs
from cas.core.encoding import Object
from cas.core.sets import Members
from cas.core.vocabulary import Reason
from cas.ingest import corrections, file_rows, moves, subjects
from cas.ingest.keywords import AddKeywords, CommitKeywords, check_commit, check_reading, refuse_parents, refuse_unknown
from cas.ingest.losses import Loss, losses
from cas.ingest.memos import Memos, OutdatedError
from cas.ingest.notices import notices
from cas.ingest.readers.choice import Names, choose
from cas.ingest.readers.reading import Input, ReadOptions, read_batches
from cas.ingest.readers.splits import USUAL_SIZES, Sizes
from cas.ingest.recording import Given, Recorded, record_batch
from cas.ingest.take_in import take_in
from cas.ingest.unchanged import read_changed
from cas.parallel.pool import Jobs, Progress, mapper_for
from cas.rights import licenses
from cas.rights.advice import next_step, remedies
from cas.rights.declarations import Declarations, declare
from cas.rights.gate import REASONS, Decision, decide
from cas.rights.giving_way import giving_way, unless_removed
from cas.store import user_config
from cas.store.row_links import record_links
from cas.store.staging import Workspace
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View

_SHORT_WORK = 256 << 20  # bytes of input


@dataclass
class Added:
    commit: str  # the head, if there was nothing to commit
    added: int  # new records, evidence included
    skipped: int  # already there
    replaced: int  # documents that left the dataset for their corrected versions
    moved: int  # documents in place that are now read from another place
    failed: int  # documents over a size limit, plus damaged ranges
    evidence: int
    eligible: int  # of the documents in the input
    withheld: dict[Reason, int]
    remedies: dict[Reason, str]
    next: str | None
    refused: dict[str, int]  # by the limit that they passed
    damaged: list[Object]
    passed_over: list[str]  # tables without text that lay beside web archives
    lost: int  # older documents that the input's opt-out evidence now withholds
    snapshots: list[Loss]  # those that lose any
    notices: list[str]  # columns that were not used, and evidence that is lacking


@dataclass(eq=False, repr=False)
class Staging:
    """The segments that the workers staged, and what they left out of the input."""

    batches: list[Recorded] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    refused: dict[str, int] = field(default_factory=dict)
    damaged: list[Object] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # from the choice of files


def stage_inputs(
    workspace: Workspace,
    inputs: Sequence[Input],
    given: Given,
    options: ReadOptions,
    jobs: Jobs = None,
    progress: Progress | None = None,
    meanwhile: Callable[[], object] = lambda: None,
    subject_columns: Mapping[str, str] | None = None,
    memos: Memos | None = None,
) -> Staging:
    """The workers' half of `add`. It needs neither a key nor the index.

    `meanwhile` is the driver's own preparation. It is called first if the input is large, so that a failure comes
    early, and otherwise as the last split starts, when cores fall idle.
    `subject_columns` are those that sources remember, by the source's id. `memos` spare the parsing of old input.
    """
    total = None if any(each.size is None for each in inputs) else sum(each.size or 0 for each in inputs)

    def in_turn() -> Iterator[Input]:
        yield from inputs
        last()

    if total is None or total >= _SHORT_WORK:
        meanwhile()
    last = meanwhile if total is not None and total < _SHORT_WORK else lambda: None
    staging, refused, done = Staging(), Counter[str](), 0
    remembered = subjects.Remembered(workspace.secret, given, subject_columns) if subject_columns else None
    options = options._replace(relay=options.relay and not callable(jobs), remembered=remembered)
    work, mapper = partial(record_batch, workspace, given), mapper_for(jobs)
    if memos:
        batches = read_changed(inputs, options, work, mapper, memos, last)
    else:
        batches = read_batches(in_turn(), options, work, mapper)
    for report, recorded in batches:
        files = file_rows.describe(workspace.secret, recorded.origin, report.starts)
        staging.batches.append(recorded._replace(source={**recorded.source, **report.tables}, files=files))
        staging.files += (name for name in report.files if name not in report.passed_over)
        staging.passed_over += report.passed_over
        staging.damaged += (each._asdict() for each in report.skipped)
        refused.update(report.refused)
        done += report.consumed
        if progress:
            progress(done, total)
    return replace(staging, files=list(dict.fromkeys(staging.files)), refused=dict(refused))


def commit_staged(
    transaction: Transaction,
    staging: Staging,
    said: Declarations,
    keywords: CommitKeywords,
    operation: str = "add",
    reread: moves.Reread | None = None,
) -> Added:
    """The driver's half of `add`: take in the staged segments, put their documents in the dataset, and commit."""
    dataset = keywords.get("dataset", "main")
    arrived = take_in(transaction, staging.batches, keywords.get("jobs"), reread)
    force = keywords.get("replace_rows", False)
    corrected = corrections.superseded(transaction, arrived, dataset, force=force)
    corrections.inherit_removals(transaction, arrived, corrected, force=force)
    evidence = arrived.new & transaction.found("role")
    documents = (arrived.new | arrived.known) - transaction.found("role")
    said.check_replacing(transaction, arrived.known)
    declare(transaction, documents, said)
    if arrived.twins:  # keep one of each set of equal records, preferring one that the dataset already took in
        taken = transaction.members("intake", dataset)
        documents -= Members(at for twins in arrived.twins for at in sorted(twins, key=taken.__contains__)[:-1])
    # `intake` holds all that the dataset has taken in, so that a repeated add does not bring back what a step replaced.
    known, state = transaction.members("intake", dataset, documents), transaction.ref(refs.DATASET / dataset)
    if state is None:
        transaction.change_set("dataset", dataset, add=documents - known)
    elif state.get("deleted") and documents:
        from cas.recipes.datasets import set_state  # loads numpy

        set_state(transaction, dataset, state | {"deleted": False})
    transaction.change_set("intake", dataset, add=documents)
    if corrected.replaced:
        from cas.recipes.datasets import exchange  # loads numpy

        unless_removed(transaction, corrected.replaced)
        exchange(transaction, dataset, corrected.replaced)
    record_links(transaction, refs.CORRECTED, corrected.pairs)
    file_rows.remember(transaction, staging.batches, arrived.runs, arrived.earlier)
    scoped = transaction.within(dataset)
    decision, present = _decide_present(scoped, dataset, documents, known)
    withheld = Counter(decision.withheld) + Counter[Reason]({"removed": arrived.refused})
    lost, snapshots = losses(transaction, arrived.rejudged, keywords.get("jobs"))
    head = transaction.head
    if not transaction.is_empty or staging.damaged or staging.refused:
        files = staging.files
        where = Path(files[0]).name if len(files) == 1 else f"{len(files):,} files"
        others = {"replace": len(corrected.replaced), "move": arrived.moved}
        also = "".join(f", {verb} {number:,}" for verb, number in others.items() if number)
        message = keywords.get("message") or f"Add {len(arrived.new):,} records from {where}{also}"
        head = transaction.commit(operation, message, files=files, refused=staging.refused, damaged=staging.damaged)
    return Added(
        commit=head.hex(),
        added=len(arrived.new),
        skipped=arrived.repeated,
        replaced=len(corrected.replaced),
        moved=arrived.moved,
        failed=sum(staging.refused.values()) + len(staging.damaged),
        evidence=len(evidence),
        eligible=len(decision.admitted),
        withheld=dict(withheld),
        remedies=remedies(scoped, decision, dataset=dataset),
        next=next_step(scoped, present, dataset=dataset),
        refused=staging.refused,
        damaged=staging.damaged,
        passed_over=staging.passed_over,
        lost=lost,
        snapshots=snapshots,
        notices=[
            *staging.notices,
            *corrected.notices(transaction),
            *notices(transaction, staging.batches, staging.files, decision),
        ],
    )


def _decide_present(view: View, dataset: str, documents: Members, known: Members) -> tuple[Decision, Members]:
    """Judge the documents by what the dataset's steps made of them, if anything. Also gives the admitted versions."""
    decision = decide(view, documents)
    if not (replaced := known and known - view.dataset(dataset)):
        return decision, decision.admitted
    from cas.recipes.datasets import Trail  # loads numpy

    trail = Trail(view, dataset)
    versions = decide(view, trail.descendants(replaced) & view.dataset(dataset))
    lost = replaced - trail.ancestors(versions.admitted)
    reasons = {reason: trail.ancestors(of) & lost for reason, of in versions.reasons.items()}
    reasons = {
        reason: of
        for reason in REASONS
        if (of := reasons.get(reason, Members()) | decision.reasons.get(reason, Members()))
    }
    return decision._replace(admitted=decision.admitted - lost, reasons=reasons), (
        decision.admitted - replaced
    ) | versions.admitted


def add(
    store: Store,
    paths: PathLike | Sequence[PathLike],
    *,
    splits: Names = None,
    configs: Names = None,
    progress: Progress | None = None,
    sizes: Sizes = USUAL_SIZES,
    **keywords: Unpack[AddKeywords],
) -> Added:
    """Record archives, tables and folders. A damaged file commits nothing, unless `keep_going`."""
    refuse_unknown("add", keywords, AddKeywords)
    view = store.writable_view(open_key=False)
    refuse_parents(keywords)
    given, options = check_reading(view, keywords)
    said, options, jobs = check_commit(view, keywords), options._replace(sizes=sizes), keywords.get("jobs")
    (inputs, notes), columns = choose(as_paths(paths), options, splits, configs), subjects.remembered(view)
    recall = not view.joined  # after a join, each record is looked up, since the store may have it twice
    while True:
        try:
            with store.staging() as folder:
                workspace = Workspace(store.folder.for_workers(folder), view.secret)
                prepare = partial(_prepare_commit, view)
                memos = Memos(view, given, columns) if recall else None
                staging = stage_inputs(workspace, inputs, given, options, jobs, progress, prepare, columns, memos)
                reread = (
                    None if options.in_place else partial(_in_place, workspace, inputs, given, options, jobs, columns)
                )
                staging = replace(staging, notices=notes)
                return giving_way(store, partial(_commit_read, staging, said, keywords, reread, memos, options))
        except OutdatedError:
            recall = False
        except subjects.SubjectsNotReadError as error:  # read again, with the column that the commit found
            if error.source in columns or any(each.size is None for each in inputs):
                raise
            columns[error.source] = error.column


def _commit_read(
    staging: Staging,
    said: Declarations,
    keywords: CommitKeywords,
    reread: moves.Reread | None,
    memos: Memos | None,
    options: ReadOptions,
    transaction: Transaction,
) -> Added:
    if memos:
        memos.confirm(transaction, staging.batches if options.in_place else ())
    return commit_staged(transaction, staging, said, keywords, reread=reread)


def _in_place(
    workspace: Workspace,
    inputs: Sequence[Input],
    given: Given,
    options: ReadOptions,
    jobs: Jobs,
    columns: Mapping[str, str],
) -> list[Recorded]:
    """Read the files again for their places, which the documents that were added in place before may need."""
    files, options = [each for each in inputs if each.size is not None], options._replace(in_place=True)
    return stage_inputs(workspace, files, given, options, jobs, subject_columns=columns).batches


def _prepare_commit(view: View) -> None:
    """Open the signing key and compile the licence table, which the commit needs."""
    user_config.load_key(user_config.choose_signer(view.authority, "writer"))
    licenses.terms("LicenseRef-none")


def as_paths(paths: PathLike | Sequence[PathLike]) -> list[str]:
    return [fspath(path) for path in (paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths])]
