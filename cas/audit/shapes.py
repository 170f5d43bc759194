"""Checks that the refs, notes and origins which commits bring have their declared types, and agree with each other."""

from array import array
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from cas.core import refs
from cas.core.commits import Commit, CommitNote
from cas.core.ids import NoteId, ObjectId
from cas.core.records import Origin, SourceId, SourceOrigin, StepOrigin
from cas.core.schema import MisfitError, check
from cas.core.times import from_iso
from cas.core.vocabulary import Group, Signal
from cas.query.places import BLOCK, little_endian
from cas.query.schedule import adds_up
from cas.rights.policy import parse_policy
from cas.rights.reach import BY_ORIGIN
from cas.snapshots.order import Order
from cas.snapshots.stored_tallies import Tally
from cas.store.view import View


def _has(value: Any, *fields: str) -> bool:
    if missing := [field for field in fields if field not in value]:
        raise MisfitError(f"lacks {missing[0]}")
    return True


def _selects(selector: refs.Selector, view: View) -> bool:
    """Each kind of selector has the field that holds its values."""
    if selector["kind"] == "snapshot":
        return all(refs.SNAPSHOT / name in view.refs for name in selector["names"])
    needed = ["names"] if selector["kind"] in BY_ORIGIN else ["prefixes"] if selector["kind"] == "prefix" else []
    return _has(selector, "keys", *needed)


def _adds_up(frozen: refs.SnapshotContent, view: View) -> bool:
    tallies, documents = view.object(frozen["tallies"]), frozen["documents"]
    parse_policy(view.object(frozen["policy"])["toml"])
    tables = Tally(hosts=[(1, tallies["hosts"])]).host_rows(view, view.ref_names(refs.SOURCE))
    if not all(type(count) is type(size) is int for _, _, table in tables for count, size in table.values()):
        raise MisfitError("has tallies.hosts that are not counts")
    collected, found = tallies["collected"], (n for counts in tallies["findings"].values() for n in counts.values())
    if (
        sum(cell["documents"] for cell in tallies["cells"]) != documents
        or sum(tallies["withheld"].values()) != collected - documents
        or not max(found, default=0) <= collected <= sum(view.counts)
    ):
        raise MisfitError("has tallies that do not add up")
    return True


def _is_in_order(entry: refs.Export, view: View) -> bool:
    """Each shard has its own slots, of an order of the snapshot's members."""
    if "orders" not in entry:
        return all("set" in each for each in entry["shards"])
    frozen = view.members("snapshot", entry["snapshot"])
    orders = {split: Order(view, view.object(order)) for split, order in entry["orders"].items()}
    ends = dict.fromkeys(orders, 0)
    for shard in entry["shards"]:
        split, start, stop = shard["slots"]
        if not ends[split] <= start < stop <= len(orders[split]):
            raise MisfitError(f"gives {shard['name'][:60]} slots that its order does not have")
        ends[split] = stop
        if "tokenizer" in entry:
            blocks = [little_endian(array("I", view.folder.object(block)["lengths"])) for block, _ in shard["lengths"]]
            sizes = [min(BLOCK, stop - first) for first in range(start, stop, BLOCK)]
            if [(len(each), sum(each)) for each in blocks] != [
                (size, tokens) for size, (_, tokens) in zip(sizes, shard["lengths"], strict=True)
            ] or stop - start - sum(each.count(0) for each in blocks) != shard["documents"]:
                raise MisfitError(f"gives {shard['name'][:60]} lengths that do not add up")
    return all(order.members <= frozen for order in orders.values())


def _is_origin(origin: Origin, view: View) -> bool:
    check(origin, StepOrigin if "step" in origin else SourceOrigin, view)
    return True


_EVENT_FIELDS = {"request": ("hours", "note"), "approve": ("until",)}
# What depends on another field, or needs more than `core` has.
_DECLARED: dict[str, Any] = refs.DECLARED | {
    "rule": Annotated[refs.Rule, lambda rule, view: rule["kind"] != "snapshot" and _selects(rule, view)],
    "hold": Annotated[refs.Hold, _selects],
    "grant": Annotated[refs.Grant, lambda grant, _: _has(grant, "authorises", "purposes")],
    "snapshot": Annotated[refs.SnapshotContent, _adds_up],
    "export": Annotated[refs.Export, _is_in_order],
    "plan": Annotated[refs.Plan, adds_up],
    "access": Annotated[refs.Access, lambda entry, _: _has(entry, *_EVENT_FIELDS.get(entry["event"], ()))],
}
_FINDINGS: dict[Signal, Any] = {
    "source": SourceId,
    "grant": refs.GrantId,
    "origin": refs.OriginInHex,
    "added": Annotated[str, lambda day, _: from_iso(day) is not None],
}
_SETS_WITH_REFS: tuple[Group, ...] = ("snapshot", "export", "rule")
_REF = Annotated[str, lambda name, view: name in view.refs]
_OBJECT: Any = ObjectId


def _parts(view: View, commits: Iterable[Commit], origins: Iterable[bytes]) -> Iterator[tuple[str, Any, Any]]:
    """Each part's name for messages, its value and its type."""
    for commit in commits:
        if "note" in commit.content:
            yield f"the note of {commit.name}", commit.content["note"], NoteId[CommitNote]
        for name, target in commit.content.get("refs", {}).items():
            if declared := _DECLARED.get(name) or _DECLARED.get(name.partition("/")[0]):
                yield f"{name}, which {commit.name} sets to objects/{target.hex()},", target, _OBJECT[declared]
    for origin in sorted(origins):
        yield f"the origin objects/{origin.hex()}", origin, ObjectId[Annotated[Origin, _is_origin]]
    for signal, declared in _FINDINGS.items():
        yield from ((f"the finding {signal}={value[:64]}", value, declared) for value in view.values(signal))
    yield from ((f"the tombstone of rule/{name}", refs.TOMBSTONE / name, _REF) for name in view.ref_names(refs.RULE))
    for group in _SETS_WITH_REFS:
        yield from ((f"the set {group}/{name}", f"{group}/{name}", _REF) for name in view.groups.get(group, ()))


def malformed(view: View, commits: Iterable[Commit], origins: Iterable[bytes]) -> Iterator[str]:
    """What is wrong with each part that these commits bring, and with the origins that records name."""
    for name, value, declared in _parts(view, commits, origins):
        try:
            check(value, declared, view)
        except MisfitError as misfit:
            yield f"{name} is malformed: {misfit}; tell its signer"
