"""Reports are finished on the pages."""

import re
from pathlib import Path

import pytest
from web.test_decisions import shown
from web.world import User

import cas
from cas.web.app import create_app

THIS = {"model": "example-1b", "kind": "eu"}
SPECIAL = {"yes_no": "No", "date": "2099-09-01", "text": "Our words"}


def form(user, kind="eu", **answers):
    page = user.get("/report/questions", **THIS | {"kind": kind})
    asked = [each for part in page["parts"] for each in part["questions"]]
    typed = {each["slot"]: each["answer"] or (SPECIAL[each["type"]] if each["required"] else "") for each in asked}
    fields = {f"a.{slot}": text for slot, text in (typed | answers).items()}
    return {**THIS, "kind": kind, "run": "run-1", "after": page["version"]["id"] if page["version"] else "", **fields}


def test_the_form_of_each_report_asks_all_that_it_needs(user, filled):
    ann = user("governance", "Ann")
    for kind in ("eu", "ab2013", "datasheet", "dta"):
        assert not re.search(
            r'\(eu|Asked |"yes"|YEAR-MM', ann.page("GET", "/report/questions", **THIS | {"kind": kind}).text
        )
        fields = form(ann, kind)
        for _ in range(2):
            assert "Ready to publish" in shown(ann, ann.page("POST", "/report/save", **fields, onward="true"))
        assert not cas.report(filled, kind, model="example-1b").draft
    assert [each.by for each in cas.answer_versions(filled, "example-1b")] == ["Ann"] * 4


@pytest.mark.parametrize(
    ("wrong", "words"),
    [("2001-01-01", "collected later"), *((day, "Write a date") for day in ("soon", "31/02/2099", "2099-02-31"))],
)
def test_a_refused_form_keeps_what_was_typed(user, filled, wrong, words):
    ann = user("governance")
    told = shown(ann, ann.page("POST", "/report/save", **form(ann, market_date=wrong, provider="Acme Ltd")))
    assert "Nothing was saved" in told and words in told and "Acme Ltd" in told
    assert cas.answer_versions(filled, "example-1b") == []


def test_a_colleague_is_not_overwritten_and_a_version_comes_back(user, filled):
    ann, bob = user("governance", "Ann"), user("governance", "Bob")
    ann.page("POST", "/report/save", **form(ann))
    hers, his = form(ann, provider="Hers", contact="Her desk"), form(bob, provider="His")
    ann.page("POST", "/report/save", **hers)
    told = shown(bob, bob.page("POST", "/report/save", **his))
    assert "Ann saved version 2" in told and "instead: “Hers”" in told and " His " in told and "Her desk" in told
    first, second = cas.answer_versions(filled, "example-1b")
    for _ in range(2):
        assert bob.post("/report/restore", **THIS, version=first.id, after=second.id)["number"] == 3
    assert bob.post("/report/erase", **THIS, version=second.id, confirm="erase")["erased"]


def test_what_is_published_is_what_was_shown(user, filled):
    ann, auditor = user("governance"), user("auditor")
    ann.page("POST", "/report/save", **form(ann))
    seen = ann.get("/report/status", **THIS)["seen"]
    ann.page("POST", "/report/save", **form(ann, provider="Acme Ltd"))
    assert "nothing was published" in shown(ann, ann.page("POST", "/report/publish", **THIS, seen=seen))
    seen = ann.get("/report/status", **THIS)["seen"]
    assert [ann.post("/report/publish", **THIS, seen=seen)["number"] for _ in range(2)] == [1, 1]
    told = shown(ann, ann.page("POST", "/report/save", **form(ann, provider="Acme plc"), onward="true"))
    assert "Provider name 1.1 Provider identification Acme Ltd Acme plc" in told
    assert "Acme Ltd" in auditor.page("GET", "/report/published", **THIS, number=1).text
    assert auditor.page("GET", "/report/published", **THIS, number=1, format="csv").text.startswith("domain,bytes")
    assert "<button" not in auditor.page("GET", "/report/status", **THIS).text.partition("<main")[2]


def test_one_bad_answer_in_the_servers_file_spoils_no_other(filled):
    Path("a.toml").write_text('provider = "Acme"\nmarket_date = "soon"\n')
    auditor = User(create_app(filled, answers="a.toml"), filled, "auditor")
    assert auditor.get("/report", kind="summary", snapshot=["v1", "archive"], format="json")["documents"]
    for form_, linked in (("html", True), ("download", False)):
        assert (
            "All reports" in auditor.page("GET", "/report", kind="summary", run="run-1", format=form_).text
        ) == linked
    blanks = auditor.get("/report", kind="eu", run="run-1", format="json")["blanks"]
    assert "market_date" in blanks and "provider" not in blanks


def test_the_checklist_names_no_command(user, filled):
    assert "`prov" not in user("auditor").page("GET", "/report", kind="checklist", snapshot="archive").text
