"""Findings from a site's opt-out files. They are made after the pass that stores bodies, since a robots.txt may come
later in the file, in another file or in another `add`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from cas.core.encoding import Object
from cas.core.keys import Keys
from cas.core.sets import Members, union
from cas.core.urls import split_url
from cas.ingest.recording import tdm_labels
from cas.rights import settings, signals
from cas.rights.signals import Observation
from cas.rights.sites import MAX_REDIRECTS, Capture, Sites, Verdict
from cas.store import graph
from cas.store.pool import Jobs, mapper_for
from cas.store.staging import Label
from cas.store.transaction import Transaction
from cas.store.view import Part, View, members_of, read_parts

_PAGES_PER_TASK = 16_384
_TASKS_PER_LOOKUP = 32  # a pass over a large index costs as much as a task
_TELLING = ("url", "time", "type", "status", "body", "signals")


class _Task(NamedTuple):
    pages: list[Part]
    files: list[Part]
    recaptures: list[Part]  # other captures of the same URLs
    agent: str | None


def pages(view: View) -> Members:
    """Fetches and imports that have a URL and are not evidence."""
    return view.found("located") - view.found("role") - graph.derived(view) - view.erased


def observations(record: Object) -> list[Observation]:
    return list(map(Observation._make, record.get("signals", ())))


def _wanted_keys(secret: bytes, latest: bool, parts: list[Part]) -> tuple[bytes, bytes]:
    """The keys of these pages' opt-out files, and of their other captures."""
    keys, hosts, linked, own = Keys(secret), set(), set(), []
    for _, entry, _ in read_parts(parts):
        if not latest and "time" not in entry.record:
            continue  # no capture can govern a fetch at an unknown time
        hosts.add(split_url(entry.record["url"])[0])
        linked.update(entry.record.get("refers", ()))
        if latest:
            own.append(keys.url(entry.record["url"]))
    return b"".join([*(keys.key("site", host) for host in hosts if host), *map(keys.url, linked)]), b"".join(own)


def _with_referred(view: View, files: Members, start: Members) -> Members:
    referring, fetched = view.found("refers"), view.found("located") - graph.derived(view)
    frontier = files | start
    for _ in range(MAX_REDIRECTS):
        urls = [url for _, entry in view.records(frontier & referring) for url in entry.record["refers"]]
        frontier = (view.lookup(map(view.keys.url, urls)) & fetched) - files
        if not frontier:
            break
        files = files | frontier
    return files


def _captures(parts: list[Part]) -> Iterator[Capture]:
    bodies: dict[str, bytes] = {}
    revisits = []
    for at, entry, segment in read_parts(parts):
        record = entry.record
        warc = record.get("warc", {})
        if "time" not in record or warc.get("type") == "conversion" or "place" in record or record["kind"] != "fetch":
            continue
        status = None if "not_fetched" in warc else record.get("status", 200)
        body = segment.body(entry) if "body" in record else b""
        capture = Capture(record["url"], record["time"], status, record.get("headers", ()), body, at)
        if "body" in record or status != 200:
            bodies[warc.get("payload_digest", "")] = body
            yield capture
        elif "payload_digest" in warc:
            revisits.append((capture, warc["payload_digest"]))
    # A revisit whose payload we do not hold says nothing; read as an empty file it would allow everything.
    yield from (capture._replace(body=bodies[digest]) for capture, digest in revisits if digest in bodies)


def _is_the_page(record: Object) -> bool:
    """An error, a revisit or a challenge lacks the page's tags, which does not mean that they were taken down."""
    received = record.get("status") == 200 and "body" in record
    return received and all(each.signal != "challenge" for each in observations(record))


def _telling_fields(parts: list[Part]) -> list[tuple[int, Object]]:
    """Headers and metadata, which can be large, are not held."""
    return [
        (at, {field: entry.record[field] for field in _TELLING if field in entry.record})
        for at, entry, _ in read_parts(parts)
    ]


def _newest_by_url(captures: list[tuple[int, Object]]) -> dict[str, Object]:
    """Of two at the same time, the one that was added later."""
    newest: dict[str, Object] = {}
    for _, record in sorted(captures, key=itemgetter(0)):
        if _is_the_page(record) and record.get("time", 0) >= newest.get(record["url"], {}).get("time", 0):
            newest[record["url"]] = record
    return newest


def _verdicts(crawlers: tuple[str, ...], latest: bool, task: _Task) -> Iterator[tuple[int, Object, Verdict]]:
    sites = Sites(_captures(task.files), task.agent, crawlers)
    own = _telling_fields(task.pages)
    newest = _newest_by_url(own + _telling_fields(task.recaptures)) if latest else {}
    for at, page in own:
        record = newest.get(page["url"], page)
        yield (
            at,
            record,
            sites.judge(record["url"], record.get("time"), record["type"], observations(record), latest=latest),
        )


def _judge_task(crawlers: tuple[str, ...], latest: bool, task: _Task) -> dict[Label, Members]:
    suffix = "_now" if latest else ""
    labels: defaultdict[Label, list[int]] = defaultdict(list)
    for at, record, verdict in _verdicts(crawlers, latest, task):
        if verdict.robots_basis:
            labels[f"robots{suffix}", verdict.robots, verdict.robots_basis].append(at)
        if latest and verdict.undecided and not verdict.reserved:
            continue  # a file that cannot be read today lifts no reservation
        for label in tdm_labels(record.get("status"), verdict, f"tdm{suffix}"):
            labels[label].append(at)
    return {label: Members(addresses) for label, addresses in labels.items()}


def _tasks(view: View, members: Members, latest: bool, jobs: Jobs) -> Iterator[_Task]:
    by_agent: defaultdict[str | None, Members] = defaultdict(Members)
    for origin, of in view.values("origin").items():
        if of.intersect(members):
            by_agent[view.object(bytes.fromhex(origin)).get("agent")] |= of & members
    parts = [(agent, task) for agent, of in by_agent.items() for task in view.parts(of, _PAGES_PER_TASK)]
    keys = mapper_for(jobs, len(members))(partial(_wanted_keys, view.secret, latest), (task for _, task in parts))
    fetched = view.found("located") - graph.derived(view) - view.found("response")
    for (agent, task), (of_sites, same_urls) in zip(parts, _looked_up(view, keys), strict=True):
        recaptures = (same_urls & fetched) - members_of(task)
        files = _with_referred(view, of_sites - graph.derived(view), recaptures)
        if files or latest:
            yield _Task(task, _all_parts(view, files), _all_parts(view, recaptures), agent)


def _looked_up(view: View, wanted: Iterator[tuple[bytes, bytes]]) -> Iterator[tuple[Members, Members]]:
    while pairs := list(islice(wanted, _TASKS_PER_LOOKUP)):
        found = view.lookup_each([keys for pair in pairs for keys in pair])
        yield from zip(found, found, strict=True)


def _all_parts(view: View, members: Members) -> list[Part]:
    return [part for task in view.parts(members, len(members) or 1) for part in task]


def _awaited(view: View, new: Members) -> Members:
    """New captures that an earlier redirect or link points to: an opt-out file may have any URL."""
    earlier, captures = view.found("refers") - new, new & pages(view)
    if len(captures) < len(earlier):  # read whichever side is smaller
        earlier &= view.lookup(view.keys.referral(entry.record["url"]) for _, entry in view.records(captures))
    return view.lookup(view.keys.url(url) for _, of in view.records(earlier) for url in of.record["refers"]) & captures


def governed_by(view: View, new: Members) -> Members:
    """The pages on which new records may bear as opt-out files, directly or at the end of a redirect or link."""
    files = (new & view.found("role", "opt_out")) | _awaited(view, new)
    frontier, linking, hosts = files, Members(), set[str | None]()
    for _ in range(MAX_REDIRECTS):
        urls = {entry.record["url"] for _, entry in view.records(frontier)}
        hosts.update(split_url(url)[0] for url in urls)
        frontier = view.lookup(map(view.keys.referral, urls)) - linking - files
        if not frontier:
            break
        linking |= frontier
    return (view.lookup(view.keys.key("domain", host) for host in hosts if host) | linking) & pages(view)


def judge(transaction: Transaction, members: Members, jobs: Jobs, *, latest: bool = False) -> None:
    """Record what the opt-out files say of these pages: at their fetch or, with `latest`, today."""
    tasks = list(_tasks(transaction, members, latest, jobs))
    work = partial(_judge_task, settings.crawlers(transaction), latest)
    for agent in dict.fromkeys(task.agent for task in tasks):
        own = [task for task in tasks if task.agent == agent]
        found: defaultdict[str, dict[tuple[str, str], Members]] = defaultdict(lambda: defaultdict(Members))
        for labels in mapper_for(jobs, len(members))(work, own):
            for (signal, value, basis), of in labels.items():
                found[signal][value, basis] |= of
        evidence = union(members_of([*task.files, *task.recaptures]) for task in own)
        for signal, verdicts in found.items():
            changed = _changed(transaction, signal, verdicts)
            about = {"agent": agent, "evaluator": signals.VERSION, "evidence": transaction.pack(evidence)}
            transaction.find(signal, graph.handed_down(transaction, signal, changed), **about)


def _changed(view: View, signal: str, verdicts: dict[tuple[str, str], Members]) -> dict[tuple[str, str], Members]:
    """Only what is news. `unknown` neither undoes a declaration nor burdens a document that is not from the web."""
    held = view.verdicts(signal)
    if unknown := verdicts.get(("unknown", "observed")):
        observed = union(members for (_, basis), members in held.items() if basis != "declared")
        verdicts = {**verdicts, ("unknown", "observed"): unknown & observed}
    judged, nothing = union(verdicts.values()), Members()
    differing = union((verdicts.get(each, nothing) ^ held.get(each, nothing)) & judged for each in {*held, *verdicts})
    return {verdict: members & differing for verdict, members in verdicts.items()}


def explain(view: View, page: int, *, latest: bool = False) -> Verdict:
    """One page's verdict with the lines that decide it, from the evidence now held."""
    one = Members([page])
    task = next(_tasks(view, one, latest, 1), None) or _Task(_all_parts(view, one), [], [], None)
    return next(_verdicts(settings.crawlers(view) if task.files else (), latest, task))[2]
