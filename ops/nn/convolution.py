"""Convolutions. They pad with zeros, and do not flip the kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from numpy.typing import DTypeLike

from tunewright.compiler.errors import InputError
from tunewright.compiler.language.reductions import reduce_axis
from tunewright.compiler.language.tensor import Scalar, Tensor, compute, where
from tunewright.ops import arguments
from tunewright.ops.arguments import Ints
from tunewright.ops.coordinates import within
from tunewright.ops.nn.products import Accumulation
from tunewright.ops.windows import Padding, check_fit, pads, slides, taps

# From an output channel: the input channel, the weight's channel indices, and the axes summed.
Mixing: TypeAlias = Callable[[Scalar], tuple[Scalar, Mapping[str, Scalar], list[Scalar]]]

_AXIS_NAMES = {"N": "n", "C": "o", "D": "z", "H": "y", "W": "x"}
_LAYOUTS = ["NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"]


def conv(
    data: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
    out_layout: str | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """In 1 to 3 dimensions, channels first or last. The filter is `(O, C / groups, *window)`."""
    spatial = _spatial(arguments.option(layout, "layout", _LAYOUTS))
    result = arguments.option(
        out_layout or layout, "out_layout", [x for x in _LAYOUTS if len(x) == len(layout)]
    )
    return _ordinary(
        data,
        weight,
        (layout, f"OI{spatial}", result),
        (stride, padding, dilation),
        out_dtype,
        groups,
    )


def conv2d_nchw(
    data: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """`(N, C, H, W)` and a filter `(O, C, KH, KW)` give `(N, O, OH, OW)`."""
    return _ordinary(data, weight, ("NCHW", "OIHW", "NCHW"), (stride, padding, dilation), out_dtype)


def conv2d_hwcn(
    data: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """`(H, W, C, N)` and a filter `(KH, KW, C, O)` give `(OH, OW, O, N)`."""
    return _ordinary(data, weight, ("HWCN", "HWIO", "HWCN"), (stride, padding, dilation), out_dtype)


def conv3d_ncdhw(
    data: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """`(N, C, D, H, W)` and a filter `(O, C, KD, KH, KW)` give `(N, O, OD, OH, OW)`."""
    return _ordinary(
        data, weight, ("NCDHW", "OIDHW", "NCDHW"), (stride, padding, dilation), out_dtype
    )


def depthwise_conv2d_nchw(
    data: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """With a filter `(C, M, KH, KW)`, output channel `c * M + m` reads input channel `c` alone."""
    return _depthwise(
        data, weight, ("NCHW", "CMHW", "NCHW"), (stride, padding, dilation), out_dtype
    )


def depthwise_conv2d_nhwc(
    data: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """The same on `(N, H, W, C)`, with a filter `(KH, KW, C, M)`."""
    return _depthwise(
        data, weight, ("NHWC", "HWCM", "NHWC"), (stride, padding, dilation), out_dtype
    )


def conv3d_transpose_ncdhw(
    data: Tensor,
    weight: Tensor,
    strides: Ints = 1,
    padding: Padding = 0,
    out_dtype: DTypeLike | None = None,
    output_padding: Ints = 0,
) -> Tensor:
    """Input i and tap t of a filter `(C, O, KD, KH, KW)` add into `i * stride + t - before`."""
    return conv_transpose(
        arguments.tensor(data, "data", 5),
        weight,
        strides,
        padding,
        output_padding,
        out_dtype=out_dtype,
    )


def conv_transpose(
    data: Tensor,
    weight: Tensor,
    strides: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """A transposed convolution in 1 to 3 dimensions, with a filter `(C, O / groups, *window)`."""
    if not 3 <= arguments.tensor(data, "data").ndim <= 5:
        raise InputError(f"data must have 3 to 5 axes, but is {data!r}")
    batch, channels, *extents = data.shape
    _, outputs, *sizes = arguments.tensor(weight, "weight", data.ndim).shape
    arguments.shaped(weight, "weight", (channels, outputs, *sizes), f"data {data!r}")
    steps, gaps = (
        arguments.integers(x, n, len(sizes), 1)
        for x, n in ((strides, "strides"), (dilation, "dilation"))
    )
    extras = arguments.integers(output_padding, "output_padding", len(sizes), 0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, steps, gaps)):
        raise InputError(f"output_padding {extras} must be less than strides {steps}")
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, gaps)]
    cut = pads(padding, [span - 1 for span in spans])
    shape = [
        (n - 1) * step + span - sum(ends) + extra
        for n, step, span, ends, extra in zip(extents, steps, spans, cut, extras)
    ]
    if min(*shape, *sizes) < 1:
        raise InputError(
            f"padding {padding} and weight {weight!r} leave an output of {tuple(shape)}"
        )
    c, sums = (
        reduce_axis(_per_group(channels, groups), "c"),
        Accumulation.of(data, weight, out_dtype),
    )
    # Only every stride-th tap reaches a given output, so only those are summed.
    turns = taps([-(-span // step) for span, step in zip(spans, steps)])

    def element(n: Scalar, o: Scalar, *place: Scalar) -> Scalar:
        shifted = [i + before for i, (before, _) in zip(place, cut)]
        source = [i // step - turn for i, step, turn in zip(shifted, steps, turns)]
        reach = [i % step + turn * step for i, step, turn in zip(shifted, steps, turns)]
        tap = [distance // gap for distance, gap in zip(reach, gaps)]
        exists = within([*source, *tap], [*extents, *sizes])
        for distance, gap in zip(reach, gaps):
            exists &= distance % gap == 0
        channel = o // max(outputs, 1) * (channels // groups) + c
        term = sums.operand(data[(n, channel, *source)]) * sums.operand(
            weight[(channel, o % max(outputs, 1), *tap)]
        )
        return sums.total(where(exists, term, False), [c, *turns])

    return compute((batch, outputs * groups, *shape), element, "conv_transpose")


def _spatial(layout: str) -> str:
    return "".join(letter for letter in layout if letter in "DHW")


def _per_group(channels: int, groups: int) -> int:
    if channels % arguments.integer(groups, "groups", 1):
        raise InputError(f"groups {groups} must divide the {channels} channels")
    return channels // groups


def _extents(value: Tensor, name: str, layout: str) -> dict[str, int]:
    return dict(zip(layout, arguments.tensor(value, name, len(layout)).shape))


def _ordinary(
    data: Tensor,
    weight: Tensor,
    layouts: Sequence[str],
    sliding: tuple[Ints, Padding, Ints],
    out_dtype: DTypeLike | None,
    groups: int = 1,
) -> Tensor:
    inputs = _per_group(_extents(data, "data", layouts[0])["C"], groups)
    filters = _extents(weight, "weight", layouts[1]) | {"I": inputs}
    arguments.shaped(weight, "weight", list(filters.values()), f"the channels of data {data!r}")
    c, outputs = reduce_axis(inputs, "c"), max(_per_group(filters["O"], groups), 1)

    def mixing(o: Scalar) -> tuple[Scalar, Mapping[str, Scalar], list[Scalar]]:
        return o // outputs * inputs + c, {"O": o, "I": c}, [c]

    return _convolve(data, weight, layouts, sliding, out_dtype, filters["O"], mixing)


def _depthwise(
    data: Tensor,
    weight: Tensor,
    layouts: Sequence[str],
    sliding: tuple[Ints, Padding, Ints],
    out_dtype: DTypeLike | None,
) -> Tensor:
    filters = _extents(weight, "weight", layouts[1]) | {
        "C": _extents(data, "data", layouts[0])["C"]
    }
    arguments.shaped(weight, "weight", list(filters.values()), f"the channels of data {data!r}")
    copies = max(filters["M"], 1)

    def mixing(o: Scalar) -> tuple[Scalar, Mapping[str, Scalar], list[Scalar]]:
        return o // copies, {"C": o // copies, "M": o % copies}, []

    return _convolve(data, weight, layouts, sliding, out_dtype, filters["C"] * filters["M"], mixing)


def _convolve(
    data: Tensor,
    weight: Tensor,
    layouts: Sequence[str],
    sliding: tuple[Ints, Padding, Ints],
    out_dtype: DTypeLike | None,
    channels: int,
    mixing: Mixing,
) -> Tensor:
    """`layouts` has a letter per axis of the data, of the weight and of the result."""
    data_layout, weight_layout, out_layout = layouts
    spatial, sums = _spatial(data_layout), Accumulation.of(data, weight, out_dtype)
    image, filters = dict(zip(data_layout, data.shape)), dict(zip(weight_layout, weight.shape))
    extents, sizes = ([shape[letter] for letter in spatial] for shape in (image, filters))
    check_fit(windows := slides(extents, sizes, *sliding))
    offsets = taps(sizes)

    def element(*index: Scalar) -> Scalar:
        out = dict(zip(out_layout, index))
        channel, weight_at, summed = mixing(out["C"])
        source = [s.position(out[letter], k) for letter, s, k in zip(spatial, windows, offsets)]
        data_at = {"N": out["N"], "C": channel, **dict(zip(spatial, source))}
        weight_at = {**weight_at, **dict(zip(spatial, offsets))}
        padded = where(within(source, extents), data[[data_at[x] for x in data_layout]], False)
        axes = [*offsets, *summed] if data_layout[-1] == "C" else [*summed, *offsets]
        return sums.dot(padded, weight[[weight_at[x] for x in weight_layout]], axes)

    shape = {"N": image["N"], "C": channels} | {x: s.windows for x, s in zip(spatial, windows)}
    return compute(
        [shape[x] for x in out_layout], element, "conv", [_AXIS_NAMES[x] for x in out_layout]
    )
