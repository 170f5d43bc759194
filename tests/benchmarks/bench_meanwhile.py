"""How long a takedown waits during each long command.

    python tests/benchmarks/bench_meanwhile.py SCRATCH DOCUMENTS TOKENIZER EOS

A takedown waits only for the store's lock, so the longest time for which a command holds it is the longest wait.
One real erasure is also made during each command, and timed as a whole process. It needs Linux.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from bench_growth import DOMAINS, Growth, url_of, write_batch
from harness import PROV

ERASE_AFTER = 1.0  # seconds
ERASE = "--reason", "asked", "--erase", "--yes"


def holds_lock(pid, inode):
    """From /proc/locks, since trying the lock would not tell the command from the erasure."""
    rows = (line.split() for line in Path("/proc/locks").read_text().splitlines())
    return any(row[1] == "FLOCK" and row[4] == str(pid) and row[5].endswith(f":{inode}") for row in rows)


def cpu_of(pid):
    """Without its workers."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


class Meanwhile(Growth):
    victims = count(1)

    def erase(self):
        time.sleep(ERASE_AFTER)
        return self.prov("remove", "--url", url_of(next(self.victims)), *ERASE)

    def during(self, name, *arguments, erase=True):
        (self.store / "lock").touch()
        inode = (self.store / "lock").stat().st_ino
        command, started = [PROV, *map(str, arguments)], time.perf_counter()
        child = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=subprocess.DEVNULL)
        free, longest = (started, 0.0), (0.0, 0.0)
        with ThreadPoolExecutor(1) as beside:
            erasure = beside.submit(self.erase) if erase else None
            while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                is_held, now = holds_lock(child.pid, inode), (time.perf_counter(), cpu_of(child.pid))
                if is_held:
                    longest = max(longest, (now[0] - free[0], now[1] - free[1]))
                else:
                    free = now
                time.sleep(0.01)
            seconds = time.perf_counter() - started
        if child.wait():
            raise SystemExit(f"{command} failed")
        took = f"  the erasure {erasure.result().seconds:5.2f} s, {erasure.result().cpu:.2f} s CPU" if erasure else ""
        print(f"{name:16} {seconds:6.1f} s  longest lock {longest[0]:5.2f} s, {longest[1]:5.2f} s CPU{took}")

    def all(self):
        self.folder.mkdir(parents=True)
        self.prov("init")
        self.prov("push", "early")
        write_batch(texts := self.folder / "texts.jsonl", 0, self.count)
        self.during("add", "add", texts, "--license", "CC0-1.0", "--source", "bulk")
        texts.unlink()
        self.during("recheck", "recheck")
        self.during("pii", "run", "pii")
        self.during("dedup", "run", "dedup")
        self.during("snapshot", "snapshot", "v1", "--policy", "raw")
        self.during("token export", "export", "v1", "-o", "tokens", *self.tokens_as)
        self.during("refresh", "export", "v1", "-o", "tokens", "--refresh")
        self.during("plan", "plan", "v1", "--run", "r", "--batch-size", 512)
        self.during("report", "report", "summary", "v1")
        self.during("gc", "gc")
        self.during("verify", "verify")
        self.during("push", "push", "remote")
        self.pulls()
        sites = self.folder / "sites.txt"
        sites.write_text("".join(f"site{number}.example\n" for number in range(100, DOMAINS // 2)))
        self.during("large erasure", "remove", "--list", "domain", sites, *ERASE)

    def pulls(self):
        """Into a clone of the empty store. A takedown there makes the pull a join."""
        own = self.store, self.environment
        for name, erase in (("pull", False), ("pull and join", True)):
            self.prov("clone", "early", "behind")
            self.store = self.folder / "behind" / ".prov"
            self.environment = {**self.environment, "PROV_DIR": str(self.store)}
            self.during(name, "pull", "remote", erase=erase)
            shutil.rmtree(self.store.parent)
            self.store, self.environment = own


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("documents", type=int)
    parser.add_argument("tokenizer", type=os.path.abspath)
    parser.add_argument("eos")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    Meanwhile(options).all()
    shutil.rmtree(options.scratch)


if __name__ == "__main__":
    main()
