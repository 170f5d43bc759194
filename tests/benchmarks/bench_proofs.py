"""`prove` against `show` at two store sizes, and how much of real pages' lineage a proof may show.

python tests/benchmarks/bench_proofs.py [DOCUMENTS]
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import PAGES, Prov, best_of, write_texts

import cas


def measure(folder, count):
    prov = Prov(folder / "store")
    prov("add", write_texts(folder / "texts.jsonl", count, 200), "--license", "CC0-1.0", "--assume-allowed")
    prov("snapshot", "v1", "--policy", "raw")
    url, proof = f"https://site{count // 2 % 5000}.example/1/{count // 2}", prov.folder / "proof"
    record = prov.json("prove", "v1", "--url", url, "-o", proof)["records"][0]
    commands = {
        "show": ["show", record["id"]],
        "prove absent": ["prove", "v1", "--url", f"{url}x", "-o", proof],
        "prove domain": ["prove", "v1", "--domain", "site7.example", "-o", proof],
        "prove url": ["prove", "v1", "--url", url, "-o", proof],
        "verify --proof": ["verify", "--proof", proof],
    }
    for name, arguments in commands.items():
        timing = best_of(5, lambda arguments=arguments: prov(*arguments))
        size = f"{proof.stat().st_size:,} bytes" if name.startswith("prove") else ""
        print(f"{count:>9,}  {name:15} {timing.seconds:.3f} s  {timing.cpu:.2f} s CPU  {size}")


def real_pages(folder):
    prov = Prov(folder / "store")
    prov("add", *PAGES, "--assume-allowed")
    prov("run", "extract", "pii")
    prov("snapshot", "v1")
    os.environ["PROV_HOME"] = prov.environment["PROV_HOME"]
    store = cas.Store(prov.store)
    view = store.view()
    urls = [entry.record["url"] for _, entry in view.records(view.members("snapshot", "v1"))][::5]
    proofs = [cas.prove(store, "v1", folder / "proof", url=url) for url in urls]
    fetches = sum(any(record["kind"] == "fetch" for record in each.records) for each in proofs)
    print(f"{len(proofs)} real pages: {fetches} show the fetch; largest {max(each.size for each in proofs):,} bytes")
    print("gaps:", dict(Counter("+".join(each.gaps) or "none" for each in proofs)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for documents in (10_000, int(sys.argv[1]) if sys.argv[1:] else 1_000_000):
            measure(Path(scratch), documents)
        if PAGES:
            real_pages(Path(scratch))
