"""Which step of each run first saw some documents, and which saved weights never did."""

from collections.abc import Sequence
from math import inf
from typing import Literal, NotRequired, TypedDict

from cas.core import refs
from cas.core.sets import Members, union
from cas.query.erasures import past_erasures
from cas.query.kin import Kin
from cas.query.matching import rules_given
from cas.query.places import TokenRange, token_ranges
from cas.query.progress import Progress
from cas.rights.selectors import tokens_of
from cas.store.graph import ranked
from cas.store.view import View

RANGES = 100_000  # records whose token ranges are listed; each takes 400 bytes of memory
State = Literal["seen", "possible", "unseen", "unknown"]
_First = tuple[int | None, State]
_Line = list[tuple[Progress, int | None]]


class Exposure(TypedDict):
    run: str
    state: State  # possible: not before `first_step`, but no record shows that it was given then. unknown: no order.
    first_step: int | None
    last_clean_step: int | None  # of the weights that are pinned
    last_clean_weights: str | None
    erased_step: int | None  # if those saw a document that was erased earlier, and that the request might cover
    read: int | None  # the last step on record
    only_erased: NotRequired[
        bool
    ]  # it is not known to have had them, but had erased documents that may have been copies


def line_of(view: View, run: str) -> list[tuple[str, int | None]]:
    """A run and those that it goes back to, oldest first, each with the last of its steps that counts."""
    line: list[tuple[str, int | None]] = [(run, None)]
    while (plan := view.ref(refs.PLAN / line[0][0])) and "resumes" in plan and plan["resumes"] not in dict(line):
        line.insert(0, (plan["resumes"], min(plan["start"], plan["start"] if line[0][1] is None else line[0][1])))
    return line


def replaced_by(view: View, export: str) -> list[str]:
    """The exports that this one has replaced by a refresh."""
    found = [export]
    while (entry := view.ref(refs.EXPORT / found[-1])) and entry.get("replaces", export) not in found:
        found.append(entry["replaces"])
    return found[1:]


def _refreshes(view: View, export: str) -> list[str]:
    return [
        name for name, entry in view.refs_of(refs.EXPORT) if "replaces" in entry and export in replaced_by(view, name)
    ]


def refreshed_after(view: View, progress: Progress, members: Members | None = None) -> int | None:
    """If a run went on after its files were refreshed, and still held any `members`, its last pinned step before that.

    It may have been started again on the new files, which Megatron reads in another order.
    """
    newer = [each for name in (progress.plan["exports"] if progress.plan else ()) for each in _refreshes(view, name)]
    newer = [name for name in newer if members is None or view.members("export", name, members)]
    times = [view.refs[refs.EXPORT / name].commit for name in newer]
    steps = {
        each["step"]: view.refs[refs.PROGRESS / f"{progress.run}/{each['step']}"].commit for each in progress.steps
    }
    if not (progress.plan and times and max(steps.values(), default=0) > min(times)):
        return None
    return max([progress.plan["start"], *(step for step, time in steps.items() if time < min(times))])


def _had_unordered(view: View, run: str, members: Members) -> bool:
    """Whether a run was given any of these, or pinned to them, outside its plan."""
    plan = view.ref(refs.PLAN / run)
    planned = plan["exports"] if plan else []
    ordered = {view[refs.EXPORT / name]["snapshot"] for name in planned}
    pinned = {pin["snapshot"] for _, pin in view.refs_of(refs.PIN) if pin["run"] == run} - ordered
    versions = {version for name in planned for version in (*replaced_by(view, name), name, *_refreshes(view, name))}
    given = (name for name, export in view.refs_of(refs.EXPORT) if export["run"] == run and name not in versions)
    is_pinned = any(view.members("snapshot", name, members) for name in pinned)
    return is_pinned or any(view.members("export", name, members) for name in given)


def _first(progress: Progress, view: View, members: Members, doubtful: Members) -> _First:
    """Of one run's own steps."""
    if _had_unordered(view, progress.run, members):
        return None, "unknown"
    first, state = _first_in_plan(progress, members, doubtful)
    if (last := refreshed_after(view, progress, members)) is not None and (first is None or first > last):
        return last + 1, "possible"
    return first, state


def _first_in_plan(progress: Progress, members: Members, doubtful: Members) -> _First:
    if progress.plan:
        schedule = progress.schedule
        unsure = schedule.numbering.numbers(doubtful)
        for entry in schedule.places(schedule.numbering.numbers(members)):
            for sequence in schedule.holding(entry):
                fate, step = progress.fate(entry.document, sequence), schedule.step_of(sequence)
                if fate in ("given", "unknown"):
                    return step, "seen" if fate == "given" and entry.document not in unsure else "possible"
                if fate == "unread" and step > progress.promised:
                    return None, "unseen"
    return None, "unseen"


def _first_in_line(view: View, line: _Line, members: Members, doubtful: Members) -> _First:
    for progress, last in line:
        first, state = _first(progress, view, members, doubtful)
        if state == "unknown" or (first is not None and (last is None or first <= last)):
            return first, state
    return None, "unseen"


def _exposure(view: View, run: str, members: Members, doubtful: Members, others: Members) -> Exposure:
    line = [(Progress(view, name), last) for name, last in line_of(view, run)]
    first, state = _first_in_line(view, line, members, doubtful)
    saved = (each for progress, last in line for each in progress.steps if last is None or each["step"] <= last)
    clean = [each for each in saved if "weights" in each and state != "unknown" and each["step"] < (first or inf)]
    erased = _first_in_line(view, line, others, others)[0] if others and clean else None
    found: Exposure = {
        "run": run,
        "state": state,
        "first_step": first,
        "last_clean_step": clean[-1]["step"] if clean else None,
        "last_clean_weights": clean[-1]["weights"] if clean else None,
        "erased_step": erased if erased and erased <= clean[-1]["step"] else None,
        "read": line[-1][0].read,
    }
    if state == "unknown" and doubtful and _first_in_line(view, line, members - doubtful, Members())[1] == "unseen":
        found["only_erased"] = True
    return found


def exposure(
    view: View, runs: list[str], members: Kin, doubtful: Members | None = None, *, wide: bool = False
) -> list[Exposure]:
    """For these runs, and those that resume them. `doubtful` are erased records that are likely among those meant.

    A `wide` request, such as a domain, might cover any document that was erased.
    """
    heirs = (name for name in view.ref_names(refs.PLAN) if any(each in runs for each, _ in line_of(view, name)))
    doubtful = (doubtful or Members()) - members
    others = view.erased - members - doubtful if wide else Members()
    return [_exposure(view, run, members | doubtful, doubtful, others) for run in dict.fromkeys([*runs, *heirs])]


def erased_for(view: View, kind: str, values: Sequence[str]) -> Members:
    """What was erased by rules that were given only some or all of these values."""
    given = rules_given(view, kind, values) if values and view.erased else {}
    names = (name for name, (rule, named) in given.items() if named == tokens_of(rule))
    return union(view.members("rule", name) & view.erased for name in names)


def erased_beside(view: View, members: Members) -> Members:
    """Erased records that these may be copies of, since a rule that erased them withholds one of these."""
    sets = [*(of for _, of in view.sets("rule")), *(each.withheld for each in past_erasures(view).values())]
    return union(of & view.erased for of in sets if view.erased and of.intersect(members))


def some_ranges(view: View, members: Members, most: int = RANGES) -> tuple[list[TokenRange], int]:
    """The token ranges of up to `most` of these records, and how many more have some."""
    exports = (name for name, entry in view.refs_of(refs.EXPORT) if "tokenizer" in entry)
    held = union(view.members("export", name, members) for name in exports)
    return token_ranges(view, ranked(held, 0, most)) if held else [], max(0, len(held) - most)
