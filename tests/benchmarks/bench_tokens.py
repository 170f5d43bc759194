"""Token exports beside the tokenizer alone, shuffled exports beside plain ones, and `blame` beside `show`.

    python tests/benchmarks/bench_tokens.py real TOKENIZER EOS [MEGABYTES]
    python tests/benchmarks/bench_tokens.py many TOKENIZER EOS [DOCUMENTS]

`real` repeats the main texts of the real pages. `many` makes rows of 200 bytes.
"""

import gzip
import json
import sys
import tempfile
from itertools import count, cycle
from pathlib import Path
from shutil import rmtree

from harness import DATA, Prov, best_of, disk_mb, timed, write_texts

# On every core, with the texts in memory already. Nothing is written.
ALONE = """
import json, sys, time
import tokenizers
texts = [json.loads(line)["text"] for line in open(sys.argv[1])]
started, cpu = time.perf_counter(), time.process_time()
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[2]).compile()
for start in range(0, len(texts), 1000):
    tokenizer.encode_batch(texts[start : start + 1000], add_special_tokens=False)
print(time.perf_counter() - started, time.process_time() - cpu)
"""


def write_real(path, megabytes):
    with gzip.open(DATA / "pages" / "labels.jsonl.gz", "rt") as file:
        texts = [text for line in file if (text := json.loads(line).get("main_text"))]
    with open(path, "w") as file:
        for number, text in zip(count(), cycle(texts)):
            row = {"url": f"https://site{number % 5000}.example/{number}", "text": f"{number} {text}"}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
            if file.tell() > megabytes * 1e6:
                return path


def report(name, took, beside):
    print(
        f"{name:28} {took.seconds:7.3f} s ({took.seconds / beside[0]:.2f}x) {took.cpu:7.3f} s CPU"
        f" ({took.cpu / beside[1]:.2f}x) {took.peak_mb:4.0f} MB",
        flush=True,
    )


def main(case, tokenizer, eos, size=None):
    with tempfile.TemporaryDirectory() as scratch:
        prov, texts = Prov(Path(scratch) / "store"), Path(scratch) / "texts.jsonl"
        tokens = "--format", "megatron", "--tokenizer", Path(tokenizer).absolute(), "--eos", eos

        def export(*options):
            rmtree(prov.folder / "out", ignore_errors=True)
            return prov("export", "v1", "-o", "out", *options)

        write_real(texts, int(size or 1000)) if case == "real" else write_texts(texts, int(size or 1_000_000), 200)
        prov("add", texts, "--license", "CC0-1.0")
        documents = prov.json("snapshot", "v1", "--policy", "raw")["documents"]
        print(f"{documents:,} documents, {texts.stat().st_size / 1e6:,.0f} MB")
        if case == "real":
            alone = list(map(float, timed([sys.executable, "-c", ALONE, texts, tokenizer]).output.split()))
            print(f"{'tokenizers alone':28} {alone[0]:7.3f} s {alone[1]:15.3f} s CPU")
            report("megatron", export(*tokens), alone)
            report("megatron --shuffle", export(*tokens, "--shuffle", "1"), alone)
            return
        texts.unlink()
        report("jsonl", plain := export(), plain)
        report("jsonl --shuffle", export("--shuffle", "1"), plain)
        before = disk_mb(prov.store / "objects")
        report("megatron --shuffle", export(*tokens, "--shuffle", "1"), plain)
        print(f"in the store: {(disk_mb(prov.store / 'objects') - before) * 1e6 / documents:.1f} bytes a document")
        blame = "blame", max((prov.folder / "out").glob("*.bin")), "--tokens"
        (first,) = prov.json(*blame, "100000:100001")["documents"]
        report("show", show := best_of(7, lambda: prov("show", first["id"])), show)
        for length in (1, 4096):
            report(f"blame of {length}", best_of(7, lambda n=length: prov(*blame, f"100000:{100_000 + n}")), show)
        prov("remove", "--url", first["url"], "--reason", "asked")
        report("--refresh", prov("export", "v1", "-o", "out", "--refresh"), plain)
        if documents <= 1_000_000:
            report("jsonl --split", export("--split", "validation=0.01"), plain)


if __name__ == "__main__":
    main(*sys.argv[1:])
