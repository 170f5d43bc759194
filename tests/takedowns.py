"""What the tests of takedowns share: adding rows, searching a store's bytes, and crashing."""

import os
import re
import shutil
import zlib
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from samples import write_jsonl, write_warc

import cas
from cas.store.segment import zstd

_files = count()


def add_rows(store, rows, *, name=None, **options):
    path = write_jsonl(store.path.parent / (name or f"rows{next(_files)}.jsonl"), rows)
    subject = {"subject": "user"} if any("user" in row for row in rows) else None
    return cas.add(store, path, **{"license": "CC0-1.0", "fields": subject, "jobs": 1, **options})


def add_pages(store, captures, *, name=None, **options):
    path = write_warc(store.path.parent / (name or f"crawl{next(_files)}.warc.gz"), captures)
    return cas.add(store, path, assume_allowed=True, jobs=1, **options)


def eligible_urls(store):
    return {shown.url for shown in cas.ls(store) if shown.eligible}


def layers(data):
    yield data
    for magic, decompressor in (
        (b"\x28\xb5\x2f\xfd", zstd.ZstdDecompressor),
        (b"\x1f\x8b\x08", lambda: zlib.decompressobj(31)),
    ):
        for start in re.finditer(re.escape(magic), data):
            with suppress(zstd.ZstdError, zlib.error):
                yield decompressor().decompress(data[start.start() :])


def traces(store, *canaries, objects=()):
    """The canaries that a file of the store or one of `objects` holds, as it is or in a zstd frame or gzip member."""
    files = [*(path.read_bytes() for path in store.path.rglob("*") if path.is_file()), *objects]
    everything = b"\0".join(layer for data in files for layer in layers(data)).lower()
    return {canary for canary in canaries if canary.encode().lower() in everything}


def assert_verifies(store):
    result = cas.verify(store, jobs=1)
    assert result.ok, result.problems
    return result


class Crash(BaseException):
    """No handler of the product's catches it."""


@contextmanager
def crashing(at):
    """Stop the block at its `at`th rename or sync, and leave its staging folders behind, as a kill would."""
    calls, crashed = count(), []

    def failing(real):
        def call(*arguments, **options):
            if next(calls) >= at:
                crashed.append(True)
                raise Crash
            return real(*arguments, **options)

        return call

    remove_tree = shutil.rmtree
    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        patch.setattr(os, "replace", failing(os.replace))
        patch.setattr(os, "fsync", failing(lambda _: None))
        patch.setattr(shutil, "rmtree", lambda *given, **options: crashed or remove_tree(*given, **options))
        yield crashed
