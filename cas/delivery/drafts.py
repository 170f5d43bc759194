"""The shards of an export that are written but not yet published, kept in step with what the gate admits."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from cas.core.errors import RefusedError
from cas.core.media import CHAT
from cas.core.sets import Members, union
from cas.delivery import shuffling
from cas.delivery.columns import columns_for, looks_like_date, misread, survey
from cas.delivery.formats import FORMATS, Layout
from cas.delivery.rows import Cut, Piece, PieceMaker
from cas.delivery.shards import Shard, write_in_turn
from cas.parallel.pool import Jobs, Progress, mapper_for
from cas.snapshots.order import Order
from cas.snapshots.snapshot import Snapshot
from cas.store.graph import ranked
from cas.store.view import View

SHARD_DOCUMENTS, SHARD_BYTES = 100_000, 64 << 20
_FEW = 2  # one span in this many


class Span(NamedTuple):
    """The slots of one shard."""

    split: str
    start: int
    stop: int


def _usual_size(frozen: Snapshot) -> int:
    return Cut.bounded(frozen, SHARD_DOCUMENTS, SHARD_BYTES).size


def spans_of(frozen: Snapshot, orders: Mapping[str, Order], shard_size: int | None) -> Iterator[Span]:
    """Without a size, the shards of a split are even."""
    for split, slots in ((split, len(order)) for split, order in orders.items() if len(order)):
        size = shard_size or -(-slots // -(-slots // _usual_size(frozen)))
        yield from (Span(split, start, min(start + size, slots)) for start in range(0, slots, size))


def _in_portions(members: Members, size: int) -> Iterator[Members]:
    return (ranked(members, start, start + size) for start in range(0, len(members), size))


def _differing(one: Piece, other: Piece) -> Members:
    """The documents that only one piece has, or whose rows differ."""
    labels, none = one.attributions.keys() | other.attributions.keys(), Members()
    changed = (one.attributions.get(each, none) ^ other.attributions.get(each, none) for each in labels)
    return union([*changed, one.outdated ^ other.outdated])


class Drafts:
    """`shards` has each span that holds a document. None stands for a sound shard of an earlier export."""

    def __init__(
        self, view: View, frozen: Snapshot, layout: Layout, orders: Mapping[str, Order], spans: list[Span], jobs: Jobs
    ) -> None:
        self.frozen, self.layout, self.orders, self.spans = frozen, layout, orders, spans
        self.members = union(order.members for order in orders.values())
        self.shards: dict[Span, Shard | None] = {}
        self.whole = Piece([], {}, frozen.is_raw(view), Members(), Members())  # all that the shards hold
        self._mapper, self._size, self._roots = mapper_for(jobs), _usual_size(frozen), list(view.roots)
        self._only = FORMATS[layout.format].columns
        self._chat = self._only is None and any(cell["type"] == CHAT for cell in frozen.tallies(view)["cells"])
        self._gaps: dict[str, Members] = {}  # by split, the slots of what is withheld

    def keep(self, view: View, spans: list[Span], members: Members) -> None:
        """Start from an earlier export of these documents, whose shards for these spans exist."""
        self.whole, self.shards = self._maker(view, members).piece(members), dict.fromkeys(spans)

    def _maker(self, view: View, members: Members) -> PieceMaker:
        return PieceMaker(self.frozen.within(view), members, raw=self.whole.raw)

    def _slots(self, members: Members) -> dict[str, Members]:
        return {
            split: union(Members(order.slots(some)[1]) for some in _in_portions(members, SHARD_DOCUMENTS))
            for split, order in self.orders.items()
        }

    def gaps(self, span: Span) -> list[int]:
        """How far into the span each slot lies that is empty."""
        gaps = self._gaps[span.split]
        first = gaps.range_cardinality(0, span.start)
        return [slot - span.start for slot in ranked(gaps, first, gaps.range_cardinality(0, span.stop))]

    def rows(self, span: Span) -> int:
        return span.stop - span.start - self._gaps[span.split].range_cardinality(span.start, span.stop)

    def _lay_out(self, view: View, maker: PieceMaker, admitted: Members, whole: Piece) -> Layout:
        pieces = map(maker.piece, _in_portions(admitted, self._size))
        surveys = list(self._mapper(survey, pieces)) if self._chat else []
        columns = columns_for(surveys, binary=not self.frozen.policy(view).text_only)
        if self._only is not None:
            columns = {name: columns[name] for name in self._only if name in columns}
        doubt = misread(surveys, columns) or any(looks_like_date(each.source) for each in whole.attributions)
        return self.layout._replace(columns=columns, twins=doubt and self.layout.format == "jsonl")

    def update(self, view: View, admitted: Members, progress: Progress | None = None) -> None:
        """Write each shard whose documents or attributions differ from what it holds."""
        if not view.keeps_addresses(self._roots):
            raise RefusedError("the store took in another history while this export was written: export again")
        maker = self._maker(view, admitted)
        changed = _differing(self.whole, whole := maker.piece(admitted))
        if self._gaps and not changed and len(self.shards) == sum(map(bool, map(self.rows, self.spans))):
            return
        if (layout := self._lay_out(view, maker, admitted, whole)) != self.layout:
            self.layout, self.shards = layout, {}
        if self.shards:
            hit = self._slots(changed)
            self.shards = {
                span: of for span, of in self.shards.items() if not hit[span[0]].range_cardinality(*span[1:])
            }
        self.whole, self._gaps = whole, self._slots(self.members - admitted)
        wanted = [span for span in self.spans if self.rows(span)]
        missing = [span for span in wanted if span not in self.shards]
        write = self._shuffled if any(order.shuffled for order in self.orders.values()) else self._in_turn
        for span, shard in zip(missing, write(maker, admitted, missing) if missing else (), strict=True):
            self.shards[span] = shard
            if progress:
                progress(len(self.shards), len(wanted))

    def _in_turn(self, maker: PieceMaker, admitted: Members, spans: list[Span]) -> Iterator[Shard]:
        unique = {split: len(order.members) for split, order in self.orders.items()}

        def pieces(span: Span) -> Iterator[tuple[Piece, bool]]:
            slot = span.start
            for members in self.orders[span.split].stretches(span.start, span.stop):
                if held := members & admitted:
                    yield maker.piece(held), slot >= unique[span.split]
                slot += len(members)

        return self._mapper(partial(write_in_turn, self.layout), (list(pieces(span)) for span in spans))

    def _shuffled(self, maker: PieceMaker, admitted: Members, spans: list[Span]) -> Iterator[Shard]:
        import numpy as np

        # All splits are sorted together, with their slots numbered one after another.
        bases = dict(zip(self.orders, accumulate(map(len, self.orders.values()), initial=0), strict=False))
        ranges = [range(bases[split] + start, bases[split] + stop, self._size) for split, start, stop in spans]
        edges = np.array([edge for each in ranges for edge in (each.start, each.stop)], np.uint64)

        if len(spans) < len(self.spans) // _FEW:  # look up who is in them, instead of where everyone is
            held = (self.orders[split].records(range(start, stop)) for split, start, stop in spans)
            admitted = admitted & union(map(Members, held))

        def tasks() -> Iterator[shuffling.Placed]:
            copies = -(-sum(map(len, self.orders.values())) // len(self.members))
            for some in _in_portions(admitted, max(1, self._size // copies)):
                found = [(np.array(order.slots(some), np.uint64), bases[split]) for split, order in self.orders.items()]
                addresses = np.concatenate([each[0] for each, _ in found])
                slots = np.concatenate([each[1] + base for each, base in found])[
                    order := addresses.argsort(kind="stable")
                ]
                addresses = addresses[order]
                firsts, wanted = (
                    np.append(True, addresses[1:] != addresses[:-1]),
                    edges.searchsorted(slots, "right") % 2 == 1,
                )
                if wanted.any():
                    piece = maker.piece(some if wanted.all() else Members(addresses[wanted].tolist()))
                    yield shuffling.Placed(piece, addresses[wanted], slots[wanted], firsts[wanted])

        groups = shuffling.distribute(self.layout, tasks(), [start for each in ranges for start in each], self._mapper)
        fills = (
            ([groups[start] for start in each if start in groups], self.rows(span))
            for span, each in zip(spans, ranges, strict=True)
        )
        yield from self._mapper(partial(shuffling.write_shuffled, self.layout), fills)
        shuffling.delete(groups)
