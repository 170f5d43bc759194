"""`export`: the documents of a snapshot that the gate admits today, as shards, under a signed entry."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cas.core import refs
from cas.core.encoding import encode, object_id
from cas.core.errors import InputError, RefusedError
from cas.core.names import check_name
from cas.core.sets import Members
from cas.delivery.contents import Contents
from cas.delivery.croissant import CROISSANT
from cas.delivery.dataset_card import ATTRIBUTION, CARD, credits_kept, write_card_and_credits
from cas.delivery.drafts import Drafts, spans_of
from cas.delivery.export_folder import ExportFolder
from cas.delivery.formats import FORMATS, Layout
from cas.delivery.joining import append_files
from cas.delivery.manifest import SIGNED, files_of, write_manifest
from cas.delivery.refreshing import Earlier
from cas.delivery.request import TOKENIZER, Request
from cas.delivery.rows import check_purpose
from cas.delivery.shard_entries import count_tokens, enter_shards
from cas.delivery.splits import plan_splits
from cas.delivery.tokenizing import require_text
from cas.parallel.pool import Jobs, Progress, mapper_for
from cas.rights.advice import remedies
from cas.rights.gate import Decision, decide
from cas.rights.giving_way import giving_way, unless_removed
from cas.rights.redactor import Redactor
from cas.rights.rules import erasing_rules
from cas.snapshots.order import Order
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.store.storage import Location, digest_of, locate, write_new
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View


@dataclass
class Exported:
    id: str
    snapshot: str
    documents: int  # each counted once
    withheld: dict[str, int]  # by the gate's reasons, "split" and "earlier"
    files: list[str]  # the shards and, of tokens, their indexes
    folder: str
    private: bool
    commit: str
    splits: dict[str, int] = field(default_factory=dict)  # the rows of each, with repeats
    tokens: refs.TokenCounts | None = None
    rewritten: list[str] | None = None  # by a refresh
    deleted: list[str] | None = None  # by a refresh, since none of their documents is left


def new_entry(
    transaction: Transaction,
    frozen: Snapshot,
    members: Members,
    run: str | None,
    format: str,
    note: Mapping[str, object],
) -> refs.Export:
    """The fields that the entries of an export and of a reader share."""
    return {
        "run": run,
        "snapshot": frozen.name,
        "purpose": frozen.content["purpose"],
        "policy": transaction.object(frozen.content["policy"])["name"],
        "head": transaction.head,
        "documents": len(members),
        "note": transaction.put_note(note),
        "format": format,
        "shards": [],
    }


def record_delivery(transaction: Transaction, content: refs.Export, members: Members) -> str:
    """Record what an export or a reader hands out, and return the entry's id."""
    identity = object_id(encode(content))[:8].hex()
    transaction.set_ref(refs.EXPORT / identity, content)
    transaction.change_set("export", identity, add=members)
    return identity


def require_some(view: View, frozen: Snapshot, decision: Decision) -> Decision:
    if not decision.admitted:
        advice = remedies(view, decision, frozen.policy(view))
        lines = "".join(f"\n  {count:,} {reason}: {advice[reason]}" for reason, count in decision.withheld.items())
        raise RefusedError(f"every document of {frozen.name} is withheld{lines}", withheld=decision.withheld)
    return decision


def export(
    store: Store,
    snapshot: str,
    folder: PathLike,
    *,
    format: str | None = None,
    tokenizer: PathLike | None = None,
    eos: str | None = None,
    shuffle: int | None = None,
    split: Mapping[str, float] | None = None,
    refresh: bool = False,
    purpose: str | None = None,
    run: str | None = None,
    redistributable: bool = False,
    shard_size: int | None = None,
    approved_by: str | None = None,
    message: str | None = None,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Exported:
    """Write shards of `shard_size` documents to an empty folder or s3:// prefix. They appear once all is signed.

    The format is JSONL unless one is given. `shuffle` is a seed, and `split` gives the shares to hold out by name.
    `refresh` takes what is now withheld out of the export in that folder, whose other options it keeps.
    """
    view, target = store.writable_view(), locate(folder)
    if any(f"{target}/".startswith(f"{own}/") for own in (store.path, view.folder.packs) if own):
        raise InputError(f"{folder} is inside the store: choose another folder")
    view.folder.require_bodies()
    frozen, run = find_snapshot(view, snapshot), None if run is None else check_name("run", run)
    check_purpose(frozen, purpose)
    request = Request(format, tokenizer, eos, shuffle, split, shard_size, redistributable, run)
    if refresh:
        Earlier.require(target)
    output = ExportFolder(target, frozen.is_raw(view), refresh=refresh)
    with output.claimed():

        def begin(view: View) -> _Export:
            named = find_snapshot(view, frozen.name)
            earlier = Earlier(view, named, target) if refresh else None
            return _Export(view, named, earlier.request(request) if earlier else request, earlier, output.draft, jobs)

        work = store.reading(begin)  # at a new head: the wait for the folder may have been long
        note = {"folder": str(target), **({"approved_by": approved_by} if approved_by else {})}
        store.reading(partial(work.update, progress=progress))
        store.reading(work.update)  # what others changed meanwhile, before they have to wait their turn

        def finish(transaction: Transaction) -> Exported:
            work.update(transaction)
            identity, written = work.publish(transaction, output, note, message)
            return _describe(transaction, identity, target, written)

        done = giving_way(store, finish)
    for warning in dict.fromkeys(shard.warning for shard in work.drafts.shards.values() if shard and shard.warning):
        warnings.warn(warning, stacklevel=2)
    if earlier := work.earlier:
        done.deleted = [str(target / name) for name in _listed(earlier.entry) if str(target / name) not in done.files]
        done.deleted += (str(target / name) for name in sorted(earlier.strays))
        if earlier.entry["format"] == "megatron" and done.rewritten:
            warnings.warn(
                "give Megatron a new --data-cache-path: it would reuse indexes of the old files", stacklevel=2
            )
    else:
        done.rewritten = None
    return done


def _listed(entry: refs.Export) -> Iterator[str]:
    format = FORMATS[entry["format"]]
    for shard in entry["shards"]:
        yield from (shard["name"].removesuffix(format.suffix) + each for each in [format.suffix, *format.beside][:2])


def _describe(view: View, identity: str, target: Location, written: Mapping[str, Location]) -> Exported:
    entry, splits = view[refs.EXPORT / identity], dict[str, int]()
    for shard in entry["shards"]:
        split = shard["slots"][0] if "slots" in shard else "train"
        splits[split] = splits.get(split, 0) + shard["documents"]
    return Exported(
        identity,
        entry["snapshot"],
        entry["documents"],
        entry.get("withheld", {}),
        [str(target / name) for name in _listed(entry)],
        str(target),
        find_snapshot(view, entry["snapshot"]).is_raw(view) and isinstance(target, Path),
        view.commits[view.refs[refs.EXPORT / identity].commit].hex(),
        splits,
        entry.get("tokens"),
        [str(target / name) for name in _listed(entry) if name in written],
    )


class _Export:
    """One export in the making: first its drafts, outside the store's lock, and then its entry."""

    def __init__(
        self, view: View, frozen: Snapshot, request: Request, earlier: Earlier | None, draft: Location, jobs: Jobs
    ) -> None:
        self.frozen, self.request, self.earlier, self.jobs = frozen, request, earlier, jobs
        format, encoder = request.checked()
        admitted = self._gate(view).admitted
        if encoder:
            require_text(view, frozen, admitted)
        layout = Layout(format, {}, view.folder.commit(frozen.commit).content["time"], draft, encoder=encoder)
        if earlier:
            self.orders, self.drafts = earlier.places.stored, earlier.drafts(layout, jobs)
        else:
            self.orders = plan_splits(view, frozen, request.shuffle, request.split, jobs)
            orders = {name: Order(view, stored) for name, stored in self.orders.items()}
            spans = list(spans_of(frozen, orders, request.shard_size))
            self.drafts = Drafts(view, frozen, layout._replace(tokenizer=request.tokenizer_name), orders, spans, jobs)

    def _gate(self, view: View) -> Decision:
        policy = self.frozen.policy(view)
        self.redistributable = policy.redistributable or self.request.redistributable
        policy = policy._replace(redistributable=self.redistributable)
        decision = decide(view, self.frozen.members, policy, self.frozen.content["purpose"])
        return decision if self.earlier else require_some(view, self.frozen, decision)

    def update(self, view: View, progress: Progress | None = None) -> None:
        decision = self._gate(view)
        self.members, self.withheld = decision.admitted, dict[str, int](decision.withheld.items())
        bounds = {"split": self.drafts.members} if self.request.split else {}
        for reason, within in (bounds | ({"earlier": self.earlier.members} if self.earlier else {})).items():
            if outside := self.members - within:
                self.members, self.withheld[reason] = self.members & within, len(outside)
        if not (self.members or self.earlier):
            raise RefusedError(
                "every document of this export is withheld or left out: give other splits", withheld=self.withheld
            )
        self.drafts.update(view, self.members, progress)

    def _entry(self, transaction: Transaction, note: Mapping[str, str]) -> tuple[refs.Export, dict[str, Location]]:
        layout, earlier = self.drafts.layout, self.earlier
        note = {**note, "tokenizer": layout.tokenizer} if layout.encoder else note
        note = Redactor(transaction, erasing_rules(transaction), Members()).value(dict(note), is_reason=False)
        entry = new_entry(transaction, self.frozen, self.members, self.request.run, layout.format, note)
        shards, files = enter_shards(transaction, self.drafts, earlier.shards if earlier else {})
        entry |= {"shards": shards, "redistributable": self.redistributable, "withheld": self.withheld}
        entry["orders"] = {name: transaction.put_object(order) for name, order in self.orders.items()}
        if self.request.split:
            entry["held_out"] = dict(self.request.split)
        if layout.encoder:
            entry["tokenizer"] = layout.encoder.stored()
            entry["tokens"] = count_tokens(transaction, self.drafts, shards)
        if earlier:
            entry["replaces"] = earlier.places.export
        return entry, files

    def _credits(self, view: View, path: Location, file: BinaryIO) -> None:
        if (earlier := self.earlier) and ATTRIBUTION in earlier.digests:
            file.writelines(credits_kept(view, earlier.checked(ATTRIBUTION), earlier.members - self.members))
        else:
            shards = filter(None, map(self.drafts.shards.get, self.drafts.spans))
            append_files([shard.credits for shard in shards], self.jobs, path, file)

    def publish(
        self, transaction: Transaction, output: ExportFolder, note: Mapping[str, str], message: str | None
    ) -> tuple[str, dict[str, Location]]:
        """Commit, and move the files into place. Returns the entry's id, and the shards' new files."""
        earlier, layout = self.earlier, self.drafts.layout
        unless_removed(transaction, self.members)
        if earlier and earlier.is_current(self.members, self.drafts, self.request.run):
            transaction.lock()
            return earlier.places.export, {}
        entry, written = self._entry(transaction, note)
        identity, contents = (
            record_delivery(transaction, entry, self.members),
            Contents.of(transaction, self.drafts, entry, self.members),
        )
        credits = partial(self._credits, transaction)
        for name in (CARD, CROISSANT, ATTRIBUTION, TOKENIZER):  # of an attempt that a takedown overtook
            (output.draft / name).unlink(missing_ok=True)
        companions = write_card_and_credits(transaction, contents, credits, credit_parents=not earlier)
        if layout.encoder:
            write_new(companions.setdefault(TOKENIZER, output.draft / TOKENIZER), layout.encoder.file.definition)
        hashing = mapper_for(self.jobs, len(self.members)) if callable(self.jobs) and ATTRIBUTION in companions else map
        digests = dict(zip(companions, hashing(digest_of, companions.values()), strict=True))
        output.require_empty()
        said = f"{len(self.members):,} documents of {self.frozen.name} as {layout.format}"
        said = f"Refresh export {earlier.places.export}: {said}" if earlier else f"Export {said}"
        transaction.commit("export", message or said)
        files = written | companions | write_manifest(transaction, identity, contents, digests)
        if earlier:
            held = {*files, *(name for shard in entry["shards"] for name in files_of(shard))}
            indexes = [name for shard in entry["shards"] for name in shard.get("beside", ()) if name in written]
            output.replace(files, [SIGNED, *indexes, *sorted({*earlier.digests, *earlier.strays} - held)])
        else:
            output.publish(files)
        return identity, written
