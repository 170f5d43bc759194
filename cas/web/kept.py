"""Answers to forms, kept in memory for a while. Each then has an address, so Back and reload need not send it again."""

import secrets
import threading
from typing import Generic, NamedTuple, TypeVar

from cas.core.errors import InputError
from cas.core.times import monotonic
from cas.web.tokens import Token

Value = TypeVar("Value")

_SECONDS, _PER_TOKEN = 3600, 10


class _Entry(NamedTuple, Generic[Value]):
    token: str
    ends: float
    value: Value


class Kept(Generic[Value]):
    def __init__(self, again: str) -> None:
        """`again` says what to do about an answer that is gone."""
        self._again, self._lock = again, threading.Lock()
        self._entries: dict[str, _Entry[Value]] = {}

    def of(self, holder: Token) -> dict[str, Value]:
        with self._lock:
            self._entries = {name: each for name, each in self._entries.items() if each.ends > monotonic()}
            return {name: each.value for name, each in self._entries.items() if each.token == holder.id}

    def put(self, holder: Token, value: Value) -> str:
        name, oldest = secrets.token_hex(8), list(self.of(holder))[: 1 - _PER_TOKEN]
        with self._lock:
            self._entries = {key: each for key, each in self._entries.items() if key not in oldest}
            self._entries[name] = _Entry(holder.id, monotonic() + _SECONDS, value)
        return name

    def get(self, holder: Token, name: str) -> Value:
        if (value := self.of(holder).get(name)) is None:
            raise InputError(f"that result is no longer kept: {self._again}")
        return value
