"""`prov clone`, `push` and `pull`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

import cas

from . import common
from .common import count, emit, short, size

_accept_option = click.option(
    "--accept-head",
    is_flag=True,
    help="Go on although the remote's head does not descend from the last one seen there.",
)
_shared_option = click.option(
    "--shared", is_flag=True, help="Let the umask decide who can read the new folder.  [default: only its owner]"
)


def _lines(verb: str, synced: "cas.results.Synced") -> Iterator[str]:
    if synced.joined:
        yield "Both sides had new commits, and were joined." + ("" if synced.sent else " `prov push` shares the join.")
    yield from (f"  {notice}" for notice in synced.notices)
    moved = [
        f"{count(number, noun)} {what}"
        for number, noun, what in (
            (synced.received, "file", "received"),
            (synced.sent, "file", "sent"),
            (synced.rewritten, "pack", "rewritten without erased records"),
        )
        if number
    ]
    summary = f"{', '.join(moved)} ({size(synced.bytes)})" if moved else "no file to move"
    yield f"{verb} {synced.remote}: {summary}; head {short(synced.head)}"


@common.command()
@click.argument("url")
@click.argument("folder", metavar="DIR")
@click.option("--trust", metavar="FINGERPRINT", help="The root key to expect, and to trust from now on.")
@click.option("--no-bodies", is_flag=True, help="Take only what lineage, reports and proofs need.")
@_shared_option
@_accept_option
@common.jobs_options
def clone(no_bodies: bool, jobs: int | None, ray: str | None, **options: Any) -> None:
    """Make a verified copy of a remote store in DIR/.prov.

    \b
    prov clone s3://bucket/corpus corpus --trust FINGERPRINT

    An interrupted clone goes on where it stopped when it is run again.
    """
    with common.workers(jobs, ray) as pool, common.progress_bar("Cloning") as progress:
        synced = cas.clone(bodies=not no_bodies, jobs=pool, progress=progress, **options)
    emit(synced, partial(_lines, "Cloned"))


@common.command()
@click.argument("url", required=False)
@_shared_option
@_accept_option
@common.jobs_option
def push(url: str | None, shared: bool, accept_head: bool, jobs: int | None) -> None:
    """Send new commits and erasures to a path or an S3 bucket.

    \b
    prov push s3://bucket/corpus

    URL defaults to the remote that was used last. If the remote has moved on, this pulls and joins first.
    """
    with common.progress_bar("Pushing") as progress:
        synced = cas.push(cas.Store(), url, shared=shared, accept_head=accept_head, jobs=jobs, progress=progress)
    emit(synced, partial(_lines, "Pushed to"))


@common.command()
@click.argument("url", required=False)
@_accept_option
@common.jobs_options
def pull(url: str | None, accept_head: bool, jobs: int | None, ray: str | None) -> None:
    """Fetch and verify new commits and erasures from a remote.

    \b
    prov pull /mnt/team/corpus

    URL defaults to the remote that was used last. If both sides have new commits, they are joined.
    """
    with common.workers(jobs, ray) as pool, common.progress_bar("Pulling") as progress:
        synced = cas.pull(cas.Store(), url, accept_head=accept_head, jobs=pool, progress=progress)
    emit(synced, partial(_lines, "Pulled from"))
