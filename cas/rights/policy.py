"""Policies: what a snapshot asks of a document, beyond the rules that always hold."""

from pathlib import Path
from typing import NamedTuple

from cas.core.errors import InputError

BUILT_IN = ("default", "open", "raw")
PROTOCOLS = ("tdmrep", "content_usage", "content_signal", "rsl", "ai_txt", "noai", "c2pa", "ai_crawler")


class Policy(NamedTuple):
    """A key that a policy file leaves out has the `default` policy's value."""

    text_only: bool = True
    steps: tuple[str, ...] = ("pii",)  # that a document must have been through
    open_only: bool = False  # admit only under an open licence or a grant
    redistributable: bool = False  # admit only under a licence that allows redistribution
    reservations: tuple[str, ...] = PROTOCOLS  # the protocols that are honoured
    grants_override_opt_outs: bool = False


RIGHTS = Policy(text_only=False, steps=())


def read_policy(name: str | Path) -> bytes:
    """The TOML of a built-in policy or a file."""
    path = Path(__file__).with_name("data") / f"{name}.toml" if name in BUILT_IN else Path(name)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"cannot read the policy {name} ({error.strerror}): give {', '.join(BUILT_IN)} or a file"
        ) from error


def parse_policy(toml: bytes, name: str | Path = "the policy") -> Policy:
    import tomllib

    try:
        given = tomllib.loads(toml.decode("utf-8-sig"))
    except (UnicodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name}: {error}; write it as TOML in UTF-8") from error
    for key, value in given.items():
        if key not in Policy._fields:
            raise InputError(f"{name}: there is no key {key!r}; use {', '.join(Policy._fields)}")
        if isinstance(Policy._field_defaults[key], bool):
            if not isinstance(value, bool):
                raise InputError(f"{name}: {key} is {value!r}; write true or false, without quotes")
        elif isinstance(value, list) and all(isinstance(each, str) for each in value):
            given[key] = tuple(each.strip().lower() if key == "reservations" else each.strip() for each in value)
        else:
            raise InputError(f'{name}: {key} is {value!r}; write a list of names, such as ["a", "b"]')
    if unknown := set(given.get("reservations", ())) - set(PROTOCOLS):
        raise InputError(f"{name}: reservations names {min(unknown)!r}; choose from {', '.join(PROTOCOLS)}")
    return Policy(**given)
