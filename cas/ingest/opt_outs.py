"""Opt-out findings from all the evidence that the store holds: sites' opt-out files, and other captures of a page.

They are made after the bodies are stored, since a robots.txt may come later in the file, in another file or in
another command. `robots` and `tdm` hold the state at a page's fetch. `robots_now` and `tdm_now` hold the state by the
newest evidence, where that differs or a recheck has recorded it.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from cas.core.errors import DamagedError
from cas.core.ids import ObjectId
from cas.core.index_keys import IndexKeys
from cas.core.records import Origin
from cas.core.sets import Members, union
from cas.core.urls import split_url
from cas.core.vocabulary import Finding, Signal
from cas.ingest.evidence import Evidence, Page, read_pages
from cas.ingest.look_ups import look_up
from cas.ingest.recording import tdm_findings
from cas.parallel.pool import Jobs, mapper_for
from cas.rights import settings
from cas.rights.detect import signals
from cas.rights.detect.sites import MAX_REDIRECTS, Verdict
from cas.rights.protocols import PROTOCOLS
from cas.store import graph, state
from cas.store.erased_meanwhile import Unread, despite_erasures, erased_later, map_parts
from cas.store.transaction import Transaction
from cas.store.view import Part, View, members_of, read_parts

_TASKS_PER_LOOKUP = 32  # tasks share a look-up, since one scan of a large index costs as much as a task
_PAGES_PER_TASK, _FILES_PER_TASK = 131_072, 16_384  # at most, where pages share their sites' files
_TASKS = 8  # at least
_FEW = 16  # one record in this many

Item = TypeVar("Item")
Judge = Callable[[Transaction, Members, Jobs], Members]


class _Survey(NamedTuple):
    pages: Members
    files: bytes  # the index keys of their opt-out files
    urls: bytes  # and of their other records


class _Group(NamedTuple):
    """Pages with what bears on them."""

    agent: str | None
    pages: Members
    files: Members
    recaptures: Members  # other records of the same pages that can hold signals
    same_pages: Members  # all their other records


class _Task(NamedTuple):
    pages: list[Part]
    files: list[Part]
    recaptures: list[Part]
    agent: str | None
    at_fetch: Members  # the pages whose state at the fetch is judged
    tracked: Members  # those that get a finding of the latest state even if that is no different


def _touched(view: View, new: Members, jobs: Jobs) -> Members:
    """The records on which newly arrived ones may bear, and those of them on which anything may."""
    arrived = view.found("located", among=new)
    if not arrived:
        return Members()
    arrived -= graph.derived(view) | view.erased
    if not (view.found("role", "opt_out") or view.found("refers")):
        # Without opt-out files, only a reservation in one record of a page can bear on another.
        reserving = view.found("tdm", *PROTOCOLS) | view.found("role", "recheck")
        if len(reserving := reserving and reserving & _originals(view)) < len(arrived):
            arrived &= _same_pages(view, reserving, jobs)
        if not arrived:
            return Members()
    touched = arrived | governed_by(view, arrived, jobs)
    return touched | _same_pages(view, touched & view.found("role", "recheck", "terms"), jobs)


def judge_arrivals(transaction: Transaction, new: Members, jobs: Jobs) -> Members:
    """Bring opt-out findings up to date for newly arrived records, pages and evidence alike.

    It reads the new records and the pages that they bear on. Returns the records whose findings changed, with their
    descendants.
    """
    if not (touched := _touched(transaction, new, jobs)):
        return touched
    changed, same_pages = _judge(transaction, touched, Members(), jobs)
    return changed | _judge(transaction, same_pages - touched, Members(), jobs)[0]


def judge_all(transaction: Transaction, new: Members, jobs: Jobs) -> Members:
    """As `judge_arrivals`, and record the latest state of every page.

    Every page, since the list of crawlers or the reading of a file may have changed since it was judged.
    """
    return _judge(transaction, _touched(transaction, new, jobs), pages(transaction), jobs)[0]


def explain(view: View, page: int, *, latest: bool = False) -> Verdict:
    """One page's verdict with the lines that decide it, from the evidence now held."""
    one = Members([page])
    (agent,) = _by_agent(view, one)
    (group,) = _groups(view, agent, iter([_survey(view.secret, _all_parts(view, one))]), None)
    task = _task(view, group, one, one)
    (own,) = read_pages(task.pages)
    evidence = Evidence(task.files, [own], task.recaptures, task.agent, settings.crawlers(view) if task.files else ())
    return evidence.latest(own)[0] if latest else evidence.at_fetch(own)


def pages(view: View) -> Members:
    """Fetches and imports that have a URL and are not evidence."""
    return _originals(view) - view.found("role")


def _originals(view: View) -> Members:
    return view.found("located") - graph.derived(view) - view.erased


def _url_keys(secret: bytes, parts: list[Part]) -> bytes:
    url = IndexKeys(secret).url
    return b"".join([url(entry.record["url"]) for _, entry, _ in read_parts(parts)])


def _same_pages(view: View, members: Members, jobs: Jobs) -> Members:
    """The records whose URL has the same normal form as one of these."""
    if not members:
        return members
    return _having(view, map_parts(view, partial(_url_keys, view.secret), members, jobs), jobs)


def _in_batches(items: Iterator[Item]) -> Iterator[list[Item]]:
    return iter(lambda: list(islice(items, _TASKS_PER_LOOKUP)), [])


def _having(view: View, keys: Iterable[bytes], jobs: Jobs) -> Members:
    return union(look_up(view, ([b"".join(some)] for some in _in_batches(filter(None, keys))), jobs))


def _referred_to(view: View, new: Members) -> Members:
    """New captures that an earlier redirect or link points to: an opt-out file may have any URL."""
    earlier = view.found("refers") - new
    if len(new) < len(earlier):  # read whichever side is smaller
        earlier &= view.lookup(view.index_keys.referral(entry.record["url"]) for _, entry in view.records(new))
    return view.lookup(view.index_keys.url(url) for _, of in view.records(earlier) for url in of.record["refers"]) & new


def _scope_keys(secret: bytes, parts: list[Part]) -> tuple[bytes, bytes]:
    """The index keys of these files' hosts, and of the captures that point to them."""
    keys, urls = IndexKeys(secret), {entry.record["url"] for _, entry, _ in read_parts(parts)}
    hosts = {split_url(url)[0] for url in urls}
    return b"".join([keys.key("domain", host) for host in hosts if host]), b"".join(map(keys.referral, urls))


def _scopes(view: View, files: Members, jobs: Jobs) -> list[tuple[bytes, bytes]]:
    return list(map_parts(view, partial(_scope_keys, view.secret), files, jobs))


def governed_by(view: View, new: Members, jobs: Jobs) -> Members:
    """The older records on which new ones may bear as opt-out files, directly or at the end of a redirect or link."""
    older = _originals(view) - new
    if not older:
        return older
    files = (new & view.found("role", "opt_out")) | _referred_to(view, new)
    frontier, linking, hosts = files, Members(), list[bytes]()
    for _ in range(MAX_REDIRECTS):
        scopes = _scopes(view, frontier, jobs)
        hosts += (keys for keys, _ in scopes)
        frontier = _having(view, (keys for _, keys in scopes), jobs) - linking - files
        if not frontier:
            break
        linking |= frontier
    return (_having(view, hosts, jobs) | linking) & older


def _survey(secret: bytes, parts: list[Part]) -> _Survey:
    keys, hosts, linked, own = IndexKeys(secret), set(), set[str](), []
    for _, entry, _ in read_parts(parts):
        host, normal = split_url(entry.record["url"])
        hosts.add(host)
        linked.update(entry.record.get("refers", ()))
        own.append(keys.key("url", normal))
    files = b"".join([*(keys.key("site", host) for host in hosts if host), *map(keys.url, linked)])
    return _Survey(members_of(parts), files, b"".join(own))


def _looked_up(view: View, surveys: Iterator[_Survey], jobs: Jobs) -> Iterator[tuple[Members, Members, Members]]:
    surveyed = deque[Members]()

    def requests(some: list[_Survey]) -> list[bytes]:
        surveyed.extend(each.pages for each in some)
        return [keys for each in some for keys in (each.files, each.urls)]

    found = look_up(view, map(requests, _in_batches(surveys)), jobs)
    return ((surveyed.popleft(), files, urls) for files, urls in zip(found, found, strict=True))


def _with_referred(view: View, files: Members, start: Members, originals: Members, referring: Members) -> Members:
    frontier = files | start
    for _ in range(MAX_REDIRECTS):
        urls = [url for _, entry in view.records(frontier & referring) for url in entry.record["refers"]]
        frontier = (view.lookup(map(view.index_keys.url, urls)) & originals) - files
        if not frontier:
            break
        files = files | frontier
    return files


def _all_parts(view: View, members: Members) -> list[Part]:
    return [part for task in view.parts(members, len(members) or 1) for part in task]


def _plain_rows(view: View) -> Members:
    """Rows of tables that hold no signal. They are not read as other captures of a page: millions may share a URL."""
    rows = view.verdicts("located").get(("yes", "declared"), Members()) & view.found("format", "text")
    return rows - view.found("tdm", *PROTOCOLS)


def _without_idle(view: View, members: Members, jobs: Jobs) -> Members:
    """Leave out the plain rows that no evidence bears on, where it is quicker to find those that some does."""
    rows = _plain_rows(view)
    others, idle = _originals(view) - rows, members & rows
    if len(others) * _FEW > len(idle):
        return members
    idle -= view.found("refers") | view.found("robots_now") | view.found("tdm_now")
    for signal in ("robots", "tdm"):  # a verdict whose evidence is gone has to be taken back
        for (value, basis), of in view.verdicts(signal).items():
            if value != "unknown" and basis != "declared":
                idle -= of
    governed = _having(view, (keys for keys, _ in _scopes(view, others & view.found("role", "opt_out"), jobs)), jobs)
    return members - (idle - governed - _same_pages(view, others, jobs))


def _by_agent(view: View, members: Members) -> dict[str | None, Members]:
    found: defaultdict[str | None, Members] = defaultdict(Members)
    for origin, of in view.values("origin", members).items():
        if of:
            found[view.object(ObjectId[Origin].fromhex(origin)).get("agent")] |= of
    return found


def _groups(view: View, agent: str | None, surveys: Iterator[_Survey], jobs: Jobs) -> Iterator[_Group]:
    originals, rows, referring = _originals(view), _plain_rows(view), view.found("refers")
    for own, of_sites, same_urls in _looked_up(view, surveys, jobs):
        same_pages = (same_urls & originals) - own
        recaptures = same_pages - rows
        files = _with_referred(view, of_sites & originals, recaptures, originals, referring)
        yield _Group(agent, own, files, recaptures, same_pages)


def _joined(groups: list[_Group]) -> Iterator[_Group]:
    """Join neighbours that share most of their files, since to parse a file costs as much as to judge many pages."""
    most = min(_PAGES_PER_TASK, max(_FILES_PER_TASK, sum(len(each.pages) for each in groups) // _TASKS))
    while groups:
        held = groups.pop()
        while groups and len(held.pages) + len((other := groups[-1]).pages) <= most:
            files = held.files | other.files
            if len(files) > _FILES_PER_TASK or 2 * held.files.intersection_cardinality(other.files) <= len(other.files):
                break
            own = held.pages | groups.pop().pages
            recaptures = (held.recaptures | other.recaptures) - own
            held = _Group(held.agent, own, files, recaptures, held.same_pages | other.same_pages)
        yield held


def _task(view: View, group: _Group, at_fetch: Members, tracked: Members) -> _Task:
    own, files, recaptures = (_all_parts(view, each) for each in (group.pages, group.files, group.recaptures))
    return _Task(own, files, recaptures, group.agent, group.pages & at_fetch, group.pages & tracked)


def _fetch_findings(page: Page, verdict: Verdict) -> list[Finding]:
    findings = list(tdm_findings(page.status, verdict))
    if verdict.robots_basis:
        findings.append(("robots", verdict.robots, verdict.robots_basis))
    elif page.requested and any(each.signal == "robots" for each in verdict.evidence):
        findings.append(("robots", "unknown", "observed"))  # the capture that counts cannot be read
    return findings


def _latest_findings(verdict: Verdict, status: int | None) -> Iterator[Finding]:
    """Findings of the latest state. An unreadable file gives none, so that it cannot lift an opt-out."""
    if verdict.robots_basis:
        yield "robots_now", verdict.robots, verdict.robots_basis
    if verdict.reserved or not verdict.undecided:
        yield from tdm_findings(status, verdict, "tdm_now")


def _judge_task(crawlers: tuple[str, ...], task: _Task) -> dict[Finding, Members]:
    own = read_pages(task.pages)
    evidence = Evidence(task.files, own, task.recaptures, task.agent, crawlers)
    found: defaultdict[Finding, list[int]] = defaultdict(list)
    for page in own:
        tracked = page.address in task.tracked
        if page.address in task.at_fetch:
            then = evidence.at_fetch(page)
            findings = _fetch_findings(page, then)
            if tracked or not evidence.still_holds(page, then):
                now, status = evidence.latest(page)
                if tracked or (now.robots, now.reserved.keys()) != (then.robots, then.reserved.keys()):
                    findings += _latest_findings(now, status)
        else:
            findings = list(_latest_findings(*evidence.latest(page)))
        for finding in findings:
            found[finding].append(page.address)
    sets = {finding: Members(addresses) for finding, addresses in found.items()}
    for each in sets.values():
        each.run_optimize()
    return sets


def _try_judging(crawlers: tuple[str, ...], task: _Task) -> dict[Finding, Members] | Unread:
    try:
        return _judge_task(crawlers, task)
    except DamagedError as error:
        return Unread(members_of(task.pages), error)


def _findings(
    view: View, groups: list[_Group], at_fetch: Members, tracked: Members, jobs: Jobs
) -> dict[Finding, Members]:
    work, joined = partial(_try_judging, settings.crawlers(view)), list(_joined(groups))

    def attempt(some: Members) -> Iterator[dict[Finding, Members] | Unread]:
        gone = erased_later(view)
        left = (
            each._replace(pages=own, files=each.files - gone, recaptures=each.recaptures - gone)
            for each in joined
            if (own := each.pages & some)
        )
        return mapper_for(jobs, len(some))(work, (_task(view, each, at_fetch, tracked) for each in left))

    pieces: defaultdict[Finding, list[Members]] = defaultdict(list)
    for findings in despite_erasures(view, union(each.pages for each in joined), attempt):
        for finding, of in findings.items():
            pieces[finding].append(of)
    return {finding: union(of) for finding, of in pieces.items()}


def _judge(transaction: Transaction, at_fetch: Members, rechecked: Members, jobs: Jobs) -> tuple[Members, Members]:
    """Record findings for those of these records that are pages: of their state at the fetch, and of the latest.

    Returns the records whose findings changed, and the other records of the same pages.
    """
    changed, same_pages, members = Members(), Members(), (at_fetch | rechecked) & pages(transaction)
    if not (members := members and _without_idle(transaction, members, jobs)):
        return changed, same_pages
    tracked = rechecked | transaction.found("robots_now") | transaction.found("tdm_now")
    rows, reserving = _plain_rows(transaction), transaction.found("tdm", *PROTOCOLS)

    def has_evidence(group: _Group) -> bool:
        own = group.pages
        return bool(group.files or group.recaptures or own.intersect(reserving) or (group.same_pages and own - rows))

    for agent, of_agent in _by_agent(transaction, members).items():
        surveys = map_parts(transaction, partial(_survey, transaction.secret), of_agent, jobs)
        groups = [each for each in _groups(transaction, agent, surveys, jobs) if rechecked or has_evidence(each)]
        if not groups:
            continue
        same_pages |= union(each.same_pages for each in groups)
        evidence = transaction.pack(union(each.files | each.recaptures for each in groups))
        found = _findings(transaction, groups, at_fetch, tracked, jobs)
        for signal in sorted({finding[0] for finding in found}):
            verdicts = {finding[1:]: of for finding, of in found.items() if finding[0] == signal}
            news = graph.handed_down(transaction, signal, _changed_verdicts(transaction, signal, verdicts))
            transaction.record_finding(signal, news, agent=agent, evaluator=signals.VERSION, evidence=evidence)
            changed |= union(news.values())
    return changed, same_pages


def _changed_verdicts(
    view: View, signal: Signal, verdicts: dict[state.Verdict, Members]
) -> dict[state.Verdict, Members]:
    """The verdicts that differ from those held.

    `unknown` replaces only an observed or inferred verdict, so it leaves declarations and non-web documents alone.
    """
    held = view.verdicts(signal)
    if unknown := verdicts.get(("unknown", "observed")):
        observed = union(members for (_, basis), members in held.items() if basis != "declared")
        verdicts = {**verdicts, ("unknown", "observed"): unknown & observed}
    judged, nothing = union(verdicts.values()), Members()
    differing = union((verdicts.get(each, nothing) ^ held.get(each, nothing)) & judged for each in {*held, *verdicts})
    return {verdict: members & differing for verdict, members in verdicts.items()}
