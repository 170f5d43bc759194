"""What the policy in force did about reservations of rights: for the EU summary, and for a copyright policy."""

from collections.abc import Iterator

from cas.core.sets import union
from cas.core.vocabulary import passed
from cas.core.wording import count
from cas.reports import parts
from cas.reports.examined import not_examined
from cas.reports.facts import Facts
from cas.reports.model import Block, Table, Text, listed, say
from cas.rights.protocols import PROTOCOLS

NOT_EXAMINED = "Not examined"


def reservations(facts: Facts) -> Iterator[Block]:
    for snapshot in facts.snapshots:
        tallies, honoured = snapshot.tallies(facts.view), snapshot.policy(facts.view).reservations
        signals = [("robots.txt (RFC 9309)", "robots", "denied", True)]
        signals += [(PROTOCOLS[protocol].title, "tdm", protocol, protocol in honoured) for protocol in PROTOCOLS]
        web, unseen = not_examined(facts.view, snapshot)
        rows: list[list[str | int]] = []
        for name, signal, value, obeyed in signals:
            missed, findings = unseen[value if signal == "tdm" else signal], tallies["findings"]
            first, later = (findings.get(each, {}).get(value, 0) for each in (signal, f"{signal}_now"))
            never = bool(missed) and missed == web and not (first or later)
            verdict = "No" if not obeyed else NOT_EXAMINED if never else "Where examined" if missed else "Yes"
            rechecked = not never and findings.get(f"{signal}_now")
            rows.append(
                [name, verdict, NOT_EXAMINED if never else first, later if rechecked else NOT_EXAMINED, len(missed)]
            )
        title = f"Opt-outs among the {count(tallies['collected'])} collected for {facts.label(snapshot.name)}"
        columns = ["Protocol", "Honoured", "Found at collection", "Found on a recheck", "Used, but not examined"]
        yield Table(title, columns, rows)
        if any(unseen.values()):
            yield Text(
                "A page is not examined under a protocol if we had no copy of what states it: the site's robots.txt,"
                " tdmrep.json or ai.txt, or the page's own response. A collector's declaration is not an examination."
            )
        if any(unseen[name] for name, protocol in PROTOCOLS.items() if protocol.since > 1):
            yield Text("A page that was stored before our software could read a protocol is not examined under it.")
        withheld = tallies["withheld"]
        yield say(
            f"Withheld from {facts.label(snapshot.name)}",
            f"{withheld.get('robots_denied', 0):,} for robots.txt, {withheld.get('tdm_reserved', 0):,} for a"
            f" reservation, {withheld.get('robots_unknown', 0) + withheld.get('tdm_unknown', 0):,} because their"
            " state was unknown. A document may carry several opt-outs, but is withheld once, for its first reason.",
        )
    yield say("Basis for the documents used", _basis(facts))
    denied = facts.having("robots", "denied") | facts.having("robots_now", "denied")
    opted_out = denied | facts.having("tdm", *PROTOCOLS) | facts.having("tdm_now", *PROTOCOLS)
    if opted_out:
        yield say(
            "Used, yet opted out on today's evidence",
            f"{count(len(opted_out))}: found after the data was selected, covered by a grant, or under a protocol"
            " not honoured",
        )


def _basis(facts: Facts) -> str:
    verdicts = [each for signal in ("robots", "tdm") for each in facts.view.verdicts(signal).items()]
    settled = union(of for (value, _), of in verdicts if value != "unknown") & facts.members
    declared = union(of for (_, basis), of in verdicts if basis == "declared") & facts.members
    return (
        f"{len(settled - declared):,} checked against captured evidence; {len(declared):,} resting, wholly or in part,"
        f" on a declaration that their collector honoured opt-outs; {len(facts.members - settled):,} not checked,"
        " being under a licence or grant instead."
    )


def copyright_policy(facts: Facts) -> Iterator[Block]:
    yield Text(
        "This annex is not part of the Commission's template. It states what the store enforced. A full policy also"
        " names its owners, and covers paywalls, infringing sites, safeguards on output and a point of contact."
    )
    for snapshot in facts.snapshots:
        policy, purpose = snapshot.policy(facts.view), snapshot.content["purpose"]
        honoured = [PROTOCOLS[protocol].title for protocol in policy.reservations]
        ignored = [PROTOCOLS[protocol].title for protocol in PROTOCOLS if protocol not in policy.reservations]
        rules = [
            "Pages that robots.txt denies to the collector are withheld, as are error and challenge pages.",
            f"Reservations are honoured under: {listed(honoured) or 'no protocol'}.",
            ignored and f"They are not honoured under: {listed(ignored)}.",
            f"A grant {'overrides' if policy.grants_override_opt_outs else 'does not override'} an opt-out.",
            "A web page whose opt-out state is unknown is withheld, unless a declaration or a grant settles it.",
            "Every document needs an open licence or a grant."
            if policy.open_only
            else "A document that is not from the web needs a licence or a grant.",
            f"A licence that forbids the purpose, {purpose}, withholds the document unless a grant covers it.",
            policy.redistributable and "Its licence must allow redistribution.",
            policy.steps and f"It must have been through these steps: {listed(policy.steps)}.",
        ]
        label = f"Rules for {facts.label(snapshot.name)}" + f" ({parts.policy_name(facts, snapshot)} policy)" * (
            not facts.clean
        )
        yield say(label, "\n".join(f"• {rule}" for rule in rules if isinstance(rule, str)))
    yield say(
        "robots.txt tokens of own crawlers", listed(facts.cells.of_kind("crawl").origins("agent")) or "None on record"
    )
    yield say("Documents under a grant", f"{len(facts.having('grant')):,}, under {count(len(facts.grants), 'grant')}")
    yield say(
        "Screened by the copyright step", f"{len(facts.having(passed('copyright'))):,} of {count(len(facts.members))}"
    )
    yield say("Takedowns", parts.removals(facts))
