"""Keyed digests of erased documents, by which `add` knows them when their input comes again, changed or not.

A rule's own values do not name all that it destroyed, such as near copies and earlier rows. The digests count only
while a rule withholds the erased record, so a `restore` lets the document in again.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from cas.core import refs
from cas.core.index_keys import KEY_SIZE, SUBJECT_SIZE, split_keys
from cas.core.records import Record
from cas.core.sets import POSITION_MASK, Members, address, by_segment, lift, union
from cas.rights.reach import BY_ORIGIN, is_distinctive
from cas.store import documents
from cas.store.naming import has_id
from cas.store.shares import in_shares, look_up
from cas.store.view import View

_Row = tuple[bytes, bytes, bytes]  # the keys of a body, of a content and of a name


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


def _keys(view: View, members: Members) -> refs.ErasedRowKeys:
    found: refs.ErasedRowKeys = []
    for number, of in by_segment(members):
        positions, keys = array("H"), bytearray()
        for at, entry in view.records(lift(number, of)):
            if "body" in (record := entry.record):
                positions.append(at & POSITION_MASK)
                keys += view.index_keys.body(record["body"]) + _content_key(view, record) + name_key(view, record)
        found.append((view.roots[number], positions.tobytes(), bytes(keys)))
    return found


def keys_for(view: View, erasing: Members) -> refs.ErasedRowKeys:
    """What to keep of records that are about to be erased. Another source or grant may lawfully bring a text again."""
    rules = view.sets("doomed", erasing)
    doomed = union(of & erasing for name, of in rules if not _is_by_origin(view.ref(refs.RULE / name)))
    return [row for share in in_shares(documents.among(view, doomed), partial(_keys, view)) for row in share]


def _is_by_origin(rule: refs.Rule | None) -> bool:
    return rule is not None and rule["kind"] in BY_ORIGIN


def _stored(view: View) -> refs.ErasedRowKeys:
    return [row for _, log in view.refs_of(refs.ERASED) if "rows" in log for row in view.object(log["rows"])["rows"]]


def _rows(view: View, stored: refs.ErasedRowKeys, among: Members) -> Iterator[tuple[int, _Row]]:
    wanted = dict(by_segment(among))
    for root, positions, joined in stored:
        if of := wanted.get(number := view.numbers[root]):
            keys = iter(split_keys(joined))
            rows = zip(array("H", positions), zip(keys, keys, keys, strict=False), strict=False)
            yield from ((address(number, position), row) for position, row in rows if position in of)


def returned(view: View, new: Members) -> list[tuple[int, int]]:
    """Each of the new records that is an erased document which a rule still withholds, with the erased record."""
    if not (new and (stored := _stored(view))):
        return []
    bodies = b"".join(array("Q", keys)[::3].tobytes() for _, _, keys in stored)
    if not (alike := documents.originals(view, look_up(view, bodies, Members()) & new)):
        return []
    contents = defaultdict(list)
    for at, entry in view.records(alike):
        contents[_content_key(view, entry.record)].append(at)
    erased = _rows(view, stored, view.members("store", "removed", view.erased))
    return [(at, old) for old, (_, content, _) in erased for at in contents.get(content, ())]


def names(view: View, members: Members) -> dict[int, bytes]:
    """The `name_key` of each of these rows that has a name, erased or not."""
    found = {at: name_key(view, entry.record) for at, entry in view.records(members)}
    if erased := members & view.erased:
        found |= {at: name for at, (_, _, name) in _rows(view, _stored(view), erased)}
    return {at: name for at, name in sorted(found.items()) if any(name)}
