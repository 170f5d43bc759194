"""The store's own key signs a history with one value wrong. Each command works, or fails with a ProvError."""

import io
import json
import os
import random
import resource
import shlex
import shutil
import sys
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
from faults.rewriting import MISSING, History, Slot, at, changed
from faults.rig import SEED, Child, count
from formats import make_store
from formats.declared import stored_fields
from formats.make_store import SITE

import cas
from cas.core.commits import CommitContent
from cas.core.records import SourceOrigin, StepOrigin, WholeRecord
from cas.core.schema import MisfitError, check
from cas.store.folder import Folder
from cas.store.segment import Segment
from prov_cli.main import execute

PARTS = count(1, 6)
WRONG = [{"a": [1.5]}]  # fits no field
# Those that write come last, since each sees what the earlier ones did.
COMMANDS = f"""
status; status --dataset trial; log; log {SITE}/open; log --run planned; log --run megatron-2; ls --all --json; ls trial
show {{fetch}}; show {{derive}}; show {{drop}}; show {{import}}; show {{merged}}; cat {{derive}}; cat {{import}}
show v1; show trial; show mixed; show {{run}}; show {{remove}}; dataset list; dataset show tables; diff v1 trial
query "FROM documents" --dataset trial; find --domain site0.example; find --domain site1.example; find --url {SITE}/open
check v1; check trial; source show archive; source list; grant show press; rules --all; hold; purpose; crawlers
case {{rule}}; case {{rule}} --reply reply.txt; case {{erasing}}; receipt {{rule}}; receipt {{erasing}}
review --list; key list; read planned
blame {{tokens}}; blame --run planned --step 2; blame --run planned --step 3; blame --run megatron-2 --step 3
report summary v1 trial; report eu --model example-1b --draft; report checklist --run planned
report datasheet mixed --draft
report datasheet --model example-1b --published 1; report datasheet --model example-1b --changes; events -o events
prove v1 --url {SITE}/open -o proof; checkpoint -o checkpoint; verify -j1; clone {{store}} copy -j1
export trial -o out --format parquet -j1; export plain -o tokens --refresh -j1; pin plain --run planned --step 3
plan plain --run next --resume planned 2 -j1; snapshot new --dataset trial -j1; revert {{review}}; revert {{add}}
add {{work}}/table.jsonl --source table --dataset tables -j1; recheck {{work}}/later.warc -j1; restore {{rule}}
run --without dedup --dataset trial -j1; remove --domain orchard.example --reason asked --erase --yes; gc
"""


def run(words):
    if words[0] == "read":
        return len(list(cas.RunReader(cas.Store(), words[1]))) < 0
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(io.StringIO()):
        return execute(words)


def types_of(history):
    """The types that readers hold each object and note to."""
    view, done = history.view, set()
    while waiting := view.folder.expected.keys() - done:
        for identity in waiting & history.held.keys():
            view.note(identity) if history.held[identity][0] == "blobs" else view.object(identity)
        done |= waiting
    return {view.last_copy(identity): types for identity, types in view.folder.expected.items()}


class World:
    def __init__(self, folder):
        self.folder, self.work = folder, folder / "work"
        self.work.mkdir()
        os.chdir(self.work)
        store = cas.init(name="maintainer")
        for part in make_store.STORY:
            part(store)
        make_store.take_out(store)
        self.history = history = History(store.path)
        log, rules = list(cas.log(store))[::-1], cas.list_rules(store)
        names = {each.operation: each.id for each in reversed(log)}
        for each in list(cas.ls(store, all=True))[::-1]:
            if each.url != f"{SITE}/robots.txt" and "removed" not in each.reasons:
                names["merged" if len(each.parents) > 1 else each.kind] = each.id
        names |= {
            "rule": rules[0]["rule"],
            "erasing": rules[-1]["rule"],
            "work": self.work,
            "store": folder / "trial/.prov",
        }
        names |= {"tokens": "tokens/train-00000-of-00001.bin", "add": [e.id for e in log if e.operation == "add"][-1]}
        self.commands = COMMANDS.format(**names).strip().replace("\n", "; ").split("; ")
        self.slots = history.slots(stored_fields())
        self.types = types_of(history)
        self._trace()

    def stage(self, slot, value):
        trial = self.folder / "trial"
        shutil.rmtree(trial, ignore_errors=True)
        shutil.copytree(self.work / "tokens", trial / "tokens")
        os.chdir(trial)
        return self.history.rewrite(trial / ".prov", slot, value)

    def _trace(self):
        """Note what each command reads of a sound store."""
        self.reads, self.untyped = {each: set() for each in self.commands}, set()
        self.stage(Slot("", b"", ()), None)
        cas.status(cas.Store())
        required, commit, entries, find = Folder.require_expected, Folder.commit, Segment._group_entries, Segment.find

        def require_expected(folder, identity, value, name, links):
            self.reads[command].add(self.history.view.last_copy(identity))
            if identity not in folder.expected and not (links and links.thorough):
                self.untyped.add((identity, command))
            required(folder, identity, value, name, links)

        def noting(found):
            self.reads[command].update(each.id for each in found if each)
            return found

        with (
            patch.object(Folder, "require_expected", require_expected),
            patch.object(Folder, "commit", lambda *given: noting([commit(*given)])[0]),
            patch.object(Segment, "find", lambda *given: noting([find(*given)])[0]),
            patch.object(Segment, "_group_entries", lambda *given: iter(noting(list(entries(*given))))),
        ):
            failed = []
            for command in self.commands:
                failed += [command] * run(shlex.split(command))
        assert all(each.startswith("check") for each in failed), "; ".join(failed)

    def fits(self, slot, value):
        """Whether the change passes the types alone, which readers check."""
        folder, before = self.history.held[slot.identity]
        own = {"commits": [CommitContent], "records": [WholeRecord]}.get(folder) or self.types.get(slot.identity)
        own = own or [SourceOrigin if "source" in before else StepOrigin if "step" in before else dict]
        try:
            return all(check(changed(before, slot.path, value), declared) for declared in own)
        except MisfitError:
            return False

    def wrong_values(self, slot):
        _, whole = self.history.held[slot.identity]
        old, view = at(whole, slot.path), self.history.view
        own_names = [name.partition("/")[2] for name, ref in view.refs.items() if ref.object == slot.identity]
        match old:
            case bool() | None:
                others = []
            case int() | float():
                others = [type(old)(each) for each in (-1, 0, old + 1, 2**62)]
            case str():
                others = ["", "none-such", *own_names[:1]]  # the last makes a cycle
            case bytes() if len(old) == 32:
                others = [bytes(32), view.refs["settings/crawlers"].object]
            case bytes():
                others = [b"", b"\xff" * len(old)]
            case _:
                others = [type(old)(), *([old * 2] if isinstance(old, list) else ())]
        return [MISSING, WRONG, *(each for each in others if each != old)]

    def outcomes(self, slot, value, commands):
        """Each command's status, or its traceback."""

        def child():
            resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
            size = int(Path("/proc/self/statm").read_text().split()[0]) * 4096 if sys.platform == "linux" else None
            if size:
                resource.setrlimit(resource.RLIMIT_AS, (size + (3 << 30),) * 2)
            moved = self.stage(slot, value)
            for command in commands:
                try:
                    status = run(shlex.split(moved(command)))
                except cas.ProvError:
                    status = 1
                except Exception as error:
                    places = [
                        each
                        for each in traceback.extract_tb(error.__traceback__)
                        if "/cas/" in each[0] or "cli/" in each[0]
                    ]
                    status = (
                        f"{error!r:.100} at {' < '.join(f'{Path(each[0]).name}:{each[1]}' for each in places[:-4:-1])}"
                    )
                print(json.dumps(status), flush=True)

        ended = Child(child).wait()
        found = list(map(json.loads, ended.out.splitlines()))
        return dict(zip(commands, [*found, f"ended with {ended.status}: {ended.err[-300:]}"], strict=False))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("malformed")
    with pytest.MonkeyPatch.context() as setting:
        setting.setenv("PROV_HOME", str(folder / "home"))
        setting.delenv("PROV_DIR", raising=False)
        setting.chdir(folder)
        return World(folder)


@pytest.fixture
def world(built, monkeypatch):
    monkeypatch.setenv("PROV_HOME", str(built.folder / "home"))
    monkeypatch.chdir(built.folder)
    return built


def test_a_history_that_is_signed_anew_verifies(world):
    slot = next(each for each in world.slots if each.label == "fetch.status_line")
    assert world.outcomes(slot, "200 Fine", ["verify -j1", "log"]) == {"verify -j1": 0, "log": 0}


def test_no_command_reads_an_object_or_note_of_no_known_type(world):
    """Origins and steps are checked as the index takes in the records and findings that name them."""
    untyped = [(world.history.held.get(identity), command) for identity, command in world.untyped]
    untyped = [(held, command) for held, command in untyped if held and command.split()[0] not in ("verify", "clone")]
    assert [(command, *held[1]) for held, command in untyped if not held[1].keys() & {"source", "step"}] == []


def test_each_field_that_is_stored_has_a_type(world):
    free = (".parameters.", ".arguments.", ".settings.", ".details.", "note.mix.", ".damaged", ".hosts")
    loose = [
        each.label for each in world.slots if world.fits(each, WRONG) and not any(n in each.label + "." for n in free)
    ]
    assert len(world.slots) > 400 and not loose, " ".join(loose)


@pytest.mark.parametrize("part", range(PARTS))
def test_a_wrong_value_gives_a_clear_error(world, part):
    """Most cases are spent on values that have the right type, since the others all stop at one place."""
    chooser, outcomes, faults = random.Random(SEED), Counter(), []
    cases = [(slot, value) for slot in world.slots for value in world.wrong_values(slot)]
    chooser.shuffle(cases)
    typed, others = ([case for case in cases if world.fits(*case) is fitting] for fitting in (True, False))
    chosen = typed[part::PARTS][: count(10, None)] + others[part::PARTS][: count(6, 50)]
    for slot, value in chosen:
        meeting = [each for each in world.commands if slot.identity in world.reads[each]]
        some = chooser.sample(meeting, min(len(meeting), count(4, 6)))
        for command, status in world.outcomes(slot, value, [each for each in meeting if each in some]).items():
            outcomes[status in (1, 2)] += 1
            if status not in (0, 1, 2):
                faults.append(
                    f"{slot.label} = {'missing' if value is MISSING else repr(value)[:40]}: {command[:30]}: {status}"
                )
    print(f"\nmalformed values: {len(chosen)} stores; {outcomes[True]} of {outcomes.total()} commands refused")
    assert not faults, "\n".join(faults)
    assert outcomes[True] and outcomes[False]


@pytest.mark.parametrize("label", ["tombstone.records", "fetch.url", "commit.note.message", "import.origin.source"])
def test_verify_clone_and_pull_refuse_a_wrong_type(world, label):
    slot = next(each for each in world.slots if each.label == label)
    world.stage(slot, WRONG)
    assert "malformed" in cas.verify(cas.Store(), jobs=1).problems[0].message
    with pytest.raises(cas.DamagedError, match="malformed"):
        cas.clone(".prov", "copy", accept_head=True, jobs=1)
    head, first = Path(".prov/HEAD").read_text(), world.history.view.commits[0].hex()
    Path(".prov/HEAD").write_text(first + "\n")
    copy = cas.Store(cas.clone(".prov", "copy", accept_head=True, jobs=1).store)
    Path(".prov/HEAD").write_text(head)
    with pytest.raises(cas.DamagedError, match="malformed"):
        cas.pull(copy, jobs=1)
    assert cas.status(copy).head == first


def test_scores_with_no_chunk_or_with_one_twice(world):
    slot = next(each for each in world.slots if each.label.endswith("results.*.scores.columns.*"))
    chunks, query = at(world.history.held[slot.identity][1], slot.path), 'query "FROM documents" --dataset trial'
    assert [world.outcomes(slot, value, [query])[query] for value in ([], chunks * 2)] == [0, 1]


@pytest.mark.parametrize(
    ("label", "value", "command"),
    [
        ("fetch.body", MISSING, "remove"),
        ("published.sections.*.blocks.*.*.*.documents", 2**62, "report datasheet --model"),
        ("snapshot.tallies.withheld.mix", 2**62, "report datasheet mixed"),
        ("results.*.scores.columns.*.*.set", [], "query"),
        ("plan.tokenizer.eos_id", 2**62, "read"),
        ("plan.tokenizer.eos_id", 2**16, "read"),
    ],
    ids=range(6),
)
def test_a_value_of_the_right_type_that_cannot_be_true(world, label, value, command):
    slot = next(each for each in world.slots if each.label.endswith(label))
    statuses = world.outcomes(slot, value, [each for each in world.commands if each.startswith(command)]).values()
    assert statuses and set(statuses) <= {0, 1}
