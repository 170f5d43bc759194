"""The reference pages against the code, and the links between pages."""

import importlib
import inspect
import re
import shlex
import socket
import tomllib
from pathlib import Path

import command_reference
import pytest
from command_reference import leaves
from markdown_it import MarkdownIt
from samples import write_jsonl
from tokenizer_samples import byte_tokenizer

import cas
from cas.rights.gate import REASONS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
README, COMMANDS, PYTHON = ((ROOT / name).read_text() for name in ("README.md", "docs/commands.md", "docs/python.md"))
KEYS = {
    name: keys
    for names, keys in re.findall(r"(?m)^- \*\*([a-z, -]+)\*\*: (.*)", COMMANDS)
    for name in names.split(", ")
}


def quoted(text):
    return re.findall(r"`([^`\n]+)`", text)


def links(page):
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        for child in token.children or ():
            if target := child.attrs.get("href") or child.attrs.get("src"):
                yield target


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in links(page):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page_and_extra():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras) - {"test", "lint"} <= set(quoted(README))


def test_no_page_installs_the_project_by_a_name_that_no_index_has():
    assert [page.name for page in PAGES if re.search(r"prov-cas\[|install ['\"]?prov", page.read_text())] == []


def test_the_command_reference_is_up_to_date():
    assert command_reference.page() == COMMANDS, "run python tests/command_reference.py"
    assert set(KEYS) == {name for name, _ in leaves()}


def test_every_command_is_benchmarked():
    timed = (ROOT / "tests/benchmarks/every_command.py").read_text()
    assert [name for name, _ in leaves() if not re.search(rf"(?m)^. {name}\b", timed)] == ["serve"]


def test_reasons_are_listed_in_the_order_that_counts():
    section = (ROOT / "docs/rights.md").read_text().partition("## Reasons")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| `(\w+)`", section) == list(REASONS)


def test_variables_are_listed():
    source = "".join(path.read_text() for folder in ("cas", "cli") for path in (ROOT / folder).rglob("*.py"))
    assert set(re.findall(r'environ\.get\("(PROV_\w+)', source)) == set(re.findall(r"`(PROV_\w+)`", COMMANDS))


def test_public_names_import_and_are_listed_with_their_arguments():
    listed = {text.partition("(")[0] for text in quoted(PYTHON)}
    assert [name for name in cas.__all__ if getattr(cas, name) is None or name not in listed] == ["results"]
    for name, arguments in re.findall(r"`(\w+)\(([\w, =]*)\)`", PYTHON):
        real, written = list(inspect.signature(getattr(cas, name)).parameters), re.findall(r"(\w+)(=?)", arguments)
        positional = [argument for argument, keyword in written if not keyword]
        assert positional == real[: len(positional)], name
        assert {argument for argument, _ in written} <= set(real), name


def test_the_results_are_those_that_the_calls_return():
    names = {name for name in vars(cas.results) if name[0].isupper()}
    returned = (inspect.getsource(call) for name in cas.__all__ if inspect.isfunction(call := getattr(cas, name)))
    annotated = {name for source in returned for name in re.findall(r"[A-Z]\w+", re.search(r"\) -> (.*):", source)[1])}
    assert annotated - names == {"Store", "Path", "Iterator", "Object", "Mapper", "Table", "None", "Any"}


def test_the_pages_import_only_what_is_listed_as_public():
    public = {module: quoted(names) for module, names in re.findall(r"(?m)^\| `(cas\.[\w.]+)` \|(.*?)\|", PYTHON)}
    for module, names in public.items():
        assert all(hasattr(importlib.import_module(module), name) for name in names), module
    for page in PAGES:
        for module, names in re.findall(r"(?m)^from (cas\S*) import (.*)", page.read_text()):
            assert set(names.split(", ")) <= set(public[module]), page.name


# Every command in turn. {name} is the latest value that a command gave for that key.
TOUR = """
demo; init; add prov-demo/crawl.warc.gz --source crawl; fetch {site} --allow-private --delay 0; recheck; status
source draft crawl -o source.toml; source add source.toml; source list; source show crawl
source declare crawl --assume-allowed
grant draft press; grant add grant.toml; grant list; grant show press; grant document press -o contract.txt
purpose; purpose add teaching; crawlers; run extract pii; review; review --approve --kind sample; link people.csv
import-step rows.jsonl --name mine --version 1 --field parents=from; run pii
dataset create b --from main; dataset list; dataset show b; dataset delete b; annotate scores.csv; revert HEAD
snapshot v1; show v1; show HEAD; diff v1 v1; check v1; pin v1 --run r; export v1 -o shards; check --export shards
export v1 -o tokens --format megatron --tokenizer bytes.json --eos <|end|>; blame tokens/train-00000-of-00001.bin
plan v1 --run planned --batch-size 1; blame --run planned --step 1
query 'SELECT id FROM documents'; query 'FROM documents' -o answer.parquet
log; log https://harbour.example/knots; log --run r; show {record}; ls -o all.parquet; find --domain harbour.example
remove --domain harbour.example --reason asked; rules; case {rule}; receipt {rule}; restore {rule}
hold --snapshot v1 --reason case; hold; gc; verify; prove v1 --domain a.example -o proof; verify --proof proof
checkpoint -o checkpoint; checker; report answers; events -o events.jsonl
push remote; pull; clone remote copy; token create reader --role auditor; token list; token revoke reader
work prov-demo/crawl.warc.gz --spool spool; sign-in spool; trust --head
key new; key passphrase {key} --remove; key add {public} --name other; key list
purpose add testing; key revoke other --last-good {commit}; key vouch other; key rotate
"""
GRANT = """
id = "press"
rights_holder = "Press"
purposes = ["pretraining"]
link = [{from = "Press", to = "Lab", document = "people.csv", covers_training = true}]
"""


def documented_keys(name):
    keys = KEYS[name]
    others = [key for other in re.findall(r"[Aa]s `([a-z -]+)`", keys) for key in documented_keys(other)]
    return {*" ".join(quoted(keys)).split(), *others}


@pytest.fixture
def silent_site():
    """A port of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/"


def test_json_keys_are_listed(prov, silent_site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grant.toml").write_text(GRANT)
    byte_tokenizer("bytes.json")
    Path("people.csv").write_text("dob,zip\n1980-03-04,94107\n")
    Path("scores.csv").write_text("url,edu\nhttps://harbour.example/knots,2\n")
    latest, seen = {"site": silent_site}, set()
    for line in re.split(r"; |\n", TOUR.strip()):
        if line.startswith("import-step"):
            latest["record"] = next(shown.id for shown in cas.ls(cas.Store()) if shown.eligible)
            write_jsonl("rows.jsonl", [{"text": "A shorter text.", "from": latest["record"]}])
        words = shlex.split(line.format(**latest))
        name = " ".join(words[:2]) if " ".join(words[:2]) in KEYS else words[0]
        result = prov(*words)
        assert set(result) <= documented_keys(name), line
        latest |= result
        seen.add(name)
    assert set(KEYS) - seen == {"cat", "serve"}
