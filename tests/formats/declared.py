"""Every type that the code declares for what a store holds."""

from typing import get_args, get_type_hints, is_typeddict

from cas.core import refs
from cas.core.commits import CommitContent
from cas.core.records import Record, SourceOrigin, StepOrigin
from cas.core.schema import Fits


def stored_types(*roots):
    """Each TypedDict that these lead to, with its fields. By default, those of a store."""
    found, waiting = {}, [*roots] or [CommitContent, Record, SourceOrigin, StepOrigin, *refs.DECLARED.values()]
    while waiting:
        if is_typeddict(declared := waiting.pop()) and declared not in found:
            found[declared] = get_type_hints(declared, include_extras=True)
            waiting += found[declared].values()
        waiting += declared if isinstance(declared, Fits) else get_args(declared)
    return found


def stored_fields(*roots):
    return {field for fields in stored_types(*roots).values() for field in fields}
