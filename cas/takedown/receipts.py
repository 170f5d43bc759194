"""A removal's receipt: a signed statement and a page, for the organisation's own files. `replies` is what is sent."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.ids import CommitId
from cas.core.sets import union
from cas.core.signing import open_signed
from cas.core.times import iso, now
from cas.core.wording import count, exposure_line, token_lines
from cas.query.history import removal
from cas.query.matching import choose_rules, match_values
from cas.query.uses import remotes_of, without_folders
from cas.rights.reach import BY_ADDRESS
from cas.rights.selectors import Token, named_by_hash, token_of, tokens_of, version_of
from cas.store import documents, user_config
from cas.store.acts import act_of, commits_of
from cas.store.keys.statements import sign_statement
from cas.store.storage.disk import replace_file
from cas.store.store import PathLike, Store
from cas.store.view import View
from cas.takedown.case_notes import stored_values
from cas.takedown.earlier_use import uses_by
from cas.takedown.holds import protected

MAX_RECEIPT = 64 << 20
_RANGES = 1000  # records whose token ranges are stated
_TEMPLATE = Path(__file__).with_name("templates") / "receipt.html"
_KINDS: dict[refs.RuleKind, str] = {
    "url": "URL",
    "prefix": "URLs that start with",
    "domain": "Site, with its subdomains",
    "record": "Record",
    "hash": "Content with the digest",
    "subject": "Data subject",
    "source": "Source",
    "grant": "Grant",
}


_BY_ADDRESS = "Documents were matched by their recorded URL. The same text under another, or none, may be held."
SCOPES = {
    "subject": "Only subject ids were matched. Texts were not searched, so documents that mention this person, or that"
    " were stored without an id, may be held.",
    "hash": "Only exactly these bytes were matched. A copy that differs by one byte may be held.",
    **dict.fromkeys(BY_ADDRESS, _BY_ADDRESS),
}


@dataclass
class Receipt:
    signed: str  # the path of the COSE file
    page: str  # the path of the HTML page, which has the COSE file inside it
    content: Object


def prepare_folder(store: Store, folder: PathLike | None) -> Path:
    """Make the folder for receipts. They name what was removed, so the default is private, beside the user's keys."""
    path = (Path(folder) if folder is not None else user_config.home() / "receipts").resolve()
    if path.is_relative_to(store.path):
        raise InputError(f"{path} is inside the store, and a receipt names what was removed: choose another folder")
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {path} for the receipt ({error.strerror}): choose another folder") from error
    return path


def kept_receipts(name: str) -> list[Path]:
    """The files of a rule's receipts beside this user's keys."""
    return sorted((user_config.home() / "receipts").glob(f"receipt-{name}[.-]*"))


def _given_values(view: View, name: str) -> dict[str, bool]:
    """The values that a rule was given, and whether each still stands.

    Those that the store does not keep come from its first receipt, if that is here.
    """
    rule, found = view[refs.RULE / name], {}
    values = [value for value, *_ in stored_values(view, name)]
    if not (values and all(values)) and (first := user_config.home() / "receipts" / f"receipt-{name}.cose").is_file():
        values = open_signed("receipt", first.read_bytes(), str(first)).content["content"]["values"]
    standing = tokens_of(rule)
    for value in filter(None, values):
        with suppress(InputError):  # an abbreviated id, whose record is erased
            found[value] = token_of(view, rule["kind"], value, version_of(rule)) in standing
    return found


def known_values(view: View, name: str) -> list[str]:
    """Those of a rule's standing values that can still be read."""
    return [value for value, stands in _given_values(view, name).items() if stands]


def _lifted(view: View, name: str) -> Object:
    """How many values have been taken out of a rule, and what those that can still be read had matched."""
    lifts = (act_of(view, each) for each in commits_of(view, "restore", setting=refs.RULE / name))
    number = sum(act.note.get("narrowed", {}).get(name, 0) for act in lifts)
    values = [value for value, stands in _given_values(view, name).items() if not stands] if number else []
    return {
        "lifted": number,
        "lifted_results": _results(view, view[refs.RULE / name], view[refs.TOMBSTONE / name], values),
    }


def receipt_content(view: View, name: str, values: Sequence[str], reason: str | None) -> Object:
    """What a receipt states. Input files and remotes are only counted, since the requester need not see their names."""
    made, facts = removal(view, name), view[refs.TOMBSTONE / name]
    rule, members = view[refs.RULE / name], view.members("rule", name)
    originals = documents.among(view, members)
    uses = uses_by(view, name, values, _RANGES)
    waiting = view.members("doomed", name) - view.erased
    contracts = named_by_hash(view, [rule], (*view.blobs, *view.replaced))
    return {
        **{key: made[key] for key in ("rule", "kind", "erase", "commit", "time", "author")},
        "by": act_of(view, CommitId(bytes.fromhex(made["commit"]))).by,
        "store": view.commits[0].hex(),
        "root": view.authority.roots[-1],
        "head": view.head.hex(),
        "issued": iso(now()),
        "values": [_encodable(value) for value in values],
        "reason": _encodable(reason or made["reason"]),
        "scope": SCOPES.get(made["kind"]),
        "results": _results(view, rule, facts, values),
        "documents": len(originals),
        "erased_documents": len(originals & view.erased),
        "records": len(members),
        "erased": len(members & view.erased),
        "awaiting_erasure": len(waiting),
        "under_hold": len(union(protected(view, waiting).values())),
        "erased_earlier": bool(tokens_of(rule).intersection(_erased_earlier(facts))),
        **_lifted(view, name),
        "after_erasures": any(of for _, of in view.sets("snapshot", view.erased - members)),
        "contracts": len(contracts),
        "contracts_erased": len(contracts & view.replaced.keys()),
        "spared": facts["spared"],
        "snapshots": uses.snapshots,
        "runs": uses.runs,
        "exposure": uses.exposure,
        "tokens": without_folders(uses.tokens),
        "tokens_left_out": uses.tokens_left_out,
        "out_of_reach": {
            "exports": list(map(delivered, uses.exports)),
            "models": uses.models,
            "in_place": facts["in_place"],
            "remotes": len(remotes_of(view)),
        },
    }


def delivered(export: Mapping[str, Any]) -> Object:
    """A reader leaves no files: its `documents` are those that it was set to give, read or not."""
    stated = {"snapshot": export["snapshot"], "run": export["run"], "documents": export["documents"]}
    return {**stated, "planned": True} if export["format"] == "reader" else stated


def _erased_earlier(facts: refs.Tombstone) -> list[Token]:
    return facts["earlier"]["named"] if "earlier" in facts else []


def _results(view: View, rule: refs.Rule, facts: refs.Tombstone, values: Sequence[str]) -> list[Object]:
    """What each value matched when the rule was made. A rule of format 1 did not note that."""
    if "matched" not in facts:
        return []
    counts = {token: {"documents": named, "near": near} for token, named, near in facts["matched"]}
    counts |= {
        token: {"documents": 0, "near": 0, **counts.get(token, {}), "erased_earlier": True}
        for token in _erased_earlier(facts)
    }
    nothing = {"documents": 0, "near": 0}
    return [{"value": _encodable(each), **counts.get(token_of(view, rule["kind"], each), nothing)} for each in values]


def value_lines(content: Object) -> list[str]:
    lines = []
    for each in content["results"]:
        held = count(each["documents"]) if each["documents"] else "no document matched at the time"
        held = "held once, and erased before this request" if each.get("erased_earlier") else held
        # If the id itself matched, one in another letter case is someone else's and is not disclosed.
        shows_near = each["near"] and not (content["kind"] == "subject" and each["documents"])
        near = f"; {count(each['near'])} under a similar name, which this did not cover" if shows_near else ""
        lines.append(f"{each['value']}: {held}{near}")
    return lines or content["values"] or ["Not stated: the store keeps only a digest of it"]


def lifted_lines(content: Object) -> list[str]:
    lines = [
        f"{each['value']}: {count(each['documents']) if each['documents'] else 'no document'} matched at the time"
        for each in content["lifted_results"]
    ]
    unnamed = content["lifted"] - len(lines)
    return [*lines, f"{count(unnamed, 'item')}, not named here"] if unnamed > 0 else lines


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _outcome(content: Object) -> list[str]:
    records, erased, waiting = content["records"], content["erased"], content["awaiting_erasure"]
    request = "the rest of the request" if content["lifted"] else "the request"
    lines = [f"Lifted since, and no longer withheld by this takedown: {each}." for each in lifted_lines(content)]
    lines.append(
        f"{request.capitalize()} reached {count(content['documents'], 'document')}."
        f" Counting derived texts and copies, the store had {count(records, 'record')}."
        if records
        else f"No training data that the store now holds matched {request}."
    )
    if content["lifted"] and erased:
        lines.append("Those counts include what had been erased of the lifted part.")
    if content["after_erasures"]:
        lines.append(
            "Documents that were erased earlier are not counted. Where the store can still tell that the request"
            " covers one, the snapshots and runs that had it are listed."
        )
    lines += [content["scope"]] if content["scope"] else []
    if erased:
        lines.append(f"Destroyed in the store: {count(erased, 'record')}.")
    if held := content["under_hold"]:
        lines.append(f"Withheld from all use, but kept until a legal hold ends: {count(held, 'record')}.")
    if waiting > held:
        lines.append(f"Withheld from all use, and yet to be destroyed: {count(waiting - held, 'record')}.")
    if withheld := records - erased - waiting:
        lines.append(f"Withheld from all use, and still stored: {count(withheld, 'record')}.")
    if content["contracts_erased"]:
        lines.append(f"Destroyed in the store: {count(content['contracts_erased'], 'contract')}.")
    if kept := content["contracts"] - content["contracts_erased"]:
        lines.append(f"Withheld from all use, and still stored: {count(kept, 'contract')}.")
    if content["spared"]:
        lines.append(
            f"At the time of the erasure, the content of {count(content['spared'], 'record')} also belonged to a"
            " record that was not erased, and so that content was kept."
        )
    later = "is not stored" if content["erase"] else "is withheld too"
    return [*lines, f"The rule stands: whatever it covers that arrives later {later}."]


def _out_of_reach(content: Object) -> list[str]:
    beyond = content["out_of_reach"]
    lines = [
        f"{'A reader' if 'planned' in each else 'An export'} of {each['snapshot']}"
        f"{' for the run ' + each['run'] if each['run'] else ''}"
        f" {'was set to deliver' if 'planned' in each else 'delivered'} {each['documents']:,} of these records."
        for each in beyond["exports"]
    ]
    if content["after_erasures"] and content["snapshots"]:
        lines.append("Exports of the snapshots above may also hold documents that were erased from the store earlier.")
    if content["runs"]:
        named = f" ({', '.join(beyond['models'])})" if beyond["models"] else ""
        lines.append(f"Models that the runs above trained{named} are unchanged.")
    lines += map(exposure_line, content["exposure"])
    lines += token_lines(content["tokens"], content["tokens_left_out"])
    if beyond["in_place"]:
        lines.append(f"The store only pointed to {count(beyond['in_place'], 'input file')}, which it did not change.")
    if beyond["remotes"]:
        lines.append(f"The store has {count(beyond['remotes'], 'remote')}, each unchanged until it is next updated.")
    return [*lines, "The files that the documents were added from, and any backups or clones, are outside the store."]


def render_page(content: Object, signed: bytes) -> str:
    # A template engine would take longer to load than the removal takes.

    def items(lines: Sequence[str]) -> str:
        return "".join(f"<li>{escape(line)}</li>" for line in lines)

    plain = {key: str(content[key]) for key in ("rule", "reason", "by", "commit", "store", "root")}
    plain |= {key: f"{content[key][:19].replace('T', ' ')} UTC" for key in ("time", "issued")}
    # A snapshot's trie has no subjects or prefixes, so for those an earlier erasure can hide a use.
    unknown = content["after_erasures"] and content["kind"] not in ("url", "domain", "hash")
    for key in ("runs", "snapshots"):
        doubt = ["cannot be determined for documents that were erased earlier"] if unknown else []
        plain[key] = "; ".join(filter(None, [", ".join(content[key]), *doubt])) or "None"
    return Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        {key: escape(text) for key, text in plain.items()},
        title="Erasure receipt" if content["erase"] else "Removal receipt",
        kind=_KINDS[content["kind"]],
        values=items(value_lines(content)),
        outcome=items(_outcome(content)),
        out_of_reach=items(_out_of_reach(content)),
        signed=b64encode(signed).decode(),
    )


def write_receipt(view: View, name: str, values: Sequence[str], reason: str | None, folder: Path, role: str) -> Receipt:
    content = receipt_content(view, name, values, reason)
    signed = sign_statement(view, "receipt", content, role)
    # Never overwrite an earlier receipt: it may state values and a reason that the store no longer has.
    stem, issue = f"receipt-{name}", 1
    while any((folder / f"{stem}.{suffix}").exists() for suffix in ("cose", "html")):
        issue += 1
        stem = f"receipt-{name}-{issue}"
    signed_path, page_path = folder / f"{stem}.cose", folder / f"{stem}.html"
    replace_file(signed_path, signed, mode=0o600)
    replace_file(page_path, render_page(content, signed).encode(), mode=0o600)
    return Receipt(str(signed_path), str(page_path), content)


def receipt(
    store: Store,
    rule: str | None = None,
    *,
    kind: str | None = None,
    values: str | Sequence[str] = (),
    folder: PathLike | None = None,
) -> Receipt:
    """Issue a standing rule's receipt again, as things are today.

    The store has only digests of an erasure's values. Its receipt names them only if the rule is chosen by them.
    """
    view = store.view()
    chosen, values = choose_rules(view, rule, kind, values)
    name, (held, named) = list(chosen.items())[-1]
    if any(token_of(view, held["kind"], value, version_of(held)) not in named for value in values):
        raise InputError(f"the rule {name} was not given all of those values: ask for one rule's receipt at a time")
    if values and (missed := union(match_values(view, held["kind"], values).named) - view.members("store", "removed")):
        raise RefusedError(
            f"the rule {name} was made when fewer spellings counted as the same, and misses {count(len(missed))}:"
            " run `prov remove` again, which writes a new receipt"
        )
    kept = known_values(view, name) if not (values or held["erase"]) else []
    return write_receipt(view, name, values or kept, None, prepare_folder(store, folder), "writer")


def todays_receipt(view: View, name: str) -> tuple[bytes, str]:
    """A receipt as things are now, signed and as a page. It writes no file."""
    content = receipt_content(view, name, known_values(view, name), None)
    return (signed := sign_statement(view, "receipt", content)), render_page(content, signed)
