"""Each model's saved answers, contradictions, and published versions."""

import re
from pathlib import Path

import pytest
from samples import page, robots, write_warc

import cas
from cas.reports.answers import questions

SPECIAL = {"yes_no": "No", "date": "2099-09-01", "hours": 1, "text": "Our words"}
FULL = {key: SPECIAL[each.type] for key, each in questions().items() if "." not in key and key != "model"}


def crawl(store, host, pages, snapshot, run, model):
    records = [robots(f"https://{host}"), *(page(f"https://{host}/{n}") for n in range(pages))]
    cas.add(store, write_warc(f"{host}.warc", records), source="ours", collector="OurBot/1.0", jobs=1)
    cas.snapshot(store, snapshot, policy="raw", jobs=1)
    cas.pin(store, snapshot, run=run, model=model)


@pytest.fixture
def trained(store):
    cas.register_source(store, {"name": "ours", "kind": "crawl"})
    crawl(store, "orchard.example", 2, "secret-1", "secret-run-1", "small")
    crawl(store, "harbour.example", 5, "secret-2", "secret-run-2", "large")
    return store


def test_each_model_has_its_own_answers_and_data(trained, prov):
    cas.save_answers(trained, "small", FULL | {"provider": "Acme", "source": [{"name": "ours", "supplier": "Us"}]})
    prov("report", "answers", "--model", "small", "-o", "a.toml")
    assert prov("report", "answers", "--model", "small", "--answers", "a.toml", "--save")["number"] == 1
    Path("a.toml").write_text(Path("a.toml").read_text().replace("Acme", "Acme Large"))
    prov("report", "answers", "--model", "large", "--answers", "a.toml", "--save", "--sme")
    small, large = (prov("report", "eu", "--model", name, json=False) for name in ("small", "large"))
    assert "orchard.example" in small and "harbour" not in small and "Acme Large" not in small and "SME" not in small
    assert "harbour.example" in large and "Acme Large" in large and "as for an SME" in large
    with pytest.raises(cas.RefusedError, match="version 1 was saved by tester"):
        cas.save_answers(trained, "small", FULL, after="")
    prov("report", "eu", "--model", "medium", status=2)
    prov("report", "eu", "--model", "small", "--save", status=2)


@pytest.mark.parametrize(
    ("answers", "options", "slot"),
    [
        ({"model": "Large 1.0"}, {}, "model"),
        ({"market_date": "2001-01-01"}, {}, "market_date"),
        ({"first_used": "2001-01-01"}, {}, "first_used"),
        ({"crawl_period": "01/2001 to 02/2002"}, {}, "crawl_period"),
        ({"crawler_purposes": "Not applicable."}, {}, "crawler_purposes"),
        ({}, {"runs": "secret-run-2"}, "coverage"),
        ({}, {"snapshots": "secret-2"}, "coverage"),
    ],
)
def test_what_the_store_contradicts_is_not_saved(trained, answers, options, slot):
    with pytest.raises(cas.RefusedError) as refusal:
        cas.save_answers(trained, "small", FULL | answers, **options)
    assert list(refusal.value.details["against"]) == [slot] and cas.answer_versions(trained, "small") == []


def test_a_file_is_held_to_the_same_checks_and_true_answers_pass(trained):
    with pytest.raises(cas.RefusedError, match="it names large, but this report is about the data of small"):
        cas.report(trained, "eu", runs="secret-run-1", answers=FULL | {"model": "large"})
    made = cas.report(trained, "eu", runs="secret-run-1", answers=FULL | {"model": "large"}, draft=True, clean=True)
    assert "DRAFT" in made.html()
    true = {"model": "Acme Chat 1", "market_date": "2001-01-01", "collection_ongoing": "yes"}
    assert cas.save_answers(trained, "small", FULL | true | {"crawl_period": "Since 2001"}).number == 1


@pytest.mark.parametrize("kind", ["eu", "ab2013", "datasheet", "dta"])
def test_the_published_form_is_clean_and_comes_back_as_it_was(trained, kind):
    cas.remove(trained, "url", "https://harbour.example/0", reason="asked", erase=True)
    cas.save_answers(trained, "large", FULL)
    made = cas.report(trained, kind, model="large", clean=True)
    for text in (made.html(), made.markdown(), made.json()):
        assert not re.search(r"secret-|>stated<|stated by|Erased since|Annex|Head\b|2099-09", text)
        assert kind == "dta" or not re.search("[0-9a-f]{12}", text)
    assert [cas.publish_report(trained, kind, "large").number for _ in range(2)] == [1, 1]
    assert cas.published_report(trained, kind, "large", 1).html() == made.html()
    assert cas.report_changes(trained, kind, "large") == [] and cas.verify(trained, jobs=1).ok


def test_changes_since_publication(trained, prov):
    cas.save_answers(trained, "small", FULL)
    prov("report", "eu", "--model", "small", "--publish", "--annex", "-o", "eu.html")
    assert "Annex" in Path("eu.html").read_text() and "01/09/2099" in Path("eu.html").read_text()
    cas.pin(trained, "secret-2", run="secret-run-1", model="small")
    cas.save_answers(trained, "small", FULL | {"contact": "new@acme.example"})
    changes = {each["label"]: each for each in prov("report", "eu", "--model", "small", "--changes")["changes"]}
    assert [changes[label]["after"] for label in ("Documents", "Contact details", "Newly listed")] == [
        "7",
        "new@acme.example",
        "harbour.example",
    ]
    assert changes["No longer listed"]["before"] == "orchard.example" and "Provider name" not in changes
    with pytest.raises(cas.RefusedError, match="changed since it was shown"):
        cas.publish_report(trained, "eu", "small", seen="0" * 24)


def test_versions_survive_a_join_and_erasures_reach_them(trained, tmp_path, prov):
    def notes():
        return b"".join(path.read_bytes() for each in (trained, other) for path in (each.path / "blobs").iterdir())

    def exchange():
        cas.push(other)
        cas.pull(trained)
        cas.push(trained)
        cas.pull(other)

    cas.save_answers(trained, "small", FULL | {"representative": "Zorvath Quillby"})
    cas.publish_report(trained, "eu", "small")
    cas.push(trained, remote := str(tmp_path / "mirror"))
    cas.clone(remote, tmp_path / "other")
    other = cas.Store(tmp_path / "other")
    cas.save_answers(trained, "small", FULL | {"crawled_content": "As https://orchard.example/0 is"})
    cas.save_answers(other, "small", FULL | {"provider": "Theirs"})
    cas.remove(
        other, "url", [f"https://orchard.example/{each}" for each in ("0", "1", "robots.txt")], reason="a", erase=True
    )
    exchange()
    assert [each.concurrent for each in cas.answer_versions(trained, "small")] == [False, False, True]
    assert cas.answer_versions(trained, "small") == cas.answer_versions(other, "small")
    assert b"orchard.example/0" not in notes() and b"Quillby" in notes()
    assert "orchard" not in cas.published_report(trained, "eu", "small", 1).csv()
    prov("report", "answers", "--model", "small", "--erase", "1", status=1)
    assert prov("report", "answers", "--model", "small", "--erase", "1", "--yes")["erased"]
    exchange()
    for each in (trained, other):
        cas.gc(each)
        assert cas.verify(each, jobs=1).ok and cas.published_reports(each, "eu", "small")[0].erased
    assert b"Quillby" not in notes()
