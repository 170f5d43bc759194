import random

import pytest
from samples import write_jsonl

import cas
from cas.steps.dedup import files
from cas.steps.dedup.minhash import DIGEST_SIZE, signature


def text(n):
    """Many are near others, in chains. Every fifth has an address, so `pii` moves it to another segment."""
    start = random.Random(n).randrange(300)
    return " ".join(f"w{each}" for each in range(start, start + 194)) + " ada@example.org" * (n % 5 == 0)


def add(store, numbers):
    rows = [{"url": f"https://example.org/{n}", "text": text(n)} for n in numbers]
    cas.add(store, write_jsonl(f"{numbers[0]}.jsonl", rows), license="MIT", jobs=1)


def survivors(store):
    urls = {each.id: each.url for each in cas.ls(store)}
    return {each.url: urls[each.survivor] for each in cas.ls(store) if each.survivor}


def kept(store):
    return sorted((store.path / "columns").glob("*.signatures"))


def is_held(store, n):
    digest = signature(text(n))[DIGEST_SIZE:][:32]
    return any(digest in path.read_bytes() for path in store.path.rglob("*") if path.is_file())


@pytest.fixture
def signed(monkeypatch):
    texts, real = [], files.sample_of
    monkeypatch.setattr(files, "sample_of", lambda text, record: texts.append(text) or real(text, record))
    return texts


@pytest.mark.parametrize("fault", [None, "missing", "changed", "cut", "swapped"])
def test_later_runs_give_what_one_run_gives(store, tmp_path, signed, fault):
    whole = cas.init(tmp_path / "whole")
    add(whole, range(120))
    cas.run(whole, ["pii", "dedup"], jobs=1)
    signed.clear()
    for numbers in (range(60), range(60, 100), range(100, 110), range(110, 120)):
        held = [path.read_bytes() for path in kept(store)]
        for path, data, other in zip(kept(store), held, held[1:] + held[:1], strict=True) if fault else ():
            path.write_bytes({"changed": data[:50] + data[50:][::-1], "cut": data[:-144]}.get(fault, other))
            if fault == "missing":
                path.unlink()
        add(store, numbers)
        cas.run(store, ["pii", "dedup"], jobs=1)
    assert survivors(store) == survivors(whole) and len(survivors(whole)) > 60
    assert (len(signed) == 120) == (fault is None)


def test_starting_again_signs_only_the_document_that_turned_up(store, signed):
    add(store, range(30))
    rule = cas.remove(store, "url", "https://example.org/3", reason="in dispute").rule
    cas.run(store, "dedup", jobs=1)
    cas.restore(store, rule)
    assert cas.run(store, "dedup", jobs=1).steps[0].in_ == 30 and signed[29:] == [text(3)]
    add(whole := cas.init("whole"), range(30))
    cas.run(whole, "dedup", jobs=1)
    assert survivors(store) == survivors(whole)


def test_an_erasure_destroys_the_signature(store):
    add(store, [1])
    add(store, [2])
    cas.run(store, "dedup", jobs=1)
    assert is_held(store, 1) and is_held(store, 2)
    cas.remove(store, "url", "https://example.org/1", reason="asked", erase=True)
    assert not is_held(store, 1) and is_held(store, 2)


def test_a_signature_is_not_kept_if_its_document_is_erased_meanwhile(store):
    def mapper(function, tasks):
        done = list(map(function, tasks))
        if not store.view().erased:
            cas.remove(store, "url", "https://example.org/1", reason="asked", erase=True)
        return iter(done)

    add(store, [1, 2])
    cas.run(store, "dedup", jobs=mapper)
    assert not is_held(store, 1)


def test_gc_collects_the_signatures_that_no_recipe_needs(store):
    add(store, [1, 2])
    cas.run(store, "dedup", jobs=1)
    assert cas.gc(store).files == 0 and len(kept(store)) == 1
    cas.run(store, without="dedup", jobs=1)
    assert cas.gc(store, dry_run=True).files == 1 and is_held(store, 1)
    assert cas.gc(store).bytes > 2 * 144 and not is_held(store, 1)
