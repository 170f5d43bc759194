import json
import os
import shutil
import socket
import subprocess
import sys
from datetime import datetime
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from clones import clone
from samples import page, prose, robots, write_warc
from takedowns import add_rows, assert_verifies, crashing, traces

import cas
from cas.core.sets import Members
from cas.snapshots.selection import run_query
from cas.store import column_cache, columns

CANARY = "zq8canaryx"
DOOMED = "https://gone.example/private"


def rows(*metadata, prefix="doc"):
    return [
        {"url": f"https://a.site{n}.co.uk/{prefix}", "text": prose(f"{prefix}{n}"), **each}
        for n, each in enumerate(metadata)
    ]


def ask(store, query, *arguments, **options):
    return [tuple(row.values()) for row in cas.sql(store, query, *arguments, **options).to_pylist()]


def cached(store):
    return sorted(path for path in (store.path / "columns").glob("*") if path.name != "lock")


class Tagging(cas.Step):
    name, version = "tagging", "1"

    def __call__(self, document):
        score = document.metadata.get("score")
        return cas.Keep(findings=[("language", "de"), ("tag", "b"), ("tag", "a")] if score == 1 else [])


@pytest.fixture
def scored(store):
    add_rows(store, rows(*({"score": n} for n in range(6))), source="books")
    add_rows(store, rows({"score": 2.5}, {}, prefix="news"), source="news", license=None)
    return store


@pytest.fixture
def canaried(store):
    doomed = {"url": DOOMED, "text": prose("x"), "note": CANARY, CANARY + "key": 1}
    add_rows(store, [*rows({"note": "fine"}), doomed])
    add_rows(store, rows({"note": "other"}, prefix="other"))
    assert (CANARY,) in ask(store, "SELECT meta.note FROM documents")
    return store


def test_the_table_agrees_with_ls(scored):
    cas.add(scored, write_warc("w.warc.gz", [robots("https://web.example"), page("https://web.example/1")]))
    cas.run(scored, "extract")
    cas.remove(scored, "url", "https://a.site3.co.uk/doc", reason="asked")
    table, listed = cas.sql(scored, "FROM documents").to_pylist(), list(cas.ls(scored))
    assert (
        " ".join(table[0])
        == "id url host domain source license language fetched_at size type eligible reason failed tags meta"
    )
    for row, shown in zip(table, listed, strict=True):
        same = ("id", "url", "source", "license", "size", "type", "eligible")
        assert [row[name] for name in same] == [getattr(shown, name) for name in same]
        assert row["reason"] == next(iter(shown.reasons), None)
        assert row["fetched_at"] == (shown.fetched_at and datetime.fromisoformat(shown.fetched_at))
    assert (table[0]["host"], table[0]["domain"]) == ("a.site0.co.uk", "site0.co.uk")
    assert [row["meta"]["score"] for row in table] == [0, 1, 2, None, 4, 5, 2.5, None, None]
    assert [each.role for each in cas.ls(scored, all=True, where="reason = 'evidence'")] == ["opt_out"]


def test_findings_and_the_gate_are_joined_when_asked(scored):
    query = "SELECT language, tags, reason FROM documents WHERE url = 'https://a.site1.co.uk/doc'"
    assert ask(scored, query) == [(None, [], None)]
    before = {path: path.stat().st_ino for path in cached(scored)}
    cas.run(scored, Tagging(), jobs=1)
    cas.remove(scored, "url", "https://a.site1.co.uk/doc", reason="asked")
    assert ask(scored, query) == [("de", ["a", "b"], "removed")]
    assert len(before) == 2 and before == {path: path.stat().st_ino for path in cached(scored)}


def test_a_removed_document_shows_no_metadata_until_it_is_restored(canaried):
    rule = cas.remove(canaried, "url", DOOMED, reason="asked").rule
    assert CANARY not in [each["note"] for (each,) in ask(canaried, "SELECT meta FROM documents")]
    assert not list(cas.ls(canaried, where=f"meta.note = '{CANARY}' OR meta.{CANARY}key = 1"))
    cas.restore(canaried, rule)
    assert [each.url for each in cas.ls(canaried, where=f"meta.note = '{CANARY}'")] == [DOOMED]


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("SELECT count(*) FROM documents", 8),
        ("SELECT count(1) FROM documents;", 8),
        ("select max(D.Meta.SCORE) from Documents d", 5),
        ("SELECT max(meta['score']) FROM documents", 5),
        ("SELECT len(json_keys(to_json(d))) FROM documents d LIMIT 1", 15),
        ("SELECT count(*) FROM (DESCRIBE documents)", 15),
        ("SELECT count(*) FROM documents a JOIN documents b USING (source)", 40),
        ("SELECT min(#2) FROM documents", "https://a.site0.co.uk/doc"),
        ("SELECT min(b) FROM documents d(a, b)", "https://a.site0.co.uk/doc"),
        ("WITH t AS (SELECT meta AS m FROM documents) SELECT max(m.score) FROM t", 5),
    ],
)
def test_every_way_of_naming_a_column_finds_it(scored, query, answer):
    assert ask(scored, query) == [(answer,)]


def test_an_empty_store_answers(store):
    assert ask(store, "SELECT count(*) FROM documents WHERE eligible") == [(0,)]
    assert ask(store, "FROM documents") == [] == list(cas.ls(store, where="size > 1"))


def test_metadata_keeps_its_types(store):
    first = {"ok": True, "labels": ["x"], "info": {"edu": 2.5, "in": {"n": 1}}, "odd key": [1], "Case": 1, "": 3}
    add_rows(store, rows(first, {"big": 2**63 + 1, "case": 2, "labels": [], "info": {"edu": 3}}))
    query = 'SELECT meta.ok, meta.labels, meta.info.edu, meta.info."in".n, meta."odd key", meta.big, meta.case'
    assert ask(store, query + " FROM documents") == [
        (True, ["x"], 2.5, 1, "[1]", None, 1),
        (None, [], 3, None, None, 2.0**63, 2),
    ]
    assert cas.sql(store, "FROM documents").num_rows == 2


@pytest.mark.parametrize("together", [True, False])
def test_mixed_types_get_a_message_with_a_remedy_that_works(store, prov, together):
    mixed = rows({"year": 2020}, {"year": "2021"}, {"year": ["x"]}, {"year": {"n": 1}})
    for some in [mixed] if together else [mixed[:1], mixed[1:]]:
        add_rows(store, some)
    for where in ("meta.year > 2000", "meta.year = '2021'", "meta.year.n = 1"):
        error = prov("ls", "--where", where, status=2)["error"]
        assert "meta.year has values of mixed types (integer in 1, list of text in 1, object in 1, text in 1)" in error
    assert len(list(cas.ls(store, where="TRY_CAST(meta.year AS DOUBLE) > 2000"))) == 2
    assert ask(store, "SELECT meta.year::TEXT FROM documents") == [("2020",), ("2021",), ('["x"]',), ('{"n":1}',)]
    cas.snapshot(store, "one", policy="raw", where="host = 'a.site0.co.uk'")
    assert ask(store, "SELECT meta.year + 1 FROM documents", "one") == [(2021,)]


@pytest.mark.parametrize("name", ["scroe", "meta.scroe", "documents.nope"])
def test_an_unknown_column_gets_the_known_ones(scored, prov, name):
    for command in (
        ["query", f"SELECT {name} FROM documents"],
        ["snapshot", "v1", "--policy=raw", f"--where={name}>1"],
    ):
        error = prov(*command, status=2)["error"]
        assert name.rpartition(".")[2] in error and "The columns are id, url, host" in error and "meta.score" in error


@pytest.mark.parametrize(
    "where",
    ["", " ", "size >", "true) OR (true", "true; SELECT 1", "size, url", "url", "size > ?", "\udcff", "sum(size)"],
)
def test_a_bad_expression_is_refused(scored, prov, where):
    assert prov("ls", "--where", where, status=2)["error"].startswith("--where")


def test_sql_reaches_no_file_extension_network_or_variable(scored, tmp_path):
    (secret := tmp_path / "secret.csv").write_text(f"a\n{CANARY}\n")
    variable = cas.sql(scored, "SELECT 1 AS a")  # noqa: F841
    before = set(tmp_path.rglob("*"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        tables = [f"'{secret}'", f"read_text('{secret}')", f"glob('{tmp_path}/*')", f"read_csv('{url}/a')", "variable"]
        tables += [f"'{url}/a.parquet'", f"query('FROM read_blob(''{secret}'')')"]
        for table in tables:
            with pytest.raises(cas.InputError):
                cas.sql(scored, f"SELECT * FROM {table}")
            with pytest.raises(cas.InputError):
                cas.ls(scored, where=f"EXISTS (FROM {table})")
        for statement in (
            f"COPY documents TO '{tmp_path}/out.csv'",
            f"ATTACH '{tmp_path}/out.db'",
            f"INSTALL httpfs FROM '{url}'",
            f"LOAD '{secret}'",
            "SET enable_external_access = true",
            "SELECT 1; SELECT 2",
        ):
            with pytest.raises(cas.InputError, match="must be one SELECT"):
                cas.sql(scored, statement)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert set(tmp_path.rglob("*")) == before
    settings = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert ask(scored, settings) == [("false",), ("false",)]


def test_the_command_prints_json_text_and_parquet(scored, prov):
    query = "SELECT source, sum(size) > 0 AS a, sum(1) AS a, 'nan'::DOUBLE AS n, TIMESTAMPTZ '2026-01-02' AS t"
    query += " FROM documents GROUP BY source ORDER BY source"
    first = {"source": "books", "a": True, "a_1": 6, "n": None, "t": "2026-01-02T00:00:00Z"}
    assert prov("query", query)["rows"][0] == first
    assert prov("query", query, json=False).splitlines()[:2] == [
        "source  a     a_1  n     t",
        "books   true  6    NULL  2026-01-02T00:00:00Z",
    ]
    assert prov("query", "FROM documents", "-o", "all.parquet") == {"file": "all.parquet", "records": 8}
    assert pq.read_table("all.parquet").to_pylist() == cas.sql(scored, "FROM documents").to_pylist()
    assert Path("all.parquet").stat().st_mode & 0o077 == 0
    prov("query", query, "-o", "all.parquet", status=1)
    prov("query", "SELECT nope", "-o", "other.parquet", status=2)
    prov("query", "SELECT INTERVAL 1 DAY", "-o", "other.parquet", status=2)
    prov("query", "SELECT 'infinity'::DATE", status=2)
    prov("query", query, "--dataset", "nope", status=2)
    assert [name for name in os.listdir() if not name.endswith(".jsonl")].count("other.parquet") == 0
    assert prov("ls", "--where", "meta.score > 2 -- good", "-o", "some.parquet")["records"] == 4


def test_users_text_stays_text(store, prov):
    add_rows(store, rows({"title": "a\x1b[2J\nb\u202e", "k\x1b[0m": ["\x9b"]}))
    printed = prov("query", "SELECT meta.title, meta, meta.* FROM documents", json=False)
    assert len(printed.splitlines()) == 2 and "a\\x1b[2J\\nb\\u202e" in printed
    for query in ("SELECT nope FROM documents", "SELECT meta.title::INT FROM documents"):
        printed += prov("query", query, json=False, status=2)
    assert not {"\x1b", "\x9b", "\u202e"} & set(printed)


def test_a_snapshot_records_its_expression_and_counts_what_it_left_out(scored, prov):
    frozen = prov("snapshot", "good", "--policy", "raw", "--where", "meta.score >= 2")
    assert (frozen["documents"], frozen["withheld"]) == (4, {"license_unknown": 2, "where": 2})
    view = scored.view()
    assert view.note(view.ref("snapshot/good")["where"]) == {"where": "meta.score >= 2"}
    assert prov("log")["commits"][0]["details"]["where"] == "meta.score >= 2"
    assert prov("query", "SELECT min(meta.score) AS m FROM documents", "--snapshot", "good") == {"rows": [{"m": 2}]}
    cas.snapshot(scored, "all", policy="raw")
    assert cas.diff(scored, "all", "good").removed_by == [{"source": "books", "reason": "where", "documents": 2}]
    assert prov("snapshot", "none", "--policy", "raw", "--where", "false", status=1)["withheld"]["where"] == 6
    prov("prove", "good", "--url", "https://a.site0.co.uk/doc", "-o", "proof")
    prov("verify", "--proof", "proof")
    assert_verifies(scored)


def test_a_mix_selects_by_expression_after_the_snapshots_own(scored):
    parts = [{"where": "meta.score = 5", "weight": 0}, {"source": "books", "where": "meta.score % 2 = 1"}]
    frozen = cas.snapshot(scored, "v1", policy="raw", where="meta.score > 1", mix={"part": parts})
    assert frozen.withheld == {"license_unknown": 2, "where": 2, "mix": 3}
    assert ask(scored, "SELECT meta.score FROM documents", "v1") == [(3,)]
    with pytest.raises(cas.InputError, match="the `where` of part 1"):
        cas.snapshot(scored, "v2", policy="raw", mix={"part": [{"where": "nope"}]})


def test_a_part_of_weight_0_leaves_out_a_merge_for_any_of_its_parents(store):
    add_rows(store, rows(*({"book": n // 2, "score": n} for n in range(4))))
    cas.run(store, cas.Merge(lambda document: document.metadata["book"], version="1"), jobs=1)
    frozen = cas.snapshot(store, "v1", policy="raw", mix={"part": [{"where": "meta.score = 1", "weight": 0}]})
    assert frozen.withheld == {"mix": 1} and ask(store, "SELECT domain FROM documents", "v1") == [("site2.co.uk",)]


def test_an_erasure_reaches_recorded_expressions(store):
    urls = [f"https://gone.example/{CANARY}", f"https://gone.example/it's-{CANARY}", "https://stays.example/1"]
    add_rows(store, [{"url": url, "text": prose(url)} for url in urls])
    where = "url IN ({})".format(",".join("'" + url.replace("'", "''") + "'" for url in urls))
    cas.snapshot(store, "v1", policy="raw", where=where, mix={"part": [{"where": f"url LIKE '%{urls[0]}%'"}]})
    cas.remove(store, "url", urls[:2], reason="asked", erase=True)
    view = store.view()
    assert view.note(view.ref("snapshot/v1")["where"])["where"] == f"url IN ('[erased]','[erased]','{urls[2]}')"
    assert not traces(store, CANARY)
    assert_verifies(store)


def assert_erased(store):
    assert not traces(store, CANARY, DOOMED)
    assert ask(store, "SELECT meta.note FROM documents") == [("fine",), ("other",)]
    assert not traces(store, CANARY, DOOMED)


def test_an_erasure_deletes_only_the_columns_that_it_outdates(canaried):
    assert traces(type("Cache", (), {"path": canaried.path / "columns"}), CANARY, DOOMED) == {CANARY, DOOMED}
    holding = next(path for path in cached(canaried) if path.name.startswith(canaried.view().roots[0].hex()))
    shutil.copy(holding, holding.with_name("draft-of-a-killed-query"))
    cas.remove(canaried, "url", DOOMED, reason="asked", erase=True)
    assert len(cached(canaried)) == 1
    assert_erased(canaried)


def test_gc_reaches_the_columns(canaried):
    hold = cas.hold(canaried, "url", DOOMED, reason="case").hold
    cas.remove(canaried, "url", DOOMED, reason="asked", erase=True)
    ask(canaried, "FROM documents")
    cas.release(canaried, hold)
    cas.gc(canaried)
    assert_erased(canaried)


@pytest.mark.parametrize("joining", [False, True])
def test_a_pulled_erasure_reaches_the_columns_which_are_never_pushed(canaried, tmp_path, joining):
    cas.push(canaried, tmp_path / "remote")
    other = clone(tmp_path / "remote", tmp_path / "other")
    assert not (tmp_path / "remote" / "columns").exists() and not cached(other)
    ask(other, "FROM documents")
    if joining:
        cas.snapshot(other, "v1", policy="raw")
    cas.remove(canaried, "url", DOOMED, reason="asked", erase=True)
    cas.push(canaried, tmp_path / "remote")
    cas.pull(other)
    assert_erased(other)


def test_a_pushed_erasure_reaches_columns_that_were_built_in_the_remote(canaried, tmp_path):
    cas.push(canaried, tmp_path / "remote")
    remote = cas.Store(tmp_path / "remote")
    ask(remote, "FROM documents")
    cas.remove(canaried, "url", DOOMED, reason="asked", erase=True)
    cas.push(canaried, tmp_path / "remote")
    assert_erased(remote)


def test_an_erasure_that_crashes_anywhere_still_reaches_the_columns(canaried, tmp_path):
    for at in count():
        store = cas.Store(shutil.copytree(canaried.path, tmp_path / f"copy{at}"))
        with crashing(at) as crashed:
            cas.remove(store, "url", DOOMED, reason="asked", erase=True)
        committed = bool(store.view().erased)
        assert ((CANARY,) in ask(store, "SELECT meta.note FROM documents")) != committed
        cas.gc(store) if committed else cas.remove(store, "url", DOOMED, reason="asked", erase=True)
        assert_erased(store)
        if not crashed:
            break
    assert at > 5


def test_a_query_that_an_erasure_overtakes_leaves_nothing(canaried, monkeypatch):
    shutil.rmtree(canaried.path / "columns")

    def erase_then_keep(*arguments):
        if not canaried.view().erased:
            cas.remove(canaried, "url", DOOMED, reason="asked", erase=True)
        column_cache.keep(*arguments)

    monkeypatch.setattr(columns, "keep", erase_then_keep)
    assert run_query(canaried.view(), Members([0, 1]), "FROM documents").num_rows == 2
    assert_erased(canaried)


def test_damaged_columns_are_built_again_and_verify_ignores_them(scored):
    expected, path = ask(scored, "FROM documents"), cached(scored)[0]
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), len(whole) // 20)]
    for damaged in (*flipped, whole[:-30], b""):
        path.write_bytes(damaged)
        assert ask(scored, "FROM documents") == expected
    assert len(path.read_bytes()) == len(whole)
    path.write_bytes(b"junk")
    assert_verifies(scored)


def test_a_strangers_columns_are_not_opened(scored, tmp_path, monkeypatch):
    expected = ask(scored, "FROM documents")
    shutil.copy(*cached(scored))
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "another"))
    with pytest.warns(cas.TrustWarning):
        assert ask(scored, "FROM documents") == expected


def test_a_readers_umask_does_not_keep_others_from_erasing(scored):
    scored.path.chmod(0o770)
    ask(scored, "FROM documents")
    assert [(scored.path / name).stat().st_mode & 0o777 for name in ("columns", "columns/lock")] == [0o770, 0o660]


def test_too_many_metadata_columns_are_refused_only_when_all_are_asked_for(store):
    add_rows(store, rows({f"k{n}": n for n in range(2001)}))
    assert ask(store, "SELECT meta.k2000 FROM documents") == [(2000,)]
    with pytest.raises(cas.InputError, match="name those that you need"):
        ask(store, "FROM documents")


def test_short_commands_load_neither_duckdb_nor_arrow(scored):
    script = (
        "import json, sys; from prov_cli.main import execute\n"
        "for line in json.loads(sys.argv[1]): assert execute(line.split()) == 0\n"
        "assert not {'duckdb', 'pyarrow'} & set(sys.modules)"
    )
    lines = ["ls", "status", "snapshot v1 --policy raw", "query --help", "gc"]
    subprocess.run([sys.executable, "-c", script, json.dumps(lines)], check=True, capture_output=True)
    assert not cached(scored)


@pytest.mark.parametrize(
    "where",
    [
        "host NOT LIKE '%.{site}'",
        "NOT ends_with(host, '.{site}')",
        "NOT regexp_matches(url, '{escaped}')",
        "url <> $$https://{site}/a$$",
    ],
)
def test_an_erased_site_does_not_hide_in_a_pattern(store, where):
    site = f"{CANARY}.example"
    add_rows(store, [{"url": url, "text": prose(url)} for url in (f"https://{site}/a", "https://stays.example/1")])
    cas.snapshot(store, "v1", policy="raw", where=where.format(site=site, escaped=site.replace(".", "\\.")))
    cas.snapshot(store, "v2", policy="raw", where="host LIKE '%stays.example'")
    cas.remove(store, "domain", site, reason="asked", erase=True)
    assert traces(store, CANARY, "%stays.example") == {"%stays.example"}
    assert_verifies(store)


def test_a_missing_object_is_null(store):
    consents = [{"consent": {"by": "form"}}, {"consent": {}}, {"consent": None}, {}]
    add_rows(store, [{"text": prose(n), **each} for n, each in enumerate(consents)])
    assert ask(store, "SELECT count(meta.consent), count(meta.consent.by) FROM documents") == [(2, 1)]


def test_brackets_do_not_pass_over_mixed_types(store):
    add_rows(store, [{"text": prose(each), "word count": each} for each in (9, 1000, "n/a")])
    with pytest.raises(cas.InputError, match="mixed types"):
        ask(store, "SELECT max(meta['word count']) FROM documents")
    assert ask(store, "SELECT max(TRY_CAST(meta['word count'] AS DOUBLE)) FROM documents") == [(1000,)]


def test_an_empty_where_in_a_mix_is_refused(scored):
    with pytest.raises(cas.InputError, match="is empty"):
        cas.snapshot(scored, "v1", policy="raw", mix={"part": [{"name": "all", "where": " "}]})
