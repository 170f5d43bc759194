"""Rows in the shapes that public corpora have. The texts are our own."""

import pytest
from samples import prose, write_jsonl

import cas

URL, WHEN = "https://news.example/a", "2024-02-21T01:02:03Z"
FINEWEB = {"id": "<urn:uuid:1>", "dump": "CC-MAIN-2024-10", "url": URL, "date": WHEN, "file_path": "s3://commoncrawl/x"}
HEADERS = {"warc-target-uri": URL, "warc-date": WHEN}
STACK_2 = {"blob_id": "ab", "path": "/a.py", "repo_name": "a/b", "revision_id": "c0ffee", "license_type": "permissive"}


def pile(source, **metadata):
    return {"id": "1", "source": source, "added": "2024-05-01", "metadata": metadata}


def added(store, row, column="text"):
    cas.add(store, write_jsonl("rows.jsonl", [{column: prose(1), **row}]))
    return next(iter(cas.ls(store)))


@pytest.mark.parametrize(
    ("name", "row", "column"),
    [
        ("FineWeb", FINEWEB, "text"),
        ("FineWeb-2", FINEWEB | {"language_script": "Latn", "minhash_cluster_size": 1, "top_langs": "{}"}, "text"),
        ("DCLM", {"url": URL, "id": "<urn:uuid:2>", "language_score": 0.9, "fasttext_score": 0.1}, "text"),
        ("Nemotron-CC", {"language": "eng", "warc_record_id": "3", "url": URL}, "text"),
        ("OSCAR", {"warc_headers": HEADERS, "metadata": {"sentence_identifications": [None]}}, "content"),
        ("OSCAR", {"id": 1, "meta": {"warc_headers": HEADERS, "line_identifications": []}}, "text"),
        ("Dolma", pile("common-crawl", url=URL), "text"),
        ("Common Pile", pile("cccc_CC-MAIN-2020-05", warc_url=URL), "text"),
    ],
)
def test_web_corpora(store, name, row, column):
    shown = added(store, row, column)
    assert (shown.source, shown.url, shown.reasons[0]) == (name, URL, "robots_unknown")


@pytest.mark.parametrize(
    ("stated", "spdx"),
    [
        ("Creative Commons - Attribution - https://creativecommons.org/licenses/by/4.0/", "CC-BY-4.0"),
        ("Public Domain", "LicenseRef-Public-Domain"),
        ("MIT,Apache-2.0", "MIT AND Apache-2.0"),
        ("Community Data License Agreement - Permissive 1.0 - https://cdla.dev/", "CDLA-Permissive-1.0"),
        ("Open Parliament Licence - https://www.parliament.uk/site-information/x/", "OPL-UK-3.0"),
    ],
)
def test_common_pile_rows_have_their_own_licence(store, stated, spdx):
    shown = added(store, pile("books", license=stated, url=URL))
    assert (shown.source, shown.license, shown.eligible) == ("Common Pile", spdx, True)


def test_common_pile_papers(store):
    assert added(store, pile("pes2o", oa_license="CCBYSA")).license == "LicenseRef-CC-BY-SA"


@pytest.mark.parametrize(
    ("name", "row", "spdx"),
    [
        ("The Stack", {"max_stars_repo_name": "a/b", "max_stars_repo_licenses": ["MIT", "ISC"]}, "MIT AND ISC"),
        ("The Stack v2", STACK_2 | {"detected_licenses": ["MIT"], "gha_license_id": None}, "MIT"),
        ("The Stack v2", STACK_2 | {"detected_licenses": [], "gha_license_id": "ISC"}, "ISC"),
        ("The Stack v2", STACK_2 | {"detected_licenses": [], "license_type": "no_license"}, None),
        ("The Stack v2", STACK_2 | {"gha_license_id": "MIT", "license_type": "no_license"}, None),
    ],
)
def test_the_stack(store, name, row, spdx):
    shown = added(store, row, "content")
    assert (shown.source, shown.license, shown.eligible) == (name, spdx, spdx is not None)


def test_the_stack_is_credited_by_repository(store, tmp_path):
    added(store, STACK_2 | {"detected_licenses": ["MIT"]}, "content")
    cas.snapshot(store, "v1", policy="raw")
    cas.export(store, "v1", tmp_path / "out")
    assert "repository: a/b\trevision: c0ffee\tpath: /a.py" in (tmp_path / "out/ATTRIBUTION.txt").read_text()


def test_the_stack_v2_without_its_contents_says_so(store):
    with pytest.raises(cas.InputError, match="name files and hold none"):
        cas.add(store, write_jsonl("rows.jsonl", [STACK_2]))
