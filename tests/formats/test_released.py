"""Each format version's sample opens whole in every later release. Change the code, never a sample."""

import json
import re
import shutil
from pathlib import Path

import pytest
from formats.contents import contents, deliveries

import cas
from cas.core.commits import CommitContent
from cas.core.index_keys import split_keys
from cas.core.refs import DECLARED, SNAPSHOT
from cas.rights.rules import standing_rules
from cas.rights.selectors import UrlRules, index_keys
from cas.store.layers import read_layer, shares
from cas.store.tries import open_trie

only_v1, only_v2 = (pytest.mark.parametrize("sample", [name], indirect=True) for name in ("v1", "v2"))


@pytest.fixture(params=["v1", "v2"])
def sample(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / request.param, tmp_path / request.param))


@pytest.fixture
def expected(sample):
    expected = json.loads((sample / "expected.json").read_text())
    cas.trust(expected["root"])
    return expected


def test_it_verifies_and_gives_what_it_gave(sample, expected):
    store = cas.Store(sample / "store")
    verified = cas.verify(store, trust=expected["root"], since=sample / "checkpoint")
    assert (verified.problems, verified.records) == ([], len(expected["records"]))
    assert {"root": expected["root"], **contents(store)} == expected


def test_its_documents_are_found_and_its_rules_and_grants_read(sample, expected):
    store = cas.Store(sample / "store")
    lineage = cas.lineage(store, "orchard.example/open")
    assert [record.kind for record in lineage.records] == ["fetch", "derive", "derive"]
    assert "run-1" in [run["run"] for run in lineage.runs]
    kinds = {"v1": "domain url subject", "v2": "url domain source url subject url"}[sample.name]
    assert [rule["kind"] for rule in cas.list_rules(store)] == kinds.split()
    assert cas.lineage(store, "https://www.site2.example/never-seen").removals[0]["reason"] == "The publisher asked"
    assert cas.grant_document(store, "press", 1) == b"The press allows training on its archive.\n"
    assert "orchard.example" in cas.report(store, "summary", ["v1"]).markdown()


def test_its_proofs_and_receipt_check(sample, expected):
    for name in ("present", "absent"):
        proven = cas.verify_proof(sample / name, trust=expected["root"])
        assert (proven.ok, proven.present) == (True, name == "present")
    assert cas.verify_receipt((sample / "receipt").read_bytes(), expected["root"])["erased"] > 0


@only_v1
def test_it_holds_every_kind_of_object(sample, expected):
    view = cas.Store(sample / "store").view()
    refs = "access export grant hold linkage pass pin rule settings snapshot source tombstone"
    assert sorted({name.partition("/")[0] for name in view.refs}) == refs.split()
    assert {record["kind"] for record in expected["records"].values()} == {"fetch", "import", "derive", "drop"}
    fields = {field for commit in view.folder.history(view.head) for field in commit.content}
    assert fields >= {"segments", "tries", "erasure", "joins", "keys", "revokes"}


@only_v2
def test_it_holds_every_kind_of_object_of_version_2(sample, expected):
    view = cas.Store(sample / "store").view()
    kinds = {name if name in DECLARED else name.partition("/")[0] for name in view.refs}
    assert DECLARED.keys() - kinds == {"pass"}
    assert {record["kind"] for record in expected["records"].values()} == {"fetch", "import", "derive", "drop"}
    fields = {field for commit in view.folder.history(view.head) for field in commit.content}
    assert fields == CommitContent.__annotations__.keys()
    layers = open_trie(view.folder, view[SNAPSHOT / "shrunk"]["trie"]).layers
    assert read_layer(layers[-1].path, shares(0)[0]).has_negative()


@only_v2
def test_its_tokens_runs_and_scores_give_what_they_gave(sample, expected):
    assert deliveries(cas.Store(sample / "store"), sample) == json.loads((sample / "delivered.json").read_text())
    assert cas.check_export(sample / "tokens").ok


def test_it_names_no_machine(sample):
    texts = (path.read_bytes() for path in sample.rglob("*") if path.is_file())
    paths = {path for text in texts for path in re.findall(rb"/(?:tmp|home|root|work|dev|Users)/[\w-]+", text)}
    assert paths <= {b"/tmp/prov-sample"}


def test_its_rules_still_take_hold_of_later_arrivals(sample, expected):
    view = cas.Store(sample / "store").view()
    standing = [rule for _, rule in standing_rules(view)]
    # From version 2, "#!x" is another page and "Writer" another subject.
    fragment, writer = ("#!x", "Writer") if sample.name == "v1" else ("#x", "writer")
    urls = [
        "https://news.site2.example/new",
        f"http://www.site3.example/doc/3/{fragment}",
        "https://site3.example/doc/4",
    ]
    assert list(map(UrlRules(view, standing).covers, urls)) == [True, True, False]
    rows = [*({"url": url} for url in urls), *({"subject": view.index_keys.subject(f"{writer}-00{n}")} for n in (1, 2))]
    ruled = {key for rule in standing for key in split_keys(index_keys(rule))}
    keys = (split_keys(view.index_keys.of_record(bytes(32), {"kind": "import", **row})) for row in rows)
    assert [not ruled.isdisjoint(each) for each in keys] == [True, True, False, True, False]
