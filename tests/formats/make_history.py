"""Makes the sample `v1-history`, when run with version 0.1.0 of prov: python make_history.py SCRATCH TARGET

Its key follows from a fixed seed, so that tests can write to a copy.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from recipes.kitchen import add, brittle, named, tag
from samples import write_jsonl

import cas


def sample_key():
    return Ed25519PrivateKey.from_private_bytes(bytes(range(32)))


def main(scratch, target):
    target = Path(target).resolve()
    os.chdir(scratch)
    os.environ["PROV_HOME"] = "home"
    key = sample_key()
    with patch.object(Ed25519PrivateKey, "generate", lambda: key):
        store = cas.init(name="maintainer")
    steps = ["quality", named(tag), named(brittle), "pii", "dedup"]
    parameters = {"quality": {"min_words": 55}, named(brittle): {"below": 5}}
    for numbers, source in ((range(10), "first"), ([9, 12], "second")):
        add(store, numbers, source=source, license="MPL-2.0")
        cas.run(store, steps, parameters=parameters)
        cas.snapshot(store, source)
    add(store, range(3), source="outside", dataset="imported")
    rows = [{"parents": each.id, "text": f"Shortened: {each.url}"} for each in cas.ls(store, dataset="imported")]
    cas.run(store, "quality", dataset="imported")
    cas.import_step(store, write_jsonl("out.jsonl", rows), name="shorten", version="1", dataset="imported")
    cas.run(store, "pii", dataset="imported")
    shutil.copytree(store.path, target, ignore=shutil.ignore_patterns("index", "staging", "*lock"))


if __name__ == "__main__":
    main(*sys.argv[1:])
