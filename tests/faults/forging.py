"""Hostile values, and stores in which a stranger has signed them with a key of their own."""

import copy
import os

import cbor2
from pyroaring import BitMap

import cas
from cas.core.encoding import encode
from cas.core.signing import sign
from cas.store import user_config
from cas.store.folder import ID_OF, format_head
from cas.store.segment import SegmentWriter

HOSTILE = [
    *(None, True, -1, 0, 40, 2**31, 2**63, 2**200, -(2**63), 1.5, float("nan")),
    *("", "../../escaped", "\x1b]0;title\x07", "{{7*7}}<script>", "x" * 5000),
    *(b"", bytes(32), b"\x3a\x30\0\0\xff\xff\xff\xff", BitMap(range(1 << 20)).serialize()),
    *([], [[]], [None] * 3, {}, {1: 2}, {"a": {}}, cbor2.CBORTag(35, "(a*)*b"), cbor2.CBORTag(4, [2**62, 1])),
]


def _slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


def spoiled(value, chooser, hostile=HOSTILE):
    """A copy with one value, at any depth, left out or replaced."""
    whole = [copy.deepcopy(value)]
    holder, key = chooser.choice(list(_slots(whole)))
    if holder is not whole and chooser.random() < 0.15:
        del holder[key]
    else:
        holder[key] = chooser.choice(hostile)
    return whole[0]


def mutated(data, chooser):
    if b"\xa0" <= data[:1] <= b"\xb9" and chooser.random() < 0.6:
        return cbor2.dumps(spoiled(cbor2.loads(data), chooser), canonical=True)
    changed = bytearray(data)
    for _ in range(chooser.randint(1, 3)):
        at, source = chooser.randrange(len(changed) + 1), chooser.randrange(len(data))
        piece = chooser.choice([b"", chooser.randbytes(1), data[source : source + 9] * chooser.choice([1, 200])])
        changed[at : at + chooser.randint(0, 2)] = piece
    return bytes(changed)


class Forger:
    """Appends whatever commit it is told to, around the product's own checks."""

    def __init__(self, path):
        self.view, self.path = cas.Store(path).view(), path
        self.key = user_config.load_key(self.view.authority.roots[-1])
        self.brought = {}

    def put(self, folder, data):
        identity = ID_OF[folder](data)
        (self.path / folder / identity.hex()).write_bytes(data)
        self.brought.setdefault(folder, []).append(identity)
        return identity

    def put_object(self, value):
        return self.put("objects", encode(value))

    def with_record(self, record, body=None):
        """The fields of a commit that adds one record to the main dataset."""
        with SegmentWriter(self.path / "staging") as writer:
            writer.add_record(encode(record), body and writer.add_blob(body))
            root = writer.finish()
        os.replace(writer.path, self.path / "segments" / root.hex())
        change = {"group": "dataset", "name": "main", "add": [[root, BitMap([0]).serialize()]], "remove": []}
        return {"segments": [[root, 1]], "changes": self.put_object({"changes": [change]})}

    def signed(self, **fields):
        content = {"operation": "add", "time": 1, "parent": self.view.head, "authority": self.view.authority.commit}
        return sign("commit", {**content, **self.brought, **fields}, self.key)

    def commit(self, **fields):
        data = self.signed(**fields)
        (self.path / "HEAD").write_bytes(format_head(self.put("commits", data)))
        self.brought = {}
