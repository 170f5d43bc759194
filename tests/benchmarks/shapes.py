"""Inputs of awkward shapes, for bench_commands.py. Each is written into the folder given."""

import json
import os
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import write_texts

import cas


class Shape(NamedTuple):
    path: Path
    policy: str = "default"
    prepare: Callable = lambda store: None


def texts(folder, count, domains=5000):
    return Shape(write_texts(folder / "rows.jsonl", count, 200, domains=domains))


def small_files(folder):
    with open(write_texts(folder / "rows.jsonl", 100_000, 200)) as rows:
        for number, row in enumerate(rows):
            path = folder / "files" / str(number // 1000) / f"{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.loads(row)["text"])
    return Shape(folder / "files")


def chinese(folder):
    chooser = random.Random(1)
    words = ["".join(chr(chooser.randrange(0x4E00, 0x5E00)) for _ in range(2)) for _ in range(20_000)]
    with open(folder / "rows.jsonl", "w") as file:
        for _ in range(2000):
            text = "。\n".join("".join(chooser.choices(words, k=20)) for _ in range(800))
            file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")
    return Shape(folder / "rows.jsonl")


def media(folder):
    for number in range(3):
        with open(folder / f"{number}.mp4", "wb") as file:
            file.writelines(os.urandom(10_000_000) for _ in range(100))
    return Shape(folder, "raw")


def _commit_one_by_one(path, store):
    for thousand in range(5):
        started = time.perf_counter()
        for number in range(1000 * thousand, 1000 * thousand + 1000):
            path.write_text(json.dumps({"text": f"Text {number}", "url": f"https://site{number}.example/0/{number}"}))
            cas.add(store, path, license="CC0-1.0")
        print(f"  cas.add, commits {thousand},001 on: {time.perf_counter() - started:.1f} ms each")


def long_history(folder):
    return texts(folder, 1000)._replace(prepare=partial(_commit_one_by_one, folder / "one.jsonl"))


SHAPES = {
    "small-files": small_files,
    "one-domain": partial(texts, count=1_000_000, domains=1),
    "one-large-domain": partial(texts, count=10_000_000, domains=1),
    "million-domains": partial(texts, count=1_000_000, domains=1_000_000),
    "chinese": chinese,
    "media": media,
    "long-history": long_history,
}
