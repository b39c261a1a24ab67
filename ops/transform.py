"""Operators that only move elements, to places known at build time."""

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import as_dtype
from tunewright.compiler.language.declared import MAX_RANK, ShapeLike, as_shape
from tunewright.compiler.language.tensor import (
    Operand,
    Scalar,
    Tensor,
    broadcast_at,
    compute,
    where,
)
from tunewright.ops import arguments
from tunewright.ops.arguments import Ints
from tunewright.ops.coordinates import flat, inserted, overlaid, piecewise, replaced, unflat, within

Bounds = Sequence[int | None]

_MOST_PARTS = 4096


def broadcast_to(data: Tensor, shape: ShapeLike) -> Tensor:
    """`data`, repeated along new axes and those of extent 1."""
    extents, own = as_shape(shape), arguments.tensor(data, "data").shape
    if len(own) > len(extents) or any(a not in (1, b) for a, b in zip(own[::-1], extents[::-1])):
        raise InputError(f"data {data!r} does not broadcast to shape {extents}")
    return compute(extents, lambda *index: broadcast_at(data, index), "broadcast")


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in another order; reversed for None."""
    order = arguments.axes(axes, arguments.tensor(a, "a").ndim, "axes")[
        :: -1 if axes is None else 1
    ]
    if len(order) != a.ndim:
        raise InputError(f"axes {axes} must name each of the {a.ndim} axes of a")
    return compute([a.shape[n] for n in order], lambda *i: a[overlaid(i, order, i)], "transpose")


def flip(a: Tensor, axis: Ints | None = 0) -> Tensor:
    """The elements in reverse order along an axis."""
    flipped = arguments.axes(axis, arguments.tensor(a, "a").ndim)
    return _sliced(
        a, [range(n)[:: -1 if k in flipped else 1] for k, n in enumerate(a.shape)], "flip"
    )


def strided_slice(
    a: Tensor, begin: Bounds, end: Bounds, strides: Bounds | None = None, slice_mode: str = "end"
) -> Tensor:
    """`a[b0:e0:s0, ...]` by Python's rules. In mode "size", `end` holds lengths, -1 for all."""
    rank = arguments.tensor(a, "a").ndim
    by_size = arguments.option(slice_mode, "slice_mode", ["end", "size"]) == "size"
    starts, stops = _bounds(begin, "begin", rank), _bounds(end, "end", rank)
    steps = _bounds(() if by_size or strides is None else strides, "strides", rank)
    if 0 in steps:
        raise InputError(f"strides {strides} must not hold 0")
    if by_size and any(length is not None and length < -1 for length in stops):
        raise InputError(f"end {end} holds lengths, which must be -1 or more")
    ranges = [
        range(n)[start:][: None if stop == -1 else stop] if by_size else range(n)[start:stop:step]
        for n, start, stop, step in zip(a.shape, starts, stops, steps)
    ]
    return _sliced(a, ranges, "slice")


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    """New axes of extent 1 at `axis`; -1 appends them."""
    position = arguments.axis(axis, arguments.tensor(a, "a").ndim + 1)
    count = min(arguments.integer(num_newaxis, "num_newaxis", 0), MAX_RANK + 1)
    return reshape(
        a, as_shape(inserted(a.shape, position, *[1] * count), "with num_newaxis, the shape")
    )


def reshape(a: Tensor, newshape: Ints) -> Tensor:
    """The same elements, in row-major order, in another shape. One extent may be -1."""
    size, shape = arguments.tensor(a, "a").size, arguments.integers(newshape, "newshape", least=-1)
    if shape.count(-1) == 1 and (known := -math.prod(shape)):
        shape = replaced(shape, shape.index(-1), size // known)
    if -1 in shape or math.prod(shape) != size:
        raise InputError(f"newshape {newshape} cannot hold the {size} elements of a {a!r}")
    return compute(shape, lambda *index: a[unflat(flat(index, shape), a.shape)], "reshape")


def squeeze(a: Tensor, axis: Ints | None = None) -> Tensor:
    """Without the named axes, which must have extent 1; None drops all such."""
    named = arguments.axes(axis, arguments.tensor(a, "a").ndim)
    if axis is not None and any(a.shape[n] != 1 for n in named):
        raise InputError(f"axis {axis} of a {a!r} does not have extent 1")
    return reshape(a, [extent for n, extent in enumerate(a.shape) if extent != 1 or n not in named])


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors end to end along an axis."""
    first, *others = parts = arguments.tensors(a_tuple, "a_tuple")
    along = arguments.axis(axis, first.ndim)
    for part in others:
        if part.ndim != first.ndim or replaced(part.shape, along) != replaced(first.shape, along):
            raise InputError(f"in a_tuple, {first!r} and {part!r} may differ only on axis {along}")
    dtype = as_dtype(np.result_type(*(part.dtype for part in parts)))
    parts = [part for part in parts if part.shape[along]] or [first]
    *starts, total = itertools.accumulate((part.shape[along] for part in parts), initial=0)

    def element(*index: Scalar) -> Operand:
        def piece(n: int) -> Operand:
            value: Scalar = parts[n][replaced(index, along, index[along] - starts[n])].astype(dtype)
            return value

        found: Operand = piecewise(index[along], starts, piece)
        return found

    return compute(replaced(first.shape, along, total), element, "concatenate")


def stack(a: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new axis."""
    parts = arguments.tensors(a, "a")
    for n, part in enumerate(parts):
        arguments.shaped(part, f"a[{n}]", parts[0].shape, "a[0]")
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def split(ary: Tensor, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    """A list of parts: that many equal ones, or those between the cut points given."""
    along = arguments.axis(axis, arguments.tensor(ary, "ary").ndim)
    extent, cuts = ary.shape[along], arguments.integers(indices_or_sections, "indices_or_sections")
    if not isinstance(indices_or_sections, Sequence | np.ndarray):
        if not 0 < cuts[0] <= _MOST_PARTS or extent % cuts[0]:
            raise InputError(
                f"indices_or_sections {cuts[0]} must divide the extent {extent}, "
                f"and be at most {_MOST_PARTS}"
            )
        cuts = tuple(extent // cuts[0] * n for n in range(1, cuts[0]))
    whole = [range(n) for n in ary.shape]
    spans = itertools.pairwise([0, *cuts, extent])
    return [_sliced(ary, replaced(whole, along, whole[along][a:b]), "split") for a, b in spans]


def repeat(a: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    """Each element that many times along an axis. None flattens first."""
    count, a = arguments.integer(repeats, "repeats", 0), arguments.tensor(a, "a")
    source = reshape(a, a.size) if axis is None or not a.ndim else a
    along = arguments.axis(axis or 0, source.ndim)
    return compute(
        replaced(source.shape, along, source.shape[along] * count),
        lambda *index: source[replaced(index, along, index[along] // max(count, 1))],
        "repeat",
    )


def tile(a: Tensor, reps: Ints) -> Tensor:
    """Whole copies along each axis. `reps` and the shape are aligned at their ends."""
    counts, rank = arguments.integers(reps, "reps", least=0), arguments.tensor(a, "a").ndim
    shape = (1,) * (len(counts) - rank) + a.shape
    counts = (1,) * (rank - len(counts)) + counts
    return compute(
        [n * count for n, count in zip(shape, counts)],
        lambda *index: a[[i % max(n, 1) for i, n in zip(index[len(index) - rank :], a.shape)]],
        "tile",
    )


def pad(
    data: Tensor, before: Ints, after: Ints, value: Operand = 0, mode: str = "constant"
) -> Tensor:
    """More elements around each axis: "constant", "edge", "reflect" or "wrap". Negatives cut."""
    shape = arguments.tensor(data, "data").shape
    lows, highs = (
        arguments.integers(x, n, len(shape)) for x, n in ((before, "before"), (after, "after"))
    )
    extents = as_shape(
        [low + n + high for low, n, high in zip(lows, shape, highs)],
        "with before and after, the shape",
    )
    fill = arguments.element(value, "value", data.dtype)
    if (
        arguments.option(mode, "mode", ["constant", "edge", "reflect", "wrap"]) != "constant"
        and not data.size
    ):
        raise InputError(f"mode {mode!r} needs elements to copy, but data is {data!r}")

    def folded(i: Scalar, n: int) -> Scalar:
        period = max(2 * n - 2, 1)
        reflected = n - 1 - abs(i % period - (n - 1))
        return arguments.clamped({"edge": i, "reflect": reflected, "wrap": i % n}[mode], n - 1)

    def element(*index: Scalar) -> Operand:
        inner = [i - low for i, low in zip(index, lows)]
        if mode != "constant":
            return data[
                [
                    i if not low and not high else folded(i, n)
                    for i, n, low, high in zip(inner, shape, lows, highs)
                ]
            ]
        found: Operand = where(within(inner, shape), data[inner], fill)
        return found

    return compute(extents, element, "pad")


def layout_transform(array: Tensor, src_layout: str, dst_layout: str) -> Tensor:
    """Between layouts such as "NCHW" and "NCHW4c", where "4c" is an inner block of 4 along C."""
    source, target = _layout(src_layout, "src_layout"), _layout(dst_layout, "dst_layout")
    arguments.tensor(array, "array", len(source))
    if any(block and block != extent for (_, block), extent in zip(source, array.shape)):
        raise InputError(f"src_layout {src_layout!r} has a block that array {array!r} has not")
    if {axis for axis, _ in source} != {axis for axis, _ in target}:
        raise InputError(
            f"dst_layout {dst_layout!r} must have the axes of src_layout {src_layout!r}"
        )
    extents = {
        axis: math.prod(n for (a, _), n in zip(source, array.shape) if a == axis)
        for axis, _ in source
    }
    old, new = (
        dict.fromkeys(extents, 1) | {a: n for a, n in entries if n} for entries in (source, target)
    )
    if uneven := [axis for axis in extents if extents[axis] % new[axis]]:
        raise InputError(
            f"dst_layout {dst_layout!r} has a block that does not divide {uneven[0]}, "
            f"of {extents[uneven[0]]}"
        )

    def element(*index: Scalar) -> Scalar:
        at: dict[str, Scalar] = {}
        for (axis, block), i in zip(target, index):
            at[axis] = (i if block else i * new[axis]) + at.get(axis, 0)
        return array[
            [at[axis] % block if block else at[axis] // old[axis] for axis, block in source]
        ]

    return compute(
        [block or extents[axis] // new[axis] for axis, block in target], element, "layout"
    )


def _layout(text: str, name: str) -> list[tuple[str, int]]:
    """Each axis as its capital, with the size of its block, or 0 for the outer part."""
    parts = re.findall(r"[A-Z]|[1-9][0-9]{0,17}[a-z]", text) if isinstance(text, str) else []
    letters = [part[-1] for part in parts]
    if (
        "".join(parts) != text
        or len(set(letters)) != len(letters)
        or not {x.upper() for x in letters} <= set(letters)
    ):
        raise InputError(
            f"{name} {text!r} must be distinct capitals and their blocks, such as 'NCHW4c'"
        )
    return [(part[-1].upper(), int(part[:-1] or 0)) for part in parts]


def _bounds(values: Bounds, name: str, rank: int) -> list[int | None]:
    if not isinstance(values, Sequence) or len(values) > rank:
        raise InputError(f"{name} must be a sequence of at most {rank} entries, not {values!r}")
    given = [None if value is None else arguments.integer(value, name) for value in values]
    return given + [None] * (rank - len(given))


def _sliced(a: Tensor, ranges: Sequence[range], name: str) -> Tensor:
    steps = [(span.start, span.step if len(span) > 1 else 0) for span in ranges]
    return compute(
        map(len, ranges),
        lambda *index: a[[i * step + start for i, (start, step) in zip(index, steps)]],
        name,
    )
