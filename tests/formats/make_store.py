"""Makes the sample of a format version: a small store with every kind of object, and what readers get from it.

    PYTHONPATH=tests python tests/formats/make_store.py SCRATCH tests/formats/v1

Run it once for each new format version. A committed sample never changes. SCRATCH's path shows in the store's notes.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from formats.contents import contents
from samples import page, prose, robots, texts, write_jsonl, write_warc
from web.world import User

import cas
from cas.web.app import create_app

SITE = "https://orchard.example"
LATER = "2026-09-01T00:00:00Z"


def halves(document):
    return [prose("first half"), prose("second half")] if document.url == f"{SITE}/long" else None


def thread(document):
    return document.metadata.get("thread")


def record(store):
    licensed = '<link rel="license" href="https://creativecommons.org/licenses/by/4.0/">'
    crawl = [
        robots(SITE, "User-agent: *\nDisallow: /members/\n"),
        robots("https://harbour.example"),
        page(f"{SITE}/open", f"{prose(1)} Write to grower@orchard.example.", head=licensed),
        page(f"{SITE}/long"),
        page(f"{SITE}/members/1"),
        page(f"{SITE}/gone", status=404),
        page(f"{SITE}/reserved", headers=[("tdm-reservation", "1")]),
        page(f"{SITE}/notice", f"{prose(2)} All rights reserved."),
        page(f"{SITE}/short", "Too short."),
        page("https://harbour.example/tides", prose(3)),
        page("https://harbour.example/copy", prose(3)),
    ]
    cas.add(store, write_warc("crawl.warc.gz", crawl), source="crawl", collector="ExampleBot/1.0", vantage="office:DE")
    cas.add_purpose(store, "teaching", commercial=False)
    Path("crawlers.txt").write_text("GPTBot\n")
    cas.set_crawlers(store, "crawlers.txt")
    Path("contract.txt").write_text("The press allows training on its archive.\n")
    link = {"from": "Example Press", "to": "Example Lab", "document": "contract.txt", "covers_training": True}
    cas.add_grant(store, {"id": "press", "rights_holder": "Example Press", "purposes": ["pretraining"], "link": [link]})
    cas.register_source(store, {"name": "archive", "kind": "licensed", "content": "Made-up articles"})
    rows = [row | {"who": f"writer-{n:03}", "thread": 1 if n > 3 else None} for n, row in enumerate(texts(6))]
    cas.add(store, write_jsonl("rows.jsonl", rows), source="archive", grant="press", fields={"subject": "who"})
    chat = [{"messages": [{"role": "user", "content": prose(4)}, {"role": "assistant", "content": prose(5)}]}]
    cas.add(store, write_jsonl("chat.jsonl", chat), source="chats", license="CC0-1.0")


def train(store):
    cas.run(store, ["extract", halves, cas.Merge(thread), "quality", "copyright", "pii", "dedup"])
    cas.review(store, "approve", kind="copyright", note="The notice is about a picture")
    cas.snapshot(store, "v1")
    cas.snapshot(store, "archive", policy="raw")
    cas.snapshot(
        store, "mixed", mix={"seed": 1, "unit": "documents", "budget": 3, "part": [{"name": "all", "weight": 1}]}
    )
    cas.pin(store, "v1", run="run-1", model="example-1b")
    cas.export(store, "v1", "shards", run="run-1")
    list(cas.Reader(store, "mixed", run="run-2"))
    Path("people.csv").write_text("birth_date,postcode\n1980-01-02,10115\n")
    cas.link(store, "people.csv")
    User(create_app(store), store, "engineer").post("/access/ask", snapshot="archive", reason="A look")
    closed = robots("https://harbour.example", "User-agent: *\nDisallow: /tides\n", when=LATER)
    cas.recheck(store, write_warc("later.warc", [closed]))


def take_out(store):
    cas.restore(store, cas.remove(store, "prefix", f"{SITE}/no", reason="A mistake").rule)
    cas.remove(store, "domain", "site2.example", reason="The publisher asked")
    cas.hold(store, "url", "https://site3.example/doc/3", reason="A dispute")
    cas.remove(store, "url", "https://site3.example/doc/3", reason="It waits for the hold", erase=True)
    return cas.remove(store, "subject", "writer-001", reason="writer-001 asked", erase=True).receipt


def share(store):
    cas.add_key(store, cas.new_key().public, name="colleague", roles=["writer"])
    cas.revoke_key(store, "colleague")
    cas.rotate_key(store)
    cas.push(store, "remote")
    other = cas.Store(cas.clone("remote", "other").store)
    cas.add(other, write_jsonl("theirs.jsonl", texts(1, "theirs")), license="MIT")
    cas.push(other)
    cas.add(store, write_jsonl("ours.jsonl", texts(1, "ours")), license="MIT")
    cas.pull(store)


def main(scratch, target):
    scratch, target = Path(scratch).resolve(), Path(target).resolve()
    scratch.mkdir()
    target.mkdir()
    os.chdir(scratch)
    os.environ["PROV_HOME"] = str(scratch / "home")
    store = cas.init("corpus", name="maintainer")
    root = cas.status(store).key
    record(store)
    train(store)
    cas.checkpoint(store, target / "checkpoint")
    shutil.copy(take_out(store).signed, target / "receipt")
    share(store)
    cas.prove(store, "v1", target / "present", url=f"{SITE}/open")
    cas.prove(store, "v1", target / "absent", url=f"{SITE}/reserved")
    assert cas.verify(store).ok
    local = shutil.ignore_patterns("index", "staging", "*lock", "remotes")
    shutil.copytree(store.path, target / "store", ignore=local)
    (target / "expected.json").write_text(json.dumps({"root": root, **contents(store)}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
