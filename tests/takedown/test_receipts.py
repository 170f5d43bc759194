import base64
import re
from pathlib import Path

import pytest
from samples import prose
from takedowns import add_rows

import cas

SUBJECT, REASON = "ada-canary", "<script>alert(1)</script> $title, asked by ada-canary"


@pytest.fixture
def removed(store, tmp_path):
    rows = [{"url": f"https://{user}.test/", "text": prose(user), "user": user} for user in (SUBJECT, "bystander")]
    add_rows(store, rows, in_place=True)
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    cas.pin(store, "v1", run="run-1", model="tiny")
    cas.export(store, "v1", tmp_path / "private-folder", run="run-1", jobs=1)
    return cas.remove(store, "subject", SUBJECT, reason=REASON, erase=True)


def test_a_receipt_is_checked_with_only_the_fingerprint(store, removed, prov, tmp_path, monkeypatch):
    root = cas.status(store).key
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "stranger"))
    stated = prov("receipt", "--check", removed.receipt.signed, "--trust", root)
    assert (stated["values"], stated["reason"], stated["author"]) == ([SUBJECT], REASON, "tester")
    assert (stated["documents"], stated["erased"], stated["runs"]) == (1, 1, ["run-1"])
    assert stated["commit"] == removed.commit
    exports = [{"snapshot": "v1", "run": "run-1", "documents": 1}]
    assert stated["out_of_reach"] == {"exports": exports, "models": ["tiny"], "in_place": 1, "remotes": 0}
    prov("receipt", "--check", removed.receipt.signed, status=1)
    prov("receipt", "--check", removed.receipt.signed, "--trust", "0" * 64, status=1)


def test_a_changed_receipt_fails(removed):
    data = Path(removed.receipt.signed).read_bytes()
    for forged in (data.replace(b"run-1", b"run-2"), data[:-1], data + b"\0", b""):
        with pytest.raises(cas.DamagedError):
            cas.verify_receipt(forged)


def test_the_page_is_private_whole_and_silent_about_the_rest(store, removed):
    path, signed = Path(removed.receipt.page), Path(removed.receipt.signed).read_bytes()
    page = path.read_text()
    assert not path.is_relative_to(store.path.parent) and path.stat().st_mode & 0o077 == 0
    assert "&lt;script&gt;" in page and "<script" not in page and SUBJECT in page
    assert base64.b64decode(re.search(r'base64,([^"]+)', page)[1]) == signed
    for private in ("bystander", "private-folder", ".jsonl", "://"):
        assert private not in page and private.encode() not in signed
    assert store.view().secret not in signed


def test_a_receipt_can_be_issued_again(store, removed, prov, tmp_path):
    by_value = prov("receipt", "--subject", SUBJECT, "-o", tmp_path / "outbox")
    assert Path(by_value["page"]).parent == tmp_path / "outbox"
    assert by_value["content"]["values"] == [SUBJECT]
    assert by_value["content"]["out_of_reach"] == removed.receipt.content["out_of_reach"]
    assert SUBJECT not in Path(prov("receipt", removed.rule)["page"]).read_text()
    prov("receipt", "--subject", "bystander", status=2)
    prov("receipt", "--subject", SUBJECT, "--subject", "bystander", status=2)


def test_a_receipt_never_goes_into_the_store(store, prov):
    prov("remove", "--subject", SUBJECT, "--reason", "x", "--receipts", store.path / "receipts", status=2)
    assert cas.list_rules(store) == []


def test_a_page_is_checked_with_its_words(removed):
    page = Path(removed.receipt.page).read_bytes()
    assert cas.verify_receipt(page.replace(b"\n", b"\r\n"))["runs"] == ["run-1"]
    assert b"prov " not in page.partition(b"<details>")[0]
    with pytest.raises(cas.DamagedError, match="words are not those"):
        cas.verify_receipt(page.replace(b"run-1", b"run-2"))


@pytest.mark.parametrize(("kind", "field"), [("record", "id"), ("hash", "body")])
def test_an_erasure_by_an_abbreviation_gets_a_receipt_with_the_whole_digest(store, kind, field):
    add_rows(store, [{"text": prose(name)} for name in ("asked", "bystander")])
    digest = getattr(next(iter(cas.ls(store))), field)
    removed = cas.remove(store, kind, digest[:12].upper(), reason="asked", erase=True)
    stated = cas.verify_receipt(Path(removed.receipt.signed).read_bytes())
    assert (stated["values"], stated["erased"]) == ([digest], 1)
    assert cas.case(store, removed.rule)
