"""Which public corpus a table belongs to, and whether its rows come from a web crawl, by its first row."""

import re

from cas.ingest.readers import cards
from cas.ingest.readers.inputs import Input
from cas.ingest.readers.metadata import Row, fold, nested
from cas.ingest.readers.splits import Origin

_LONGEST_LABEL = 300  # characters; a longer value is a text


def origin_of(file: Input, row: Row) -> Origin:
    inner = nested(row)
    corpus, web = _corpus(row, inner)
    if corpus:
        return Origin("public", web, corpus=corpus, dataset=file.dataset)
    from_archive = any(fold(name).startswith("warc") for name in (*row, *inner))
    # A WARC record's id, which corpora keep as the row's.
    from_archive |= "url" in row and str(row.get("id")).startswith("<urn:uuid:")
    web = from_archive or cards.is_crawled(file.dataset)
    return Origin("public" if web and file.dataset else "other", web, dataset=file.dataset)


def _corpus(row: Row, inner: Row) -> tuple[str | None, bool]:
    """Its name, and whether this part of it is from the web."""
    names = row.keys()
    if names >= {"text", "id", "dump", "url", "file_path"}:
        return "FineWeb-2" if "language_script" in names else "FineWeb", True
    if names == {"text", "url", "timestamp"}:
        return "C4", True
    if "bff_contained_ngram_count_before_dedupe" in names or names >= {"url", "language_score", "fasttext_score"}:
        return "DCLM", True
    if names >= {"text", "language", "warc_record_id", "url"}:
        return "Nemotron-CC", True
    if inner.keys() & {"sentence_identifications", "line_identifications", "nb_sentences"}:
        return "OSCAR", True
    if "max_stars_repo_name" in names:
        return "The Stack", False
    if names >= {"blob_id", "repo_name"} and names & {"detected_licenses", "license_type"}:
        return "The Stack v2", False
    if "raw_content" in names and names & {"cc_segment", "quality_signals"}:
        return "RedPajama", True
    if names >= {"text", "id", "source", "added"} and names & {"created", "metadata", "version"}:
        # Common Pile has Dolma's columns. Its rows state a licence, but for those that it took from Common Crawl.
        crawled = str(row["source"]).startswith("cccc")
        if crawled or inner.keys() & {"license", "oa_license"}:
            return "Common Pile", crawled
        return "Dolma", row["source"] in ("common-crawl", "c4") or _names_common_crawl(row, inner)
    if "pile_set_name" in inner:
        return "The Pile", False
    if "red_pajama_subset" in names or inner.keys() >= {"arxiv_id", "source"} or "question_score" in inner:
        return "RedPajama", row.get("red_pajama_subset") in ("common_crawl", "c4")
    return ("Common Crawl", True) if _names_common_crawl(row, inner) else (None, False)


def _names_common_crawl(row: Row, inner: Row) -> bool:
    values = (value for name, value in (*row.items(), *inner.items()) if name != "text")
    labels = (value for value in values if type(value) is str and len(value) <= _LONGEST_LABEL)
    return "cc_segment" in inner or any(re.search(r"(?:^|[/=])CC-MAIN-", label) for label in labels)
