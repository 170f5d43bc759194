"""`add` and `verify` beside git, restic, DVC and Oxen, and beside the limit of decompressing and hashing alone.

    python tests/benchmarks/bench_store.py SCRATCH [--peers-python PATH] [--texts N] [--runs N]
        [--shape NAME...] [--again]

restic comes from PATH, and DVC and Oxen from the given Python. An absent peer is left out. Each peer gets its best
form: git a prepared fast-import stream, the others files already unpacked. Every time includes a sync to disk.
With --shape, only `add` and git are run, in turns, on texts of those shapes. With --again, each kind of input is
added twice.
"""

import argparse
import gzip
import json
import os
import random
import shutil
import subprocess
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from harness import DATA, PAGES, Prov, best_of, disk_mb, timed, write_texts
from warcio import ArchiveIterator

from cas.ingest.readers.framing import Cursor

QUIET = {**os.environ, "DVC_NO_ANALYTICS": "1", "RESTIC_PASSWORD": "benchmark", "OXEN_OTEL_ENDPOINT": ""}

# Two processes that inflate each gzip member and hash it, with the libraries that prov uses.
LIMIT = """
import os, sys
from blake3 import blake3
from isal.igzip_lib import DECOMP_GZIP, IgzipDecompressor
child = os.fork()
for path in sys.argv[1 + bool(child) :: 2]:
    with open(path, "rb") as file:
        data = b""
        while data := data or file.read(1 << 16):
            member, hasher = IgzipDecompressor(DECOMP_GZIP), blake3()
            while hasher.update(member.decompress(data)) and not member.eof:
                data = file.read(1 << 16)
            hasher.digest()
            data = member.unused_data
if child:
    os.wait()
"""


_HAN = [chr(code) for code in range(0x4E00, 0x5A00)]


def _with_query(row, chooser):
    number, site = chooser.randrange(10**7), row["url"].rpartition("/")[0]
    word = quote(row["text"][:12].strip())
    queries = f"id={number}", f"p={number}&lang=en", f"t={number}&utm_source=feed", f"q={word}&page={number % 9}"
    return row | {"url": f"{site}/view.php?{chooser.choice(queries)}"}


def _with_columns(row, chooser):
    scores = {"language": "en", "language_score": chooser.random(), "token_count": len(row["text"]) // 4}
    return row | {"dump": "2024-10", "date": f"2024-03-{chooser.randrange(1, 29):02}T10:00:00Z", **scores}


def _in_chinese(row, chooser):
    text = "".join(chooser.choices(_HAN, k=len(row["text"]) // 3))
    return row | {"text": text, "url": f"{row['url']}/{quote(text[:4])}" if chooser.random() < 0.2 else row["url"]}


SHAPES = {  # a text's bytes, the hosts, and a change to each row
    "2kb": (2000, 5000, None),
    "200b": (200, 5000, None),
    "queries": (2000, 5000, _with_query),
    "queries-200b": (200, 5000, _with_query),
    "hosts": (2000, 10**9, None),
    "columns": (2000, 5000, _with_columns),
    "chinese": (2000, 5000, _in_chinese),
}


def page_bodies():
    for path in PAGES:
        with open(path, "rb") as file:
            yield from (each.content_stream().read() for each in ArchiveIterator(file) if each.rec_type == "response")


def unpack(bodies, folder, files=True):
    """Write the bodies as files, a thousand a folder, and as a fast-import stream."""
    with open(folder / "stream", "wb") as stream:
        stream.write(b"commit refs/heads/main\ncommitter a <a@example.org> 0 +0000\ndata 0\n")
        for number, body in enumerate(bodies):
            if files:
                path = folder / "files" / "data" / str(number // 1000) / str(number)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(body)
            stream.write(b"M 644 inline %d/%d\ndata %d\n%b\n" % (number // 1000, number, len(body), body))


def peer(folder, stored, prepare, command):
    shutil.rmtree(stored, ignore_errors=True)
    subprocess.run(f"{prepare} && sync", shell=True, cwd=folder, env=QUIET, check=True, capture_output=True)
    return timed(["sh", "-c", f"{command} && sync -f ."], cwd=folder, env=QUIET)


def peers(folder, python):
    files = folder / "files"
    git = "git -C git -c core.compression=1 -c pack.compression=1 fast-import --quiet --depth=0 < stream"
    yield "git", folder / "git", (folder, "git init -q --bare -b main git", git)
    if shutil.which("restic"):
        backup = "restic -q --no-cache -r restic backup files/data"
        yield "restic", folder / "restic", (folder, "restic -q --no-cache -r restic init", backup)
    if python:
        dvc = f"{python} -m dvc"
        setup = f"rm -rf data.dvc ../dvc-site; {dvc} init -q --no-scm && {dvc} config core.check_update false"
        setup += f" && {dvc} config core.site_cache_dir {folder}/dvc-site"
        yield "DVC", files / ".dvc", (files, setup, f"{dvc} add -q data")
        oxen = f"HOME={folder} {python} -c 'import oxen, oxen.user; r = oxen.Repo(\".\"); {{}}'".format
        setup = oxen('oxen.user.config_user("a", "a@example.org"); r.init()')
        yield "Oxen", files / ".oxen", (files, setup, oxen('r.add("data"); r.commit("m")'))


def compare(name, inputs, bodies, folder, options):
    folder.mkdir(parents=True)
    unpack(bodies, folder)
    prov = None

    def add(*more):
        nonlocal prov
        prov = Prov(folder / "prov")
        os.sync()
        return prov("add", *inputs, *more)

    print(f"\n{name}")
    if inputs == PAGES:
        print(
            f"  add with robots.txt  {best_of(options.runs, lambda: add(DATA / 'robots/real.warc.gz')).seconds:.3f} s"
        )
    ours = best_of(options.runs, add)
    print(f"  add      {ours.seconds:7.3f} s  {disk_mb(prov.store):6.1f} MB  peak {ours.peak_mb:.0f} MB")
    for peer_name, stored, (where, prepare, command) in peers(folder, options.peers_python):
        runs = options.runs if inputs == PAGES or peer_name in ("git", "restic") else 1
        theirs = min(peer(where, stored, prepare, command) for _ in range(runs))
        print(
            f"  {peer_name:8} {theirs.seconds:7.3f} s  {disk_mb(stored):6.1f} MB  {theirs.seconds / ours.seconds:.1f}x"
        )
    verify = best_of(options.runs, lambda: prov("verify"))
    fsck = best_of(options.runs, lambda: timed(["git", "-C", folder / "git", "fsck"]))
    print(f"  verify   {verify.seconds:7.3f} s  git fsck {fsck.seconds:.3f} s  {fsck.seconds / verify.seconds:.1f}x")
    record = prov.json("log", "https://site7.example/1/7")["records"][0]["id"] if inputs != PAGES else None
    if record:
        click = best_of(20, lambda: timed([sys.executable, "-c", "import click"])).seconds
        for arguments in (["--help"], ["show", record[:12]]):
            seconds = min(prov(*arguments) for _ in range(20)).seconds
            print(f"  {arguments[0]:8} {seconds:7.3f} s  {seconds / click:.1f} times `import click` ({click:.3f} s)")
    shutil.rmtree(folder)


def crawls(folder, count):
    """The pages' files, and copies of them with other dates."""
    yield from PAGES
    for year in range(2025, 2026 - count, -1):
        for path in PAGES:
            with open(path, "rb") as file, open(copy := folder / f"{year}-{path.name}", "wb") as target:
                for record in Cursor(file, 0, True, False).records():
                    target.write(gzip.compress(record.data.replace(b"Date: 2026", b"Date: %d" % year, 1), 6))
            yield copy


def compare_with_limit(folder, runs):
    """They take turns, so that a slow spell of the machine falls on all three."""
    folder.mkdir()
    files = list(crawls(folder, 5))
    print("\nThe limit")
    for inputs in (PAGES, files):
        turns = []
        for _ in range(4 * runs):
            prov = Prov(folder / "prov")
            os.sync()
            turns.append((timed([sys.executable, "-c", LIMIT, *inputs]), prov("add", *inputs), prov("verify")))
        limit, *ours = map(min, zip(*turns, strict=True))
        print(f"  {len(inputs)} files  limit {limit.seconds:.3f} s, CPU {limit.cpu:.2f} s")
        for name, each in zip(("add", "verify"), ours, strict=True):
            print(
                f"    {name:8}{each.seconds:.3f} s, CPU {each.cpu:.2f} s  {each.seconds / limit.seconds:.2f} times it"
            )
    shutil.rmtree(folder)


def compare_tables(rows, folder, runs):
    import pyarrow.json
    import pyarrow.parquet

    folder.mkdir()
    with open(rows, "rb") as plain, gzip.open(folder / "gzip.jsonl.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    table = pyarrow.json.read_json(rows)
    for codec in ("none", "snappy", "zstd"):
        pyarrow.parquet.write_table(table, folder / f"{codec}.parquet", row_group_size=1000, compression=codec)

    def add(path):
        prov = Prov(folder / "prov")
        os.sync()
        return prov("add", path)

    print("\nThe same texts in other files")
    for path in (rows, *sorted(folder.iterdir())):
        print(f"  {path.name:16}{best_of(runs, partial(add, path)).seconds:7.3f} s")
    shutil.rmtree(folder)


def write_shape(name, path, count):
    size, domains, change = SHAPES[name]
    write_texts(path, count, size, domains=domains, seed=7)
    if change:
        chooser = random.Random(7)
        with open(path) as plain, open(changed := path.with_suffix(".changed"), "w") as file:
            file.writelines(json.dumps(change(json.loads(line), chooser), ensure_ascii=False) + "\n" for line in plain)
        changed.replace(path)
    return path


def compare_shape(name, folder, options):
    folder.mkdir(parents=True)
    with open(rows := write_shape(name, folder / "rows.jsonl", options.texts)) as file:
        unpack((json.loads(line)["text"].encode() for line in file), folder, files=False)
    _, stored, (where, prepare, command) = next(peers(folder, None))
    turns = []
    for _ in range(options.runs):
        prov = Prov(folder / "prov")
        os.sync()
        turns.append((prov("add", rows), prov("add", rows), peer(where, stored, prepare, command)))
    ours, again, git = map(min, zip(*turns, strict=True))
    print(
        f"{name:13} add {ours.seconds:5.2f} s, CPU {ours.cpu:5.2f} s"
        f"  again {again.seconds:.2f} s, CPU {again.cpu:.2f} s"
        f"  git {git.seconds:5.2f} s, CPU {git.cpu:5.2f} s  {git.seconds / ours.seconds:.1f}x",
        flush=True,
    )
    shutil.rmtree(folder)


def compare_again(folder, count):
    import pyarrow.json
    import pyarrow.parquet

    (folder / "warc").mkdir(parents=True)
    rows = write_texts(folder / "rows.jsonl", count, 200)
    with open(rows, "rb") as plain, gzip.open(folder / "rows.jsonl.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    pyarrow.parquet.write_table(pyarrow.json.read_json(rows), folder / "rows.parquet", row_group_size=10_000)
    with open(rows) as file:
        unpack((json.loads(line)["text"].encode() for line in islice(file, count // 5)), folder)
    inputs = {name: [folder / name] for name in ("rows.jsonl", "rows.jsonl.gz", "rows.parquet", "files")}
    for name, paths in (inputs | {"WARC": list(crawls(folder / "warc", 3))}).items():
        prov = Prov(folder / "prov")
        first, again = prov("add", *paths), prov("add", *paths)
        print(
            f"{name:14} add {first.seconds:5.2f} s, CPU {first.cpu:5.2f} s"
            f"  again {again.seconds:5.2f} s, CPU {again.cpu:5.2f} s  {again.cpu / first.cpu:.2f} of its CPU",
            flush=True,
        )
    shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("--peers-python")
    parser.add_argument("--texts", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shape", nargs="+", choices=SHAPES, default=[])
    parser.add_argument("--again", action="store_true")
    options = parser.parse_args()
    for name in options.shape:
        compare_shape(name, options.scratch / name, options)
    if options.again:
        compare_again(options.scratch / "again", options.texts)
    if options.shape or options.again:
        return
    compare("The real pages", PAGES, page_bodies(), options.scratch / "pages", options)
    compare_with_limit(options.scratch / "limit", options.runs)
    if options.texts:
        rows = write_texts(options.scratch / "texts.jsonl", options.texts)
        with open(rows) as file:
            bodies = (json.loads(line)["text"].encode() for line in file)
            compare(f"{options.texts:,} texts", [rows], bodies, options.scratch / "texts", options)
        compare_tables(rows, options.scratch / "tables", options.runs)
        rows.unlink()


if __name__ == "__main__":
    main()
