"""Reads snapshots: the members of a dataset that passed a policy, for a purpose. A snapshot never moves."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from cas.core import refs
from cas.core.errors import InputError
from cas.core.ids import CommitId, ObjectId
from cas.core.proofs import key_of, normal_form
from cas.core.sets import Members
from cas.core.vocabulary import is_chosen
from cas.rights.gate import Decision, decide
from cas.rights.policy import Policy, parse_policy
from cas.store.past import findings_at
from cas.store.scope import Lazy, Scope, Values
from cas.store.tries import trie_has
from cas.store.view import View, is_hex_id

if TYPE_CHECKING:
    from cas.recipes.describing import RecipeStep


class Snapshot(NamedTuple):
    name: str
    id: ObjectId[refs.SnapshotContent]
    commit: CommitId
    content: refs.SnapshotContent  # small, since proofs carry it; it names its sets and tallies by id
    members: Members

    def policy(self, view: View) -> Policy:
        return parse_policy(view.object(self.content["policy"])["toml"])._replace(frozen=True)

    def tallies(self, view: View) -> refs.Tallies:
        return view.object(self.content["tallies"])

    def withheld(self, view: View) -> dict[str, Members]:
        """What it left out of its dataset when it was made, by first reason."""
        return {reason: view.unpack(of) for reason, of in view.object(self.content["sets"])["withheld"].items()}

    def is_raw(self, view: View) -> bool:
        """Whether it may hold personal data that was never masked."""
        return "pii" not in self.policy(view).steps

    def lists(self, view: View, kind: str, value: str) -> bool:
        """Whether its trie has this URL, domain or hash. An erasure does not change the answer."""
        shape = self.content["trie"]
        key = key_of(kind, normal_form(kind, value, shape["normalisation"]))
        return trie_has(view.folder, shape, key)

    def decide(self, view: View) -> Decision:
        """The gate today, under the snapshot's own policy and purpose."""
        return decide(view.within(), self.members, self.policy(view), self.content["purpose"])

    @property
    def states(self) -> dict[str, ObjectId[refs.Dataset] | None]:
        """The datasets that it drew on, each as it was."""
        return self.content.get("states") or {self.content["dataset"]: None}

    def within(self, view: View) -> View:
        """A view with the tags, languages, scores and declared licences that its members had when it was made."""
        content = self.content
        then = cache(lambda: findings_at(view, content["head"], lambda signal: signal == "claim" or is_chosen(signal)))

        def claims(among: Members) -> Values:
            if "claims" not in content:
                return then().values("claim", among)
            return {value: view.unpack_among(of, among) for value, of in view.outline(content["claims"]).items()}

        scopes = [view.scope_of(view.object(state)) for state in self.states.values() if state]
        if any(state is None and refs.PASS / name in view.refs for name, state in self.states.items()):
            scopes.append(
                Scope(
                    Lazy(view.within().as_scope().findings, lambda signal: then().as_scope().findings.get(signal, {}))
                )
            )
        scope = Scope.union(scopes)
        return view.within(replace(scope, annotations=content.get("annotations", ()), claims=claims))

    def recipes(self, view: View) -> dict[str, list["RecipeStep"]]:
        """By dataset."""
        from cas.recipes.describing import recipe_rows  # loads numpy

        head = self.content["head"]
        return {
            name: recipe_rows(view, view.object(of) if of else None, name, head) for name, of in self.states.items()
        }


def find_snapshot(view: View, name: str, *, members: bool = True) -> Snapshot:
    """By name, or by an id that may be abbreviated. Without `members`, that set is left empty and is not read."""
    names = view.ref_names(refs.SNAPSHOT)
    by_id = [
        each for each in names if is_hex_id(name) and view.refs[refs.SNAPSHOT / each].object.hex().startswith(name)
    ]
    if name not in names and len(by_id) != 1:
        remedy = f"choose from {', '.join(names[-10:])}" if names else "make one with `prov snapshot NAME`"
        raise InputError(f"there is no snapshot {name!r}: {remedy}")
    name = name if name in names else by_id[0]
    ref, content = view.refs[refs.SNAPSHOT / name], view[refs.SNAPSHOT / name]
    held = view.members("snapshot", name) if members else Members()
    return Snapshot(name, ref.object, view.commits[ref.commit], content, held)


def snapshots_holding(view: View, members: Members) -> list[str]:
    return [name for name in view.ref_names(refs.SNAPSHOT) if view.members("snapshot", name, members)]
