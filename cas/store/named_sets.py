"""Sets of records by group and name, which are parsed only when used and copied only when shared."""

from collections import defaultdict

from cas.core.sets import Members, extend_serialized, union

_FEW = 256  # records; adding them one by one costs less than `|=`, which walks every segment of the larger set

Groups = dict[str, dict[str, Members | bytes]]  # bytes are a set as the index stored it, not yet parsed


def _lowest(members: Members) -> int:
    return members.min() if members else 1 << 64


class NamedSets:
    """A set that is handed out is never changed afterwards, and callers must not change it either.

    Stored sets hold only addresses below `first_new`. Work on newer records alone, as in most of an `add`, is kept in
    a small set beside the stored one, which then need not be parsed.
    """

    def __init__(self, stored: Groups, first_new: int) -> None:
        self.groups, self._first_new = stored, first_new
        self.changed: set[tuple[str, str]] = set()  # the sets that the index has yet to store
        self._newer = defaultdict[tuple[str, str], Members](Members)  # the members added to each unparsed set
        self._unshared = {(group, name) for group, names in stored.items() for name in names}  # safe to edit in place
        self._highest: dict[str, int] = {}  # for each group, a bound on the addresses that `assign` has placed in it

    def get(self, group: str, name: str, among: Members | None = None) -> Members:
        if among is not None:
            return self.peek(group, name, _lowest(among)) & among
        self._unshared.discard((group, name))
        return self.peek(group, name)

    def peek(self, group: str, name: str, start: int = -1) -> Members:
        """The set for use at once: a later edit may change it, and it may lack its members below `start`."""
        found = self.groups.get(group, {}).get(name)
        if isinstance(found, bytes):
            if start >= self._first_new:
                return self._newer[group, name]
            found = self.groups[group][name] = Members.deserialize(found)
            found |= self._newer.pop((group, name), Members())
        return Members() if found is None else found

    def serialized(self, group: str, name: str) -> bytes:
        stored, members = self.groups[group][name], self.peek(group, name, self._first_new)
        members.run_optimize()
        return extend_serialized(stored, members) if isinstance(stored, bytes) else members.serialize()

    def edit(self, group: str, name: str, added: Members, removed: Members) -> None:
        """Change a set in place, or a copy if a caller holds it. Copying costs an entry for every segment."""
        members = self.peek(group, name, min(_lowest(added), _lowest(removed)))
        if (group, name) not in self._unshared:
            members = self.groups.setdefault(group, {})[name] = members.copy()
            self._unshared.add((group, name))
        if members.intersect(removed):
            members -= removed
        members.update(added.to_array() if len(added) < _FEW else added)
        self.changed.add((group, name))

    def assign(self, group: str, sets: dict[str, Members], cleared: Members | None = None) -> None:
        """Add records to these sets of a group, and take them and the `cleared` out of its other sets."""
        moved = union((*sets.values(), cleared) if cleared else sets.values())
        start, highest = _lowest(moved), self._highest.get(group, self._first_new - 1)
        if start <= highest:  # records above that are in no set yet, which spares a search of them all
            for name in self.groups.get(group, ()):
                if self.peek(group, name, start).intersect(moved):
                    self.edit(group, name, Members(), moved)
        self._highest[group] = max(highest, moved.max()) if moved else highest
        for name, members in sets.items():
            self.edit(group, name, members, Members())
