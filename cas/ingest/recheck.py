"""`recheck`: today's opt-out state, recorded beside the state at fetch time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cas.core import refs
from cas.core.errors import InputError
from cas.core.sets import Members, union
from cas.ingest import opt_outs
from cas.ingest.add import Staging, as_paths, stage_inputs
from cas.ingest.losses import Loss, losses
from cas.ingest.readers.reading import ReadOptions, resolve
from cas.ingest.recording import Given
from cas.ingest.take_in import take_in
from cas.parallel.pool import Jobs
from cas.rights.detect.signals import site_and_path
from cas.rights.detect.sites import ROBOTS
from cas.rights.giving_way import giving_way
from cas.rights.protocols import PROTOCOLS
from cas.store.erased_meanwhile import map_parts
from cas.store.staging import Staged, Workspace
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import Part, View, read_parts


@dataclass
class Rechecked:
    commit: str | None  # None in a dry run; the head, if there was nothing to record
    checked: int
    changed: int  # documents for which an opt-out appeared or went
    opted_out: int  # those of them for which one appeared
    evidence: int  # new captures
    snapshots: list[Loss]
    problems: list[str] = field(default_factory=list)  # sites that gave no answer, and damaged ranges


def recheck(
    store: Store,
    paths: PathLike | Sequence[PathLike] = (),
    *,
    live: bool = False,
    dry_run: bool = False,
    agent: str = "prov",
    delay: float = 1.0,
    allow_private: bool = False,
    keep_going: bool = False,
    message: str | None = None,
    jobs: Jobs = None,
    preview: Callable[[Rechecked], None] | None = None,
) -> Rechecked:
    """Judge every page by the newest captures: those held, those in `paths` and, with `live`, the sites' own.

    `preview` is given the result before it is committed.
    """
    view = store.view() if dry_run else store.writable_view()
    archives, problems = resolve(named) if (named := as_paths(paths)) else [], []
    with store.staging() as folder:
        if live:
            warc = folder / "recheck.warc.gz"
            problems = _fetch_opt_outs(view, warc, agent, delay, allow_private, jobs)
            archives += resolve([str(warc)])
        given, options = Given(source="recheck", evidence=True), ReadOptions({}, keep_going)
        workspace = Workspace(store.folder.for_workers(folder), view.secret)
        staging = stage_inputs(workspace, archives, given, options, jobs) if archives else Staging()
        problems += (f"{each['file']}: {each['cause']}" for each in staging.damaged)
        problems += (f"{number:,} refused: {reason}" for reason, number in staging.refused.items())

        def judge_and_commit(transaction: Transaction) -> Rechecked:
            result = replace(_judge(transaction, staging, jobs), problems=problems)
            if preview:
                preview(result)
            if not dry_run:
                if not transaction.is_empty:
                    files = [file for file in staging.files if not file.startswith(str(folder))]
                    said = message or f"Recheck {result.checked:,} documents: {result.changed:,} changed"
                    transaction.commit("recheck", said, files=files, damaged=staging.damaged)
                result.commit = transaction.head.hex()
            return result

        return giving_way(store, judge_and_commit)


def _judge(transaction: Transaction, staging: Staging, jobs: Jobs) -> Rechecked:
    if any(batch.staged and _has_documents(batch.staged) for batch in staging.batches):
        raise InputError("recheck reads web archives, and these files hold other documents: use `prov add` for those")
    pages, before = opt_outs.pages(transaction), _opt_outs(transaction)
    arrived = take_in(transaction, staging.batches, jobs, judge=opt_outs.judge_all)
    after = _opt_outs(transaction)
    lost = {loss.snapshot: loss for loss in losses(transaction, arrived.rejudged, jobs)[1]}
    return Rechecked(
        commit=None,
        checked=len(pages),
        changed=len(union(old ^ current for old, current in zip(before, after, strict=True)) & pages),
        opted_out=len(union(current - old for old, current in zip(before, after, strict=True)) & pages),
        evidence=len(arrived.new),
        snapshots=[lost.get(name, Loss(name, 0, 0)) for name in transaction.ref_names(refs.SNAPSHOT)],
    )


def _has_documents(staged: Staged) -> bool:
    return sum(len(of) for (signal, _, _), of in staged.findings.items() if signal == "role") < staged.file.length


def _opt_outs(view: View) -> list[Members]:
    """For each kind of opt-out, the records that have it by the newest evidence."""
    denied = view.found("robots_now", "denied") | (view.found("robots", "denied") - view.found("robots_now"))
    rechecked = view.found("tdm_now")
    return [denied, *(view.found("tdm_now", each) | (view.found("tdm", each) - rechecked) for each in PROTOCOLS)]


def _sites_of(parts: list[Part]) -> set[str]:
    return {split[0] for _, entry, _ in read_parts(parts) if (split := site_and_path(entry.record["url"]))}


def _fetch_opt_outs(view: View, warc: Path, agent: str, delay: float, allow_private: bool, jobs: Jobs) -> list[str]:
    from cas.ingest.fetch import removed_urls  # both load warcio and ssl
    from cas.ingest.fetcher.crawl import fetch_to_warc

    pages = opt_outs.pages(view) - view.members("store", "removed")
    sites = set[str]().union(*map_parts(view, _sites_of, pages, jobs))
    return fetch_to_warc(
        (site + ROBOTS for site in sorted(sites)),
        warc,
        agent=agent,
        delay=delay,
        allow_private=allow_private,
        evidence_only=True,
        blocked=removed_urls(view),
    ).problems
