"""Grants: who authorised what, through which documents, for which purposes and for how long."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from cas.core import refs
from cas.core.encoding import Object, blob_id
from cas.core.errors import InputError, RefusedError
from cas.core.ids import BlobId
from cas.core.names import check_name
from cas.core.times import DAY, from_iso
from cas.rights import forms, rules, settings
from cas.rights.forms import Question
from cas.rights.selectors import named_by_hash
from cas.rights.versions import Version, versions
from cas.store import documents
from cas.store.store import PathLike, Store
from cas.store.transaction import Transaction
from cas.store.view import View

MAX_DOCUMENT = 64 << 20
_LINK = (
    Question("from", forms.text, "Who gives the rights.", required=True),
    Question("to", forms.text, "Who receives them.", required=True),
    Question("document", forms.text, "The contract's file, relative to this form. It is stored.", required=True),
    Question("covers_training", forms.flag, "Whether that document names AI training.", "false", required=True),
)


@dataclass
class Grant:
    id: str
    version: int
    state: str  # in_force, not_begun, ended, or no_training if a link of its chain does not cover AI training
    authorises: bool  # every link covers AI training
    purposes: list[str]
    retention_days: int | None
    documents: int  # fetches and imports under it
    form: Object  # each link's `document` is its blob's digest
    versions: list[Version] = field(default_factory=list)  # filled by `get_grant`


def _questions(view: View) -> list[Question]:
    purposes = list(settings.purposes(view))
    return [
        Question("id", forms.text, "The name that --grant uses. It cannot be erased: name no person.", required=True),
        Question("rights_holder", forms.text, "Who holds the rights.", required=True),
        Question("content", forms.text, "What it covers."),
        Question("purposes", forms.texts, "What the data may be used for.", "[]", required=True, choices=purposes),
        Question("territory", forms.text, "Where it holds. This is recorded, and not enforced."),
        Question("starts", forms.day, "The first day of the term, in UTC.", "2030-01-01"),
        Question("ends", forms.day, "The last day of the term, in UTC. Leave it out if there is no end.", "2030-12-31"),
        Question("retention_days", forms.days, "Withhold each document this many days after it was added.", "365"),
        Question("personal_data", forms.texts, "The kinds of personal data that it covers.", '["names"]'),
        Question("sensitive", forms.flag, "Whether it covers sensitive personal data, such as health.", "true"),
        Question("liability", forms.text, "What the supplier answers for, such as claims by third parties."),
        Question(
            "link",
            forms.tables,
            "One [[link]] for each step from the rights holder to you. Keep them at the end of the file.",
            required=True,
            rows=_LINK,
        ),
    ]


def _stated(view: View, grant: str) -> refs.Grant:
    if (stated := view.ref(refs.GRANT / grant)) is None:
        raise InputError(f"there is no grant {grant!r}: `prov grant list` shows them")
    return stated


def _history(view: View, grant: str) -> Iterator[refs.Grant]:
    """Each version, newest first."""
    yield (stated := _stated(view, grant))
    while "previous" in stated:
        yield (stated := cast(refs.Grant, view.object(stated["previous"])))  # a declaration cannot name itself


def _state(stated: refs.Grant, at: int) -> str:
    if not stated["authorises"]:
        return "no_training"
    if "ends" in stated and stated["ends"] <= at:
        return "ended"
    return "not_begun" if stated.get("starts", 0) > at else "in_force"


def _describe(view: View, grant: str) -> Grant:
    stated = _stated(view, grant)
    return Grant(
        id=grant,
        version=stated["version"],
        state=_state(stated, view.now()),
        authorises=stated["authorises"],
        purposes=stated["purposes"],
        retention_days=stated.get("retention_days"),
        documents=len(documents.among(view, view.found("grant", grant) - view.erased)),
        form=view.note(stated["note"]).get("form") or {},
    )


def list_grants(store: Store) -> list[Grant]:
    view = store.view()
    return [_describe(view, grant) for grant in view.ref_names(refs.GRANT)]


def get_grant(store: Store, grant: str) -> Grant:
    """With every version of its form."""
    view = store.view()
    described = _describe(view, grant)
    described.versions = versions(view, refs.GRANT / grant)
    return described


def contracts_of(view: View, grant: str) -> set[BlobId]:
    """The digests of the links' documents, in every version."""
    return {digest for stated in _history(view, grant) for digest in stated["documents"]}


def grant_document(store: Store, grant: str, link: int = 1, *, version: int | None = None) -> bytes:
    """The stored document of a link, counted from 1. By default, as the newest version has it."""
    view = store.view()
    stated = next((each for each in _history(view, grant) if version in (None, each["version"])), None)
    if stated is None:
        raise InputError(f"the grant {grant} has no version {version}: `prov grant show {grant}` lists them")
    if not 1 <= link <= len(stated["documents"]):
        raise InputError(f"the grant {grant} has no link {link}: choose from 1 to {len(stated['documents'])}")
    digest = stated["documents"][link - 1]
    document = view.blob(digest)
    if document is None or named_by_hash(view, dict(rules.standing_rules(view)).values(), [digest]):
        raise RefusedError(
            f"the document of link {link} of the grant {grant} was {'removed' if document else 'erased'}"
        )
    return document


def draft_grant(store: Store, grant: str | None = None) -> str:
    """A grant's form as TOML. For a grant that exists, it holds the present answers, ready for a renewal."""
    view = store.view()
    answers = _describe(view, grant).form if grant and view.ref(refs.GRANT / grant) else {}
    answers |= {"id": grant} if grant else {}
    return forms.draft("A grant. Record it with `prov grant add FILE`.", _questions(view), answers)


def add_grant(store: Store, form: PathLike | Mapping[str, Any], *, message: str | None = None) -> Grant:
    """Record a grant with its chain's documents. The same id again replaces its terms, for all that it covers."""
    where, folder = forms.place_of(form), Path() if isinstance(form, Mapping) else Path(form).parent
    with store.transaction() as transaction:
        answers = forms.read_form(form, _questions(transaction))
        ref, chain = refs.GRANT / check_name("grant", answers["id"]), answers["link"]
        _check_chain(chain, where)
        held = transaction.ref(ref)
        stored, contracts = held["documents"] if held else [], []
        for number, link in enumerate(chain, 1):
            contracts.append(_store_contract(transaction, stored, folder, link["document"], f"{where}, link {number}"))
            link["document"] = contracts[-1].hex()
        stated: refs.Grant = {
            "version": held["version"] + 1 if held else 1,
            "purposes": answers["purposes"],
            "authorises": all(link["covers_training"] for link in chain),
            "personal": bool(answers.get("personal_data") or answers.get("sensitive")),
            "sensitive": answers.get("sensitive", False),
            "documents": contracts,
            "note": transaction.put_note({"form": answers}),
        }
        if held:
            stated["previous"] = transaction.refs[ref].object
        _set_time_limits(stated, answers, where)
        transaction.set_ref(ref, stated)
        transaction.commit("grant", message or f"{'Renew' if held else 'Add'} the grant {answers['id']}")
    return get_grant(store, answers["id"])


def _check_chain(chain: list[refs.ContractLink], where: str) -> None:
    for number, (link, following) in enumerate(pairwise(chain), 1):
        if link["to"].casefold().split() != following["from"].casefold().split():
            raise InputError(
                f"{where}: link {number} goes to {link['to']!r}, but link {number + 1} comes from"
                f" {following['from']!r}; spell them alike, or add the missing link"
            )


def _set_time_limits(term: refs.Terms, answers: Object, where: str) -> None:
    if "retention_days" in answers:
        term["retention_days"] = answers["retention_days"]
    if "starts" in answers:
        term["starts"] = from_iso(answers["starts"])
    if "ends" in answers:  # a date without a time includes that day
        term["ends"] = from_iso(answers["ends"]) + DAY * (len(answers["ends"]) == len("YYYY-MM-DD"))
    if "starts" in term and "ends" in term and term["ends"] <= term["starts"]:
        raise InputError(f"{where}: the term ends ({answers['ends']}) before it starts; correct one of the dates")


def _store_contract(transaction: Transaction, held: list[BlobId], folder: Path, document: str, where: str) -> BlobId:
    """Store a link's document. A renewal may instead give the digest of one that is `held`."""
    for digest in held:
        if digest.hex() == document:
            return digest
    if not (data := forms.read_limited(folder / document, MAX_DOCUMENT, f"{where}: the document")):
        raise InputError(f"{where}: the document {document} is empty; give the file that holds the agreement")
    erasing = (rule for _, rule in rules.standing_rules(transaction) if rule["erase"])
    if named_by_hash(transaction, erasing, [blob_id(data)]):
        raise RefusedError(f"{where}: an erasing rule covers {document}; give a redacted copy, or lift the rule")
    return transaction.put_blob(data)
