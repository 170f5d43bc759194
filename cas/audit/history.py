"""`log`: the commits of a store, and the lineage of one document."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cas.audit.documents import Shown, describe
from cas.audit.snapshots import snapshots_holding
from cas.core.commits import Commit
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.sets import Members
from cas.core.times import iso
from cas.store import graph
from cas.store.store import Store
from cas.store.view import View, is_hex_id


@dataclass
class Logged:
    id: str
    operation: str
    author: str
    key: str
    time: str
    message: str
    details: Object  # the rest of its note


@dataclass
class Lineage:
    records: list[Shown]  # parents before their children
    runs: list[Object]  # as `runs_using` gives them
    removals: list[Object]  # each with `rule`, `kind`, `reason`, `erase`, `commit`, `time`, `author` and `records`


def logged(view: View, commit: Commit) -> Logged:
    content, signer = commit.content, commit.signed.signer
    keys = view.folder.commit(content["authority"]).content["keys"] if "authority" in content else content["keys"]
    note = view.note(content.get("note"))
    message = str(note.pop("message", "[erased]"))
    return Logged(
        commit.id.hex(), content["operation"], _name(keys, signer), signer, iso(content["time"]), message, note
    )


def _name(keys: list[Object], signer: str) -> str:
    from cas.core.signing import fingerprint

    return next((str(key["name"]) for key in keys if fingerprint(key["public"]) == signer), signer[:12])


def commits(view: View) -> Iterator[Logged]:
    return (logged(view, commit) for commit in view.folder.history(view.head))


def log(store: Store, limit: int | None = None) -> list[Logged]:
    """Commits, newest first."""
    return list(islice(commits(store.view()), limit))


def runs_using(view: View, members: Members) -> list[Object]:
    """Each training run that was pinned to, or read, any of these records: `run`, `snapshots` and `delivered`."""
    holding = snapshots_holding(view, members)
    runs: dict[str, Object] = {}

    def note(entry: Object, delivered: bool) -> None:
        run = runs.setdefault(entry["run"], {"run": entry["run"], "snapshots": [], "delivered": False})
        run["snapshots"] = list(dict.fromkeys([*run["snapshots"], entry["snapshot"]]))
        run["delivered"] |= delivered

    for name in view.ref_names("pin") if holding else ():
        if (pin := view.ref(f"pin/{name}")) and pin["snapshot"] in holding:
            note(pin, delivered=False)
    for name, delivered in view.sets("export"):
        if delivered.intersect(members) and (export := view.ref(f"export/{name}")) and export.get("run"):
            note(export, delivered=True)
    return list(runs.values())


def removal(view: View, name: str) -> Object:
    """A rule, with who made it, when and why."""
    rule = view.ref(f"rule/{name}") or {}
    made = logged(view, view.folder.commit(view.commits[view.refs[f"tombstone/{name}"].commit]))
    return {
        "rule": name,
        "kind": rule["kind"],
        "erase": rule["erase"],
        "lifted": bool(rule.get("lifted")),
        "reason": view.note(rule["note"]).get("reason", "[erased]"),
        "commit": made.id,
        "time": made.time,
        "author": made.author,
    }


def family(view: View, start: Members) -> Members:
    """The records behind these and made from them, the survivors that stand for them, and the copies they stand for."""
    line = graph.with_descendants(view, graph.with_ancestors(view, start))
    related = graph.survivors(view, line) | graph.duplicates(view, line)
    return line | graph.with_descendants(view, graph.with_ancestors(view, related))


def lineage_of(view: View, target: str) -> Lineage:
    from cas.rights.rules import UrlRules

    if is_hex_id(target):
        found = view.by_digest(target, "id") or view.by_digest(target, "body")
        start = next(iter(found.values()), None) or Members([view.resolve(target)])
    else:
        start = view.lookup([view.keys.url(target)])
    members = family(view, start)
    removals = []
    for name in view.ref_names("rule"):
        hit, rule = view.members("rule", name) & members, view.ref(f"rule/{name}") or {}
        if hit or (not is_hex_id(target) and not rule.get("lifted") and UrlRules(view, [rule]).covers(target)):
            removals.append({**removal(view, name), "records": [identity.hex() for identity in view.ids(hit)]})
    if not members and not removals:
        raise InputError(f"no record has the URL {target}: `prov find --domain DOMAIN` lists a site's", records=[])
    return Lineage(list(describe(view, members)), runs_using(view, members), removals)


def lineage(store: Store, target: str) -> Lineage:
    """All that happened to the document with this URL, record id or body digest."""
    return lineage_of(store.view(), target)
