"""Times experiments and queries as whole processes: python bench_recipes.py SCRATCH [DOCUMENTS]"""

import json
import random
import shutil
import sys
from pathlib import Path

from harness import DATA, Prov, disk_mb, phrases, timed

SELECT = "SELECT count(*) AS n, sum(size) AS bytes FROM {} WHERE edu >= 3 AND meta.topic = 't7'"
STEPS = '''import cas


def judge(document):
    """Scores every document, and drops or rewrites one in twenty each, scattered."""
    number = int(document.id[:8], 16)
    if number % 20 == 0:
        return cas.Drop("junk")
    return cas.Keep(document.text.upper() if number % 20 == 1 else None, scores={"edu": number % 5000 / 1000})
'''


def write_scored(path, count):
    chooser, stock = random.Random(1), phrases()
    with open(path, "w") as file:
        for n in range(count):
            row = {"url": f"https://site{n % 5000}.example/{n}", "text": " ".join(chooser.choices(stock, k=12))}
            file.write(json.dumps(row | {"score": round(5 * chooser.random(), 3), "topic": f"t{n % 20}"}) + "\n")
    return path


def least_cpu(measure):
    return min((measure() for _ in range(3)), key=lambda timing: timing.cpu)


def report(name, timing, grown=None):
    disk = "" if grown is None else f" {grown:7.2f} MB of disk"
    print(f"{name:44} {timing.cpu:7.2f} s CPU {timing.seconds:7.2f} s {timing.peak_mb:6.0f} MB{disk}", flush=True)
    return timing


def on_real_pages(folder):
    prov = Prov(folder / "pages")
    prov(
        "add",
        *sorted((DATA / "pages").glob("*.warc.gz")),
        "--assume-allowed",
    )
    report("real pages: extract quality pii dedup", prov("run", "extract", "quality", "pii", "dedup"))
    for words in (100, 5):
        prov("dataset", "create", f"b{words}", "--from", "main")
        redo = prov("run", "quality", "--set", f"quality.min_words={words}", "--dataset", f"b{words}", "--json")
        report(f"quality.min_words={words} on a branch", redo)
        print("   ", {each["name"]: each["in"] - each["reused"] for each in json.loads(redo.output)["steps"]}, "ran")
    shutil.rmtree(prov.folder)


def at_size(folder, count):
    prov = Prov(folder / "rows")
    (prov.folder / "judging.py").write_text(STEPS)

    def measured(name, *arguments):
        before = disk_mb(prov.store)
        timing = prov(*arguments, "--json")
        return json.loads(report(name, timing, disk_mb(prov.store) - before).output)

    rows = write_scored(prov.folder / "rows.jsonl", count)
    added = measured(f"add {count:,} rows", "add", rows, "--license", "CC0-1.0", "--assume-allowed")
    rows.unlink()
    ran = measured("run a step that scores", "run", "judging:judge")
    measured("run, with nothing new", "run")
    measured("dataset create", "dataset", "create", "branch", "--from", "main")
    query = SELECT.format("documents")
    measured("first query, which builds the columns", "query", query)
    ours = report("select by score and metadata", least_cpu(lambda: prov("query", query, "--json")))
    prov("query", "SELECT size, edu, {'topic': meta.topic} AS meta FROM documents", "-o", "plain.parquet")
    plain = SELECT.format(f"'{prov.folder / 'plain.parquet'}'")
    script = f"import duckdb; print(list(duckdb.sql({plain!r}).fetchall()[0]))"
    theirs = report("DuckDB on a Parquet file of those", least_cpu(lambda: timed([sys.executable, "-c", script])))
    assert list(json.loads(ours.output)["rows"][0].values()) == json.loads(theirs.output)
    measured("ls -o", "ls", "-o", "listing.parquet")
    prov("query", f"SELECT id, edu / 2 AS half FROM documents LIMIT {count // 10}", "-o", "scores.parquet")
    annotated = measured("annotate a tenth", "annotate", "scores.parquet")
    for name, done in (("annotation", annotated), ("run", ran), ("add", added)):
        measured(f"revert the {name}", "revert", done["commit"])
    shutil.rmtree(prov.folder)


def main(folder, count=1_000_000):
    on_real_pages(Path(folder).resolve())
    at_size(Path(folder).resolve(), int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
