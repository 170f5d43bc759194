"""`fetch`: crawl URLs politely into a WARC, and record that as `add` would."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from cas.core.errors import InputError
from cas.ingest.add import Added, commit_staged, stage_inputs
from cas.ingest.fetcher.crawl import fetch_to_warc
from cas.ingest.keywords import AddKeywords, check_commit, check_reading, refuse_unknown
from cas.ingest.readers.reading import resolve
from cas.rights import rules
from cas.rights.forms import read_limited
from cas.rights.giving_way import giving_way
from cas.rights.selectors import UrlRules
from cas.store.staging import Workspace
from cas.store.store import PathLike, Store
from cas.store.view import View

MAX_LIST = 256 << 20


@dataclass
class Fetched(Added):
    fetched: int  # responses, whatever their status
    blocked: int  # URLs under a removal rule: neither requested nor recorded
    not_fetched: dict[str, int]  # by reason
    problems: list[str]  # the first of those, as lines


def read_urls(path: PathLike) -> list[str]:
    """One URL a line, with `#` comments."""
    try:
        lines = read_limited(path, MAX_LIST, "the list of URLs").decode("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise InputError(f"{path}: {error}; save it as UTF-8 text, one URL a line") from error
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def removed_urls(view: View) -> Callable[[str], bool]:
    return UrlRules(view, [rule for _, rule in rules.standing_rules(view)]).covers


def fetch(
    store: Store,
    urls: str | Iterable[str] = (),
    *,
    from_file: PathLike | None = None,
    sitemaps: Sequence[str] = (),
    terms: Sequence[str] = (),
    delay: float = 1.0,
    allow_private: bool = False,
    warc: PathLike | None = None,
    **keywords: Unpack[AddKeywords],
) -> Fetched:
    """Fetch what robots.txt allows, with each site's opt-out files. `warc` names a new file that keeps the archive."""
    refuse_unknown("fetch", keywords, AddKeywords)
    view = store.writable_view()
    # Opt-outs are judged for the same robots.txt token that the sites were shown.
    agent = keywords["agent"] = keywords.get("agent") or keywords.get("collector") or "prov"
    given, options = check_reading(view, keywords)
    said = check_commit(view, keywords)
    urls = [*([urls] if isinstance(urls, str) else urls), *(read_urls(from_file) if from_file else ())]
    if not (urls or sitemaps or terms):
        raise InputError("there is nothing to fetch: give URLs, or a file of them with --from")
    if warc is not None and Path(warc).exists():
        raise InputError(f"{warc} exists: give --warc a new file")
    if options.in_place and warc is None:
        raise InputError("--in-place needs an archive that stays: add --warc FILE")
    with store.staging() as folder:
        archive = Path(warc or folder / "fetch.warc.gz")
        report = fetch_to_warc(
            urls,
            archive,
            agent=agent,
            delay=delay,
            allow_private=allow_private,
            terms=terms,
            sitemaps=sitemaps,
            blocked=removed_urls(view),
        )
        if set(report.not_fetched) == {"invalid_url"} and not (report.evidence or report.blocked):
            archive.unlink()
            raise InputError(report.problems[0].removeprefix("invalid_url: "))
        keywords["message"] = keywords.get("message") or f"Fetch {report.fetched:,} responses"
        workspace = Workspace(store.folder.for_workers(folder), view.secret)
        staging = stage_inputs(workspace, resolve([str(archive)]), given, options, keywords.get("jobs"))
        staging = staging if warc else replace(staging, files=[])
        added = giving_way(store, lambda transaction: commit_staged(transaction, staging, said, keywords, "fetch"))
    return Fetched(
        **vars(added),
        fetched=report.fetched,
        blocked=report.blocked,
        not_fetched=dict(report.not_fetched),
        problems=report.problems,
    )
