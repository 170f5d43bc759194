"""`snapshot`, `export` and the reader, beside `add` and beside `datasets` streaming the same Parquet files.

python tests/benchmarks/bench_export.py [DOCUMENTS [BYTES_EACH]]
"""

import sys
import tempfile
from pathlib import Path

from harness import Prov, timed, write_texts

# Start-up is left out on both sides: importing `datasets` alone takes seconds.
READ = """
import sys, time
{imports}
started, cpu = time.perf_counter(), time.process_time()
count = sum(1 for row in {rows} if row["text"])
print(count, time.perf_counter() - started, time.process_time() - cpu)
"""
READERS = {
    "Reader": ("import cas", "cas.Reader(cas.Store(), 'v1', run='bench')"),
    "datasets": ("import datasets", "datasets.load_dataset('parquet-shards', split='train', streaming=True)"),
}


def main(documents=1_000_000, size=200):
    with tempfile.TemporaryDirectory() as scratch:
        texts, prov = write_texts(Path(scratch) / "texts.jsonl", documents, size), Prov(Path(scratch) / "store")
        (prov.folder / "mix.toml").write_text(f'unit = "documents"\nbudget = {documents // 2}\n')
        commands = {
            "add": ("add", texts, "--license", "CC-BY-4.0"),
            "snapshot": ("snapshot", "v1", "--policy", "raw"),
            "snapshot --mix": ("snapshot", "half", "--policy", "raw", "--mix", "mix.toml"),
            "export jsonl": ("export", "v1", "-o", "jsonl-shards"),
            "export parquet": ("export", "v1", "-o", "parquet-shards", "--format", "parquet"),
            "diff": ("diff", "v1", "half"),
        }
        add = None
        for name, arguments in commands.items():
            took = prov(*arguments)
            add = add or took
            print(
                f"{name:15} {took.seconds:6.2f} s ({took.seconds / add.seconds:.2f} of add)"
                f" {took.cpu:6.2f} s CPU ({took.cpu / add.cpu:.2f}) {took.peak_mb:4.0f} MB"
            )
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": f"{scratch}/hf"}
        for name, (imports, rows) in READERS.items():
            program = [sys.executable, "-c", READ.format(imports=imports, rows=rows)]
            count, seconds, cpu = map(
                float, timed(program, cwd=prov.folder, env=prov.environment | offline).output.split()
            )
            assert count == documents
            print(f"{name:15} {count / seconds:9,.0f} rows/s {count / cpu:9,.0f} rows/s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
