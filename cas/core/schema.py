"""Checks a decoded value against the type that declares it. A signature shows who wrote a value, not that it is sound.

A declaration is a TypedDict, list, tuple, dict, union, Literal or plain type. `Annotated` adds tests of the value.
Unknown fields are let be, so that a later version can add some. Importing a validation library would add a tenth to the
time of every short command.
"""

from collections.abc import Callable, Container, Iterable
from functools import cache, lru_cache
from itertools import product, repeat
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
from cas.core.errors import ProvError
from cas.core.ids import BlobId, Digest, NoteId, ObjectId


class Links(Protocol):
    """What is needed to check the objects, notes, refs and sets that a value names."""

    @property
    def refs(self) -> Container[str]: ...
    def object(self, identity: ObjectId[Any]) -> Any: ...
    def note(self, identity: NoteId[Any] | None) -> Any: ...
    def unpack(self, stored: Any) -> Any: ...


Test = Callable[[Any, Any], object]  # of a value and the `Links`, if there are any


class Needs(NamedTuple):
    """Marks a field that comes only with others."""

    fields: tuple[str, ...]


class MisfitError(ValueError):
    def __init__(self, fault: str = "has the wrong type or value") -> None:
        self.fault, self.path = fault, list[str]()

    def __str__(self) -> str:
        return f"{'.'.join(reversed(self.path)) or 'it'} {self.fault}"


class _Rule(NamedTuple):
    """What a declaration asks of a value. Types are exact, so `true` cannot pass for 1."""

    type: type | None
    tests: tuple[Test, ...] = ()

    def holds(self, value: object, links: Links | None) -> bool:
        return self.type in (None, type(value)) and all(test(value, links) for test in self.tests)


def check(value: object, declared: Any, links: Links | None = None) -> None:
    """Raise MisfitError, with the path of the field at fault. With `links`, what the value names is checked too."""
    _check_parts({None: value}, [(None, _rule_for(declared).holds)], links)


def test_for(declared: Any) -> Test:
    """`check` for one TypedDict, with less work for each value. The value must be a dict."""
    return _rule_for(declared).tests[0]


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
        base = _rule_for(arguments[0])
        return _Rule(base.type, (*base.tests, *(each for each in arguments[1:] if not isinstance(each, Needs))))
    if origin is Literal:
        return _Rule(str, (lambda value, _: value in arguments,))
    if is_typeddict(declared):
        return _Rule(dict, (_fields_test(declared),))
    if origin is None:
        return _Rule(None if declared is Any else declared)
    rules = list(map(_rule_for, arguments))
    if origin in (ObjectId, NoteId):
        return _Rule(bytes, (_named_test("object" if origin is ObjectId else "note", rules[0]),))
    if origin in (Union, UnionType):
        if not any(rule.tests for rule in rules):
            return _Rule(None, (lambda value, _: type(value) in arguments,))
        return _Rule(None, (lambda value, links: any(rule.holds(value, links) for rule in rules),))
    return _Rule(dict if origin is dict else list, (_items_test(origin, rules),))  # CBOR gives a list for a tuple too


def _named_test(read: str, rule: _Rule) -> Test:
    """What many values name, as a recipe's states do its results, is checked once."""
    sound = WeakKeyDictionary[Links, set[bytes]]()

    def test(identity: bytes, links: Links | None) -> bool:
        if len(identity) != 32 or links is None:
            return len(identity) == 32
        known = sound.setdefault(links, set())
        if identity not in known and rule.holds(getattr(links, read)(identity), links):
            known.add(identity)
        return identity in known

    return test


def _items_test(origin: type, rules: list[_Rule]) -> Test:
    tests = [rule.holds for rule in rules]
    if origin is dict:
        return lambda value, links: (
            all(map(tests[0], value, repeat(links))) and _check_parts(value, zip(value, repeat(tests[1])), links)
        )
    if origin is list:
        each = rules[0].tests if rules[0].type else tests
        return lambda value, links: (
            (rules[0].type is None or set(map(type, value)) <= {rules[0].type})
            and _check_parts(value, product(range(len(value)), each), links)
        )
    types = [rule.type for rule in rules]
    if None not in types and not any(rule.tests for rule in rules):
        return lambda value, _: list(map(type, value)) == types
    return lambda value, links: len(value) == len(tests) and _check_parts(value, enumerate(tests), links)


def _fields_test(declared: Any) -> Test:
    hints = get_type_hints(declared, include_extras=True)

    @lru_cache(maxsize=256)
    def remaining(fields: tuple[str, ...], types: tuple[type, ...]) -> list[tuple[str, Test]]:
        """Most values share their fields and types, so those are checked once. Returns the tests that are left."""
        marks = (each for field in fields for each in getattr(hints.get(field), "__metadata__", ()))
        needed = {*declared.__required_keys__, *(n for each in marks if isinstance(each, Needs) for n in each.fields)}
        if missing := needed.difference(fields):
            raise MisfitError(f"lacks {min(missing)}")
        rules = ((field, found, _rule_for(hints.get(field, Any))) for field, found in zip(fields, types, strict=True))
        return [
            (field, test)
            for field, found, rule in rules
            for test in (rule.tests if rule.type in (None, found) else [rule.holds])
        ]

    return lambda value, links: _check_parts(value, remaining(tuple(value), tuple(map(type, value.values()))), links)
