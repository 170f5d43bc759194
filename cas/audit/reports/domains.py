"""Registrable domains, ranked by the size of the content that was used."""

from collections.abc import Sequence

from cas.audit.reports.facts import Facts, Share, Source

SME_LIMIT = 1000


class Domains:
    """By the ICANN part of the Public Suffix List. An IP address, or a host that is itself a suffix, stands alone."""

    def __init__(self, facts: Facts, sources: Sequence[Source]) -> None:
        self._totals = totals = facts.tally.by_host(facts.view, [source.id for source in sources])
        for host in [host for host, row in totals.items() if row[0] <= 0]:
            del totals[host]
        if deep := [host for host in totals if host.count(".") > 1 and not host.rpartition(".")[2].isdigit()]:
            from publicsuffixlist import PublicSuffixList

            registrable = PublicSuffixList(only_icann=True).privatesuffix
            for host in deep:
                (documents, size), domain = totals.pop(host), registrable(host) or host
                before = totals.get(domain, (0, 0))
                totals[domain] = [before[0] + documents, before[1] + size]
        self._sizes = sorted([row[1] for row in totals.values()], reverse=True)
        self.bytes = sum(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def largest(self, number: int) -> list[Share]:
        """This many, and those that tie for last place."""
        least = min(self._sizes[:number], default=0)
        chosen = sorted((-row[1], name, row[0]) for name, row in self._totals.items() if row[1] >= least)
        return [Share(name, documents, -size) for size, name, documents in chosen]

    def to_publish(self, *, sme: bool) -> list[Share]:
        """The top 10%, or an SME's 5% but at most 1,000, rounded up."""
        top = self.largest(-(-len(self) // (20 if sme else 10)))
        return top[:SME_LIMIT] if sme else top
