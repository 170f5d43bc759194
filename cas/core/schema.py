"""Checks a decoded value against the type that declares it. A signature shows who wrote a value, not that it is sound.

A declaration is a TypedDict, list, tuple, dict, union, Literal or plain type. `Annotated` adds tests of the value.
Unknown fields are let be, so that a later version can add some. Importing a validation library would add a tenth to the
time of every short command.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, repeat
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Protocol,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)
from weakref import WeakKeyDictionary

from cas.core.encoding import MALFORMED
from cas.core.errors import DamagedError, ProvError
from cas.core.ids import BlobId, Digest, NoteId, ObjectId


class Links(Protocol):
    """The store in which a value's refs, objects and notes are looked up."""

    thorough: bool  # whether to check what a value names at once, as `verify` does, or only once that is read

    @property
    def refs(self) -> Container[str]: ...
    def expect(self, identities: Iterable[bytes], declared: Any) -> None: ...
    def object(self, identity: ObjectId[Any]) -> Any: ...
    def note(self, identity: NoteId[Any] | None) -> Any: ...


Test = Callable[[Any, Any], object]  # of a value and the `Links`, if there are any


class Needs(NamedTuple):
    """Marks a field that comes only with others."""

    fields: tuple[str, ...]


class Fits(NamedTuple):
    """Marks a value that the code treats as free-form, and that must fit a declaration all the same."""

    declared: Any


class MisfitError(ValueError):
    def __init__(self, fault: str = "has the wrong type or value") -> None:
        self.fault, self.path = fault, list[str]()

    def __str__(self) -> str:
        return f"{'.'.join(reversed(self.path)) or 'it'} {self.fault}"


def has(value: Container[str], *fields: str) -> bool:
    """For a test of fields that depend on another field's value."""
    if missing := [field for field in fields if field not in value]:
        raise MisfitError(f"lacks {missing[0]}")
    return True


class _Rule(NamedTuple):
    """What a declaration asks of a value. Types are exact, so `true` cannot pass for 1."""

    type: type | None
    tests: tuple[Test, ...] = ()
    column_tests: tuple[Test, ...] = ()  # the same, of a list of values: several times faster, but they name no place

    def holds(self, value: object, links: Links | None) -> bool:
        return self.type in (None, type(value)) and all(test(value, links) for test in self.tests)

    def holds_for_all(self, values: Sequence[object], links: Links | None) -> bool:
        try:
            typed = self.type is None or set(map(type, values)) <= {self.type}
            return typed and all(test(values, links) for test in self.column_tests)
        except (ProvError, *MALFORMED):
            return False


def _tested(kind: type | None, test: Test, column_test: Test | None = None) -> _Rule:
    return _Rule(kind, (test,), (column_test or (lambda values, links: all(map(test, values, repeat(links)))),))


def check(value: object, declared: Any, links: Links | None = None) -> bool:
    """Raise MisfitError, with the path of the field at fault. With `links`, what the value names is checked too."""
    return _check_parts({None: value}, [(None, _rule_for(declared).holds)], links)


def require(value: object, declared: Any, name: str, links: Links | None = None) -> None:
    """`check` for something that a store holds under this name."""
    try:
        check(value, declared, links)
    except MisfitError as misfit:
        raise DamagedError(f"{name} is malformed: {misfit}; tell its signer") from None


def all_fit(values: Sequence[object], declared: Any) -> bool:
    """`check` for many values at once, with less work for each."""
    return _rule_for(declared).holds_for_all(values, None)


def _check_parts(whole: Any, tests: Iterable[tuple[Any, Test]], links: Links | None) -> bool:
    place = None
    try:
        for place, test in tests:
            if not test(whole[place], links):
                raise MisfitError
        return True
    except MisfitError as error:
        misfit = error
    except ProvError as error:
        misfit = MisfitError(f"cannot be read ({error})")
    except MALFORMED:
        misfit = MisfitError()
    misfit.path += [] if place is None else [str(place)[:60]]
    raise misfit


@cache
def _rule_for(declared: Any) -> _Rule:
    origin, arguments = get_origin(declared), get_args(declared)
    if declared is BlobId or isinstance(declared, NewType):
        return _rule_for(getattr(declared, "__supertype__", Digest))
    if origin in (Annotated, Required, NotRequired):
        rule = _rule_for(arguments[0])
        for mark in (each for each in arguments[1:] if not isinstance(each, Needs)):
            more = _rule_for(mark.declared) if isinstance(mark, Fits) else _tested(None, mark)
            rule = _Rule(rule.type, rule.tests + more.tests, rule.column_tests + more.column_tests)
        return rule
    if origin is Literal:
        return _tested(str, lambda value, _: value in arguments, lambda values, _: set(values).issubset(arguments))
    if is_typeddict(declared):
        return _fields_rule(declared)
    if origin is None:
        return _Rule(None if declared is Any else declared)
    if origin in (ObjectId, NoteId):
        return _named_rule("object" if origin is ObjectId else "note", arguments[0])
    rules = list(map(_rule_for, arguments))
    if origin in (Union, UnionType):
        if not any(rule.tests for rule in rules):
            return _tested(None, lambda value, _: type(value) in arguments)
        return _tested(None, lambda value, links: any(rule.holds(value, links) for rule in rules))
    return {dict: _map_rule, list: _list_rule, tuple: _row_rule}[origin](rules)


def _named_rule(read: str, declared: Any) -> _Rule:
    """What many values name, as a recipe's states do its results, is checked once."""
    sound = WeakKeyDictionary[Links, set[bytes]]()

    def test_all(identities: Sequence[bytes], links: Links | None) -> bool:
        if not set(map(len, identities)) <= {32}:
            return False
        if links and not links.thorough:
            links.expect(identities, declared)
        elif links:
            known = sound.setdefault(links, set())
            for identity in (each for each in identities if each not in known):
                if not _rule_for(declared).holds(getattr(links, read)(identity), links):
                    return False
                known.add(identity)
        return True

    return _tested(
        bytes, lambda identity, links: test_all([identity], links) if links else len(identity) == 32, test_all
    )


def _map_rule(rules: list[_Rule]) -> _Rule:
    keys, items = rules

    def test(value: dict[Any, Any], links: Links | None) -> bool:
        return keys.holds_for_all([*value], links) and (
            items.holds_for_all([*value.values()], links) or _check_parts(value, zip(value, repeat(items.holds)), links)
        )

    def test_all(values: Sequence[dict[Any, Any]], links: Links | None) -> bool:
        return keys.holds_for_all([*chain.from_iterable(values)], links) and items.holds_for_all(
            [*chain.from_iterable(map(dict.values, values))], links
        )

    return _tested(dict, test, test_all)


def _list_rule(rules: list[_Rule]) -> _Rule:
    (items,) = rules

    def test(value: list[Any], links: Links | None) -> bool:
        return items.holds_for_all(value, links) or _check_parts(value, enumerate([items.holds] * len(value)), links)

    return _tested(list, test, lambda values, links: items.holds_for_all([*chain.from_iterable(values)], links))


def _row_rule(rules: list[_Rule]) -> _Rule:
    """CBOR gives a list for a tuple too."""
    tests = [rule.holds for rule in rules]

    def test_all(rows: Sequence[list[Any]], links: Links | None) -> bool:
        columns = zip(rules, zip(*rows, strict=True), strict=True) if rows else ()
        return all(rule.holds_for_all(column, links) for rule, column in columns)

    return _tested(
        list, lambda row, links: len(row) == len(tests) and _check_parts(row, enumerate(tests), links), test_all
    )


def _fields_rule(declared: Any) -> _Rule:
    hints = get_type_hints(declared, include_extras=True)

    def complete(fields: tuple[str, ...]) -> bool:
        marks = (each for field in fields for each in getattr(hints.get(field), "__metadata__", ()))
        needed = {*declared.__required_keys__, *(n for each in marks if isinstance(each, Needs) for n in each.fields)}
        return has(fields, *sorted(needed))

    @lru_cache(maxsize=256)
    def remaining(fields: tuple[str, ...], types: tuple[type, ...]) -> list[tuple[str, Test]]:
        """Most values share their fields and types, so those are checked once. Returns the tests that are left."""
        complete(fields)
        rules = ((field, found, _rule_for(hints.get(field, Any))) for field, found in zip(fields, types, strict=True))
        return [
            (field, test)
            for field, found, rule in rules
            for test in (rule.tests if rule.type in (None, found) else [rule.holds])
        ]

    def test(value: dict[str, Any], links: Links | None) -> bool:
        return _check_parts(value, remaining(tuple(value), tuple(map(type, value.values()))), links)

    def test_all(values: Sequence[dict[str, Any]], links: Links | None) -> bool:
        shapes = set(map(tuple, values))
        return all(map(complete, shapes)) and all(
            _rule_for(hints[field]).holds_for_all([each[field] for each in values if field in each], links)
            for field in hints.keys() & chain.from_iterable(shapes)
        )

    return _tested(dict, test, test_all)
