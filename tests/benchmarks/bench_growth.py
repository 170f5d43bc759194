"""What a document and a look-up cost as a store grows, and what 1% more costs.

    python tests/benchmarks/bench_growth.py SCRATCH DOCUMENTS TOKENIZER EOS [--only STAGE...]

The texts have about 100 bytes. One in 200 repeats another, and one in 200 has an email address. They are made in
batches, each deleted once it is added. The store stays in SCRATCH, so `--only` can go on with later stages.
It needs Linux, since it reads each process's time and memory from /proc.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import PROV, disk_mb, phrases

BATCH, DOMAINS, PHRASES_EACH = 10_000_000, 5000, 5


class Cost(NamedTuple):
    seconds: float
    cpu: float
    driver: float
    peak_mb: float  # of the largest process, without mapped files
    read_mb: float  # from the disk
    output: bytes


def url_of(number):
    return f"https://site{number % DOMAINS}.example/{number}"


def write_batch(path, first, count):
    """As `write_texts` does, a column at a time, which is thirty times as fast."""
    stock, chooser = pa.array(phrases()), np.random.default_rng(first)
    with open(path, "wb") as file:
        for start in range(first, first + count, 200_000):
            numbers = np.arange(start, min(start + 200_000, first + count))
            picks = chooser.integers(len(stock), size=(PHRASES_EACH, len(numbers)))
            picks[:, 199::200] = picks[:, 99::200][:, : len(numbers) // 200]
            name, site = (pa.array(each).cast(pa.string()) for each in (numbers, numbers % DOMAINS))
            mail = pc.if_else(numbers % 200 == 50, pc.binary_join_element_wise("ann", name, "@mailbox.org", ""), "")
            text = pc.binary_join_element_wise(*map(stock.take, picks), mail, " ")
            parts = '{"url": "https://site', site, ".example/", name, '", "text": "', text, '"}\n'
            rows = pc.binary_join_element_wise(*parts, "")
            file.write(rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()])


def private_mb(pid):
    """The most memory, other than mapped files, that this process or one below it now has."""
    with suppress(OSError, StopIteration):  # it has just ended
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        own = int(next(line for line in lines if line.startswith("RssAnon")).split()[1]) / 1024
        below = [each for path in Path(f"/proc/{pid}/task").glob("*/children") for each in path.read_text().split()]
        return max([own, *map(private_mb, below)])
    return 0


class Growth:
    def __init__(self, options):
        self.folder, self.count, self.store = options.scratch, options.documents, options.scratch / ".prov"
        self.tokens_as = "--format", "megatron", "--tokenizer", options.tokenizer, "--eos", options.eos
        self.environment = {**os.environ, "PROV_HOME": str(self.folder / "home"), "PROV_DIR": str(self.store)}

    def prov(self, *arguments):
        with tempfile.TemporaryFile() as output:
            started, peak, pause = time.perf_counter(), 0, 0.001
            command = [PROV, *map(str, arguments)]
            child = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=output)
            while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                peak = max(peak, private_mb(child.pid))
                time.sleep(pause := min(pause * 1.05, 0.2))
            seconds = time.perf_counter() - started
            ticks = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            _, child.returncode, used = os.wait4(child.pid, 0)
            output.seek(0)
            if child.returncode:
                raise SystemExit(f"{command} failed: {output.read()[-2000:]}")
            driver = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            return Cost(seconds, used.ru_utime + used.ru_stime, driver, peak, used.ru_inblock / 2000, output.read())

    def bulk(self, name, count, *arguments):
        before, cost = disk_mb(self.store), self.prov(*arguments)
        print(
            f"{name:22} {cost.seconds:8.1f} s {cost.cpu:8.1f} s CPU {cost.cpu / count * 1e6:7.2f} us each"
            f"  driver {cost.driver / cost.cpu:5.1%} {cost.peak_mb:5.0f} MB"
            f"  stored {(disk_mb(self.store) - before) / count * 1e6:6.1f} B each"
        )

    def look_up(self, name, *commands):
        """The first command runs with none of the store in memory. The time is the least of the others."""
        os.sync()
        for path in filter(Path.is_file, [*self.store.rglob("*"), *self.folder.glob("tokens/*")]):
            with open(path) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        cold, *warm = (self.prov(*command) for command in commands)
        seconds, cpu = min(each.seconds for each in warm), min(each.cpu for each in warm)
        print(f"{name:22} {seconds:8.3f} s {cpu:8.3f} s CPU  cold: {cold.seconds:.3f} s, {cold.read_mb:.1f} MB read")

    def add_batch(self, name, first, count, again=False):
        write_batch(path := self.folder / f"{first}.jsonl", first, count)
        for each in [name, "the same again"][: 1 + again]:
            self.bulk(each, count, "add", path, "--license", "CC0-1.0", "--source", "bulk")
        path.unlink()

    def add(self):
        self.folder.mkdir(parents=True)
        self.prov("init")
        for first in range(0, self.count, BATCH):
            count = min(BATCH, self.count - first)
            self.add_batch(f"add to {first + count:,}", first, count, again=first + count == self.count)

    def pii(self):
        self.bulk("pii", self.count, "run", "pii")

    def dedup(self):
        self.bulk("dedup", self.count, "run", "dedup")

    def snapshot(self):
        self.bulk("snapshot", self.count, "snapshot", "v1", "--policy", "raw")

    def tokens(self):
        self.bulk("token export", self.count, "export", "v1", "-o", "tokens", *self.tokens_as)

    def verify(self):
        self.bulk("verify", self.count, "verify")

    def more(self):
        """The figures after the `add` are per document of the whole store, so that they compare with the first."""
        self.add_batch("1% more: add", self.count, self.count // 100)
        self.bulk("1% more: pii, dedup", self.count, "run")
        self.bulk("1% more: snapshot", self.count, "snapshot", "v2", "--policy", "raw")
        self.bulk("1% more: verify --new", self.count, "verify", "--new")

    def look_ups(self):
        urls = [url_of(self.count // 7 * n // 200 * 200 + int(time.time()) % 40) for n in range(1, 7)]
        record = json.loads(self.prov("log", urls[0], "--json").output)["records"][0]["id"]
        files = sorted(self.folder.glob("tokens/*.bin"))
        self.look_up("show", *[("show", record)] * 6)
        self.look_up("log URL", *[("log", urls[0])] * 6)
        self.look_up("find --url", *[("find", "--url", urls[0])] * 6)
        blame = "blame", files[len(files) // 2], "--tokens", "1000:1001"
        export = json.loads((self.folder / "tokens" / "manifest.json").read_text())["export"]
        self.look_up("blame", *[blame] * 6)
        self.look_up("blame --export", *[(*blame, "--export", export)] * 6)
        self.look_up("prove", *[("prove", "v1", "--url", urls[0], "-o", "proof")] * 6)
        self.look_up("erase", *[("remove", "--url", url, "--reason", "asked", "--erase", "--yes") for url in urls])
        print(f"the store: {disk_mb(self.store):,.0f} MB, of which the index {disk_mb(self.store / 'index'):,.0f}")


STAGES = "add", "pii", "dedup", "snapshot", "tokens", "verify", "more", "look_ups"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("documents", type=int)
    parser.add_argument("tokenizer", type=os.path.abspath)
    parser.add_argument("eos")
    parser.add_argument("--only", nargs="+", choices=STAGES)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for stage in options.only or STAGES:
        getattr(Growth(options), stage)()
    if not options.only:
        shutil.rmtree(options.scratch)


if __name__ == "__main__":
    main()
