"""What each erasure destroyed. Lifting one empties its sets and brings nothing back, so the history is asked too."""

from collections import defaultdict
from typing import NamedTuple

from cas.core import refs
from cas.core.errors import DamagedError
from cas.core.sets import Members
from cas.store.acts import commits_of
from cas.store.past import changes_of
from cas.store.view import View


class PastErasure(NamedTuple):
    rule: refs.Rule  # with the values that were lifted since
    destroyed: Members
    withheld: Members  # now or before a lift; with what it destroyed


def _lifted(view: View) -> dict[tuple[str, str], Members]:
    """By group and erasing rule, what lifts took out of its sets. Of `doomed`, only what was destroyed by then."""
    found, later = defaultdict[tuple[str, str], Members](Members), Members()
    for commit in map(view.folder.commit, commits_of(view, "restore", "remove", "gc")):
        if "erasure" in commit.content:
            later |= view.unpack(view.object(commit.content["erasure"])["set"])
        for change in changes_of(view, commit) if commit.content["operation"] == "restore" else ():
            if (group := change.get("group")) in ("rule", "doomed") and view[refs.RULE / change["name"]]["erase"]:
                taken = view.unpack(change["remove"])
                found[group, change["name"]] |= taken - later if group == "doomed" else taken
    return found


def _as_made(view: View, name: str) -> refs.Rule:
    for made in map(view.folder.commit, commits_of(view, "remove", setting=refs.TOMBSTONE / name)[-1:]):
        if stated := made.content["refs"].get(refs.RULE / name):
            rule: refs.Rule = view.object(stated)
            return rule
    raise DamagedError(f"no removal made rule/{name} with its tombstone: tell its signer")


def may_have_lifts(view: View, name: str) -> bool:
    """False saves reading the whole history. A lift sets the rule again after its tombstone, which a join can hide."""
    rule, made = view.refs.get(refs.RULE / name), view.refs.get(refs.TOMBSTONE / name)
    return bool(view.joined or (rule and made and rule.commit != made.commit))


def past_erasures(view: View) -> dict[str, PastErasure]:
    """The rules that have destroyed anything, standing or lifted."""
    erasing = (name for name, rule in view.refs_of(refs.RULE) if rule["erase"])
    lifts = commits_of(view, "restore") if view.erased and any(may_have_lifts(view, name) for name in erasing) else []
    restated = {ref for each in lifts for ref in view.folder.commit(each).content.get("refs", ())}
    lifted = _lifted(view) if lifts else {}
    found, none = {}, Members()
    for name, rule in view.refs_of(refs.RULE) if view.erased else ():
        if destroyed := (view.members("doomed", name) | lifted.get(("doomed", name), none)) & view.erased:
            withheld = view.members("rule", name) | lifted.get(("rule", name), none)
            narrowed = not rule.get("lifted") and refs.RULE / name in restated
            found[name] = PastErasure(_as_made(view, name) if narrowed else rule, destroyed, withheld)
    return found


def rule_sets(view: View) -> dict[str, Members]:
    """What each rule withholds, and what it destroyed before it was lifted."""
    found = dict(view.sets("rule"))
    return found | {name: found.get(name, Members()) | each.destroyed for name, each in past_erasures(view).items()}
