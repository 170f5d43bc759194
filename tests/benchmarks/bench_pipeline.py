"""From WARC to clean text beside datatrove, and what tracking costs a datatrove pipeline.

    python tests/benchmarks/bench_pipeline.py [--files N] [--runs N] [--only prov|peer|tracking|overhead]

The peer needs datatrove, trafilatura, spacy, xxhash<4, faust-cchardet and python-magic. Both sides get two workers.
bench_extract.py gives the two extractors' F1.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from harness import PAGES, Prov, Timing, best_of, timed, write_texts

WORKERS = 2


def peer(pages, out, tracked):
    """Runs in a process of its own, as `prov` does."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import MinhashDedupSignature
    from datatrove.pipeline.extractors import Trafilatura
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import WarcReader
    from datatrove.pipeline.writers import JsonlWriter

    pipeline = [
        WarcReader(pages),
        Trafilatura(timeout=10),  # the default of 1 s loses pages on a busy machine
        PIIFormatter(),
        JsonlWriter(f"{out}/text"),
        MinhashDedupSignature(f"{out}/signatures"),
    ]
    if tracked:
        from cas.integrations.datatrove import track

        pipeline = track(pipeline, f"{out}/spool")
    # With fork the workers' CPU time is counted to this process, and they need not import anything again.
    LocalPipelineExecutor(
        pipeline, tasks=WORKERS, workers=WORKERS, logging_dir=f"{out}/logs", start_method="fork"
    ).run()


def time_peer(folder, mode):
    shutil.rmtree(folder / mode, ignore_errors=True)
    return timed([sys.executable, __file__, mode, folder / "pages", folder / mode])


def time_prov(folder):
    prov = Prov(folder / "prov")
    add = prov("add", folder / "pages", "--assume-allowed", "-j", WORKERS)
    run = prov("run", "extract", "pii", "dedup", "-j", WORKERS)
    return Timing(add.seconds + run.seconds, add.cpu + run.cpu, max(add.peak_mb, run.peak_mb), run.output)


def overhead(folder, count):
    """What the runner itself spends on a document, from steps that do next to nothing."""
    prov = Prov(folder / "short")
    prov("add", write_texts(folder / "short.jsonl", count, 200), "--license", "MIT")
    (prov.folder / "idle.py").write_text("def keep(d): pass\ndef rewrite(d): return d.text + '.'\n")
    for step in ("idle:keep", "pii", "idle:rewrite"):
        took = prov("run", step, "-j", WORKERS)
        print(f"run {step}: {took.seconds:.2f} s, {took.cpu / count * 1e6:.1f} µs of CPU a document")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, help="use only the first N archives")
    parser.add_argument("--texts", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", choices=["prov", "peer", "tracking", "overhead"], action="append")
    options = parser.parse_args()
    wanted = options.only or ["prov", "peer", "tracking", "overhead"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "pages").mkdir()
        for path in PAGES[: options.files]:
            shutil.copy(path, folder / "pages")
        if "prov" in wanted:
            ours = best_of(options.runs, lambda: time_prov(folder))
            print(f"{ours.output.decode()}prov: {ours.seconds:.2f} s, {ours.cpu:.2f} s of CPU, {ours.peak_mb:.0f} MB")
        if "peer" in wanted or "tracking" in wanted:
            modes = ("untracked", "tracked") if "tracking" in wanted else ("untracked",)
            turns = [[time_peer(folder, mode) for mode in modes] for _ in range(options.runs)]  # the machine drifts
            plain, tracked = min(turn[0] for turn in turns), min(turn[-1] for turn in turns)
            print(f"datatrove: {plain.seconds:.2f} s, {plain.cpu:.2f} s of CPU")
            if "prov" in wanted:
                print(f"prov is {plain.seconds / ours.seconds:.1f}x as fast, {plain.cpu / ours.cpu:.1f}x by CPU time")
        if "tracking" in wanted:
            slower, dearer = tracked.seconds / plain.seconds - 1, tracked.cpu / plain.cpu - 1
            print(f"tracked: {tracked.seconds:.2f} s ({slower:+.1%}), {tracked.cpu:.2f} s of CPU ({dearer:+.1%})")
            signed = Prov(folder / "signed")("import-step", folder / "tracked" / "spool", "--assume-allowed")
            print(f"{signed.output.decode()}import-step, with its add: {signed.seconds:.2f} s")
        if "overhead" in wanted:
            overhead(folder, options.texts)


if __name__ == "__main__":
    if sys.argv[1:2] in (["tracked"], ["untracked"]):
        peer(sys.argv[2], sys.argv[3], sys.argv[1] == "tracked")
    else:
        main()
