"""Ten governance checks. Each passes, fails or is not knowable from the store, and gives its evidence."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cas.audit.verify_history import check_history
from cas.audit.verify_result import Verified
from cas.core import refs
from cas.core.errors import DamagedError
from cas.core.sets import Members, union
from cas.core.vocabulary import passed
from cas.core.wording import count, exposure_line
from cas.reports.answers import Answers
from cas.reports.facts import Facts, Source
from cas.reports.model import Body, Section, Text, listed
from cas.rights.gate import been_through, personal
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.steps.pii.identifiers import DIRECT
from cas.store import graph, user_config
from cas.store.publish import is_erasing
from cas.store.storage.disk import outlived
from cas.store.store import doubt_about

PASS, FAIL, NOT_KNOWABLE = "pass", "fail", "not knowable"
_SHOWN = 20


class Outcome(NamedTuple):
    result: str
    evidence: Sequence[str]


def _outcome(faults: Sequence[str], otherwise: str, result: str = PASS) -> Outcome:
    more = [f"And {len(faults) - _SHOWN:,} more."] if len(faults) > _SHOWN else []
    return Outcome(FAIL, [*faults[:_SHOWN], *more]) if faults else Outcome(result, [otherwise])


def _by_source(facts: Facts, members: Members) -> Iterator[tuple[Source, Members]]:
    held = facts.view.values("source")
    for source in facts.cells.sources:
        if some := held[source.id] & members:
            yield source, some


def _of_kind(facts: Facts, *kinds: str) -> Members:
    return union(members for source, members in _by_source(facts, facts.members) if source.kind in kinds)


def _unscanned(facts: Facts, members: Members) -> Members:
    return members - been_through(facts.view, "pii")


def _access(facts: Facts, event: str) -> Iterator[tuple[str, int, refs.Access]]:
    """The server's entries of one kind, each with its id and its position in the history."""
    for name, entry in facts.view.refs_of(refs.ACCESS):
        if entry["event"] == event:
            yield name, facts.view.refs[refs.ACCESS / name].commit, entry


def sources_traceable(facts: Facts) -> Outcome:
    located = facts.having("located")
    faults = [
        f"Source {source.name}: {count(len(members))} with no URL, grant, dataset card, supplier or location."
        for source, members in _by_source(facts, facts.members - located - facts.having("grant"))
        if not (
            source.dataset or source.form.get("supplier") or source.form.get("location") or source.form.get("generator")
        )
    ]
    rest = len(facts.members - located)
    others = (
        f" The other {rest:,} have a grant, a dataset card or an intake form that names their origin." if rest else ""
    )
    return _outcome(faults, f"A URL is on record for {len(located):,} of {count(len(facts.members))}.{others}")


def contracts_name_training(facts: Facts) -> Outcome:
    faults = [
        f"Grant {name}: a link of its chain does not cover AI training."
        for name, grant in facts.grants.items()
        if not grant.stated["authorises"]
    ]
    faults += [
        f"Source {source.name} is {source.kind}, but no grant covers {count(len(members))} of it."
        for source, members in _by_source(facts, _of_kind(facts, "licensed", "private") - facts.having("grant"))
    ]
    if not facts.grants:
        return _outcome(
            faults, "No grant covers these documents, so the store holds no contract for them.", NOT_KNOWABLE
        )
    return _outcome(faults, f"Every link is signed for as covering AI training in: {listed(facts.grants)}.")


def no_direct_identifiers(facts: Facts) -> Outcome:
    view, unscanned = facts.view, _unscanned(facts, facts.used)
    chosen = [step["parameters"].get("kinds", DIRECT) for step in facts.steps if step["step"] == "pii"]
    if left := sorted({kind for kinds in chosen for kind in DIRECT.difference(kinds)}):
        return _outcome([f"The pii step was told to leave these kinds unmasked: {', '.join(left)}."], "")
    if not unscanned:
        masked = len(facts.having("pii", "L0"))
        found = f"The pii step scanned all {count(len(facts.members))} and masked direct identifiers in {masked:,}."
        return Outcome(PASS, [found, "A scan can miss some. Names are looked for only in sources marked as personal."])
    cleaned = view.found("pii", "L0")
    exposed = (unscanned - cleaned) & graph.with_ancestors(view, cleaned - view.erased)
    faults = [
        f"Source {source.name}: {count(len(members))} unmasked, in which a later scan found direct identifiers."
        for source, members in _by_source(facts, exposed)
    ]
    faults += [
        f"Source {source.name} holds personal data, and the pii step has not masked {count(len(members))} of it."
        for source, members in _by_source(facts, (unscanned & personal(view)) - exposed)
    ]
    return _outcome(faults, f"The pii step has not scanned {count(len(unscanned))}.", NOT_KNOWABLE)


def _linkage(facts: Facts, snapshot: Snapshot) -> refs.Linkage | None:
    """The snapshot's own test, or one of its dataset that was made when all its records were there."""
    view = facts.view
    own, wider = view.ref(refs.LINKAGE / snapshot.name), view.ref(refs.LINKAGE / snapshot.content["dataset"])
    if own and own["of"] == "snapshot":
        return own
    if not wider or wider["of"] != "dataset" or wider["head"] not in view.commits:
        return None
    return (
        wider
        if view.commits.index(view.commit_of(snapshot.members.max())) <= view.commits.index(wider["head"])
        else None
    )


def reidentification_tested(facts: Facts) -> Outcome:
    marked = personal(facts.view) & facts.used
    faults, clear = list[str](), list[str]()
    if untested := marked - facts.view.found("reidentification"):
        faults.append(
            f"Group sizes were not tested for {count(len(untested))} of personal sources."
            " An engineer can test them with the pii step."
        )
    for snapshot in facts.snapshots:
        if test := _linkage(facts, snapshot):
            found = f"{test['singled_out']:,} of {count(test['documents'])} against {count(test['rows'], 'row')}"
            (faults if test["singled_out"] else clear).append(f"Linkage test for {snapshot.name}: singled out {found}.")
        elif marked.intersect(snapshot.members):
            faults.append(
                f"Snapshot {snapshot.name} holds personal data and has no linkage test. An engineer can make one."
            )
    if clear:
        return _outcome(faults, " ".join(clear))
    return _outcome(faults, "No source is marked as personal, and no linkage test is on record.", NOT_KNOWABLE)


def engineers_see_masked_data(facts: Facts) -> Outcome:
    views, approvals, faults = list(_access(facts, "raw_view")), list(_access(facts, "approve")), []
    for name, position, seen in views:
        approved = seen.get("request") and any(
            when < position and approval.get("request") == seen["request"] and approval["actor"] != seen["actor"]
            for _, when, approval in approvals
        )
        if seen["role"] == "engineer" or not approved:
            why = "by an engineer" if seen["role"] == "engineer" else "without another person's approval"
            faults.append(f"Raw view {name} on {facts.time_of(position)[:10]}, {why}.")
    if not facts.view.ref_names(refs.ACCESS):
        return Outcome(NOT_KNOWABLE, ["No access through the server is on record, and reading files leaves no trace."])
    found = f"The server recorded {count(len(views), 'raw view')}: none by an engineer, and none without approval."
    return _outcome(faults, f"{found} Reading the store's files directly leaves no trace.")


def purposes_and_retention_set(facts: Facts) -> Outcome:
    def covered(*keys: str) -> Members:
        sources = [source.id for source in facts.cells.sources if any(map(source.stated.get, keys))]
        grants = [name for name, grant in facts.grants.items() if any(map(grant.stated.get, keys))]
        return (facts.having("source", *sources) if sources else Members()) | (
            facts.having("grant", *grants) if grants else Members()
        )

    limits = {"list of purposes": covered("purposes"), "retention period or end": covered("retention_days", "ends")}
    faults = [
        f"Source {source.name}: {', and '.join(lacking)}."
        for source, members in _by_source(facts, facts.members)
        if (lacking := [f"no {name} for {count(len(members - of))}" for name, of in limits.items() if members - of])
    ]
    return _outcome(faults, "A source or grant sets purposes, and a retention period or an end, for every document.")


def audit_trail_whole(facts: Facts) -> Outcome:
    view, result, faults = facts.view, Verified(), list[str]()
    try:
        state, _ = check_history(view.folder, view.head, result)
        faults += filter(None, [doubt_about(state, user_config.last_seen(str(view.folder.path)))])
        for number in range(len(view.roots)):
            with view.segment(number).open():
                pass
    except DamagedError as error:
        faults.append(str(error))
    faults += (problem.message for problem in result.problems)
    return _outcome(
        [f"Problem: {fault}." for fault in faults],
        f"All {count(result.commits, 'commit')} are signed under the trusted root key {result.key}, and what they"
        " name is present. Records and bodies were not read again. An engineer can verify those.",
    )


def withdrawals_honoured(facts: Facts) -> Outcome:
    view, faults = facts.view, []
    removed = (view.members("store", "removed") | view.erased) & facts.used
    ordered = {each["run"] for each in facts.exposure if each["state"] != "unknown"}
    for name, export in facts.exports_of(facts.snapshots).items():
        if export["format"] == "reader" and export["run"] in ordered:  # its exposure says what was really given
            continue
        ours = not facts.runs or any((run, name) in facts.given for run in facts.runs)
        if (held := view.members("export", name) & removed) and ours:
            to = f" to run {export['run']}" if export["run"] else ""
            faults.append(
                f"Export {name} delivered{to} {count(len(held))} now removed. The store cannot recall a copy."
            )
    exposed = (each for each in facts.exposure if each["state"] in ("seen", "possible"))
    faults += (exposure_line(each, "a document that is now removed") for each in exposed)
    if is_erasing(view.folder) or outlived(view.folder.path / "staging"):
        faults.append("An erasure is unfinished. The next change to the store finishes it.")
    if not (standing := [rule for rule in facts.removals if not rule["lifted"]]):
        return _outcome(
            faults, "No removal is on record, and the store cannot tell if any was asked for.", NOT_KNOWABLE
        )
    rules = count(len(standing), "standing removal rule")
    return _outcome(faults, f"The store has {rules}, covering {len(removed):,} of these documents. None was delivered.")


def synthetic_data_scanned(facts: Facts) -> Outcome:
    if not (synthetic := _of_kind(facts, "synthetic")):
        return Outcome(
            NOT_KNOWABLE, ["No source is registered as synthetic; generated text in others is not detected."]
        )
    faults = [
        f"Source {source.name}: the pii step has not scanned {count(len(members))}."
        for source, members in _by_source(facts, _unscanned(facts, synthetic))
    ]
    screened = len(synthetic & facts.having(passed("copyright")))
    return _outcome(faults, f"The pii step scanned all {len(synthetic):,}, and the copyright step {screened:,}.")


def no_unapproved_raw_export(facts: Facts) -> Outcome:
    """Checks every export of the store, since a raw export holds other records than the cleaned snapshot does."""
    view = facts.view
    raw = {name: each for name, each in facts.exports.items() if find_snapshot(view, each["snapshot"]).is_raw(view)}
    faults, approved = [], []
    for name, export in raw.items():
        position, what = view.refs[refs.EXPORT / name].commit, f"Export {name} of the raw snapshot {export['snapshot']}"
        if approver := view.note(export["note"]).get("approved_by"):
            approved.append(f"{what} names its approver: {approver}.")
        else:
            faults.append(f"{what}, on {facts.time_of(position)[:10]}, has no approval.")
    none = f"No raw snapshot was delivered in the store's {count(len(facts.exports), 'recorded export')}."
    return _outcome(faults, " ".join(approved) or none)


CHECKS: dict[str, Callable[[Facts], Outcome]] = {
    "Sources are traceable": sources_traceable,
    "Contracts name AI training": contracts_name_training,
    "No direct identifiers": no_direct_identifiers,
    "Re-identification is tested": reidentification_tested,
    "Engineers see only masked data": engineers_see_masked_data,
    "Purposes and retention are set": purposes_and_retention_set,
    "The audit trail is whole": audit_trail_whole,
    "Withdrawals are honoured": withdrawals_honoured,
    "Synthetic data is scanned": synthetic_data_scanned,
    "No raw export without approval": no_unapproved_raw_export,
}


def checklist(facts: Facts, answers: Answers) -> Body:
    outcomes = {title: check(facts) for title, check in CHECKS.items()}
    totals = Counter(outcome.result for outcome in outcomes.values())
    return Body(
        "Governance checklist",
        f"Ten checks of {count(len(facts.members))}, against the store as it is today",
        [
            Section(str(number), title, list(map(Text, evidence)), result=result)
            for number, (title, (result, evidence)) in enumerate(outcomes.items(), 1)
        ],
        [(result.capitalize(), str(totals[result])) for result in (PASS, FAIL, NOT_KNOWABLE)],
        {"checks": [{"name": CHECKS[title].__name__, **each._asdict()} for title, each in outcomes.items()]},
    )
