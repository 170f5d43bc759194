"""How each command's time and memory grow with the store, and with inputs of awkward shapes.

    python tests/benchmarks/bench_growth.py SCRATCH sizes 10000 1000000 10000000
    python tests/benchmarks/bench_growth.py SCRATCH shapes [NAME...]

Texts are about 200 bytes. Times are of whole processes; look-ups are the best of five.
"""

import gzip
import json
import os
import random
import shutil
import sys
import time
from pathlib import Path

from harness import Prov, best_of, disk_mb, write_texts

import cas

LICENSE = "--license", "CC0-1.0"


def line(name, timing, documents=None):
    each = f"{timing.seconds / documents * 1e6:8.1f} µs a document" if documents else " " * 22
    print(f"  {name:16}{timing.seconds:9.3f} s {each}  {timing.peak_mb:6.0f} MB", flush=True)


def whole_job(prov, documents, *inputs, steps=("pii",), policy="default"):
    line("add", prov("add", *inputs, *LICENSE), documents)
    print(f"  {'disk':16}{disk_mb(prov.store):9.1f} MB")
    for step in steps:
        line(f"run {step}", prov("run", step), documents)
    line("snapshot", prov("snapshot", "v1", "--policy", policy), documents)
    if policy == "default":
        line("export", prov("export", "v1", "-o", "out"), documents)
        shutil.rmtree(prov.folder / "out")
    line("verify", prov("verify"), documents)


def look_ups(prov, url):
    record = prov.json("log", url)["records"][0]["id"][:12]
    for name, *arguments in (
        ("status",),
        ("show", record),
        ("cat", record),
        ("log", url),
        ("find", "--url", url),
        ("prove", "v1", "--url", url, "-o", "proof"),
        ("check", "v1"),
        ("report", "summary", "v1"),
    ):
        line(name, best_of(5, lambda name=name, arguments=arguments: prov(name, *arguments)))
    rows = (prov.folder / f"one{number}.jsonl" for number in range(5))

    def add_one():
        path = next(rows)
        path.write_text(json.dumps({"text": f"One more text: {path.name}", "url": f"{url}/{path.name}"}))
        return prov("add", path, *LICENSE)

    line("add of one", best_of(5, add_one))
    line("remove", prov("remove", "--url", url, "--reason", "benchmark"))
    line("erase", prov("remove", "--url", url, "--reason", "benchmark", "--erase", "--yes"))


def of_texts(scratch, count, *, domains=5000, steps=("pii",)):
    prov = Prov(scratch / "store")
    rows = write_texts(scratch / "rows.jsonl", count, 200, domains=domains)
    whole_job(prov, count, rows, steps=steps)
    rows.unlink()
    look_ups(prov, f"https://site{7 % domains}.example/1/7")


def small_files(scratch):
    with open(write_texts(scratch / "rows.jsonl", 100_000, 200)) as rows:
        for number, row in enumerate(rows):
            path = scratch / "files" / str(number // 1000) / f"{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.loads(row)["text"])
    whole_job(Prov(scratch / "store"), 100_000, scratch / "files")


def chinese(scratch):
    chooser = random.Random(1)
    words = ["".join(chr(chooser.randrange(0x4E00, 0x5E00)) for _ in range(2)) for _ in range(20_000)]
    with open(scratch / "rows.jsonl", "w") as file:
        for _ in range(2000):
            text = "。\n".join("".join(chooser.choices(words, k=20)) for _ in range(800))
            file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")
    whole_job(Prov(scratch / "store"), 2000, scratch / "rows.jsonl", steps=("quality", "pii", "dedup"))


def media(scratch):
    (scratch / "files").mkdir()
    for number in range(3):
        with open(scratch / "files" / f"{number}.mp4", "wb") as file:
            file.writelines(os.urandom(10_000_000) for _ in range(100))
    whole_job(Prov(scratch / "store"), None, scratch / "files", steps=(), policy="raw")


def long_history(scratch):
    prov = Prov(scratch / "store")
    os.environ["PROV_HOME"] = prov.environment["PROV_HOME"]
    store, path = cas.Store(prov.store), scratch / "one.jsonl"
    for thousand in range(5):
        started = time.perf_counter()
        for number in range(1000 * thousand, 1000 * thousand + 1000):
            path.write_text(json.dumps({"text": f"Text {number}", "url": f"https://site{number}.example/1/{number}"}))
            cas.add(store, path, license="CC0-1.0")
        print(f"  cas.add, commits {thousand},001 on: {time.perf_counter() - started:.1f} ms each", flush=True)
    whole_job(prov, None, path)
    look_ups(prov, "https://site7.example/1/7")


def parquet(scratch):
    import pyarrow.json
    import pyarrow.parquet

    rows = write_texts(scratch / "rows.jsonl", 200_000)
    pyarrow.parquet.write_table(pyarrow.json.read_json(rows), scratch / "rows.parquet", row_group_size=1000)
    with open(rows, "rb") as plain, gzip.open(scratch / "rows.jsonl.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    for path in (rows, scratch / "rows.jsonl.gz", scratch / "rows.parquet"):
        line(f"add {path.suffix}", best_of(3, lambda path=path: Prov(scratch / "store")("add", path)), 200_000)


SHAPES = {
    "parquet": parquet,
    "small-files": small_files,
    "one-domain": lambda scratch: of_texts(scratch, 1_000_000, domains=1),
    "million-domains": lambda scratch: of_texts(scratch, 1_000_000, domains=1_000_000),
    "chinese": chinese,
    "media": media,
    "long-history": long_history,
}


def main(scratch, mode, *names):
    for name in names or SHAPES:
        print(name, flush=True)
        folder = Path(scratch).resolve() / name
        folder.mkdir(parents=True)
        if mode == "sizes":
            of_texts(folder, int(name), steps=("pii", "dedup"))
        else:
            SHAPES[name](folder)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
