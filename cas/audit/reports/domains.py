"""Registrable domains, ranked by the size of the content that was used."""

from collections import Counter
from collections.abc import Sequence

from cas.audit.reports.facts import Facts, Share, Source

SME_LIMIT = 1000


def ranked_domains(facts: Facts, sources: Sequence[Source]) -> list[Share]:
    """By the ICANN part of the Public Suffix List. An IP address, or a host that is itself a suffix, stands alone."""
    by_host, host_bytes = facts.tally.by_host(facts.view, [source.id for source in sources])
    if not by_host:
        return []
    from publicsuffixlist import PublicSuffixList

    registrable = PublicSuffixList(only_icann=True).privatesuffix
    documents, size = Counter[str](), Counter[str]()
    for host, number in by_host.items():
        is_address = host.endswith("]") or host.rpartition(".")[2].isdigit()
        domain = host if is_address else registrable(host) or host
        documents[domain] += number
        size[domain] += host_bytes[host]
    names = sorted(sorted(documents), key=size.__getitem__, reverse=True)
    return [Share(name, documents[name], size[name]) for name in names]


def top_domains(ranked: Sequence[Share], *, sme: bool) -> list[Share]:
    """The top 10%, or an SME's 5%, rounded up and with those that tie for last place. An SME lists at most 1,000."""
    wanted = -(-len(ranked) // (20 if sme else 10))
    top = [each for each in ranked if each.bytes >= ranked[wanted - 1].bytes]
    return top[:SME_LIMIT] if sme else top
