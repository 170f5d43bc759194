"""Sets of records by group and name, which are parsed only where used and copied only when shared."""

from cas.core.sets import Members, union
from cas.store.slices import SlicedSet, slices_of

_FEW = 256  # records; adding them one by one costs less than `|=`, which walks every segment of the larger set

Groups = dict[str, dict[str, Members | bytes | SlicedSet]]  # bytes are a small set as the index stored it


class NamedSets:
    """A set that is handed out is never changed afterwards, and callers must not change it either.

    Stored sets hold only addresses below `first_new`.
    """

    def __init__(self, stored: Groups, first_new: int) -> None:
        self.groups, self._first_new = stored, first_new
        self.changed: set[tuple[str, str]] = set()  # the sets that the index has yet to store
        self._unshared = {(group, name) for group, names in stored.items() for name in names}  # safe to edit in place
        self._highest: dict[str, int] = {}  # for each group, a bound on the addresses that `assign` has placed in it

    def get(self, group: str, name: str, among: Members | None = None) -> Members:
        if among is not None:
            return self.peek(group, name, among) & among
        self._unshared.discard((group, name))
        return self.peek(group, name)

    def peek(self, group: str, name: str, near: Members | None = None) -> Members:
        """The set for use at once: a later edit may change it, and it may lack its members that are not in `near`."""
        found = self.groups.get(group, {}).get(name)
        if isinstance(found, SlicedSet):
            if near is not None and found.is_few(numbers := list(slices_of(near))):
                return found.some(numbers)
            found = self.groups[group][name] = found.whole()
        elif isinstance(found, bytes):
            if near is not None and not (near and near.min() < self._first_new):
                return Members()
            found = self.groups[group][name] = Members.deserialize(found)
        return Members() if found is None else found

    def is_within(self, group: str, name: str, members: Members) -> bool:
        found = self.groups.get(group, {}).get(name)
        if isinstance(found, SlicedSet) and not found.filled <= set(slices_of(members)):
            return False
        return self.peek(group, name) <= members

    def edit(self, group: str, name: str, added: Members, removed: Members) -> None:
        """Change a set in place, or a copy if a caller holds it. Copying costs an entry for every segment."""
        self.changed.add((group, name))
        if isinstance(stored := self.groups.get(group, {}).get(name), SlicedSet):
            return stored.edit(added, removed)
        members = self.peek(group, name)
        if (group, name) not in self._unshared:
            members = self.groups.setdefault(group, {})[name] = members.copy()
            self._unshared.add((group, name))
        if members.intersect(removed):
            members -= removed
        members.update(added.to_array() if len(added) < _FEW else added)

    def assign(self, group: str, sets: dict[str, Members], cleared: Members | None = None) -> None:
        """Add records to these sets of a group, and take them and the `cleared` out of its other sets."""
        moved = union((*sets.values(), cleared) if cleared else sets.values())
        highest = self._highest.get(group, self._first_new - 1)
        if moved and moved.min() <= highest:  # records above that are in no set yet, which spares a search of them all
            for name in self.groups.get(group, ()):
                if self.peek(group, name, moved).intersect(moved):
                    self.edit(group, name, Members(), moved)
        self._highest[group] = max(highest, moved.max()) if moved else highest
        for name, members in sets.items():
            self.edit(group, name, members, Members())
