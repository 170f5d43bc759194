"""What would settle each reason for withholding, and which command comes next."""

import shlex
from collections.abc import Iterator

from cas.core import refs
from cas.core.errors import missing_extra
from cas.core.sets import Members, union
from cas.core.vocabulary import UNCOVERED, Reason
from cas.core.wording import in_dataset
from cas.rights.built_in_steps import EXTRACTORS
from cas.rights.gate import REASONS, Decision, been_through, decide, source_name
from cas.rights.licenses import terms
from cas.rights.policy import RIGHTS, Policy
from cas.rights.settings import DEFAULT_PURPOSE
from cas.store.view import View

REMEDIES: dict[Reason, str] = {
    "removed": "a removal rule covers them; `prov restore RULE` lifts one",
    "quality": "a step dropped them; `prov log URL` shows why",
    "duplicate": "another copy stands for each",
    "dropped": "a step dropped them; `prov log URL` shows why",
    "challenge": "the response is a challenge or block page; fetch them again",
    "status": "the response's status is not 200; fetch them again",
    "revisit": "they repeat an earlier capture, which is the one to use; add its archive if you have not",
    "robots_denied": "robots.txt denies them to the collector; `prov show ID` gives the evidence",
    "not_fetched": "they were never received; fetch them again",
    "tdm_reserved": "their rights are reserved; `prov show ID` gives the evidence",
    "expired": "a term or a retention period has ended; renew it with `prov grant add FILE` or `prov source add FILE`",
    "purpose": "their grant or source does not cover this purpose; choose another with --purpose",
    "grant": "their grant has not begun, or a link of its chain does not cover AI training; see `prov grant show`",
    "license": "their licence does not allow this use; for non-commercial work use --purpose research",
    "robots_unknown": "add the crawl's robots.txt captures or, if its collector honoured opt-outs,"
    " run `prov source declare {source} --assume-allowed`",
    "tdm_unknown": "if their collector honoured opt-outs, run `prov source declare {source} --assume-allowed`",
    "license_unknown": "run `prov source declare {source} --license SPDX`, or with `--grant ID`; for data of your own,"
    " give `--license LicenseRef-NAME`; only a grant settles a row that states terms of its own",
    "pii": "they hold sensitive personal data; only a grant that covers it admits them",
    "language": "they are from a personal source, and `pii` cannot find names and private statements in their language"
    " ({languages}); to have a person check them, run `prov run pii --set pii.review_languages={languages}`",
    "review": "they await review or were rejected; run `prov review`",
    "failed": "a step failed on them; fix it and run it again, or use a policy file with `admit_failed = true`",
    "not_text": "they are not text; `--policy raw` admits them",
    "unprocessed": "run `prov run{steps}{options}`",
}
_ERASED = "they were erased, and cannot be restored"
_OPT_OUT_ERASED = (
    "an opt-out that covered them was erased; add a newer capture of their robots.txt (or of the page or file that"
    " held it), or run `prov recheck`"
)


def _options(purpose: str, dataset: str) -> str:
    return f" --purpose {purpose}" * (purpose != DEFAULT_PURPOSE) + in_dataset(dataset)


def _to_run(view: View, dataset: str, steps: list[str], members: Members) -> str:
    """The arguments of `prov run` that take these documents through these steps: none, if the recipe will."""
    if not (steps and (state := view.ref(refs.DATASET / dataset))):
        return "".join(f" {step}" for step in steps)
    stages = [(view.object(stage["step"])["step"], stage) for stage in state["recipe"]]
    names = {name for name, _ in stages}
    left_out = (members & view.set_at(state["members"])) - view.found("waiting")
    # A plain run refuses a step that it cannot make again.
    replays = not any("<" in name or stage["kind"] in ("import", "merge") for name, stage in stages)
    if replays and names.issuperset(steps) and not left_out:
        return ""
    passed_by = {name for name, of in stages if "selection" in of and left_out & view.set_at(of["selection"][1])}
    passed_by -= {name for name, stage in stages if "selection" not in stage}
    return "".join(f" {word}" for word in (*steps, *(f"--unset {step}.where" for step in steps if step in passed_by)))


def _uncovered(view: View, members: Members) -> str:
    drops = (value for value, of in view.values("dropped", members).items() if of and value.startswith(UNCOVERED))
    return ",".join(sorted({code for value in drops for code in value.removeprefix(UNCOVERED).split()}))


def _more_on_licenses(view: View, members: Members) -> Iterator[str]:
    if view.found("located", among=members) & view.found("claim", "unknown", among=members):
        yield ". Rows that are web pages need no licence: give --assume-allowed, if their collector honoured opt-outs"
    if any(of and not terms(name) for name, of in view.values("dataset_license", members).items()):
        yield ". Their dataset's card has terms of its own: once you have read them, give --license LicenseRef-NAME"


def _after_erasure(view: View, reason: Reason, members: Members, usual: str) -> str:
    """An erasure can give these reasons too, and then the usual remedy does nothing."""
    if reason == "removed":
        caused, remedy = members & view.erased, _ERASED
    elif reason == "robots_unknown":
        caused, remedy = members & view.found("opt_out_erased", "yes"), _OPT_OUT_ERASED
    else:
        return usual
    if caused and members - caused:
        return f"{usual}. For {len(caused):,} of them: {remedy}"
    return remedy if caused else usual


def remedies(view: View, decision: Decision, policy: Policy = RIGHTS, dataset: str = "main") -> dict[Reason, str]:
    """For each reason, what would settle it. A document that is withheld for good counts only under its first."""
    advice: dict[Reason, str] = {}
    first = decision.by_first_reason()
    final = union(first.get(reason, Members()) for reason in REASONS[: REASONS.index("expired")])
    for reason, members in decision.reasons.items():
        if not (open_cases := first.get(reason, Members()) | (members - final)):
            continue
        markup = EXTRACTORS[:1] if open_cases.intersect(view.found("format", "markup")) else []
        missing = [step for step in policy.steps if not open_cases <= been_through(view, step)]
        steps = list(dict.fromkeys([*markup, *missing])) if reason == "unprocessed" else []
        names = [name for name, of in view.values("source", open_cases).items() if of][:3]
        sources = " ".join(shlex.quote(source_name(view, name)) for name in names)
        advice[reason] = REMEDIES[reason].format(
            source=sources,
            steps=_to_run(view, dataset, steps, open_cases),
            options=_options(decision.purpose, dataset),
            languages=_uncovered(view, open_cases),
        )
        advice[reason] = _after_erasure(view, reason, open_cases, advice[reason])
        if reason == "license_unknown":
            advice[reason] += "".join(_more_on_licenses(view, open_cases))
    if decision.reasons.get("tdm_unknown", Members()).intersect(view.found("c2pa", "unread")):
        advice["tdm_unknown"] = (
            f"add them to a new --source once their C2PA manifests can be read; {missing_extra('c2pa')}"
        )
    return advice


def next_step(view: View, eligible: Members, purpose: str = DEFAULT_PURPOSE, dataset: str = "main") -> str | None:
    """The command that takes eligible documents toward a snapshot under the default policy."""
    decision = decide(view, eligible, Policy(), purpose)
    if "unprocessed" in decision.withheld or not decision.admitted:
        return remedies(view, decision, Policy(), dataset).get("unprocessed")
    return f"run `prov snapshot NAME{_options(purpose, dataset)}`"
