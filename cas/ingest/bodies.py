"""Reading a record's body, from its pack or from the file that it was added in place from."""

from collections.abc import Iterator
from functools import partial

from blake3 import blake3

from cas.core.encoding import blob_id
from cas.core.errors import DamagedError, InputError
from cas.store.segment import CHUNK, MAX_BLOCK, Entry, Segment

_LARGEST_READ_WHOLE = MAX_BLOCK // 4


def _changed(segment: Segment, entry: Entry, why: object = "has changed") -> DamagedError:
    return DamagedError(
        f"{segment.present_place(entry)['file']} {why} since record {entry.id.hex()[:12]} was added in place from it:"
        " add the file again to the same --source from where it is now, or restore it, or erase the record"
    )


def body_of(segment: Segment, entry: Entry) -> bytes:
    """A checked body; empty if the record has none."""
    if "place" not in entry.record:
        return segment.body(entry) if "body" in entry.record else b""
    if "body" not in entry.record:
        return b""

    from cas.ingest.readers.in_place import read_body  # the readers would add 13 ms to every export

    try:
        body = read_body(segment.place_of(entry))
    except (OSError, InputError) as error:
        raise _changed(segment, entry, f"has changed or gone ({error})") from error
    if blob_id(body) != entry.record["body"]:
        raise _changed(segment, entry)
    return body


def chunks_of(segment: Segment, entry: Entry) -> Iterator[bytes]:
    """A body of any size in bounded memory. A large one's damage is raised after its last chunk."""
    if entry.record.get("size", 0) <= _LARGEST_READ_WHOLE:
        yield body_of(segment, entry)
    elif "place" not in entry.record:
        yield from segment.chunks(entry)
    else:
        from cas.ingest.readers.inputs import Input
        from cas.ingest.readers.splits import Unreadable
        from cas.ingest.readers.streams import open_file

        hasher = blake3()
        try:
            with open_file(Input(segment.place_of(entry)["file"], entry.record["size"])) as file:
                for chunk in iter(partial(file.read, CHUNK), b""):
                    hasher.update(chunk)
                    yield chunk
        except (OSError, Unreadable) as error:
            raise _changed(segment, entry, f"has changed or gone ({error})") from error
        if hasher.digest() != entry.record["body"]:
            raise _changed(segment, entry)
