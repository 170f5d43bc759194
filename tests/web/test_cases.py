"""A takedown from its form to its reply, and legal holds."""

import io
import re
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest
from samples import write_jsonl
from web.test_decisions import shown
from web.world import ARTICLE

import cas

TIDES = "https://harbour.example/news/0"
ASKER = {"requester": "Zorvath Quillby", "received": "2020-03-03", "reference": "ZQ/7", "reason": "Quillby objects"}


def previewed(user, **form):
    """The preview's text, and the fields of its last form."""
    sent = user.page("POST", "/takedowns/preview", **{"kind": "url", **ASKER, **form})
    page = user.client.get(sent.location).text
    fields = re.findall(r'type="hidden" name="(draft|seen)" value="([^"]+)"', page)
    return unescape(page), dict(fields)


def test_a_confirmation_happens_once_also_when_sent_at_once(user, filled):
    ann = user("governance", "Ann")
    _, fields = previewed(ann, values=f"{ARTICLE}\n{TIDES}")
    with ThreadPoolExecutor(3) as pool:
        sent = list(pool.map(lambda _: ann.page("POST", "/takedowns/confirm", **fields), range(3)))
    (rule,) = cas.list_rules(filled)
    assert {each.location for each in sent} == {f"/takedown?rule={rule['rule']}"}
    assert "has been made" in ann.page("GET", "/takedowns/check", draft=fields["draft"]).text
    told = shown(ann, sent[0])
    assert f"Takedown of {ARTICLE} and 1 more" in told and "Zorvath Quillby" in told and "3 Mar 2020" in told
    cas.restore(filled, rule["rule"])
    told = shown(ann, ann.page("POST", "/takedowns/confirm", **fields))
    assert "had been sent before" in told and "takedown is made" not in told
    asked = {"kind": "domain", "values": "other.example", "reason": "asked", "records": 0}
    assert len({ann.post("/takedowns/confirm", **asked)["rule"] for _ in range(2)}) == 1


def test_a_preview_that_is_out_of_date_confirms_nothing(user, filled):
    ann, bob = user("governance", "Ann"), user("governance", "Bob")
    (_, hers), (_, his) = (previewed(each, kind="domain", values="orchard.example") for each in (ann, bob))
    ann.page("POST", "/takedowns/confirm", **hers)
    told = shown(bob, bob.page("POST", "/takedowns/confirm", **his))
    assert "nothing was done" in told and "an earlier takedown" in told and len(cas.list_rules(filled)) == 1


def test_a_fault_keeps_the_form_and_names_no_command(user, filled):
    ann = user("governance")
    page, _ = previewed(ann, kind="domain", values="orchard.example\nco.uk")
    assert "Line 2" in page and "tick “Exactly as written”" in page and "--" not in page and "ZQ/7" in page
    for data, problem in ((b"PK\3\4\0\xff", "not UTF-8 text"), (b"", "lists nothing")):
        assert problem in previewed(ann, file=(io.BytesIO(data), "list.csv"))[0]
    assert "cannot have been received" in previewed(ann, values=ARTICLE, received="2999-01-01")[0]
    page, fields = previewed(ann, values=f"{ARTICLE}?share=1")
    assert f"Similar: {ARTICLE}" in page
    told = shown(ann, ann.page("POST", "/takedowns/preview", draft=fields["draft"], add_near="true"))
    assert "Withhold 1 document" in told and "Similar:" not in told
    assert "Training run may have read it" in told and "Training run read it" not in told


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_long_list_is_uploaded_and_one_url_of_it_lifted(user, filled, encoding):
    ann, padding = user("governance", "Ann"), "x" * 600
    rows = ["Title,URL", *(f"{padding},https://far.example/{n}" for n in range(2000)), f"A,{ARTICLE}", f"B,{TIDES}"]
    page, fields = previewed(ann, file=(io.BytesIO("\r\n".join(rows).encode(encoding)), "list.csv"))
    assert "2,002 URLs, of which 2 matched" in page
    assert "list.csv" in ann.page("GET", "/takedowns", draft=fields["draft"]).text
    rule = ann.page("POST", "/takedowns/confirm", **fields).location.rpartition("=")[2]
    case = ann.get("/takedown", rule=rule, having="orchard")
    assert case["values"] == [{"value": ARTICLE, "documents": 1, "near": 0, "lifted": False}]
    lift = {"rule": rule, "value": ARTICLE, "seen": case["seen"]}
    assert "no longer withholds 1 document" in shown(ann, ann.page("POST", "/takedown/lift", **lift))
    assert "lifted in part by Ann" in shown(ann, ann.page("POST", "/takedown/lift", **lift))
    case = ann.get("/takedown", rule=rule, start=2000)
    assert [each["lifted"] for each in case["values"]] == [True, False] and case["documents"] == 1


def test_a_lift_says_what_stays_and_can_be_undone(user, filled):
    ann, bob = user("governance", "Ann"), user("governance", "Bob")
    rule, other = (cas.remove(filled, "url", ARTICLE, reason=each).rule for each in "ab")
    seen = ann.get("/takedown", rule=rule)["seen"]
    told = shown(ann, ann.page("POST", "/takedown/lift", rule=rule, seen=seen, reason="Licensed"))
    assert "Another takedown still withholds 1 document" in told and "Had withheld 1 document" in told
    assert "Ann lifted it: “Licensed”" in told and "run-1" in told
    cas.restore(filled, other)
    bob.post("/takedown/reinstate", rule=rule, seen=bob.get("/takedown", rule=rule)["seen"])
    assert "reinstated by Bob" in shown(ann, ann.page("POST", "/takedown/lift", rule=rule, seen=seen))
    assert len(filled.view().members("store", "removed")) == 3 and cas.verify(filled, jobs=1).ok


def test_an_erasure_waits_for_a_hold_and_is_finished_in_the_browser(user, filled):
    ann, placed = user("governance", "Ann"), {"kind": "url", "values": ARTICLE, "reason": "Case 14", "once": "x"}
    for _ in range(2):
        assert f"The hold on {ARTICLE} stands" in shown(ann, ann.page("POST", "/holds/place", **placed))
    (held,) = ann.get("/holds")["holds"]
    rule = cas.remove(filled, "url", ARTICLE, reason="asked", erase=True).rule
    finish = {"rule": rule, "records": 3, "confirm": "erase"}
    assert "legal hold" in ann.post("/takedown/finish", status=403, **finish)["error"]
    release = {"hold": held["hold"], "seen": held["seen"]}
    assert "“Case 14” is released" in shown(ann, ann.page("POST", "/holds/release", **release))
    ann.post("/holds/reinstate", hold=held["hold"])
    assert "reinstated by Ann" in ann.post("/holds/release", status=403, **release)["error"]
    ann.post("/holds/release", hold=held["hold"])
    assert "Finish the erasure" in ann.page("GET", "/takedown", rule=rule).text
    ann.post("/takedown/finish", status=403, **finish | {"records": 2})
    assert [ann.post("/takedown/finish", **finish)["notice"] for _ in range(2)] == [
        f"{now} erased now, 1 in all." for now in ("1 document", "0 documents")
    ]
    assert [ann.post("/takedown/finish", **finish)["erased"] for _ in range(2)] == [3, 3]
    receipt = cas.verify_receipt(ann.api("GET", "/takedown/receipt", rule=rule, format="cose").data)
    assert (receipt["erased"], receipt["awaiting_erasure"], receipt["values"]) == (3, 0, [ARTICLE])
    assert ARTICLE not in ann.page("GET", "/takedown", rule=rule).text and cas.verify(filled, jobs=1).ok


def test_an_auditor_learns_neither_who_asked_nor_why_nor_what(user, filled):
    auditor, url = user("auditor"), "https://members.example/quillby"
    cas.add(filled, write_jsonl("q.jsonl", [{"url": url, "text": "Hello"}]), source="members", jobs=1)
    cas.hold(filled, "url", url, reason="Quillby v Us")
    rule = cas.remove(filled, "url", [url, ARTICLE], **ASKER).rule
    cas.restore(filled, rule, kind="url", values=ARTICLE, reason="Quillby agreed")
    asked = [("/takedowns", {}), ("/takedown", {"rule": rule}), ("/holds", {})]
    for path, fields in [*asked, ("/report", {"kind": "summary", "snapshot": "archive"})]:
        for answer in (auditor.page("GET", path, **fields), auditor.api("GET", path, **fields)):
            assert answer.status_code == 200 and not re.search("(?i)quillby|ZQ/7|2020-03-03|Mar 2020", answer.text), (
                path
            )


def test_the_sender_is_set_on_the_page_and_not_over_a_colleague(user, filled):
    ann, rule = user("governance"), cas.remove(filled, "url", ARTICLE, **ASKER).rule
    assert "prov" not in ann.get("/takedown/reply", status=400, rule=rule)["error"]
    ann.page("POST", "/takedown/sender", rule=rule, name="Acme Ltd", contact="legal@acme.example")
    late = ann.page("POST", "/takedown/sender", rule=rule, name="Acme", contact="x")
    assert "just changed this to Acme Ltd" in shown(ann, late)
    assert ann.page("GET", "/takedown/reply", rule=rule, format="text").text.endswith("Acme Ltd\nlegal@acme.example\n")
    letter = ann.page("GET", "/takedown/reply", rule=rule).data
    for sent, holds in ((letter, True), (letter.replace(b"withdrawn 1", b"erased 1"), False)):
        assert ann.post("/check", file=b64encode(sent).decode())["ok"] == holds
    ann.post("/takedown/forget", status=400, rule=rule)
    assert "Quillby" not in shown(ann, ann.page("POST", "/takedown/forget", rule=rule, confirm="erase"))
