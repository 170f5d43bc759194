"""Mixes: which of the admitted documents a snapshot takes, in what proportions, and how many tokens they hold."""

import math
import warnings
from array import array
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from blake3 import blake3

from cas.core.encoding import Object, blob_id
from cas.core.errors import InputError, RefusedError, import_extra
from cas.core.media import HTML, TEXTUAL
from cas.core.sets import Members, union
from cas.core.urls import normal_domain
from cas.ingest.bodies import body_of
from cas.rights import forms, licenses
from cas.rights.forms import Question
from cas.store.pool import Jobs, mapper_for
from cas.store.runs import as_numbers
from cas.store.store import PathLike
from cas.store.transaction import Transaction
from cas.store.view import Part, View, members_of, read_parts, read_records

UNITS = ("documents", "bytes", "tokens")
SELECTORS = ("source", "language", "domain", "license", "tag")
BYTES_PER_TOKEN = 4
_LARGEST_NUMBER, _LARGEST_TOKENIZER = 2**63 - 1, 256 << 20

Tokenizer = Callable[[str], int | Sized]  # gives a text's tokens, or their number


def has_tokens(media_type: str) -> bool:
    return media_type in TEXTUAL or media_type in HTML or media_type.startswith("text/")


@lru_cache(maxsize=1)
def _compiled(definition: bytes) -> Any:
    return import_extra("tokenizers", "tokens").Tokenizer.from_str(definition.decode("utf-8-sig")).compile()


def _encode(definition: bytes, text: str) -> int:
    return len(_compiled(definition).encode(text, add_special_tokens=False, padding=None, truncation=None))


def load_tokenizer(given: PathLike | Tokenizer) -> tuple[str, Tokenizer]:
    """A tokenizer and its name: a file's digest, or a callable's qualified name."""
    if callable(given):
        named: Any = given if hasattr(given, "__qualname__") else type(given)
        return f"{getattr(named, '__module__', None) or 'builtins'}:{named.__qualname__}", given
    definition = forms.read_limited(given, _LARGEST_TOKENIZER, "the tokenizer")
    import_extra("tokenizers", "tokens")
    try:
        _compiled(definition)
    except Exception as error:  # the library raises plain exceptions
        raise InputError(f"{given} is not a tokenizer ({str(error)[:200]}): give a tokenizer.json") from error
    return f"blake3:{blob_id(definition).hex()}", partial(_encode, definition)


def _number(value: Any) -> int | float:
    if type(value) not in (int, float) or not 0 <= value <= _LARGEST_NUMBER:
        raise ValueError("write a number that is not negative, without quotes")
    return int(value) if value == int(value) else float(value)


def _whole(value: Any) -> int:
    if not isinstance(number := _number(value), int):
        raise ValueError("write a whole number")
    return number


def _values(value: object) -> list[str]:
    if not (values := forms.texts([value] if isinstance(value, str) else value)):
        raise ValueError("list some values, or leave the line out to match any")
    return values


_PART = (
    Question("name", forms.text, "What the output calls it."),
    Question("weight", _number, "Its share, relative to the others. 0 leaves it out."),
    *(Question(selector, _values, "A document must have one of these.") for selector in SELECTORS),
)
_MIX = (
    Question("seed", _whole, "Decides which documents are drawn."),
    Question("unit", forms.text, "What the budget and the weights count.", choices=UNITS),
    Question("budget", _whole, "The most to take."),
    Question("part", forms.tables, "A document belongs to the first part that it matches.", rows=_PART),
)


def read_mix(given: PathLike | Mapping[str, Any]) -> Object:
    mix, place = forms.read_form(given, _MIX), forms.place_of(given)
    parts = mix.get("part", [])
    if not parts and "budget" not in mix:
        raise InputError(f"{place} selects nothing: give a budget, or a [[part]]")
    if "budget" in mix and "unit" not in mix:
        raise InputError(f'{place}: say what the budget counts, with unit = "documents", "bytes" or "tokens"')
    if all(part.get("weight") == 0 for part in parts):
        parts = [*parts, {"name": "the rest"}]
    parts = [{"name": f"part {number}", **part} for number, part in enumerate(parts, 1)]
    return {"seed": 0, "unit": "documents", "budget": None, **mix, "part": parts}


def _measure(seed: int, tokenizer: Tokenizer | None, parts: list[Part]) -> list["array[int]"]:
    """The documents' addresses, lots, bytes and tokens (with no tokenizer, their bytes of text)."""
    lots, sizes, tokens = [], [], []
    fresh, is_text = blake3(b"%d " % seed).copy, cache(has_tokens)
    for records in read_records(parts):
        # A lot follows from the document alone. Its id would not do: that differs between stores.
        lots += [fresh().update(record["body"] + record.get("url", "").encode()).digest(8) for record in records]
        sizes += [record["size"] for record in records]
        tokens += [record["size"] if is_text(record["type"]) else 0 for record in records]
    if tokenizer:
        tokens = [
            size and _count_tokens(tokenizer, body_of(segment, entry))
            for size, (_, entry, segment) in zip(tokens, read_parts(parts), strict=True)
        ]
    return [members_of(parts).to_array(), as_numbers(b"".join(lots)), array("Q", sizes), array("Q", tokens)]


def _count_tokens(tokenizer: Tokenizer, body: bytes) -> int:
    counted = tokenizer(body.decode(errors="replace"))
    if isinstance(counted, Mapping):
        counted = counted["input_ids"]
    return len(counted) if isinstance(counted, Sized) else counted


class Scales:
    """Measures each document once, so that the slow part can be done before the store is locked."""

    def __init__(self, seed: int, tokenizer: Tokenizer | None, jobs: Jobs) -> None:
        self._seed, self._tokenizer, self._jobs = seed, tokenizer, jobs
        self._measured = Members()
        self._table: Any = None  # the four rows that `_measure` gives, by address
        self._by_lot: Any = None  # its columns in the order of their lots

    def _measure(self, view: View, fresh: Members) -> None:
        import numpy as np

        if self._tokenizer:
            view.folder.require_bodies()
        mapper = mapper_for(self._jobs, None if self._tokenizer else len(fresh))
        pieces = mapper(partial(_measure, self._seed, self._tokenizer), view.parts(fresh))
        table = np.hstack([np.array(piece, np.uint64) for piece in pieces])
        if self._measured:
            table = np.hstack([self._table, table])
            table = table[:, table[0].argsort()]
        self._table, self._measured = table, self._measured | fresh
        self._by_lot = table[1].argsort()
        if (np.diff(table[1][self._by_lot]) == 0).any():  # copies share a lot, and then the earlier goes first
            self._by_lot = table[1].argsort(kind="stable")

    def _weigh(self, view: View, members: Members, unit: str) -> tuple[Any, Any]:
        """For each measured document, whether it is one of these, and what it amounts to."""
        import numpy as np

        if fresh := members - self._measured:
            self._measure(view, fresh)
        addresses, _, sizes, tokens = self._table
        among = np.zeros(len(addresses), bool)
        among[addresses.searchsorted(np.frombuffer(members.to_array(), np.uint64))] = True
        amounts = {"documents": among, "bytes": sizes, "tokens": tokens}[unit]
        return among, amounts / (BYTES_PER_TOKEN if unit == "tokens" and not self._tokenizer else 1)

    def total(self, view: View, members: Members, unit: str) -> float:
        if unit == "documents" or not members:
            return len(members)
        among, amounts = self._weigh(view, members, unit)
        return float(amounts.sum(where=among))

    def draw(self, view: View, members: Members, unit: str, quota: float) -> Members:
        """By lot, until the quota is full. A document larger than the whole quota is passed over."""
        among, amounts = self._weigh(view, members, unit)
        line = self._by_lot[(among & (amounts <= quota))[self._by_lot]]
        drawn = line[amounts[line].cumsum() <= quota]
        drawn.sort()
        return Members(array("Q", self._table[0][drawn].tobytes()))


@dataclass
class Drawn:
    """What one part gave. `amount`, `available` and `wanted` are in the mix's unit."""

    name: str
    documents: int
    amount: int
    available: int
    wanted: int | None


class Mixed(NamedTuple):
    members: Members
    parts: list[Drawn]


def _having(view: View, selector: str, value: str) -> Members:
    if selector == "domain":
        return view.lookup([view.keys.key("domain", normal_domain(value))])
    if selector == "source":
        return view.found("source", view.keys.source(value), value)
    if selector == "license":
        name, own = licenses.normalize(value) or value, view.found("license") - view.found("license", "unrecognised")
        return view.found("license", name) | (view.found("claim", name) - own)
    if selector == "language":
        return view.found("language", value, value.lower())
    signal, equals, stated = value.partition("=")
    return view.found(signal, stated) if equals else view.found("tag", value)


def divide(view: View, mix: Object, admitted: Members) -> list[tuple[Object, Members]]:
    """Each part that is not left out, with the documents that it is the first to match."""
    divided, left = [], admitted
    for part in mix["part"]:
        members = left
        for selector in (each for each in SELECTORS if each in part):
            having = {value: _having(view, selector, value) for value in part[selector]}
            if unknown := [value for value, of in having.items() if not of]:
                warnings.warn(f"{part['name']}: no document has the {selector} {', '.join(unknown[:10])}", stacklevel=1)
            members = members & union(having.values())
        left = left - members
        if part.get("weight") != 0:
            if not members:
                raise RefusedError(f"no admitted document falls in {part['name']} of the mix: correct or delete it")
            divided.append((part, members))
    return divided


def choose(view: View, mix: Object, admitted: Members, scales: Scales) -> Mixed:
    """No document is repeated, so a part that has less than its share gives all that it has."""
    divided, unit, budget = divide(view, mix, admitted), mix["unit"], mix["budget"]
    available = [Fraction(scales.total(view, members, unit)) for _, members in divided]
    quotas: list[int | None] = [None] * len(divided)
    chosen = union(members for _, members in divided)
    if any("weight" in part for part, _ in divided):
        weights = [Fraction(str(part.get("weight", 1))) for part, _ in divided]
        scarcest = min(has / weight for has, weight in zip(available, weights, strict=True))
        exact = [weight * (scarcest if budget is None else budget / sum(weights)) for weight in weights]
        chosen = union(
            members if has <= quota else scales.draw(view, members, unit, float(quota))
            for (_, members), has, quota in zip(divided, available, exact, strict=True)
        )
        quotas = list(map(math.floor, exact))
    elif budget is not None and sum(available) > budget:
        chosen = scales.draw(view, chosen, unit, budget)
    if not chosen:
        raise RefusedError("the mix takes no document: raise its budget")
    drawn = []
    for (part, members), has, quota in zip(divided, available, quotas, strict=True):
        amount = scales.total(view, members & chosen, unit)
        drawn.append(Drawn(part["name"], len(members & chosen), int(amount), int(has), quota))
        if quota is not None and has < quota:
            warnings.warn(f"{part['name']} has {int(has):,} {unit} of the {quota:,} that it should give", stacklevel=1)
    if budget is not None and quotas[0] is None and sum(available) < budget:
        warnings.warn(f"the mix has {int(sum(available)):,} {unit} of its budget of {budget:,}", stacklevel=1)
    return Mixed(chosen, drawn)


def put_mix(transaction: Transaction, mix: Object, mixed: Mixed) -> bytes:
    """The numbers are signed for good. Names and selectors, domains among them, are in an erasable note."""
    weights = [part.get("weight") for part in mix["part"] if part.get("weight") != 0]
    parts = [
        {"weight": weight, **{key: value for key, value in vars(drawn).items() if key != "name"}}
        for weight, drawn in zip(weights, mixed.parts, strict=True)
    ]
    note = transaction.put_note({"mix": mix})
    return transaction.put_object({"unit": mix["unit"], "budget": mix["budget"], "parts": parts, "note": note})
