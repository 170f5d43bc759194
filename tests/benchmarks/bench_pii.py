"""Accuracy and speed of the pii step, beside Presidio.

    python tests/benchmarks/bench_pii.py patterns|names|chats [--model NAME]
    python tests/benchmarks/bench_pii.py code|languages --folder PATH
    PRESIDIO_PYTHON tests/benchmarks/bench_pii.py patterns|names --presidio

Presidio (presidio-analyzer and spaCy's en_core_web_sm) belongs in an environment of its own. Run without --presidio
first: that leaves the pages' text in the temporary folder for both. Times are CPU time on one core.
`code` masks 2,000 Python files from a folder. `languages` reads the translations (.mo) in one, such as Django's.
A span counts as found when one of the same kind overlaps it; names are also scored on exact boundaries.
"""

import argparse
import ast
import gettext
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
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
    if not options.presidio:
        timed("other pages, while automata and tables are built", find, [each for n, each in enumerate(pages) if n % 5])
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
    sets = [("English", labelled("en_presidio_synth.jsonl")[300:], "PERSON")]
    if options.presidio:
        find = presidio_names()
    else:
        from cas.steps.engine.base import Document
        from cas.steps.pii.step import Pii

        step = Pii(k=1, model=options.model)

        def find(text):
            return (step(Document("", text.encode(), "text/plain", personal=True)).details or {}).get("spans")

        # The rules were written with the first 300 English texts and the first 600 Chinese ones in view.
        sets.append(("Chinese", labelled("zh_cluener_dev.jsonl")[600:], "name"))
    for language, rows, label in sets:
        answers, _ = timed(language, find, [row["text"] for row in rows])
        print(f"{language}: {answers.count(None)} of {len(rows)} withheld, and not scored")
        rows, answers = zip(*(pair for pair in zip(rows, answers, strict=True) if pair[1] is not None), strict=True)
        if label == "name":  # the set leaves 李总 and 张经理 unlabelled, and the step masks them on purpose
            whole = [[span for span in answer if span[2] - span[1] > 1] for answer in answers]
            score("Chinese names, without surnames that stand alone", rows, whole, {label: "name"})
        for exact in (False, True):
            score(f"{language} names", rows, answers, {label: "name"}, exact)
        if label == "PERSON" and not options.presidio:
            score("English addresses", rows, answers, {"STREET_ADDRESS": "address"})


def chats(options):
    tests = Path(__file__).parents[1]
    sys.path.insert(0, str(tests))
    import marked_chats

    from cas.steps.pii.step import Pii

    messages = marked_chats.messages(tests / "benchmarks" / "chats_unseen.txt")
    counts, wrong = marked_chats.score(messages, Pii(k=1, model=options.model))
    for language, count in counts.items():
        measures = ("admitted", "name", "address", "statement", "unharmed")
        print(language, *(f"{measure} {count[f'{measure} right']}/{count[measure]}" for measure in measures))
    print(*wrong, sep="\n")


def code(options):
    from cas.steps.pii.masking import find, mask

    paths, changed, kinds = sorted(Path(options.folder).rglob("*.py")), 0, Counter()
    for path in random.Random(7).sample(paths, 2000):
        source = path.read_text(errors="replace")
        if (masked := mask(source)) != source:
            ast.parse(masked)
            changed += 1
            for kind, start, end in find(source):
                kinds[kind] += 1
                print(kind, repr(source[max(0, start - 30) : start]), repr(source[start:end][:60]))
    print(f"{changed} of 2,000 files changed, and all of them parse:", dict(kinds))


def languages(options):
    from cas.steps.pii.languages import COVERED, uncovered

    texts, counts = defaultdict(set), defaultdict(Counter)
    for path in Path(options.folder).rglob("*.mo"):
        with path.open("rb") as file:
            for english, translated in gettext.GNUTranslations(file)._catalog.items():
                if isinstance(english, str) and english not in ("", translated) and not re.search("[%{]", translated):
                    texts[path.parts[-3].partition("_")[0]].add(translated)
                    texts["en"].add(english)
    for language, own in texts.items():
        for text in random.Random(7).sample(sorted(own), min(len(own), 400 if language in COVERED else 60)):
            length = "1 word" if (words := len(text.split())) == 1 else "2 or 3 words" if words < 4 else "4 or more"
            counts[language in COVERED, length][bool(uncovered(text, [], []))] += 1
    print(len(texts), "languages")
    for (covered, length), count in sorted(counts.items()):
        print("covered" if covered else "not covered", length, f"withheld {count[True]} of {count.total()}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (patterns, names, chats, code, languages)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--folder")
    parser.add_argument("--presidio", action="store_true")
    parser.add_argument("--model")
    options = parser.parse_args()
    parts[options.part](options)
