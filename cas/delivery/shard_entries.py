"""What an export's entry says of its shards: their names, slots and digests, and each document's tokens."""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping

from cas.core import refs
from cas.core.ids import ObjectId
from cas.delivery.drafts import Drafts, Span
from cas.delivery.formats import FORMATS
from cas.query.places import BLOCK, little_endian, tokens_in
from cas.store.storage import Location
from cas.store.transaction import Transaction


def _stems(drafts: Drafts) -> Iterator[tuple[Span, str]]:
    spans = [span for span in drafts.spans if span in drafts.shards]
    totals, passed = Counter(span.split for span in spans), Counter[str]()
    apart = FORMATS[drafts.layout.format].split_folders and len(drafts.orders) > 1
    for span in spans:
        stem = f"{span.split}-{passed[span.split]:05}-of-{totals[span.split]:05}"
        yield span, f"{span.split}/{stem}" if apart else stem
        passed[span.split] += 1


def _put_lengths(
    transaction: Transaction, lengths: "array[int]", gaps: list[int]
) -> list[tuple[ObjectId[refs.Lengths], int]]:
    """Store a length for each slot, with 0 in the gaps."""
    spread, taken = array("I"), 0
    for number, gap in enumerate(gaps):
        spread += lengths[taken : (taken := gap - number)]
        spread.append(0)
    spread += lengths[taken:]
    found = []
    for start in range(0, len(spread), BLOCK):
        tokens = sum(block := spread[start : start + BLOCK])
        content: refs.Lengths = {"lengths": little_endian(block).tobytes()}
        found.append((transaction.put_object(content), tokens))
    return found


def enter_shards(
    transaction: Transaction, drafts: Drafts, earlier: Mapping[Span, refs.ShardEntry]
) -> tuple[list[refs.ShardEntry], dict[str, Location]]:
    """The entries, and the files that were written, by name. A shard of an earlier export keeps its name."""
    suffix, entries, files = FORMATS[drafts.layout.format].suffix, [], dict[str, Location]()
    for span, stem in _stems(drafts):
        if (shard := drafts.shards[span]) is None:
            entries.append(earlier[span])
            continue
        stem = earlier[span]["name"].removesuffix(suffix) if earlier else stem
        slots = span.split, span.start, span.stop
        entry: refs.ShardEntry = {
            "name": stem + suffix,
            "digest": shard.digest,
            "documents": drafts.rows(span),
            "slots": slots,
        }
        if shard.beside:
            entry["beside"] = {stem + ending: digest for ending, (_, digest) in shard.beside.items()}
        if drafts.layout.encoder:
            entry["lengths"] = _put_lengths(transaction, shard.lengths, drafts.gaps(span))
        files |= {stem + suffix: shard.path} | {stem + ending: path for ending, (path, _) in shard.beside.items()}
        entries.append(entry)
    return entries, files


def count_tokens(transaction: Transaction, drafts: Drafts, shards: list[refs.ShardEntry]) -> refs.TokenCounts:
    """A document's first copy is unique, and its others are repeated."""
    import numpy as np

    total, repeated = sum(map(tokens_in, shards)), 0
    for split, order in drafts.orders.items():
        if len(order) > (unique := len(order.members)):
            for shard in (each for each in shards if each["slots"][0] == split):
                for start, (block, _) in zip(
                    range(shard["slots"][1], len(order), BLOCK), shard["lengths"], strict=False
                ):
                    lengths = np.frombuffer(transaction.object(block)["lengths"], "<u4")
                    repeats = np.array(order.unshuffled(range(start, start + len(lengths)))) >= unique
                    repeated += int(lengths[repeats].sum())
    return {"unique": total - repeated, "repeated": repeated}
