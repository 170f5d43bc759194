"""docs/format.md against the declared types and the samples' bytes."""

import ast
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from blake3 import blake3
from formats.declared import stored_fields, stored_types
from formats.plain_reader import PlainReader, digest, listed

from cas.core import refs, vocabulary
from cas.core.proofs import CheckpointFile, ProofFile
from cas.core.published import KeptReport
from cas.store.bookmarks import Share
from cas.store.folder import FOLDERS

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PAGE = (ROOT / "docs/format.md").read_text()
SOURCE = {path: path.read_text() for path in (ROOT / "cas").rglob("*.py")}
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", PAGE))
# What people wrote in forms, and the layout of reports, are not part of the format.
OPAQUE = stored_types(KeptReport, refs.Form)
TYPES = {**stored_types(), **stored_types(ProofFile, CheckpointFile, Share)}


def words(text):
    """Those in code spans, with `rule/ID` as `rule/` and `step:NAME` as `step:`."""
    return set(re.findall(r"`((?:L\d|[a-z][a-z_0-9]*)(?:[/:]|(?=`)))[A-Z/]*`", text))


def literals(declared):
    return (
        set(get_args(declared)) if get_origin(declared) is Literal else set().union(*map(literals, get_args(declared)))
    )


@pytest.fixture(scope="module", params=["v1", "v2"])
def reader(request):
    return PlainReader(HERE / request.param / "store")


def test_one_section_has_all_the_fields_of_each_type():
    sections = list(map(words, SECTIONS.values()))
    lacking = {
        each.__name__: min((fields.keys() - section for section in sections), key=len)
        for each, fields in TYPES.items()
        if each not in OPAQUE
    }
    assert len(lacking) > 80 and {name: fields for name, fields in lacking.items() if fields} == {}


def test_it_has_each_kind_of_ref_and_gives_it_only_its_own_fields():
    kinds = {name.partition("/")[0] for name in refs.DECLARED}
    assert set(re.findall(r"`([a-z]+)/[A-Z/]+`", PAGE)) == kinds
    for kind, text in re.findall(r"(?ms)^- `([a-z]+)/[A-Z/]+`: (.*?)(?=^\S)", SECTIONS["Refs"]):
        own = {name: declared for name, declared in refs.DECLARED.items() if name.partition("/")[0] == kind}
        assert words(text) <= stored_fields(*own.values()) | {name.partition("/")[2] for name in own}, kind


def test_it_has_each_group_and_signal():
    declared = (vocabulary.Group, vocabulary.StoreSet, vocabulary.Signal, vocabulary.Value, vocabulary.Basis)
    names = {re.sub(":.*", ":", name) for each in declared for name in literals(each)}
    assert names <= words(SECTIONS["State"])


def test_it_names_nothing_that_the_code_lacks():
    strings = set(re.findall(r'"(?:settings/)?([\w.-]+)"', "".join(SOURCE.values())))
    text = PAGE.replace(SECTIONS["The normal form of a URL"], "")
    fields = {field for each in TYPES.values() for field in each}
    assert {word.rstrip("/:") for word in words(text)} - fields - strings == set()


def test_it_has_each_kind_of_id_and_each_operation():
    code = "".join(SOURCE.values())
    kinds = re.findall(r'Hasher\[.*\]\("(.*)"\)', code)
    assert len(kinds) > 10 and [kind for kind in kinds if f"`{kind}`" not in PAGE and f'H("{kind}"' not in PAGE] == []
    stated = words(re.search(r"(?s)A commit's `operation`(.*?)\n\n", PAGE)[1])
    indirect = {"add", "fetch", "join"}  # passed in variables
    assert stated == {*re.findall(r'\.commit\(\s*"(\w+)"', code), *indirect}


def test_it_has_each_file_of_a_store():
    """The code reaches them as `folder.path / NAME`, with a string or a constant."""
    code, names = "".join(SOURCE.values()), set(FOLDERS) | {"secret"}
    constants = dict(re.findall(r'(?m)^([A-Z_]+) = "([\w.-]+)"', code))
    for path, text in SOURCE.items():
        owner = r"(?:folder|self)" if path.name in ("store.py", "folder.py") else "folder"
        for string, constant in re.findall(rf'{owner}\.path / (?:"([\w.-]+)"|([A-Z_]+)\b)', text):
            names.add(string or constants[constant])
    cells = re.findall(r"(?m)^\| (`.*?) \|", SECTIONS["Files"])
    assert set(re.findall(r"`([\w.-]+)/?`", "".join(cells))) == names


def test_the_plain_reader_uses_nothing_of_ours():
    tree = ast.parse((HERE / "plain_reader.py").read_text())
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    assert not {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports} & {"cas", "formats"}


def test_the_samples_hold_no_undeclared_field_or_operation(reader):
    for name, value in reader.refs.items():
        if types := stored_types(refs.declared_for(name)):
            assert value.keys() <= next(iter(types.values())).keys(), name
    assert {field for record in reader.records.values() for field in record} <= words(SECTIONS["Records"])
    assert {commit["operation"] for commit in reader.commits.values()} <= words(SECTIONS["Commits"])
    assert {group for group, _ in reader.sets} <= words(SECTIONS["State"])


def test_a_reader_written_from_it_gets_the_records_and_snapshots(reader):
    expected = json.loads((reader.path.parent / "expected.json").read_text())
    assert {reader.ids[at].hex(): record.get("url") for at, record in reader.records.items()} == {
        identity: record["url"] for identity, record in expected["records"].items()
    }
    assert len(reader.bodies) > 10
    for name, members in expected["snapshots"].items():
        frozen, held = reader.refs[f"snapshot/{name}"], reader.sets["snapshot", name] & reader.records.keys()
        assert {reader.ids[at].hex() for at in held} == set(members)
        assert reader.roster_root(frozen) == frozen["roster"]["root"]
        keys, covered = reader.trie_keys(frozen["trie"]), listed(reader.object(frozen["sets"])["covered"])
        wanted = set()
        for record in filter(None, map(reader.records.get, covered)):
            wanted.update([record["body"]] if "body" in record else ())
            if "url" in record:  # the samples' URLs are plain
                normal = record["url"].partition("//")[2].rstrip("/") + "/"
                names = f"url {normal}", f"domain {normal.partition('/')[0]}"
                wanted.update(digest("trie key", each.encode()) for each in names)
        wanted = {key[:16] for key in wanted}
        assert wanted == keys if reader.records.keys() >= set(covered) else wanted < keys


def test_a_reader_written_from_it_places_shuffled_tokens():
    reader, tokens = PlainReader(HERE / "v2/store"), HERE / "v2/tokens"
    export = reader.refs["export/" + json.loads((tokens / "manifest.json").read_text())["export"]]
    (shard,) = export["shards"]
    assert blake3((tokens / shard["name"]).read_bytes()).digest() == shard["digest"]
    expected = json.loads((HERE / "v2/delivered.json").read_text())["tokens"]
    assert reader.token_ranges(export, shard) == [each[:3] for each in expected]
