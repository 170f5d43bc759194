"""One byte changes: `verify` reports it, or every reader gets what it got before. No command crashes."""

import mmap
import os
import random
import shutil
from collections import Counter, defaultdict
from json import loads

import pytest
from faults.rig import (
    ANNOTATE,
    ERASE,
    LETTERS,
    MIT,
    QUERY,
    REFRESH,
    SEED,
    SITE,
    TOKENS,
    count,
    must,
    prov,
    prov_each,
    token_files,
)

KINDS = ["HEAD", "secret", "remotes", "commits", "objects", "blobs", "segments", "tries", "index"]
CACHES = ["memos/*", "columns/*.signatures", "columns/*.[0-9]", "losses/*"]
USED = ["index/keys-*", "tries/*", "objects/*", "blobs/*", "segments/*", "../tokens/*"]
PARTS = count(1, 10)


def read_all(scene, commands):
    verified, *readers, exported = prov_each([["verify", "-j1"], *commands, ["export", "v1", "-o", "out", "-j1"]])
    shards = [path.read_bytes() for path in sorted((scene.store.parent / "out").glob("*.jsonl*"))]
    return [verified, *readers, exported], ([each[:2] for each in readers], exported.status, shards)


@pytest.mark.parametrize("part", range(PARTS))
def test_a_changed_byte_is_reported_or_harmless(scene, part):
    if part % 2 == 0:  # a new index has few dead pages
        shutil.rmtree(scene.store / "index")
        prov("status")
        scene.keep()
    record = prov("find", "--url", f"{SITE}/2", "--json").json["records"][0]["id"]
    commands = [["ls", "--all", "--json"], ["cat", record], ["status", "--json"], ["find", "--domain", "news.example"]]
    ended, sound = read_all(scene, commands)
    assert all(each.is_clear(0) for each in ended) and sound[2]
    files = defaultdict(list)
    for path, data in scene.kept.items():
        if data and path.is_relative_to(scene.store):
            files[path.relative_to(scene.store).parts[0]].append(path)
    assert sorted(files) == sorted(KINDS)
    chooser, outcomes, faults = random.Random(f"{SEED} {part}"), Counter(), []
    for number in range(count(36, 1000)):
        kind = [*KINDS, "segments", "index", "index"][number % 12]
        (path,) = chooser.choices(
            files[kind], [len(scene.kept[each]) ** 2 for each in files[kind]] if kind == "index" else None
        )
        data = bytearray(scene.kept[path])
        # Most of the index is padding, so most changes are aimed at bytes that are in use.
        offsets = (chooser.randrange(len(data)) for _ in iter(int, 1))
        at = next(each for each in offsets if data[each] or chooser.random() < 0.1)
        if path.name == "data.mdb" and chooser.random() < 0.5:  # a page's header, whose offsets LMDB believes
            at = at - at % mmap.PAGESIZE + chooser.randrange(64)
        data[at] ^= chooser.randint(1, 255)
        scene.restore()
        path.write_bytes(data)
        try:
            ended, got = read_all(scene, commands)
            assert not (unclear := [each for each in ended if not each.is_clear(0, 1, 2)]), unclear[0]
            assert ended[0].status or got == sound, "unreported"
            outcomes[kind, "reported" if ended[0].status else "harmless"] += 1
        except AssertionError as error:
            faults.append(f"{kind}/{path.name[:12]} at {at}: {str(error)[:300]}")
    print(f"\nchanged bytes: {dict(outcomes)}")
    assert not faults, "\n".join(faults)


def change_a_byte(path, chooser):
    data = bytearray(path.read_bytes())
    offsets = (chooser.randrange(len(data)) for _ in iter(int, 1))
    at = next(each for each in offsets if data[each] or chooser.random() < 0.1)
    data[at] ^= chooser.randint(1, 255)
    path.write_bytes(data)
    return f"{path.parent.name}/{path.name[:12]} at {at}"


def work_on():
    """How some writers and readers ended and, if none refused, what they gave."""
    snapshot, scores = ["snapshot", "v2", "--policy", "raw", "-j1"], [*QUERY, "--snapshot", "v2"]
    writers = [[*LETTERS, "-j1"], ["run", "-j1"], ["annotate", "scores.jsonl"], ["revert", "HEAD"], snapshot]
    readers = [["blame", "tokens/train-00000-of-00001.bin"], QUERY, scores, ["ls", "--all", "--json"]]
    ended = prov_each([*writers, [*REFRESH, "-j1"], *readers])
    if any(each.status for each in ended):
        return ended, None
    rows = [[str(row[key]) for key in ("url", "body", "reasons")] for row in map(loads, ended[-1].out.splitlines())]
    return ended, (sorted(rows), ended[-2].out, ended[-3].out, token_files())


@pytest.mark.parametrize("part", range(count(1, 4)))
def test_a_changed_byte_never_misleads_a_writer(scene, part):
    """With every cache damaged, commands give the same. With another file damaged, they may refuse instead."""
    must(LETTERS, ["run", "dedup"], ["snapshot", "base", "--policy", "raw"], TOKENS, ERASE, ANNOTATE, QUERY)
    must(["add", "copies.jsonl", *MIT])
    scene.keep()
    files = {kind: sorted(each for each in scene.store.glob(kind) if each.stat().st_size) for kind in CACHES + USED}
    assert all(files.values()), files
    ended, sound = work_on()
    assert sound, [each for each in ended if each.status]
    chooser, outcomes, faults = random.Random(f"{SEED} {part}"), Counter(), []
    for kind in ["caches", *chooser.sample(USED, count(2, len(USED)))] * count(1, 12):
        scene.restore()
        paths = [path for each in CACHES for path in files[each]] if kind == "caches" else [chooser.choice(files[kind])]
        changed = [change_a_byte(path, chooser) for path in paths]
        ended, got = work_on()
        if unclear := [each for each in ended if not each.is_clear(0, 1, 2)]:
            faults.append(f"{changed}: {unclear[0].err[:300]}")
        elif got != sound and (got or kind == "caches"):
            faults.append(f"{changed}: {'a wrong result' if got else 'a refusal'}")
        elif kind == "caches":
            must(["verify", "-j1"])
        outcomes[kind, "harmless" if got else "refused"] += 1
    print(f"\nchanged bytes under writers: {dict(outcomes)}")
    assert not faults, "\n".join(faults)


def test_an_index_that_would_make_lmdb_read_past_its_end_is_rebuilt_by_verify(scene):
    os.truncate(scene.store / "index" / "data.mdb", 2 * mmap.PAGESIZE)
    assert prov("verify").is_clear(0)
    assert (scene.store / "index" / "data.mdb").stat().st_size > 2 * mmap.PAGESIZE


def test_an_index_that_would_make_lmdb_abort_is_rebuilt(scene):
    data = bytearray((path := scene.store / "index" / "data.mdb").read_bytes())
    for page in (0, mmap.PAGESIZE):
        data[page + 44] |= 4  # its list of free pages now claims to hold duplicate keys
    path.write_bytes(data)
    assert prov("export", "v1", "-o", "out", "-j1").is_clear(0) and prov("verify").is_clear(0)
