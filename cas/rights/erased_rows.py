"""Keyed digests of erased documents, by which `add` knows them when their input comes again, changed or not.

A rule's own values do not name all that it destroyed, such as near copies and earlier rows. The digests count only
while a rule withholds the erased record, so a `restore` lets the document in again.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from cas.core import refs
from cas.core.index_keys import KEY_SIZE, SUBJECT_SIZE, split_keys
from cas.core.records import Record
from cas.core.sets import Members, address, by_segment, lift
from cas.rights.reach import BY_ORIGIN, is_distinctive
from cas.rights.selectors import hits
from cas.store import documents
from cas.store.naming import has_id
from cas.store.shares import in_shares, look_up
from cas.store.view import View

Table = Literal["rows", "names"]  # the keys of each body and content; those of each name


def _subject(record: Record) -> bytes:
    return record.get("subject", b"")[:SUBJECT_SIZE]


def name_key(view: View, record: Record) -> bytes:
    """Of what a correction keeps: the row's id, else its URL, and its subject. Zeros if it has neither."""
    name = record["row"] if "row" in record and has_id(record) else record.get("url")
    return bytes(KEY_SIZE) if name is None else view.index_keys.key("row name", f"{name} {_subject(record).hex()}")


def _content_key(view: View, record: Record) -> bytes:
    """A common text, such as "Yes", is the same document only if all else that the row says is the same too."""
    said: list[object] = [record.get("body"), record.get("url"), _subject(record)]
    if not is_distinctive(record):
        row = record["row"] if "row" in record and has_id(record) else record.get("meta")
        said += (row, record.get("time"), view.object(record["origin"]).get("source"))
    return view.index_keys.key("row content", ascii(said))


def _row_keys(view: View, record: Record) -> bytes:
    return view.index_keys.body(record.get("body", b"")) + _content_key(view, record)


def _table(view: View, members: Members, keys_of: Callable[[View, Record], bytes]) -> refs.KeyRows:
    def rows(some: Members) -> refs.KeyRows:
        found = refs.KeyRows()
        for number, positions in by_segment(some):
            keys = [keys_of(view, entry.record) for _, entry in view.records(lift(number, positions))]
            found.append((view.roots[number], array("H", list(positions)).tobytes(), b"".join(keys)))
        return found

    return [row for share in in_shares(members, rows) for row in share]


def tables_for(view: View, erasing: Members, selectors: Mapping[str, refs.Selector]) -> dict[Table, refs.KeyRows]:
    """What to keep of records that these rules are about to erase.

    Another source or grant may lawfully bring a text again, and a rule knows its own hits, unless only by their ids.
    """
    doomed, named = Members(), Members()
    for name, selector in selectors.items():
        if selector["kind"] not in BY_ORIGIN and (of := view.members("doomed", name, erasing)):
            doomed |= (of := documents.without_evidence(view, of))
            named |= Members() if selector["kind"] == "record" else hits(view, selector, of)
    return {"rows": _table(view, doomed - named, _row_keys), "names": _table(view, doomed, name_key)}


def _stored(view: View, table: Table) -> refs.KeyRows:
    logs = (log for _, log in view.refs_of(refs.ERASED))
    return [row for log in logs if table in log for row in view.object(log[table])["keys"]]


def _last_keys(view: View, stored: refs.KeyRows, among: Members, each: int) -> Iterator[tuple[int, bytes]]:
    """For these records, the last of the keys that `each` has."""
    wanted = dict(by_segment(among))
    for root, positions, keys in stored:
        if of := wanted.get(number := view.numbers[root]):
            pairs = zip(array("H", positions), split_keys(keys)[each - 1 :: each], strict=False)
            yield from ((address(number, position), key) for position, key in pairs if position in of)


def returned(view: View, new: Members) -> list[tuple[int, int]]:
    """Each of the new records that is an erased document which a rule still withholds, with the erased record."""
    if not (new and (stored := _stored(view, "rows"))):
        return []
    bodies = b"".join(array("Q", keys)[::2].tobytes() for _, _, keys in stored)
    if not (alike := documents.originals(view, look_up(view, bodies, Members()) & new)):
        return []
    contents = defaultdict(list)
    for at, entry in view.records(alike):
        contents[_content_key(view, entry.record)].append(at)
    erased = _last_keys(view, stored, view.members("store", "removed", view.erased), 2)
    return [(at, old) for old, content in erased for at in contents.get(content, ())]


def names(view: View, members: Members) -> dict[int, bytes]:
    """The `name_key` of each of these rows that has a name, erased or not."""
    found = {at: name_key(view, entry.record) for at, entry in view.records(members)}
    if erased := members & view.erased:
        found.update(_last_keys(view, _stored(view, "names"), erased, 1))
    return {at: name for at, name in sorted(found.items()) if any(name)}
