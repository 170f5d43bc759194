"""What pages say once documents are erased, held or lifted, and to whom."""

import pytest
from samples import prose, write_jsonl
from web.crawling import Parsed
from web.world import record_of

import cas

ADD = {"license": "MIT", "assume_allowed": True, "jobs": 1}
PAGE = "https://site.example/1"


def words(each, path, **fields):
    return Parsed(each.page("GET", path, **fields).text).words


def erase(store, kind, values, **options):
    return cas.remove(store, kind, values, reason="asked", erase=True, **options).rule


@pytest.fixture(autouse=True)
def rows(store):
    web = [{"url": f"https://site.example/{n}", "text": prose(n)} for n in range(6)]
    web.append({"url": "https://mirror.example/copy", "text": prose(1)})
    cas.add(store, write_jsonl("web.jsonl", web), source="web", **ADD)
    cas.snapshot(store, "open", policy="raw", jobs=1)
    cas.register_source(store, {"name": "users", "kind": "user", "personal_data": ["names"]})
    people = [{"url": f"https://people.example/{n}", "text": prose(n), "who": f"cust-{n}"} for n in ("ann", "bob")]
    cas.add(store, write_jsonl("users.jsonl", people), source="users", fields={"subject": "who"}, **ADD)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    cas.pin(store, "v1", run="r")


@pytest.mark.parametrize("lift", [{}, {"kind": "url", "values": PAGE}])
def test_a_lifted_erasure_keeps_its_case_and_its_run(user, store, lift):
    counsel, record = user("governance"), record_of(store, PAGE)
    erase(store, "subject", "cust-ann")
    rule = erase(store, "url", [PAGE, "https://site.example/2"])
    cas.restore(store, rule, **lift)
    found = counsel.get("/search", q=PAGE)
    assert [each["run"] for each in found["erased"]["runs"]] == ["r"]
    for each in (
        found,
        counsel.get("/proofs", snapshot="v1", kind="url", value=PAGE),
        counsel.get("/search", q=record),
    ):
        assert [(one["rule"], one["outcome"]) for one in each["takedowns"]] == [(rule, "erased")]
    assert rule in [each["rule"] for each in counsel.get("/run", name="r")["takedowns"]]
    assert rule in counsel.page("GET", "/document", id=record).text
    assert cas.find(store, "url", "https://mirror.example/copy").exposure[0]["state"] == "unknown"


def test_an_erased_subject_is_known_to_governance_alone(user, store):
    counsel, auditor = user("governance"), user("auditor")
    rule, _ = erase(store, "subject", "cust-ann"), erase(store, "subject", "cust-bob")
    assert [each["rule"] for each in counsel.get("/search", q="cust-ann")["takedowns"]] == [rule]
    assert "No longer held The store held this once" in words(counsel, "/search", q="cust-ann")
    assert "Which takedown erased it can no longer be told" in words(counsel, "/search", q="https://people.example/ann")
    for start in ("cust-", "https://people.example/"):
        assert words(auditor, "/search", q=f"{start}ann") == words(auditor, "/search", q=f"{start}zoe")
    for name in ("ann", "zoe"):
        auditor.get("/proofs", status=403, snapshot="v1", kind="url", value=f"https://people.example/{name}")
    assert auditor.get("/proofs", snapshot="v1", kind="url", value=PAGE)["proof"]["present"]
    assert not auditor.get("/proofs", snapshot="open", kind="url", value=f"{PAGE}0")["proof"]["present"]
    assert not auditor.get("/search", q=PAGE)["closed"]


@pytest.mark.parametrize(("kind", "form"), [("url", "https://social.example/{}"), ("domain", "{}.example")])
def test_only_governance_learns_what_was_named_and_never_held(user, store, kind, form):
    rule = erase(store, kind, [form.format("jane"), PAGE if kind == "url" else "site.example"])
    auditor = user("auditor")
    jane, john = (auditor.api("GET", "/search", q=f"{form.format(name)}").text for name in ("jane", "john"))
    assert jane.replace("jane", "john") == john
    found = user("governance").get("/search", q=form.format("jane"))
    assert [(each["rule"], each["outcome"]) for each in found["takedowns"]] == [(rule, "ordered")]


def test_what_is_still_stored_is_not_called_erased(user, store):
    counsel, held = user("governance"), "https://site.example/2"
    cas.hold(store, "url", held, reason="suit")
    erase(store, "domain", "site.example")
    said = words(counsel, "/search", q=held)
    assert "Still stored under a legal hold" in said and "rased" not in said
    said = words(counsel, "/document", id=record_of(store, "https://mirror.example/copy"))
    assert "Withheld and still stored, as a copy" in said and "Erased" not in said
    assert "Some of what the store held of this has been erased" in words(counsel, "/site", name="site.example")
    assert "Not held An erasure covers this" in words(counsel, "/search", q="https://site.example/never")


def test_counts_account_for_the_erased_and_for_other_datasets(user, store):
    cas.add(store, write_jsonl("b.jsonl", [{"url": f"{PAGE}b", "text": prose("b")}]), dataset="second", **ADD)
    erase(store, "url", "https://site.example/3")
    auditor = user("auditor")
    assert "9 Taken in" in words(auditor, "/dataset", name="main") and "1 Erased" in words(auditor, "/")
    said = words(auditor, "/site", name="site.example")
    assert "1 Not in the dataset main" in said and "1 erased document of the run r" in said
    assert auditor.get("/source", name=store.view().index_keys.source("web"))["holding"]["erased"] == 1


def test_a_run_that_only_had_other_erased_pages_is_in_doubt(user, store):
    cas.add(store, write_jsonl("b.jsonl", [{"url": f"{PAGE}b", "text": prose("b")}]), dataset="second", **ADD)
    cas.snapshot(store, "b", dataset="second", policy="raw", jobs=1)
    cas.pin(store, "b", run="other")
    erase(store, "domain", "site.example")
    said = words(user("auditor"), "/document", id=record_of(store, "https://mirror.example/copy"))
    assert "Run other is not known to have had it" in said and "Run r read in an order" in said


def test_a_run_tells_planned_from_read(user, store):
    cas.plan(store, "open", run="planned", batch_size=2, jobs=1)
    cas.pin(store, "open", run="planned", step=2)
    said = words(auditor := user("auditor"), "/run", name="planned")
    assert "Documents planned 4 In the steps read" in said and "received" not in said
    assert auditor.get("/documents", of="run", name="planned", part="read")["documents"] == 4


def test_governance_finds_a_case_by_its_requester_or_reference(user, store):
    rule = cas.remove(store, "url", PAGE, reason="asked", requester="Rita van Dam Esq", reference="REF/1").rule
    counsel = user("governance")
    for text in ("rita van dam", "REF/1"):
        assert rule in counsel.client.get(counsel.page("POST", "/search", q=text).location).text
    assert user("auditor").get("/search", q="Rita")["named"] == []


def test_a_later_erasure_is_not_credited_with_an_earlier_ones_page(user, store):
    erase(store, "record", record_of(store, PAGE))
    erase(store, "domain", "site.example")
    said = words(user("governance"), "/search", q=PAGE)
    assert "it has been erased" in said and "Erasure was ordered on" in said and "Erased on" not in said
