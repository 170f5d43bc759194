"""A stranger's store, validly signed, with hostile content. The reader even trusts that the key is the stranger's."""

import json
import os
import random
import resource
import socket
import sys
from collections import Counter
from contextlib import suppress

import pytest
from faults.forging import HOSTILE, Forger, spoiled
from faults.rig import SEED, SITE, count, prov, prov_each

import cas
from cas.core.encoding import blob_id, encode, record_id

PRIVATE = b"the reader's own private file"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def as_reader(scene, key=None):
    """For a child: another user, who is stopped at any process, connection or file beyond the reader's own."""

    def watch(event, arguments):
        if event == "open" and isinstance(arguments[0], str):
            path = os.path.abspath(arguments[0])
            ours = path.startswith((str(scene.store), str(scene.folder / "reader"), os.devnull))
            forbidden = "private" in os.path.basename(path) or (arguments[2] & _WRITING and not ours)
        else:
            forbidden = event.startswith(("socket.connect", "socket.getaddr", "subprocess.", "os.exec", "os.system"))
        if forbidden:
            os.write(2, f"{event} {arguments}".encode())
            os._exit(98)

    def become():
        import tempfile

        (scene.folder / "reader").mkdir(exist_ok=True)
        os.environ["PROV_HOME"] = tempfile.tempdir = str(scene.folder / "reader")
        if key:
            cas.trust(key)
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        sys.addaudithook(watch)

    return become


def looks(record, snapshot="v1"):
    general = [["status"], ["log"], ["ls", "--all"], ["ls", snapshot], ["report", "summary", snapshot]]
    return [*general, ["show", record], ["cat", record], ["log", f"{SITE}/2"], ["verify", "-j1"]]


def forge(forger, chooser, entries):
    """Sign one spoiled thing. Returns its kind, and the record and snapshot to look at."""
    view, kind = forger.view, chooser.choice(["record", "origin", "changes", "erasure", "ref", "part", "note", "name"])
    entry, body = chooser.choice(entries)
    record, name, frozen = entry.record, "v1", view.ref("snapshot/v1")
    contents = [view.folder.commit(each).content for each in view.commits]
    if kind in ("record", "origin"):
        origin = forger.put_object(spoiled(view.object(record["origin"]), chooser))
        record = spoiled({**record, "time": 1}, chooser) if kind == "record" else {**record, "origin": origin}
        fields = forger.with_record(record, body)
    elif kind in ("changes", "erasure"):
        held = view.object(chooser.choice([content[kind] for content in contents if kind in content]))
        fields = {kind: forger.put_object(spoiled(held, chooser))}
    elif kind == "note":
        plain = [value for value in HOSTILE if isinstance(value, int | float | str | list | dict | None)]
        ref = chooser.choice([ref for ref in view.refs if "note" in view.ref(ref)])
        notes = (spoiled(view.note(each), chooser, plain) for each in (contents[1]["note"], view.ref(ref)["note"]))
        texts = [chooser.choice([json.dumps(note).encode()] * 6 + [b"\xff{", b"[" * 100_000]) for note in notes]
        stated = {**view.ref(ref), "note": forger.put("blobs", texts[1])}
        fields = {"note": forger.put("blobs", texts[0]), "refs": {ref: forger.put_object(stated)}}
    else:
        ref = chooser.choice(list(view.refs)) if kind != "part" else "snapshot/v1"
        value = spoiled(view.ref(ref), chooser) if kind == "ref" else view.ref(ref)
        if kind == "part":
            part = chooser.choice(["sets", "tallies", "policy"])
            value = {**frozen, part: forger.put_object(spoiled(view.object(frozen[part]), chooser))}
        if kind == "name":
            ref = f"{ref.partition('/')[0]}/../../escaped"
        fields = {}
        if ref.startswith("snapshot/"):
            name = "../../escaped" if kind == "name" else "v2"
            ref, members = f"snapshot/{name}", view.object(frozen["sets"])["members"]
            change = {"group": "snapshot", "name": name, "add": members, "remove": []}
            fields["changes"] = forger.put_object({"changes": [change]})
        fields["refs"] = {ref: forger.put_object(value)}
    forger.commit(**fields)
    return kind, record_id(encode(record)).hex(), name


def test_malformed_content_gives_an_error_and_touches_nothing_else(scene):
    chooser, forger, outcomes, faults = random.Random(SEED), Forger(scene.store), Counter(), []
    key, view = forger.view.authority.roots[-1], forger.view
    entries = [(entry, cas.cat(cas.Store(), entry.id.hex())) for _, entry in view.records(view.everything())]
    for number in range(count(24, 600)):
        scene.restore()
        kind, record, snapshot = forge(forger, chooser, entries)
        commands = looks(record, snapshot)
        try:
            ends = prov_each(commands, as_reader(scene, key))
            for command, ended in zip(commands, ends, strict=True):
                assert ended.is_clear(0, 1, 2), (command, ended)
                assert command[0] == "cat" or b"\x1b" not in ended.out + ended.err.encode(), (command, ended)
                outcomes[command[0], ended.status] += 1
        except AssertionError as error:
            faults.append(f"{number} {kind}: {str(error)[:300]}")
    assert not faults, "\n".join(faults)
    assert outcomes["verify", 0] and outcomes["verify", 1] and outcomes["show", 0], "the forgeries never got through"


@pytest.mark.parametrize("size", [len(PRIVATE), 1 << 30])
def test_a_place_is_not_opened_until_the_reader_allows_it(scene, size):
    private, pipe = scene.folder / "private.txt", scene.folder / "private.pipe"
    private.write_bytes(PRIVATE)
    os.mkfifo(pipe)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in (f"http://127.0.0.1:{listener.getsockname()[1]}/", pipe, private):
            forger = Forger(scene.store)
            place = {"file": str(target), "format": "file", "compressed": False}
            record = {**forger.view.record(1 << 32).record, "place": place, "body": blob_id(PRIVATE), "size": size}
            forger.commit(**forger.with_record(record))
            identity, reader = record_id(encode(record)).hex(), as_reader(scene, forger.view.authority.roots[-1])
            ended = prov_each([*looks(identity), ["find", "--text", "some words " * 20]], reader)
            assert all(each.is_clear(0, 1) and PRIVATE not in each.out for each in ended)
            assert "prov trust --in-place" in ended[6].err and b"prov trust --in-place" in ended[8].out
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    commands = [["trust", "--in-place"], ["cat", identity]]
    assert prov_each(commands, lambda: os.environ.update(PROV_HOME=str(scene.folder / "reader")))[1].out == PRIVATE


@pytest.mark.parametrize("special", ["link", "pipe"])
def test_links_and_pipes_in_a_store_are_refused(scene, special):
    key, outside = cas.status(cas.Store()).key, scene.folder / "private"
    names = ["HEAD", "secret", "lock", "remotes", "index", "index/data.mdb", "index/lock.mdb", "staging", "staging/x"]
    names += [f"{kind}/{min(os.listdir(scene.store / kind))}" for kind in ("commits", "objects", "blobs", "segments")]
    for name in names if count(False, True) else names[special == "pipe" :: 2]:
        scene.restore()
        path = scene.store / name
        with suppress(FileNotFoundError):
            path.rename(outside)
        before = outside.is_file() and outside.read_bytes()
        path.symlink_to(outside) if special == "link" else os.mkfifo(path)
        ended = prov_each([["status"], ["ls", "--all"], ["gc"], ["verify", "-j1"]], as_reader(scene, key))
        assert all(each.is_clear(0, 1) for each in ended) and ended[-1].status == 1, name
        assert before == (outside.is_file() and outside.read_bytes())


def test_an_untrusted_stores_index_is_not_opened(scene):
    index = scene.store / "index" / "data.mdb"
    index.write_bytes(b"not what LMDB expects")
    status, verified, collected = prov_each([["status", "--json"], ["verify"], ["gc"]], as_reader(scene))
    assert status.json["documents"] == 6 and "not trusted" in status.err
    assert verified.is_clear(1) and collected.is_clear(1)
    assert index.read_bytes() == b"not what LMDB expects"


def test_a_remote_that_only_the_store_names_is_not_used(scene):
    (scene.store / "remotes").write_bytes(b"\xff\n" + os.fsencode(scene.folder / "elsewhere") + b"\n")
    for command in ("push", "pull"):
        ended = prov(command)
        assert ended.is_clear(2) and "never used" in ended.err
    assert not (scene.folder / "elsewhere").exists()


@pytest.mark.parametrize("depth", [30, 2**50])
def test_a_huge_trie_is_refused_at_once(scene, depth):
    forger = Forger(scene.store)
    frozen = forger.view.ref("snapshot/v1")
    change = {"group": "snapshot", "name": "v2", "add": forger.view.object(frozen["sets"])["members"], "remove": []}
    stated = forger.put_object({**frozen, "name": "v2", "trie": {**frozen["trie"], "depth": depth}})
    forger.commit(refs={"snapshot/v2": stated}, changes=forger.put_object({"changes": [change]}))
    (ended,) = prov_each([["verify", "-j1"]], as_reader(scene, forger.view.authority.roots[-1]))
    assert ended.is_clear(1) and b"v2" in ended.out


def test_a_rule_without_its_tombstone_is_named(scene):
    forger = Forger(scene.store)
    (rule,) = (name for name in forger.view.refs if name.startswith("rule/"))
    forger.commit(refs={"rule/lone": forger.view.refs[rule].object})
    commands = [["report", "summary", "v1"], ["rules"], ["case", "lone"], ["receipt", "lone"]]
    ended = prov_each(commands, as_reader(scene, forger.view.authority.roots[-1]))
    assert all(each.is_clear(0, 1, 2) for each in ended) and "tombstone/lone" in ended[0].err, ended
