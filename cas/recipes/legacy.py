"""The recipe of a dataset of format 1, worked out from the passes in its history."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cas.core import refs, vocabulary
from cas.core.commits import CommitContent
from cas.core.ids import CommitId
from cas.core.records import StepVersion
from cas.core.sets import Members, union
from cas.recipes.links import Links, members_at
from cas.recipes.results import Result, new_result, put_result
from cas.recipes.stages import Stage
from cas.rights.built_in_steps import BUILT_IN, rules_of
from cas.rights.gate import decide, personal
from cas.store import graph
from cas.store.erased_links import link_rows
from cas.store.transaction import Transaction
from cas.store.view import View

_TEXT = ("text",)
_READS = {
    "extract": ("text", "markup"),
    "copyright": ("text", "markup"),
    "quality": _TEXT,
    "pii": _TEXT,
    "dedup": _TEXT,
}


class Passes(NamedTuple):
    """The passes that make up one stage."""

    stage: Stage  # without results
    passes: list[tuple[refs.Pass, CommitContent]]

    def funnel(self, view: View) -> refs.Funnel:
        outputs = union(view.unpack(each["output"]) for each, _ in self.passes)
        made = outputs - union(view.unpack(each["input"]) for each, _ in self.passes)
        drops = {value.rpartition("/")[2]: len(of) for value, of in view.values("dropped", made).items() if of}
        kept = sum(each["in"] - each["dropped"] - each["failed"] for each, _ in self.passes)
        failed = self.passes[-1][0]["failed"]  # each pass tried the failures again
        counts: refs.Funnel = {
            "in": kept + sum(drops.values()) + failed,
            "kept": kept,
            "changed": sum(each["changed"] for each, _ in self.passes),
            "dropped": drops,
            "failed": failed,
            "skipped": 0,
            "withheld": 0,
            "waiting": 0,
        }
        return counts


def _stage(step: StepVersion) -> Stage:
    """Format 1 did not say which steps were imported. One that has no name to import it by counts as such."""
    name = step["step"]
    kind: refs.StageKind = "compare" if name == "dedup" else "map"
    if step["parameters"].keys() == {"key", "merge"} and ":" not in name:
        kind = "merge"
    elif name not in BUILT_IN and (":" not in name or "<" in name or name.startswith("__main__:")):
        kind = "import"
    return Stage(step, kind, _READS.get(name, _TEXT if kind == "merge" else ("text", "markup")))


def passes_of(view: View, dataset: str, head: CommitId | None = None) -> list[Passes]:
    """A pass joins an earlier stage of the same step, unless it took what a later stage gave."""
    stages: list[Passes] = []
    outputs: list[Members] = []
    for identity in view.folder.ancestry(head or view.head) if refs.PASS / dataset in view.refs else ():
        content = view.folder.commit(identity).content
        if "joins" in content or not (target := content.get("refs", {}).get(refs.PASS / dataset)):
            continue
        made: refs.Pass = view.object(target)
        origin, inputs = view.object(made["step"]), view.unpack(made["input"])
        step: StepVersion = {"step": origin["step"], "version": origin["version"], "parameters": origin["parameters"]}
        retried = (inputs & view.within().found(vocabulary.failed(step["step"]))) - view.unpack(made["output"])
        inputs -= retried if len(retried) == made["failed"] else Members()  # they failed, perhaps once more
        place = next((at for at in reversed(range(len(stages))) if stages[at].stage.step == step), None)
        if place is None or any(map(inputs.intersect, outputs[place + 1 :])):
            place = len(stages)
            stages.append(Passes(_stage(step), []))
            outputs.append(Members())
        stages[place].passes.append((made, content))
        outputs[place] |= view.unpack(made["output"])
    return stages


def _chosen(view: View, content: CommitContent) -> Iterator[tuple[str, str, Members]]:
    for change in view.object(content["changes"])["changes"] if "changes" in content else ():
        signal = change.get("signal", "")
        if not signal or signal.startswith((vocabulary.passed(""), vocabulary.failed(""))):
            continue
        for verdict in change["verdicts"] if vocabulary.is_chosen(signal) or signal == "review:copyright" else ():
            if verdict["value"] == "pending" or not signal.startswith(vocabulary.reviewed("")):
                yield signal, verdict["value"], view.unpack(verdict["set"])


def migrated(transaction: Transaction, dataset: str, head: CommitId | None = None) -> list[Stage]:
    """Store each pass as a result, and return the recipe."""
    earlier = defaultdict[tuple[str, str], Members](Members)

    def result_of(stage: Stage, made: refs.Pass, content: CommitContent) -> Result:
        given, outputs = transaction.unpack(made["input"]), transaction.unpack(made["output"])
        links = Links.of_rows(transaction, link_rows(transaction, outputs - given, "parents"))
        inputs = given & (outputs | members_at(links.parents) | transaction.erased)
        findings = defaultdict[str, dict[str, Members]](dict)
        for signal, value, members in _chosen(transaction, content):  # new records also got their parents'
            had = earlier[signal, value] | transaction.within().found(vocabulary.MadeSignal(signal), value)
            findings[signal][value] = (members & outputs) - links.children_of((had & inputs) - outputs)
            earlier[signal, value] |= members
        result = new_result(transaction, stage.step, inputs, outputs, links, findings)
        rules = rules_of(stage.name)
        if rules.personal_signal:
            tested = outputs & (transaction.found(rules.personal_signal) | transaction.found("dropped"))
            result["context"] = transaction.pack(inputs & personal(transaction) & (tested | links.parents_of(tested)))
        elif rules.depends_on:
            result["context"] = transaction.pack(decide(transaction, inputs).licensed)
        if stage.kind in ("compare", "merge"):
            result["incremental"] = True
        return put_result(transaction, result)

    recipe = []
    for stage, passes in passes_of(transaction, dataset, head):
        results = tuple(result_of(stage, *each) for each in passes)
        failed = transaction.within().found(vocabulary.failed(stage.name))
        failed &= union(transaction.unpack(each["input"]) for each, _ in passes) - union(each.input for each in results)
        recipe.append(Stage(stage.step, stage.kind, stage.reads, results=results, failed=failed))
    return recipe


def held_originals(view: View, dataset: str) -> Members:
    """The originals behind the members. A join left the other side's record of a document in the intake too."""
    return view.members("intake", dataset) & graph.with_ancestors(view, view.dataset(dataset))
