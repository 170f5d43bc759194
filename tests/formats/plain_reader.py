"""A reader written from docs/format.md alone. It imports nothing of prov's, and asserts what the page states."""

import struct
import sys
import zlib
from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from math import isqrt

import cbor2
from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pyroaring import BitMap

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def digest(kind, data):
    return blake3(data, derive_key_context=f"prov 2027-01-01 {kind}").digest()


def cut(joined, size):
    return [joined[start : start + size] for start in range(0, len(joined), size)]


def root_of(leaves):
    if len(leaves) == 1:
        return leaves[0]
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return digest("tree node", root_of(leaves[:half]) + root_of(leaves[half:]))


def listed(stored):
    return [(root, position) for root, bitmap in stored for position in BitMap.deserialize(bitmap)]


def slot_of(item, items, seed):
    keys, side = struct.unpack("<8Q", blake3(b"prov shuffle %d 0" % seed).digest(64)), isqrt(items - 1) + 1
    left, right = divmod(item, side)
    for key in keys:
        x = (right ^ key) * 0xBF58476D1CE4E5B9 % 2**64
        y = (x ^ (x >> 31)) * 0x94D049BB133111EB % 2**64
        left, right = right, (left + ((y >> 32) * side >> 32)) % side
    return slot if (slot := left * side + right) < items else slot_of(slot, items, seed)


class PlainReader:
    """A record's address is its segment's root and its position."""

    def __init__(self, path):
        self.path, self.refs, self.sets, self.commits = path, {}, defaultdict(set), {}
        self.ids, self.records, self.bodies, self.brought = {}, {}, {}, {}
        self._follow(bytes.fromhex((path / "HEAD").read_text()))
        assert digest("secret", (path / "secret").read_bytes()) == next(iter(self.commits.values()))["secret"]
        assert self.ids.keys() - self.records.keys() == self.sets["store", "erased"]

    def file(self, folder, identity):
        return (self.path / folder / identity.hex()).read_bytes()

    def object(self, identity):
        data = self.file("objects", identity)
        assert digest("object", data) == identity
        return cbor2.loads(data)

    def _follow(self, identity):
        data = self.file("commits", identity)
        assert digest("commit", data) == identity
        protected, _, payload, signature = cbor2.loads(data).value
        commit, header = cbor2.loads(payload), cbor2.loads(protected)
        if "parent" in commit:
            self._follow(commit["parent"])
        keys = self.commits.get(commit.get("authority"), commit)["keys"]
        (key,) = [each for each in keys if digest("key", each["public"]) == header[4]]
        assert {"root", "root" if "keys" in commit else "eraser" if "erasure" in commit else "writer"} & {*key["roles"]}
        signed = cbor2.dumps(["Signature1", protected, b"", payload])
        Ed25519PublicKey.from_public_bytes(key["public"]).verify(signature, signed)
        self.commits[identity] = commit
        for root, count in commit.get("segments", ()):
            self._read_segment(root)
            self.brought[root] = [root, count, identity, commit["time"]]
        for change in self.object(commit["changes"])["changes"] if "changes" in commit else ():
            if "group" in change:
                self.sets[change["group"], change["name"]].update(listed(change["add"]))
                self.sets[change["group"], change["name"]].difference_update(listed(change["remove"]))
        if "erasure" in commit:
            self.sets["store", "erased"].update(listed(self.object(commit["erasure"])["set"]))
        self.refs |= {name: self.object(target) for name, target in commit.get("refs", {}).items()}

    def _read_segment(self, root):
        data = self.file("segments", root)
        length, checksum, magic = struct.unpack("<I32s8s", data[-44:])
        assert (checksum, magic) == (blake3(data[:-44]).digest(), b"provseg1")
        table = cbor2.loads(data[-44 - length : -44])
        assert table.keys() == {"count", "blocks", "groups", "ids"}
        ids = cut(data[table["ids"] :][: 32 * table["count"]], 32)
        assert root_of(ids) == root and [each[3] for each in table["groups"]] == list(map(root_of, cut(ids, 256)))
        blocks = [
            zlib.decompress(data[at : at + size], 31) if codec else zstd.decompress(data[at : at + size])
            for at, size, _, codec in table["blocks"]
        ]
        items = [item for at, size, *_ in table["groups"] for item in cbor2.loads(zstd.decompress(data[at:][:size]))]
        for position, (encoded, block, offset) in enumerate(cut(items, 3)):
            self.ids[root, position] = ids[position]
            if encoded is not None:
                assert digest("record", encoded) == ids[position]
                record = self.records[root, position] = cbor2.loads(encoded)
                if block >= 0:
                    body = self.bodies[root, position] = blocks[block][offset:][: record["size"]]
                    assert blake3(body).digest() == record["body"]

    def _layer(self, identity):
        data = self.file("tries", identity)
        table = data[-1 - (44 << data[-1]) :]
        assert digest("trie layer", table) == identity
        for (start, _, _), (end, keys, checksum) in pairwise([(0, 0, b""), *struct.iter_unpack("<QI32s", table[:-1])]):
            block = data[start:end]
            assert blake3(block).digest() == checksum
            counts = struct.unpack(f"<{keys}q", block and zstd.decompress(block[16 * keys :]))
            yield from zip(cut(block[: 16 * keys], 16), counts, strict=True)

    def trie_keys(self, trie):
        depth, sums = trie["depth"], Counter()
        if "layers" in trie:
            for layer in self.object(trie["layers"])["layers"]:
                sums.update(dict(self._layer(layer)))
            keys, groups = sorted(+sums), self.object(trie["layers"])["groups"]
        else:
            data, size = self.file("tries", trie["root"]), 32 << max(depth - 8, 0)
            keys, groups = cut(data[:-size], 16), data[-size:]
        buckets = [b"".join(key for key in keys if int.from_bytes(key) >> 128 - depth == n) for n in range(1 << depth)]
        assert root_of([digest("trie bucket", each) for each in buckets]) == trie["root"] == root_of(cut(groups, 32))
        assert not -sums
        return set(keys)

    def roster_root(self, snapshot):
        members, covered = (set(listed(self.object(snapshot["sets"])[name])) for name in ("members", "covered"))
        rows = []
        for root, count, *_ in self.object(snapshot["roster"]["rows"])["rows"]:
            marks = bytes(((root, at) in covered) + ((root, at) in members) for at in range(count))
            rows.append([*self.brought[root], root_of([digest("roster marks", each) for each in cut(marks, 256)])])
        return root_of([digest("roster row", cbor2.dumps(row)) for row in rows])

    def token_ranges(self, export, shard):
        """The id, first token and end of each document in a shard."""
        split, start, stop = shard["slots"]
        order = self.object(export["orders"][split])
        items = [at for stored, times in order["layers"] for at in listed(stored) * times]
        slots = {
            n if order["seed"] is None else slot_of(n, len(items), order["seed"]): at for n, at in enumerate(items)
        }
        joined = b"".join(self.object(block)["lengths"] for block, _ in shard["lengths"])
        ranges = pairwise(accumulate(struct.unpack(f"<{stop - start}I", joined), initial=0))
        return [[self.ids[slots[slot]].hex(), a, b] for slot, (a, b) in enumerate(ranges, start) if a < b]
