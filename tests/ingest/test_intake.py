"""From a user's files to findings and an export, through the commands."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from samples import page, robots, texts, write_jsonl, write_warc
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

import cas

SITE = "https://a.example"
PAGE, DENY = page(f"{SITE}/a"), "User-agent: *\nDisallow: /a\n"
RSL = """<rsl xmlns="https://rslstandard.org/rsl"><content url="/"><license>
<prohibits type="usage">ai-train</prohibits></license></content></rsl>"""


def robots_finding(store):
    (shown,) = cas.ls(store)
    return next((each["value"], each["basis"]) for each in shown.findings if each["signal"] == "robots")


@pytest.mark.parametrize(
    ("when", "finding"),
    [
        ("2026-02-28T11:00:00Z", ("unknown", "observed")),
        ("2026-03-01T11:00:00Z", ("denied", "observed")),
        ("2026-03-01T13:00:00Z", ("denied", "inferred")),
        ("2026-03-02T13:00:00Z", ("unknown", "observed")),
    ],
)
@pytest.mark.parametrize("order", ["rp", "pr", "r p", "p r"])
def test_robots_txt_counts_by_its_time_wherever_it_arrives(store, order, when, finding):
    captures = {"p": PAGE, "r": robots(SITE, DENY, when=when)}
    for letters in order.split():
        cas.add(store, write_warc(f"{letters}.warc", map(captures.get, letters)), jobs=1)
    assert robots_finding(store) == finding


@pytest.mark.parametrize("order", ["prt", "ptr", "trp", "rtp"])
@pytest.mark.parametrize("path", ["/robots.txt", "/files/rules"])
def test_a_redirected_robots_txt_is_followed_across_adds(store, order, path):
    captures = {
        "p": PAGE,
        "r": robots(SITE, "", status=301, headers=[("Location", f"https://cdn.example{path}")]),
        "t": robots("https://cdn.example", DENY, path=path),
    }
    for letter in order:
        cas.add(store, write_warc(f"{letter}.warc", [captures[letter]]), jobs=1)
    assert next(each.robots for each in cas.ls(store) if each.url == PAGE[0]) == "denied"


def test_a_revisited_robots_txt_counts_once_its_payload_is_held(store):
    first = write_warc("first.warc", [robots(SITE, DENY, when="2026-01-01T00:00:00Z")])
    digest = re.search(r"Payload-Digest: (\S+)", first.read_text())[1]
    with write_warc("later.warc", [PAGE]).open("ab") as file:
        writer, url = WARCWriter(file, gzip=False), f"{SITE}/robots.txt"
        head = StatusAndHeaders("200 OK", [], protocol="HTTP/1.1")
        when = {"WARC-Date": "2026-03-01T11:00:00Z"}
        writer.write_record(writer.create_revisit_record(url, digest, url, "2026-01-01T00:00:00Z", head, when))
    cas.add(store, "later.warc")
    assert robots_finding(store)[0] == "unknown"
    cas.add(store, first)
    assert robots_finding(store) == ("denied", "observed")


def test_robots_txt_is_read_for_each_collectors_own_token(store):
    write_warc("c.warc", [robots(SITE, "User-agent: ShyBot\nDisallow: /"), PAGE])
    for name in ("ShyBot", "BoldBot"):
        cas.add(store, "c.warc", source=name, collector=f"{name}/1.0")
    assert [each.robots for each in cas.ls(store)] == ["denied", "allowed"]


@pytest.mark.parametrize(
    ("signal", "quote", "files", "options"),
    [
        ("tdmrep", "tdm-reservation", {"/.well-known/tdmrep.json": '[{"location":"/","tdm-reservation":1}]'}, {}),
        ("tdmrep", "tdm-reservation", {}, {"headers": [("TDM-Reservation", "1")]}),
        ("tdmrep", "tdm-reservation", {}, {"head": '<meta name="tdm-reservation" content="1">'}),
        ("content_usage", "train-ai=n", {"/robots.txt": "User-agent: *\nContent-Usage: train-ai=n"}, {}),
        ("content_usage", "train-ai=n", {}, {"headers": [("Content-Usage", "train-ai=n")]}),
        ("content_signal", "ai-train=no", {"/robots.txt": "User-agent: *\nContent-Signal: ai-train=no"}, {}),
        ("rsl", "ai-train", {"/robots.txt": f"License: {SITE}/rsl.xml", "/rsl.xml": RSL}, {}),
        (
            "rsl",
            "ai-train",
            {"/rsl.xml": RSL},
            {"head": '<link rel="license" type="application/rsl+xml" href="/rsl.xml">'},
        ),
        ("ai_txt", "disallow", {"/ai.txt": "User-agent: *\nDisallow: /"}, {}),
        ("noai", "noai", {}, {"head": '<meta name="robots" content="noai">'}),
        ("ai_crawler", "gptbot", {"/robots.txt": "User-agent: GPTBot\nDisallow: /"}, {}),
    ],
)
def test_each_reservation_withholds_and_show_quotes_it(store, prov, signal, quote, files, options):
    prov("add", write_warc("page.warc", [page(f"{SITE}/a", **options)]))
    files = [robots(SITE, body, path=path) for path, body in ({"/robots.txt": ""} | files).items()]
    prov("add", write_warc("files.warc", files))
    (shown,) = cas.ls(store)
    assert (shown.robots, shown.tdm, shown.reasons) == ("allowed", "reserved", ["tdm_reserved"])
    assert re.search(rf"{signal} reserved: .*{quote}", prov("show", shown.id[:8], json=False).lower())


def test_a_mention_in_the_text_is_no_signal(store):
    text = 'Write &lt;meta name="robots" content="noai"&gt; or tdm-reservation: 1 to opt out.'
    assert cas.add(store, write_warc("c.warc", [robots(SITE), page(f"{SITE}/a", text)])).eligible == 1


@pytest.mark.parametrize("name", ["rows.jsonl", "c.warc.gz"])
def test_in_place_reads_name_a_file_that_changed(store, prov, name):
    def write(text):
        rows = [texts(1)[0] | {"text": text}]
        return write_jsonl(name, rows) if name == "rows.jsonl" else write_warc(name, [page(f"{SITE}/a", text)])

    prov("add", write("the first wording"), "--in-place", "--assume-allowed")
    (shown,) = cas.ls(store)
    assert b"the first wording" in cas.cat(store, shown.id)
    write("the other wording")
    assert name in prov("cat", shown.id, status=1)["error"]


def test_a_cards_licence_is_kept_apart_from_what_pages_said(store, data):
    Path("corpus").mkdir()
    shutil.copy(data / "datasets/fineweb/fineweb.parquet", "corpus")
    Path("corpus/README.md").write_text("---\nlicense: odc-by\npretty_name: Corpus\n---\n# Corpus\n")
    assert set(cas.add(store, "corpus", source="corpus").withheld) == {"robots_unknown"}
    assert cas.get_source(store, "corpus").dataset["license"] == "odc-by"
    assert {each.license for each in cas.ls(store)} == {None}


@pytest.mark.parametrize("file", ["warc/commoncrawl/whirlwind.warc.gz", "datasets/fineweb/fineweb.parquet"])
def test_first_use_needs_only_the_commands_that_prov_prints(store, prov, data, file):
    command = ["add", data / file]
    for _ in range(6):
        printed = prov(*command, json=False)
        if command[0] == "export":
            break
        command = shlex.split(re.findall(r"\bprov ([^`\n]+)", printed)[-1])
    rows = [json.loads(line) for shard in Path(command[-1]).glob("*.jsonl") for line in shard.read_text().splitlines()]
    assert rows
    assert all(row["text"] and row["url"].startswith("http") for row in rows)


@pytest.mark.parametrize("in_place", [False, True])
def test_every_undamaged_public_file_is_recorded_and_read_back(store, data, in_place):
    expected = json.loads((data / "warc/expected.json").read_text())["files"]
    files = [data / "warc" / name for name, about in expected.items() if not about.get("deliberately_damaged")]
    files += (path for path in (data / "datasets").glob("*/*") if path.parent.name not in ("cards", "csv"))
    added = cas.add(store, sorted(files), in_place=in_place, jobs=1)
    records = list(cas.ls(store, all=True))
    assert (added.failed, added.added) == (0, len(records))
    assert added.added > len(files)
    assert all(len(cas.cat(store, each.id)) == each.size for each in records[::5] if each.body)
    assert cas.verify(store).ok


def test_a_manifest_that_cannot_be_read_is_not_taken_for_permission(store, data):
    images = [data / "datasets/c2pa" / name for name in ("A.jpg", "cloud.jpg")]
    assert cas.add(store, images, source="photos", license="CC0-1.0").withheld == {"tdm_unknown": 1}
    assert cas.declare_source(store, "photos", assume_allowed=True).eligible == 2


@pytest.mark.parametrize(
    ("info", "finding"),
    [
        ({"software": "Heritrix/3.4.0", "robots": "obey"}, ("allowed", "declared")),
        ({"software": "Heritrix/3.4.0", "robots": "ignore"}, ("unknown", "observed")),
        ({"software": "Wget/1.21.4", "robots": "classic"}, ("unknown", "observed")),
    ],
)
def test_only_some_collectors_word_counts_as_declared(store, info, finding):
    with open("c.warc", "wb") as file:
        writer = WARCWriter(file, gzip=False)
        writer.write_record(writer.create_warcinfo_record("c.warc", info))
        file.write(write_warc("page.warc", [PAGE]).read_bytes())
    cas.add(store, "c.warc")
    assert robots_finding(store) == finding
