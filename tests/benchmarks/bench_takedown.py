"""Takedowns on a small and a large store, as whole processes.

    python tests/benchmarks/bench_takedown.py [DOCUMENTS [BYTES_EACH]]

A domain has two documents in either store, so that the size of the store is all that differs.
"""

import json
import shlex
import sys
import tempfile
from itertools import count, islice
from pathlib import Path

from harness import Prov, best_of, timed, write_texts

SMALL, RUNS = 10_000, 5
COMMANDS = ("find", "remove")


def build(folder, documents, size):
    texts = write_texts(folder / "texts.jsonl", documents, size, domains=documents // 2)
    prov = Prov(folder / str(documents))
    return prov, texts, prov("add", texts, "--license", "CC0-1.0", "--field", "subject=id")


def look_ups(prov):
    numbers = count(100)
    values = {"url": "https://site{0}.example/1/{0}", "domain": "site{0}.example", "subject": "1-{0}"}
    record = prov.json("find", "--subject", "1-1")["records"][0]["id"]
    timings = {"show": best_of(RUNS, lambda: prov("show", record))}
    for command in COMMANDS:
        for kind, value in values.items():
            more = ["--reason", "benchmark"] if command == "remove" else []
            runs = [prov(command, f"--{kind}", value.format(n), *more) for n in islice(numbers, RUNS)]
            timings[f"{command} --{kind}"] = min(runs)
    return timings


def search(prov, texts):
    with open(texts) as file:
        rows = [json.loads(line)["text"] for line in islice(file, 5000, 5200)]
    quotation = " ".join(rows[0].split()[5:20])
    packed, outputs = texts.with_suffix(".zst"), texts.with_name("outputs.txt")
    timed(["zstd", "-1", "-q", "-f", texts, "-o", packed])
    outputs.write_text("\n".join(rows))
    peer = best_of(2, lambda: timed(["sh", "-c", f"zstdcat {packed} | grep -cF {shlex.quote(quotation)}"]))
    print(f"zstdcat | grep -F     {peer.seconds:6.2f} s, {peer.cpu:.2f} s CPU")
    searches = {
        "quotation": ("--text", quotation),
        "article": ("--text", rows[0]),
        "200 outputs": ("--outputs", outputs),
    }
    for name, arguments in searches.items():
        ours = min(prov("find", *arguments, "--json") for _ in range(2))
        assert json.loads(ours.output)["records"]
        print(
            f"find, {name:15} {ours.seconds:6.2f} s, {ours.cpu:.2f} s CPU: {peer.seconds / ours.seconds:.2f}x as fast"
        )


def main(documents=1_000_000, size=2000):
    with tempfile.TemporaryDirectory() as scratch:
        small = look_ups(build(Path(scratch), SMALL, size)[0])
        prov, texts, added = build(Path(scratch), documents, size)
        large = look_ups(prov)
        for name, timing in large.items():
            print(
                f"{name:20} {timing.seconds * 1000:5.0f} ms, {timing.cpu * 1000:.0f} ms CPU:"
                f" {timing.seconds / large['show'].seconds:.2f}x show,"
                f" {timing.seconds / small[name].seconds:.2f}x its time on {SMALL:,}"
            )
        erased = min(prov("remove", "--subject", f"1-{n}", "--reason", "benchmark", "--erase", "-y") for n in (7, 8, 9))
        print(
            f"erase one document   {erased.seconds:.2f} s, {erased.cpu:.2f} s CPU:"
            f" {erased.seconds / added.seconds:.1%} of the add ({added.seconds:.1f} s, {added.cpu:.1f} s CPU)"
        )
        search(prov, texts)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
