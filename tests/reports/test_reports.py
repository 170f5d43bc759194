"""Every expected number is counted here from the rows that went in."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from samples import WHEN, page, robots, texts, write_jsonl, write_warc

import cas
from cas.core import refs
from cas.rights.detect import signals
from cas.rights.protocols import PROTOCOLS
from cas.snapshots.snapshot import find_snapshot
from cas.snapshots.stored_tallies import tally

KINDS = ("summary", "eu", "datasheet", "dta", "ab2013", "checklist")
HOSTILE = "<script>alert(1)</script> | [x](javascript:y) ![i](//z.example) `c` *b* _u_ &lt; {{7*7}} <b>"


def add(store, rows, source="s", kind="public", **options):
    options = {"assume_allowed": True} | options if kind == "crawl" else {"license": "CC0-1.0"} | options
    cas.add(store, write_jsonl("rows.jsonl", rows), source=source, kind=kind, jobs=1, **options)
    return rows


def freeze(store, name="v1", policy="raw", **options):
    cas.snapshot(store, name, policy=policy, jobs=1, **options)


def sized(host, *sizes, when="2026-03-01"):
    return [{"url": f"https://{host}/{n}", "text": f"{host}{n}"[::-1].ljust(size, "x")[:size], "fetched_at": when}
            for n, size in enumerate(sizes)]  # fmt: skip


def weight(rows):
    return sum(len(row["text"].encode()) for row in rows)


def made(store, kind="summary", snapshots="v1", **options):
    return cas.report(store, kind, snapshots, draft=True, **options).to_dict()


def blocks(report, number):
    return next(each["blocks"] for each in report["sections"] if number in (each["number"], each["title"]))


def fields(report, number):
    return {block["label"]: block["value"] for block in blocks(report, number) if block["type"] == "field"}


def rows_of(report, number):
    return next(block["rows"] for block in blocks(report, number) if block["type"] == "table")


def shares(report, key):
    return {each["label"]: (each["documents"], each["bytes"]) for each in report["shares"][key]}


@pytest.fixture
def mixed(store):
    crawl = sized("a.example", 500, 300, when="2025-11-30T23:59:59Z") + sized("b.example", 200, when="2026-02-01")
    parts = {
        "crawl": add(store, crawl, "ours", "crawl", collector="OurBot/2", vantage="datacenter:DE"),
        "big": add(store, sized("big.example", 9000, 399), "Big", license="CC-BY-4.0"),
        "over": add(store, sized("over.example", 301), "Over"),
        "at": add(store, sized("at.example", 300), "Exactly three"),
    }
    for size, kind in enumerate(("licensed", "private", "user", "synthetic", "other"), 101):
        parts[kind] = add(store, sized(f"{kind}.example", size), f"{kind} one", kind)
    add(store, sized("nc.example", 50, 60), "Withheld", license="CC-BY-NC-4.0")
    freeze(store)
    return parts


def test_summary_agrees_with_the_rows(store, mixed):
    report, everything = made(store), [row for rows in mixed.values() for row in rows]
    assert (report["documents"], report["bytes"]) == (12, weight(everything))
    assert report["tokens"] == {"count": weight(everything) // 4, "estimated": True, "tokenizer": None}
    assert shares(report, "kind") == {
        "Own crawls": (3, 1000), "Public datasets": (4, 10_000), "Licensed data": (1, 101),
        "Private datasets": (1, 102), "User data": (1, 103), "Synthetic data": (1, 104), "Other sources": (1, 105),
    }  # fmt: skip
    assert shares(report, "license") == {"none stated": (3, 1000), "CC-BY-4.0": (2, 9399), "CC0-1.0": (7, 1116)}
    assert shares(report, "vantage") == {"datacenter:DE": (3, 1000), "unknown": (9, 10_515)}
    assert shares(report, "language") == {"unknown": (12, 11_515)}
    assert shares(report, "personal_data") == {"not scanned": (12, 11_515)}
    assert report["funnel"]["v1"] == {"collected": 14, "withheld": {"license": 2}, "admitted": 12, "withheld_today": {}}
    timeline = [(bar["label"], bar["documents"]) for bar in blocks(report, "Collection timeline")[0]["bars"]]
    assert timeline == [("2025-11", 2), ("2025-12", 0), ("2026-01", 0), ("2026-02", 1), ("2026-03", 9)]
    assert rows_of(report, "Top domains")[:2] == [["big.example", 2, 9399, "81.6%"], ["a.example", 2, 800, "6.9%"]]
    assert rows_of(report, "Sources")[0] == ["ours", "Own crawls", 3, 1000, "8.7%"]


def test_eu_has_every_section_with_each_source_in_its_own(store, mixed):
    report = made(store, "eu")
    numbers = [each["number"] for each in report["sections"] if each["number"]]
    assert numbers == "1 1.1 1.2 1.3 2 2.1 2.2 2.2.1 2.2.2 2.3 2.4 2.5 2.6 3 3.1 3.2 3.3".split()
    assert rows_of(report, "2.1") == [["Big", "Text", 2, 9399, "94.0%"], ["Over", "Text", 1, 301, "3.0%"]]
    assert fields(report, "2.1")["Their amount"] == "1 dataset: 1 document, 300 bytes"
    for size, number in enumerate(("2.2.1", "2.2.2", "2.4", "2.5", "2.6"), 101):
        assert fields(report, number)["Amount"] == f"1 document, {size} bytes"
    crawl = fields(report, "2.3")
    assert (crawl["Crawler names"], crawl["Period of collection"]) == ("OurBot/2", "11/2025 to 02/2026")
    assert (report["top_domains"], report["domains"]) == (
        [{"domain": "a.example", "bytes": 800, "modality": "text"}],
        2,
    )
    assert fields(report, "1.3")["Latest date of collection"] == "03/2026"
    assert fields(report, "3.1")["Basis for the documents used"].startswith("0 checked against captured evidence; 3 ")
    assert "private one" not in json.dumps(report["sections"]).replace("of the source private one", "")


def test_sources_cut_from_common_crawl_are_one_public_dataset(store):
    add(store, sized("big.example", 9600), "Big")
    for name in ("one", "two"):
        rows = [{**row, "dump": "CC-MAIN-2026-04", "file_path": "s3://commoncrawl/x", "id": name, "date": "2026-01-20",
                 "language": "en", "language_score": 1, "token_count": 1}
                for row in sized(f"{name}.example", 200)]  # fmt: skip
        cas.add(store, write_jsonl("cc.jsonl", rows), source=name, assume_allowed=True, jobs=1)
    freeze(store)
    report = made(store, "eu")
    assert [row[2:4] for row in rows_of(report, "2.1")] == [[1, 9600], [2, 400]]
    assert (report["top_domains"], fields(report, "2.3")["Crawlers used by or for the provider"]) == ([], "No")


def test_each_modality_has_its_own_size_and_three_percent_line(store):
    add(store, sized("big.example", 9000), "Big")
    Path("media").mkdir()
    for name in ("a.png", "b.png", "c.wav"):
        Path("media", name).write_bytes(b"\x89\0" + name.encode())
    cas.add(store, "media", source="Media", kind="public", license="CC0-1.0", jobs=1)
    freeze(store)
    assert "audio_hours" in made(store, "eu")["blanks"]
    report = made(store, "eu", answers={"audio_hours": 10_000})
    said = fields(report, "1.3")
    assert (said["Modalities"], report["tokens"]["count"]) == ("Text, Image, Audio", 9000 // 4)
    assert said["Image: size range"] == "Less than 1 million images"
    assert said["Audio: size range"] == "10,000 to 1 million hours"
    assert [row[:4] for row in rows_of(report, "2.1")[1:]] == [["Media", "Image", 2, 14], ["Media", "Audio", 1, 7]]


def test_top_domains_go_by_bytes_and_registrable_name(store, prov):
    hosts = {"a.shop.co.uk": 700, "www.shop.co.uk": 600, "x.github.io": 600, "y.github.io": 500, "10.1.2.3": 900}
    rows = [row for host, size in hosts.items() for row in sized(host, size)]
    rows += sized("many.example", *[30] * 20) + [row for n in range(17) for row in sized(f"s{n}.co.uk", 40 + n)]
    add(store, rows, "ours", "crawl")
    add(store, sized("public.example", 5000))
    freeze(store)
    top = [("shop.co.uk", 1300), ("github.io", 1100), ("10.1.2.3", 900)]  # of 21: 10% is 2.1, and 5% is 1.05
    for options, wanted in (((), top), (["--sme"], top[:2])):
        report = prov("report", "eu", "v1", "--draft", "-o", "top.csv", *options)
        assert [(each["domain"], each["bytes"]) for each in report["top_domains"]] == wanted
        with open("top.csv") as file:
            assert list(csv.reader(file)) == [
                ["domain", "bytes", "modality"],
                *([name, str(size), "text"] for name, size in wanted),
            ]


def test_top_domains_cover_each_modality(store):
    films = [(f"https://v{n}.example/f", bytes(9000 + n), 200, [("Content-Type", "video/mp4")], WHEN) for n in range(2)]
    cas.add(store, write_warc("v.warc", films), source="ours", kind="crawl", assume_allowed=True, jobs=1)
    add(store, [row for n in range(18) for row in sized(f"v{n}.example", 40 + n)], "ours", "crawl")
    Path("policy.toml").write_text("text_only = false\nsteps = []")
    freeze(store, policy="policy.toml")
    report = made(store, "eu")
    wanted = [("v17.example", 57, "text"), ("v16.example", 56, "text"), ("v1.example", 9001, "video")]
    assert ([tuple(each.values()) for each in report["top_domains"]], report["domains"]) == (wanted, 18)
    assert [block["title"] for block in blocks(report, "2.3") if block["type"] == "table"] == ["Text", "Video"]
    assert rows_of(made(store), "Top domains")[0][:3] == ["v1.example", 2, 9042]


def test_a_merged_document_counts_for_each_parents_source_and_domain(store):
    for name in ("one", "two"):
        add(store, sized(f"{name}.example", 50), name)
    cas.run(store, cas.Merge(lambda document: "all"), jobs=1)
    freeze(store)
    report = made(store)
    assert report["documents"] == 1
    assert sorted((row[0], row[2]) for row in rows_of(report, "Sources")) == [("one", 1), ("two", 1)]
    assert sorted(each["domain"] for each in report["top_domains"]) == ["one.example", "two.example"]
    assert sorted(row[0] for row in rows_of(made(store, "eu"), "2.1")) == ["one", "two"]


@pytest.mark.parametrize("piece", [0, 40, 10_000])
def test_hosts_add_up_wherever_their_note_is_cut(store, piece):
    add(store, [*sized("[::1]", 90), *sized("a.example", 40, 41), *sized("x.b.example", 30)], "one")
    add(store, [{"text": "No URL"}], "two")
    add(store, [*sized("b.example", 70), *sized("[::2]", 50), *sized("gone.example", 60)], "three")
    freeze(store)
    view = store.view()
    snapshot = find_snapshot(view, view.ref_names(refs.SNAPSHOT)[0])
    counts = tally(view, [(snapshot, snapshot.members)])[1]
    sources = {view.index_keys.source(name) for name in ("one", "two", "three")}
    cut, whole = (
        [(table, *row) for table, _, rows in counts.host_rows(view, sources, piece_bytes=size) for row in rows.items()]
        for size in (piece, 1 << 20)
    )
    assert cut == whole and len(whole) >= 6
    wanted = [["b.example", 2, 100], ["[::1]", 1, 90], ["a.example", 2, 81], ["gone.example", 1, 60], ["[::2]", 1, 50]]
    assert [row[:3] for row in rows_of(made(store), "Top domains")] == wanted
    cas.remove(store, "domain", "gone.example", reason="asked", erase=True)
    assert [row[:3] for row in rows_of(made(store), "Top domains")] == [*wanted[:3], wanted[4]]


def test_ties_are_listed_but_an_sme_stops_at_a_thousand(store):
    add(store, [row for n in range(1100) for row in sized(f"d{n}.example", 40)], "ours", "crawl")
    freeze(store)
    assert [len(made(store, "eu", sme=sme)["top_domains"]) for sme in (False, True)] == [1100, 1000]


def test_opt_outs_are_counted_by_protocol(store):
    site = "https://a.example"
    captures = [robots(site, "User-agent: *\nDisallow: /shut\n"), page(f"{site}/ok"), page(f"{site}/shut")]
    captures += [page(f"{site}/tdm{n}", headers=[("tdm-reservation", "1")]) for n in range(2)]
    captures += [page(f"{site}/noai{n}", headers=[("X-Robots-Tag", "noai")]) for n in range(3)]
    cas.add(store, write_warc("a.warc", captures), jobs=1)
    Path("policy.toml").write_text('text_only = false\nsteps = []\nreservations = ["tdmrep"]')
    freeze(store, policy="policy.toml")
    report = made(store, "eu")
    found = {row[0]: row[1:3] for row in rows_of(report, "3.1") if row[2] not in (0, "Not examined")}
    assert found == {
        "robots.txt (RFC 9309)": ["Yes", 1],
        "TDM Reservation Protocol": ["Where examined", 2],
        "noai and noml directives, and IPTC Data Mining": ["No", 3],
    }
    said = fields(report, "3.1")
    assert said["Withheld from v1"].startswith("1 for robots.txt, 2 for a reservation, 0 because")
    assert said["Used, yet opted out on today's evidence"].startswith("3 documents")
    assert "honoured under: TDM Reservation Protocol.\n" in report["sections"][-1]["blocks"][1]["value"]


def test_a_check_that_could_not_run_is_not_examined(store):
    def table(name):
        freeze(store, name)
        return {row[0].split()[0]: row[1:] for row in reversed(rows_of(made(store, "eu", name), "3.1"))}

    a, b = "https://a.example", "https://b.example"
    cas.add(store, write_warc("a.warc", [page(f"{a}/1"), page(f"{a}/2"), page(f"{b}/1")]), assume_allowed=True, jobs=1)
    never, held = ["Not examined"] * 3 + [3], ["Yes", 0, "Not examined", 0]
    alone = table("alone")
    in_response = {each.title.split()[0] for each in PROTOCOLS.values() if each.stated_in == ("response",)}
    assert {name for name, row in alone.items() if row != never} == in_response and alone["noai"] == held
    cas.add(store, write_warc("b.warc", [robots(a)]), jobs=1)
    some = table("some")
    assert some["robots.txt"] == some["Content-Signal"] == ["Where examined", 0, "Not examined", 1]
    assert some["ai.txt"] == some["TDM"] == never
    cas.add(store, write_warc("c.warc", [robots(b), robots(b, "", status=404, path="/ai.txt")]), jobs=1)
    most = table("most")
    assert (most["robots.txt"], most["ai.txt"]) == (held, ["Where examined", 0, "Not examined", 2])
    assert rows_of(made(store, "eu", "alone"), "3.1")[0][1:] == never


def test_pages_stored_before_a_protocol_was_read_are_not_examined_under_it(store, monkeypatch):
    def row(name):
        cas.add(store, write_warc("a.warc", [page(f"https://a.example/{name}")]), assume_allowed=True, jobs=1)
        cas.run(store, "extract", jobs=1)
        freeze(store, name)
        return next(row[1:] for row in rows_of(made(store, "eu", name), "3.1") if row[0].startswith("noai"))

    newer = int(signals.VERSION) + 1
    monkeypatch.setitem(PROTOCOLS, "noai", PROTOCOLS["noai"]._replace(since=newer))
    assert row("old") == ["Not examined"] * 3 + [1]
    monkeypatch.setattr(signals, "VERSION", str(newer))
    assert row("both") == ["Where examined", 0, "Not examined", 1]


def test_language_and_steps_are_those_of_the_snapshot(store):
    rows = add(store, texts(3))
    freeze(store, "before")
    cas.run(store, Named(), jobs=1)
    freeze(store, "after")
    assert "languages" in made(store, "eu", "before")["blanks"]
    assert fields(made(store, "ab2013", "before"), "9")["Processing steps"] == "None is on record"
    assert fields(made(store, "eu", "after"), "1.3")["Official EU languages among them"] == "German (de)"
    assert rows_of(made(store, "ab2013", "after"), "9") == [["named", "1", 3]]
    assert shares(made(store, "summary", ["before", "after"]), "language") == {"de": (3, weight(rows))}


class Named(cas.Step):
    name, version = "named", "1"

    def __call__(self, document):
        return cas.Keep(findings=[("language", "de")])


@pytest.mark.parametrize(
    ("tokens", "band"),
    [(10**9 - 1, "Less than 1 billion"), (10**9, "1 billion to"), (10**13, "1 billion to"), (10**13 + 1, "More than")],
)
def test_a_counted_snapshot_sets_the_size_band(store, tokens, band):
    add(store, texts(1))
    freeze(store, tokenizer=lambda _: tokens)
    report = made(store, "eu")
    assert (report["tokens"]["count"], report["tokens"]["estimated"]) == (tokens, False)
    assert fields(report, "1.3")["Text: size range"].startswith(band)


def test_a_run_counts_what_it_was_delivered(store):
    rows = add(store, [row for n in range(1, 6) for row in sized(f"d{n}.example", 100 * n)], "ours", "crawl")
    freeze(store, tokenizer=len)
    cas.pin(store, "v1", run="r", model="Otter", model_version="2")
    assert made(store, "eu", (), runs="r")["documents"] == 5
    cas.remove(store, "domain", "d5.example", reason="asked", erase=True)
    cas.export(store, "v1", "out", run="r", jobs=1)
    for _ in range(2):
        report = made(store, "eu", (), runs="r")
        assert (report["documents"], report["bytes"]) == (4, weight(rows[:4]))
        assert report["top_domains"] == [{"domain": "d4.example", "bytes": 400, "modality": "text"}]
        assert report["tokens"] | {"tokenizer": None} == {"count": 1000, "estimated": True, "tokenizer": None}
        assert fields(report, "1.2")["Versioned model name(s)"] == "Otter 2"
        cas.remove(store, "domain", "absent.example", reason="asked")
    # Now documents are erased on both sides of the delivery, and only their joint size is known.
    cas.remove(store, "domain", "d1.example", reason="asked", erase=True)
    report = made(store, "eu", (), runs="r")
    assert (report["documents"], report["bytes"], report["erased"]) == (4, 900 + (100 + 500) // 2, 1)
    assert "estimated" in report["notes"][-1]


@pytest.mark.parametrize("names", [["v1"], ["v1", "v2"]])
def test_totals_outlive_an_erasure(store, mixed, names):
    add(store, texts(2), "later", dataset="second")
    add(store, mixed["crawl"], "ours", "crawl", collector="OurBot/2", vantage="datacenter:DE", dataset="second")
    freeze(store, "v2", dataset="second")
    before = made(store, "summary", names)
    cas.remove(store, "domain", "a.example", reason="asked", erase=True)
    after = made(store, "summary", names)
    assert all(after[key] == before[key] for key in ("documents", "bytes", "tokens", "shares"))
    assert after["erased"] == 2 and any("Erased since: 2 documents" in note for note in after["notes"])
    assert rows_of(after, "Removals")[0][1:] == ["domain", "Yes", 2]
    assert all("a.example" not in json.dumps(made(store, kind, names)) for kind in KINDS)
    assert "Not ranked: 800 bytes" in fields(made(store, "eu", names), "2.3")["Most relevant domain names"]


def test_one_snapshot_needs_no_records_and_a_clone_no_bodies(store, mixed, tmp_path):
    wanted = [made(store, kind) for kind in KINDS]
    cas.clone(str(store.path), tmp_path / "copy", bodies=False)
    assert [made(cas.Store(tmp_path / "copy" / ".prov"), kind) for kind in KINDS] == wanted
    for path in (store.path / "segments").iterdir():
        path.unlink()
    assert [made(store, kind) for kind in KINDS[:-1]] == wanted[:-1]


def filled_in(prov, text):
    prov("report", "answers", "-o", "answers.toml")
    lines, special = (
        [],
        {"market_date": "2026-09-01", "first_used": '"2026-04-01"', "audio_hours": "1", "video_hours": "1"},
    )
    for line in Path("answers.toml").read_text().splitlines():
        if line.endswith(' = ""'):
            key, answer = line.split()[0], "yes" if 'or "no".' in lines[-1] else text
            line = f"{key} = {special.get(key) or json.dumps(answer)}"
        lines.append(line)
    Path("answers.toml").write_text("\n".join(lines))


@pytest.mark.parametrize("kind", KINDS[1:-1])
def test_a_blank_fails_the_report_unless_it_is_a_draft(prov, mixed, kind):
    blanks = prov("report", kind, "v1", "-o", "out.html", status=1)["blanks"]
    assert "provider" in blanks and not Path("out.html").exists()
    message, draft = prov("report", kind, "v1", status=1, json=False), prov("report", kind, "v1", "--draft", json=False)
    assert draft.startswith("# DRAFT") and all(key in message and f"BLANK: {key}" in draft for key in blanks)
    filled_in(prov, "Stated")
    report = prov("report", kind, "v1", "--answers", "answers.toml")
    assert not report["draft"] and "BLANK" not in json.dumps(report)
    assert "exists" in prov("report", "answers", "-o", "answers.toml", status=1)["error"]


def test_an_intake_form_answers_for_its_source(store):
    cas.register_source(store, {"name": "s", "kind": "synthetic", "generator": "Otter 1"})
    add(store, texts(1), kind="synthetic")
    freeze(store)
    with pytest.warns(UserWarning, match="'z' are ignored"):
        report = made(store, "eu", answers={"provider": " \n", "source": [{"name": "z", "generator": "Other"}]})
    assert fields(report, "2.5")["Generator of s"] == "Otter 1"
    assert {"provider", "collection_period"} <= set(report["blanks"]) and "crawler_purposes" not in report["blanks"]


def test_dta_and_ab2013_hold_the_same_facts(store, mixed):
    answers = {"provider": "Us", "address": "1 Road", "origin_countries": "DE, FR", "purpose": "Chat", "title": "T"}
    report = made(store, "dta", answers=answers)
    assert report["source"]["issuer"] == [{"name": "Us", "address": ["1 Road"]}]
    assert (report["source"]["description"], report["blanks"]) == (None, ["description"])
    assert report["provenance"]["origin-geography"] == [{"country": "DE"}, {"country": "FR"}]
    assert report["provenance"]["generation-period"] == {"start": "2025-11-01", "end": "2026-03-31"}
    assert report["use"]["license"] == ["CC-BY-4.0", "CC0-1.0", "None is stated for 3 documents"]
    assert report["use"]["classification"][0]["evaluated"] is False
    assert report["use"]["intended-purpose"][0]["code"] == "ai-pre-training"
    california = made(store, "ab2013")
    assert [each["number"] for each in california["sections"][1:]] == [str(n) for n in range(1, 13)]
    assert fields(california, "3") == {
        "Documents": "12 documents, 11.5 kB",
        "Text": "2,878 tokens, estimated at 4 bytes each",
    }
    assert fields(california, "12")["Amount"] == "1 document, 104 bytes"
    assert fields(made(store, "datasheet"), "2")["How v1 was sampled"].startswith("12 of 14 documents")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text(store, prov):
    add(store, sized("-cmd.example", 90), "ours", "crawl", collector=HOSTILE)
    add(store, texts(2), HOSTILE, "other")
    freeze(store)
    filled_in(prov, f"{HOSTILE}\n# Heading\x1b[2J\u202e")
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for kind in KINDS:
        text = prov("report", kind, "v1", "--answers", "answers.toml", json=False)
        prov("report", kind, "v1", "--answers", "answers.toml", "-o", "page.HTML")
        for each in (Page(markdown.render(text)), Page(Path("page.HTML").read_text())):
            assert HOSTILE in each.text and "\x1b" not in each.text and "\u202e" not in each.text
            assert not each.tags & {"script", "a", "img", "link"} and not each.attributes & {"src", "href"}
        assert "\n# Heading" not in text
    prov("report", "eu", "v1", "--draft", "-o", "top.csv")
    assert Path("top.csv").read_text().splitlines()[1] == "'-cmd.example,90,text"


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        ("eu", "", "name a snapshot"),
        ("eu v9", "", "no snapshot 'v9'"),
        ("eu --run r", "", "no run 'r'"),
        ("summary v1 --sme", "", "drop it"),
        ("summary v1 -o a.pdf", "", "extension"),
        ("summary v1 -o a.csv", "", "only the eu report"),
        ("eu v1", 'provder = "Us"', "no key 'provder'"),
        ("eu v1", 'market_date = "01/02/2026"', "YEAR-MM-DD"),
        ("eu v1", 'code_of_practice = "maybe"', '"yes" or "no"'),
        ("eu v1", "summary_version = 1.10", "in quotes"),
        ("eu v1", '[[source]]\nname = "s"\n[[source]]\nname = "s"', "name of its own"),
        ("eu v1", "provider = ", "TOML"),
    ],
)
def test_wrong_usage_names_the_remedy(store, prov, arguments, toml, message):
    add(store, texts(1))
    freeze(store)
    Path("a.toml").write_text(toml)
    assert message in prov("report", *arguments.split(), "--answers", "a.toml", status=2)["error"]


def test_pages_that_an_older_version_stored_are_not_examined_after_a_join(store, monkeypatch, tmp_path):
    def add_page(to, name):
        cas.add(to, write_warc("a.warc", [page(f"https://a.example/{name}")]), assume_allowed=True, jobs=1)

    add_page(store, "shared")
    cas.clone(".", tmp_path / "other")
    add_page(cas.Store(tmp_path / "other" / ".prov"), "old")
    newer = int(signals.VERSION) + 1
    monkeypatch.setitem(PROTOCOLS, "noai", PROTOCOLS["noai"]._replace(since=newer))
    monkeypatch.setattr(signals, "VERSION", str(newer))
    add_page(store, "new")
    cas.pull(store, str(tmp_path / "other"))
    cas.run(store, "extract", jobs=1)
    freeze(store)
    row = next(row for row in rows_of(made(store, "eu", "v1"), "3.1") if row[0].startswith("noai"))
    assert store.view().joined and row[1:] == ["Where examined", 0, "Not examined", 2]
