"""Which of a dataset's documents an add supersedes, because a file now has a corrected version of them.

To lose a distinct document is far worse than to keep two versions. Ids restart in other files, and a path may be
written anew with other rows, so a row replaces another only with the same source, path and id, and with a sign that
the file is still the same one. Whatever is in doubt is kept, and named.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cas.core import refs
from cas.core.index_keys import identity
from cas.core.records import Record
from cas.core.sets import Members, by_segment, span, union
from cas.core.wording import count
from cas.ingest.file_rows import by_file
from cas.ingest.shifts import content_of
from cas.ingest.take_in import TakenIn
from cas.rights import erased_rows
from cas.rights.giving_way import unless_removed
from cas.rights.rules import pass_on, standing_rules
from cas.store.naming import has_id, path_of
from cas.store.transaction import Transaction
from cas.store.view import View

_STEADY = 4  # a file is the same one if one in this many of its rows is unchanged
_UNIQUE = re.compile(r"(?=[0-9-]*[a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){2}", re.IGNORECASE)  # a UUID or digest
_NAMED = 3


class _Row(NamedTuple):
    at: int
    name: Hashable  # what a correction keeps: its id, else its URL; None if it has neither
    identity: int
    content: bytes
    url: str | None
    columns: int  # a hash of the metadata's keys, which differ if another column was read as the text
    in_place: bool


@dataclass
class Corrections:
    replaced: Members = field(default_factory=Members)
    doubtful: Members = field(default_factory=Members)  # kept, though a row of the add has the same id
    unnamed: Members = field(default_factory=Members)  # kept, though their file has other rows in their stead
    lost: Members = field(default_factory=Members)  # replaced, and their text was only in the file
    outdated: Members = field(default_factory=Members)  # kept, with their earlier metadata
    inherited: Members = field(default_factory=Members)  # new, and withheld since they correct removed rows
    pairs: list[tuple[int, int]] = field(default_factory=list)  # each new row with one that it replaces

    def replace(self, old: list[_Row], new: list[_Row]) -> None:
        self.replaced.update(row.at for row in old)
        self.pairs += (*((new[0].at, row.at) for row in old), *((row.at, old[0].at) for row in new[1:]))

    def notices(self, view: View) -> Iterator[str]:
        def some(members: Members, noun: str = "earlier document") -> str:
            ids = [each.hex()[:12] for each in view.ids(Members(islice(members, _NAMED)))]
            return f"{count(len(members), noun)} ({', '.join(ids)}{', ...' * (len(members) > _NAMED)})"

        if doubtful := self.doubtful - self.replaced:
            yield (
                f"kept {some(doubtful)} beside new ones with the same id, which may be other documents. If they are"
                " corrections, add this again with --replace-rows"
            )
        if self.inherited:
            yield (
                f"withheld {some(self.inherited, 'correction')}, since a takedown covers the earlier version."
                " `prov show ID` names the rule"
            )
        if self.unnamed:
            yield (
                f"kept {some(self.unnamed)} that the file no longer has: without an id, a corrected row cannot be"
                " told from a new one. `prov remove --record ID` takes one out"
            )
        if self.outdated:
            yield (
                f"kept {some(self.outdated)} unchanged, though the input gives other metadata for the same id and text."
                " To store that, add the file under a new --source, and remove the old source"
            )
        if self.lost:
            yield (
                f"the text of {some(self.lost)} was only in the file, so `verify` and exports of snapshots that need"
                " it will fail. `prov remove --record ID --erase` settles that"
            )


def _row(at: int, record: Record, *, is_file: bool) -> _Row:
    url = record.get("url")
    name = "file" if is_file and path_of(record) else ("id", str(record["row"])) if has_id(record) else url
    columns = hash(frozenset(json.loads(record.get("meta", "{}"))))
    return _Row(at, name, hash(identity(record)), content_of(record), url, columns, "place" in record)


def _rows(view: View, members: Members, *, is_file: bool = False) -> list[_Row]:
    return [_row(at, entry.record, is_file=is_file) for at, entry in view.records(members) if "row" in entry.record]


def _by_name(rows: list[_Row]) -> dict[Hashable, list[_Row]]:
    named = defaultdict(list)
    for row in rows:
        named[row.name].append(row)
    return named


def _is_single(rows: list[_Row]) -> bool:
    """Both sides of a join may have a record of one row."""
    return len({row.identity for row in rows}) == 1


def _renumbered(contents: set[bytes], gone: list[_Row], fresh: list[_Row]) -> set[bytes]:
    """Of the contents that both have, those that moved. Two people may write the same words under unrelated ids.

    So most rows must have moved, or one of the two ids must have passed to another row.
    """
    if len(contents) > 1 and 2 * len(contents) > min(len(gone), len(fresh)):
        return contents
    reused = {row.name for row in gone} & {row.name for row in fresh}
    return contents & {row.content for row in (*gone, *fresh) if row.name in reused or not isinstance(row.name, tuple)}


def _judge(found: Corrections, gone: list[_Row], now: list[_Row], taken: Members, *, force: bool) -> None:
    """Pair the rows that a file had with those that it has. The dataset has `taken` already."""
    # A row that only got another number is the same text, and no correction of the row that had that number.
    fresh = [row for row in now if force or row.at not in taken]
    contents = {row.content for row in fresh} & {row.content for row in gone}
    contents = contents if force else _renumbered(contents, gone, fresh)
    renumbered = [row for row in gone if row.content in contents]
    before = _by_name([row for row in gone if row.content not in contents])
    after = _by_name([row for row in now if row.content not in contents])
    changed = (before.keys() & after.keys()) - {None}
    unchanged = len(renumbered) + sum(row.at in taken and row.name not in changed for row in now)
    steady = unchanged * _STEADY >= unchanged + max(len(changed), 1)
    urls = Counter(row.url for row in gone) | Counter(row.url for row in now)

    def is_correction(old: _Row, new: _Row) -> bool:
        if steady or old.name == "file":
            return True
        if old.columns != new.columns or not isinstance(old.name, tuple) or old.url != new.url:
            return False
        return len(now) == 1 or bool(old.url and urls[old.url] == 1) or bool(_UNIQUE.search(old.name[1]))

    if steady or force:
        by_content = {row.content: row for row in now}
        for row in renumbered:
            found.replace([row], [by_content[row.content]])
    for name in changed:
        old, new = before[name], after[name]
        if not (fresh := [row for row in new if force or row.at not in taken]):
            continue
        if force or (_is_single(old) and _is_single(new) and is_correction(old[0], fresh[0])):
            found.replace(old, fresh)
            found.lost.update(row.at for row in old if row.in_place)
        else:
            found.doubtful.update(row.at for row in old)
    if steady and any(row.at not in taken for row in after.get(None, ())):
        found.unnamed.update(row.at for row in before.get(None, ()))


def superseded(view: View, arrived: TakenIn, dataset: str, *, force: bool = False) -> Corrections:
    """Call it before the dataset takes the documents in. With `force`, what is in doubt is replaced too."""
    found, documents = Corrections(outdated=arrived.outdated), arrived.new | arrived.known
    if not (arrived.earlier or (arrived.known and arrived.runs)):
        return found
    taken = view.members("intake", dataset)
    if not (fresh := documents if force else documents - taken):
        return found
    others, judged = taken - documents - view.erased, Members()
    for file, rows in by_file(run for run in arrived.runs if run[0] in arrived.earlier).items():
        if rows.intersect(fresh) and (gone := arrived.earlier[file] & others):
            now = _rows(view, rows, is_file=len(rows) == 1)
            _judge(found, _rows(view, gone, is_file=len(rows) == 1), now, taken, force=force)
            judged |= gone
    _judge_neighbours(view, found, arrived, others - judged, force=force, taken=taken)
    return found


def _of_removed(view: View, arrived: TakenIn, *, force: bool) -> list[tuple[int, int]]:
    """Each new row with the removed one that it corrects. That may be erased, or in another dataset."""
    if not (arrived.new and arrived.earlier and view.ref_names(refs.RULE)):
        return []
    pairs = []
    for file, rows in by_file(run for run in arrived.runs if run[0] in arrived.earlier).items():
        gone, fresh = arrived.earlier[file] - rows, rows & arrived.new
        if not (gone and fresh and (removed := view.members("store", "removed", gone))):
            continue
        named = {name: at for at, name in erased_rows.names(view, fresh).items()}
        if named.keys().isdisjoint(erased_rows.names(view, removed).values()):
            continue
        latest = {name: at for at, name in erased_rows.names(view, gone).items()}
        now = {row.at: row for row in _rows(view, rows, is_file=len(rows) == 1)}
        before = _rows(view, Members(latest.values()), is_file=len(rows) == 1)
        for name, at in latest.items():
            if at in view.erased and (row := now.get(named.get(name, -1))):  # only its name is known
                before.append(row._replace(at=at, identity=at, content=b"", url=None))
        _judge(found := Corrections(), before, list(now.values()), arrived.known, force=force)
        pairs += [(new, old) for new, old in found.pairs if new in fresh and old in removed]
    return pairs


def inherit_removals(transaction: Transaction, arrived: TakenIn, found: Corrections, *, force: bool) -> None:
    """Withhold the corrections of removed rows."""
    # A takedown that goes ahead may reach a row that is corrected here.
    unless_removed(transaction, union(arrived.earlier.values()) - arrived.known)
    if more := _of_removed(transaction, arrived, force=force):
        found.pairs = list(dict.fromkeys([*found.pairs, *more]))
    if found.pairs:
        found.inherited = pass_on(transaction, found.pairs, dict(standing_rules(transaction)))


def _judge_neighbours(
    view: View, found: Corrections, arrived: TakenIn, others: Members, *, force: bool, taken: Members
) -> None:
    """An add that repeats much may be an edited copy under another path. Its originals lie beside what it repeats."""
    documents = arrived.new | arrived.known
    if len(arrived.known) * _STEADY < len(documents):
        return
    beside = union(span(number, view.counts[number]) for number, _ in by_segment(arrived.known)) & others
    for source, rows in view.values("source", documents).items() if beside else ():
        if rows and (gone := view.found("source", source, among=beside)):
            # Other files share those segments, and their ids. Only an id that each side has once can be paired.
            before = _by_name(_rows(view, gone))
            pairs = [
                (before[name], new)
                for name, new in _by_name(_rows(view, rows if force else rows - taken)).items()
                if name and name in before
            ]
            for old, new in pairs:
                if force and _is_single(old) and _is_single(new):
                    found.replace(old, new)
                else:
                    found.doubtful.update(row.at for row in old)
