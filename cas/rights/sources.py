"""The registry of sources: intake forms, their versions, and later declarations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.names import KINDS
from cas.core.sets import Members, union
from cas.core.vocabulary import Reason, Signal
from cas.rights import forms, settings
from cas.rights.advice import next_step, remedies
from cas.rights.declarations import Declarations, declare
from cas.rights.forms import Question
from cas.rights.gate import decide, source_name
from cas.rights.giving_way import giving_way
from cas.rights.versions import Version, versions
from cas.store import graph
from cas.store.documents import among
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View


@dataclass
class Source:
    id: str
    name: str
    kind: refs.SourceKind
    version: int
    documents: int  # fetches and imports, without evidence
    personal: bool
    subject: str | None  # the column of its data subjects
    purposes: list[str] | None  # None: any
    retention_days: int | None
    licenses: list[str]  # declared for its documents
    grants: list[str]
    assume_allowed: bool
    dataset: Object | None  # a Hugging Face dataset's name, revision and card
    form: Object
    versions: list[Version] = field(default_factory=list)  # filled by `get_source`


@dataclass
class Declared:
    commit: str  # the head, if the declaration was nothing new
    documents: int
    eligible: int
    withheld: dict[Reason, int]
    remedies: dict[Reason, str]
    next: str | None


def _questions(view: View) -> list[Question]:
    return [
        Question("name", forms.text, "The name that `prov add --source` uses.", required=True),
        Question("kind", forms.text, "The kind of source.", required=True, choices=KINDS),
        Question("content", forms.text, "What it holds: subjects, languages, period."),
        Question("supplier", forms.text, "Who supplied or published it."),
        Question("location", forms.text, "Where it can be found, such as a URL."),
        Question(
            "personal_data",
            forms.texts,
            "The kinds of personal data in it. With any, `prov run pii` treats the source as personal.",
            '["names", "email addresses"]',
        ),
        Question(
            "authorisation",
            forms.texts,
            "Who authorised whom, step by step. To enforce a contract, use `prov grant` as well.",
            '["Users accepted the terms of service, section 4"]',
        ),
        Question(
            "purposes",
            forms.texts,
            "The only purposes that it may serve. Leave it out for any.",
            '["finetuning"]',
            choices=list(settings.purposes(view)),
        ),
        Question("retention_days", forms.days, "Withhold each document this many days after it was added.", "365"),
        Question("withdrawal", forms.text, "How people withdraw their data."),
        Question("generator", forms.text, "Required of a synthetic source: the model or program that made it."),
        Question("generator_snapshot", forms.text, "The snapshot in this store that the generator came from."),
    ]


def _id_of(view: View, name: str) -> str | None:
    return next((each for each in (view.index_keys.source(name), name) if view.ref(refs.SOURCE / each)), None)


def _existing_id(view: View, name: str) -> str:
    if (source := _id_of(view, name)) is None:
        raise InputError(f"there is no source {name!r}: `prov source list` shows them")
    return source


def _documents(view: View, source: str) -> Members:
    return among(view, view.found("source", source)) - view.erased


def _describe(view: View, source: str) -> Source:
    stated, documents = view[refs.SOURCE / source], _documents(view, source)
    note, subject = view.note(stated["note"]), view.ref(refs.SUBJECT / source)

    def declared(signal: Signal) -> list[str]:
        verdicts = view.verdicts(signal).items()
        return [value for (value, basis), of in verdicts if basis == "declared" and of.intersect(documents)]

    return Source(
        id=source,
        name=source_name(view, source),
        kind=stated["kind"],
        version=stated["version"],
        documents=len(documents),
        personal=bool(stated.get("personal")),
        subject=subject["column"] if subject else None,
        purposes=stated.get("purposes"),
        retention_days=stated.get("retention_days"),
        licenses=[name for name in declared("claim") if name != "unneeded"],
        grants=declared("grant"),
        assume_allowed=bool(declared("tdm")),
        dataset=note.get("dataset"),
        form=note.get("form") or {},
    )


def list_sources(store: Store) -> list[Source]:
    view = store.view()
    return [_describe(view, source) for source in view.ref_names(refs.SOURCE)]


def get_source(store: Store, name: str) -> Source:
    """By name or id, with every version of its form."""
    view = store.view()
    source = _describe(view, _existing_id(view, name))
    source.versions = versions(view, refs.SOURCE / source.id)
    return source


def draft_source(store: Store, name: str | None = None) -> str:
    """An intake form as TOML. For a source that exists, it holds the present answers."""
    view = store.view()
    answers: Object = {"name": name} if name else {}
    if name and (source := _id_of(view, name)):
        held = _describe(view, source)
        limits = {"purposes": held.purposes, "retention_days": held.retention_days}
        answers |= held.form | {"kind": held.kind} | {key: value for key, value in limits.items() if value}
        answers["name"] = name if name != source else held.name
    return forms.draft("A source's intake form. Record it with `prov source add FILE`.", _questions(view), answers)


def register_source(store: Store, form: PathLike | Mapping[str, Any], *, message: str | None = None) -> Source:
    """Record an intake form as the source's next version. Its limits hold for past and future documents."""
    with store.transaction() as transaction:
        answers = forms.read_form(form, _questions(transaction))
        _check(transaction, answers, forms.place_of(form))
        source = _id_of(transaction, answers["name"]) or transaction.index_keys.source(answers["name"])
        held = transaction.ref(refs.SOURCE / source)
        note = {"name": answers["name"], **(transaction.note(held["note"]) if held else {}), "form": answers}
        stated: refs.Source = {
            "kind": answers["kind"],
            "version": held["version"] + 1 if held else 1,
            "personal": bool(answers.get("personal_data", transaction.ref(refs.SUBJECT / source))),
            "remembers_subject": not held or held.get("remembers_subject", False),
            "note": transaction.put_note(note),
        }
        for key in ("purposes", "retention_days", "generator_snapshot"):
            if key in answers:
                stated[key] = answers[key]
        transaction.set_ref(refs.SOURCE / source, stated)
        transaction.commit("source", message or f"Record version {stated['version']} of the source {answers['name']}")
    return get_source(store, source)


def _check(view: View, answers: Object, where: str) -> None:
    if not answers["name"].isprintable():
        raise InputError(f"{where}: name is {answers['name']!r}; write one line of text")
    if answers.get("purposes") == []:
        raise InputError(f"{where}: purposes is empty; list some, or leave the line out to allow any")
    if answers["kind"] == "synthetic" and "generator" not in answers:
        raise InputError(f"{where}: fill in generator, the model or program that made this synthetic source")
    snapshots = view.ref_names(refs.SNAPSHOT)
    if "generator_snapshot" in answers and answers["generator_snapshot"] not in snapshots:
        remedy = f"choose from {', '.join(snapshots[-10:])}" if snapshots else "leave it blank"
        raise InputError(f"{where}: this store has no snapshot {answers['generator_snapshot']!r}; {remedy}")


def declare_source(
    store: Store,
    names: str | Sequence[str],
    *,
    license: str | None = None,
    grant: str | None = None,
    assume_allowed: bool = False,
    replace_license: bool = False,
    message: str | None = None,
) -> Declared:
    """Sign a declaration about the documents that these sources hold now, and all that was made from them."""
    names = [names] if isinstance(names, str) else list(names)
    said = Declarations(license, grant, assume_allowed, replace_license)
    if not names or said == Declarations():
        raise InputError("there is nothing to declare: name a source, with --license, --grant or --assume-allowed")

    def work(transaction: Transaction) -> tuple[Transaction, Members]:
        said.check(transaction)
        sources = {name: _documents(transaction, _existing_id(transaction, name)) for name in names}
        for name, held in sources.items():
            if not held:
                raise InputError(f"the source {name} has no documents: give these options to `prov add` instead")
        documents = union(sources.values())
        said.check_replacing(transaction, documents)
        declare(transaction, documents, said)
        if not transaction.is_empty:
            transaction.commit("declare", message or f"Declare of {', '.join(names)}: {said}", sources=names)
        return transaction, documents

    def outcome(view: View) -> Declared:
        decision = decide(view, documents)
        current = graph.with_descendants(view, decision.admitted) & view.dataset("main")
        return Declared(
            commit=transaction.head.hex(),
            documents=len(documents),
            eligible=len(decision.admitted),
            withheld=decision.withheld,
            remedies=remedies(view, decision),
            next=next_step(view.within("main"), decide(view, current).admitted),
        )

    transaction, documents = giving_way(store, work)
    return store.reading(outcome, transaction)
