"""A snapshot that starts from an earlier one, or that other writers overtake, states what a fresh one would."""

import random
import runpy
import shutil
import threading
from pathlib import Path

import pytest
from proof_samples import add_rows

import cas
from cas.snapshots import choosing, freezing, roster, tally
from cas.snapshots.ledger import Ledger
from cas.snapshots.snapshot import find_snapshot


def url(number):
    return f"https://{'blog.' * (number % 2)}site{number % 23}.example/{number}"


def rows(numbers):
    """One in ten repeats an earlier text, and one in seven has something to mask."""

    def text(number):
        words = random.Random(number).choices(range(10**6), k=30)
        return " ".join(f"w{word:x}" for word in words) + " Write to ann@mailbox.org" * (number % 7 == 0)

    return [{"url": url(n), "text": text(n // 2 if n % 10 == 9 else n)} for n in numbers]


def freeze(store, name, **options):
    return cas.snapshot(store, name, policy="raw", jobs=1, **options)


def stated(store, name):
    view = store.view()
    frozen = find_snapshot(view, name)
    content, tallies = frozen.content, frozen.tallies(view)
    fields = {field: content[field] for field in ("documents", "bytes", "without_url", "tokens", "sets", "roster")}
    return fields, content["trie"]["root"], {**tallies, "hosts": view.note(tallies["hosts"])}


def afresh(store, monkeypatch, **options):
    """What a snapshot from nothing states, taken in a copy so that it is no basis for the next."""
    shutil.rmtree("copy", ignore_errors=True)
    copy = cas.Store(shutil.copytree(store.path, "copy/.prov"))
    cas.accept_head(copy)
    with monkeypatch.context() as patch:
        patch.setattr(freezing, "find_basis", lambda *_: None)
        freeze(copy, "fresh", **options)
    return stated(copy, "fresh")


@pytest.fixture
def read(monkeypatch):
    """The number of records in each task that counts."""
    sizes, count = [], tally._count

    def counting(*arguments):
        sizes.append(sum(len(part.positions) for part in arguments[-1].parts))
        return count(*arguments)

    monkeypatch.setattr(tally, "_count", counting)
    return sizes


def test_each_kind_of_change_costs_only_itself(store, monkeypatch, read):
    def grow(numbers):
        add_rows(store, rows(numbers), f"rows{numbers[0]}")
        cas.run(store, ["pii", "dedup"], jobs=1)

    def remove(kind, value, **options):
        return cas.remove(store, kind, value, reason="asked", **options)

    grow(range(480))
    freeze(store, "v0")
    changes = [
        lambda: grow(range(480, 520)),  # which deepens the trie
        lambda: remove("url", url(14)),  # a masked survivor
        lambda: remove("url", url(19)),  # a duplicate
        lambda: remove("url", url(49), erase=True),
        lambda: (remove("domain", "site3.example", erase=True), remove("url", url(4), erase=True)),
        lambda: cas.restore(store, cas.remove(store, "domain", "site5.example", reason="asked").rule, reason="no"),
        lambda: (grow(range(520, 530)), cas.gc(store)),
    ]
    for number, change in enumerate(changes, 1):
        change()
        expected = afresh(store, monkeypatch)
        read.clear()
        freeze(store, f"v{number}")
        assert (number, stated(store, f"v{number}")) == (number, expected)
        assert sum(read) < 100
    assert cas.verify(store, jobs=1).problems == []
    proven = [cas.prove(store, name, f"{name}.proof", url=url(49), exact=True).present for name in ("v3", "v7")]
    assert proven == [True, False]
    assert cas.verify(cas.Store(cas.clone(str(store.path), "clone").store), jobs=1).ok


@pytest.mark.parametrize("harm", ["no losses", "damaged losses", "damaged layer", "other findings"])
def test_what_it_starts_from_changes_nothing_that_it_states(store, monkeypatch, harm):
    add_rows(store, rows(range(100)))
    freeze(store, "v0")
    if harm == "other findings":
        cas.add(store, "rows.jsonl", license="MIT", replace_license=True, assume_allowed=True, jobs=1)
    cas.remove(store, "domain", "site3.example", reason="asked", erase=True)
    (losses,), (layer,) = (list((store.path / name).iterdir()) for name in ("losses", "tries"))
    assert b"site3" not in losses.read_bytes()
    if harm == "no losses":
        losses.unlink()
    elif harm != "other findings":
        path = layer if harm == "damaged layer" else losses
        path.write_bytes(path.read_bytes()[:40] + b"harm" + path.read_bytes()[44:])
    expected = afresh(store, monkeypatch)
    freeze(store, "v1")
    assert stated(store, "v1") == expected


def overtake(monkeypatch, owner, method, writers):
    """Run the next writer whenever the snapshot calls this method without the lock."""
    original = getattr(owner, method)

    def overtaken(*arguments, **options):
        if threading.current_thread() is threading.main_thread() and options.get("tidy", True) and writers:
            writer = threading.Thread(target=writers.pop(0), daemon=True)
            writer.start()
            writer.join(30)
            assert not writer.is_alive(), "the writer waits for the snapshot"
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, overtaken)


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("erase", [False, True])
def test_it_obeys_a_stream_of_takedowns_and_still_lands(store, monkeypatch, erase, earlier):
    add_rows(store, rows(range(200)))
    cas.run(store, ["pii", "dedup"], jobs=1)
    if earlier:
        freeze(store, "v0")
        add_rows(store, rows(range(200, 220)), "more")
    numbers = [14, 205 if earlier else 105, *range(21, 200, 7)]
    writers = [lambda n=n: cas.remove(store, "url", url(n), reason="asked", erase=erase) for n in numbers]
    with monkeypatch.context() as patch:
        patch.setattr(freezing, "_READ_UNDER_LOCK", 0)
        patch.setattr(tally, "_SMALLEST_TASK", 32)
        overtake(patch, Ledger, "update", writers)
        freeze(store, "v1")
    assert 2 <= len(numbers) - len(writers) <= 6
    assert stated(store, "v1") == afresh(store, monkeypatch)
    assert cas.verify(store, jobs=1).problems == []


@pytest.mark.parametrize("options", [{"where": "size > 10"}, {"mix": {"part": [{"epochs": 2}]}, "tokenizer": len}])
def test_a_selection_or_mix_drops_what_was_taken_down_meanwhile(store, monkeypatch, read, options):
    add_rows(store, rows(range(100)))
    with monkeypatch.context() as patch:
        overtake(patch, Ledger, "update", [lambda: cas.remove(store, "url", url(2), reason="asked")])
        frozen = freeze(store, "v1", **options)
    assert (frozen.documents, frozen.withheld, sum(read)) == (99, {"removed": 1}, 101)
    assert frozen.parts == freeze(store, "v2", dry_run=True, **options).parts
    assert stated(store, "v1") == afresh(store, monkeypatch, **options)


def test_a_proof_reads_only_its_own_page_of_the_members(store, monkeypatch):
    for start in range(0, 60, 20):
        add_rows(store, rows(range(start, start + 20)), f"rows{start}")
    cas.run(store, ["pii", "dedup"], jobs=1)
    freeze(store, "whole")
    monkeypatch.setattr(roster, "_ROWS_PER_PAGE", 1)
    freeze(store, "paged")
    assert cas.verify(store, jobs=1).ok
    (store.path / "objects" / find_snapshot(store.view(), "paged").content["sets"].hex()).rename("aside")
    proven = [cas.prove(store, "paged", f"{n}.proof", url=url(n)) for n in (1, 49, 56)]
    assert [(each.present, len(each.records) + len(each.gaps) > 0) for each in proven] == [(True, True)] * 3
    assert [each.records[-1]["member"] for each in proven] == [True, False, True]


def layers_of(store, name):
    view = store.view()
    return view.object(find_snapshot(view, name).content["trie"]["layers"])["layers"]


def test_a_chain_of_layers_travels_and_proves(store):
    add_rows(store, rows(range(200)))
    freeze(store, "v0")
    cas.push(store, "remote")
    clone = cas.Store(cas.clone("remote", "clone").store)
    for number in range(1, 10):
        add_rows(store, rows([200 + number]), f"rows{number}")
        cas.remove(store, "url", url(number), reason="asked", erase=number == 5)
        freeze(store, f"v{number}")
    assert [len(layers_of(store, f"v{number}")) for number in (1, 7, 9)] == [2, 8, 3]
    cas.gc(store)
    cas.push(store, "remote")
    cas.pull(clone)
    cas.gc(clone)
    assert cas.verify(clone, jobs=1).problems == []
    Path("check.py").write_text(cas.checker_source())
    check, root = runpy.run_path("check.py")["main"], store.view().authority.roots[-1]
    for number, page in [(0, 7), (6, 7), (7, 7), (9, 7), (4, 5), (9, 5), (6, 207), (7, 207), (9, 207), (9, 100)]:
        proven = cas.prove(clone, f"v{number}", f"{number}-{page}.proof", url=url(page), exact=True)
        assert proven.present == (page > number if page < 200 else page - 200 <= number)
        assert check(Path(f"{number}-{page}.proof"), root) == 0


@pytest.mark.parametrize(("negligible", "documents"), [(0.001, 40), (0.1, 39)])
def test_a_mix_that_is_overtaken_every_time_loses_next_to_nothing(store, monkeypatch, negligible, documents):
    def remove_one_drawn():
        drawn = cas.Store(store.path).view().record(draws[-1].members.min()).record["url"]
        cas.remove(cas.Store(store.path), "url", drawn, reason="asked")

    add_rows(store, rows(range(100)))
    draws, choose = [], choosing.choose
    monkeypatch.setattr(choosing, "choose", lambda *arguments: draws.append(choose(*arguments)) or draws[-1])
    monkeypatch.setattr(choosing, "_NEGLIGIBLE", negligible)
    overtake(monkeypatch, Ledger, "update", [remove_one_drawn] * 10)
    frozen = freeze(store, "v1", mix={"budget": 40, "unit": "documents"})
    assert (frozen.documents, frozen.withheld["removed"]) == (documents, 6)
