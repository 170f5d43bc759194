"""Which texts may be shown to someone who looks at the store, and those texts masked."""

import re

import orjson

from cas.core.media import CHAT
from cas.core.sets import Members, union
from cas.query.cat import chunks_at
from cas.rights.gate import been_through, decide, personal
from cas.steps.pii.masking import mask, mask_value
from cas.store import documents, graph
from cas.store.view import View

_READ = 1 << 16  # bytes of a text
_SHORTEST = 3  # characters of a fragment
_MARGIN = 1000  # characters that are cut from the end of a longer one, where half an identifier may lie


def hidden_texts(view: View, members: Members) -> Members:
    """The records whose text is not shown even masked: the gate has ended their use, or they may be sensitive."""
    reasons = decide(view, members).reasons
    ended = union(reasons.get(reason, Members()) for reason in ("removed", "expired", "pii"))
    return ended | (members & (view.found("review:sensitive", "pending", "rejected") | view.found("dropped")))


def start_of(view: View, at: int, size: int) -> str:
    body = bytearray()
    for chunk in chunks_at(view, at):
        body += chunk[: size - len(body)]
        if len(body) >= size:
            break
    return body.decode(errors="replace")


def _without_fragments(view: View, at: int, masked: str) -> str:
    """A step may have cut an identifier short, so that no pattern knows it. The text that it came from still does."""
    secret = set[str]()
    for earlier in (graph.with_ancestors(view, Members([at])) & view.found("format", "text")) - view.erased:
        text = start_of(view, earlier, _READ)
        secret |= set(text.lower().split()).difference(mask(text).lower().split())
    hidden = " ".join(secret)

    def without(word: re.Match[str]) -> str:
        core = word[0].lower().strip(".,;:")
        return "[MASKED]" if len(core) >= _SHORTEST and not core.isalpha() and core in hidden else word[0]

    return re.sub(r"\S+", without, masked) if hidden else masked


def masked_text(view: View, at: int) -> str | None:
    """The start of a record's own text, or None if it may not be shown or patterns cannot be trusted on it."""
    view, itself = view.within(), Members([at])
    line = documents.versions(view, itself)
    refused_by_pii = union(of for value, of in view.values("dropped").items() if value.startswith("pii/"))
    if hidden_texts(view, itself | (line - view.found("dropped"))) or line.intersect(refused_by_pii):
        return None
    if at not in view.found("format", "text") or at in personal(view) - been_through(view, "pii"):
        return None
    if not view.folder.has_bodies():
        return None
    record, text = view.record(at).record, start_of(view, at, _READ)
    if record["type"] != CHAT:
        masked = _without_fragments(view, at, mask(text))
        return masked if record["size"] <= _READ else masked[:-_MARGIN]
    whole = record["size"] <= _READ
    return orjson.dumps(mask_value(orjson.loads(text)), option=orjson.OPT_INDENT_2).decode() if whole else None
