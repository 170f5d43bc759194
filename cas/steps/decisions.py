"""The decisions that reviewers have made: what each named, who made it, and whether it still stands."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cas.core.sets import Members, union
from cas.core.vocabulary import reviewed
from cas.recipes.reviews import VERSION
from cas.store.acts import Act, act_of, commits_of
from cas.store.naming import Name, names_of
from cas.store.past import changes_of
from cas.store.store import Store
from cas.store.view import View


@dataclass
class Decision:
    commit: str
    decision: str  # approved or rejected
    documents: int
    by: str
    time: str
    note: str | None
    domain: str | None  # if it was made on a whole site
    undone_by: str | None
    record: str | None = None  # the rest name its document, if it has one and that is not erased
    url: str | None = None
    path: str | None = None
    row: str | None = None


def _described(view: View, act: Act, value: str, members: Members, undone_by: str | None) -> Decision:
    note = act.note
    stated = str(note.get("message", "")).partition(" in review: ")[2] or None
    documents = note.get("documents", len(members))  # the members include what was made from them
    made = Decision(act.commit.id.hex(), value, documents, act.by, act.time, stated, note.get("domain"), undone_by)
    for at, entry in view.records(Members([members.min()])) if documents == 1 else ():
        made.record, made.url = entry.id.hex(), entry.record.get("url")
        made.path, made.row = names_of(view, Members([at])).get(at, Name())
    return made


def decisions_in(view: View, among: Members | None = None) -> Iterator[Decision]:
    """Newest first. With `among`, only those that cover any of these records."""
    undone: dict[str, str] = {}
    for identity in commits_of(view, "review", "revert"):
        commit = view.folder.commit(identity)
        if commit.content["operation"] == "revert":
            if identity.hex() not in undone:
                act = act_of(view, identity)
                undone.setdefault(act.note.get("reverts", ""), act.by)
            continue
        changes = (each for each in changes_of(view, commit) if each.get("signal", "").startswith(reviewed("")))
        verdicts = [verdict for each in changes if each["signal"] != VERSION for verdict in each["verdicts"]]
        members = union(view.unpack(each["set"]) for each in verdicts)
        if members and (among is None or members.intersect(among)):
            yield _described(view, act_of(view, identity), verdicts[0]["value"], members, undone.get(identity.hex()))


def standing_decision(view: View, among: Members) -> Decision | None:
    """The latest decision on any of these records that has not been undone."""
    return next((each for each in decisions_in(view, among) if not each.undone_by), None)


def review_decisions(store: Store, limit: int | None = None) -> list[Decision]:
    """Reviewers' decisions, newest first. `revert` undoes one, given its commit."""
    return list(islice(decisions_in(store.view()), limit))
