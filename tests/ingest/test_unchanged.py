"""An add that recalls what it has parsed gives what one gives that parses everything."""

import contextlib
import gzip
import json
import os
import random
import shutil
from dataclasses import asdict
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from samples import page, prose, robots, texts, write_jsonl, write_warc

import cas
from cas.ingest import unchanged
from cas.ingest.readers.splits import Sizes
from cas.rights.detect import signals

SMALL = Sizes(split=4000, batch=5)
SITE = "https://site1.example"


def write(name, rows):
    lines = [(json.dumps(row) + "\n").encode() for row in rows]
    if name.endswith(".gz") and "warc" not in name:
        Path(name).write_bytes(b"".join(gzip.compress(line, mtime=0) for line in lines))
    elif name.endswith(".jsonl"):
        Path(name).write_bytes(b"".join(lines))
    elif name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), name, row_group_size=4)
    elif "warc" in name:
        write_warc(name, [page(row["url"], row["text"]) for row in rows])
    else:
        Path(name).mkdir(exist_ok=True)
        for number, row in enumerate(rows):
            Path(name, f"{number:03}.txt").write_text(row["text"])
    return name


NAMES = ("rows.jsonl", "rows.jsonl.gz", "rows.parquet", "pages.warc.gz", "files")


@pytest.fixture
def parsed(monkeypatch):
    """The tasks that were parsed."""
    tasks, run = [], unchanged.run_task
    monkeypatch.setattr(unchanged, "run_task", lambda *arguments: tasks.append(arguments[-1]) or run(*arguments))
    return tasks


def add(store, name, **options):
    return cas.add(store, name, **{"sizes": SMALL, "jobs": 1, "source": "s"} | options)


@pytest.mark.parametrize("name", NAMES)
def test_an_unchanged_input_is_not_parsed_again(store, parsed, name):
    first = add(store, write(name, texts(30)), jobs=2)
    os.utime(name)
    again = add(store, name, dataset="other", license="CC0-1.0")
    assert (parsed, again.added, again.skipped, len(list(cas.ls(store, dataset="other")))) == ([], 0, first.added, 30)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.jsonl.gz", "files"])
def test_a_grown_input_is_parsed_from_where_it_ended(store, parsed, name):
    add(store, write(name, texts(60)))
    whole = len(parsed)
    assert add(store, write(name, texts(62))).added == 2
    assert len(parsed) - whole <= 2 < whole / 4


def test_a_line_that_was_cut_short_is_read_again(store):
    whole = write_jsonl("rows.jsonl", [*texts(12), {"text": prose("long", 2400)}]).read_bytes()
    Path("rows.jsonl").write_bytes(whole[:-100])
    assert add(store, "rows.jsonl", keep_going=True).failed == 1
    Path("rows.jsonl").write_bytes(whole)
    assert add(store, "rows.jsonl", keep_going=True).added == 1


@pytest.mark.parametrize("name", ["rows.jsonl", "files/007.txt"])
def test_a_change_that_keeps_size_and_time_is_seen(store, name):
    add(store, top := write(name.partition("/")[0], texts(30)))
    before = os.stat(name)
    Path(name).write_text(Path(name).read_text().replace(" the ", " thy ", 1))
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert add(store, top).replaced == 1


@pytest.mark.parametrize("name", ["rows.jsonl", "files/000.txt"])
def test_a_write_between_digest_and_parsing_leaves_no_memo(store, monkeypatch, name):
    top, run = write(name.partition("/")[0], texts(30)), unchanged.run_task
    original = Path(name).read_text()

    def write_and_run(*arguments):
        Path(name).write_text(original.replace(" the ", " thy ", 1))
        return run(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(unchanged, "run_task", write_and_run)
        add(store, top)
    Path(name).write_text(original)
    assert add(store, top).added == 1


def test_a_memo_is_unreadable_and_a_damaged_one_is_made_again(store, parsed):
    add(store, write_jsonl("secret-name.jsonl", [row | {"url": "nohost"} for row in texts(30)]))
    (memo,) = (store.path / "memos").iterdir()
    assert not any(word in memo.read_bytes() for word in (b"secret-name", b"nohost"))
    for damage in (lambda data: data[:-1], lambda data: data[:9], lambda data: data[:50] + data[50:][::-1]):
        memo.write_bytes(damage(memo.read_bytes()))
        for is_parsed in (True, False):
            parsed.clear()
            assert (add(store, "secret-name.jsonl").skipped, bool(parsed)) == (30, is_parsed)
    assert cas.verify(store).ok


def test_a_newer_detector_reads_again(store, parsed, monkeypatch):
    add(store, write("pages.warc.gz", texts(30)))
    parsed.clear()
    monkeypatch.setattr(signals, "VERSION", "99")
    assert (add(store, "pages.warc.gz").skipped, bool(parsed)) == (30, True)


def outcome(store, name, options):
    """All that an add reports and leaves."""
    try:
        said = asdict(add(store, name, **options))
    except cas.ProvError as error:
        return str(error)
    view = store.view()
    sets = {(group, each): view.members(group, each) for group, names in view.groups.items() for each in names}
    salted = ("source/", "place/", "dataset/")
    refs = [ref if ref.startswith(salted) else held.object for ref, held in view.refs.items()]
    places = [view.segment(number).places.partition(b",")[2] for number in range(len(view.roots))]
    note = view.note(view.folder.commit(view.head).content["note"])
    datasets = {each: view.dataset(each) for each in view.datasets()}
    return said | {"commit": len(view.commits)}, view.roots, sets, refs, places, note, datasets


class History:
    """Whatever may happen between two adds."""

    def __init__(self, store, seed, monkeypatch):
        self.store, self.chooser, self.monkeypatch = store, random.Random(seed), monkeypatch
        self.name, self.options = NAMES[seed % len(NAMES)], {"in_place": seed % 4 == 3}
        self.rows = [row | {"who": f"user{n % 5}"} for n, row in enumerate(texts(24))]
        if seed % 3 == 1:
            self.rows = [{key: row[key] for key in row if key != "id"} for row in self.rows]
        write(self.name, self.rows)

    def some_record(self):
        return self.chooser.choice([each.id for each in cas.ls(self.store)] or ["0000"])

    def nothing(self):
        pass

    def grow(self):
        for _ in range(self.chooser.randrange(1, 9)):
            (row,) = texts(1, f"more{len(self.rows)}-")
            self.rows.append({key: row.get(key, "user1") for key in self.rows[0]})
        write(self.name, self.rows)

    def correct(self):
        self.chooser.choice(self.rows)["text"] = prose(self.chooser.random())
        write(self.name, self.rows)

    def repeat_a_row(self):
        self.rows.append(self.chooser.choice(self.rows))
        write(self.name, self.rows)

    def move(self):
        other = self.name.removeprefix("moved-") if self.name.startswith("moved-") else f"moved-{self.name}"
        self.name = str(Path(self.name).rename(other))

    def other_options(self):
        choices = {
            "source": ["s", "t", None],
            "kind": [None, "crawl", "other"],
            "license": [None, "CC0-1.0", "MIT"],
            "dataset": ["main", "side"],
            "fields": [None, {"subject": "who"}, {"id": ""}, {"url": ""}],
            "vantage": [None, "home:DE"],
            "agent": [None, "GPTBot"],
        } | dict.fromkeys(("in_place", "assume_allowed", "replace_rows", "replace_license"), (False, True))
        key = self.chooser.choice(sorted(choices))
        self.options[key] = self.chooser.choice(choices[key])

    def remove(self):
        cas.remove(self.store, "record", self.some_record(), reason="asked")

    def erase(self):
        cas.remove(self.store, "record", self.some_record(), reason="asked", erase=True)

    def erase_a_domain(self):
        cas.remove(self.store, "domain", f"site{self.chooser.randrange(7)}.example", reason="asked", erase=True)

    def restore(self):
        for rule in cas.list_rules(self.store)[-1:]:
            cas.restore(self.store, rule["rule"])

    def revert(self):
        for commit in [each for each in cas.log(self.store) if each.operation == "add"][:1]:
            cas.revert(self.store, commit.id)

    def delete_a_branch(self):
        self.options["dataset"] = "side"
        add(self.store, self.name, **self.options)
        cas.delete_dataset(self.store, "side")

    def refuse_robots(self):
        add(self.store, write_warc("robots.warc", [robots(SITE, "User-agent: *\nDisallow: /")]))

    def newer_detector(self):
        self.monkeypatch.setattr(signals, "VERSION", str(int(signals.VERSION) + 1))

    def clone(self):
        cas.clone(self.store.path, folder := f"clone{self.chooser.random()}")
        old, self.store = self.store, cas.Store(folder)
        if (old.path / "memos").exists():
            shutil.copytree(old.path / "memos", self.store.path / "memos")

    def step(self):
        events = [self.nothing, self.grow, self.grow, self.other_options, self.other_options, self.other_options]
        events += [self.correct, self.repeat_a_row, self.move, self.remove, self.erase, self.erase_a_domain]
        events += [self.restore, self.revert, self.delete_a_branch, self.refuse_robots, self.newer_detector, self.clone]
        with contextlib.suppress(cas.ProvError):
            self.chooser.choice(events)()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROV_TEST_SEEDS", 10))))
def test_recalling_gives_what_parsing_gives(store, seed, monkeypatch):
    history = History(store, seed, monkeypatch)
    add(store, history.name, **history.options)
    for turn in range(8):
        history.step()
        twin = cas.Store(shutil.copytree(history.store.path, f"twin{turn}", ignore=shutil.ignore_patterns("memos")))
        cas.allow_in_place(twin)
        with monkeypatch.context() as patch:
            patch.setattr("cas.ingest.add.Memos", lambda *_: None)
            slow = outcome(twin, history.name, history.options)
        assert outcome(history.store, history.name, history.options) == slow
