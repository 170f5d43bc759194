"""`prov verify`."""

import re
from collections.abc import Iterator

import click

import cas

from . import common
from .common import count, emit, short
from .proofs import timestamp_ca_option, timestamp_lines

_SHOWN_DOCUMENTS = 10
_STORE_FILE = re.compile(r"(?:segments|tries|objects|blobs|commits)/")


def _unchecked_lines(unchecked: "cas.results.Unchecked") -> Iterator[str]:
    yield "Not checked:"
    if unchecked.records:
        yield f"  {count(unchecked.records, 'record')}, with their bodies"
    if unchecked.segments:
        yield f"  the checksums of {count(unchecked.segments, 'segment')}"
    if names := unchecked.snapshots:
        yield f"  the lists and totals of {count(len(names), 'snapshot')}: {', '.join(names)}"
    if unchecked.objects:
        yield f"  {count(unchecked.objects, 'file')} in objects/ and blobs/, except as other checks needed them"
    if unchecked.index_keys:
        yield f"  {count(unchecked.index_keys, 'key')} in index/"
    if unchecked.parents:
        yield "  whether each record's parents are in the store"
    if head := unchecked.verified_at:
        yield f"They had passed by head {short(head)}, and their files in the store show no write since."
    yield "Damage in them would not show here. Plain `prov verify` reads everything."


def _verified_lines(verified: "cas.results.Verified") -> Iterator[str]:
    if verified.all_new:
        yield f"Nothing was skipped: {verified.all_new}."
    for problem in verified.problems:
        yield f"problem: {problem.message}"
        if problem.affected or problem.snapshots:
            yield f"  affects {count(problem.affected, 'record')}; snapshots: {', '.join(problem.snapshots) or 'none'}"
        yield from (f"    {short(each['id'])} {each['url'] or ''}" for each in problem.documents[:_SHOWN_DOCUMENTS])
    if (since := verified.since) and since.commits_since is not None:
        yield f"The history holds the checkpoint {short(since.head)} and {count(since.commits_since, 'commit')} more."
        yield from timestamp_lines(since)
    totals = ", ".join(count(getattr(verified, f"{noun}s"), noun) for noun in ("commit", "record", "blob"))
    if verified.ok:
        sample = f" (a sample of {verified.sample:g}%)" if verified.sample else ""
        verdict = f"Checked in part{sample}, with no problem in" if verified.unchecked else "OK:"
        signed = f"head {short(verified.head)}, root key {short(verified.key)}"
        yield f"{verdict} {totals}, {verified.erased:,} erased; {signed}"
    else:
        yield f"FAILED: {count(len(verified.problems), 'problem')} in {totals}"
        if any(problem.affected or _STORE_FILE.search(problem.message) for problem in verified.problems):
            yield "A damaged file can be replaced by the file of the same name in a clone or a backup."
    if verified.no_bodies:
        yield "This clone was made with --no-bodies: the bodies that it lacks were not checked."
    if verified.unchecked:
        yield from _unchecked_lines(verified.unchecked)


def _proof_lines(proven: "cas.results.Proven") -> list[str]:
    if not proven.ok:
        return [*(f"problem: {problem}" for problem in proven.problems), "FAILED: this proof shows nothing"]
    return [
        *proven.statement,
        "OK: the proof holds. It does not show which model, if any, was trained on the snapshot.",
    ]


@common.command()
@click.option("--trust", metavar="FINGERPRINT", help="The root key to expect.  [default: those you have trusted]")
@click.option("--since", metavar="CHECKPOINT", help="Also hold the history, or the proof's keys, against this file.")
@timestamp_ca_option
@click.option("--new", is_flag=True, help="Skip what is unchanged since your last verify that passed.")
@click.option("--sample", metavar="PERCENT", help="Read this share of the records, at random; with --new, of the old.")
@click.option("--proof", metavar="FILE", help="Check this proof instead of a store.")
@common.jobs_options
def verify(
    trust: str | None,
    since: str | None,
    timestamp_ca: str | None,
    new: bool,
    sample: str | None,
    proof: str | None,
    jobs: int | None,
    ray: str | None,
) -> None:
    """Check every signature, link, root, record and blob; or check a proof.

    \b
    prov verify --new --sample 1
    prov verify --trust FINGERPRINT --since march.checkpoint
    prov verify --trust FINGERPRINT --proof post.proof
    """
    if timestamp_ca is not None and (since is None or proof is not None):
        raise click.UsageError("--timestamp-ca checks the checkpoint of a store: give --since, and no --proof")
    if proof is not None and (new or sample is not None):
        raise click.UsageError(
            "--new and --sample are for a store, and a proof is always checked whole: leave them out"
        )
    if proof is not None:
        proven = cas.verify_proof(proof, trust=trust, since=since)
        emit(proven, _proof_lines, ok=proven.ok)
        return
    store = cas.Store()
    with common.workers(jobs, ray) as pool, common.progress_bar("Verifying") as progress:
        verified = cas.verify(
            store,
            trust=trust,
            since=since,
            timestamp_ca=timestamp_ca,
            new=new,
            sample=sample,
            jobs=pool,
            progress=progress,
        )
    emit(verified, _verified_lines, ok=verified.ok)
