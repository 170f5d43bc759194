"""Mixes: which of the admitted documents a snapshot takes, and in what proportions."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from cas.core import refs
from cas.core.deliveries import MOST_EPOCHS
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.ids import ObjectId
from cas.core.sets import Members, union
from cas.core.urls import normal_domain
from cas.core.vocabulary import MadeSignal
from cas.rights import forms, licenses
from cas.rights.forms import Question
from cas.snapshots.pooling import Pool
from cas.snapshots.sampling import Sampler
from cas.store import documents, graph
from cas.store.store import PathLike
from cas.store.transaction import Transaction
from cas.store.view import View

UNITS = ("documents", "bytes", "tokens")
SELECTORS = ("source", "language", "domain", "license", "tag")
_LARGEST_NUMBER = 2**63 - 1


def _number(value: Any) -> int | float:
    if type(value) not in (int, float) or not 0 <= value <= _LARGEST_NUMBER:
        raise ValueError("write a number that is not negative, without quotes")
    return int(value) if value == int(value) else float(value)


def _whole(value: Any) -> int:
    if not isinstance(number := _number(value), int):
        raise ValueError("write a whole number")
    return number


def _epochs(value: Any) -> int | float:
    if not 0 < (number := _number(value)) <= MOST_EPOCHS:
        raise ValueError(f"write a number above 0 and up to {MOST_EPOCHS:,}; `weight = 0` leaves a part out")
    return number


def _values(value: object) -> list[str]:
    if not (values := forms.texts([value] if isinstance(value, str) else value)):
        raise ValueError("list some values, or leave the line out to match any")
    return values


_PART = (
    Question("name", forms.text, "What the output calls it."),
    Question("weight", _number, "Its share, relative to the others. 0 leaves it out."),
    Question("epochs", _epochs, "How many times its documents may be taken."),
    Question("dataset", forms.text, "The dataset that it draws from.", may_be_blank=False),
    *(Question(selector, _values, "A document must have one of these.") for selector in SELECTORS),
    Question("where", forms.text, "An SQL expression that a document must meet.", may_be_blank=False),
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


@dataclass
class Drawn:
    """What one part gave. All but `documents` are in the mix's unit, and `amount` counts each document once."""

    name: str
    documents: int
    amount: int
    available: int
    wanted: int | None
    repeated: int = 0


class Mixed(NamedTuple):
    members: Members
    parts: list[Drawn]
    repeats: list[tuple[Members, int]]  # sets that are taken again, each with how many more times
    sets: list[tuple[Members, Members, list[tuple[Members, int]]]]  # each part's documents, those taken, and repeats


def datasets_of(mix: Object | None, dataset: str) -> list[str]:
    """The datasets that a mix draws from. `dataset` is that of a part that names none."""
    parts = mix["part"] if mix else [{}]
    return list(dict.fromkeys(part.get("dataset", dataset) for part in parts if part.get("weight") != 0))


def _having(view: View, selector: str, value: str) -> Members:
    if selector == "domain":
        return graph.with_merges(view, view.lookup([view.index_keys.key("domain", normal_domain(value))]))
    if selector == "source":
        return view.found("source", view.index_keys.source(value), value)
    if selector == "license":
        name, own = licenses.normalize(value) or value, view.found("license") - view.found("license", "unrecognised")
        return view.found("license", name) | (view.found("claim", name) - own)
    if selector == "language":
        return view.found("language", value, value.lower())
    signal, equals, stated = value.partition("=")
    return view.found(MadeSignal(signal), stated) if equals else view.found("tag", value)


def _matching(view: View, part: Object, admitted: Members, parents: Members, purpose: str) -> Members:
    members = admitted | parents
    for selector in (each for each in SELECTORS if each in part):
        having = {value: _having(view, selector, value) for value in part[selector]}
        if unknown := [value for value, of in having.items() if not of]:
            warnings.warn(f"{part['name']}: no document has the {selector} {', '.join(unknown[:10])}", stacklevel=1)
        matching = union(having.values())
        if selector in ("language", "tag"):  # steps find these, perhaps only after the merge
            matching |= graph.with_ancestors(view, matching & admitted & view.found("merged"))
        members = members & matching
    if "where" in part:
        from cas.snapshots import selection  # loads DuckDB

        members = members & selection.matching(
            view, admitted | parents, part["where"], purpose, what=f"the `where` of {part['name']}"
        )
    return members


def divide(pool: Pool, mix: Object, selected: Members) -> list[tuple[Object, Members]]:
    """Each part that is not left out, with the documents that it is the first to match.

    A merged document is left out if any one of its parents would be. A document that several datasets hold is taken
    once, in the version of the first part that matches it. A part of weight 0 that names no dataset applies to all.
    """
    view, admitted = pool.view, {name: each.admitted & selected for name, each in pool.datasets.items()}
    parents = {name: documents.originals_behind(view, of & view.found("merged")) for name, of in admitted.items()}
    divided, left, left_out = [], {name: admitted[name] | parents[name] for name in admitted}, Members()
    for part in mix["part"]:
        excludes = part.get("weight") == 0
        if part.get("dataset", next(iter(left))) not in left:
            raise InputError(f"no part of the mix draws from {part['dataset']}, so {part['name']} leaves nothing out")
        for name in left if excludes and "dataset" not in part else [part.get("dataset", pool.dataset)]:
            members = left[name] & _matching(
                pool.datasets[name].view, part, admitted[name], parents[name], pool.purpose
            )
            left[name] = left[name] - members
            if excludes:
                left_out |= graph.with_descendants(view, members & parents[name]) & admitted[name]
            else:
                divided.append((part, members := members & admitted[name]))
            if len(left) > 1 and not (excludes and "dataset" in part):
                versions = documents.versions(view, members)
                left.update({other: of - versions for other, of in left.items() if other != name})
    divided = [(part, members - left_out) for part, members in divided]
    for part, members in divided:
        if not members:
            raise RefusedError(f"no admitted document falls in {part['name']} of the mix: correct or delete it")
    return divided


def _shares(parts: list[Object], supplies: list[Fraction], budget: int | None) -> list[Fraction]:
    """What each part should give, of what it can give with its epochs."""
    if any("weight" in part for part in parts):
        weights = [Fraction(str(part.get("weight", 1))) for part in parts]
        scarcest = min(supply / weight for supply, weight in zip(supplies, weights, strict=True))
        return [weight * (scarcest if budget is None else budget / sum(weights, Fraction())) for weight in weights]
    over = budget is not None and sum(supplies) > budget
    return [supply * (budget or 0) / sum(supplies, Fraction()) for supply in supplies] if over else supplies


def choose(pool: Pool, mix: Object, selected: Members, sampler: Sampler) -> Mixed:
    """Draw each part's share: all its documents as many whole times as fit, and then a sample of them."""
    view, divided, unit, budget = pool.view, divide(pool, mix, selected), mix["unit"], mix["budget"]
    parts, available = [part for part, _ in divided], [Fraction(sampler.total(view, of, unit)) for _, of in divided]
    supplies = [has * Fraction(str(part.get("epochs", 1))) for part, has in zip(parts, available, strict=True)]
    weighted, shares = any("weight" in part for part in parts), _shares(parts, supplies, budget)
    together = None  # one draw from all parts, if nothing tells them apart
    if shares != supplies and not weighted and not any("epochs" in part for part in parts):
        together = sampler.draw(view, union(members for _, members in divided), unit, budget)
    chosen, drawn, repeats = Members(), [], list[tuple[Members, int]]()
    sets = []
    for (part, members), has, supply, share in zip(divided, available, supplies, shares, strict=True):
        whole, rest = divmod(min(share, supply), has) if has else (1, 0)
        if together is None:
            sample = sampler.draw(view, members, unit, float(rest)) if rest else Members()
        else:
            whole, sample = 0, members & together
        taken, again = (members, [(members, whole - 1), (sample, 1)]) if whole else (sample, [])
        chosen, repeats = chosen | taken, [*repeats, *((of, times) for of, times in again if of and times)]
        amount, repeated = sampler.total(view, taken, unit), sum(sampler.total(view, of, unit) * n for of, n in again)
        sets.append((members, taken, again))
        wanted = math.floor(share) if weighted else None
        drawn.append(Drawn(part["name"], len(taken), int(amount), int(has), wanted, int(repeated)))
        if wanted is not None and supply < wanted:
            warnings.warn(
                f"{part['name']} has {int(supply):,} {unit} of the {wanted:,} that it should give", stacklevel=1
            )
    if not chosen:
        raise RefusedError("the mix takes no document: raise its budget")
    if budget is not None and not weighted and sum(supplies) < budget:
        warnings.warn(f"the mix has {int(sum(supplies)):,} {unit} of its budget of {budget:,}", stacklevel=1)
    return Mixed(chosen, drawn, repeats, sets)


def trimmed(view: View, mixed: Mixed, selected: Members, unit: str, sampler: Sampler) -> Mixed:
    """A draw, less what is no longer selected. Nothing is drawn in its place."""
    drawn, sets = [], []
    for part, (members, taken, again) in zip(mixed.parts, mixed.sets, strict=True):
        members, taken, again = members & selected, taken & selected, [(of & selected, n) for of, n in again]
        amount, has = (int(sampler.total(view, of, unit)) for of in (taken, members))
        repeated = int(sum(sampler.total(view, of, unit) * times for of, times in again))
        drawn.append(Drawn(part.name, len(taken), amount, has, part.wanted, repeated))
        sets.append((members, taken, again))
    repeats = [(of, times) for _, _, again in sets for of, times in again if of and times]
    return Mixed(mixed.members & selected, drawn, repeats, sets)


def put_mix(transaction: Transaction, mix: Object, mixed: Mixed) -> ObjectId[refs.Mix]:
    """Store a mix's numbers. Its names and selectors, which may be domains, go in an erasable note."""
    weights = [part.get("weight") for part in mix["part"] if part.get("weight") != 0]
    parts = [
        {"weight": weight, **{key: value for key, value in vars(drawn).items() if key != "name"}}
        for weight, drawn in zip(weights, mixed.parts, strict=True)
    ]
    stored: refs.Mix = {
        "unit": mix["unit"],
        "budget": mix["budget"],
        "parts": parts,
        "note": transaction.put_note({"mix": mix}),
    }
    if mixed.repeats:
        stored["repeats"] = [(transaction.pack(members), times) for members, times in mixed.repeats]
    return transaction.put_object(stored)
