"""The time and memory of every command and its Python call, on stores of several sizes and shapes.

    python tests/benchmarks/bench_commands.py SCRATCH CASE... [--only PATTERN] [--side command|call]

A CASE is a number of texts of about 200 bytes, in one file and on 5,000 domains, or a name in shapes.py. The commands
and the calls each get a store of their own. A command's time is that of its whole process. A call's is that of the
first call in a new process, with the imports that it causes, and with any iterator read to its end.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from every_command import EVERY_COMMAND
from harness import PROV, Prov, best_of, disk_mb, timed
from shapes import SHAPES, texts

import cas

sys.path.append(str(Path(__file__).parents[1]))
from loopback_site import serve
from samples import page, prose, robots, write_jsonl, write_warc
from tokenizer_samples import EOS, byte_tokenizer

CALL = """
import collections, sys, time
started = time.perf_counter()
import cas
store = cas.Store()
result = cas.{}
if hasattr(result, "__iter__") and not hasattr(result, "__len__") or isinstance(result, cas.Reader):
    collections.deque(result, 0)
print(time.perf_counter() - started)
"""
DOMAIN = "site0.example"
FILES = {
    "source.toml": 'name = "bulk"\nkind = "other"\ncontent = "Made-up texts"\n',
    "contract.txt": "The contract\n",
    "grant.toml": 'id = "press"\nrights_holder = "A"\npurposes = ["pretraining"]\n'
    '[[link]]\nfrom = "A"\nto = "B"\ndocument = "contract.txt"\ncovers_training = true\n',
    "crawlers.txt": "GPTBot\n",
    "mix.toml": f'unit = "bytes"\n[[part]]\nname = "one"\ndomain = "{DOMAIN}"\n[[part]]\nname = "rest"\nweight = 999\n',
    "scores.csv": f"url,edu\nhttps://{DOMAIN}/one,2.5\n",
    "people.csv": "dob,zip\n1980-01-02,10115\n",
}


class Names:
    """What the names in braces stand for. Each is worked out when a line needs it, and is not timed."""

    domain, url = DOMAIN, f"https://{DOMAIN}/one"
    quotation = "a quotation that none of the documents holds word for word"

    def __init__(self, prov, shape, site):
        self.store, self.site, self.input, self.policy = cas.Store(prov.store), site, shape.path, shape.policy
        self.key = cas.status(self.store).key
        raw = shape.policy == "raw"  # media files, which fit no row
        self.raw_options = "--format warc --approved-by Counsel" * raw
        self.raw_arguments = 'format="warc", approved_by="Counsel"' * raw
        self.token_options = f"--format megatron --tokenizer {byte_tokenizer('bytes.json')} --eos {EOS}"
        self.token_arguments = f'format="megatron", tokenizer="bytes.json", eos="{EOS}"'

    def __getitem__(self, name):
        return getattr(self, name)

    @property
    def token_file(self):
        return min(Path("tokens").glob("*.bin"))

    @property
    def record(self):
        return cas.lineage(self.store, self.url).records[0].id

    @property
    def step(self):
        parent = cas.lineage(self.store, f"https://{DOMAIN}/two").records[-1].id
        return write_jsonl("step.jsonl", [{"text": prose("edited"), "parents": [parent]}])

    @property
    def rows(self):
        return "v1" if self.policy == "default" else cas.snapshot(self.store, "texts").name

    @property
    def hold(self):
        return cas.list_holds(self.store)[-1].hold

    @property
    def rule(self):
        return cas.list_rules(self.store)[-1]["rule"]

    @property
    def receipt(self):
        return cas.receipt(self.store, self.rule).signed

    @property
    def before(self):
        return list(cas.log(self.store, 2))[1].id

    @property
    def public(self):
        return cas.new_key().public


def measure(prov, side, line):
    options = {"cwd": prov.folder, "env": prov.environment}
    if side == "command":
        unfit = line == "check v1"  # as a snapshot of media files is
        return timed([PROV, *shlex.split(line, comments=True)], keep_output=False, may_fail=unfit, **options)
    timing = timed([sys.executable, "-c", CALL.format(line)], **options)
    return timing._replace(seconds=float(timing.output))


def one_side(folder, side, shape, site, only):
    prov = Prov(folder)
    os.chdir(folder)
    os.environ["PROV_HOME"] = prov.environment["PROV_HOME"]
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name in ("one", "two"):
        write_jsonl(f"{name}.jsonl", [{"text": prose(name), "url": f"https://{DOMAIN}/{name}"}])
    write_warc("robots.warc.gz", [robots(f"https://{DOMAIN}")])
    names = Names(prov, shape, site)
    shape.prepare(names.store)
    for row in EVERY_COMMAND.strip("\n").splitlines():
        command, call = map(str.strip, row[1:].split("|"))
        if re.search(only, row[2:]) and (line := command if side == "command" else call) != "-":
            line = line.format_map(names)
            os.sync()  # or this command would wait for the disk on behalf of the last
            timing = best_of(3 if row[0] == "=" else 1, lambda line=line: measure(prov, side, line))
            print(f"  {side:8}{timing.seconds:9.3f} s {timing.peak_mb:6.0f} MB  {command if command != '-' else call}")
            yield f"{command} | {call}", timing
    print(f"  disk    {disk_mb(prov.store):9.1f} MB")
    shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--only", default="")
    parser.add_argument("--side", choices=("command", "call"))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for case in options.cases:
        print(case)
        (inputs := options.scratch / "inputs").mkdir(parents=True)
        shape = texts(inputs, int(case)) if case.isdigit() else SHAPES[case](inputs)
        figures = {}
        with serve({"/page": page("/page")[1]}) as site:
            for side in [options.side] if options.side else ("command", "call"):
                timings = one_side(options.scratch / "store", side, shape, site.url, options.only)
                figures[side] = {name: (timing.seconds, timing.peak_mb) for name, timing in timings}
        (options.scratch / f"{case}.json").write_text(json.dumps(figures, indent=1))
        shutil.rmtree(inputs)


if __name__ == "__main__":
    main()
