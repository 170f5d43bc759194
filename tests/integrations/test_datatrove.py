import gzip
import json
import os
from pathlib import Path

import pytest
from samples import page, prose, robots, texts, write_jsonl, write_warc

import cas

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
pytest.importorskip("datatrove")

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.io import DataFolder
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.extractors.base import BaseExtractor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WordTokenizer

from cas.integrations.datatrove import RemovalFilter, StoreReader, WarcReader, import_spool, track


class Paragraph(BaseExtractor):
    def __init__(self):
        super().__init__(timeout=30)

    def extract(self, text):
        return text.partition("<p>")[2].partition("</p>")[0].strip()


class Spaces(WordTokenizer):
    def word_tokenize(self, text):
        return text.split()

    sent_tokenize = span_tokenize = word_tokenize


def execute(pipeline, logs, tasks=1, workers=1):
    LocalPipelineExecutor(pipeline, tasks=tasks, workers=workers, logging_dir=f"logs/{logs}", start_method="fork").run()


def written(folder):
    return [
        json.loads(line)
        for path in sorted(Path(folder).glob("*.gz"))
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]


@pytest.fixture(autouse=True)
def fresh_folders():
    """fsspec remembers a relative folder by its name, and each test has its own working directory."""
    DataFolder.clear_instance_cache()


@pytest.fixture
def corpus(store):
    Path("in").mkdir()
    rows = texts(6)
    rows[1]["text"] += " Mail ada@example.org today."
    write_jsonl("in/0.jsonl", rows[:3])
    write_jsonl("in/1.jsonl", rows[3:])
    return rows


def cleaning():
    not_two = LambdaFilter(lambda doc: (doc.id != "doc2", "two"), exclusion_writer=JsonlWriter("excluded"))
    return [JsonlReader("in"), not_two, PIIFormatter(), JsonlWriter("out")]


def test_drops_and_rewrites_of_an_existing_pipeline(store, corpus, prov):
    execute(track(cleaning(), "spool"), "clean", tasks=2, workers=2)
    assert [row["id"] for row in written("excluded")] == ["doc2"]
    assert prov("import-step", "spool", "--source", "corpus")["refused"] == {"withheld_parent": 6}
    step = prov("import-step", "spool", "--source", "corpus", "--license", "MIT")["step"]
    assert [step[key] for key in ("in", "kept", "changed", "dropped")] == [6, 5, 1, {"LambdaFilter:two": 1}]
    kept = [each for each in cas.ls(store) if each.eligible]
    assert {each.url: cas.cat(store, each.id).decode() for each in kept} == {
        row["metadata"]["url"]: row["text"] for row in written("out")
    }
    assert cas.show(store, kept[-1].id).details["rewritten_by"] == ["PIIFormatter"]
    head = cas.status(store).head
    assert import_spool(store, "spool", source="corpus").step.commit == head and cas.verify(store).ok


def test_a_failed_rank_blocks_the_import_until_its_retry(store, corpus):
    def flaky(data, rank, world_size):
        for document in data:
            if document.id == "doc4" and not Path("mended").exists():
                raise RuntimeError("node lost")
            yield document

    with pytest.raises(RuntimeError):
        execute(track([*cleaning(), flaky], "spool"), "clean", tasks=2)
    with pytest.raises(cas.InputError, match=r"lacks the ranks \[1\]"):
        import_spool(store, "spool", license="MIT")
    Path("mended").touch()
    execute(track([*cleaning(), flaky], "spool"), "clean", tasks=2)
    assert import_spool(store, "spool", license="MIT").step.in_ == cas.status(store).documents == 6
    next(Path("spool").glob("00000*texts.jsonl")).write_text("")
    with pytest.raises(cas.InputError, match="damaged"):
        import_spool(store, "spool")


@pytest.mark.parametrize("stock", [False, True])
def test_archives_keep_their_signals(store, stock):
    if stock:
        pytest.importorskip("cchardet")
        pytest.importorskip("magic")
    from datatrove.pipeline import readers

    Path("in").mkdir()
    reserved = page("https://a.example/reserved", headers=[("tdm-reservation", "1")])
    pages = [page("https://a.example/ok"), page("https://a.example/blank", " "), page("https://a.example/no"), reserved]
    write_warc("in/pages.warc.gz", pages)
    write_warc("in/robots.warc.gz", [robots("https://a.example", "User-agent: *\nDisallow: /no\n")])
    reader = (readers.WarcReader if stock else WarcReader)("in")
    execute(track([reader, Paragraph(), JsonlWriter("out")], "spool"), "extract", tasks=2)
    assert stock or ["tdm-reservation", "1"] in json.loads(written("out")[-1]["metadata"]["headers"])
    assert import_spool(store, "spool").refused == {"withheld_parent": 2}
    assert {each.url[18:]: (each.reason or each.kind, each.reasons) for each in cas.ls(store)} == {
        "ok": ("derive", []),
        "blank": ("Paragraph", ["dropped"]),
        "no": ("fetch", ["robots_denied"]),
        "reserved": ("fetch", ["tdm_reserved"]),
    }


def test_minhash_clusters_become_lineage_across_stages(store):
    Path("in").mkdir()
    shared = prose("shared", 600) + " Mail ada@example.org today."
    for name in "ab":  # one rank has only the survivor, and so no .remove file
        copy = {"id": name, "url": f"https://{name}.example/", "text": f"{shared} {name}"}
        write_jsonl(f"in/{name}.jsonl", [*texts(2, name), copy])
    config = minhash.MinhashConfig(num_buckets=2, hashes_per_bucket=2)
    signatures = minhash.MinhashDedupSignature("sigs", config, language=Spaces())
    execute(track([JsonlReader("in"), PIIFormatter(), JsonlWriter("clean"), signatures], "first"), "1", tasks=2)
    execute([minhash.MinhashDedupBuckets("sigs", "buckets", config=config)], "2", tasks=2)
    execute([minhash.MinhashDedupCluster("buckets", "remove", config, save_cluster_id=True)], "3")
    last = [JsonlReader("clean"), minhash.MinhashDedupFilter("remove"), JsonlWriter("out")]
    execute(track(last, "last", name="minhash"), "4", tasks=2)

    assert import_spool(store, "first", license="MIT").step.changed == 2
    step = import_spool(store, "last").step
    assert (step.in_, step.changed, step.dropped) == (6, 0, {"duplicate": 1})
    assert cas.status(store).withheld == {"duplicate": 1}
    (drop,) = (each for each in cas.ls(store) if each.survivor)
    survivor = cas.show(store, drop.survivor)
    assert survivor.kind == "derive" and survivor.url in [row["metadata"]["url"] for row in written("out")]
    cas.remove(store, "url", drop.url, reason="takedown")
    assert not cas.show(store, survivor.id).eligible

    for path in Path("remove").glob("*.clusters"):
        path.unlink()
    with pytest.raises(cas.InputError, match="save_cluster_id"):
        execute(track(last, "again"), "5", tasks=2)


def test_reading_a_dataset_and_splitting_its_documents(store):
    cas.add(store, write_jsonl("a.jsonl", texts(150)), license="MIT")
    cas.add(store, write_jsonl("b.jsonl", texts(1, "unlicensed")))

    def halves(data, rank, world_size):
        for document in data:
            parts = ["same", "same"] if document.metadata["url"].endswith("/7") else [document.text]
            yield from (Document(text, "any", metadata=dict(document.metadata)) for text in parts)

    reader = StoreReader(store)
    cas.remove(store, "url", texts(1)[0]["url"], reason="takedown")
    execute(track([reader, RemovalFilter(store), halves, JsonlWriter("out")], "spool"), "split", tasks=2)
    assert len(written("out")) == 150
    done = import_spool(store, "spool")
    assert (done.step.in_, done.step.changed, done.refused) == (149, 1, {"withheld_parent": 1})
    assert len({each.id for each in cas.ls(store) if each.parents}) == 2
    left = b"".join(path.read_bytes() for folder in ("logs", "spool") for path in Path(folder).rglob("*.json*"))
    secret = store.view().secret
    assert all(form not in left for form in (secret, secret.hex().encode(), repr(secret)[2:8].encode()))


def test_the_removal_filter_knows_urls_and_bodies_that_the_store_never_held(store, corpus):
    from blake3 import blake3

    cas.remove(store, "domain", "site0.example", reason="takedown")
    cas.remove(store, "hash", blake3(corpus[3]["text"].encode()).hexdigest(), reason="takedown")
    execute([JsonlReader("in"), RemovalFilter(), JsonlWriter("out")], "filter")
    assert [row["id"] for row in written("out")] == ["doc1", "doc2", "doc4", "doc5"]


def test_a_row_that_is_read_twice_has_one_outcome(store):
    Path("in").mkdir()
    write_jsonl("in/0.jsonl", texts(1) * 2)

    def second(data, rank, world_size):
        yield list(data)[1]

    execute(track([JsonlReader("in"), second], "spool"), "twice")
    done = import_spool(store, "spool", license="MIT")
    assert (done.step.in_, done.step.kept, done.refused) == (1, 1, {"read_twice": 1})


def test_a_step_that_loses_the_mark_is_named(store, corpus):
    def forgetful(data, rank, world_size):
        yield from (Document(document.text, document.id) for document in data)

    with pytest.raises(cas.InputError, match="forgetful made a document of unknown origin"):
        execute(track([JsonlReader("in"), forgetful], "spool"), "forget")
