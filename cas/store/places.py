"""Where bodies that were added in place lie now. Records never change, so each segment has a note of the new places."""

import json
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple

from cas.core.encoding import MALFORMED, Object
from cas.core.errors import DamagedError
from cas.core.refs import PlacesNote
from cas.core.schema import check
from cas.core.sets import runs_in

_WITHIN = ("at", "start")  # the fields of a place that differ from one row of a file to the next


class Move(NamedTuple):
    file: str  # the place's other fields, as JSON
    within: tuple[Any, ...] | None  # None if the body lies where it did in the file, as after a plain move

    @classmethod
    def between(cls, recorded: Object, now: Object) -> "Move":
        within = tuple(map(now.get, _WITHIN))
        file = json.dumps({key: value for key, value in now.items() if key not in _WITHIN}, sort_keys=True)
        return cls(file, None if within == tuple(map(recorded.get, _WITHIN)) else within)

    def applied(self, recorded: Object) -> Object:
        within = zip(_WITHIN, self.within or map(recorded.get, _WITHIN), strict=True)
        place: Object = json.loads(self.file)
        return place | {key: value for key, value in within if value is not None}


def _moves(note: Object) -> Iterator[tuple[int, Move]]:
    check(note, PlacesNote)
    for group in note["places"]:
        file = json.dumps(group["place"], sort_keys=True)
        if sum(size for _, size in group["positions"]) > 1 << 16:
            raise ValueError("not a place")
        positions = (at for first, size in group["positions"] for at in range(first, first + size))
        moves = (Move(file, tuple(each)) for each in group["within"]) if "within" in group else repeat(Move(file, None))
        yield from zip(positions, moves, strict=False)


def read_moves(note: bytes) -> dict[int, Move]:
    """A segment's moves, by position."""
    try:
        return dict(_moves(json.loads(note))) if note else {}
    except MALFORMED as error:
        raise DamagedError("the note of where an input has moved is missing or damaged: run `prov verify`") from error


def note_of(root: bytes, moves: Mapping[int, Move]) -> Object:
    groups: dict[tuple[str, bool], list[int]] = {}
    for position, move in sorted(moves.items()):
        groups.setdefault((move.file, move.within is not None), []).append(position)
    places = [
        {"place": json.loads(file), "positions": list(runs_in(positions))}
        | ({"within": [moves[position].within for position in positions]} if shifted else {})
        for (file, shifted), positions in groups.items()
    ]
    return {"places": places, "segment": root.hex()}
