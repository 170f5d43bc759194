import gzip
import random

import pytest
from takedowns import layers

from cas.core.encoding import encode
from cas.core.errors import DamagedError
from cas.store.repacking import copy_segment
from cas.store.segment import SegmentFile, SegmentWriter


def write(folder, bodies, chooser):
    """Some bodies stay in gzip members, whose headers name the record that brought them."""
    with SegmentWriter(folder) as writer:
        for position, body in enumerate(bodies):
            head = b"<record %d>" % position
            digest = writer.add_blob(body, (gzip.compress(head + body), len(head)) if chooser.random() < 0.1 else None)
            record = {"kind": "import", "origin": b"", "row": head, "body": digest, "size": len(body)}
            writer.add_record(encode(record), digest)
        root = writer.finish()
    return SegmentFile(writer.path, root, len(bodies))


@pytest.mark.parametrize("seed", range(4))
def test_each_copy_has_all_that_stays_and_nothing_that_went(tmp_path, seed):
    chooser, gone = random.Random(seed), set()
    bodies = [b"<body %d>" % chooser.randrange(600) * 100 for _ in range(700)]
    file = write(tmp_path, bodies, chooser)
    for number in (1, 1, 5, 300, 700):
        gone.update(chooser.sample(range(700), number))
        file = file._replace(path=copy_segment(file, tmp_path, gone))
        staying = {position: body for position, body in enumerate(bodies) if position not in gone}
        with file.open() as segment:
            segment.check_bytes()
            entries = filter(None, map(segment.find, range(700)))
            assert {entry.position: segment.body(entry) for entry in entries} == staying
        words = set(b"".join(layers(file.path.read_bytes())).replace(b">", b"<").split(b"<"))
        assert not words & {b"record %d" % position for position in gone}
        assert not words & {body[1:].partition(b">")[0] for body in {*bodies} - {*staying.values()}}


def test_damage_does_not_get_a_new_checksum(tmp_path):
    chooser = random.Random(0)
    file = write(tmp_path, [chooser.randbytes(1000) for _ in range(600)], chooser)
    data = bytearray(file.path.read_bytes())
    data[50_000] ^= 1
    file.path.write_bytes(data)
    with pytest.raises(DamagedError):
        copy_segment(file, tmp_path, [599])
