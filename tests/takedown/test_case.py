"""Cases: what remains to do, the reply, and erasing who asked."""

from pathlib import Path

import pytest
from samples import prose, write_jsonl

import cas

URLS = [f"https://orchard.example/{name}" for name in ("pruning", "grafting", "cider")]
ASKER = {"requester": "Zorvath Quillby", "received": "2020-03-03", "reference": "ZQ/7", "reason": "Quillby objects"}


@pytest.fixture
def trained(store):
    rows = [{"url": url, "text": prose(url), "user": f"member-{n}"} for n, url in enumerate(URLS)]
    fields = {"subject": "user"}
    cas.add(store, write_jsonl("a.jsonl", rows), license="CC0-1.0", assume_allowed=True, fields=fields, jobs=1)
    cas.snapshot(store, "secret-set", policy="raw", jobs=1)
    cas.pin(store, "secret-set", run="secret-run", model="secret-model")
    cas.export(store, "secret-set", "shards", run="secret-run", jobs=1)
    cas.organisation(store, "Acme Ltd", "legal@acme.example")
    return store


def notes_hold(store, text):
    return any(text.encode() in path.read_bytes() for path in (store.path / "blobs").iterdir())


def to_do(store, rule):
    return [each.kind for each in cas.case(store, rule).tasks if not each.done]


def test_the_tasks_are_done_one_by_one(trained, tmp_path, prov):
    cas.push(trained, str(tmp_path / "mirror"))
    rule = cas.remove(trained, "url", URLS[0], **ASKER).rule
    assert to_do(trained, rule) == ["export", "remote", "reply"]
    assert "1 set of files prepared for training\n- 1 mirror" in cas.reply(trained, rule).text
    prov("export", "secret-set", "--refresh", "-o", "shards")
    assert to_do(trained, rule) == ["remote", "reply"]
    cas.push(trained)
    assert prov("case", rule[:6], "--done", "reply")["tasks"][-1]["declared_by"] == "tester"
    head = trained.folder.head()
    cas.mark_task(trained, rule, "reply")
    assert to_do(trained, rule) == [] and trained.folder.head() == head
    assert "not been updated" not in cas.reply(trained, rule).text
    assert "[ ] reply" in prov("case", rule, "--not-done", "reply", json=False)
    prov("case", rule, "--done", "remote-1", status=2)


@pytest.mark.parametrize("erase", [False, True])
def test_a_reply_has_no_internal_name_unless_asked(trained, prov, erase):
    rule = cas.remove(trained, "url", [URLS[0], "https://orchard.example/<b>"], erase=erase, exact=True, **ASKER).rule
    made = cas.reply(trained, rule)
    for line in ("To: Zorvath Quillby", "received on 3 March 2020", f"{URLS[0]}: 1 document", "1 training run"):
        assert line in made.text and line in made.html
    assert ("permanently erased 1" in made.text) == erase and "<b>" not in made.html
    assert not any(word in each for word in ("secret-", "objects") for each in (made.html, str(made.signed)))
    assert cas.verify_receipt(made.signed)["sender"] == {"name": "Acme Ltd", "contact": "legal@acme.example"}
    prov("case", rule, "--reply", "reply.txt", "--names")
    assert "Models: secret-model" in Path("reply.txt").read_text()
    cas.restore(trained, rule)
    prov("case", rule, "--reply", "late.txt", status=1)


def test_a_preview_is_carried_out_once_and_only_as_it_was(trained):
    asked = {"kind": "domain", "values": "orchard.example", "reason": "asked", "erase": True}
    stale = cas.remove(trained, **asked, dry_run=True).seen
    cas.add(trained, write_jsonl("b.jsonl", [{"url": URLS[0] + "/2", "text": "More"}]), jobs=1)
    with pytest.raises(cas.RefusedError, match="now reaches 4 documents"):
        cas.remove(trained, **asked, seen=stale)
    seen = cas.remove(trained, **asked, dry_run=True).seen
    first, second = (cas.remove(trained, **asked, seen=seen) for _ in range(2))
    assert (second.repeated, second.commit, second.erased, len(cas.list_rules(trained))) == (True, first.commit, 4, 1)


@pytest.mark.parametrize(("kind", "value"), [("url", URLS[0]), ("subject", "member-0"), ("domain", "orchard.example")])
def test_an_erasure_takes_its_values_out_of_earlier_and_later_cases(trained, kind, value):
    rules = [cas.remove(trained, "url", [URLS[0], "https://far.example/a"], reason="a").rule]
    rules.append(cas.remove(trained, kind, value, reason="b").rule)
    cas.remove(trained, kind, value, reason="c", erase=True)
    rules.append(cas.remove(trained, kind, value, reason="d").rule)
    cas.gc(trained)
    kept = [[each.value for each in cas.case(trained, rule).values] for rule in rules]
    assert kept == [[None, "https://far.example/a"], [None], [None]]
    assert not notes_hold(trained, value) and not notes_hold(trained, URLS[0]) and cas.verify(trained, jobs=1).ok


def test_who_asked_stays_erased_through_a_join(trained, tmp_path, prov):
    rule = cas.remove(trained, "url", URLS[0], **ASKER | {"reason": f"Quillby objects, also to {URLS[1]}"}).rule
    cas.push(trained, remote := str(tmp_path / "mirror"))
    cas.clone(remote, tmp_path / "other")
    other = cas.Store(tmp_path / "other")
    cas.remove(other, "url", URLS[1], reason="asked", erase=True)  # which rewrites the same notes
    cas.push(other)
    prov("case", rule, "--forget", status=1)
    assert prov("case", rule, "--forget", "--yes")["forgotten"] and not list(tmp_path.rglob(f"receipt-{rule}*"))
    cas.pull(trained)
    cas.push(trained)
    cas.pull(other)
    for each in (trained, other):
        cas.gc(each)
        case = cas.case(each, rule)
        assert (case.requester, case.reason, case.values[0].value, case.documents) == (None, "[erased]", URLS[0], 1)
        assert [event.event for event in case.events] == ["made", "forgotten"]
        assert not notes_hold(each, "Quillby") and cas.verify(each, jobs=1).ok
    assert not any(b"Quillby" in path.read_bytes() for path in Path(remote).rglob("*") if path.is_file())
