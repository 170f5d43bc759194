"""A request by subject says what it could not search, and those rows can still be found."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import prose, write_jsonl

import cas

ANN = "ann@example.org"


def tickets(column="contact", values=(ANN, "joann@example.org", "jo.ann@example.org")):
    return [{"text": prose(f"ticket{n}", 40), column: value} for n, value in enumerate(values)]


def test_no_answer_claims_that_nothing_is_held(store, prov):
    cas.add(store, write_jsonl("t.jsonl", tickets()), source="tickets", license="MIT")
    named = write_jsonl("u.jsonl", [{"text": prose("other", 40), "who": "bob"}])
    cas.add(store, named, source="users", license="MIT", fields={"subject": "who"})
    cas.run(store, "pii", where="source = 'tickets'", jobs=1)
    cas.organisation(store, "Example Ltd", "legal@example.org")
    removed = cas.remove(store, "subject", ANN, reason="asked", erase=True)
    assert (removed.documents, removed.without_subject) == (0, 3)
    for command in (
        ("find", "--subject", ANN),
        ("case", removed.rule),
        ("remove", "--subject", "b", "--reason", "r"),
    ):
        assert "Not searched: 3 documents" in prov(*command, json=False)
    reply = cas.reply(store, removed.rule)
    assert "We hold no" not in reply.text and "left out 3 documents" in reply.text
    assert reply.content["without_subject"] == 3
    (hit,) = prov("find", "--metadata", ANN.upper())["records"]
    cas.remove(store, "record", hit["id"], reason="asked", erase=True)
    assert cas.find(store, "metadata", ANN).total == 0 and cas.case(store, removed.rule).without_subject == 2
    assert cas.find(store, "source", "tickets").without_subject is None


@pytest.mark.parametrize(
    ("sought", "row"),
    [
        ("Zoë Müller", {"who": "Zoe\u0308 Mu\u0308ller"}),
        ("Zoe\u0308 Mu\u0308ller", {"who": "Zoë\u00a0Müller"}),
        ("Zoë Müller", {"who": '{"name": "Zo\\u00eb M\\u00fcller"}'}),
        ("Zoë Müller", {"link": "https://x.example/?q=Zo%C3%AB+M%C3%BCller"}),
        ("ann+x@example.org", {"link": "https://x.example/?e=ann+x%40example.org"}),
        ("ann@example.org", {"likes": {"ann@example.org": True}}),
        ("ann@example.org", {"id": "ann@example.org"}),
        ("184213", {"number": 184213.0}),
    ],
)
def test_metadata_is_found_however_it_was_written(store, sought, row):
    cas.add(store, write_jsonl("t.jsonl", [{"text": "One", **row}, {"text": "Two"}]), license="MIT")
    (hit,) = cas.find(store, "metadata", sought).records
    assert cas.cat(store, hit.id) == b"One"


def test_metadata_is_searched_at_any_depth_and_not_by_its_columns_names(store):
    rows = tickets("about", [{"people": ["x\nZoë  Ng."]}, {"Zoë Ng": 1}, {"n": 1842}, {"n": 18420}])
    cas.add(store, write_jsonl("t.jsonl", rows), license="MIT")
    assert [cas.find(store, "metadata", each).total for each in ("zoë ng", "1842", "Zoë N", "about")] == [2, 1, 0, 0]
    with pytest.raises(cas.InputError, match="nothing to look for"):
        cas.find(store, "metadata", " ")


@pytest.mark.parametrize("file", ["t.jsonl", "t.parquet"])
@pytest.mark.parametrize(
    ("column", "values", "fields", "named"),
    [
        ("contact", ["", f"Ann <{ANN}>"], {}, "contact"),
        ("Customer ID", [7, 8], {}, "Customer ID"),
        ("meta", [{"user_id": "a"}], {}, "meta.user_id"),
        ("contact", [ANN], {"subject": ""}, None),
        ("contact", [ANN], {"subject": "contact"}, None),
        ("package", ["left-pad@1.3.0", "@scope/name"], {}, None),
    ],
)
def test_add_names_an_unused_column_of_people(store, file, column, values, fields, named):
    rows = tickets(column, values)
    write_jsonl(file, rows) if file.endswith("jsonl") else pq.write_table(pa.Table.from_pylist(rows), file)
    notices = cas.add(store, Path(file), license="MIT", fields=fields).notices
    assert [f"subject={named}" in each for each in notices] == [True] * bool(named)
