"""What the store knows of some snapshots and runs, gathered once for whichever report is asked for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.ids import ObjectId
from cas.core.media import modality
from cas.core.records import Origin, StepVersion
from cas.core.sets import Members, union
from cas.core.times import iso
from cas.core.vocabulary import Signal, is_chosen
from cas.core.wording import count
from cas.query.exposure import Exposure, exposure, line_of
from cas.query.history import deliveries_to_runs, had_by, pins_of, removal, runs_using, taken_down
from cas.query.kin import Kin, kin_of
from cas.query.progress import Progress
from cas.snapshots.sampling import BYTES_PER_TOKEN, has_tokens
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.snapshots.stored_tallies import tally
from cas.steps.pii.masking import mask_value
from cas.store.view import View

MODALITIES = ("Text", "Image", "Video", "Audio", "Other")


@dataclass(frozen=True, eq=False)
class Source:
    id: str
    name: str
    kind: str
    stated: refs.Source  # its signed terms
    form: Object
    dataset: str | None  # the published dataset or corpus that its files belong to


class Grant(NamedTuple):
    stated: refs.Grant
    form: Object


class StepCount(StepVersion):
    documents: int


class Cell(NamedTuple):
    """Documents that are alike in all that reports divide them by."""

    sources: tuple[Source, ...]  # several for merged documents
    origins: tuple[Origin, ...]
    findings: dict[Signal, list[str]]
    type: str
    month: str | None
    documents: int
    bytes: int

    @property
    def modality(self) -> str:
        return modality(self.type).capitalize()

    @property
    def language(self) -> str | None:
        return "+".join(code for code in self.findings.get("language", ()) if code not in ("und", "zxx")) or None

    @property
    def licenses(self) -> list[str]:
        stated = (*self.findings.get("license", ()), *self.findings.get("claim", ()))
        return [name for name in dict.fromkeys(stated) if name not in ("unknown", "unneeded")]


class Share(NamedTuple):
    label: str
    documents: int
    bytes: int


class Cells(list[Cell]):
    @property
    def documents(self) -> int:
        return sum(cell.documents for cell in self)

    @property
    def bytes(self) -> int:
        return sum(cell.bytes for cell in self)

    @property
    def sources(self) -> list[Source]:
        return sorted({source for cell in self for source in cell.sources}, key=lambda source: source.name)

    def where(self, test: Callable[[Cell], object]) -> "Cells":
        return Cells(filter(test, self))

    def of_kind(self, *kinds: str) -> "Cells":
        return self.where(lambda cell: any(source.kind in kinds for source in cell.sources))

    def shares(self, label: Callable[[Cell], str]) -> list[Share]:
        """Most documents first."""
        return self.credits(lambda cell: {label(cell)})

    def credits(self, labels: Callable[[Cell], set[str]]) -> list[Share]:
        """Like `shares`, but a document counts in full under each of its labels."""
        documents, size = Counter[str](), Counter[str]()
        for cell in self:
            for name in labels(cell):
                documents[name] += cell.documents
                size[name] += cell.bytes
        found = (Share(name, documents[name], size[name]) for name in documents)
        return sorted(found, key=lambda each: (-each.documents, each.label))

    def origins(self, key: Literal["collector", "agent", "corpus"]) -> list[str]:
        return sorted({origin[key] for cell in self for origin in cell.origins if key in origin})


class Facts:
    def __init__(self, view: View, snapshots: Sequence[str], runs: Sequence[str], *, clean: bool = False) -> None:
        self.clean = clean  # for publication, and so without internal names
        self.view, self.runs = view, list(dict.fromkeys(runs))
        self.notes: list[str] = []
        self.counts_unread = False  # whether a run is counted beyond the step that it is known to have read
        self.pins = [pin for run in self.runs for pin in pins_of(view, run)]
        self.exports = dict(view.refs_of(refs.EXPORT))
        self.given = set(deliveries_to_runs(view))
        named = [find_snapshot(view, name) for name in snapshots]
        used = {snapshot.name: snapshot.members for snapshot in named}
        for run in self.runs:
            for name, members in self._read_by(run).items():
                used[name] = used.get(name, Members()) | members
        if not used:
            raise InputError("there is nothing to report on: name a snapshot, or a run with --run")
        self.snapshots = [find_snapshot(view, name) for name in used]
        self.used = union(used.values())  # with every version of a document
        self.members, self.tally = tally(view, list(zip(self.snapshots, used.values(), strict=True)))
        self.erased = len(self.members & view.erased)
        self.cells = self._cells()
        self._note(sum(map(len, used.values())) - len(self.members))

    def _read_by(self, run: str) -> dict[str, Members]:
        delivered: dict[str, Members] = {}
        for name, export in self.exports.items():
            if (run, name) in self.given:
                held = delivered.get(export["snapshot"], Members())
                delivered[export["snapshot"]] = held | self.view.members("export", name)
        pinned = {pin["snapshot"]: self.view.members("snapshot", pin["snapshot"]) for pin in pins_of(self.view, run)}
        if not (delivered or pinned):
            raise InputError(f"there is no run {run!r}: record one with `prov pin SNAPSHOT --run ID`")
        progress = Progress(self.view, run)
        if progress.plan and (progress.read or 0) < (last := progress.schedule.steps[-1]):
            read = (
                "No step is on record as read" if progress.read is None else f"It has read up to step {progress.read:,}"
            )
            self.notes.append(f"Run {run} is planned up to step {last:,}. {read}, but all that is planned is counted.")
            self.counts_unread = True
        planned = {self.exports[name]["snapshot"] for name in progress.plan["exports"]} if progress.plan else set()
        for name in pinned | delivered:
            whole = count(len(self.view.members("snapshot", name)))
            self.notes.append(
                f"Run {run} {'is planned to read' if name in planned else 'was delivered'}"
                f" {len(delivered[name]):,} of the {whole} of {name}; only those are counted."
                if name in delivered
                else f"No delivery of {name} to run {run} is on record, so all its {whole} are counted."
            )
        for earlier, step in line_of(self.view, run)[:-1]:
            if earlier not in self.runs:
                self.notes.append(f"Run {run} goes on from step {step:,} of {earlier}: add that run to count its data.")
        return pinned | delivered

    def _cells(self) -> Cells:
        rows = []
        corpora: dict[str, set[str | None]] = {}
        for key, documents in self.tally.documents.items():
            findings: dict[Signal, list[str]] = {}
            for signal, value in key[0]:
                findings.setdefault(signal, []).append(value)
            origins = tuple(self.view.object(ObjectId[Origin].fromhex(origin)) for origin in findings.get("origin", ()))
            for origin in origins:
                corpora.setdefault(origin["source"], set()).add(origin.get("corpus"))
            rows.append((origins, findings, key[1], key[2], documents, self.tally.bytes[key]))
        names = {name for row in rows for name in row[1]["source"]}
        sources = {name: self._source(name, corpora.get(name, set())) for name in names}
        return Cells(Cell(tuple(sources[name] for name in row[1]["source"]), *row) for row in rows)

    def _source(self, source: str, corpora: set[str | None]) -> Source:
        stated = self.view[refs.SOURCE / source]
        note = self.view.note(stated["note"])
        dataset = (note.get("dataset") or {}).get("name") or (corpora.pop() if len(corpora) == 1 else None)
        return Source(source, note.get("name", source), stated["kind"], stated, note.get("form") or {}, dataset)

    def _note(self, repeats: int) -> None:
        if repeats:
            self.notes.append(f"The snapshots overlap: {count(repeats, 'repeat')} of a document left out of the count.")
        if mixed := self.cells.where(lambda cell: len(cell.sources) > 1).documents:
            self.notes.append(f"Merged from several sources, and counted under each of them: {count(mixed)}.")
        if self.erased:
            self.notes.append(
                f"Erased since: {count(self.erased)}. The totals still include them; erased names are not listed."
            )
        if self.tally.apportioned:
            self.notes.append(
                f"For {count(self.tally.apportioned, 'erased document')}, size, type and month are estimated from"
                " the snapshot's other erased documents."
            )

    def having(self, signal: Signal, *values: str) -> Members:
        """The documents that today have one of these values of a signal; with none given, any value."""
        views = [each.within(self.view) for each in self.snapshots] if is_chosen(signal) else [self.view]
        held = (pair for view in views for pair in view.values(signal).items())
        return union(of & self.members for value, of in held if not values or value in values)

    @cached_property
    def grants(self) -> dict[str, Grant]:
        """Each grant that covers any of the documents today."""
        names = (name for name, of in self.view.values("grant").items() if of.intersect(self.members))
        stated = {name: self.view[refs.GRANT / name] for name in names}
        return {name: Grant(each, self.view.note(each["note"]).get("form", {})) for name, each in stated.items()}

    @cached_property
    def text(self) -> Cells:
        return self.cells.where(lambda cell: cell.modality == "Text")

    @cached_property
    def tokens(self) -> refs.Tokens:
        """Repeats are those of the snapshots' mixes, in proportion if only some of their documents are counted."""
        unique, counts = self._unique_tokens(), [each.content["tokens"] for each in self.snapshots]
        if repeated := sum(each.get("repeated", 0) for each in counts):
            unique["repeated"] = repeated * unique["count"] // (sum(each["count"] for each in counts) or 1)
        return unique

    def _unique_tokens(self) -> refs.Tokens:
        """If all the snapshots were counted by one tokenizer, its tokens per byte give the estimate."""
        readable = self.cells.where(lambda cell: has_tokens(cell.type)).bytes
        counts = [each.content["tokens"] for each in self.snapshots]
        tokenizer, *others = {each["tokenizer"] for each in counts}
        if tokenizer is None or others:
            return {"count": readable // BYTES_PER_TOKEN, "estimated": True, "tokenizer": None}
        cells = [cell for each in self.snapshots for cell in each.tallies(self.view)["cells"]]
        counted = sum(cell["bytes"] for cell in cells if has_tokens(cell["type"]))
        number = sum(each["count"] for each in counts) * readable // (counted or 1)
        return {"count": number, "estimated": readable != counted, "tokenizer": tokenizer}

    @cached_property
    def steps(self) -> list[StepCount]:
        """Each step that had passed any of the documents when their snapshot was made, with their number."""
        passed: defaultdict[str, Members] = defaultdict(Members)
        for snapshot in self.snapshots:
            then = snapshot.within(self.view)
            for signal in then.signals():
                for step, of in then.values(signal).items() if signal.startswith("step:") else ():
                    passed[step] |= of & snapshot.members & self.members
        counted = ((ObjectId[StepVersion].fromhex(step), len(of)) for step, of in passed.items() if of)
        return [{**self.view.object(step), "documents": documents} for step, documents in counted]

    @cached_property
    def recipes(self) -> list[Object]:
        """Each snapshot's recipe, with its `snapshot` and `dataset`."""
        return [
            {"snapshot": snapshot.name, "dataset": dataset, "recipe": mask_value(recipe)}
            for snapshot in self.snapshots
            for dataset, recipe in snapshot.recipes(self.view).items()
            if recipe
        ]

    @cached_property
    def removals(self) -> list[Object]:
        """Every rule of the store, with `documents`, the number of ours that it withholds. No report says why."""
        view = self.view
        return [
            {**rule, "reason": None, "documents": len(view.members("rule", rule["rule"]) & self.members)}
            for rule in (removal(view, name) for name in view.ref_names(refs.RULE))
        ]

    @property
    def purposes(self) -> list[str]:
        return list(dict.fromkeys(each.content["purpose"] for each in self.snapshots))

    def time_of(self, position: int) -> str:
        """When the commit at this position in the history was made."""
        return iso(self.view.folder.commit(self.view.commits[position]).content["time"])

    def label(self, name: str) -> str:
        """What a report calls one of its snapshots."""
        names = [each.name for each in self.snapshots]
        if not self.clean:
            return name
        return "the training data" if len(names) == 1 else f"part {names.index(name) + 1} of the training data"

    def made(self, snapshot: Snapshot) -> str:
        return self.time_of(self.view.refs[refs.SNAPSHOT / snapshot.name].commit)

    @cached_property
    def taken_down(self) -> Kin:
        """What was removed or erased of the snapshots, and of those that the runs go back to."""
        names = {
            *(each.name for each in self.snapshots),
            *(name for run in self.runs for name in had_by(self.view, run)),
        }
        return kin_of(self.view, taken_down(self.view, union(self.view.members("snapshot", name) for name in names)))

    @cached_property
    def exposure(self) -> list[Exposure]:
        """Of the runs that are reported on or, if none is named, of all, to what was taken down."""
        runs = self.runs or [each["run"] for each in runs_using(self.view, self.taken_down)]
        found = exposure(self.view, runs, self.taken_down) if self.taken_down else []
        return [each for each in found if not self.runs or each["run"] in self.runs]

    def exports_of(self, snapshots: Iterable[Snapshot]) -> dict[str, refs.Export]:
        names = {snapshot.name for snapshot in snapshots}
        return {name: export for name, export in self.exports.items() if export["snapshot"] in names}
