"""Walking between records: to parents, to children, and along dedup's edges, which are not parents."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from cas.core.index_keys import child_key, duplicate_key, id_key
from cas.core.sets import Members, by_segment, union
from cas.core.url_masking import masked_url
from cas.core.vocabulary import Signal
from cas.store.segment import GROUP
from cas.store.shares import SMALLEST_SHARE, in_shares
from cas.store.shares import ranked as ranked
from cas.store.state import Verdict
from cas.store.view import View

_MANY, _IDS_A_RECORD = 100, 16  # reading a record and looking up what it names costs as much as checking so many ids


def derived(view: View, among: Members | None = None) -> Members:
    """The records that have parents."""
    return view.members("store", "derived", among)


def _follow(view: View, members: Members, keys: Callable[[Members], Iterable[bytes]]) -> Members:
    return union(in_shares(members, lambda some: view.lookup(keys(some))))


def _naming(
    view: View, members: Members, candidates: Callable[[], Members], field: Literal["parents", "survivor"]
) -> Members:
    """The records whose `field` names one of these. If few `candidates` have that field, reading them is quicker."""
    key = child_key if field == "parents" else duplicate_key

    def chosen(some: Members) -> Members:
        named = {at: entry.record.get(field, []) for at, entry in view.records(some)}
        keys = [b"".join(map(id_key, ids if isinstance(ids, list) else [ids])) for ids in named.values()]
        return Members(at for at, of in zip(named, view.lookup_each(keys), strict=True) if any(map(is_member, of)))

    found, is_member = Members(), members.__contains__
    if len(members) >= _MANY and _IDS_A_RECORD * len(few := candidates()) < _ids_checked(view, members):
        found, members = union(in_shares(few, chosen)), members & view.erased  # no look-up finds an erased record
    return found | _follow(view, members, lambda some: map(key, view.ids(some)))


def _ids_checked(view: View, members: Members) -> int:
    """About how many, to read those of these records: each is checked with its whole group."""
    return sum(min(len(positions) * GROUP, view.counts[number]) for number, positions in by_segment(members))


def children(view: View, members: Members) -> Members:
    if view.is_within("store", "derived", Members()):
        return Members()
    return _naming(view, members, lambda: derived(view), "parents")


def parents(view: View, members: Members) -> Members:
    def keys(some: Members) -> Iterable[bytes]:
        return (id_key(parent) for _, entry in view.records(some) for parent in entry.record["parents"])

    return _follow(view, derived(view, members), keys)


def duplicates(view: View, survivors: Members) -> Members:
    """The drops that these records stand for."""
    if not view.has_found("dropped"):
        return Members()
    return _naming(view, survivors, lambda: view.found("dropped"), "survivor")


def survivors(view: View, drops: Members) -> Members:
    """The records that stand for these drops."""

    def keys(some: Members) -> Iterable[bytes]:
        return (id_key(entry.record["survivor"]) for _, entry in view.records(some) if "survivor" in entry.record)

    return _follow(view, view.found("dropped", among=drops), keys)


def bordering(view: View, members: Members) -> Members:
    """These, less some that share no URL and no text with any other record.

    Where they are most of the store, it is quicker to ask what the others share with them.
    """
    if len(members) < SMALLEST_SHARE or len(others := view.everything() - members) > len(members) // 4:
        return members

    def keys(some: Members) -> Iterable[bytes]:
        for _, entry in view.records(some):
            yield entry.record.get("erased_text", b"")
            if "body" in entry.record:
                yield view.index_keys.body(entry.record["body"])
            if url := entry.record.get("url"):
                yield from map(view.index_keys.url, {url, masked_url(url)})

    return _follow(view, others, keys) & members


def distinct(view: View, members: Members) -> Members:
    """One address for each record. Two clones may have stored the same record in different segments."""
    return Members(dict(zip(view.ids(members), members, strict=True)).values())


def at_several_addresses(view: View, members: Members) -> list[Members]:
    """All the addresses of each of these records that has more than one."""
    found = view.lookup_each([id_key(each) for each in view.ids(members)]) if view.joined else ()
    return [each for each in found if len(each) > 1 and len(set(view.ids(each))) == 1]


def everywhere(view: View, members: Members) -> Members:
    """These records at all their addresses."""
    return union([members, *at_several_addresses(view, members)])


def closure(view: View, members: Members, step: Callable[[View, Members], Members]) -> Members:
    found, frontier = members, members
    while frontier := step(view, frontier) - found:
        found = found | frontier
    return found


def with_descendants(view: View, members: Members) -> Members:
    return closure(view, members, children)


def with_ancestors(view: View, members: Members) -> Members:
    return closure(view, members, parents)


def with_merges(view: View, members: Members) -> Members:
    """With the merged documents that hold their text. A merged record has only its first parent's URL and subject."""
    return with_descendants(view, members) if view.found("merged") else members


def handed_down(view: View, signal: Signal, verdicts: Mapping[Verdict, Members]) -> dict[Verdict, Members]:
    """Extend verdicts to descendants. A merged document also keeps what it had, for its other parents' sake."""
    extended = {verdict: with_descendants(view, members) for verdict, members in verdicts.items() if members}
    merged = (union(extended.values()) - union(verdicts.values())) & view.found("merged")
    if merged:
        for verdict, members in view.verdicts(signal).items():
            extended[verdict] = extended.get(verdict, Members()) | (members & merged)
    return extended
