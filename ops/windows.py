"""The geometry of sliding windows, and the layouts of images."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

from tunewright.compiler.errors import InputError
from tunewright.compiler.language.reductions import reduce_axis
from tunewright.compiler.language.tensor import Scalar, Tensor
from tunewright.ops import arguments
from tunewright.ops.arguments import Ints

Padding: TypeAlias = Ints | str


class Slide(NamedTuple):
    """How a window moves along one axis."""

    extent: int  # of the input
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def windows(self) -> int:
        return (self.extent + self.before + self.after - self.span) // self.stride + 1

    def position(self, window: Scalar, tap: Scalar | int) -> Scalar:
        at: Scalar = window * self.stride + tap * self.dilation - self.before
        return at


def slides(
    extents: Sequence[int],
    sizes: Sequence[int],
    stride: Ints,
    padding: Padding,
    dilation: Ints = 1,
    kernel: str = "weight",
) -> list[Slide]:
    rank = len(extents)
    strides, dilations = (
        arguments.integers(stride, "stride", rank, 1),
        arguments.integers(dilation, "dilation", rank, 1),
    )
    bare = [Slide(*axis, 0, 0) for axis in zip(extents, sizes, strides, dilations)]
    same = [max((-(-s.extent // s.stride) - 1) * s.stride + s.span - s.extent, 0) for s in bare]
    found = [
        s._replace(before=low, after=high) for s, (low, high) in zip(bare, pads(padding, same))
    ]
    if 0 in sizes:
        raise InputError(f"{kernel} has an empty window, {tuple(sizes)}")
    return found


def check_fit(windows: Sequence[Slide], kernel: str = "weight") -> None:
    if any(slide.windows < 1 for slide in windows):
        raise InputError(
            f"{kernel} spans {tuple(s.span for s in windows)}, more than data's "
            f"{tuple(s.before + s.extent + s.after for s in windows)} with its padding"
        )


def pads(padding: Padding, same: Sequence[int]) -> list[tuple[int, int]]:
    """Before and after each axis. `same` has the totals that "SAME" stands for."""
    rank = len(same)
    if isinstance(padding, str):
        is_same = arguments.option(padding, "padding", ["SAME", "VALID"]) == "SAME"
        return [(total // 2, total - total // 2) if is_same else (0, 0) for total in same]
    given = arguments.integers(
        padding, "padding", None if isinstance(padding, Sequence) else rank, 0
    )
    if len(given) not in (rank, 2 * rank):
        raise InputError(f"padding must be one integer, {rank} or {2 * rank}, not {given}")
    return list(zip(given[:rank], given[-rank:]))


def taps(sizes: Sequence[int]) -> list[Scalar]:
    return [reduce_axis(size, f"k{name}") for size, name in zip(sizes, "zyx"[-len(sizes) :])]


class ImageLayout(NamedTuple):
    """Where an image tensor has its axes. The batch is always first."""

    spatial: tuple[int, int]
    extents: tuple[int, int]

    @classmethod
    def of(cls, data: Tensor, layout: str) -> Self:
        blocked = (
            re.fullmatch(r"NCHW([1-9][0-9]{0,17})c", layout) if isinstance(layout, str) else None
        )
        if not blocked:
            arguments.option(layout, "layout", ["NCHW", "NHWC", "NCHW8c"])
        shape = arguments.tensor(data, "data", 5 if blocked else 4).shape
        if blocked and shape[4] != int(blocked[1]):
            raise InputError(f"layout {layout!r} has a block that data {data!r} has not")
        height = 1 if layout == "NHWC" else 2
        return cls((height, height + 1), (shape[height], shape[height + 1]))
