"""A whole history signed anew by its own key, with one value changed and every id that follows from it."""

import copy
import json
import re
import shutil
from contextlib import suppress
from typing import NamedTuple

import cas
from cas.core import merkle
from cas.core.encoding import decode, encode, record_id
from cas.core.roster import row_id
from cas.core.signing import sign
from cas.store import user_config
from cas.store.folder import FOLDERS, ID_OF, format_head
from cas.store.segment import SegmentWriter

MISSING = object()
_HEX_ID = re.compile("[0-9a-f]{64}")
_REPEATS = re.compile(r"commit\.(objects|blobs|refs|parent|authority)|previous|head|parents|survivor|roster.rows.rows")


class Slot(NamedTuple):
    """A place in a commit, object, note or record."""

    label: str  # the same for places of one kind
    identity: bytes
    path: tuple


def at(value, path):
    for key in path:
        value = value[key]
    return value


def changed(value, path, new):
    value = copy.deepcopy(value)
    if new is MISSING:
        del at(value, path[:-1])[path[-1]]
    else:
        at(value, path[:-1])[path[-1]] = new
    return value


class History:
    """A store that one key signed, held in memory."""

    def __init__(self, path):
        self.view = view = cas.Store(path).view()
        self.path, self.key = path, user_config.load_key(view.authority.roots[-1])
        self.held = {each: ("commits", view.folder.commit(each).content) for each in view.commits}
        for file in (path / "objects").iterdir():
            self.held[bytes.fromhex(file.name)] = "objects", decode(file.read_bytes(), "")
        for blob in view.blobs:
            if (data := view.blob(blob)).startswith(b'{"salt"'):
                self.held[blob] = "blobs", json.loads(data)
        self.entries = {entry.id: entry for _, entry in view.records(view.everything())}
        self.held |= {identity: ("records", entry.record) for identity, entry in self.entries.items()}
        self.ids = {}
        for number, root in enumerate(view.roots):
            with view.segment(number).open() as segment:
                self.ids[root] = list(segment.ids(range(segment.count)))

    def slots(self, fields):
        """One of each kind, by preference the latest. `fields` tells the names of fields from the keys of tables."""
        found, seen = {}, set()

        def enter(label, identity):
            identity = self.view.last_copy(identity)
            if identity in self.held and identity not in seen:
                seen.add(identity)
                walk(label, identity, (), self.held[identity][1])

        def walk(label, identity, path, value):
            if path and not (label in found and at(self.held[found[label].identity][1], found[label].path)):
                found[label] = Slot(label, identity, path)
            if isinstance(value, dict):
                for key, each in (item for item in value.items() if item[0] != "salt"):
                    walk(f"{label}.{key if key in fields else '*'}", identity, (*path, key), each)
            elif isinstance(value, list):
                is_row = len(set(map(type, value))) > 1 or (label.endswith(".*") and set(map(type, value)) == {bytes})
                for key, each in enumerate(value):
                    walk(f"{label}.{key if is_row and key < 5 else '*'}", identity, (*path, key), each)
            elif isinstance(value, bytes) and not _REPEATS.search(label):
                enter(label, value)

        for name, ref in reversed(self.view.refs.items()):
            enter(name if name.startswith("settings") else name.partition("/")[0], ref.object)
        for identity in reversed(self.view.commits):
            enter("commit", identity)
        for identity, entry in self.entries.items():
            enter(entry.record["kind"], identity)
        return list(found.values())

    def rewrite(self, target, slot, value):
        """Write the store at `target`. Returns a function that gives a text with its ids as they are there."""
        shutil.copytree(
            self.path, target, ignore=lambda _, names: {*names} - {"secret", *FOLDERS} if "HEAD" in names else ()
        )
        (target / "staging").mkdir()
        ids, values = {}, {}

        def moved(old):
            if isinstance(old, bytes):
                return new_id(old) if old in self.held or old in self.ids else old
            if isinstance(old, str):
                return _HEX_ID.sub(lambda found: moved(bytes.fromhex(found[0])).hex(), old) if len(old) > 63 else old
            if isinstance(old, list):
                return list(map(moved, old))
            if not isinstance(old, dict):
                return old
            new = {moved(key): moved(each) for key, each in old.items()}
            if old.keys() == {"root", "count", "rows"} and new["rows"] != old["rows"]:  # a roster
                with suppress(LookupError, TypeError, ValueError):
                    new["root"] = merkle.root(list(map(row_id, values[old["rows"]]["rows"])))
            return new

        def new_id(old):
            if old not in ids:
                ids[old] = old  # so that a value which names its own holder dangles
                ids[old] = new_segment(old) if old in self.ids else new_file(old, *self.held[old])
            return ids[old]

        def new_file(old, folder, before):
            after = values[old] = moved(changed(before, slot.path, value) if old == slot.identity else before)
            if old != slot.identity and after == before:
                return old
            if folder == "records":
                return record_id(encode(after))
            write = {"commits": lambda: sign("commit", after, self.key), "blobs": lambda: json.dumps(after).encode()}
            data = write[folder]() if folder in write else encode(after)
            (target / folder / ID_OF[folder](data).hex()).write_bytes(data)
            return ID_OF[folder](data)

        def new_segment(old):
            if moved(self.ids[old]) == self.ids[old]:
                return old
            with self.view.segment(self.view.numbers[old]).open() as source, SegmentWriter(target) as writer:
                for identity in self.ids[old]:
                    if entry := self.entries.get(identity):
                        writer.copy_blob(source, entry)
                        writer.add_record(encode(values[identity]), entry.record.get("body"))
                    else:
                        writer.add_erased(identity)
                root = writer.finish()
            writer.path.rename(target / "segments" / root.hex())
            return root

        head = [*map(new_id, self.view.commits)][-1]
        (target / "HEAD").write_bytes(format_head(head))
        user_config.remember(str(target), head)
        return moved
