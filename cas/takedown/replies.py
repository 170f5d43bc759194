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
from cas.core.sets import union
from cas.core.wording import count, exposure_line, plain
from cas.query.history import runs_using
from cas.query.uses import uses_of
from cas.query.without_subjects import without_subject
from cas.rights.selectors import tokens_of
from cas.store import documents
from cas.store.keys.statements import sign_statement
from cas.store.store import Store
from cas.store.view import View
from cas.takedown import receipts
from cas.takedown.cases import find_rule, making, tasks_of
from cas.takedown.earlier_use import reached_by, runs_by_reading
from cas.takedown.holds import protected

_TEMPLATE = Path(__file__).with_name("templates") / "reply.html"
_MONTHS = "January February March April May June July August September October November December".split()
_SHARED = (
    "rule kind erase commit store root head issued values scope results documents erased_documents records erased"
    " awaiting_erasure after_erasures contracts contracts_erased spared erased_earlier lifted lifted_results"
).split()
_NOUNS = {"url": "URL", "domain": "site", "prefix": "section", "subject": "identifier", "grant": "contract"}
_SCOPES = {
    "subject": "We matched your identifier, in those of our sources that record whose each document is. We did not"
    " search texts, so documents that mention you, or that were stored without your identifier, may be held.",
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
    waiting = view.members("doomed", name) - view.erased
    preserved = union(protected(view, waiting).values())
    content = {key: whole[key] for key in _SHARED} | {
        "time": making(view, name).time,
        "sender": vars(sender),
        **{key: asker.get(key) for key in ("requester", "received", "reference")},
        "preserved_documents": len(documents.among(view, preserved)),
        "pending_documents": len(documents.among(view, waiting - preserved)),
        "unnamed": max(0, len(tokens_of(view[refs.RULE / name])) - len(whole["values"])),
        "without_subject": without_subject(view, whole["kind"]),
        "training_runs": len(whole["runs"]),
        "reading": runs_by_reading(whole["runs"], whole["exposure"]),
        # The others had erased documents, of which it cannot always be told which the request covers.
        "runs_in_doubt": len(whole["runs"]) > len(runs_using(view, reached_by(view, name))),
        "to_do": {kind: sum(each.kind == kind for each in tasks) for kind in ("export", "remote", "inputs")},
    }
    if content["kind"] in ("source", "grant") and not names:  # these values are the organisation's own names
        content |= {"values": [], "results": [], "lifted_results": []}
    if names:
        content |= {key: whole[key] for key in ("snapshots", "runs", "exposure")}
        content["models"] = whole["out_of_reach"]["models"]
    return content


def _done(content: Object) -> str:
    total, erased, kept = content["documents"], content["erased_documents"], content["preserved_documents"]
    pending, request = content["pending_documents"], "the rest of your request" if content["lifted"] else "your request"
    # The figure for each value is that of the day on which the rule was made.
    more = " and anything that reached us later" * (total > sum(each["documents"] for each in content["results"]))
    found = f"We held {count(total)} that {request} covers, counting copies{more}."
    if content["lifted"] and erased:  # nothing tells which value an erased document had matched
        found = f"We held {count(total)} that {request} covers or that we had already erased, counting copies."
    if not total:
        found = f"We hold no {'training text' if content['records'] else 'document'} that {request} covers."
    if content["kind"] == "subject":  # the store cannot know that nothing else is this person's
        found = found if total else f"We found no document filed under an identifier in {request}."
    lines = [found]
    if content["erased_earlier"]:
        lines.append("We once held material that it covers, and had erased that before we acted on this request.")
    if erased:
        lines.append(f"We have permanently erased {erased:,} from our store of training data.")
    if kept:
        lines.append(f"We are obliged to preserve {kept:,} for now, for legal reasons, and have stopped all use.")
    if pending:
        lines.append(f"We have yet to erase {pending:,}, and have stopped all use.")
    if withheld := total - erased - kept - pending:
        stays = "It remains" if withheld == 1 else "They remain"
        lines.append(f"We have withdrawn {withheld:,} from use in training. {stays} in storage.")
    if content["spared"]:
        lines.append("Some of the erased content was identical to another document's, and was kept with that one.")
    if contracts := content["contracts"]:
        gone = content["contracts_erased"] == contracts
        lines.append(f"We have {'erased' if gone else 'withdrawn'} {count(contracts, 'contract')}.")
    later = "will not be stored" if content["erase"] else "will be withdrawn too"
    if unsearched := content["without_subject"]:
        lines.append(f"Our search left out {count(unsearched)} from sources that do not record whose each one is.")
    covered = "is filed under your identifier" if content["kind"] == "subject" else "it covers"
    return " ".join([*lines, f"Anything that {covered} and that reaches us later {later}."])


def _use(content: Object) -> list[Paragraph]:
    reading, lines = content["reading"], list[Paragraph]()
    read, unsure, planned = (count(reading[key], "training run") for key in ("read", "unsure", "planned"))
    material = "Material that your request covers"
    was = f"{material} {'may have been' if content['runs_in_doubt'] else 'was'}"
    said = [
        reading["read"] and f"{material} was read by {read}.",
        reading["unsure"] and f"{was} in the data of {unsure}, for which we cannot tell whether it was read.",
        reading["planned"] and f"{was} planned for {planned}, which by our records did not read it.",
        (reading["read"] or reading["unsure"])
        and "What we have done does not change models that were already trained.",
    ]
    if content["training_runs"]:
        lines.append(" ".join(filter(None, said)))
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
    concerns = "Our decision stands for" if content["lifted"] else "It concerns"
    named: list[Paragraph] = [f"{concerns} the following {noun}:", values] if values else []
    if values and content["unnamed"]:
        values.append(f"{content['unnamed']:,} more, which we no longer keep in a readable form")
    if content["lifted"]:
        stays = " What we had already erased stays erased." * content["erase"]
        named += [
            "We have since reversed our decision on the following part of your request. What we hold of it, or"
            f" collect later, may be used in training.{stays}",
            receipts.lifted_lines(content),
        ]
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


def render_page(content: Object, signed: bytes) -> str:
    return Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        sender=escape(plain(content["sender"]["name"])),
        letter="\n".join(map(_html, letter(content))),
        signed=b64encode(signed).decode(),
        root=content["root"],
    )


def reply(store: Store, rule: str, *, names: bool = False) -> Reply:
    """The reply to a standing takedown, as things are today. `names` adds those of runs, models and snapshots."""
    view = store.view()
    if view[refs.RULE / (name := find_rule(view, rule))].get("lifted"):
        raise RefusedError("the takedown has been lifted, so a reply would not be true")
    if not (sender := organisation_in(view)):
        raise InputError("a reply needs a sender: run `prov case --organisation NAME --contact TEXT` once")
    content = reply_content(view, name, sender, names=names)
    signed = sign_statement(view, "receipt", content)
    return Reply(content, letter_text(letter(content)), render_page(content, signed), signed)
