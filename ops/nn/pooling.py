"""Pooling: "max" propagates NaN, and "avg" of integers is exact and truncated."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import F16, F32, I64, extremes
from tunewright.compiler.language import reductions
from tunewright.compiler.language.tensor import Scalar, Tensor, compute, where
from tunewright.ops import arguments
from tunewright.ops.arguments import Ints
from tunewright.ops.broadcast import divide, maximum, minimum
from tunewright.ops.coordinates import overlaid, within
from tunewright.ops.windows import ImageLayout, Padding, Slide, check_fit, slides, taps

# For an axis, an output position and a tap: the input position, whether it is in the window, and
# how many cells an average divides by along that axis.
Reach: TypeAlias = Callable[[int, Scalar, Scalar], tuple[Scalar, Scalar, Scalar | int]]


def pool(
    data: Tensor,
    kernel: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    pool_type: str = "max",
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    """The maximum or average of each window. Padding never wins a maximum."""
    image = ImageLayout.of(data, layout)
    sizes = arguments.integers(kernel, "kernel", 2, 1)
    windows = slides(image.extents, sizes, stride, padding, kernel="kernel")
    return pool_windows(data, image.spatial, windows, pool_type, ceil_mode, count_include_pad)


def pool_nd(
    data: Tensor,
    kernel: Sequence[int],
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    pool_type: str = "max",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`pool` in as many dimensions as `kernel` has entries, 1 to 3, with dilation."""
    sizes = arguments.integers(kernel, "kernel", least=1)
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"kernel must have 1 to 3 entries, not {sizes}")
    first = 1 if arguments.flag(channels_last, "channels_last") else 2
    extents = arguments.tensor(data, "data", len(sizes) + 2).shape[first:][: len(sizes)]
    windows = slides(extents, sizes, stride, padding, dilation, kernel="kernel")
    return pool_windows(
        data, range(first, first + len(sizes)), windows, pool_type, ceil_mode, count_include_pad
    )


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """The maximum or average over H and W, which both keep extent 1."""
    return adaptive_pool(data, 1, pool_type, layout)


def adaptive_pool(data: Tensor, output_size: Ints, pool_type: str, layout: str = "NCHW") -> Tensor:
    """Output cell i of m covers `[floor(i * n / m), ceil((i + 1) * n / m))`."""
    image, counts = (
        ImageLayout.of(data, layout),
        arguments.integers(output_size, "output_size", 2, 1),
    )
    if 0 in image.extents:
        raise InputError(f"data {data!r} has no pixels to pool")

    def reach(axis: int, i: Scalar, tap: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        n, m = image.extents[axis], counts[axis]
        start, stop = i * n // m, (i * n + n + m - 1) // m
        return minimum(start + tap, n - 1), start + tap < stop, stop - start

    widest = [n // m if n % m == 0 else min(n, n // m + 2) for n, m in zip(image.extents, counts)]
    return _pool(data, image.spatial, counts, widest, reach, pool_type)


def pool_windows(
    data: Tensor,
    axes: Sequence[int],
    windows: Sequence[Slide],
    pool_type: str,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Tensor:
    grown = [*map(_rounded_up, windows)] if arguments.flag(ceil_mode, "ceil_mode") else windows
    check_fit(grown, "kernel")
    includes = arguments.flag(count_include_pad, "count_include_pad")

    def reach(axis: int, i: Scalar, tap: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        slide = windows[axis]
        low, high = (-slide.before, slide.extent + slide.after) if includes else (0, slide.extent)
        first, last = (-((slide.position(i, 0) - end) // slide.dilation) for end in (low, high))
        source = slide.position(i, tap)
        return (
            source,
            within([source], [slide.extent]),
            minimum(last, slide.size) - maximum(first, 0),
        )

    return _pool(
        data, axes, [s.windows for s in grown], [s.size for s in windows], reach, pool_type
    )


def _rounded_up(slide: Slide) -> Slide:
    """With room for a last, partial window, unless that would start in the padding after."""
    grown = slide._replace(after=slide.after + slide.stride - 1)
    starts_late = (grown.windows - 1) * slide.stride >= slide.extent + slide.before
    return grown._replace(after=grown.after - slide.stride * starts_late)


def _pool(
    data: Tensor,
    axes: Sequence[int],
    counts: Sequence[int],
    sizes: Sequence[int],
    reach: Reach,
    pool_type: str,
) -> Tensor:
    is_max = arguments.option(pool_type, "pool_type", ["max", "avg"]) == "max"
    offsets = taps(sizes)

    def element(*index: Scalar) -> Any:
        source, flags, spans = zip(
            *(reach(n, index[axis], offsets[n]) for n, axis in enumerate(axes))
        )
        inside, cells = flags[0], spans[0]
        for flag, span in zip(flags[1:], spans[1:]):
            inside, cells = inside & flag, cells * span
        value = data[overlaid(index, axes, source)]
        if is_max:
            lowest = arguments.element(extremes(data.dtype)[0], "data", data.dtype)
            return reductions.max(where(inside, value, lowest), offsets)
        return _average(where(inside, value, False), offsets, cells).astype(data.dtype)

    return compute(overlaid(data.shape, axes, counts), element, "pool")


def _average(term: Scalar, axes: Sequence[Scalar], cells: Scalar) -> Any:
    if term.dtype.kind == "f":
        wide = F32 if term.dtype == F16 else term.dtype
        return reductions.sum(term.astype(wide), axes) / cells.astype(wide)
    if term.dtype.itemsize < 8:
        return divide(reductions.sum(term.astype(I64), axes), cells)
    # There is no wider integer, so quotients and remainders are summed apart.
    cells = cells.astype(term.dtype)
    remainders = reductions.sum(term % cells, axes)
    floor = reductions.sum(term // cells, axes) + remainders // cells
    return floor + ((floor < 0) & (remainders % cells != 0))
