import numpy as np
import pytest

import tunewright as tw
from support import references
from support.arrays import DTYPES, random_array
from support.checking import check, task_for
from support.machines import MACHINES, runnable_here
from support.references import wide
from tunewright import ops
from tunewright.ops import nn


def operands(*shapes, dtype="float32"):
    return [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "sizes", [(37, 67, 53), (1, 131, 300), (29, 1, 40), (1, 1, 9), (7, 5, 1), (5, 9, 1301)]
)
def test_dense(target, sizes):
    rows, columns, depth = sizes
    x, w, b = operands((rows, depth), (columns, depth), columns)
    check(
        target,
        (wide(x) @ w.T + b).astype("f"),
        nn.dense,
        x,
        w,
        b,
        rounds=True,
        samples=4,
        const=[1] * (rows % 4 == 1),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_dense_in_every_dtype(target, dtype):
    x, w = operands((7, 19), (21, 19), dtype=dtype)
    check(target, (wide(x) @ wide(w).T).astype(dtype), nn.dense, x, w, rounds=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float16"])
def test_operands_are_converted_before_they_are_multiplied(target, dtype):
    x, w = operands((13, 37), (35, 37), dtype=dtype)
    out_dtype = "float32" if dtype == "float16" else "int32"
    if dtype != "float16":
        x[0], w[0], w[1] = np.iinfo(dtype).min, np.iinfo(dtype).min, np.iinfo(dtype).max
    check(
        target,
        (wide(x) @ wide(w).T).astype(out_dtype),
        nn.dense,
        x,
        w,
        None,
        out_dtype,
        rounds=True,
        samples=4,
        const=[1],
    )


def test_dense_over_nothing_is_zero(target):
    x = np.zeros((4, 0), "f")
    check(target, np.zeros((4, 4), "f"), nn.dense, x, x.copy())
    check(target, np.zeros((0, 0), "f"), nn.dense, x.T, x.T.copy())


@pytest.mark.parametrize("batches", [(3, 3), (1, 3), (3, 1)])
def test_batch_matmul(target, batches):
    x, y = operands((batches[0], 11, 23), (batches[1], 19, 23))
    check(target, x @ y.swapaxes(1, 2), nn.batch_matmul, x, y, rounds=True, samples=3)


@pytest.mark.parametrize(
    "shapes", [((2, 1, 5, 7), (3, 7, 19)), ((7,), (3, 7, 5)), ((4, 5, 7), (7,)), ((7,), (7,))]
)
def test_matmul(target, shapes):
    a, b = operands(*shapes)
    check(target, np.asarray(a @ b), nn.matmul, a, b, rounds=True, samples=2)


SLIDES = [
    ((2, 9, 13, 11), (19, 9, 3, 3), {"padding": 1}),
    ((1, 3, 17, 23), (10, 3, 5, 4), {"stride": 2, "padding": "SAME"}),
    ((1, 5, 12, 9), (7, 5, 2, 3), {"stride": (1, 3), "padding": (0, 1, 2, 3), "dilation": (3, 1)}),
    ((2, 21, 5, 7), (18, 21, 1, 1), {}),
    ((1, 8, 3, 3), (1, 8, 3, 3), {"padding": "VALID"}),
    ((1, 4, 9, 9), (6, 4, 1, 1), {"stride": 2, "padding": 2}),
]


@pytest.mark.parametrize(("image", "filters", "options"), SLIDES)
def test_conv2d(target, image, filters, options):
    x, w = operands(image, filters)
    expected = references.conv(x, w, **options).astype("f")
    check(target, expected, nn.conv2d_nchw, x, w, rounds=True, samples=4, const=[1], **options)
    last = (2, 3, 1, 0)
    check(
        target,
        expected.transpose(last),
        nn.conv2d_hwcn,
        x.transpose(last),
        w.transpose(last),
        rounds=True,
        **options,
    )
    last = (0, 2, 3, 1)
    check(
        target,
        expected.transpose(last),
        nn.conv,
        x.transpose(last),
        w,
        layout="NHWC",
        rounds=True,
        **options,
    )


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(("image", "filters", "options"), SLIDES[:4])
def test_depthwise(target, image, filters, options, copies):
    x, w = operands(image, (image[1], copies, *filters[2:]))
    expected = references.conv(
        x, w.reshape(-1, 1, *filters[2:]), groups=image[1], **options
    ).astype("f")
    check(target, expected, nn.depthwise_conv2d_nchw, x, w, rounds=True, samples=2, **options)
    last = (0, 2, 3, 1)
    check(
        target,
        expected.transpose(last),
        nn.depthwise_conv2d_nhwc,
        x.transpose(last),
        w.transpose(2, 3, 0, 1),
        rounds=True,
        **options,
    )


def test_other_convolutions(target):
    x, w = operands((1, 9, 4, 7, 10), (11, 9, 2, 3, 3))
    padding = (1, 1, 0, 0, 1, 2)
    check(
        target,
        references.conv(x, w, 1, padding).astype("f"),
        nn.conv3d_ncdhw,
        x,
        w,
        1,
        padding,
        rounds=True,
        samples=4,
    )
    x, w = operands((2, 12, 9, 7), (18, 4, 3, 3))
    check(
        target,
        references.conv(x, w, padding=1, groups=3).astype("f"),
        nn.conv,
        x,
        w,
        padding=1,
        groups=3,
        rounds=True,
        samples=3,
    )
    x, w = operands((2, 5, 41), (9, 5, 4))
    check(
        target,
        references.conv(x, w, 2, 3).astype("f"),
        nn.conv,
        x,
        w,
        2,
        3,
        layout="NCW",
        rounds=True,
        samples=2,
    )
    x, w = operands((1, 9, 6, 6), (5, 9, 3, 3), dtype="int8")
    check(
        target, references.conv(x, w, 1, 1).astype("int32"), nn.conv2d_nchw, x, w, 1, 1, 1, "int32"
    )
    x, w = operands((0, 3, 6, 6), (5, 3, 3, 3))
    check(target, np.zeros((0, 5, 4, 4), "f"), nn.conv2d_nchw, x, w)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((4, 4, 4), {"strides": 2, "padding": 1}),
        (
            (3, 2, 5),
            {"strides": (2, 3, 2), "padding": (1, 0, 2, 0, 1, 1), "output_padding": (1, 2, 0)},
        ),
        ((2, 3, 3), {"padding": "SAME"}),
    ],
)
def test_transposed_convolution(target, sizes, options):
    x, w = operands((1, 5, 3, 4, 7), (5, 9, *sizes))
    check(
        target,
        references.conv_transpose(x, w, **options).astype("f"),
        nn.conv3d_transpose_ncdhw,
        x,
        w,
        rounds=True,
        samples=2,
        **options,
    )
    # An infinite tap reaches only the outputs that an input adds to through it.
    w[0, 0, 0, 0, 0] = x[0, 1, 1, 1, 1] = np.inf
    check(
        target,
        references.conv_transpose(x, w, **options).astype("f"),
        nn.conv3d_transpose_ncdhw,
        x,
        w,
        rounds=True,
        samples=0,
        **options,
    )


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    task = tw.Task.parse(
        "nn.conv3d_transpose_ncdhw(f32[1,8,4,4,4], f32[8,8,4,4,4], strides=2, padding=1)"
    )
    core = task.schedule({}).stages["conv_transpose.core"].definition
    assert np.prod([axis.extent for axis in (*core.axes, *core.reduce_axes)]) == 8 * 8 * 4**3 * 4**3


@pytest.mark.parametrize("algorithm", ["winograd2", "winograd3", "winograd4"])
def test_winograd_does_not_spread_an_infinity(algorithm):
    x, w, scale = operands((2, 9, 13, 10), (19, 9, 3, 3), 19)
    x[0, 3, 5, 5], x[1, 0, 0, 9] = np.inf, np.nan
    expected = np.maximum(references.conv(x, w, padding=1) * scale[:, None, None] + 1, 0).astype(
        "f"
    )
    assert 0 < np.count_nonzero(~np.isfinite(expected)) <= 19 * (9 + 4)

    def layer(x, w, scale):
        return nn.relu(
            nn.scale_shift_nchw(nn.conv2d_nchw(x, w, padding=1), scale, ops.full_like(scale, 1))
        )

    assert (
        task_for(layer, x, w, scale)[0].space().nearest({"algorithm": algorithm})["algorithm"]
        == algorithm
    )
    check(
        "cpu",
        expected,
        layer,
        x,
        w,
        scale,
        rounds=True,
        samples=3,
        const=[1],
        fixed={"algorithm": algorithm},
    )


def test_winograd_can_be_excluded():
    task = tw.Task.parse("nn.conv2d_nchw(f32[1,64,56,56], const(f32[64,64,3,3]), padding=1)")
    assert task.space().default["algorithm"] == "direct"
    assert "winograd" not in str(tw.build(task, "cpu,winograd=off").config)


def test_the_tiles_of_a_wider_machine():
    x, w = operands((1, 20, 15, 30), (70, 20, 3, 3))
    check(
        runnable_here(MACHINES["xeon"]),
        references.conv(x, w, padding=1).astype("f"),
        nn.conv2d_nchw,
        x,
        w,
        padding=1,
        rounds=True,
        samples=5,
    )
    x, w = operands((61, 140), (131, 140))
    check(
        runnable_here(MACHINES["xeon"]),
        (wide(x) @ w.T).astype("f"),
        nn.dense,
        x,
        w,
        rounds=True,
        samples=5,
    )
