"""Checks that the refs, notes and origins which commits bring have their declared types, and agree with each other."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Any

from cas.core import refs
from cas.core.commits import Changes, Commit, CommitNote, Erasure, KeptCommits
from cas.core.errors import DamagedError
from cas.core.ids import NoteId, ObjectId
from cas.core.schema import MisfitError, require
from cas.core.vocabulary import Group
from cas.query.places import Places
from cas.query.schedule import adds_up
from cas.rights.policy import parse_policy
from cas.snapshots.stored_tallies import Tally
from cas.store.arrivals import Origins, Part, finding_parts, origin_parts
from cas.store.view import View


def _adds_up(frozen: refs.SnapshotContent, view: View) -> bool:
    tallies, documents = view.object(frozen["tallies"]), frozen["documents"]
    parse_policy(view.object(frozen["policy"])["toml"])
    for _ in Tally(hosts=[(1, tallies["hosts"])]).host_rows(view, view.ref_names(refs.SOURCE)):
        pass  # reading them checks them
    collected, found = tallies["collected"], (n for counts in tallies["findings"].values() for n in counts.values())
    if (
        sum(cell["documents"] for cell in tallies["cells"]) != documents
        or sum(tallies["withheld"].values()) != collected - documents
        or not max(found, default=0) <= collected <= sum(view.counts)
    ):
        raise MisfitError("has tallies that do not add up")
    return True


def _is_in_order(name: str, entry: refs.Export, view: View) -> bool:
    """Its orders are of the snapshot's members, and its shards have the documents that they state."""
    places, frozen = Places(view, name), view.members("snapshot", entry["snapshot"])
    for shard in entry["shards"] if "tokenizer" in entry else ():
        blocks = (places.lengths(shard["name"], block) for block in range(len(shard["lengths"])))
        if sum(len(each) - each.count(0) for each in blocks) != shard["documents"]:
            raise MisfitError(f"gives {shard['name'][:60]} lengths that do not add up")
    return all(order.members <= frozen for order in places.orders.values())


# What needs more than `core` has, or takes too long for every reader.
_AGREEING: dict[str, Any] = {"snapshot": _adds_up, "plan": adds_up}
_SETS_WITH_REFS: tuple[Group, ...] = ("snapshot", "export", "rule")
_REF = Annotated[str, lambda name, view: name in view.refs]
_OBJECT: Any = ObjectId
_NAMED = {"note": NoteId[CommitNote], "changes": ObjectId[Changes], "erasure": ObjectId[Erasure], "kept": KeptCommits}


def _parts(view: View, commits: Iterable[Commit], origins: Origins) -> Iterator[Part]:
    for commit in commits:
        for field, value in commit.content.items():
            if field in _NAMED:
                yield f"the {field} of {commit.name}", value, _NAMED[field]
        for name, target in commit.content.get("refs", {}).items():
            declared, agrees = refs.declared_for(name), _AGREEING.get(name.partition("/")[0])
            if name.startswith(refs.EXPORT / ""):
                agrees = partial(_is_in_order, name.partition("/")[2])
            whole = _OBJECT[Annotated[declared, agrees] if agrees else declared]
            yield f"{name}, which {commit.name} sets to objects/{target.hex()},", target, whole
    yield from origin_parts(origins)
    yield from finding_parts((group, name) for group, names in view.groups.items() for name in names)
    yield from ((f"the tombstone of rule/{name}", refs.TOMBSTONE / name, _REF) for name in view.ref_names(refs.RULE))
    for group in _SETS_WITH_REFS:
        yield from ((f"the set {group}/{name}", f"{group}/{name}", _REF) for name in view.groups.get(group, ()))


def malformed(view: View, commits: Iterable[Commit], origins: Origins) -> Iterator[str]:
    """What is wrong with each part that these commits bring, and with the origins that records name.

    It needs no index, which cannot be built from some such parts.
    """
    view = view.as_thorough()
    for name, value, declared in _parts(view, commits, origins):
        try:
            require(value, declared, name, view)
        except DamagedError as error:
            yield str(error)
