"""What a document's terms rest on: whether each was observed, inferred or declared, by whom and when."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TypedDict

from cas.core import refs
from cas.core.commits import parse_commit
from cas.core.ids import CommitId
from cas.core.sets import POSITION_BITS, Members
from cas.core.vocabulary import Basis, Signal, reviewed
from cas.store.acts import act_of
from cas.store.folder import Folder
from cas.store.view import View

_TERMS: tuple[Signal, ...] = ("robots", "tdm", "robots_now", "tdm_now", "license", "claim", "dataset_license", "grant")
_USES = (refs.ACCESS / "", refs.EXPORT / "")  # the commits that set these declare nothing, and need not be read
_HANDING_DOWN = ("run", "recipe", "dataset", "annotate", "revert", "link", "snapshot", "export", "read", "access")


class Statement(TypedDict):
    signal: str
    value: str
    basis: Basis
    person: str | None  # this and the rest say who declared it, when, in what words and in which commit
    time: str | None
    message: str | None
    commit: str | None


@lru_cache(1 << 18)
def _may_declare(store: Path, identity: CommitId) -> bool:
    """Steps and joins only pass on what somebody declared before."""
    content = parse_commit(Folder(store).read("commits", identity)).content
    return "changes" in content and "joins" not in content and content["operation"] not in _HANDING_DOWN


def _declarations(view: View, original: int) -> Iterator[CommitId]:
    """The commits that may have declared something of a record, newest first, and then those that joins brought."""
    uses = {ref.commit for name, ref in view.refs.items() if name.startswith(_USES)}
    positions = range(view.segment_commits[original >> POSITION_BITS], len(view.commits))
    since = [view.commits[each] for each in positions if each not in uses]
    return (each for each in [*view.joined, *since][::-1] if _may_declare(view.folder.path, each))


def statements(view: View, original: int, versions: Members) -> list[Statement]:
    """A document's terms of use and the reviews of its versions. A declared one names the last commit to declare it."""
    reviews = [signal for signal in view.signals() if signal.startswith(reviewed(""))]
    found: list[Statement] = []
    sought: dict[tuple[str, str, str], tuple[Statement, Members]] = {}
    for signal in (*_TERMS, *reviews):
        for (value, basis), of in view.verdicts(signal, versions if signal in reviews else Members([original])).items():
            if of:
                found.append(
                    Statement(
                        signal=signal, value=value, basis=basis, person=None, time=None, message=None, commit=None
                    )
                )
                if basis == "declared":
                    sought[signal, value, basis] = found[-1], of
    commits = _declarations(view, original)
    while sought and (identity := next(commits, None)):
        for change in view.outline(view.folder.commit(identity).content["changes"])["changes"]:
            for verdict in change.get("verdicts", ()):
                key = change["signal"], verdict["value"], verdict["basis"]
                if key in sought and view.unpack_among(verdict["set"], sought[key][1]):
                    act, stated = act_of(view, identity), sought.pop(key)[0]
                    stated["person"], stated["time"], stated["commit"] = act.by, act.time, identity.hex()
                    stated["message"] = act.note.get("message", "[erased]")
    return found
