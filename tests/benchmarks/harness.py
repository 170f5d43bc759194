"""What the benchmarks share: inputs, and timing whole processes."""

import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

DATA = Path(os.environ.get("PROV_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
PAGES = sorted((DATA / "pages").glob("*.warc.gz"))
PROV = str(Path(sys.executable).with_name("prov"))


class Timing(NamedTuple):
    seconds: float
    cpu: float
    peak_mb: float  # of the largest process
    output: bytes


def timed(command, keep_output=True, may_fail=False, **options):
    """Run a command to its end. GNU time reads the peak memory, since a fork of this process would inherit ours."""
    started = time.perf_counter()
    measured = ["/usr/bin/time", "-f", "\n%U %S %M", *map(str, command)]
    output = subprocess.PIPE if keep_output else subprocess.DEVNULL
    done = subprocess.run(measured, stdout=output, stderr=subprocess.PIPE, **options)
    seconds = time.perf_counter() - started
    if done.returncode > may_fail:
        raise SystemExit(f"{command} failed:\n{(done.stdout or b'').decode()[-2000:]}{done.stderr.decode()[-2000:]}")
    user, system, peak = map(float, done.stderr.splitlines()[-1].split())
    return Timing(seconds, user + system, peak / 1024, done.stdout)


def best_of(runs, measure):
    """The fastest of several calls of `measure`, which returns a Timing."""
    return min(measure() for _ in range(runs))


class Prov:
    """A new store in `folder`. Calling it runs and times a command there."""

    def __init__(self, folder, home=None):
        self.folder = Path(folder)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.store = self.folder / ".prov"
        self.environment = {**os.environ, "PROV_HOME": str(home or self.folder / "home"), "PROV_DIR": str(self.store)}
        self("init")

    def __call__(self, *arguments):
        return timed([PROV, *arguments], cwd=self.folder, env=self.environment)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").output)


def disk_mb(folder):
    return sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*") if path.is_file()) / 1e6


def phrases():
    """Runs of three words from the real pages' main texts, so that made-up texts compress as real ones do."""
    with gzip.open(DATA / "pages" / "labels.jsonl.gz", "rt") as file:
        words = re.findall(r"[A-Za-z]+[,.]?", " ".join(json.loads(line).get("main_text") or "" for line in file))
    return [" ".join(words[start : start + 3]) for start in range(len(words) - 3)]


def write_texts(path, count, size=2000, *, domains=5000, seed=1):
    """Distinct JSONL rows of about `size` bytes. Row n has the URL https://site{n % domains}.example/{seed}/{n}."""
    chooser, stock = random.Random(seed), phrases()
    mean = list(accumulate(map(len, stock)))[-1] / len(stock) + 1
    with open(path, "w") as file:
        for n in range(count):
            text = " ".join(chooser.choices(stock, k=max(2, round(size / mean))))
            url = f"https://site{n % domains}.example/{seed}/{n}"
            file.write(f'{{"id": "{seed}-{n}", "url": "{url}", "text": "{text}"}}\n')
    return Path(path)
