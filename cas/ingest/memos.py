"""The files in `memos/`: what the workers made of an input, kept so that `add` need not parse it again.

A memo holds no decision. It names segments of the store, which are taken in as if they had just been staged.
It is encrypted under a digest of the whole input, the options and the program. So it opens only for the same work,
damage shows, and an erasure can leave it: it tells nothing to anyone who does not have the input.
"""

import marshal
import os
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pyroaring import BitMap

from cas.core.errors import DamagedError
from cas.core.ids import SegmentRoot
from cas.core.sets import by_segment
from cas.ingest import moves
from cas.ingest.readers.splits import ReadOptions, Report, Skipped
from cas.ingest.recording import Given, Recorded
from cas.rights.detect import signals
from cas.store.staging import Staged
from cas.store.storage.disk import open_plain, unique_name
from cas.store.view import View

MEMOS = "memos"
_HEAD = struct.Struct("<Q12s")  # the size of the input, and a nonce

Results = list[tuple[Report, Recorded]]


class OutdatedError(Exception):
    """The store has changed so that a recalled segment no longer stands for its input."""


class Piece(NamedTuple):
    """What one task gave."""

    extent: str | None
    stopped: int  # where the next split of an archive has to begin
    results: Results


@cache
def _program() -> str:
    """Changes with any file of the code that makes records."""
    top = Path(__file__).parents[1]
    places = (top / each for each in ("core", "ingest", "rights/detect", "store"))
    folders = [(place, names) for each in places for place, _, names in os.walk(each) if "__pycache__" not in place]
    paths = [f"{top}/rights/licenses.py", *(f"{place}/{name}" for place, names in folders for name in names)]
    return repr((sys.version, sorted((each.st_size, each.st_mtime_ns) for each in map(os.stat, paths))))


def _unsettled(view: View) -> set[int]:
    """The segments with an erased record that no rule keeps out, and that an add therefore stores anew."""
    return {number for number, _ in by_segment(view.erased and view.erased - view.members("store", "removed"))}


def _flat(report: Report, recorded: Recorded) -> tuple[Any, ...]:
    staged = recorded.staged
    findings = {finding: of.serialize() for finding, of in staged.findings.items()} if staged else {}
    reported = vars(report) | {"skipped": list(map(tuple, report.skipped))}
    return reported, staged and staged.file.root, findings, recorded.origin, recorded.source, recorded.sample


class Memos:
    """The memos for one add."""

    def __init__(self, view: View, given: Given, subject_columns: Mapping[str, str]) -> None:
        self._view, self._given, self._place = view, given, view.folder.path / MEMOS
        own = given.source and view.index_keys.source(given.source)
        self._columns = sorted(each for each in subject_columns.items() if own in (None, each[0]))
        self._recalled: set[SegmentRoot] = set()

    @cached_property
    def _unsettled(self) -> set[int]:
        return _unsettled(self._view)

    def name(self, path: str, options: ReadOptions) -> str:
        """The memo of the input that starts with this file. The kind is left out, since a first add sets it."""
        asked = ascii((path, self._given._replace(kind=None), options._replace(remembered=None)))
        return self._view.index_keys.digest("memo", asked)[:16].hex()

    def _cipher(self, name: str, options: ReadOptions, digest: bytes) -> AESGCM:
        columns = None if "subject" in options.fields else self._columns
        facts = ascii((name, columns, signals.VERSION, _program()))
        return AESGCM(blake3(digest, key=self._view.index_keys.digest("memo key", facts)).digest())

    def _read(self, name: str, size: int = -1) -> bytes:
        with suppress(OSError, DamagedError), open_plain(self._place / name, name) as file:
            return file.read(size)
        return b""

    def size(self, name: str) -> int | None:
        """How many bytes the input had; None if there is no memo."""
        head = self._read(name, _HEAD.size)
        return _HEAD.unpack(head)[0] if len(head) == _HEAD.size else None

    def recall(self, name: str, options: ReadOptions, digest: bytes) -> list[Piece | None]:
        """What each task gave for the input with this digest; None where the store does not have that."""
        data = self._read(name)
        try:
            nonce = _HEAD.unpack_from(data)[1]
            kind, pieces = marshal.loads(self._cipher(name, options, digest).decrypt(nonce, data[_HEAD.size :], None))
        except (InvalidTag, struct.error):
            return []
        found: list[Piece | None] = []
        for extent, stopped, flat in pieces:
            results = list(self._results(flat, kind))
            found.append(Piece(extent, stopped, results) if len(results) == len(flat) else None)
        return found

    def _results(self, flat: list[tuple[Any, ...]], kind: str | None) -> Iterator[tuple[Report, Recorded]]:
        for reported, root, findings, origin, source, sample in flat:
            number, staged = self._view.numbers.get(root), None
            if self._given.kind not in (kind, source["kind"]):
                return
            if root:
                if number is None or number in self._unsettled:
                    return
                self._recalled.add(root)
                held = {finding: BitMap.deserialize(of) for finding, of in findings.items()}
                staged = Staged(self._view.segment(number), held)
            report = Report(**reported | {"skipped": list(map(Skipped._make, reported["skipped"]))})
            yield report, Recorded(staged, origin, source, sample)

    def keep(self, name: str, options: ReadOptions, digest: bytes, size: int, pieces: list[Piece]) -> None:
        """Save a memo if that can be done. It is not synced, since a torn one does not open."""
        flat = [(each.extent, each.stopped, [_flat(*result) for result in each.results]) for each in pieces]
        nonce, draft = os.urandom(12), self._place / unique_name()
        with suppress(OSError, ValueError):
            sealed = self._cipher(name, options, digest).encrypt(nonce, marshal.dumps((self._given.kind, flat)), None)
            self._place.mkdir(exist_ok=True)
            try:
                draft.write_bytes(_HEAD.pack(size, nonce) + sealed)
                os.replace(draft, self._place / name)
            finally:
                draft.unlink(missing_ok=True)

    def confirm(self, view: View, in_place: Sequence[Recorded]) -> None:
        """Check at the head of the commit that what was recalled will do. `in_place` are the batches, if they are."""
        if self._recalled:
            numbers = {view.numbers.get(root) for root in self._recalled}
            if view.joined or None in numbers or numbers & _unsettled(view) or moves.may_have_moved(view, in_place):
                raise OutdatedError
