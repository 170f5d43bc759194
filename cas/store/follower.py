"""A view that is folded from the signed history, for processes on other machines, which must not share an LMDB file."""

import warnings
from functools import cached_property
from typing import Any, cast

from cas.store import user_config
from cas.store.folder import Folder
from cas.store.index.database import IndexReader
from cas.store.index_refresh import private_index
from cas.store.state import State
from cas.store.store import TrustWarning, doubt_about
from cas.store.view import View


class _PrivateIndex:
    """Built for this process at the first look-up. The gate and reading by address need none."""

    is_private = True

    def __init__(self, folder: Folder, earlier: State | None) -> None:
        self._folder, self._state = folder, {name: getattr(earlier, name) for name in vars(State())} if earlier else {}

    def load(self, state: State) -> None:
        vars(state).update(self._state)

    @cached_property
    def _built(self) -> IndexReader:
        return IndexReader(private_index(self._folder))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built, name)


def view_of(folder: Folder, state: State) -> View:
    """A view of a state that has been folded already."""
    return View(folder, cast(IndexReader, _PrivateIndex(folder, state)))


def follow(folder: Folder, earlier: View | None = None) -> View:
    """The store at its head. It takes no lock and writes nothing.

    `earlier`, which this function gave, spares folding its commits again, and must not be used afterwards.
    """
    seen = earlier.head if earlier else user_config.last_seen(str(folder.path))
    commits = list(folder.history(folder.head(), [earlier.head] if earlier else ()))
    if earlier and not commits:
        return earlier
    goes_on = commits[-1].parent is not None  # a join does not: it numbers the segments anew
    view = View(folder, cast(IndexReader, _PrivateIndex(folder, earlier if goes_on else None)))
    for commit in reversed(commits):
        folder.fold(view, commit)
    if doubt := doubt_about(view, seen):
        warnings.warn(doubt, TrustWarning, stacklevel=2)
    return view
