"""A decision applies to what was shown, happens once, and never overrides a colleague's unasked."""

import re

import pytest
from samples import prose, write_jsonl
from web.world import ARTICLE, record_of

import cas

NEWS = "https://harbour.example/news/0"


def item(user, url=NEWS):
    return next(each for each in user.get("/review")["items"] if each["url"] == url)


def shown(user, response):
    """The words of the page that a form leads to."""
    assert response.status_code == 303, response.text
    page = user.client.get(response.location.partition("#")[0]).text
    return " ".join(re.sub(r"<[^>]+>", " ", page).split()).replace("&#39;", "'")


def test_a_second_reviewer_is_told_and_changes_nothing(user, filled):
    ann, bob = user("governance", "Ann"), user("governance", "Bob")
    record = item(ann)["id"]
    told = shown(ann, ann.page("POST", "/review/decide", record=record, decision="reject", note="No permission"))
    assert f"Ann rejected {NEWS} on" in told and "“No permission”" in told and "Undo" in told
    assert cas.log(filled)[0].message == f"Rejected {NEWS} in review: No permission"
    head = filled.folder.head()
    assert "Nothing was changed" not in shown(ann, ann.page("POST", "/review/decide", record=record, decision="reject"))
    for decision in ("approve", "reject"):
        told = shown(bob, bob.page("POST", "/review/decide", record=record, decision=decision))
        assert "Nothing was changed" in told and f"Ann rejected {NEWS}" in told
    assert "rejected by Ann" in bob.post("/review/decide", status=403, record=record, decision="approve")["error"]
    assert filled.folder.head() == head
    assert bob.post("/review/decide", record=record, decision="approve", overrule=True)["earlier"]["by"] == "Ann"
    first = cas.review_decisions(filled)[1].commit
    assert "undo that one first" in ann.post("/review/undo", status=403, commit=first)["error"]


def test_a_document_that_passed_a_spot_check_can_be_rejected_for_its_notice(user, store):
    ann, site = user("governance"), {"domain": "late.example", "kind": "sample", "dataset": "late"}
    rows = [{"url": "https://late.example/", "text": f"{prose('late')} All rights reserved."}]
    cas.add(store, write_jsonl("late.jsonl", rows), assume_allowed=True, dataset="late", jobs=1)
    cas.run(store, ["pii", "copyright"], dataset="late", jobs=1)
    assert cas.review(store, "approve", **site).documents == 1
    (left,) = cas.review_queue(store, dataset="late").items
    made = [ann.post("/review/decide", record=left.id, dataset="late", decision="reject") for _ in range(2)]
    assert [(each["documents"], each["repeated"]) for each in made] == [(1, False), (0, True)]


def test_a_decision_is_undone_once(user, filled):
    ann, before = user("governance", "Ann"), cas.review_queue(filled).items
    commit = ann.post("/review/decide", record=item(ann)["id"], decision="reject")["commit"]
    assert "Undone by Ann" in shown(ann, ann.page("POST", "/review/undo", commit=commit))
    head = filled.folder.head()
    assert ann.post("/review/undo", commit=commit)["undone_by"] == "Ann" and filled.folder.head() == head
    assert cas.review_queue(filled).items == before and "Undone by Ann" in ann.page("GET", "/review/decisions").text
    cas.revert(filled, "HEAD")
    assert cas.review_decisions(filled, 1)[0].undone_by is None and cas.verify(filled, jobs=1).ok


def test_a_whole_site_is_decided_only_as_it_was_shown(user, filled):
    ann, site = user("governance", "Ann"), {"domain": "harbour.example", "kind": "copyright"}
    seen = ann.get("/review", **site)["seen"]
    rows = [{"url": "https://harbour.example/late", "text": f"{prose('late')} All rights reserved."}]
    cas.add(filled, write_jsonl("late.jsonl", rows), assume_allowed=True, jobs=1)
    cas.run(filled, ["extract", "copyright", "pii", "dedup"], jobs=1)
    head = filled.folder.head()
    assert "Nothing was decided" in shown(
        ann, ann.page("POST", "/review/decide", decision="approve", seen=seen, **site)
    )
    assert ann.page("POST", "/review/decide", decision="approve", **site).status_code == 400
    assert filled.folder.head() == head
    form = {"decision": "approve", "seen": ann.get("/review", **site)["seen"], **site}
    for _ in range(2):
        assert "Ann approved 4 documents from harbour.example" in shown(ann, ann.page("POST", "/review/decide", **form))
    assert cas.log(filled)[1].id == head.hex()


def test_the_cause_is_marked(user, filled):
    ann = user("governance")
    marks = re.findall("<mark>(.*?)</mark>", ann.page("GET", "/review").text)
    assert marks.count("All rights reserved") == 3 and any("gay" in each for each in marks)


def test_asking_twice_is_one_request_and_its_end_ends_the_access(user, filled):
    eve, ann, bob, auditor = user("engineer", "Eve"), user("governance", "Ann"), user("governance"), user("auditor")
    original = record_of(filled, ARTICLE)
    masked = [each.id for each in cas.ls(filled) if each.url == ARTICLE][-1]
    request = eve.post("/access/ask", record=masked, reason="Zorvath complained")["id"]
    assert masked != original and eve.post("/access/ask", record=original, reason="Again")["id"] == request
    (listed,) = ann.get("/access")["requests"]
    assert (listed["document"]["url"], listed["document"]["sources"]) == (ARTICLE, ["spring-crawl"])
    assert "Zorvath" in listed["reason"] and "Zorvath" not in auditor.page("GET", "/access").text
    told = shown(ann, ann.page("POST", "/access/decide", request=request, decision="approve"))
    assert f"Eve's request for {ARTICLE} was granted." in told
    head = filled.folder.head()
    assert ann.post("/access/decide", request=request, decision="approve")["repeated"]
    assert "granted by Ann" in bob.post("/access/decide", status=403, request=request, decision="deny")["error"]
    assert filled.folder.head() == head and "grower@" in eve.post("/document/raw", id=original)["text"]
    eve.post("/document/raw", status=403, id=record_of(filled, NEWS))
    assert [ann.post("/access/end", request=request)["repeated"] for _ in range(2)] == [False, True]
    eve.post("/document/raw", status=403, id=original)


@pytest.mark.parametrize("same_person", [True, False])
def test_an_older_tab_signs_out(user, store, same_person):
    ann = user("governance", "Ann")
    token = ann.token if same_person else cas.create_token(store, "Bob", "governance")
    ann.client.post("/sign-in", data={"token": token.token})
    assert ann.page("POST", "/review/decide").status_code == (400 if same_person else 403)
    assert ann.page("POST", "/sign-out").status_code == 303 and ann.page("GET", "/").status_code == 303
