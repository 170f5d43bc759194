"""Standing removal rules, and how they are applied to records that come later.

A rule is a selector with the traces of what it hit. It has two sets: `rule`/ID is what it withholds, and
`store`/removed is the union of those; `doomed`/ID is what it destroys, at once or at the next `gc`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from cas.core import refs
from cas.core.index_keys import SUBJECT_SIZE, split_keys
from cas.core.sets import Members, union
from cas.core.vocabulary import Finding, Group
from cas.rights import erased_opt_outs
from cas.rights.reach import BY_ORIGIN, Reach, Traces, copies_among, reach
from cas.rights.selectors import hits, index_keys, printed_alike
from cas.store import graph
from cas.store.corrected import pairs_in
from cas.store.transaction import Transaction
from cas.store.view import View

GROUPS: tuple[Group, ...] = ("rule", "doomed")


def standing_rules(view: View) -> Iterator[tuple[str, refs.Rule]]:
    return ((name, rule) for name, rule in view.refs_of(refs.RULE) if not rule.get("lifted"))


def erasing_rules(view: View) -> dict[str, refs.Rule]:
    return {name: rule for name, rule in standing_rules(view) if rule["erase"]}


def erases_copies(rule: refs.Rule) -> bool:
    return rule["erase_copies"] or (rule["erase"] and rule["kind"] == "subject")


def add_to_sets(transaction: Transaction, name: str, reached: Reach, doomed: Members) -> None:
    transaction.change_set("rule", name, add=reached.members)
    transaction.change_set("store", "removed", add=reached.members)
    transaction.change_set("doomed", name, add=doomed)


def apply_rule(transaction: Transaction, name: str, rule: refs.Rule, reached: Reach) -> None:
    """Add what a standing rule has reached to its sets, and store any new traces."""
    doomed = reached.doomed(rule["kind"], rule["erase_copies"]) if rule["erase"] else Members()
    add_to_sets(transaction, name, reached, doomed)
    if list(map(len, reached.traces)) != list(map(len, Traces.of(rule))):
        transaction.set_ref(refs.RULE / name, reached.traces.stored_in(rule))


def _relevant_rules(view: View, new: Members) -> list[tuple[str, refs.Rule]]:
    """The rules that may cover new records. Usually one look-up shows that only those by source or grant can."""
    rules = list(standing_rules(view))
    keys = (index_keys(rule) + Traces.of(rule).texts + rule.get("targets", b"") for _, rule in rules)
    if rules and view.lookup(keys).isdisjoint(new):
        return [(name, rule) for name, rule in rules if rule["kind"] in BY_ORIGIN]
    return rules


def never_stored(transaction: Transaction, new: Members, findings: Mapping[Finding, Members]) -> Members:
    """Those of the new records that an erasing rule would destroy. Their `findings` are not yet recorded.

    The rule stores their traces first, so that it covers their copies although they are never stored themselves.
    """
    covered = Members()
    for name, rule in _relevant_rules(transaction, new):
        if not rule["erase"]:
            continue
        if (kind := rule["kind"]) in BY_ORIGIN:
            covered |= union(findings.get((kind, each, "declared"), Members()) for each in rule["names"])
            continue
        traces, found = Traces.of(rule), hits(transaction, rule, new)
        if found := found - printed_alike(transaction, rule, found):
            reached = reach(transaction, rule["kind"], found, traces, Members())
            apply_rule(transaction, name, rule, reached.without(new))
            traces = reached.traces
        covered |= found
        if erases_copies(rule):
            covered |= copies_among(transaction, transaction.lookup([traces.texts]) & new, traces)
    return covered


def erased_texts(view: View) -> dict[bytes, bool]:
    """The index keys of the texts that no step may store again: true for one that a hash names, false for a copy."""
    copied = (Traces.of(rule).texts for _, rule in standing_rules(view) if erases_copies(rule))
    texts = dict.fromkeys(split_keys(b"".join(copied)), False)
    by_hash = (rule for _, rule in standing_rules(view) if rule["erase"] and rule["kind"] == "hash")
    return texts | {key: True for rule in by_hash for key in split_keys(rule["keys"])}


def extend_rule(transaction: Transaction, name: str, rule: refs.Rule, among: Members | None = None) -> None:
    """Apply one rule to these records, or to all."""
    erased = transaction.members("rule", name) & transaction.erased if among is None else None
    found = hits(transaction, rule, among)
    alike = printed_alike(transaction, rule, found) if rule["erase"] else Members()
    reached = reach(transaction, rule["kind"], found - alike, Traces.of(rule), among, erased=erased, alike=alike)
    apply_rule(transaction, name, rule, reached)


def extend_rules(transaction: Transaction, stated: Mapping[str, refs.Rule]) -> None:
    """Make these rules withhold, and doom, all that they reach among all records."""
    for name, rule in stated.items():
        extend_rule(transaction, name, rule)
        # An erased record is no hit any more, but another writer may have derived something from it.
        for group in ("rule", "doomed"):
            descendants = graph.with_descendants(transaction, transaction.members(group, name))
            transaction.change_set(group, name, add=descendants)
    rebuild_removed(transaction)


def _subjects(view: View, rows: Members) -> dict[int, bytes]:
    return {at: entry.record["subject"][:SUBJECT_SIZE] for at, entry in view.records(rows) if "subject" in entry.record}


def pass_on(
    transaction: Transaction, pairs: Sequence[tuple[int, int]], names: Iterable[str], *, same: bool = False
) -> Members:
    """Have these rules withhold the first row of each pair if they withhold the second; returns those rows.

    The first is a correction of the second, which is doomed only as a copy would be, or else the `same` document.
    Another subject's row stays.
    """
    older, heirs = Members(old for _, old in pairs), Members()

    def inheriting(group: Group, name: str) -> Members:
        found, taken = transaction.members(group, name, older).copy(), Members()
        subjects = _subjects(transaction, found | Members(new for new, old in pairs if old in found)) if found else {}
        for new, old in pairs if found else ():
            if old in found and len({subjects[at] for at in (new, old) if at in subjects}) < 2:
                found.add(new)
                taken.add(new)
        return taken

    for name in names if pairs else ():
        if (rule := transaction[refs.RULE / name])["kind"] in BY_ORIGIN or not (rows := inheriting("rule", name)):
            continue
        heirs |= rows
        transaction.change_set("rule", name, add=(line := graph.with_descendants(transaction, rows)))
        transaction.change_set("store", "removed", add=line)
        if same or rule["erase_copies"]:
            transaction.change_set("doomed", name, add=graph.with_descendants(transaction, inheriting("doomed", name)))
    return heirs


def corrections_since(view: View, name: str) -> list[tuple[int, int]]:
    """Those made since a rule was. To remove a row that was corrected before leaves its correction in use."""
    made = view.refs[refs.TOMBSTONE / name].commit
    turns = {each: view.refs[refs.CORRECTED / each].commit for each in view.ref_names(refs.CORRECTED)}
    return pairs_in(view, sorted((each for each in turns if turns[each] > made), key=turns.__getitem__))


def enforce(transaction: Transaction, new: Members) -> None:
    """Extend every standing rule to records that the transaction brings, or has just given a grant."""
    erased_opt_outs.update_findings(transaction, new)
    for name, rule in _relevant_rules(transaction, new):
        extend_rule(transaction, name, rule, new)


def rebuild_removed(transaction: Transaction) -> None:
    """Make `store`/removed the union of the rules' sets again, after one has shrunk."""
    total = union(members for _, members in transaction.sets("rule"))
    transaction.change_set("store", "removed", add=total, remove=transaction.members("store", "removed"))
