"""One pass over a snapshot's records: it gives the trie keys, and tallies that outlive an erasure."""

import builtins
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import NamedTuple, cast

import orjson

from cas.core import refs, trie
from cas.core.encoding import Object
from cas.core.errors import DamagedError
from cas.core.media import modality
from cas.core.records import Record
from cas.core.sets import Members, union
from cas.core.times import DAY, iso
from cas.core.url_masking import masked_url
from cas.core.urls import LONGEST_HOST, NORMALISATION_VERSION, host_suffixes, split_url, stem_of
from cas.core.vocabulary import Signal
from cas.parallel.pool import Jobs, mapper_for
from cas.snapshots.grouping import Finding, Findings, findings_among, group_by_findings
from cas.store import graph
from cas.store.layers import Layer, spool
from cas.store.state import State
from cas.store.storage import Location
from cas.store.storage.disk import unique_name
from cas.store.view import Part, View, members_of, read_records

TALLIED: tuple[Signal, ...] = ("source", "origin", "language", "license", "claim", "grant", "pii")

_SMALLEST_TASK, _LARGEST_TASK = 2_500, 65_536  # records

CellKey = tuple[Findings, str, str | None]  # findings, media type and month
Hosts = dict[str, Sequence[int]]  # each host's documents and bytes


class Marked(NamedTuple):
    """All that decides what records count for. Those that are covered and not members give only trie keys."""

    members: Members
    covered: Members
    findings: dict[Finding, Members]  # of the members

    def without(self, records: Members) -> "Marked":
        if not records:
            return self
        findings = {finding: of - records for finding, of in self.findings.items()}
        return Marked(self.members - records, self.covered - records, findings)

    def differing(self, other: "Marked") -> Members:
        ours, theirs, none = self.findings, other.findings, Members()
        changed = (ours.get(finding, none) ^ theirs.get(finding, none) for finding in ours | theirs)
        return union([self.members ^ other.members, self.covered ^ other.covered, *changed])


def mark(state: State, members: Members, covered: Members) -> Marked:
    return Marked(members, covered, dict(findings_among(state, TALLIED, members)))


@dataclass
class Counts:
    documents: Counter[CellKey] = field(default_factory=Counter)
    bytes: Counter[CellKey] = field(default_factory=Counter)
    hosts: defaultdict[str, Hosts] = field(default_factory=lambda: defaultdict(dict))
    without_url: int = 0

    def add(self, other: "Counts", sign: int = 1) -> None:
        for cell, documents in other.documents.items():
            self.documents[cell] += sign * documents
            self.bytes[cell] += sign * other.bytes[cell]
        for key, hosts in other.hosts.items():
            self.add_hosts(key, hosts, sign)
        self.without_url += sign * other.without_url

    def add_hosts(self, key: str, hosts: Hosts, sign: int = 1) -> None:
        if sign == 1 and not self.hosts[key]:
            self.hosts[key].update(hosts)
            return
        total = self.hosts[key]
        for host, (documents, size) in hosts.items():
            earlier = total.get(host, (0, 0))
            total[host] = row = earlier[0] + sign * documents, earlier[1] + sign * size
            if row == (0, 0):
                del total[host]

    def hosts_json(self) -> builtins.bytes:
        return orjson.dumps({key: hosts for key, hosts in self.hosts.items() if hosts}, option=orjson.OPT_SORT_KEYS)

    def cells(self) -> list[refs.Cell]:
        """The tallies as a snapshot stores them. Each signal becomes a field, with a list of its values."""
        cells = []
        for key in sorted(+self.documents, key=repr):
            findings, media_type, month = key
            cell: Object = {
                "type": media_type,
                "month": month,
                "documents": self.documents[key],
                "bytes": self.bytes[key],
            }
            for signal, value in findings:
                cell.setdefault(signal, []).append(value)
            cells.append(cast(refs.Cell, cell))
        return cells


class Term(NamedTuple):
    """What some records count for. Their keys and most of their hosts wait in files, to spare the driver."""

    counts: Counts
    keys: Sequence[Layer] = ()
    hosts: Location | None = None
    sign: int = 1


class _Task(NamedTuple):
    parts: list[Part]
    members: Members  # the other records of `parts` are ancestors and duplicates, which only give trie keys
    findings: list[tuple[Finding, Members]]
    merged: frozenset[int]  # `_count_merged` counts the hosts of these


def _hosts_key(source: str, media_type: str) -> str:
    return source if (kind := modality(media_type)) == "text" else f"{source}/{kind}"


def _url_keys(records: list[Record], normal_forms: Iterable[str | None], version: int) -> list[bytes]:
    """Trie keys of URLs in normal form and, from version 2, also masked as an export prints them.

    From version 2, a URL with parameters also gives its stem, so that it is known to be near after an erasure.
    """
    names = [name for name in normal_forms if name is not None]
    urls = (record["url"] for record in records if "url" in record) if version > 1 else ()
    names += (split_url(printed)[1] for url in urls if (printed := masked_url(url)) != url)
    stems = [stem_of(name) for name in names if "?" in name] if version > 1 else []
    return trie.name_keys("url", names) + trie.name_keys("stem", stems)


def _count(folder: Location | None, tally_hosts: bool, version: int, task: _Task) -> Term:
    groups = group_by_findings(task.members, task.findings)
    group_of: dict[int, int] = {}
    for number, members in enumerate(groups.values()):
        group_of.update(zip(members, repeat(number)))
    named, addresses = list(groups), iter(members_of(task.parts))
    tables = defaultdict[tuple[int, str], Hosts](dict)  # by group and type; non-members form one last group
    sizes: defaultdict[tuple[int, str, int | None], list[int]] = defaultdict(list)
    keys, without_url = [], 0
    for records in read_records(task.parts):
        urls = [split_url(record["url"], version) if "url" in record else (None, None) for record in records]
        if folder:
            bodies = [record["body"][: trie.KEY_SIZE] for record in records if "body" in record]
            keys.append(b"".join(bodies + _url_keys(records, (url for _, url in urls), version)))
        for record, (host, url), at in zip(records, urls, addresses, strict=False):
            size, group, media_type = record.get("size", 0), group_of.get(at, len(named)), record.get("type", "")
            sizes[group, media_type, record["time"] // DAY if "time" in record else None].append(size)
            if at in task.merged:
                continue
            if host:
                table = tables[group, media_type]
                documents, total = table.get(host, (0, 0))
                table[host] = documents + 1, total + size
            elif group < len(named) and (url is None or version > 1):
                without_url += 1
    counts = Counts(without_url=without_url)
    for (group, media_type, day), each in sizes.items():
        if group < len(named):
            cell = named[group], media_type, None if day is None else iso(day * DAY)[:7]
            counts.documents[cell] += len(each)
            counts.bytes[cell] += sum(each)
    for (group, media_type), table in tables.items():
        if tally_hosts and group < len(named) and named[group]:
            counts.add_hosts(_hosts_key(named[group][0][1], media_type), table)
    if not folder:
        return Term(counts)
    hosts = folder / unique_name() if counts.hosts else None
    if hosts:
        hosts.write_bytes(orjson.dumps(counts.hosts))
        counts.hosts.clear()
    return Term(counts, [spool(folder, b"".join(keys), _domain_keys(list(tables.values()), version))], hosts)


def _try_count(folder: Location | None, tally_hosts: bool, version: int, task: _Task) -> Term | DamagedError:
    try:
        return _count(folder, tally_hosts, version, task)
    except DamagedError as error:
        return error


def _domain_keys(tables: list[Hosts], version: int) -> Iterable[tuple[bytes, int]]:
    """Trie keys of hosts and the domains above them, with their counts. Version 1 sets no limit on length."""
    names = Counter[str]()
    for table in tables:
        for host, (documents, _) in table.items():
            names[host] += documents
            if host.count(".") > 1:
                for suffix in host_suffixes(host, len(host) if version == 1 else LONGEST_HOST)[1:]:
                    names[suffix] += documents
    return zip(trie.name_keys("domain", names), names.values(), strict=True)


def sum_hosts(files: Sequence[tuple[Location, int]]) -> dict[str, Hosts]:
    """Add up files of tallies by host, each with a sign."""
    total = Counts()
    for path, sign in files:
        for key, hosts in orjson.loads(path.read_bytes()).items():
            total.add_hosts(key, hosts, sign)
    return dict(total.hosts)


def _count_merged(view: View, merged: Members, counts: Counts) -> None:
    """A merged document counts once for the host of each parent, and its bytes are shared out among them."""
    line = graph.with_ancestors(view, merged)
    parents: dict[bytes, set[tuple[bytes, str, str | None]]] = {}
    for at, entry in view.records(line):  # parents come first
        record = entry.record
        if "parents" in record:
            parents[entry.id] = {each for parent in record["parents"] for each in parents.get(parent, ())}
        else:
            host = split_url(record["url"])[0] if "url" in record else None
            parents[entry.id] = {(entry.id, view.object(record["origin"])["source"], host)}
        if at in merged and (own := sorted(parents[entry.id])):
            counts.without_url += not all(host for _, _, host in own)
            shares = Counter[tuple[str, str | None]]()
            for number, (_, source, host) in enumerate(own):
                shares[source, host] += (record["size"] + number) // len(own)
            for (source, host), size in shares.items():
                counts.add_hosts(_hosts_key(source, record["type"]), {host: (1, size)} if host else {})


def count_terms(
    view: View,
    marked: Marked,
    sets: Sequence[Members],
    folder: Location | None,
    jobs: Jobs,
    *,
    tally_hosts: bool = True,
    version: int = NORMALISATION_VERSION,
) -> Iterator[tuple[int, Members, Term]]:
    """Count sets of covered records in pieces. Yields the set's number, the piece's records and what they count for.

    Trie keys are spooled to `folder`, if there is one. Damage is raised last, since it may only be an erasure's doing.
    """
    total, damage = sum(map(len, sets)), None
    merged = marked.members & view.found("merged") if version > 1 else Members()
    pieces: list[tuple[int, Members]] = []

    def tasks() -> Iterator[_Task]:
        for number, records in enumerate(sets):
            for parts in view.parts(records, min(max(total // 16, _SMALLEST_TASK), _LARGEST_TASK)):
                pieces.append((number, members_of(parts)))
                some = pieces[-1][1] & marked.members
                findings = [(finding, some & of) for finding, of in marked.findings.items() if some.intersect(of)]
                yield _Task(parts, some, findings, frozenset(some & merged))

    for at, term in enumerate(mapper_for(jobs, total)(partial(_try_count, folder, tally_hosts, version), tasks())):
        if isinstance(term, DamagedError):
            damage = damage or term
            continue
        if some := pieces[at][1] & merged:
            _count_merged(view, some, term.counts)
        yield *pieces[at], term
    if damage:
        raise damage


def count_records(view: View, marked: Marked, jobs: Jobs, *, tally_hosts: bool = True) -> Counts:
    """Tally the members."""
    counts = Counts()
    for _, _, term in count_terms(view, marked, [marked.members], None, jobs, tally_hosts=tally_hosts):
        counts.add(term.counts)
    return counts
