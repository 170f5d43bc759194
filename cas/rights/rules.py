"""Standing removal rules: what one hits, what else it reaches, and how it takes hold of records that come later.

A rule holds keyed digests, never its values. Its set (`rule`/ID) is what it withholds; `store`/removed is their union.
`doomed`/ID is the part that an erasing rule destroys: at once, or at the next `gc` where a hold stood in the way.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse
from math import inf
from typing import NamedTuple

from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.keys import KEY_SIZE, id_key, split_keys
from cas.core.sets import Members, union
from cas.core.urls import host_suffixes, normal_domain, split_prefix, split_url
from cas.store import graph
from cas.store.runs import distinct_keys
from cas.store.staging import Label
from cas.store.transaction import Transaction
from cas.store.view import View, is_hex_id

KINDS = ("url", "prefix", "domain", "record", "hash", "subject", "source", "grant")
BY_ORIGIN = ("source", "grant")  # these reach descendants only: the same text from another lawful source stays
_COMMONPLACE = 200  # bytes


class Reach(NamedTuple):
    hits: Members
    line: Members  # the hits, their descendants and, for some kinds, the ancestors that their text came from
    copies: Members  # other records with the same body, and their descendants
    survivors: Members  # dedup survivors that stand for the line, and their descendants
    bodies: bytes  # the keys of the line's bodies, by which a later copy is known

    @property
    def members(self) -> Members:
        return self.line | self.copies | self.survivors


def make_rule(view: View, kind: str, values: Iterable[str]) -> Object:
    if kind not in KINDS:
        raise InputError(f"there is no kind of rule {kind!r}: choose from {', '.join(KINDS)}")
    values = [value.strip() for value in values]
    if not values or not all(values):
        raise InputError(f"--{kind} is empty: give a value")
    if kind == "prefix":
        starts = sorted(set(map(split_prefix, values)))
        keys = {view.keys.key("domain", host) for host, _ in starts}
        prefixes = sorted([len(start), view.keys.key("prefix", start)] for _, start in starts)
        return {"kind": kind, "keys": b"".join(sorted(keys)), "prefixes": prefixes}
    if kind in BY_ORIGIN:
        return {"kind": kind, "keys": b"", "names": sorted({_origin(view, kind, value) for value in values})}
    rule: Object = {"kind": kind, "keys": b"".join(sorted({_key(view, kind, value) for value in values}))}
    if kind == "subject":
        rule["lengths"] = sorted(set(map(len, values)))  # with these, an erasure can find a subject in notes
    return rule


def _origin(view: View, kind: str, value: str) -> str:
    for name in (value, view.keys.source(value)) if kind == "source" else (value,):
        if view.ref(f"{kind}/{name}"):
            return name
    raise InputError(f"there is no {kind} {value!r}: `prov {kind} list` shows them")


def values_of(rule: Object) -> set[bytes | str]:
    """What stands for each value that a rule was given."""
    if rule["kind"] == "prefix":
        return {key for _, key in rule["prefixes"]}
    return {*rule.get("names", ()), *split_keys(rule["keys"])}


def without(rule: Object, unwanted: Object) -> Object:
    """A rule less the values of another of its kind."""
    kept = values_of(rule) - values_of(unwanted)
    if rule["kind"] == "prefix":
        return {**rule, "prefixes": [pair for pair in rule["prefixes"] if pair[1] in kept]}
    if rule["kind"] in BY_ORIGIN:
        return {**rule, "names": [name for name in rule["names"] if name in kept]}
    return {**rule, "keys": b"".join(key for key in split_keys(rule["keys"]) if key in kept)}


def _key(view: View, kind: str, value: str) -> bytes:
    if kind == "url":
        return view.keys.url(value)
    if kind == "domain":
        return view.keys.key("domain", normal_domain(value))
    if kind == "subject":
        return view.keys.subject(value)[:KEY_SIZE]
    whole = len(value) == 64 and is_hex_id(value)
    digests = [bytes.fromhex(value)] if whole else list(view.by_digest(value, "id" if kind == "record" else "body"))
    if not digests:
        raise InputError(f"no {kind} starts with {value}: give all 64 hex digits")
    return id_key(digests[0]) if kind == "record" else view.keys.body(digests[0])


def hits(view: View, rule: Object, among: Members | None = None) -> Members:
    if rule["kind"] in BY_ORIGIN:
        found = view.found(rule["kind"], *rule["names"]) - view.erased
    else:
        found = view.lookup([rule["keys"]])
    if among is not None:
        found = found & among
    if rule["kind"] == "prefix":
        test = UrlRules(view, [rule])
        # A site's opt-out files speak for its other pages too, so they go only with the whole site.
        found = Members(
            at
            for at, entry in view.records(found)
            if test.covers(url := entry.record["url"])
            and (entry.record.get("role") != "opt_out" or test.covers(split_url(url)[0] or url))
        )
    return found


def named_by_hash(view: View, rules: Iterable[Object], digests: Iterable[bytes]) -> set[bytes]:
    """A grant's contract is a loose blob and no record's body, so only its digest reaches it."""
    keys = {key for rule in rules if rule["kind"] == "hash" for key in split_keys(rule["keys"])}
    return {digest for digest in digests if view.keys.body(digest) in keys} if keys else set()


def whole_line(view: View, members: Members) -> Members:
    """With ancestors and descendants, but not the other documents that one of these was merged with."""
    return graph.with_descendants(view, members | graph.with_ancestors(view, members - view.found("merged")))


def trivial_bodies(view: View) -> Members:
    """Evidence, and error and challenge pages: sharing such a body makes nothing a copy."""
    return view.found("role") | view.found("response")


def body_keys(view: View, members: Members, largest: float = inf) -> Iterator[bytes]:
    records = (entry.record for _, entry in view.records(members))
    return (view.keys.body(record["body"]) for record in records if 0 < record.get("size", 0) <= largest)


def _telling_bodies(view: View, members: Members, kind: str) -> bytes:
    """The bodies by which copies are known. A few words that another subject wrote too are nobody's copy."""
    common: set[bytes] = set()
    if kind == "subject":
        others = view.records(view.lookup(body_keys(view, members, _COMMONPLACE)) - members)
        common.update(view.keys.body(entry.record["body"]) for _, entry in others if "subject" in entry.record)
    return distinct_keys(filterfalse(common.__contains__, body_keys(view, members)))


def reach(view: View, kind: str, found: Members, *, erase_copies: bool = False) -> Reach:
    """A copy that is to be destroyed takes along the pages that its text came from, which hold that text too."""
    if kind == "subject":
        line = whole_line(view, found)
    else:
        line = graph.with_descendants(view, graph.with_ancestors(view, found) if kind in ("record", "hash") else found)
    if kind in BY_ORIGIN:
        return Reach(found, line, Members(), Members(), b"")
    trivial = trivial_bodies(view)
    bodies = _telling_bodies(view, line - trivial, kind)
    extend = whole_line if erase_copies else graph.with_descendants
    copies = extend(view, view.lookup([bodies]) - line - trivial) - line
    standing = graph.survivors(view, line)
    if stand_ins := view.members("store", "stand_ins"):
        stood_in = graph.with_ancestors(view, standing) & stand_ins
        standing |= graph.survivors(view, graph.children(view, stood_in))
        standing |= graph.parents(view, graph.duplicates(view, standing | line)) & stand_ins
    survivors = extend(view, standing - line) - line - copies
    return Reach(found, line, copies, survivors, bodies)


def standing_rules(view: View) -> Iterator[tuple[str, Object]]:
    for name in view.ref_names("rule"):
        rule = view.ref(f"rule/{name}")
        if rule and not rule.get("lifted"):
            yield name, rule


def choose_rules(
    view: View, name: str | None, kind: str | None, values: Iterable[str]
) -> tuple[dict[str, Object], Object | None]:
    """The standing rule with this id, or those that were given any of these values, and the values as a rule."""
    if (name is None) == (kind is None):
        raise InputError("give either a rule's id or one of its values: `prov rules` lists the rules")
    standing = dict(standing_rules(view))
    if kind is None:
        chosen = {each: rule for each, rule in standing.items() if name and each.startswith(name)}
        if len(chosen) != 1:
            raise InputError(f"{name!r} does not name one standing rule: `prov rules` lists them")
        return chosen, None
    wanted = make_rule(view, kind, values)
    named = values_of(wanted)
    chosen = {each: rule for each, rule in standing.items() if rule["kind"] == kind and named & values_of(rule)}
    if not chosen:
        raise InputError(
            f"no standing rule was given that {kind}: `prov find --{kind} VALUE` shows those that reach it"
        )
    return chosen, wanted


def withhold(transaction: Transaction, name: str, members: Members) -> None:
    transaction.change_set("rule", name, add=members)
    transaction.change_set("store", "removed", add=members)


def later_copies(view: View, rule: Object, new: Members) -> Members:
    copies = (view.lookup([rule["bodies"]]) & new) - trivial_bodies(view)
    return whole_line(view, copies) if rule["erase_copies"] else graph.with_descendants(view, copies)


def _touching(view: View, new: Members) -> list[tuple[str, Object]]:
    """The rules that may concern new records. One look-up clears them all in the usual case."""
    rules = list(standing_rules(view))
    if rules and view.lookup(rule["keys"] + rule["bodies"] for _, rule in rules).isdisjoint(new):
        return [(name, rule) for name, rule in rules if rule["kind"] in BY_ORIGIN]
    return rules


def never_stored(transaction: Transaction, new: Members, labels: Mapping[Label, Members]) -> Members:
    """Those of the new records that an erasing rule covers. `labels` are their findings, not yet recorded.

    The rule learns their bodies before they go, so that it reaches their copies as a rule that only withholds would.
    """
    covered = Members()
    trivial = union(members for label, members in labels.items() if label[0] in ("role", "response"))
    for name, rule in _touching(transaction, new):
        if not rule["erase"]:
            continue
        found = hits(transaction, rule, new)
        covered |= found | union(
            labels.get((rule["kind"], each, "declared"), Members()) for each in rule.get("names", ())
        )
        if rule["kind"] not in BY_ORIGIN and found:
            rule = _learn(transaction, name, rule, _telling_bodies(transaction, found - trivial, rule["kind"]))
            _take_hold(
                transaction, name, rule, later_copies(transaction, rule, transaction.everything() - new), Members()
            )
        if rule["erase_copies"]:
            covered |= transaction.lookup([rule["bodies"]]) & new
    return covered


def _learn(transaction: Transaction, name: str, rule: Object, bodies: bytes) -> Object:
    if bodies and (known := distinct_keys([rule["bodies"], bodies])) != distinct_keys([rule["bodies"]]):
        rule = {**rule, "bodies": known}
        transaction.set_ref(f"rule/{name}", rule)
    return rule


def _take_hold(transaction: Transaction, name: str, rule: Object, members: Members, line: Members) -> None:
    withhold(transaction, name, members)
    if rule["erase"]:
        transaction.change_set("doomed", name, add=members if rule["erase_copies"] else line)


def erased_bodies(view: View) -> frozenset[bytes]:
    """The keys of the bodies that are destroyed wherever they turn up."""
    erasing = (rule for _, rule in standing_rules(view) if rule["erase_copies"])
    return frozenset(key for rule in erasing for key in split_keys(rule["keys"] + rule["bodies"]))


def extend_rule(transaction: Transaction, name: str, rule: Object, among: Members) -> None:
    """Have one rule take hold of these records."""
    reached = reach(transaction, rule["kind"], hits(transaction, rule, among), erase_copies=rule["erase_copies"])
    _take_hold(transaction, name, rule, reached.members | later_copies(transaction, rule, among), reached.line)
    _learn(transaction, name, rule, reached.bodies)


def enforce(transaction: Transaction, new: Members) -> None:
    """Extend every standing rule to records that the transaction brings, or has just given a grant."""
    for name, rule in _touching(transaction, new):
        extend_rule(transaction, name, rule, new)


def recount(transaction: Transaction) -> None:
    """Make `store`/removed the union of the rules' sets again, after one has shrunk."""
    total = union(members for _, members in transaction.sets("rule"))
    transaction.change_set("store", "removed", add=total, remove=transaction.members("store", "removed"))


class UrlRules:
    """Asks rules about a URL that need not be in the store."""

    def __init__(self, view: View, rules: Iterable[Object]) -> None:
        self._key = view.keys.key
        self._keys: set[bytes] = set()
        self._lengths: set[int] = set()
        for rule in rules:
            if rule["kind"] in ("url", "domain"):
                self._keys.update(split_keys(rule["keys"]))
            for length, key in rule.get("prefixes", ()):
                self._keys.add(key)
                self._lengths.add(length)

    def __bool__(self) -> bool:
        return bool(self._keys)

    def covers(self, url: str) -> bool:
        return self.covers_normal(*split_url(url))

    def covers_normal(self, host: str | None, normal: str) -> bool:
        keys = [
            self._key("url", normal),
            *(self._key("domain", suffix) for suffix in (host_suffixes(host) if host else ())),
            *(self._key("prefix", normal[:length]) for length in self._lengths if length <= len(normal)),
        ]
        return not self._keys.isdisjoint(keys)
