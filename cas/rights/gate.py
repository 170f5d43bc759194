"""The gate: the one function that decides whether a record may be used."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Final, NamedTuple, get_args

from cas.core import refs, vocabulary
from cas.core.sets import Members, union
from cas.core.times import DAY, from_iso
from cas.core.vocabulary import FixedSignal, Reason, Signal, TdmSignal, failed, passed, reviewed
from cas.rights import licenses
from cas.rights.built_in_steps import rules_of
from cas.rights.policy import RIGHTS, Policy
from cas.rights.reach import BY_ORIGIN, OriginKind
from cas.rights.settings import DEFAULT_PURPOSE, is_commercial
from cas.store.view import View

REASONS: tuple[Reason, ...] = get_args(Reason)
_RESPONSES: Final = ("challenge", "status", "revisit", "not_fetched")  # each value of `response` is a reason too
# The first pair says what a site stated when the page was fetched, and the second what it states today.
_OPT_OUTS: list[tuple[FixedSignal, TdmSignal]] = [("robots", "tdm"), ("robots_now", "tdm_now")]
_C2PA: vocabulary.ProtocolName = "c2pa"  # named, like those below, so that mypy checks the spelling
_COPYRIGHT_REVIEW: FixedSignal = "review:copyright"
_SAMPLE_REVIEW: FixedSignal = "review:sample"
_RIGHTS_REVIEWS: tuple[FixedSignal, ...] = (_COPYRIGHT_REVIEW, "review:sensitive")
_Withheld = Iterator[tuple[Reason, Members]]


class Decision(NamedTuple):
    members: Members
    admitted: Members
    reasons: dict[Reason, Members]  # every reason that holds; the sets overlap
    licensed: Members  # under an open licence or a grant in force
    purpose: str

    def by_first_reason(self) -> dict[Reason, Members]:
        left, first = self.members, {}
        for reason, members in self.reasons.items():
            if counted := left & members:
                first[reason], left = counted, left - counted
        return first

    @property
    def withheld(self) -> dict[Reason, int]:
        return {reason: len(members) for reason, members in self.by_first_reason().items()}

    def reasons_for(self, address: int) -> list[Reason]:
        return [reason for reason, members in self.reasons.items() if address in members]


def decide(
    view: View, members: Members, policy: Policy = RIGHTS, purpose: str = DEFAULT_PURPOSE, *, at: int | None = None
) -> Decision:
    """Judge records by their findings, standing removals, grants and reviews. Unknown is not allowed."""
    checks = _Checks(view, members, policy, purpose, view.now() if at is None else at)
    found: dict[Reason, Members] = {}
    for check in (checks.standing, checks.responses, checks.opt_outs, checks.licenses, checks.cleaning):
        for reason, withheld in check():
            found[reason] = found.get(reason, Members()) | (withheld & members)
    reasons = {reason: found[reason] for reason in REASONS if found.get(reason)}
    return Decision(members, members - union(reasons.values()), reasons, checks.licensed & members, purpose)


class _Checks:
    """Each check yields reasons, with the records that they withhold. `standing` runs first: it sets `granted`."""

    def __init__(self, view: View, members: Members, policy: Policy, purpose: str, at: int) -> None:
        self.view, self.members, self.policy, self.purpose, self.at = view, members, policy, purpose, at
        self.found = partial(view.found, among=members)
        self.commercial = is_commercial(view, purpose)
        self.granted, self.sensitive_granted, self.licensed = Members(), Members(), Members()

    def values(self, signal: Signal) -> Iterator[tuple[str, Members]]:
        return ((value, of) for value, of in self.view.values(signal, self.members).items() if of)

    def standing(self) -> _Withheld:
        """Removals, and the terms that sources and grants state."""
        yield "removed", self.view.members("store", "removed", self.members) | self.view.erased
        for kind, _, stated, covered in stated_terms(self.view, self.members):
            if "retention_days" in stated:
                yield "expired", covered & added_before(self.view, self.at - stated["retention_days"] * DAY)
            if "ends" in stated and stated["ends"] <= self.at:
                yield "expired", covered
            elif "purposes" in stated and self.purpose not in stated["purposes"]:
                yield "purpose", covered
            elif kind == "grant" and (not stated.get("authorises") or stated.get("starts", 0) > self.at):
                yield "grant", covered
            elif kind == "grant":
                self.granted |= covered
                self.sensitive_granted |= covered if stated.get("sensitive") else Members()

    def responses(self) -> _Withheld:
        for response in _RESPONSES:
            yield response, self.found("response", response)
        for value, members in self.values("dropped"):
            step, _, why = value.rpartition("/")
            usual = "language" if value.startswith(vocabulary.UNCOVERED) else rules_of(step).dropped_as
            yield "duplicate" if why == vocabulary.DUPLICATE else usual, members

    def opt_outs(self) -> _Withheld:
        excused = self.granted if self.policy.grants_override_opt_outs else Members()
        found, honoured = self.found, self.policy.reservations
        for robots, tdm in _OPT_OUTS if self.policy.later_opt_outs else _OPT_OUTS[:1]:
            yield "robots_denied", found(robots, "denied") - excused
            yield "tdm_reserved", found(tdm, *honoured) - excused if honoured else Members()
        yield "robots_unknown", found("robots", "unknown") - self.granted
        yield "robots_unknown", found("opt_out_erased", "yes") - excused
        yield "tdm_unknown", found("tdm", "unknown") - self.granted
        if _C2PA in honoured:
            yield "tdm_unknown", found("c2pa", "unread") - excused

    def licenses(self) -> _Withheld:
        """`license` is what a document says of itself, and `claim` what a signer or a dataset's card says of it.

        `dataset_license` is the card's licence for the whole dataset: it can withhold a row, but never admits one.
        """
        own, claimed = dict(self.values("license")), dict(self.values("claim"))
        unclaimed = claimed.pop(vocabulary.UNCLAIMED, Members())
        claimed.pop(vocabulary.UNNEEDED, None)
        stated = [(licenses.terms(name), members) for name, members in (*own.items(), *claimed.items())]
        cards = [(licenses.terms(name), members) for name, members in self.values("dataset_license")]

        def having(test: Callable[[licenses.Terms], bool]) -> Members:
            return union(members for known, members in stated if known and test(known))

        def only(test: Callable[[licenses.Terms], bool]) -> Members:
            failing = (members for known, members in (*stated, *cards) if not (known and test(known)))
            return having(test) - union(failing)

        self.licensed = self.granted | only(lambda known: known.open)
        if self.commercial:
            barred = union(members for known, members in (*stated, *cards) if known and not known.commercial)
            yield "license", barred - self.granted
        needs_licence = unclaimed - union(members for name, members in own.items() if licenses.terms(name))
        unread = union(members for name, members in own.items() if not licenses.terms(name))
        # Declaring a LicenseRef counts as having read the card's unknown terms.
        read = union(members for name, members in claimed.items() if not licenses.terms(name))
        unread |= union(members for known, members in cards if not known) - read
        yield "license_unknown", (needs_licence | unread) - self.found("grant")
        if self.policy.open_only:
            known = union(members for _, members in stated)
            yield "license", known - self.licensed
            yield "license_unknown", self.members - known - self.licensed
        if self.policy.redistributable:
            yield "license", self.members - only(lambda known: known.redistribution)

    def cleaning(self) -> _Withheld:
        found = self.found
        yield "pii", found("pii", "L2") - self.sensitive_granted
        for signal in self.view.signals():
            if signal.startswith(reviewed("")):
                may_wait = signal in _RIGHTS_REVIEWS if self.policy.frozen else signal != _SAMPLE_REVIEW
                waiting = found(signal, "pending") if may_wait else Members()
                if signal == _COPYRIGHT_REVIEW:
                    waiting = waiting - self.licensed
                yield "review", waiting | found(signal, "rejected")
        if not (self.policy.admit_failed or self.policy.frozen):
            yield "failed", union(failures(self.view, self.members).values())
        if self.policy.text_only:
            yield "not_text", found("format", "binary") | found("role")
            yield "unprocessed", found("format", "markup")
        if self.policy.steps and not self.policy.frozen:
            yield "unprocessed", found("waiting")
        # A snapshot's members have passed its steps. Only one that looks for personal data can become due again.
        for step in (each for each in self.policy.steps if not self.policy.frozen or rules_of(each).personal_signal):
            yield "unprocessed", self.members - been_through(self.view, step) - found("format", "binary", "none")
            yield "not_text", found("format", "binary") - found(passed(step))


def stated_terms(
    view: View, among: Members | None = None, kinds: Iterable[OriginKind] = BY_ORIGIN
) -> Iterator[tuple[OriginKind, str, refs.Terms, Members]]:
    """Each source and grant that has records: its kind, its id, its terms and those records."""
    for kind in kinds:
        for name, covered in view.values(kind, among).items():
            if covered:
                yield kind, name, view[refs.SOURCE / name] if kind == "source" else view[refs.GRANT / name], covered


def personal(view: View) -> Members:
    """Records whose source or grant is marked as holding personal data."""
    return union(covered for _, _, stated, covered in stated_terms(view) if stated.get("personal"))


def been_through(view: View, step: str, *identities: str) -> Members:
    """The records whose pass through a step counts, in any version or in one of `identities`."""
    done, rules = view.found(passed(step), *identities), rules_of(step)
    if rules.personal_signal and done:
        done = done - (personal(view) - view.found(rules.personal_signal))
    return done


def failures(view: View, among: Members) -> dict[str, Members]:
    """By step, those that it failed on and has not passed since."""
    steps = (signal.removeprefix(failed("")) for signal in view.signals() if signal.startswith(failed("")))
    found = {step: view.found(failed(step), among=among) - view.found(passed(step), among=among) for step in steps}
    return {step: of for step, of in found.items() if of}


def rejected(view: View) -> Members:
    return union(view.found(signal, "rejected") for signal in view.signals() if signal.startswith(reviewed("")))


def added_before(view: View, moment: int) -> Members:
    """Retention counts from the start of the UTC day on which a document was added."""
    return union(members for day, members in view.values("added").items() if from_iso(day) <= moment)


def source_name(view: View, source: str) -> str:
    """A source's name, or its id if the name was erased."""
    return view.note(view[refs.SOURCE / source]["note"]).get("name", source)
