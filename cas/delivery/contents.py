"""What an export holds, for the files that describe it."""

from typing import NamedTuple

from cas.core import refs
from cas.core.encoding import blob_id
from cas.core.sets import Members
from cas.delivery.drafts import Drafts
from cas.delivery.formats import Layout
from cas.delivery.rows import Piece
from cas.snapshots.snapshot import Snapshot
from cas.store.view import View

_NOTABLE = 0.01  # a rarer language may well be the detector's mistake


class Split(NamedTuple):
    documents: int
    rows: int  # with repeats


class Contents(NamedTuple):
    frozen: Snapshot
    entry: refs.Export
    layout: Layout
    members: Members
    whole: Piece
    splits: dict[str, Split]  # those that hold any document
    languages: list[str]  # commonest first

    @classmethod
    def of(cls, view: View, drafts: Drafts, entry: refs.Export, members: Members) -> "Contents":
        splits = {
            name: Split(len(order.members & members), rows)
            for name, order in drafts.orders.items()
            if (rows := order.copies(members))
        }
        found = drafts.frozen.within(view).values("language")
        counts = sorted((-len(of & members), code) for code, of in found.items())
        languages = [
            code
            for count, code in counts
            if -count >= _NOTABLE * len(members) and code not in ("und", "zxx", "unknown")
        ]
        return cls(drafts.frozen, entry, drafts.layout, members, drafts.whole, splits, languages)

    @property
    def digest(self) -> str:
        return blob_id(b"".join(shard["digest"] for shard in self.entry["shards"])).hex()
