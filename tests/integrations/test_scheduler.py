import os
import pickle
import shutil
import stat
from pathlib import Path

import pytest
from samples import page, robots, texts, write_jsonl, write_warc

import cas
from cas.integrations import scheduler


@pytest.fixture
def inputs(store):
    Path("in").mkdir()
    for name in "abcde":
        write_jsonl(f"in/{name}.jsonl", texts(20, name))
    write_warc("in/0.warc.gz", [page("https://x.example/open"), page("https://x.example/shut")])
    write_warc("in/z.warc.gz", [robots("https://x.example", "User-agent: *\nDisallow: /shut\n")])
    return "in"


@pytest.fixture
def spooled(prov, inputs):
    for task in range(3):
        prov("work", inputs, "--spool", "spool", "--task", task, "--of", 3, "-j", 1)
    return Path("spool")


def record_ids(store):
    view = store.view()
    return list(view.ids(view.dataset("main")))


def segment_of(task):
    return max((path for path in task.iterdir() if len(path.name) == 24), key=lambda path: path.stat().st_size)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(("of", "options"), [(1, []), (3, ["--in-place"]), (11, [])])
def test_tasks_give_what_add_gives_in_one_commit(prov, store, inputs, tmp_path, of, options):
    twin = cas.Store(shutil.copytree(store.path, tmp_path / "twin"))
    expected = cas.add(twin, inputs, license="MIT", in_place=bool(options), jobs=1)
    worked = [
        prov("work", inputs, "--spool", "spool", "--task", task, "--of", of, *options) for task in reversed(range(of))
    ]
    assert (sum(each["files"] for each in worked), sum(each["records"] for each in worked)) == (7, 103)
    added = prov("sign-in", "spool", "--license", "MIT")
    assert (added["added"], added["eligible"], added["withheld"]) == (103, expected.eligible, expected.withheld)
    assert added["withheld"]["robots_denied"] == 1
    assert record_ids(store) == record_ids(twin)
    assert len(store.view().commits) == 2
    assert prov("verify")["ok"]
    assert not Path("spool").exists()


def test_a_task_needs_only_the_secret(prov, store, inputs, tmp_path, monkeypatch):
    paths, secret = Path(inputs).resolve(), shutil.copy(store.path / "secret", tmp_path)
    with monkeypatch.context() as node:
        node.chdir(tmp_path)
        node.setenv("PROV_HOME", str(tmp_path / "no-keys"))
        node.setenv("SLURM_ARRAY_TASK_ID", "7")
        assert prov("work", paths, "--spool", "spool", "--secret", secret)["task"] == 0
    assert prov("sign-in", tmp_path / "spool")["added"] == 103


def test_results_are_private_and_only_they_are_deleted(prov, inputs):
    Path("spool").mkdir(0o755)
    Path("spool/notes.txt").write_text("mine")
    Path("spool/draft-0-abcd_123").mkdir()  # as a killed task leaves it
    prov("work", inputs, "--spool", "spool")
    assert stat.S_IMODE(Path("spool/task-0").stat().st_mode) == 0o700
    prov("sign-in", "spool")
    assert os.listdir("spool") == ["notes.txt"]


def test_a_requeued_task_keeps_its_result(prov, inputs, spooled):
    before = sorted(spooled.rglob("*"))
    assert prov("work", inputs, "--spool", spooled, "--task", 1, "--of", 3)["already_done"]
    assert sorted(spooled.rglob("*")) == before
    assert (
        "other files or options" in prov("work", inputs, "--spool", spooled, "--task", 1, "--of", 4, status=1)["error"]
    )


def test_of_two_runs_of_a_task_one_result_stands(store, inputs):
    rivals = []

    def overtake(*_):
        if not rivals:
            rivals.append(cas.work(store, inputs, "spool", jobs=1))

    assert cas.work(store, inputs, "spool", jobs=1, progress=overtake).already_done
    assert not rivals[0].already_done
    assert os.listdir("spool") == ["task-0"]
    assert cas.sign_in(store, "spool").added == 103


def test_a_failed_task_publishes_nothing_unless_it_keeps_going(prov, inputs):
    with open("in/c.jsonl", "a") as file:
        file.write("{broken\n")
    assert "c.jsonl" in prov("work", inputs, "--spool", "spool", status=2)["error"]
    assert os.listdir("spool") == []
    assert prov("work", inputs, "--spool", "spool", "--keep-going")["failed"] == 1
    assert [Path(each["file"]).name for each in prov("sign-in", "spool")["damaged"]] == ["c.jsonl"]


def test_tables_that_were_passed_over_are_reported(prov, inputs):
    write_jsonl("in/pages.jsonl", [{"url": "https://x.example/open"}])
    prov("work", inputs, "--spool", "spool")
    assert [Path(name).name for name in prov("sign-in", "spool")["passed_over"]] == ["pages.jsonl"]


def test_missing_tasks_are_named(prov, inputs):
    for task in (1, 5):
        prov("work", inputs, "--spool", "spool", "--task", task, "--of", 6)
    refusal = prov("sign-in", "spool", status=1)
    assert refusal["missing"] == [0, 2, 3, 4]
    assert "run 0,2-4 again" in refusal["error"]


def test_tasks_that_saw_different_files_are_refused(prov, inputs):
    prov("work", inputs, "--spool", "spool", "--task", 0, "--of", 2)
    write_jsonl("in/late.jsonl", texts(1))
    prov("work", inputs, "--spool", "spool", "--task", 1, "--of", 2)
    assert "different files" in prov("sign-in", "spool", status=1)["error"]


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


DAMAGE = {
    "body": lambda task: flip(segment_of(task), 40),
    "keys": lambda task: flip(segment_of(task).with_suffix(".keys"), 3),
    "manifest": lambda task: flip(task / "manifest", -1),
    "lost segment": lambda task: segment_of(task).unlink(),
    "lost manifest": lambda task: (task / "manifest").unlink(),
    "other segment": lambda task: shutil.copy(segment_of(task.with_name("task-0")), segment_of(task)),
    "other task": lambda task: shutil.copytree(task.with_name("task-0"), task, dirs_exist_ok=True),
    "pickle": lambda task: (task / "manifest").write_bytes(pickle.dumps(MakesFolder())),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_commits_nothing_and_names_the_task_to_redo(prov, store, inputs, spooled, damage):
    DAMAGE[damage](spooled / "task-1")
    assert "task-1, and run that task again" in prov("sign-in", spooled, "-j", 1, status=1)["error"]
    assert len(store.view().commits) == 1
    assert not Path("unpickled").exists()
    shutil.rmtree(spooled / "task-1")
    prov("work", inputs, "--spool", spooled, "--task", 1, "--of", 3)
    assert prov("sign-in", spooled, "-j", 1)["added"] == 103


def test_a_wrong_body_under_a_right_checksum_is_found(prov, inputs, monkeypatch):
    from cas.store.segment import SegmentWriter

    close = SegmentWriter._close_block

    def faulty(writer):
        writer._waiting = [body.upper() for body in writer._waiting]
        close(writer)

    monkeypatch.setattr(SegmentWriter, "_close_block", faulty)
    prov("work", inputs, "--spool", "spool")
    assert "does not match its digest" in prov("sign-in", "spool", status=1)["error"]


def test_a_spool_of_another_store_or_version_is_refused(prov, spooled, tmp_path, monkeypatch):
    with pytest.raises(cas.DamagedError, match="another store"):
        cas.sign_in(cas.init(tmp_path / "other"), spooled)
    monkeypatch.setattr(scheduler, "version", lambda _: "99")
    assert "with that version" in prov("sign-in", spooled, status=1)["error"]


def test_a_known_crawl_cannot_be_taken_for_licensed_text(prov, inputs):
    prov("add", "in/0.warc.gz", "--source", "news")
    prov("work", "in/a.jsonl", "--spool", "spool", "--source", "news")
    assert "--kind crawl" in prov("sign-in", "spool", "--license", "MIT", status=1)["error"]


def test_signing_in_again_after_a_crash_adds_nothing(prov, spooled):
    shutil.copytree(spooled, "left-behind")
    prov("sign-in", spooled)
    again = prov("sign-in", "left-behind")
    assert (again["added"], again["skipped"]) == (0, 103)


def test_what_was_erased_while_the_tasks_ran_stays_out(prov, spooled):
    prov("remove", "--domain", "site0.example", "--reason", "asked", "--erase", "--yes")
    added = prov("sign-in", spooled)
    assert (added["added"], added["withheld"]["removed"]) == (88, 15)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["work", "in", "--spool", "s", "--task", 3, "--of", 3], "count from 0"),
        (["work", "in", "--spool", "s", "--task", 0, "--of", 0], "count from 0"),
        (["work", "in", "--spool", "s", "--task", 0], "go together"),
        (["work", "-", "--spool", "s"], "save it as a file"),
        (["work", "in", "--spool", "s", "--secret", "in/a.jsonl"], "not a store's secret"),
        (["work", "in", "--spool", "s", "--vantage", "here"], "NETWORK:COUNTRY"),
        (["work", "in", "--spool", "s", "--field", "parents=id"], "import-step"),
        (["sign-in", "nowhere"], "no finished task"),
    ],
)
def test_wrong_usage(prov, inputs, arguments, words):
    assert words in prov(*arguments, status=2)["error"]
