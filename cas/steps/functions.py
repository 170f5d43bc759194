"""Choosing steps: the built-in ones by name, and any Python function of a document."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from cas.core.encoding import blob_id
from cas.core.errors import InputError
from cas.steps.base import Document, Drop, Keep, Step

BUILT_IN = ("extract", "quality", "copyright", "pii", "dedup")

Answer = Keep | Drop | str | list[str] | bool | None
StepLike = str | Step | Callable[[Document], Answer]


class Function(Step):
    """A function as a step. It returns new text, a list of texts, None or True to keep, or a `Drop`."""

    reads: tuple[str, ...] = ("text", "markup")

    def __init__(self, function: Callable[..., Answer], parameters: Mapping[str, Any] | None = None) -> None:
        self._function, self._parameters = function, dict(parameters or {})
        self.name = f"{function.__module__}:{getattr(function, '__qualname__', type(function).__qualname__)}"
        self.version = str(getattr(function, "version", None) or _code_digest(function))
        self.reads = getattr(function, "reads", self.reads)
        self.seconds = getattr(function, "seconds", self.seconds)

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self._parameters

    def __call__(self, document: Document) -> Keep | Drop:
        match answer := self._function(document, **self._parameters):
            case Keep() | Drop():
                return answer
            case None | True:
                return Keep()
            case False:
                return Drop("rejected")
            case str() | list():
                return Keep(answer)
        raise TypeError(f"a step returns text, a list of texts, None, Keep or Drop, not {type(answer).__name__}")


def _code_digest(function: Callable[..., Answer]) -> str:
    import marshal

    if not inspect.isfunction(function):
        raise InputError(f"{function!r} is not a plain function: give it a `version` attribute, or subclass cas.Step")
    try:
        code = inspect.getsource(function).encode()
    except OSError:  # typed at a prompt
        code = marshal.dumps((function.__code__.co_code, repr(function.__code__.co_consts)))
    return blob_id(code).hex()[:12]


def load_step(step: StepLike, parameters: Mapping[str, Any] | None = None) -> Step:
    """A step from a built-in's name, `module:function`, a function or a `Step`."""
    found: Any = step
    if isinstance(step, str):
        found = getattr(import_module(f"cas.steps.{step}"), step.title()) if step in BUILT_IN else _import(step)
    if isinstance(found, Step):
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
