import gzip
import random

import pytest
from samples import prose

from cas import DamagedError
from cas.core import merkle
from cas.core.encoding import blob_id, encode
from cas.store.repacking import copy_segment
from cas.store.segment import CHUNK, SegmentFile, SegmentWriter


def write(folder, bodies, *, members=False):
    with SegmentWriter(folder) as writer:
        for number, body in enumerate(bodies):
            if len(body) > CHUNK:
                digest, _ = writer.add_stream([body[:999], body[999:]])
            else:
                digest = writer.add_blob(body, (gzip.compress(b"HEADER" + body), 6) if members else None)
            record = {"kind": "import", "origin": b"", "row": number, "body": digest, "size": len(body)}
            writer.add_record(encode(record), digest)
        return SegmentFile(writer.path, writer.finish(), len(bodies)), writer.ids


def read(file):
    with file.open() as segment:
        return [segment.body(entry) for entry in segment.entries(range(file.length))]


@pytest.mark.parametrize("count", [1, 2, 255, 256, 257, 700])
@pytest.mark.parametrize("members", [False, True])
def test_bodies_come_back_and_the_root_covers_every_id(tmp_path, count, members):
    chooser = random.Random(count)
    bodies = [chooser.randbytes(chooser.choice([0, 1, 50, 3000, 200_000 if count < 3 else 9])) for _ in range(count)]
    file, ids = write(tmp_path, bodies, members=members)
    assert read(file) == bodies
    assert file.root == merkle.root(ids)


def test_a_large_body_is_read_in_pieces(tmp_path):
    body = random.Random(1).randbytes(2 * CHUNK + 5)
    file, _ = write(tmp_path, [b"small", body, b"after"])
    with file.open() as segment:
        pieces = list(segment.chunks(segment.entry(1)))
    assert max(map(len, pieces)) <= CHUNK
    assert blob_id(b"".join(pieces)) == blob_id(body)
    assert read(file._replace(path=copy_segment(file, tmp_path))) == [b"small", body, b"after"]


def test_a_copy_keeps_the_root_and_spares_a_shared_body(tmp_path):
    file, ids = write(tmp_path, [b"shared", b"shared", b"alone"], members=True)
    copy = file._replace(path=copy_segment(file, tmp_path, [0, 2]))
    with copy.open() as segment:
        assert list(segment.ids(range(3))) == ids
        assert [segment.find(0), segment.find(2)] == [None, None]
        assert segment.body(segment.entry(1)) == b"shared"
    assert b"alone" not in copy.path.read_bytes()
    assert b"\x1f\x8b\x08" not in copy.path.read_bytes()


def test_no_changed_byte_gives_a_reader_other_content(tmp_path):
    bodies = [prose(n, 24).encode() for n in range(3)]
    file, _ = write(tmp_path, bodies)
    whole = file.path.read_bytes()
    for position in range(len(whole)):
        file.path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x41]) + whole[position + 1 :])
        with pytest.raises(DamagedError), file.open() as segment:
            assert read(file) == bodies
            segment.check_bytes()


def test_a_record_cannot_pass_off_its_tail_as_the_next_one(tmp_path):
    first, hidden, second = ({"kind": "import", "origin": b"o", "row": row} for row in range(3))
    with SegmentWriter(tmp_path) as writer:
        writer.add_record(encode(first) + encode(hidden), None)
        writer.add_record(encode(second), None)
        root = writer.finish()
    with SegmentFile(writer.path, root, 2).open() as segment:
        assert [entry.record for entry in segment.entries(range(2))] == [first, second]
