from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import write_jsonl

import cas

PEOPLE = [{"zip": "02139", "sex": "f"}, {"zip": "10115", "sex": "m"}, {"zip": "10115", "sex": "m"}]


@pytest.fixture
def notes(store):
    cas.add(store, write_jsonl("a.jsonl", [{"text": f"note {n}", **PEOPLE[n]} for n in range(2)]), license="MIT")
    Path("people.csv").write_text("zip,sex\n" + "".join(f"{row['zip']},{row['sex']}\n" for row in PEOPLE))
    write_jsonl("people.jsonl", PEOPLE)
    pq.write_table(pa.Table.from_pylist(PEOPLE), "people.parquet")
    return [each.id for each in cas.ls(store)]


@pytest.mark.parametrize("table", ["people.csv", "people.jsonl", "people.parquet"])
def test_it_reports_who_is_singled_out_and_stores_only_counts(store, notes, prov, table):
    linked = prov("link", table, status=1)
    assert linked["matches"] == [{"document": notes[0], "row": 1, "fields": ["postcode", "sex"]}]
    stored = store.view().ref("linkage/main")
    assert stored.pop("head") and stored == {"of": "dataset", "documents": 2, "rows": 3, "singled_out": 1}


def test_a_snapshot_is_tested_without_what_was_removed(store, notes, prov):
    cas.snapshot(store, "v1", policy="raw")
    cas.remove(store, "record", notes[0], reason="singled out")
    assert prov("link", "people.csv", "--snapshot", "v1")["documents"] == 1
    assert store.view().ref("linkage/v1")["singled_out"] == 0 and cas.verify(store).ok


@pytest.mark.parametrize(
    ("name", "content"), [("t.csv", b"a,b\n1,2\n"), ("t.csv", b"zip\n\xff"), ("t.jsonl", b"[1]"), ("t.parquet", b"x")]
)
def test_a_useless_table_records_no_test(store, notes, prov, name, content):
    Path(name).write_bytes(content)
    prov("link", name, status=2)
    assert store.view().ref("linkage/main") is None
