"""What a dataset's card settles, and what it cannot."""

import json
from pathlib import Path

import pytest
from samples import prose, write_jsonl

import cas

URL = "https://news.example/a"
WEB = {
    "FineWeb": {"id": "<urn:uuid:1>", "dump": "CC-MAIN-2024-10", "url": URL, "file_path": "s3://commoncrawl/x"},
    "DCLM": {"bff_contained_ngram_count_before_dedupe": 0, "url": URL, "metadata": {"WARC-Target-URI": URL}},
    "DCLM as Parquet": {"url": URL, "id": "<urn:uuid:2>", "language_score": 0.9, "fasttext_score": 0.1},
    "Nemotron-CC": {"warc_record_id": "3", "url": URL},
    "Dolma": {"id": URL, "source": "common-crawl", "added": "2023-04-07", "metadata": {"url": URL}},
}


def dataset(card, *rows, about=""):
    Path("corpus").mkdir()
    Path("corpus/README.md").write_text(f"---\n{card}\n---\n{about}")
    for number, row in enumerate(rows or [{}]):
        write_jsonl(f"corpus/{number}.jsonl", [{"text": prose(number), **row}])
    return "corpus"


@pytest.mark.parametrize("corpus", WEB)
def test_a_web_page_does_not_get_its_cards_licence(store, corpus, prov):
    assert cas.add(store, dataset("license: cc-by-4.0", WEB[corpus])).withheld == {"robots_unknown": 1}
    assert prov("source", "show", "corpus")["kind"] == "public"
    assert cas.declare_source(store, "corpus", assume_allowed=True).eligible == 1
    cas.run(store, "pii")
    cas.snapshot(store, "v1")
    assert [row["license"] for row in cas.Reader(store, "v1")] == [None]
    with pytest.raises(cas.RefusedError, match="license_unknown"):
        cas.snapshot(store, "open", policy="open")


@pytest.mark.parametrize(
    ("rows", "about"),
    [
        ([{"url": URL}], ""),
        ([{"link": URL}], ""),
        ([{"meta": json.dumps({"url": URL})}], ""),
        ([{}, {"url": URL}], ""),
        ([{}], "Filtered from Common Crawl."),
    ],
)
def test_nor_do_rows_that_may_be_web_pages(store, rows, about):
    added = cas.add(store, dataset("license: mit", *rows, about=about))
    assert added.withheld == {"license_unknown": len(rows)}
    assert "the card of corpus states MIT" in added.notices[-1]


@pytest.mark.parametrize("card", ["license: mit", "license:\n- cc-by-sa-3.0\n- gfdl"])
def test_a_card_licenses_its_makers_own_rows(store, card):
    added = cas.add(store, dataset(card))
    assert (added.eligible, added.notices) == (1, [])


UNKNOWN_TERMS = [
    *("license: c-uda", "license: openrail", "license: BUSL-1.1", "license: other", "license:\n- mit\n- other"),
    *("license: other\nlicense_name: acme", "license: [mit"),
]


@pytest.mark.parametrize("card", UNKNOWN_TERMS)
def test_a_card_with_unknown_terms_licenses_nothing(store, card):
    assert cas.add(store, dataset(card)).withheld == {"license_unknown": 1}


@pytest.mark.parametrize("card", UNKNOWN_TERMS)
@pytest.mark.parametrize("row", [{}, {"license": "MIT"}, WEB["FineWeb"]])
def test_unknown_terms_withhold_until_they_are_declared(store, card, row):
    added = cas.add(store, dataset(card, row), license="MIT", assume_allowed=True)
    assert added.withheld == {"license_unknown": 1}
    assert "--license LicenseRef-NAME" in added.remedies["license_unknown"]
    assert cas.declare_source(store, "corpus", license="LicenseRef-Acme", replace_license=True).eligible == 1


@pytest.mark.parametrize("card", ["license: cc-by-nc-4.0", "license:\n- other\n- cc-by-nc-4.0"])
@pytest.mark.parametrize("row", [{}, {"license": "MIT"}, WEB["FineWeb"], WEB["DCLM"]])
def test_a_non_commercial_card_binds_every_row(store, card, row):
    assert cas.add(store, dataset(card, row), license="MIT", assume_allowed=True).withheld == {"license": 1}


def test_a_non_commercial_card_allows_research_and_follows_a_rewrite(store):
    cas.add(store, dataset("license: cc-by-nc-4.0", WEB["FineWeb"]), assume_allowed=True)
    cas.run(store, [lambda document: document.text.upper(), "pii"], purpose="research")
    assert cas.snapshot(store, "lab", purpose="research").documents == 1
    assert cas.status(store).withheld == {"license": 1}


@pytest.mark.parametrize(
    ("name", "start"),
    [("README.md", "\n---\nlicense"), ("readme.md", "---\nlicense"), ("README.md", "<!-- x -->\n--- \nLicence")],
)
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_card_is_read_as_people_write_it(store, name, start, scheme):
    Path("corpus").mkdir()
    Path("corpus", name).write_text(f"{start}: cc-by-nc-4.0\n---\n")
    write_jsonl("corpus/train.jsonl", [{"text": prose(1)}])
    added = cas.add(store, f"{scheme}{Path('corpus').absolute()}", license="MIT")
    assert (added.added, added.withheld) == (1, {"license": 1})
