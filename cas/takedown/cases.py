"""A takedown as a case: who asked, what each value matched, what was decided since, and what remains to do."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members
from cas.core.wording import count
from cas.query.exposure import Exposure
from cas.query.history import delivery, removal
from cas.query.uses import Uses, remotes_of, uses_of
from cas.query.without_subjects import without_subject
from cas.rights.rules import erasing_rules
from cas.rights.selectors import token_of, tokens_of, version_of
from cas.store import documents, user_config
from cas.store.acts import Act, act_of, commits_of
from cas.store.publish import still_held
from cas.store.storage.disk import outlived
from cas.store.store import Store, outliving_erasures
from cas.store.transaction import Transaction
from cas.store.view import View
from cas.takedown.case_notes import forgotten_notes, stored_values
from cas.takedown.earlier_use import reached_by, uses_by
from cas.takedown.erasure import apply_erasure, erase_again, plan_erasure
from cas.takedown.holds import protected
from cas.takedown.receipts import kept_receipts, known_values

_EVENTS = {"restore": "lifted", "reinstate": "reinstated", "gc": "erased", "forget": "forgotten"}


@dataclass
class CaseValue:
    value: str | None  # None once it is erased
    documents: int  # that it matched when the takedown was made
    near: int
    lifted: bool


@dataclass
class CaseEvent:
    event: str  # made, lifted, reinstated, erased or forgotten
    commit: str
    time: str
    by: str
    values: int | None = None  # that were lifted, if not all
    reason: str | None = None


@dataclass
class Task:
    task: str  # its name, for `mark_task`
    kind: Literal["erasure", "leftovers", "export", "remote", "inputs", "reply"]
    done: bool
    documents: int = 0  # for an erasure, records; for inputs, files
    snapshot: str | None = None
    run: str | None = None
    time: str | None = None  # when an export was made
    where: str | None = None  # an export's folder, or a remote's URL
    declared_by: str | None = None  # who said that it is done, where the store cannot see that


@dataclass
class Case:
    rule: str
    kind: str
    erase: bool
    lifted: bool
    reason: str
    requester: str | None
    received: str | None
    reference: str | None
    forgotten: bool  # who asked and why has been erased
    values: list[CaseValue]  # none of an erasure, of digests, or of a takedown by version 0.1
    value_count: int
    records: int  # of a lifted takedown, those that it had withheld
    documents: int
    erased: int
    erased_documents: int
    awaiting_erasure: int
    held: dict[str, int]
    still_withheld: int  # documents of a lifted takedown that another withholds
    snapshots: list[str]
    runs: list[str]
    models: list[str]
    exposure: list[Exposure]
    events: list[CaseEvent]  # oldest first
    tasks: list[Task]
    without_subject: int | None  # by subject: the documents of sources that name none, which were not searched


def find_rule(view: View, rule: str) -> str:
    """The id of a rule, standing or lifted, which may be abbreviated."""
    if len(found := [name for name in view.ref_names(refs.RULE) if rule and name.startswith(rule)]) != 1:
        raise InputError(f"{rule!r} does not name one takedown: `prov rules --all` lists them")
    return found[0]


def making(view: View, name: str) -> Act:
    """The commit that made a rule, and not a join that restated it."""
    made = commits_of(view, "remove", setting=refs.TOMBSTONE / name)
    return act_of(view, made[-1] if made else view.commits[view.refs[refs.TOMBSTONE / name].commit])


def events_of(view: View, name: str) -> list[CaseEvent]:
    made = making(view, name)
    events = [CaseEvent("made", made.commit.id.hex(), made.time, made.by)]
    later = {*commits_of(view, "restore", "reinstate", setting=refs.RULE / name)}
    later.update(commits_of(view, "gc", "forget", setting=refs.CASE / name))
    for act in (act_of(view, each) for each in reversed(commits_of(view, *_EVENTS)) if each in later):
        event, reason = _EVENTS[act.commit.content["operation"]], act.note.get("reason")
        narrowed = act.note.get("narrowed", {}).get(name)
        events.append(CaseEvent(event, act.commit.id.hex(), act.time, act.by, narrowed, reason))
    return events


def values_of(view: View, name: str, start: int = 0, limit: int | None = None, having: str = "") -> list[CaseValue]:
    """Some of a case's values; with `having`, of those that contain this text."""
    rule, case, sought = view[refs.RULE / name], view.ref(refs.CASE / name), having.lower()
    rows = (row for row in stored_values(view, name) if sought in (row[0] or "").lower())
    standing = set() if rule.get("lifted") else tokens_of(rule)
    whole = case is not None and len(standing) == case["count"]

    def is_lifted(value: str | None) -> bool:
        if not standing or whole or value is None:
            return not standing
        return token_of(view, rule["kind"], value, version_of(rule)) not in standing

    chosen = islice(rows, start, None if limit is None else start + limit)
    return [CaseValue(value, named, near, is_lifted(value)) for value, named, near in chosen]


def _declared(view: View, name: str) -> dict[str, str]:
    """Who said of each task that it is done. A reply that was sent before a lift or a reinstatement is out of date."""
    changes = {*commits_of(view, "restore", "reinstate", setting=refs.RULE / name)}
    marks, latest = {*commits_of(view, "case", setting=refs.CASE / name)}, dict[str, Act]()
    for each in reversed(commits_of(view, "case", "restore", "reinstate")):
        if each in changes:
            latest.pop("reply", None)
        elif each in marks:
            act = act_of(view, each)
            latest[str(act.note.get("task"))] = act
    return {task: act.by for task, act in latest.items() if act.note.get("done")}


def _has_reached(view: View, remote: str, name: str) -> bool:
    """Whether the remote's head, as this user last saw it, has the takedown and each erasure for it."""
    needed = [making(view, name).commit.id, *commits_of(view, "gc", "forget", setting=refs.CASE / name)]
    head = user_config.last_seen(remote)
    if head not in (*view.commits, *view.joined):
        return False
    return set(needed).isdisjoint(view.folder.ancestry(view.head, set(view.folder.ancestry(head))))


def tasks_of(view: View, name: str, uses: Uses) -> Iterator[Task]:
    if view[refs.RULE / name].get("lifted"):
        return
    declared = _declared(view, name)

    def task(task: str, kind: Literal["export", "inputs", "reply"], seen_done: bool = False) -> Task:
        by = None if seen_done else declared.get(task)
        return Task(task, kind, seen_done or by is not None, declared_by=by)

    if waiting := view.members("doomed", name) - view.erased:
        yield Task("erasure", "erasure", False, len(waiting))
    in_staging = any(name in rules for rules in outlived(view.folder.path / "staging").values())
    if in_staging or still_held(view, view.folder, view.members("doomed", name) & view.erased):
        yield Task("leftovers", "leftovers", False)
    holding = {each["export"] for each in uses.exports}
    for each in uses.exports:
        if each["folder"] and each["replaced_by"] not in holding:  # a reader leaves no files, and obeys the rule itself
            made = task(f"export-{each['export'][:12]}", "export", bool(each["replaced_by"]))
            made.documents, made.snapshot, made.run = each["documents"], each["snapshot"], each["run"]
            made.time, made.where = delivery(view, each["export"])["time"], each["folder"]
            yield made
    for number, remote in enumerate(sorted(remotes_of(view)), 1):
        yield Task(f"remote-{number}", "remote", _has_reached(view, remote, name), where=remote)
    if view[refs.RULE / name]["erase"] and (facts := view[refs.TOMBSTONE / name])["records"]:
        (inputs := task("inputs", "inputs")).documents = facts["in_place"]
        yield inputs
    yield task("reply", "reply")


def describe_case(view: View, name: str, limit: int | None = None) -> Case:
    rule, stored, made = view[refs.RULE / name], view.ref(refs.CASE / name), removal(view, name)
    asker = view.note(stored["note"] if stored else None)
    members = reached_by(view, name) if made["lifted"] else view.members("rule", name)
    waiting, originals = view.members("doomed", name) - view.erased, documents.among(view, members)
    uses = uses_by(view, name, known_values(view, name) if "earlier" in view[refs.TOMBSTONE / name] else ())
    return Case(
        rule=name,
        kind=rule["kind"],
        erase=rule["erase"],
        lifted=made["lifted"],
        reason=made["reason"],
        requester=asker.get("requester"),
        received=asker.get("received"),
        reference=asker.get("reference"),
        forgotten=bool(stored and stored.get("forgotten")),
        values=values_of(view, name, 0, limit),
        value_count=(stored and stored["count"]) or len(tokens_of(rule)),
        records=len(members),
        documents=len(originals),
        erased=len(members & view.erased),
        erased_documents=len(originals & view.erased),
        awaiting_erasure=len(waiting),
        held={hold: len(kept) for hold, kept in protected(view, waiting).items()},
        still_withheld=len((originals & view.members("store", "removed")) - view.erased) if made["lifted"] else 0,
        snapshots=uses.snapshots,
        runs=uses.runs,
        models=uses.models,
        exposure=uses.exposure,
        events=events_of(view, name),
        tasks=list(tasks_of(view, name, uses)),
        without_subject=without_subject(view, rule["kind"]),
    )


@outliving_erasures
def case(store: Store, rule: str) -> Case:
    """A takedown, standing or lifted, given its rule's id."""
    view = store.view()
    return describe_case(view, find_rule(view, rule))


def _case_ref(transaction: Transaction, name: str) -> refs.Case:
    """A takedown by version 0.1 has none yet."""
    return transaction.ref(refs.CASE / name) or refs.Case(note=transaction.put_note({}), values=[], count=0)


def mark_task(store: Store, rule: str, task: str, *, done: bool = True) -> Case:
    """Declare that what the store cannot see is done, such as sending the reply; or take that back."""
    with store.transaction() as transaction:
        name = find_rule(transaction, rule)
        tasks = tasks_of(transaction, name, uses_of(transaction, transaction.members("rule", name), ranges=0))
        open_to = {each.task: each for each in tasks if each.kind not in ("erasure", "leftovers", "remote")}
        if task not in open_to:
            raise InputError(f"the takedown has no task {task!r} to mark: it has {', '.join(open_to) or 'none'}")
        if not open_to[task].done if done else open_to[task].declared_by:
            transaction.set_ref(refs.CASE / name, _case_ref(transaction, name))
            message = f"Mark the task {task} of the takedown {name} as {'done' if done else 'not done'}"
            transaction.commit("case", message, task=task, done=done)
    return case(store, name)


def finish_erasure(store: Store, rule: str, *, records: int | None = None) -> Case:
    """Destroy what one erasure has waiting and no hold keeps any more. With `records`, only if it is that many."""
    with store.transaction() as transaction:
        name = find_rule(transaction, rule)
        waiting = transaction.members("doomed", name) - transaction.erased
        if waiting and records not in (None, len(waiting)):
            raise RefusedError(f"{count(len(waiting), 'record')} now await erasure, so nothing was erased: look again")
        if waiting:
            if not (erasure := plan_erasure(transaction, waiting, erasing_rules(transaction))).records:
                raise RefusedError("a legal hold still keeps all that awaits erasure: release it first")
            apply_erasure(transaction, erasure)
            transaction.set_ref(refs.CASE / name, _case_ref(transaction, name))
            transaction.commit("gc", f"Erase {count(len(erasure.records), 'record')} that the takedown {name} covers")
    erase_again(store, transaction.members("doomed", name) & transaction.erased)
    return case(store, name)


def forget_requester(store: Store, rule: str) -> Case:
    """Erase who asked for a takedown and why, and delete its receipts beside this user's keys. The rule stands."""
    with store.transaction() as transaction:
        name = find_rule(transaction, rule)
        stated = _case_ref(transaction, name)
        transaction.set_ref(refs.CASE / name, stated | {"forgotten": True})
        if (notes := forgotten_notes(transaction)) or not stated.get("forgotten"):
            transaction.erase(Members(), {blob: transaction.put_note(clean) for blob, clean in notes.items()})
            transaction.commit("forget", f"Erase who asked for the takedown {name}, and why")
    for path in kept_receipts(name):
        path.unlink(missing_ok=True)
    return case(store, name)
