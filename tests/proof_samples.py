"""A proof, and every forgery of it that both checkers must refuse."""

from pathlib import Path

import cbor2
from samples import page, robots, texts, write_jsonl, write_warc

import cas
from cas.core.encoding import encode
from cas.core.trie import name_key
from cas.store.tries import trie_path

SITE = "https://news.example"
URL = f"{SITE}/story"


def add_rows(store, rows, name="rows"):
    return cas.add(store, write_jsonl(f"{name}.jsonl", rows), license="CC0-1.0", assume_allowed=True, jobs=1)


def add_pages(store, *pages):
    cas.add(store, write_warc("site.warc", [robots(SITE), *pages]), collector="bot/1", assume_allowed=True, jobs=1)


def freeze(store, name="v1"):
    return cas.snapshot(store, name, policy="raw", jobs=1)


def two_snapshots(store):
    """`v0` lacks URL, and `v1` has it. Returns the root's fingerprint."""
    add_rows(store, [*texts(70), {"text": "A row that has no address."}])
    freeze(store, "v0")
    add_pages(store, page(URL), page(f"{SITE}/neighbour"))
    cas.run(store, "extract", jobs=1)
    freeze(store)
    return cas.status(store).key


def proof_of(store, snapshot="v1", **what):
    Path("p.proof").unlink(missing_ok=True)  # it may be of another store
    cas.prove(store, snapshot, "p.proof", **what)
    return Path("p.proof").read_bytes()


def forgeries(store):
    """Pairs of a description and a proof that must fail."""
    data = proof_of(store, url=URL)
    real, earlier, absent, other = (
        cbor2.loads(each)
        for each in (
            data,
            proof_of(store, "v0", url=URL),
            proof_of(store, url=f"{SITE}/none"),
            proof_of(store, domain="news.example"),
        )
    )
    lone = cbor2.loads(proof_of(store, url="https://site1.example/doc/1"))["records"]
    denied = {**real, "present": False, "records": []}
    spelled = name_key("url", URL)
    shape = cbor2.loads(real["snapshot"])["trie"]
    bucket, path = trie_path(store.folder, shape, spelled)
    changed = {
        "absent for present": denied,
        "key taken out of its bucket": {**denied, "bucket": real["bucket"].replace(real["key"], b"")},
        "another key's absence": {**absent, "value": real["value"]},
        "another spelling's absence": {**denied, "value": URL, "key": spelled, "bucket": bucket, "path": path},
        "present for absent": {**absent, "present": True, "gaps": ["erased"]},
        "another snapshot's path": {**denied, "bucket": earlier["bucket"], "path": earlier["path"]},
        "another snapshot under this commit": {**earlier, "commit": real["commit"]},
        "this snapshot under another commit": {**earlier, "snapshot": real["snapshot"]},
        "another document's record": {**real, "records": [*real["records"], *lone], "gaps": ["long"]},
        "a lineage for a domain": {**other, "records": real["records"]},
        "a gap that is not there": {**real, "gaps": ["erased"]},
        "an extra field": {**real, "note": ""},
        "an extra place among kept commits": {**real, "kept": [[0, []]]},
        "true for 1": {**real, "present": 1},
    }
    for name in ("chain", "path", "records", "bucket"):
        changed[f"{name} cut short"] = {**real, name: real[name][:-1]}
        changed[f"{name} padded"] = {**real, name: real[name] + real[name][-1:]}
    for name in ("path", "marks_path", "row_path"):
        first = {**real["records"][0], name: [*real["records"][0][name], bytes(32)]}
        changed[f"a record's {name} padded"] = {**real, "records": [first, *real["records"][1:]]}
    yield from ((name, encode(proof)) for name, proof in changed.items())
    yield "a byte after the end", data + b"\0"
    for whole in (data, encode(absent)):
        for at, byte in enumerate(whole):
            yield f"byte {at} changed", whole[:at] + bytes([byte ^ 1 << at % 8]) + whole[at + 1 :]
        yield from ((f"cut at {at}", whole[:at]) for at in range(0, len(whole), 37))
