"""An input that was added in place can move or lose rows: adding it again points to the new places."""

import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import page, prose, write_jsonl, write_warc

import cas
from cas.ingest.readers.splits import Sizes
from cas.store.places import read_moves

TEXTS = [prose(number) for number in range(5)]
ROWS = [{"url": f"https://a.example/{number}", "text": text} for number, text in enumerate(TEXTS)]


def write(name, rows):
    if ".warc" in name:
        write_warc(
            name,
            [(*page(row["url"])[:1], row["text"], 200, [("Content-Type", "text/plain")], page("")[4]) for row in rows],
        )
    elif name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name, row_group_size=2)
    elif name.endswith(".csv"):
        Path(name).write_text("".join(",".join(line) + "\n" for line in [rows[0], *map(dict.values, rows)]))
    elif name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(write_jsonl(name, rows).read_bytes()))
    else:
        write_jsonl(name, rows)
    return name


def add(store, path, in_place=True, **options):
    return cas.add(store, path, source="s", license="MIT", assume_allowed=True, in_place=in_place, jobs=1, **options)


def bodies(store):
    assert cas.verify(store, jobs=1).ok
    return sorted(cas.cat(store, each.id).decode() for each in cas.ls(store))


def louder(document):
    return document.text.upper()


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "csv", "parquet", "warc.gz"])
@pytest.mark.parametrize(("name", "erased", "in_place"), [("new", None, False), ("old", 2, True), ("new", 0, True)])
def test_adding_it_again_finds_every_row(store, suffix, name, erased, in_place):
    add(store, old := write(f"old.{suffix}", ROWS))
    cas.snapshot(store, "v1", policy="raw")
    rows = [row for number, row in enumerate(ROWS) if number != erased]
    if erased is not None:
        cas.remove(store, "url", ROWS[erased]["url"], reason="asked", erase=True)
    Path(old).unlink()
    new = write(f"{name}.{suffix}", rows)
    assert not cas.verify(store, jobs=1).ok
    added = add(store, new, in_place)
    assert (added.added, added.skipped) == (0, len(rows))
    assert added.moved >= len(rows) - (erased if name == "old" else 0)
    assert bodies(store) == sorted(row["text"] for row in rows)
    assert add(store, new, in_place).commit == added.commit
    assert cas.export(store, "v1", "out", jobs=1).documents == len(rows)


def test_a_file_can_change_format_be_split_and_return(store):
    rows = [row | {"id": str(number)} for number, row in enumerate([*ROWS, ROWS[0]])]
    add(store, write("a.jsonl", rows), sizes=Sizes(split=2000))
    Path("a.jsonl").unlink()
    for name, part in (("b.parquet", rows[:3]), ("c.csv", rows[3:])):
        add(store, write(name, part))
    assert bodies(store) == sorted([*TEXTS, TEXTS[0]])
    assert add(store, write("a.jsonl", rows), sizes=Sizes(split=2000)).moved == 6
    Path("b.parquet").unlink()
    Path("c.csv").unlink()
    cas.run(store, louder, jobs=2)
    assert bodies(store) == sorted(text.upper() for text in [*TEXTS, TEXTS[0]])


def test_a_copy_that_is_not_added_in_place_moves_nothing(store):
    first = add(store, write("a.jsonl", ROWS))
    assert add(store, write("copy.jsonl", ROWS), in_place=False).moved == 0 < first.added
    Path("copy.jsonl").unlink()
    assert bodies(store) == sorted(TEXTS)


def test_clones_follow_once_they_trust_the_store(store, tmp_path):
    add(store, write("a.jsonl", ROWS))
    cas.push(store, remote := str(tmp_path / "remote"))
    clone = cas.Store(cas.clone(remote, tmp_path / "clone", jobs=1).store)
    add(store, shutil.move("a.jsonl", "b.jsonl"))
    cas.push(store, remote)
    cas.pull(clone, remote, jobs=1)
    with pytest.raises(cas.RefusedError, match="trust --in-place"):
        cas.cat(clone, next(cas.ls(clone)).id)
    cas.allow_in_place(clone)
    assert bodies(clone) == sorted(TEXTS)


def test_an_erasure_takes_the_new_path_and_leaves_the_others(store, prov):
    Path("letters").mkdir()
    for name, text in zip(["ada-lovelace", "other"], TEXTS, strict=False):
        Path(f"letters/{name}.txt").write_text(text)
    add(store, "letters")
    for old, new in (("letters", "moved"), ("moved", "last")):
        assert add(store, shutil.move(old, new)).moved == 2
    (letter,) = (each for each in cas.ls(store) if each.path == "ada-lovelace.txt")
    assert "last/ada" in json.dumps(prov("show", letter.id)["details"]["place"])
    removed = cas.remove(store, "record", letter.id, reason="asked", erase=True)
    assert removed.in_place == [str(Path("last/ada-lovelace.txt").resolve())]
    assert not [path for path in store.path.rglob("*") if path.is_file() and b"lovelace" in path.read_bytes()]
    assert bodies(store) == [TEXTS[1]]


def test_a_correction_in_place_says_that_the_earlier_text_is_gone(store):
    rows = [row | {"id": number} for number, row in enumerate(ROWS)]
    add(store, write("a.jsonl", rows))
    old = next(cas.ls(store)).id
    added = add(store, write("a.jsonl", [rows[0] | {"text": "Corrected."}, *rows[1:]]))
    assert (added.replaced, added.moved) == (1, 4) and old[:12] in added.notices[0]
    cas.remove(store, "record", old, reason="corrected", erase=True)
    assert bodies(store) == sorted(["Corrected.", *TEXTS[1:]])


def test_a_join_keeps_one_sides_move_and_correction_and_the_others_erasure(store, tmp_path):
    rows = [row | {"id": number} for number, row in enumerate(ROWS)]
    add(store, write("a.jsonl", rows[:3]))
    add(store, write("copied.jsonl", rows[3:]), in_place=False)
    cas.push(store, remote := str(tmp_path / "remote"))
    clone = cas.Store(cas.clone(remote, tmp_path / "clone", jobs=1).store)
    cas.remove(clone, "url", ROWS[0]["url"], reason="asked", erase=True)
    cas.push(clone, remote)
    add(store, shutil.move("a.jsonl", "b.jsonl"))
    add(store, write("copied.jsonl", [rows[3], rows[4] | {"text": "Corrected."}]), in_place=False)
    cas.pull(store, remote, jobs=1)
    assert bodies(store) == sorted(["Corrected.", *TEXTS[1:4]])
    assert list(read_moves(store.view().segment(0).places)) == [1, 2]
