"""What counsel and an auditor are told: by the search box, a document, a run, the history and the checking page."""

import base64
import csv
import io
from itertools import permutations
from pathlib import Path

import pytest
from recipes import kitchen
from samples import page, prose, robots, write_jsonl, write_warc
from web.crawling import Parsed
from web.world import ARTICLE, DIARY, SENSITIVE, SENTENCE, record_of

import cas
from cas.core.times import DAY, iso, now
from cas.recipes import lines
from cas.web.wording import FILTERS


def words(each, path, **fields):
    return Parsed(each.page("GET", path, **fields).text).words


def pasted(each, text):
    return Parsed(each.client.get(each.page("POST", "/search", q=text).location).text).words


def test_the_box_takes_whatever_is_pasted(user, filled):
    counsel = user("governance")
    for text, expected in {
        "https://www.orchard.example/": "The site orchard.example , with its subdomains 3 Documents",
        "https://harbour.example/news/": "No page has this very URL. Under it: 3 documents",
        f"<{ARTICLE}>": "Held: 1 document",
        "https://orchard.example/other": "The store holds no page with this URL",
        SENTENCE: "has 100% of the passage",
        f"1. {ARTICLE}\n2. absent.example": f"{ARTICLE} Held: 1 document absent.example Not held",
        f"Please remove {ARTICLE} from your data": f"{ARTICLE} Held: 1 document",
        f"see {ARTICLE}": f"{ARTICLE} Held: 1 document",
        "Example-1b": "The run run-1",
        "spring-crawl": "The source spring-crawl",
        record_of(filled, ARTICLE)[:12]: ARTICLE,
        "nothing": "Nothing found",
    }.items():
        assert expected in pasted(counsel, text), text
    assert "3 Documents" in pasted(user("auditor"), "We own orchard.example and object to its use")
    assert "may not search texts" in user("auditor").page("POST", "/search", q=SENTENCE).text


def test_a_passage_is_sought_once_and_its_result_follows_later_takedowns(user, filled):
    counsel = user("governance")
    first, again = (counsel.page("POST", "/search", q=SENTENCE).location for _ in range(2))
    assert first == again and [each.operation for each in cas.log(filled, 2)] == ["access", "add"]
    assert user("engineer").client.get(first).status_code == 400
    assert "<blockquote>" in counsel.client.get(first).text
    cas.remove(filled, "url", ARTICLE, reason="asked")
    assert "<blockquote>" not in counsel.client.get(first).text


def test_a_site_counts_documents_however_many_versions_they_have(user, store):
    pages = [page(f"https://big.example/{n}", prose(n)) for n in range(620)]
    write_warc("big.warc", [robots("https://big.example"), *pages])
    cas.add(store, "big.warc", jobs=1)
    cas.run(store, ["extract"], jobs=1)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    cas.export(store, "v1", "out", run="run-1", jobs=1)
    found = user("auditor").get("/site", name="big.example", start=5000)
    assert (found["paging"]["total"], found["holding"]["runs"], found["paging"]["previous"]) == (
        620,
        {"run-1": 620},
        600,
    )


def test_a_declaration_is_not_shown_as_a_fact(user, filled):
    counsel, today = user("governance"), FILTERS["day"](iso(now()))
    rows = write_jsonl("r.jsonl", [{"url": "https://r.example/a", "text": prose(9)}])
    cas.add(filled, rows, assume_allowed=True, jobs=1)
    declared = words(counsel, "/document", id=record_of(filled, "https://r.example/a"))
    assert f"robots.txt Not checked Declared allowed by tester on {today}" in declared
    assert "robots.txt Allowed Observed" in words(counsel, "/document", id=record_of(filled, ARTICLE))


def test_a_document_under_a_contract_gives_its_terms_until_they_end(user, store, clock):
    Path("contract.pdf").write_bytes(b"%PDF")
    link = {"from": "Press", "to": "Us", "document": "contract.pdf", "covers_training": True}
    form = {"id": "news", "rights_holder": "Press", "purposes": ["pretraining"], "link": [link]}
    cas.add_grant(store, form | {"ends": (ends := iso(now() + 5 * DAY)[:10])})
    cas.add(store, write_jsonl("n.jsonl", [{"text": prose(1)}]), kind="licensed", grant="news", jobs=1)
    auditor, (document,) = user("auditor"), cas.ls(store)
    shown = words(auditor, "/document", id=document.id)
    assert f"Rights holder Press Purposes Pretraining Term Until {FILTERS['day'](ends)} In force" in shown
    assert "None stated" not in shown
    assert "The contract news : Press" in words(auditor, "/search", q="pres")
    clock.advance(7 * DAY)
    ended = auditor.get("/contract", name="news")
    assert (ended["contract"]["state"], ended["holding"]["withheld"]) == ("ended", {"expired": 1})


def test_a_copy_that_went_to_a_run_is_told_apart_from_the_page(user, filled):
    write_warc(
        "m.warc", [robots("https://m.example", "User-agent: *\nDisallow: /\n"), page("https://m.example/a", prose(3))]
    )
    cas.add(filled, "m.warc", jobs=1)
    auditor = user("auditor")
    for url in ("https://m.example/a", "https://harbour.example/tides?print=1"):
        shown = words(auditor, "/document", id=record_of(filled, url))
        assert "Training runs None got this page A copy went to run-1" in shown and "Withheld" in shown, url
    kept = auditor.get("/document", id=record_of(filled, "https://harbour.example/tides"))
    assert [(each["run"], each["itself"]) for each in kept["runs"]] == [("run-1", True)]
    assert [each["outcome"] for each in kept["steps"]] == ["changed", "unchanged", "unchanged", "unchanged"]
    assert "Remove duplicates Dropped: a copy of another document" in shown


def test_a_review_shows_on_the_document(user, filled):
    counsel, record = user("governance"), record_of(filled, SENSITIVE)
    assert "Awaits review." in words(counsel, "/document", id=record)
    counsel.post("/review/decide", decision="reject", domain="harbour.example", kind="sensitive", note="Too private")
    shown = words(counsel, "/document", id=record)
    assert "Rejected in review." in shown and "Decided by The governance on" in shown and "Too private" in shown


@pytest.mark.parametrize("kind", ["url", "domain", "record"])
def test_an_erased_page_was_held_once(user, filled, kind):
    value = {"url": ARTICLE, "domain": "orchard.example", "record": record_of(filled, ARTICLE)}[kind]
    cas.remove(filled, kind, value, reason="asked", erase=True)
    auditor = user("auditor")
    shown = words(auditor, "/search", q=ARTICLE)
    assert "held this once" in shown and "It was in archive , v1" in shown and "run-1" in shown and "Erased on" in shown
    assert "held this once" not in words(auditor, "/search", q="https://orchard.example/never")
    assert "It was in v1, and has been taken down since" in words(
        auditor, "/proofs", snapshot="v1", kind="url", value=ARTICLE
    )


def test_a_run_says_which_weights_a_takedown_touches(user, filled):
    cas.plan(filled, "v1", run="run-2", batch_size=1, jobs=1)
    rows = list(cas.RunReader(filled, "run-2"))
    for step in (1, 2):
        cas.pin(filled, "v1", run="run-2", step=step, weights=f"sha256:{step:064}")
    cas.remove(filled, "record", rows[1]["rows"][0]["id"], reason="asked")
    shown = user("auditor").get("/run", name="run-2")
    assert [(each["step"], len(each["rules"])) for each in shown["weights"]] == [(1, 0), (2, 1)]
    assert shown["takedowns"][0]["exposure"]["first_step"] == 2
    cas.snapshot(filled, "v2", jobs=1)
    cas.plan(filled, "v2", run="run-3", batch_size=1, resume=("run-2", 2), jobs=1)
    cas.pin(filled, "v2", run="run-3", step=3, weights=f"sha256:{3:064}")
    assert [len(each["rules"]) for each in user("auditor").get("/run", name="run-3")["weights"]] == [1]


def test_a_large_difference_is_counted_as_a_small_one_is(user, filled, monkeypatch):
    cas.remove(filled, "url", ARTICLE, reason="asked", erase=True)
    cas.snapshot(filled, "v2", jobs=1)
    auditor, pairs = user("auditor"), list(permutations(["archive", "v1", "v2"], 2))
    by_records = [auditor.get("/snapshots/diff", old=old, new=new) for old, new in pairs]
    monkeypatch.setattr(lines, "FEW", 0)
    monkeypatch.setattr(lines.documents, "versions", lambda _, members, **__: pytest.fail() if members else members)
    assert [auditor.get("/snapshots/diff", old=old, new=new) for old, new in pairs] == by_records


def test_the_history_filters_folds_and_downloads(user, filled, clock):
    counsel, engineer, auditor = user("governance", "=Counsel"), user("engineer"), user("auditor")
    cas.export(filled, "archive", "raw-shards", jobs=1)
    clock.advance(2 * DAY)
    counsel.post("/document/raw", id=record_of(filled, DIARY))
    for rank in range(4):
        engineer.post("/readers", snapshot="v1", purpose="pretraining", run="run-1", rank=rank, world_size=4)

    def listed(**filters):
        return [(each["operation"], each["commits"]) for each in auditor.get("/history", **filters)["commits"]]

    assert listed(kind="raw") == [("access", 1), ("export", 1)]
    assert not any("details" in each for each in auditor.get("/history")["commits"])
    assert listed(kind="raw", since=iso(now())[:10]) == listed(person="=counsel") == [("access", 1)]
    assert listed(person="The engineer", grouped="true") == [("access", 8)]
    rows = list(csv.DictReader(io.StringIO(auditor.api("GET", "/history/file", kind="raw").data.decode("utf-8-sig"))))
    assert [each["person"] for each in rows] == ["'=Counsel", "tester"]
    assert "not a day" in auditor.get("/history", status=400, since="May")["error"]


def test_an_auditor_checks_files_with_only_a_token(user, filled):
    auditor, rule = user("auditor"), cas.remove(filled, "url", ARTICLE, reason="asked").rule
    proof = auditor.api("GET", "/proofs/file", snapshot="v1", kind="url", value=ARTICLE)
    assert "proof-v1-orchard.example_pruning.cbor" in proof.headers["Content-Disposition"]
    files = {
        "proof": proof.data,
        "checkpoint": auditor.api("GET", "/history/checkpoint").data,
        "receipt": user("governance").api("GET", "/takedown/receipt", rule=rule, format="cose").data,
    }
    for kind, data in files.items():
        sent = auditor.page("POST", "/check", file=(io.BytesIO(data), "file"))
        assert f"The {kind} holds." in auditor.client.get(sent.location).text
        altered = data[:-100] + bytes([data[-100] ^ 1]) + data[-99:]
        for fields in ({"file": altered}, {"file": data, "key": "0" * 64}):
            checked = auditor.post("/check", **fields | {"file": base64.b64encode(fields["file"]).decode()})
            assert (checked["kind"], checked["ok"], checked["states"]) == (kind, False, {})
            assert "/file" not in "".join(checked["problems"])
    auditor.post("/check", status=400, file=base64.b64encode(b"a letter").decode())


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("no record has the id abcd: `prov ls --all` lists them", "No record has the id abcd."),
        (
            "If those are meant, name them too. If not, add --exact",
            "If those are meant, name them too. If not, tick “Exactly as written”.",
        ),
        ("--url is empty: give a value", "The url is empty: give a value."),
        ("its term ends at 2030-06-30T00:00:00Z", "Its term ends at 30 Jun 2030, 00:00 UTC."),
    ],
)
def test_a_page_names_no_command(message, shown):
    assert FILTERS["sentence"](message) == shown


def test_a_rejected_document_is_not_listed_as_waiting(user, filled):
    counsel = user("governance")
    assert "Withheld Awaits review" in words(counsel, "/search", q=SENSITIVE)
    cas.review(filled, "reject", kind="sensitive")
    assert "Withheld Rejected in review" in words(counsel, "/search", q=SENSITIVE)


def test_a_failure_shows_wherever_a_document_may_be_used(user, store):
    kitchen.add(store, range(4))
    kitchen.run(store, (kitchen.brittle, {"below": 1}))
    auditor, counted = user("auditor"), "A cleaning step failed on 1 of the documents that may be used"
    assert counted in words(auditor, "/") and counted in words(auditor, "/dataset", name="main")
    assert counted in words(auditor, "/search", q="site0.example")
    assert "failed" not in words(auditor, "/search", q="site1.example")
    listed, said = (
        words(auditor, "/documents", of="dataset", name="main", part="failed"),
        "a snapshot of main leaves it",
    )
    assert "site0.example/0" in listed and "site0.example/3" not in listed and said in listed
    assert said in words(auditor, "/document", id=record_of(store, "https://site0.example/0"))
    assert said not in words(auditor, "/document", id=record_of(store, "https://site0.example/3"))
    kitchen.run(store, (kitchen.brittle, {"below": 0}))
    assert "failed" not in words(auditor, "/")
