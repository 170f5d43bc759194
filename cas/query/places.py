"""Where documents lie in an export: in which shard and, in a file of tokens, in which range. It is all arithmetic.

    places = Places(view, export_id)
    places.within(shard, 1000, 2000)     # the documents that these tokens of a shard's file belong to
    places.documents(shard)              # all of them in turn, so that item N is sequence N of Megatron's index
    places.of(members)                   # where these records lie
    token_ranges(view, members)          # the same over every export, as `find` and `remove` print it

Records that were erased after the export keep their places.
"""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple, TypedDict

from cas.core import refs
from cas.core.deliveries import BLOCK as BLOCK
from cas.core.errors import DamagedError
from cas.core.ids import ObjectId
from cas.core.sets import Members
from cas.snapshots.order import TRAIN, Order
from cas.store.graph import ranked
from cas.store.view import View

_AT_ONCE = 1 << 20


class Place(NamedTuple):
    at: int  # the record's address
    file: str  # the shard's name
    start: int  # in tokens
    end: int


class TokenRange(TypedDict):
    file: str
    start: int
    end: int
    export: str


def little_endian(lengths: "array[int]") -> "array[int]":
    """To or from the stored byte order, in place."""
    if sys.byteorder == "big":
        lengths.byteswap()
    return lengths


def tokens_in(shard: refs.ShardEntry) -> int:
    return sum(tokens for _, tokens in shard.get("lengths", ()))


class Places:
    """`shards` are the entry's, by name. Those of format 1 are given the slots that their sets imply."""

    def __init__(self, view: View, export: str) -> None:
        self._view, self.export, self.entry = view, export, view[refs.EXPORT / export]
        self.shards: dict[str, refs.ShardEntry] = {}
        start = 0
        for shard in self.entry["shards"]:
            self.shards[shard["name"]] = {"slots": (TRAIN, start, start := start + shard["documents"]), **shard}
            self.shards[shard["name"]].pop("set", None)
        self._starts = lru_cache(maxsize=4)(self._block_starts)

    @cached_property
    def stored(self) -> dict[str, refs.Order]:
        return self._stored(self._view.object)

    def _stored(self, read: Callable[[ObjectId[refs.Order]], refs.Order]) -> dict[str, refs.Order]:
        if "orders" not in self.entry:
            return {TRAIN: {"seed": None, "layers": [(shard["set"], 1) for shard in self.entry["shards"]]}}
        names = sorted(self.entry["orders"], key=lambda name: (name != TRAIN, name))
        return {name: read(self.entry["orders"][name]) for name in names}

    @cached_property
    def orders(self) -> dict[str, Order]:
        orders = {split: Order(self._view, stored) for split, stored in self._stored(self._view.outline).items()}
        if any(stop > len(orders[split]) for split, _, stop in (each["slots"] for each in self.shards.values())):
            raise self._malformed("a shard has slots that its order lacks")
        return orders

    def _malformed(self, fault: str) -> DamagedError:
        return DamagedError(f"export/{self.export} is malformed: {fault}; tell its signer")

    def lengths(self, name: str, block: int) -> "array[int]":
        """The tokens in each slot of a block of a shard; 0 where a document was withheld."""
        (_, start, stop), (stored, tokens) = self.shards[name]["slots"], self.shards[name]["lengths"][block]
        lengths = little_endian(array("I", self._view.folder.object(stored)["lengths"]))
        if (len(lengths), sum(lengths)) != (min(BLOCK, stop - start - block * BLOCK), tokens):
            raise self._malformed(f"the lengths of {name[:60]} do not add up")
        return lengths

    def _block_starts(self, name: str, block: int) -> list[int]:
        """The first token of each slot in a block of a shard, and then the block's end."""
        blocks = self.shards[name]["lengths"]
        return list(accumulate(self.lengths(name, block), initial=sum(tokens for _, tokens in blocks[:block])))

    def within(self, name: str, start: int, end: int) -> Iterator[Place]:
        """The documents that have any token from `start` up to `end`, in order, each with its whole range."""
        (split, first, _), passed = self.shards[name]["slots"], 0
        for block, (_, tokens) in enumerate(self.shards[name]["lengths"]):
            if max(start, passed) < min(end, passed + tokens):
                starts = self._starts(name, block)
                touched = range(max(bisect_right(starts, start) - 1, 0), min(bisect_left(starts, end), len(starts) - 1))
                held = [each for each in touched if starts[each] < starts[each + 1]]
                addresses = self.orders[split].records([first + block * BLOCK + each for each in held])
                for at, each in zip(addresses, held, strict=True):
                    yield Place(at, name, starts[each], starts[each + 1])
            passed += tokens

    def documents(self, name: str) -> Iterator[Place]:
        return self.within(name, 0, tokens_in(self.shards[name]))

    def at(self, name: str, offset: int) -> Place:
        """The document at an offset in a shard's slots."""
        (split, first, _), starts = self.shards[name]["slots"], self._starts(name, offset // BLOCK)
        return Place(
            self.orders[split].records([first + offset])[0], name, *starts[offset % BLOCK : offset % BLOCK + 2]
        )

    def offsets(self, members: Members) -> Iterator[tuple[int, str, int]]:
        """Each place of these records, as the address, the shard's name and the offset in its slots."""
        members = self._view.members("export", self.export, members)
        for split, order in self.orders.items() if members and self.shards else ():
            spans = sorted(
                (*each["slots"][1:], name) for name, each in self.shards.items() if each["slots"][0] == split
            )
            bounds = [first for first, _, _ in spans]
            for start in range(0, len(members), _AT_ONCE):
                addresses, slots = order.slots(ranked(members, start, start + _AT_ONCE))
                for slot, at in sorted(zip(slots, addresses, strict=True)):
                    first, stop, name = spans[bisect_right(bounds, slot) - 1] if spans else (0, 0, "")
                    if not first <= slot < stop:
                        raise self._malformed("no shard has the slot of one of its documents")
                    yield at, name, slot - first

    def holding(self, members: Members) -> dict[str, Members]:
        """The shards that hold any of these records, with those that each holds."""
        found: dict[str, list[int]] = {name: [] for name in self.shards}
        for at, name, _ in self.offsets(members):
            found[name].append(at)
        return {name: Members(held) for name, held in found.items() if held}

    def of(self, members: Members) -> Iterator[Place]:
        """Each range of tokens that these records have; none unless the export is of tokens."""
        for at, name, offset in self.offsets(members) if "tokenizer" in self.entry and self.shards else ():
            starts = self._starts(name, offset // BLOCK)
            yield Place(at, name, starts[offset % BLOCK], starts[offset % BLOCK + 1])


def replacements(view: View) -> dict[str, str]:
    """For each export whose folder was refreshed since, the latest refresh there. That of a copy does not count."""
    entries, firsts = dict(view.refs_of(refs.EXPORT)), dict[str, str]()
    for name, entry in entries.items():  # oldest first
        if "replaces" in entry:
            firsts[name] = firsts.setdefault(entry["replaces"], entry["replaces"])
    keys = {
        name: (first, view.note(entries[name]["note"]).get("folder"))
        for name, first in firsts.items()
        if name in entries
    }
    latest = {key: name for name, key in keys.items()}
    return {name: latest[key] for name, key in keys.items() if latest[key] != name}


def token_ranges(view: View, members: Members) -> list[TokenRange]:
    """Where these records lie in token files. An export that was refreshed counts as its files are now."""
    replaced, found = replacements(view), list[TokenRange]()
    for name, entry in view.refs_of(refs.EXPORT):
        if "tokenizer" in entry and name not in replaced:
            folder = view.note(entry["note"]).get("folder")
            for _, file, start, end in Places(view, name).of(members):
                found.append(
                    {"file": f"{folder}/{file}" if folder else file, "start": start, "end": end, "export": name}
                )
    return found
