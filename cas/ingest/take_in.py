"""Taking staged segments into a commit, without the records that the store already has or must not store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from pyroaring import BitMap

from cas.core import refs
from cas.core.sets import Members, address, by_segment, from_segments, span, union
from cas.core.times import iso
from cas.core.vocabulary import Finding
from cas.ingest import file_rows, moves, opt_outs, repeats, shifts, subjects
from cas.ingest.readers import cards
from cas.ingest.recording import Recorded, SourceFacts
from cas.parallel.pool import Jobs, mapper_for
from cas.rights import erased_rows, licenses, rules
from cas.rights.declarations import declare_finding
from cas.rights.detect import signals
from cas.store import graph
from cas.store.staging import Staged, Workspace, restage
from cas.store.state import Verdict
from cas.store.transaction import OvertakenError, Passed, Transaction


class TakenIn(NamedTuple):
    new: Members
    known: Members  # stored records that the input repeats
    repeated: int  # how many of the input's records were such repeats
    refused: int  # covered by an erasing rule, and so not stored
    rejudged: Members  # older records whose opt-out findings the new ones changed
    twins: list[list[int]]  # known records that the store has more than once, since both sides of a join added them
    outdated: Members  # known records that the input repeats with other metadata
    moved: int  # stored records whose bodies are now read from another place
    runs: list[file_rows.Run]  # the records that each file holds now
    earlier: file_rows.ByFile  # and those that its path held in earlier adds


class _Card(NamedTuple):
    licenses: tuple[str, ...]
    covers_rows: bool  # are they also each document's own licence?


def take_in(
    transaction: Transaction,
    batches: Sequence[Recorded],
    jobs: Jobs,
    reread: moves.Reread | None = None,
    judge: opt_outs.Judge = opt_outs.judge_arrivals,
) -> TakenIn:
    """Add the segments, with their sources and findings, and apply the standing rules."""
    without_subjects = subjects.check(transaction, batches, jobs)
    batches = [batch for batch in batches if batch.staged]
    read, earlier = batches, file_rows.earlier_rows(transaction, batches)
    moved, holds = moves.follow(transaction, batches, reread)
    before = earlier | {file: of | earlier.get(file, Members()) for file, of in holds.items()}
    batches, shifted = shifts.without_shifted(transaction, batches, before, jobs)
    origins = {transaction.put_object(batch.origin): batch for batch in batches}
    described = {identity: batch.origin for identity, batch in origins.items()}
    new, outdated, known = Members(), Members(), union(file_rows.by_file(shifted).values())
    repeated, refused, twins = len(known), 0, list[list[int]]()
    for card, pairs in groupby(zip(_cards(batches), batches, strict=True), itemgetter(0)):
        staged = [batch.staged for _, batch in pairs if batch.staged]
        brought, held, times, covered, differing = _add_segments(transaction, staged, described, jobs)
        outdated |= differing
        if held and transaction.joined:
            twins += (found := list(repeats.twins(transaction, staged)))
            held.update(chain.from_iterable(found))
        _apply_card(transaction, card, brought | held)
        new, known, repeated, refused = new | brought, known | (held - new), repeated + times, refused + covered
    transaction.record_finding("added", {(iso(transaction.now())[:10], "observed"): new})
    columns = {batch.origin["source"]: column for batch in batches if (column := batch.source.get("subject"))}
    for origin, batch in origins.items():
        source, of = batch.origin["source"], transaction.found("origin", origin.hex(), among=new)
        if of or source in columns:
            _register_source(transaction, source, batch.source, columns.get(source), source in without_subjects)
        if of and batch.origin.get("obeys_robots"):
            declare_finding(transaction, "robots", "allowed", transaction.found("robots", "unknown", among=of))
    repeats.refuse_late_urls(transaction, new, jobs)
    rejudged = judge(transaction, new, jobs) - new
    rules.enforce(transaction, new)
    transaction.when_passed.append(partial(_check_passed, transaction, new, known | rejudged, moved))
    arrived = new | known
    runs = [*shifted, *(run for batch in read for run in file_rows.stored_runs(transaction, batch, arrived))]
    return TakenIn(new, known, repeated, refused, rejudged, twins, outdated - new, moved, runs, earlier)


def _check_passed(transaction: Transaction, new: Members, relied_on: Members, moved: int, passed: Passed) -> None:
    """Start again if a takedown that went ahead forbids storing a new record, or erased one that mattered here."""
    doomed = any(transaction.members("doomed", name, new) for name in passed.rules)
    doomed = doomed or bool(passed.erased and erased_rows.returned(transaction, new))
    evidence = transaction.found("role", among=passed.erased)
    if doomed or evidence or passed.erased.intersect(relied_on) or (moved and passed.erased):
        raise OvertakenError


def _register_source(
    transaction: Transaction, source: str, found: SourceFacts, subject: str | None, clear: bool
) -> None:
    """Create or update a source. `subject` is its subject column; `clear` says that its older rows have no subjects."""
    held = transaction.ref(refs.SOURCE / source)
    note: refs.SourceNote = transaction.note(held["note"]) if held else {"name": found["name"]}
    new_card = found["dataset"] and note.get("dataset") != found["dataset"]
    if found["dataset"]:
        note["dataset"] = found["dataset"]
    stated: refs.Source
    if held:
        stated = {**held, "note": transaction.put_note(note) if new_card else held["note"]}
    else:
        kind = found["kind"]
        stated = {"kind": kind, "version": 0, "personal": kind == "user", "note": transaction.put_note(note)}
    if held is None or clear:
        stated["remembers_subject"] = True
    if subject:
        if transaction.ref(refs.SUBJECT / source) != (column := refs.SubjectColumn(column=subject)):
            transaction.set_ref(refs.SUBJECT / source, column)
        if "personal_data" not in (note.get("form") or {}):
            stated["personal"] = True
    if stated != held:
        stated["version"] += 1
        transaction.set_ref(refs.SOURCE / source, stated)


def _cards(batches: Sequence[Recorded]) -> Iterator[_Card]:
    """Each batch's dataset card. Its licence covers the rows only if nothing suggests that they are web pages,
    since a card's author cannot license other people's pages."""

    def may_be_from_the_web(batch: Recorded) -> bool:
        has_urls = batch.staged and any(finding[0] == "located" for finding in batch.staged.findings)
        has_urls = has_urls or "url" in batch.source.get("unused", {}).values()
        return has_urls or batch.source["web"] or "corpus" in batch.origin or cards.is_crawled(batch.source["dataset"])

    from_the_web = {card["name"] for each in batches if (card := each.source["dataset"]) and may_be_from_the_web(each)}
    for batch in batches:
        stated = cards.licenses_of(dataset := batch.source["dataset"])
        known = bool(stated) and all(map(licenses.terms, stated))
        yield _Card(stated, known and dataset is not None and dataset["name"] not in from_the_web)


def _apply_card(transaction: Transaction, card: _Card, members: Members) -> None:
    """Record a card's licences as limits on all these documents and, if it covers them, as their declared licence."""
    if not card.licenses:
        return
    members = members - transaction.found("role")
    held = transaction.values("dataset_license", members)
    news = union(members - held.get(spdx, Members()) for spdx in card.licenses)
    verdicts: dict[Verdict, Members] = {(spdx, "declared"): news for spdx in card.licenses}
    transaction.record_finding("dataset_license", graph.handed_down(transaction, "dataset_license", verdicts))
    if card.covers_rows:
        unclaimed = transaction.found("claim", "unknown", among=members)
        declare_finding(transaction, "claim", licenses.all_of(card.licenses), unclaimed)


def _add_segments(
    transaction: Transaction, staged: list[Staged], origins: repeats.Origins, jobs: Jobs
) -> tuple[Members, Members, int, int, Members]:
    """Add the segments and their findings, without repeats. Returns `TakenIn`'s first four fields and `outdated`."""
    known, repeated, refused, fresh = Members(), 0, 0, dict[bytes, Staged]()
    for each in staged:
        number = transaction.numbers.get(each.file.root)
        if number is None and each.file.root not in fresh:
            fresh[each.file.root] = each
            continue
        held = Members() if number is None else span(number, each.file.length)
        gone = held & transaction.erased
        if anew := _restage_erased(transaction, each):
            fresh[anew.file.root] = anew
        known.update(held - gone)
        repeated += each.file.length - len(gone)
        refused += len(gone & transaction.members("store", "removed"))
    batch = list(fresh.values())
    numbers, suspects = transaction.add_and_search(batch, jobs)
    new, findings = union(span(number, transaction.counts[number]) for number in numbers), _findings_of(batch, numbers)
    again, originals, outdated = repeats.among(transaction, batch, numbers, suspects, origins, jobs)
    covered = rules.never_stored(transaction, new, findings)
    covered.update(at for at, _ in erased_rows.returned(transaction, new - again - covered))
    known |= originals
    known.remove_range(address(numbers.start), 1 << 63)
    repeated, refused = repeated + len(again - covered), refused + len(covered)
    if unwanted := dict(by_segment(again | covered)):
        transaction.drop_segments(numbers)
        batch = _without(transaction, batch, {at - numbers.start: of for at, of in unwanted.items()}, jobs)
        numbers = transaction.add_segments(batch, jobs)
        new = union(span(number, transaction.counts[number]) for number in numbers)
        findings = _findings_of(batch, numbers)
    for signal in sorted({finding[0] for finding in findings}):
        verdicts = {finding[1:]: members for finding, members in findings.items() if finding[0] == signal}
        transaction.record_finding(signal, verdicts, evaluator=signals.VERSION)
    return new, known, repeated, refused, outdated


def _restage_erased(transaction: Transaction, staged: Staged) -> Staged | None:
    """Of a segment that the store has, stage again the records whose erasure no rule upholds. They get new ids."""
    number = transaction.numbers.get(staged.file.root)
    held = Members() if number is None else span(number, staged.file.length)
    if not (freed := (held & transaction.erased) - transaction.members("store", "removed")):
        return None
    ((_, positions),) = by_segment(freed)
    return transaction.restage_anew(staged, BitMap(range(staged.file.length)) - positions)


def _findings_of(batch: list[Staged], numbers: range) -> dict[Finding, Members]:
    findings = defaultdict[Finding, list[tuple[int, BitMap]]](list)
    for number, staged in zip(numbers, batch, strict=True):
        for finding, positions in staged.findings.items():
            findings[finding].append((number, positions))
    return {finding: from_segments(of) for finding, of in findings.items()}


def _without(transaction: Transaction, batch: list[Staged], unwanted: dict[int, BitMap], jobs: Jobs) -> list[Staged]:
    work = partial(restage, Workspace(transaction.workers_scratch, transaction.secret))
    rewritten = mapper_for(jobs)(work, ((batch[index], positions) for index, positions in unwanted.items()))
    replaced = dict(zip(unwanted, rewritten, strict=True))
    kept = filter(None, (replaced.get(index, staged) for index, staged in enumerate(batch)))
    # What is left of a segment may equal one that was erased.
    fresh = (_restage_erased(transaction, each) if each.file.root in transaction.numbers else each for each in kept)
    return list(filter(None, fresh))
