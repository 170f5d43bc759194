"""Each of the ten checks is made to pass, and to fail."""

from pathlib import Path

import pytest
from samples import prose, texts, write_jsonl

import cas


def add(store, rows, **options):
    cas.add(store, write_jsonl("rows.jsonl", rows), **{"source": "s", "license": "CC0-1.0", "jobs": 1} | options)


def check(store, name, snapshot="v1"):
    found = next(each for each in cas.report(store, "checklist", snapshot).to_dict()["checks"] if each["name"] == name)
    return f"{found['result']}: {' '.join(found['evidence'])}"


def record_access(store, name, **entry):
    with store.transaction() as transaction:
        transaction.set_ref(f"access/{name}", {"time": transaction.now(), "until": transaction.now() + 60, **entry})
        transaction.commit("access", name)


@pytest.fixture
def raw(store):
    add(store, [*texts(3), {"text": prose("mail") + " Write to ann@example.org."}], kind="synthetic")
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    return store


def test_what_the_store_cannot_tell_does_not_pass(store, prov):
    add(store, texts(2))
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    results = [each["result"][0] for each in prov("report", "checklist", "v1")["checks"]]
    assert "".join(results) == "pnnnnfpnnp"


def test_an_intake_form_makes_a_source_traceable_and_sets_its_limits(raw):
    assert check(raw, "sources_traceable").startswith("fail: Source s: 1 document with no URL")
    form = {"name": "s", "kind": "synthetic", "generator": "Otter", "purposes": ["pretraining"]}
    cas.register_source(raw, form)
    assert check(raw, "sources_traceable").startswith("pass: A URL is on record for 3 of 4 documents")
    assert check(raw, "purposes_and_retention_set") == "fail: Source s: no retention period or end for 4 documents."
    cas.register_source(raw, form | {"retention_days": 30})
    assert check(raw, "purposes_and_retention_set").startswith("pass")


def test_contracts(store):
    def grant(covers):
        Path("deal.txt").write_text("A contract")
        link = {"from": "Press", "to": "Us", "document": "deal.txt", "covers_training": covers}
        cas.add_grant(store, {"id": "g", "rights_holder": "Press", "purposes": ["pretraining"], "link": [link]})

    add(store, texts(2), kind="licensed")
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    assert check(store, "contracts_name_training").startswith("fail: Source s is licensed, but no grant covers 2 ")
    grant(True)
    cas.declare_source(store, "s", grant="g")
    assert check(store, "contracts_name_training").startswith("pass")
    cas.snapshot(store, "v2", policy="raw", jobs=1)
    assert "**s:** Press" in cas.report(store, "ab2013", "v2", draft=True).markdown()
    grant(False)
    assert check(store, "contracts_name_training").startswith("fail: Grant g")


def test_scanning(raw):
    assert check(raw, "synthetic_data_scanned") == "fail: Source s: the pii step has not scanned 4 documents."
    cas.run(raw, "pii", jobs=1)
    cas.snapshot(raw, "v2", jobs=1)
    assert check(raw, "no_direct_identifiers").startswith("fail: Source s: 1 document unmasked")
    assert check(raw, "no_direct_identifiers", "v2").startswith("pass: The pii step scanned all 4 documents and masked")
    assert check(raw, "synthetic_data_scanned", "v2").startswith("pass")
    cas.register_source(raw, {"name": "s", "kind": "user", "personal_data": ["names"]})
    assert check(raw, "no_direct_identifiers", "v2").startswith("fail: Source s holds personal data")
    untested = check(raw, "reidentification_tested", "v2")
    assert untested.startswith("fail: Group sizes were not tested for 4 documents") and "no linkage test" in untested


def test_linkage(store):
    add(store, [{"text": prose(1), "birth_date": "1980-02-03", "postcode": "10115", "occupation": "nurse"}])
    cas.snapshot(store, "v1", policy="raw", jobs=1)
    for row, options, result in (
        ("1990-01-01,20095,pilot", {}, "pass"),
        ("1980-02-03,10115,nurse", {"snapshot": "v1"}, "fail"),
    ):
        Path("people.csv").write_text(f"birth_date,postcode,occupation\n{row}\n")
        cas.link(store, "people.csv", **options)
        assert check(store, "reidentification_tested").startswith(f"{result}: Linkage test for v1")


@pytest.mark.parametrize(
    ("approver", "role", "result"), [("b", "reviewer", "pass"), ("a", "reviewer", "fail"), ("b", "engineer", "fail")]
)
def test_raw_views(raw, approver, role, result):
    record_access(raw, "1", event="approve", actor=approver, role="admin", request="q")
    record_access(raw, "2", event="raw_view", actor="a", role=role, request="q")
    assert check(raw, "engineers_see_masked_data").startswith(result)


def test_a_damaged_trail(raw):
    assert check(raw, "audit_trail_whole").startswith(f"pass: All {len(cas.log(raw))} commits")
    segment = next((raw.path / "segments").iterdir())
    segment.unlink()
    assert check(raw, "audit_trail_whole") == f"fail: Problem: segments/{segment.name} is missing."


def test_withdrawals_and_raw_exports(raw):
    cas.remove(raw, "domain", "site0.example", reason="asked")
    cas.export(raw, "v1", "one", run="r", approved_by="Legal", jobs=1)
    assert check(raw, "withdrawals_honoured").startswith("pass: The store has 1 standing removal rule, covering 1 ")
    assert check(raw, "no_unapproved_raw_export").endswith("names its approver: Legal.")
    cas.remove(raw, "domain", "site1.example", reason="asked")
    assert "delivered to run r 1 document now removed" in check(raw, "withdrawals_honoured")
    cas.export(raw, "v1", "two", jobs=1)
    assert check(raw, "no_unapproved_raw_export").startswith("fail")
