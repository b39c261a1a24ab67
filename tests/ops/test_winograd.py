"""Winograd's convolution is accurate for each output, against the values that it reads."""

from fractions import Fraction

import numpy as np
import pytest

import tunewright as tw
from support import references
from support.arrays import random_array
from tunewright.compiler.rewrites.winograd.matrices import POINTS, Matrices

IMAGE = (2, 12, 22, 19)
FILTERS = (20, 12, 3, 3)


@pytest.fixture(scope="module", params=["winograd2", "winograd3", "winograd4"])
def kernels(request):
    task = tw.Task.parse(f"nn.conv2d_nchw(f32{list(IMAGE)}, const(f32{list(FILTERS)}), padding=1)")
    space = task.space()
    generator = np.random.default_rng(0)
    fixed = {"algorithm": request.param}
    configs = [space.nearest(fixed), space.sample(generator, fixed | {"pack_rows": "block"})]
    return [tw.build(task, config=config) for config in configs]


def assert_accurate(kernels, x, w):
    """Within 1e-5 of the largest value in an output's window times the size of its filter.

    Returns how many outputs have only zeros for terms.
    """
    x, w = x.astype("f"), w.astype("f")
    expected = references.conv(x, w, padding=1)
    pixels = np.pad(abs(x).max(1), [(0, 0), (1, 1), (1, 1)]).astype("d")
    largest = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3), (1, 2)).max((3, 4))
    bound = 1e-5 * largest[:, None] * abs(w).sum((1, 2, 3), "d")[:, None, None]
    has_no_term = references.conv((x != 0).astype("f"), (w != 0).astype("f"), padding=1) == 0
    for kernel in kernels:
        actual = kernel(x, w)
        assert (abs(actual - expected) <= bound).all(), kernel.config
        assert not actual[has_no_term].any(), kernel.config
    return np.count_nonzero(has_no_term)


@pytest.mark.parametrize(
    ("tile", "taps"), [(tile, count + 1 - tile) for count in POINTS for tile in range(2, count + 1)]
)
def test_the_matrices_give_the_correlation_exactly(tile, taps):
    inputs, filters, outputs = map(np.array, Matrices.of(tile, taps))
    x = np.array([Fraction(3**n, 7) for n in range(tile + taps - 1)])
    w = np.array([Fraction(5 - n * n, 11) for n in range(taps)])
    expected = [x[start : start + taps] @ w for start in range(tile)]
    assert list(outputs @ ((filters @ w) * (inputs @ x))) == expected


@pytest.mark.parametrize("outlier", [1e2, 1e6, 1e36])
def test_an_outlier_moves_no_output_that_does_not_read_it(kernels, outlier):
    x = random_array(IMAGE)
    x[0, 3, 9, 10] = x[1, 0, 0, 18] = outlier
    assert_accurate(kernels, x, random_array(FILTERS, seed=1) / 8)


def test_a_mask_gives_exact_zeros(kernels):
    mask = random_array(IMAGE) > 2.8
    assert assert_accurate(kernels, mask, random_array(FILTERS, seed=1)) > 1000


def test_zeros_of_the_filters_that_meet_the_image_give_exact_zeros(kernels):
    sparse = random_array(FILTERS, seed=1) * (random_array(FILTERS, seed=2) > 2)
    assert assert_accurate(kernels, np.maximum(random_array(IMAGE), 0), sparse) > 1000


@pytest.mark.parametrize(("image", "filters"), [(1e-42, 1e30), (1e30, 1e-42), (1e37, 1e-3)])
def test_values_at_the_ends_of_the_range(kernels, image, filters):
    assert_accurate(kernels, random_array(IMAGE) * image, random_array(FILTERS, seed=1) * filters)


def test_pixels_of_every_size(kernels):
    sizes = np.exp(6 * random_array((2, 1, 22, 19), seed=2))
    assert_accurate(kernels, random_array(IMAGE) * sizes, random_array(FILTERS, seed=1))


def test_an_outlier_in_another_plane_of_a_volume():
    x, w = random_array((1, 8, 5, 9, 9)), random_array((16, 8, 3, 3, 3), seed=1)
    workload = "nn.conv3d_ncdhw(f32[1,8,5,9,9], f32[16,8,3,3,3], padding=1)"
    kernel = tw.build(workload, config={"algorithm": "winograd4"})
    clean = kernel(x, w)
    x[0, 2, 2, 4, 4] = 1e30
    change = abs(kernel(x, w) - clean)
    change[:, :, 1:4, 3:6, 3:6] = 0
    assert change.max() < 1e-3
