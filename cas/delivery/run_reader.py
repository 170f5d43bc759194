"""Reading a planned run, one step at a time. A rank needs no key, opens no index and talks to no other rank."""

import mmap
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, groupby, islice, pairwise, tee
from operator import itemgetter
from typing import Any

from pyroaring import BitMap

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import DamagedError, InputError, ReplacedError
from cas.core.sets import Members
from cas.core.times import monotonic
from cas.delivery.integers import plain_int
from cas.delivery.reader import CLOCK_SECONDS, as_torch_dataset, check_rank, in_loader_worker, loader_worker
from cas.delivery.rows import PieceMaker, rows_of, texts_of
from cas.delivery.tokenizing import Encoder
from cas.delivery.windows import ROWS, TOKENS
from cas.query.progress import Progress
from cas.query.schedule import Piece, Schedule
from cas.snapshots.order import TRAIN
from cas.snapshots.snapshot import find_snapshot
from cas.snapshots.tokenizer_file import TokenizerFile
from cas.steps.pii.masking import outdated
from cas.store.bookmarks import Marker, Share
from cas.store.follower import follow
from cas.store.store import PathLike, Store

IGNORED = -100  # the label that PyTorch's losses skip
_GROWTH = 32  # of what is read ahead, from one step on, so that the first comes soon
_PADDING = Piece(-1, (), [0])  # past the end of a held-out split


class _Source:
    """A run's documents, as the gate admits them now."""

    def __init__(self, store: Store, run: str, split: str) -> None:
        self._folder, self._run, self._split, self._view = store.folder, run, split, follow(store.folder)
        if (plan := self._view.ref(refs.PLAN / run)) is None or plan["loader"] != "reader":
            raise InputError(
                f"the run {run!r} has no plan for a reader: sign one with `prov plan SNAPSHOT --run {run}`, where the"
                " key is, before the ranks start"
            )
        self.plan, self.withheld, self.encoder = plan, BitMap(), None
        if (stated := plan.get("tokenizer")) and "tokenizer_file" in plan:
            file = TokenizerFile(self._folder.object(plan["tokenizer_file"])["data"], stated["digest"], stated["eos"])
            self.encoder = Encoder(file, stated["eos"], stated["eos_id"], stated["width"])
        self._decide()

    def _decide(self) -> None:
        view = self._view = follow(self._folder, self._view)
        self.schedule = Schedule(view, self.plan, self._split)
        frozen = find_snapshot(view, view[refs.EXPORT / self.plan["exports"][0]]["snapshot"])
        self._raw, self._labelled = frozen.is_raw(view), frozen.within(view)
        if not (withheld := Progress(view, self._run).withheld) <= self.withheld:
            self.withheld = self.withheld | withheld
        self._decided = monotonic()

    def current(self) -> BitMap:
        """What is withheld. It is the same object until it has grown."""
        if self._folder.head() != self._view.head or monotonic() > self._decided + CLOCK_SECONDS:
            self._decide()
        return self.withheld

    def _fetch(self, documents: BitMap) -> Iterator[tuple[int, Any]]:
        """The tokens or the row of each of these documents that is not withheld, in the store's order."""
        while documents := documents - self.current():
            head = self._view.head
            numbers = dict(zip(self.schedule.numbering.addresses(documents), documents, strict=True))
            try:
                for at, value in self._read(Members(numbers)):
                    documents.remove(numbers[at])
                    yield numbers[at], value
            except DamagedError as error:  # try again if an erasure has just replaced a pack
                if self._folder.head() == head and not isinstance(error, ReplacedError):
                    raise

    def _read(self, members: Members) -> Iterator[tuple[int, Any]]:
        view, encoder = self._view, self.encoder
        if encoder is None:
            return zip(members, rows_of(PieceMaker(self._labelled, members, raw=self._raw).piece(members)), strict=True)
        texts = texts_of(next(view.parts(members, len(members))), Members() if self._raw else outdated(view) & members)
        addresses, texts = tee(texts)
        return zip(map(itemgetter(0), addresses), encoder.encode(map(itemgetter(1), texts)), strict=True)

    def _windows(self, steps: range, rank: int, world_size: int) -> Iterator[list[tuple[int, Piece]]]:
        """The pieces of one step, then of ever more, up to a stretch of the plan at a time, and at last of none."""
        most = (TOKENS if self.encoder else ROWS) * 9 // 8  # the plan's windows vary a little
        window, size, room = list[tuple[int, Piece]](), 0, 1
        for step in steps:
            for piece in list(self.schedule.pieces(self.schedule.sequences(step, rank, world_size))) or [_PADDING]:
                if window and (size >= room or piece.stretch != window[-1][1].stretch):
                    yield window
                    window, size, room = [], 0, min(max(room, size * _GROWTH), most)
                window.append((step, piece))
                size += piece.starts[-1] - piece.starts[0]
        yield window
        yield []

    def _filled(self, steps: range, rank: int, world_size: int) -> Iterator[tuple[int, Piece, list[Any]]]:
        """Each piece with its documents' contents. It fetches its share of the next window, so that none stalls."""
        window, held = list[tuple[int, Piece]](), dict[int, Any]()
        for coming in self._windows(steps, rank, world_size):
            wanted = BitMap(chain.from_iterable(piece.documents for _, piece in coming))
            ahead = {document: held[document] for document in wanted & BitMap(held)}
            fetching = self._fetch(wanted - BitMap(ahead))
            for step, piece in window:
                yield step, piece, list(map(held.get, piece.documents))
                ahead.update(islice(fetching, -(-len(wanted) // len(window))))
            ahead.update(fetching)
            window, held = coming, ahead

    def steps(self, steps: range, rank: int, world_size: int) -> Iterator[tuple[int, Piece, list[Any]]]:
        """The same, with the pieces of a step joined."""
        for step, pieces in groupby(self._filled(steps, rank, world_size), itemgetter(0)):
            _, whole, contents = next(pieces)
            for _, (stretch, documents, starts), more in pieces:  # noqa: B031
                whole = Piece(stretch, [*whole.documents, *documents], whole.starts + starts[1:])
                contents += more
            yield step, whole, contents

    def packed(self, encoder: Encoder, sequences: range, piece: Piece, contents: list[Any], withheld: BitMap) -> Object:
        import numpy as np

        (_, documents, starts), length, width = piece, self.schedule.length, encoder.width
        sizes = [(end - start) * width for start, end in pairwise(starts)]
        empty = [at for at, document in enumerate(documents) if document in withheld] if withheld else []
        for at in empty:
            contents[at] = bytes(sizes[at])
        if list(map(len, contents)) != sizes:
            at = next(at for at, size in enumerate(sizes) if len(contents[at]) != size)
            identity = next(self._view.ids(Members(self.schedule.numbering.addresses([documents[at]])))).hex()
            raise DamagedError(
                f"record {identity[:12]} gives {len(contents[at]) // width:,} tokens, and the plan has"
                f" {sizes[at] // width:,}: use the versions of prov and of tokenizers that made the plan, or plan a"
                " new run"
            )
        first, labels = sequences.start * length, np.empty(len(sequences) * length, np.int64)
        tokens = np.frombuffer(b"".join(contents), encoder.dtype)[first - starts[0] :][: len(labels)]
        labels[: len(tokens)] = tokens
        inputs = labels.copy()
        for start, end in [*((starts[at] - first, starts[at + 1] - first) for at in empty), (len(tokens), None)]:
            labels[max(start, 0) : end], inputs[max(start, 0) : end] = IGNORED, encoder.eos_id
        return {"input_ids": inputs.reshape(-1, length), "labels": labels.reshape(-1, length)}


class RunReader:
    """One rank's part of each step of a run that `plan` has signed, from the step after `after_step`.

    A batch has `step` and either `input_ids` and `labels`, or `rows`. A document that is withheld meanwhile leaves its
    place empty. If torch is imported first, this is a `torch.utils.data.IterableDataset`.
    """

    def __init__(
        self,
        store: Store | PathLike,
        run: str,
        *,
        rank: int = 0,
        world_size: int = 1,
        after_step: int | None = None,
        split: str = TRAIN,
    ) -> None:
        rank, world_size = check_rank(rank, world_size)
        self.store = store if isinstance(store, Store) else Store(store)
        self.store.folder.require_bodies()
        self.run, self.rank, self.world_size, self.split = run, rank, world_size, split
        plan, self.steps = self._source.plan, self._source.schedule.steps
        if plan["batch_size"] % world_size:
            raise InputError(
                f"{world_size} ranks cannot share the batch size of {run}, {plan['batch_size']:,}, evenly:"
                " use a number of ranks that divides it"
            )
        self._delivery, after = (
            plan["exports"][0],
            self.steps.start - 1 if after_step is None else plain_int(after_step),
        )
        if type(after) is not int or not self.steps.start - 1 <= after < self.steps.stop:
            raise InputError(f"after_step is {after!r}: give one from {self.steps.start - 1:,} to {self.steps[-1]:,}")
        self._begin = self._position = after + 1, 1  # the next step, and how many workers take turns
        self._in_workers = mmap.mmap(-1, 1)  # set once workers read, whose positions this process cannot know
        as_torch_dataset(self)

    @cached_property
    def _source(self) -> _Source:
        return _Source(self.store, self.run, self.split)

    def __getstate__(self) -> dict[str, Any]:
        self._in_workers[0] = 1
        return {name: value for name, value in vars(self).items() if name not in ("_source", "_in_workers")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _in_workers=mmap.mmap(-1, 1))
        as_torch_dataset(self)

    def __len__(self) -> int:
        return max(0, self.steps.stop - self._begin[0])

    def __iter__(self) -> Iterator[Object]:
        (first, stride), (worker, workers) = self._begin, loader_worker()
        if stride not in (1, workers):
            raise InputError(
                f"the state is of one of {stride} data-loader workers, and there are now {workers}:"
                " open the reader with after_step instead, which suits any number"
            )
        self._in_workers[0] = in_loader_worker()
        self._position = first + (worker if stride == 1 else 0), workers
        return self._batches(range(self._position[0], self.steps.stop, workers))

    def _batches(self, steps: range) -> Iterator[Object]:
        source, marker, noted = self._source, None, None
        for step, piece, contents in source.steps(steps, self.rank, self.world_size):
            withheld = source.current()
            if source.encoder:
                sequences = source.schedule.sequences(step, self.rank, self.world_size)
                batch = source.packed(source.encoder, sequences, piece, contents, withheld)
            else:
                rows = zip(piece.documents, contents, strict=True)
                batch = {"rows": [dict(row) for document, row in rows if document not in withheld]}
            if self.split == TRAIN and withheld is not noted:
                left_out, noted = withheld.serialize(), withheld
                share = Share(
                    rank=self.rank, world_size=self.world_size, first=step, stride=steps.step, withheld=left_out
                )
                marker = Marker(self.store.folder, self._delivery, share)  # the last one closes as it is dropped
            if marker:
                marker.advance()
            self._position = step + steps.step, steps.step
            yield {"step": step, **batch}

    def state_dict(self) -> Object:
        """The position after the last batch that this process yielded. It is the same on every rank."""
        if self._in_workers[0] and not in_loader_worker():
            raise InputError(
                "data-loader workers read this run, so this process has no position: save the last batch's `step`"
                " and resume with after_step, or use torchdata's StatefulDataLoader"
            )
        return {"plan": self._delivery, "split": self.split, "next": self._position[0], "stride": self._position[1]}

    def load_state_dict(self, state: Object) -> None:
        match state:
            case {"plan": self._delivery, "split": self.split, "next": int(step), "stride": int(stride)} if (
                stride > 0 and self.steps.start <= step < self.steps.stop + stride
            ):
                self._begin = self._position = step, stride
            case _:
                raise InputError(
                    f"the state is not one that a reader of the run {self.run} gave for the split {self.split}."
                    " A run that resumes another needs none: it starts at the right step"
                )
