"""Adding an edited file again: corrections replace, and distinct documents are never lost."""

import shutil
import uuid
from pathlib import Path

import pytest
from samples import write_jsonl

import cas
from cas.ingest.readers.splits import Sizes
from cas.store.segment import SegmentFile


def rows(*texts, ids=None):
    return [{"id": key, "text": text} for key, text in zip(ids or range(len(texts)), texts, strict=True)]


def add(store, content, name="rows.jsonl", **options):
    Path(name).parent.mkdir(exist_ok=True)
    return cas.add(store, write_jsonl(name, content), **{"source": "s", "license": "MIT", "jobs": 1} | options)


def held(store, dataset="main"):
    return " ".join(sorted(cas.cat(store, each.id).decode() for each in cas.ls(store, dataset=dataset)))


def louder(document):
    return document.text.upper()


@pytest.mark.parametrize("sizes", [Sizes(), Sizes(split=50, batch=2)])
def test_a_correction_replaces_all_versions_and_can_be_undone(store, sizes):
    first, second = rows(*"abcd"), rows(*"abxd")
    add(store, first, sizes=sizes)
    add(store, first, dataset="other")
    cas.run(store, louder, jobs=1)
    cas.snapshot(store, "v1", policy="raw")
    added = add(store, second, sizes=sizes)
    assert (added.added, added.skipped, added.replaced, added.notices) == (1, 3, 1, [])
    assert (held(store), held(store, "other"), len(list(cas.ls(store, "v1")))) == ("A B D x", "a b c d", 4)
    assert add(store, second, sizes=sizes).commit == added.commit
    back = add(store, first)
    assert (back.added, back.replaced, held(store).lower().split().count("c")) == (0, 1, 1)
    assert sorted(held(store).lower().split()) == [*"abcd"]
    assert add(store, second, dataset="other").replaced == 1 and held(store, "other") == "a b d x"
    assert cas.verify(store).ok


def with_urls(content, site="a"):
    return [row | {"url": f"https://{site}.example/{number}"} for number, row in enumerate(content)]


def bare(*texts):
    return [{"text": text} for text in texts]


UUIDS = [str(uuid.uuid5(uuid.NAMESPACE_URL, name)) for name in "ab"]
EDITS = {  # before, after, what the dataset then holds, and what the notice says
    "the only row": (rows("a"), rows("x"), "x", None),
    "all rows, with URLs": (with_urls(rows(*"ab")), with_urls(rows(*"xy")), "x y", None),
    "all rows, with UUIDs": (rows(*"ab", ids=UUIDS), rows(*"xy", ids=UUIDS), "x y", None),
    "a URL": (with_urls(rows(*"ab")), [*with_urls(rows("a")), with_urls(rows(*"ab"), "b")[1]], "a b", None),
    "a deleted row stays": (rows(*"abc"), rows(*"ac", ids=[0, 2]), "a b c", None),
    "renumbered by a deletion": (rows(*"abcd"), rows(*"acd"), "a b c d", None),
    "renumbered by an insertion": (rows(*"abc"), rows(*"axbc"), "a b c x", None),
    "other rows at one path": (rows(*"abc"), rows(*"xyz"), "a b c x y z", "--replace-rows"),
    "other pages at one path": (with_urls(rows("a")), with_urls(rows("x"), "b"), "a x", "--replace-rows"),
    "one row alike by chance": (rows(*"abcde"), rows(*"awxyz"), "a b c d e w x y z", "--replace-rows"),
    "a second row with an id": (rows(*"ab"), rows(*"abx", ids=[0, 1, 1]), "a b x", None),
    "a shared id": (rows(*"abc", ids=[0, 1, 1]), rows(*"abx", ids=[0, 1, 1]), "a b c x", "--replace-rows"),
    "no ids, a deletion": (bare(*"abcc"), bare(*"bcc"), "a b c c", None),
    "no ids, an insertion": (bare(*"abc"), bare(*"xabcc"), "a b c c x", None),
    "no ids, an edit": (bare(*"abc"), bare("a", "long", "c"), "a b c long", "without an id"),
    "no ids, but URLs": (with_urls(bare(*"abc")), with_urls(bare("long", "b", "c")), "b c long", None),
    "only metadata": ([rows("a")[0] | {"topic": 1}], [rows("a")[0] | {"topic": 2}], "a", "other metadata"),
}


@pytest.mark.parametrize(("before", "after", "expected", "notice"), EDITS.values(), ids=EDITS)
def test_edits(store, before, after, expected, notice):
    add(store, before)
    added = add(store, after)
    assert held(store) == expected
    assert [notice in each for each in added.notices] == [True] * bool(notice)
    assert add(store, after).commit == added.commit


def test_ids_that_restart_in_other_files_sources_or_columns_replace_nothing(store):
    for number, shard in enumerate(["abc", "def"]):
        write_jsonl(f"{number}.jsonl", rows(*shard))
    cas.add(store, "*.jsonl", source="s", license="MIT", jobs=1)
    assert add(store, rows(*"ghi"), "more/0.jsonl").notices == []
    assert add(store, rows(*"abj"), "0.jsonl", source="t").replaced == 0
    assert add(store, rows(*"dxf"), "1.jsonl").replaced == 1
    assert held(store) == "a a b b c d f g h i j x"
    both = [{"id": UUIDS[0], "en": "yes", "de": "ja"}]
    assert [add(store, both, fields={"text": column}).replaced for column in ("en", "de")] == [0, 0]


@pytest.mark.parametrize(("name", "after"), [("rows.jsonl", "wxyz"), ("copy.jsonl", "abcz")])
def test_a_flag_settles_a_doubt(store, prov, name, after):
    add(store, rows(*"abcd"))
    added = add(store, rows(*after), name)
    assert added.replaced == 0 and "--replace-rows" in added.notices[0]
    assert f"{len(set(after) - set('abcd'))} replaced" in prov(
        "add", name, "--source", "s", "--replace-rows", json=False
    )
    assert held(store) == " ".join(after)


def test_a_file_that_changed_replaces_itself_and_no_namesake(store):
    for folder in ("one", "two"):
        Path(folder).mkdir()
        for name in "ab":
            Path(folder, f"{name}.txt").write_text(folder + name)
        assert cas.add(store, folder, jobs=1).notices == []
    for text, path in (("new", "one"), ("newer", "one/a.txt"), ("onea", "one")):
        Path("one/a.txt").write_text(text)
        assert cas.add(store, path, jobs=1).replaced == 1
        assert sorted(held(store).split()) == sorted([text, "oneb", "twoa", "twob"])
    shutil.move("two", "three")
    assert cas.add(store, "three", jobs=1).added == 0
    Path("three/b.txt").write_text("moved")
    assert cas.add(store, "three", jobs=1).replaced == 1


def test_a_scheduler_corrects_too(store, prov):
    add(store, rows(*"abc"))
    write_jsonl("rows.jsonl", rows(*"abx"))
    prov("work", "rows.jsonl", "--spool", "spool", "--task", 0, "--of", 1, "--source", "s")
    assert prov("sign-in", "spool")["replaced"] == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_a_new_shard_reads_no_stored_record(store, monkeypatch, in_place):
    add(store, rows(*"abc"), "0.jsonl", in_place=in_place)
    stored, opened, real = store.view().roots[0], [], SegmentFile.open
    monkeypatch.setattr(SegmentFile, "open", lambda file: opened.append(file.root) or real(file))
    assert add(store, rows(*"def"), "1.jsonl", in_place=in_place).added == 3
    assert stored not in opened


def test_the_same_words_under_an_unrelated_id_replace_nothing(store):
    add(store, rows("thanks", "monday", ids=[1, 2]))
    assert add(store, rows("tuesday", "thanks", ids=[3, 4])).replaced == 0
    assert add(store, rows("thanks", ids=[5])).replaced == 0
    assert held(store) == "monday thanks thanks thanks tuesday"
