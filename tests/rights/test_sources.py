import tomllib
from pathlib import Path

import pytest
from samples import page, robots, texts, write_jsonl, write_warc

import cas
from cas.rights import gate


def test_a_filled_draft_becomes_a_version_each_time(store, prov):
    prov("source", "draft", "forum", "-o", "forum.toml")
    assert "forum.toml: fill in kind" in prov("source", "add", "forum.toml", status=2)["error"]
    form = Path("forum.toml")
    form.write_text(form.read_text().replace('kind = ""', 'kind = "User"'))
    assert prov("source", "add", form)["version"] == 1
    prov("add", write_jsonl("rows.jsonl", texts(3)), "--source", "forum", "--license", "MIT")
    form.write_text(prov("source", "draft", "forum", json=False).replace("# personal_data", "personal_data"))
    prov("source", "add", form)
    shown = prov("source", "show", "forum")
    assert (shown["kind"], shown["documents"], shown["licenses"]) == ("user", 3, ["MIT"])
    assert [(each["version"], "personal_data" in each["form"]) for each in shown["versions"]] == [(2, True), (1, False)]
    assert len(gate.personal(store.view())) == 3
    assert "changed personal_data" in prov("source", "show", "forum", json=False)
    assert "version 2, 3 documents" in prov("source", "list", json=False)


def test_a_forms_purposes_hold_for_documents_added_before_it(store):
    cas.add(store, write_jsonl("rows.jsonl", texts(2)), source="tickets", license="MIT")
    cas.register_source(store, {"name": "tickets", "kind": "private", "purposes": ["evaluation"]})
    assert cas.status(store).withheld == {"purpose": 2}
    assert cas.status(store, purpose="evaluation").eligible == 2
    assert tomllib.loads(cas.draft_source(store, "tickets"))["purposes"] == ["evaluation"]


def test_what_a_form_says_is_in_no_signed_object(store):
    cas.register_source(store, {"name": "Ann Lee's letters", "kind": "user", "withdrawal": "ask Ann Lee"})
    signed = [path.read_bytes() for folder in ("objects", "commits") for path in (store.path / folder).iterdir()]
    assert signed
    assert not any(b"Ann Lee" in data for data in signed)


def test_a_synthetic_source_names_its_generator_and_a_snapshot_that_exists(store):
    form = {"name": "made", "kind": "synthetic"}
    with pytest.raises(cas.InputError, match="fill in generator"):
        cas.register_source(store, form)
    form |= {"generator": "model-1", "generator_snapshot": "v1"}
    with pytest.raises(cas.InputError, match="no snapshot 'v1'"):
        cas.register_source(store, form)
    cas.add(store, write_jsonl("rows.jsonl", texts(1)), license="MIT")
    cas.snapshot(store, "v1", policy="raw")
    assert cas.register_source(store, form).form == form


def test_a_declaration_is_a_commit_that_reaches_derived_documents_but_not_evidence(store, prov):
    denying = [robots("https://b.example", "User-agent: *\nDisallow: /"), page("https://b.example/")]
    prov("add", write_warc("c.warc", [page("https://a.example/"), *denying]), "--source", "web")
    declared = prov("source", "declare", "web", "--assume-allowed")
    assert (declared["eligible"], declared["withheld"]) == (1, {"robots_denied": 1})
    assert (cas.log(store)[0].id, cas.log(store)[0].operation) == (declared["commit"], "declare")
    assert prov("source", "declare", "web", "--assume-allowed")["commit"] == declared["commit"]
    prov("run", "extract", "pii")
    assert "snapshot" in prov("source", "declare", "web", "--license", "cc-by-4.0")["next"]
    licenses = {(each.kind, each.role): each.license for each in cas.ls(store, all=True)}
    assert licenses == {("fetch", "opt_out"): None, ("fetch", None): "CC-BY-4.0", ("derive", None): "CC-BY-4.0"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rows"], "nothing to declare"),
        (["rows", "nowhere", "--license", "MIT"], "no source 'nowhere'"),
        (["rows", "--license", "free for all"], "SPDX id"),
        (["rows", "--grant", "none"], "no grant 'none'"),
        (["empty", "--license", "MIT"], "has no documents"),
    ],
)
def test_a_faulty_declaration_changes_nothing(store, prov, arguments, message):
    cas.register_source(store, {"name": "empty", "kind": "other"})
    head = cas.add(store, write_jsonl("rows.jsonl", texts(1)), source="rows").commit
    assert message in prov("source", "declare", *arguments, status=2)["error"]
    assert cas.status(store).head == head


def test_a_new_purpose_is_judged_as_commercial_or_not(store, prov):
    prov("add", write_jsonl("rows.jsonl", texts(1)), "--license", "CC-BY-NC-4.0")
    assert "prov purpose add" in prov("status", "--purpose", "teaching", status=2)["error"]
    prov("purpose", "add", "teaching", "--non-commercial")
    prov("purpose", "add", "search")
    assert prov("status", "--purpose", "teaching")["eligible"] == 1
    assert prov("status", "--purpose", "search")["withheld"] == {"license": 1}
    assert "cannot change" in prov("purpose", "add", "pretraining", "--non-commercial", status=2)["error"]
    assert prov("purpose")["purposes"]["pretraining"] is True


def test_the_list_of_crawlers_can_be_replaced(store, prov):
    Path("list.txt").write_text(prov("crawlers", json=False).replace("GPTBot", "NewBot"))
    prov("crawlers", "list.txt")
    rules = "User-agent: GPTBot\nDisallow: /old\n\nUser-agent: NewBot\nDisallow: /new\n"
    pages = [page(f"https://a.example/{path}") for path in ("old", "new")]
    prov("add", write_warc("c.warc", [robots("https://a.example", rules), *pages]))
    assert [each.tdm for each in cas.ls(store)] == ["none", "reserved"]


@pytest.mark.parametrize("command", [["source", "declare", "s"], ["add", "rows.jsonl", "--source", "s"]])
def test_replacing_a_declared_licence_takes_a_flag(store, prov, command):
    rows = [{"id": number, "text": f"row {number}"} for number in range(4)]
    for size, license in ((2, "MPL-2.0"), (3, "Apache-2.0"), (4, None)):
        cas.add(
            store, write_jsonl(f"{size}.jsonl", rows[size - 1 if size > 2 else 0 : size]), source="s", license=license
        )
    write_jsonl("rows.jsonl", rows)
    head = store.view().head
    refusal = prov(*command, "--license", "MIT", status=1, json=False)
    assert "Apache-2.0 for 1 document, MPL-2.0 for 2 documents" in refusal and "--replace-license" in refusal
    assert store.view().head == head
    assert "give --license too" in prov(*command, "--replace-license", status=2, json=False)
    assert prov(*command, "--license", "MIT", "--replace-license")["eligible"] == 4
    assert cas.get_source(store, "s").licenses == ["MIT"]
    head = store.view().head
    assert prov(*command, "--license", "mit")["commit"] == head.hex()
