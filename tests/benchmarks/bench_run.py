"""`RunReader` beside `datasets` streaming, tokenising and packing the same documents; then `blame` and `find`.

python tests/benchmarks/bench_run.py [DOCUMENTS [BYTES_EACH [STEPS]]]

Both sides use GPT-2's tokenizer and give batches of 32 sequences of 2,048 tokens. `datasets` shuffles in a buffer of
10,000 documents, and the reader in its plan's windows. Imports are left out on both sides.
"""

import sys
import tempfile
from pathlib import Path

from harness import Prov, best_of, timed, write_texts
from huggingface_hub import hf_hub_download

BATCH, LENGTH, EOS = 32, 2048, "<|endoftext|>"
READ = """
import sys, time
from itertools import islice
import numpy as np
{setup}
started, cpu = time.perf_counter(), time.process_time()
count = sum(batch["input_ids"].size for batch in islice({batches}, {steps}))
print(count, time.perf_counter() - started, time.process_time() - cpu)
"""
DATASETS = f"""
import datasets, tokenizers
from itertools import chain

def usual(tokenizer, rows):  # one map tokenises to lists, and the next groups them
    def tokenize(some):
        return {{"input_ids": [[*each.ids, 50256] for each in tokenizer.encode_batch(some["text"])]}}

    def group(some):
        ids = list(chain.from_iterable(some["input_ids"]))
        return {{"input_ids": [ids[at : at + {LENGTH}] for at in range(0, len(ids) - {LENGTH - 1}, {LENGTH})]}}

    return rows.map(tokenize, batched=True, remove_columns="text").map(group, batched=True)

def tuned(tokenizer, rows):  # one map, with no Python list of tokens
    def pack(some, end=np.array([50256], np.uint32)):
        encoded = (np.from_dlpack(tokenizer.encode(each).ids_dlpack) for each in some["text"])
        ids = np.concatenate([part for each in encoded for part in (each, end)])
        return {{"input_ids": list(ids[: len(ids) // {LENGTH} * {LENGTH}].reshape(-1, {LENGTH}))}}

    return rows.map(pack, batched=True, remove_columns="text")

def batches(pack):
    tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1]).compile()
    rows = datasets.load_dataset("shards", split="train", streaming=True).select_columns("text")
    for batch in pack(tokenizer, rows.shuffle(seed=0, buffer_size=10_000)).iter({BATCH}, drop_last_batch=True):
        yield {{"input_ids": np.array(batch["input_ids"], np.int64)}}
"""
READERS = {
    "RunReader": ("import cas, tokenizers; cas.RunReader", "cas.RunReader(cas.Store(), 'bench')"),
    "datasets, usual": (DATASETS, "batches(usual)"),
    "datasets, tuned": (DATASETS, "batches(tuned)"),
}


def main(documents=100_000, size=4000, steps=None):
    tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    with tempfile.TemporaryDirectory() as scratch:
        texts, prov = write_texts(Path(scratch) / "texts.jsonl", documents, size), Prov(Path(scratch) / "store")
        prov("add", texts, "--license", "CC0-1.0", "--assume-allowed")
        prov("snapshot", "v1", "--policy", "raw")
        prov("export", "v1", "-o", "shards", "--format", "parquet")
        before = (
            sum(path.stat().st_size for path in (prov.store / "objects").iterdir()) + Path(tokenizer).stat().st_size
        )
        options = "--batch-size", BATCH, "--sequence-length", LENGTH, "--tokenizer", tokenizer, "--eos", EOS
        took = prov("plan", "v1", "--run", "bench", *options)
        stored = sum(path.stat().st_size for path in (prov.store / "objects").iterdir()) - before
        print(
            f"plan {took.seconds:.1f} s, {took.cpu:.1f} s CPU, {took.peak_mb:.0f} MB; {stored / documents:.1f} B each"
        )
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": f"{scratch}/hf"}
        for name, (setup, batches) in READERS.items():
            program = [sys.executable, "-c", READ.format(setup=setup, batches=batches, steps=steps), tokenizer]
            took = timed(program, cwd=prov.folder, env=prov.environment | offline)
            count, seconds, cpu = map(float, took.output.split())
            print(
                f"{name:17} {count:13,.0f} tokens, {count / seconds / 1e6:5.2f} M/s,"
                f" {count / cpu / 1e6:5.2f} M/s of CPU, {took.peak_mb:4.0f} MB"
            )
        last = prov.json("log", "--run", "bench")["plan"]["last_step"]
        prov("pin", "v1", "--run", "bench", "--step", last)
        document = prov.json("blame", "--run", "bench", "--step", last)["documents"][0]
        for command in (
            ("show", document["id"]),
            ("blame", "--run", "bench", "--step", last),
            ("find", "--url", document["url"]),
        ):
            took = best_of(3, lambda: prov(*command))  # noqa: B023
            print(f"{command[0]:6} {took.seconds:5.2f} s, {took.cpu:5.2f} s CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
