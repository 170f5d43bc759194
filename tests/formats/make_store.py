"""Makes the sample of a format version: a small store with every kind of object, and what readers get from it.

    PYTHONPATH=tests python tests/formats/make_store.py

That replaces the sample of the present version. Once a version is released, its sample never changes.
"""

import json
import os
import shutil
import warnings
from itertools import islice
from pathlib import Path

from formats.contents import contents, deliveries
from megatron_caches import write_cache
from samples import page, prose, robots, texts, write_jsonl, write_warc
from tokenizer_samples import EOS, byte_tokenizer
from web.world import User

import cas
from cas.core.encoding import FORMAT_VERSION
from cas.reports.answers import questions
from cas.store.folder import FOLDERS
from cas.web.app import create_app

SITE = "https://orchard.example"
LATER = "2026-09-01T00:00:00Z"
WORKSHOP = Path("/tmp/prov-sample")  # notes name their inputs in full, so this is the same on every machine
SIGNED = {"HEAD", "secret", *FOLDERS}


def halves(document):
    return [prose("first half"), prose("second half")] if document.url == f"{SITE}/long" else None


def thread(document):
    return document.metadata.get("thread")


def rate(document):
    return cas.Keep(
        findings=[("tag", "long")] if len(document.text) > 700 else [], scores={"chars": len(document.text)}
    )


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


def correct(store):
    """Rows that are corrected, a file that moves, and a folder."""
    rows, declared = texts(3, "row"), {"license": "MIT", "assume_allowed": True, "dataset": "tables"}
    cas.add(store, write_jsonl("table.jsonl", rows), source="table", **declared)
    rows[1]["text"] = prose("corrected")
    cas.add(store, write_jsonl("table.jsonl", rows), source="table", **declared)
    cas.add(store, write_jsonl("here.jsonl", texts(2, "placed")), source="placed", in_place=True, **declared)
    cas.add(store, shutil.move("here.jsonl", "there.jsonl"), source="placed", in_place=True, **declared)
    Path("letters").mkdir()
    Path("letters/first.txt").write_text(prose("letter"))
    cas.add(store, "letters", source="letters", **declared)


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


def experiment(store):
    cas.create_dataset(store, "trial", "main")
    cas.annotate(store, write_jsonl("scores.jsonl", [{"url": f"{SITE}/open", "edu": 2.5}]))
    cas.run(store, rate, dataset="trial", where="edu IS NULL")
    cas.run(store, "quality", parameters={"quality": {"min_words": 30}}, dataset="trial")
    mix = {"seed": 2, "part": [{"name": "twice", "epochs": 2}]}
    cas.snapshot(store, "trial", dataset="trial", where="type = 'text/plain'", mix=mix)
    cas.revert(store, cas.annotate(store, write_jsonl("wrong.jsonl", [{"url": f"{SITE}/long", "odd": 1}])).commit)
    cas.revert(store, cas.declare_source(store, "crawl", license="MIT").commit)
    first = next(cas.ls(store, dataset="tables"))
    shortened = write_jsonl("shortened.jsonl", [{"parents": first.id, "text": prose("shortened", 60)}])
    cas.import_step(store, shortened, name="shorten", version="1", dataset="tables")
    cas.create_dataset(store, "spare")
    cas.delete_dataset(store, "spare")


def deliver(store):
    """Token files, a run of each loader, and the reports of a model."""
    cas.snapshot(store, "plain", where="type = 'text/plain'")
    tokens = {"tokenizer": byte_tokenizer("bytes.json"), "eos": EOS}
    files = cas.export(store, "plain", "tokens", format="megatron", shuffle=7, **tokens).files
    write_cache("cache", files[0], 256)
    cas.pin(store, "plain", run="megatron", megatron_cache="cache", batch_size=2)
    cas.pin(store, "plain", run="megatron-2", megatron_cache="cache", batch_size=2, resume=("megatron", 2))
    cas.export(store, "trial", "nanotron", format="nanotron", split={"validation": 0.4}, **tokens)
    cas.plan(store, "plain", run="planned", batch_size=2, sequence_length=256, seed=3, **tokens)
    cas.remove(store, "url", "https://site0.example/doc/0", reason="Withdrawn", requester="A reader", reference="7")
    list(islice(cas.RunReader(store, "planned"), 3))
    cas.pin(store, "plain", run="planned", step=2, weights=f"sha256:{2:064x}")
    cas.pin(store, "mixed", run="run-2")
    with warnings.catch_warnings(action="ignore"):
        cas.export(store, "plain", "tokens", refresh=True)
    said = {"yes_no": "No", "date": "2099-09-01", "hours": 1, "text": "Our words"}
    answers = {key: said[each.type] for key, each in questions().items() if "." not in key and key != "model"}
    cas.save_answers(store, "example-1b", answers)
    cas.publish_report(store, "datasheet", "example-1b")
    cas.organisation(store, "Example Lab", "rights@lab.example")


def take_out(store):
    cas.restore(store, cas.remove(store, "prefix", f"{SITE}/no", reason="A mistake").rule)
    cas.remove(store, "domain", "site2.example", reason="The publisher asked")
    cas.remove(store, "source", "placed", reason="Its file is not part of the sample", erase=True)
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
    cas.add(other, write_jsonl("both.jsonl", texts(1, "both")), license="MIT")
    cas.push(other)
    cas.add(store, write_jsonl("ours.jsonl", texts(1, "ours")), license="MIT")
    cas.add(store, write_jsonl("both.jsonl", [texts(1, "both")[0] | {"seen": "again"}]), license="MIT")
    cas.pull(store)


STORY = (record, correct, train, experiment, deliver)


def main(target):
    store = cas.init("corpus", name="maintainer")
    root = cas.status(store).key
    for part in STORY:
        part(store)
    cas.checkpoint(store, target / "checkpoint")
    shutil.copy(take_out(store).signed, target / "receipt")
    share(store)
    cas.snapshot(store, "grown", policy="raw")
    cas.remove(store, "url", "https://site0.example/ours/0", reason="A layer takes its keys away")
    cas.snapshot(store, "shrunk", policy="raw")
    cas.prove(store, "v1", target / "present", url=f"{SITE}/open")
    cas.prove(store, "v1", target / "absent", url=f"{SITE}/reserved")
    assert cas.verify(store).problems == []
    shutil.copytree("tokens", target / "tokens")
    shutil.copytree(
        store.path, target / "store", ignore=lambda at, names: set(names) - SIGNED if at == str(store.path) else ()
    )
    for name, value in (("expected", {"root": root, **contents(store)}), ("delivered", deliveries(store, target))):
        (target / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    sample = Path(__file__).resolve().with_name(f"v{FORMAT_VERSION}")
    shutil.rmtree(sample, ignore_errors=True)
    sample.mkdir()
    WORKSHOP.mkdir()
    try:
        os.chdir(WORKSHOP)
        os.environ["PROV_HOME"] = str(WORKSHOP / "home")
        main(sample)
    finally:
        shutil.rmtree(WORKSHOP)
