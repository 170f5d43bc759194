"""Random operations on two clones with two datasets each, and what must hold after every one."""

import json
import random
import re
import shutil
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3
from model.corpus import FRAGILE, HOSTS, JUNK, SENSITIVE, SOURCES, STEPS, new_doc, paragraphs
from model.facts import Facts, Rule
from samples import robots, write_jsonl, write_warc

import cas
from cas.core.sets import Members
from cas.rights.gate import decide
from cas.rights.policy import Policy
from cas.rights.stand_ins import membership
from cas.store import graph

DATASETS = ("main", "side")
WEIGHTS = {
    "add": 10,
    "add_again": 3,
    "run": 26,
    "without": 3,
    "revert": 3,
    "review": 3,
    "recheck": 1,
    "expire": 2,
    "remove": 12,
    "restore": 5,
    "hold": 2,
    "release": 2,
    "gc": 3,
    "push": 7,
    "pull": 8,
}


@dataclass
class Clone:
    store: cas.Store
    facts: Facts
    checked: bytes = b""  # the head at which everything last held


class Machine:
    def __init__(self, folder, seed):
        self.folder, self.chooser, self.serial = Path(folder), random.Random(seed), 0
        self.docs, self.history, self.done = {}, [], Counter()
        (self.folder / "contract").write_text("The lessor allows training.")
        first = Clone(cas.init(self.folder / "first"), Facts())
        self.lease(first, expired=False)
        for source in SOURCES:
            cas.register_source(first.store, {"name": source, "kind": "other", "personal_data": ["posts"]})
        for dataset in DATASETS:
            self.add(first, dataset)
        cas.push(first.store, str(self.folder / "remote"))
        self.remote = deepcopy(first.facts)
        self.clones = [first, self.fresh_clone()]

    def name(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def fresh_clone(self):
        cloned = cas.clone(str(self.folder / "remote"), self.folder / self.name("clone"), jobs=1)
        return Clone(cas.Store(cloned.store), deepcopy(self.remote))

    def step(self):
        (operation,) = self.chooser.choices(list(WEIGHTS), list(WEIGHTS.values()))
        number, dataset = self.chooser.randrange(2), self.chooser.choices(DATASETS, (3, 1))[0]
        self.history.append([operation, number, dataset])
        self.must_erase = self.scanned = None
        getattr(self, operation)(self.clones[number], dataset)
        self.done[operation] += 1
        clone = self.clones[number]
        self.adopt_erasures(clone)
        if self.scanned or clone.checked != clone.store.folder.head():
            self.check(clone)
            self.done["(changed the store)"] += 1
            clone.checked = clone.store.folder.head()

    def note(self, *details):
        self.history[-1:] = [[*each, *details] for each in self.history[-1:]]

    # Operations

    def add(self, clone, dataset, again=()):
        source, docs = again[0].source if again else self.chooser.choice(SOURCES), list(again)
        for _ in range(1 if again else self.chooser.randint(2, 4)):
            docs.append(new_doc(self.chooser, len(self.docs), source, list(self.docs.values())))
            self.docs[docs[-1].id] = docs[-1]
        name, facts = self.name("rows"), clone.facts
        self.note([doc.id for doc in docs])
        terms = {"grant": "lease"} if source == "leased" else {"license": "CC-BY-4.0"}
        path = write_jsonl(self.folder / f"{name}.jsonl", [doc.row() for doc in docs])
        options = {"fields": {"subject": "user"}, "assume_allowed": True, "dataset": dataset, "jobs": 1}
        cas.add(clone.store, path, source=source, **terms, **options)
        facts.meet_arrivals(docs)
        # An erased document may stay out while any rule withholds it, even one that does not erase.
        kept_out = {doc for doc, _ in facts.erased if facts.removed(doc)} - self.live(clone)
        for doc in docs:
            adds = {add for each, add, _ in facts.added if each == doc and (doc, add) not in facts.erased}
            if adds or not (facts.doomed(doc) or doc in kept_out):  # a hold may be keeping one that is doomed
                facts.added |= {(doc, add, dataset) for add in adds or [name]}

    def add_again(self, clone, dataset):
        source = self.chooser.choice(SOURCES)
        earlier = [doc for doc in self.docs.values() if doc.source == source]
        self.add(clone, dataset, self.chooser.sample(earlier, min(len(earlier), 3)))

    def run(self, clone, dataset):
        (name,) = self.chooser.choices(list(STEPS), (2, 2, 1, 3, 1, 1, 3, 3))
        again = self.chooser.random() < 0.4
        self.note(name, again)
        if self.changed(cas.run, clone.store, [STEPS[name]], again=again, dataset=dataset, jobs=1):
            clone.facts.steps.add((name, dataset))
            self.scanned = dataset if name == "pii" else None

    def changed(self, call, *arguments, **options):
        """A merge cannot be replayed, and a later run stands in the way of a revert."""
        try:
            call(*arguments, **options)
        except cas.RefusedError as refusal:
            assert re.search("cannot be replayed|cannot be reverted, since|already", str(refusal))
            self.note("refused")
            return False
        return True

    def without(self, clone, dataset):
        if recipe := cas.get_dataset(clone.store, dataset).recipe:
            self.note(name := self.chooser.choice(recipe)["step"])
            self.changed(cas.run, clone.store, without=name, dataset=dataset, jobs=1)

    def revert(self, clone, _):
        if runs := [each.id for each in cas.log(clone.store) if each.operation in ("run", "revert")][:2]:
            self.changed(cas.revert, clone.store, self.chooser.choice(runs))

    def review(self, clone, dataset):
        for item in cas.review_queue(clone.store, "sensitive", dataset=dataset).items[:1]:
            view, decision = clone.store.view(), self.chooser.choice(("approve", "approve", "reject"))
            docs = self.sources_of(view, view.resolve(item.id))
            self.note(decision, sorted(doc.id for doc in docs))
            cas.review(clone.store, decision, records=item.id, kind="sensitive")
            (clone.facts.approved if decision == "approve" else clone.facts.rejected).update(docs)

    def recheck(self, clone, _):
        host = self.chooser.choice(HOSTS)
        erasing = (rule for rule in clone.facts.standing(clone.facts.rules).values() if rule.erase)
        if not any(rule.kind in ("domain", "prefix") and host.endswith(rule.value) for rule in erasing):
            self.note(host)
            refusal = robots(f"https://{host}", "User-agent: *\nDisallow: /\n")
            cas.recheck(clone.store, write_warc(self.folder / f"{self.name('robots')}.warc", [refusal]), jobs=1)
            clone.facts.opted_out.add(host)

    def lease(self, clone, *, expired):
        link = {"from": "Lessor", "to": "Us", "document": str(self.folder / "contract"), "covers_training": True}
        form = {"id": "lease", "rights_holder": "Lessor", "purposes": ["pretraining"], "link": [link]}
        cas.add_grant(clone.store, form | {"ends": "2001-01-01" if expired else "2999-01-01"})
        clone.facts.lease = self.serial, expired
        self.serial += 1

    def expire(self, clone, _):
        if clone is self.clones[0]:
            self.lease(clone, expired=not clone.facts.lease[1])

    def value_for(self, clone, kinds, weights):
        """A kind, its value in the model, and the value as it is asked for."""
        (kind,), doc = self.chooser.choices(kinds, weights), self.chooser.choice(list(self.docs.values()))
        if kind == "subject" and doc.subject:
            return kind, doc.subject, doc.subject.upper() if "@" in doc.subject else doc.subject
        if kind in ("domain", "prefix"):
            return kind, doc.host, doc.host if kind == "domain" else f"https://{doc.host}/*"
        if kind == "hash" and not doc.is_trivial:
            return kind, doc.text, blake3(doc.text.encode()).hexdigest()
        if kind == "source":
            return kind, doc.source, doc.source
        return "url", doc.url, self.chooser.choice(("{}", '"{}"', "- <{}>  # asked on Monday")).format(doc.respelt)

    def remove(self, clone, _):
        facts, erase = clone.facts, self.chooser.random() < 0.5
        kinds = ("url", "subject", "hash", "domain", "prefix", "source")
        kind, value, asked = self.value_for(clone, kinds, (8, 6, 2, 1, 1, 1))
        rule = Rule(kind, value, erase, erase and self.chooser.random() < 0.2)
        self.note(kind, asked, rule.erase, rule.erase_copies)
        options = {"erase": erase, "erase_copies": rule.erase_copies, "exact": kind == "subject"}
        removed = cas.remove(clone.store, kind, asked, reason="asked", **options)
        assert bool(removed.values[0].documents) == any(map(rule.names, facts.stored()))
        named = {doc for doc in facts.stored() if rule.names(doc)} - {doc for doc, _ in facts.erased}
        used = {name for name, rows in facts.snapshots.items() if any(docs & named for docs, _ in rows.values())}
        assert used <= set(removed.receipt.content["snapshots"]), "the receipt leaves out a snapshot"
        for earlier in facts.standing(facts.rules).values():
            if earlier.erase and (earlier.kind, earlier.value) == (kind, value):
                rule.texts |= earlier.texts
        rule.meet(facts.stored())
        facts.rules[removed.rule] = rule
        self.must_erase = rule.destroys

    def end_one(self, clone, among, call):
        if names := list(clone.facts.standing(among)):
            call(clone.store, name := self.chooser.choice(names))
            self.note(list(among).index(name))
            clone.facts.turns[name] += 1

    def restore(self, clone, _):
        self.end_one(clone, clone.facts.rules, cas.restore)

    def hold(self, clone, _):
        kind, value, asked = self.value_for(clone, ("url", "subject"), (1, 1))
        self.note(kind, asked)
        clone.facts.holds[cas.hold(clone.store, kind, asked, reason="case", exact=True).hold] = kind, value

    def release(self, clone, _):
        self.end_one(clone, clone.facts.holds, cas.release)

    def gc(self, clone, _):
        cas.gc(clone.store)
        self.must_erase = clone.facts.doomed

    def push(self, clone, dataset):
        self.pull(clone, dataset)
        clone = self.clones[self.history[-1][1]]
        cas.push(clone.store)
        self.adopt_erasures(clone)
        self.remote = deepcopy(clone.facts)

    def pull(self, clone, _):
        try:
            pulled = cas.pull(clone.store, jobs=1)
        except cas.RefusedError as refusal:
            # One side erased what the other's hold may protect, and the remedy is a new clone.
            assert "hold" in str(refusal)
            self.note("refused")
            self.clones[self.clones.index(clone)] = self.fresh_clone()
            return
        self.done["(joined)"] += pulled.joined
        clone.facts.join(self.remote, pulled.notices)

    # What must hold

    def sources_of(self, view, at):
        originals = graph.with_ancestors(view, Members([at])) - graph.derived(view)
        return {self.docs[entry.record["row"]] for _, entry in view.records(originals)}

    def live(self, clone):
        view = clone.store.view()
        originals = view.everything() - graph.derived(view) - view.found("role")
        return {self.docs[entry.record["row"]] for _, entry in view.records(originals)}

    def adopt_erasures(self, clone):
        """Only what a rule names is destroyed, and all of that is, unless a hold keeps it."""
        live, facts = self.live(clone), clone.facts
        assert not live - facts.stored(), "stored against a rule"
        gone = facts.stored() - live
        assert not [doc for doc in gone if not facts.doomed(doc)], "destroyed without being named"
        if self.must_erase:
            assert not [doc for doc in live if self.must_erase(doc) and not facts.held(doc)], "not destroyed"
        facts.erase(gone)

    def rows(self, clone, snapshot):
        folder = self.folder / "export"
        shutil.rmtree(folder, ignore_errors=True)
        try:
            files = cas.export(clone.store, snapshot, folder, jobs=1).files
        except cas.RefusedError as refusal:
            assert "every document" in str(refusal)
            return []
        return [json.loads(line) for file in files for line in Path(file).read_text().splitlines()]

    def check(self, clone):
        self.check_old_snapshot(clone)
        for dataset in DATASETS:
            self.check_dataset(clone, dataset)
        if self.chooser.random() < 0.05:
            assert cas.verify(clone.store, jobs=1).problems == []

    def check_old_snapshot(self, clone):
        """Only a matter of rights or privacy withholds a member."""
        facts = clone.facts
        if facts.snapshots:
            name = self.chooser.choice(list(facts.snapshots))
            delivered, view = {row["id"] for row in self.rows(clone, name)}, clone.store.view()
            erased = {each.hex() for each in view.ids(view.erased & view.members("snapshot", name))}
            assert delivered <= facts.snapshots[name].keys()
            for identity, (docs, text) in facts.snapshots[name].items():
                if identity in erased:  # `adopt_erasures` has judged that
                    assert any(doc == each for each, _ in facts.erased for doc in docs)
                if identity in erased or any(map(facts.forbidden, docs)):
                    assert identity not in delivered, f"{name} delivers what is forbidden: {docs}"
                elif SENSITIVE.lower() not in text.lower() and docs.isdisjoint(facts.rejected):
                    assert identity in delivered, f"{name} has lost {docs}"

    def check_dataset(self, clone, dataset):
        facts, store, name, rows = clone.facts, clone.store, self.name("v"), []
        masked = dataset == self.scanned
        try:
            cas.snapshot(store, name, dataset=dataset, policy="default" if masked else "raw", jobs=1)
            rows = self.rows(clone, name)
        except cas.RefusedError as refusal:
            assert "empty" in str(refusal)
        view, times = store.view(), Counter()
        sources = {row["id"]: self.sources_of(view, view.resolve(row["id"])) for row in rows}
        for row in rows:
            docs, own = sources[row["id"]], Counter(paragraphs(row["text"]))
            assert docs <= facts.taken_in(dataset)
            assert not any(map(facts.forbidden, docs)), f"{dataset} delivers what is forbidden: {docs}"
            assert own <= sum((Counter(paragraphs(doc.text)) for doc in docs), Counter())
            times += own
            if masked and SENSITIVE.lower() in row["text"].lower():
                assert {doc for doc in docs if SENSITIVE in doc.text} <= facts.approved, "nobody approved it"
            (self.folder / "proof").unlink(missing_ok=True)
            assert cas.prove(store, name, self.folder / "proof", url=row["url"], lineage=False).present
        due, most = (facts.paragraphs_of(docs) for docs in (facts.stored(dataset), facts.taken_in(dataset)))
        assert times <= most, f"{dataset} delivers twice: {times - most}"
        if missing := due - times:
            missing -= self.set_aside(clone, dataset)
        if ("dedup", dataset) in facts.steps:  # one copy is enough, and a near copy may lack a word
            missing = {text for text in missing if text not in times + self.set_aside(clone, dataset)} - {"thanks!"}
            if any(doc.is_trivial and not facts.forbidden(doc) for doc in facts.stored(dataset)):
                assert "thanks!" in times + self.set_aside(clone, dataset)
        assert not missing, f"{dataset} lacks {missing}"
        if rows:
            facts.snapshots[name] = {row["id"]: (sources[row["id"]], row["text"]) for row in rows}
            self.check_report(store, name, rows, sources)

    def set_aside(self, clone, dataset):
        """The paragraphs in texts that a step failed on, dropped or sent to review, each for a cause that it holds."""
        causes = {"failed": ("fail", FRAGILE), "dropped": ("filter", JUNK), "review": ("pii", SENSITIVE.lower())}
        view = clone.store.view().within(dataset)
        found = Counter(each for doc in clone.facts.rejected for each in paragraphs(doc.text))
        decision = decide(view, membership(view, dataset, "pretraining").members - view.erased, Policy(steps=()))
        first = decision.by_first_reason()
        # A duplicate that has such a cause itself cannot take a lost survivor's place.
        spare = decide(view, graph.parents(view, first.get("duplicate", Members())), Policy(steps=())).by_first_reason()
        for reason, (step, cause) in causes.items():
            for _, entry in view.records(first.get(reason, Members()) | spare.get(reason, Members())):
                identity = entry.record["parents"][0] if entry.record["kind"] == "drop" else entry.id
                text = cas.cat(clone.store, identity.hex()).decode()
                whole = " ".join(doc.text for doc in self.sources_of(view, view.resolve(identity.hex())))
                assert cause in whole.lower() and any(step == each for each, _ in clone.facts.steps)
                found += Counter(paragraphs(text))
        return found

    def check_report(self, store, name, rows, sources):
        report = cas.report(store, "summary", name).to_dict()
        sizes = sum(len(row["text"].encode()) for row in rows)
        assert (report["documents"], report["bytes"]) == (len(rows), sizes)
        domains = {doc.host.removeprefix("sub.") for docs in sources.values() for doc in docs}
        assert {each["domain"] for each in report["top_domains"]} == domains
        assert sum(each["bytes"] for each in report["top_domains"]) == sizes
