"""A store as it will be after a pull. It is indexed, checked and settled while takedowns can still go ahead."""

from pathlib import Path

from cas.core.ids import CommitId
from cas.store.folder import Folder
from cas.store.index_refresh import Indexers, fold_to_head, keys_to_forget, sort_segments
from cas.store.publish import mark_erasing, move_head
from cas.store.transaction import Transaction
from cas.sync.receive import Receiver


class FolderAt(Folder):
    """Our files, read as if the head had moved already."""

    def __init__(self, path: Path, head: CommitId) -> None:
        super().__init__(path)
        self._head = head

    def head(self) -> CommitId:
        return self._head


class Ahead(Transaction):
    """A transaction on a head that is not ours yet. Neither the head nor index/ changes until it is published."""

    def __init__(self, ours: Transaction, receiver: Receiver, head: CommitId, indexers: Indexers) -> None:
        super().__init__(FolderAt(ours.folder.path, head), ours.index)
        self._ours, self._receiver, self.scratch = ours, receiver, ours.scratch
        backlog = fold_to_head(self)
        files = sort_segments(self, range(self.index.indexed()[0], len(self.roots)), indexers, self.scratch)
        self.index.files += files
        self.backlog = backlog._replace(files=files)

    def lock(self) -> None:
        """Our own transaction takes it, and begins again if a takedown went ahead."""
        ours = self._ours
        self._receiver.lock()
        self.index = ours.index
        if len(self.erased) > len(ours.erased) or self.replaced != ours.replaced:
            mark_erasing(ours.folder, self.scratch)
            self.to_destroy = self, self.erased

    def publish(self) -> None:
        """Move the head, where there is nothing more to commit."""
        forgotten = keys_to_forget(self, self.backlog.erased)
        self.lock()
        move_head(self.folder, self.head, self.scratch)
        self._update_index(forgotten)
