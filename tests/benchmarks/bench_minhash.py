"""Speed and recall of signatures, then time and peak memory of finding duplicates among many.

Usage: python tests/benchmarks/bench_minhash.py [DOCUMENTS]   (about 340 bytes of temporary files for each)
"""

import random
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cas.steps.dedup.minhash import DIGEST_SIZE, SIZE, signatures
from cas.steps.dedup.sample import Sample

sys.path.append(str(Path(__file__).parents[1]))
from signed import duplicates_among

PAIRS = 5000


def accuracy(path):
    generator = random.Random(1)
    vocabulary = [f"{number:x}" for number in range(1 << 16)]
    for shift in (20, 67, 127):  # of 380 shingles
        runs = (generator.choices(vocabulary, k=384 + shift) for _ in range(PAIRS))
        texts = [" ".join(words) for run in runs for words in (run[:384], run[shift:])]
        samples, start = [(text, Sample([], [text])) for text in texts], time.process_time()
        path.write_bytes(b"".join(signatures(samples[at : at + 512]).tobytes() for at in range(0, len(texts), 512)))
        each = (time.process_time() - start) / len(texts)
        merged = len(duplicates_among(path.read_bytes(), path.parent))
        print(
            f"Jaccard {(380 - shift) / (380 + shift):.2f}: {merged} of {PAIRS} pairs merged; "
            f"{each * 1e6:.0f} µs a signature of {len(texts[0])} bytes"
        )


def scale(path, count, crowd):
    generator = np.random.default_rng(1)
    with path.open("wb") as file:
        for start in range(0, count, 50_000):
            rows = generator.integers(0, 256, (min(50_000, count - start), SIZE), np.uint8)
            if crowd:
                rows[:, DIGEST_SIZE:][rows[:, DIGEST_SIZE:] > 8] = 255
            else:
                rows[9::10] = rows[:-9:10]
            rows.tofile(file)
    start = time.process_time()
    found = len(duplicates_among(np.memmap(path, mode="r"), path.parent))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    kind = "near-identical" if crowd else "mostly distinct"
    print(f"{count} {kind}: {found} duplicates in {time.process_time() - start:.1f} s; peak so far {peak:.0f} MB")


if __name__ == "__main__":
    documents = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with TemporaryDirectory() as folder:
        file = Path(folder) / "signatures"
        accuracy(file)
        scale(file, min(documents, 1_000_000), crowd=True)
        scale(file, documents, crowd=False)
