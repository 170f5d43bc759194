"""Pages on a large store against a small one, and 20 readers during an `add`. All of it runs on loopback.

python tests/benchmarks/bench_server.py [DOCUMENTS]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlencode, urlsplit

from harness import PROV, Prov, write_texts

import cas

SMALL, ROUNDS, READERS = 10_000, 30, 20
DECLARED = "--license", "CC0-1.0", "--assume-allowed"


def build(folder, documents):
    """A tenth of the documents are of site0.example. Each of those has an address to mask, and so a second version."""
    prov = Prov(folder)
    texts = write_texts(folder / "texts.jsonl", documents, 200, domains=10)
    with texts.open() as rows, (signed := folder / "signed.jsonl").open("w") as file:
        file.writelines(row.replace('"}', ' ann@mail.example"}') if "//site0." in row else row for row in rows)
    prov("add", signed, *DECLARED)
    texts.unlink()
    signed.unlink()
    prov("snapshot", "archive", "--policy", "raw")
    prov("run", "pii")
    prov("snapshot", "v1")
    prov("pin", "v1", "--run", "run-1", "--model", "example-1b")
    prov("export", "v1", "-o", "shards", "--run", "run-1")
    prov("remove", "--url", "https://site0.example/1/0", "--reason", "asked")
    prov("remove", "--url", "https://site0.example/1/10", "--reason", "asked", "--erase", "--yes")
    prov("snapshot", "v2")
    return prov


@contextmanager
def serving(prov, role="engineer"):
    token = prov.json("token", "create", "Benchmark", "--role", role)["token"]
    command = [PROV, "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, env=prov.environment, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"], token
        finally:
            server.terminate()


class Browser:
    def __init__(self, url, token):
        self.connection, self.token = HTTPConnection(urlsplit(url).netloc), token
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        self.connection.request("POST", "/sign-in", urlencode({"token": token}), form)
        with self.connection.getresponse() as answer:
            self.cookie, _ = answer.headers["Set-Cookie"].partition(";")[0], answer.read()

    def get(self, path, **fields):
        headers, started = {"Cookie": self.cookie, "Authorization": f"Bearer {self.token}"}, time.perf_counter()
        self.connection.request("GET", f"{path}?{urlencode(fields)}", headers=headers)
        with self.connection.getresponse() as answer:
            body = answer.read()
            assert answer.status == 200, body
        return time.perf_counter() - started, body

    def visit(self, documents, chooser):
        """The seconds that each page takes, for one document drawn at random."""
        url = f"https://site0.example/1/{chooser.randrange(20, documents, 10)}"
        (hit,) = json.loads(self.get("/api/search", q=url)[1])["hits"]
        rule = json.loads(self.get("/api/takedowns")[1])["rules"][0]["rule"]
        return {
            "search by URL": self.get("/search", q=url)[0],
            "search by domain": self.get("/search", q="site0.example")[0],
            "a later page of it": self.get("/search", q="site0.example", start=chooser.randrange(documents // 10 - 25))[
                0
            ],
            "document": self.get("/document", id=hit["id"])[0],
            "overview": self.get("/")[0],
            "an erased URL": self.get("/search", q="https://site0.example/1/10")[0],
            "dataset": self.get("/dataset", name="main")[0],
            "a step's documents": self.get("/documents", of="dataset", name="main", part="step/1/changed")[0],
            "snapshot": self.get("/snapshot", name="v1")[0],
            "run": self.get("/run", name="run-1")[0],
            "a small difference": self.get("/snapshots/diff", old="v1", new="v2")[0],
            "a tenth rewritten": self.get("/snapshots/diff", old="archive", new="v1")[0],
            "takedowns": self.get("/takedowns")[0],
            "a case": self.get("/takedown", rule=rule)[0],
            "the EU summary": self.get("/report", kind="eu", run="run-1")[0],
            "its questions": self.get("/report/questions", kind="eu", model="example-1b")[0],
        }


def compare_pages(small, large, documents):
    """The two stores take turns, so that other load on the machine falls on both."""
    with serving(small, "governance") as first, serving(large, "governance") as second:
        pairs, chooser = ((Browser(*first), SMALL), (Browser(*second), documents)), random.Random(1)
        rounds = [[browser.visit(size, chooser) for browser, size in pairs] for _ in range(ROUNDS)]
    for page in rounds[0][0]:
        few, many = (median(each[side][page] for each in rounds) * 1000 for side in (0, 1))
        print(f"{page:20} {few:6.1f} ms on {SMALL:,}, {many:6.1f} ms on {documents:,}: {many / few:.2f}x")


def read_during_add(prov, documents):
    """Each reader streams its rank of a snapshot and visits pages, over and over, until the add has ended."""
    folder = prov.folder
    prov("add", write_texts(folder / "train.jsonl", SMALL, seed=2), *DECLARED, "--dataset", "train")
    prov("run", "pii", "--dataset", "train")
    expected = prov.json("snapshot", "train", "--dataset", "train")["documents"]
    more = write_texts(folder / "more.jsonl", documents // 2, 200, domains=1, seed=3)
    with serving(prov) as (url, token), ThreadPoolExecutor(READERS + 1) as pool:
        adding = pool.submit(prov, "add", more, *DECLARED)

        def read(rank):
            browser, chooser, passes, waits = Browser(url, token), random.Random(rank), [], []
            with closing(browser.connection):
                while not (passes and adding.done()):
                    reader = cas.RemoteReader(url, token, "train", run="bench", rank=rank, world_size=READERS)
                    passes.append(sum(1 for _ in reader))
                    waits += browser.visit(documents, chooser).values()
            assert set(passes) == {reader.delivery.documents}
            return passes, waits

        results = list(pool.map(read, range(READERS)))
        assert sum(passes[0] for passes, _ in results) == expected
        rows, waits = sum(sum(passes) for passes, _ in results), [wait for _, some in results for wait in some]
        print(
            f"{READERS} readers, no error: {rows:,} rows and {len(waits):,} pages (median {median(waits):.2f} s,"
            f" slowest {max(waits):.2f} s) during an add of {documents // 2:,} in {adding.result().seconds:.0f} s"
        )
        reader, started = cas.RemoteReader(url, token, "train", run="bench"), time.perf_counter()
        print(
            f"one reader alone: {sum(1 for _ in reader) / (time.perf_counter() - started):,.0f} rows of 2 kB a second"
        )


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as scratch:
        stores = build(Path(scratch, "small"), SMALL), build(Path(scratch, "large"), size)
        print(f"load average {os.getloadavg()[0]:.1f}")
        compare_pages(*stores, size)
        read_during_add(stores[1], size)
