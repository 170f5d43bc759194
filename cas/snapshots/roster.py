"""A snapshot's roster: a Merkle tree with a row for each segment, which marks its members and covered records."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Any

from pyroaring import BitMap

from cas.core import merkle, refs
from cas.core.encoding import Object
from cas.core.errors import DamagedError
from cas.core.roster import COVERED, MARKS_PER_GROUP, MEMBER, OUTSIDE, mark_groups, marks_id, row_id
from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, by_segment, pack_set, span, union
from cas.parallel.pool import Jobs, mapper_for
from cas.store.transaction import Transaction
from cas.store.view import View

_Marks = tuple[int, BitMap, BitMap]  # a segment's length, members and covered records
_SEGMENTS_PER_TASK = 32
_ROWS_PER_PAGE = 64


def _marks(segment: _Marks) -> list[bytes]:
    count, members, covered = segment
    return mark_groups(
        count, {MEMBER: members, COVERED: covered - members, OUTSIDE: (covered | members).flip(0, count)}
    )


def _in_segment(view: View, number: int, members: Members, covered: Members) -> _Marks:
    whole = span(number, view.counts[number])
    inside, others = (dict(by_segment(whole & each)).get(number, BitMap()) for each in (members, covered))
    return len(whole), inside, others


def _roots(segments: list[_Marks]) -> list[bytes]:
    return [merkle.root(marks_id.each(_marks(segment))) for segment in segments]


class Rows:
    """The rows for one set of members after another. Only those of segments that differ are made again."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._members, self._covered = jobs, Members(), Members()
        self.rows: dict[int, list[Any]] = {}  # by segment

    def start_from(self, view: View, content: refs.SnapshotContent, members: Members, covered: Members) -> None:
        self._members, self._covered = members, covered
        self.rows = {view.numbers[row[0]]: row for row in view.object(content["roster"]["rows"])["rows"]}

    def update(self, view: View, members: Members, covered: Members) -> None:
        numbers = [number for number, _ in by_segment((members ^ self._members) | (covered ^ self._covered))]
        segments = {number: _in_segment(view, number, members, covered) for number in numbers}
        wanted = [number for number in numbers if segments[number][2]]
        tasks = [
            [segments[number] for number in wanted[start : start + _SEGMENTS_PER_TASK]]
            for start in range(0, len(wanted), _SEGMENTS_PER_TASK)
        ]
        roots = [root for some in mapper_for(self._jobs if len(tasks) > 1 else 1)(_roots, tasks) for root in some]
        rows, times = {number: row for number, row in self.rows.items() if number not in segments}, {}
        for number, marks in zip(wanted, roots, strict=True):
            commit = view.commit_of(number << POSITION_BITS)
            if commit not in times:
                times[commit] = view.folder.commit(commit).content["time"]
            rows[number] = [view.roots[number], view.counts[number], commit, times[commit], marks]
        self.rows, self._members, self._covered = rows, members, covered

    def pages(self, view: View, numbers: list[int]) -> Iterator[refs.RosterPage]:
        """The two sets again, for each 64 of these segments if there are more, so that a proof reads only its own."""
        for start in range(0, len(numbers) if len(numbers) > _ROWS_PER_PAGE else 0, _ROWS_PER_PAGE):
            within = union(span(number, view.counts[number]) for number in numbers[start : start + _ROWS_PER_PAGE])
            members, covered = (pack_set(within & of, view.roots) for of in (self._members, self._covered))
            yield {"members": members, "covered": covered}

    def put(self, transaction: Transaction) -> refs.RosterShape:
        """The `roster` field of a new snapshot."""
        rows = [self.rows[number] for number in sorted(self.rows)]
        root = merkle.root(list(map(row_id, rows)))
        pages = list(map(transaction.put_object, self.pages(transaction, sorted(self.rows))))
        stored: refs.RosterRows = {"rows": rows, "pages": pages} if pages else {"rows": rows}
        return {"root": root, "count": len(rows), "rows": transaction.put_object(stored)}


def _sets(view: View, page: Mapping[str, Any]) -> tuple[Members, Members]:
    return view.unpack(page["members"]), view.unpack(page["covered"])


def check_roster(view: View, content: refs.SnapshotContent, expected: Rows) -> None:
    """Check the roster against the snapshot's sets and the segments' commits, since proofs take both from it."""
    roster, rows = content["roster"], view.object(content["roster"]["rows"])["rows"]
    pages, brought = view.object(roster["rows"]).get("pages"), set()
    wanted = expected.pages(view, [view.numbers[row[0]] for row in rows]) if pages is not None else ()
    for identity in {row[2] for row in rows}:
        commit = view.folder.commit(identity).content
        brought |= {(root, count, identity, commit["time"]) for root, count in commit.get("segments", ())}
    if (
        {view.numbers[row[0]]: row[4] for row in rows} != {number: row[4] for number, row in expected.rows.items()}
        or list(map(partial(_sets, view), map(view.object, pages or ()))) != list(map(partial(_sets, view), wanted))
        or len({row[0] for row in rows}) != len(rows)
        or not brought.issuperset(tuple(row[:4]) for row in rows)
        or (merkle.root(list(map(row_id, rows))), len(rows)) != (roster["root"], roster["count"])
    ):
        raise DamagedError(f"the roster of the snapshot {content['name']} does not match its records")


class Roster:
    def __init__(self, view: View, content: refs.SnapshotContent) -> None:
        self.view, stored = view, view.object(content["roster"]["rows"])
        self._rows: list[list[Any]] = stored["rows"]
        self._places = {row[0]: index for index, row in enumerate(self._rows)}
        pages = -(-len(self._rows) // _ROWS_PER_PAGE)
        self._pages = stored.get("pages") or [content["sets"]] * pages
        if len(self._pages) != pages:
            raise DamagedError(f"the roster of the snapshot {content['name']} has the wrong pages: tell its signer")
        self._page = cache(lambda identity: _sets(view, view.object(identity)))

    @cached_property
    def _row_ids(self) -> list[bytes]:
        return list(map(row_id, self._rows))

    def _sets_near(self, records: Members) -> list[tuple[Members, Members]]:
        places = (self._places.get(self.view.roots[number]) for number, _ in by_segment(records))
        return list(map(self._page, {self._pages[place // _ROWS_PER_PAGE] for place in places if place is not None}))

    def members(self, among: Members) -> Members:
        return union(among & members for members, _ in self._sets_near(among))

    def covered(self, among: Members) -> Members:
        return union(among & covered for _, covered in self._sets_near(among))

    def inclusion(self, at: int) -> Object:
        """The hashes that lead from a covered record to the roster's root."""
        number, position = at >> POSITION_BITS, at & POSITION_MASK
        index = self._places[self.view.roots[number]]
        groups = _marks(_in_segment(self.view, number, *self._sets_near(Members([at]))[0]))
        group = position // MARKS_PER_GROUP
        with self.view.segment(number).open() as segment:
            path = segment.inclusion_path(position)
        return {
            "position": position,
            "path": path,
            "marks": groups[group],
            "marks_path": merkle.prove_inclusion(list(map(marks_id, groups)), group),
            "row": self._rows[index],
            "index": index,
            "row_path": merkle.prove_inclusion(self._row_ids, index),
        }
