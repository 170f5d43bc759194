"""Choosing steps: the built-in ones by name, and any Python function of a document."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from cas.core.encoding import blob_id
from cas.core.errors import InputError
from cas.core.vocabulary import Value
from cas.rights.built_in_steps import BUILT_IN
from cas.steps.engine.base import Document, Drop, Keep, Step

Answer = Keep | Drop | str | list[str] | bool | None
StepLike = str | Step | Callable[[Document], Answer]


class Function(Step):
    """A function as a step. It returns new text, a list of texts, None or True to keep, or a `Drop`."""

    reads: tuple[Value, ...] = ("text", "markup")

    def __init__(self, function: Callable[..., Answer], parameters: Mapping[str, Any] | None = None) -> None:
        self._function, self._parameters = function, dict(parameters or {})
        self.name, self.version = name_of(function), version_of(function)
        self.reads = getattr(function, "reads", self.reads)
        self.seconds = getattr(function, "seconds", self.seconds)

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self._parameters

    def __call__(self, document: Document) -> Keep | Drop:
        answer = self._function(document, **self._parameters)
        # Returning the text unchanged keeps the body, since decoding a legacy encoding as UTF-8 loses bytes.
        return Keep() if isinstance(answer, str) and answer == document.text else as_outcome(answer)


def as_outcome(answer: Answer) -> Keep | Drop:
    match answer:
        case Keep() | Drop():
            return answer
        case None | True:
            return Keep()
        case False:
            return Drop("rejected")
        case str() | list():
            return Keep(answer)
    raise TypeError(f"a step returns text, a list of texts, None, Keep or Drop, not {type(answer).__name__}")


def name_of(function: Callable[..., object]) -> str:
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__qualname__)}"


def version_of(function: Callable[..., object]) -> str:
    return str(getattr(function, "version", None) or _code_digest(function))


def check_step_name(name: object, step: object = None) -> None:
    """Refuse a malformed name, and a built-in's name on any other step, since policies require steps by name."""
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable() and "/" not in name):
        raise InputError(f"{name!r} cannot name a step: give one short line of text without a slash")
    if name in BUILT_IN and not isinstance(step, _built_in(name)):
        raise InputError(f"{name} is the name of a built-in step: choose another")


def _built_in(name: str) -> Any:
    return getattr(import_module(f"cas.steps.{name}"), name.title().replace("_", ""))


def _code_digest(function: Callable[..., object]) -> str:
    """A digest of a function's source, and of the plain values that it closes over or has as defaults."""
    if not inspect.isfunction(function):
        raise InputError(f"{function!r} is not a plain function: give it a `version` attribute, or subclass cas.Step")
    try:
        code = inspect.getsource(function)
    except OSError:  # typed at a prompt
        code = ""
    bound = [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    if not code or function.__name__ == "<lambda>":  # several lambdas may share a line of source
        bound += [function.__code__.co_code, *function.__code__.co_names, *function.__code__.co_consts]
    plain = [value for value in bound if isinstance(value, str | bytes | int | float)]
    return blob_id(f"{code}{plain}".encode()).hex()[:12]


def load_step(step: StepLike, parameters: Mapping[str, Any] | None = None) -> Step:
    """A step from a built-in's name, `module:function`, a function or a `Step`."""
    loaded = _load(step, parameters)
    if not (hasattr(loaded, "name") and hasattr(loaded, "version")):
        raise InputError(f"the step {type(loaded).__name__} needs a `name` and a `version`: set both in its class")
    check_step_name(loaded.name, loaded)
    return loaded


def find_step(name: str) -> Any:
    """The class or function that a name stands for."""
    return _built_in(name) if name in BUILT_IN else _import(name)


def _load(step: StepLike, parameters: Mapping[str, Any] | None) -> Step:
    found: Any = find_step(step) if isinstance(step, str) else step
    if isinstance(found, Step):
        if parameters:
            raise InputError(f"the step {step} takes no parameters here: set them where it is made")
        return found
    try:
        if isinstance(found, type) and issubclass(found, Step):
            return found(**(parameters or {}))
        inspect.signature(found).bind(None, **(parameters or {}))
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot use the step {step} with these parameters: {error}") from error
    return Function(found, parameters)


def _import(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise InputError(f"there is no step {name!r}: choose from {', '.join(BUILT_IN)}, or give module:function")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that a file here cannot pass for a library
    try:
        return getattr(import_module(module), attribute)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"cannot load the step {name}: {type(error).__name__}: {error}") from error
