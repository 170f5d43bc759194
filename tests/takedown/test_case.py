"""Cases: what remains to do, the reply, and erasing who asked."""

import re
from pathlib import Path

import pytest
from samples import prose, texts, write_jsonl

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


@pytest.mark.parametrize("erase", [False, True])
def test_a_reply_names_what_was_lifted_and_is_due_again(trained, erase):
    rule = cas.remove(trained, "url", [*URLS[:2], "https://far.example/a"], erase=erase, **ASKER).rule
    for lifted, left in ((URLS[0], "We held 1 document"), (URLS[1], "We hold no document")):
        cas.mark_task(trained, rule, "reply")
        cas.restore(trained, rule, kind="url", values=lifted)
        text = cas.reply(trained, rule).text
        stands, _, reversed_for = text.partition("reversed our decision")
        assert lifted not in stands and f"{lifted}: 1 document matched at the time" in reversed_for
        held, also = ("We held 2 documents", " or that we had already erased") if erase else (left, "")
        assert f"{held} that the rest of your request covers{also}" in text and "1 training run" in text
        assert cas.case(trained, rule).runs == ["secret-run"] and "reply" in to_do(trained, rule)
        assert "Lifted since" in Path(cas.receipt(trained, rule).page).read_text()


@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize(("kind", "value"), [("url", URLS[0]), ("domain", "orchard.example"), ("subject", "member-0")])
def test_a_second_letter_about_what_was_erased_agrees_with_its_preview(trained, kind, value, erase):
    cas.remove(trained, kind, value, reason="first", erase=True)
    made = cas.remove(trained, kind, value, erase=erase, **ASKER)
    assert f"{value}: held once, and erased before" in cas.reply(trained, made.rule).text
    cas.forget_requester(trained, made.rule)  # and with that, the last readable copy of the value
    case, stated = cas.case(trained, made.rule), cas.receipt(trained, made.rule).content
    assert case.runs == stated["runs"] == made.runs == ["secret-run"]
    assert case.snapshots == stated["snapshots"] == ["secret-set"]
    text = cas.reply(trained, made.rule).text
    assert (
        "We once held" in text
        and "may have been in the data of 1 training run" in text
        and cas.verify(trained, jobs=1).ok
    )


def test_a_page_that_was_never_held_is_not_said_to_be_erased(trained):
    cas.remove(trained, "url", [URLS[0], never := "https://far.example/a"], reason="first", erase=True)
    text = cas.reply(trained, cas.remove(trained, "url", never, **ASKER).rule).text
    assert "once held" not in text and "was in the data" not in text


def test_only_a_standing_hold_is_a_legal_reason(trained):
    held = cas.hold(trained, "url", URLS[0], reason="Case 14").hold
    rule = cas.remove(trained, "url", URLS[0], erase=True, **ASKER).rule
    for holding in (True, False):
        text, page = cas.reply(trained, rule).text, Path(cas.receipt(trained, rule).page).read_text()
        assert ("obliged to preserve 1" in text, "legal hold" in page) == (holding, holding)
        assert ("yet to erase 1" in text, "yet to be destroyed" in page) == (not holding, not holding)
        if holding:
            cas.release(trained, held)


def test_what_was_only_planned_is_not_said_to_be_read(store):
    rows = [{"url": url, "text": prose(url)} for url in URLS]
    cas.add(store, write_jsonl("a.jsonl", rows), license="CC0-1.0", assume_allowed=True, jobs=1)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    cas.organisation(store, "Acme Ltd", "legal@acme.example")
    cas.plan(store, "v1", run="run-1", batch_size=1)
    for batch in cas.RunReader(store, "run-1", rank=0, world_size=1):
        cas.pin(store, "v1", run="run-1", step=batch["step"])
        break
    note = "Run run-1 is planned up to step 3. It has read up to step 1, but all that is planned is counted."
    assert note in cas.report(store, "summary", runs=["run-1"]).notes
    for kind in ("eu", "datasheet", "dta", "ab2013"):
        for runs, snapshots in ((["run-1"], []), ([], ["v1"])):
            cas.report(store, kind, snapshots, runs=runs, clean=True, draft=True).write("clean.md")
            assert ("all data that was planned for training" in Path("clean.md").read_text()) == bool(runs)
    made = [cas.remove(store, "url", url, **ASKER) for url in URLS]
    texts = [cas.reply(store, each.rule).text for each in made]
    assert sum("was read by 1 training run" in text for text in texts) == 1
    assert sum("planned for 1 training run, which by our records did not read it" in text for text in texts) == 2
    assert all("was set to deliver 1" in Path(each.receipt.page).read_text() for each in made)


def test_a_reply_tells_what_matched_then_from_what_came_later(store):
    cas.organisation(store, "Us", "us@example.org")
    rule = cas.remove(store, "domain", "site2.example", reason="asked").rule
    cas.add(store, write_jsonl("later.jsonl", texts(3)), license="MIT")
    letter = cas.reply(store, rule).text
    assert "site2.example: no document matched at the time" in letter
    assert "We held 1 document that your request covers, counting copies and anything that reached us later" in letter


def test_the_log_calls_nothing_erased_that_is_still_stored(store, prov):
    rows = texts(3)
    held, gone, copy = rows[0]["url"], rows[1]["url"], "https://mirror.example/"
    cas.add(store, write_jsonl("rows.jsonl", [*rows, {"url": copy, "text": rows[1]["text"]}]), license="MIT")
    cas.hold(store, "url", held, reason="A dispute")
    cas.remove(store, "url", [held, gone], reason="asked", erase=True)
    for url, verb in ((held, "withheld, and yet to be erased,"), (gone, "erased"), (copy, "removed")):
        assert re.findall(r"\w[\w ,]*(?= by url rule)", prov("log", url, json=False)) == [verb]
