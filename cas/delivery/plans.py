"""`plan`: sign once what each step of a training run will be given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import ceil, isfinite
from typing import Any, NamedTuple

from pyroaring import BitMap

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.names import check_name
from cas.core.sets import Members, pack_set, union
from cas.core.vocabulary import Reason
from cas.delivery.export import new_entry, record_delivery, require_some
from cas.delivery.integers import plain_int
from cas.delivery.rows import check_purpose, texts_of
from cas.delivery.splits import check_shares, plan_splits
from cas.delivery.tokenizing import Encoder, load_encoder, require_text
from cas.delivery.windows import ROWS, TEXTS, Windows
from cas.parallel.pool import Jobs, Progress, mapper_for
from cas.query.exposure import exposure
from cas.query.kin import Kin
from cas.query.progress import Progress as RunProgress
from cas.query.progress import steps_of
from cas.query.schedule import NewStream, Numbering, Schedule
from cas.rights.giving_way import giving_way, unless_removed
from cas.snapshots.order import TRAIN, Order
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.steps.pii.masking import outdated
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import Part, View, members_of

_MOST_ENTRIES = 2_000_000_000  # it is made in memory, at 8 bytes each and as much again to sign

Resume = tuple[str, int]  # a run, and the step of its weights from which another goes on


@dataclass
class Planned:
    run: str
    snapshot: str
    first_step: int
    last_step: int
    batch_size: int
    sequence_length: int | None  # None if the run reads rows
    documents: int
    held_out: dict[str, int]  # the steps of each split
    withheld: dict[Reason, int]
    changed: bool
    commit: str
    warnings: list[str]


class _Draft(NamedTuple):
    plan: refs.Plan  # without `exports`, and without the streams that are new
    streams: dict[str, NewStream]
    given: refs.StoredSet
    encoder: Encoder | None
    orders: dict[str, refs.Order] | None = None  # if it holds documents out


def require_count(name: str, value: object, least: int = 1) -> None:
    if type(value) is not int or not least <= value < 2**31:
        raise InputError(f"the {name} is {value!r}: give a whole number from {least} up")


def resumed(view: View, run: str, resume: Resume) -> refs.Plan:
    """The plan of the run that is resumed, which must have that step."""
    earlier, step = resume
    require_count("step to resume from", step, 0)
    if earlier == run:
        raise InputError(f"the run {run} cannot resume itself: give the new run another id")
    if (plan := view.ref(refs.PLAN / earlier)) is None:
        raise InputError(f"the run {earlier} has no plan to resume: `prov log --run {earlier}` shows what it has")
    if not plan["start"] <= step <= (last := plan["start"] + plan["streams"][TRAIN]["steps"]):
        raise InputError(f"the run {earlier} has no step {step:,}: give one from {plan['start']:,} to {last:,}")
    return plan


def _measure(encoder: Encoder, task: tuple[list[Part], Members]) -> list[int]:
    return [encoder.file.count(text) + 1 for _, text in texts_of(*task)]


def _lengths(
    view: View, frozen: Snapshot, members: Members, encoder: Encoder, jobs: Jobs, progress: Progress | None
) -> Iterator[int]:
    old, done = Members() if frozen.is_raw(view) else outdated(view), 0
    tasks = ((parts, members_of(parts) & old) for parts in view.parts(members))
    for lengths in mapper_for(jobs)(partial(_measure, encoder), tasks):
        yield from lengths
        if progress:
            progress(done := done + len(lengths), len(members))


def _stream(windows: Windows, epochs: float) -> NewStream:
    stream = NewStream()
    for epoch in range(ceil(epochs)):
        for documents, lengths in windows.epoch(epoch, min(1, epochs - epoch)):
            stream.extend(documents, lengths)
            stream.end_window()
    return stream


def _afresh(
    view: View, frozen: Snapshot, plan: refs.Plan, encoder: Encoder | None, jobs: Jobs, progress: Progress | None
) -> _Draft:
    import numpy as np

    members = require_some(view, frozen, frozen.decide(view)).admitted
    asked = plan["settings"]
    if encoder:
        require_text(view, frozen, members)
    orders = plan_splits(view, frozen, asked["seed"], asked["split"], jobs)
    if encoder:
        lengths = np.fromiter(_lengths(view, frozen, members, encoder, jobs, progress), "u4", len(members))
    else:
        lengths = np.ones(len(members), "u4")
    documents = pack_set(members, view.roots)
    epochs = dict.fromkeys(orders, 1) | {TRAIN: asked["epochs"]}
    windows = partial(Windows, view, members=members, lengths=lengths, most=TEXTS if encoder else ROWS)
    streams = {name: _stream(windows(stored), epochs[name]) for name, stored in orders.items()}
    given = members & union(Order(view, stored).members for stored in orders.values())
    return _Draft(
        plan | {"documents": documents},
        streams,
        pack_set(given, view.roots),
        encoder,
        orders if asked["split"] else None,
    )


def _continued(view: View, resume: Resume, earlier: refs.Plan) -> _Draft:
    """The rest of another run's stream, closed up where documents are now withheld."""
    import numpy as np

    schedule, withheld = Schedule(view, earlier), RunProgress(view, resume[0]).withheld
    cut, at = schedule.sequences(resume[1] + 1).start * schedule.length, -earlier["streams"][TRAIN]["skip"]
    stream, gone, before = None, np.asarray(withheld.to_array()), BitMap()
    for documents, lengths in schedule.columns():
        ends = np.cumsum(lengths, dtype=np.int64) + at
        kept, at = lengths * ((ends > cut) & ~np.isin(documents, gone)), int(ends[-1])
        before.update(documents[ends - lengths < cut].tolist())
        if stream is None and at > cut:
            first = int(np.argmax(ends > cut))
            stream = NewStream(cut - int(ends[first] - lengths[first]) if kept[first] else 0)
        if stream:
            stream.extend(documents, kept)
            stream.end_window()
    # Its weights were trained on what lies before the cut, so that counts as given, though it may be withheld now.
    unseen = Members(Numbering(view, earlier["documents"]).addresses(withheld - before))
    given = pack_set(view.members("export", earlier["exports"][0]) - unseen, view.roots)
    return _Draft(earlier, {TRAIN: stream or NewStream()}, given, None)


def unclean_weights(view: View, run: str, step: int) -> Iterator[str]:
    """A warning, if the weights of that step have seen a document that is now removed."""
    if not (step and (removed := _removed(view))):
        return
    seen, weights = exposure(view, [run], Kin(removed))[0], f"the weights of {run} at step {step:,}"
    if seen["state"] == "unknown":
        yield f"{weights} may have seen a document that is now removed, in an order that is not on record"
    elif (first := seen["first_step"]) is not None and first <= step:
        pinned = seen["last_clean_step"]
        saved = "no clean weights are on record" if pinned is None else f"clean weights are pinned at step {pinned:,}"
        yield (
            f"{weights} {'have' if seen['state'] == 'seen' else 'may have'} seen a document that is now removed, at"
            f" step {first:,}. The last clean step is {first - 1:,}, and {saved}"
        )


def _planned(view: View, run: str, *, changed: bool) -> Planned:
    plan = view[refs.PLAN / run]
    entry, steps = view[refs.EXPORT / plan["exports"][0]], Schedule(view, plan).steps
    return Planned(
        run=run,
        snapshot=entry["snapshot"],
        first_step=steps[0],
        last_step=steps[-1],
        batch_size=plan["batch_size"],
        sequence_length=plan["sequence_length"] if "tokenizer" in plan else None,
        documents=entry["documents"],
        held_out={name: stream["steps"] for name, stream in plan["streams"].items() if name != TRAIN},
        withheld=find_snapshot(view, entry["snapshot"]).decide(view).withheld,
        changed=changed,
        commit=view.commits[view.refs[refs.PLAN / run].commit].hex(),
        warnings=list(unclean_weights(view, plan["resumes"], plan["start"])) if "resumes" in plan else [],
    )


def is_planned(view: View, run: str, asked: Mapping[str, object]) -> bool:
    """Whether the run has this plan already. Another is refused, since earlier steps would change their meaning."""
    if (held := view.ref(refs.PLAN / run)) and held["settings"] != asked:
        differing = ", ".join(
            key for key in {**held["settings"], **asked} if held["settings"].get(key) != asked.get(key)
        )
        raise RefusedError(
            f"the run {run} has a plan with another {differing}, and a plan never changes: use a new run id, with"
            f" --resume {run} STEP if it goes on from saved weights"
        )
    return bool(held)


def plan(
    store: Store,
    snapshot: str,
    *,
    run: str,
    batch_size: int | None = None,
    sequence_length: int | None = None,
    tokenizer: PathLike | None = None,
    eos: str | None = None,
    seed: int | None = None,
    epochs: float | None = None,
    split: Mapping[str, float] | None = None,
    resume: Resume | None = None,
    purpose: str | None = None,
    message: str | None = None,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Planned:
    """Sign the order in which `RunReader` gives a snapshot to a run. Asking again for the same plan changes nothing.

    `batch_size` counts all ranks' sequences or, without a tokenizer, rows. `seed` defaults to 0 and `epochs` to 1.
    With `resume` alone, the run goes on with the other's plan, less what is now withheld.
    """
    view, resume = store.view(), resume and (resume[0], plain_int(resume[1]))
    batch_size, sequence_length, seed = map(plain_int, (batch_size, sequence_length, seed))
    frozen, encoder = find_snapshot(view, snapshot), None
    check_name("run", run)
    check_purpose(frozen, purpose)
    earlier = resumed(view, run, resume) if resume else None
    asked: dict[str, Any] = {"snapshot": frozen.name, "resume": list(resume) if resume else None}
    if earlier and all(each is None for each in (batch_size, sequence_length, tokenizer, eos, seed, epochs, split)):
        if earlier["loader"] != "reader" or view[refs.EXPORT / earlier["exports"][0]]["snapshot"] != frozen.name:
            raise InputError(f"the run that is resumed has no reader's plan of {frozen.name}: give --batch-size")
    else:
        earlier, epochs = None, 1 if epochs is None else epochs
        require_count("batch size", batch_size)
        if not (isinstance(epochs, int | float) and isfinite(epochs) and epochs > 0):
            raise InputError(f"epochs is {epochs!r}: give a number above 0, such as 1 or 2.5")
        if epochs * len(frozen.members) > _MOST_ENTRIES:
            raise InputError(f"a plan holds up to {_MOST_ENTRIES:,} documents, counting each epoch: give fewer epochs")
        if any(each is not None for each in (sequence_length, tokenizer, eos)):
            require_count("sequence length", sequence_length)
            encoder = load_encoder(tokenizer, eos)
        asked |= {"batch_size": batch_size, "sequence_length": sequence_length, "seed": 0 if seed is None else seed}
        asked |= {
            "tokenizer": encoder and encoder.file.name,
            "eos": eos,
            "epochs": epochs,
            "split": check_shares(split),
        }
    if is_planned(view, run, asked):
        return _planned(view, run, changed=False)
    view = store.writable_view()
    view.folder.require_bodies()
    blank = refs.Plan(
        loader="reader",
        exports=[],
        documents=[],
        batch_size=batch_size or 1,
        sequence_length=sequence_length or 1,
        streams={},
        start=0,
        settings=asked,
    )

    def drafted(at: View) -> _Draft:
        if resume and earlier:
            return _continued(at, resume, earlier)
        return _afresh(at, find_snapshot(at, frozen.name), blank, encoder, jobs, progress)

    first, removed = store.reading(lambda at: (drafted(at), pack_set(_removed(at), at.roots)), view)

    def work(transaction: Transaction) -> Planned:
        is_outdated = transaction.unpack(first.given).intersect(_removed(transaction) - transaction.unpack(removed))
        return _sign(transaction, run, drafted(transaction) if is_outdated else first, asked, message)

    return giving_way(store, work)


def _removed(view: View) -> Members:
    return view.members("store", "removed") | view.erased


def _steps(name: str, stream: NewStream, plan: refs.Plan) -> int:
    """Training leaves out a last step that would not be full. A held-out split keeps it."""
    size = plan["batch_size"] * plan["sequence_length"]
    if not (steps := stream.tokens // size if name == TRAIN else -(-stream.tokens // size)):
        unit = "tokens" if plan["sequence_length"] > 1 else "rows"
        raise InputError(
            f"the split {name} has {stream.tokens:,} {unit} left, and a step takes {size:,}:"
            " give it more data or epochs, or use a smaller batch"
        )
    return steps


def _sign(transaction: Transaction, run: str, draft: _Draft, asked: dict[str, Any], message: str | None) -> Planned:
    if is_planned(transaction, run, asked):
        return _planned(transaction, run, changed=False)
    if steps_of(transaction, run):
        raise RefusedError(f"the run {run} has taken steps without a plan: use a new run id")
    plan, frozen = draft.plan | {"settings": asked}, find_snapshot(transaction, asked["snapshot"])
    given = transaction.unpack(draft.given)
    unless_removed(transaction, given)
    entry = new_entry(transaction, frozen, given, run, "reader", {})
    if draft.orders:
        entry["held_out"] = asked["split"]
        entry["orders"] = {name: transaction.put_object(order) for name, order in draft.orders.items()}
    plan["exports"] = [record_delivery(transaction, entry, given)]
    plan["streams"] = plan["streams"] | {
        name: stream.stored(transaction, _steps(name, stream, plan)) for name, stream in draft.streams.items()
    }
    if asked["resume"]:
        plan["resumes"], plan["start"] = asked["resume"]
    if draft.encoder:
        plan["tokenizer"] = draft.encoder.stored()
        plan["tokenizer_file"] = transaction.put_object({"data": draft.encoder.file.definition})
    transaction.set_ref(refs.PLAN / run, plan)
    steps = plan["streams"][TRAIN]["steps"]
    transaction.commit("plan", message or f"Plan {steps:,} steps of the run {run} on {frozen.name}")
    return _planned(transaction, run, changed=True)
