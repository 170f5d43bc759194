"""`show` of anything with a name or an id."""

from typing import TYPE_CHECKING

from cas.core import refs
from cas.query.show import Shown, show_at
from cas.store.store import Store
from cas.store.view import is_hex_id

if TYPE_CHECKING:
    from cas.query.describing import ShownCommit, ShownSnapshot
    from cas.snapshots.branching import Dataset


def describe(store: Store, name: str) -> "Shown | ShownSnapshot | Dataset | ShownCommit":
    """The snapshot or dataset of this name, or the record, commit or snapshot whose id starts so. HEAD is a commit."""
    view = store.view()
    if refs.SNAPSHOT / name in view.refs or not (is_hex_id(name) and view.by_digest(name, "id")):
        from cas.query.describing import describe_other  # loads numpy

        if found := describe_other(view, name):
            return found
    return show_at(view, view.resolve(name))
