"""Adds to the small store a canary in every field that a person or a site can fill."""

from pathlib import Path
from urllib.parse import urlencode

from samples import page, prose, robots, write_jsonl, write_warc
from web.world import ARTICLE, DIARY, SENTENCE, record_of

import cas
from cas.reports.answers import questions

MARKUP = '"><i id="canary">'
NAMED = "https://members.example/people/Quenneville"
ERASED = "https://members.example/people/Oddvarsson"
# Names, which no pattern finds. Each is in one kind of place, so a failure says where the leak is.
NAMES = ("Quenneville", "Oddvarsson", "Reasonby", "Erasby", "Holdsworth", "Noteworth", "Wherefield", "Rowlandsby")
NAMES += ("Askerley",)


def said(place):
    return f"{MARKUP} {place} {place}@canary.example"


def plant(store, user):
    """Returns addresses that no link leads to, and fields to send to any route."""
    crawled = [
        robots("https://canary.example", f"User-agent: *\nDisallow: /no # {said('robots')}\n"),
        page("https://canary.example/no"),
        page(f"https://canary.example/a?to=url@canary.example&q={MARKUP.replace(' ', '/')}", prose(20)),
        page("https://canary.example/b", prose(21), headers=[("X-Robots-Tag", f"noai, {said('header')}")]),
    ]
    write_warc("c.warc", crawled)
    cas.add(store, "c.warc", source=said("source"), collector=said("collector"), message=said("message"), jobs=1)
    rows = [
        {"url": NAMED, "text": prose(22)},
        {"url": ERASED, "text": prose(23)},
        {"id": "Rowlandsby", "text": prose(24)},
    ]
    cas.add(store, write_jsonl("p.jsonl", rows), source="members", license="CC0-1.0", assume_allowed=True, jobs=1)
    Path("contract.pdf").write_bytes(b"%PDF contract-secret")
    link = {"from": said("from"), "to": said("to"), "document": "contract.pdf", "covers_training": True}
    texts = {key: said(key) for key in ("rights_holder", "content", "territory", "liability")}
    cas.add_grant(store, {"id": "news", "purposes": ["pretraining"], "ends": "2099-06-30", "link": [link], **texts})
    licensed = write_jsonl("n.jsonl", [{"url": "https://press.example/1", "text": prose(25)}])
    cas.add(store, licensed, source="press", kind="licensed", grant="news", dataset="licensed", jobs=1)
    cas.snapshot(store, "chosen", policy="raw", where="url not like '%Wherefield%'", jobs=1)
    cas.pin(store, "chosen", run="run-2", model=said("model"), model_version=said("version"), code=said("code"))
    cas.hold(store, "domain", "harbour.example", reason=f"Holdsworth {said('hold')}")
    cas.review(store, "reject", domain="harbour.example", kind="copyright", note=f"Noteworth {said('note')}")
    cas.remove(store, "url", ERASED, reason=f"Erasby {said('erasure')}", erase=True)
    asker = {"requester": f"Askerley {said('requester')}", "reference": said("reference")}
    rule = cas.remove(store, "url", [ARTICLE, NAMED + "/2"], reason=f"Reasonby {said('reason')}", **asker).rule
    cas.restore(store, rule, kind="url", values=NAMED + "/2", reason=f"Reasonby {said('lift')}")
    cas.organisation(store, f"Acme {MARKUP}", MARKUP)
    typed = {"text": MARKUP, "yes_no": "Yes", "date": "2099-01-01", "hours": 1}
    answers = {key: typed[each.type] for key, each in questions().items() if "." not in key}
    cas.save_answers(store, "example-1b", answers)
    cas.publish_report(store, "eu", "example-1b")
    engineer = user("engineer", f"Eng {MARKUP}")
    engineer.post("/access/ask", snapshot="archive", reason=said("access"))
    engineer.post("/access/ask", record=record_of(store, NAMED), reason=said("access"))
    fields = {
        **dict.fromkeys(["name", "snapshot", "old", "new"], "v1"),
        **dict.fromkeys(["id", "record"], record_of(store, DIARY)),
        **dict.fromkeys(["q", "value", "values"], ARTICLE),
        "kind": "url",
        "text": SENTENCE,
        "rule": rule,
        "reason": "asked",
        "run": "run-1",
        "purpose": "pretraining",
    }
    starts = [f"/document?id={each.id}" for each in cas.ls(store, all=True) if not each.parents]
    starts += [f"/search?{urlencode({'q': each})}" for each in ("members.example", "https://members.example/people")]
    starts += ["/proofs?snapshot=v1&kind=domain&value=orchard.example", "/snapshots/diff?old=archive&new=chosen"]
    return starts, fields
