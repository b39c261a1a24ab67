import math
from fractions import Fraction

import numpy as np
import pytest

from support import references
from support.arrays import edge_values, random_array
from support.checking import check
from tunewright.ops import image, nn

X = random_array((2, 8, 11, 19))
LAYOUTS = {
    "NCHW": lambda x: x,
    "NHWC": lambda x: x.transpose(0, 2, 3, 1),
    "NCHW4c": lambda x: x.reshape(len(x), -1, 4, *x.shape[2:]).transpose(0, 1, 3, 4, 2),
}
POOLS = [
    {"kernel": 3, "stride": 2, "padding": 1},
    {"kernel": (2, 4), "stride": (2, 3), "padding": (1, 0, 0, 2), "ceil_mode": True},
    {"kernel": 2, "stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False},
    {"kernel": (4, 5), "padding": "SAME", "count_include_pad": False},
]


@pytest.mark.parametrize("pool_type", ["max", "avg"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pools(target, layout, pool_type):
    x = np.where(X > 2.8, np.nan, X - 3)
    arrange = LAYOUTS[layout]
    for options in POOLS:
        expected = arrange(references.pool(x, pool_type=pool_type, **options))
        check(
            target,
            expected,
            nn.pool,
            arrange(x),
            pool_type=pool_type,
            layout=layout,
            rounds=True,
            **options,
        )
    for size in ((4, 7), 13):
        expected = arrange(references.adaptive_pool(x, size, pool_type))
        check(target, expected, nn.adaptive_pool, arrange(x), size, pool_type, layout, rounds=True)
    check(
        target,
        arrange(references.adaptive_pool(x, 1, pool_type)),
        nn.global_pool,
        arrange(x),
        pool_type,
        layout,
        rounds=True,
    )


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64", "float16"])
def test_averages_do_not_overflow(target, dtype):
    values = edge_values(dtype)
    x = np.random.default_rng(0).choice(values[np.isfinite(values)], (1, 2, 5, 7))
    for pool_type in ("max", "avg"):
        check(
            target,
            references.pool(x, 3, 1, 1, pool_type),
            nn.pool,
            x,
            3,
            1,
            1,
            pool_type,
            rounds=True,
            samples=0,
        )


def test_a_pool_with_padding_as_large_as_its_kernel(target):
    x = random_array((1, 2, 5, 6))
    views = [view for _, view in references.shifted_views(x, (2, 2), 1, 3, 1, -np.inf)]
    check(target, np.max(views, 0), nn.pool, x, 2, 1, 3)
    mean = np.mean(np.nan_to_num(views, neginf=0), 0)
    check(target, mean, nn.pool, x, 2, 1, 3, "avg", rounds=True)


def test_pools_in_other_dimensions(target):
    x = random_array((1, 2, 5, 6, 7))
    views = [view for _, view in references.shifted_views(x, (2, 2, 3), 1, 1, (1, 2, 2), -np.inf)]
    check(target, np.max(views, 0), nn.pool_nd, x, (2, 2, 3), 1, 1, (1, 2, 2))


@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("method", ["nearest_neighbor", "bilinear", "bicubic"])
def test_resize(target, method, mode):
    for (layout, arrange), size in zip(LAYOUTS.items(), [(23, 7), (1, 38), (5, 19)]):
        expected = arrange(references.resize(X, size, method, mode).astype("f"))
        check(
            target,
            expected,
            image.resize,
            arrange(X),
            size,
            layout,
            method,
            mode,
            rounds=method != "nearest_neighbor",
        )


def test_resized_integers_round_and_saturate(target):
    x = np.random.default_rng(0).choice(np.array([0, 1, 2, 254, 255], "uint8"), (1, 1, 4, 8))
    for method in ("bilinear", "bicubic"):
        exact = references.resize(x, (4, 16), method, "asymmetric")
        check(
            target,
            np.clip(np.rint(exact), 0, 255).astype("uint8"),
            image.resize,
            x,
            (4, 16),
            "NCHW",
            method,
            "asymmetric",
        )
        check(
            target,
            exact.astype("f"),
            image.resize,
            x,
            (4, 16),
            "NCHW",
            method,
            "asymmetric",
            "float32",
        )
    big = np.array([[[[2**62 + 1, 3]]]])
    check(target, big.repeat(2, -1), image.resize, big, (1, 4), method="nearest_neighbor")


def test_an_axis_that_keeps_its_extent_is_not_mixed(target):
    x = np.array([[[[1, np.inf, 3]]]], "f")
    check(target, x, image.resize, x, (1, 3))


HALF = Fraction(1, 2)
EXACT_COORDINATES = {
    "half_pixel": lambda i, extent, size: (i + HALF) * extent / size - HALF,
    "half_pixel_symmetric": lambda i, extent, size: (i + HALF) * extent / size - HALF,
    "pytorch_half_pixel": lambda i, extent, size: (
        (i + HALF) * extent / size - HALF if size > 1 else 0
    ),
    "tf_half_pixel_for_nn": lambda i, extent, size: (i + HALF) * extent / size,
    "align_corners": lambda i, extent, size: Fraction(i * (extent - 1), max(size - 1, 1)),
    "asymmetric": lambda i, extent, size: Fraction(i * extent, size),
}
EXACT_ROUNDINGS = {
    "round_prefer_floor": lambda coordinate: math.ceil(coordinate - HALF),
    "round_prefer_ceil": lambda coordinate: math.floor(coordinate + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


@pytest.mark.parametrize("mode", EXACT_COORDINATES)
@pytest.mark.parametrize("rounding", EXACT_ROUNDINGS)
def test_interpolation_without_scales_is_exact(target, mode, rounding):
    x = random_array((4, 14, 6, 5))
    shape = (1, 18, 4, 9)
    expected = x
    for axis, (extent, size) in enumerate(zip(x.shape, shape)):
        coordinates = [EXACT_COORDINATES[mode](i, extent, size) for i in range(size)]
        sources = [EXACT_ROUNDINGS[rounding](coordinate) for coordinate in coordinates]
        expected = np.take(expected, sources, axis, mode="clip")
    check(
        target,
        expected,
        image.interpolate,
        x,
        shape,
        coordinates=mode,
        rounding=rounding,
        samples=0,
    )


def test_interpolation_follows_the_scales_that_it_is_given(target):
    x = np.arange(5, dtype="f")
    by_scale = {"scales": [1.5], "coordinates": "asymmetric"}
    floors = np.array([0, 0, 1, 2, 2, 3, 4], "f")
    check(target, floors, image.interpolate, x, [7], rounding="floor", **by_scale)
    line = np.arange(7, dtype="f") / 1.5
    check(target, line, image.interpolate, x, [7], method="linear", rounds=True, **by_scale)


def test_upsampling_by_a_fraction_follows_the_sizes(target):
    x = np.arange(5, dtype="f").reshape(1, 1, 1, 5)
    # The scale itself would give 0, 0, 1, 1, 2, 2, 3, 3.
    check(target, x[..., [0, 0, 1, 1, 2, 3, 3, 4]], nn.upsampling, x, 1, 1.79)


def test_upsampling(target):
    check(target, X.repeat(2, 2).repeat(3, 3), nn.upsampling, X, 2, 3)
    for corners, mode in ((False, "half_pixel"), (True, "align_corners")):
        expected = references.resize(X, (16, 9), "bilinear", mode).astype("f")
        check(
            target, expected, nn.upsampling, X, 1.5, 0.5, "NCHW", "bilinear", corners, rounds=True
        )


@pytest.mark.parametrize("method", ["bilinear", "nearest_neighbor"])
def test_crop_and_resize(target, method):
    boxes = [
        [0, 0, 1, 1],
        [0.1, 0.3, 1, 1],
        [0.9, 0.8, 0.21, 0.13],
        [-0.5, 0.4, 0.7, 1.6],
        [np.nan, 0, 1, 1],
    ]
    boxes = np.array(boxes, "f")
    indices = np.array([0, 1, 7, -3, 0], "int32")
    for (layout, arrange), size in zip(LAYOUTS.items(), [(4, 8), (1, 1), (8, 2)]):
        expected = arrange(
            references.crop_and_resize(X, boxes, indices, size, method, -9).astype("f")
        )
        check(
            target,
            expected,
            image.crop_and_resize,
            arrange(X),
            boxes,
            indices,
            size,
            layout,
            method,
            -9,
            rounds=True,
        )


@pytest.mark.parametrize(
    "options", [{"stride": 2, "padding": "SAME"}, {"padding": 4, "dilation": (1, 2)}]
)
def test_dilation2d(target, options):
    w = random_array((8, 3, 2), seed=1)
    views = references.shifted_views(
        X, (3, 2), **{"stride": 1, "dilation": 1, **options}, fill=-np.inf
    )
    expected = np.max([view + w[:, *tap, None, None] for tap, view in views], 0)
    check(target, expected, image.dilation2d, X, w, **options)
    last = LAYOUTS["NHWC"]
    check(
        target,
        last(expected),
        image.dilation2d,
        last(X),
        w.transpose(1, 2, 0),
        layout="NHWC",
        **options,
    )
