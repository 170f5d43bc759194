"""CPU time and bytes per document, for the driver and for the workers: the figures of docs/performance.md.

    python tests/benchmarks/bench_scale.py [--ray] [--profile] [--only add] [--tokenizer FILE EOS] [CASE...]

A case is DOCUMENTSxBYTES. Each operation runs in a process of its own, first on a small store and then on the large
one. "Fixed" is the driver's time to start Python, join Ray and do the small one, which imports what is needed. It is
left out of the driver's time per document, and counted in the "whole" share. With --ray, the workers' time is that
inside tasks, and Ray's own servers are not counted. Ray's threads in the driver also take some time each second with
no work at all. That "idle" time shrinks as workers are added, so it too counts only in the whole share.
"""

import argparse
import json
import os
import pickle
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path

from harness import Prov, disk_mb, timed, write_texts

sys.path.append(str(Path(__file__).parents[1]))

SMALL, DOMAINS = 8000, 5000

OPERATIONS = {
    "add": "cas.add(store, 'texts.jsonl', license='MIT', jobs=jobs)",
    "sign-in": "cas.sign_in(cas.Store('other'), 'spool', license='MIT', jobs=jobs)",
    "clone": "cas.clone(store.path, 'clone', jobs=jobs)",
    "pull": "cas.pull(cas.Store('behind'), store.path, jobs=jobs)",
    "index": "store.build_index(jobs)",
    "pii": "cas.run(store, 'pii', jobs=jobs)",
    "dedup": "cas.run(store, 'dedup', jobs=jobs)",
    "snapshot": "cas.snapshot(store, 'v1', policy='raw', jobs=jobs)",
    "export": "cas.export(store, 'v1', 'shards', jobs=jobs)",
    "tokens": "cas.export(store, 'v1', 'tokens', format='megatron', tokenizer=tokenizer, eos=eos, jobs=jobs)",
    "verify": "cas.verify(store, jobs=jobs)",
    "recheck": "cas.recheck(store, 'robots.warc.gz', jobs=jobs)",
    "copyright": "cas.run(store, 'copyright', jobs=jobs)",
    "decontaminate": "cas.run(store, 'decontaminate', jobs=jobs,"
    " parameters={'decontaminate': {'against': 'questions.jsonl'}})",
    "quality": "cas.run(store, 'quality', jobs=jobs)",
}


def prepare(prov, operation):
    from samples import prose, robots, write_jsonl, write_warc

    for name in ("other", "clone", "shards", "tokens"):
        shutil.rmtree(prov.folder / name, ignore_errors=True)
    if operation == "add":
        prov("clone", prov.store, "behind")
    elif operation == "sign-in":
        prov("clone", prov.store.with_name("behind"), "other")
        prov("work", "texts.jsonl", "--spool", "spool")
    elif operation == "index":
        shutil.rmtree(prov.store / "index")
    elif operation == "recheck":
        sites = (f"https://site{number}.example" for number in range(DOMAINS))
        write_warc(prov.folder / "robots.warc.gz", map(robots, sites))
    elif operation == "decontaminate":
        write_jsonl(prov.folder / "questions.jsonl", [{"text": prose(number)} for number in range(1000)])


def cpu(*whose):
    return sum(usage.ru_utime + usage.ru_stime for usage in map(resource.getrusage, whose))


def metered(function, task):
    before = cpu(resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    result = function(task)
    return result, cpu(resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN) - before, len(pickle.dumps((task, result)))


def idle_rate(seconds=3):
    time.sleep(1.5)  # for Ray to finish reporting the last tasks
    before = time.process_time()
    time.sleep(seconds)
    return (time.process_time() - before) / seconds


def measure(operation, address, profile, tokenizer, eos):
    """The driver's side. With Ray, any process that the driver forks counts as the driver."""
    import cProfile

    import cas
    from cas.integrations.ray import cluster
    from cas.parallel.pool import fork_map

    totals = Counter()
    with ExitStack() as stack:
        inner = stack.enter_context(cluster(address)) if address else partial(fork_map, jobs=2)

        def mapper(function, tasks):
            for result, seconds, size in inner(partial(metered, function), tasks):
                totals.update(workers=seconds, moved=size, tasks=1)
                yield result

        def perform(folder):
            with chdir(folder):
                names = {"cas": cas, "store": cas.Store("."), "jobs": mapper, "tokenizer": tokenizer, "eos": eos}
                eval(OPERATIONS[operation], names)

        perform("small")
        totals.clear()
        rate = idle_rate() if address else 0
        fixed, forked, started = cpu(resource.RUSAGE_SELF), cpu(resource.RUSAGE_CHILDREN), time.monotonic()
        if profile:
            profiler = cProfile.Profile(time.thread_time)
            stack.callback(profiler.dump_stats, profile)
            stack.enter_context(profiler)
        perform("large")
        driver, forked = cpu(resource.RUSAGE_SELF) - fixed, cpu(resource.RUSAGE_CHILDREN) - forked
        idle = rate * (time.monotonic() - started)
    times = {"driver": driver + forked - idle} if address else {"driver": driver, "workers": forked}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        json.dumps(
            {"workers": 0, "moved": 0, "tasks": 0, **totals, **times, "fixed": fixed, "idle": idle, "peak": peak}
        )
    )


def run_case(case, options, address, access):
    count, size = map(int, case.split("x"))
    with tempfile.TemporaryDirectory() as folder:
        small, large = (Prov(Path(folder, name), Path(folder, "home")) for name in ("small", "large"))
        write_texts(small.folder / "texts.jsonl", SMALL, size)
        given = write_texts(large.folder / "texts.jsonl", count, size, domains=DOMAINS).stat().st_size
        environment = {name: value for name, value in large.environment.items() if name != "PROV_DIR"} | access
        print(f"\n{count:,} texts, {given / count:.0f} bytes of input each. Per document:")
        print(
            "operation     workers us  driver us   idle s  share  whole  fixed s  tasks  moved B  store B  index B"
            "  driver peak MB"
        )
        for operation in options.only or [each for each in OPERATIONS if options.tokenizer[0] or each != "tokens"]:
            prepare(small, operation)
            prepare(large, operation)
            before = disk_mb(large.store), disk_mb(large.store / "index")
            profile = f"{tempfile.gettempdir()}/{operation}-{case}.prof" if options.profile else ""
            command = [sys.executable, os.path.abspath(__file__), "--measure", operation, address, profile]
            used = json.loads(timed([*command, *options.tokenizer], cwd=folder, env=environment).output)
            driver, workers, whole = used["driver"], used["workers"], used["driver"] + used["fixed"] + used["idle"]
            index = disk_mb(large.store / "index") - before[1]
            stored = disk_mb(large.store) - before[0] - index
            print(
                f"{operation:13} {workers / count * 1e6:10.1f} {driver / count * 1e6:10.3f}"
                f" {used['idle']:8.2f} {driver / (driver + workers):6.1%}"
                f" {whole / (whole + workers):6.1%} {used['fixed']:8.2f} {used['tasks']:6}"
                f" {used['moved'] / count:8.1f} {stored / count * 1e6:8.0f} {index / count * 1e6:8.0f}"
                f" {used['peak']:15.0f}  {profile}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["200000x2000", "1000000x100"])
    parser.add_argument("--ray", action="store_true", help="use a two-node cluster on loopback, not two forks")
    parser.add_argument("--only", action="append", choices=OPERATIONS, help="each needs add before it")
    parser.add_argument("--tokenizer", nargs=2, default=["", ""], metavar=("FILE", "EOS"), help="an absolute path")
    parser.add_argument("--profile", action="store_true", help="write a profile of the driver")
    parser.add_argument("--measure", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure)
    with ExitStack() as stack:
        address, access = "", {}
        if options.ray:
            from ray_cluster import two_nodes

            address, access, *_ = stack.enter_context(two_nodes())
        for case in options.cases:
            run_case(case, options, address, access)


if __name__ == "__main__":
    main()
