"""What one clone should hold and deliver, in plain sets. Nothing here asks the product."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from model.corpus import paragraphs


@dataclass
class Rule:
    kind: str
    value: str
    erase: bool
    erase_copies: bool
    texts: set = field(default_factory=set)  # of the documents that it has met, each with its subject

    def names(self, doc):
        return doc.has(self.kind, self.value)

    def meet(self, docs):
        named = [doc for doc in docs if self.names(doc) and self.kind != "source"]
        self.texts |= {(doc.text, doc.subject) for doc in named if not doc.is_trivial}

    def has_copy(self, doc):
        return any(
            text == doc.text and (None in (owner, doc.subject) or owner == doc.subject) for text, owner in self.texts
        )

    def withholds(self, doc):
        return self.names(doc) or self.has_copy(doc)

    def destroys(self, doc):
        takes_copies = self.erase_copies or self.kind == "subject"
        return self.erase and (self.names(doc) or (takes_copies and self.has_copy(doc)))


@dataclass
class Facts:
    added: set = field(default_factory=set)  # (document, the add that stored it, dataset)
    erased: set = field(default_factory=set)  # (document, the add that stored it)
    rules: dict = field(default_factory=dict)
    holds: dict = field(default_factory=dict)  # (kind, value)
    turns: Counter = field(default_factory=Counter)  # how often each rule or hold was ended, or stood again
    opted_out: set = field(default_factory=set)  # hosts
    lease: tuple = (0, False)  # its version, and whether it has expired
    approved: set = field(default_factory=set)
    rejected: set = field(default_factory=set)  # with all that was in the text that the reviewer saw
    steps: set = field(default_factory=set)  # (step, dataset)
    snapshots: dict = field(default_factory=dict)  # each row's documents and text, by its id

    def stored(self, dataset=None):
        return {doc for doc, add, of in self.added if (doc, add) not in self.erased and dataset in (None, of)}

    def taken_in(self, dataset):
        """A row that was erased and added again is the same record, so another clone's work on it may stay."""
        return {doc for doc, _, of in self.added if of == dataset} & self.stored()

    def paragraphs_of(self, docs):
        return Counter(each for doc in docs if not self.forbidden(doc) for each in paragraphs(doc.text))

    def standing(self, among):
        return {name: each for name, each in among.items() if self.turns[name] % 2 == 0}

    def forbidden(self, doc):
        lapsed = doc.host in self.opted_out or (doc.source == "leased" and self.lease[1])
        return lapsed or self.removed(doc)

    def removed(self, doc):
        return any(rule.withholds(doc) for rule in self.standing(self.rules).values())

    def doomed(self, doc):
        return any(rule.destroys(doc) for rule in self.standing(self.rules).values())

    def held(self, doc):
        """A hold protects a merged document, which needs all its parents."""
        named = [each for each in self.stored() if any(each.has(*hold) for hold in self.standing(self.holds).values())]
        merging = any(step == "merge" for step, _ in self.steps)
        return any(each == doc or (merging and doc.thread and each.thread == doc.thread) for each in named)

    def meet(self, docs):
        for rule in self.standing(self.rules).values():
            rule.meet(docs)

    def meet_arrivals(self, docs):
        """What an erasing rule keeps out of the store, no other rule gets to see."""
        for rule in self.standing(self.rules).values():
            rule.meet(docs if rule.erase else [])
        self.meet([doc for doc in docs if not self.doomed(doc)])

    def erase(self, docs):
        self.erased |= {(doc, add) for doc, add, _ in self.added if doc in docs}

    def join(self, other, notices):
        """A rule that one side lifted while the other made it again stands, and the join says so."""
        other = deepcopy(other)
        for name in ("added", "erased", "opted_out", "approved", "rejected", "steps"):
            getattr(self, name).update(getattr(other, name))
        for name, rule in other.rules.items():
            self.rules.setdefault(name, rule).texts |= rule.texts
        self.turns |= other.turns
        for name in self.rules:
            if any(f"rule/{name}" in each and "lifted" in each for each in notices):
                self.turns[name] += self.turns[name] % 2
        self.holds |= other.holds
        self.snapshots |= other.snapshots
        self.lease = max(self.lease, other.lease)
        self.meet(self.stored())
