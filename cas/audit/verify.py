"""`verify`: every signature, link, root, record and blob, against a key that the reader trusts."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from pyroaring import BitMap

from cas.audit.checkpoints import check_since
from cas.audit.shapes import malformed
from cas.audit.verify_history import check_history
from cas.audit.verify_index import MODULUS, Probed, check_parents, contents, key_sum, probe_index
from cas.audit.verify_memory import Memory, part_id, stamp
from cas.audit.verify_result import Problem, Unchecked, Verified
from cas.audit.verify_sample import parse_percent, sampled
from cas.audit.verify_segments import FINISH, Checked, Task, check_segment, tasks_for
from cas.core import refs
from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError
from cas.core.ids import CommitId, ObjectId
from cas.core.index_keys import child_key, id_key
from cas.core.sets import Members, lift, union
from cas.parallel.pool import Jobs, Progress, Worker, mapper_for
from cas.snapshots.snapshot import find_snapshot
from cas.snapshots.verifying import SnapshotChecker
from cas.store import user_config
from cas.store.arrivals import Origins
from cas.store.follower import view_of
from cas.store.index.sorted_arrays import addresses_of, as_numbers
from cas.store.index_refresh import current
from cas.store.segment import REBUILD
from cas.store.state import State
from cas.store.storage.disk import is_abandoned, outlived
from cas.store.store import PathLike, Store, doubt_about
from cas.store.tries import trie_files
from cas.store.view import View

_NAMED = 100  # documents named in one problem
_ATTEMPTS = 3
_LARGE = 1_000_000  # records


def verify(
    store: Store,
    *,
    trust: str | None = None,
    since: PathLike | None = None,
    timestamp_ca: PathLike | None = None,
    new: bool = False,
    sample: float | str | None = None,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Verified:
    """Check the whole store. `trust` is the root key's fingerprint; without it, the user's trusted roots count.

    `since` is a checkpoint file, whose head the history must descend from; `timestamp_ca` vouches for its time.
    `new` skips what is unchanged since this user's last verify that passed. `sample` reads that percentage of the
    records, at random; with `new`, of those that it would skip. The result's `unchecked` says what was left out.
    """
    if trust is not None:
        user_config.parse_fingerprint(trust)
    percent = None if sample is None else parse_percent(sample)
    for _ in range(_ATTEMPTS):
        check = _Check(store, trust, jobs, new, percent)
        result = check.result
        try:
            check.run(progress)
            if not result.problems or store.folder.head() == check.head:
                break  # otherwise a writer moved on meanwhile, and may have erased what was being read
        except DamagedError as error:
            result.problems.append(Problem(str(error)))
            break
    if any(problem.message != check.doubt for problem in result.problems):
        check.memory.forget()
    for folder in filter(is_abandoned, outlived(store.path / "staging")):
        result.problems.append(
            Problem(f"a killed command left staging/{folder.name}, which may hold erased text; {FINISH}")
        )
    if since is not None and result.key:
        try:
            result.since, faults = check_since(store.folder, check.head, since, timestamp_ca)
        except DamagedError as error:
            faults = [str(error)]
        result.problems += map(Problem, faults)
    result.ok = not result.problems
    if result.ok and not check.is_spot_check:
        check.memory.save(check.head)
    if check.unchecked != Unchecked():
        result.unchecked = check.unchecked
        result.unchecked.verified_at = check.memory.head.hex() if check.memory.head else None
    return result


class _Check:
    """One attempt, at one head."""

    head: CommitId

    def __init__(self, store: Store, trust: str | None, jobs: Jobs, new: bool, percent: float | None) -> None:
        self._folder, self._trust, self._jobs = store.folder, trust, jobs
        self._new, self._percent = new and percent != 100, percent
        self.is_spot_check = percent not in (None, 100) and not new
        self.result, self.unchecked, self.memory = Verified(sample=percent), Unchecked(), Memory(store.folder)
        self.doubt: str | None = None
        self._key_sum, self._origins = 0, Origins()
        self._erased: list[Members] = []  # in the segments that are read

    def run(self, progress: Progress | None) -> None:
        folder, result = self._folder, self.result
        seen, self.head = user_config.last_seen(str(folder.path)), folder.head()
        result.head, result.no_bodies = self.head.hex(), not folder.has_bodies()
        if self._new:
            result.all_new = self.memory.recall(folder, self.head)
        with tempfile.TemporaryFile() as parents:
            if state := self._check_files(seen, parents, progress):
                parents.seek(0)
                self._check_links(state, iter(partial(parents.read, 1 << 20), b""))
        if not result.problems and seen != self.head:
            user_config.remember(str(folder.path), self.head)

    def _check_files(self, seen: CommitId | None, parents: IO[bytes], progress: Progress | None) -> State | None:
        """The history and the segments and, beside them, the index. Returns the state if they pass."""
        import numpy  # noqa: F401  # once, and not in each worker

        folder, problems = self._folder, self.result.problems
        probe = Worker(partial(probe_index, folder, self.memory))
        try:
            if trusted := user_config.is_trusted(folder.authority(), self._trust):  # a stranger's index is never opened
                probe.send(not self.is_spot_check)
            state, objects = check_history(folder, self.head, self.result, self._skips)
            if doubt := doubt_about(state, seen, self._trust):
                self.doubt = doubt
                problems.append(Problem(doubt))
            self._check_segments(state, objects, parents, progress)
            if not problems:
                self._check_shapes(state)
            if problems:
                return None
            if not trusted:  # it was another head that we distrusted
                probe.send(not self.is_spot_check)
            probed, failure = probe.receive()
        finally:
            probe.stop()
        if failure or (probed.head == self.head and not self._agrees(state, probed)):
            problems.append(Problem(f"index/ disagrees with the history: {REBUILD}"))
        elif probed.head != self.head:
            problems.append(Problem("the store kept changing while it was read: verify it again"))
        return None if problems else state

    def _skips(self, path: Path) -> bool:
        known = self.memory.has(part_id(path.name, stamp(path)))
        self.unchecked.objects += known
        return known

    def _agrees(self, state: State, probed: Probed) -> bool:
        self.memory.now |= probed.sums
        self.unchecked.index_keys = probed.unread
        same_keys = self.is_spot_check or (sum(probed.sums.values()) - self._key_sum) % MODULUS == 0
        return same_keys and probed.contents == contents(state)

    def _check_shapes(self, state: State) -> None:
        folder = self._folder
        commits = list(folder.history(self.head, [self.memory.head or b""]))
        # Either can put a redacted copy in the place of a note that an earlier commit names.
        if self.memory.head and any(commit.content.keys() & {"erasure", "joins"} for commit in commits):
            commits = list(folder.history(self.head))
        self.result.problems += map(Problem, malformed(view_of(folder, state), commits, self._origins))

    def _tasks(self, state: State) -> tuple[list[Task], dict[int, bytes]]:
        """What to read, and the `part_id` of each segment that is read because it has not passed before."""
        folder, bodies = self._folder, self._folder.has_bodies()
        due, others, parts, tasks = [], [], {}, tasks_for(folder, state)
        stamps = mapper_for(self._jobs if folder.packs else 1)(stamp, [task.file.path for task in tasks])
        for task, stamped in zip(tasks, stamps, strict=True):
            file = task.file._replace(places=folder.places(state, task.file.root))
            part = part_id(task.number, stamped, file[1:], task.erased.serialize(), bodies)
            if self.is_spot_check or self.memory.has(part):
                others.append(task._replace(file=file))
                self._key_sum += self.memory.earlier.get(part, 0)
            else:
                due.append(task._replace(file=file))
                parts[task.number] = part
        drawn = sampled(others, self._percent) if self._percent else []
        self.unchecked.records = sum(task.records for task in others) - sum(task.records for task in drawn)
        self.unchecked.segments = len(others) - sum(task.groups is None for task in drawn)
        return due + drawn, parts

    def _check_segments(
        self, state: State, objects: set[ObjectId[Any]], parents: IO[bytes], progress: Progress | None
    ) -> None:
        result, (tasks, parts) = self.result, self._tasks(state)
        work = partial(_check_segment, self._folder.secret(state), self.memory.salt, self._folder.has_bodies())
        total = sum(task.records for task in tasks)
        self._erased = [lift(task.number, task.erased) for task in tasks if task.erased and task.number in parts]
        for checked, its_sum in mapper_for(self._jobs)(work, tasks):
            result.records += checked.records
            result.blobs += checked.blobs
            parents.write(checked.parents)
            self._origins |= checked.origins
            if checked.number in parts:
                self.memory.now[parts[checked.number]] = its_sum
                self._key_sum += its_sum
            if not objects.issuperset(origin for origin, _ in checked.origins):
                checked.faults.append(f"segments/{state.roots[checked.number].hex()} names an unknown source or step")
            if checked.faults:
                result.problems.append(_problem(state, checked))
            if progress:
                progress(result.records, total)

    def _check_links(self, state: State, parents: Iterable[bytes]) -> None:
        """These use the index, which has just been found to agree with the history."""
        view, problems, skipped = current(View, self._folder), self.result.problems, self.unchecked.snapshots
        names = [name for name in view.ref_names(refs.SNAPSHOT) if refs.SNAPSHOT / name in state.refs]
        if self.is_spot_check:  # which has not read the index's keys
            self.unchecked.parents, self.unchecked.snapshots = True, names
            return
        if view.erased == state.erased:
            problems += check_parents(view, parents, self._jobs)
            if self.memory.head:  # a record that was skipped may have lost its parent since
                problems += check_parents(view, _with_children(view, union(self._erased)))
        else:  # a later commit has erased some, and perhaps their parents with them
            problems += check_parents(view, parents, self._jobs, or_erased=True)
        skipped += [name for name in names if self.memory.has(_snapshot_part(view, name))]
        problems += check_snapshots(view, [name for name in names if name not in skipped], self._jobs, skipped)


def _check_segment(secret: bytes, salt: int, bodies: bool, task: Task) -> tuple[Checked, int]:
    checked, table = check_segment(secret, task, bodies=bodies, in_place=bodies)
    return checked, key_sum(salt, as_numbers(table.keys), addresses_of(task.number, table))


def _problem(state: State, checked: Checked) -> Problem:
    faults = list(dict.fromkeys(checked.faults))
    more = f" (and {len(faults) - 3:,} more faults)" if len(faults) > 3 else ""
    affected = lift(checked.number, BitMap(checked.damaged))
    named = [document for document in checked.damaged.values() if document["id"]][:_NAMED]
    snapshots = [name for name, members in state.sets("snapshot") if members.intersect(affected)]
    return Problem("; ".join(faults[:3]) + more, len(affected), named, snapshots)


def _with_children(view: View, erased: Members) -> Iterator[bytes]:
    """The id keys of those that a record which is not erased names as a parent."""
    if view.lookup(map(child_key, view.ids(erased))):  # seldom so
        yield from (id_key(each) for each in view.ids(erased) if view.lookup([child_key(each)]))


def _snapshot_part(view: View, name: str) -> bytes:
    ref, files = view.refs[refs.SNAPSHOT / name], trie_files(view.folder, view[refs.SNAPSHOT / name]["trie"])
    return part_id(name, view.commits[ref.commit], len(view.members("snapshot", name)), list(map(stamp, files)))


def check_snapshots(view: View, names: list[str], jobs: Jobs, verified: Iterable[str] = ()) -> Iterator[Problem]:
    if not names:
        return
    # Workers on other machines can reach only the store's own folder, and the system's may be small or in memory.
    in_store = callable(jobs) or (sum(view.counts) > _LARGE and os.access(view.folder.path / "staging", os.W_OK))
    with Store(view.folder.path).staging() if in_store else tempfile.TemporaryDirectory() as scratch:
        checker = SnapshotChecker(view, Path(scratch), jobs, verified)
        for name in names:
            try:
                checker.check(find_snapshot(view, name))
            except DamagedError as error:
                yield Problem(str(error), snapshots=[name])
            except MALFORMED as error:
                yield Problem(f"the snapshot {name} is malformed ({error!r})", snapshots=[name])
