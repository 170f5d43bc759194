"""A step that joins documents which share a key, keeping every one as a parent."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import orjson

from cas.core.encoding import blob_id
from cas.core.errors import DamagedError, ProvError, RemoteError
from cas.core.records import StepOrigin
from cas.core.sets import Members
from cas.parallel.isolation import Lost, Watch, supervise
from cas.steps.engine.base import Document, Drop, Keep
from cas.steps.engine.functions import Answer, as_outcome, name_of, version_of
from cas.steps.engine.outputs import ComparingStep, Outputs, OutputWriter, Parent
from cas.steps.engine.passes import merge_partitions
from cas.steps.engine.tasks import LARGEST_INPUT, Pass, Records, Task, describe, normalize_outcome
from cas.store.staging import Workspace

_DOCUMENTS_PER_TASK = 4096

_Groups = tuple[Task, dict[int, list[int]]]  # each group under the address of its first document


def join(documents: list[Document]) -> str:
    return "\n\n".join(document.text for document in documents)


class Merge(ComparingStep):
    """`key` gives a document's group as a JSON value, or None to leave it alone.

    `merge` is given each group in the order in which its documents were added, and answers as any step does.
    """

    kind = "merge"

    def __init__(
        self,
        key: Callable[[Document], object],
        merge: Callable[[list[Document]], Answer] = join,
        *,
        name: str = "merge",
        version: str | None = None,
    ) -> None:
        self._key, self._merge, self.name = key, merge, name
        self.version = version or f"{version_of(key)}+{version_of(merge)}"

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"key": name_of(self._key), "merge": name_of(self._merge)}

    def over(self, work: Pass) -> Iterator[Outputs]:
        """A group that gains a document is merged again, with those that it had."""
        groups: defaultdict[bytes, list[int]] = defaultdict(list)
        inputs = work.fresh | work.settled
        apart = [members for members in merge_partitions(work.view) if members.intersect(inputs)]
        for done in supervise(self._keys, work.tasks(inputs), self, work.jobs):
            outputs, keys = (Outputs.lost([done.at], self.seconds), []) if isinstance(done, Lost) else done
            outputs.unchanged -= work.settled
            yield outputs
            for at, key in keys:
                groups[key + bytes(at in members for members in apart)].append(at)
        grown = [group for group in groups.values() if any(at in work.fresh for at in group)]
        pieces = work.in_order(Members(chain.from_iterable(grown)))
        ranks = {at: rank for rank, at in enumerate(chain.from_iterable(piece.tolist() for piece in pieces))}

        def tasks() -> Iterator[tuple[_Groups, Members]]:
            batch, members = {}, Members()
            for number, group in enumerate(sorted(sorted(each, key=ranks.__getitem__) for each in grown), 1):
                batch[group[0]] = group
                members.update(group)
                if len(members) >= _DOCUMENTS_PER_TASK or number == len(grown):
                    task, _ = next(work.tasks(members, len(members)))
                    yield (task, batch), Members(batch)
                    batch, members = {}, Members()

        for merged in supervise(partial(self._merge_groups, work.workspace, work.step), tasks(), self, work.jobs):
            yield Outputs.lost(merged.task[1][merged.at], self.seconds) if isinstance(merged, Lost) else merged

    def _keys(self, task: Task, some: Members, watch: Watch) -> tuple[Outputs, list[tuple[int, bytes]]]:
        outputs, keys = Outputs(), []
        for at, entry, segment in task.entries(some):
            watch.begin(at)
            try:
                if (key := self._key(task.document(at, entry, segment))) is None:
                    outputs.unchanged.add(at)
                else:
                    keys.append((at, blob_id(orjson.dumps(key, option=orjson.OPT_SORT_KEYS))[:16]))
            except (DamagedError, RemoteError):
                raise
            except (Exception, SystemExit) as error:
                outputs.fail(at, describe(error))
        return outputs, keys

    def _merge_groups(
        self, workspace: Workspace, step: StepOrigin, work: _Groups, firsts: Members, watch: Watch
    ) -> Outputs:
        task, groups = work
        files = {part.number: part.file for part in task.parts}
        with OutputWriter(workspace, step) as writer, Records(files) as records:
            for first in firsts:
                watch.begin(first)
                try:
                    parents = [(at, records.entry(at)) for at in groups[first]]
                    outcome, body = self._outcome(task, records, parents)
                except (DamagedError, RemoteError):
                    raise
                except (Exception, SystemExit) as error:
                    for at in groups[first]:
                        writer.outputs.fail(at, describe(error))
                else:
                    writer.take(parents, outcome, body)
            watch.stop()
        return writer.outputs

    def _outcome(self, task: Task, records: Records, parents: list[Parent]) -> tuple[Keep | Drop, bytes]:
        if sum(entry.record["size"] for _, entry in parents) > LARGEST_INPUT:
            raise ProvError(f"its group is larger than the {LARGEST_INPUT >> 20} MiB that a step is given")
        documents = [task.document(at, entry, records.segment(at)) for at, entry in parents]
        body, alone = documents[0].body, len(parents) == 1
        outcome = normalize_outcome(as_outcome(self._merge(documents)), body if alone else None)
        if isinstance(outcome, Keep) and outcome.text is None and outcome.metadata is not None and not alone:
            raise TypeError("a merge that sets metadata must also give text")
        return outcome, body
