"""Joining two diverged histories. State folds along first parents, so a join restates our side on top of theirs.

That takes two commits, and the head moves once, to the second. The first names our head in `joins` and repeats what
our commits did. The second settles what the sides did to each other; it is left out if there is nothing to settle.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from cas.core import refs
from cas.core.commits import Commit, has_role, role_needed
from cas.core.encoding import Object
from cas.core.errors import DamagedError, RefusedError
from cas.core.ids import BlobId, CommitId, ObjectId
from cas.core.refs import DATASET
from cas.core.sets import Members, pack_set, span, union, unpack_set
from cas.core.vocabulary import Signal
from cas.parallel.pool import Jobs
from cas.rights import erased_rows, rules
from cas.store.corrected import pairs_in
from cas.store.draft import Draft
from cas.store.fold import is_write_once
from cas.store.folder import Folder
from cas.store.state import State
from cas.store.transaction import Transaction
from cas.store.twins import twins_of
from cas.sync import join_datasets, join_records, join_refs
from cas.sync.files import history_of
from cas.takedown.erasure import reapply
from cas.takedown.holds import protected, protected_contracts

OPERATION = "join"
_ON_RULES = ("remove", "restore", "reinstate")
_AFRESH = "clone the remote to a new folder, and do this clone's work again there"


class _Side(NamedTuple):
    """What the commits that only one side has did. Earlier joins only repeat such commits, and are left out."""

    commits: list[Commit]
    changes: list[Object]
    refs: dict[str, int]  # each with the time at which it was last set

    @classmethod
    def of(cls, folder: Folder, state: State, other: State) -> "_Side":
        side = cls([folder.commit(each) for each in folder.ancestry(state.head, history_of(other))], [], {})
        for content in (commit.content for commit in side.commits if "joins" not in commit.content):
            side.refs.update(dict.fromkeys(content.get("refs", ()), content["time"]))
            changes = folder.object(content["changes"])["changes"] if "changes" in content else ()
            # Leave out what earlier joins did to datasets: two of them may each have dropped the other's duplicate.
            settled = ("dataset", "intake") if content["operation"] == OPERATION else ()
            side.changes.extend(each for each in changes if each.get("group") not in settled)
        return side

    def decided(self, rule: str) -> bool:
        """Whether someone made, lifted or reinstated this rule. Its ref also changes when it meets new documents."""
        return any(
            each.content["operation"] in _ON_RULES and rule in each.content.get("refs", ()) for each in self.commits
        )

    def judged(self, state: State) -> dict[Signal, Members]:
        found: defaultdict[Signal, Members] = defaultdict(Members)
        for change in self.changes:
            for verdict in change.get("verdicts", ()):
                found[change["signal"]] |= state.unpack(verdict["set"])
        return found

    def withdrawn(self, state: State) -> dict[str, Members]:
        found: defaultdict[str, Members] = defaultdict(Members)
        for change in (each for each in self.changes if each.get("group") == "intake"):
            found[change["name"]] |= state.unpack(change["remove"])
        return found


def renumbered(members: Members, source: State, target: State) -> Members:
    """The same records in another history's numbering, less those that it lacks."""
    return target.unpack([pair for pair in pack_set(members, source.roots) if pair[0] in target.numbers])


def check_restated(ours: State, theirs: State) -> None:
    """A history that joins ours must carry on all that can never be undone."""
    if ours.head in theirs.commits:
        return
    kept = (
        set(ours.roots) <= set(theirs.roots)
        and renumbered(ours.erased, ours, theirs) <= theirs.erased
        and ours.refs.keys() <= theirs.refs.keys()
        and all(theirs.refs[name].object == ref.object for name, ref in ours.refs.items() if is_write_once(name))
    )
    if not kept:
        raise DamagedError("a commit joins our head but leaves out some of our records, removals or snapshots")


class Join:
    """Making one checks that the sides can be joined, before any pack is fetched."""

    def __init__(self, ours: Transaction, theirs: State) -> None:
        self._ours, self._theirs, self._folder = ours, theirs, ours.folder
        self._our_side, self._their_side = _Side.of(ours.folder, ours, theirs), _Side.of(ours.folder, theirs, ours)
        self._notices: list[str] = []
        self._check_authority()
        self._check_holds()
        for name in self._our_side.refs:
            if is_write_once(name) and name in theirs.refs:
                kind, _, taken = name.partition("/")
                raise RefusedError(
                    f"both sides made a {kind} named {taken}, and a {kind} never moves: {_AFRESH} under another name"
                )

    def _check_authority(self) -> None:
        for commit in self._our_side.commits:
            if "keys" in commit.content:
                raise RefusedError(
                    f"the remote has moved on, and our {commit.name} changes keys, which a join cannot carry:"
                    f" {_AFRESH}. Pull before a change of keys, and push straight after it"
                )
            signer, role = commit.signed.signer, role_needed(commit.content)
            if signer not in self._theirs.authority.keys or not has_role(self._theirs.authority.keys[signer], role):
                raise RefusedError(
                    f"our {commit.name} is signed by {signer[:12]}, which the remote has revoked or deprived of the"
                    f" {role} role: {_AFRESH} with a key that is in force"
                )

    def _check_holds(self) -> None:
        """Refuse if one side erased what the other holds, since a join carries each erasure to both sides."""
        ours, theirs = self._ours, self._theirs
        records = renumbered(theirs.erased, theirs, ours) - ours.erased
        for name in (*protected(ours, records), *protected_contracts(ours, _destroyed(theirs, ours))):
            raise RefusedError(
                f"the remote has erased what the hold {name} protects here: keep this clone as it is and"
                f" work in a new one, or release the hold"
            )
        if renumbered(ours.erased, ours, theirs) <= theirs.erased and not _destroyed(ours, theirs):
            return
        # Any new hold of theirs counts, since what we erased is gone and cannot be tested against it.
        for name in self._their_side.refs:
            if name.startswith("hold/") and not self._folder.object(theirs.refs[name].object).get("released"):
                raise RefusedError(
                    f"this clone erased data without knowing of the remote's hold {name.removeprefix('hold/')},"
                    f" which may protect it: {_AFRESH}, where the erasure will spare what is held"
                )

    def restate(self, url: str) -> CommitId:
        """Write and sign the first commit; returns its id. The head stays."""
        ours, theirs, draft = self._ours, self._theirs, Draft(self._ours.scratch)
        counts = dict(zip(ours.roots, ours.counts, strict=True))
        draft.segments = {root: count for root, count in counts.items() if root not in theirs.numbers}
        draft.changes, draft.refs, draft.replaced = self._our_side.changes, self._refs(draft), self._replaced()
        roots = [*theirs.roots, *draft.segments]
        numbers, sizes = {root: number for number, root in enumerate(roots)}, [*theirs.counts, *draft.segments.values()]
        draft.erased = unpack_set(ours.pack(ours.erased), numbers, sizes) - theirs.erased
        note = {"message": f"Join {ours.head.hex()[:12]} to {url}", "conflicts": self._notices}
        content = draft.content(theirs, roots, OPERATION, note)
        # The commit also lists the files of our side, which are in the store already.
        brought = [commit.content for commit in self._our_side.commits]
        if tries := {root for each in brought for root in each.get("tries", ())}:
            content["tries"] = sorted(tries)
        if objects := {identity for each in (*brought, content) for identity in each.get("objects", ())}:
            content["objects"] = sorted(objects)
        content["blobs"][:0] = sorted(set(ours.blobs).difference(theirs.blobs, theirs.replaced, draft.replaced))
        content["joins"] = ours.head
        commit = draft.sign(content, theirs.authority)
        draft.move_into(self._folder)
        return commit.id

    def _refs(self, draft: Draft) -> dict[str, ObjectId[Any]]:
        """The refs that the join sets. One that both sides set is merged into a new object of the draft."""
        found = {}
        for name in self._our_side.refs:
            found[name] = self._ours.refs[name].object
            if name in self._their_side.refs and not name.startswith(DATASET / ""):  # `settle` joins those
                ours, theirs = (self._folder.object(state.refs[name].object) for state in (self._ours, self._theirs))
                if name.startswith(refs.RULE / ""):
                    ours, theirs = self._lifted_unopposed(name, ours, theirs)
                merged, notice = join_refs.merge(name, ours, theirs, ours_is_newer=self._is_newer(name))
                found[name] = draft.put_object(merged)
                self._notices += [notice] if notice else []
        return found

    def _lifted_unopposed(self, name: str, ours: Object, theirs: Object) -> tuple[Object, Object]:
        """A rule that one side lifted counts as lifted on the other too, if nobody there decided anything on it."""
        sides = (ours, self._our_side.decided(name)), (theirs, self._their_side.decided(name))
        if (deciding := [rule for rule, decided in sides if decided]) and all(each.get("lifted") for each in deciding):
            return {**ours, "lifted": True}, {**theirs, "lifted": True}
        return ours, theirs

    def _is_newer(self, ref: str) -> bool:
        return self._our_side.refs.get(ref, 0) >= self._their_side.refs.get(ref, 0)

    def _replaced(self) -> dict[BlobId, BlobId | None]:
        """Where both sides redacted one note, one copy goes; `reapply` then cleans the other by both sides' rules."""
        ours, theirs = self._ours.replaced, self._theirs.replaced
        replaced = {blob: copy for blob, copy in ours.items() if blob not in theirs}
        for blob in ours.keys() & theirs.keys():
            our_copy, their_copy = self._ours.last_copy(blob), self._theirs.last_copy(blob)
            if our_copy and our_copy != their_copy and our_copy not in theirs and their_copy not in ours:
                replaced[our_copy] = their_copy
            elif their_copy and not our_copy:
                replaced[their_copy] = None
        return replaced

    def settle(self, joined: Transaction, jobs: Jobs) -> list[str]:
        """Make the second commit's changes, in a transaction on the first; returns all that the user should know."""

        def of_ours(members: Members) -> Members:
            return renumbered(members, self._ours, joined)

        sides = (
            join_records.Side(self._ours, of_ours, self._our_side.judged(joined), self._our_side.withdrawn(joined)),
            join_records.Side(
                self._theirs, Members, self._their_side.judged(joined), self._their_side.withdrawn(joined)
            ),  # their numbering goes on
        )
        self._notices += join_records.settle(joined, *sides, jobs)
        self._notices += join_datasets.settle(joined, *sides, ours_is_newer=self._is_newer)
        self._pass_on(joined, self._our_side, self._their_side, self._theirs)
        self._pass_on(joined, self._their_side, self._our_side, self._ours)
        erasure = reapply(joined)
        if erasure.records:
            self._notices.append(f"{len(erasure.records):,} records were erased under the other side's rules")
        self._notices += (
            f"{number:,} records that a rule would erase stay under the hold {name}"
            for name, number in erasure.held.items()
        )
        return self._notices

    @staticmethod
    def _pass_on(joined: Transaction, adding: _Side, removing: _Side, state: State) -> None:
        """Extend the takedowns of one side, whose `state` is given, to rows that the other corrected or added again."""
        names = [name for name, _ in rules.standing_rules(joined) if refs.TOMBSTONE / name in removing.refs]
        corrected = [name for name in joined.ref_names(refs.CORRECTED) if refs.CORRECTED / name in adding.refs]
        corrected.sort(key=lambda name: adding.refs[refs.CORRECTED / name])
        if names:
            unseen = (number for number, root in enumerate(joined.roots) if root not in state.numbers)
            added = union(span(number, joined.counts[number]) for number in unseen)
            same = [*erased_rows.returned(joined, added), *twins_of(joined, joined.members("store", "removed"))]
            rules.pass_on(joined, same, names, same=True)
            rules.pass_on(joined, pairs_in(joined, corrected), names)

    def commit_settled(self, joined: Transaction) -> None:
        try:
            joined.commit(
                OPERATION, "Apply each side's rules and findings to the other's records", conflicts=self._notices
            )
        except RefusedError as error:
            raise RefusedError(
                f"the join must erase what the other side's rules cover, and {error}. Or else {_AFRESH}"
            ) from error


def _destroyed(one: State, other: State) -> set[BlobId]:
    """The loose blobs that one side has erased, leaving no copy, and that the other still has."""
    return {blob for blob, copy in one.replaced.items() if copy is None}.intersection(other.blobs)
