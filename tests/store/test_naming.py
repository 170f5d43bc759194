"""Documents without a URL can be told apart wherever they are named."""

import json
from pathlib import Path

import pyarrow.parquet as pq
from samples import prose, texts, write_jsonl

import cas
from cas.web.masking import outgoing


def longer(document):
    return document.text + " More."


def louder(document):
    return document.text.upper()


def test_every_version_is_named_by_its_path_or_row(store, prov):
    Path("notes/old").mkdir(parents=True)
    Path("notes/old/plan.txt").write_text(prose(1))
    cas.add(store, "notes", source="notes", license="MIT")
    rows = [{"id": 17, "text": prose(2), "path": "not/its/name"}, *texts(1)]
    cas.add(store, write_jsonl("rows.jsonl", rows), source="forum", license="MIT")
    expected = {("old/plan.txt", None), (None, "17"), (None, None)}
    for number in range(3):
        lines = prov("ls", json=False)
        assert "notes: old/plan.txt\n" in lines and "forum: row 17\n" in lines and rows[1]["url"] in lines
        assert {(each.path, each.row) for each in cas.ls(store)} == expected
        prov("ls", "-o", f"{number}.parquet")
        assert {(each["path"], each["row"]) for each in pq.read_table(f"{number}.parquet").to_pylist()} == expected
        cas.run(store, [longer, louder, longer][number], jobs=1)
    (file,) = (each for each in cas.ls(store) if each.path)
    assert file.kind == "derive" and prov("show", file.id)["path"] == "old/plan.txt"
    for command in (
        ["show", file.id],
        ["log", file.id],
        ["find", "--record", file.id],
        ["remove", "--record", file.id, "--reason", "asked", "--dry-run"],
    ):
        assert "old/plan.txt" in prov(*command, json=False)
    assert "plan" not in json.dumps(outgoing(prov("show", file.id) | {"details": {}}))
