"""What the pages show, from the command: filtered history, who declared what, and the documents behind a count."""

import csv
from datetime import date
from pathlib import Path

import clones
import pytest
from samples import page, robots, texts, write_jsonl, write_warc

import cas
from cas.core.times import DAY, from_iso
from cas.query.periods import period


def operations(found):
    return [each["operation"] for each in found["commits"]]


def test_the_history_filters_marks_raw_access_and_is_written(store, prov, clock):
    clock.set(from_iso("2040-03-01T12:00"))
    clones.add(store, "a")
    cas.snapshot(store, "plain", policy="raw")
    clock.advance(2 * DAY)
    cas.export(store, "plain", "out", jobs=1)
    with store.transaction() as transaction:
        transaction.commit("access", "Look", actor="=Ada Byron")
    assert operations(prov("log", "--kind", "raw")) == ["export"]
    assert operations(prov("log", "--person", "=ada  byron")) == ["access"]
    assert operations(prov("log", "--since", "March 2040", "--until", "2 days ago")) == ["snapshot", "add"]
    assert operations(prov("log", "--person", "tester", "-n", 1)) == ["export"]
    assert [each.operation for each in cas.log(store, since=date(2040, 3, 2))] == ["access", "export"]
    assert ["raw access" in line for line in prov("log", "--oneline", "-n", 2, json=False).splitlines()] == [0, 1]
    assert prov("log", "--since", "today", "-o", "log.csv")["records"] == 2
    rows = csv.DictReader(Path("log.csv").read_text("utf-8-sig").splitlines())
    assert [(each["person"], each["raw"]) for each in rows] == [("'=Ada Byron", "False"), ("tester", "True")]
    prov("log", "-o", "log.csv", status=1)
    assert "takedown" in prov("log", "--kind", "removal", status=2)["error"]
    assert "is after" in prov("log", "--since", "today", "--until", "yesterday", status=2)["error"]
    prov("log", "--run", "r", "--kind", "raw", status=2)


@pytest.mark.parametrize(
    ("typed", "start", "days"),
    [
        *((each, "2040-03-04", 1) for each in ("2040-03-04", " 4 March 2040", "Mar 4, 2040", "4.3.2040", "2040/3/4")),
        *((each, "2040-02-01", 29) for each in ("2040-02", "feb 2040", "February 2040")),
        ("2040", "2040-01-01", 366),
        ("Yesterday", "2040-03-09", 1),
        ("1 week ago", "2040-03-03", 1),
        ("2040-03-04 10:00+02:00", "2040-03-04T08:00", 0),
    ],
)
def test_dates_as_people_type_them(clock, typed, start, days):
    clock.set(from_iso("2040-03-10T12:00"))
    assert period(typed) == range(from_iso(start), from_iso(start) + (days * DAY or 1))


@pytest.mark.parametrize("typed", ["3/4/2040", "May", "2040-02-30", "0000", "soon", " "])
def test_a_doubtful_date_is_refused(typed):
    with pytest.raises(cas.InputError, match="write it like"):
        period(typed)


def test_what_another_clone_did_is_found_after_a_join(store, tmp_path):
    clones.add(store, "a")
    cas.push(store, str(tmp_path / "remote"))
    other = clones.clone(str(tmp_path / "remote"), tmp_path / "other")
    added = {"b": clones.add(store, "b").commit, "c": clones.add(other, "c").commit}
    cas.push(other)
    cas.pull(store, str(tmp_path / "remote"))
    assert set(added.values()) < {each.id for each in cas.log(store, kind="collection")}
    assert cas.write_log(store, "log.csv").records == len(cas.log(store)) + 1
    for source, commit in added.items():
        shown = cas.show(store, next(each.id for each in cas.ls(store) if each.source == source))
        assert {each["commit"] for each in shown.details["statements"] if each["basis"] == "declared"} == {commit}


def test_show_names_the_last_to_declare_a_finding(store, prov, clock):
    cas.add(store, write_jsonl("a.jsonl", texts(2)), license="MIT", source="books")
    cas.add(store, write_warc("w.warc.gz", [robots("https://web.example"), page("https://web.example/1")]))
    cas.declare_source(store, ["books"], license="CC0-1.0", replace_license=True)
    clock.set(from_iso("2040-03-01T12:00"))
    commit = cas.declare_source(store, ["books"], license="MIT", replace_license=True).commit
    cas.run(store, ["extract"], jobs=1)
    ids = {each.source: each.id for each in cas.ls(store)}
    said = f"claim: MIT (declared by tester on 2040-03-01 in commit {commit[:12]})"
    assert said in prov("show", ids["books"], json=False)
    stated = {each["signal"]: each for each in prov("show", ids["crawl"])["details"]["statements"]}
    assert (stated["robots"]["basis"], stated["robots"]["person"]) == ("observed", None)


def test_a_group_lists_the_documents_that_were_counted(store, prov):
    rows = texts(4, "a")
    clones.add(store, "a", rows=[*rows, rows[0] | {"url": "https://copy.example/"}])
    cas.snapshot(store, "v1", policy="raw")
    cas.run(store, ["dedup"], jobs=1)
    cas.snapshot(store, "v2", policy="raw")
    cas.export(store, "v2", "out", run="team/r1", jobs=1)
    cas.remove(store, "url", rows[1]["url"], reason="asked")

    def urls(group, snapshot=None, **options):
        return [each.url for each in cas.ls(store, snapshot, group=group, **options)]

    copy = ["https://copy.example/"]
    assert urls("step/1/dropped") == urls("step/1/dropped/duplicate", "v2") == urls("not_in/v2", "v1") == copy
    assert urls("left_out", "v2") == urls("left_out/duplicate", "v2") == copy
    assert urls("run/team/r1/withheld") == urls("withheld/removed", "v2") == [rows[1]["url"]]
    assert len(urls("run/team/r1")) == 4 and urls("left_out/pii", "v2") == urls("not_in/v1", "v2") == []
    assert urls("step/1/in", where="domain = 'copy.example'") == copy
    assert prov("ls", "--group", "step/1/in", "-o", "in.parquet")["records"] == 5
    for wrong, hint in (("step/2/in", "step/1/in"), ("run/r1", "run/team/r1"), ("left_out", "with a snapshot")):
        assert hint in prov("ls", "--group", wrong, status=2)["error"]
    assert "no recipe" in prov("ls", "v1", "--group", "step/1/in", status=2)["error"]
    prov("ls", "--group", "withheld", "--all", status=2)
