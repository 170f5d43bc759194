"""Writing a pack again without some records. Blocks and groups that hold none of them are copied as they are."""

from collections.abc import Iterable

from cas.core.errors import DamagedError
from cas.store.segment import GROUP, NOWHERE, Segment, SegmentFile, SegmentWriter
from cas.store.storage import Location


def _blocks_by_position(source: Segment) -> list[int]:
    """Empty for a damaged pack, whose bytes must not be copied unread and get a new checksum."""
    try:
        source.check_bytes()
    except DamagedError:
        return []
    blocks = [block for block, _ in source.places()]
    return blocks if set(map(type, blocks)) == {int} else []


def copy_segment(file: SegmentFile, folder: Location, erased: Iterable[int] = (), *, bodies: bool = True) -> Location:
    """Write a segment with the same root, but with only the ids of `erased`, and no blob that only they name."""
    gone = set(erased)
    with file.open() as source, SegmentWriter(folder) as writer:
        blocks = _blocks_by_position(source) if bodies and len(gone) < source.count else []
        spoilt = {blocks[position] for position in gone if blocks} - {NOWHERE[0]}
        kept = set(blocks) - spoilt - {NOWHERE[0]}
        writer.copy_blocks(source, kept)
        for group, start in enumerate(range(0, source.count, GROUP)):
            positions = range(start, min(start + GROUP, source.count))
            if blocks and gone.isdisjoint(positions) and spoilt.isdisjoint(blocks[start : start + GROUP]):
                writer.copy_group(source, group)
                continue
            entries = source.entries(position for position in positions if position not in gone)
            for position, identity in zip(positions, source.group_ids(group), strict=True):
                if position in gone:
                    writer.add_erased(identity)
                elif (entry := next(entries)).place[0] in kept:
                    writer.add_placed(entry)
                else:
                    if bodies:
                        writer.copy_blob(source, entry)
                    writer.add_record(entry.data, entry.record.get("body"))
        writer.finish(source.group_roots)
    return writer.path
