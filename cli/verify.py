"""`prov verify`."""

from collections.abc import Iterator

import click

import cas

from . import common
from .common import count, emit, short

_SHOWN_DOCUMENTS = 10


def _verified_lines(verified: "cas.Verified") -> Iterator[str]:
    for problem in verified.problems:
        yield f"problem: {problem.message}"
        if problem.affected or problem.snapshots:
            yield f"  affects {count(problem.affected, 'record')}; snapshots: {', '.join(problem.snapshots) or 'none'}"
        yield from (f"    {short(each['id'])} {each['url'] or ''}" for each in problem.documents[:_SHOWN_DOCUMENTS])
    totals = ", ".join(count(getattr(verified, f"{noun}s"), noun) for noun in ("commit", "record", "blob"))
    if verified.ok:
        yield f"OK: {totals}, {verified.erased:,} erased; head {short(verified.head)}, root key {short(verified.key)}"
    else:
        yield f"FAILED: {count(len(verified.problems), 'problem')} in {totals}"
        yield "A damaged file can be replaced by the file of the same name in a clone or a backup."


@click.command()
@click.option("--trust", metavar="FINGERPRINT", help="The root key to expect.  [default: those you have trusted]")
@common.jobs_options
@common.json_option
def verify(trust: str | None, jobs: int | None, ray: str | None) -> None:
    """Check every signature, link, root, record and blob."""
    store = cas.Store()
    with common.workers(jobs, ray) as pool, common.progress_bar("Verifying") as progress:
        verified = cas.verify(store, trust=trust, jobs=pool, progress=progress)
    emit(verified, _verified_lines, ok=verified.ok)
