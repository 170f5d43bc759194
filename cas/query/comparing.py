"""`diff`: two snapshots' differences, each with the change of recipe behind it and some of its documents."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice
from re import findall
from typing import Literal, TypedDict

from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.vocabulary import failed
from cas.query.previews import masked_text
from cas.recipes.describing import Change, Stated, changes
from cas.snapshots import diff as counting
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.steps.pii.masking import mask
from cas.store import documents, graph
from cas.store.store import Store, outliving_erasures
from cas.store.view import View

_PREVIEW, _CONTEXT, _EDITS, _WORDS = 200, 6, 5, 2000  # characters; words around an edit; edits; words that are compared
_Kind = Literal["gained", "lost", "rewritten"]


class Sample(TypedDict):
    id: str
    url: str | None
    text: str | None  # its start, masked; None if it may not be shown
    diff: list[str] | None  # of a rewritten one: its first edits, masked, as [-old-]{+new+}


class Cause(TypedDict):
    kind: _Kind
    documents: int
    reason: str  # why the other snapshot does not hold them
    step: str | None  # that dropped, failed on or rewrote them
    change: str | None  # the one among `changes` that lies behind that
    samples: list[Sample]


@dataclass
class Difference(counting.Counted):
    changes: list[str]  # to the recipe, and to the snapshot's policy, purpose and selection
    causes: list[Cause]


def _recipe_changes(view: View, old: Snapshot, new: Snapshot) -> list[Change]:
    before, after = ([Stated.of(row) for rows in each.recipes(view).values() for row in rows] for each in (old, new))
    return [Change(step, mask(said)) for step, said in changes(before, after)]


def _other_changes(view: View, old: Snapshot, new: Snapshot) -> dict[str, str]:
    def settings(frozen: Snapshot) -> dict[str, object]:
        content = frozen.content
        where = view.note(content["where"]).get("where", "[erased]") if "where" in content else None
        return {"policy": view.object(content["policy"])["name"], "purpose": content["purpose"], "where": where}

    before, after = settings(old), settings(new)
    return {key: mask(f"{key}: {before[key]} -> {after[key]}") for key in before if before[key] != after[key]}


def _edits(old: str, new: str) -> list[str]:
    before, after = (findall(r"\s*(?:[\u2e80-\u9fff]|[^\s\u2e80-\u9fff]+)", each)[:_WORDS] for each in (old, new))
    found = []
    for group in islice(SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(_CONTEXT), _EDITS):
        parts = []
        for kind, start, stop, new_start, new_stop in group:
            gone, come = "".join(before[start:stop])[:_PREVIEW], "".join(after[new_start:new_stop])[:_PREVIEW]
            parts.append(gone if kind == "equal" else f"[-{gone}-]" * bool(gone) + f"{{+{come}+}}" * bool(come))
        found.append("".join(parts).strip())
    return found


def _sample(view: View, at: int, earlier: Members | None) -> Sample:
    entry, text, edits = view.record(at), masked_text(view, at), None
    if earlier is not None and text is not None:
        versions = (documents.versions(view, Members([at])) & earlier) - view.erased
        if versions and (old := masked_text(view, versions.min())) is not None:
            edits = _edits(old, text)
    url = entry.record.get("url")
    return {"id": entry.id.hex(), "url": url and masked_url(url), "text": text and text[:_PREVIEW], "diff": edits}


class _Explainer:
    def __init__(self, view: View, changed: list[Change], others: dict[str, str], samples: int) -> None:
        self.view, self.changed, self.others, self.samples = view, changed, others, samples

    def _by_maker(self, members: Members, counterparts: Members) -> Iterator[tuple[Change, Members]]:
        """Each change, with those of these records whose text parts from their counterparts' at its step."""
        view, made = self.view, dict[str, Members]()
        apart = graph.with_ancestors(view, members) ^ graph.with_ancestors(view, counterparts)
        for at, entry in view.records(apart & graph.derived(view)):
            made.setdefault(view.object(entry.record["origin"])["step"], Members()).add(at)
        for change in self.changed:
            if found := members and documents.versions(view, made.get(change.step, Members())) & members:
                yield change, found
                members = members - found

    def _by_step(self, members: Members, theirs: Members, other: Snapshot) -> Iterator[tuple[str | None, Members]]:
        """The step that dropped or failed on each one's counterpart."""
        view, scoped = self.view, other.within(self.view)
        stopped = [(value.partition("/")[0], of) for value, of in view.values("dropped", theirs).items()]
        failures = (signal for signal in scoped.signals() if signal.startswith(failed("")))
        stopped += ((signal.removeprefix(failed("")), scoped.found(signal, among=theirs)) for signal in failures)
        for step in dict.fromkeys(step for step, of in stopped if of):
            if found := documents.versions(view, union(of for name, of in stopped if name == step)) & members:
                yield step, found
                members = members - found
        yield None, members

    def causes(self, kind: _Kind, reason: str, members: Members, other: Snapshot) -> Iterator[Cause]:
        view, said = self.view, {each.step: each.said for each in self.changed}
        held = other.members if kind == "rewritten" else other.withheld(view).get(reason, Members())
        theirs = held and documents.versions(view, members) & held

        def cause(step: str | None, change: str | None, some: Members) -> Cause:
            live = islice(some - view.erased - view.members("store", "removed"), self.samples)
            shown = [_sample(view, at, other.members if kind == "rewritten" else None) for at in live]
            return {
                "kind": kind,
                "documents": len(some),
                "reason": reason,
                "step": step,
                "change": change,
                "samples": shown,
            }

        for step, some in self._by_step(members, theirs, other):
            if step not in said and self.changed and theirs and (step or kind == "rewritten"):
                for change, found in self._by_maker(some, theirs):
                    yield cause(step or change.step, change.said, found)
                    some = some - found
            if some:
                yield cause(step, said.get(step or "") or self.others.get(reason), some)


@outliving_erasures
def diff(store: Store, old: str, new: str, *, samples: int = 3, explain: bool = True) -> Difference:
    """Compare two snapshots. Reasons are those that held when each was made. Each cause has up to `samples`.

    Without `explain` there are no `causes`, which take a reading of the documents that differ.
    """
    view = store.view()
    before, after = find_snapshot(view, old), find_snapshot(view, new)
    added, removed = (counting.by_reason(view, *pair) for pair in ((after, before), (before, after)))
    changed, others = _recipe_changes(view, before, after), _other_changes(view, before, after)
    explainer, causes = _Explainer(view, changed, others, max(samples, 0)), list[Cause]()
    for reason, members in added.items() if explain else ():
        causes += explainer.causes("rewritten" if reason == counting.RECLEANED else "gained", reason, members, before)
    for reason, members in removed.items() if explain else ():
        causes += explainer.causes("lost", reason, members, after) if reason != counting.RECLEANED else ()
    counted = counting.count(view, before, after, added, removed)
    return Difference(**vars(counted), changes=[*(each.said for each in changed), *others.values()], causes=causes)
