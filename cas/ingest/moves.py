"""Pointing documents that were added in place to where an add finds their bodies now.

Any place will do that holds the same bytes, since every read is checked against the record's digest.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import DamagedError, RefusedError
from cas.core.index_keys import KEY_SIZE, identity
from cas.core.sets import POSITION_BITS, Members
from cas.ingest.bodies import chunks_of
from cas.ingest.file_rows import ByFile, spans
from cas.ingest.recording import Recorded
from cas.store.places import Move, note_of, read_moves
from cas.store.segment import Entry, Segment
from cas.store.transaction import Transaction
from cas.store.view import View, read_parts

Reread = Callable[[], Sequence[Recorded]]  # stages the add's files again, in place


class _Offer(NamedTuple):
    place: Object
    file: bytes  # its key


def _in_place(view: View, members: Members) -> Iterator[tuple[int, Entry, Segment]]:
    found = read_parts(part for parts in view.parts(members, 1 << 16) for part in parts)
    return (each for each in found if "place" in each[1].record and "body" in each[1].record)


def _is_lost(segment: Segment, entry: Entry) -> bool:
    try:
        for _ in chunks_of(segment, entry):
            pass
    except DamagedError:
        return True
    except RefusedError:  # this user may not look
        return False
    return False


def _may_hold_moved(view: View, batch: Recorded) -> bool:
    """Whether a sample of a batch repeats a record that is in place, or has a body that one has lost.

    This is all that an ordinary add pays.
    """
    assert batch.staged
    root, source = batch.staged.file.root, batch.origin["source"]
    if root in view.numbers:
        return refs.PLACE / root.hex() in view.refs  # the file may be back where its records say
    if refs.SOURCE / source not in view.refs or not (hits := view.lookup(batch.sample)):
        return False
    hits = view.found("source", source, among=hits)
    same = view.lookup(keys[:KEY_SIZE] for keys in batch.sample) & hits
    alike = (of & hits for of in view.lookup_each([keys[KEY_SIZE:] for keys in batch.sample]))
    ends = Members(at for of in alike if of for at in (of.min(), of.max()))  # a common text has many holders
    return any(at in same or _is_lost(segment, entry) for at, entry, segment in _in_place(view, same | ends))


def may_have_moved(view: View, batches: Sequence[Recorded]) -> bool:
    return any(_may_hold_moved(view, batch) for batch in batches if batch.staged)


class _Search:
    def __init__(self, view: View, follows: bool) -> None:
        self._view, self._follows = view, follows  # does a repeat move even if its old place is sound?
        self._seen = Members()
        self._lost: dict[str, bool] = {}  # by old file: one read decides, since a miss may cost the whole file
        self._shared: dict[Move, Move] = {}
        self.moves: defaultdict[int, dict[int, Move]] = defaultdict(dict)  # by segment and position
        self.found: ByFile = defaultdict(Members)

    def take(self, batch: Recorded) -> None:
        assert batch.staged
        view, files = self._view, {row: file for file, rows in spans(batch) for row in rows}
        by_identity: dict[bytes, _Offer] = {}
        by_body: defaultdict[bytes, list[_Offer]] = defaultdict(list)
        with batch.staged.file.open() as staged:
            for entry in staged.entries(range(staged.count)):
                if "place" in entry.record and "body" in entry.record:
                    offer = _Offer(entry.record["place"], files.get(entry.position, b""))
                    by_identity.setdefault(identity(entry.record), offer)
                    by_body[entry.record["body"]].append(offer)
        paths = {offer.place["file"] for offer in by_identity.values()}
        held = view.lookup([batch.staged.keys()[1]]) | (view.lookup(map(view.index_keys.body, by_body)) - self._seen)
        for at, entry, segment in _in_place(view, view.found("source", batch.origin["source"], among=held)):
            if not (offers := by_body.get(entry.record["body"])):
                continue
            now, same = segment.present_place(entry), by_identity.get(identity(entry.record))
            offer, moves = same or offers[0], self.moves[at >> POSITION_BITS]
            if now == offer.place:
                moves.pop(entry.position, None)
            elif now["file"] in paths or (same and self._follows) or self._has_lost(now["file"], segment, entry):
                move = Move.between(entry.record["place"], offer.place)
                moves[entry.position] = move if move.within else self._shared.setdefault(move, move)
            else:
                continue
            self._seen.add(at)
            self.found[offer.file].add(at)

    def _has_lost(self, file: str, segment: Segment, entry: Entry) -> bool:
        if file not in self._lost:
            self._lost[file] = _is_lost(segment, entry)
        return self._lost[file]


def follow(transaction: Transaction, batches: Sequence[Recorded], reread: Reread | None) -> tuple[int, ByFile]:
    """Record the new places. Returns how many changed, and the stored records whose bodies each file holds.

    `reread` is given if the add is not in place itself. It then moves only what can no longer be read.
    """
    if not may_have_moved(transaction, batches):
        return 0, {}
    search = _Search(transaction, follows=reread is None)
    for batch in reread() if reread else batches:
        if batch.staged:
            search.take(batch)
    for number, moves in search.moves.items():
        if moves:
            file = transaction.segment(number)
            note = transaction.put_note(note_of(file.root, read_moves(file.places) | moves))
            transaction.set_ref(refs.PLACE / file.root.hex(), refs.Places(note=note))
    return sum(map(len, search.moves.values())), search.found
