import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clones import assert_sound, clone, holds
from recipes.kitchen import add, halves, longer, named, numbers, row, run, score, shout
from samples import write_jsonl

import cas

CANARY = 0.123456789012345


def column(store, name="edu", snapshot=None, **options):
    rows = cas.sql(store, f'SELECT url, "{name}" AS value FROM documents', snapshot, **options).to_pylist()
    return {int(each["url"].rpartition("/")[2]): each["value"] for each in rows}


def annotate(store, values, **options):
    rows = [{"url": row(n)["url"], "edu": value} for n, value in values.items()]
    return cas.annotate(store, write_jsonl(store.path.parent / "scores.jsonl", rows), **options)


def test_a_score_makes_no_record_keeps_pii_and_follows_rewrites(ten):
    run(ten, "pii")
    records = cas.status(ten).records
    run(ten, score)
    assert cas.status(ten).records == records and numbers(ten, where="edu >= 8") == [8, 9]
    run(ten, halves, where="edu < 1")
    run(ten, shout)
    run(ten, "pii")
    assert numbers(ten, where="edu < 2") == [0, 0, 1]


def test_each_dataset_and_snapshot_sees_its_own_steps_scores(ten):
    run(ten, score, "pii")
    cas.snapshot(ten, "v1")
    cas.create_dataset(ten, "other", "main")
    run(ten, (score, {"scale": 10}), dataset="other")
    run(ten, (score, {"scale": -1}), where="url LIKE '%/1'")
    assert (column(ten)[1], column(ten)[2], column(ten, dataset="other")[2], column(ten, snapshot="v1")[2]) == (
        -1,
        None,
        20,
        2,
    )
    run(ten, without=named(score))
    with pytest.raises(cas.InputError, match="The columns are"):
        column(ten)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (cas.Keep(findings=[("edu", 2.5)]), "scores="),
        (cas.Keep(scores={"edu": "high"}), "finite number"),
        (cas.Keep(scores={"edu": float("inf")}), "finite number"),
        (cas.Keep(scores={"edu": 10**400}), "too large"),
        (cas.Keep(scores={"size": 1}), "cannot name a score"),
    ],
)
def test_a_bad_score_is_explained(ten, answer, said):
    assert said in next(iter(cas.run(ten, lambda _: answer, jobs=1).steps[0].errors))


def test_an_annotation_of_exported_ids_outlives_a_redo(ten, prov):
    run(ten, shout, "pii")
    ids = {each.url: each.id for each in cas.ls(ten)}
    table = {"id": [*ids.values(), "f" * 64], "Edu": [*(int(url[-1]) / 2 for url in ids), 1], "text": ["x"] * 11}
    pq.write_table(pa.table(table), "scores.parquet")
    said = prov("annotate", "scores.parquet", "--name", "classifier-1")
    assert (said["matched"], said["unmatched"], said["scores"]) == (10, 1, ["edu"])
    run(ten, (shout, {"every": 2}))
    assert column(ten) == {n: n / 2 for n in range(10)} and cas.verify(ten).ok


def test_two_annotations_both_stay_and_a_snapshot_keeps_its_values(ten):
    run(ten, "pii")
    cas.snapshot(ten, "early")
    annotate(ten, {1: 1, 2: 2}, name="a")
    cas.snapshot(ten, "v1")
    second = annotate(ten, {2: 20, 3: 30}, name="b").commit
    assert [column(ten)[n] for n in range(4)] == [None, 1, 20, 30] and column(ten, "edu@a")[2] == 2
    assert (column(ten, snapshot="v1")[2], column(ten, snapshot="early")[2]) == (2, 20)
    cas.revert(ten, second)
    assert [column(ten)[n] for n in range(4)] == [None, 1, 2, None]


@pytest.mark.parametrize(
    "text",
    [
        "url,edu\nhttps://site1.example/1,2.5\nhttps://site2.example/2,\n",
        "\ufeffURL;Edu;Note\r\nhttp://www.site1.example/1/;2,5;fine\r\n;;\r\nhttps://site2.example/2;n/a;\r\n",
        "Scores of May\n\n,url,edu\n0, https://site1.example/1?utm_source=x ,25e-1\n",
        "id\turl\tedu\n17\thttps://site1.example/1\t2.5\n",
    ],
)
def test_tables_as_people_save_them(ten, text):
    Path("scores.csv").write_text(text, newline="")
    assert cas.annotate(ten, "scores.csv").scores == ["edu"]
    assert {n: value for n, value in column(ten).items() if value is not None} == {1: 2.5}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name,edu\nx,1\n", "no column `id` or `url`"),
        ("url,edu\nhttps://site1.example/1,1\nhttps://site2.example/2,high\n", "row 2: 'high'"),
        ('url,edu\nhttps://site1.example/1,"1,234"\n', "thousands separator"),
        ("url,edu\nhttps://site1.example/1,1\nsite1.example/1,2\n", "rows 1 and 2"),
        ("url,label\nhttps://site1.example/1,good\n", "columns of numbers"),
        ("id,edu\n1,1\n", "none of its 1 rows"),
        ("", "no rows"),
    ],
)
def test_a_table_in_doubt_is_refused_by_its_row(ten, text, said):
    Path("scores.csv").write_text(text)
    with pytest.raises(cas.InputError, match=f"scores.csv.*{said}"):
        cas.annotate(ten, "scores.csv")
    assert cas.log(ten)[0].operation == "add"


def test_an_erasure_destroys_a_score_in_every_clone(ten, tmp_path):
    run(ten, shout)
    cas.run(ten, lambda document: cas.Keep(scores={"own": CANARY * (int(document.url[-1]) + 1)}), jobs=1)
    cas.push(ten, str(tmp_path / "remote"))
    other = clone(tmp_path / "remote", tmp_path / "other")
    add(other, [11])
    annotate(other, {0: CANARY, 1: 2 * CANARY, 2: 2, 11: 11})
    cas.remove(ten, "url", row(0)["url"], reason="asked", erase=True)
    cas.push(ten)
    cas.remove(other, "url", row(1)["url"], reason="asked", erase=True)
    cas.pull(other)
    cas.push(other)
    cas.pull(ten)
    assert_sound(ten, other)
    assert (column(ten)[2], column(ten)[11], column(ten, "own")[2]) == (2, 11, 3 * CANARY)
    stored = b"".join(
        path.read_bytes()
        for each in (ten.path, other.path, tmp_path / "remote")
        for path in each.rglob("*")
        if path.is_file()
    )
    assert [struct.pack("<d", CANARY * times) in stored for times in (1, 2, 3)] == [False, False, True]
    assert not holds(ten.path, row(0)["text"][:40])


def test_a_removed_document_shows_no_score(ten):
    annotate(ten, {1: 1, 2: 2})
    cas.remove(ten, "url", row(1)["url"], reason="asked")
    assert (column(ten)[1], column(ten)[2]) == (None, 2)


def test_a_recipe_that_selects_by_an_annotation_follows_it(ten):
    first = annotate(ten, {1: 1, 2: 3}).commit
    run(ten, (longer, {"words": 1000}), where="edu < 2")
    run(ten, "pii")
    with pytest.raises(cas.RefusedError, match="selects by the score edu"):
        cas.revert(ten, first)
    assert "have changed since" in annotate(ten, {1: 3, 2: 1}).notices[0]
    with pytest.raises(cas.RefusedError, match="run `prov run`"):
        cas.snapshot(ten, "stale")
    run(ten)
    assert numbers(ten) == [0, 1, *range(3, 10)]


def test_a_step_that_scores_twice_keeps_both(ten):
    for scale in (1, 10):
        run(ten, (score, {"scale": scale}), again=True)
    assert [column(ten, name)[2] for name in ("edu", f"edu@{named(score)}", f"edu@{named(score)}#2")] == [20, 2, 20]
