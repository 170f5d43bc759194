"""A takedown in the middle of each long command: at a moment when that opens a pack or a note, or is to take the lock.

Set PROV_EVERY_MOMENT=1 to try every such moment, and not only the middle of the reading and the last lock.
"""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from functools import partial

import pytest
from loopback_site import serve
from samples import page, prose, robots, texts, write_jsonl, write_warc
from takedowns import add_pages, add_rows, assert_verifies, eligible_urls, traces
from tokenizer_samples import EOS, byte_tokenizer

import cas
from cas.rights.giving_way import ATTEMPTS
from cas.store.segment import Segment
from cas.store.storage.disk import locked
from cas.store.view import View
from cas.sync import files
from cas.takedown import removal

HOST, WORD = "canary-host.test", "zanzibarcanary"
URL, TEXT = f"https://{HOST}/page", f"{prose('canary')} The {WORD} sings to ann@mailbox.org."
ROWS = [{"id": "canary", "url": URL, "text": TEXT}, *texts(8)]
AGAIN = [{"id": "later", "url": f"{URL}/2", "text": f"The {WORD} is back. {prose('back')}"}, *texts(3, "new")]
TOKENS = {"tokenizer": "../tokenizer.json", "eos": EOS}


def fetch(store):
    with serve({"/a": page("a")[1]}) as site:
        cas.fetch(store, f"{site.url}/a", allow_private=True, delay=0, jobs=1)


def sign_in(store):
    cas.work(store, write_jsonl("more.jsonl", AGAIN), "spool", jobs=1)
    cas.sign_in(store, "spool", license="CC0-1.0", jobs=1)


def pull(store):
    cas.pull(store, "../ahead", jobs=1)


def pull_and_join(store):
    cas.pull(store, "../beside", jobs=1)


def pull_an_erasure(store):
    cas.pull(store, "../erased", jobs=1)


def large_erasure(store):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(removal, "URGENT", 5)
        cas.remove(store, "url", [row["url"] for row in ROWS[1:7]], reason="licence ended", erase=True)


def rebuild_caches(store):
    shutil.rmtree(store.path / "columns")
    cas.sql(store, "SELECT url FROM documents")


def import_step(store):
    rows = [{"parents": each.id, "text": f"Washed. {each.url}"} for each in LISTED]
    cas.import_step(store, write_jsonl("washed.jsonl", rows), name="wash", version="1", jobs=1)


COMMANDS = {
    "add": lambda store: add_rows(store, AGAIN),
    "add again": lambda store: cas.add(store, "../rows.jsonl", license="CC0-1.0", source="rows", jobs=1),
    "fetch": fetch,
    "sign-in": sign_in,
    "recheck": lambda store: cas.recheck(
        store, write_warc("new.warc", [robots("https://site1.example", "User-agent: *\nDisallow: /\n")]), jobs=1
    ),
    "run": lambda store: cas.run(store, ["quality", "copyright"], jobs=1),
    "dedup again": partial(cas.run, steps="dedup", again=True, jobs=1),
    "redo": partial(cas.run, without="pii", jobs=1),
    "import-step": import_step,
    "annotate": lambda store: cas.annotate(
        store, write_jsonl("scores.jsonl", [{"url": row["url"], "edu": 1} for row in ROWS])
    ),
    "link": lambda store: cas.link(store, write_jsonl("people.jsonl", [{"name": "Ann Lee", "zip": "02139"}]), jobs=1),
    "review": partial(cas.review, decision="approve", kind="sample"),
    "snapshot": partial(cas.snapshot, name="v2", policy="raw", jobs=1),
    "snapshot where": partial(cas.snapshot, name="v2", policy="raw", where="size > 10", jobs=1),
    "mix": partial(cas.snapshot, name="v2", policy="raw", mix={"budget": 9, "unit": "documents"}, jobs=1),
    "plan": partial(cas.plan, snapshot="v1", run="r", batch_size=2, sequence_length=64, jobs=1, **TOKENS),
    "export": partial(cas.export, snapshot="v1", folder="out", shard_size=4, jobs=1),
    "split export": partial(cas.export, snapshot="v1", folder="out", split={"test": 0.3}, jobs=1),
    "token export": partial(cas.export, snapshot="v1", folder="out", format="megatron", shuffle=1, jobs=1, **TOKENS),
    "refresh": lambda store: (
        shutil.copytree("../exported", "out"),
        cas.export(store, "v1", "out", refresh=True, jobs=1),
    ),
    "report": partial(cas.report, kind="eu", snapshots="v1", draft=True),
    "check": partial(cas.check, snapshot="v1"),
    "diff": partial(cas.diff, old="v0", new="v1"),
    "find": partial(cas.find, kind="source", values="rows"),
    "find text": partial(cas.find_text, texts=TEXT[:200], jobs=1),
    "ls": lambda store: list(cas.ls(store, all=True)),
    "sql": rebuild_caches,
    "revert": lambda store: cas.revert(store, next(each.id for each in cas.log(store) if each.operation == "run")),
    "gc": cas.gc,
    "verify": assert_verifies,
    "push": partial(cas.push, url="out", jobs=1),
    "pull": pull,
    "pull and join": pull_and_join,
    "pull an erasure": pull_an_erasure,
    "large erasure": large_erasure,
}
LISTED = []


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A store with something for every command to do."""
    top = tmp_path_factory.mktemp("meanwhile")
    with pytest.MonkeyPatch.context() as patch, chdir(top):
        patch.setenv("PROV_HOME", str(top / "home"))
        store = cas.init("original", name="tester")
        add_pages(store, [page("https://site1.example/a"), page("https://site1.example/b")])
        cas.snapshot(store, "v0", policy="raw", jobs=1)
        cas.add(store, write_jsonl("rows.jsonl", ROWS), license="CC0-1.0", source="rows", jobs=1)
        cas.run(store, ["extract", "pii", "dedup"], jobs=1)
        cas.snapshot(store, "v1", policy="raw", jobs=1)
        cas.export(store, "v1", "exported", jobs=1)
        add_rows(beside := cas.Store(shutil.copytree("original", "beside")), AGAIN)
        cas.run(beside, jobs=1)
        cas.remove(store, "url", ROWS[-1]["url"], reason="earlier")
        cas.sql(store, "SELECT url FROM documents")
        LISTED[:] = (each for each in cas.ls(store) if each.eligible)
        byte_tokenizer("tokenizer.json")
        add_rows(cas.Store(shutil.copytree("original", "ahead")), AGAIN)
        erased = cas.Store(shutil.copytree("ahead", "erased"))
        cas.remove(erased, "url", ROWS[1]["url"], reason="asked there", erase=True)
    return top


def is_locked(store):
    try:
        with locked(store.path / "lock", wait=False):
            return False
    except BlockingIOError:
        return True


@contextmanager
def at_each_moment(action):
    """`action` is told the kind of moment. Its own moments do not count."""
    process, acting = os.getpid(), threading.Lock()

    def announcing(real, kind):
        def call(*arguments, **options):
            if os.getpid() == process and acting.acquire(blocking=False):
                try:
                    action(kind)
                finally:
                    acting.release()
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "ThreadPoolExecutor", lambda _: ThreadPoolExecutor(1))  # or moments could overlap
        patch.setattr(Segment, "__init__", announcing(Segment.__init__, "pack"))
        patch.setattr(View, "note", announcing(View.note, "note"))
        patch.setattr(cas.Store, "_locked", announcing(cas.Store._locked, "lock"))
        yield


def interleave(top, command, moment, erase):
    """Returns the moments at which a takedown could have gone ahead, and the number of packs read under the lock."""
    folder = shutil.copytree(top / "original", top / f"{command} {moment} {erase}")
    store, moments, under_lock, removed = cas.Store(folder), [], [], []

    def action(kind):
        if is_locked(store):
            under_lock.append(kind)
            return
        if len(moments) == moment:
            removed.append(cas.remove(store, "domain", HOST, reason="asked", erase=erase))
        moments.append(kind)

    with chdir(folder), at_each_moment(action):
        COMMANDS[command](store)
    if moment is not None:
        assert_obeyed(store, *removed, erase)
    return moments, under_lock.count("pack")


def assert_obeyed(store, removed, erase):
    view, out = store.view(), store.path.parent / "out"
    assert not any(HOST in (url or "") for url in eligible_urls(store))
    made = view.commits.index(bytes.fromhex(removed.commit)) if not view.joined else 0
    later = [name.split("/") for name, ref in view.refs.items() if ref.commit > made and not view.joined]
    for kind, name in (each for each in later if each[0] in ("snapshot", "export")):
        assert not view.members(kind, name) & view.members("rule", removed.rule)
        written = [path.read_bytes().replace(b"\0", b"") for path in out.rglob("*") if path.is_file()]
        assert not traces(store, WORD, objects=written) if erase else WORD.encode() not in b"".join(written)
    assert os.listdir(store.path / "staging") == ["lock"]
    assert_verifies(store)
    if erase:
        assert traces(store, HOST, WORD) == set()
    if (out / "HEAD").exists():
        assert_verifies(remote := cas.Store(out))
        assert remote.folder.head() == view.head
        assert not (erase and traces(remote, HOST, WORD))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_takedown_goes_ahead_and_is_obeyed(original, command, monkeypatch):
    monkeypatch.setenv("PROV_HOME", str(original / "home"))
    moments, under_lock = interleave(original, command, None, False)
    reads, locks = ([at for at, each in enumerate(moments) if each == kind] for kind in ("pack", "lock"))
    last = locks[-1] if locks else len(moments) - 1
    cases = {(reads[len(reads) // 2] if reads else 0, True), (last, True), (last, False)}
    if os.environ.get("PROV_EVERY_MOMENT"):
        cases = {(moment, erase) for moment in range(len(moments)) for erase in (False, True)}
    for moment, erase in sorted(cases):
        interleave(original, command, moment, erase)
    assert under_lock == ("erasure" in command)  # which looks at each pack before it replaces it


def test_a_stream_of_erasures_cannot_starve_a_command(store):
    add_rows(store, rows := texts(20))
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    urls, passed = (row["url"] for row in rows), []

    def action(kind):
        if kind == "lock" and not is_locked(store):
            passed.append(cas.remove(store, "url", next(urls), reason="asked", erase=True))

    with at_each_moment(action):
        exported = cas.export(store, "v1", "out", jobs=1)

    assert len(passed) == 2 * ATTEMPTS + 1  # as each attempt starts and before it commits, and as the last one starts
    assert exported.documents == 20 - len(passed)
    assert_verifies(store)


def test_a_pull_fetches_again_what_a_finishing_erasure_swept_away(original, monkeypatch, tmp_path):
    monkeypatch.setenv("PROV_HOME", str(original / "home"))
    store, swept = cas.Store(shutil.copytree(original / "original", tmp_path / "ours")), []
    had = set((store.path / "segments").iterdir())

    def action(kind):
        if kind == "lock" and not swept:
            swept.extend(path.unlink() for path in set((store.path / "segments").iterdir()) - had)

    with at_each_moment(action):
        cas.pull(store, original / "ahead", jobs=1)

    assert swept and f"{URL}/2" in eligible_urls(store)
    assert_verifies(store)
