"""The operators that a workload can name."""

import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar

from tunewright import ops
from tunewright.compiler.errors import InputError

Operator = Callable[..., Any]
F = TypeVar("F", bound=Operator)


def _public(module: ModuleType, prefix: str = "") -> Iterator[tuple[str, Operator]]:
    for name in module.__all__:
        member = getattr(module, name)
        if isinstance(member, ModuleType):
            yield from _public(member, f"{name}.")
        else:
            yield prefix + name, member


LIBRARY: dict[str, Operator] = dict(_public(ops))
OPERATORS = dict(LIBRARY)  # with the user's own


def operator(function: F, name: str = "") -> F:
    """Make a function of tensors nameable in workloads, in this process."""
    name = name or function.__name__
    if name in LIBRARY or name == "const" or not name.isidentifier():
        raise InputError(f"an operator of your own cannot be named {name!r}")
    OPERATORS[name] = function
    return function


def signature_text(function: Operator) -> str:
    """Its parameters and their defaults."""
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def summary(function: Operator) -> str:
    return " ".join((inspect.getdoc(function) or "").split())
