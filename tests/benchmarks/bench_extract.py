"""F1 and CPU time of extraction on two sets of real pages, then the speed of the steps that follow it.

Usage: python tests/benchmarks/bench_extract.py [--trafilatura]
In both sets a page is held out if the CRC-32 of its host name is divisible by 3. Tune only on the others.
The engines take turns, 20 pages at a time, so that a busy machine slows them alike.
"""

import gzip
import json
import os
import re
import sys
import time
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean
from urllib.parse import urlsplit

from warcio import ArchiveIterator

from cas.steps.copyright import Copyright
from cas.steps.engine.base import Document
from cas.steps.extract.step import Extract
from cas.steps.quality import Quality, language

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PAGES = Path(os.environ.get("PROV_TEST_DATA", Path(__file__).parents[3] / "shared" / "data")) / "pages"


def pages():
    for path in sorted(PAGES.glob("*.warc.gz")):
        with path.open("rb") as file:
            for record in ArchiveIterator(file):
                if record.rec_type == "response":
                    charset = record.http_headers.get("Content-Type", "").partition("charset=")[2] or None
                    url = record.rec_headers["WARC-Target-URI"]
                    yield Document(url, record.content_stream().read(), "text/html", url, charset)


def timed(step, documents):
    start = time.process_time()
    results = [step(document) for document in documents]
    return results, time.process_time() - start


def held_out(url):
    return zlib.crc32((urlsplit(url).hostname or "").encode()) % 3 == 0


def compare(engines, documents):
    """Each engine's texts, in order."""
    texts, seconds = {name: [] for name in engines}, Counter()
    for start in range(0, len(documents), 20):
        batch = documents[start : start + 20]
        for name, step in engines.items():
            results, spent = timed(step, batch)
            texts[name] += [getattr(result, "text", "") for result in results]
            seconds[name] += spent
    print(f"{len(documents)} pages:", ", ".join(f"{name} {spent:.2f} s" for name, spent in seconds.items()))
    return texts


def plain(text):
    return " ".join(text.replace("\xad", "").split())


def snippet_f1(texts, labels):
    right = wrong = 0
    for label in labels:
        text = plain(texts[label["url"]])
        found, leaked = (sum(plain(s) in text for s in label[key]) for key in ("must_have", "must_not_have"))
        right += found
        wrong += leaked + len(label["must_have"]) - found
    return 2 * right / (2 * right + wrong)


def word_f1(text, label):
    ours, theirs = (Counter(re.findall(r"\w+", some.lower())) for some in (text, label))
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total()) if ours or theirs else 1.0


def page_types(engines):
    with zstd.open(PAGES.parent / "page-types" / "wcxb-dev.jsonl.zst") as file:
        rows = list(map(json.loads, file))
    documents = [Document("", row["html"].encode(errors="replace"), "text/html", row["url"], "utf-8") for row in rows]
    for name, texts in compare(engines, documents).items():
        for part in ("tuned on", "held out"):
            scores = defaultdict(list)
            for row, text in zip(rows, texts, strict=True):
                if held_out(row["url"]) == (part == "held out"):
                    for kind in ("all", row["type"]):
                        scores[kind].append(word_f1(text, row["main_text"] or ""))
            means = (f"{kind} {mean(each):.3f} ({len(each)})" for kind, each in sorted(scores.items()))
            print(f"  {name}, word F1, {part}:", ", ".join(means))


def main():
    engines = ({"trafilatura": Extract("trafilatura")} if "--trafilatura" in sys.argv else {}) | {"extract": Extract()}
    documents = list(pages())
    for step in engines.values():
        step(documents[0])
    page_types(engines)
    with gzip.open(PAGES / "labels.jsonl.gz") as file:
        labels = [label for label in map(json.loads, file) if "must_have" in label]
    parts = {"all": labels, "held out": [label for label in labels if held_out(label["url"])]}
    for name, ordered in compare(engines, documents).items():
        texts = {page.url: text for page, text in zip(documents, ordered, strict=True)}
        print(
            f"  {name}, snippet F1:", ", ".join(f"{part} {snippet_f1(texts, some):.3f}" for part, some in parts.items())
        )

    extracted = [Document(url, text.encode(), "text/plain") for url, text in texts.items() if text]
    for step in (Quality(), Copyright()):
        step.prepare()
        results, seconds = timed(step, extracted)
        outcomes = Counter(getattr(result, "reason", "kept") for result in results)
        print(f"{step.name}: {sum(len(text.body) for text in extracted) / seconds / 1e6:.0f} MB/s; {dict(outcomes)}")
    agreed = [
        language(texts[page.url]) == declared[1].decode().lower()
        for page in documents
        if len(texts[page.url]) > 300 and (declared := re.search(rb'<html[^>]* lang="(\w\w)\b', page.body[:3000]))
    ]
    print(f"language: agrees with the lang attribute on {sum(agreed) / len(agreed):.3f} of {len(agreed)} pages")


if __name__ == "__main__":
    main()
