"""After any sequence of edits, a dataset delivers what a fresh store does for its final recipe."""

import os
import random
from contextlib import suppress

import pytest
from clones import clone
from recipes import kitchen
from recipes.kitchen import brittle, halves, longer, run, score, shout, tag
from samples import write_jsonl

import cas
from cas.rights.gate import decide

SEEDS = range(*map(int, os.environ.get("PROV_RECIPE_SEEDS", "0 4").split()))
STEPS = [
    *((longer, {"words": words}) for words in (0, 35, 75)),
    *((shout, {"every": every}) for every in (1, 2, 3)),
    *((tag, {"name": name, "below": below}) for name, below in (("a", 4), ("b", 9))),
    *((score, {"scale": scale}) for scale in (1, 2)),
    *((brittle, {"below": below}) for below in (0, 3)),
    *(("quality", {"min_words": words}) for words in (20, 60)),
    halves,
    *["pii", "dedup"] * 3,
]
WHERES = [None] * 5 + ["host <> 'site1.example'", "'a' IN tags", "size > 400"]


def row(n):
    """From 12 on, each is a near copy of an earlier one."""
    return kitchen.row(n) | {"text": kitchen.row(n % 12)["text"] + " More." * (n // 12), "id": str(n)}


class Experiment:
    def __init__(self, folder, seed):
        self.folder, self.chooser, self.serial = folder, random.Random(seed), 0
        self.stores, self.removed = [cas.init(folder / "first")], set()
        self.add(self.stores[0], "main")
        cas.push(self.stores[0], str(folder / "remote"))
        self.stores.append(clone(folder / "remote", folder / "second"))

    def add(self, store, dataset):
        rows = [row(n) for n in range(self.serial, self.serial + self.chooser.randint(2, 7))]
        self.serial += len(rows)
        path = write_jsonl(self.folder / f"{self.serial}.jsonl", rows)
        cas.add(store, path, license="MIT", source=path.stem, dataset=dataset, jobs=1)

    def run(self, store, dataset):
        steps = self.chooser.sample(STEPS, self.chooser.choice((1, 1, 2, 3)))
        try:
            run(store, *steps, dataset=dataset, where=self.chooser.choice(WHERES), again=self.chooser.random() < 0.15)
        except cas.RefusedError as refusal:
            assert "Say which to redo" in str(refusal)

    def without(self, store, dataset):
        if recipe := cas.get_dataset(store, dataset).recipe:
            run(store, without=self.chooser.choice(recipe)["step"], dataset=dataset)

    def revert(self, store, _):
        with suppress(cas.RefusedError):
            cas.revert(store, self.chooser.choice(cas.log(store, 4)).id)

    def branch(self, store, dataset):
        start = self.chooser.choice([dataset, *cas.status(store).snapshots[-1:]])
        cas.create_dataset(store, f"b{self.chooser.getrandbits(20)}", start)

    def snapshot(self, store, dataset):
        kitchen.delivered(store, dataset, policy="raw")

    def remove(self, store, _):
        # By source, which reaches no copy in another source, whatever dedup has found so far.
        source = self.chooser.choice(cas.list_sources(store)).name
        cas.remove(store, "source", source, reason="asked", erase=self.chooser.random() < 0.5)

    def share(self, store, _):
        cas.pull(store, jobs=1)
        cas.push(store)

    def step(self):
        store = self.chooser.choice(self.stores)
        actions = self.add, self.run, self.without, self.revert, self.branch, self.snapshot, self.remove, self.share
        (action,) = self.chooser.choices(actions, (3, 9, 2, 3, 1, 1, 0.5, 3))
        action(store, self.chooser.choice(cas.list_datasets(store)).name)


def outcome(store, dataset):
    table = cas.sql(store, "SELECT * FROM documents WHERE eligible", dataset=dataset).to_pylist()
    labels = sorted(
        (each["url"], each["size"], each["tags"], str(each["language"]), str(each.get("edu"))) for each in table
    )
    return kitchen.delivered(store, dataset), kitchen.delivered(store, dataset, policy="raw"), labels


def afresh(folder, store, dataset):
    view, fresh = store.view(), cas.init(folder)
    taken = decide(view.within(), view.members("intake", dataset)).admitted
    rows = [row(int(entry.record["row"])) for _, entry in view.records(taken)]
    if rows:
        cas.add(fresh, write_jsonl(folder / "all.jsonl", rows), license="MIT", jobs=1)
    for step in cas.get_dataset(store, dataset).recipe:
        given = {} if step["step"] in ("pii", "dedup") else step["parameters"]
        run(fresh, (step["step"], given), where=step["where"], again=True)
    return fresh


@pytest.mark.parametrize("seed", SEEDS)
def test_any_edits_give_what_a_fresh_store_gives(tmp_path, seed):
    experiment = Experiment(tmp_path, seed)
    for _ in range(24):
        experiment.step()
    for number, store in enumerate(experiment.stores):
        for dataset in cas.list_datasets(store):
            if dataset.recipe:
                run(store, dataset=dataset.name)
            fresh = afresh(tmp_path / f"fresh-{number}-{dataset.name}", store, dataset.name)
            assert outcome(store, dataset.name) == outcome(fresh, "main")
        assert cas.verify(store, jobs=1).problems == []
