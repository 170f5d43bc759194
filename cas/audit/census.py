"""One pass over a snapshot's records: the keys of its trie, and tallies that outlive an erasure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

from cas.core import trie
from cas.core.encoding import Object
from cas.core.sets import Members
from cas.core.times import DAY, iso
from cas.core.urls import host_suffixes, split_url
from cas.store import graph
from cas.store.files import Location
from cas.store.pool import Jobs, mapper_for
from cas.store.state import State
from cas.store.tries import KeyFile, spool_keys
from cas.store.view import Part, View, members_of, read_records

TALLIED = ("source", "origin", "language", "license", "claim", "grant", "pii")

Traits = tuple[tuple[str, str], ...]  # (signal, value) pairs
Hosts = dict[str, Sequence[int]]  # documents and bytes


@dataclass
class Census:
    keys: list[KeyFile] = field(default_factory=list)
    documents: Counter[tuple[Traits, str, str | None]] = field(default_factory=Counter)  # by traits, type and month
    bytes: Counter[tuple[Traits, str, str | None]] = field(default_factory=Counter)
    hosts: defaultdict[str, Hosts] = field(default_factory=lambda: defaultdict(dict))
    without_url: int = 0

    def cells(self) -> list[Object]:
        """The members, grouped by all that reports divide them by. A signal's values are a list."""
        cells = []
        for key in sorted(self.documents, key=repr):
            traits, media_type, month = key
            cell: Object = {
                "type": media_type,
                "month": month,
                "documents": self.documents[key],
                "bytes": self.bytes[key],
            }
            for signal, value in traits:
                cell.setdefault(signal, []).append(value)
            cells.append(cell)
        return cells


class _Task(NamedTuple):
    parts: list[Part]
    members: Members  # the rest are ancestors and duplicates, which give keys only
    traits: list[tuple[tuple[str, str], Members]]


class _Counted(NamedTuple):
    keys: KeyFile | None
    rows: dict[tuple[Traits, str, int | None], tuple[int, int]]  # documents and bytes by traits, type and day
    hosts: dict[str, Hosts]
    without_url: int


def covered_by(view: View, members: Members) -> Members:
    """What a snapshot's trie speaks for: its members, their ancestors, and the duplicates that they stand for."""
    line = graph.with_ancestors(view, members)
    return line | graph.with_ancestors(view, graph.duplicates(view, line))


def traits_among(findings: State, members: Members) -> list[tuple[tuple[str, str], Members]]:
    return [
        ((signal, value), of)
        for signal in TALLIED
        for value, of in findings.values(signal).items()
        if of.intersect(members)
    ]


def by_traits(whole: Members, held: list[tuple[tuple[str, str], Members]]) -> dict[Traits, Members]:
    groups: dict[Traits, Members] = {(): whole}
    for trait, having in held:
        for traits, members in list(groups.items()):
            if members.intersect(having):
                groups[(*traits, trait)] = members & having
                if not (rest := members - having):
                    del groups[traits]
                else:
                    groups[traits] = rest
    return groups


def _count(folder: Location | None, tally_hosts: bool, task: _Task) -> _Counted:
    groups = by_traits(task.members, task.traits)
    group_of: dict[int, int] = {}
    for number, members in enumerate(groups.values()):
        group_of.update(zip(members, repeat(number)))
    by_source: defaultdict[str, Hosts] = defaultdict(dict)
    unlisted: Hosts = {}  # which give keys only
    tables = [*(by_source[traits[0][1]] if traits else unlisted for traits in groups), unlisted]
    numbers = map(group_of.get, members_of(task.parts), repeat(len(groups)))  # one more group, of all but members
    sizes: defaultdict[tuple[int, str, int | None], list[int]] = defaultdict(list)
    keys, without_url = [], 0
    for records in read_records(task.parts):
        urls = [split_url(record["url"]) if "url" in record else (None, None) for record in records]
        if folder:
            bodies = [record["body"][: trie.KEY_SIZE] for record in records if "body" in record]
            keys.append(b"".join(bodies + trie.name_keys("url", [url for _, url in urls if url is not None])))
        for record, (host, url), group in zip(records, urls, numbers, strict=False):
            size = record.get("size", 0)
            sizes[group, record.get("type", ""), record["time"] // DAY if "time" in record else None].append(size)
            if host:
                documents, total = tables[group].get(host, (0, 0))
                tables[group][host] = documents + 1, total + size
            elif url is None and group < len(groups):
                without_url += 1
    named = list(groups)
    cells = {(named[key[0]], *key[1:]): (len(each), sum(each)) for key, each in sizes.items() if key[0] < len(groups)}
    spooled = spool_keys(folder, keys + _domain_keys([*chain(unlisted, *by_source.values())])) if folder else None
    return _Counted(spooled, cells, dict(by_source) if tally_hosts else {}, without_url)


def _domain_keys(hosts: list[str]) -> list[bytes]:
    """Repeats may stay, since spooling drops them."""
    above = {suffix for host in hosts if host.count(".") > 1 for suffix in host_suffixes(host)[1:]}
    return trie.name_keys("domain", [*hosts, *above])


def take_census(
    view: View,
    members: Members,
    covered: Members,
    folder: Location | None,
    jobs: Jobs,
    findings: State | None = None,
    *,
    tally_hosts: bool = True,
) -> Census:
    """Keys are spooled to `folder`, if there is one. `findings` is an earlier state to take the traits from."""
    held = traits_among(findings or view, members)

    def tasks() -> Iterator[_Task]:
        for parts in view.parts(covered, min(max(len(covered) // 16, 32), 65_536)):
            some = members_of(parts) & members
            yield _Task(parts, some, [(trait, of & some) for trait, of in held if of.intersect(some)])

    census = Census()
    for counted in mapper_for(jobs, len(covered))(partial(_count, folder, tally_hosts), tasks()):
        census.keys += [counted.keys] if counted.keys else []
        census.without_url += counted.without_url
        for (traits, media_type, day), (documents, size) in counted.rows.items():
            cell = traits, media_type, None if day is None else iso(day * DAY)[:7]
            census.documents[cell] += documents
            census.bytes[cell] += size
        for source, hosts in counted.hosts.items():
            total = census.hosts[source]
            for host, row in hosts.items():
                if (earlier := total.setdefault(host, row)) is not row:
                    total[host] = earlier[0] + row[0], earlier[1] + row[1]
    return census
