"""The keyword arguments that `add`, `fetch`, `work` and `sign_in` share, and their checks."""

import re
from collections.abc import Mapping
from typing import TypedDict

from cas.core import refs
from cas.core.errors import InputError
from cas.core.names import KINDS, check_name
from cas.ingest.readers.splits import ReadOptions, check_fields
from cas.ingest.recording import Given
from cas.parallel.pool import Jobs
from cas.rights.declarations import Declarations
from cas.store.view import View

_VANTAGE = re.compile(r"([^:\s][^:]{0,63}):([A-Za-z]{2})")


class ReadKeywords(TypedDict, total=False):
    source: str | None
    kind: refs.SourceKind | None
    collector: str | None
    agent: str | None
    vantage: str | None
    fields: Mapping[str, str] | None
    in_place: bool
    keep_going: bool
    jobs: Jobs


class CommitKeywords(TypedDict, total=False):
    license: str | None
    replace_license: bool
    grant: str | None
    assume_allowed: bool
    replace_rows: bool
    dataset: str
    message: str | None
    jobs: Jobs


class AddKeywords(ReadKeywords, CommitKeywords):
    pass


def refuse_unknown(function: str, keywords: Mapping[str, object], declared: type) -> None:
    """Raise what Python would for a misspelt keyword, which `**keywords` lets through."""
    if unknown := keywords.keys() - declared.__annotations__:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")


def refuse_parents(keywords: ReadKeywords) -> None:
    if "parents" in (keywords.get("fields") or ()):
        raise InputError("rows with parents are a step's output: add them with `prov import-step`")


def check_reading(view: View | None, keywords: ReadKeywords) -> tuple[Given, ReadOptions]:
    given = Given(
        keywords.get("source"),
        keywords.get("kind"),
        keywords.get("collector"),
        keywords.get("agent"),
        keywords.get("vantage"),
    )
    fields = check_fields(keywords.get("fields"))
    return check_given(view, given), ReadOptions(
        fields, keywords.get("keep_going", False), keywords.get("in_place", False)
    )


def check_commit(view: View, keywords: CommitKeywords) -> Declarations:
    check_name("dataset", keywords.get("dataset", "main"))
    said = Declarations(
        keywords.get("license"),
        keywords.get("grant"),
        keywords.get("assume_allowed", False),
        keywords.get("replace_license", False),
    )
    said.check(view)
    return said


def check_given(view: View | None, given: Given) -> Given:
    if given.kind is not None and given.kind not in KINDS:
        raise InputError(f"there is no kind {given.kind!r}: choose from {', '.join(KINDS)}")
    if given.vantage is not None:
        if not (vantage := _VANTAGE.fullmatch(given.vantage.strip())):
            raise InputError(f"--vantage is {given.vantage!r}: write NETWORK:COUNTRY, such as datacenter:DE")
        given = given._replace(vantage=f"{vantage[1]}:{vantage[2].upper()}")
    for text in (given.source, given.collector):
        if text is not None and not (text.strip() and text.isprintable()):
            raise InputError(f"{text!r} cannot name a source or collector: give one line of text")
    if view and given.source and (held := view.ref(refs.SOURCE / view.index_keys.source(given.source))):
        if given.kind not in (None, held["kind"]):
            raise InputError(
                f"the source {given.source} is of kind {held['kind']}: drop --kind, or name another source"
            )
        given = given._replace(kind=held["kind"])
    return given
