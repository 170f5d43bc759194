"""A route is one function with one right. It answers as a page at its path, and as JSON under /api."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from cas.core.encoding import Object
from cas.core.errors import InputError, ProvError, RefusedError
from cas.store import user_config
from cas.store.store import PathLike, Store, When, doubt_about
from cas.store.transaction import Transaction
from cas.store.view import View
from cas.web.roles import Right, may
from cas.web.tokens import Token

PAGE = 25  # rows of a list
LONGEST_FIELD = 2000  # characters
LARGEST_UPLOAD = 32 << 20  # bytes of a request to a route that takes `uploads`

Item = TypeVar("Item")


class BusyError(ProvError):
    """The same request may succeed in a moment."""


class ActingStore(Store):
    """Each commit's note names the token's holder, beside the server's key."""

    def __init__(self, store: Store, holder: Token) -> None:
        self.path, self.folder, self._holder = store.path, store.folder, holder

    def view(self) -> View:
        """Refuse a history that was rolled back: the server's users would not see a mere warning."""
        seen, view = user_config.last_seen(str(self.path)), super().view()
        if doubt := doubt_about(view, seen):
            raise RefusedError(doubt)
        return view

    @contextmanager
    def transaction(self, when: When = "in turn") -> Iterator[Transaction]:
        with super().transaction(when) as transaction:
            transaction.noted = {"actor": self._holder.name, "role": self._holder.role, "token": self._holder.id}
            yield transaction


class Call:
    """One admitted request: who makes it, its fields, and its own view of the store."""

    def __init__(
        self, store: Store, holder: Token, fields: Mapping[str, Any], answers: PathLike | None, *, is_api: bool = True
    ) -> None:
        self.store, self.holder, self.fields, self.answers = ActingStore(store, holder), holder, fields, answers
        self.is_api = is_api
        self._view: View | None = None

    @property
    def view(self) -> View:
        # Not a cached_property: before Python 3.12 its one lock would have every request wait for the slowest.
        self._view = self._view or self.store.view()
        return self._view

    def may(self, right: Right) -> bool:
        return may(self.holder.role, right)

    def text(self, name: str, default: str | None = None, *, longest: int = LONGEST_FIELD) -> str:
        """With no default, the field is required."""
        value = self.fields.get(name)
        if value is not None and (not isinstance(value, str) or len(value) > longest):
            raise InputError(f"the field {name} must be text of up to {longest:,} characters")
        if value := (value or "").strip():
            return str(value)
        if default is None:
            raise InputError(f"the field {name} is empty: fill it in")
        return default

    def texts(self, name: str) -> list[str]:
        """A field that a form or a query may repeat, and that JSON gives as a list."""
        given = self.fields.getlist(name) if hasattr(self.fields, "getlist") else self.fields.get(name) or []
        values = given if isinstance(given, list) else [given]
        if not all(isinstance(each, str) and len(each) <= LONGEST_FIELD for each in values):
            raise InputError(f"the field {name} must be a list of texts")
        return [each.strip() for each in values if each.strip()]

    def choice(self, name: str, choices: Sequence[str], default: str | None = None) -> str:
        if (value := self.text(name, default)) not in choices:
            raise InputError(f"the field {name} must be one of {', '.join(choices)}")
        return value

    def number(self, name: str, default: int | None = None) -> int:
        value = self.fields.get(name)
        digits = str(default if value in (None, "") else value)
        if not (digits.isascii() and digits.isdigit() and len(digits) < 16):
            raise InputError(f"the field {name} must be a whole number, 0 or more")
        return int(digits)

    def flag(self, name: str) -> bool:
        value = self.fields.get(name)
        return value is True or self.choice(name, ("true", "false"), "false") == "true" if value else False

    def page(self, items: Sequence[Item]) -> tuple[Sequence[Item], Object]:
        """The items from the field `start` on, and `total`, `start`, `previous` and `next`."""
        start = self.number("start", 0)
        return items[start : start + PAGE], paging(start, len(items))


def paging(start: int, total: int) -> Object:
    return {
        "total": total,
        "start": start,
        "previous": max(0, min(start - PAGE, (total - 1) // PAGE * PAGE)) if start else None,
        "next": start + PAGE if start + PAGE < total else None,
    }


class File(NamedTuple):
    """A download. Only pages that prov itself wrote, reports and receipts, are shown in the browser."""

    name: str
    type: str
    data: bytes


class Redirect(NamedTuple):
    """Where a browser goes after a form has changed something, and what it is told there."""

    route: str
    fields: Object
    notice: str


Handler = TypeVar("Handler", bound=Callable[[Call], Object | File])


class Route(NamedTuple):
    method: str
    path: str
    right: Right
    handler: Callable[[Call], Object | File]
    template: str | None
    redirect_to: Callable[[Object], Redirect] | None
    api_only: bool
    masked: bool  # for roles without raw access; a `File` is masked by whatever made it
    uploads: bool


ROUTES: dict[str, Route] = {}  # by the handler's name


def route(
    method: str,
    path: str,
    right: Right,
    template: str | None = None,
    *,
    redirect_to: Callable[[Object], Redirect] | None = None,
    api_only: bool = False,
    masked: bool = True,
    uploads: bool = False,
) -> Callable[[Handler], Handler]:
    """A template is given what the API would answer, so a page can show nothing that the API hides."""

    def register(handler: Handler) -> Handler:
        assert handler.__name__ not in ROUTES
        ROUTES[handler.__name__] = Route(method, path, right, handler, template, redirect_to, api_only, masked, uploads)
        return handler

    return register
