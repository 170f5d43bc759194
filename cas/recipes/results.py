"""The results of steps. Each is stored once, under its step, and every dataset that needs it uses it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal

from cas.core import refs
from cas.core.encoding import encode, object_id
from cas.core.ids import ObjectId
from cas.core.records import StepVersion
from cas.core.sets import Members
from cas.recipes.links import Links
from cas.store.scope import Values
from cas.store.transaction import Transaction
from cas.store.view import View

_NAMED_BY = 12  # bytes of an id, in a ref's name


def step_id(step: StepVersion) -> ObjectId[StepVersion]:
    return object_id(encode(step))


class Result:
    """A stored result. Its parts are parsed when they are first used."""

    def __init__(self, view: View, identity: ObjectId[refs.Result]) -> None:
        self._view, self.id, self.content = view, identity, view.object(identity)

    @cached_property
    def input(self) -> Members:
        return self._view.unpack(self.content["input"])

    @cached_property
    def output(self) -> Members:
        return self._view.unpack(self.content["output"])

    @cached_property
    def links(self) -> Links:
        objects = map(self._view.object, self.content["links"])
        return Links.of_rows(self._view, (row for each in objects for row in each["links"]))

    def marked(self, field: Literal["context", "unseen", "passed_over"]) -> Members:
        return self._view.unpack(self.content.get(field, []))

    def findings(self) -> Iterator[tuple[str, str, Members]]:
        for signal, values in self.content["findings"].items():
            yield from ((signal, value, self._view.unpack(of)) for value, of in values.items())


def results_of(view: View, step: ObjectId[StepVersion] | None = None) -> list[Result]:
    """All that the store has of one step, or of every step; oldest first."""
    start = step[:_NAMED_BY].hex() if step else ""
    ids = (view.ref_id(refs.RESULT / name) for name in view.ref_names(refs.RESULT) if name.startswith(start))
    return [Result(view, identity) for identity in ids if identity]


def links_to(view: View, members: Members) -> Links:
    """Links that include those from these records to their parents."""
    return Links.joined(each.links for each in results_of(view) if (each.output - each.input).intersect(members))


def packed(transaction: Transaction, values: Values) -> refs.FindingSets:
    return {value: transaction.pack(of) for value, of in values.items() if of}


def new_result(
    transaction: Transaction,
    step: StepVersion,
    inputs: Members,
    outputs: Members,
    links: Links,
    findings: Mapping[str, Values],
) -> refs.Result:
    return {
        "step": transaction.put_object(step),
        "input": transaction.pack(inputs),
        "output": transaction.pack(outputs),
        "links": [transaction.put_object(each) for each in links.stored(transaction)],
        "findings": {signal: of for signal, values in findings.items() if (of := packed(transaction, values))},
    }


def put_result(transaction: Transaction, content: refs.Result) -> Result:
    name = refs.RESULT / "/".join(each[:_NAMED_BY].hex() for each in (content["step"], object_id(encode(content))))
    return Result(transaction, transaction.ref_id(name) or transaction.set_ref(name, content))
