"""WARCs packed with a zstd dictionary, and pages that were cut short."""

import gzip
import json
import struct
import sys
from pathlib import Path

import pytest
from samples import page, prose, write_warc

import cas

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def packed(pack):
    plain = write_warc("plain.warc", [page(f"https://z{n}.example/") for n in range(40)]).read_bytes()
    records = [b"WARC/1.0" + record for record in plain.split(b"WARC/1.0")[1:]]
    dictionary = zstd.train_dict(records, 2048)
    stored = pack(dictionary.dict_content)
    frames = (zstd.compress(record, zstd_dict=dictionary) for record in records)
    return struct.pack("<II", 0x184D2A5D, len(stored)) + stored + b"".join(frames)


@pytest.mark.parametrize("pack", [bytes, zstd.compress])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_zstd_dictionary_is_read(store, pack, in_place):
    Path("a.warc.zst").write_bytes(packed(pack))
    assert cas.add(store, "a.warc.zst", in_place=in_place).added == 40
    last = list(cas.ls(store))[-1]
    assert prose(last.url) in cas.cat(store, last.id).decode()


@pytest.mark.parametrize("size", [6, 100, -20])
def test_one_that_is_cut_is_refused(store, size):
    Path("a.warc.zst").write_bytes(packed(bytes)[:size])
    with pytest.raises(cas.InputError, match=r"a\.warc\.zst"):
        cas.add(store, "a.warc.zst")


def test_a_truncated_page_reaches_readers_marked(store):
    short = page("https://short.example/", headers=[("Content-Length", "99999")])
    decoded = page("https://decoded.example/", headers=[("Content-Length", "99999"), ("X-Content-Encoding", "br")])
    data = write_warc("a.warc", [page("https://cut.example/"), short, decoded]).read_bytes()
    Path("a.warc").write_bytes(data.replace(b"WARC-Type", b"WARC-Truncated: length\r\nWARC-Type", 1))
    cas.add(store, "a.warc", assume_allowed=True)
    cas.run(store, ["extract", "pii"])
    cas.snapshot(store, "v1")
    assert {row["url"]: json.loads(row["meta"] or "{}").get("truncated") for row in cas.Reader(store, "v1")} == {
        "https://cut.example/": "length",
        "https://short.example/": "unspecified",
        "https://decoded.example/": None,
    }
    cas.export(store, "v1", "out", format="warc")
    (shard,) = Path("out").glob("*.warc.gz")
    assert gzip.decompress(shard.read_bytes()).count(b"WARC-Truncated: ") == 2
