"""What a signer declares of records. A declaration settles what is unknown, and never overrides evidence."""

from typing import Literal, NamedTuple

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members, union
from cas.core.vocabulary import UNCLAIMED, UNNEEDED
from cas.core.wording import count
from cas.rights import licenses, rules
from cas.store import documents, graph
from cas.store.transaction import Transaction
from cas.store.view import View


class Declarations(NamedTuple):
    license: str | None = None
    grant: str | None = None
    assume_allowed: bool = False  # the collector honoured opt-outs
    replace_license: bool = False  # `license` may take the place of another that was declared

    def __str__(self) -> str:
        parts = (
            self.license and f"licence {self.license}",
            self.grant and f"grant {self.grant}",
            "opt-outs were honoured" if self.assume_allowed else None,
        )
        return ", ".join(filter(None, parts))

    def check(self, view: View) -> None:
        if self.replace_license and self.license is None:
            raise InputError("--replace-license needs the new licence: give --license too")
        if self.license is not None and licenses.normalize(self.license) is None:
            raise InputError(
                f"{self.license!r} is not a licence that prov knows: give an SPDX id such as CC-BY-4.0,"
                " LicenseRef-NAME for terms of your own, or --grant"
            )
        if self.grant is not None and view.ref(refs.GRANT / self.grant) is None:
            raise InputError(
                f"there is no grant {self.grant!r}: `prov grant list` shows them, `prov grant add` makes one"
            )
        for _, rule in rules.standing_rules(view) if self.grant else ():
            if rule["kind"] == "grant" and rule["erase"] and self.grant in rule["names"]:
                raise RefusedError(
                    f"what the grant {self.grant} covers was erased, and is not stored again: use a new grant"
                )

    def check_replacing(self, view: View, members: Members) -> None:
        """Refuse to replace a licence that was declared for these stored records, unless that was asked for."""
        if not (self.license and members) or self.replace_license:
            return
        license = licenses.normalize(self.license)
        claims = view.values("claim", documents.among(view, members) - view.erased)
        others = {name: len(of) for name, of in claims.items() if of and name not in (license, UNCLAIMED, UNNEEDED)}
        if others:
            held = ", ".join(f"{name} for {count(number, 'document')}" for name, number in others.items())
            raise RefusedError(
                f"another licence is declared already: {held}. To put {license} in its place, give --replace-license"
                " (in Python, replace_license=True)",
                declared=others,
            )


def declare_finding(
    transaction: Transaction, signal: Literal["claim", "grant", "robots", "tdm"], value: str, members: Members
) -> None:
    """Record a declared finding on these records and their descendants."""
    held = transaction.verdicts(signal, members)
    news = (members - held.pop((value, "declared"), Members())) | union(held.values())  # a join may have left rivals
    verdicts = graph.handed_down(transaction, signal, {(value, "declared"): news})
    merged = transaction.found("merged", among=union(verdicts.values()))
    if merged and (signal == "grant" or (signal == "claim" and licenses.is_open(value))):
        # A merged document gets a permission only if all its parents have it.
        others = documents.originals_behind(transaction, merged) - news
        mixed = graph.with_descendants(transaction, others - transaction.found(signal, value)) & merged
        verdicts = {verdict: of - mixed for verdict, of in verdicts.items()}
    transaction.record_finding(signal, verdicts)


def declare(transaction: Transaction, members: Members, said: Declarations) -> None:
    """Apply declarations to fetches and imports, and so to all that is made from them."""
    members = documents.without_evidence(transaction, members)
    if said.license:
        declare_finding(transaction, "claim", licenses.normalize(said.license) or said.license, members)
    if said.grant:
        declare_finding(transaction, "grant", said.grant, members)
        rules.enforce(transaction, members)
    if said.assume_allowed:
        # The declaration also says that rows with URLs are web pages, which need no licence.
        pages = members & transaction.found("located") & _of_kinds(transaction, "other", "public", "crawl")
        declare_finding(transaction, "claim", "unneeded", pages & transaction.found("claim", "unknown"))
        robots = (members & transaction.found("robots", "unknown")) | (pages - transaction.found("robots"))
        declare_finding(transaction, "robots", "allowed", robots)
        tdm = (members & transaction.found("tdm", "unknown")) | (pages - transaction.found("tdm"))
        declare_finding(transaction, "tdm", "none", tdm)


def _of_kinds(view: View, *kinds: refs.SourceKind) -> Members:
    sources = view.values("source").items()
    return union(members for name, members in sources if view[refs.SOURCE / name]["kind"] in kinds)
