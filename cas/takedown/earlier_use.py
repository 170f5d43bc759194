"""Where a takedown's documents went, counting those that were erased before it and those that it has let go since."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from cas.core import refs
from cas.core.sets import Members, union
from cas.query.erasures import may_have_lifts
from cas.query.exposure import Exposure
from cas.query.matching import Matched
from cas.query.uses import Uses, uses_of
from cas.rights.selectors import Token, token_of
from cas.snapshots.snapshot import find_snapshot
from cas.store.acts import commits_of
from cas.store.past import changes_of
from cas.store.view import View


def reached_by(view: View, name: str) -> Members:
    """What a rule withholds, and what it withheld until it was lifted in whole or in part."""
    if not may_have_lifts(view, name):
        return view.members("rule", name)
    lifts = (view.folder.commit(each) for each in commits_of(view, "restore", setting=refs.RULE / name))
    changes = (each for commit in lifts for each in changes_of(view, commit))
    ours = (each for each in changes if (each.get("group"), each.get("name")) == ("rule", name) and "remove" in each)
    return union([view.members("rule", name), *(view.unpack(each["remove"]) for each in ours)])


def erased_already(view: View, kind: refs.RuleKind | Literal["snapshot"], results: Sequence[Matched]) -> list[Token]:
    """The values that match nothing, although an erasure or a snapshot shows that they once did."""
    erasures = (name for name, rule in view.refs_of(refs.RULE) if rule["erase"] and rule["kind"] == kind)
    matched = {
        token for name in erasures for token, named, _ in view[refs.TOMBSTONE / name].get("matched", ()) if named
    }
    listing = view.sets("snapshot", view.erased) if kind in ("url", "domain") else ()
    snapshots = [find_snapshot(view, name, members=False) for name, of in listing if of]
    unmatched = ((token_of(view, kind, each.value), each.value) for each in results if not each.documents)
    return [
        token for token, value in unmatched if token in matched or any(of.lists(view, kind, value) for of in snapshots)
    ]


def uses_by(view: View, name: str, values: Sequence[str], ranges: int = 0) -> Uses:
    """One answer for the case, the receipt and the reply. Its `exports` hold what the rule withholds today."""
    rule, reached, members = view[refs.RULE / name], reached_by(view, name), view.members("rule", name)
    uses = uses_of(view, reached, rule["kind"], values, ranges)
    if reached != members:
        uses.exports = uses_of(view, members, ranges=0).exports
    if not (earlier := view[refs.TOMBSTONE / name].get("earlier")):
        return uses
    runs = list(dict.fromkeys([*uses.runs, *earlier["runs"]]))
    models = sorted({pin["model"] for _, pin in view.refs_of(refs.PIN) if pin["model"] and pin["run"] in runs})
    snapshots = list(dict.fromkeys([*uses.snapshots, *earlier["snapshots"]]))
    return replace(uses, runs=runs, models=models, snapshots=snapshots)


def runs_by_reading(runs: Sequence[str], exposure: Sequence[Exposure]) -> dict[str, int]:
    """How many of these runs read the documents, only had them in their plan, or may have read them."""
    states = [each["state"] for each in exposure if each["run"] in runs]
    read, planned = states.count("seen"), states.count("unseen")
    return {"read": read, "planned": planned, "unsure": len(runs) - read - planned}
