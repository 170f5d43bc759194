"""The reply to whoever asked for a takedown: a letter with a signed statement inside it, and no internal names."""

from base64 import b64encode
from dataclasses import dataclass
from datetime import date
from html import escape
from pathlib import Path
from string import Template

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.wording import count, exposure_line, plain
from cas.query.uses import uses_of
from cas.store import documents
from cas.store.keys.statements import sign_statement
from cas.store.store import Store
from cas.store.view import View
from cas.takedown import receipts
from cas.takedown.cases import find_rule, making, tasks_of

_TEMPLATE = Path(__file__).with_name("templates") / "reply.html"
_MONTHS = "January February March April May June July August September October November December".split()
_SHARED = (
    "rule kind erase commit store root head issued values scope results documents erased_documents records erased"
    " awaiting_erasure after_erasures contracts contracts_erased spared"
).split()
_NOUNS = {"url": "URL", "domain": "site", "prefix": "section", "subject": "identifier", "grant": "contract"}
_SCOPES = {
    "subject": "We matched your identifier. We did not search texts, so documents that only mention you may be held.",
    "hash": "We matched exactly the content that you named. A copy that differs from it may be held.",
    **dict.fromkeys(
        ("url", "domain", "prefix"),
        "We matched documents by the URL that we recorded for them. The same text may be held under another, or none.",
    ),
}

Paragraph = str | list[str]


@dataclass
class Organisation:
    name: str
    contact: str


@dataclass
class Reply:
    content: Object  # what is signed
    text: str  # to paste into an email
    html: str  # one page, with the signed file inside it
    signed: bytes


def organisation_in(view: View) -> Organisation | None:
    stated = view.ref(refs.ORGANISATION)
    note = view.note(stated["note"] if stated else None)
    return Organisation(note["name"], note.get("contact", "")) if "name" in note else None


def organisation(
    store: Store, name: str | None = None, contact: str | None = None, *, seen: Organisation | None = None
) -> Organisation | None:
    """Whom replies come from. Given a name and a contact, it sets that; with `seen`, only if that still stands."""
    if name is None and contact is None:
        return organisation_in(store.view())
    if not ((wanted := Organisation((name or "").strip(), (contact or "").strip())).name and wanted.contact):
        raise InputError("give both the organisation's name and how to contact it")
    with store.transaction() as transaction:
        if (present := organisation_in(transaction)) != wanted:
            if seen and present and present != seen:
                raise RefusedError(f"someone has just changed this to {present.name}, {present.contact}: look again")
            transaction.set_ref(refs.ORGANISATION, refs.Organisation(note=transaction.put_note(vars(wanted))))
            transaction.commit("settings", "Set the organisation's name and contact")
    return wanted


def _day(moment: str) -> str:
    try:
        day = date.fromisoformat(moment[:10])
    except ValueError:  # an erasure took part of it
        return moment
    return f"{day.day} {_MONTHS[day.month - 1]} {day.year}"


def reply_content(view: View, name: str, sender: Organisation, *, names: bool) -> Object:
    """Fields are chosen by name, so whatever receipts gain stays inside."""
    whole = receipts.receipt_content(view, name, receipts.known_values(view, name), None)
    members, stored = view.members("rule", name), view.ref(refs.CASE / name)
    tasks = [each for each in tasks_of(view, name, uses_of(view, members, ranges=0)) if not each.done]
    asker = view.note(stored["note"] if stored else None)
    content = {key: whole[key] for key in _SHARED} | {
        "time": making(view, name).time,
        "sender": vars(sender),
        **{key: asker.get(key) for key in ("requester", "received", "reference")},
        "preserved_documents": len(documents.among(view, view.members("doomed", name) - view.erased)),
        "training_runs": len(whole["runs"]),
        "to_do": {kind: sum(each.kind == kind for each in tasks) for kind in ("export", "remote", "inputs")},
    }
    if content["kind"] in ("source", "grant") and not names:  # these values are the organisation's own names
        content |= {"values": [], "results": []}
    if names:
        content |= {key: whole[key] for key in ("snapshots", "runs", "exposure")}
        content["models"] = whole["out_of_reach"]["models"]
    return content


def _done(content: Object) -> str:
    total, erased, kept = content["documents"], content["erased_documents"], content["preserved_documents"]
    found = f"We held {count(total)} that your request covers, counting copies." if total else ""
    if not total:
        found = "We hold no document that your request covers."
        found = "We hold no training text that your request covers." if content["records"] else found
    lines = [found]
    if erased:
        lines.append(f"We have permanently erased {erased:,} from our store of training data.")
    if kept:
        lines.append(f"We are obliged to preserve {kept:,} for now, for legal reasons, and have stopped all use.")
    if withheld := total - erased - kept:
        stays = "It remains" if withheld == 1 else "They remain"
        lines.append(f"We have withdrawn {withheld:,} from use in training. {stays} in storage.")
    if content["spared"]:
        lines.append("Some of the erased content was identical to another document's, and was kept with that one.")
    if contracts := content["contracts"]:
        gone = content["contracts_erased"] == contracts
        lines.append(f"We have {'erased' if gone else 'withdrawn'} {count(contracts, 'contract')}.")
    later = "will not be stored" if content["erase"] else "will be withdrawn too"
    return " ".join([*lines, f"Anything that it covers and that reaches us later {later}."])


def _use(content: Object) -> list[Paragraph]:
    runs, lines = content["training_runs"], list[Paragraph]()
    if runs:
        lines.append(
            f"Material that your request covers was in the data of {count(runs, 'training run')}. What we have done"
            " does not change models that were already trained."
        )
    elif content["documents"]:
        lines.append("Our records show no training run that was given this material.")
    if content["after_erasures"] and content["kind"] not in ("url", "domain", "hash"):
        lines.append("We cannot tell whether your request also covers documents that we erased earlier.")
    named = {"Training runs": "runs", "Models": "models", "Sets of training data": "snapshots"}
    details = [f"{label}: {', '.join(content[key])}" for label, key in named.items() if content.get(key)]
    details += map(exposure_line, content.get("exposure", ()))
    return [*lines, details] if details else lines


def _remaining(content: Object) -> list[Paragraph]:
    to_do = content["to_do"]
    waiting = [
        to_do["export"] and f"{count(to_do['export'], 'set')} of files prepared for training",
        to_do["remote"] and content["records"] and f"{count(to_do['remote'], 'mirror')} of our store",
        to_do["inputs"] and "the files from which the material was first loaded, and any backups",
    ]
    listed = [each for each in waiting if each]
    return ["These copies have not been updated yet:", listed] if listed else []


def letter(content: Object) -> list[Paragraph]:
    received = f" that we received on {_day(content['received'])}" if content["received"] else ""
    heading = [
        content["requester"] and f"To: {content['requester']}",
        f"Date: {_day(content['issued'])}",
        content["reference"] and f"Reference: {content['reference']}",
    ]
    values = receipts.value_lines(content) if content["values"] else []
    noun = _NOUNS.get(content["kind"], "item") + "s" * (len(values) != 1)
    named: list[Paragraph] = [f"It concerns the following {noun}:", values] if values else []
    return [
        "\n".join(filter(None, heading)),
        f"This is our reply to your request{received}. We acted on it on {_day(content['time'])}.",
        *named,
        _done(content),
        *_use(content),
        *_remaining(content),
        *([_SCOPES[content["kind"]]] if content["kind"] in _SCOPES else []),
        f"{content['sender']['name']}\n{content['sender']['contact']}",
    ]


def letter_text(paragraphs: list[Paragraph]) -> str:
    blocks = (each if isinstance(each, str) else "\n".join(f"- {line}" for line in each) for each in paragraphs)
    return plain("\n\n".join(blocks)) + "\n"


def _html(paragraph: Paragraph) -> str:
    if isinstance(paragraph, str):
        return f"<p>{escape(plain(paragraph))}</p>"
    return f"<ul>{''.join(f'<li>{escape(plain(line))}</li>' for line in paragraph)}</ul>"


def reply(store: Store, rule: str, *, names: bool = False) -> Reply:
    """The reply to a standing takedown, as things are today. `names` adds those of runs, models and snapshots."""
    view = store.view()
    if view[refs.RULE / (name := find_rule(view, rule))].get("lifted"):
        raise RefusedError("the takedown has been lifted, so a reply would not be true")
    if not (sender := organisation_in(view)):
        raise InputError("a reply needs a sender: run `prov case --organisation NAME --contact TEXT` once")
    content = reply_content(view, name, sender, names=names)
    signed, paragraphs = sign_statement(view, "receipt", content), letter(content)
    page = Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        sender=escape(plain(sender.name)),
        letter="\n".join(map(_html, paragraphs)),
        signed=b64encode(signed).decode(),
        root=content["root"],
    )
    return Reply(content, letter_text(paragraphs), page, signed)
