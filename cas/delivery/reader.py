"""Reading a snapshot in training: a signed opening, then rows from numbered pieces, gated as they are read."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import DamagedError, InputError, ReplacedError
from cas.core.names import check_name
from cas.core.sets import Members, union
from cas.core.times import monotonic
from cas.core.vocabulary import Reason
from cas.delivery.export import new_entry, record_delivery, require_some
from cas.delivery.integers import plain_int
from cas.delivery.rows import Cut, PieceMaker, Row, check_purpose, rows_of
from cas.snapshots.order import repeats
from cas.snapshots.snapshot import find_snapshot
from cas.store.bookmarks import Marker, Share
from cas.store.follower import follow
from cas.store.graph import ranked
from cas.store.store import PathLike, Store
from cas.store.user_config import choose_signer
from cas.store.view import View

_PIECE_DOCUMENTS, _PIECE_BYTES, _PIECES_PER_RANK = 4096, 32 << 20, 64
_HEAD_SECONDS = 0.002  # between looks at the head: less than a commit takes, and 100 times the cost of a look
CLOCK_SECONDS = 60  # between runs of the gate at one head, since a term can end without a commit


class Delivery(NamedTuple):
    """One rank's share of a snapshot. All its fields are JSON values."""

    id: str  # of its signed entry
    snapshot: str  # the snapshot's id
    rank: int
    world_size: int
    pieces: int  # of all ranks; this one's are those of range(rank, pieces, world_size)
    documents: int
    withheld: dict[Reason, int]  # of the whole snapshot, when it was opened


def check_rank(rank: int, world_size: int) -> tuple[int, int]:
    rank, world_size = plain_int(rank), plain_int(world_size)
    if not (type(rank) is type(world_size) is int and 0 <= rank < world_size < 2**31):
        raise InputError(f"rank is {rank!r} and world_size {world_size!r}: give integers with 0 <= rank < world_size")
    return rank, world_size


def _share(members: Members, cut: Cut, rank: int) -> Members:
    return union(cut.members(members, number) for number in range(rank, cut.pieces(len(members)), cut.ranks))


def _delivery(view: View, identity: str, rank: int) -> Delivery:
    entry = view[refs.EXPORT / identity]
    frozen, cut = find_snapshot(view, entry["snapshot"]), Cut(entry["piece_size"], entry["world_size"])
    decision = require_some(view, frozen, frozen.decide(view))
    members = _share(frozen.members, cut, rank) & decision.admitted & view.members("export", identity)
    pieces = cut.pieces(len(frozen.members))
    return Delivery(identity, frozen.id.hex(), rank, cut.ranks, pieces, len(members), decision.withheld)


def _opened_for_all(view: View, snapshot: str, run: str | None, world_size: int) -> str | None:
    """The entry that was signed for all ranks of this run, if there is one."""
    wanted = {"run": run, "snapshot": snapshot, "format": "reader", "world_size": world_size, "rank": None}
    entries = view.refs_of(refs.EXPORT) if run else ()
    return next((name for name, entry in entries if all(entry.get(key) == wanted[key] for key in wanted)), None)


def open_delivery(
    store: Store,
    snapshot: str,
    *,
    purpose: str | None = None,
    run: str | None = None,
    rank: int = 0,
    world_size: int = 1,
    all_ranks: bool = False,
    note: Mapping[str, object] | None = None,
) -> Delivery:
    """Sign the entry that lets `read_pieces` hand out a rank's documents. `note` may say who asked.

    With `all_ranks`, one entry serves the whole run.
    """
    rank, world_size = check_rank(rank, world_size)
    run = None if run is None else check_name("run", run)
    store.folder.require_bodies()
    with store.transaction() as transaction:
        frozen = find_snapshot(transaction, snapshot)
        check_purpose(frozen, purpose)
        if repeats(transaction, frozen):
            raise InputError(
                f"the mix of {frozen.name} repeats documents, and a reader gives each once: plan a run with"
                " `prov plan` and read it with RunReader, or use `prov export`"
            )
        if all_ranks and (identity := _opened_for_all(transaction, frozen.name, run, world_size)):
            return _delivery(transaction, identity, rank)
        members, total = require_some(transaction, frozen, frozen.decide(transaction)).admitted, len(frozen.members)
        # Small enough that each of a rank's data-loader workers gets some.
        cut = Cut.bounded(
            frozen, min(_PIECE_DOCUMENTS, total // (world_size * _PIECES_PER_RANK)), _PIECE_BYTES, world_size
        )
        members = members if all_ranks else _share(frozen.members, cut, rank) & members
        entry = new_entry(transaction, frozen, members, run, "reader", note or {})
        entry |= {"world_size": world_size, "piece_size": cut.size}
        if not all_ranks:
            entry["rank"] = rank
        delivery = _delivery(transaction, record_delivery(transaction, entry, members), rank)
        whose = f"by the run {run}" if all_ranks else f"as rank {rank} of {world_size}"
        transaction.commit("read", f"Open {frozen.name} for reading, {whose}")
    return delivery


class _Gate:
    """What a delivery may still hand out: what its entry names, less what the gate withholds now."""

    def __init__(self, store: Store, delivery: str, follower: View | None = None) -> None:
        """With a view from `follow`, it opens no index."""
        self._store, self.delivery, self._follower, view = store, delivery, follower, follower or store.view()
        entry = view.ref(refs.EXPORT / delivery)
        if entry is None or entry["format"] != "reader" or "piece_size" not in entry:
            raise InputError(f"no reader was opened under the id {delivery!r}: open one first")
        self.frozen, self.cut = find_snapshot(view, entry["snapshot"]), Cut(entry["piece_size"], entry["world_size"])
        self._raw = self.frozen.is_raw(view)
        self.admitted, self._head, self._decided = Members(), b"", 0.0

    def current(self) -> Members:
        """Apply the gate again if the head has moved or time has passed. `admitted` is replaced only if it differs."""
        if self._store.folder.head() != self._head or monotonic() > self._decided + CLOCK_SECONDS:
            self._follower = self._follower and follow(self._store.folder, self._follower)
            view = self._follower or self._store.view()
            self.frozen = find_snapshot(view, self.frozen.name)  # a join gives its members other addresses
            admitted = self.frozen.decide(view).admitted & view.members("export", self.delivery)
            self.admitted = self.admitted if admitted == self.admitted else admitted
            self._maker = PieceMaker(self.frozen.within(view), self.admitted, raw=self._raw)
            self._head, self._decided = view.head, monotonic()
        return self.admitted

    def rows(self, number: int, skip: int) -> Iterator[tuple[int, Row]]:
        """A piece's rows, each with how many of the piece's frozen members lie before it."""
        whole = self.cut.members(self.frozen.members, number)
        if not (wanted := ranked(whole, skip, len(whole)) & self.admitted):
            return iter(())
        offsets = (offset for offset, at in enumerate(whole) if at in wanted)
        return zip(
            range(len(whole)) if wanted == whole else offsets,
            rows_of(self._maker.piece(wanted)),
            strict=True,
        )


def read_pieces(store: Store, delivery: str, numbers: Iterable[int], skip: int = 0) -> Iterator[tuple[int, int, Row]]:
    """The rows of some pieces of a delivery. It needs no key.

    Each row comes after its piece's number and the `skip` that resumes that piece behind it. `skip` applies to the
    first piece. It counts frozen members, so it stays right whatever is removed.
    """
    return _read(_Gate(store, delivery), numbers, skip)


def _read(gate: _Gate, numbers: Iterable[int], skip: int) -> Iterator[tuple[int, int, Row]]:
    gate.current()
    due = 0.0
    for number in numbers:
        if not 0 <= number < gate.cut.pieces(len(gate.frozen.members)) or skip < 0:
            raise InputError(f"the delivery {gate.delivery} has no piece {number} at offset {skip}")
        again = True
        while again:
            again = False
            try:
                admitted = gate.admitted
                for offset, row in gate.rows(number, skip):
                    if monotonic() > due:
                        gate.current()
                        due = monotonic() + _HEAD_SECONDS
                    if again := gate.admitted is not admitted:
                        break
                    skip = offset + 1
                    yield number, skip, row
            except DamagedError as error:  # try again if an erasure has just replaced a pack
                if not (again := gate.current() is not admitted or isinstance(error, ReplacedError)):
                    raise
        skip = 0


def _worker_info() -> Any:
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


def in_loader_worker() -> bool:
    return bool(_worker_info())


def loader_worker() -> tuple[int, int]:
    """This process's number among a PyTorch data loader's workers, and how many there are."""
    info = _worker_info()
    return (info.id, info.num_workers) if info else (0, 1)


def as_torch_dataset(reader: object) -> None:
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(type(reader))


class PieceReader:
    """Shares a delivery among data-loader workers, and keeps the position. A subclass says where rows come from."""

    def __init__(self, delivery: Delivery) -> None:
        self.delivery = delivery
        self._position = 0, 0  # the piece to go on from, and how many of its members to skip
        self._resumes: list[int] | None = None  # the worker whose state was loaded
        as_torch_dataset(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        PieceReader.__init__(self, state["delivery"])
        vars(self).update(state)

    def read(self, numbers: range, skip: int = 0) -> Iterator[tuple[int, int, Row]]:
        """As `read_pieces`."""
        raise NotImplementedError

    @property
    def numbers(self) -> range:
        return range(self.delivery.rank, self.delivery.pieces, self.delivery.world_size)

    def __iter__(self) -> Iterator[Row]:
        """Read from the start or, just after `load_state_dict`, from the saved position."""
        (worker, workers), saved, self._resumes = loader_worker(), self._resumes, None
        if saved is None:
            self._position = 0, 0
        elif saved != [worker, workers]:
            raise InputError(
                f"the state is of worker {saved[0]} of {saved[1]}, and this is worker {worker} of {workers}:"
                " keep the number of workers, and save each one's state, as torchdata's StatefulDataLoader does"
            )
        return self._rows(self.numbers[worker::workers])

    def _rows(self, numbers: range) -> Iterator[Row]:
        piece, skip = self._position
        for number, passed, row in self.read(numbers[numbers.index(piece) :] if piece in numbers else numbers, skip):
            self._position = number, passed
            yield row

    def state_dict(self) -> Object:
        """The position after the last row that this process yielded, as JSON values."""
        share = {key: getattr(self.delivery, key) for key in ("snapshot", "rank", "world_size", "pieces")}
        return {**share, "worker": self._resumes or list(loader_worker()), "place": list(self._position)}

    def load_state_dict(self, state: Object) -> None:
        for key in ("snapshot", "rank", "world_size", "pieces"):
            if state.get(key) != (actual := getattr(self.delivery, key)):
                raise InputError(f"the state has {key} {state.get(key)!r}, this reader {actual!r}: open it as before")
        match state:
            case {"worker": [int(worker), int(workers)], "place": [int(piece), int(skip)]} if (
                0 <= worker < workers and ((piece, skip) == (0, 0) or piece in self.numbers[worker::workers])
            ):
                self._position, self._resumes = (piece, skip), [worker, workers]
            case _:
                raise InputError("the state is not one that `state_dict` gave")


class Reader(PieceReader):
    """A snapshot's rows, as `export` writes them, in the store's order.

    Opening is a signed entry. A `run` is signed once for each world size, and its other ranks need no key.
    If torch is imported first, this is a `torch.utils.data.IterableDataset`.
    """

    def __init__(
        self,
        store: Store | PathLike,
        snapshot: str,
        *,
        purpose: str | None = None,
        run: str | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        rank, world_size = check_rank(rank, world_size)
        self.store, self._run = store if isinstance(store, Store) else Store(store), run
        self.store.folder.require_bodies()
        view = follow(self.store.folder)
        frozen = find_snapshot(view, snapshot)
        check_purpose(frozen, purpose)
        if identity := _opened_for_all(view, frozen.name, run, world_size):
            delivery = _delivery(view, identity, rank)
        else:
            choose_signer(view.authority, "writer")  # a rank with no key must not get as far as the index
            delivery = open_delivery(
                self.store, snapshot, run=run, rank=rank, world_size=world_size, all_ranks=bool(run)
            )
        super().__init__(delivery)
        self._markers: dict[int, Marker] = {}
        self._gate = _Gate(self.store, delivery.id, follow(self.store.folder, view))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_gate"} | {"_markers": {}}

    @cached_property
    def _gate(self) -> _Gate:
        return _Gate(self.store, self.delivery.id, follow(self.store.folder))

    def read(self, numbers: range, skip: int = 0) -> Iterator[tuple[int, int, Row]]:
        rows = _read(self._gate, numbers, skip)
        return self._marker().counted(rows) if self._run else rows

    def _marker(self) -> Marker:
        """This process's own."""
        rank, world_size = self.delivery.rank, self.delivery.world_size
        share = Share(rank=rank, world_size=world_size, first=1, stride=1, withheld=b"")
        return self._markers.setdefault(os.getpid(), Marker(self.store.folder, self.delivery.id, share))
