"""Whatever leaves the store beside the text is masked like the text."""

import json
from pathlib import Path

import pytest
from samples import prose, write_jsonl

import cas
from cas.reports.report import REPORTS
from cas.steps.engine.base import Keep
from cas.steps.pii import masking
from cas.steps.pii.step import Pii

SECRETS = ("SECRETTOKEN", "hunter2", "4155552671", "4111111111111111", "555-2671", "bob@", "1116446470")
ROWS = [
    {"text": prose(1), "metadata": {"url": "https://forum.example/u?token=SECRETTOKEN&password=hunter2"}},
    {"text": prose(2), "url": "https://x.example/call/+14155552671?card=4111111111111111"},
    {"text": prose(3), "extra": json.dumps({"p": "call\n415-555-2671", "e": "a\nbob@mail.example"})},
    {"text": prose(4), "extra": json.dumps({"phone": 4155552671, "in": json.dumps(["a\nbob@mail.example"])})},
    {"text": "See https://a.example/?access_token=SECRETTOKEN&page=2, with _fbp=fb.1.1596403881668.1116446470"},
]


class OlderPii(Pii):
    """Stands for a version of the step that missed all of `ROWS`."""

    version = "1"

    def __call__(self, document):
        return Keep()


@pytest.mark.parametrize(
    "name",
    ["_fbp", "_fbc", "_ga", "_gid", "_ga_ABC123XYZ9", "_gcl_au", "sessionid", "JSESSIONID", "PHPSESSID", "cookie_id"],
)
def test_cookies_are_masked_in_text_and_as_columns(name):
    value = "fb.1.1596403881668.1116446470"
    assert masking.mask(f"Sent {name}={value} twice") == f"Sent {name}=[COOKIE] twice"
    assert masking.mask_value({name: value}) == {name: "[COOKIE]"}


@pytest.mark.parametrize(
    "text", ["See https://a.example/?page=2&id=17.", r"C:\new\table.txt", '{"a": 1, "b": "x\\ny"}', "gid=1000"]
)
def test_ordinary_text_stays(text):
    assert masking.mask(text) == text


@pytest.mark.parametrize("step", ["pii", OlderPii()], ids=["today's", "older"])
def test_rows_hold_no_identifier_and_json_stays_valid(store, step):
    cas.add(store, write_jsonl("a.jsonl", ROWS), license="CC-BY-4.0", source="from bob@mail.example")
    cas.run(store, [step], jobs=1)
    cas.snapshot(store, "v1")
    cas.export(store, "v1", "out", jobs=1)
    written = "".join(path.read_text() for path in Path("out").iterdir() if not path.name.startswith("manifest"))
    rows = list(cas.Reader(store, "v1"))
    assert [secret for secret in SECRETS if secret in written + str(rows)] == []
    extras = [json.loads(meta["extra"]) for row in rows if "extra" in (meta := json.loads(row["meta"] or "{}"))]
    assert extras == [{"p": "call\n[PHONE]", "e": "a\n[EMAIL]"}, {"phone": "[PHONE]", "in": '["a\\n[EMAIL]"]'}]
    assert "See https://a.example/?access_token=&page=2, with _fbp=[COOKIE]" in [row["text"] for row in rows]


@pytest.mark.parametrize("step", ["pii", OlderPii()], ids=["today's", "older"])
def test_json_that_the_first_version_broke_is_mended(store, step):
    rows = [{"text": prose(1), "extra": r'{"e": "a\[EMAIL]", "phone": [PHONE]}'}]
    cas.add(store, write_jsonl("a.jsonl", rows), license="MIT")
    cas.run(store, [step], jobs=1)
    cas.snapshot(store, "v1")
    (row,) = cas.Reader(store, "v1")
    assert json.loads(json.loads(row["meta"])["extra"]) == {"e": "a [EMAIL]", "phone": "[PHONE]"}


@pytest.mark.parametrize("format", ["jsonl", "parquet", "warc"])
def test_every_parent_of_a_merged_document_is_credited(store, format):
    rows = [{"text": prose(n), "url": f"https://s{n}.example/", "author": f"Author {n}", "thread": 1} for n in range(5)]
    cas.add(store, write_jsonl("a.jsonl", rows[:3]), license="CC-BY-4.0", source="first")
    cas.add(store, write_jsonl("b.jsonl", rows[3:]), license="CC-BY-SA-4.0", source="second")
    cas.run(store, [cas.Merge(lambda document: document.metadata["thread"]), "pii"], jobs=1)
    cas.snapshot(store, "v1")
    assert cas.export(store, "v1", "out", format=format, jobs=1).documents == 1
    lines = [line.split("\t")[1:] for line in Path("out/ATTRIBUTION.txt").read_text().splitlines() if "\t" in line]
    labels = [["CC-BY-4.0", "first"]] * 3 + [["CC-BY-SA-4.0", "second"]] * 2
    assert lines == [[*label, row["url"], f"author: {row['author']}"] for label, row in zip(labels, rows, strict=True)]
    assert "| second | CC-BY-SA-4.0 | 2 |" in Path("out/README.md").read_text()


def test_reports_mask_all_but_the_providers_answers_and_domains(store):
    rows = [{"text": prose(n), "url": f"http://93.184.216.34/{n}"} for n in range(3)]
    cas.add(store, write_jsonl("a.jsonl", rows), license="CC-BY-4.0", source="from bob@mail.example")
    cas.run(store, ["pii"], jobs=1)
    cas.snapshot(store, "v1")
    cas.remove(store, "url", rows[0]["url"], reason="bob@mail.example withdrew, call 415-555-2671")
    answers = {"contact": "legal@lab.example", "address": "Call 212-555-0147"}
    made = {kind: cas.report(store, kind, "v1", answers=answers, draft=True) for kind in REPORTS}
    everything = "".join(each.markdown().replace("\\", "") + each.html() + each.json() for each in made.values())
    assert [secret for secret in SECRETS if secret in everything] == []
    assert "withdrew" not in made["summary"].html() and "93.184.216.34" in made["summary"].html()
    assert "legal@lab.example" in made["eu"].html()
    assert made["dta"].to_dict()["source"]["issuer"][0]["address"] == [answers["address"]]
