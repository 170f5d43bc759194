"""Accuracy and speed of the pii step, beside Presidio.

    python tests/benchmarks/bench_pii.py patterns|names [--model NAME]
    PRESIDIO_PYTHON tests/benchmarks/bench_pii.py patterns|names --presidio

Presidio (presidio-analyzer and spaCy's en_core_web_sm) belongs in an environment of its own. Run without --presidio
first: that leaves the pages' text in the temporary folder for both. Times are CPU time on one core.
A span counts as found when one of the same kind overlaps it; names are also scored on exact boundaries.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

DATA = Path(os.environ.get("PROV_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
PAGE_TEXTS = Path(tempfile.gettempdir()) / "bench_pii_pages.json"
KINDS = {
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "CREDIT_CARD": "card",
    "IBAN_CODE": "iban",
    "US_SSN": "ssn",
    "IP_ADDRESS": "ip",
}


def labelled(name):
    return [json.loads(line) for line in (DATA / "pii" / name).read_text().splitlines()]


def page_texts():
    if not PAGE_TEXTS.exists():
        from resiliparse.extract.html2text import extract_plain_text
        from resiliparse.parse.encoding import bytes_to_str, detect_encoding
        from warcio import ArchiveIterator

        texts = []
        for path in sorted((DATA / "pages").glob("*.warc.gz")):
            with path.open("rb") as file:
                for record in ArchiveIterator(file):
                    if record.rec_type == "response":
                        body = record.content_stream().read()
                        texts.append(extract_plain_text(bytes_to_str(body, detect_encoding(body)), main_content=True))
        PAGE_TEXTS.write_text(json.dumps(texts))
    return json.loads(PAGE_TEXTS.read_text())


def score(title, rows, answers, kinds, exact=False):
    def same(one, other):
        return one == other if exact else one[0] == other[0] and one[1] < other[2] and other[1] < one[2]

    right = claimed = found = wanted = 0
    for row, answer in zip(rows, answers, strict=True):
        truth = [(kinds[span["type"]], span["start"], span["end"]) for span in row["spans"] if span["type"] in kinds]
        spans = [tuple(span) for span in answer if span[0] in kinds.values()]
        claimed, wanted = claimed + len(spans), wanted + len(truth)
        right += sum(any(same(span, true) for true in truth) for span in spans)
        found += sum(any(same(span, true) for span in spans) for true in truth)
    precision, recall = right / claimed, found / wanted
    f1 = 2 * precision * recall / (precision + recall)
    print(f"{title}, {'exact' if exact else 'overlap'}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}")


def timed(title, function, texts):
    function(texts[0])
    started = time.process_time()
    answers = [function(text) for text in texts]
    seconds = time.process_time() - started
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    print(f"{title}: {megabytes:.2f} MB at {megabytes / seconds:.4g} MB/s, {seconds / len(texts) * 1e6:.0f} µs a text")
    return answers, megabytes


def presidio_patterns():
    """Its six recognisers alone, without the language model that its engine would also run."""
    from presidio_analyzer import EntityRecognizer
    from presidio_analyzer import predefined_recognizers as known

    names = ["Email", "Phone", "CreditCard", "Iban", "UsSsn", "Ip"]
    recognisers = [getattr(known, f"{name}Recognizer")() for name in names]
    offline_suffixes()

    def find(text):
        results = [result for each in recognisers for result in each.analyze(text, list(KINDS), None)]
        results = EntityRecognizer.remove_duplicates(results)
        return [(KINDS[result.entity_type], result.start, result.end) for result in results if result.score >= 0.4]

    return find


def offline_suffixes():
    """Presidio's email check would otherwise download the public suffix list."""
    import tldextract

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)


def presidio_names():
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    engine = AnalyzerEngine(nlp_engine=SpacyNlpEngine([{"lang_code": "en", "model_name": "en_core_web_sm"}]))
    return lambda text: [("name", result.start, result.end) for result in engine.analyze(text, "en", ["PERSON"])]


def patterns(options):
    if options.presidio:
        find = presidio_patterns()
    else:
        from cas.steps.pii.step import find
    rows = labelled("en_presidio_synth.jsonl")
    answers, _ = timed("labelled texts", find, [row["text"] for row in rows])
    score("identifiers", rows, answers, KINDS)
    pages = page_texts()
    timed("other pages, while automata and tables are built", find, pages[1::5])
    answers, megabytes = timed("every fifth page", find, pages[::5])
    # The pages are unlabelled and hold real contact details, so this is a ceiling on false hits.
    hits = Counter(span[0] for answer in answers for span in answer)
    print("hits per MB:", {kind: round(count / megabytes, 1) for kind, count in hits.most_common()})
    if not options.presidio:
        from cas.steps.engine.base import Document
        from cas.steps.pii.step import Pii

        step = Pii()
        results, _ = timed("whole step, all pages", lambda text: step(Document("", text.encode(), "text/plain")), pages)
        findings = Counter(finding for result in results for finding in result.findings)
        print(f"of {len(pages)} pages:", {" ".join(finding): count for finding, count in sorted(findings.items())})


def names(options):
    sets = [("English", labelled("en_presidio_synth.jsonl"), "PERSON")]
    if options.presidio:
        find = presidio_names()
    else:
        from cas.steps.engine.base import Document
        from cas.steps.pii.step import Pii

        step = Pii(k=1, model=options.model)

        def find(text):
            return step(Document("", text.encode(), "text/plain", personal=True)).details["spans"]

        # The rules for Chinese names were written with the first 600 texts in view.
        sets.append(("Chinese", labelled("zh_cluener_dev.jsonl")[600:], "name"))
    for language, rows, label in sets:
        answers, _ = timed(language, find, [row["text"] for row in rows])
        for exact in (False, True):
            score(f"{language} names", rows, answers, {label: "name"}, exact)
        if label == "PERSON" and not options.presidio:
            score("English addresses", rows, answers, {"STREET_ADDRESS": "address"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["patterns", "names"])
    parser.add_argument("--presidio", action="store_true")
    parser.add_argument("--model")
    options = parser.parse_args()
    {"patterns": patterns, "names": names}[options.part](options)
