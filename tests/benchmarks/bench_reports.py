"""The time of each report against that of the `add`. With --picture, docs/summary.png from made-up data.

python tests/benchmarks/bench_reports.py [--documents N] [--size BYTES] [--domains N]
python tests/benchmarks/bench_reports.py --picture docs/summary.png
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Prov, best_of, write_texts

sys.path.insert(0, str(Path(__file__).parents[1]))
from samples import page, robots, write_jsonl, write_warc

KINDS = ("summary", "eu", "datasheet", "dta", "ab2013", "checklist")
_WORDS = {
    "en": "the the of and to with that which this was they would through their about weather morning should thought",
    "de": "der die das und mit nicht ein ist auf Fluss Garten Fenster Brücke Winter Morgen Dorf trägt baut folgt ruhig",
    "fr": "le la les et avec dans une est pour rivière jardin fenêtre pont hiver matin village porte suit calme étroit",
}


def measure(folder, documents, size, domains):
    prov = Prov(folder / "store")
    rows = write_texts(folder / "rows.jsonl", documents, size, domains=domains)
    add = prov("add", rows, "--kind", "crawl", "--collector", "ExampleBot/1", "--assume-allowed")
    prov("snapshot", "v1", "--policy", "raw")
    prov("add", write_texts(folder / "more.jsonl", documents // 100, size, seed=2), "--license", "CC0-1.0")
    prov("snapshot", "v2", "--policy", "raw")
    print(f"add of {documents:,} documents on {domains:,} domains: {add.seconds:.2f} s, {add.cpu:.2f} s of CPU")
    for case in [*([kind, "v1"] for kind in KINDS), ["eu", "v1", "v2"]]:
        took = best_of(2, lambda case=case: prov("report", *case, "--draft", "-o", "report.html"))
        print(
            f"{' '.join(case):14} {took.seconds:5.2f} s ({took.seconds / add.seconds:5.1%})"
            f"  {took.cpu:5.2f} s of CPU ({took.cpu / add.cpu:5.1%})  {took.peak_mb:4.0f} MB"
        )


def _text(chooser):
    language = chooser.choices(["en", "de", "fr"], [13, 5, 2])[0]
    length = chooser.randrange(10, 40)
    words = _WORDS[language].split()
    text = " ".join(" ".join(chooser.choices(words, k=12)).capitalize() + "." for _ in range(length))
    return text + (" desk@example.org" if chooser.random() < 0.06 else "")


def _crawl(chooser, name, months):
    for month in months:
        for number in range(chooser.randrange(8, 20)):
            site, day = f"https://{name}-{number}.example", f"2026-{month:02}-10T"
            yield robots(site, "User-agent: *\nDisallow: /0/\n", when=day + "09:00:00Z")
            for n in range(40 // (number + 2) + 3):
                url, lot = f"{site}/{(n + number) % 11}/{month}-{n}", chooser.random()
                yield page(
                    url,
                    _text(chooser if lot > 0.04 else random.Random(0)),
                    status=404 if 0.04 < lot < 0.07 else 200,
                    headers=[("tdm-reservation", "1")] if number in (3, 7) else (),
                    when=day + "12:00:00Z",
                )


def example(folder):
    """A store of made-up sources, with the snapshot v1."""
    prov, chooser = Prov(folder / "store"), random.Random(1)
    for name, vantage, months in (("news", "datacenter:DE", range(1, 10)), ("blog", "datacenter:US", range(5, 10))):
        archive = write_warc(folder / f"{name}.warc", _crawl(chooser, name, months))
        prov("add", archive, "--source", f"{name} crawl", "--collector", "ExampleBot/2.1", "--vantage", vantage)
    for name, kind, license, number in (
        ("Open encyclopedia", "public", "CC-BY-SA-4.0", 620),
        ("Old books", "public", "CC0-1.0", 240),
        ("Press archive", "licensed", "LicenseRef-Press", 330),
        ("Worked examples", "synthetic", "CC0-1.0", 110),
    ):
        rows = [{"text": _text(chooser), "fetched_at": "2026-06-01"} for _ in range(number)]
        prov("add", write_jsonl(folder / "rows.jsonl", rows), "--source", name, "--kind", kind, "--license", license)
    prov("run", "extract", "quality", "pii", "dedup")
    prov("snapshot", "v1")
    return prov


def picture(folder, path):
    example(folder)("report", "summary", "v1", "-o", folder / "summary.html")
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    flags = ["headless", *quiet.split(), "hide-scrollbars", "window-size=960,1095", f"user-data-dir={folder}/profile"]
    flags += [f"screenshot={path.resolve()}", *(["no-sandbox"] if os.geteuid() == 0 else [])]
    command = [shutil.which("chromium"), *(f"--{flag}" for flag in flags), (folder / "summary.html").as_uri()]
    subprocess.run(command, check=True, capture_output=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    parser.add_argument("--size", type=int, default=300)
    parser.add_argument("--domains", type=int, default=5000)
    parser.add_argument("--picture", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.picture:
            picture(Path(scratch), options.picture)
        else:
            measure(Path(scratch), options.documents, options.size, options.domains)
