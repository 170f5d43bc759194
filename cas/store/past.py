"""Earlier commits: finding one, and the findings as they were then, in today's numbering."""

import re
from collections.abc import Callable, Iterable, Iterator

from cas.core.commits import Commit
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.ids import CommitId
from cas.store import fold
from cas.store.state import State
from cas.store.view import View, is_hex_id


def commits_starting(view: View, digits: str) -> list[CommitId]:
    return [
        each for each in (*view.commits, *view.joined) if is_hex_id(digits) and each.hex().startswith(digits.lower())
    ]


def find_commit(view: View, name: str) -> Commit:
    """By an id that may be abbreviated, or as HEAD or HEAD~N."""
    found = commits_starting(view, name := name.strip(" []"))
    if back := re.fullmatch(r"(?i:HEAD)(?:~(\d{1,9})|(~*))", name):
        found = view.commits[::-1][int(back[1] or len(back[2])) :][:1]
    if len(found) != 1:
        problem = (
            f"{name} is ambiguous: give more digits" if found else f"there is no commit {name!r}: `prov log` lists them"
        )
        raise InputError(problem)
    return view.folder.commit(found[0])


def changes_of(view: View, commit: Commit) -> list[Object]:
    return view.folder.object(commit.content["changes"])["changes"] if "changes" in commit.content else []


def replay(view: View, state: State, changes: Iterable[Object]) -> None:
    """Apply findings to a state that `findings_at` gave."""
    for change in changes:
        verdicts = {(each["value"], each["basis"]): view.unpack(each["set"]) for each in change["verdicts"]}
        fold.record_finding(state, change["signal"], verdicts, view.unpack(change.get("clear", [])))


def findings_at(view: View, head: CommitId | None, wanted: Callable[[str], bool]) -> State:
    """A state that holds only the findings of the wanted signals. It takes time in proportion to the history."""

    def changes() -> Iterator[Object]:
        for commit in reversed(list(view.folder.history(head))) if head else ():
            yield from (each for each in changes_of(view, commit) if "signal" in each and wanted(each["signal"]))

    state = State()
    replay(view, state, changes())
    return state
