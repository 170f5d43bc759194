"""From WARC to masked, deduplicated Megatron tokens beside datatrove, and what tracking costs a datatrove pipeline.

    python tests/benchmarks/bench_pipeline.py TOKENIZER EOS [--peer-packages FOLDER] [--runs N] [--only PART]...

The peer needs datatrove, spacy, xxhash<4, faust-cchardet, python-magic and tokenizers<1. As prov needs a later
tokenizers, put those in a folder of their own with `pip install --target`, and name it with --peer-packages.

Both sides get two workers, and take turns. The peer runs Resiliparse outside datatrove's sandbox, and reads no text
twice. It only writes MinHash signatures, and drops no duplicate. It is timed with its default word splitter, spaCy, and
with `str.split`, which is faster. bench_extract.py gives the extractors' F1.
"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import PAGES, Prov, Timing, timed, write_texts

WORKERS = 2
PARTS = {"prov": ["prov"], "peer": ["spacy", "split"], "tracking": ["untracked", "tracked"], "overhead": []}


def peer(mode, pages, out, tokenizer, eos):
    """Runs in a process of its own, as `prov` does."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import MinhashDedupSignature
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import WarcReader
    from datatrove.pipeline.tokens.megatron_tokenizer import MegatronDocumentTokenizer
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.word_tokenizers import WordTokenizer
    from resiliparse.extract.html2text import extract_plain_text

    class Split(WordTokenizer):
        word_tokenize = staticmethod(str.split)
        sent_tokenize = span_tokenize = None

    def extract(documents, rank, world_size):
        for document in documents:
            document.text = extract_plain_text(document.text, main_content=True)
            if document.text:
                yield document

    def sign_and_tokenize(documents, rank, world_size):
        """Neither of these steps passes its documents on."""
        documents = list(documents)
        for step in (signing, MegatronDocumentTokenizer(f"{out}/tokens", None, tokenizer, eos)):
            step.run(iter(documents), rank, world_size)

    signing = MinhashDedupSignature(f"{out}/signatures", language=Split() if mode == "split" else "en")
    ending = [sign_and_tokenize] if mode in PARTS["peer"] else [JsonlWriter(f"{out}/text"), signing]
    pipeline = [WarcReader(pages), extract, PIIFormatter(), *ending]
    if mode == "tracked":
        from cas.integrations.datatrove import track

        pipeline = track(pipeline, f"{out}/spool")
    # With fork the workers' CPU time is counted to this process, and they need not import anything again.
    LocalPipelineExecutor(
        pipeline, tasks=WORKERS, workers=WORKERS, logging_dir=f"{out}/logs", start_method="fork"
    ).run()


def written(folder):
    return f"  {sum(path.stat().st_size for path in folder.glob('tokens/*.bin')):,} bytes of tokens"


def time_peer(folder, tokenizer, eos, packages, mode):
    shutil.rmtree(folder / mode, ignore_errors=True)
    command = [sys.executable, __file__, "--as", mode, folder / "pages", folder / mode, tokenizer, eos]
    took = timed(command, env={**os.environ, "PYTHONPATH": packages} if packages else None)
    return took._replace(output=written(folder / mode))


def time_prov(folder, tokenizer, eos):
    prov = Prov(folder / "prov")
    commands = (
        ("add", folder / "pages", "--assume-allowed", "-j", WORKERS),
        ("run", "extract", "pii", "dedup", "-j", WORKERS),
        ("snapshot", "v1"),
        ("export", "v1", "-o", "tokens", "--format", "megatron", "--tokenizer", tokenizer, "--eos", eos, "-j", WORKERS),
    )
    took = {command[0]: prov(*command) for command in commands}
    lines = [f"  {name}: {each.seconds:.2f} s, {each.cpu:.2f} s of CPU" for name, each in took.items()]
    seconds, cpu, peaks, _ = zip(*took.values(), strict=True)
    return Timing(sum(seconds), sum(cpu), max(peaks), "\n".join([*lines, written(prov.folder)]))


def overhead(folder, count):
    """What the runner itself spends on a document, from steps that do next to nothing."""
    prov = Prov(folder / "short")
    prov("add", write_texts(folder / "short.jsonl", count, 200), "--license", "MIT")
    (prov.folder / "idle.py").write_text("def keep(d): pass\ndef rewrite(d): return d.text + '.'\n")
    for step in ("idle:keep", "pii", "idle:rewrite"):
        took = prov("run", step, "-j", WORKERS)
        print(f"run {step}: {took.seconds:.2f} s, {took.cpu / count * 1e6:.1f} µs of CPU a document")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizer", type=os.path.abspath)
    parser.add_argument("eos")
    parser.add_argument("--peer-packages", type=os.path.abspath, metavar="FOLDER")
    parser.add_argument("--files", type=int, help="use only the first N archives")
    parser.add_argument("--texts", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", choices=list(PARTS), action="append")
    options = parser.parse_args()
    wanted = options.only or list(PARTS)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "pages").mkdir()
        for path in PAGES[: options.files]:
            shutil.copy(path, folder / "pages")
        ours = partial(time_prov, folder, options.tokenizer, options.eos)
        theirs = partial(time_peer, folder, options.tokenizer, options.eos, options.peer_packages)
        modes = [mode for part in wanted for mode in PARTS[part]]
        turns = [{mode: ours() if mode == "prov" else theirs(mode) for mode in modes} for _ in range(options.runs)]
        best = {mode: min(turn[mode] for turn in turns) for mode in modes}
        for mode, took in best.items():
            name = mode if mode == "prov" else f"datatrove, {mode}"
            print(f"{name}: {took.seconds:.2f} s, {took.cpu:.2f} s of CPU, {took.peak_mb:.0f} MB")
            if mode not in PARTS["tracking"]:
                print(took.output)
            if mode in PARTS["peer"] and (own := best.get("prov")):
                print(f"  prov is {took.seconds / own.seconds:.1f}x as fast, {took.cpu / own.cpu:.1f}x by CPU time")
        if "tracking" in wanted:
            plain, tracked = best["untracked"], best["tracked"]
            slower, dearer = tracked.seconds / plain.seconds - 1, tracked.cpu / plain.cpu - 1
            print(f"tracking changes the time by {slower:+.1%}, and the CPU time by {dearer:+.1%}")
            signed = Prov(folder / "signed")("import-step", folder / "tracked" / "spool", "--assume-allowed")
            print(f"{signed.output.decode()}import-step, with its add: {signed.seconds:.2f} s")
        if "overhead" in wanted:
            overhead(folder, options.texts)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as"]:
        peer(*sys.argv[2:])
    else:
        main()
