"""The check of a model's indices. Kernels wrap one that is outside, and so stay in bounds."""

from typing import NamedTuple

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import Array


class IndexRange(NamedTuple):
    """An index may count from either end of an axis."""

    reader: str  # the node that takes the indices, as a message names it
    extent: int

    def check(self, indices: Array) -> None:
        if not indices.size:
            return
        lowest = int(indices.min())
        outermost = lowest if lowest < -self.extent else int(indices.max())
        if not -self.extent <= outermost < self.extent:
            raise InputError(
                f"{self.reader} has the index {outermost}, "
                f"which is outside an axis of {self.extent} elements"
            )
