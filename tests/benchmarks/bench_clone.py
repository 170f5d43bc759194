"""`prov clone` to a local path, verification included, against `git clone --no-local` of the same documents.

python tests/benchmarks/bench_clone.py [DOCUMENTS] [RUNS]
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Prov, best_of, timed, write_texts


def git_repository(folder, texts):
    """One commit with a file for each text, a thousand to a folder."""
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", folder], check=True)
    with subprocess.Popen(["git", "-C", folder, "fast-import", "--quiet"], stdin=subprocess.PIPE) as git:
        git.stdin.write(b"commit refs/heads/main\ncommitter bench <bench@example.org> 0 +0000\ndata 0\n")
        with texts.open() as rows:
            for number, row in enumerate(rows):
                text = json.loads(row)["text"].encode()
                git.stdin.write(b"M 644 inline %d/%d.txt\ndata %d\n%b\n" % (number // 1000, number, len(text), text))


def main(documents=200_000, runs=3):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        texts, copy = write_texts(folder / "texts.jsonl", documents), folder / "copy"
        prov = Prov(folder / "store")
        prov("add", texts)
        prov("push", folder / "remote")
        git_repository(folder / "git", texts)
        commands = {
            "prov clone": lambda: prov("clone", folder / "remote", copy),
            "prov clone --no-bodies": lambda: prov("clone", "--no-bodies", folder / "remote", copy),
            "git clone --no-local": lambda: timed(["git", "clone", "-q", "--no-local", folder / "git", copy]),
            "git clone --no-local --bare": lambda: timed(
                ["git", "clone", "-q", "--no-local", "--bare", folder / "git", copy]
            ),
        }
        for name, command in commands.items():
            best = best_of(runs, lambda command=command: shutil.rmtree(copy, ignore_errors=True) or command())
            print(f"{name:28} {best.seconds:6.2f} s  {best.cpu:6.2f} s CPU  {best.peak_mb:5.0f} MB peak", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
