"""One ONNX node, as a converter sees it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tunewright.compiler.dtypes import Array
from tunewright.tuner.models.network import Value

Converter: TypeAlias = Callable[["Operands"], Value | Sequence[Value]]


class Unsupported(Exception):
    """Says what about a node, such as `with the attribute antialias=1`."""


class Operands:
    """An attribute that no converter asks for would lose its meaning, so it is refused."""

    def __init__(
        self, inputs: Sequence[Value | None], attributes: dict[str, Any], results: int
    ) -> None:
        self.inputs = inputs
        self.results = results
        self.unread = dict(attributes)
        self._attributes = attributes

    def __getitem__(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise Unsupported(f"without input {position}")
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int) -> Array | None:
        if (value := self.optional(position)) is not None and not isinstance(value, np.ndarray):
            raise Unsupported(f"whose input {position} is not a constant")
        return value

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, which later opsets may have made the constant input at that position."""
        self.unread.pop(name, None)
        if position is not None and (value := self.constant(position)) is not None:
            return value.tolist()
        return self._attributes.get(name, default)

    def choice(self, name: str, *allowed: Any) -> Any:
        """The first is the default."""
        if (value := self.get(name, allowed[0])) not in allowed:
            raise Unsupported(f"with {name}={value!r}")
        return value

    def axis(self, default: int, rank: int) -> int:
        return int(self.get("axis", default)) % max(rank, 1)
